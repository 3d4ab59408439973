//! Counts some rows in the cells of a sketch, for one pass.

use super::{Division, IGNORED, N_ROOTS, QuantileSketch, ValueRange, root_of};
use crate::binning::weight_sums::WeightSums;
use crate::memory;
use crate::numeric::math::{from_order_key, order_key};
use crate::numeric::simd::{not_inlined, vectorized};
use fearless_simd::{f64x2, prelude::*};
use serde::{Deserialize, Serialize};

/// Keys are made this many at a time.
const BATCH: usize = 256;
/// The numbers of this many rows' cells are loaded before any is counted.
const ROWS_AT_ONCE: usize = 4;

/// The values that fell into a cell.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cell {
    /// The least value and the negative of the greatest, so that one minimum updates both.
    bounds: [f64; 2],
    weight: u64,
}

impl Cell {
    const EMPTY: Self = Self { bounds: [f64::INFINITY; 2], weight: 0 };

    fn merge(self, other: Self) -> Self {
        let bounds = [0, 1].map(|side| self.bounds[side].min(other.bounds[side]));
        Self { bounds, weight: self.weight + other.weight }
    }
}

/// What a pass found in some rows: each cell that has values, after its number, in order of value.
/// In the first pass, a cell's number is its root.
#[derive(Default, Serialize, Deserialize)]
pub struct CellCounts(Vec<(usize, Cell)>);

impl CellCounts {
    /// Adds what the same pass found in other rows.
    pub fn merge(&mut self, other: Self) {
        if self.0.is_empty() {
            *self = other;
            return;
        }
        let mut merged = memory::with_capacity(self.0.len() + other.0.len());
        let mut others = other.0.into_iter().peekable();
        for &(number, cell) in &self.0 {
            while let Some(earlier) = others.next_if(|other| other.0 < number) {
                merged.push(earlier);
            }
            let same = others.next_if(|other| other.0 == number);
            merged.push((number, same.map_or(cell, |(_, other)| cell.merge(other))));
        }
        merged.extend(others);
        merged.shrink_to_fit();
        self.0 = merged;
    }

    pub(super) fn numbers(&self) -> impl ExactSizeIterator<Item = usize> {
        self.0.iter().map(|&(number, _)| number)
    }

    /// The cells' ranges, with weights in units of `row_weight`.
    pub(super) fn ranges(&self, row_weight: f64) -> Vec<ValueRange> {
        // Which of the two zeros a minimum keeps depends on the order of the rows. Adding zero
        // turns both into the positive one.
        let range_of = |&(_, Cell { bounds, weight }): &(usize, Cell)| ValueRange {
            min: bounds[0] + 0.0,
            max: -bounds[1] + 0.0,
            weight: weight as f64 / row_weight,
        };
        memory::collect(self.0.iter().map(range_of))
    }
}

/// Counts rows for the pass that a sketch is at.
pub enum Counter<'a> {
    FirstPass(RootCells),
    LaterPass(&'a QuantileSketch, Vec<Cell>),
}

impl<'a> Counter<'a> {
    pub fn new(sketch: &'a QuantileSketch) -> Self {
        if sketch.levels.is_empty() {
            Self::FirstPass(RootCells::default())
        } else {
            Self::LaterPass(sketch, memory::filled(Cell::EMPTY, sketch.n_cells))
        }
    }

    /// Counts values with their weights. Missing values are passed over.
    pub fn add(&mut self, values: &[f64], weights: &[u64]) {
        let mut keys = [0; BATCH];
        let mut roots = [0; BATCH];
        let batches = values.chunks(BATCH).zip(weights.chunks(BATCH));
        vectorized!(simd => for (values, weights) in batches {
            let len = values.len();
            for ((key, root), &value) in keys.iter_mut().zip(&mut roots).zip(values) {
                *key = order_key(value);
                *root = root_of(*key);
            }
            let batch = Batch { values, weights, keys: &keys[..len], roots: &roots[..len] };
            self.add_batch(simd, batch);
        });
    }

    #[inline(always)]
    fn add_batch<S: Simd>(&mut self, simd: S, batch: Batch) {
        match self {
            Self::FirstPass(cells) => cells.add(batch),
            Self::LaterPass(sketch, cells) => not_inlined(
                simd,
                #[inline(always)]
                || add_to_cells(simd, sketch, cells, batch),
            ),
        }
    }

    pub fn finish(self) -> CellCounts {
        CellCounts(match self {
            Self::FirstPass(roots) => roots.into_cells(),
            Self::LaterPass(_, cells) => filled_cells(&cells),
        })
    }
}

/// The cells that have values, each after its number.
fn filled_cells(cells: &[Cell]) -> Vec<(usize, Cell)> {
    let n_filled = cells.iter().filter(|cell| cell.weight > 0).count();
    let mut filled = memory::filled((0, Cell::EMPTY), n_filled + 1);
    let mut len = 0;
    // Every cell is written, and an empty one is overwritten, since a branch would often miss.
    for (number, &cell) in cells.iter().enumerate().skip(IGNORED + 1) {
        filled[len] = (number, cell);
        len += usize::from(cell.weight > 0);
    }
    filled.truncate(len);
    filled
}

