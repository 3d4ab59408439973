//! A tree as a walk along every edge, down and up again.

use crate::model::{Input, Node, Tree};

pub struct Edge {
    pub split: usize,
    pub is_right: bool,
    pub column: usize,
    /// The depth of its lower end.
    pub depth: usize,
    /// The depth of the nearest edge above that asks about the same column, or 0.
    pub earlier: usize,
    /// The share of its split's training weight that takes it.
    pub share: f64,
    /// The product of the shares of the edges above that ask about the same column.
    pub earlier_share: f64,
}

#[derive(Clone, Copy)]
pub enum Move {
    Down,
    Up,
    /// Down to this leaf and back.
    Leaf(usize),
}

pub struct Tour {
    pub edges: Vec<Edge>,
    pub moves: Vec<(Move, usize)>,
    pub depth: usize,
    /// The most distinct columns on a path.
    pub most_columns: usize,
    /// The share of the training weight in each leaf.
    pub leaf_shares: Vec<f64>,
}

impl Tour {
    pub fn new(tree: &Tree, inputs: &[Input]) -> Self {
        let mut tour = Self {
            edges: Vec::new(),
            moves: Vec::new(),
            depth: 0,
            most_columns: 0,
            leaf_shares: vec![1.0; tree.n_leaves()],
        };
        let covers = tree.side_covers();
        // The edges from the root to here, each with the share of all weight that comes so far.
        let mut path: Vec<(usize, f64)> = Vec::new();
        // Sides of splits to go down, and `None` for each way back up.
        let mut pending =
            if tree.splits.is_empty() { vec![] } else { vec![Some((0, 1)), Some((0, 0))] };
        while let Some(next) = pending.pop() {
            let Some((split, side)) = next else {
                tour.moves.extend(path.pop().map(|(edge, _)| (Move::Up, edge)));
                continue;
            };
            let (column, total) = (
                inputs[tree.splits[split].input as usize].column as usize,
                covers[split][0] + covers[split][1],
            );
            let above = path.iter().map(|&(edge, _)| &tour.edges[edge]);
            let earlier = above.clone().rfind(|edge| edge.column == column);
            let edge = Edge {
                split,
                is_right: side == 1,
                column,
                depth: path.len() + 1,
                earlier: earlier.map_or(0, |edge| edge.depth),
                share: if total > 0.0 { covers[split][side] / total } else { 0.5 },
                earlier_share: earlier.map_or(1.0, |edge| edge.earlier_share * edge.share),
            };
            tour.most_columns = tour
                .most_columns
                .max(above.chain([&edge]).filter(|edge| edge.earlier == 0).count());
            tour.depth = tour.depth.max(edge.depth);
            let (at, reached) =
                (tour.edges.len(), path.last().map_or(1.0, |last| last.1) * edge.share);
            tour.edges.push(edge);
            match tree.splits[split].children[side] {
                Node::Leaf(leaf) => {
                    tour.leaf_shares[leaf as usize] = reached;
                    tour.moves.push((Move::Leaf(leaf as usize), at));
                }
                Node::Split(child) => {
                    tour.moves.push((Move::Down, at));
                    path.push((at, reached));
                    pending.extend([None, Some((child as usize, 1)), Some((child as usize, 0))]);
                }
            }
        }
        tour
    }
}
