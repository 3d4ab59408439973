//! Batch prediction with SIMD, one tile of 256 rows at a time.
//!
//! 1. [`encode`] turns the tile's values into bytes, so that one instruction tests many rows.
//! 2. [`traverse`] runs each tree's program from [`compile`]. It tests every split on every row
//!    without branches, and leaves each row with a byte that says where it exits the tree.
//! 3. That byte indexes a table of the tree's values, which are added to the scores.
//!
//! One byte cannot number the leaves of a large tree. Such a tree is cut into [`subtrees`], or its
//! program covers only the top and a [`deep_walk`] does the rest.

mod compile;
mod deep_walk;
mod encode;
mod subtrees;
mod traverse;

use super::BoundInputs;
use crate::memory;
use crate::model::{Node, Tree};
use crate::numeric::simd::vectorized;
use crate::parallel::check_interrupt;
use bytemuck::Zeroable;
use compile::{CompiledSplits, compile_splits, symmetric_splits};
use deep_walk::DeepWalk;
use encode::{ByteEncoder, ByteSplit, TileColumn};
use fearless_simd::Simd;
use std::collections::BTreeMap;
use std::ops::Range;
use subtrees::cut_into_subtrees;
use traverse::TreeProgram;

/// The number of rows that are predicted together.
pub const TILE_ROWS: usize = 256;
/// The number of rows in one vector of bytes.
const VECTOR_ROWS: usize = 64;
/// The number of values that a byte can have.
const BYTE_VALUES: usize = 256;
/// The values of this many trees are added to a score while it is in a register.
const BUNDLE_TREES: usize = 4;

/// How to get from a row's exit byte to the index of its value, where one byte is not enough.
enum SecondStep {
    /// Another program gives the index's high byte.
    HighByte(TreeProgram),
    /// The row walks on from its exit to a leaf.
    Walk(DeepWalk),
}

struct CompiledTree {
    program: TreeProgram,
    second_step: Option<SecondStep>,
    outputs: Range<usize>,
    /// Where its values start among the predictor's. They go output after output.
    first_value: usize,
    values_per_output: usize,
}

impl CompiledTree {
    fn can_share_bundle_with(&self, other: &Self) -> bool {
        self.second_step.is_none()
            && other.second_step.is_none()
            && self.outputs.len() == 1
            && self.outputs == other.outputs
    }
}

/// Trees compiled for tiles of rows.
pub struct BatchPredictor {
    encoder: ByteEncoder,
    /// The trees in bundles of up to [`BUNDLE_TREES`]. Those of one output are in their order.
    bundles: Vec<Vec<CompiledTree>>,
    /// All trees' values. Padding lets any byte index from any tree's start without a bounds check.
    values: Vec<f64>,
}

/// One thread's working memory for a tile.
pub struct TileBuffers {
    byte_columns: Vec<TileColumn>,
    /// For each output, each row's score.
    scores: Vec<[f64; TILE_ROWS]>,
}

impl BatchPredictor {
    /// `merge_stumps` reorders the sum, so it needs stumps whose values add up exactly.
    pub fn new(trees: &[Tree], merge_stumps: bool) -> Self {
        // The encoder and the trees' programs take about as much as the trees do.
        memory::require(Tree::total_bytes(trees));
        let mut predictor =
            Self { encoder: ByteEncoder::new(trees), bundles: Vec::new(), values: Vec::new() };
        let mut compiled = Vec::new();
        // The sum of the stumps that share their outputs and their byte column, for each byte.
        let mut step_functions = BTreeMap::new();
        for tree in trees {
            check_interrupt();
            let splits = predictor.encoder.byte_splits(tree);
            if merge_stumps && let [split] = splits[..] {
                let sums = step_functions
                    .entry((tree.first_output as usize, tree.width(), split.byte_column))
                    .or_insert_with(|| memory::zeroed(BYTE_VALUES * tree.width()));
                predictor.add_to_step_function(tree, split, sums);
            } else if symmetric_splits(tree, &splits).is_none()
                && let Some(subtrees) = cut_into_subtrees(tree)
            {
                for subtree in &subtrees {
                    let splits = predictor.encoder.byte_splits(subtree);
                    compiled.push(predictor.compile(subtree, &splits));
                }
            } else {
                compiled.push(predictor.compile(tree, &splits));
            }
        }
        for ((first_output, width, byte_column), sums) in step_functions {
            compiled.push(CompiledTree {
                program: TreeProgram::StepFunction { byte_column },
                second_step: None,
                outputs: first_output..first_output + width,
                first_value: predictor.values.len(),
                values_per_output: BYTE_VALUES,
            });
            memory::reserve(&mut predictor.values, sums.len());
            predictor.values.extend(sums);
        }
        let padded_len = predictor.values.len() + BYTE_VALUES;
        memory::resize(&mut predictor.values, padded_len, 0.0);
        predictor.bundles = bundle(compiled);
        predictor
    }

