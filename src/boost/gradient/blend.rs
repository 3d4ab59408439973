//! Several gradient boosters on the same rows as one: a weighted mean of sums of trees is a sum of trees.

use super::GradientBoosting;
use crate::boost::{InitialModel, Stage, Stagewise};
use crate::error::{Result, invalid};
use crate::loss::Loss;
use crate::model::Scores;
use crate::model::StopReason;

/// One booster's part in a blend.
#[derive(Clone)]
pub struct Portion {
    /// The portions' weights sum to 1.
    pub weight: f64,
    pub n_rounds: usize,
    /// The loss that it had on held-out rows at even steps of its way, if that is to be reported.
    pub curve: Vec<f64>,
}

struct Member<'a> {
    booster: GradientBoosting<'a>,
    portion: Portion,
    n_done: usize,
}

impl Member<'_> {
    /// How far along it will be in the middle of its next round.
    fn progress(&self) -> f64 {
        (self.n_done as f64 + 0.5) / self.portion.n_rounds as f64
    }

    fn held_out_loss(&self) -> Option<f64> {
        let Portion { curve, n_rounds, .. } = &self.portion;
        curve.get((self.n_done * curve.len()).div_ceil(*n_rounds).saturating_sub(1)).copied()
    }
}

/// Each member learns from its own residuals. They take turns, so every stage is a fair blend.
pub struct Blend<'a> {
    members: Vec<Member<'a>>,
    loss: Box<dyn Loss + 'a>,
    scores: Scores,
    train_loss: f64,
}

impl<'a> Blend<'a> {
    pub fn new(
        members: Vec<(GradientBoosting<'a>, Portion)>,
        mut loss: Box<dyn Loss + 'a>,
    ) -> Result<Self> {
        let scores = members[0].0.scores.clone();
        let train_loss = loss.evaluate(&scores)?;
        let members =
            members.into_iter().map(|(booster, portion)| Member { booster, portion, n_done: 0 });
        Ok(Self { members: members.collect(), loss, scores, train_loss })
    }
}

impl Stagewise for Blend<'_> {
    fn step(&mut self, _: usize) -> Result<Stage> {
        let (member, mut stage) = loop {
            let unfinished = self.members.iter_mut().filter(|member| member.progress() < 1.0);
            let Some(member) = unfinished.min_by(|a, b| a.progress().total_cmp(&b.progress()))
            else {
                return Ok(Stage::none(StopReason::NoWeakLearner));
            };
            let stage = member.booster.step(member.n_done)?;
            if !stage.trees.is_empty() {
                break (member, stage);
            }
            member.n_done = member.portion.n_rounds;
        };
        member.n_done += 1;
        for tree in &mut stage.trees {
            tree.values.iter_mut().for_each(|value| *value *= member.portion.weight);
            tree.splits.iter_mut().for_each(|split| split.gain *= member.portion.weight);
        }
        self.train_loss = if let [only] = &self.members[..] {
            only.booster.train_loss
        } else {
            self.scores.mix(
                self.members
                    .iter()
                    .map(|member| (member.portion.weight, &member.booster.scores.values[..])),
            );
            self.loss.evaluate(&self.scores)?
        };
        let held_out =
            self.members.iter().map(|member| Some(member.portion.weight * member.held_out_loss()?));
        stage.metrics.extend(held_out.sum::<Option<f64>>().map(|loss| ("validation_loss", loss)));
        Ok(stage)
    }

    fn replay(&mut self, _: usize, _: Stage) -> Result<Stage> {
        Err(invalid!("warm_start needs an integer n_estimators"))
    }

    fn train_loss(&self) -> f64 {
        self.train_loss
    }

    fn initial_model(&self) -> InitialModel {
        self.members[0].booster.initial_model()
    }
}
