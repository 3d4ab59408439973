//! Rows with their targets and weights, as the caller gives them.

use super::{Label, RowRanks, RowSource, Sample, Table, Weights, all_pass};
use crate::error::{Result, ensure};
use crate::parallel::AllReduce;
use std::borrow::Cow;

/// The largest target or offset. Its square, times a weight and the number of rows, stays finite.
const MAX_MAGNITUDE: f64 = 1e100;

/// Rows to train or validate on.
#[derive(Clone)]
pub struct Dataset<'a> {
    /// The features.
    pub table: Table<'a>,
    /// One target for each row; for a classifier, the position of its class in `classes`.
    /// Several outputs lie one after another. A classifier with several is a multilabel one: its two
    /// classes mean that a label is absent and that it is present.
    pub targets: &'a [f64],
    /// The class labels of a classifier.
    pub classes: Vec<Label>,
    /// How many times each row counts.
    pub weights: Option<&'a [f64]>,
    /// Added to each row's raw score. Several lie output after output, and not row after row as
    /// in [`PredictOptions::offset`](crate::PredictOptions::offset).
    pub offset: Option<&'a [f64]>,
    /// The query that each row belongs to, for a ranker.
    pub queries: Option<&'a [i64]>,
    /// The group that each row belongs to. A group's rows are held out together. Equal numbers mean
    /// the same group, on any worker.
    pub groups: Option<&'a [i64]>,
    /// For survival, where the targets are times: whether each ended in the event or was censored.
    pub events: Option<&'a [bool]>,
}

impl<'a> Dataset<'a> {
    /// Rows of equal weight.
    pub fn new(table: Table<'a>, targets: &'a [f64]) -> Self {
        Self {
            table,
            targets,
            classes: Vec::new(),
            weights: None,
            offset: None,
            queries: None,
            groups: None,
            events: None,
        }
    }

    /// Checks the rows, and leaves out those of no weight.
    ///
    /// Errors add `suffix` to the names of arguments, as in `y_val`. On a cluster, `partitions` has
    /// the position among all workers' and the length of each partition of these rows.
    pub(crate) fn sample(
        &'a self,
        suffix: &str,
        allreduce: AllReduce<'a>,
        partitions: &[(u64, usize)],
    ) -> Result<Sample<'a>> {
        let n_rows = self.table.n_rows();
        // The wording is scikit-learn's, whose estimator checks look for it.
        ensure!(
            n_rows > 0,
            "X{suffix} has 0 sample(s) (shape=(0, {})) while a minimum of 1 is required.",
            self.table.n_columns()
        );
        self.check_lengths(suffix)?;
        self.check_values(suffix, allreduce)?;
        let whole = [(0, n_rows)];
        let partitions = if partitions.is_empty() { &whole } else { partitions };
        ensure!(
            partitions.iter().map(|&(_, length)| length).sum::<usize>() == n_rows,
            "the parts of X{suffix} do not add up to its rows"
        );

        let mut sample = Sample {
            source: RowSource::Training,
            table: &self.table,
            rows: None,
            targets: self.targets.into(),
            n_targets: self.targets.len() / n_rows,
            weights: Weights::new(self.weights.map(Cow::from), n_rows, allreduce),
            offset: self.offset.map(Cow::from),
            n_offsets: self.offset.map_or(0, <[_]>::len) / n_rows,
            queries: self.queries.map(Cow::from),
            groups: self.groups.map(Cow::from),
            events: self.events.map(Cow::from),
            ranks: RowRanks::new(partitions.iter().copied(), allreduce),
        };
        if allreduce.any(!all_pass(self.weights.unwrap_or_default(), |weight| weight != 0.0)) {
            sample = sample.subset(|row| sample.weights.get(row) > 0.0);
        }
        sample.weights = sample.weights.rescaled(MAX_MAGNITUDE.sqrt());

        // Rows of no weight may hold any finite value, so this check comes after they are gone.
        let offset = sample.offset.as_deref().unwrap_or_default();
        for (name, values) in [("y", &*sample.targets), ("offset", offset)] {
            ensure!(
                all_pass(values, |value| value.abs() <= MAX_MAGNITUDE),
                "{name}{suffix} contains a value beyond the limit of ±{MAX_MAGNITUDE:e}"
            );
        }
        Ok(sample)
    }

    fn check_lengths(&self, suffix: &str) -> Result<()> {
        let n_rows = self.table.n_rows();
        let check = |name: &str, length: Option<usize>, may_have_columns: bool| {
            let length = length.unwrap_or(n_rows);
            let is_whole_columns = length > 0 && length.is_multiple_of(n_rows);
            ensure!(
                length == n_rows || (may_have_columns && is_whole_columns),
                "{name}{suffix} has {length} values, but X{suffix} has {n_rows} rows"
            );
            Ok(())
        };
        check("y", Some(self.targets.len()), true)?;
        check("offset", self.offset.map(<[_]>::len), true)?;
        check("sample_weight", self.weights.map(<[_]>::len), false)?;
        check("groups", self.groups.map(<[_]>::len), false)?;
        check("events", self.events.map(<[_]>::len), false)?;
        check("qid", self.queries.map(<[_]>::len), false)
    }

    fn check_values(&self, suffix: &str, allreduce: AllReduce) -> Result<()> {
        let offset = self.offset.unwrap_or_default();
        let weights = self.weights.unwrap_or(&[1.0]);
        for (name, values) in [("y", self.targets), ("offset", offset), ("sample_weight", weights)]
        {
            ensure!(all_pass(values, f64::is_finite), "{name}{suffix} contains NaN or infinity");
        }
        ensure!(
            all_pass(weights, |weight| weight >= 0.0),
            "sample_weight{suffix} contains a negative weight"
        );
        ensure!(
            allreduce.any(weights.iter().any(|&weight| weight > 0.0)),
            "sample_weight{suffix} must contain at least one non-zero weight"
        );
        Ok(())
    }
}
