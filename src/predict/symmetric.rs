//! Recognises a tree whose leaf follows from the outcomes of a few distinct splits.
//!
//! That holds for symmetric (oblivious) trees, and for any tree that is very small.

use crate::model::{Node, Split, Tree};

/// The outcomes of this many splits fit two bytes.
const MAX_SPLITS: usize = 16;
/// There is an entry for every combination of outcomes. This limits their memory.
const MAX_ENTRIES_PER_LEAF: usize = 16;

pub struct SymmetricTree<'a> {
    /// The distinct splits.
    pub splits: Vec<&'a Split>,
    /// The leaf for each combination of outcomes, in which the first split is the lowest bit.
    pub leaves: Vec<u32>,
}

impl<'a> SymmetricTree<'a> {
    pub fn of(tree: &'a Tree) -> Option<Self> {
        let mut splits: Vec<&Split> = Vec::new();
        let mut bits = Vec::new();
        for split in &tree.splits {
            let bit = splits.iter().rposition(|other| other.has_same_test(split));
            let bit = bit.unwrap_or(splits.len());
            if bit == splits.len() {
                splits.push(split);
                if bit == MAX_SPLITS || 2 << bit > MAX_ENTRIES_PER_LEAF * tree.n_leaves() {
                    return None;
                }
            }
            bits.push(bit);
        }
        let leaf_of = |outcomes: usize| {
            let mut node = tree.root();
            loop {
                match node {
                    Node::Leaf(leaf) => return leaf,
                    Node::Split(index) => {
                        let side = (outcomes >> bits[index as usize]) & 1;
                        node = tree.splits[index as usize].children[side];
                    }
                }
            }
        };
        Some(Self { leaves: (0..1 << splits.len()).map(leaf_of).collect(), splits })
    }
}
