//! A quantile sketch: a summary of a column's values that no order or division of the rows changes.
//!
//! It is not a streaming sketch such as Greenwald-Khanna or KLL, whose ranks are approximate and
//! depend on the order of the rows. It is an exact histogram of the floats' bits, which is refined
//! in several passes.
//!
//! Each number has an integer *key* that sorts as it does. The first pass over the rows counts the
//! keys in cells by their sign and exponent. Cells that are too full are then divided into children
//! of equal width, and the next pass counts again. Most columns need two passes.

use crate::memory;
use crate::numeric::math::{MANTISSA_BITS, from_order_key, order_key};
use crate::numeric::simd::vectorized;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One root for missing values, which is never read, and one for each sign and exponent.
const N_ROOTS: usize = 1 + (1 << (u64::BITS - MANTISSA_BITS));
/// Values are sent down the cells this many at a time.
const BATCH: usize = 256;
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

/// An interval of keys. The last three fields are 0 unless it has been divided.
#[derive(Clone, Copy)]
struct Cell {
    weight: u64,
    /// The least and the greatest key that fell into it.
    min: u64,
    max: u64,
    /// The distance in the list of cells to its first child.
    to_children: u32,
    /// The distance from its first child to its last.
    last_child: u16,
    /// Each child spans `2^shift` keys.
    shift: u8,
}

const EMPTY: Cell =
    Cell { weight: 0, min: u64::MAX, max: 0, to_children: 0, last_child: 0, shift: 0 };

/// What one pass found, in the form that workers exchange: the weight, the least key and the
/// greatest key of each cell that has values. Cells are numbered by their root in the first pass,
/// and later by their position among the leaves.
#[derive(Serialize, Deserialize)]
pub struct CellCounts(BTreeMap<usize, [u64; 3]>);

impl CellCounts {
    pub fn merge(&mut self, other: Self) {
        for (number, [weight, min, max]) in other.0 {
            let known = self.0.entry(number).or_insert([0, min, max]);
            *known = [known[0] + weight, known[1].min(min), known[2].max(max)];
        }
    }
}

pub struct QuantileSketch {
    /// The cell of each root, or 0 while it has none. Cell 0 stays empty.
    roots: Box<[u16; N_ROOTS]>,
    cells: Vec<Cell>,
    /// The undivided cells, in order of value. This is empty until the first pass ends.
    leaves: Vec<u32>,
    /// The number of times that cells have been divided.
    depth: usize,
}

impl QuantileSketch {
    pub fn new() -> Self {
        Self { roots: Box::new([0; N_ROOTS]), cells: vec![EMPTY], leaves: Vec::new(), depth: 0 }
    }

    /// Counts values with their weights. Missing values are passed over.
    pub fn add(&mut self, values: &[f64], mut weights: impl Iterator<Item = u64>) {
        let mut keys = [0; BATCH];
        let mut positions = [0; BATCH];
        for values in values.chunks(BATCH) {
            let keys = &mut keys[..values.len()];
            let positions = &mut positions[..values.len()];
            vectorized!(
                keys.iter_mut().zip(values).for_each(|(key, &value)| *key = order_key(value))
            );
            for (position, &key) in positions.iter_mut().zip(&*keys) {
                // Only a missing value has the key 0.
                *position = self.root((key >> MANTISSA_BITS) as usize + usize::from(key != 0));
            }
            // All values go down one level together, and an undivided cell is its own child. That
            // leaves no branch for the CPU to mispredict.
            let cells = &mut self.cells[..];
            for _ in 0..self.depth {
                for (position, &key) in positions.iter_mut().zip(&*keys) {
                    let cell = &cells[*position as usize];
                    // A value that the caller changed between passes must not index past the children.
                    let child = (key.wrapping_sub(cell.min) >> cell.shift)
                        .min(cell.last_child.into()) as u32;
                    *position = position.wrapping_add(cell.to_children).wrapping_add(child);
                }
            }
            for ((&position, &key), weight) in positions.iter().zip(&*keys).zip(&mut weights) {
                let cell = &mut cells[position as usize];
                cell.weight += weight;
                // The first pass has few cells, whose bounds soon stop changing, so a test pays there.
                if self.depth > 0 || key < cell.min || key > cell.max {
                    cell.min = cell.min.min(key);
                    cell.max = cell.max.max(key);
                }
            }
        }
    }

    /// The cell of a root, which is made when it is first needed.
    #[inline(always)]
    fn root(&mut self, root: usize) -> u32 {
        if self.roots[root] == 0 {
            self.roots[root] = self.cells.len() as u16;
            self.cells.push(EMPTY);
        }
        self.roots[root].into()
    }

