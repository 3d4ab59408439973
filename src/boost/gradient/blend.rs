//! A blend: the weighted mean of several gradient boosters that are fitted to the same rows.
//!
//! A weighted mean of sums of trees is itself a sum of trees, so the result is an ordinary model.

use super::GradientBoosting;
use crate::boost::{InitialModel, Stage, Stagewise};
use crate::error::{Result, invalid};
use crate::loss::Loss;
use crate::memory;
use crate::model::{Scores, StopReason};
use crate::parallel;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// On small data one round has too little work for several threads. So the members run side by side,
/// and fit up to this many rounds in all before the blend needs them,
const MAX_ROUNDS_AHEAD: usize = 64;
/// or as many as give this many scores, which take 4 MiB,
const MAX_SCORES_AHEAD: usize = 1 << 19;
/// or as many as start within this time, so that callbacks and `max_time` are not held up.
const MAX_TIME_AHEAD: Duration = Duration::from_millis(20);

/// One booster's part in a blend.
#[derive(Clone, Copy)]
pub struct BlendShare {
    /// The weights of all shares sum to 1.
    pub weight: f64,
    pub n_rounds: usize,
}

struct BlendMember<'a> {
    booster: GradientBoosting<'a>,
    share: BlendShare,
    /// The rounds that the blend has taken. The booster may have fitted more.
    n_rounds_done: usize,
    /// Present if the members run side by side.
    lead: Option<Lead>,
}

/// The rounds by which a member's booster is ahead of the blend.
struct Lead {
    /// Each round, with the scores after it.
    rounds: VecDeque<(Result<Stage>, Vec<f64>)>,
    max_rounds: usize,
    /// The scores after the last round that the blend has taken.
    scores: Vec<f64>,
}

impl BlendMember<'_> {
    /// Fits further rounds until its lead is full, or the deadline has passed.
    fn fit_ahead(&mut self, deadline: Instant) {
        let Some(Lead { rounds, max_rounds, .. }) = &mut self.lead else { return };
        let end = self.share.n_rounds.min(self.n_rounds_done + *max_rounds);
        let has_trees =
            |stage: &Result<Stage>| stage.as_ref().is_ok_and(|stage| !stage.trees.is_empty());
        for round in self.n_rounds_done + rounds.len()..end {
            if rounds
                .back()
                .is_some_and(|(stage, _)| !has_trees(stage) || Instant::now() > deadline)
            {
                return;
            }
            let stage = self.booster.step(round);
            rounds.push_back((stage, memory::copy(&self.booster.scores.values)));
        }
    }

    fn next_round(&mut self) -> Result<Stage> {
        let Some(lead) = &mut self.lead else { return self.booster.step(self.n_rounds_done) };
        let (stage, scores) = lead.rounds.pop_front().expect("the blend has had it fit ahead");
        lead.scores = scores;
        stage
    }

    fn scores(&self) -> &[f64] {
        self.lead.as_ref().map_or(&self.booster.scores.values, |lead| &lead.scores)
    }

    /// The share of its rounds that it will have done in the middle of its next one.
    fn progress(&self) -> f64 {
        (self.n_rounds_done as f64 + 0.5) / self.share.n_rounds as f64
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
        let mut members: Vec<BlendMember> = members
            .into_iter()
            .map(|(booster, share)| BlendMember { booster, share, n_rounds_done: 0, lead: None })
            .collect();
        give_leads(&mut members);
        let first_scores = &members[0].booster.scores;
        let train_loss = loss.evaluate(first_scores)?;
        let scores = (members.len() > 1).then(|| first_scores.zeros_like());
        Ok(Self { members, loss, scores, train_loss })
    }

    /// Runs one round of the member that is furthest behind, and scales its trees by the member's
    /// weight. Gives `None` if all members have finished.
    fn step_next_member(&mut self) -> Result<Option<Stage>> {
        loop {
            let progress = self.members.iter().map(BlendMember::progress).enumerate();
            let unfinished = progress.filter(|&(_, progress)| progress < 1.0);
            let Some((next, _)) = unfinished.min_by(|a, b| a.1.total_cmp(&b.1)) else {
                return Ok(None);
            };
            if self.members[next].lead.as_ref().is_some_and(|lead| lead.rounds.is_empty()) {
                let deadline = Instant::now() + MAX_TIME_AHEAD;
                parallel::map(&mut self.members, |member| member.fit_ahead(deadline));
            }
            let member = &mut self.members[next];
            let mut stage = member.next_round()?;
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
        let parts = members.map(|member| (member.share.weight, member.scores()));
        scores.set_weighted_sum(parts);
        self.loss.evaluate(scores)
    }
}

/// Lets the members run side by side, if there are threads and memory for that.
fn give_leads(members: &mut [BlendMember]) {
    let n_members = members.len();
    let n_scores = members[0].booster.scores.values.len();
    let n_ahead = (MAX_SCORES_AHEAD / n_scores.max(1)).min(MAX_ROUNDS_AHEAD);
    let has_room = |member: &BlendMember| {
        let n_outputs_at_once = member.booster.n_outputs_side_by_side();
        member.booster.can_run_side_by_side(n_members * n_outputs_at_once)
    };
    let is_worthwhile = n_members > 1 && parallel::n_threads() > 1 && n_ahead >= 2 * n_members;
    if !(is_worthwhile && members.iter().all(has_room)) {
        return;
    }
    let n_rounds: usize = members.iter().map(|member| member.share.n_rounds).sum();
    for member in members {
        member.lead = Some(Lead {
            rounds: VecDeque::new(),
            max_rounds: (n_ahead * member.share.n_rounds).div_ceil(n_rounds.max(1)),
            scores: memory::copy(&member.booster.scores.values),
        });
    }
}

impl Stagewise for Blend<'_> {
    fn initial_model(&self) -> InitialModel {
        self.members[0].booster.initial_model()
    }

    fn step(&mut self, _: usize) -> Result<Stage> {
        let Some(stage) = self.step_next_member()? else {
            return Ok(Stage::none(StopReason::NoWeakLearner));
        };
        self.train_loss = self.evaluate()?;
        Ok(stage)
    }

    fn replay(&mut self, _: usize, _: Stage) -> Result<Stage> {
        Err(invalid!("warm_start needs an integer n_estimators"))
    }

    fn train_loss(&self) -> f64 {
        self.train_loss
    }
}
