//! The order in which the branch-free walks lay out a tree's nodes.

use crate::model::{Node, Tree};

/// A node in a list that goes level by level.
pub struct ListedNode {
    pub node: Node,
    /// The number of splits between its root and it.
    pub depth: usize,
    /// The position in the list of its left child, which the right child follows. A leaf is its own
    /// left child, so that a walk can go on without leaving it.
    pub left: u32,
}

/// Lists some nodes of a tree, and then all those below them, level by level.
pub fn breadth_first(tree: &Tree, roots: &[Node]) -> Vec<ListedNode> {
    let mut queue: Vec<(Node, usize)> = roots.iter().map(|&root| (root, 0)).collect();
    let mut listed = Vec::new();
    while let Some(&(node, depth)) = queue.get(listed.len()) {
        let mut left = listed.len();
        if let Node::Split(index) = node {
            left = queue.len();
            queue.extend(tree.splits[index as usize].children.map(|child| (child, depth + 1)));
        }
        listed.push(ListedNode { node, depth, left: left as u32 });
    }
    listed
}
