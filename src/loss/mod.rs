//! Differentiable losses: formulas, and nothing about trees.

mod by_name;
mod custom;
mod metric;
mod pointwise;
mod quantile;
mod ranking;
mod robust;
mod softmax;
#[cfg(test)]
mod tests;

pub use by_name::loss_on;
pub use custom::{Custom, CustomLoss};
pub use metric::{Metric, error_rate};
pub use pointwise::{Exponential, Gamma, Logistic, Pointwise, Poisson, Squared, Tweedie};
pub use quantile::Group;
pub use ranking::{LambdaMart, Queries};
pub use robust::{Huber, Pinball};
pub use softmax::Softmax;

use crate::data::Sample;
use crate::error::Result;
use crate::model::Scores;
use crate::model::{Combine, Link};
use std::ops::Range;

/// A loss on one sample.
pub trait Loss: Send + Sync {
    fn link(&self) -> Link;

    /// The best constant score of each output.
    fn baseline(&mut self) -> Result<Vec<f64>>;

    /// Takes in the latest scores and gives the mean loss.
    fn evaluate(&mut self, scores: &Scores) -> Result<f64>;

    /// Whether [`Loss::derive`] writes hessians. If not, they are all 1.
    fn has_hessians(&self) -> bool {
        true
    }

    /// Writes the derivatives of some rows, before their weights. `scores` are those rows' scores
    /// for this output, as last evaluated.
    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    );

    /// For a loss whose Newton step is no good, how to fit leaves to their residuals and their weights.
    fn leaf_fit(&self) -> Option<&dyn LeafFit> {
        None
    }
}

pub trait LeafFit: Sync {
    fn fit(&self, output: usize, leaves: &mut [Group]) -> Vec<f64>;
}

/// For outputs that do not depend on each other, the constants at which the gradients cancel.
/// Newton steps from `start`, kept inside a bracket that grows until it holds the root.
fn solve_baseline(loss: &mut dyn Loss, sample: &Sample, start: Vec<f64>) -> Result<Vec<f64>> {
    let (mut base, n_rows) = (start, sample.n_local_rows());
    let mut searches = vec![([f64::NEG_INFINITY, f64::INFINITY], 1.0f64); base.len()];
    for _ in 0..200 {
        let (scores, before) =
            (Scores::new(&base, Combine::Sum, n_rows, sample.offset.as_deref()), base.clone());
        loss.evaluate(&scores)?;
        for (output, (base, (bracket, reach))) in base.iter_mut().zip(&mut searches).enumerate() {
            let (mut gradients, mut hessians) = (vec![0.0; n_rows], vec![1.0; n_rows]);
            loss.derive(output, 0..n_rows, scores.output(output), &mut gradients, &mut hessians);
            let (gradient, hessian) =
                (sample.weights.mean(&gradients), sample.weights.mean(&hessians));
            if gradient != 0.0 {
                bracket[usize::from(gradient > 0.0)] = *base;
                let next = *base - (gradient / hessian).clamp(-*reach, *reach);
                *base = if (bracket[0]..=bracket[1]).contains(&next) {
                    next
                } else {
                    (bracket[0] + bracket[1]) / 2.0
                };
                *reach *= 2.0;
            }
        }
        if base.iter().zip(before).all(|(base, before)| (base - before).abs() <= 1e-14 * base.abs())
        {
            break;
        }
    }
    Ok(base)
}

/// The targets less the offset.
fn residuals(sample: &Sample, output: usize) -> Vec<f64> {
    let offset = sample
        .offset
        .as_deref()
        .map(|offset| &offset[output % sample.n_offsets * sample.n_local_rows()..]);
    sample
        .target(output)
        .iter()
        .enumerate()
        .map(|(row, target)| target - offset.map_or(0.0, |offset| offset[row]))
        .collect()
}

/// The mean, over rows and outputs, of a function of the output, the target and the score.
#[inline(always)]
fn mean_of(sample: &Sample, scores: &Scores, value: impl Fn(usize, f64, f64) -> f64 + Sync) -> f64 {
    let of_output = |output: usize| {
        let (targets, scores) = (sample.target(output), scores.output(output));
        sample.average(|rows, terms| {
            crate::numeric::simd::vectorized!(for ((term, &target), &score) in
                terms.iter_mut().zip(&targets[rows.clone()]).zip(&scores[rows])
            {
                *term = value(output, target, score);
            })
        })
    };
    (0..scores.n_outputs()).map(of_output).sum::<f64>() / scores.n_outputs() as f64
}
