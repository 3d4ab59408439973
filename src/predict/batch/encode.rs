//! Encodes a tile as sets of rows, from which any split's outcome follows in two instructions.
//!
//! A number becomes its bin among the thresholds that the model has for that input. A bin is then
//! read as two digits, and each value of each digit gets the set of rows that reach it. So 256 bins
//! need 32 sets, and not 256. A categorical split gets the set of rows that go right.

use super::TILE_ROWS;
use super::category_set::{ShuffleSet, write_members};
use super::row_sets::{BYTE_BITS, RowBytes, RowSet, as_bytes_mut, transpose, write_at_least};
use crate::memory;
use crate::model::{ByteSet, Rule, Split};
use crate::numeric::bucketize::Bucketizer;
use crate::numeric::simd::vectorized;
use crate::parallel::row_chunks;
use crate::predict::BoundInputs;
use fearless_simd::{Simd, u64x8};
use std::collections::BTreeMap;
use std::ops::Range;

/// Every input is read for this many rows before the next rows, which keeps a row-major table's
/// cache lines at hand.
const READ_ROWS: usize = 256;
/// The position of the set that has no rows.
const NO_ROWS: u32 = 0;

/// Each row's bin in one input, where 0 is a missing value, or else its group of categories.
pub type TileBins = [u32; TILE_ROWS];

/// A split, as positions among a tile's sets.
#[derive(Clone, Copy, PartialEq)]
pub struct SetSplit {
    /// The rows whose high digit reaches the split's. The next set has those where it is higher.
    high: u32,
    /// The rows whose low digit reaches the split's.
    low: u32,
}

impl SetSplit {
    /// The rows that go right.
    #[inline(always)]
    pub fn goes_right<S: Simd>(self, simd: S, sets: &[RowSet]) -> u64x8<S> {
        let [reach, exceed] = &sets[self.high as usize..][..2] else { unreachable!() };
        exceed.load(simd) | (reach.load(simd) & sets[self.low as usize].load(simd))
    }
}

/// A split, as a test of one row's [`TileBins`].
#[derive(Clone, Copy)]
pub enum BinSplit<'a> {
    /// Higher bins go right, and so do missing values if `missing_right`.
    Threshold {
        column: u32,
        bin: u32,
        missing_right: bool,
    },
    Groups {
        column: u32,
        right: &'a ByteSet,
    },
}

/// One thread's encoding of a tile.
pub struct EncodedTile {
    pub n_rows: usize,
    pub bins: Vec<TileBins>,
    pub sets: Vec<RowSet>,
}

/// How the numbers of one input are encoded.
struct Numbers {
    input: usize,
    /// The distinct thresholds of its splits, in ascending order.
    thresholds: Vec<f64>,
    bucketizer: Bucketizer<u32>,
    /// The number of bits in a bin's low digit, and in its high one.
    low_bits: usize,
    high_bits: usize,
    /// Where the sets of the low digit start. Those of the high digit follow, and then the same with
    /// the missing values added, if any split sends those right.
    first_set: usize,
    has_missing_right: bool,
}

/// How the groups of categories of one input are encoded.
struct Groups {
    input: usize,
    /// The distinct sets that its splits send right, in ascending order.
    right: Vec<ByteSet>,
    shuffle_sets: Vec<ShuffleSet>,
    first_set: usize,
}

/// Translates a model's splits into tests, and rows into what those test.
pub struct Encoder {
    /// In the order of their inputs. Each has a column of bins, and those of `groups` come last.
    numbers: Vec<Numbers>,
    groups: Vec<Groups>,
    n_sets: usize,
}

