//! Rows with their targets and weights, as the caller gives them.

use super::weights::at_working_scale;
use super::{Label, RowRanks, Sample, Table, Weights};
use crate::error::{Result, ensure};
use crate::parallel::AllReduce;
use std::borrow::Cow;

/// Squares of targets, times weights and rows, must stay finite.
const MAX_MAGNITUDE: f64 = 1e100;

/// Rows to train or validate on.
#[derive(Clone)]
pub struct Dataset<'a> {
    /// The features.
    pub table: Table<'a>,
    /// One target for each row; for a classifier, the position of its class in `classes`.
    /// Several outputs lie one after another.
    pub targets: &'a [f64],
    /// The class labels of a classifier.
    pub classes: Vec<Label>,
    /// How many times each row counts.
    pub weights: Option<&'a [f64]>,
    /// Added to each row's raw score. Several outputs lie one after another.
    pub offset: Option<&'a [f64]>,
    /// The query that each row belongs to, for a ranker.
    pub queries: Option<&'a [i64]>,
}

impl<'a> Dataset<'a> {
    /// Rows of equal weight.
    pub fn new(table: Table<'a>, targets: &'a [f64]) -> Self {
        Self { table, targets, classes: Vec::new(), weights: None, offset: None, queries: None }
    }

    /// Checks the rows and leaves out those of no weight. Errors add `suffix` to argument names.
    /// `parts` has the position among all workers' and the length of each stretch of rows, if there are several.
    pub(crate) fn sample(
        &'a self,
        suffix: &str,
        allreduce: AllReduce<'a>,
        parts: &[(u64, usize)],
    ) -> Result<Sample<'a>> {
        let n_rows = self.table.n_rows();
        let lengths = [
            ("y", Some(self.targets.len()), true),
            ("offset", self.offset.map(<[_]>::len), true),
            ("sample_weight", self.weights.map(<[_]>::len), false),
            ("qid", self.queries.map(<[_]>::len), false),
        ];
        for (name, length, per_output) in lengths {
            let length = length.unwrap_or(n_rows);
            let fits =
                length == n_rows || (per_output && length > 0 && length.is_multiple_of(n_rows));
            ensure!(fits, "{name}{suffix} has {length} values, but X{suffix} has {n_rows} rows");
        }
        for (name, values) in
            [("y", Some(self.targets)), ("offset", self.offset), ("sample_weight", self.weights)]
        {
            ensure!(
                values.is_none_or(|values| values.iter().all(|value| value.is_finite())),
                "{name}{suffix} contains NaN or infinity"
            );
        }
        let weights = self.weights.unwrap_or(&[1.0]);
        ensure!(
            weights.iter().all(|&weight| weight >= 0.0),
            "sample_weight{suffix} contains a negative weight"
        );
        ensure!(
            allreduce.any(weights.iter().any(|&weight| weight > 0.0)),
            "sample_weight{suffix} must contain at least one non-zero weight"
        );

        let whole = [(0, n_rows)];
        let parts = if parts.is_empty() { &whole } else { parts };
        ensure!(
            parts.iter().map(|part| part.1).sum::<usize>() == n_rows,
            "the parts of X{suffix} do not add up to its rows"
        );
        let mut sample = Sample {
            table: &self.table,
            rows: None,
            targets: self.targets.into(),
            n_targets: self.targets.len() / n_rows,
            weights: Weights::new(self.weights.map(Cow::from), n_rows, allreduce),
            offset: self.offset.map(Cow::from),
            n_offsets: self.offset.map_or(0, <[_]>::len) / n_rows,
            queries: self.queries.map(Cow::from),
            ranks: RowRanks::new(parts.iter().copied(), allreduce),
        };
        if allreduce.any(weights.contains(&0.0)) {
            sample = sample.subset(|row| sample.weights.get(row) > 0.0);
        }
        if !sample.weights.are_ones {
            let values = sample
                .weights
                .values
                .take()
                .unwrap_or_else(|| vec![1.0; sample.n_local_rows()].into());
            let scaled = at_working_scale(values, MAX_MAGNITUDE.sqrt(), allreduce);
            sample.weights = Weights::new(Some(scaled), sample.n_local_rows(), allreduce);
        }
        for (name, values) in [("y", Some(&sample.targets)), ("offset", sample.offset.as_ref())] {
            let bounded =
                values.is_none_or(|values| values.iter().all(|value| value.abs() <= MAX_MAGNITUDE));
            ensure!(
                bounded,
                "{name}{suffix} contains a value beyond the limit of ±{MAX_MAGNITUDE:e}"
            );
        }
        Ok(sample)
    }
}
