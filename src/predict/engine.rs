//! Sums trees over a table, with the predictor that suits the number of rows.
//!
//! A row gets the same bits from either predictor, on any number of threads.

use super::batch::{BatchPredictor, TILE_ROWS};
use super::single_row::SingleRowPredictor;
use super::{BoundInputs, RowSchedule};
use crate::error::Result;
use crate::memory;
use crate::model::Tree;
use crate::numeric::math::{MANTISSA_BITS, exponent, power_of_two};
use once_cell::race::OnceBox;
use std::ops::{Range, RangeInclusive};

/// A few rows are predicted one by one, since a batch tests every split however few rows it has. That
/// pays for about one row for every two splits of the mean tree, within these limits.
const SINGLE_ROWS: RangeInclusive<usize> = 12..=40;
/// The same number for stumps, which a batch merges.
const SINGLE_ROWS_OF_STUMPS: usize = 4;
/// Reading and encoding one value costs about as much as going down this many trees.
const WORK_PER_COLUMN: usize = 2;
/// The bound on the scores is taken to be at least this, so that its unit is a normal number.
const MIN_SCORE_BOUND: f64 = 1e-280;
/// The bound on the scores is widened by this factor, because rounding can enlarge the values.
const SCORE_BOUND_MARGIN: f64 = 1.001;

/// Trees to be summed, and their two predictors, each of which is compiled on first use.
pub struct Engine {
    /// Each output's sum before any tree.
    pub base: Vec<f64>,
    pub trees: Vec<Tree>,
    /// Whether all trees are stumps with fixed-point values, which can be added in any order.
    can_merge_stumps: bool,
    /// Up to this many rows are predicted one by one.
    pub max_single_rows: usize,
    single_row: OnceBox<SingleRowPredictor>,
    batch: OnceBox<BatchPredictor>,
}

impl Engine {
    /// An engine that adds the trees' values to `base`.
    ///
    /// The batch predictor merges an ensemble of stumps into one step function for each input, so
    /// that their number does not matter. That reorders the sum, so their values are rounded first.
    pub fn summing(mut base: Vec<f64>, mut trees: Vec<Tree>) -> Self {
        let are_stumps = trees.len() > 1 && trees.iter().all(|tree| tree.splits.len() <= 1);
        if are_stumps {
            round_to_fixed_point(&mut base, &mut trees);
        }
        Self::new(base, trees, are_stumps)
    }

    /// An engine in which each tree has an output of its own, with one of `leaf_values` for each
    /// leaf.
    pub fn per_tree(trees: &[Tree], leaf_values: impl Fn(&Tree) -> Vec<f64>) -> Self {
        let with_own_output = |(tree, first_output): (&Tree, u32)| Tree {
            splits: tree.splits.clone(),
            covers: tree.covers.clone(),
            values: leaf_values(tree),
            first_output,
        };
        memory::require(Tree::total_bytes(trees));
        let base = vec![0.0; trees.len()];
        Self::new(base, trees.iter().zip(0..).map(with_own_output).collect(), false)
    }

    fn new(base: Vec<f64>, trees: Vec<Tree>, can_merge_stumps: bool) -> Self {
        let n_splits: usize = trees.iter().map(|tree| tree.splits.len()).sum();
        let max_single_rows = if can_merge_stumps {
            SINGLE_ROWS_OF_STUMPS
        } else {
            (n_splits / trees.len().max(1) / 2).clamp(*SINGLE_ROWS.start(), *SINGLE_ROWS.end())
        };
        Self {
            base,
            trees,
            can_merge_stumps,
            max_single_rows,
            single_row: OnceBox::new(),
            batch: OnceBox::new(),
        }
    }

    pub fn single_row(&self) -> &SingleRowPredictor {
        self.single_row.get_or_init(|| Box::new(SingleRowPredictor::new(&self.trees)))
    }

    fn batch(&self) -> &BatchPredictor {
        self.batch.get_or_init(|| Box::new(BatchPredictor::new(&self.trees, self.can_merge_stumps)))
    }

    /// Sums the trees for all rows, and returns the `width` results that `finish` makes for each.
    /// `finish` gets a range of rows, their sums and room for their results, both row after row.
    pub fn run<T: Send + bytemuck::Zeroable>(
        &self,
        inputs: &BoundInputs,
        width: usize,
        n_jobs: Option<i64>,
        finish: impl Fn(Range<usize>, &mut [f64], &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        // The predictor is compiled before the threads start, or each of them would compile its own.
        let is_batch = inputs.n_rows() > self.max_single_rows;
        let schedule = RowSchedule {
            n_rows: inputs.n_rows(),
            width,
            work_per_row: self.trees.len() + WORK_PER_COLUMN * inputs.n_columns(),
            tile_rows: TILE_ROWS,
            block_rows: if is_batch { self.batch().block_rows(self.base.len()) } else { 1 },
        };
        schedule.run(n_jobs, |rows, results| {
            if rows.len() <= self.max_single_rows {
                let mut sums = self.sum_one_by_one(inputs, rows.clone());
                return finish(rows, &mut sums, results);
            }
            self.batch().sum(&self.base, inputs, rows.clone(), |tile, sums| {
                let results =
                    &mut results[(tile.start - rows.start) * width..][..tile.len() * width];
                finish(tile, sums, results);
            });
        })
    }

    fn sum_one_by_one(&self, inputs: &BoundInputs, rows: Range<usize>) -> Vec<f64> {
        let mut all_sums = self.base.repeat(rows.len());
        for (row, sums) in rows.zip(all_sums.chunks_mut(self.base.len())) {
            let value_of = |input: usize| {
                let mut value = [0.0];
                inputs.read(input, row..row + 1, &mut value);
                value[0]
            };
            self.single_row().add_row(value_of, sums);
        }
        all_sums
    }
}

/// Rounds each output's values to multiples of one unit, which makes every sum of them exact.
/// The unit is the spacing of floats at the largest possible score, so this rounding errs no more
/// than adding the values as floats does.
fn round_to_fixed_point(base: &mut [f64], trees: &mut [Tree]) {
    let mut bounds: Vec<f64> = base.iter().map(|value| value.abs()).collect();
    for tree in &*trees {
        for output in 0..tree.width() {
            let values = tree.values[output..].iter().step_by(tree.width());
            let largest = values.fold(0.0, |largest, value| value.abs().max(largest));
            bounds[tree.first_output as usize + output] += largest;
        }
    }
    let unit_at = |bound: f64| {
        let bound = bound.max(MIN_SCORE_BOUND) * SCORE_BOUND_MARGIN;
        power_of_two(exponent(bound) - i64::from(MANTISSA_BITS))
    };
    let units: Vec<f64> = bounds.into_iter().map(unit_at).collect();

    let round = |(value, unit): (&mut f64, &f64)| *value = (*value / unit).round() * unit;
    base.iter_mut().zip(&units).for_each(round);
    for tree in trees {
        let units = &units[tree.first_output as usize..][..tree.width()];
        tree.values.iter_mut().zip(units.iter().cycle()).for_each(round);
    }
}
