//! AdaBoost: SAMME and SAMME.R for classes, and AdaBoost.R2 for regression.
//!
//! All three run the same round, `AdaBoost::run_round`:
//!
//! 1. Fit a weak learner to the weighted rows.
//! 2. Measure its weighted error.
//! 3. Turn the error into the learner's estimator weight.
//! 4. Reweight the rows, so that the next learner attends to this one's mistakes.
//!
//! Step 1 belongs to a [`WeakLearner`]. Steps 2 to 4 belong to a [`Variant`], which sees the
//! learner's [`Predictions`] and never how it made them.

mod calibration;
mod intercepts;
mod r2;
mod real;
mod samme;
#[cfg(test)]
mod tests;
mod training_loss;
mod weak_learner;
mod weights;

pub use calibration::Calibrator;
pub use intercepts::{Calibration, ClassScores};

use crate::binning::BinnedData;
use crate::boost::{InitialModel, Settings, Stage, Stagewise};
use crate::error::Result;
use crate::model::{StopReason, Tree};
use crate::numeric::rng::{Purpose, RngKey};
use crate::params::{Algorithm, OnChance, Params};
use r2::R2;
use real::SammeR;
use samme::Samme;
use training_loss::TrainingLoss;
use weak_learner::{ClassificationTrees, Predictions, RegressionTrees, WeakFit, WeakLearner};
use weights::{FixedPointWeights, FloatWeights, RowWeights};

/// AdaBoost with row weights of the type `W`.
pub struct AdaBoost<'a, W> {
    learner: Box<dyn WeakLearner<W> + 'a>,
    variant: Box<dyn Variant<W> + 'a>,
    weights: W,
    training_loss: TrainingLoss<'a>,
    /// The sum of the estimator weights so far.
    total_estimator_weight: f64,
    on_chance: OnChance,
    seed: u64,
}

impl<W: RowWeights> AdaBoost<'_, W> {
    fn run_round(&mut self, round: usize, restarted: bool) -> Result<Stage> {
        // 1. Fit a weak learner to the weighted rows.
        let (mut tree, predictions) = match self.learner.fit(round, &mut self.weights)? {
            WeakFit::Fitted(tree, predictions) => (tree, predictions),
            WeakFit::NothingToLearn(reason) => return Ok(Stage::none(reason)),
        };

        // 2. Measure its weighted error.
        let error = self.variant.weighted_error(&self.weights, &predictions);
        if self.variant.is_at_chance(&self.weights, &predictions, error) {
            if self.on_chance == OnChance::Restart && !restarted {
                self.restart(round);
                return self.run_round(round, true);
            }
            if round > 0 || !self.variant.keeps_first_learner() {
                return Ok(Stage::none(StopReason::NoWeakLearner));
            }
        }

        // 3. Give it an estimator weight.
        let estimator_weight = self.variant.estimator_weight(error, self.total_estimator_weight);
        tree.values = self.variant.leaf_values(&self.weights, &predictions, estimator_weight);

        // 4. Move weight to the rows that it got wrong.
        let normalizer =
            self.variant.reweight(&mut self.weights, &predictions, &tree.values, estimator_weight);

        self.training_loss.add(&tree, estimator_weight, predictions.leaves);
        Ok(self.finish_round(tree, error, estimator_weight, normalizer, restarted))
    }

    /// Replaces the weights by a bootstrap of the sample's own (after Breiman, 1998).
    fn restart(&mut self, round: usize) {
        self.weights.reset(Some(RngKey::new(self.seed, Purpose::Restart).at(round)));
    }

    fn finish_round(
        &mut self,
        tree: Tree,
        error: f64,
        estimator_weight: f64,
        normalizer: f64,
        restarted: bool,
    ) -> Stage {
        self.total_estimator_weight += estimator_weight;
        let metrics = vec![
            ("error", error),
            ("alpha", self.variant.textbook_alpha(estimator_weight)),
            ("normalizer", normalizer),
        ];
        let end = self.variant.stop_reason(error, &self.training_loss);
        Stage { trees: vec![tree], weight: estimator_weight, restarted, metrics, end }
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
        self.run_round(round, false)
    }

    /// Runs steps 2 and 4 alone, since the stage has the learner and its estimator weight.
    fn replay(&mut self, round: usize, mut stage: Stage) -> Result<Stage> {
        if stage.restarted {
            self.restart(round);
        }
        let tree = stage.trees.remove(0);
        let estimator_weight = stage.weight;
        let predictions = self.learner.predict(&tree, &self.weights);
        let error = self.variant.weighted_error(&self.weights, &predictions);
        let normalizer =
            self.variant.reweight(&mut self.weights, &predictions, &tree.values, estimator_weight);
        self.training_loss.add(&tree, estimator_weight, predictions.leaves);
        Ok(self.finish_round(tree, error, estimator_weight, normalizer, stage.restarted))
    }

    fn train_loss(&self) -> f64 {
        self.training_loss.value()
    }
}

/// The formulas in which SAMME, SAMME.R and R2 differ, for row weights of the type `W`.
trait Variant<W> {
    fn initial_model(&self) -> InitialModel;

    /// The learner's error under the weights, from 0 to 1.
    fn weighted_error(&mut self, weights: &W, predictions: &Predictions) -> f64;

    /// Whether a learner with this error is no better than guessing.
    fn is_at_chance(&self, weights: &W, predictions: &Predictions, error: f64) -> bool;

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

/// AdaBoost for classes: SAMME or SAMME.R on classification trees.
pub type Classifier<'a> = AdaBoost<'a, FixedPointWeights<'a>>;

impl<'a> Classifier<'a> {
    pub fn new(
        params: &'a Params,
        settings: &'a Settings,
        bins: &'a BinnedData<'a>,
        n_classes: usize,
    ) -> Self {
        let sample = bins.sample();
        let learning_rate = settings.learning_rate;
        Self {
            learner: Box::new(ClassificationTrees::new(bins, settings, params.criterion)),
            variant: match params.algorithm {
                Algorithm::Samme => Box::new(Samme { sample, n_classes, learning_rate }),
                Algorithm::SammeR => Box::new(SammeR { sample, n_classes, learning_rate }),
            },
            weights: FixedPointWeights::new(sample, n_classes),
            training_loss: TrainingLoss::error_rate(sample, n_classes),
            total_estimator_weight: 0.0,
            on_chance: params.on_chance,
            seed: settings.seed,
        }
    }
}

/// AdaBoost for regression: R2 on regression trees.
pub type Regressor<'a> = AdaBoost<'a, FloatWeights<'a>>;

impl<'a> Regressor<'a> {
    pub fn new(params: &'a Params, settings: &'a Settings, bins: &'a BinnedData<'a>) -> Self {
        let sample = bins.sample();
        let mean_target = sample.weights.mean(&sample.targets);
        Self {
            learner: Box::new(RegressionTrees::new(bins, settings, mean_target)),
            variant: Box::new(R2::new(sample, params.loss, settings.learning_rate, mean_target)),
            weights: FloatWeights::new(sample),
            training_loss: TrainingLoss::squared_error(sample, settings.seed),
            total_estimator_weight: 0.0,
            on_chance: params.on_chance,
            seed: settings.seed,
        }
    }
}
