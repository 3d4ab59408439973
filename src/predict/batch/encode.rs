//! Encodes a tile of rows as bytes, so that a split is one byte comparison for many rows at once.
//!
//! A number becomes its bin among the thresholds that the model has for that input, and a category
//! becomes the number of its group. An input can fill several byte columns: one for every 254
//! thresholds, and one for each side that missing values are sent to.

use super::{TILE_ROWS, VECTOR_ROWS};
use crate::model::{ByteSet, Rule, Split, Tree};
use crate::numeric::bucketize::{Bucketizer, MAX_THRESHOLDS};
use crate::numeric::simd::vectorized;
use crate::predict::BoundInputs;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// CPUs compare signed bytes. Flipping this bit makes bins signed, and keeps their order.
const SIGN_BIT: u8 = 0x80;

/// A byte column: one byte for each row of a tile, in vectors.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct TileColumn(pub [[i8; VECTOR_ROWS]; TILE_ROWS / VECTOR_ROWS]);

impl TileColumn {
    #[inline(always)]
    pub fn rows(&self) -> &[i8] {
        self.0.as_flattened()
    }

    #[inline(always)]
    pub fn rows_mut(&mut self) -> &mut [i8] {
        self.0.as_flattened_mut()
    }
}

/// A split, as a test of one byte column.
#[derive(Clone, Copy, PartialEq)]
pub struct ByteSplit {
    pub byte_column: u32,
    /// In a numeric split, greater bytes go right.
    pub threshold: i8,
    /// Zero in a numeric split. In a categorical one, one more than the index of its set.
    set_number: u32,
}

impl ByteSplit {
    pub const ALWAYS_LEFT: Self = Self { byte_column: 0, threshold: i8::MAX, set_number: 0 };

    pub fn is_categorical(self) -> bool {
        self.set_number != 0
    }
}

/// A set of bytes, laid out for lookups by byte shuffles, which can index 16 entries.
///
/// A byte's top bit picks one of two tables, its low four bits pick an entry, and the three bits
/// between them pick a bit of that entry.
#[derive(Clone, Copy)]
pub struct ShuffleSet(pub [[u8; 16]; 2]);

impl ShuffleSet {
    fn new(set: &ByteSet) -> Self {
        let mut tables = [[0; 16]; 2];
        for byte in 0..=u8::MAX {
            let (table, entry, bit) = Self::position_of(byte);
            tables[table][entry] |= u8::from(set.contains(byte)) << bit;
        }
        Self(tables)
    }

    #[inline(always)]
    fn position_of(byte: u8) -> (usize, usize, u8) {
        (usize::from(byte / 128), usize::from(byte % 16), byte / 16 % 8)
    }

    #[inline(always)]
    fn contains(&self, byte: u8) -> bool {
        let (table, entry, bit) = Self::position_of(byte);
        (self.0[table][entry] >> bit) & 1 == 1
    }
}

/// Up to [`MAX_THRESHOLDS`] neighbouring thresholds of one input.
struct ThresholdChunk {
    bucketizer: Bucketizer,
    /// The byte column for splits that send missing values left, and the one for those that send
    /// them right. Each exists only if some split needs it.
    byte_columns: [Option<u32>; 2],
}

/// How one input is encoded.
#[derive(Default)]
struct InputEncoding {
    /// The distinct thresholds of its numeric splits, in ascending order.
    thresholds: Vec<f64>,
    chunks: Vec<ThresholdChunk>,
    /// The byte column for its categorical splits, if it has any.
    category_column: Option<u32>,
}

/// Translates a model's splits into [`ByteSplit`]s, and rows into the bytes that those test.
#[derive(Default)]
pub struct ByteEncoder {
    /// The inputs that some split tests.
    encodings: BTreeMap<u32, InputEncoding>,
    /// The distinct sets of groups that categorical splits send right.
    sets: Vec<ShuffleSet>,
    set_numbers: HashMap<ByteSet, u32>,
    n_byte_columns: u32,
}

