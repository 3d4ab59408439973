//! The weights that AdaBoost keeps for the training rows.
//!
//! Classification keeps them in fixed point, since its trees sum them in histograms. Regression
//! only draws rows by them, and keeps floats.

mod fixed_point;
mod float;

pub use fixed_point::FixedPointWeights;
pub use float::FloatWeights;

use crate::numeric::rng::RngKey;

pub trait RowWeights {
    /// Goes back to the sample's own weights. With a key, each is multiplied by a Poisson count
    /// of mean 1, which makes a bootstrap of the rows.
    fn reset(&mut self, bootstrap: Option<RngKey>);

    /// Each row's share of the weight of all workers' rows.
    fn shares(&self) -> Vec<f64>;
}
