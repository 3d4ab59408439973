//! A tree flattened into a depth-first traversal, with what TreeSHAP needs at each split.

use crate::model::{Node, Tree};

/// A split, as the kernel sees it.
#[derive(Clone, Copy, Default)]
pub struct PathSplit {
    /// The column that it tests, as a [player](super::players).
    pub column: usize,
    /// The number of splits above it.
    pub depth: usize,
    /// Which child of its parent it is. For the root it is 0.
    pub side: usize,
    /// One more than the depth of the nearest split above that tests the same column, or else 0.
    pub earlier: usize,
    /// The share of its training weight that goes right.
    pub right_share: f64,
    /// The product of the shares of the edges above it that test the same column.
    pub earlier_share: f64,
}

/// A move of the traversal. Each names a split by its index.
#[derive(Clone, Copy)]
pub enum Move {
    /// From its parent down to it.
    Down(u32),
    /// Back up from it, after everything below it.
    Up(u32),
}

pub struct Traversal {
    /// In the order of the tree's splits.
    pub splits: Vec<PathSplit>,
    pub moves: Vec<Move>,
    /// The depth of the deepest leaf.
    pub depth: usize,
    /// The largest number of distinct columns on a path from the root to a leaf.
    pub max_path_columns: usize,
    /// The share of the training weight in each leaf.
    pub leaf_shares: Vec<f64>,
}

impl Traversal {
    /// The least memory that a tree's traversal takes.
    pub fn n_bytes(tree: &Tree) -> usize {
        let per_split = size_of::<PathSplit>() + 2 * size_of::<Move>();
        tree.splits.len() * per_split + tree.n_leaves() * size_of::<f64>()
    }

    /// `players` has the player of each input.
    pub fn new(tree: &Tree, players: &[usize]) -> Self {
        let mut traversal = Self {
            splits: vec![PathSplit::default(); tree.splits.len()],
            moves: Vec::with_capacity(2 * tree.splits.len()),
            depth: 0,
            max_path_columns: 0,
            leaf_shares: vec![1.0; tree.n_leaves()],
        };
        let covers = tree.side_covers();
        // The share of all training weight that reaches each split.
        let mut shares = vec![1.0; tree.splits.len()];
        let mut path = Vec::new();
        // A tree can be too deep for recursion, so the moves still to be made go on a stack.
        let mut pending = Vec::from_iter(tree.splits.first().map(|_| Move::Down(0)));
        while let Some(next) = pending.pop() {
            traversal.moves.push(next);
            let Move::Down(index) = next else {
                path.pop();
                continue;
            };
            pending.push(Move::Up(index));
            let index = index as usize;
            let [left, right] = covers[index];
            let right_share = if left + right > 0.0 { right / (left + right) } else { 0.5 };
            path.push(index);
            traversal.describe_last(&path, players[tree.splits[index].input as usize], right_share);
            for (side, child) in tree.splits[index].children.into_iter().enumerate() {
                let share = shares[index] * [1.0 - right_share, right_share][side];
                match child {
                    Node::Leaf(leaf) => traversal.leaf_shares[leaf as usize] = share,
                    Node::Split(child) => {
                        shares[child as usize] = share;
                        traversal.splits[child as usize].side = side;
                        pending.push(Move::Down(child));
                    }
                }
            }
        }
        traversal
    }

    /// Fills in the split at the end of a path from the root.
    fn describe_last(&mut self, path: &[usize], column: usize, right_share: f64) {
        let depth = path.len() - 1;
        let at = |depth: usize| self.splits[path[depth]];
        let earlier = (0..depth).rfind(|&above| at(above).column == column);
        let earlier_share = earlier.map_or(1.0, |above| {
            let PathSplit { right_share, earlier_share, .. } = at(above);
            earlier_share * [1.0 - right_share, right_share][at(above + 1).side]
        });
        let earlier = earlier.map_or(0, |above| above + 1);
        let side = at(depth).side;
        self.splits[path[depth]] =
            PathSplit { column, depth, side, earlier, right_share, earlier_share };
        let n_columns = path.iter().filter(|&&split| self.splits[split].earlier == 0).count();
        self.max_path_columns = self.max_path_columns.max(n_columns);
        self.depth = self.depth.max(path.len());
    }
}