impl ByteEncoder {
    pub fn new(trees: &[Tree]) -> Self {
        let mut encoder = Self::default();
        for split in trees.iter().flat_map(|tree| &tree.splits) {
            let encoding = encoder.encodings.entry(split.input).or_default();
            if let Rule::Threshold { threshold, .. } = split.rule {
                encoding.thresholds.push(threshold);
            }
        }
        for InputEncoding { thresholds, chunks, .. } in encoder.encodings.values_mut() {
            thresholds.sort_unstable_by(f64::total_cmp);
            thresholds.dedup();
            chunks.extend(thresholds.chunks(MAX_THRESHOLDS).map(|thresholds| ThresholdChunk {
                bucketizer: Bucketizer::new(thresholds),
                byte_columns: [None; 2],
            }));
        }
        encoder
    }

    /// The number of byte columns that the splits translated so far need.
    pub fn n_byte_columns(&self) -> usize {
        self.n_byte_columns as usize
    }

    /// Translates a tree's splits, all of which must be among those that the encoder was made for.
    pub fn byte_splits(&mut self, tree: &Tree) -> Vec<ByteSplit> {
        tree.splits.iter().map(|split| self.byte_split(split)).collect()
    }

    fn byte_split(&mut self, split: &Split) -> ByteSplit {
        let encoding = self.encodings.get_mut(&split.input).expect("every split was seen");
        let new_column = || {
            self.n_byte_columns += 1;
            self.n_byte_columns - 1
        };
        match &split.rule {
            &Rule::Threshold { threshold, missing_right } => {
                let index = encoding.thresholds.partition_point(|&other| other < threshold);
                let chunk = &mut encoding.chunks[index / MAX_THRESHOLDS];
                let column = &mut chunk.byte_columns[usize::from(missing_right)];
                // Where missing values go left they take bin 0, and the numbers start at 1.
                let bin = (index % MAX_THRESHOLDS) as u8 + u8::from(!missing_right);
                ByteSplit {
                    byte_column: *column.get_or_insert_with(new_column),
                    threshold: (bin ^ SIGN_BIT) as i8,
                    set_number: 0,
                }
            }
            Rule::Groups(set) => ByteSplit {
                byte_column: *encoding.category_column.get_or_insert_with(new_column),
                threshold: 0,
                set_number: *self.set_numbers.entry(**set).or_insert_with(|| {
                    self.sets.push(ShuffleSet::new(set));
                    self.sets.len() as u32
                }),
            },
        }
    }

    /// Fills the byte columns for up to a tile of rows.
    pub fn encode(
        &self,
        inputs: &BoundInputs,
        rows: Range<usize>,
        byte_columns: &mut [TileColumn],
    ) {
        let mut values = [0.0; TILE_ROWS];
        let values = &mut values[..rows.len()];
        let mut bins = [0; TILE_ROWS];
        for (&input, encoding) in &self.encodings {
            inputs.read(input as usize, rows.clone(), values);
            if let Some(column) = encoding.category_column {
                let bytes = byte_columns[column as usize].rows_mut();
                bytes.iter_mut().zip(&*values).for_each(|(byte, &group)| *byte = group as u8 as i8);
            }
            for chunk in &encoding.chunks {
                chunk.bucketizer.bins(values, &mut bins);
                // Missing values have bin 0. To send them right, subtracting 1 wraps them to the
                // top.
                for (column, shift) in chunk.byte_columns.into_iter().zip([0, 1]) {
                    let Some(column) = column else { continue };
                    let bytes = byte_columns[column as usize].rows_mut();
                    vectorized!(bytes.iter_mut().zip(bins).for_each(|(byte, bin)| {
                        *byte = (bin.wrapping_sub(shift) ^ SIGN_BIT) as i8;
                    }));
                }
            }
        }
    }

    /// The set that a split sends right, if it is categorical.
    #[inline(always)]
    pub fn set_of(&self, split: ByteSplit) -> Option<&ShuffleSet> {
        let index = split.set_number.checked_sub(1)?;
        Some(&self.sets[index as usize])
    }

    /// Tests one byte.
    #[inline(always)]
    pub fn goes_right(&self, split: ByteSplit, byte: i8) -> bool {
        match self.set_of(split) {
            None => byte > split.threshold,
            Some(set) => set.contains(byte as u8),
        }
    }
}
