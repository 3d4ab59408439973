//! Losses for regression.
//!
//! The squared error and the Poisson, gamma and Tweedie deviances are smooth, and take Newton
//! steps. The pinball and Huber losses have a hessian of zero in places. Their trees split on the
//! gradients alone, and the leaves are then refitted to the residuals.

use super::pointwise::PointwiseFormula;
use super::weighted_quantile::{
    WeightedValues, quantile_over_rows, total_weight, weighted_quantiles,
};
use super::{LeafRefit, Loss, mean_of_outputs};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Ensemble, Link, Scores};
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

const MEDIAN: f64 = 0.5;

/// The squared error.
#[derive(Clone, Copy)]
pub struct SquaredError;

impl PointwiseFormula for SquaredError {
    const LINK: Link = Link::Identity;
    const HAS_HESSIANS: bool = false;

    #[inline(always)]
    fn value(self, target: f64, score: f64, _: f64) -> f64 {
        (score - target) * (score - target) / 2.0
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64, _: f64) -> (f64, f64) {
        (score - target, 1.0)
    }
}

/// The Poisson deviance. The score is the logarithm of the mean.
#[derive(Clone, Copy)]
pub struct Poisson;

impl PointwiseFormula for Poisson {
    const LINK: Link = Link::Exp;
    const DOMAIN: &str = "the poisson loss needs y >= 0";

    fn admits(target: f64) -> bool {
        target >= 0.0
    }

    #[inline(always)]
    fn value(self, target: f64, score: f64, mean: f64) -> f64 {
        mean + target * (ln(target) - score - 1.0)
    }

    #[inline(always)]
    fn derivatives(self, target: f64, _: f64, mean: f64) -> (f64, f64) {
        (mean - target, mean)
    }
}

/// The gamma deviance. The score is the logarithm of the mean.
#[derive(Clone, Copy)]
pub struct Gamma;

impl PointwiseFormula for Gamma {
    const LINK: Link = Link::Exp;
    const DOMAIN: &str = "the gamma loss needs y > 0";

    fn admits(target: f64) -> bool {
        target > 0.0
    }

    #[inline(always)]
    fn exponent(self, _: f64, score: f64) -> f64 {
        -score
    }

    /// The ratio of the target to the mean.
    #[inline(always)]
    fn common_term(self, target: f64, inverse_of_mean: f64) -> f64 {
        target * inverse_of_mean
    }

    #[inline(always)]
    fn value(self, _: f64, _: f64, ratio: f64) -> f64 {
        ratio - ln(ratio) - 1.0
    }

    #[inline(always)]
    fn derivatives(self, _: f64, _: f64, ratio: f64) -> (f64, f64) {
        (1.0 - ratio, ratio)
    }
}

/// The Tweedie deviance. The score is the logarithm of the mean.
///
/// With `a = 1 - power` and `b = 2 - power`, half of it is
/// `y^b / (a b) - y mean^a / a + mean^b / b`.
#[derive(Clone, Copy)]
pub struct Tweedie {
    /// Between 1, which is Poisson's, and 2, which is the gamma's.
    pub power: f64,
}

impl PointwiseFormula for Tweedie {
    const LINK: Link = Link::Exp;
    const DOMAIN: &str = "the tweedie loss needs y >= 0";

    fn admits(target: f64) -> bool {
        target >= 0.0
    }

    #[inline(always)]
    fn exponent(self, _: f64, score: f64) -> f64 {
        (2.0 - self.power) * score
    }

    #[inline(always)]
    fn value(self, target: f64, score: f64, mean_to_b: f64) -> f64 {
        let a = 1.0 - self.power;
        let b = 2.0 - self.power;
        target * (exp(a * ln(target)) / b - exp(a * score)) / a + mean_to_b / b
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64, mean_to_b: f64) -> (f64, f64) {
        let a = 1.0 - self.power;
        let b = 2.0 - self.power;
        let observed = target * exp(a * score);
        (mean_to_b - observed, b * mean_to_b - a * observed)
    }
}

/// The pinball loss of quantile regression.
pub struct Pinball<'a> {
    sample: &'a Sample<'a>,
    /// The quantile of each output.
    quantiles: Vec<f64>,
    /// The reported loss is this many times the pinball loss.
    reported_scale: f64,
}

impl<'a> Pinball<'a> {
    /// For one quantile of each column of targets, or for several of a single column.
    pub fn new(sample: &'a Sample<'a>, quantiles: &[f64]) -> Result<Self> {
        ensure!(
            quantiles.len() == 1 || sample.n_targets == 1,
            "a list for quantile needs y to have one column"
        );
        ensure!(
            quantiles.len() <= Ensemble::MAX_OUTPUTS,
            "quantile lists {} values; the limit is {}",
            quantiles.len(),
            Ensemble::MAX_OUTPUTS
        );
        Ok(Self { sample, quantiles: quantiles.repeat(sample.n_targets), reported_scale: 1.0 })
    }

    /// The absolute error, which is twice the pinball loss of the median.
    pub fn absolute_error(sample: &'a Sample<'a>) -> Self {
        Self { sample, quantiles: vec![MEDIAN; sample.n_targets], reported_scale: 2.0 }
    }
}

