//! Batch prediction with SIMD, one tile of 512 rows at a time.
//!
//! 1. [`encode`] turns the tile's values into [sets of rows](row_sets), with a bit for each row.
//! 2. [`traverse`] runs each tree's program from [`compile`]. It tests every split on all rows at
//!    once, and leaves each row with a number that says where it exits the tree.
//! 3. That number indexes a table of the tree's values, which are added to the scores.
//!
//! The program of a very large tree covers only its top, and a [`deep_walk`] does the rest. An
//! ensemble of [`stumps`] needs no programs.

mod category_set;
mod compile;
mod deep_walk;
mod encode;
mod row_sets;
mod stumps;
mod traverse;

use super::BoundInputs;
use crate::memory;
use crate::model::{Node, Tree};
use crate::numeric::simd::vectorized;
use crate::parallel::check_interrupt;
use bytemuck::Zeroable;
use compile::compile_splits;
use deep_walk::DeepWalk;
use encode::{EncodedTile, Encoder};
use row_sets::{BYTE_BITS, as_bytes};
use std::ops::Range;
use stumps::StepFunctions;
use traverse::{Boundaries, Exits, TreeProgram};

/// The number of rows that are predicted together.
pub const TILE_ROWS: usize = 512;
/// The numbers of exits that one byte and two bytes can tell apart.
const BYTE_VALUES: usize = 1 << 8;
const TWO_BYTE_VALUES: usize = 1 << 16;
/// The values of this many trees are added to a score while it is in a register.
const BUNDLE_TREES: usize = 4;
/// Where trees add to several outputs, this many of those are added at once.
const LANES: usize = 4;

struct CompiledTree {
    program: TreeProgram,
    /// Takes rows from their exits to their leaves, if the exits are not all leaves.
    walk: Option<DeepWalk>,
    /// The first column of the tile's scores that it adds to, and their number.
    columns: Range<usize>,
    /// Where its values start among the predictor's. They go column after column.
    first_value: usize,
    values_per_column: usize,
}

/// How the numbers of a tree's exits lead to its values.
#[derive(Clone, Copy, PartialEq)]
enum Lookup {
    Byte,
    TwoBytes,
    Walk,
}

impl CompiledTree {
    fn lookup(&self) -> Lookup {
        match self.walk {
            Some(_) => Lookup::Walk,
            None if self.program.n_bits() <= BYTE_BITS => Lookup::Byte,
            None => Lookup::TwoBytes,
        }
    }
}

/// Trees compiled for tiles of rows.
pub struct BatchPredictor {
    encoder: Encoder,
    stumps: Option<StepFunctions>,
    /// The trees in bundles of up to [`BUNDLE_TREES`]. Those of one output are in their order.
    bundles: Vec<Vec<CompiledTree>>,
    /// The outputs that share a column of scores: [`LANES`] if every tree has several, or else 1.
    n_lanes: usize,
    /// All trees' values. Padding lets any exit index from any tree's start without a bounds check.
    values: Vec<f64>,
}

/// One thread's working memory for a tile.
pub struct TileBuffers {
    tile: EncodedTile,
    boundaries: Box<Boundaries>,
    /// By column, then row, then lane.
    scores: Vec<[f64; TILE_ROWS]>,
}

impl BatchPredictor {
    /// `merge_stumps` reorders the sum, so it needs stumps whose values add up exactly.
    pub fn new(trees: &[Tree], merge_stumps: bool) -> Self {
        // The encoder and the trees' programs take about as much as the trees do.
        memory::require(Tree::total_bytes(trees));
        let encoder = Encoder::new(trees);
        let (stumps, mut others): (Vec<_>, Vec<_>) =
            trees.iter().partition(|tree| merge_stumps && tree.splits.len() == 1);
        let stumps = merge_stumps.then(|| StepFunctions::new(stumps.into_iter(), &encoder));
        let are_wide = others.iter().all(|tree| tree.width() > 1 && tree.first_output == 0);
        let n_lanes = if are_wide && !merge_stumps { LANES } else { 1 };
        // A stable sort brings each output's trees together, and keeps the order of that output's sum.
        if others.iter().all(|tree| tree.width() == 1) {
            others.sort_by_key(|tree| tree.first_output);
        }

        let mut predictor =
            Self { encoder, stumps, bundles: Vec::new(), n_lanes, values: Vec::new() };
        others.into_iter().for_each(|tree| predictor.push(tree));
        let are_bytes =
            predictor.bundles.iter().all(|bundle| bundle[0].lookup() != Lookup::TwoBytes);
        let n_exits = if are_bytes { BYTE_VALUES } else { TWO_BYTE_VALUES };
        let padded_len = predictor.values.len() + n_exits * n_lanes;
        memory::resize(&mut predictor.values, padded_len, 0.0);
        predictor
    }

