//! Where a worker's rows stand among all rows. Draws are keyed by that rank, wherever a row is.

use crate::parallel::AllReduce;
use std::ops::Range;

/// Rows that are neighbours in the whole sample too.
#[derive(Clone)]
struct Stretch {
    /// Its position among all workers' stretches.
    order: u64,
    rows: Range<usize>,
    first_rank: usize,
}

#[derive(Clone)]
pub struct RowRanks(Vec<Stretch>);

impl RowRanks {
    /// For stretches of these positions and lengths, which lie here one after another.
    pub fn new(parts: impl IntoIterator<Item = (u64, usize)>, allreduce: AllReduce) -> Self {
        let (mut stretches, mut end) = (Vec::new(), 0);
        for (order, length) in parts {
            stretches.push(Stretch { order, rows: end..end + length, first_rank: 0 });
            end += length;
        }
        let mut placement = Self(stretches);
        let (starts, _) = placement.count_before(allreduce, 1, |rows, count| count[0] = rows.len());
        placement
            .0
            .iter_mut()
            .zip(starts)
            .for_each(|(stretch, (_, start))| stretch.first_rank = start[0]);
        placement
    }

    /// The placement of some of the rows, which ascend.
    pub fn subset(&self, kept: &[u32], allreduce: AllReduce) -> Self {
        let below = |row: usize| kept.partition_point(|&kept| (kept as usize) < row);
        Self::new(
            self.0
                .iter()
                .map(|Stretch { order, rows, .. }| (*order, below(rows.end) - below(rows.start))),
            allreduce,
        )
    }

    /// Has `count` count some kinds of things in each stretch. Gives each stretch's rows with the counts
    /// in all earlier stretches of any worker, and the totals.
    pub fn count_before(
        &self,
        allreduce: AllReduce,
        n_kinds: usize,
        mut count: impl FnMut(Range<usize>, &mut [usize]),
    ) -> (Vec<Counted>, Vec<usize>) {
        let mut counted: Vec<_> =
            self.0.iter().map(|stretch| (stretch.order, vec![0; n_kinds])).collect();
        self.0
            .iter()
            .zip(&mut counted)
            .for_each(|(stretch, (_, counts))| count(stretch.rows.clone(), counts));
        let mut all = allreduce.reduce(counted, |all, more| all.extend(more));
        all.sort_unstable();
        let mut totals = vec![0; n_kinds];
        for (_, counts) in &mut all {
            for (count, total) in counts.iter_mut().zip(&mut totals) {
                (*count, *total) = (*total, *total + *count);
            }
        }
        let before =
            |stretch: &Stretch| all[all.partition_point(|other| other.0 < stretch.order)].1.clone();
        (self.0.iter().map(|stretch| (stretch.rows.clone(), before(stretch))).collect(), totals)
    }

    pub fn rank(&self, row: usize) -> usize {
        let stretch = &self.0[self.0.partition_point(|stretch| stretch.rows.end <= row)];
        stretch.first_rank + row - stretch.rows.start
    }

    /// The row of this rank, if it is here.
    pub fn row(&self, rank: usize) -> Option<usize> {
        self.0
            .iter()
            .find_map(|stretch| stretch.rows.clone().nth(rank.checked_sub(stretch.first_rank)?))
    }

    /// Some rows as runs of consecutive ranks, each with its first.
    pub fn runs(&self, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.0.iter().filter_map(move |stretch| {
            let run = stretch.rows.start.max(rows.start)..stretch.rows.end.min(rows.end);
            (!run.is_empty())
                .then(|| (run.clone(), stretch.first_rank + run.start - stretch.rows.start))
        })
    }
}

/// A stretch's rows, and counts of what comes before it.
pub type Counted = (Range<usize>, Vec<usize>);
