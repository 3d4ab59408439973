//! AdaBoost: SAMME and SAMME.R for classes, and AdaBoost.R2 for regression.
//!
//! All three run the same round, `AdaBoost::run_round`:
//!
//! 1. Fit a weak learner to the weighted rows.
//! 2. Measure its weighted error.
//! 3. Turn the error into the learner's estimator weight.
//! 4. Reweight the rows, so that the next learner attends to this one's mistakes.
//!
//! Step 1 belongs to a [`WeakLearner`], which grows [`trees`] or calls a [`custom`] learner. Steps 2
//! to 4 belong to a [`Variant`], which sees the learner's [`Predictions`] and never how it made them.

mod calibration;
mod combiner;
mod custom;
mod error_rate;
mod intercepts;
mod r2;
mod real;
mod samme;
mod subsample;
#[cfg(test)]
mod tests;
mod training_loss;
mod trees;
mod weak_learner;
mod weights;

pub use calibration::Calibrator;
pub use combiner::{CombinedScores, Combiner};
pub use custom::{CustomClassifiers, CustomLearner, CustomLearners};
pub use intercepts::{Calibration, ClassScores};
pub use trees::{ClassificationTrees, RegressionTrees};
pub use weights::RowWeights;

use crate::boost::{FittedLearner, InitialModel, Stage, Stagewise};
use crate::data::Sample;
use crate::error::Result;
use crate::model::StopReason;
use crate::numeric::rng::{Purpose, RngKey};
use crate::params::{Algorithm, OnChance, Params};
use r2::R2;
use real::SammeR;
use samme::Samme;
use training_loss::TrainingLoss;
use weak_learner::{Attempt, Predictions, WeakFit, WeakLearner};
use weights::{FixedPointWeights, FloatWeights};

/// A learner can be at chance merely because its subsample was unlucky. Late in a fit nearly every
/// second one is, so it takes this many more failures to show that nothing is left to learn.
const MAX_REDRAWS: usize = 20;

/// Tells whether a learner with some error is no better than guessing. That depends on the task, and
/// not on the [`Variant`].
type ChanceTest<W> = fn(&W, &Predictions, f64, &Params) -> bool;

/// AdaBoost with row weights of the type `W`.
pub struct AdaBoost<'a, W> {
    learner: Box<dyn WeakLearner<W> + 'a>,
    variant: Box<dyn Variant<W> + 'a>,
    is_at_chance: ChanceTest<W>,
    weights: W,
    training_loss: TrainingLoss<'a>,
    /// The sum of the estimator weights so far.
    total_estimator_weight: f64,
    /// Each round's custom learner. Trees go into the ensemble instead.
    custom_learners: Vec<FittedLearner>,
    params: &'a Params,
}

impl<'a, W: RowWeights> AdaBoost<'a, W> {
    fn from_parts(
        params: &'a Params,
        learner: impl WeakLearner<W> + 'a,
        variant: Box<dyn Variant<W> + 'a>,
        is_at_chance: ChanceTest<W>,
        weights: W,
        training_loss: TrainingLoss<'a>,
    ) -> Self {
        Self {
            learner: Box::new(learner),
            variant,
            is_at_chance,
            weights,
            training_loss,
            total_estimator_weight: 0.0,
            custom_learners: Vec::new(),
            params,
        }
    }

    fn run_round(&mut self, attempt: Attempt) -> Result<Stage> {
        // 1. Fit a weak learner to the weighted rows.
        let (mut stage, predictions) = match self.learner.fit(attempt, &mut self.weights)? {
            WeakFit::Fitted(stage, predictions) => (stage, predictions),
            WeakFit::NothingToLearn(reason) => return Ok(Stage::none(reason)),
        };

        // 2. Measure its weighted error.
        let error = self.variant.weighted_error(&self.weights, &predictions);
        if (self.is_at_chance)(&self.weights, &predictions, error, self.params) {
            if self.params.draws_rows() && attempt.n_redraws < MAX_REDRAWS {
                return self.run_round(Attempt { n_redraws: attempt.n_redraws + 1, ..attempt });
            }
            if self.params.on_chance == OnChance::Restart && !attempt.restarted {
                self.restart(attempt.round);
                return self.run_round(Attempt { restarted: true, n_redraws: 0, ..attempt });
            }
            if attempt.round > 0 || !self.variant.keeps_first_learner() {
                return Ok(Stage::none(StopReason::NoWeakLearner));
            }
        }

        // 3. Give it an estimator weight.
        stage.weight = self.variant.estimator_weight(error, self.total_estimator_weight);
        let leaf_values = self.variant.leaf_values(&self.weights, &predictions, stage.weight);

        // 4. Move weight to the rows that it got wrong.
        let normalizer =
            self.variant.reweight(&mut self.weights, &predictions, &leaf_values, stage.weight);

        self.training_loss.add(&leaf_values, stage.weight, &predictions.leaves);
        if let Some(tree) = stage.trees.first_mut() {
            tree.values = leaf_values;
        }
        stage.restarted = attempt.restarted;
        Ok(self.finish_round(stage, error, normalizer))
    }

    /// Replaces the weights by a bootstrap of the sample's own (after Breiman, 1998).
    fn restart(&mut self, round: usize) {
        let key = RngKey::new(self.params.random_state, Purpose::Restart).at(round);
        self.weights.reset(Some(key));
    }