    /// What this pass has counted.
    pub fn counts(&self) -> CellCounts {
        let positions: Vec<u32> = if self.depth == 0 {
            self.roots.iter().map(|&root| root.into()).collect()
        } else {
            self.leaves.clone()
        };
        let cells = positions.into_iter().map(|at| self.cells[at as usize]).enumerate();
        let filled = cells.filter(|(_, cell)| cell.weight > 0);
        CellCounts(
            filled.map(|(number, cell)| (number, [cell.weight, cell.min, cell.max])).collect(),
        )
    }

    /// Replaces what this pass has counted with the counts of all workers.
    pub fn set_counts(&mut self, counts: CellCounts) {
        for (number, [weight, min, max]) in counts.0 {
            let at = if self.depth == 0 { self.root(number) } else { self.leaves[number] };
            self.cells[at as usize] = Cell { weight, min, max, ..EMPTY };
        }
    }

    /// Ends a pass. If the cells are fine enough for `max_bins` bins, gives their ranges, with weights
    /// in units of `row_weight`. Otherwise it divides them, and needs the same rows again.
    pub fn finish_pass(&mut self, max_bins: usize, row_weight: f64) -> Option<Vec<ValueRange>> {
        if self.leaves.is_empty() {
            let used_roots = self.roots[1..].iter().filter(|&&root| root != 0);
            self.leaves = used_roots.map(|&root| root.into()).collect();
        }
        self.leaves.retain(|&at| self.cells[at as usize].weight > 0);
        let range_of = |&at: &u32| {
            let Cell { min, max, weight, .. } = self.cells[at as usize];
            let weight = weight as f64 / row_weight;
            ValueRange { min: from_order_key(min), max: from_order_key(max), weight }
        };
        let ranges: Vec<ValueRange> = self.leaves.iter().map(range_of).collect();

        // While every value might get a bin of its own, even the lightest must be told apart.
        let has_few_values = ranges.len() <= max_bins;
        let bin_weight = even_bin_weight(&ranges, max_bins);
        let max_weight = if has_few_values { 0.0 } else { MAX_SHARE_OF_BIN * bin_weight };
        let min_children = if has_few_values { MIN_CHILDREN_IF_FEW_VALUES } else { MIN_CHILDREN };
        let is_too_full =
            |range: &ValueRange| !range.is_single_value() && range.weight > max_weight;
        if !ranges.iter().any(is_too_full) {
            return Some(ranges);
        }
        for (at, range) in std::mem::take(&mut self.leaves).into_iter().zip(&ranges) {
            self.cells[at as usize].weight = 0;
            if is_too_full(range) {
                let wanted = (CHILDREN_PER_BIN * range.weight / bin_weight).max(min_children);
                let limit = MIN_CHILDREN + MAX_CHILDREN_PER_ROW * range.weight;
                self.divide(at as usize, wanted.min(limit) as u64);
            } else {
                self.leaves.push(at);
            }
        }
        self.depth += 1;
        None
    }

    /// Divides a cell into at least `n_children`, or one for each key if that is fewer.
    fn divide(&mut self, at: usize, n_children: u64) {
        let first_child = self.cells.len();
        let cell = &mut self.cells[at];
        let span = cell.max - cell.min;
        let shift = (span / n_children).checked_ilog2().unwrap_or(0);
        cell.to_children = (first_child - at) as u32;
        cell.last_child = (span >> shift) as u16;
        cell.shift = shift as u8;
        memory::resize(&mut self.cells, first_child + (span >> shift) as usize + 1, EMPTY);
        self.leaves.extend(first_child as u32..self.cells.len() as u32);
    }
}

/// The weight of a bin if all are even, once each value that is heavier than that has its own bin.
pub fn even_bin_weight(ranges: &[ValueRange], max_bins: usize) -> f64 {
    // Setting heavy values aside lowers the even weight, which can make more values heavy.
    let mut even = f64::INFINITY;
    loop {
        let light = ranges.iter().filter(|range| !range.is_single_value() || range.weight < even);
        let n_light = light.clone().count();
        let light_weight = light.fold(0.0, |sum, range| sum + range.weight);
        let n_bins_left = max_bins.saturating_sub(ranges.len() - n_light).max(1);
        let next = light_weight / n_bins_left as f64;
        if n_light == 0 || next >= even {
            return even;
        }
        even = next;
    }
}
