//! Gradient boosting's default: try each recipe on held-out rows, and fit the best blend on all rows.

use super::Trainer;
use super::recipes::{affordable_rows, recipes};
use super::run::{Run, describe};
use crate::boost::Portion;
use crate::boost::{Callback, Patience, Progress, Settings, StopRules, Stopping};
use crate::data::Sample;
use crate::error::Result;
use crate::model::Scores;
use crate::model::{Combine, Ensemble, StopReason};
use crate::numeric::math::{exp, ln};
use crate::parallel;
use crate::params::{Auto, Params};
use std::time::Instant;

/// Folds are added until this many rows have been held out, or there are this many.
const ENOUGH_HELD: (f64, usize) = (1000.0, 5);
/// Data so wide that it affords a smaller sample gets the greedy recipe, which alone keeps sparse input sparse.
const FEWEST_SAMPLED: usize = 1 << 15;
/// All rows support this many times the rounds that the trials' rows do.
const MORE_ROUNDS: f64 = 1.15;
/// Weights are whole numbers of this many parts.
const PARTS: usize = 6;
/// Uneven weights must win back about this many held-out rows' worth of loss.
const EVENNESS: f64 = 15.0;
/// The share of `max_time` in which trials run, and that after which none would be left for the last fit.
const TRIAL_TIME: f64 = 0.4;
const REFIT_TIME: f64 = 0.5;

/// Rows to train on, and rows to judge by.
type Fold<'a> = [&'a Sample<'a>; 2];

/// How a recipe did on one fold.
struct Trial {
    ensemble: Ensemble,
    scores: Vec<f64>,
}

impl Trial {
    fn is_whole(&self) -> bool {
        self.ensemble.n_rounds() > 0 && self.ensemble.record.stop_reason != StopReason::MaxTime
    }
}

/// A recipe, and its trial on every fold.
type Tried<'a> = (&'a Params, Vec<&'a Trial>);

