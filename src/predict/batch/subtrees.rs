//! Rewrites a tree that is too large for one program as a sum of smaller trees.
//!
//! Each smaller tree has one subtree and the path to it, with leaves of zeros beside that path. A
//! row gets its value from one of them and zeros from the others, so its sum keeps its bits.

use super::compile::MAX_PROGRAM_SPLITS;
use crate::model::{Node, Tree};

/// More subtrees than this take longer than a walk through the whole tree.
const MAX_SUBTREES: usize = 6;
/// A tree with this many splits would seldom fit [`MAX_SUBTREES`], so it is not tried.
const TOO_MANY_SPLITS: usize = 4 * MAX_PROGRAM_SPLITS;

/// Trees that each fit one program and that add up to `tree`.
/// Returns `None` if the tree fits as it is, or if it would take too many.
pub fn cut_into_subtrees(tree: &Tree) -> Option<Vec<Tree>> {
    let n_splits = tree.splits.len();
    if n_splits <= MAX_PROGRAM_SPLITS || n_splits >= TOO_MANY_SPLITS {
        return None;
    }
    let splits_below = tree.fold_subtrees(|_| 0, |[left, right]| 1 + left + right);
    // Each entry is a node, the number of splits in its subtree, and the sides that lead to it.
    let mut pending = vec![(tree.root(), n_splits, Vec::new())];
    let mut paths = Vec::new();
    while let Some((node, n_splits, path)) = pending.pop() {
        match node {
            Node::Split(index) if n_splits + path.len() > MAX_PROGRAM_SPLITS => {
                let index = index as usize;
                for (side, child) in tree.splits[index].children.into_iter().enumerate() {
                    pending.push((child, splits_below[index][side], [&path[..], &[side]].concat()));
                }
            }
            _ => paths.push(path),
        }
        if paths.len() + pending.len() > MAX_SUBTREES {
            return None;
        }
    }
    Some(paths.iter().map(|path| subtree_at(tree, path)).collect())
}

fn subtree_at(tree: &Tree, path: &[usize]) -> Tree {
    let mut subtree = Tree {
        splits: Vec::new(),
        covers: Vec::new(),
        values: Vec::new(),
        first_output: tree.first_output,
    };
    copy_node(tree, tree.root(), path, &mut subtree);
    subtree
}

/// Copies a node and its descendants. A child that is off the path becomes a leaf of zeros.
fn copy_node(tree: &Tree, node: Node, path: &[usize], copy: &mut Tree) -> Node {
    let split = match node {
        Node::Leaf(leaf) => return push_leaf(copy, tree.leaf_values(leaf as usize)),
        Node::Split(index) => &tree.splits[index as usize],
    };
    let index = copy.splits.len();
    copy.splits.push(split.clone());
    for (side, child) in split.children.into_iter().enumerate() {
        copy.splits[index].children[side] = match path {
            [] => copy_node(tree, child, path, copy),
            [taken, rest @ ..] if *taken == side => copy_node(tree, child, rest, copy),
            _ => push_leaf(copy, &vec![0.0; tree.width()]),
        };
    }
    Node::Split(index as u32)
}

fn push_leaf(tree: &mut Tree, values: &[f64]) -> Node {
    let leaf = tree.covers.len() as u32;
    tree.values.extend(values);
    tree.covers.push(0.0);
    Node::Leaf(leaf)
}
