//! SAMME.R (Zhu, Zou, Rosset and Hastie, 2009): real AdaBoost for any number of classes.
//!
//! A learner adds the logarithms of its class probabilities to the scores, not a vote. Its
//! confidence is in those values already, so every estimator weight is 1.

use super::Variant;
use super::samme::{
    as_outputs, initial_classifier, is_guessing, misclassified_share, reweight_by_score,
    reweight_two_classes,
};
use super::weak_learner::Predictions;
use super::weights::FixedPointWeights;
use crate::boost::InitialModel;
use crate::data::Sample;
use crate::model::Combine;
use crate::numeric::math::ln;

pub struct SammeR<'a> {
    pub sample: &'a Sample<'a>,
    pub n_classes: usize,
    pub learning_rate: f64,
}

impl SammeR<'_> {
    /// The `K - 1` of the formulas.
    fn n_other_classes(&self) -> f64 {
        (self.n_classes - 1) as f64
    }

    /// One leaf's `(K - 1) (ln p - mean(ln p))` for each class, times the learning rate.
    fn class_scores(&self, class_weights: &[i64], mean_row_weight: f64) -> Vec<f64> {
        // Each class gets one more row of mean weight, so that a pure leaf has finite scores.
        let smoothed_log = |&weight: &i64| ln(weight as f64 / mean_row_weight + 1.0);
        let logs: Vec<f64> = class_weights.iter().map(smoothed_log).collect();
        let mean_log = logs.iter().sum::<f64>() / self.n_classes as f64;
        let scale = self.learning_rate * self.n_other_classes();
        logs.iter().map(|log| scale * (log - mean_log)).collect()
    }
}

impl Variant<FixedPointWeights<'_>> for SammeR<'_> {
    fn initial_model(&self) -> InitialModel {
        let scale = self.n_other_classes().max(1.0);
        initial_classifier(self.sample, self.n_classes, Combine::Scores, scale)
    }

    fn weighted_error(&mut self, weights: &FixedPointWeights, predictions: &Predictions) -> f64 {
        misclassified_share(weights, predictions)
    }

    fn is_at_chance(
        &self,
        weights: &FixedPointWeights,
        predictions: &Predictions,
        error: f64,
    ) -> bool {
        is_guessing(weights, predictions, error)
    }

    fn estimator_weight(&self, _: f64, _: f64) -> f64 {
        1.0
    }

    fn leaf_values(
        &self,
        weights: &FixedPointWeights,
        predictions: &Predictions,
        _: f64,
    ) -> Vec<f64> {
        let mean_row_weight = weights.mean_row_weight();
        let leaves = predictions.class_weights.iter();
        leaves.flat_map(|leaf| as_outputs(self.class_scores(leaf, mean_row_weight))).collect()
    }

    /// Multiplies each weight by `exp(-score / (K - 1))`, for the score of the row's own class.
    fn reweight(
        &self,
        weights: &mut FixedPointWeights,
        predictions: &Predictions,
        leaf_values: &[f64],
        _: f64,
    ) -> f64 {
        if self.n_classes == 2 {
            return reweight_two_classes(weights, predictions, leaf_values);
        }
        let exponent = |score: f64| -score / self.n_other_classes();
        reweight_by_score(weights, predictions, leaf_values, exponent)
    }
}
