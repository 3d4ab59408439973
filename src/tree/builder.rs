//! Collects the splits and leaves of a growing tree, and turns them into a [`Tree`].

use super::partition::LeafRows;
use super::split::SplitCandidate;
use super::stats::NodeSums;
use crate::memory;
use crate::model::{ByteSet, Node, Rule, Split, Tree};

/// Where a node hangs in the tree.
#[derive(Clone, Copy)]
pub struct ParentLink {
    pub split: usize,
    /// 0 for the left child and 1 for the right.
    pub side: usize,
}

/// The bins that held none of a split's training rows. Their side is settled when the tree is done.
struct UnseenBins {
    bins: ByteSet,
    /// The first of the splits that must all send these bins the same way.
    shared_rule: usize,
}

#[derive(Default)]
pub struct TreeBuilder<'a> {
    splits: Vec<Split>,
    /// One for each split.
    unseen: Vec<UnseenBins>,
    leaf_sums: Vec<NodeSums>,
    leaf_rows: Vec<LeafRows<'a>>,
}

impl<'a> TreeBuilder<'a> {
    pub fn n_splits(&self) -> usize {
        self.splits.len()
    }

    /// The number of leaves that the tree will have if no more nodes are split.
    pub fn n_leaves(&self) -> usize {
        self.splits.len() + 1
    }

    /// Where the rows of the leaves are.
    pub fn leaf_rows(&self) -> &[LeafRows<'a>] {
        &self.leaf_rows
    }

    /// Adds a split and returns its position.
    /// Splits with the same `shared_rule` will send unseen values to the same side.
    pub fn add_split(
        &mut self,
        parent: Option<ParentLink>,
        split: &SplitCandidate,
        gain: f64,
        shared_rule: Option<usize>,
    ) -> usize {
        let index = self.splits.len();
        self.attach(parent, Node::Split(index as u32));
        memory::push(
            &mut self.splits,
            Split {
                input: split.input as u32,
                rule: split.rule.clone(),
                // Each child overwrites its placeholder when it is added.
                children: [Node::Leaf(0); 2],
                gain,
            },
        );
        let shared_rule = shared_rule.unwrap_or(index);
        memory::push(&mut self.unseen, UnseenBins { bins: split.unseen, shared_rule });
        index
    }

    /// Adds a leaf, still without rows, and returns its number.
    pub fn add_leaf(&mut self, parent: Option<ParentLink>, sums: NodeSums) -> u32 {
        let leaf = self.leaf_sums.len() as u32;
        self.attach(parent, Node::Leaf(leaf));
        memory::push(&mut self.leaf_sums, sums);
        leaf
    }

    pub fn add_leaf_rows(&mut self, rows: LeafRows<'a>) {
        memory::push(&mut self.leaf_rows, rows);
    }

    /// Returns the tree, without leaf values, and the sums of each leaf. `covers` has the training
    /// weight of each leaf. Values that a split never saw in training go to its heavier child.
    pub fn finish(self, covers: Vec<f64>) -> (Tree, Vec<NodeSums>) {
        let mut tree = Tree { splits: self.splits, covers, values: Vec::new(), first_output: 0 };
        let mut right_minus_left = vec![0.0; tree.splits.len()];
        for ([left, right], unseen) in tree.side_covers().into_iter().zip(&self.unseen) {
            right_minus_left[unseen.shared_rule] += right - left;
        }
        for (split, unseen) in tree.splits.iter_mut().zip(&self.unseen) {
            if right_minus_left[unseen.shared_rule] > 0.0 {
                send_right(&mut split.rule, unseen.bins);
            }
        }
        (tree, self.leaf_sums)
    }

    fn attach(&mut self, parent: Option<ParentLink>, node: Node) {
        if let Some(ParentLink { split, side }) = parent {
            self.splits[split].children[side] = node;
        }
    }
}

/// Makes a rule send these bins right. Of a number's bins, only the missing values' can be among
/// them.
fn send_right(rule: &mut Rule, bins: ByteSet) {
    match rule {
        Rule::Threshold { missing_right, .. } => *missing_right |= bins.contains(0),
        Rule::Groups(right) => {
            for (bits, more) in right.0.iter_mut().zip(bins.0) {
                *bits |= more;
            }
        }
    }
}
