//! The sums of a node's rows by bin, for the inputs of one panel.

use super::kernel::{self, BATCH_ROWS, Block, Cell};
use super::partition::{each_row, partition_rows};
use super::stats::{NodeSums, Packing, RowStats, StatsLayout, add_sums};
use crate::binning::{FeatureGroup, LANES, MAX_GROUP_INPUTS};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::sync::Mutex;

const BLOCKS_PER_PLANE: usize = MAX_GROUP_INPUTS / LANES;

/// Planes of blocks: one plane of packed words, or one for each of a node's sums.
/// Only the bins that the panel has are kept clean.
#[derive(Clone)]
pub struct Histogram(Vec<Block>);

/// One block of a histogram, in all its planes.
#[derive(Clone, Copy)]
pub struct BlockView<'a>(&'a [Block]);

impl<'a> BlockView<'a> {
    #[inline(always)]
    pub fn plane(self, plane: usize) -> &'a [Cell; 257] {
        &self.0[plane * BLOCKS_PER_PLANE].0
    }

    /// The sums in one bin of one lane.
    pub fn sums(self, stats: &RowStats, lane: usize, bin: usize) -> NodeSums {
        self.total(stats, lane, std::iter::once(bin))
    }

    /// The sums over some bins of one lane.
    pub fn total(
        self,
        stats: &RowStats,
        lane: usize,
        bins: impl Iterator<Item = usize> + Clone,
    ) -> NodeSums {
        let add_up = |plane| {
            let cells = self.plane(plane);
            bins.clone().fold(0i64, |sum, bin| sum.wrapping_add(cells[bin][lane % LANES]))
        };
        match stats.form {
            StatsLayout::Packed { packing, .. } => {
                NodeSums::from_slice(&packing.unpack(add_up(0))[..stats.n_sums()])
            }
            _ => (0..stats.n_sums()).map(add_up).collect(),
        }
    }

    pub fn is_occupied(self, stats: &RowStats, lane: usize, bin: usize) -> bool {
        stats.weight_planes().any(|plane| self.plane(plane)[bin][lane] != 0)
    }

    /// The lowest and the highest of one lane's bins that hold values.
    pub fn occupied_range(
        self,
        stats: &RowStats,
        lane: usize,
        n_bins: usize,
    ) -> Option<[usize; 2]> {
        let in_plane = |plane| {
            let (cells, is_occupied) =
                (&self.plane(plane)[1..n_bins], |cell: &Cell| cell[lane % LANES] != 0);
            Some([
                1 + cells.iter().position(is_occupied)?,
                1 + cells.iter().rposition(is_occupied)?,
            ])
        };
        stats.weight_planes().filter_map(in_plane).reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
    }
}

