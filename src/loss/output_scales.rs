//! Puts several columns of targets on one footing, so that none counts for more by its units.

use super::Loss;
use crate::data::Sample;
use crate::error::Result;
use crate::memory;
use crate::model::{Combine, Link, Scores};
use crate::numeric::math::square;

/// Whether there are several columns of targets that may differ in their units. Shares and labels
/// have none, and scaling would let the noise of a rare label outweigh the others.
pub fn has_mixed_units(sample: &Sample, link: &Link) -> bool {
    sample.n_targets > 1 && *link != Link::Sigmoid
}

/// The typical size of one output's derivatives.
#[derive(Clone, Copy)]
pub struct DerivativeScale {
    /// The variance of the gradients. It is zero for an output that has nothing to learn.
    pub gradient_variance: f64,
    /// The mean hessian, or 1 if all are zero.
    pub hessian: f64,
}

/// The size of each output's derivatives at the scores that the loss last evaluated.
pub fn derivative_scales(
    loss: &dyn Loss,
    sample: &Sample,
    scores: &Scores,
) -> Vec<DerivativeScale> {
    let of_output = |(output, is_constant): (usize, bool)| {
        let [gradients, hessians] = loss.derivatives(output, scores.output(output));
        let mean = sample.weights.mean(&gradients);
        let squares: Vec<f64> = memory::collect(gradients.iter().map(|value| square(value - mean)));
        let hessian = sample.weights.mean(&hessians);
        DerivativeScale {
            gradient_variance: if is_constant { 0.0 } else { sample.weights.mean(&squares) },
            hessian: if hessian.is_normal() { hessian } else { 1.0 },
        }
    };
    constant_outputs(sample).into_iter().enumerate().map(of_output).collect()
}

/// For each output, the unit in which its loss is free of scale: its loss on the training rows at
/// the best constants, the `prior`. It is zero for an output that has nothing to learn.
pub fn loss_units(loss: &mut dyn Loss, train: &Sample, prior: &[f64]) -> Result<Vec<f64>> {
    let scores = Scores::new(prior, Combine::Sum, train.n_local_rows(), train.offset.as_deref());
    let sizes = loss.output_sizes(&scores)?.into_iter().zip(constant_outputs(train));
    Ok(sizes.map(|(size, is_constant)| if is_constant { 0.0 } else { size }).collect())
}

/// The mean of the outputs' losses, each in its own unit. Outputs without a unit add nothing.
pub fn scale_free_loss(losses: &[f64], units: &[f64]) -> f64 {
    let with_units = losses.iter().zip(units).filter(|&(_, &unit)| unit > 0.0);
    with_units.map(|(loss, unit)| loss / unit).sum::<f64>() / losses.len() as f64
}

/// Which outputs a constant fits perfectly. Their residuals are rounding errors, not a scale.
fn constant_outputs(sample: &Sample) -> Vec<bool> {
    let constant_targets = sample.constant_targets().into_iter();
    constant_targets.map(|is_constant| is_constant && sample.offset.is_none()).collect()
}
