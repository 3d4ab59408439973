//! Cross-validation followed by a refit: trials on folds find the number of rounds, and the model
//! is then fitted on all rows.

use super::Trainer;
use super::curves::{TrialCurves, mean};
use super::derive::Found;
use super::folds::{Fold, FoldRequest};
use super::run::{Fitted, attach_model};
use super::scored::ScoredRows;
use super::single::Stopping;
use crate::boost::{Callback, StopRules};
use crate::data::{Sample, Schema};
use crate::error::Result;
use crate::model::StopReason;
use crate::numeric::math::{exp, ln};
use crate::params::LossName;

/// The share of `max_time` in which trials run.
pub const TRIAL_TIME: f64 = 0.4;
/// All rows support this many times the rounds that a fold's training rows do.
const REFIT_ROUNDS: f64 = 1.15;

impl Trainer<'_> {
    /// The folds for trials: the caller's, or up to `n_folds`.
    pub(super) fn trial_folds<'b>(
        &self,
        all: &Sample<'b>,
        schema: &Schema,
        n_folds: usize,
    ) -> Result<Vec<Fold<'b>>> {
        let share = self.validation_share(all);
        let request = FoldRequest { share, n_folds, may_hold_out_latest: true };
        let mut folds = self.folds(all, schema, request)?;
        // A fold that holds out all of a target's variation has nothing to learn from.
        let constant_targets = all.constant_targets();
        folds.retain(|fold| {
            let constant = fold.train.constant_targets();
            // Among many labels, some may well be too rare to be on both sides.
            let has_labels = self.params.loss == LossName::LogLoss && constant.contains(&false);
            constant == constant_targets || has_labels
        });
        Ok(folds)
    }

    /// Runs a trial under the rules that end it early, or after this share of `max_time`.
    pub(super) fn with_trial_rules(
        &self,
        sample: &Sample,
        stopping: Stopping,
        time: f64,
        trial: impl FnOnce(StopRules) -> Result<Fitted>,
    ) -> Result<Fitted> {
        let callback = (self.options.trial_callback)
            .map(|callback| move |progress| callback(progress).map(|_| false));
        let rules = StopRules {
            is_planned: false,
            deadline: self.deadline(time),
            callback: callback.as_ref().map(|callback| callback as Callback),
            ..self.stop_rules(sample, stopping.max_rounds)
        };
        // If a worker is lost, a trial's rounds are not the model that was asked for.
        trial(rules).map_err(|error| attach_model(error, None))
    }

    /// Stops one booster early on each fold, and fits it again on all rows, within the same limit
    /// on rounds. Each fold has the features that were `found` in it. `None` if no fold gives a model.
    pub(super) fn cross_validate_and_refit(
        &self,
        all: &Sample,
        folds: &[Fold],
        found: &[Found],
        stopping: Stopping,
        time: f64,
    ) -> Result<Option<Fitted>> {
        let mut trials = Vec::new();
        let mut scored = Vec::new();
        for (number, Fold { train, held_out, .. }) in folds.iter().enumerate() {
            let trial_time = time * TRIAL_TIME * (number + 1) as f64 / folds.len() as f64;
            let patience = Some(self.patience(stopping));
            let trial = self.with_trial_rules(all, stopping, trial_time, |rules| {
                let trainer = self.with_derived(&found[number].confirmed);
                trainer.bin_and_run(train, Some(held_out), patience, rules)
            })?;
            if trial.ensemble.n_rounds() > 0 {
                trials.push(trial);
                scored.push(held_out);
            }
        }
        let Some(first) = trials.first() else { return Ok(None) };

        let n_rounds = rounds_for_all_rows(mean_rounds(&trials)).min(stopping.max_rounds);
        let curves = TrialCurves::new(&[(1.0, &trials)], n_rounds);
        let rules = StopRules { deadline: self.deadline(time), ..self.stop_rules(all, n_rounds) };
        let trainer = Trainer { estimates: Some(&curves.means), ..*self };
        let mut fitted = trainer.bin_and_run(all, None, None, rules)?;
        let scored =
            scored.into_iter().zip(&trials).map(|(rows, run)| ScoredRows::of_run(rows, run));
        self.learn_spread(&mut fitted.ensemble, scored);
        let record = &mut fitted.ensemble.record;
        curves.complete(record);
        if record.stop_reason == StopReason::NEstimators && n_rounds < stopping.max_rounds {
            // The number of rounds came from the trials, so their reason is the real one.
            record.stop_reason = match first.ensemble.record.stop_reason {
                StopReason::NEstimators => StopReason::EarlyStopping,
                reason => reason,
            };
        }
        Ok(Some(fitted))
    }
}

/// The rounds for all rows, given those that were best in trials.
pub fn rounds_for_all_rows(n_rounds: usize) -> usize {
    (n_rounds as f64 * REFIT_ROUNDS).round() as usize
}

/// The geometric mean of the trials' best rounds.
pub fn mean_rounds(trials: &[Fitted]) -> usize {
    let logarithms: Vec<f64> =
        trials.iter().map(|trial| ln(trial.ensemble.n_rounds() as f64)).collect();
    exp(mean(&logarithms)).round() as usize
}