impl Histogram {
    pub fn block(&self, block: usize) -> BlockView<'_> {
        BlockView(&self.0[block..])
    }

    pub fn plane_mut(&mut self, plane: usize) -> &mut [Block] {
        &mut self.0[plane * BLOCKS_PER_PLANE..][..BLOCKS_PER_PLANE]
    }

    /// The words of the bins that the panel has, block by block.
    pub fn words<'a>(
        &'a mut self,
        panel: &'a FeatureGroup,
        n_planes: usize,
    ) -> impl Iterator<Item = &'a mut [i64]> {
        let blocks = self
            .0
            .chunks_mut(BLOCKS_PER_PLANE)
            .take(n_planes)
            .flat_map(|plane| plane.iter_mut().zip(&panel.block_bins));
        blocks.map(|(block, &n_bins)| block.0[..n_bins].as_flattened_mut())
    }

    /// Adds `other`, or subtracts it if `SIGN` is -1. Packed words subtract field by field.
    pub fn add<const SIGN: i64>(&mut self, other: &Self, panel: &FeatureGroup, n_planes: usize) {
        vectorized!(for plane in 0..n_planes {
            for (block, &n_bins) in panel.block_bins.iter().enumerate() {
                let words = self.plane_mut(plane)[block].0[..n_bins].as_flattened_mut();
                for (word, other) in
                    words.iter_mut().zip(other.block(block).plane(plane).as_flattened())
                {
                    *word = word.wrapping_add(other.wrapping_mul(SIGN));
                }
            }
        })
    }

    fn clear(&mut self, panel: &FeatureGroup, n_planes: usize) {
        self.words(panel, n_planes).for_each(bytemuck::fill_zeroes);
    }

    /// Becomes the sums of rows, which come in parts.
    fn set_to_rows(
        &mut self,
        pool: &Pool,
        panel: &FeatureGroup,
        stats: &RowStats,
        parts: &[&[u32]],
    ) {
        if !matches!(stats.form, StatsLayout::PackedInBatches { .. }) {
            self.clear(panel, stats.n_planes());
        }
        let batches = |size| parts.iter().flat_map(move |rows| rows.chunks(size));
        let mut add = |plane, values| {
            batches(BATCH_ROWS)
                .for_each(|rows| kernel::add(self.plane_mut(plane), panel, rows, values))
        };
        match stats.form {
            StatsLayout::Packed { words, .. } => return add(0, Some(words)),
            StatsLayout::PackedInBatches { words, packing, largest } => {
                let mut run = Run {
                    histogram: pool.zeroed(panel, 1),
                    load: [0; 3],
                    words,
                    packing,
                    largest,
                    has_flushed: false,
                };
                batches(BATCH_ROWS).for_each(|rows| run.add(self, panel, stats, rows));
                run.flush(self, panel, stats);
                return pool.give_back(run.histogram);
            }
            StatsLayout::Wide { gradients, hessians } => [gradients, hessians]
                .into_iter()
                .enumerate()
                .for_each(|(plane, values)| add(plane, Some(values))),
            StatsLayout::Classes { classes, weights, n_classes } => {
                for rows in batches(BATCH_ROWS * n_classes.min(16) * 2) {
                    let (sorted, ends) = sort_by_class(rows, classes, n_classes);
                    for class in 0..n_classes {
                        let rows =
                            &sorted[if class == 0 { 0 } else { ends[class - 1] }..ends[class]];
                        kernel::add(self.plane_mut(class), panel, rows, Some(weights));
                    }
                }
            }
        }
        if stats.counted {
            batches(BATCH_ROWS).for_each(|rows| {
                kernel::add(self.plane_mut(stats.n_sums() - 1), panel, rows, None)
            });
        }
    }
}

/// A histogram of packed words, which is emptied into one of planes before any field can overflow.
struct Run<'a> {
    histogram: Histogram,
    /// At least the summed sizes of the gradients, hessians and counts so far.
    load: [i64; 3],
    words: &'a [i64],
    packing: Packing,
    largest: [i64; 3],
    has_flushed: bool,
}

impl Run<'_> {
    fn add(
        &mut self,
        planes: &mut Histogram,
        panel: &FeatureGroup,
        stats: &RowStats,
        rows: &[u32],
    ) {
        let mut load = self.largest.map(|largest| largest * rows.len() as i64);
        // The worst case costs nothing to work out, but with heavy tails it would end runs too soon.
        if !self.packing.holds(load.map(|load| 4 * load)) {
            let fields = rows.iter().map(|&row| self.packing.unpack(self.words[row as usize]));
            load = fields.fold([0; 3], |load, fields| {
                [0, 1, 2].map(|field| load[field] + fields[field].abs())
            });
        }
        if rows.len() > 1 && !self.packing.holds(load) {
            return rows
                .chunks(rows.len().div_ceil(2))
                .for_each(|rows| self.add(planes, panel, stats, rows));
        }
        if !self.packing.holds([0, 1, 2].map(|field| self.load[field] + load[field])) {
            self.flush(planes, panel, stats);
            self.histogram.clear(panel, 1);
        }
        add_sums(&mut self.load, &load, 1);
        kernel::add(self.histogram.plane_mut(0), panel, rows, Some(self.words));
    }

    /// Moves the words into the planes. The first time sets those, which saves clearing them.
    fn flush(&mut self, planes: &mut Histogram, panel: &FeatureGroup, stats: &RowStats) {
        let (packing, kept) = (self.packing, -i64::from(self.has_flushed));
        vectorized!(for (block, &n_bins) in panel.block_bins.iter().enumerate() {
            let words = self.histogram.plane_mut(0)[block].0[..n_bins].as_flattened();
            for plane in 0..stats.n_sums() {
                let sums =
                    planes.plane_mut(plane)[block].0.as_flattened_mut().iter_mut().zip(words);
                match plane {
                    0 => {
                        sums.for_each(|(sum, &word)| *sum = (*sum & kept) + packing.unpack(word)[0])
                    }
                    1 => {
                        sums.for_each(|(sum, &word)| *sum = (*sum & kept) + packing.unpack(word)[1])
                    }
                    _ => {
                        sums.for_each(|(sum, &word)| *sum = (*sum & kept) + packing.unpack(word)[2])
                    }
                }
            }
        });
        (self.load, self.has_flushed) = ([0; 3], true);
    }
}

