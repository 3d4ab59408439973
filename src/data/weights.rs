//! The weights of rows, and means under them.

use super::scans::{all_pass, map_parts};
use crate::memory;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{at_least, exponent, power_of_two, round};
use crate::parallel::AllReduce;
use std::borrow::Cow;
use std::ops::Range;

/// Whole weights count as repeats of their rows up to this mean. Repeats multiply values that are
/// already in fixed point, so larger ones would leave too few bits for the values.
const MAX_MEAN_REPEATS: f64 = 64.0;
/// Any other weights go into fixed point with the mean weight at this value.
const FIXED_POINT_MEAN: f64 = (1 << 30) as f64;
/// The terms of a mean are scaled to this many bits, so that each fits an `i64`.
const TERM_BITS: i64 = 61;
/// Terms are scaled as if one were at least this large, which keeps the scale finite.
const SMALLEST_SCALE: f64 = 1e-280;

/// The positive weights of a sample's rows. On a cluster, `values` are this worker's, and the
/// other public fields describe the rows of all workers.
pub struct Weights<'a> {
    /// `None` if every weight here is 1.
    pub values: Option<Cow<'a, [f64]>>,
    pub are_ones: bool,
    /// Whether they are small whole numbers. Sums then treat each exactly as repeats of its row.
    pub are_repeats: bool,
    pub total: f64,
    pub n_global_rows: usize,
    /// The [`Weights::fixed_point`] that stands for a weight of 1.
    pub unit: f64,
    pub allreduce: AllReduce<'a>,
    n_local_rows: usize,
}

impl<'a> Weights<'a> {
    pub fn new(
        values: Option<Cow<'a, [f64]>>,
        n_local_rows: usize,
        allreduce: AllReduce<'a>,
    ) -> Self {
        let values = values.filter(|values| values.iter().any(|&weight| weight != 1.0));
        let listed = values.as_deref();
        let local_total = match listed {
            Some(weights) => sum_of_parts(n_local_rows, |rows| ExactSum::of(&weights[rows])),
            None => ExactSum::of(&[n_local_rows as f64]),
        };
        let has_fractions = !all_pass(listed.unwrap_or_default(), |weight| round(weight) == weight);

        let n_global_rows = allreduce.sum(n_local_rows);
        let total = allreduce.sum(local_total).value();
        let are_ones = !allreduce.any(listed.is_some());
        let are_repeats =
            !allreduce.any(has_fractions) && total <= MAX_MEAN_REPEATS * n_global_rows as f64;
        let unit = if are_repeats { 1.0 } else { FIXED_POINT_MEAN * n_global_rows as f64 / total };
        Self { values, are_ones, are_repeats, total, n_global_rows, unit, allreduce, n_local_rows }
    }

    /// Scales small weights up to a mean of 1, so that weights of `1/n` learn like weights of 1
    /// under a penalty. Scales huge weights down until the largest is `limit`.
    pub fn rescaled(self, limit: f64) -> Self {
        if self.are_ones {
            return self;
        }
        let Self { values, allreduce, n_local_rows, n_global_rows, .. } = self;
        let mut values = values.unwrap_or_else(|| memory::filled(1.0, n_local_rows).into());
        let largest =
            allreduce.max(largest_of_parts(n_local_rows, |rows| values[rows].iter().copied()));
        // Dividing by the largest first makes equal weights exactly 1.
        let relative = |weight: &f64| weight / largest;
        let relative_total = sum_of_parts(n_local_rows, |rows| {
            ExactSum::of(&values[rows].iter().map(relative).collect::<Vec<_>>())
        });
        let largest_at_mean_one = n_global_rows as f64 / allreduce.sum(relative_total).value();
        let new_largest = largest.max(largest_at_mean_one).min(limit);
        if new_largest != largest {
            values =
                memory::collect(values.iter().map(|weight| relative(weight) * new_largest)).into();
        }
        Self::new(Some(values), n_local_rows, allreduce)
    }

