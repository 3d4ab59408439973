//! Gradient boosting's default: try a few recipes on held-out rows, and fit their best blend on all rows.
//!
//! A *recipe* is a set of parameters. The rows are binned once, and the folds, the trials and the
//! last fit all share those bins.

mod blend_weights;
mod effort;
mod recipes;
mod trials;

use super::refit::{TRIAL_TIME, mean_curve, rounds_for_all_rows};
use super::run::{Run, bin_validation, describe_recipe};
use super::single::Stopping;
use super::{FitOptions, Trainer};
use crate::binning::{BinnedData, BinnedMatrix};
use crate::boost::{BlendShare, Patience};
use crate::data::Sample;
use crate::error::Result;
use crate::model::{Ensemble, StopReason};
use crate::params::{Auto, Params};
use effort::Size;
use recipes::recipes;
use trials::{BinnedFold, TriedRecipe};

/// A trial must improve by this share to go on, which keeps the default's time practical.
const TOLERANCE: f64 = 3e-4;
/// After this share of `max_time`, too little is left for the last fit.
const LATEST_REFIT_TIME: f64 = 0.5;

impl Trainer<'_> {
    /// `given` is the caller's validation rows, which serve in place of folds.
    pub(super) fn fit_automatically(
        &self,
        all: &Sample,
        given: Option<&Sample>,
    ) -> Result<Ensemble> {
        let size = Size::of(all, self.params, self.classes.len());
        let effort = size.effort(self.validation_share(all));
        let stopping =
            Stopping { max_rounds: size.max_rounds(), tolerance: TOLERANCE, may_refit: true };
        let mut recipes = recipes(self.params, all, &size, self.classes.len());
        if self.options.loss.is_some() {
            // The caller's loss is known only along the path of one fit, so it cannot compare blends.
            recipes.truncate(1);
        }
        if let Some(share) = effort.share_to_choose_on.filter(|_| recipes.len() > 1) {
            recipes.swap(0, self.best_recipe_on_a_sample(all, share, stopping)?);
        }
        recipes.truncate(effort.n_recipes);

        let mut ensemble = if effort.n_folds == 0 || (given.is_some() && recipes.len() == 1) {
            self.with_params(&recipes[0]).fit_single(all, given, stopping)?.ensemble
        } else {
            self.try_and_refit(all, given, &recipes, effort.n_folds, stopping)?
        };
        ensemble.record.params = self.params.to_json();
        Ok(ensemble)
    }

    fn try_and_refit(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        recipes: &[Params],
        n_folds: usize,
        stopping: Stopping,
    ) -> Result<Ensemble> {
        let schema = self.schema(all)?;
        let bins = self.bin(all, &schema, recipes)?;
        let validation = bin_validation(&bins, given)?;
        let folds =
            if given.is_none() { self.trial_folds(all, &schema, n_folds)? } else { Vec::new() };
        let binned: Vec<_> =
            folds.iter().map(|fold| BinnedFold::new(self, &bins, fold)).collect::<Result<_>>()?;
        let pairs: Vec<_> = match &validation {
            Some(validation) => vec![(&bins, validation)],
            None => binned.iter().map(|fold| (&fold.train, &fold.held_out)).collect(),
        };

        let tried = self.try_recipes(recipes, &pairs, stopping, TRIAL_TIME)?;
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
                Ok(self.with_params(&params).fit_single(all, given, stopping)?.ensemble)
            }
        }
    }

    /// The position of the recipe that does best on this share of the rows.
    fn best_recipe_on_a_sample(
        &self,
        all: &Sample,
        share: f64,
        stopping: Stopping,
    ) -> Result<usize> {
        let Some(sample) = self.subsample(all, share)? else { return Ok(0) };
        let schema = self.schema(&sample)?;
        // The caller's folds are for all rows, so the sample gets one of its own.
        let params = Params { cv: Auto::Auto, ..self.params.clone() };
        let options = FitOptions { splits: &[], ..self.options };
        let trainer = Trainer { options, ..self.with_params(&params) };
        let Some(fold) = trainer.trial_folds(&sample, &schema, 1)?.pop() else { return Ok(0) };

        let n_classes = self.classes.len();
        let size = Size::of(&sample, self.params, n_classes);
        let recipes = recipes(self.params, &sample, &size, n_classes);
        let train = self.bin(&fold.train, &schema, &recipes)?;
        let held_out = train.bin_alike(&fold.held_out, None)?;
        let tried =
            self.try_recipes(&recipes, &[(&train, &held_out)], stopping, TRIAL_TIME / 2.0)?;
        let losses = (tried.iter().enumerate())
            .filter(|(_, tried)| tried.is_finished())
            .filter_map(|(at, tried)| Some((at, tried.trials[0].scale_free_loss?)));
        Ok(losses.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at))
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
            let mut curve = mean_curve(&tried.trials);
            // With the caller's validation rows, the trials were on all rows already.
            let n_rounds =
                if validation.is_some() { curve.len() } else { rounds_for_all_rows(curve.len()) };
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
