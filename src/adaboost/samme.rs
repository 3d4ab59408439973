//! SAMME (Zhu, Zou, Rosset and Hastie, 2009): discrete AdaBoost for any number of classes.
//!
//! Each learner votes for one class, with its estimator weight. With two classes this is the
//! AdaBoost of Freund and Schapire. The functions at the end serve SAMME.R too.

use super::weak_learner::Predictions;
use super::weights::FixedPointWeights;
use super::{Variant, weight_of_perfect_learner};
use crate::boost::InitialModel;
use crate::data::Sample;
use crate::memory;
use crate::model::{Combine, Link};
use crate::numeric::math::ln;
use crate::params::Params;

pub struct Samme<'a> {
    pub sample: &'a Sample<'a>,
    pub n_classes: usize,
    pub learning_rate: f64,
}

impl Variant<FixedPointWeights<'_>> for Samme<'_> {
    fn initial_model(&self) -> InitialModel {
        initial_classifier(self.sample, self.n_classes, Combine::Votes, 1.0)
    }

    fn weighted_error(&mut self, weights: &FixedPointWeights, predictions: &Predictions) -> f64 {
        misclassified_share(weights, predictions)
    }

    fn estimator_weight(&self, error: f64, total_estimator_weight: f64) -> f64 {
        if error == 0.0 {
            return weight_of_perfect_learner(total_estimator_weight);
        }
        self.learning_rate * (ln((1.0 - error) / error) + ln((self.n_classes - 1) as f64))
    }

    /// A vote of the estimator weight for the predicted class.
    fn leaf_values(
        &self,
        _: &FixedPointWeights,
        predictions: &Predictions,
        estimator_weight: f64,
    ) -> Vec<f64> {
        votes(&predictions.values, self.n_classes, estimator_weight)
    }

    /// Multiplies the weight of a wrong row by `exp(estimator_weight / 2)`, and divides that of a
    /// right row by the same.
    fn reweight(
        &self,
        weights: &mut FixedPointWeights,
        predictions: &Predictions,
        leaf_values: &[f64],
        estimator_weight: f64,
    ) -> f64 {
        if self.n_classes == 2 {
            return reweight_two_classes(weights, predictions, leaf_values);
        }
        reweight_by_score(weights, predictions, leaf_values, |vote| estimator_weight / 2.0 - vote)
    }

    /// Textbooks write two classes as -1 and +1, and their alpha is half of the estimator weight.
    fn textbook_alpha(&self, estimator_weight: f64) -> f64 {
        estimator_weight / 2.0
    }
}

/// The leaf values of a learner whose leaves predict these classes.
pub fn votes(predicted_classes: &[f64], n_classes: usize, estimator_weight: f64) -> Vec<f64> {
    let of_leaf = |&predicted: &f64| {
        let mut votes = vec![0.0; n_classes];
        votes[predicted as usize] = estimator_weight;
        as_outputs(votes)
    };
    memory::collect(predicted_classes.iter().flat_map(of_leaf))
}

/// Turns a score for each class into a model's outputs. Two classes have a single output: the
/// second's score less the first's.
pub fn as_outputs(class_scores: Vec<f64>) -> Vec<f64> {
    match class_scores[..] {
        [first, second] => vec![second - first],
        _ => class_scores,
    }
}

/// A classifier without trees, whose scores are `scale` times the logarithms of probabilities.
pub fn initial_classifier(
    sample: &Sample,
    n_classes: usize,
    combine: Combine,
    scale: f64,
) -> InitialModel {
    let shares = sample.class_shares(n_classes);
    let prior = as_outputs(shares.into_iter().map(|share| ln(share) * scale).collect());
    let link = if n_classes == 2 { Link::Logistic(1.0) } else { Link::Softmax(1.0 / scale) };
    InitialModel { base: vec![0.0; prior.len()], prior, combine, link }
}

/// The share of the weight that is on rows of another class than the predicted one.
pub fn misclassified_share(weights: &FixedPointWeights, predictions: &Predictions) -> f64 {
    let mut wrong = 0;
    for (class_weights, &predicted) in predictions.class_weights.iter().zip(&predictions.values) {
        wrong += class_weights.iter().sum::<i64>() - class_weights[predicted as usize];
    }
    wrong as f64 / weights.total()
}

/// Whether a classifier does no better than a random guess.
///
/// One with a single leaf knows only which class is heaviest. That is no weak learner either, unless
/// a limit on the gain has held a split back, which may pass once the classes are reweighted.
pub fn is_at_chance(
    weights: &FixedPointWeights,
    predictions: &Predictions,
    error: f64,
    params: &Params,
) -> bool {
    let limits_gain = params.min_split_gain > 0.0;
    let error_of_guess = 1.0 - 1.0 / weights.n_classes() as f64;
    let has_no_split_to_find = predictions.n_leaves() == 1 && !limits_gain;
    has_no_split_to_find || error >= error_of_guess - weights.rounding_tolerance()
}

/// Multiplies each row's weight by the textbook's `exp(-y f / 2)`, where `y` is -1 or +1, and `f` is
/// its leaf's value: the second class's score less the first's. Gives the normalizer.
pub fn reweight_two_classes(
    weights: &mut FixedPointWeights,
    predictions: &Predictions,
    leaf_values: &[f64],
) -> f64 {
    let of_both_classes = |&difference: &f64| [difference / 2.0, difference / -2.0];
    let exponents: Vec<f64> = leaf_values.iter().flat_map(of_both_classes).collect();
    weights.multiply(&predictions.leaves, &predictions.class_weights, &exponents)
}

/// For three or more classes, multiplies each row's weight by `exp(exponent(score))`, where `score`
/// is what the row's leaf gives to the row's own class. Gives the normalizer.
pub fn reweight_by_score(
    weights: &mut FixedPointWeights,
    predictions: &Predictions,
    leaf_values: &[f64],
    exponent: impl Fn(f64) -> f64,
) -> f64 {
    let exponents: Vec<f64> = leaf_values.iter().copied().map(exponent).collect();
    weights.multiply(&predictions.leaves, &predictions.class_weights, &exponents)
}
