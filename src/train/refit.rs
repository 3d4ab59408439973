//! Cross-validation followed by a refit: trials on folds find the number of rounds, and the model
//! is then fitted on all rows.

use super::Trainer;
use super::derive::Found;
use super::folds::{Fold, FoldRequest};
use super::run::{Fitted, attach_model};
use super::single::Stopping;
use crate::boost::{Callback, StopRules, VALIDATION_LOSS};
use crate::data::{Sample, Schema};
use crate::error::Result;
use crate::model::StopReason;
use crate::numeric::math::{exp, ln};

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
        folds.retain(|fold| fold.train.constant_targets() == constant_targets);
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
        for (number, Fold { train, held_out, .. }) in folds.iter().enumerate() {
            let trial_time = time * TRIAL_TIME * (number + 1) as f64 / folds.len() as f64;
            let patience = Some(self.patience(stopping));
            trials.push(self.with_trial_rules(all, stopping, trial_time, |rules| {
                let trainer = self.with_derived(&found[number].confirmed);
                trainer.bin_and_run(train, Some(held_out), patience, rules)
            })?);
        }
        trials.retain(|trial| trial.ensemble.n_rounds() > 0);
        let Some(first) = trials.first() else { return Ok(None) };

        let curve = mean_curve(&trials);
        let n_rounds = rounds_for_all_rows(curve.len()).min(stopping.max_rounds);
        let rules = StopRules { deadline: self.deadline(time), ..self.stop_rules(all, n_rounds) };
        let mut fitted = self.bin_and_run(all, None, None, rules)?;
        let n_fitted = fitted.ensemble.n_rounds();
        let record = &mut fitted.ensemble.record;
        let losses = (1..=n_fitted).map(|round| stretched(&curve, round, n_rounds));
        record.history.insert(VALIDATION_LOSS.into(), losses.collect());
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

/// The trials' mean validation loss after each round. Their curves are first stretched to the
/// geometric mean of their lengths: a fold without a hard row can improve for ever, and must not
/// outweigh the others.
pub fn mean_curve(trials: &[Fitted]) -> Vec<f64> {
    let n_trials = trials.len() as f64;
    let curves = trials.iter().map(|trial| &trial.ensemble.record.history[VALIDATION_LOSS]);
    let mean_log_length =
        curves.clone().map(|curve| ln(curve.len() as f64)).sum::<f64>() / n_trials;
    let length = exp(mean_log_length).round() as usize;
    let mean_after = |round: usize| {
        curves.clone().map(|curve| stretched(curve, round, length)).sum::<f64>() / n_trials
    };
    (1..=length).map(mean_after).collect()
}

/// A curve's value after a number of rounds, if it is stretched to `length` rounds.
fn stretched(curve: &[f64], n_rounds: usize, length: usize) -> f64 {
    curve[(n_rounds * curve.len()).div_ceil(length) - 1]
}
