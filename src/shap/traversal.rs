//! A tree flattened into a depth-first traversal, with what TreeSHAP needs at each edge.

use crate::model::{Node, Tree};

/// The link from a split to one of its children.
pub struct Edge {
    /// The index of the split at its upper end.
    pub split: usize,
    pub is_right: bool,
    /// The column that the split tests, as a [player](super::players).
    pub column: usize,
    /// The depth of its lower end. The root has depth 0.
    pub depth: usize,
    /// The depth of the nearest edge above it that tests the same column, or 0 if there is none.
    pub earlier_depth: usize,
    /// The share of its split's training weight that takes it.
    pub share: f64,
    /// The product of the shares of the edges above it that test the same column.
    pub earlier_share: f64,
}

/// A move along an edge.
#[derive(Clone, Copy)]
pub enum EdgeMove {
    /// Down to a split.
    Down,
    /// Back up from a split.
    Up,
    /// Down to the leaf with this index, and straight back up.
    Leaf(usize),
}

pub struct Traversal {
    pub edges: Vec<Edge>,
    /// The moves in depth-first order, each with the index of its edge.
    pub moves: Vec<(EdgeMove, usize)>,
    /// The depth of the deepest leaf.
    pub depth: usize,
    /// The largest number of distinct columns on a path from the root to a leaf.
    pub max_path_columns: usize,
    /// The share of the training weight in each leaf.
    pub leaf_shares: Vec<f64>,
}

/// A move that is still to be made. A tree can be too deep for recursion, so these go on a stack.
enum PendingMove {
    Down { split: usize, side: usize },
    Up,
}

impl PendingMove {
    /// The moves to a split's children, in the order for a stack to give the left one first.
    fn to_children(split: usize) -> [Self; 2] {
        [Self::Down { split, side: 1 }, Self::Down { split, side: 0 }]
    }
}

/// An edge on the path from the root to the current node.
struct PathEntry {
    edge: usize,
    /// The share of all training weight that reaches the edge's lower end.
    node_share: f64,
}

impl Traversal {
    /// The least memory that a tree's traversal takes. A split has two edges, with three moves
    /// between them on average.
    pub fn n_bytes(tree: &Tree) -> usize {
        let per_split = 2 * size_of::<Edge>() + 3 * size_of::<(EdgeMove, usize)>();
        tree.splits.len() * per_split + tree.n_leaves() * size_of::<f64>()
    }

    /// `players` has the player of each input.
    pub fn new(tree: &Tree, players: &[usize]) -> Self {
        let mut traversal = Self {
            edges: Vec::with_capacity(2 * tree.splits.len()),
            moves: Vec::with_capacity(3 * tree.splits.len()),
            depth: 0,
            max_path_columns: 0,
            leaf_shares: vec![1.0; tree.n_leaves()],
        };
        let covers = tree.side_covers();
        let mut path: Vec<PathEntry> = Vec::new();
        let mut pending = Vec::new();
        if !tree.splits.is_empty() {
            pending.extend(PendingMove::to_children(0));
        }
        while let Some(next) = pending.pop() {
            let PendingMove::Down { split, side } = next else {
                let entry = path.pop().expect("every move up follows a move down");
                traversal.moves.push((EdgeMove::Up, entry.edge));
                continue;
            };
            let column = players[tree.splits[split].input as usize];
            let split_cover = covers[split][0] + covers[split][1];
            let share = if split_cover > 0.0 { covers[split][side] / split_cover } else { 0.5 };
            let node_share = path.last().map_or(1.0, |entry| entry.node_share) * share;
            let edge = traversal.push_edge(&path, split, side, column, share);
            match tree.splits[split].children[side] {
                Node::Leaf(leaf) => {
                    traversal.leaf_shares[leaf as usize] = node_share;
                    traversal.moves.push((EdgeMove::Leaf(leaf as usize), edge));
                }
                Node::Split(child) => {
                    traversal.moves.push((EdgeMove::Down, edge));
                    path.push(PathEntry { edge, node_share });
                    pending.push(PendingMove::Up);
                    pending.extend(PendingMove::to_children(child as usize));
                }
            }
        }
        traversal
    }

    /// Adds an edge below the end of a path, and returns its index.
    fn push_edge(
        &mut self,
        path: &[PathEntry],
        split: usize,
        side: usize,
        column: usize,
        share: f64,
    ) -> usize {
        let above = path.iter().map(|entry| &self.edges[entry.edge]);
        let earlier = above.clone().rfind(|edge| edge.column == column);
        let edge = Edge {
            split,
            is_right: side == 1,
            column,
            depth: path.len() + 1,
            earlier_depth: earlier.map_or(0, |edge| edge.depth),
            share,
            earlier_share: earlier.map_or(1.0, |edge| edge.earlier_share * edge.share),
        };
        let n_columns = above.chain([&edge]).filter(|edge| edge.earlier_depth == 0).count();
        self.max_path_columns = self.max_path_columns.max(n_columns);
        self.depth = self.depth.max(edge.depth);
        self.edges.push(edge);
        self.edges.len() - 1
    }
}
