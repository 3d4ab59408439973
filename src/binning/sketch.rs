//! A quantile sketch: a summary of a column's values that no order or division of the rows changes.
//!
//! It is not a streaming sketch such as Greenwald-Khanna or KLL, whose ranks are approximate and
//! depend on the order of the rows. It is an exact histogram of the floats' bits, which is refined
//! in several passes.
//!
//! Each number has an integer *key* that sorts as it does. The first pass over the rows counts the
//! keys in cells by their *root*, which is their sign and exponent. Cells that are too full are then
//! divided into children of equal width, and the next pass counts again. Most columns need two passes.
//!
//! The sketch itself only says what the cells are. Each thread or worker counts its own rows with a
//! [`Counter`], and their [`CellCounts`] merge exactly.

mod counter;

pub use counter::{CellCounts, Counter};

use crate::memory;
use crate::numeric::math::{MANTISSA_BITS, MISSING_ORDER_KEY, order_key};

/// One root for missing values, and one for each sign and exponent.
const N_ROOTS: usize = 1 + (1 << (u64::BITS - MANTISSA_BITS));
/// The root, and in later passes the cell, that takes the missing values. It is never read.
const IGNORED: usize = 0;
/// A cell is too full if it holds more than this share of a bin.
const MAX_SHARE_OF_BIN: f64 = 0.75;
/// A full cell is divided into this many children for each bin that it would fill,
const CHILDREN_PER_BIN: f64 = 8.0;
/// and at least this many,
const MIN_CHILDREN: f64 = 8.0;
/// or this many while the sketch is trying to tell all values apart,
const MIN_CHILDREN_IF_FEW_VALUES: f64 = 64.0;
/// but no more than this many for each of its rows, beyond the minimum.
const MAX_CHILDREN_PER_ROW: f64 = 4.0;

/// Values that lie close together, and their weight.
#[derive(Clone, Copy)]
pub struct ValueRange {
    pub min: f64,
    pub max: f64,
    pub weight: f64,
}

impl ValueRange {
    pub fn is_single_value(&self) -> bool {
        self.min == self.max
    }
}

#[inline(always)]
fn root_of(key: u64) -> usize {
    (key >> MANTISSA_BITS) as usize + usize::from(key != MISSING_ORDER_KEY)
}

/// How a cell of one pass is divided into cells of the next.
#[derive(Clone, Copy)]
struct Division {
    /// The least key that fell into the cell.
    min: u64,
    first_child: u32,
    n_children: u16,
    /// Each child spans `2^shift` keys.
    shift: u8,
}

impl Division {
    /// For missing values, and for a cell that has no values.
    const TO_IGNORED: Self = Self::whole(MISSING_ORDER_KEY);

    /// A cell that stays whole has one child, which is wider than any root.
    const fn whole(min: u64) -> Self {
        Self { min, first_child: IGNORED as u32, n_children: 1, shift: u64::BITS as u8 - 1 }
    }

    /// Divides a range into at least `n_wanted` children, or one for each key if that is fewer.
    fn of(range: &ValueRange, n_wanted: u64) -> Self {
        let min = order_key(range.min);
        let span = order_key(range.max) - min;
        let shift = (span / n_wanted).checked_ilog2().unwrap_or(0) as u8;
        Self { n_children: (span >> shift) as u16 + 1, shift, ..Self::whole(min) }
    }

    /// The number of a key's cell. It can be any number if the caller has changed the value since
    /// the last pass.
    #[inline(always)]
    fn child(&self, key: u64) -> usize {
        ((key.wrapping_sub(self.min) >> self.shift) as usize)
            .wrapping_add(self.first_child as usize)
    }
}

#[derive(Default)]
pub struct QuantileSketch {
    /// The position of each root in the first level. This is empty until the first pass ends.
    roots: Vec<u16>,
    /// For each pass so far, how each of its cells was divided.
    levels: Vec<Vec<Division>>,
    /// The number of cells that the last level leads to. They are numbered in order of value.
    n_cells: usize,
}

impl QuantileSketch {
    /// Ends a pass. If the cells are fine enough for `max_bins` bins, gives their ranges, with weights
    /// in units of `row_weight`. Otherwise it divides them, and needs the same rows again.
    pub fn finish_pass(
        &mut self,
        counts: &CellCounts,
        max_bins: usize,
        row_weight: f64,
    ) -> Option<Vec<ValueRange>> {
        let mut ranges = counts.ranges(row_weight);

        // While every value might get a bin of its own, even the lightest must be told apart.
        let has_few_values = ranges.len() <= max_bins;
        let bin_weight = even_bin_weight(&ranges, max_bins);
        let max_weight = if has_few_values { 0.0 } else { MAX_SHARE_OF_BIN * bin_weight };
        let min_children = if has_few_values { MIN_CHILDREN_IF_FEW_VALUES } else { MIN_CHILDREN };
        let is_too_full =
            |range: &ValueRange| range.weight > max_weight && !range.is_single_value();
        if !ranges.iter().any(is_too_full) {
            // Ranges overlap only if the caller has changed values between passes.
            ranges.dedup_by(|next, kept| next.min <= kept.max);
            return Some(ranges);
        }
        let divide = |range: &ValueRange| {
            if !is_too_full(range) {
                return Division::whole(order_key(range.min));
            }
            let wanted = (CHILDREN_PER_BIN * range.weight / bin_weight).max(min_children);
            let limit = MIN_CHILDREN + MAX_CHILDREN_PER_ROW * range.weight;
            Division::of(range, wanted.min(limit) as u64)
        };
        self.add_level(counts.numbers().zip(ranges.iter().map(divide)));
        None
    }

    /// Takes the number and the division of each cell that has values, and numbers their children.
    fn add_level(&mut self, divisions: impl ExactSizeIterator<Item = (usize, Division)>) {
        let is_first = self.levels.is_empty();
        if is_first {
            self.roots = vec![IGNORED as u16; N_ROOTS];
            self.n_cells = 1 + divisions.len();
        }
        let mut level = memory::filled(Division::TO_IGNORED, self.n_cells);
        self.n_cells = 1;
        for (position, (number, division)) in (1usize..).zip(divisions) {
            // Few of all the roots have values, so the first level leaves the others out.
            if is_first {
                self.roots[number] = position as u16;
            }
            let at = if is_first { position } else { number };
            level[at] = Division { first_child: self.n_cells as u32, ..division };
            self.n_cells += usize::from(division.n_children);
        }
        self.levels.push(level);
    }
}

/// The weight of a bin if all are even, once each value that is heavier than that has its own bin.
pub fn even_bin_weight(ranges: &[ValueRange], max_bins: usize) -> f64 {
    // Setting heavy values aside lowers the even weight, which can make more values heavy.
    let is_heavy = |range: &ValueRange, even: f64| range.weight >= even && range.is_single_value();
    let mut even = f64::INFINITY;
    let mut n_heavy = 0;
    loop {
        let light = ranges.iter().filter(|range| !is_heavy(range, even));
        let light_weight = light.fold(0.0, |sum, range| sum + range.weight);
        let next = light_weight / max_bins.saturating_sub(n_heavy).max(1) as f64;
        if n_heavy == ranges.len() || next >= even {
            return even;
        }
        even = next;
        let n_heavy_now = ranges.iter().filter(|range| is_heavy(range, even)).count();
        if n_heavy_now == n_heavy {
            return even;
        }
        n_heavy = n_heavy_now;
    }
}
