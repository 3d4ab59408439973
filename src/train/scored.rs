//! Rows with the raw scores that a model gives them.

use super::run::Fitted;
use crate::data::Sample;
use crate::error::Result;
use crate::memory;
use crate::model::{Combine, Ensemble, Scores};
use crate::predict::{Model, Output, PredictOptions};

pub struct ScoredRows<'a> {
    pub rows: &'a Sample<'a>,
    /// They include any offset.
    pub scores: Scores,
}

impl<'a> ScoredRows<'a> {
    /// Held-out rows, with the weighted mean of the scores that some runs left for them.
    pub fn blended<'b>(
        rows: &'a Sample<'a>,
        runs: impl Iterator<Item = (f64, &'b Fitted)> + Clone,
    ) -> Self {
        let (_, first) = runs.clone().next().expect("a blend has a member");
        let mut scores = Scores::new(&first.ensemble.base, Combine::Sum, rows.n_local_rows(), None);
        scores.set_weighted_sum(runs.map(|(weight, run)| (weight, &run.validation_scores[..])));
        Self { rows, scores }
    }

    /// Held-out rows, with the scores that one run left for them.
    pub fn of_run(rows: &'a Sample<'a>, run: &Fitted) -> Self {
        Self::blended(rows, std::iter::once((1.0, run)))
    }

    /// Any rows, with the scores of a model that has one output.
    pub fn predicted(ensemble: &Ensemble, rows: &'a Sample<'a>) -> Result<Self> {
        memory::require(ensemble.n_bytes());
        let options = PredictOptions { n_jobs: Some(1), ..PredictOptions::default() };
        let of_table = Model::new(ensemble.clone())?.compute(rows.table, Output::Raw, options)?;
        let mut scores =
            Scores::new(&[0.0], Combine::Sum, rows.n_local_rows(), rows.offset.as_deref());
        for (row, score) in scores.values.iter_mut().enumerate() {
            *score += of_table[rows.table_row(row)];
        }
        Ok(Self { rows, scores })
    }
}
