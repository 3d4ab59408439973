//! Compiles a tree's splits into the kind of [`TreeProgram`] that suits its shape.

use super::encode::ByteSplit;
use super::traverse::{BLOCK_SPLITS, Depth3Block, Jump, TreeProgram};
use crate::model::{Node, Tree};
use std::collections::BinaryHeap;

/// A program covers a whole tree of up to this many splits, since its exits must be numbered in one
/// byte. Such a tree has 190 leaves. The sparsest block has [`MIN_BLOCK_SPLITS`] splits, and spends
/// 8 exits on its 6 leaves. So there are at most `190 * 8 / 6` exits, which is under 256.
pub const MAX_PROGRAM_SPLITS: usize = 189;
/// A program covers this many splits at the top of a larger tree, and rows walk the rest.
const TOP_SPLITS: usize = 127;
/// With fewer real splits than this, a block is no faster than their jumps.
const MIN_BLOCK_SPLITS: usize = 5;
/// A symmetric program has one bit for each distinct split, and this many fit a byte.
const BYTE_BITS: usize = u8::BITS as usize;
/// A symmetric tree has at most two programs: one for the low byte, and one for the high byte.
const MAX_SYMMETRIC_SPLITS: usize = 2 * BYTE_BITS;
/// A symmetric program has an exit for every combination of outcomes. This limits their memory.
const MAX_EXITS_PER_LEAF: usize = 16;

/// A tree's program, and the meaning of its results.
pub struct CompiledSplits {
    /// Gives the low byte of each row's exit.
    pub program: TreeProgram,
    /// Gives the high byte, in a symmetric tree that needs one. All exits are then leaves.
    pub high_byte: Option<TreeProgram>,
    /// The node at each exit. It is a split where the program does not cover the whole tree.
    pub exits: Vec<Node>,
}

/// Compiles a tree, given the byte form of each of its splits.
pub fn compile_splits(tree: &Tree, splits: &[ByteSplit]) -> CompiledSplits {
    match symmetric_splits(tree, splits) {
        Some(distinct) => compile_symmetric(tree, splits, &distinct),
        None => compile_general(tree, splits),
    }
}

/// A tree's distinct splits, if they are few enough for a symmetric program.
/// That holds for symmetric (oblivious) trees, and for any tree that is very small.
pub fn symmetric_splits(tree: &Tree, splits: &[ByteSplit]) -> Option<Vec<ByteSplit>> {
    let mut distinct = Vec::new();
    for split in splits {
        if !distinct.contains(split) {
            distinct.push(*split);
        }
        if distinct.len() > MAX_SYMMETRIC_SPLITS {
            return None;
        }
    }
    let n_exits = 1 << distinct.len();
    (n_exits <= MAX_EXITS_PER_LEAF * tree.n_leaves()).then_some(distinct)
}

fn compile_symmetric(tree: &Tree, splits: &[ByteSplit], distinct: &[ByteSplit]) -> CompiledSplits {
    // An exit has a bit set for each distinct split that went right. The last split's is lowest.
    let leaf_at = |exit: usize| {
        let mut node = tree.root();
        while let Node::Split(index) = node {
            let split = splits[index as usize];
            let bit = distinct.iter().rev().position(|&other| other == split);
            let side = (exit >> bit.expect("every split is listed")) & 1;
            node = tree.splits[index as usize].children[side];
        }
        node
    };
    let (high, low) = distinct.split_at(distinct.len().saturating_sub(BYTE_BITS));
    CompiledSplits {
        program: TreeProgram::Symmetric(low.to_vec()),
        high_byte: (!high.is_empty()).then(|| TreeProgram::Symmetric(high.to_vec())),
        exits: (0..1 << distinct.len()).map(leaf_at).collect(),
    }
}

