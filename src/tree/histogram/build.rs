//! Builds a histogram from rows, for every layout of their statistics.
//!
//! Rows come in one list for each shard. Threads take equal parts of them.

use super::by_rows::part_of;
use super::kernel::{self, BATCH_ROWS};
use super::packing::PackedAccumulator;
use super::{BLOCKS_PER_PLANE, Histogram, HistogramPool};
use crate::binning::FeatureGroup;
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::tree::TreeGrower;
use crate::tree::partition::{partition_rows, sides_by_row};
use crate::tree::stats::{RowStats, StatsLayout};
use std::ops::Range;

/// Rows are sorted by class in batches of this many for each class, so that a class's plane gets
/// enough rows to repay loading it into the cache.
const BATCH_ROWS_PER_CLASS: usize = 2 * BATCH_ROWS;
/// Batches stop growing at this many classes, so that their rows' bins stay in cache too.
const MAX_BATCH_CLASSES: usize = 16;
/// A task merges this many bins of one block, in all the histograms.
const BINS_PER_MERGE: usize = 64;
/// Threads are worth waking to merge this many cells.
const MIN_PARALLEL_CELLS: usize = 2048;

impl TreeGrower<'_> {
    /// Adds rows to a histogram for each feature group. An empty list of histograms
    /// stands for zeros.
    pub fn add_to_histograms(
        &self,
        histograms: &mut Vec<Histogram>,
        stats: &RowStats,
        shard_rows: &[&[u32]],
    ) {
        let n_rows: usize = shard_rows.iter().map(|rows| rows.len()).sum();
        let max_tasks = 2 * parallel::n_threads() / self.groups.len().max(1);
        let n_tasks = (n_rows / (stats.n_planes() * Histogram::MIN_ROWS_PER_TASK)).min(max_tasks);
        let mut earlier = std::mem::take(histograms).into_iter();
        let groups = self.groups.iter().map(|group| (group, earlier.next()));
        // If each group can occupy all threads, the groups take turns. Their widths then need not be
        // alike, and each thread adds the rows that it has in its cache.
        *histograms =
            parallel::map_if(n_tasks < parallel::n_threads(), groups, |(group, earlier)| {
                Histogram::build_onto(earlier, self.pool, group, stats, shard_rows, n_tasks)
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
        Self::build_onto(None, pool, group, stats, shard_rows, n_tasks)
    }

    /// Like [`Self::build`], but the rows are added to an `earlier` histogram if there is one.
    fn build_onto(
        mut earlier: Option<Self>,
        pool: &HistogramPool,
        group: &FeatureGroup,
        stats: &RowStats,
        shard_rows: &[&[u32]],
        n_tasks: usize,
    ) -> Self {
        let n_planes = stats.n_planes();
        let n_rows = shard_rows.iter().map(|rows| rows.len()).sum();
        if group.bundles_for(n_rows, n_planes).is_some() {
            let coded =
                Self::build(pool, group.to_build(n_rows, n_planes), stats, shard_rows, n_tasks);
            let histogram = coded.unbundled(group, n_rows, n_planes);
            return histogram.added_to(earlier, pool, group, n_planes);
        }
        if n_tasks <= 1 {
            return Self::build_on_this_thread(earlier, pool, group, stats, shard_rows);
        }
        let parts = (0..n_tasks).map(|part| (part, earlier.take()));
        let mut built = parallel::map(parts, |(part, start)| {
            Self::build_on_this_thread(
                start,
                pool,
                group,
                stats,
                &part_of(shard_rows, part, n_tasks),
            )
        });
        built.swap_remove(0).merge(built, pool, group, n_planes)
    }

    /// The histogram of `n_rows` rows, from those of their parts for [`FeatureGroup::to_build`].
    pub(super) fn of_parts(
        mut parts: Vec<Self>,
        pool: &HistogramPool,
        group: &FeatureGroup,
        n_rows: usize,
        n_planes: usize,
    ) -> Self {
        let first = parts.swap_remove(0);
        first
            .merge(parts, pool, group.to_build(n_rows, n_planes), n_planes)
            .unbundled(group, n_rows, n_planes)
    }

    /// Adds this histogram to an `earlier` one, if there is one. That may have further planes, such as
    /// the counts of AdaBoost's root, and they must stay as they are.
    fn added_to(
        self,
        earlier: Option<Self>,
        pool: &HistogramPool,
        group: &FeatureGroup,
        n_planes: usize,
    ) -> Self {
        match earlier {
            Some(earlier) => earlier.merge(vec![self], pool, group, n_planes),
            None => self,
        }
    }

    /// Adds other histograms to this one, and releases them. Threads take ranges of bins.
    fn merge(
        mut self,
        others: Vec<Self>,
        pool: &HistogramPool,
        group: &FeatureGroup,
        n_planes: usize,
    ) -> Self {
        if others.is_empty() {
            return self;
        }
        let n_cells = others.len() * n_planes * group.block_bins.iter().sum::<usize>();
        let mut ranges = Vec::new();
        for (index, block) in self.0[..n_planes * BLOCKS_PER_PLANE].iter_mut().enumerate() {
            let n_bins = group.block_bins.get(index % BLOCKS_PER_PLANE).copied().unwrap_or(0);
            let chunks =
                (0..).step_by(BINS_PER_MERGE).zip(block.0[..n_bins].chunks_mut(BINS_PER_MERGE));
            ranges.extend(chunks.map(|(first_bin, cells)| (index, first_bin, cells)));
        }
        parallel::map_if(n_cells >= MIN_PARALLEL_CELLS, ranges, |(block, first_bin, cells)| {
            vectorized!(for other in &others {
                let terms = other.0[block].0[first_bin..].as_flattened();
                for (sum, &term) in cells.as_flattened_mut().iter_mut().zip(terms) {
                    *sum = sum.wrapping_add(term);
                }
            })
        });
        others.into_iter().for_each(|other| pool.release(other));
        self
    }

    fn build_on_this_thread(
        earlier: Option<Self>,
        pool: &HistogramPool,
        group: &FeatureGroup,
        stats: &RowStats,
        shard_rows: &[&[u32]],
    ) -> Self {
        let n_planes = stats.n_planes();
        if let StatsLayout::PackedInBatches { words, packing, largest } = stats.layout {
            let mut sums = PackedAccumulator::new(pool, group, words, packing, largest, n_planes);
            batches(shard_rows, BATCH_ROWS).for_each(|rows| sums.add_rows(rows));
            return sums.finish(pool).added_to(earlier, pool, group, n_planes);
        }
        let mut histogram = earlier.unwrap_or_else(|| pool.take_zeroed(group, n_planes));
        match stats.layout {
            StatsLayout::Packed { words, .. } | StatsLayout::PackedInBatches { words, .. } => {
                // Packed words carry their own count.
                histogram.add_to_plane(0, group, shard_rows, Some(words));
                return histogram;
            }
            StatsLayout::Wide { gradients, hessians } => {
                histogram.add_to_plane(0, group, shard_rows, Some(gradients));
                histogram.add_to_plane(1, group, shard_rows, Some(hessians));
            }
            StatsLayout::Classes { classes, weights, n_classes } => {
                histogram.add_by_class(group, shard_rows, classes, weights, n_classes);
            }
        }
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
