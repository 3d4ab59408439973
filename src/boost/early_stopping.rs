//! Early stopping: validation rows are scored after each round, and tell which round was best.

use super::{InitialModel, Stage, VALIDATION_LOSS, VALIDATION_PREFIX, VALIDATION_SCORE};
use crate::binning::BinnedMatrix;
use crate::data::Sample;
use crate::error::Result;
use crate::loss::{CustomMetric, Metric};
use crate::memory;
use crate::model::Scores;
use crate::params::Scoring;
use crate::tree::RowPartition;
use std::collections::BTreeMap;

/// The loss of validation rows.
#[derive(Clone, Copy)]
pub struct ValidationLoss {
    /// What the history reports.
    pub plain: f64,
    /// What decisions rest on. With several columns of targets, each one's loss is in a unit of its
    /// own here. A log-likelihood of survival has no natural zero, so here it is exponentiated.
    /// Otherwise this is the plain loss.
    pub scale_free: f64,
}

/// Computes a sample's loss from its scores.
pub type Evaluate<'a> = Box<dyn FnMut(&Scores) -> Result<ValidationLoss> + Send + 'a>;

/// Adds what a round predicts for some rows to their scores.
pub type AddStage<'a> = Box<dyn FnMut(&Stage, &mut Scores) -> Result<()> + Send + 'a>;

/// Validation rows, and the way to predict them.
pub struct ValidationRows<'a> {
    pub sample: &'a Sample<'a>,
    pub add_stage: AddStage<'a>,
}

impl<'a> ValidationRows<'a> {
    /// Rows that are sent down each round's trees.
    pub fn binned(bins: &'a BinnedMatrix<'a>) -> Self {
        let mut partition = RowPartition::new(bins.n_rows());
        let add_stage = move |stage: &Stage, scores: &mut Scores| {
            for tree in &stage.trees {
                scores.add(tree, stage.weight, partition.route(bins, tree));
            }
            Ok(())
        };
        Self { sample: bins.reader.sample, add_stage: Box::new(add_stage) }
    }
}

/// How long boosting goes on without an improvement.
#[derive(Clone, Copy)]
pub struct Patience {
    pub rounds: usize,
    /// The share of itself by which the score must rise to count as an improvement.
    pub tolerance: f64,
}

impl Patience {
    /// Never stops, but still keeps the best round.
    pub const ENDLESS: Self = Self { rounds: usize::MAX, tolerance: 0.0 };
}

/// The score after some number of rounds. Higher is better.
#[derive(Clone, Copy)]
struct Checkpoint {
    n_rounds: usize,
    score: f64,
}

/// Validation rows, with their scores under the rounds so far.
pub struct Validation<'a> {
    add_stage: AddStage<'a>,
    scores: Scores,
    /// `None` if the loss is not to be computed on these rows.
    loss: Option<Evaluate<'a>>,
    /// Each metric's key in the history, and the metric unless it is the loss. The first decides.
    metrics: Vec<(String, Option<Metric<'a>>)>,
    /// `None` if the rows are only reported on.
    patience: Option<Patience>,
    /// The scale-free loss after each round. Without a loss, it is minus the first metric.
    losses: Vec<f64>,
    /// Whether the score has ever differed from that of the first round.
    has_score_moved: bool,
    /// The last round that improved by more than the tolerance. Patience counts from it.
    last_improvement: Option<Checkpoint>,
    /// The best round, and the rows' scores after it.
    best: Option<(Checkpoint, Vec<f64>)>,
}

