//! The compiled trees and their values, and the loops that add those values to a tile's scores.

use super::compile::{compile_splits, compile_symmetric};
use super::deep_walk::DeepWalk;
use super::encode::{EncodedTile, Encoder};
use super::row_sets::{BYTE_BITS, as_bytes};
use super::traverse::{Boundaries, Exits, TreeProgram};
use super::{OutcomeTable, TILE_ROWS};
use crate::memory;
use crate::model::{Node, Tree};
use crate::numeric::simd::{prefetch, vectorized};
use crate::parallel::check_interrupt;
use bytemuck::Zeroable;
use smallvec::SmallVec;
use std::ops::Range;

/// The numbers of exits that one byte and two bytes can tell apart.
const BYTE_VALUES: usize = 1 << 8;
const TWO_BYTE_VALUES: usize = 1 << 16;
/// The values of this many trees are added to a score while it is in a register.
const BUNDLE_TREES: usize = 4;
/// Where trees add to several outputs, this many of those are added at once.
pub const LANES: usize = 4;
/// A bundle's trees can each have this many values in the fastest cache.
const MAX_PREFETCHED_VALUES: usize = 512;
const VALUES_PER_CACHE_LINE: usize = 8;

struct CompiledTree {
    program: TreeProgram,
    /// Takes rows from their exits to their leaves, if the exits are not all leaves.
    walk: Option<DeepWalk>,
    /// The columns of the tile's scores that it adds to.
    columns: SmallVec<usize, 1>,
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
    fn n_values(&self) -> usize {
        self.columns.len() * self.values_per_column
    }

    fn n_bytes(&self) -> usize {
        let walk = self.walk.as_ref().map_or(0, DeepWalk::n_bytes);
        self.program.n_bytes() + walk + self.n_values() * size_of::<f64>()
    }

    fn lookup(&self) -> Lookup {
        match self.walk {
            Some(_) => Lookup::Walk,
            None if self.program.n_bits() <= BYTE_BITS => Lookup::Byte,
            None => Lookup::TwoBytes,
        }
    }
}

/// Compiled trees in bundles of up to [`BUNDLE_TREES`]. Those of one output are in their order.
pub struct Bundles {
    bundles: Vec<Vec<CompiledTree>>,
    /// The outputs that share a column of scores: [`LANES`] if every tree has several, or else 1.
    pub n_lanes: usize,
    /// All trees' values. Padding lets any exit index from any tree's start without a bounds check.
    values: Vec<f64>,
}

impl Bundles {
    pub fn of_trees(trees: &[&Tree], encoder: &Encoder, n_lanes: usize) -> Self {
        let mut bundles = Self { bundles: Vec::new(), n_lanes, values: Vec::new() };
        trees.iter().for_each(|tree| bundles.push_tree(tree, encoder));
        bundles.padded()
    }

    pub fn of_tables(tables: &[OutcomeTable], encoder: &Encoder) -> Self {
        let n_values = tables.iter().map(|table| table.values.len()).sum();
        let values = memory::with_capacity(n_values);
        let mut bundles = Self { bundles: Vec::new(), n_lanes: 1, values };
        for table in tables {
            bundles.push(CompiledTree {
                program: compile_symmetric(&table.splits, encoder),
                walk: None,
                columns: table.outputs.iter().copied().collect(),
                first_value: bundles.values.len(),
                values_per_column: 1 << table.splits.len(),
            });
            bundles.values.extend(&table.values);
        }
        bundles.padded()
    }

    fn padded(mut self) -> Self {
        let are_bytes = self.bundles.iter().all(|bundle| bundle[0].lookup() != Lookup::TwoBytes);
        let n_exits = if are_bytes { BYTE_VALUES } else { TWO_BYTE_VALUES };
        let padded_len = self.values.len() + n_exits * self.n_lanes;
        memory::resize(&mut self.values, padded_len, 0.0);
        self
    }

