//! Large trees as sums of smaller ones.

use super::program::MOST_SELECTS;
use crate::model::{Node, Tree};
use std::borrow::Cow;

/// Cuts a tree of middling size into ones that need no walk. Each row gets its value from one of
/// them and zeros from the others, so sums keep their bits.
pub fn pieces(tree: &Tree) -> Vec<Cow<'_, Tree>> {
    const MOST_PIECES: usize = 6;
    let whole = vec![Cow::Borrowed(tree)];
    if !(MOST_SELECTS + 1..4 * MOST_SELECTS).contains(&tree.splits.len()) {
        return whole;
    }
    let sizes = tree.fold_up(|_| 0, |[left, right]| 1 + left + right);
    let (mut pending, mut found) = (vec![(tree.root(), tree.splits.len(), Vec::new())], Vec::new());
    while let Some((node, size, path)) = pending.pop().filter(|_| found.len() <= MOST_PIECES) {
        match node {
            Node::Split(at) if size + path.len() > MOST_SELECTS => {
                pending.extend([0, 1].map(|side| {
                    (
                        tree.splits[at as usize].children[side],
                        sizes[at as usize][side],
                        [&path[..], &[side]].concat(),
                    )
                }))
            }
            _ => found.push(Cow::Owned(piece(tree, &path))),
        }
    }
    if found.len() <= MOST_PIECES { found } else { whole }
}

/// The subtree at the end of a path of sides, with zeros off that path.
fn piece(tree: &Tree, path: &[usize]) -> Tree {
    let mut piece = Tree {
        splits: Vec::new(),
        covers: Vec::new(),
        values: Vec::new(),
        first_output: tree.first_output,
    };
    let mut pending = vec![(None::<(usize, usize)>, Some(tree.root()), 0)];
    while let Some((place, node, depth)) = pending.pop() {
        let copy = if let Some(Node::Split(at)) = node {
            let split = &tree.splits[at as usize];
            let is_kept = |side: usize| path.get(depth).is_none_or(|&step| step == side);
            pending.extend([0, 1].map(|side| {
                (
                    Some((piece.splits.len(), side)),
                    is_kept(side).then_some(split.children[side]),
                    depth + 1,
                )
            }));
            piece.splits.push(split.clone());
            Node::Split(piece.splits.len() as u32 - 1)
        } else {
            let value = |output: usize| {
                if let Some(Node::Leaf(leaf)) = node {
                    tree.leaf_values(leaf as usize)[output]
                } else {
                    0.0
                }
            };
            piece.values.extend((0..tree.width()).map(value));
            piece.covers.push(0.0);
            Node::Leaf(piece.covers.len() as u32 - 1)
        };
        place.into_iter().for_each(|(parent, side)| piece.splits[parent].children[side] = copy);
    }
    piece
}