fn compile_general(tree: &Tree, splits: &[ByteSplit]) -> CompiledSplits {
    let mut compiler = ProgramCompiler {
        tree,
        splits,
        is_covered: choose_covered_splits(tree),
        jumps: Vec::new(),
        blocks: Vec::new(),
        exits: Vec::new(),
    };
    compiler.emit(tree.root());
    let ProgramCompiler { jumps, blocks, exits, .. } = compiler;
    CompiledSplits { program: TreeProgram::General { jumps, blocks }, high_byte: None, exits }
}

/// Whether the program covers each split. In a large tree it takes the splits with the most levels
/// below them, which leaves the shortest walks. Ties go to the one with more training weight.
fn choose_covered_splits(tree: &Tree) -> Vec<bool> {
    if tree.splits.len() <= MAX_PROGRAM_SPLITS {
        return vec![true; tree.splits.len()];
    }
    let heights = tree.fold_subtrees(|_| 0, |[left, right]| 1 + left.max(right));
    let covers = tree.side_covers();
    let mut is_covered = vec![false; tree.splits.len()];
    // Each candidate is a height, a weight and the index of a split. The root is the first.
    let mut candidates = BinaryHeap::from([(0, 0, 0)]);
    for _ in 0..TOP_SPLITS {
        let Some((_, _, index)) = candidates.pop() else { break };
        is_covered[index] = true;
        for (side, child) in tree.splits[index].children.into_iter().enumerate() {
            if let Node::Split(child) = child {
                // The bits of a float that is not negative sort as the float does.
                let weight = covers[index][side].to_bits();
                candidates.push((heights[index][side], weight, child as usize));
            }
        }
    }
    is_covered
}

/// Builds a general program by a depth-first pass, which numbers the exits from left to right.
struct ProgramCompiler<'a> {
    tree: &'a Tree,
    splits: &'a [ByteSplit],
    is_covered: Vec<bool>,
    jumps: Vec<Jump>,
    blocks: Vec<Depth3Block>,
    exits: Vec<Node>,
}

impl ProgramCompiler<'_> {
    /// A node's split and children, or `None` if the node is an exit.
    fn covered_split(&self, node: Node) -> Option<(ByteSplit, [Node; 2])> {
        let Node::Split(index) = node else { return None };
        let index = index as usize;
        self.is_covered[index].then(|| (self.splits[index], self.tree.splits[index].children))
    }

    fn next_exit(&self) -> i8 {
        self.exits.len() as i8
    }

    fn emit(&mut self, node: Node) {
        let Some((split, [left, right])) = self.covered_split(node) else {
            self.exits.push(node);
            return;
        };
        if let Some((block, exits)) = self.as_block(node) {
            self.blocks.push(block);
            self.exits.extend(exits);
            return;
        }
        let jump = self.jumps.len();
        self.jumps.push(Jump { split, from: self.next_exit(), to: 0 });
        self.emit(left);
        self.jumps[jump].to = self.next_exit();
        self.emit(right);
    }

    /// The subtree below a node as a block and its exits, if the subtree has three levels, fills
    /// most of them, and has only numeric splits.
    fn as_block(&self, root: Node) -> Option<(Depth3Block, [Node; BLOCK_SPLITS + 1])> {
        let mut block = Depth3Block { first_exit: self.next_exit(), ..Depth3Block::default() };
        // The block's splits and then its exits, level by level.
        let mut nodes = [root; 2 * BLOCK_SPLITS + 1];
        let mut n_splits = 0;
        for position in 0..BLOCK_SPLITS {
            let children = match self.covered_split(nodes[position]) {
                Some((split, _)) if split.is_categorical() => return None,
                Some((split, children)) => {
                    block.byte_columns[position] = split.byte_column;
                    block.thresholds[position] = split.threshold;
                    n_splits += 1;
                    children
                }
                // Where a branch ends early, both sides of a dummy split lead to the same node.
                None => [nodes[position]; 2],
            };
            nodes[2 * position + 1..][..2].copy_from_slice(&children);
        }
        let exits = *nodes.last_chunk()?;
        let is_deeper = exits.iter().any(|&exit| self.covered_split(exit).is_some());
        (n_splits >= MIN_BLOCK_SPLITS && !is_deeper).then_some((block, exits))
    }
}