impl Loss for Pinball<'_> {
    fn link(&self) -> Link {
        if self.quantiles.len() > self.sample.n_targets { Link::Sorted } else { Link::Identity }
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let of_output = |(output, &quantile)| {
            let targets = targets_less_offset(self.sample, output);
            quantile_over_rows(self.sample, |row| targets[row], quantile)
        };
        Ok(self.quantiles.iter().enumerate().map(of_output).collect())
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        Ok(mean_of_outputs(&self.evaluate_outputs(scores)?))
    }

    fn evaluate_outputs(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        let pinball = |output: usize, target: f64, score: f64| {
            (target - score) * self.quantiles[output] + at_least(score - target, 0.0)
        };
        let losses = mean_losses(self.sample, scores, pinball);
        Ok(losses.into_iter().map(|loss| self.reported_scale * loss).collect())
    }

    fn has_hessians(&self) -> bool {
        false
    }

    fn write_derivatives(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        _: &mut [f64],
    ) {
        let quantile = self.quantiles[output];
        let targets = &self.sample.target(output)[rows];
        vectorized!(
            for ((gradient, target), score) in gradients.iter_mut().zip(targets).zip(scores) {
                let is_above = f64::from(score > target);
                let is_below = f64::from(score < target);
                *gradient = is_above * (1.0 - quantile) - is_below * quantile;
            }
        )
    }

    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        Some(self)
    }
}

impl LeafRefit for Pinball<'_> {
    fn best_constants(&self, output: usize, residuals: &mut [WeightedValues]) -> Vec<f64> {
        weighted_quantiles(residuals, self.quantiles[output], self.sample.allreduce())
    }
}

/// The Huber loss as Friedman boosts it: squared for residuals up to delta, and linear beyond.
/// In each round, delta is a quantile of the absolute residuals.
pub struct Huber<'a> {
    sample: &'a Sample<'a>,
    quantile: f64,
    /// Each output's delta for the latest scores.
    deltas: Vec<f64>,
    /// The deltas of the first scores. The reported loss keeps them, so that rounds compare.
    first_deltas: Option<Vec<f64>>,
}

impl<'a> Huber<'a> {
    pub fn new(sample: &'a Sample<'a>, quantile: f64) -> Self {
        Self { sample, quantile, deltas: Vec::new(), first_deltas: None }
    }

    fn delta(&self, output: usize, scores: &Scores) -> f64 {
        let (targets, scores) = (self.sample.target(output), scores.output(output));
        let error = |row: usize| (targets[row] - scores[row]).abs();
        let delta = quantile_over_rows(self.sample, error, self.quantile);
        let errors = (0..targets.len()).map(error);
        // A delta of zero would leave the few rows that are wrong without a gradient.
        if delta > 0.0 { delta } else { self.sample.weights.mean(&memory::collect(errors)) }
    }
}

impl Loss for Huber<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    /// The median.
    fn baseline(&mut self) -> Result<Vec<f64>> {
        Pinball::absolute_error(self.sample).baseline()
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        Ok(mean_of_outputs(&self.evaluate_outputs(scores)?))
    }

    fn evaluate_outputs(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        self.deltas = (0..scores.n_outputs()).map(|output| self.delta(output, scores)).collect();
        let deltas = &*self.first_deltas.get_or_insert_with(|| self.deltas.clone());
        Ok(mean_losses(
            self.sample,
            scores,
            #[inline(always)]
            |output, target, score| {
                let error = (target - score).abs();
                let clipped = error.min(deltas[output]);
                clipped * (error - clipped / 2.0)
            },
        ))
    }

    fn has_hessians(&self) -> bool {
        false
    }

    fn write_derivatives(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        _: &mut [f64],
    ) {
        let delta = self.deltas[output];
        let targets = &self.sample.target(output)[rows];
        for ((gradient, target), score) in gradients.iter_mut().zip(targets).zip(scores) {
            *gradient = (score - target).min(delta).max(-delta);
        }
    }

    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        Some(self)
    }
}

impl LeafRefit for Huber<'_> {
    /// Friedman's single step from the median: it adds the mean of the clipped deviations from it.
    fn best_constants(&self, output: usize, residuals: &mut [WeightedValues]) -> Vec<f64> {
        let allreduce = self.sample.allreduce();
        let delta = self.deltas[output];
        let medians = weighted_quantiles(residuals, MEDIAN, allreduce);
        let by_leaf = parallel::map(residuals.iter().zip(&medians), |(residuals, median)| {
            let weighted_deviation = |&(residual, weight): &(f64, u64)| {
                // A signed integer converts to a float faster than an unsigned one.
                at_least(residual - median, -delta).min(delta) * weight as i64 as f64
            };
            let deviations: Vec<f64> = memory::collect(residuals.iter().map(weighted_deviation));
            (ExactSum::of(&deviations), total_weight(residuals))
        });
        let (deviations, weights) = by_leaf.into_iter().unzip();
        let deviations = allreduce.sums(deviations);
        let weights = allreduce.sums(weights);
        let of_leaf = |leaf: usize| medians[leaf] + deviations[leaf].value() / weights[leaf] as f64;
        (0..medians.len()).map(of_leaf).collect()
    }
}

fn targets_less_offset(sample: &Sample, output: usize) -> Vec<f64> {
    let targets = sample.target(output);
    let Some(offsets) = sample.offset.as_deref() else { return memory::copy(targets) };
    // One column of offsets serves all outputs.
    let offsets = &offsets[output % sample.n_offsets * targets.len()..];
    memory::collect(targets.iter().zip(offsets).map(|(target, offset)| target - offset))
}

/// For each output, the mean of `loss(output, target, score)` over the weighted rows.
#[inline(always)]
fn mean_losses(
    sample: &Sample,
    scores: &Scores,
    loss: impl Fn(usize, f64, f64) -> f64 + Sync,
) -> Vec<f64> {
    let of_output = |output: usize| {
        let targets = sample.target(output);
        let scores = scores.output(output);
        sample.average(|rows, terms| {
            let rows = terms.iter_mut().zip(&targets[rows.clone()]).zip(&scores[rows]);
            vectorized!(for ((term, &target), &score) in rows {
                *term = loss(output, target, score);
            })
        })
    };
    (0..scores.n_outputs()).map(of_output).collect()
}