impl<'a> Validation<'a> {
    pub fn new(
        rows: ValidationRows<'a>,
        initial: &InitialModel,
        mut loss: Option<Evaluate<'a>>,
        scoring: &Scoring,
        custom: Option<CustomMetric<'a>>,
        patience: Option<Patience>,
    ) -> Result<Self> {
        let ValidationRows { sample, add_stage } = rows;
        let n_rows = sample.n_local_rows();
        let scores = Scores::new(&initial.base, initial.combine, n_rows, sample.offset.as_deref());
        if let Some(loss) = &mut loss {
            // Some losses are measured relative to the first scores that they see.
            loss(&scores)?;
        }
        let mut metrics = Vec::new();
        for (name, scoring) in scoring.metrics() {
            let metric = (scoring != Scoring::Loss)
                .then(|| Metric::new(&name, &scoring, sample, &initial.link, custom));
            metrics.push((format!("{VALIDATION_PREFIX}{name}"), metric.transpose()?));
        }
        Ok(Self {
            add_stage,
            scores,
            loss,
            metrics,
            patience,
            losses: Vec::new(),
            has_score_moved: false,
            last_improvement: None,
            best: None,
        })
    }

    /// Adds a round to the rows' scores, and gives the entries for the history. The round can
    /// become the best one only if it `may_be_last`.
    pub(super) fn add(&mut self, stage: &Stage, may_be_last: bool) -> Result<BTreeMap<&str, f64>> {
        (self.add_stage)(stage, &mut self.scores)?;
        let loss = self.loss.as_mut().map(|loss| loss(&self.scores)).transpose()?;
        let scores = (self.metrics.iter())
            .map(|(_, metric)| metric.as_ref().map(|metric| metric.score(&self.scores)).transpose())
            .collect::<Result<Vec<_>>>()?;
        let scale_free = loss.map_or(-scores[0].unwrap_or(0.0), |loss| loss.scale_free);
        self.losses.push(scale_free);
        if may_be_last {
            self.track(scores[0].unwrap_or(-scale_free));
        }

        let plain = loss.map(|loss| loss.plain);
        let named = self.metrics.iter().zip(&scores);
        let named = named.map(|((key, _), score)| (key.as_str(), score.or(plain)));
        let entries = named.chain([(VALIDATION_LOSS, plain), (VALIDATION_SCORE, scores[0])]);
        Ok(entries.filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn track(&mut self, score: f64) {
        let Some(Patience { tolerance, .. }) = self.patience else { return };
        let now = Checkpoint { n_rounds: self.losses.len(), score };
        // With a rare class, a metric such as F1 stands still until the first row is predicted to be
        // in it. Until then, the loss tells whether the fit is getting there.
        let is_getting_there = self.best.as_ref().is_some_and(|(best, _)| {
            self.has_score_moved |= score != best.score;
            let best_loss = self.losses[best.n_rounds - 1];
            let needed = best_loss - tolerance * best_loss.abs();
            !self.has_score_moved && self.losses[now.n_rounds - 1] < needed
        });
        if is_getting_there || self.best.as_ref().is_none_or(|(best, _)| score > best.score) {
            self.best = Some((now, memory::copy(&self.scores.values)));
        }
        let is_improvement = |last: Checkpoint| score > last.score + tolerance * last.score.abs();
        if is_getting_there || self.last_improvement.is_none_or(is_improvement) {
            self.last_improvement = Some(now);
        }
    }

    pub(super) fn is_out_of_patience(&self) -> bool {
        match (self.last_improvement, self.patience) {
            (Some(last), Some(patience)) => self.losses.len() - last.n_rounds >= patience.rounds,
            _ => false,
        }
    }

    /// The number of rounds to keep, if these rows decide it.
    pub(super) fn best_round(&self) -> Option<usize> {
        self.best.as_ref().map(|(best, _)| best.n_rounds)
    }

    /// The scale-free loss after each of the first rounds.
    pub fn losses(&self, n_rounds: usize) -> Vec<f64> {
        self.losses[..n_rounds].to_vec()
    }

    /// The rows' scores under the rounds that are kept, one output after another.
    pub fn into_scores(self) -> Vec<f64> {
        self.best.map_or(self.scores.values, |(_, scores)| scores)
    }
}