    /// Compiles a tree, and appends it and its values.
    fn push(&mut self, tree: &Tree) {
        check_interrupt();
        let (program, exits) = compile_splits(tree, &self.encoder);
        let leaf_at = |exit: &Node| match *exit {
            Node::Leaf(leaf) => Some(leaf as usize),
            Node::Split(_) => None,
        };
        let leaves: Option<Vec<usize>> = exits.iter().map(leaf_at).collect();
        let walk = leaves.is_none().then(|| DeepWalk::new(tree, &self.encoder, &exits));
        let leaves = leaves.unwrap_or_else(|| (0..tree.n_leaves()).collect());

        let first_value = self.values.len();
        let n_columns = tree.width().div_ceil(self.n_lanes);
        let values_per_column = leaves.len() * self.n_lanes;
        memory::reserve(&mut self.values, n_columns * values_per_column);
        for first_output in (0..tree.width()).step_by(self.n_lanes) {
            for &leaf in &leaves {
                let padded = tree.leaf_values(leaf)[first_output..].iter().chain([&0.0; LANES]);
                self.values.extend(padded.take(self.n_lanes));
            }
        }
        let columns = tree.first_output as usize..tree.first_output as usize + n_columns;
        let tree = CompiledTree { program, walk, columns, first_value, values_per_column };
        let can_join = |last: &[CompiledTree]| {
            last.len() < BUNDLE_TREES
                && last[0].columns == tree.columns
                && last[0].lookup() == tree.lookup()
                && tree.lookup() != Lookup::Walk
        };
        match self.bundles.last_mut() {
            Some(last) if can_join(last) => last.push(tree),
            _ => self.bundles.push(vec![tree]),
        }
    }

    pub fn buffers(&self, n_outputs: usize) -> TileBuffers {
        TileBuffers {
            tile: self.encoder.new_tile(),
            boundaries: bytemuck::zeroed_box(),
            scores: memory::zeroed(n_outputs.next_multiple_of(self.n_lanes)),
        }
    }

    /// Writes `base` plus every tree's values to `sums`, row after row, for up to a tile of rows.
    pub fn sum_tile(
        &self,
        base: &[f64],
        inputs: &BoundInputs,
        rows: Range<usize>,
        buffers: &mut TileBuffers,
        sums: &mut [f64],
    ) {
        let n_rows = rows.len();
        self.encoder.write_bins(inputs, rows, &mut buffers.tile);
        for (output, &base) in base.iter().enumerate() {
            self.scores_of(output, buffers).take(n_rows).for_each(|score| *score = base);
        }
        if let Some(stumps) = &self.stumps {
            stumps.add(&buffers.tile.bins, n_rows, &mut buffers.scores);
        }
        if !self.bundles.is_empty() {
            self.encoder.write_sets(&mut buffers.tile);
            match self.n_lanes {
                LANES => self.add_trees::<LANES>(n_rows, buffers),
                _ => self.add_trees::<1>(n_rows, buffers),
            }
        }
        for output in 0..base.len() {
            let rows = sums.chunks_exact_mut(base.len());
            rows.zip(self.scores_of(output, buffers)).for_each(|(row, score)| row[output] = *score);
        }
    }

