//! Rows with their targets and weights, as training uses them.

use super::{RowRanks, RowSelection, Table, Weights};
use crate::numeric::exact_sum::ExactSum;
use crate::parallel;
use crate::parallel::AllReduce;
use std::borrow::Cow;
use std::ops::Range;

/// Some rows of a [`Dataset`](super::Dataset), all of positive weight, numbered from 0.
/// One of several workers may have none.
pub struct Sample<'a> {
    pub table: &'a Table<'a>,
    /// Each row's number in the table, ascending. `None` if no row is left out.
    pub rows: Option<Vec<u32>>,
    /// `n_targets` columns, one after another.
    pub targets: Cow<'a, [f64]>,
    pub n_targets: usize,
    pub weights: Weights<'a>,
    /// `n_offsets` columns, one after another.
    pub offset: Option<Cow<'a, [f64]>>,
    pub n_offsets: usize,
    pub queries: Option<Cow<'a, [i64]>>,
    pub ranks: RowRanks,
}

impl<'a> Sample<'a> {
    /// The number of this worker's rows.
    pub fn n_local_rows(&self) -> usize {
        self.weights.n_local_rows()
    }

    /// The number of all workers' rows.
    pub fn n_global_rows(&self) -> usize {
        self.weights.n_global_rows
    }

    pub fn allreduce(&self) -> AllReduce<'a> {
        self.weights.allreduce
    }

    /// The targets that an output learns. One column of targets serves all outputs.
    pub fn target(&self, output: usize) -> &[f64] {
        &self.targets[output % self.n_targets * self.n_local_rows()..][..self.n_local_rows()]
    }

    pub fn target_columns(&self) -> impl Iterator<Item = &[f64]> {
        (0..self.n_targets).map(|output| self.target(output))
    }

    /// Whether each column of targets has one value in all rows.
    pub fn constant_targets(&self) -> Vec<bool> {
        let highest = |targets: &[f64], sign: f64| {
            self.allreduce()
                .max(targets.iter().fold(f64::MIN, |top, target| top.max(sign * target)))
        };
        self.target_columns()
            .map(|targets| highest(targets, 1.0) == -highest(targets, -1.0))
            .collect()
    }

    /// The weighted mean of terms that `fill` writes for runs of rows.
    pub fn average(&self, fill: impl Fn(Range<usize>, &mut [f64]) + Sync + Send) -> f64 {
        let (n_rows, share) = (self.n_local_rows(), parallel::row_block_len(self.n_local_rows()));
        let sums = parallel::map((0..n_rows).step_by(share), |first| {
            let (end, mut terms) = (n_rows.min(first + share), [0.0; 512]);
            let sum_run = |start: usize| {
                let terms = &mut terms[..512.min(end - start)];
                fill(start..start + terms.len(), terms);
                self.weights.apply(start, terms);
                ExactSum::of(terms)
            };
            (first..end).step_by(512).map(sum_run).sum::<ExactSum>()
        });
        self.allreduce().sum(sums.into_iter().sum::<ExactSum>()).value() / self.weights.total
    }

    /// Each class's share of the weight, kept above zero.
    pub fn class_shares(&self, n_classes: usize) -> Vec<f64> {
        let mut weights = vec![Vec::new(); n_classes];
        self.targets
            .iter()
            .enumerate()
            .for_each(|(row, &class)| weights[class as usize].push(self.weights.get(row)));
        let sums =
            self.allreduce().sums(weights.iter().map(|weights| ExactSum::of(weights)).collect());
        sums.iter().map(|sum| (sum.value() / self.weights.total).max(1e-15)).collect()
    }

    pub fn table_rows(&self, range: Range<usize>) -> RowSelection<'_> {
        self.rows
            .as_ref()
            .map_or(RowSelection::Range(range.clone()), |rows| RowSelection::Listed(&rows[range]))
    }

    pub fn subset(&self, keep: impl Fn(usize) -> bool) -> Sample<'a> {
        fn pick<T: Copy>(values: &[T], n_rows: usize, kept: &[u32]) -> Cow<'static, [T]> {
            let mut picked = Vec::with_capacity(values.len() / n_rows.max(1) * kept.len());
            values
                .chunks(n_rows.max(1))
                .for_each(|column| picked.extend(kept.iter().map(|&row| column[row as usize])));
            picked.into()
        }
        let (n_rows, allreduce) = (self.n_local_rows(), self.allreduce());
        let kept: Vec<u32> = (0..n_rows as u32).filter(|&row| keep(row as usize)).collect();
        let weights = self.weights.values.as_ref().map(|values| pick(values, n_rows, &kept));
        Sample {
            targets: pick(&self.targets, n_rows, &kept),
            weights: Weights::new(weights, kept.len(), allreduce),
            offset: self.offset.as_ref().map(|values| pick(values, n_rows, &kept)),
            queries: self.queries.as_ref().map(|values| pick(values, n_rows, &kept)),
            ranks: self.ranks.subset(&kept, allreduce),
            rows: Some(
                self.rows
                    .as_ref()
                    .map(|rows| pick(rows, n_rows, &kept).into_owned())
                    .unwrap_or(kept),
            ),
            ..*self
        }
    }
}
