//! AdaBoost.R2 (Drucker, 1997): AdaBoost for regression.
//!
//! Each row's error is scaled to a loss from 0 to 1, which takes the place of right and wrong.
//! The ensemble predicts the weighted median of its learners.

use super::training_loss::TrainingLoss;
use super::weak_learner::Predictions;
use super::weights::FloatWeights;
use super::{Variant, weight_of_perfect_learner};
use crate::boost::InitialModel;
use crate::data::Sample;
use crate::memory;
use crate::model::{Combine, Link, StopReason};
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::params::{LossName, Params};

/// From this weighted loss on, the estimator weight's formula gives nothing positive.
const CHANCE_ERROR: f64 = 0.5;
/// An error up to this share of the largest target is taken for rounding.
const NEGLIGIBLE_SHARE: f64 = 8.0 * f64::EPSILON;
/// No round multiplies a weight by less than `exp` of this, so that the product does not underflow.
const MIN_EXPONENT: f64 = -250.0;

pub struct R2<'a> {
    sample: &'a Sample<'a>,
    loss: LossName,
    learning_rate: f64,
    mean_target: f64,
    negligible_error: f64,
    /// Each row's loss under the latest learner.
    row_losses: Vec<f64>,
}

impl<'a> R2<'a> {
    pub fn new(
        sample: &'a Sample<'a>,
        loss: LossName,
        learning_rate: f64,
        mean_target: f64,
    ) -> Self {
        let largest_target = sample.targets.iter().fold(0.0, |top, target| target.abs().max(top));
        Self {
            sample,
            loss,
            learning_rate,
            mean_target,
            negligible_error: NEGLIGIBLE_SHARE * sample.allreduce().max(largest_target),
            row_losses: memory::zeroed(sample.n_local_rows()),
        }
    }

    /// Writes each row's absolute error to `row_losses`, and gives the largest of all workers'.
    fn write_absolute_errors(&mut self, predictions: &Predictions) -> f64 {
        let targets = &self.sample.targets[..];
        let values = &predictions.values[..];
        let errors = &mut self.row_losses[..];
        let by_block = parallel::map_row_blocks(errors.len(), errors, |rows, errors| {
            let rows = predictions.leaves[rows.clone()].iter().zip(&targets[rows]);
            for (error, (&leaf, target)) in errors.iter_mut().zip(rows) {
                *error = (values[leaf as usize] - target).abs();
            }
            errors.iter().copied().fold(0.0, at_least)
        });
        self.sample.allreduce().max(by_block.into_iter().fold(0.0, f64::max))
    }
}

impl Variant<FloatWeights<'_>> for R2<'_> {
    fn initial_model(&self) -> InitialModel {
        InitialModel {
            base: vec![0.0],
            prior: vec![self.mean_target],
            combine: Combine::Median,
            link: Link::Identity,
        }
    }

    /// The weighted mean of the rows' losses, each relative to the largest error.
    fn weighted_error(&mut self, weights: &FloatWeights, predictions: &Predictions) -> f64 {
        let largest = self.write_absolute_errors(predictions);
        let scale = if largest > self.negligible_error { 1.0 / largest } else { 0.0 };
        let loss_name = self.loss;
        weights.mean(&mut self.row_losses, |losses| {
            vectorized!(for loss in losses.iter_mut() {
                let relative = *loss * scale;
                *loss = match loss_name {
                    LossName::Square => relative * relative,
                    LossName::Exponential => 1.0 - exp(-relative),
                    _ => relative,
                };
            })
        })
    }

    /// A lone first learner still predicts better than the mean.
    fn keeps_first_learner(&self) -> bool {
        true
    }

    fn estimator_weight(&self, error: f64, total_estimator_weight: f64) -> f64 {
        if error == 0.0 {
            weight_of_perfect_learner(total_estimator_weight)
        } else if error < CHANCE_ERROR {
            self.learning_rate * ln((1.0 - error) / error)
        } else {
            // This is a first learner at chance. None follows it, so any weight will do.
            1.0
        }
    }

    fn leaf_values(&self, _: &FloatWeights, predictions: &Predictions, _: f64) -> Vec<f64> {
        predictions.values.clone()
    }

    /// Multiplies each weight by `exp(-estimator_weight (1 - loss))`, so well predicted rows get
    /// lighter.
    fn reweight(
        &self,
        weights: &mut FloatWeights,
        _: &Predictions,
        _: &[f64],
        estimator_weight: f64,
    ) -> f64 {
        weights.update(|rows, weights| {
            vectorized!(weights.iter_mut().zip(&self.row_losses[rows]).for_each(
                #[inline(always)]
                |(weight, loss)| *weight *=
                    exp((estimator_weight * (*loss - 1.0)).max(MIN_EXPONENT))
            ))
        })
    }

    fn stop_reason(&self, error: f64, _: &TrainingLoss) -> Option<StopReason> {
        if error == 0.0 {
            Some(StopReason::PerfectFit)
        } else if error >= CHANCE_ERROR {
            Some(StopReason::NoWeakLearner)
        } else {
            None
        }
    }
}

/// Whether a regressor's error is too high to give it a positive estimator weight.
pub fn is_at_chance(_: &FloatWeights, _: &Predictions, error: f64, _: &Params) -> bool {
    error >= CHANCE_ERROR
}