    /// Compiles a tree, and appends it and its values.
    fn push_tree(&mut self, tree: &Tree, encoder: &Encoder) {
        check_interrupt();
        let (program, exits) = compile_splits(tree, encoder);
        let leaf_at = |exit: &Node| match *exit {
            Node::Leaf(leaf) => Some(leaf as usize),
            Node::Split(_) => None,
        };
        let leaves: Option<Vec<usize>> = exits.iter().map(leaf_at).collect();
        let walk = leaves.is_none().then(|| DeepWalk::new(tree, encoder, &exits));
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
        let columns = (tree.first_output as usize..).take(n_columns).collect();
        self.push(CompiledTree { program, walk, columns, first_value, values_per_column });
    }

    fn push(&mut self, tree: CompiledTree) {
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

    /// Cuts the list of bundles into groups, each of which takes about this much memory.
    pub fn groups(&self, group_bytes: usize) -> Vec<Range<usize>> {
        let mut groups: Vec<Range<usize>> = Vec::new();
        let mut n_bytes = 0;
        for (position, bundle) in self.bundles.iter().enumerate() {
            match groups.last_mut() {
                Some(group) if n_bytes < group_bytes => group.end += 1,
                _ => {
                    groups.push(position..position + 1);
                    n_bytes = 0;
                }
            }
            n_bytes += bundle.iter().map(CompiledTree::n_bytes).sum::<usize>();
        }
        groups
    }

    /// Adds a group's values to the scores of a tile's rows, which go by column, row and lane.
    pub fn add(
        &self,
        group: Range<usize>,
        tile: &EncodedTile,
        boundaries: &mut Boundaries,
        scores: &mut [f64],
    ) {
        match self.n_lanes {
            LANES => self.add_group::<LANES>(group, tile, boundaries, scores),
            _ => self.add_group::<1>(group, tile, boundaries, scores),
        }
    }

    fn add_group<const N: usize>(
        &self,
        group: Range<usize>,
        tile: &EncodedTile,
        boundaries: &mut Boundaries,
        scores: &mut [f64],
    ) {
        let n_rows = tile.n_rows;
        let (scores, _) = scores.as_chunks_mut::<N>();
        let (scores, _) = scores.as_chunks_mut::<TILE_ROWS>();
        let mut exits = <[Exits; BUNDLE_TREES]>::zeroed();
        let mut numbers = [[0; TILE_ROWS]; BUNDLE_TREES];
        for bundle in &self.bundles[group] {
            vectorized!(simd => for (tree, exits) in bundle.iter().zip(&mut exits) {
                self.prefetch_values(tree);
                tree.program.run(simd, &tile.sets, boundaries, exits);
            });
            let first = &bundle[0];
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
            for (position, &column) in first.columns.iter().enumerate() {
                let values = self.values_of::<N>(first, position);
                vectorized!(
                    for (score, &leaf) in scores[column].iter_mut().zip(&leaves[..n_rows]) {
                        add_lanes(score, &values[leaf as usize]);
                    }
                );
            }
        }
    }

    /// Starts to fetch a tree's values, because the CPU cannot foresee the order of their use.
    #[inline(always)]
    fn prefetch_values(&self, tree: &CompiledTree) {
        let n_values = tree.n_values().min(MAX_PREFETCHED_VALUES);
        for offset in (0..n_values).step_by(VALUES_PER_CACHE_LINE) {
            prefetch(&self.values, tree.first_value + offset);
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
        for (position, &column) in bundle[0].columns.iter().enumerate() {
            let scores = &mut columns[column][..n_rows];
            let table = |tree| -> &[_; N_EXITS] {
                self.values_of(tree, position).first_chunk().expect("the values are padded")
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

    /// A tree's values for the column at this position among its own, and everything that follows them.
    fn values_of<const N: usize>(&self, tree: &CompiledTree, position: usize) -> &[[f64; N]] {
        self.values[tree.first_value + position * tree.values_per_column..].as_chunks().0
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
