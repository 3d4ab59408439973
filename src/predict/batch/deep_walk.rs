//! The lower part of a large tree, which rows traverse node by node, without branches.

use super::TILE_ROWS;
use super::encode::{ByteEncoder, ByteSplit, TileColumn};
use crate::model::{Node, Tree};
use crate::predict::breadth_first::{ListedNode, breadth_first};

/// This many rows move in lockstep, which hides the latency of loading each node.
const INTERLEAVED_ROWS: usize = 32;
/// Testing whether all rows have reached a leaf takes time, so it starts only at this depth.
const MIN_DEPTH_FOR_EARLY_EXIT: usize = 3;

/// A split or a leaf. A leaf is its own left child and sends every row left, so rows stay in it.
struct WalkNode {
    split: ByteSplit,
    /// The index of the left child. The right child follows it.
    left: u32,
}

/// The nodes at and below the exits of a tree's program.
pub struct DeepWalk {
    /// First the node at each exit, and then those below them, level by level.
    nodes: Vec<WalkNode>,
    has_categorical_splits: bool,
    max_depth: usize,
}

impl DeepWalk {
    /// Also returns the tree's leaf for each of the walk's nodes, with 0 where the node is a split.
    pub fn new(tree: &Tree, splits: &[ByteSplit], exits: &[Node]) -> (Self, Vec<u32>) {
        let mut nodes = Vec::new();
        let mut leaves = Vec::new();
        let mut max_depth = 0;
        for ListedNode { node, depth, left } in breadth_first(tree, exits) {
            let (split, leaf) = match node {
                Node::Leaf(leaf) => (ByteSplit::ALWAYS_LEFT, leaf),
                Node::Split(index) => (splits[index as usize], 0),
            };
            nodes.push(WalkNode { split, left });
            leaves.push(leaf);
            max_depth = depth;
        }
        let has_categorical_splits = nodes.iter().any(|node| node.split.is_categorical());
        (Self { nodes, has_categorical_splits, max_depth }, leaves)
    }

    /// The node at which each row ends, given its exit from the tree's program.
    pub fn run(
        &self,
        encoder: &ByteEncoder,
        byte_columns: &[TileColumn],
        exits: &[u8; TILE_ROWS],
        n_rows: usize,
    ) -> [u32; TILE_ROWS] {
        if self.has_categorical_splits {
            self.run_with(byte_columns, exits, n_rows, |split, byte| {
                encoder.goes_right(split, byte)
            })
        } else {
            self.run_with(byte_columns, exits, n_rows, |split, byte| byte > split.threshold)
        }
    }

    fn run_with(
        &self,
        byte_columns: &[TileColumn],
        exits: &[u8; TILE_ROWS],
        n_rows: usize,
        goes_right: impl Fn(ByteSplit, i8) -> bool,
    ) -> [u32; TILE_ROWS] {
        let mut all_positions = exits.map(u32::from);
        let nodes = &self.nodes[..];
        let (groups, _) = all_positions.as_chunks_mut::<INTERLEAVED_ROWS>();
        let n_groups = n_rows.div_ceil(INTERLEAVED_ROWS);
        for (group, positions) in groups.iter_mut().enumerate().take(n_groups) {
            for depth in 0..self.max_depth {
                let before = *positions;
                for (lane, position) in positions.iter_mut().enumerate() {
                    let node = &nodes[*position as usize];
                    // The remainder changes nothing, but it spares a bounds check.
                    let row = (group * INTERLEAVED_ROWS + lane) % TILE_ROWS;
                    let byte = byte_columns[node.split.byte_column as usize].rows()[row];
                    *position = node.left + u32::from(goes_right(node.split, byte));
                }
                if depth >= MIN_DEPTH_FOR_EARLY_EXIT && before == *positions {
                    break;
                }
            }
        }
        all_positions
    }
}
