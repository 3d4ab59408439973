//! Rows with their targets and weights, as training uses them.

use super::{RowRanks, RowSelection, Table, Weights};
use crate::memory;
use crate::numeric::exact_sum::ExactSum;
use crate::parallel::{AllReduce, check_interrupt, map_row_blocks, row_chunks};
use std::borrow::Cow;
use std::ops::Range;

/// An average takes this many terms at a time, so that they stay in the first-level cache.
const CHUNK_ROWS: usize = 512;
/// A class without rows gets this share, so that its logarithm is finite.
pub const MIN_CLASS_SHARE: f64 = 1e-15;

/// The data set that row numbers refer to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowSource {
    /// The training rows, of which some may be held out.
    Training,
    /// [`FitOptions::validation`](crate::FitOptions::validation).
    Validation,
}

/// Tells a function of the caller's which rows it is called for.
#[derive(Clone, Copy, Debug)]
pub struct RowSubset<'a> {
    /// The data set that they are from.
    pub source: RowSource,
    /// Their ascending positions in it, or `None` for all of its rows.
    pub positions: Option<&'a [u32]>,
    /// Their number.
    pub len: usize,
}

/// Some rows of a [`Dataset`](super::Dataset), all of positive weight, numbered from 0.
/// On a cluster, a worker's sample may have no rows.
pub struct Sample<'a> {
    pub source: RowSource,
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
    pub groups: Option<Cow<'a, [i64]>>,
    pub events: Option<Cow<'a, [bool]>>,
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

    pub fn as_subset(&self) -> RowSubset<'_> {
        RowSubset { source: self.source, positions: self.rows.as_deref(), len: self.n_local_rows() }
    }

    /// A row's position in the table.
    pub fn table_row(&self, row: usize) -> usize {
        self.rows.as_ref().map_or(row, |rows| rows[row] as usize)
    }

    /// The targets that an output learns. A single column of targets serves all outputs.
    pub fn target(&self, output: usize) -> &[f64] {
        let column = output % self.n_targets;
        &self.targets[column * self.n_local_rows()..][..self.n_local_rows()]
    }

    pub fn target_columns(&self) -> impl Iterator<Item = &[f64]> {
        (0..self.n_targets).map(|output| self.target(output))
    }

    /// For each column of targets, whether it has one value in all rows.
    pub fn constant_targets(&self) -> Vec<bool> {
        let is_constant = |targets: &[f64]| {
            let highest = targets.iter().copied().fold(f64::MIN, f64::max);
            let lowest = targets.iter().copied().fold(f64::MAX, f64::min);
            self.allreduce().max(highest) == -self.allreduce().max(-lowest)
        };
        self.target_columns().map(is_constant).collect()
    }

    /// The weighted mean of a term for each row. `fill` writes the terms of a range of rows.
    pub fn average(&self, fill: impl Fn(Range<usize>, &mut [f64]) + Sync + Send) -> f64 {
        self.average_and_write(&mut [], |rows, terms, _| fill(rows, terms))
    }

    /// Like [`Sample::average`], but `fill` also gets those rows' part of an `output`, if that is
    /// not empty. That saves a second pass over the rows.
    pub fn average_and_write(
        &self,
        output: &mut [f64],
        fill: impl Fn(Range<usize>, &mut [f64], &mut [f64]) + Sync + Send,
    ) -> f64 {
        let sums = map_row_blocks(self.n_local_rows(), output, |block, mut output| {
            let mut buffer = [0.0; CHUNK_ROWS];
            let sum_chunk = |rows: Range<usize>| {
                let terms = &mut buffer[..rows.len()];
                fill(rows.clone(), terms, output.split_off_mut(..rows.len()).unwrap_or_default());
                self.weights.apply(rows.start, terms);
                ExactSum::of(terms)
            };
            row_chunks(block, CHUNK_ROWS).map(sum_chunk).sum::<ExactSum>()
        });
        self.allreduce().sum(sums.into_iter().sum::<ExactSum>()).value() / self.weights.total
    }

    /// Each class's share of the weight, kept above zero.
    pub fn class_shares(&self, n_classes: usize) -> Vec<f64> {
        let of_blocks = map_row_blocks(self.n_local_rows(), (), |rows, ()| -> Vec<ExactSum> {
            let classes = &self.targets[rows.clone()];
            let Some(weights) = &self.weights.values else {
                let counts = class_counts(classes, n_classes).into_iter();
                return counts.map(|count| ExactSum::of(&[count as f64])).collect();
            };
            let mut by_class = vec![Vec::new(); n_classes];
            for (&class, &weight) in classes.iter().zip(&weights[rows]) {
                memory::push(&mut by_class[class as usize], weight);
            }
            by_class.iter().map(|weights| ExactSum::of(weights)).collect()
        });
        let sum_of = |class: usize| of_blocks.iter().map(|sums| sums[class]).sum();
        let sums = (0..n_classes).map(sum_of).collect();
        let share = |sum: ExactSum| (sum.value() / self.weights.total).max(MIN_CLASS_SHARE);
        self.allreduce().sums(sums).into_iter().map(share).collect()
    }

    /// The same rows, with each one's weight divided by its class's share of the rows.
    pub fn with_balanced_classes(self, n_classes: usize) -> Self {
        let counts = self.allreduce().sums(class_counts(&self.targets, n_classes));
        let mean_count = self.n_global_rows() as f64 / n_classes as f64;
        let balanced = |(row, &class): (usize, &f64)| {
            self.weights.get(row) * (mean_count / counts[class as usize] as f64)
        };
        let values = memory::collect(self.targets.iter().enumerate().map(balanced)).into();
        Self { weights: Weights::new(Some(values), self.n_local_rows(), self.allreduce()), ..self }
    }

    /// Where a range of the sample's rows lies in the table.
    pub fn table_rows(&self, range: Range<usize>) -> RowSelection<'_> {
        match &self.rows {
            Some(rows) => RowSelection::Listed(&rows[range]),
            None => RowSelection::Range(range),
        }
    }

    /// Each row's number in a sample of which this one is a subset.
    pub fn rows_within(&self, whole: &Sample) -> Vec<u32> {
        match (&self.rows, &whole.rows) {
            (None, _) => memory::collect(0..self.n_local_rows() as u32),
            (Some(rows), None) => memory::copy(rows),
            (Some(rows), Some(all)) => {
                // Both lists ascend, so one pass over the longer finds all of the shorter.
                let mut numbered = all.iter().zip(0..);
                let number = |row| numbered.find(|&(other, _)| other == row).map(|(_, at)| at);
                memory::collect(rows.iter().filter_map(number))
            }
        }
    }

    /// The rows that `keep` chooses, in their order.
    pub fn subset(&self, keep: impl Fn(usize) -> bool) -> Sample<'a> {
        let n_rows = self.n_local_rows();
        let allreduce = self.allreduce();
        let kept: Vec<u32> = memory::collect((0..n_rows as u32).filter(|&row| keep(row as usize)));
        let weights = self.weights.values.as_ref().map(|values| pick(values, n_rows, &kept));
        Sample {
            targets: pick(&self.targets, n_rows, &kept),
            weights: Weights::new(weights, kept.len(), allreduce),
            offset: self.offset.as_ref().map(|values| pick(values, n_rows, &kept)),
            queries: self.queries.as_ref().map(|values| pick(values, n_rows, &kept)),
            groups: self.groups.as_ref().map(|values| pick(values, n_rows, &kept)),
            events: self.events.as_ref().map(|values| pick(values, n_rows, &kept)),
            ranks: self.ranks.subset(&kept, allreduce),
            rows: Some(match &self.rows {
                Some(rows) => pick(rows, n_rows, &kept).into_owned(),
                None => kept,
            }),
            ..*self
        }
    }
}

/// The number of rows of each class.
fn class_counts(classes: &[f64], n_classes: usize) -> Vec<usize> {
    let mut counts = vec![0; n_classes];
    classes.iter().for_each(|&class| counts[class as u32 as usize] += 1);
    counts
}

/// The kept rows of columns that lie one after another.
pub fn pick<T: Copy>(columns: &[T], n_rows: usize, kept: &[u32]) -> Cow<'static, [T]> {
    let mut picked = memory::with_capacity(columns.len() / n_rows.max(1) * kept.len());
    for column in columns.chunks(n_rows.max(1)) {
        check_interrupt();
        picked.extend(kept.iter().map(|&row| column[row as usize]));
    }
    picked.into()
}
