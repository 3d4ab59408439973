//! The one forward stagewise loop: add a round of trees, leave the earlier ones alone, and decide when to stop.

mod holdout;
mod metric;
mod plan;
mod validation;

pub use holdout::split_off;
pub use metric::error_rate;
pub use plan::{Plan, Stopping, usual_l2};
pub use validation::{Evaluate, Patience, Validation};

use crate::collective::Collective;
use crate::error::{Result, ensure};
use crate::model::{Combine, Ensemble, Link, StopReason, Tree};
use crate::threads::Interrupt;
use std::time::Instant;

/// What one round adds.
#[derive(Default)]
pub struct Stage {
    pub trees: Vec<Tree>,
    pub weight: f64,
    /// Whether AdaBoost drew new weights first.
    pub restarted: bool,
    /// Entries for the history.
    pub figures: Vec<(&'static str, f64)>,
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
pub struct Outline {
    /// The scores that trees add to.
    pub base: Vec<f64>,
    /// The scores of a model that never gets a tree.
    pub prior: Vec<f64>,
    pub combine: Combine,
    pub link: Link,
}

/// A family of boosters: its state for each row, and one round.
pub trait Round {
    fn outline(&self) -> Outline;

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
pub struct Schedule<'a> {
    pub n_rounds: Option<usize>,
    /// The limit if no number is planned.
    pub most_rounds: usize,
    pub deadline: Option<Instant>,
    pub callback: Option<Callback<'a>>,
}

impl Default for Schedule<'_> {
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
    booster: &mut dyn Round,
    ensemble: &mut Ensemble,
    earlier: Option<&Ensemble>,
    mut validation: Option<&mut Validation>,
    schedule: Schedule,
    (interrupt, collective): (&Interrupt, Collective),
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
            let mut figures = vec![("train_loss", booster.train_loss())];
            ensure!(
                figures[0].1.is_finite(),
                "the fit diverged: its loss overflows; lower learning_rate"
            );
            if let Some(validation) = validation.as_deref_mut() {
                figures.extend(validation.add(&stage, round + 1 >= n_earlier)?);
            }
            let progress = Progress {
                round: round + 1,
                n_rounds: schedule.n_rounds,
                train_loss: figures[0].1,
                validation_loss: (figures.iter().chain(&stage.figures))
                    .find_map(|&(name, figure)| (name == "validation_loss").then_some(figure)),
            };
            record(ensemble, stage, figures);
            if round >= n_earlier {
                end =
                    end.or(schedule.reason_to_stop(progress, validation.as_deref(), collective)?);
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
        ensemble.base = booster.outline().prior;
    }
    Ok(())
}

/// Replays a round, and keeps the figures that it had: the rows may be others now.
fn replay(booster: &mut dyn Round, earlier: &Ensemble, round: usize) -> Result<Stage> {
    let mut stage = booster.replay(round, Stage::of(earlier, round))?;
    for (name, figure) in &mut stage.figures {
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
    for (name, figure) in losses.into_iter().chain(stage.figures) {
        ensemble.record.history.entry(name.into()).or_default().push(figure);
    }
    ensemble.record.restarts.extend(stage.restarted.then_some(ensemble.n_rounds() as u32));
    ensemble.trees.extend(stage.trees);
    ensemble.round_weights.push(stage.weight);
}

impl Schedule<'_> {
    fn reason_to_stop(
        &self,
        progress: Progress,
        validation: Option<&Validation>,
        collective: Collective,
    ) -> Result<Option<StopReason>> {
        Ok(
            if self
                .callback
                .map(|callback| callback(progress))
                .transpose()?
                .is_some_and(|stop| collective.any(stop))
            {
                Some(StopReason::Callback)
            } else if validation.is_some_and(Validation::has_stalled) {
                Some(StopReason::EarlyStopping)
            } else if Some(progress.round) != self.n_rounds
                && self.deadline.is_some_and(|deadline| collective.any(Instant::now() >= deadline))
            {
                Some(StopReason::MaxTime)
            } else {
                None
            },
        )
    }
}
