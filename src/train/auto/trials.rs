//! Trials: each recipe is boosted on each fold until the held-out rows stop improving.

use super::by_features::ByFeatures;
use super::recipes::Recipe;
use crate::binning::{BinnedData, BinnedMatrix};
use crate::data::{Sample, Schema};
use crate::error::Result;
use crate::memory::catch_out_of_memory;
use crate::model::StopReason;
use crate::parallel;
use crate::train::Trainer;
use crate::train::derive::Found;
use crate::train::run::{Fitted, Run, bin_validation};
use crate::train::single::Stopping;

/// Rows to train on, and rows to judge by.
pub struct BinnedFold<'a> {
    pub train: BinnedData<'a>,
    pub held_out: BinnedMatrix<'a>,
}

/// The shares of `max_time` at which trials end.
#[derive(Clone, Copy)]
pub struct TrialTime {
    /// For the very first trial, which always runs, so that there is something to go by.
    pub first: f64,
    pub others: f64,
}

/// A recipe and its trials.
pub struct TriedRecipe<'a> {
    pub recipe: &'a Recipe,
    /// One for each fold, unless the time ran out.
    pub trials: Vec<Fitted>,
    n_folds: usize,
}

impl TriedRecipe<'_> {
    /// Whether it has any trials, and learned something in each.
    pub fn has_learned(&self) -> bool {
        !self.trials.is_empty() && self.trials.iter().all(|trial| trial.ensemble.n_rounds() > 0)
    }

    /// Whether it has, and was tried to the end on every fold.
    pub fn is_finished(&self) -> bool {
        let was_cut_short =
            |trial: &Fitted| trial.ensemble.record.stop_reason == StopReason::MaxTime;
        self.has_learned()
            && self.trials.len() == self.n_folds
            && !self.trials.iter().any(was_cut_short)
    }
}

impl Trainer<'_> {
    /// Bins each fold with the features that were found in it, and tries the recipes on them.
    pub(super) fn bin_and_try<'b>(
        &self,
        whole: &BinnedData,
        folds: &[(&Sample, &Sample)],
        found: &[Found],
        recipes: &'b [Recipe],
        stopping: Stopping,
        time: TrialTime,
    ) -> Result<Vec<TriedRecipe<'b>>> {
        let schemas = (found.iter().zip(folds))
            .map(|(found, (train, _))| ByFeatures::schemas(found, whole.schema(), train))
            .collect::<Result<Vec<_>>>()?;
        let bin_fold = |&(train, held_out), schema| {
            let train = self.bin_like(whole, train, schema)?;
            let given = self.options.validation.map(|_| held_out);
            let held_out = match bin_validation(&train, given)? {
                Some(given) => given,
                None => train.bin_alike(held_out, Some(whole))?,
            };
            Ok(BinnedFold { train, held_out })
        };
        let binned = (schemas.iter().zip(folds))
            .map(|(schemas, fold)| schemas.try_map(|schema| bin_fold(fold, schema)))
            .collect::<Result<Vec<_>>>()?;
        self.try_recipes(recipes, &binned, stopping, time)
    }

    /// Bins some or all of the rows of `whole`, with its cuts.
    pub(super) fn bin_like<'b>(
        &self,
        whole: &BinnedData<'b>,
        rows: &'b Sample<'b>,
        schema: &'b Schema,
    ) -> Result<BinnedData<'b>> {
        whole.subset(rows, schema, &|sample| self.encoding_targets(sample))
    }

    /// Tries each recipe on each fold, as far as the time allows.
    pub(super) fn try_recipes<'b>(
        &self,
        recipes: &'b [Recipe],
        folds: &[ByFeatures<BinnedFold>],
        stopping: Stopping,
        time: TrialTime,
    ) -> Result<Vec<TriedRecipe<'b>>> {
        let Some(first) = folds.first() else { return Ok(Vec::new()) };
        let is_parallel = first.narrow.train.sample().allreduce().is_single_worker()
            && self.can_run_side_by_side(recipes, first, folds.len())?;
        let on_folds = |recipe| folds.iter().map(move |fold| (recipe, fold.of(recipe)));
        let jobs = recipes.iter().flat_map(on_folds);
        let trials =
            parallel::try_map_if(is_parallel, jobs.enumerate(), |(at, (recipe, fold))| {
                if at == 0 {
                    self.trial(recipe, fold, stopping, time.first).map(Some)
                } else if self.is_past(fold.train.sample(), time.others) {
                    Ok(None)
                } else {
                    self.trial(recipe, fold, stopping, time.others).map(Some)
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

    /// Whether the histograms of a trial on every thread fit, given `n_folds` folds like this one.
    fn can_run_side_by_side(
        &self,
        recipes: &[Recipe],
        fold: &ByFeatures<BinnedFold>,
        n_folds: usize,
    ) -> Result<bool> {
        let n_at_once = parallel::n_threads().min(recipes.len() * n_folds);
        for recipe in recipes {
            let bins = &fold.of(recipe).train;
            let settings = self.settings(&recipe.params, bins.schema(), bins.sample())?;
            if settings.tree.max_side_by_side(bins) < n_at_once {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn trial(
        &self,
        recipe: &Recipe,
        fold: &BinnedFold,
        stopping: Stopping,
        time: f64,
    ) -> Result<Fitted> {
        let BinnedFold { train, held_out } = fold;
        self.with_trial_rules(train.sample(), stopping, time, |rules| {
            let patience = Some(self.patience(stopping));
            let run = Run { train, validation: Some(held_out), patience, rules, blend: &[] };
            // An error keeps further trials from starting, which unwinding would not.
            catch_out_of_memory(|| self.with_params(&recipe.params).run(run))
        })
    }
}
