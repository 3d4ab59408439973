//! Step 3 of growing a tree: chooses among the nodes that have been searched, and makes each of them a
//! split or a leaf.

use super::TreeGrower;
use super::builder::{ParentLink, TreeBuilder};
use super::histogram::{HistogramPool, Reservation};
use super::node::OpenNode;
use super::partition::{LeafRows, NodeSpan};
use crate::memory;
use std::mem::{replace, take};

/// A tree while it grows.
pub struct GrowingTree<'a> {
    pub builder: TreeBuilder<'a>,
    /// The nodes that have been searched and wait to be split.
    pub frontier: Vec<OpenNode>,
    /// The memory for those nodes' histograms.
    pub reservation: Reservation<'a>,
    pool: &'a HistogramPool,
}

impl<'a> GrowingTree<'a> {
    pub fn new(pool: &'a HistogramPool) -> Self {
        let reservation = pool.budget.empty_reservation();
        Self { builder: TreeBuilder::default(), frontier: Vec::new(), reservation, pool }
    }

    /// Makes leaves of the nodes that are still waiting.
    pub fn close(mut self) -> TreeBuilder<'a> {
        for mut node in take(&mut self.frontier) {
            self.make_leaf(&mut node);
        }
        self.builder
    }

    fn make_leaf(&mut self, node: &mut OpenNode) {
        let leaf = self.builder.add_leaf(node.parent, take(&mut node.sums));
        self.move_rows_to_leaf(node, leaf);
    }

    /// If a search has run ahead below the node, its rows lie with its descendants.
    fn move_rows_to_leaf(&mut self, node: &mut OpenNode, leaf: u32) {
        self.pool.release_all(take(&mut node.histograms));
        if node.children.is_empty() {
            let rows = replace(&mut node.rows, NodeSpan::EMPTY);
            self.builder.add_leaf_rows(LeafRows { rows, leaf, rule: None });
        }
        node.children.iter_mut().for_each(|child| self.move_rows_to_leaf(child, leaf));
    }
}

impl<'a> TreeGrower<'a> {
    /// Puts searched siblings on the frontier, and makes leaves of those that can never be split.
    pub(super) fn add_searched(&self, tree: &mut GrowingTree, pairs: Vec<Vec<OpenNode>>) {
        memory::reserve(&mut tree.frontier, 2 * pairs.len());
        for mut pair in pairs {
            pair.retain_mut(|node| {
                let may_split = node.split.is_some() || (node.can_split && self.is_symmetric());
                if !may_split {
                    tree.make_leaf(node);
                }
                may_split
            });
            tree.frontier.append(&mut pair);
        }
    }

    /// Takes the nodes to split next from the frontier.
    ///
    /// Leaf-wise growth takes the one node that gains most. Without a limit on the leaves the order
    /// cannot change the tree, so it then takes a whole level, as the other policies do.
    pub(super) fn select_nodes(&mut self, tree: &mut GrowingTree) -> Vec<OpenNode> {
        let max_splits = self.params.max_leaves - tree.builder.n_leaves();
        let frontier = &mut tree.frontier;
        if max_splits == 0 {
            return Vec::new();
        }
        if self.is_best_first() {
            return Vec::from_iter(self.best_first.take(frontier));
        }
        if frontier.len() > max_splits {
            frontier.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        } else if frontier.iter().all(|node| node.split.is_some()) {
            return take(frontier);
        }
        frontier.extract_if(.., |node| node.split.is_some()).take(max_splits).collect()
    }

    /// Adds the nodes' splits to the tree. Returns those of their children that have been searched and
    /// may be split in turn. The others become leaves.
    pub(super) fn add_splits(
        &self,
        tree: &mut GrowingTree<'a>,
        mut nodes: Vec<OpenNode>,
    ) -> Vec<Vec<OpenNode>> {
        // The splits of a symmetric level share one rule, which goes by the number of the first.
        let shared_rule = self.is_symmetric().then_some(tree.builder.n_splits());
        let are_last = tree.builder.n_leaves() + nodes.len() == self.params.max_leaves;
        let mut searched = memory::with_capacity(nodes.len());
        for node in &mut nodes {
            let split =
                tree.builder.add_split(node.parent, node.chosen_split(), node.gain, shared_rule);
            for (side, child) in node.children.iter_mut().enumerate() {
                child.parent = Some(ParentLink { split, side });
            }
            if node.children.is_empty() {
                self.make_leaf_pair(tree, node, split);
            } else if are_last {
                node.children.iter_mut().for_each(|child| tree.make_leaf(child));
            } else {
                searched.push(take(&mut node.children));
            }
        }
        searched
    }

    /// Makes leaves of both children of a split, whose rows have not been partitioned.
    fn make_leaf_pair(&self, tree: &mut GrowingTree<'a>, node: &mut OpenNode, split: usize) {
        let [left, right] = node.child_sums();
        let leaf = tree.builder.add_leaf(Some(ParentLink { split, side: 0 }), left);
        tree.builder.add_leaf(Some(ParentLink { split, side: 1 }), right);
        let rows = replace(&mut node.rows, NodeSpan::EMPTY);
        tree.builder.add_leaf_rows(LeafRows { rows, leaf, rule: Some(self.rule_of(node)) });
        self.pool.release_all(take(&mut node.histograms));
    }
}
