//! Each row's rank: its position among the rows of all workers.
//!
//! Random draws are keyed by rank, so a row gets the same draw on whichever worker it lies.

use crate::parallel::AllReduce;
use std::ops::Range;

/// Local rows whose ranks are consecutive.
#[derive(Clone)]
struct Partition {
    /// Its position among the partitions of all workers.
    position: u64,
    rows: Range<usize>,
    first_rank: usize,
}

/// The ranks of one worker's rows.
#[derive(Clone)]
pub struct RowRanks {
    partitions: Vec<Partition>,
}

/// Counts of several kinds of things, over the rows of all workers.
pub struct PrefixCounts {
    /// For each local partition, its rows and the counts in all the partitions before it.
    pub partitions: Vec<(Range<usize>, Vec<usize>)>,
    pub totals: Vec<usize>,
}

impl RowRanks {
    /// Takes the position and the length of each partition, in the order of the local rows.
    pub fn new(layout: impl IntoIterator<Item = (u64, usize)>, allreduce: AllReduce) -> Self {
        let mut partitions = Vec::new();
        let mut start = 0;
        for (position, length) in layout {
            partitions.push(Partition { position, rows: start..start + length, first_rank: 0 });
            start += length;
        }
        let mut ranks = Self { partitions };
        let counts = ranks.prefix_counts(allreduce, 1, |rows, count| count[0] = rows.len());
        for (partition, (_, rows_before)) in ranks.partitions.iter_mut().zip(counts.partitions) {
            partition.first_rank = rows_before[0];
        }
        ranks
    }

    /// The ranks that some of the rows have among themselves. `kept` must ascend.
    pub fn subset(&self, kept: &[u32], allreduce: AllReduce) -> Self {
        let n_kept_before = |row: usize| kept.partition_point(|&kept| (kept as usize) < row);
        let layout = self.partitions.iter().map(|Partition { position, rows, .. }| {
            (*position, n_kept_before(rows.end) - n_kept_before(rows.start))
        });
        Self::new(layout, allreduce)
    }

    /// A prefix sum across workers. `count` counts `n_kinds` kinds of things in a partition's rows.
    pub fn prefix_counts(
        &self,
        allreduce: AllReduce,
        n_kinds: usize,
        mut count: impl FnMut(Range<usize>, &mut [usize]),
    ) -> PrefixCounts {
        let mut local = Vec::new();
        for partition in &self.partitions {
            let mut counts = vec![0; n_kinds];
            count(partition.rows.clone(), &mut counts);
            local.push((partition.position, counts));
        }
        let mut all = allreduce.reduce(local, |all, more| all.extend(more));
        all.sort_unstable();

        // Each partition's counts are replaced by the totals up to it.
        let mut totals = vec![0; n_kinds];
        for (_, counts) in &mut all {
            for (count, total) in counts.iter_mut().zip(&mut totals) {
                *total += std::mem::replace(count, *total);
            }
        }
        let partitions = self.partitions.iter().map(|partition| {
            let at = all.partition_point(|&(position, _)| position < partition.position);
            (partition.rows.clone(), all[at].1.clone())
        });
        PrefixCounts { partitions: partitions.collect(), totals }
    }

    pub fn rank(&self, row: usize) -> usize {
        let at = self.partitions.partition_point(|partition| partition.rows.end <= row);
        let partition = &self.partitions[at];
        partition.first_rank + row - partition.rows.start
    }

    /// The row of this rank, if this worker has it.
    pub fn row(&self, rank: usize) -> Option<usize> {
        self.partitions.iter().find_map(|partition| {
            partition.rows.clone().nth(rank.checked_sub(partition.first_rank)?)
        })
    }

    /// Cuts a range of rows into runs of consecutive ranks, and gives each with its first rank.
    pub fn runs(&self, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.partitions.iter().filter_map(move |partition| {
            let start = partition.rows.start.max(rows.start);
            let end = partition.rows.end.min(rows.end);
            (start < end).then(|| (start..end, partition.first_rank + start - partition.rows.start))
        })
    }
}