impl Trainer<'_> {
    pub(super) fn fit_by_trials(&self, all: &Sample, given: Option<&Sample>) -> Result<Ensemble> {
        let mut recipes = recipes(self.params, all, self.classes.len());
        // The caller's loss is known only along a path, so it cannot judge between blends.
        recipes.truncate(if self.options.loss.is_some() { 1 } else { recipes.len() });
        let mut ensemble = if all.n_global_rows() <= affordable_rows(all, self.classes.len()) {
            self.try_and_refit(all, given, &recipes)?
        } else {
            let best = if recipes.len() > 1 { self.best_on_some_rows(all)? } else { 0 };
            Trainer { params: &recipes[best], ..*self }.fit_once(all, given, Stopping::THRIFTY)?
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
        let splits = if given.is_none() { self.folds(all) } else { Vec::new() };
        let folds: Vec<Fold> =
            splits.iter().map(<[_; 2]>::each_ref).chain(given.map(|given| [all, given])).collect();
        let jobs = recipes.iter().flat_map(|recipe| folds.iter().map(move |fold| (recipe, fold)));
        let mut trials = parallel::try_map_if(
            all.allreduce().is_single_worker(),
            jobs.enumerate(),
            |(at, (recipe, fold))| self.trial(recipe, fold, if at == 0 { 1.0 } else { TRIAL_TIME }),
        )?;
        let tried: Vec<Tried> = (recipes.iter().zip(trials.chunks(folds.len().max(1))))
            .filter(|(_, trials)| {
                trials.iter().all(|trial| trial.as_ref().is_some_and(Trial::is_whole))
            })
            .map(|(recipe, trials)| (recipe, trials.iter().flatten().collect()))
            .collect();
        let is_late = self.is_past(all, if tried.is_empty() { TRIAL_TIME } else { REFIT_TIME });
        if !is_late && !tried.is_empty() {
            return self.refit(all, given, &tried, &self.weights(&folds, &tried)?);
        }
        match trials.drain(..).flatten().next() {
            Some(first) if is_late && first.ensemble.n_rounds() > 0 => Ok(first.ensemble),
            _ => {
                let params = Params { early_stopping: Auto::Is(false), ..self.params.clone() };
                Trainer { params: &params, ..*self }.fit_once(all, given, Stopping::THRIFTY)
            }
        }
    }

    /// The position of the recipe that does best on an even sample of many rows.
    fn best_on_some_rows(&self, all: &Sample) -> Result<usize> {
        let n_classes = self.classes.len();
        let wanted = affordable_rows(all, n_classes) / 4;
        let some = (wanted >= FEWEST_SAMPLED)
            .then(|| self.split_off(all, wanted as f64 / all.n_global_rows() as f64, (1, 0)));
        let Some(some) = some.flatten().map(|[_, some]| some) else { return Ok(0) };
        let Some(fold) = self.folds(&some).pop() else { return Ok(0) };
        let trials = parallel::try_map_if(
            all.allreduce().is_single_worker(),
            recipes(self.params, &some, n_classes),
            |recipe| self.trial(&recipe, &fold.each_ref(), TRIAL_TIME / 2.0),
        )?;
        let loss = |trial: &Option<Trial>| {
            mean_curve(&[trial.as_ref().filter(|trial| trial.is_whole())?]).pop()
        };
        let losses = trials.iter().enumerate().filter_map(|(at, trial)| Some((at, loss(trial)?)));
        Ok(losses.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at))
    }

    /// A fold that holds out all of a target's variation has nothing to tell.
    fn folds<'b>(&self, all: &Sample<'b>) -> Vec<[Sample<'b>; 2]> {
        let (share, constant) = (self.held_share(all), all.constant_targets());
        let wanted =
            (ENOUGH_HELD.0 / share / all.n_global_rows() as f64).min(1.0 / share).round() as usize;
        let folds = (0..wanted.clamp(1, ENOUGH_HELD.1))
            .filter_map(|fold| self.split_off(all, share, (0, fold)));
        folds.filter(|[train, _]| train.constant_targets() == constant).collect()
    }

    fn refit(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        tried: &[Tried],
        weights: &[f64],
    ) -> Result<Ensemble> {
        let (mut blend, mut described) = (Vec::new(), Vec::new());
        for ((recipe, trials), &weight) in tried.iter().zip(weights) {
            let curve = mean_curve(trials);
            let n_rounds = (curve.len() as f64 * if given.is_some() { 1.0 } else { MORE_ROUNDS })
                .round() as usize;
            let settings =
                Settings::new(recipe, &trials[0].ensemble.schema, all, self.classes.len())?;
            described.push(describe(&settings, weight, n_rounds, curve.last().copied()));
            let portion = Portion {
                weight,
                n_rounds,
                curve: if given.is_some() { Vec::new() } else { curve },
            };
            blend.extend((weight > 0.0).then(|| ((*recipe).clone(), portion)));
        }
        let schedule = StopRules {
            n_rounds: Some(blend.iter().map(|member| member.1.n_rounds).sum()),
            deadline: self.deadline(1.0),
            callback: self.options.callback,
            ..StopRules::default()
        };
        let (mut ensemble, _) = self.run(Run {
            train: all,
            validation: given,
            patience: Some(Patience::ENDLESS),
            schedule,
            blend: &blend,
        })?;
        if ensemble.record.stop_reason == StopReason::NEstimators {
            ensemble.record.stop_reason = tried[0].1[0].ensemble.record.stop_reason;
        }
        ensemble.record.recipes = serde_json::json!(described).to_string();
        Ok(ensemble)
    }

    fn is_past(&self, sample: &Sample, share: f64) -> bool {
        self.deadline(share)
            .is_some_and(|deadline| sample.allreduce().any(Instant::now() >= deadline))
    }

    /// `None` if this share of `max_time`, being less than all, is over already.
    fn trial(&self, recipe: &Params, &[train, held]: &Fold, time: f64) -> Result<Option<Trial>> {
        if time < 1.0 && self.is_past(train, time) {
            return Ok(None);
        }
        let bar = self.options.callback.filter(|_| !self.options.callback_pause.is_zero());
        let keep_alive = bar.map(|bar| move |progress| bar(Progress { round: 0, ..progress }));
        let schedule = StopRules {
            most_rounds: Stopping::THRIFTY.most_rounds,
            deadline: self.deadline(time),
            callback: keep_alive.as_ref().map(|call| call as Callback),
            n_rounds: None,
        };
        let patience = Some(self.patience(Stopping::THRIFTY));
        let run = Run { train, validation: Some(held), patience, schedule, blend: &[] };
        let (ensemble, scores) = Trainer { params: recipe, ..*self }
            .run(run)
            .map_err(|error| Self::with_rounds(error, None))?;
        Ok(Some(Trial { ensemble, scores }))
    }

    /// The weights of the recipes that do best on the held-out rows, drawn towards even ones.
    fn weights(&self, folds: &[Fold], by_recipe: &[Tried]) -> Result<Vec<f64>> {
        let parts_of = |code: usize| {
            (0..by_recipe.len() as u32).map(move |at| code / (PARTS + 1).pow(at) % (PARTS + 1))
        };
        let blends: Vec<Vec<f64>> = (0..(PARTS + 1).pow(by_recipe.len() as u32))
            .filter(|&code| parts_of(code).sum::<usize>() == PARTS)
            .map(|code| parts_of(code).map(|parts| parts as f64 / PARTS as f64).collect())
            .collect();
        let mut losses = vec![0.0; blends.len()];
        for (fold, [_, held]) in folds.iter().enumerate() {
            let base = &by_recipe[0].1[fold].ensemble.base;
            let (mut loss, mut scores) = (
                self.loss(held)?,
                Scores::new(base, Combine::Sum, held.n_local_rows(), held.offset.as_deref()),
            );
            loss(&scores)?;
            for (weights, total) in blends.iter().zip(&mut losses) {
                scores.mix(
                    weights
                        .iter()
                        .zip(by_recipe)
                        .map(|(&weight, (_, trials))| (weight, &trials[fold].scores[..])),
                );
                *total += loss(&scores)?;
            }
        }
        let n_held: usize = folds.iter().map(|[_, held]| held.n_global_rows()).sum();
        let cost = |(weights, loss): &(Vec<f64>, f64)| {
            loss * (1.0
                + EVENNESS / n_held as f64
                    * weights.iter().map(|weight| weight * weight).sum::<f64>())
        };
        Ok(blends
            .into_iter()
            .zip(losses)
            .min_by(|a, b| cost(a).total_cmp(&cost(b)))
            .expect("there is a blend")
            .0)
    }
}

/// The folds' mean loss, over the geometric mean of their rounds. A fold without a hard row can
/// improve for ever, and must not outweigh the others.
fn mean_curve(trials: &[&Trial]) -> Vec<f64> {
    let curves = trials.iter().map(|trial| &trial.ensemble.record.history["validation_loss"]);
    let mean_log =
        curves.clone().map(|curve| ln(curve.len() as f64)).sum::<f64>() / trials.len() as f64;
    let length = exp(mean_log).round() as usize;
    let mean_after = |round: usize| {
        curves.clone().map(|curve| curve[(round * curve.len()).div_ceil(length) - 1]).sum::<f64>()
            / trials.len() as f64
    };
    (1..=length).map(mean_after).collect()
}
