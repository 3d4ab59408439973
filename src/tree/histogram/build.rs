//! Builds a histogram from rows, for every layout of their statistics.
//!
//! Rows come in one list for each shard. Threads share the lists out whole.

use super::kernel::{self, BATCH_ROWS};
use super::packing::PackedAccumulator;
use super::{Histogram, HistogramPool};
use crate::binning::FeatureGroup;
use crate::parallel;
use crate::tree::TreeGrower;
use crate::tree::partition::{partition_rows, sides_by_row};
use crate::tree::stats::{RowStats, StatsLayout};

/// Rows are sorted by class in batches of this many for each class, so that a class's plane gets
/// enough rows to repay loading it into the cache.
const BATCH_ROWS_PER_CLASS: usize = 2 * BATCH_ROWS;
/// Batches stop growing at this many classes, so that their rows' bins stay in cache too.
const MAX_BATCH_CLASSES: usize = 16;

impl TreeGrower<'_> {
    /// Adds rows to a histogram for each feature group. An empty list of histograms stands for
    /// zeros.
    pub fn add_to_histograms(
        &self,
        histograms: &mut Vec<Histogram>,
        stats: &RowStats,
        shard_rows: &[&[u32]],
    ) {
        let groups = &self.groups;
        let n_rows: usize = shard_rows.iter().map(|rows| rows.len()).sum();
        let max_tasks_per_group = 2 * parallel::n_threads() / groups.len().max(1);
        let n_tasks = (n_rows / Histogram::MIN_ROWS_PER_TASK).min(max_tasks_per_group);
        let mut earlier = std::mem::take(histograms).into_iter();
        let tasks = groups.iter().map(|group| (group, earlier.next()));
        *histograms = parallel::map(tasks, |(group, earlier)| {
            let added = Histogram::build(self.pool, group, stats, shard_rows, n_tasks);
            let Some(mut histogram) = earlier else { return added };
            histogram.add(&added, group, stats.n_planes());
            self.pool.release(added);
            histogram
        });
    }
}

impl Histogram {
    /// The histogram of the rows in `shard_rows`, built in about `n_tasks` parallel tasks.
    pub(in crate::tree) fn build(
        pool: &HistogramPool,
        group: &FeatureGroup,
        stats: &RowStats,
        shard_rows: &[&[u32]],
        n_tasks: usize,
    ) -> Self {
        if n_tasks <= 1 || shard_rows.len() <= 1 {
            return Self::build_on_this_thread(pool, group, stats, shard_rows);
        }
        let halves = parallel::map(shard_rows.chunks(shard_rows.len().div_ceil(2)), |shard_rows| {
            Self::build(pool, group, stats, shard_rows, n_tasks.div_ceil(2))
        });
        let Ok([mut sum, other]) = <[Self; 2]>::try_from(halves) else {
            unreachable!("there are two halves")
        };
        sum.add(&other, group, stats.n_planes());
        pool.release(other);
        sum
    }

    fn build_on_this_thread(
        pool: &HistogramPool,
        group: &FeatureGroup,
        stats: &RowStats,
        shard_rows: &[&[u32]],
    ) -> Self {
        let n_planes = stats.n_planes();
        let mut histogram = match stats.layout {
            // Packed words carry their own count, so these two layouts are done in one pass.
            StatsLayout::Packed { words, .. } => {
                let mut histogram = pool.take_zeroed(group, n_planes);
                histogram.add_to_plane(0, group, shard_rows, Some(words));
                return histogram;
            }
            StatsLayout::PackedInBatches { words, packing, largest } => {
                let mut sums =
                    PackedAccumulator::new(pool, group, words, packing, largest, n_planes);
                for rows in batches(shard_rows, BATCH_ROWS) {
                    sums.add_rows(rows);
                }
                return sums.finish(pool);
            }
            StatsLayout::Wide { gradients, hessians } => {
                let mut histogram = pool.take_zeroed(group, n_planes);
                histogram.add_to_plane(0, group, shard_rows, Some(gradients));
                histogram.add_to_plane(1, group, shard_rows, Some(hessians));
                histogram
            }
            StatsLayout::Classes { classes, weights, n_classes } => {
                let mut histogram = pool.take_zeroed(group, n_planes);
                histogram.add_by_class(group, shard_rows, classes, weights, n_classes);
                histogram
            }
        };
        if stats.counted {
            histogram.add_to_plane(n_planes - 1, group, shard_rows, None);
        }
        histogram
    }

    /// Adds each row's value, or 1 if there are no values, to one plane.
    fn add_to_plane(
        &mut self,
        plane: usize,
        group: &FeatureGroup,
        shard_rows: &[&[u32]],
        values: Option<&[i64]>,
    ) {
        for rows in batches(shard_rows, BATCH_ROWS) {
            kernel::add_rows(self.plane_mut(plane), group, rows, values);
        }
    }

    /// Adds each row's weight to the plane of its class. The classes take turns, because the cache
    /// has room for one plane but not for all.
    fn add_by_class(
        &mut self,
        group: &FeatureGroup,
        shard_rows: &[&[u32]],
        classes: &[u16],
        weights: &[i64],
        n_classes: usize,
    ) {
        for rows in batches(shard_rows, BATCH_ROWS_PER_CLASS * n_classes.min(MAX_BATCH_CLASSES)) {
            let (sorted, ends) = sort_by_class(rows, classes, n_classes);
            let mut start = 0;
            for (class, &end) in ends[..n_classes].iter().enumerate() {
                kernel::add_rows(self.plane_mut(class), group, &sorted[start..end], Some(weights));
                start = end;
            }
        }
    }
}

fn batches<'a>(shard_rows: &[&'a [u32]], max_rows: usize) -> impl Iterator<Item = &'a [u32]> {
    shard_rows.iter().flat_map(move |rows| rows.chunks(max_rows))
}

/// The rows in order of class, and the position at which each class ends.
fn sort_by_class(rows: &[u32], classes: &[u16], n_classes: usize) -> (Vec<u32>, Vec<usize>) {
    let mut sorted = vec![0; rows.len()];
    if n_classes == 2 {
        let n_first = partition_rows(rows, &mut sorted, sides_by_row(move |row| classes[row] == 1));
        return (sorted, vec![n_first, rows.len()]);
    }
    // A counting sort. Each class's next free position starts at its start, and finishes at its
    // end.
    let class_of = |row: u32| usize::from(classes[row as usize]);
    let mut next_free = vec![0; n_classes + 1];
    for &row in rows {
        next_free[class_of(row) + 1] += 1;
    }
    for class in 1..n_classes {
        next_free[class] += next_free[class - 1];
    }
    for &row in rows {
        let position = &mut next_free[class_of(row)];
        sorted[*position] = row;
        *position += 1;
    }
    (sorted, next_free)
}