/// The rows in order of class, and where each class ends. One class at a time fits the cache.
fn sort_by_class(rows: &[u32], classes: &[u16], n_classes: usize) -> (Vec<u32>, Vec<usize>) {
    let mut sorted = vec![0; rows.len()];
    if n_classes == 2 {
        let middle = partition_rows(rows, &mut sorted, each_row(move |row| classes[row] == 1));
        return (sorted, vec![middle, rows.len()]);
    }
    let mut next = vec![0; n_classes + 1];
    rows.iter().for_each(|&row| next[usize::from(classes[row as usize]) + 1] += 1);
    (1..n_classes).for_each(|class| next[class] += next[class - 1]);
    for &row in rows {
        let next = &mut next[usize::from(classes[row as usize])];
        sorted[*next] = row;
        *next += 1;
    }
    (sorted, next)
}

/// Spare histograms. Each thread reuses the one that it gave back last, which is still in its cache.
pub struct Pool(Vec<Mutex<Vec<Histogram>>>);

impl Pool {
    /// Spares beyond this many for each thread are shared, or they could pile up on one thread.
    const MOST_PRIVATE: usize = 4;

    pub fn new() -> Self {
        Self((0..=parallel::n_threads()).map(|_| Mutex::default()).collect())
    }

    /// The bytes that a histogram takes.
    pub fn bytes(n_planes: usize) -> usize {
        n_planes * BLOCKS_PER_PLANE * size_of::<Block>()
    }

    fn shelf(&self, shared: bool) -> std::sync::MutexGuard<'_, Vec<Histogram>> {
        let shelf = if shared {
            0
        } else {
            1 + rayon::current_thread_index().unwrap_or(0) % (self.0.len() - 1)
        };
        self.0[shelf].lock().expect("no thread panics while it holds a shelf")
    }

    /// A histogram with any contents.
    pub fn take(&self, n_planes: usize) -> Histogram {
        let n_blocks = n_planes * BLOCKS_PER_PLANE;
        let private = self.shelf(false).pop();
        let spare =
            private.or_else(|| self.shelf(true).pop()).filter(|spare| spare.0.len() >= n_blocks);
        spare.unwrap_or_else(|| Histogram(bytemuck::zeroed_vec(n_blocks)))
    }

    pub fn zeroed(&self, panel: &FeatureGroup, n_planes: usize) -> Histogram {
        let mut histogram = self.take(n_planes);
        histogram.clear(panel, n_planes);
        histogram
    }

    pub fn give_back(&self, histogram: Histogram) {
        let is_full = self.shelf(false).len() >= Self::MOST_PRIVATE;
        self.shelf(is_full).push(histogram);
    }

    /// The histogram of rows that come in parts, built in up to `n_tasks` tasks.
    pub fn build(
        &self,
        panel: &FeatureGroup,
        stats: &RowStats,
        parts: &[&[u32]],
        n_tasks: usize,
    ) -> Histogram {
        if n_tasks > 1 && parts.len() > 1 {
            let halves = parallel::map(parts.chunks(parts.len().div_ceil(2)), |parts| {
                self.build(panel, stats, parts, n_tasks.div_ceil(2))
            });
            let Ok([mut sum, other]) = <[Histogram; 2]>::try_from(halves) else {
                unreachable!("there are two halves")
            };
            sum.add::<1>(&other, panel, stats.n_planes());
            self.give_back(other);
            return sum;
        }
        let mut histogram = self.take(stats.n_planes());
        histogram.set_to_rows(self, panel, stats, parts);
        histogram
    }
}
