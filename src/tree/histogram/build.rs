//! Builds a histogram from rows, for every layout of their statistics.
//!
//! Rows come in one list for each shard. Threads share the lists out whole.

use super::kernel::{self, BATCH_ROWS};
use super::packing::PackedAccumulator;
use super::{Histogram, HistogramPool};
use crate::binning::FeatureGroup;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::TreeGrower;
use crate::tree::partition::{partition_rows, sides_by_row};
use crate::tree::stats::{RowStats, StatsLayout, add_sums};
use std::ops::Range;

/// Rows are sorted by class in batches of this many for each class, so that a class's plane gets
/// enough rows to repay loading it into the cache.
const BATCH_ROWS_PER_CLASS: usize = 2 * BATCH_ROWS;
/// Batches stop growing at this many classes, so that their rows' bins stay in cache too.
const MAX_BATCH_CLASSES: usize = 16;

impl TreeGrower<'_> {
    /// Adds rows with classes to a histogram for each feature group. An empty list of histograms
    /// stands for zeros.
    pub fn add_to_histograms(
        &self,
        histograms: &mut Vec<Histogram>,
        stats: &RowStats,
        shard_rows: &[&[u32]],
    ) {
        let groups = &self.groups;
        let n_planes = stats.n_planes();
        let n_rows: usize = shard_rows.iter().map(|rows| rows.len()).sum();
        // A group's first part of the rows goes straight into its histogram. Any other part needs
        // a histogram of its own, which must be cleared and merged.
        let max_parts = 2 * parallel::n_threads() / groups.len().max(1);
        let n_parts = (n_rows / (n_planes * Histogram::MIN_ROWS_PER_TASK)).min(max_parts).max(1);
        let mut parts: Vec<_> =
            shard_rows.chunks(shard_rows.len().div_ceil(n_parts).max(1)).collect();
        if parts.is_empty() {
            parts.push(&[]);
        }

        let mut tasks = Vec::new();
        let mut earlier = std::mem::take(histograms).into_iter();
        for group in groups.iter() {
            let mut histogram = earlier.next();
            tasks.extend(parts.iter().map(|&part| (group, part, histogram.take())));
        }
        let mut built = parallel::map(tasks, |(group, part, histogram)| {
            let mut histogram = histogram.unwrap_or_else(|| self.pool.take_zeroed(group, n_planes));
            histogram.add_class_stats(group, stats, part);
            histogram
        });

        if parts.len() > 1 {
            let merges = built.chunks_mut(parts.len()).zip(groups.iter());
            let merges = merges.flat_map(|(built, group)| block_merges(built, group, n_planes));
            parallel::map(merges, |(words, others)| {
                vectorized!(others.iter().for_each(|other| add_sums(words, other)))
            });
        }
        for (index, histogram) in built.into_iter().enumerate() {
            if index % parts.len() == 0 {
                histograms.push(histogram);
            } else {
                self.pool.release(histogram);
            }
        }
    }
}

/// For each block, its words in the first histogram and in each of the others.
fn block_merges<'a>(
    histograms: &'a mut [Histogram],
    group: &'a FeatureGroup,
    n_planes: usize,
) -> impl Iterator<Item = (&'a mut [i64], Vec<&'a mut [i64]>)> {
    let mut blocks: Vec<_> =
        histograms.iter_mut().map(|part| part.words_mut(group, n_planes)).collect();
    std::iter::from_fn(move || {
        let (first, others) = blocks.split_first_mut()?;
        Some((first.next()?, others.iter_mut().filter_map(Iterator::next).collect()))
    })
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
            StatsLayout::Classes { .. } => {
                let mut histogram = pool.take_zeroed(group, n_planes);
                histogram.add_class_stats(group, stats, shard_rows);
                return histogram;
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

    /// Adds each row's weight to the plane of its class, and counts the rows if `stats` do. The
    /// classes take turns, because the cache has room for one plane but not for all.
    fn add_class_stats(&mut self, group: &FeatureGroup, stats: &RowStats, shard_rows: &[&[u32]]) {
        let StatsLayout::Classes { classes, weights, n_classes } = stats.layout else {
            unreachable!("the rows have classes")
        };
        if stats.counted {
            self.add_to_plane(n_classes, group, shard_rows, None);
        }
        let batch_len = BATCH_ROWS_PER_CLASS * n_classes.min(MAX_BATCH_CLASSES);
        let longest = batches(shard_rows, batch_len).map(<[u32]>::len).max().unwrap_or(0);
        let mut scratch = vec![0; longest * n_classes.next_power_of_two().ilog2() as usize];
        for rows in batches(shard_rows, batch_len) {
            for_each_class(rows, classes, 0..n_classes, &mut scratch, &mut |class, rows| {
                kernel::add_rows(self.plane_mut(class), group, rows, Some(weights));
            });
        }
    }
}

fn batches<'a>(shard_rows: &[&'a [u32]], max_rows: usize) -> impl Iterator<Item = &'a [u32]> {
    shard_rows.iter().flat_map(move |rows| rows.chunks(max_rows))
}

/// Calls `visit` with the rows of each class. The rows' classes are all in `range`.
///
/// The range is halved again and again, because partitioning vectorises and a counting sort does not.
/// `scratch` needs room for the rows once for each halving.
fn for_each_class(
    rows: &[u32],
    classes: &[u16],
    range: Range<usize>,
    scratch: &mut [u32],
    visit: &mut impl FnMut(usize, &[u32]),
) {
    if rows.is_empty() {
        return;
    }
    if range.len() == 1 {
        return visit(range.start, rows);
    }
    let middle = range.start.midpoint(range.end);
    let (partitioned, scratch) = scratch.split_at_mut(rows.len());
    let is_in_upper_half = sides_by_row(move |row| classes[row] >= middle as u16);
    let n_lower = partition_rows(rows, partitioned, is_in_upper_half);
    for_each_class(&partitioned[..n_lower], classes, range.start..middle, scratch, visit);
    for_each_class(&partitioned[n_lower..], classes, middle..range.end, scratch, visit);
}