    /// The number of this worker's rows.
    pub fn n_local_rows(&self) -> usize {
        self.n_local_rows
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> f64 {
        self.values.as_ref().map_or(1.0, |values| values[row])
    }

    /// The weights, if they are repeats: they then multiply a row's value after it has been
    /// rounded to an integer, which gives exactly the sum of that many copies of the row.
    #[inline(always)]
    pub fn after_rounding(&self) -> Option<&[f64]> {
        self.values.as_deref().filter(|_| self.are_repeats)
    }

    /// The weights, if they are not repeats: they then multiply a row's value before it is rounded.
    #[inline(always)]
    pub fn before_rounding(&self) -> Option<&[f64]> {
        self.values.as_deref().filter(|_| !self.are_repeats)
    }

    /// A row's factors before and after rounding. One of them is its weight, and the other is 1.
    #[inline(always)]
    pub fn factors(&self, row: usize) -> (f64, f64) {
        let of_row = |weights: Option<&[f64]>| weights.map_or(1.0, |weights| weights[row]);
        (of_row(self.before_rounding()), of_row(self.after_rounding()))
    }

    /// A row's weight in fixed point, so that sums of weights do not depend on their order.
    #[inline(always)]
    pub fn fixed_point(&self, row: usize) -> u64 {
        self.fixed_point_in(self.unit, row)
    }

    /// The same in a unit that is shared with other weights.
    #[inline(always)]
    pub fn fixed_point_in(&self, unit: f64, row: usize) -> u64 {
        ((self.get(row) * unit) as i64).max(1) as u64
    }

    /// How many rows these weights stand for: with repeats, each repeat is one.
    pub fn n_effective_rows(&self) -> f64 {
        if self.are_repeats { self.total } else { self.n_global_rows as f64 }
    }

    /// The weighted mean. It is summed in fixed point, so it has the same bits for any order of
    /// the rows, and for whole weights as for repeated rows.
    pub fn mean(&self, values: &[f64]) -> f64 {
        let terms = |rows: Range<usize>| {
            values[rows.clone()].iter().zip(rows).map(|(value, row)| {
                let (weight, repeats) = self.factors(row);
                (value * weight, repeats)
            })
        };
        let largest =
            largest_of_parts(values.len(), |rows| terms(rows).map(|(term, _)| term.abs()));
        let largest = self.allreduce.max(largest.max(SMALLEST_SCALE));
        let scale = power_of_two(TERM_BITS - exponent(largest));
        let in_fixed_point = |(term, repeats): (f64, f64)| {
            i128::from((term * scale) as i64) * i128::from(repeats as i64)
        };
        let sum: i128 = sum_of_parts(values.len(), |rows| terms(rows).map(in_fixed_point).sum());
        self.allreduce.sum(sum) as f64 / self.total / scale
    }

    /// Multiplies each term by the weight of its row. The terms start at `first_row`.
    #[inline(always)]
    pub fn apply(&self, first_row: usize, terms: &mut [f64]) {
        if let Some(values) = &self.values {
            terms.iter_mut().zip(&values[first_row..]).for_each(|(term, weight)| *term *= weight);
        }
    }
}

fn sum_of_parts<T: Send + std::iter::Sum>(
    len: usize,
    sum_of: impl Fn(Range<usize>) -> T + Sync + Send,
) -> T {
    map_parts(len, sum_of).into_iter().sum()
}

/// The largest of the numbers that the parts of `0..len` give, or 0. NaN is passed over.
fn largest_of_parts<I: Iterator<Item = f64>>(
    len: usize,
    numbers: impl Fn(Range<usize>) -> I + Sync + Send,
) -> f64 {
    let larger = |largest, number| at_least(number, largest);
    map_parts(len, |part| numbers(part).fold(0.0, larger)).into_iter().fold(0.0, larger)
}
