//! Losses (objectives) with their derivatives, and the metrics that validation rows report.
//!
//! Nothing here knows about trees. A smooth loss of one target and one score only needs to be a
//! [`PointwiseFormula`](pointwise::PointwiseFormula). Any other implements [`Loss`] itself.

mod baseline;
mod by_name;
mod classification;
mod custom;
mod metric;
mod output_scales;
mod pointwise;
mod ranking;
mod regression;
mod risk_sets;
mod survival;
#[cfg(test)]
mod tests;
mod weighted_quantile;

pub use by_name::make_loss;
pub use custom::CustomLoss;
pub use metric::{CustomMetric, Metric, MetricInput};
pub use output_scales::{
    DerivativeScale, derivative_scales, has_mixed_units, loss_units, scale_free_loss,
};
pub use pointwise::Pointwise;
pub use regression::SquaredError;
pub use risk_sets::{RiskSets, hazard_ratios};
pub use weighted_quantile::{WeightedValues, weighted_quantiles};

use crate::error::Result;
use crate::memory;
use crate::model::{Link, Scores};
use std::ops::Range;

/// A loss on one sample.
pub trait Loss: Send + Sync {
    /// How raw scores become predictions.
    fn link(&self) -> Link;

    /// The best constant score of each output.
    fn baseline(&mut self) -> Result<Vec<f64>>;

    /// Gives the mean loss at these scores, and prepares for their derivatives.
    fn evaluate(&mut self, scores: &Scores) -> Result<f64>;

    /// Like [`Loss::evaluate`], but gives a loss for each column of targets, if there are several.
    /// Their mean is the whole loss.
    fn evaluate_outputs(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        Ok(vec![self.evaluate(scores)?])
    }

    /// How large each of those losses is at these scores.
    fn output_sizes(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        self.evaluate_outputs(scores)
    }

    /// Whether [`Loss::write_derivatives`] writes hessians. If not, they are all 1.
    fn has_hessians(&self) -> bool {
        true
    }

    /// Writes the derivatives of some rows, before their weights. `scores` are those rows' scores
    /// for this output, and must be the ones that were last evaluated.
    fn write_derivatives(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    );

    /// The gradients and the hessians of all rows, given their last evaluated scores for an output.
    fn derivatives(&self, output: usize, scores: &[f64]) -> [Vec<f64>; 2] {
        let mut gradients = memory::zeroed(scores.len());
        let mut hessians = memory::filled(1.0, scores.len());
        self.write_derivatives(output, 0..scores.len(), scores, &mut gradients, &mut hessians);
        [gradients, hessians]
    }

    /// How to find leaf values, if a Newton step does not suit this loss.
    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        None
    }
}

/// The whole loss, from the result of [`Loss::evaluate_outputs`].
pub fn mean_of_outputs(losses: &[f64]) -> f64 {
    losses.iter().sum::<f64>() / losses.len() as f64
}

/// Finds leaf values from the residuals of their rows: the line search of Friedman's algorithm.
pub trait LeafRefit: Sync {
    /// The constant that suits each leaf's residuals best. It may reorder them.
    fn best_constants(&self, output: usize, residuals: &mut [WeightedValues]) -> Vec<f64>;
}
