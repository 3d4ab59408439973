//! The lower part of a large tree, which rows traverse node by node, without branches.

use super::TILE_ROWS;
use super::encode::{BinSplit, Encoder, TileBins};
use crate::memory;
use crate::model::{ByteSet, Node, Tree};

/// Rows take this many steps before those that have reached a leaf are dropped.
const STEPS_PER_PASS: usize = 2;
/// In place of [`WalkNode::shift`], this marks a categorical split.
const CATEGORICAL: u32 = 2;

/// A split or a leaf. A leaf is its own left child and sends every row left, so rows stay in it.
struct WalkNode {
    column: u32,
    /// This is subtracted from a row's bin. 1 wraps a missing value around to the top.
    shift: u32,
    /// What is then higher than this goes right. A categorical split has its set's index here.
    threshold: u32,
    /// The index of the left child. The right child follows it.
    left: u32,
}

/// The nodes at and below the exits of a tree's program.
pub struct DeepWalk {
    /// First the node at each exit, and then those below them, level by level.
    nodes: Vec<WalkNode>,
    /// The tree's leaf for each node, with 0 where the node is a split.
    leaves: Vec<u32>,
    sets: Vec<ByteSet>,
}

impl DeepWalk {
    pub fn new(tree: &Tree, encoder: &Encoder, exits: &[Node]) -> Self {
        let n_nodes = exits.len() + 2 * tree.splits.len();
        let mut walk = Self {
            nodes: memory::with_capacity(n_nodes),
            leaves: memory::with_capacity(n_nodes),
            sets: Vec::new(),
        };
        let mut queue = exits.to_vec();
        while let Some(&node) = queue.get(walk.nodes.len()) {
            let (node, leaf) = match node {
                Node::Leaf(leaf) => {
                    let left = walk.nodes.len() as u32;
                    (WalkNode { column: 0, shift: 0, threshold: u32::MAX, left }, leaf)
                }
                Node::Split(index) => {
                    let split = &tree.splits[index as usize];
                    let left = queue.len() as u32;
                    queue.extend(split.children);
                    (walk.split_node(encoder.bin_split(split), left), 0)
                }
            };
            walk.nodes.push(node);
            walk.leaves.push(leaf);
        }
        walk
    }

    fn split_node(&mut self, split: BinSplit, left: u32) -> WalkNode {
        match split {
            BinSplit::Threshold { column, bin, missing_right } => {
                let shift = u32::from(missing_right);
                WalkNode { column, shift, threshold: bin - shift, left }
            }
            BinSplit::Groups { column, right } => {
                let threshold = self.sets.len() as u32;
                self.sets.push(*right);
                WalkNode { column, shift: CATEGORICAL, threshold, left }
            }
        }
    }

    /// The memory that it takes.
    pub fn n_bytes(&self) -> usize {
        size_of_val(&*self.nodes) + size_of_val(&*self.leaves) + size_of_val(&*self.sets)
    }

    /// Replaces each row's exit from the tree's program by its leaf.
    pub fn run(&self, bins: &[TileBins], positions: &mut [u32]) {
        if self.sets.is_empty() {
            self.walk::<false>(bins, positions);
        } else {
            self.walk::<true>(bins, positions);
        }
        positions.iter_mut().for_each(|position| *position = self.leaves[*position as usize]);
    }

    /// Rows take each step one after another, so that their loads overlap.
    fn walk<const HAS_SETS: bool>(&self, bins: &[TileBins], positions: &mut [u32]) {
        let mut walking: [u16; TILE_ROWS] = std::array::from_fn(|row| row as u16);
        let mut n_walking = positions.len();
        while n_walking > 0 {
            let mut n_remaining = 0;
            for at in 0..n_walking {
                // The remainders change nothing, but they spare bounds checks.
                let row = usize::from(walking[at % TILE_ROWS]) % TILE_ROWS;
                let mut position = positions[row];
                let mut previous = position;
                for _ in 0..STEPS_PER_PASS {
                    let node = &self.nodes[position as usize];
                    let bin = bins[node.column as usize][row];
                    let goes_right = if HAS_SETS && node.shift == CATEGORICAL {
                        self.sets[node.threshold as usize].contains(bin as u8)
                    } else {
                        bin.wrapping_sub(node.shift) > node.threshold
                    };
                    previous = position;
                    position = node.left + u32::from(goes_right);
                }
                positions[row] = position;
                walking[n_remaining % TILE_ROWS] = row as u16;
                n_remaining += usize::from(position != previous);
            }
            n_walking = n_remaining;
        }
    }
}