/// Up to [`BATCH`] rows.
#[derive(Clone, Copy)]
struct Batch<'a> {
    values: &'a [f64],
    weights: &'a [u64],
    keys: &'a [u64],
    roots: &'a [usize],
}

/// Sends values down the levels of a sketch, and counts them in the cells below.
#[inline(always)]
fn add_to_cells<S: Simd>(simd: S, sketch: &QuantileSketch, cells: &mut [Cell], batch: Batch) {
    let positions = &sketch.roots[..N_ROOTS];
    let (first_level, later_levels) = sketch.levels.split_first().expect("a pass has ended");
    let mut numbers = [0; BATCH];
    for ((number, &key), &root) in numbers.iter_mut().zip(batch.keys).zip(batch.roots) {
        *number = first_level[usize::from(positions[root])].child(key);
    }
    // All values go down one level together, which leaves no branch for the CPU to mispredict.
    for level in later_levels {
        for (number, &key) in numbers.iter_mut().zip(batch.keys) {
            *number = level.get(*number).unwrap_or(&Division::TO_IGNORED).child(key);
        }
    }

    // Counting in the loops above would be slower, for the reason given in `WeightSums::add`.
    let signs = f64x2::from_slice(simd, &[1.0, -1.0]);
    let mut add = |number: usize, value: f64, weight: u64| {
        if let Some(cell) = cells.get_mut(number) {
            cell.bounds = (signs * value).min(f64x2::from_slice(simd, &cell.bounds)).to_array();
            cell.weight += weight;
        }
    };
    let values = batch.values.as_chunks::<ROWS_AT_ONCE>().0;
    let weights = batch.weights.as_chunks::<ROWS_AT_ONCE>().0;
    for ((&numbers, values), weights) in
        numbers.as_chunks::<ROWS_AT_ONCE>().0.iter().zip(values).zip(weights)
    {
        (0..ROWS_AT_ONCE).for_each(|at| add(numbers[at], values[at], weights[at]));
    }
    let rows = numbers.iter().zip(batch.values).zip(batch.weights);
    for ((&number, &value), &weight) in rows.skip(values.len() * ROWS_AT_ONCE) {
        add(number, value, weight);
    }
}

/// The cells of the first pass, each of which is made when its root is first seen.
#[derive(Default)]
pub struct RootCells {
    /// The position of each root's cell. A root that has none points at the first, which stays unused.
    positions: Vec<u16>,
    bounds: Vec<KeyBounds>,
    weights: WeightSums,
}

/// The least key so far, and the distance from it to the greatest.
#[derive(Clone, Copy)]
struct KeyBounds {
    min: u64,
    span: u64,
}

impl KeyBounds {
    /// No value has the greatest integer as its key.
    const UNUSED: Self = Self { min: u64::MAX, span: 0 };
}

impl RootCells {
    #[inline(never)]
    fn add(&mut self, Batch { keys, roots, weights, .. }: Batch) {
        if self.bounds.is_empty() {
            self.positions = vec![0; N_ROOTS];
            self.bounds.push(KeyBounds::UNUSED);
        }
        let mut found = [0; BATCH];
        let found = &mut found[..keys.len()];
        let roots = &roots[..keys.len()];
        let mut positions = &self.positions[..N_ROOTS];
        let mut all_bounds = &self.bounds[..];
        for ((found, &key), &root) in found.iter_mut().zip(keys).zip(roots) {
            *found = positions[root];
            let bounds = all_bounds[usize::from(*found)];
            // There are few cells, whose bounds soon stop changing.
            if key.wrapping_sub(bounds.min) > bounds.span {
                *found = self.make_room_for(key);
                positions = &self.positions[..N_ROOTS];
                all_bounds = &self.bounds;
            }
        }
        self.weights.add(self.bounds.len(), found, weights);
    }

    /// Makes or widens the cell of a key's root, so that it holds the key, and gives its position.
    #[cold]
    fn make_room_for(&mut self, key: u64) -> u16 {
        let position = &mut self.positions[root_of(key)];
        if *position == 0 {
            *position = self.bounds.len() as u16;
            self.bounds.push(KeyBounds { min: key, span: 0 });
        }
        let bounds = &mut self.bounds[usize::from(*position)];
        let max = key.max(bounds.min + bounds.span);
        bounds.min = key.min(bounds.min);
        bounds.span = max - bounds.min;
        *position
    }

    fn into_cells(self) -> Vec<(usize, Cell)> {
        let numbered = |(&KeyBounds { min, span }, weight)| {
            let bounds = [from_order_key(min), -from_order_key(min + span)];
            (root_of(min), Cell { bounds, weight })
        };
        let mut cells: Vec<_> =
            self.bounds.iter().zip(self.weights.totals()).skip(1).map(numbered).collect();
        cells.retain(|&(root, _)| root != IGNORED);
        cells.sort_unstable_by_key(|&(root, _)| root);
        cells
    }
}
