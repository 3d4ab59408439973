//! Another library's tree, and its translation into a [`Tree`].

use super::{CategorySplit, ColumnUse};
use crate::error::{Result, ensure, invalid};
use crate::memory;
use crate::model::{Node, Rule, Split, Tree};
use std::collections::HashMap;

/// A tree as arrays with an entry for each node. Node 0 is the root.
pub struct SourceTree<'a> {
    /// The left and the right child. A leaf's left child is negative.
    pub children: [&'a [i64]; 2],
    pub columns: &'a [i64],
    /// The largest value that goes left.
    pub thresholds: &'a [f64],
    /// 1 if a missing value goes right, and otherwise 0.
    pub missing_right: &'a [u8],
    /// For each categorical split, the whole numbers that go right.
    pub right_sets: &'a HashMap<usize, Vec<u32>>,
    /// For each node, what it adds to consecutive outputs if it is a leaf.
    pub values: &'a [f64],
    pub covers: &'a [f64],
    pub gains: &'a [f64],
    pub first_output: u32,
}

impl<'a> SourceTree<'a> {
    /// The nodes that the root leads to, level by level. This notes in `uses` what the tree at
    /// `position` does with each column, and leaves its categorical splits to be filled in.
    pub(super) fn to_tree(&self, position: usize, uses: &mut [ColumnUse<'a>]) -> Result<Tree> {
        let n_nodes = self.count_nodes()?;
        let mut tree = Tree {
            splits: memory::with_capacity(n_nodes / 2),
            covers: memory::with_capacity(n_nodes.div_ceil(2)),
            values: memory::with_capacity(self.values.len() / n_nodes * n_nodes.div_ceil(2)),
            first_output: self.first_output,
        };
        let mut queue = Vec::new();
        self.visit(0, &mut queue, &mut tree)?;
        while let Some(&node) = queue.get(tree.splits.len()) {
            let [left, right] =
                self.children.map(|children| self.visit(children[node], &mut queue, &mut tree));
            let column = self.columns[node] as usize;
            let used = uses
                .get_mut(column)
                .ok_or_else(|| invalid!("a tree splits on an unknown column"))?;
            let missing_right = self.missing_right[node] != 0;
            if let Some(right) = self.right_sets.get(&node) {
                let split = tree.splits.len();
                used.category_splits.push(CategorySplit {
                    tree: position,
                    split,
                    right,
                    missing_right,
                });
            } else {
                used.has_thresholds = true;
            }
            tree.splits.push(Split {
                input: column as u32,
                rule: Rule::Threshold { threshold: self.thresholds[node], missing_right },
                children: [left?, right?],
                gain: self.gains[node].max(0.0),
            });
        }
        Ok(tree)
    }

    /// Gives a node its number. A leaf joins the tree, and a split joins the queue.
    fn visit(&self, node: i64, queue: &mut Vec<usize>, tree: &mut Tree) -> Result<Node> {
        let node = node as usize;
        let n_nodes = self.covers.len();
        ensure!(node < n_nodes && queue.len() < n_nodes, "the nodes of a tree do not form one");
        if self.children[0][node] >= 0 {
            queue.push(node);
            return Ok(Node::Split(queue.len() as u32 - 1));
        }
        let width = self.values.len() / n_nodes;
        tree.values.extend(&self.values[node * width..][..width]);
        tree.covers.push(self.covers[node].max(0.0));
        Ok(Node::Leaf(tree.covers.len() as u32 - 1))
    }

    fn count_nodes(&self) -> Result<usize> {
        let n_nodes = self.covers.len();
        let [left, right] = self.children.map(<[_]>::len);
        let lengths = [
            left,
            right,
            self.columns.len(),
            self.thresholds.len(),
            self.missing_right.len(),
            self.gains.len(),
        ];
        ensure!(
            n_nodes > 0 && lengths == [n_nodes; _] && self.values.len().is_multiple_of(n_nodes),
            "the arrays of a tree differ in length"
        );
        Ok(n_nodes)
    }
}
