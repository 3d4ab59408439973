//! Gradient boosting's default: try a few recipes on held-out rows, and fit their best blend on all rows.
//!
//! A *recipe* is a set of parameters. The rows are binned once, and the folds, the trials and the
//! last fit all share those bins. Each fold is first searched for [derived features](super::derive).

mod blend_weights;
mod by_features;
mod effort;
mod recipes;
mod trials;

use super::curves::{TrialCurves, mean};
use super::derive::schema_with;
use super::folds::fold_pairs;
use super::refit::{TRIAL_TIME, mean_rounds, rounds_for_all_rows};
use super::run::{Member, Run, bin_validation, describe_recipe, last_validation_loss};
use super::scored::ScoredRows;
use super::single::Stopping;
use super::{FitOptions, Trainer};
use crate::binning::BinnedData;
use crate::boost::{BlendShare, Patience};
use crate::data::Sample;
use crate::error::Result;
use crate::model::{Ensemble, StopReason};
use crate::params::{Auto, Params};
use by_features::ByFeatures;
use effort::{Effort, Size};
use recipes::{Recipe, RecipeKind, Recipes, recipes};
use trials::{BinnedFold, TrialTime, TriedRecipe};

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
        let size = Size::of(all, self.params, self.n_classes);
        let effort = size.effort(self.validation_share(all));
        let stopping =
            Stopping { max_rounds: size.max_rounds(), tolerance: TOLERANCE, may_refit: true };
        let mut recipes = recipes(self.params, all, &size, self.n_classes);
        if self.options.loss.is_some() {
            // The caller's loss is known only along the path of one fit, so it cannot compare blends.
            recipes.plain.truncate(1);
        }
        let mut ensemble = if recipes.plain.len().min(effort.n_recipes) > 1 {
            recipes.plain.truncate(effort.n_recipes);
            recipes.with_promising.truncate(effort.n_recipes_with_promising);
            self.try_and_refit(all, given, &recipes, effort.n_folds, stopping)?
        } else {
            self.fit_one_recipe(all, given, &recipes.plain, &effort, stopping)?
        };
        ensemble.record.params = self.params.to_json();
        Ok(ensemble)
    }

    /// Fits the best of the recipes, if the effort allows a choice, and otherwise the first.
    fn fit_one_recipe(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        recipes: &[Recipe],
        effort: &Effort,
        stopping: Stopping,
    ) -> Result<Ensemble> {
        let best = match effort.share_to_choose_on {
            Some(share) if recipes.len() > 1 => self.best_on_a_subsample(all, share, stopping)?,
            _ => None,
        };
        let chosen = recipes.iter().find(|recipe| Some(recipe.kind) == best).unwrap_or(&recipes[0]);
        if effort.n_folds == 0 || given.is_some() {
            Ok(self.with_params(&chosen.params).fit_single(all, given, stopping)?.ensemble)
        } else {
            let recipes = Recipes { plain: vec![chosen.clone()], with_promising: Vec::new() };
            self.try_and_refit(all, given, &recipes, effort.n_folds, stopping)
        }
    }

    fn try_and_refit(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        recipes: &Recipes,
        n_folds: usize,
        stopping: Stopping,
    ) -> Result<Ensemble> {
        let schema = self.schema(all)?;
        let folds =
            if given.is_none() { self.trial_folds(all, &schema, n_folds)? } else { Vec::new() };
        // A trial's own model could stand in for the last fit, unless it lacks rows that must be learned.
        let must_refit = folds.iter().any(|fold| fold.needs_refit);
        let folds = fold_pairs(all, given, &folds);
        let found = if recipes.with_promising.iter().any(|recipe| recipe.uses_promising) {
            self.search_folds(&folds, &schema)?
        } else {
            self.search_and_confirm(&folds, &schema)?
        };
        let schemas = ByFeatures::schemas(&found.merged, &schema, all)?;
        let recipes = if schemas.wide.is_some() { &recipes.with_promising } else { &recipes.plain };
        let narrow = self.bin(all, &schemas.narrow, recipes.iter().map(|recipe| &recipe.params))?;

        let time =
            TrialTime { first: if must_refit { TRIAL_TIME } else { 1.0 }, others: TRIAL_TIME };
        let tried = self.bin_and_try(&narrow, &folds, &found.by_fold, recipes, stopping, time)?;
        let mut finished: Vec<_> = tried.iter().filter(|tried| tried.is_finished()).collect();
        if finished.is_empty() && must_refit {
            finished.extend(tried.first().filter(|tried| tried.has_learned()));
        }
        let time_limit = if finished.is_empty() { TRIAL_TIME } else { LATEST_REFIT_TIME };
        let is_late = !must_refit && self.is_past(all, time_limit);
        if !is_late && !finished.is_empty() {
            let held_out: Vec<_> = folds.iter().map(|&(_, held_out)| held_out).collect();
            let weights = self.blend_weights(&held_out, &finished)?;
            let wide = schemas.wide.as_ref().map(|schema| self.bin_like(&narrow, all, schema));
            let bins = ByFeatures { narrow, wide: wide.transpose()? };
            let mut ensemble = self.refit(&bins, given, &finished, &weights)?;
            let scored = (0..finished[0].trials.len()).map(|fold| {
                let trials = finished.iter().map(|tried| &tried.trials[fold]);
                ScoredRows::blended(held_out[fold], weights.iter().copied().zip(trials))
            });
            self.learn_spread(&mut ensemble, scored);
            return Ok(ensemble);
        }
        let first = tried.into_iter().flat_map(|tried| tried.trials).next();
        match first {
            Some(mut first) if is_late && first.ensemble.n_rounds() > 0 => {
                let scored = ScoredRows::of_run(folds[0].1, &first);
                self.learn_spread(&mut first.ensemble, std::iter::once(scored));
                Ok(first.ensemble)
            }
            _ => {
                let params = Params { early_stopping: Auto::Is(false), ..self.params.clone() };
                let trainer = self.with_params(&params).with_derived(&found.merged.confirmed);
                Ok(trainer.fit_single(all, given, stopping)?.ensemble)
            }
        }
    }

    /// The kind of recipe that does best on this share of the rows, if they suffice to tell.
    fn best_on_a_subsample(
        &self,
        all: &Sample,
        share: f64,
        stopping: Stopping,
    ) -> Result<Option<RecipeKind>> {
        let Some(sample) = self.subsample(all, share)? else { return Ok(None) };
        let schema = self.schema(&sample)?;
        // The caller's folds are for all rows, so the sample gets one of its own.
        let params = Params { cv: Auto::Auto, ..self.params.clone() };
        let options = FitOptions { splits: &[], ..self.options };
        let trainer = Trainer { options, ..self.with_params(&params) };
        let Some(fold) = trainer.trial_folds(&sample, &schema, 1)?.pop() else { return Ok(None) };

        let n_classes = self.n_classes;
        let size = Size::of(&sample, self.params, n_classes);
        let recipes = recipes(self.params, &sample, &size, n_classes).plain;
        let found = self.search_and_confirm(&[(&fold.train, &fold.held_out)], &schema)?;
        let schema = schema_with(&schema, &found.merged.confirmed, &fold.train)?;
        let train = self.bin(&fold.train, &schema, recipes.iter().map(|recipe| &recipe.params))?;
        let held_out = train.bin_alike(&fold.held_out, None)?;
        let fold = ByFeatures { narrow: BinnedFold { train, held_out }, wide: None };
        let time = TrialTime { first: TRIAL_TIME / 2.0, others: TRIAL_TIME / 2.0 };
        let tried = self.try_recipes(&recipes, &[fold], stopping, time)?;
        let losses = (tried.iter().filter(|tried| tried.is_finished())).filter_map(|tried| {
            Some((tried.recipe.kind, *tried.trials[0].scale_free_losses.last()?))
        });
        Ok(losses.min_by(|a, b| a.1.total_cmp(&b.1)).map(|(kind, _)| kind))
    }

    /// Fits the recipes that have any weight on all rows, as one blend.
    fn refit(
        &self,
        bins: &ByFeatures<BinnedData>,
        given: Option<&Sample>,
        tried: &[&TriedRecipe],
        weights: &[f64],
    ) -> Result<Ensemble> {
        let mut blend = Vec::new();
        let mut descriptions = Vec::new();
        let mut weighted_trials = Vec::new();
        for (tried, &weight) in tried.iter().zip(weights) {
            // With the caller's validation rows, the trials were on all rows already.
            let n_rounds = mean_rounds(&tried.trials);
            let n_rounds = if given.is_some() { n_rounds } else { rounds_for_all_rows(n_rounds) };
            let bins = bins.of(tried.recipe);
            let settings = self.settings(&tried.recipe.params, bins.schema(), bins.sample())?;
            let losses: Option<Vec<_>> =
                tried.trials.iter().map(|trial| last_validation_loss(&trial.ensemble)).collect();
            let loss = losses.as_deref().map(mean);
            descriptions.push(describe_recipe(&settings, weight, n_rounds, loss));
            if weight > 0.0 {
                let share = BlendShare { weight, n_rounds };
                blend.push(Member { params: &tried.recipe.params, bins, share });
                weighted_trials.push((weight, &tried.trials[..]));
            }
        }
        let n_rounds = blend.iter().map(|member| member.share.n_rounds).sum();
        let widest = blend.iter().map(|member| member.bins).max_by_key(|bins| bins.inputs().len());
        let bins = widest.expect("some recipe has a weight");
        debug_assert!(blend.iter().all(|member| bins.starts_with(member.bins)));
        let validation = bin_validation(bins, given)?;
        let validation = validation.as_ref();
        let rules = self.stop_rules(bins.sample(), n_rounds);
        let patience = Some(Patience::ENDLESS);
        let curves = given.is_none().then(|| TrialCurves::new(&weighted_trials, n_rounds));
        let trainer = Trainer { estimates: curves.as_ref().map(|curves| &curves.means), ..*self };
        let mut ensemble =
            trainer.run(Run { train: bins, validation, patience, rules, blend: &blend })?.ensemble;
        if let Some(curves) = curves {
            curves.complete(&mut ensemble.record);
        }
        if ensemble.record.stop_reason == StopReason::NEstimators {
            // The number of rounds came from the trials, so their reason is the real one.
            ensemble.record.stop_reason = tried[0].trials[0].ensemble.record.stop_reason;
        }
        ensemble.record.recipes = serde_json::json!(descriptions).to_string();
        Ok(ensemble)
    }
}
