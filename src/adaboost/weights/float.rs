//! Row weights as floats that sum to 1, for regression.

use super::RowWeights;
use crate::data::Sample;
use crate::memory;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::at_least;
use crate::numeric::rng::RngKey;
use crate::parallel;
use std::ops::Range;

/// No weight falls below this, so that every row can come back and no product underflows.
const MIN_WEIGHT: f64 = 1e-150;
/// The count of a row that a restart does not draw. It is not 0, so the total is always positive.
const UNDRAWN_COUNT: f64 = 1e-50;

pub struct FloatWeights<'a> {
    sample: &'a Sample<'a>,
    values: Vec<f64>,
}

impl<'a> FloatWeights<'a> {
    pub fn new(sample: &'a Sample<'a>) -> Self {
        let mut weights = Self { sample, values: memory::zeroed(sample.n_local_rows()) };
        weights.reset(None);
        weights
    }

    /// How often a weighted bootstrap draws each row: a Poisson count of mean `share * n * weight`.
    /// Gives `None` if it draws no row at all.
    pub fn bootstrap(&self, share: f64, key: RngKey) -> Option<Vec<f64>> {
        let n_draws = share * self.sample.n_global_rows() as f64;
        let mut counts = memory::zeroed(self.values.len());
        parallel::map_row_blocks(counts.len(), &mut counts[..], |rows, counts| {
            for (row, count) in rows.zip(counts) {
                *count = key.at(self.sample.ranks.rank(row)).poisson(self.values[row] * n_draws);
            }
        });
        let has_rows = self.sample.allreduce().any(counts.iter().any(|&count| count > 0.0));
        has_rows.then_some(counts)
    }

    /// The weighted mean of `terms`, after `transform` has changed each block of them in place.
    pub fn mean(&self, terms: &mut [f64], transform: impl Fn(&mut [f64]) + Sync) -> f64 {
        self.total_of(parallel::map_row_blocks(terms.len(), terms, |rows, terms| {
            transform(terms);
            let pairs = self.values[rows].iter().zip(&*terms);
            let products: Vec<f64> = memory::collect(pairs.map(|(weight, term)| weight * term));
            ExactSum::of(&products)
        }))
    }

    /// Has `change` alter the weights of each block of rows, and makes them sum to 1 again.
    /// Gives what they summed to before that.
    pub fn update(&mut self, change: impl Fn(Range<usize>, &mut [f64]) + Sync) -> f64 {
        let n_rows = self.values.len();
        let sums = parallel::map_row_blocks(n_rows, &mut self.values[..], |rows, weights| {
            change(rows, weights);
            ExactSum::of(weights)
        });
        let total = self.total_of(sums);
        parallel::map_row_blocks(n_rows, &mut self.values[..], |_, weights| {
            for weight in weights {
                *weight = at_least(*weight / total, MIN_WEIGHT);
            }
        });
        total
    }

    /// The total over all blocks of all workers.
    fn total_of(&self, block_sums: Vec<ExactSum>) -> f64 {
        self.sample.allreduce().sum(block_sums.into_iter().sum::<ExactSum>()).value()
    }
}

impl RowWeights for FloatWeights<'_> {
    fn reset(&mut self, bootstrap: Option<RngKey>) {
        let sample = self.sample;
        let count = |row: usize| match bootstrap {
            Some(key) => key.at(sample.ranks.rank(row)).poisson(1.0).max(UNDRAWN_COUNT),
            None => 1.0,
        };
        self.update(|rows, weights| {
            for (row, weight) in rows.zip(weights) {
                *weight = sample.weights.get(row) * count(row);
            }
        });
    }

    fn shares(&self) -> Vec<f64> {
        memory::copy(&self.values)
    }
}
