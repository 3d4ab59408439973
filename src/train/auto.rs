//! Gradient boosting's default: try a few recipes on held-out rows, and fit their best blend on all rows.
//!
//! A *recipe* is a set of parameters. The rows are binned once, and the folds, the trials and the
//! last fit all share those bins.

mod blend_weights;
mod recipes;
mod trials;

use super::Trainer;
use super::folds::{Fold, Holdout};
use super::run::{Run, bin_validation, describe_recipe};
use super::single::Stopping;
use crate::binning::{BinnedData, BinnedMatrix};
use crate::boost::{BlendShare, Patience};
use crate::data::Sample;
use crate::error::Result;
use crate::model::{Ensemble, StopReason};
use crate::params::{Auto, Params};
use recipes::{affordable_rows, recipes};
use trials::{BinnedFold, TRIAL_TIME, TriedRecipe};

/// Small data gets more folds, until this many rows have been held out
const ENOUGH_HELD_OUT_ROWS: f64 = 1000.0;
/// or there are this many folds.
const MAX_FOLDS: usize = 5;
/// Data that is too large for a second fit chooses its recipe on this fraction of the affordable rows,
const SAMPLED_SHARE: usize = 4;
/// unless those are fewer than this, and so too unlike the whole. It then gets the greedy recipe.
const MIN_SAMPLED_ROWS: usize = 1 << 15;
/// The last fit has more rows than a trial, and so supports this many times the rounds.
const REFIT_ROUNDS: f64 = 1.15;
/// After this share of `max_time`, too little is left for the last fit.
const LATEST_REFIT_TIME: f64 = 0.5;

