//! A blend: the weighted mean of several gradient boosters that are fitted to the same rows.
//!
//! A weighted mean of sums of trees is itself a sum of trees, so the result is an ordinary model.

use super::GradientBoosting;
use crate::boost::{InitialModel, Stage, Stagewise, VALIDATION_LOSS};
use crate::error::{Result, invalid};
use crate::loss::Loss;
use crate::model::{Scores, StopReason};

/// One booster's part in a blend.
#[derive(Clone)]
pub struct BlendShare {
    /// The weights of all shares sum to 1.
    pub weight: f64,
    pub n_rounds: usize,
    /// Its learning curve on held-out rows, which is stretched over its `n_rounds` rounds.
    /// Empty if none is to be reported.
    pub curve: Vec<f64>,
}

struct BlendMember<'a> {
    booster: GradientBoosting<'a>,
    share: BlendShare,
    n_rounds_done: usize,
}

impl BlendMember<'_> {
    /// The share of its rounds that it will have done in the middle of its next one.
    fn progress(&self) -> f64 {
        (self.n_rounds_done as f64 + 0.5) / self.share.n_rounds as f64
    }

    /// Its learning curve's value at its current round, times its weight.
    fn weighted_held_out_loss(&self) -> Option<f64> {
        let BlendShare { weight, n_rounds, curve } = &self.share;
        let n_points_done = (self.n_rounds_done * curve.len()).div_ceil(*n_rounds);
        let loss = curve.get(n_points_done.saturating_sub(1))?;
        Some(weight * loss)
    }
}

/// Each member learns from its own residuals. The one that is furthest behind takes the next
/// round, so that the model is a fair blend wherever it is cut short.
pub struct Blend<'a> {
    members: Vec<BlendMember<'a>>,
    loss: Box<dyn Loss + 'a>,
    /// The weighted mean of the members' scores, unless there is only one member.
    scores: Option<Scores>,
    train_loss: f64,
}

impl<'a> Blend<'a> {
    pub fn new(
        members: Vec<(GradientBoosting<'a>, BlendShare)>,
        mut loss: Box<dyn Loss + 'a>,
    ) -> Result<Self> {
        let members: Vec<BlendMember> = members
            .into_iter()
            .map(|(booster, share)| BlendMember { booster, share, n_rounds_done: 0 })
            .collect();
        let first_scores = &members[0].booster.scores;
        let train_loss = loss.evaluate(first_scores)?;
        let scores = (members.len() > 1).then(|| first_scores.zeros_like());
        Ok(Self { members, loss, scores, train_loss })
    }

    /// Runs one round of the member that is furthest behind, and scales its trees by the member's
    /// weight. Gives `None` if all members have finished.
    fn step_next_member(&mut self) -> Result<Option<Stage>> {
        loop {
            let unfinished = self.members.iter_mut().filter(|member| member.progress() < 1.0);
            let Some(member) = unfinished.min_by(|a, b| a.progress().total_cmp(&b.progress()))
            else {
                return Ok(None);
            };
            let mut stage = member.booster.step(member.n_rounds_done)?;
            if stage.trees.is_empty() {
                // This member has nothing to learn.
                member.n_rounds_done = member.share.n_rounds;
                continue;
            }
            member.n_rounds_done += 1;
            for tree in &mut stage.trees {
                tree.values.iter_mut().for_each(|value| *value *= member.share.weight);
                tree.splits.iter_mut().for_each(|split| split.gain *= member.share.weight);
            }
            return Ok(Some(stage));
        }
    }

    fn evaluate(&mut self) -> Result<f64> {
        let Some(scores) = &mut self.scores else { return Ok(self.members[0].booster.train_loss) };
        let members = self.members.iter();
        let parts = members.map(|member| (member.share.weight, &member.booster.scores.values[..]));
        scores.set_weighted_sum(parts);
        self.loss.evaluate(scores)
    }
}

impl Stagewise for Blend<'_> {
    fn initial_model(&self) -> InitialModel {
        self.members[0].booster.initial_model()
    }

    fn step(&mut self, _: usize) -> Result<Stage> {
        let Some(mut stage) = self.step_next_member()? else {
            return Ok(Stage::none(StopReason::NoWeakLearner));
        };
        self.train_loss = self.evaluate()?;
        let held_out_losses = self.members.iter().map(BlendMember::weighted_held_out_loss);
        if let Some(loss) = held_out_losses.sum::<Option<f64>>() {
            stage.metrics.push((VALIDATION_LOSS, loss));
        }
        Ok(stage)
    }

    fn replay(&mut self, _: usize, _: Stage) -> Result<Stage> {
        Err(invalid!("warm_start needs an integer n_estimators"))
    }

    fn train_loss(&self) -> f64 {
        self.train_loss
    }
}
