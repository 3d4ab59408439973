//! The lower part of a deep tree, which rows walk without branches, many at a time.

use super::encode::{Bytes, Encoder, Question, TILE};
use crate::model::{Node, Tree};

/// This many rows walk together, until all have reached a leaf.
const ABREAST: usize = 32;

struct Fork {
    /// In a leaf, which leads to itself, no byte goes right.
    question: Question,
    /// The right child follows it.
    left: u32,
}

pub struct Descent {
    /// First the node that each byte of the tree's program stands for, then those below, level by level.
    forks: Vec<Fork>,
    has_sets: bool,
    depth: usize,
}

impl Descent {
    /// Also gives the leaf at each of its nodes, or any leaf where there is a split.
    pub fn new(tree: &Tree, questions: &[Question], starts: &[Node]) -> (Self, Vec<u32>) {
        let mut nodes: Vec<(Node, usize)> = starts.iter().map(|&node| (node, 0)).collect();
        let (mut forks, mut leaves) = (Vec::new(), Vec::new());
        while let Some(&(node, depth)) = nodes.get(forks.len()) {
            let (fork, leaf) = match node {
                Node::Leaf(leaf) => {
                    (Fork { question: Question::NEVER, left: forks.len() as u32 }, leaf)
                }
                Node::Split(at) => {
                    nodes.extend(tree.splits[at as usize].children.map(|child| (child, depth + 1)));
                    (Fork { question: questions[at as usize], left: nodes.len() as u32 - 2 }, 0)
                }
            };
            forks.push(fork);
            leaves.push(leaf);
        }
        let has_sets = forks.iter().any(|fork| fork.question.threshold().is_none());
        (Self { forks, has_sets, depth: nodes[nodes.len() - 1].1 }, leaves)
    }

    /// The node at which each row ends, given its byte.
    pub fn walk(
        &self,
        encoder: &Encoder,
        slots: &[Bytes],
        starts: &[u8; TILE],
        n_rows: usize,
    ) -> [u32; TILE] {
        if self.has_sets {
            self.walk_by(slots, starts, n_rows, |question, byte| encoder.goes_right(question, byte))
        } else {
            self.walk_by(slots, starts, n_rows, |question, byte| byte > question.above)
        }
    }

    fn walk_by(
        &self,
        slots: &[Bytes],
        starts: &[u8; TILE],
        n_rows: usize,
        goes_right: impl Fn(Question, i8) -> bool,
    ) -> [u32; TILE] {
        const ALWAYS_WALKED: usize = 3;
        let (mut nodes, forks) = (starts.map(u32::from), &self.forks[..]);
        for (group, nodes) in
            nodes.as_chunks_mut::<ABREAST>().0.iter_mut().enumerate().take(n_rows.div_ceil(ABREAST))
        {
            for depth in 0..self.depth {
                let before = *nodes;
                for (at, node) in nodes.iter_mut().enumerate() {
                    let fork = &forks[*node as usize];
                    let byte = slots[fork.question.slot as usize].0.as_flattened()
                        [(group * ABREAST + at) % TILE];
                    *node = fork.left + u32::from(goes_right(fork.question, byte));
                }
                if depth >= ALWAYS_WALKED && before == *nodes {
                    break;
                }
            }
        }
        nodes
    }
}
