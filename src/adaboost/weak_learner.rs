//! What AdaBoost asks of a weak learner, and what it gets.

use super::weights::FixedPointWeights;
use crate::boost::{FittedLearner, Stage};
use crate::error::Result;

use crate::model::{StopReason, Tree};
use crate::numeric::math::argmax;
use crate::numeric::rng::{Purpose, RngKey};
use crate::tree::NodeSums;
use std::borrow::Cow;

/// Something that can be fitted to rows with weights of the type `W`.
pub trait WeakLearner<W> {
    /// Fits a new estimator, and predicts the training rows with it.
    fn fit(&mut self, attempt: Attempt, weights: &mut W) -> Result<WeakFit<'_>>;

    /// Predicts the training rows with the estimator of a round of an earlier fit. A custom learner
    /// is not yet in the stage, and is put there.
    fn recall(&mut self, round: usize, stage: &mut Stage, weights: &W) -> Result<Predictions<'_>>;
}

/// One try at finding a round's estimator.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub round: usize,
    /// How many subsamples have failed in this round.
    pub n_redraws: usize,
    /// Whether the weights have been drawn anew in this round.
    pub restarted: bool,
}

impl Attempt {
    pub fn first(round: usize) -> Self {
        Self { round, n_redraws: 0, restarted: false }
    }

    /// The key of its random draws.
    pub fn key(self, seed: u64, purpose: Purpose) -> RngKey {
        let key = RngKey::new(seed, purpose).at(self.round);
        // The draws under a key count up from zero, so they never get this far.
        if self.n_redraws == 0 { key } else { key.at(usize::MAX - self.n_redraws) }
    }
}

pub enum WeakFit<'a> {
    /// A stage that has nothing but the estimator yet, and the estimator's predictions.
    Fitted(Stage, Predictions<'a>),
    NothingToLearn(StopReason),
}

impl<'a> WeakFit<'a> {
    /// AdaBoost has yet to set the tree's leaf values.
    pub fn of_tree(tree: Tree, predictions: Predictions<'a>) -> Self {
        Self::Fitted(Stage { trees: vec![tree], ..Stage::default() }, predictions)
    }

    pub fn of_learner(learner: FittedLearner, predictions: Predictions<'a>) -> Self {
        Self::Fitted(Stage { learner: Some(learner), ..Stage::default() }, predictions)
    }
}

/// An estimator's predictions for some rows.
///
/// A leaf is any group of rows with one prediction. An estimator that is not a tree has a leaf for
/// each class, or one for each row.
pub struct Predictions<'a> {
    /// Each row's leaf.
    pub leaves: Cow<'a, [u32]>,
    /// Each leaf's prediction: a target, or the number of a class.
    pub values: Vec<f64>,
    /// For each leaf, the weight of each class among all workers' rows. Empty in regression.
    pub class_weights: Vec<NodeSums>,
    /// For each leaf, positive numbers in proportion to the probabilities that it gives the classes.
    /// `None` if those follow from `class_weights`.
    pub odds: Option<Vec<f64>>,
}

impl<'a> Predictions<'a> {
    pub fn new(leaves: impl Into<Cow<'a, [u32]>>, values: Vec<f64>) -> Self {
        Self { leaves: leaves.into(), values, class_weights: Vec::new(), odds: None }
    }

    /// Each leaf predicts its heaviest class.
    pub fn of_heaviest_classes(leaves: &'a [u32], class_weights: Vec<NodeSums>) -> Self {
        let values = class_weights.iter().map(|weights| argmax(weights) as f64).collect();
        Self { class_weights, ..Self::new(leaves, values) }
    }

    /// The same predictions, with the class weights of all training rows.
    pub fn weighed_by(self, weights: &FixedPointWeights) -> Self {
        Self { class_weights: weights.sum_by_leaf(&self.leaves, self.n_leaves()), ..self }
    }

    pub fn n_leaves(&self) -> usize {
        self.values.len()
    }
}