    fn finish_round(&mut self, stage: Stage, error: f64, normalizer: f64) -> Stage {
        self.total_estimator_weight += stage.weight;
        self.custom_learners.extend(stage.learner.clone());
        let metrics = vec![
            ("error", error),
            ("alpha", self.variant.textbook_alpha(stage.weight)),
            ("normalizer", normalizer),
        ];
        Stage { metrics, end: self.variant.stop_reason(error, &self.training_loss), ..stage }
    }

    /// Each round's custom learner.
    pub fn into_learners(self) -> Vec<FittedLearner> {
        self.custom_learners
    }

    /// Each row's share of the weight.
    pub fn row_weights(&self) -> Vec<f64> {
        self.weights.shares()
    }
}

impl<W: RowWeights> Stagewise for AdaBoost<'_, W> {
    fn initial_model(&self) -> InitialModel {
        self.variant.initial_model()
    }

    fn step(&mut self, round: usize) -> Result<Stage> {
        self.run_round(Attempt::first(round))
    }

    /// Runs steps 2 and 4 alone, since the stage has the learner and its estimator weight.
    fn replay(&mut self, round: usize, mut stage: Stage) -> Result<Stage> {
        if stage.restarted {
            self.restart(round);
        }
        let predictions = self.learner.recall(round, &mut stage, &self.weights)?;
        let error = self.variant.weighted_error(&self.weights, &predictions);
        let leaf_values = match stage.trees.first() {
            Some(tree) => tree.values.clone(),
            None => self.variant.leaf_values(&self.weights, &predictions, stage.weight),
        };
        let normalizer =
            self.variant.reweight(&mut self.weights, &predictions, &leaf_values, stage.weight);
        self.training_loss.add(&leaf_values, stage.weight, &predictions.leaves);
        Ok(self.finish_round(stage, error, normalizer))
    }

    fn train_loss(&self) -> f64 {
        self.training_loss.value()
    }

    fn take_training_scores(&mut self) -> Option<Vec<f64>> {
        self.training_loss.take_scores()
    }
}

/// The formulas in which SAMME, SAMME.R and R2 differ, for row weights of the type `W`.
trait Variant<W> {
    fn initial_model(&self) -> InitialModel;

    /// The learner's error under the weights, from 0 to 1.
    fn weighted_error(&mut self, weights: &W, predictions: &Predictions) -> f64;

    /// Whether the first learner joins the ensemble even if it is at chance.
    fn keeps_first_learner(&self) -> bool {
        false
    }

    /// The weight of a learner with this error, given the total of the earlier learners' weights.
    fn estimator_weight(&self, error: f64, total_estimator_weight: f64) -> f64;

    /// What each leaf contributes to the ensemble, one leaf after another.
    fn leaf_values(
        &self,
        weights: &W,
        predictions: &Predictions,
        estimator_weight: f64,
    ) -> Vec<f64>;

    /// Updates the weights, after [`Variant::weighted_error`] has seen the same predictions.
    /// Gives the normalizer: the factor by which the update alone changes their total.
    fn reweight(
        &self,
        weights: &mut W,
        predictions: &Predictions,
        leaf_values: &[f64],
        estimator_weight: f64,
    ) -> f64;

    /// The textbook's alpha, which the history shows. In SAMME it is not the estimator weight.
    fn textbook_alpha(&self, estimator_weight: f64) -> f64 {
        estimator_weight
    }

    /// Why no round can follow one with this error, if none can.
    fn stop_reason(&self, error: f64, training_loss: &TrainingLoss) -> Option<StopReason> {
        (error == 0.0 && training_loss.value() == 0.0).then_some(StopReason::PerfectFit)
    }
}

/// The estimator weight of a learner without error. The formulas give infinity, and this finite
/// weight outvotes all earlier learners just the same.
fn weight_of_perfect_learner(total_estimator_weight: f64) -> f64 {
    total_estimator_weight + 1.0
}

/// AdaBoost for classes: SAMME or SAMME.R.
pub type Classifier<'a> = AdaBoost<'a, FixedPointWeights<'a>>;

impl<'a> Classifier<'a> {
    pub fn new(
        params: &'a Params,
        sample: &'a Sample<'a>,
        n_classes: usize,
        learner: impl WeakLearner<FixedPointWeights<'a>> + 'a,
    ) -> Self {
        let learning_rate = params.fixed_learning_rate();
        let variant: Box<dyn Variant<_>> = match params.algorithm {
            Algorithm::Samme => Box::new(Samme { sample, n_classes, learning_rate }),
            Algorithm::SammeR => Box::new(SammeR { sample, n_classes, learning_rate }),
        };
        let weights = FixedPointWeights::new(sample, n_classes);
        let training_loss = TrainingLoss::error_rate(sample, n_classes);
        Self::from_parts(params, learner, variant, samme::is_at_chance, weights, training_loss)
    }
}

/// AdaBoost for regression: R2.
pub type Regressor<'a> = AdaBoost<'a, FloatWeights<'a>>;

impl<'a> Regressor<'a> {
    pub fn new(
        params: &'a Params,
        sample: &'a Sample<'a>,
        learner: impl WeakLearner<FloatWeights<'a>> + 'a,
    ) -> Self {
        let mean_target = sample.weights.mean(&sample.targets);
        let variant = R2::new(sample, params.loss, params.fixed_learning_rate(), mean_target);
        let training_loss = TrainingLoss::squared_error(sample, params.random_state);
        let weights = FloatWeights::new(sample);
        Self::from_parts(
            params,
            learner,
            Box::new(variant),
            r2::is_at_chance,
            weights,
            training_loss,
        )
    }
}