impl Trainer<'_> {
    /// `given` is the caller's validation rows, which serve in place of folds.
    pub(super) fn fit_automatically(
        &self,
        all: &Sample,
        given: Option<&Sample>,
    ) -> Result<Ensemble> {
        let mut recipes = recipes(self.params, all, self.classes.len());
        if self.options.loss.is_some() {
            // The caller's loss is known only along the path of one fit, so it cannot compare blends.
            recipes.truncate(1);
        }
        let mut ensemble = if all.n_global_rows() <= affordable_rows(all, self.classes.len()) {
            self.try_and_refit(all, given, &recipes)?
        } else {
            let best = if recipes.len() > 1 { self.best_recipe_on_a_sample(all)? } else { 0 };
            self.with_params(&recipes[best]).fit_single(all, given, Stopping::AUTOMATIC)?
        };
        ensemble.record.params = self.params.to_json();
        Ok(ensemble)
    }

    fn try_and_refit(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        recipes: &[Params],
    ) -> Result<Ensemble> {
        let schema = self.schema(all)?;
        let bins = self.bin(all, &schema, recipes)?;
        let validation = bin_validation(&bins, given)?;
        let folds = if given.is_none() { self.trial_folds(all) } else { Vec::new() };
        let binned: Vec<_> =
            folds.iter().map(|fold| BinnedFold::new(&bins, fold)).collect::<Result<_>>()?;
        let pairs: Vec<_> = match &validation {
            Some(validation) => vec![(&bins, validation)],
            None => binned.iter().map(|fold| (&fold.train, &fold.held_out)).collect(),
        };

        let tried = self.try_recipes(recipes, &pairs, TRIAL_TIME)?;
        let finished: Vec<_> = tried.iter().filter(|tried| tried.is_finished()).collect();
        let time_limit = if finished.is_empty() { TRIAL_TIME } else { LATEST_REFIT_TIME };
        let is_late = self.is_past(all, time_limit);
        if !is_late && !finished.is_empty() {
            let held_out: Vec<_> = pairs.iter().map(|(_, rows)| rows.reader.sample).collect();
            let weights = self.blend_weights(&held_out, &finished)?;
            return self.refit(&bins, validation.as_ref(), &finished, &weights);
        }
        let first = tried.into_iter().flat_map(|tried| tried.trials).next();
        match first {
            Some(first) if is_late && first.ensemble.n_rounds() > 0 => Ok(first.ensemble),
            _ => {
                let params = Params { early_stopping: Auto::Is(false), ..self.params.clone() };
                self.with_params(&params).fit_single(all, given, Stopping::AUTOMATIC)
            }
        }
    }

    /// The position of the recipe that does best on a sample of the rows.
    fn best_recipe_on_a_sample(&self, all: &Sample) -> Result<usize> {
        let n_classes = self.classes.len();
        let n_wanted = affordable_rows(all, n_classes) / SAMPLED_SHARE;
        if n_wanted < MIN_SAMPLED_ROWS {
            return Ok(0);
        }
        let share = n_wanted as f64 / all.n_global_rows() as f64;
        let Some(drawn) = self.hold_out(all, share, Holdout::Subsample, 0) else { return Ok(0) };
        let sample = drawn.held_out;
        let Some(fold) = self.trial_folds(&sample).pop() else { return Ok(0) };

        let recipes = recipes(self.params, &sample, n_classes);
        let schema = self.schema(&fold.train)?;
        let train = self.bin(&fold.train, &schema, &recipes)?;
        let held_out = train.bin_alike(&fold.held_out, None)?;
        let tried = self.try_recipes(&recipes, &[(&train, &held_out)], TRIAL_TIME / 2.0)?;
        let losses = (tried.iter().enumerate())
            .filter(|(_, tried)| tried.is_finished())
            .filter_map(|(at, tried)| Some((at, tried.trials[0].scale_free_loss?)));
        Ok(losses.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at))
    }

    fn trial_folds<'b>(&self, all: &Sample<'b>) -> Vec<Fold<'b>> {
        let share = self.validation_share(all);
        let enough = ENOUGH_HELD_OUT_ROWS / share / all.n_global_rows() as f64;
        let n_folds = (enough.min(1.0 / share).round() as usize).clamp(1, MAX_FOLDS);
        let constant_targets = all.constant_targets();
        (0..n_folds)
            .filter_map(|number| self.hold_out(all, share, Holdout::Validation, number))
            // A fold that holds out all of a target's variation has nothing to learn from.
            .filter(|fold| fold.train.constant_targets() == constant_targets)
            .collect()
    }

    /// Fits the recipes that have any weight on all rows, as one blend.
    fn refit(
        &self,
        bins: &BinnedData,
        validation: Option<&BinnedMatrix>,
        tried: &[&TriedRecipe],
        weights: &[f64],
    ) -> Result<Ensemble> {
        let mut blend = Vec::new();
        let mut descriptions = Vec::new();
        for (tried, &weight) in tried.iter().zip(weights) {
            let mut curve = tried.mean_curve();
            // With the caller's validation rows, the trials were on all rows already.
            let factor = if validation.is_some() { 1.0 } else { REFIT_ROUNDS };
            let n_rounds = (curve.len() as f64 * factor).round() as usize;
            let settings = self.settings(tried.recipe, bins.schema(), bins.sample())?;
            descriptions.push(describe_recipe(&settings, weight, n_rounds, curve.last().copied()));
            if validation.is_some() {
                curve.clear();
            }
            if weight > 0.0 {
                blend.push((tried.recipe.clone(), BlendShare { weight, n_rounds, curve }));
            }
        }
        let n_rounds = blend.iter().map(|(_, share)| share.n_rounds).sum();
        let rules = self.stop_rules(bins.sample(), n_rounds);
        let patience = Some(Patience::ENDLESS);
        let mut ensemble =
            self.run(Run { train: bins, validation, patience, rules, blend: &blend })?.ensemble;
        if ensemble.record.stop_reason == StopReason::NEstimators {
            // The number of rounds came from the trials, so their reason is the real one.
            ensemble.record.stop_reason = tried[0].trials[0].ensemble.record.stop_reason;
        }
        ensemble.record.recipes = serde_json::json!(descriptions).to_string();
        Ok(ensemble)
    }
}
