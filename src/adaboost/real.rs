//! SAMME.R (Zhu, Zou, Rosset and Hastie, 2009): real AdaBoost for any number of classes.
//!
//! A learner adds the logarithms of its class probabilities to the scores, not a vote. Its
//! confidence is in those values already, so every estimator weight is 1.

use super::Variant;
use super::samme::{
    as_outputs, initial_classifier, misclassified_share, reweight_by_score, reweight_two_classes,
};
use super::weak_learner::Predictions;
use super::weights::FixedPointWeights;
use crate::boost::InitialModel;
use crate::data::Sample;
use crate::memory;
use crate::model::Combine;
use crate::numeric::math::ln;
use crate::tree::NodeSums;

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
}

/// Each leaf's odds, from its class weights. Each class gets one more row of mean weight, so that a
/// pure leaf has finite scores.
pub fn smoothed_odds(class_weights: &[NodeSums], mean_row_weight: f64) -> Vec<f64> {
    class_weights.iter().flatten().map(|&weight| weight as f64 / mean_row_weight + 1.0).collect()
}

/// The leaf values of a learner: `(K - 1) (ln p - mean(ln p))` for each class, times the learning
/// rate. `odds` are in proportion to each leaf's probabilities `p`.
pub fn scores_of_odds(odds: &[f64], n_classes: usize, learning_rate: f64) -> Vec<f64> {
    let scale = learning_rate * (n_classes - 1) as f64;
    let of_leaf = |odds: &[f64]| {
        let mut scores: Vec<f64> = odds.iter().copied().map(ln).collect();
        let mean_log = scores.iter().sum::<f64>() / n_classes as f64;
        scores.iter_mut().for_each(|log| *log = scale * (*log - mean_log));
        as_outputs(scores)
    };
    memory::collect(odds.chunks(n_classes).flat_map(of_leaf))
}

impl Variant<FixedPointWeights<'_>> for SammeR<'_> {
    fn initial_model(&self) -> InitialModel {
        let scale = self.n_other_classes().max(1.0);
        initial_classifier(self.sample, self.n_classes, Combine::Scores, scale)
    }

    fn weighted_error(&mut self, weights: &FixedPointWeights, predictions: &Predictions) -> f64 {
        misclassified_share(weights, predictions)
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
        let of_class_weights =
            || smoothed_odds(&predictions.class_weights, weights.mean_row_weight());
        let odds = predictions.odds.clone().unwrap_or_else(of_class_weights);
        scores_of_odds(&odds, self.n_classes, self.learning_rate)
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
