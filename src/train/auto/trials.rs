//! Trials: each recipe is boosted on each fold until the held-out rows stop improving.

use crate::binning::{BinnedData, BinnedMatrix};
use crate::boost::{Callback, Progress, StopRules, VALIDATION_LOSS};
use crate::data::Sample;
use crate::error::Result;
use crate::model::StopReason;
use crate::numeric::math::{exp, ln};
use crate::parallel;
use crate::params::Params;
use crate::train::Trainer;
use crate::train::folds::Fold;
use crate::train::run::{Fitted, Run, attach_model};
use crate::train::single::Stopping;
use std::time::Instant;

/// The share of `max_time` in which trials run.
pub const TRIAL_TIME: f64 = 0.4;

/// A fold's rows, binned.
pub struct BinnedFold<'a> {
    pub train: BinnedData<'a>,
    pub held_out: BinnedMatrix<'a>,
}

impl<'a> BinnedFold<'a> {
    /// Takes the bins from those of the `whole` that the fold divides.
    pub fn new(whole: &BinnedData<'a>, fold: &'a Fold<'a>) -> Result<Self> {
        let train = whole.subset(&fold.train)?;
        let held_out = train.bin_alike(&fold.held_out, Some(whole))?;
        Ok(Self { train, held_out })
    }
}

/// Rows to train on, and rows to judge by.
type TrialRows<'a> = (&'a BinnedData<'a>, &'a BinnedMatrix<'a>);

/// A recipe and its trials.
pub struct TriedRecipe<'a> {
    pub recipe: &'a Params,
    /// One for each fold, unless the time ran out.
    pub trials: Vec<Fitted>,
    n_folds: usize,
}

impl TriedRecipe<'_> {
    /// Whether it was tried to the end on every fold, and learned something on each.
    pub fn is_finished(&self) -> bool {
        let is_finished = |Fitted { ensemble, .. }: &Fitted| {
            ensemble.n_rounds() > 0 && ensemble.record.stop_reason != StopReason::MaxTime
        };
        self.trials.len() == self.n_folds && self.trials.iter().all(is_finished)
    }

    /// The folds' mean validation loss after each round. Their curves are first stretched to the
    /// geometric mean of their lengths: a fold without a hard row can improve for ever, and must
    /// not outweigh the others.
    pub fn mean_curve(&self) -> Vec<f64> {
        let n_trials = self.trials.len() as f64;
        let curves =
            self.trials.iter().map(|trial| &trial.ensemble.record.history[VALIDATION_LOSS]);
        let mean_log_length =
            curves.clone().map(|curve| ln(curve.len() as f64)).sum::<f64>() / n_trials;
        let length = exp(mean_log_length).round() as usize;
        let mean_after = |round: usize| {
            let loss = |curve: &Vec<f64>| curve[(round * curve.len()).div_ceil(length) - 1];
            curves.clone().map(loss).sum::<f64>() / n_trials
        };
        (1..=length).map(mean_after).collect()
    }
}

impl Trainer<'_> {
    /// Tries each recipe on each fold, until this share of `max_time` has passed. The very first
    /// trial may take all of the time, so that there is always a model to return.
    pub(super) fn try_recipes<'b>(
        &self,
        recipes: &'b [Params],
        folds: &[TrialRows],
        time: f64,
    ) -> Result<Vec<TriedRecipe<'b>>> {
        let Some((first_rows, _)) = folds.first() else { return Ok(Vec::new()) };
        let is_parallel = first_rows.sample().allreduce().is_single_worker();
        let jobs = recipes.iter().flat_map(|recipe| folds.iter().map(move |&fold| (recipe, fold)));
        let trials =
            parallel::try_map_if(is_parallel, jobs.enumerate(), |(at, (recipe, fold))| {
                if at == 0 {
                    self.trial(recipe, fold, 1.0).map(Some)
                } else if self.is_past(fold.0.sample(), time) {
                    Ok(None)
                } else {
                    self.trial(recipe, fold, time).map(Some)
                }
            })?;
        let mut trials = trials.into_iter();
        let n_folds = folds.len();
        let with_trials = |recipe| {
            let trials = trials.by_ref().take(n_folds).flatten().collect();
            TriedRecipe { recipe, trials, n_folds }
        };
        Ok(recipes.iter().map(with_trials).collect())
    }

    fn trial(&self, recipe: &Params, (train, held_out): TrialRows, time: f64) -> Result<Fitted> {
        // The caller's callbacks follow only the last fit, but a progress bar should keep moving.
        let bar = self.options.callback.filter(|_| !self.options.callback_pause.is_zero());
        let tick = bar.map(|bar| move |progress| bar(Progress { round: 0, ..progress }));
        let rules = StopRules {
            is_planned: false,
            deadline: self.deadline(time),
            callback: tick.as_ref().map(|tick| tick as Callback),
            ..self.stop_rules(train.sample(), Stopping::AUTOMATIC.max_rounds)
        };
        let patience = Some(self.patience(Stopping::AUTOMATIC));
        let run = Run { train, validation: Some(held_out), patience, rules, blend: &[] };
        // If a worker is lost, a trial's rounds are not the model that was asked for.
        self.with_params(recipe).run(run).map_err(|error| attach_model(error, None))
    }

    /// Whether this share of `max_time` has passed on any worker.
    pub(super) fn is_past(&self, sample: &Sample, share: f64) -> bool {
        let deadline = self.deadline(share);
        deadline.is_some_and(|deadline| sample.allreduce().any(Instant::now() >= deadline))
    }
}
