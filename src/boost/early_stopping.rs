//! Early stopping: validation rows are scored after each round, and tell which round was best.

use super::{InitialModel, Stage, VALIDATION_LOSS};
use crate::binning::BinnedMatrix;
use crate::data::Sample;
use crate::error::Result;
use crate::loss::Metric;
use crate::memory;
use crate::model::Scores;
use crate::params::Scoring;
use crate::tree::RowPartition;

/// The loss of validation rows.
#[derive(Clone, Copy)]
pub struct ValidationLoss {
    /// What the history reports.
    pub plain: f64,
    /// What decisions rest on. With several columns of targets, each one's loss is in a unit of its
    /// own here. With one column, this is the plain loss.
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
    loss: Evaluate<'a>,
    /// What early stopping watches, unless that is the loss.
    metric: Option<Metric<'a>>,
    /// `None` if the rows are only reported on.
    patience: Option<Patience>,
    /// The scale-free loss after each round.
    losses: Vec<f64>,
    /// The last round that improved by more than the tolerance. Patience counts from it.
    last_improvement: Option<Checkpoint>,
    /// The best round, and the rows' scores after it.
    best: Option<(Checkpoint, Vec<f64>)>,
}

impl<'a> Validation<'a> {
    pub fn new(
        rows: ValidationRows<'a>,
        initial: &InitialModel,
        mut loss: Evaluate<'a>,
        scoring: Scoring,
        patience: Option<Patience>,
    ) -> Result<Self> {
        let ValidationRows { sample, add_stage } = rows;
        let n_rows = sample.n_local_rows();
        let scores = Scores::new(&initial.base, initial.combine, n_rows, sample.offset.as_deref());
        // Some losses are measured relative to the first scores that they see.
        loss(&scores)?;
        Ok(Self {
            add_stage,
            scores,
            loss,
            metric: Metric::new(scoring, sample, initial.link.clone())?,
            patience,
            losses: Vec::new(),
            last_improvement: None,
            best: None,
        })
    }

    /// Adds a round to the rows' scores, and gives the entries for the history. The round can
    /// become the best one only if it `may_be_last`.
    pub(super) fn add(
        &mut self,
        stage: &Stage,
        may_be_last: bool,
    ) -> Result<Vec<(&'static str, f64)>> {
        (self.add_stage)(stage, &mut self.scores)?;
        let loss = (self.loss)(&self.scores)?;
        self.losses.push(loss.scale_free);
        let metric = self.metric.as_ref().map(|metric| metric.score(&self.scores));
        if may_be_last {
            self.track(metric.unwrap_or(-loss.scale_free));
        }
        let mut entries = vec![(VALIDATION_LOSS, loss.plain)];
        entries.extend(metric.map(|score| ("validation_score", score)));
        Ok(entries)
    }

    fn track(&mut self, score: f64) {
        let Some(Patience { tolerance, .. }) = self.patience else { return };
        let now = Checkpoint { n_rounds: self.losses.len(), score };
        if self.best.as_ref().is_none_or(|(best, _)| score > best.score) {
            self.best = Some((now, memory::copy(&self.scores.values)));
        }
        let is_improvement = |last: Checkpoint| score > last.score + tolerance * last.score.abs();
        if self.last_improvement.is_none_or(is_improvement) {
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
