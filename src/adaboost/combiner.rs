//! Turns the predictions of custom learners into those of their ensemble.
//!
//! A learner's predictions are seen as the leaves of a tree: one leaf for each class if it votes,
//! and otherwise one for each row. From there on, they take the path that trees take.

use super::weak_learner::Predictions;
use super::{real, samme};
use crate::error::{Result, ensure};
use crate::memory::{self, catch_out_of_memory};
use crate::model::{Combine, Ensemble, Scores};
use crate::numeric::math::{argmax, ln};
use crate::params::{Algorithm, Params};
use crate::predict::{Output, write_output};

/// SAMME.R takes no probability for less than this. Otherwise one learner that is sure of itself,
/// as a pure leaf is, would outweigh all others.
const MIN_PROBABILITY: f64 = 1e-6;
/// The square of a regressor's error must stay finite.
const MAX_PREDICTION: f64 = 1e100;

/// How a variant of AdaBoost reads a learner's predictions.
#[derive(Clone, Copy)]
pub struct CombineRule {
    combine: Combine,
    n_classes: usize,
    learning_rate: f64,
}

impl CombineRule {
    pub fn new(params: &Params, n_classes: usize) -> Self {
        let combine = match params.algorithm {
            _ if n_classes == 0 => Combine::Median,
            Algorithm::Samme => Combine::Votes,
            Algorithm::SammeR => Combine::Scores,
        };
        Self { combine, n_classes, learning_rate: params.fixed_learning_rate() }
    }

    /// Checks what [`CustomLearner::predict`](super::CustomLearner::predict) gave for some rows.
    pub fn read(self, predicted: Vec<f64>, n_rows: usize) -> Result<Predictions<'static>> {
        let width = if self.combine == Combine::Scores { self.n_classes } else { 1 };
        ensure!(
            predicted.len() == n_rows * width,
            "estimator gave {} predictions for {n_rows} rows",
            predicted.len() / width
        );
        ensure!(
            predicted.iter().all(|value| value.abs() <= MAX_PREDICTION),
            "estimator predicted NaN, infinity or a value beyond ±{MAX_PREDICTION:e}"
        );
        let own_leaves = || memory::collect(0..n_rows as u32);
        Ok(match self.combine {
            Combine::Votes => {
                let leaves: Vec<u32> = memory::collect(predicted.iter().map(|&class| class as u32));
                let is_class = |(&leaf, &class): (&u32, &f64)| {
                    (leaf as usize) < self.n_classes && f64::from(leaf) == class
                };
                ensure!(
                    leaves.iter().zip(&predicted).all(is_class),
                    "estimator predicted a value that is not the position of a class"
                );
                Predictions::new(leaves, (0..self.n_classes).map(|class| class as f64).collect())
            }
            Combine::Scores => {
                let classes =
                    memory::collect(predicted.chunks(width).map(|row| argmax(row) as f64));
                let odds = memory::collect(predicted.iter().map(|p| p.clamp(MIN_PROBABILITY, 1.0)));
                Predictions { odds: Some(odds), ..Predictions::new(own_leaves(), classes) }
            }
            Combine::Median | Combine::Sum => Predictions::new(own_leaves(), predicted),
        })
    }

    /// Adds a learner to the scores of the rows that it has predicted.
    pub fn add(
        self,
        scores: &mut Scores,
        predicted: Vec<f64>,
        estimator_weight: f64,
    ) -> Result<()> {
        let Predictions { leaves, values, odds, .. } = self.read(predicted, scores.n_rows())?;
        let leaf_values = match odds {
            Some(odds) => real::scores_of_odds(&odds, self.n_classes, self.learning_rate),
            None if self.n_classes > 0 => samme::votes(&values, self.n_classes, estimator_weight),
            None => values,
        };
        scores.add_leaves(&leaf_values, estimator_weight, &leaves);
        Ok(())
    }
}

/// All that AdaBoost has learned about some custom learners: their estimator weights, the
/// calibration, and the record of the fit.
pub struct Combiner {
    /// It has rounds but no trees, and so is no [`Model`](crate::Model).
    ensemble: Ensemble,
    rule: CombineRule,
}

impl Combiner {
    pub(crate) fn new(ensemble: Ensemble) -> Result<Self> {
        ensemble.check_outputs()?;
        ensemble.check_round_weights()?;
        let params = Params::from_stored(&ensemble.record.params)?;
        let rule = CombineRule::new(&params, ensemble.classes.len());
        let n_outputs = samme::as_outputs(vec![0.0; ensemble.classes.len().max(1)]).len();
        ensure!(
            ensemble.trees.is_empty()
                && ensemble.combine == rule.combine
                && ensemble.n_outputs() == n_outputs,
            "this is not an ensemble of custom learners"
        );
        Ok(Self { ensemble, rule })
    }

    /// Reads what [`Ensemble::to_bytes`] wrote of a combiner's ensemble.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(Ensemble::from_bytes(bytes)?)
    }

    /// The classes, estimator weights, link and record. It has neither columns nor trees.
    pub fn ensemble(&self) -> &Ensemble {
        &self.ensemble
    }

    /// The combiner of the first learners only.
    pub fn truncated(&self, n_rounds: usize) -> Result<Self> {
        Self::new(self.ensemble.truncated(n_rounds)?)
    }

    /// The largest margin that the learners could give one class over another.
    pub fn largest_margin(&self) -> f64 {
        let CombineRule { combine, n_classes, learning_rate } = self.rule;
        let total_weight: f64 = self.ensemble.round_weights.iter().sum();
        match combine {
            Combine::Scores => {
                total_weight * learning_rate * (n_classes - 1) as f64 * -ln(MIN_PROBABILITY)
            }
            _ => total_weight,
        }
    }

    /// Starts a prediction of this many rows.
    pub fn start(&self, n_rows: usize) -> Result<CombinedScores> {
        catch_out_of_memory(|| {
            let scores = Scores::new(&self.ensemble.base, self.ensemble.combine, n_rows, None);
            Ok(CombinedScores { scores, n_rounds: 0 })
        })
    }

    /// Adds the next round's learner, given what it predicts for the rows.
    pub fn add(&self, combined: &mut CombinedScores, predicted: Vec<f64>) -> Result<()> {
        let n_rounds = self.ensemble.n_rounds();
        ensure!(combined.n_rounds < n_rounds, "the ensemble has only {n_rounds} learners");
        let estimator_weight = self.ensemble.round_weights[combined.n_rounds];
        catch_out_of_memory(|| self.rule.add(&mut combined.scores, predicted, estimator_weight))?;
        combined.n_rounds += 1;
        Ok(())
    }

    /// An output of the learners that have been added so far, row after row.
    pub fn output(&self, combined: &CombinedScores, output: Output) -> Result<Vec<f64>> {
        catch_out_of_memory(|| {
            let mut results =
                memory::zeroed(combined.scores.n_rows() * output.width(&self.ensemble));
            let mut scores = combined.scores.by_row();
            let decision_scale = || self.ensemble.decision_scale(combined.n_rounds);
            write_output(&self.ensemble, output, decision_scale, None, &mut scores, &mut results);
            Ok(results)
        })
    }
}

/// The state of a prediction by a [`Combiner`].
pub struct CombinedScores {
    scores: Scores,
    n_rounds: usize,
}
