//! Losses with a corner or a flat hessian. Trees split on their gradients, and leaves are then refitted.

use super::quantile::{Group, quantiles, weight_of, weighted};
use super::{LeafFit, Loss, mean_of, residuals};
use crate::data::Sample;
use crate::error::Result;
use crate::model::Link;
use crate::model::Scores;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::at_least;
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// The pinball loss with a quantile for each output.
pub struct Pinball<'a> {
    pub sample: &'a Sample<'a>,
    pub quantiles: Vec<f64>,
    /// 2 for the absolute error, which is twice the pinball loss of the median.
    pub reported: f64,
}

impl Loss for Pinball<'_> {
    fn link(&self) -> Link {
        if self.quantiles.len() > self.sample.n_targets { Link::Sorted } else { Link::Identity }
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let of_output = |output| {
            self.fit(output, &mut [weighted(residuals(self.sample, output), &self.sample.weights)])
        };
        Ok((0..self.quantiles.len()).flat_map(of_output).collect())
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let pinball = |output: usize, target: f64, score: f64| {
            (target - score) * self.quantiles[output] + at_least(score - target, 0.0)
        };
        Ok(self.reported * mean_of(self.sample, scores, pinball))
    }

    fn has_hessians(&self) -> bool {
        false
    }

    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        _: &mut [f64],
    ) {
        let quantile = self.quantiles[output];
        vectorized!(for ((gradient, target), score) in
            gradients.iter_mut().zip(&self.sample.target(output)[rows]).zip(scores)
        {
            *gradient =
                f64::from(score > target) * (1.0 - quantile) - f64::from(score < target) * quantile;
        })
    }

    fn leaf_fit(&self) -> Option<&dyn LeafFit> {
        Some(self)
    }
}

impl LeafFit for Pinball<'_> {
    fn fit(&self, output: usize, leaves: &mut [Group]) -> Vec<f64> {
        quantiles(leaves, self.quantiles[output], self.sample.allreduce())
    }
}

/// Friedman's Huber loss: squared up to a quantile of the current residuals' sizes, and linear beyond.
pub struct Huber<'a> {
    sample: &'a Sample<'a>,
    quantile: f64,
    /// Where each output's loss turns linear.
    pub(super) knees: Vec<f64>,
    /// The first knees. The reported loss keeps to them, so that rounds can be compared.
    first_knees: Option<Vec<f64>>,
}

impl<'a> Huber<'a> {
    pub fn new(sample: &'a Sample<'a>, quantile: f64) -> Self {
        Self { sample, quantile, knees: Vec::new(), first_knees: None }
    }
}

impl Loss for Huber<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        Pinball { sample: self.sample, quantiles: vec![0.5; self.sample.n_targets], reported: 1.0 }
            .baseline()
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let knee = |output: usize| {
            let sizes = || {
                self.sample
                    .target(output)
                    .iter()
                    .zip(scores.output(output))
                    .map(|(target, score)| (target - score).abs())
            };
            let knee = quantiles(
                &mut [weighted(sizes(), &self.sample.weights)],
                self.quantile,
                self.sample.allreduce(),
            )[0];
            // A knee at zero would leave the few rows that are wrong without a gradient.
            if knee > 0.0 { knee } else { self.sample.weights.mean(&sizes().collect::<Vec<_>>()) }
        };
        self.knees = (0..scores.n_outputs()).map(knee).collect();
        let knees = &*self.first_knees.get_or_insert_with(|| self.knees.clone());
        Ok(mean_of(
            self.sample,
            scores,
            #[inline(always)]
            |output, target, score| {
                let (size, inner) =
                    ((target - score).abs(), (target - score).abs().min(knees[output]));
                inner * (size - inner / 2.0)
            },
        ))
    }

    fn has_hessians(&self) -> bool {
        false
    }

    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        _: &mut [f64],
    ) {
        let knee = self.knees[output];
        for ((gradient, target), score) in
            gradients.iter_mut().zip(&self.sample.target(output)[rows]).zip(scores)
        {
            *gradient = (score - target).min(knee).max(-knee);
        }
    }

    fn leaf_fit(&self) -> Option<&dyn LeafFit> {
        Some(self)
    }
}

impl LeafFit for Huber<'_> {
    /// One step from the median.
    fn fit(&self, output: usize, leaves: &mut [Group]) -> Vec<f64> {
        let (allreduce, knee) = (self.sample.allreduce(), self.knees[output]);
        let medians = quantiles(leaves, 0.5, allreduce);
        let sums = parallel::map(leaves.iter().zip(&medians), |(residuals, median)| {
            let pulls: Vec<f64> = residuals
                .iter()
                .map(|&(value, weight)| {
                    at_least(value - median, -knee).min(knee) * weight as i64 as f64
                })
                .collect();
            (ExactSum::of(&pulls), weight_of(residuals))
        });
        let (pulls, weights) = sums.into_iter().unzip();
        let steps = allreduce.sums(pulls).into_iter().zip(allreduce.sums(weights));
        medians
            .iter()
            .zip(steps)
            .map(|(median, (pull, weight))| median + pull.value() / weight as f64)
            .collect()
    }
}