    /// Adds a stump's value for each byte to `sums`, which go output after output.
    fn add_to_step_function(&self, stump: &Tree, split: ByteSplit, sums: &mut [f64]) {
        for byte in 0..=u8::MAX {
            let side = usize::from(self.encoder.goes_right(split, byte as i8));
            let Node::Leaf(leaf) = stump.splits[0].children[side] else { continue };
            let sums = sums[usize::from(byte)..].iter_mut().step_by(BYTE_VALUES);
            sums.zip(stump.leaf_values(leaf as usize)).for_each(|(sum, value)| *sum += value);
        }
    }

    /// Compiles a tree, and appends its values to the predictor's.
    fn compile(&mut self, tree: &Tree, splits: &[ByteSplit]) -> CompiledTree {
        let CompiledSplits { program, high_byte, exits } = compile_splits(tree, splits);
        let leaf_at = |exit: &Node| match *exit {
            Node::Leaf(leaf) => Some(leaf),
            Node::Split(_) => None,
        };
        let (second_step, leaves) = match exits.iter().map(leaf_at).collect() {
            Some(leaves) => (high_byte.map(SecondStep::HighByte), leaves),
            None => {
                let (walk, leaves) = DeepWalk::new(tree, splits, &exits);
                (Some(SecondStep::Walk(walk)), leaves)
            }
        };
        let first_value = self.values.len();
        memory::reserve(&mut self.values, leaves.len() * tree.width());
        for output in 0..tree.width() {
            self.values.extend(leaves.iter().map(|&leaf| tree.leaf_values(leaf as usize)[output]));
        }
        let first_output = tree.first_output as usize;
        CompiledTree {
            program,
            second_step,
            outputs: first_output..first_output + tree.width(),
            first_value,
            values_per_output: leaves.len(),
        }
    }

