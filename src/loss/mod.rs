//! Losses (objectives) with their derivatives, and the metrics that validation rows report.
//!
//! Nothing here knows about trees. A smooth loss of one target and one score only needs to be a
//! [`PointwiseFormula`](pointwise::PointwiseFormula). Any other implements [`Loss`] itself.

mod baseline;
mod by_name;
mod classification;
mod custom;
mod metric;
mod pointwise;
mod ranking;
mod regression;
#[cfg(test)]
mod tests;
mod weighted_quantile;

pub use by_name::make_loss;
pub use custom::CustomLoss;
pub use metric::{Metric, error_rate};
pub use pointwise::Pointwise;
pub use ranking::Queries;
pub use regression::SquaredError;
pub use weighted_quantile::WeightedValues;

use crate::error::Result;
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

    /// How to find leaf values, if a Newton step does not suit this loss.
    fn leaf_refit(&self) -> Option<&dyn LeafRefit> {
        None
    }
}

/// Finds leaf values from the residuals of their rows: the line search of Friedman's algorithm.
pub trait LeafRefit: Sync {
    /// The constant that suits each leaf's residuals best. It may reorder them.
    fn best_constants(&self, output: usize, residuals: &mut [WeightedValues]) -> Vec<f64>;
}
