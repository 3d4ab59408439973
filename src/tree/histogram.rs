//! Histograms: the sums of a node's rows by bin, for the inputs of one feature group.
//!
//! | word  | meaning |
//! |-------|---------|
//! | lane  | one input's place among [`LANES`] that lie side by side, for one SIMD scan of them all |
//! | cell  | one bin of those [`LANES`] inputs, which is one cache line |
//! | block | the cells of all their bins |
//! | plane | the blocks of all the group's inputs, for one kind of sum |
//! | shard | some consecutive rows, which are partitioned among the nodes on their own |
//!
//! A histogram is one plane of packed words, or one plane for each of a node's sums. It is built
//! from the node's rows in each shard.

mod budget;
mod build;
mod by_rows;
mod kernel;
mod packing;
mod pool;
mod subtraction;
#[cfg(test)]
mod tests;
mod unbundle;

pub use budget::{MAX_HISTOGRAM_BYTES, Reservation};
pub use by_rows::SiblingParts;
pub use packing::Packing;
pub use pool::HistogramPool;
pub use subtraction::{KnownHistograms, SiblingHistograms};

use super::stats::{NodeSums, RowStats, StatsLayout};
use crate::binning::{FeatureGroup, LANES, MAX_GROUP_INPUTS};
use crate::memory;
use crate::numeric::simd::vectorized;

const BLOCKS_PER_PLANE: usize = MAX_GROUP_INPUTS / LANES;
/// One cell for each of the 256 bins, and a spare. The spare keeps the same bin of different blocks
/// out of the same cache set, and leaves room to shift sorted categories up by one bin.
const CELLS_PER_BLOCK: usize = 257;

/// For each feature group, a node's histogram if it has been kept.
pub type KeptHistograms = smallvec::SmallVec<Option<Histogram>, 2>;

/// One bin of [`LANES`] inputs, in one plane.
pub type BinCell = [i64; LANES];

/// Every bin of [`LANES`] inputs, in one plane.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct HistogramBlock(pub [BinCell; CELLS_PER_BLOCK]);

/// The blocks, plane after plane. Buffers are reused and only the bins that the feature group has
/// are cleared, so any others hold leftovers.
pub struct Histogram(Vec<HistogramBlock>);

impl Clone for Histogram {
    fn clone(&self) -> Self {
        Self(memory::copy(&self.0))
    }
}

impl Histogram {
    /// With fewer rows, clearing and merging a partial histogram costs more than a thread saves.
    pub(super) const MIN_ROWS_PER_TASK: usize = 1024;

    /// The bytes that a histogram of this many planes takes.
    pub(super) fn n_bytes(n_planes: usize) -> usize {
        n_planes * BLOCKS_PER_PLANE * size_of::<HistogramBlock>()
    }

    /// The bytes that the bins of these groups fill in one plane. The others are never written to.
    pub fn n_filled_bytes(groups: &[FeatureGroup]) -> usize {
        let n_cells: usize = groups.iter().flat_map(|group| &group.block_bins).sum();
        n_cells * size_of::<BinCell>()
    }

    pub(super) fn block(&self, block: usize) -> BlockView<'_> {
        BlockView(&self.0[block..])
    }

    pub(super) fn plane_mut(&mut self, plane: usize) -> &mut [HistogramBlock] {
        &mut self.0[plane * BLOCKS_PER_PLANE..][..BLOCKS_PER_PLANE]
    }

    /// The words of the bins that the group has, block by block.
    fn words_mut<'a>(
        &'a mut self,
        group: &'a FeatureGroup,
        n_planes: usize,
    ) -> impl Iterator<Item = &'a mut [i64]> {
        let planes = self.0.chunks_mut(BLOCKS_PER_PLANE).take(n_planes);
        let blocks = planes.flat_map(|plane| plane.iter_mut().zip(&group.block_bins));
        blocks.map(|(block, &n_bins)| block.0[..n_bins].as_flattened_mut())
    }

    fn clear(&mut self, group: &FeatureGroup, n_planes: usize) {
        self.words_mut(group, n_planes).for_each(bytemuck::fill_zeroes);
    }

    pub(super) fn add(&mut self, other: &Self, group: &FeatureGroup, n_planes: usize) {
        self.add_multiple::<1>(other, group, n_planes);
    }

    /// Subtracts the histogram of some of this one's rows. No hessian or count can become negative,
    /// so packed words are subtracted whole.
    fn subtract(&mut self, other: &Self, group: &FeatureGroup, n_planes: usize) {
        self.add_multiple::<-1>(other, group, n_planes);
    }

    fn add_multiple<const FACTOR: i64>(
        &mut self,
        other: &Self,
        group: &FeatureGroup,
        n_planes: usize,
    ) {
        vectorized!(for plane in 0..n_planes {
            for (block, &n_bins) in group.block_bins.iter().enumerate() {
                let words = self.plane_mut(plane)[block].0[..n_bins].as_flattened_mut();
                let others = other.block(block).plane(plane).as_flattened();
                for (word, other) in words.iter_mut().zip(others) {
                    *word = word.wrapping_add(other.wrapping_mul(FACTOR));
                }
            }
        })
    }
}

/// One block of a histogram, in all its planes.
///
/// Here and in the scans, `lane % LANES` changes no index but lets the compiler drop a bounds
/// check.
#[derive(Clone, Copy)]
pub struct BlockView<'a>(&'a [HistogramBlock]);

impl<'a> BlockView<'a> {
    #[inline(always)]
    pub fn plane(self, plane: usize) -> &'a [BinCell; CELLS_PER_BLOCK] {
        &self.0[plane * BLOCKS_PER_PLANE].0
    }

    /// The sums in one bin of one lane.
    pub fn bin_sums(self, stats: &RowStats, lane: usize, bin: usize) -> NodeSums {
        self.sum_bins(stats, lane, std::iter::once(bin))
    }

    /// The sums over some bins of one lane.
    pub fn sum_bins(
        self,
        stats: &RowStats,
        lane: usize,
        bins: impl Iterator<Item = usize> + Clone,
    ) -> NodeSums {
        let sum_plane = |plane| {
            let cells = self.plane(plane);
            bins.clone().fold(0i64, |sum, bin| sum.wrapping_add(cells[bin][lane % LANES]))
        };
        match stats.layout {
            StatsLayout::Packed { packing, .. } => {
                NodeSums::from(&packing.unpack(sum_plane(0))[..stats.n_sums()])
            }
            _ => (0..stats.n_sums()).map(sum_plane).collect(),
        }
    }

    /// Whether a bin of a lane has rows.
    pub fn is_occupied(self, stats: &RowStats, lane: usize, bin: usize) -> bool {
        stats.weight_planes().any(|plane| self.plane(plane)[bin][lane] != 0)
    }

    /// The lowest and the highest bin of a lane that have rows, apart from the missing values' bin.
    pub fn occupied_range(
        self,
        stats: &RowStats,
        lane: usize,
        n_bins: usize,
    ) -> Option<[usize; 2]> {
        let is_occupied = |cell: &BinCell| cell[lane % LANES] != 0;
        let range_in_plane = |plane| {
            let cells = &self.plane(plane)[1..n_bins];
            let lowest = 1 + cells.iter().position(is_occupied)?;
            let highest = 1 + cells.iter().rposition(is_occupied)?;
            Some([lowest, highest])
        };
        let ranges = stats.weight_planes().filter_map(range_in_plane);
        ranges.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])])
    }
}