impl Encoder {
    pub fn new<'a>(splits: impl Iterator<Item = &'a Split>) -> Self {
        let mut thresholds: BTreeMap<u32, (Vec<f64>, bool)> = BTreeMap::new();
        let mut sets: BTreeMap<u32, Vec<ByteSet>> = BTreeMap::new();
        for split in splits {
            match &split.rule {
                &Rule::Threshold { threshold, missing_right } => {
                    let (thresholds, has_missing_right) =
                        thresholds.entry(split.input).or_default();
                    memory::push(thresholds, threshold);
                    *has_missing_right |= missing_right;
                }
                Rule::Groups(set) => memory::push(sets.entry(split.input).or_default(), **set),
            }
        }
        let mut encoder =
            Self { numbers: Vec::new(), groups: Vec::new(), n_sets: NO_ROWS as usize + 1 };
        for (input, (thresholds, has_missing_right)) in thresholds {
            let numbers = Numbers::new(input, thresholds, has_missing_right, encoder.n_sets);
            encoder.n_sets = numbers.high_sets(has_missing_right).end;
            encoder.numbers.push(numbers);
        }
        for (input, mut right) in sets {
            right.sort_unstable();
            right.dedup();
            let shuffle_sets = memory::collect(right.iter().map(ShuffleSet::new));
            let first_set = encoder.n_sets;
            encoder.n_sets += right.len();
            encoder.groups.push(Groups { input: input as usize, right, shuffle_sets, first_set });
        }
        encoder
    }

    /// Translates one of the splits that the encoder was made for.
    pub fn bin_split<'a>(&self, split: &'a Split) -> BinSplit<'a> {
        let input = split.input as usize;
        match &split.rule {
            &Rule::Threshold { threshold, missing_right } => {
                let column = self.numbers.partition_point(|numbers| numbers.input < input);
                let n_below =
                    self.numbers[column].thresholds.partition_point(|&other| other < threshold);
                BinSplit::Threshold {
                    column: column as u32,
                    bin: n_below as u32 + 1,
                    missing_right,
                }
            }
            Rule::Groups(right) => {
                let position = self.groups.partition_point(|groups| groups.input < input);
                BinSplit::Groups { column: (self.numbers.len() + position) as u32, right }
            }
        }
    }

    pub fn set_split(&self, split: &Split) -> SetSplit {
        match self.bin_split(split) {
            BinSplit::Threshold { column, bin, missing_right } => {
                let numbers = &self.numbers[column as usize];
                let least = bin as usize + 1;
                let high = numbers.high_sets(missing_right).start + (least >> numbers.low_bits);
                let low = numbers.first_set + least % (1 << numbers.low_bits);
                SetSplit { high: high as u32, low: low as u32 }
            }
            BinSplit::Groups { column, right } => {
                let groups = &self.groups[column as usize - self.numbers.len()];
                let set = groups.first_set + groups.right.partition_point(|other| other < right);
                SetSplit { high: set as u32 - 1, low: NO_ROWS }
            }
        }
    }

    /// The highest bin of a column.
    pub fn last_bin(&self, column: u32) -> u32 {
        let numbers = self.numbers.get(column as usize);
        numbers.map_or(u8::MAX.into(), |numbers| numbers.thresholds.len() as u32 + 1)
    }

    /// The memory that the sets of a tile take.
    pub fn n_set_bytes(&self) -> usize {
        self.n_sets * size_of::<RowSet>()
    }

    pub fn new_tile(&self) -> EncodedTile {
        let n_columns = self.numbers.len() + self.groups.len();
        EncodedTile {
            n_rows: 0,
            bins: memory::zeroed(n_columns),
            sets: memory::zeroed(self.n_sets),
        }
    }

    /// Writes the bins of up to a tile of rows. Those of any further rows stay as they were.
    pub fn write_bins(&self, inputs: &BoundInputs, rows: Range<usize>, tile: &mut EncodedTile) {
        tile.n_rows = rows.len();
        let (of_numbers, of_groups) = tile.bins.split_at_mut(self.numbers.len());
        let mut values = [0.0; READ_ROWS];
        for part in row_chunks(rows.clone(), READ_ROWS) {
            let values = &mut values[..part.len()];
            let start = part.start - rows.start;
            for (numbers, bins) in self.numbers.iter().zip(&mut *of_numbers) {
                inputs.read(numbers.input, part.clone(), values);
                numbers.bucketizer.bins(values, &mut bins[start..]);
            }
            for (groups, bins) in self.groups.iter().zip(&mut *of_groups) {
                inputs.read(groups.input, part.clone(), values);
                let pairs = bins[start..].iter_mut().zip(&*values);
                pairs.for_each(|(bin, &group)| *bin = u32::from(group as u8));
            }
        }
    }

    /// Writes the sets, from the bins.
    pub fn write_sets(&self, tile: &mut EncodedTile) {
        let EncodedTile { bins, sets, .. } = tile;
        vectorized!(simd => {
            for (numbers, bins) in self.numbers.iter().zip(&*bins) {
                numbers.write_sets(simd, bins, sets);
            }
            for (groups, bins) in self.groups.iter().zip(&bins[self.numbers.len()..]) {
                let members = &mut sets[groups.first_set..];
                write_members(simd, &groups.shuffle_sets, &byte_of(bins, 0), members);
            }
        });
    }
}

impl Numbers {
    fn new(
        input: u32,
        mut thresholds: Vec<f64>,
        has_missing_right: bool,
        first_set: usize,
    ) -> Self {
        thresholds.sort_unstable_by(f64::total_cmp);
        thresholds.dedup();
        let n_bits = (thresholds.len() + 1).bit_width() as usize;
        Self {
            input: input as usize,
            bucketizer: Bucketizer::new(&thresholds),
            thresholds,
            low_bits: n_bits / 2,
            high_bits: n_bits - n_bits / 2,
            first_set,
            has_missing_right,
        }
    }

    fn high_sets(&self, with_missing: bool) -> Range<usize> {
        let len = (1 << self.high_bits) + 1;
        let start = self.first_set + (1 << self.low_bits) + 1 + len * usize::from(with_missing);
        start..start + len
    }

    #[inline(always)]
    fn write_sets<S: Simd>(&self, simd: S, bins: &TileBins, sets: &mut [RowSet]) {
        let n_bits = self.low_bits + self.high_bits;
        let mut by_byte = [[RowSet::NONE; BYTE_BITS]; size_of::<u32>()];
        for (byte, bits) in by_byte.iter_mut().enumerate().take(n_bits.div_ceil(BYTE_BITS)) {
            *bits = byte_of(bins, byte);
            transpose(simd, bits);
        }
        let (low, high) = by_byte.as_flattened()[..n_bits].split_at(self.low_bits);
        write_at_least(simd, low, &mut sets[self.first_set..]);
        let plain = self.high_sets(false);
        write_at_least(simd, high, &mut sets[plain.clone()]);
        if self.has_missing_right {
            let missing = !(sets[self.first_set + 1].load(simd) | sets[plain.start + 1].load(simd));
            for (plain, with_missing) in plain.zip(self.high_sets(true)) {
                sets[with_missing] = RowSet::of(sets[plain].load(simd) | missing);
            }
        }
    }
}

/// One byte of each bin, counted from the lowest.
#[inline(always)]
fn byte_of(bins: &TileBins, byte: usize) -> RowBytes {
    let mut bytes = [RowSet::NONE; BYTE_BITS];
    for (slot, bin) in as_bytes_mut(&mut bytes).iter_mut().zip(bins) {
        *slot = (bin >> (BYTE_BITS * byte)) as u8;
    }
    bytes
}
