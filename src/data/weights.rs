//! The weights of rows, and means under them.

use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{at_least, exponent, power_of_two, round};
use crate::parallel::AllReduce;
use std::borrow::Cow;

/// The positive weights of a sample's rows. All but `values` speaks of every worker's rows.
pub struct Weights<'a> {
    /// `None` if every weight here is 1.
    pub values: Option<Cow<'a, [f64]>>,
    pub are_ones: bool,
    /// Whether they are small whole numbers. Sums then treat each exactly as repeats of its row.
    pub repeats: bool,
    pub total: f64,
    pub n_global_rows: usize,
    /// The [`Weights::count`] that stands for a weight of 1.
    pub unit: f64,
    pub allreduce: AllReduce<'a>,
    n_here: usize,
}

impl<'a> Weights<'a> {
    pub fn new(values: Option<Cow<'a, [f64]>>, n_here: usize, allreduce: AllReduce<'a>) -> Self {
        let values = values.filter(|values| values.iter().any(|&weight| weight != 1.0));
        let listed = values.as_deref();
        let here = (
            n_here,
            ExactSum::of(listed.unwrap_or(&[n_here as f64])),
            listed.is_none(),
            listed.unwrap_or_default().iter().all(|&weight| round(weight) == weight),
        );
        let (n_rows, total, are_ones, are_whole) =
            allreduce.reduce(here, |a, b| *a = (a.0 + b.0, a.1 + b.1, a.2 && b.2, a.3 && b.3));
        let total = total.value();
        let repeats = are_whole && total <= 64.0 * n_rows as f64;
        let unit = if repeats { 1.0 } else { f64::from(1 << 30) * n_rows as f64 / total };
        Self { values, are_ones, repeats, total, n_global_rows: n_rows, unit, allreduce, n_here }
    }

    /// The number of this worker's rows.
    pub fn n_local_rows(&self) -> usize {
        self.n_here
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> f64 {
        self.values.as_ref().map_or(1.0, |values| values[row])
    }

    /// The weights, if they are repeats: they then multiply a row's value after it has been
    /// rounded to an integer, which gives exactly the sum of that many copies of the row.
    #[inline(always)]
    pub fn after_rounding(&self) -> Option<&[f64]> {
        self.values.as_deref().filter(|_| self.repeats)
    }

    /// The weights, if they are not repeats: they then multiply a row's value before it is rounded.
    #[inline(always)]
    pub fn before_rounding(&self) -> Option<&[f64]> {
        self.values.as_deref().filter(|_| !self.repeats)
    }

    /// A row's factors before and after rounding. One of them is its weight, and the other is 1.
    #[inline(always)]
    pub fn factors(&self, row: usize) -> (f64, f64) {
        let of_row = |weights: Option<&[f64]>| weights.map_or(1.0, |weights| weights[row]);
        (of_row(self.before_rounding()), of_row(self.after_rounding()))
    }

    /// A row's weight as an integer, so that sums of them do not depend on order.
    #[inline(always)]
    pub fn count(&self, row: usize) -> u64 {
        ((self.get(row) * self.unit) as i64).max(1) as u64
    }

    /// How many rows these weights stand for: with repeats, each repeat is one.
    pub fn n_effective_rows(&self) -> f64 {
        if self.repeats { self.total } else { self.n_global_rows as f64 }
    }

    /// The weighted mean, with the same bits in any order and for weights as for repeats.
    pub fn mean(&self, values: &[f64]) -> f64 {
        let factors = |row: usize| self.factors(row);
        let terms =
            values.iter().enumerate().map(|(row, value)| (value * factors(row).0, factors(row).1));
        let largest =
            terms.clone().fold(1e-280, |largest, (term, _)| at_least(term.abs(), largest));
        let scale = power_of_two(61 - exponent(self.allreduce.max(largest)));
        let sum: i128 = terms
            .map(|(term, repeats)| i128::from((term * scale) as i64) * i128::from(repeats as i64))
            .sum();
        self.allreduce.sum(sum) as f64 / self.total / scale
    }

    /// Multiplies each term by the weight of its row. The terms start at `first_row`.
    pub fn apply(&self, first_row: usize, terms: &mut [f64]) {
        if let Some(values) = &self.values {
            terms.iter_mut().zip(&values[first_row..]).for_each(|(term, weight)| *term *= weight);
        }
    }
}

/// Scales small weights up to a mean of 1, so that `1/n` learns like 1, and absurd ones down to `limit`.
pub fn at_working_scale<'a>(
    weights: Cow<'a, [f64]>,
    limit: f64,
    allreduce: AllReduce,
) -> Cow<'a, [f64]> {
    let largest = allreduce.max(weights.iter().copied().fold(0.0, f64::max));
    // Dividing by the largest first makes equal weights exactly 1.
    let relative: Vec<f64> = weights.iter().map(|weight| weight / largest).collect();
    let for_mean_one =
        allreduce.sum(relative.len()) as f64 / allreduce.sum(ExactSum::of(&relative)).value();
    let wanted = largest.max(for_mean_one).min(limit);
    if wanted == largest {
        weights
    } else {
        relative.iter().map(|weight| weight * wanted).collect()
    }
}
