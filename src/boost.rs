//! The one forward stagewise loop: add a round of trees, leave the earlier ones alone, and decide when to stop.

mod derivatives;
mod early_stopping;
mod gradient;
mod quantize;
mod settings;

pub use derivatives::Derivatives;
pub use early_stopping::{Evaluate, Patience, Validation};
pub use gradient::{Blend, GradientBoosting, Portion};
pub use settings::{Settings, Stopping, usual_l2};

use crate::error::{Result, ensure};
use crate::model::{Combine, Ensemble, Link, StopReason, Tree};
use crate::parallel::AllReduce;
use crate::parallel::Interrupt;
use std::time::Instant;

/// What one round adds.
#[derive(Default)]
pub struct Stage {
    pub trees: Vec<Tree>,
    pub weight: f64,
    /// Whether AdaBoost drew new weights first.
    pub restarted: bool,
    /// Entries for the history.
    pub metrics: Vec<(&'static str, f64)>,
    /// Why no round can follow, if none can. A stage without trees always has a reason.
    pub end: Option<StopReason>,
}

impl Stage {
    /// A round of a fitted ensemble.
    pub fn of(ensemble: &Ensemble, round: usize) -> Self {
        let restarted = ensemble.record.restarts.contains(&(round as u32));
        Self {
            trees: ensemble.round(round).to_vec(),
            weight: ensemble.round_weights[round],
            restarted,
            ..Self::default()
        }
    }

    pub fn none(reason: StopReason) -> Self {
        Self { end: Some(reason), ..Self::default() }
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

/// A family of boosters: its state for each row, and one round.
pub trait Stagewise {
    fn initial_model(&self) -> InitialModel;

    /// Fits the round's trees and brings the rows up to date.
    fn step(&mut self, round: usize) -> Result<Stage>;

    /// Brings the rows up to date with a stage of an earlier fit, just as `step` did then.
    fn replay(&mut self, round: usize, stage: Stage) -> Result<Stage>;

    fn train_loss(&self) -> f64;
}

/// The state of a fit after a round.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// The rounds done so far.
    pub round: usize,
    /// The rounds that are planned, unless early stopping alone decides.
    pub n_rounds: Option<usize>,
    /// The loss on the training rows.
    pub train_loss: f64,
    /// The loss on the validation rows, if there are any.
    pub validation_loss: Option<f64>,
}

/// Called after each round. It gives `true` to end the fit there.
pub type Callback<'a> = &'a (dyn Fn(Progress) -> Result<bool> + Sync);

/// When to stop, other than on the validation rows' word.
#[derive(Clone, Copy)]
pub struct StopRules<'a> {
    pub n_rounds: Option<usize>,
    /// The limit if no number is planned.
    pub most_rounds: usize,
    pub deadline: Option<Instant>,
    pub callback: Option<Callback<'a>>,
}

impl Default for StopRules<'_> {
    fn default() -> Self {
        Self {
            n_rounds: None,
            most_rounds: Stopping::THOROUGH.most_rounds,
            deadline: None,
            callback: None,
        }
    }
}

/// Adds rounds to an ensemble that has none, starting with those of an `earlier` one.
pub fn boost(
    booster: &mut dyn Stagewise,
    ensemble: &mut Ensemble,
    earlier: Option<&Ensemble>,
    mut validation: Option<&mut Validation>,
    schedule: StopRules,
    (interrupt, allreduce): (&Interrupt, AllReduce),
) -> Result<()> {
    let n_earlier = earlier.map_or(0, Ensemble::n_rounds);
    ensemble.record.history.insert("train_loss".into(), Vec::new());
    for round in 0..schedule.n_rounds.unwrap_or(schedule.most_rounds) {
        interrupt.check()?;
        let stage = match earlier.filter(|_| round < n_earlier) {
            Some(earlier) => replay(booster, earlier, round)?,
            None => booster.step(round)?,
        };
        let mut end = stage.end.filter(|_| round + 1 >= n_earlier);
        if !stage.trees.is_empty() {
            let mut metrics = vec![("train_loss", booster.train_loss())];
            ensure!(
                metrics[0].1.is_finite(),
                "the fit diverged: its loss overflows; lower learning_rate"
            );
            if let Some(validation) = validation.as_deref_mut() {
                metrics.extend(validation.add(&stage, round + 1 >= n_earlier)?);
            }
            let progress = Progress {
                round: round + 1,
                n_rounds: schedule.n_rounds,
                train_loss: metrics[0].1,
                validation_loss: (metrics.iter().chain(&stage.metrics))
                    .find_map(|&(name, figure)| (name == "validation_loss").then_some(figure)),
            };
            record(ensemble, stage, metrics);
            if round >= n_earlier {
                end =
                    end.or(schedule.reason_to_stop(progress, validation.as_deref(), allreduce)?);
            }
        }
        if let Some(reason) = end {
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

/// Replays a round, and keeps the figures that it had: the rows may be others now.
fn replay(booster: &mut dyn Stagewise, earlier: &Ensemble, round: usize) -> Result<Stage> {
    let mut stage = booster.replay(round, Stage::of(earlier, round))?;
    for (name, figure) in &mut stage.metrics {
        *figure = *earlier
            .record
            .history
            .get(*name)
            .and_then(|values| values.get(round))
            .unwrap_or(figure);
    }
    Ok(stage)
}

fn record(ensemble: &mut Ensemble, stage: Stage, losses: Vec<(&'static str, f64)>) {
    for (name, figure) in losses.into_iter().chain(stage.metrics) {
        ensemble.record.history.entry(name.into()).or_default().push(figure);
    }
    ensemble.record.restarts.extend(stage.restarted.then_some(ensemble.n_rounds() as u32));
    ensemble.trees.extend(stage.trees);
    ensemble.round_weights.push(stage.weight);
}

impl StopRules<'_> {
    fn reason_to_stop(
        &self,
        progress: Progress,
        validation: Option<&Validation>,
        allreduce: AllReduce,
    ) -> Result<Option<StopReason>> {
        Ok(
            if self
                .callback
                .map(|callback| callback(progress))
                .transpose()?
                .is_some_and(|stop| allreduce.any(stop))
            {
                Some(StopReason::Callback)
            } else if validation.is_some_and(Validation::has_stalled) {
                Some(StopReason::EarlyStopping)
            } else if Some(progress.round) != self.n_rounds
                && self.deadline.is_some_and(|deadline| allreduce.any(Instant::now() >= deadline))
            {
                Some(StopReason::MaxTime)
            } else {
                None
            },
        )
    }
}
