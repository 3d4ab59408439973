//! Gradient boosting's default: try each recipe on held-out rows, and fit the best blend on all rows.

use super::recipes::{is_affordable, recipes};
use super::run::{Run, describe};
use super::{FitOptions, Trainer};
use crate::boost::{Patience, Plan, Schedule};
use crate::data::Sample;
use crate::error::Result;
use crate::gradient::Portion;
use crate::model::{Combine, Ensemble, StopReason};
use crate::params::Params;
use crate::predict::Scores;
use crate::threads;
use std::time::Instant;

/// Folds are added until this many rows have been held out, or there are this many.
const ENOUGH_HELD: (f64, usize) = (1000.0, 5);
const MOST_ROUNDS: usize = 2000;
/// A trial goes on only for improvements of this share of its score.
const LEAST_GAIN: f64 = 3e-4;
/// All rows support this many times the rounds that the trials' rows do.
const MORE_ROUNDS: f64 = 1.15;
/// Weights are whole numbers of this many parts.
const PARTS: usize = 6;
/// Uneven weights must win back about this many held-out rows' worth of loss.
const EVENNESS: f64 = 3.0;
/// The share of `max_time` after which there would be none for the last fit.
const TRIAL_TIME: f64 = 0.4;

/// Rows to train on, and rows to judge by.
type Fold<'a> = [&'a Sample<'a>; 2];

/// How a recipe did on one fold.
struct Trial {
    ensemble: Ensemble,
    scores: Vec<f64>,
}

