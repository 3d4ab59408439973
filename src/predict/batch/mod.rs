//! Batch prediction with SIMD, one tile of 512 rows at a time.
//!
//! 1. [`encode`] turns the tile's values into [sets of rows](row_sets), with a bit for each row.
//! 2. [`traverse`] runs each tree's program from [`compile`]. It tests every split on all rows at
//!    once, and leaves each row with a number that says where it exits the tree.
//! 3. That number indexes a table of the tree's values, which are added to the scores; see
//!    [`bundles`].
//!
//! The program of a very large tree covers only its top, and a [`deep_walk`] does the rest. An
//! ensemble of [`stumps`] needs no programs.
//!
//! A large model would have to come from main memory again for each tile. So a *block* of tiles goes
//! through one group of trees, which fits the cache, before any goes through the next.

mod bundles;
mod category_set;
mod compile;
mod deep_walk;
mod encode;
mod row_sets;
mod stumps;
mod traverse;

use super::BoundInputs;
use crate::memory;
use crate::model::{Split, Tree};
use crate::parallel::{check_interrupt, row_chunks};
use bundles::{Bundles, LANES};
use encode::{EncodedTile, Encoder};
use std::ops::Range;
use stumps::StepFunctions;

/// The number of rows that are predicted together.
pub const TILE_ROWS: usize = 512;
/// A block has up to this many tiles,
const BLOCK_TILES: usize = 8;
/// or fewer, so that their sets and scores take at most this much memory.
const MAX_BLOCK_BYTES: usize = 4 << 20;
/// A group of trees takes at least this much memory, which a core's own cache holds.
const MIN_GROUP_BYTES: usize = 128 << 10;
/// A model of up to this many groups gains nothing from blocks, so its blocks have one tile.
const MAX_CACHED_GROUPS: usize = 8;

/// What to add to some outputs, for each combination of the outcomes of up to 16 splits.
pub struct OutcomeTable<'a> {
    /// The first one is the lowest bit of a combination.
    pub splits: Vec<&'a Split>,
    pub outputs: Vec<usize>,
    /// By output, and then by combination.
    pub values: Vec<f64>,
}

/// Trees compiled for tiles of rows.
pub struct BatchPredictor {
    encoder: Encoder,
    stumps: Option<StepFunctions>,
    bundles: Bundles,
    groups: Vec<Range<usize>>,
}

/// One thread's working memory for a tile.
struct Tile {
    encoded: EncodedTile,
    /// By column, then row, then lane.
    scores: Vec<[f64; TILE_ROWS]>,
}

impl BatchPredictor {
    /// `merge_stumps` reorders the sum, so it needs stumps whose values add up exactly.
    pub fn new(trees: &[Tree], merge_stumps: bool) -> Self {
        // The encoder and the trees' programs take about as much as the trees do.
        memory::require(Tree::total_bytes(trees));
        let encoder = Encoder::new(trees.iter().flat_map(|tree| &tree.splits));
        let (stumps, mut others): (Vec<_>, Vec<_>) =
            trees.iter().partition(|tree| merge_stumps && tree.splits.len() == 1);
        let stumps = merge_stumps.then(|| StepFunctions::new(stumps.into_iter(), &encoder));
        let are_wide = others.iter().all(|tree| tree.width() > 1 && tree.first_output == 0);
        let n_lanes = if are_wide && !merge_stumps { LANES } else { 1 };
        // A stable sort brings each output's trees together, and keeps the order of that output's sum.
        if others.iter().all(|tree| tree.width() == 1) {
            others.sort_by_key(|tree| tree.first_output);
        }

        let bundles = Bundles::of_trees(&others, &encoder, n_lanes);
        Self::of_parts(encoder, stumps, bundles)
    }

    /// A predictor that adds the entries of tables, in place of trees' values.
    pub fn of_tables(tables: &[OutcomeTable]) -> Self {
        let encoder = Encoder::new(tables.iter().flat_map(|table| table.splits.iter().copied()));
        let bundles = Bundles::of_tables(tables, &encoder);
        Self::of_parts(encoder, None, bundles)
    }