    pub fn buffers(&self, n_outputs: usize) -> TileBuffers {
        TileBuffers {
            byte_columns: memory::zeroed(self.encoder.n_byte_columns()),
            scores: memory::zeroed(n_outputs),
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
        for (scores, &base) in buffers.scores.iter_mut().zip(base) {
            scores.fill(base);
        }
        self.encoder.encode(inputs, rows, &mut buffers.byte_columns);
        // A full tile gets a copy of the code with a constant length, in which the loops unroll.
        vectorized!(simd => if n_rows == TILE_ROWS {
            self.add_trees(simd, TILE_ROWS, buffers)
        } else {
            self.add_trees(simd, n_rows, buffers)
        });
        for (output, scores) in buffers.scores.iter().enumerate() {
            let rows = sums.chunks_exact_mut(base.len());
            rows.zip(scores).for_each(|(row, &score)| row[output] = score);
        }
    }

    /// A tree's values for one of its outputs, and everything that follows them.
    #[inline(always)]
    fn values_of(&self, tree: &CompiledTree, output: usize) -> &[f64] {
        &self.values[tree.first_value + output * tree.values_per_output..]
    }

    /// The same values, as a table that any byte can index.
    #[inline(always)]
    fn byte_table(&self, tree: &CompiledTree, output: usize) -> &[f64; BYTE_VALUES] {
        self.values_of(tree, output).first_chunk().expect("the values are padded")
    }

    #[inline(always)]
    fn add_trees<S: Simd>(&self, simd: S, n_rows: usize, buffers: &mut TileBuffers) {
        let TileBuffers { byte_columns, scores } = buffers;
        let n_vectors = n_rows.div_ceil(VECTOR_ROWS);
        let mut exits = <[TileColumn; BUNDLE_TREES]>::zeroed();
        for bundle in &self.bundles {
            for (tree, exits) in bundle.iter().zip(&mut exits) {
                tree.program.run(simd, &self.encoder, byte_columns, n_vectors, exits);
            }
            let exits: &[[u8; TILE_ROWS]; BUNDLE_TREES] = bytemuck::cast_ref(&exits);
            if let [a, b, c, d] = &bundle[..] {
                let tables = [
                    self.byte_table(a, 0),
                    self.byte_table(b, 0),
                    self.byte_table(c, 0),
                    self.byte_table(d, 0),
                ];
                for (row, score) in scores[a.outputs.start][..n_rows].iter_mut().enumerate() {
                    *score = tables
                        .iter()
                        .zip(exits)
                        .fold(*score, |sum, (table, exits)| sum + table[usize::from(exits[row])]);
                }
                continue;
            }
            for (tree, exits) in bundle.iter().zip(exits) {
                let scores = &mut scores[tree.outputs.clone()];
                if let Some(step) = &tree.second_step {
                    let indices = self.run_second_step(simd, step, byte_columns, exits, n_rows);
                    for (output, scores) in scores.iter_mut().enumerate() {
                        let values = self.values_of(tree, output);
                        for (score, &index) in scores[..n_rows].iter_mut().zip(&indices) {
                            *score += values[index as usize];
                        }
                    }
                } else {
                    for (output, scores) in scores.iter_mut().enumerate() {
                        let table = self.byte_table(tree, output);
                        for (score, &exit) in scores[..n_rows].iter_mut().zip(exits) {
                            *score += table[usize::from(exit)];
                        }
                    }
                }
            }
        }
    }

    /// The index of each row's value, given its exit byte.
    #[inline(always)]
    fn run_second_step<S: Simd>(
        &self,
        simd: S,
        step: &SecondStep,
        byte_columns: &[TileColumn],
        exits: &[u8; TILE_ROWS],
        n_rows: usize,
    ) -> [u32; TILE_ROWS] {
        match step {
            SecondStep::Walk(walk) => walk.run(&self.encoder, byte_columns, exits, n_rows),
            SecondStep::HighByte(program) => {
                let n_vectors = n_rows.div_ceil(VECTOR_ROWS);
                let mut high_bytes = TileColumn::zeroed();
                program.run(simd, &self.encoder, byte_columns, n_vectors, &mut high_bytes);
                let mut indices = [0; TILE_ROWS];
                for ((index, &high), &low) in indices.iter_mut().zip(high_bytes.rows()).zip(exits) {
                    *index = u32::from(high as u8) << u8::BITS | u32::from(low);
                }
                indices
            }
        }
    }
}

/// Groups neighbouring trees that can be added to a score together.
fn bundle(mut trees: Vec<CompiledTree>) -> Vec<Vec<CompiledTree>> {
    // A stable sort brings each output's trees together, and keeps the order of that output's sum.
    if trees.iter().all(|tree| tree.outputs.len() == 1) {
        trees.sort_by_key(|tree| tree.outputs.start);
    }
    let mut bundles: Vec<Vec<CompiledTree>> = Vec::new();
    for tree in trees {
        match bundles.last_mut() {
            Some(last) if last.len() < BUNDLE_TREES && last[0].can_share_bundle_with(&tree) => {
                last.push(tree)
            }
            _ => bundles.push(vec![tree]),
        }
    }
    bundles
}