impl Trainer<'_> {
    pub(super) fn fit_by_trials(&self, all: &Sample, given: Option<&Sample>) -> Result<Ensemble> {
        let (params, n_classes) = (self.params, self.classes.len());
        let mut recipes = recipes(params, all, n_classes);
        // The caller's loss is known only along a path, so it cannot judge between blends.
        recipes.truncate(if self.options.loss.is_some() { 1 } else { recipes.len() });
        let is_affordable = is_affordable(all, n_classes);
        let splits = if is_affordable && given.is_none() { self.folds(all) } else { Vec::new() };
        let folds: Vec<Fold> =
            splits.iter().map(<[_; 2]>::each_ref).chain(given.map(|given| [all, given])).collect();
        let mut ensemble = if is_affordable && !folds.is_empty() {
            self.blend(all, given, &recipes, &folds)?
        } else {
            Trainer { params: &recipes[0], ..*self }.fit_once(
                all,
                given,
                Some((MOST_ROUNDS, LEAST_GAIN)),
            )?
        };
        ensemble.record.params = params.to_json();
        Ok(ensemble)
    }

    fn folds<'b>(&self, all: &Sample<'b>) -> Vec<[Sample<'b>; 2]> {
        let share = self.held_share(all);
        let wanted =
            (ENOUGH_HELD.0 / share / all.n_rows() as f64).min(1.0 / share).round() as usize;
        (0..wanted.clamp(1, ENOUGH_HELD.1))
            .filter_map(|fold| self.split_off(all, share, (0, fold)))
            .collect()
    }

    fn blend(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        recipes: &[Params],
        folds: &[Fold],
    ) -> Result<Ensemble> {
        let jobs = recipes.iter().flat_map(|recipe| folds.iter().map(move |fold| (recipe, fold)));
        let mut trials = threads::try_map_if(
            all.collective().is_alone(),
            jobs.enumerate(),
            |(at, (recipe, fold))| self.trial(recipe, fold, if at == 0 { 1.0 } else { TRIAL_TIME }),
        )?;
        let is_whole = |trial: &Trial| {
            trial.ensemble.n_rounds() > 0
                && trial.ensemble.record.stop_reason != StopReason::MaxTime
        };
        let finished: Vec<_> = (recipes.iter().zip(trials.chunks(folds.len())))
            .filter_map(|(recipe, trials)| {
                Some((
                    recipe,
                    trials
                        .iter()
                        .map(|trial| trial.as_ref().filter(|trial| is_whole(trial)))
                        .collect::<Option<Vec<_>>>()?,
                ))
            })
            .collect();
        if finished.is_empty()
            || trials[0].as_ref().is_some_and(|first| !is_whole(first))
            || self.is_past(all, 1.25 * TRIAL_TIME)
        {
            return Ok(trials.swap_remove(0).expect("the first trial always runs").ensemble);
        }

        let weights =
            self.weights(folds, &finished.iter().map(|entry| &entry.1[..]).collect::<Vec<_>>())?;
        let (mut blend, mut described) = (Vec::new(), Vec::new());
        for ((recipe, trials), weight) in finished.iter().zip(weights) {
            let curve = mean_curve(trials);
            let n_rounds = (curve.len() as f64 * if given.is_some() { 1.0 } else { MORE_ROUNDS })
                .round() as usize;
            let plan = Plan::new(recipe, &trials[0].ensemble.schema, all, self.classes.len())?;
            described.push(describe(&plan, weight, n_rounds, curve.last().copied()));
            let portion = Portion {
                weight,
                n_rounds,
                curve: if given.is_some() { Vec::new() } else { curve },
            };
            blend.extend((weight > 0.0).then(|| ((*recipe).clone(), portion)));
        }
        let schedule = Schedule {
            n_rounds: Some(blend.iter().map(|member| member.1.n_rounds).sum()),
            deadline: self.deadline(1.0),
            callback: self.options.callback,
            ..Schedule::default()
        };
        let patience = Some(Patience { rounds: usize::MAX, share: 0.0 });
        let (mut ensemble, _) =
            self.run(Run { train: all, validation: given, patience, schedule, blend: &blend })?;
        if ensemble.record.stop_reason == StopReason::NEstimators {
            ensemble.record.stop_reason = finished[0].1[0].ensemble.record.stop_reason;
        }
        ensemble.record.recipes = serde_json::json!(described).to_string();
        Ok(ensemble)
    }

    fn is_past(&self, sample: &Sample, share: f64) -> bool {
        self.deadline(share)
            .is_some_and(|deadline| sample.collective().any(Instant::now() >= deadline))
    }

    /// `None` if this share of `max_time`, being less than all, is over already.
    fn trial(&self, recipe: &Params, &[train, held]: &Fold, time: f64) -> Result<Option<Trial>> {
        if time < 1.0 && self.is_past(train, time) {
            return Ok(None);
        }
        let options = FitOptions { callback: None, ..self.options };
        let schedule = Schedule {
            most_rounds: MOST_ROUNDS,
            deadline: self.deadline(time),
            ..Schedule::default()
        };
        let patience = Some(self.patience(LEAST_GAIN));
        let run = Run { train, validation: Some(held), patience, schedule, blend: &[] };
        let (ensemble, scores) = Trainer { params: recipe, options, ..*self }
            .run(run)
            .map_err(|error| self.keeping(error, None))?;
        Ok(Some(Trial { ensemble, scores }))
    }

    /// The weights of the recipes that do best on the held-out rows, drawn towards even ones.
    fn weights(&self, folds: &[Fold], by_recipe: &[&[&Trial]]) -> Result<Vec<f64>> {
        let parts_of = |code: usize| {
            (0..by_recipe.len() as u32).map(move |at| code / (PARTS + 1).pow(at) % (PARTS + 1))
        };
        let blends: Vec<Vec<f64>> = (0..(PARTS + 1).pow(by_recipe.len() as u32))
            .filter(|&code| parts_of(code).sum::<usize>() == PARTS)
            .map(|code| parts_of(code).map(|parts| parts as f64 / PARTS as f64).collect())
            .collect();
        let mut losses = vec![0.0; blends.len()];
        for (fold, [_, held]) in folds.iter().enumerate() {
            let base = &by_recipe[0][fold].ensemble.base;
            let (mut loss, mut scores) = (
                self.loss(held)?,
                Scores::new(base, Combine::Sum, held.len(), held.offset.as_deref()),
            );
            loss(&scores)?;
            for (weights, total) in blends.iter().zip(&mut losses) {
                scores.mix(
                    weights
                        .iter()
                        .zip(by_recipe)
                        .map(|(&weight, trials)| (weight, &trials[fold].scores[..])),
                );
                *total += loss(&scores)?;
            }
        }
        let n_held: usize = folds.iter().map(|[_, held]| held.n_rows()).sum();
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

/// The folds' mean loss, over their mean number of rounds.
fn mean_curve(trials: &[&Trial]) -> Vec<f64> {
    let curves = trials.iter().map(|trial| &trial.ensemble.record.history["validation_loss"]);
    let length = curves.clone().map(Vec::len).sum::<usize>().div_ceil(trials.len());
    let mean_after = |round: usize| {
        curves.clone().map(|curve| curve[(round * curve.len()).div_ceil(length) - 1]).sum::<f64>()
            / trials.len() as f64
    };
    (1..=length).map(mean_after).collect()
}