    fn of_parts(encoder: Encoder, stumps: Option<StepFunctions>, bundles: Bundles) -> Self {
        // Each group fetches a tile's sets anew, which must be little beside the group itself.
        let groups = bundles.groups(MIN_GROUP_BYTES.max(2 * encoder.n_set_bytes()));
        Self { encoder, stumps, bundles, groups }
    }

    /// The number of rows in a block, given the number of outputs.
    pub fn block_rows(&self, n_outputs: usize) -> usize {
        if self.groups.len() <= MAX_CACHED_GROUPS {
            return TILE_ROWS;
        }
        let tile_bytes = self.encoder.n_set_bytes() + n_outputs * size_of::<[f64; TILE_ROWS]>();
        TILE_ROWS * (MAX_BLOCK_BYTES / tile_bytes).clamp(1, BLOCK_TILES)
    }

    /// Sums `base` and every tree's values for each of the rows. It hands them to `finish` a tile at
    /// a time, as a range of rows and their sums, row after row.
    pub fn sum(
        &self,
        base: &[f64],
        inputs: &BoundInputs,
        rows: Range<usize>,
        mut finish: impl FnMut(Range<usize>, &mut [f64]),
    ) {
        let block_rows = self.block_rows(base.len()).min(rows.len());
        let new_tile = |_| Tile {
            encoded: self.encoder.new_tile(),
            scores: memory::zeroed(base.len().next_multiple_of(self.bundles.n_lanes)),
        };
        let mut tiles = Vec::from_iter((0..block_rows).step_by(TILE_ROWS).map(new_tile));
        let mut boundaries = bytemuck::zeroed_box();
        let mut sums = memory::zeroed(block_rows.min(TILE_ROWS) * base.len());
        for block in row_chunks(rows, block_rows) {
            let tile_rows = || row_chunks(block.clone(), TILE_ROWS);
            let tiles = &mut tiles[..block.len().div_ceil(TILE_ROWS)];
            for (tile, rows) in tiles.iter_mut().zip(tile_rows()) {
                self.start_tile(base, inputs, rows, tile);
            }
            for group in &self.groups {
                check_interrupt();
                for Tile { encoded, scores } in &mut *tiles {
                    let scores = scores.as_flattened_mut();
                    self.bundles.add(group.clone(), encoded, &mut boundaries, scores);
                }
            }
            for (tile, rows) in tiles.iter_mut().zip(tile_rows()) {
                let sums = &mut sums[..rows.len() * base.len()];
                for output in 0..base.len() {
                    let pairs = sums.chunks_exact_mut(base.len()).zip(self.scores_of(output, tile));
                    pairs.for_each(|(row, score)| row[output] = *score);
                }
                finish(rows, sums);
            }
        }
    }

    /// Encodes a tile, and starts its scores at `base` plus any merged stumps.
    fn start_tile(&self, base: &[f64], inputs: &BoundInputs, rows: Range<usize>, tile: &mut Tile) {
        check_interrupt();
        let n_rows = rows.len();
        self.encoder.write_bins(inputs, rows, &mut tile.encoded);
        for (output, &base) in base.iter().enumerate() {
            self.scores_of(output, tile).take(n_rows).for_each(|score| *score = base);
        }
        if let Some(stumps) = &self.stumps {
            stumps.add(&tile.encoded.bins, n_rows, &mut tile.scores);
        }
        if !self.groups.is_empty() {
            self.encoder.write_sets(&mut tile.encoded);
        }
    }

    /// Each row's score for one output.
    fn scores_of<'a>(
        &self,
        output: usize,
        tile: &'a mut Tile,
    ) -> impl Iterator<Item = &'a mut f64> + use<'a> {
        let n_lanes = self.bundles.n_lanes;
        let lane = output % n_lanes;
        tile.scores[output - lane..].as_flattened_mut()[lane..].iter_mut().step_by(n_lanes)
    }
}