    /// Each row's score for one output.
    fn scores_of<'a>(
        &self,
        output: usize,
        buffers: &'a mut TileBuffers,
    ) -> impl Iterator<Item = &'a mut f64> + use<'a> {
        let lane = output % self.n_lanes;
        buffers.scores[output - lane..].as_flattened_mut()[lane..].iter_mut().step_by(self.n_lanes)
    }

    fn add_trees<const N: usize>(&self, n_rows: usize, buffers: &mut TileBuffers) {
        let TileBuffers { tile, boundaries, scores } = buffers;
        let (scores, _) = scores.as_flattened_mut().as_chunks_mut::<N>();
        let (scores, _) = scores.as_chunks_mut::<TILE_ROWS>();
        let mut exits = <[Exits; BUNDLE_TREES]>::zeroed();
        let mut numbers = [[0; TILE_ROWS]; BUNDLE_TREES];
        for bundle in &self.bundles {
            vectorized!(simd => for (tree, exits) in bundle.iter().zip(&mut exits) {
                tree.program.run(simd, &tile.sets, boundaries, exits);
            });
            let first = &bundle[0];
            let scores = &mut scores[first.columns.clone()];
            if first.lookup() == Lookup::Byte {
                let bytes = exits.each_ref().map(|[low, _]| as_bytes(low));
                self.add_bundle::<_, N, BYTE_VALUES>(bundle, bytes, n_rows, scores);
                continue;
            }
            for (exits, numbers) in exits.iter().zip(&mut numbers).take(bundle.len()) {
                join_bytes(exits, numbers);
            }
            let Some(walk) = &first.walk else {
                self.add_bundle::<_, N, TWO_BYTE_VALUES>(
                    bundle,
                    numbers.each_ref(),
                    n_rows,
                    scores,
                );
                continue;
            };
            let mut leaves = numbers[0].map(u32::from);
            walk.run(&tile.bins, &mut leaves[..n_rows]);
            for (column, scores) in scores.iter_mut().enumerate() {
                let values = self.values_of::<N>(first, column);
                vectorized!(for (score, &leaf) in scores.iter_mut().zip(&leaves[..n_rows]) {
                    add_lanes(score, &values[leaf as usize]);
                });
            }
        }
    }

    /// Adds a bundle's values at the rows' exits, whose type `E` has `N_EXITS` values.
    fn add_bundle<E: Copy + Into<usize>, const N: usize, const N_EXITS: usize>(
        &self,
        bundle: &[CompiledTree],
        exits: [&[E; TILE_ROWS]; BUNDLE_TREES],
        n_rows: usize,
        columns: &mut [[[f64; N]; TILE_ROWS]],
    ) {
        for (column, scores) in columns.iter_mut().enumerate() {
            let scores = &mut scores[..n_rows];
            let table = |tree| -> &[_; N_EXITS] {
                self.values_of(tree, column).first_chunk().expect("the values are padded")
            };
            if let Some(trees) = bundle.first_chunk::<BUNDLE_TREES>() {
                let tables = trees.each_ref().map(table);
                vectorized!(add_entries(tables, exits, scores));
                continue;
            }
            for (tree, exits) in bundle.iter().zip(exits) {
                vectorized!(add_entries([table(tree)], [exits], scores));
            }
        }
    }

    /// A tree's values for one of its columns, and everything that follows them.
    fn values_of<const N: usize>(&self, tree: &CompiledTree, column: usize) -> &[[f64; N]] {
        self.values[tree.first_value + column * tree.values_per_column..].as_chunks().0
    }
}

fn join_bytes([low, high]: &Exits, numbers: &mut [u16; TILE_ROWS]) {
    let bytes = as_bytes(low).iter().zip(as_bytes(high));
    vectorized!(for (number, (&low, &high)) in numbers.iter_mut().zip(bytes) {
        *number = u16::from(low) | u16::from(high) << BYTE_BITS;
    });
}

/// Adds to each row's score the entry of each table that the row's exit picks.
#[inline(always)]
fn add_entries<
    E: Copy + Into<usize>,
    const N: usize,
    const N_EXITS: usize,
    const N_TREES: usize,
>(
    tables: [&[[f64; N]; N_EXITS]; N_TREES],
    exits: [&[E; TILE_ROWS]; N_TREES],
    scores: &mut [[f64; N]],
) {
    for (row, score) in (0..TILE_ROWS).zip(scores) {
        let mut sum = *score;
        for (table, exits) in tables.iter().zip(&exits) {
            add_lanes(&mut sum, &table[exits[row].into()]);
        }
        *score = sum;
    }
}

#[inline(always)]
fn add_lanes<const N: usize>(sums: &mut [f64; N], values: &[f64; N]) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
}
