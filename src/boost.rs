//! The boosting loop, which all boosters share: forward stagewise additive modelling.
//!
//! Each round adds trees and leaves the earlier ones alone. What a round does is up to the
//! [`Stagewise`] booster. This module records the rounds and decides when to stop.

mod derivatives;
mod early_stopping;
mod gradient;
mod gradient_sampling;
mod quantize;
mod settings;
mod stop_rules;

pub use derivatives::Derivatives;
pub use early_stopping::{
    AddStage, Evaluate, Patience, Validation, ValidationLoss, ValidationRows,
};
pub use gradient::{Blend, BlendShare, GradientBoosting};
pub use settings::{Settings, default_l2, robust_leaf_size};
pub use stop_rules::{Callback, Progress, StopRules};

use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Combine, Ensemble, History, Link, StopReason, Tree};
use crate::parallel::check_interrupt;
use std::any::Any;
use std::sync::Arc;

/// The names of the losses in a model's history.
pub const TRAIN_LOSS: &str = "train_loss";
pub const VALIDATION_LOSS: &str = "validation_loss";
/// The metric that decides when to stop has this name too, unless it is the loss.
pub const VALIDATION_SCORE: &str = "validation_score";
/// Every metric of validation rows has its own name after this.
pub const VALIDATION_PREFIX: &str = "validation_";

/// A family of boosters, with its state for each training row.
pub trait Stagewise {
    fn initial_model(&self) -> InitialModel;

    /// Fits one round's trees, and updates the rows' scores or weights.
    fn step(&mut self, round: usize) -> Result<Stage>;

    /// Updates the rows with a round of an earlier fit, just as `step` did then.
    fn replay(&mut self, round: usize, stage: Stage) -> Result<Stage>;

    /// The loss on the training rows after the latest round.
    fn train_loss(&self) -> f64;

    /// Gives up the training rows' scores, one output after another, if it keeps such.
    fn take_training_scores(&mut self) -> Option<Vec<f64>> {
        None
    }
}

/// What a model looks like before its first tree.
pub struct InitialModel {
    /// The scores that trees add to.
    pub base: Vec<f64>,
    /// The scores of a model that never gets a tree.
    pub prior: Vec<f64>,
    pub combine: Combine,
    pub link: Link,
}

/// Whatever the caller's own weak learner has made of one fit. Only the caller looks inside.
pub type FittedLearner = Arc<dyn Any + Send + Sync>;

/// What one round adds.
#[derive(Default)]
pub struct Stage {
    pub trees: Vec<Tree>,
    /// What AdaBoost has in place of a tree, if the weak learner is the caller's.
    pub learner: Option<FittedLearner>,
    pub weight: f64,
    /// Whether AdaBoost drew new weights first.
    pub restarted: bool,
    /// Entries for the history.
    pub metrics: Vec<(&'static str, f64)>,
    /// Why no round can follow, if none can. An empty stage always has a reason.
    pub end: Option<StopReason>,
}

impl Stage {
    /// A round of a fitted ensemble.
    pub fn of(ensemble: &Ensemble, round: usize) -> Self {
        Self {
            trees: ensemble.round(round).to_vec(),
            weight: ensemble.round_weights[round],
            restarted: ensemble.record.restarts.binary_search(&(round as u32)).is_ok(),
            ..Self::default()
        }
    }

    /// A round that adds nothing, and ends the fit.
    pub fn none(reason: StopReason) -> Self {
        Self { end: Some(reason), ..Self::default() }
    }

    fn is_empty(&self) -> bool {
        self.trees.is_empty() && self.learner.is_none()
    }
}

/// Adds rounds to an ensemble that has none. A warm start first replays those of an `earlier` one.
/// A fit without validation rows may have `estimates` of their metrics, which it reports instead.
pub fn boost(
    booster: &mut dyn Stagewise,
    ensemble: &mut Ensemble,
    earlier: Option<&Ensemble>,
    mut validation: Option<&mut Validation>,
    estimates: Option<&History>,
    rules: StopRules,
) -> Result<()> {
    let n_earlier = earlier.map_or(0, Ensemble::n_rounds);
    ensemble.record.history.insert(TRAIN_LOSS.into(), Vec::new());
    for round in 0..rules.max_rounds {
        check_interrupt();
        let is_new = round >= n_earlier;
        let stage = match earlier {
            Some(earlier) if !is_new => replay(booster, earlier, round)?,
            _ => booster.step(round)?,
        };

        // A warm start keeps all of its earlier rounds.
        let may_be_last = round + 1 >= n_earlier;
        let mut stop_reason = stage.end.filter(|_| may_be_last);
        if !stage.is_empty() {
            let train_loss = booster.train_loss();
            ensure!(
                train_loss.is_finite(),
                "the fit diverged: its loss overflows; lower learning_rate"
            );
            let mut metrics = vec![(TRAIN_LOSS, train_loss)];
            if let Some(validation) = validation.as_deref_mut() {
                metrics.extend(validation.add(&stage, may_be_last)?);
            }
            let estimates = estimates.into_iter().flatten();
            metrics.extend(estimates.map(|(name, curve)| (name.as_str(), curve[round])));
            record(ensemble, stage, metrics);
            if is_new {
                stop_reason =
                    stop_reason.or(rules.reason_to_stop(ensemble, validation.as_deref())?);
            }
        }
        if let Some(reason) = stop_reason {
            ensemble.record.stop_reason = reason;
            break;
        }
    }
    if let Some(best_round) = validation.and_then(|validation| validation.best_round()) {
        ensemble.truncate(best_round);
    }
    if ensemble.n_rounds() == 0 {
        ensemble.base = booster.initial_model().prior;
    }
    Ok(())
}

/// Replays a round. It keeps the metrics that it had at the time, since the rows may be others now.
fn replay(booster: &mut dyn Stagewise, earlier: &Ensemble, round: usize) -> Result<Stage> {
    let mut stage = booster.replay(round, Stage::of(earlier, round))?;
    for (name, value) in &mut stage.metrics {
        let history = earlier.record.history.get(*name);
        if let Some(&recorded) = history.and_then(|values| values.get(round)) {
            *value = recorded;
        }
    }
    Ok(stage)
}

/// Appends a round to the ensemble, and its metrics to the history.
fn record(ensemble: &mut Ensemble, stage: Stage, metrics: Vec<(&str, f64)>) {
    for (name, value) in metrics.into_iter().chain(stage.metrics) {
        ensemble.record.history.entry(name.into()).or_default().push(value);
    }
    if stage.restarted {
        ensemble.record.restarts.push(ensemble.n_rounds() as u32);
    }
    // The trees have been allocated already, in pieces. This keeps room for the next round's.
    memory::require(Tree::total_bytes(&stage.trees));
    memory::reserve(&mut ensemble.trees, stage.trees.len());
    ensemble.trees.extend(stage.trees);
    ensemble.round_weights.push(stage.weight);
}
