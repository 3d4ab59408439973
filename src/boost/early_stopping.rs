//! Rows that only watch the fit, and tell which round was best.

use super::{InitialModel, Stage};
use crate::binning::BinnedMatrix;
use crate::error::Result;
use crate::loss::Metric;
use crate::model::Scores;
use crate::params::Scoring;
use crate::tree::RowPartition;

/// From a sample's scores to its loss.
pub type Evaluate<'a> = Box<dyn FnMut(&Scores) -> Result<f64> + Send + 'a>;

/// Boosting stops after this many `rounds` in which the best score rose by no more than this `share` of itself.
#[derive(Clone, Copy)]
pub struct Patience {
    pub rounds: usize,
    pub share: f64,
}

impl Patience {
    /// Never stops, but still keeps the best round.
    pub const ENDLESS: Self = Self { rounds: usize::MAX, share: 0.0 };
}

pub struct Validation<'a> {
    columns: BinnedMatrix<'a>,
    rows: RowPartition,
    scores: Scores,
    loss: Evaluate<'a>,
    metric: Option<Metric<'a>>,
    /// `None` if the rows are only reported on.
    patience: Option<Patience>,
    n_rounds: usize,
    /// The latest round that was a clear improvement, and its score.
    milestone: Option<(usize, f64)>,
    /// The best round, its score and its rows' scores.
    best: Option<(usize, f64, Vec<f64>)>,
}

impl<'a> Validation<'a> {
    pub fn new(
        columns: BinnedMatrix<'a>,
        outline: &InitialModel,
        mut loss: Evaluate<'a>,
        scoring: Scoring,
        patience: Option<Patience>,
    ) -> Result<Self> {
        let (sample, n_rows) = (columns.reader.sample, columns.n_rows());
        let scores = Scores::new(&outline.base, outline.combine, n_rows, sample.offset.as_deref());
        // Some losses measure from the first scores that they see.
        loss(&scores)?;
        let metric = Metric::new(scoring, sample, outline.link)?;
        Ok(Self {
            columns,
            rows: RowPartition::new(n_rows),
            scores,
            loss,
            metric,
            patience,
            n_rounds: 0,
            milestone: None,
            best: None,
        })
    }

    /// Takes in a round, and gives the loss and any named score. A warm start keeps its earlier rounds,
    /// so none before the last of those `may_be_last`.
    pub(super) fn add(
        &mut self,
        stage: &Stage,
        may_be_last: bool,
    ) -> Result<Vec<(&'static str, f64)>> {
        for tree in &stage.trees {
            self.scores.add(tree, stage.weight, self.rows.route(&self.columns, tree));
        }
        self.n_rounds += 1;
        let loss = (self.loss)(&self.scores)?;
        let named = self.metric.as_ref().map(|metric| metric.score(&self.scores));
        let score = named.unwrap_or(-loss);
        if let Some(Patience { share, .. }) = self.patience.filter(|_| may_be_last) {
            if self.best.as_ref().is_none_or(|best| score > best.1) {
                self.best = Some((self.n_rounds, score, self.scores.values.clone()));
            }
            if self.milestone.is_none_or(|(_, before)| score > before + share * before.abs()) {
                self.milestone = Some((self.n_rounds, score));
            }
        }
        Ok([("validation_loss", loss)]
            .into_iter()
            .chain(named.map(|score| ("validation_score", score)))
            .collect())
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.milestone
            .zip(self.patience)
            .is_some_and(|((round, _), patience)| self.n_rounds - round >= patience.rounds)
    }

    pub(super) fn best_round(&self) -> Option<usize> {
        self.best.as_ref().map(|best| best.0)
    }

    /// The rows' scores under the rounds that are kept, one output after another.
    pub fn into_scores(self) -> Vec<f64> {
        self.best.map_or(self.scores.values, |best| best.2)
    }
}
