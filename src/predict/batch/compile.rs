//! Compiles a tree's splits into the kind of [`TreeProgram`] that suits its shape.

use super::encode::Encoder;
use super::traverse::{Boundary, MAX_BOUNDARIES, TreeProgram, exit_number};
use crate::model::{Node, Split, Tree};
use crate::predict::symmetric::SymmetricTree;
use std::collections::{BinaryHeap, VecDeque};

/// A program covers a whole tree of up to this many splits. In a larger one, most splits see so few
/// rows that it is quicker to take those rows through them one by one.
const MAX_PROGRAM_SPLITS: usize = MAX_BOUNDARIES - 2;
/// A program covers this many splits at the top of a larger tree, and rows walk the rest.
const TOP_SPLITS: usize = 511;

/// A tree's program, and the node at each of its exits. That is a split where the program does not
/// cover the whole tree.
pub fn compile_splits(tree: &Tree, encoder: &Encoder) -> (TreeProgram, Vec<Node>) {
    let Some(SymmetricTree { splits, leaves }) = SymmetricTree::of(tree) else {
        return compile_general(tree, encoder);
    };
    (compile_symmetric(&splits, encoder), leaves.into_iter().map(Node::Leaf).collect())
}

/// The program whose exit has a bit for each of these splits.
pub fn compile_symmetric(splits: &[&Split], encoder: &Encoder) -> TreeProgram {
    TreeProgram::Symmetric(splits.iter().map(|split| encoder.set_split(split)).collect())
}

fn compile_general(tree: &Tree, encoder: &Encoder) -> (TreeProgram, Vec<Node>) {
    let is_covered = choose_covered_splits(tree);
    let covered = |node: Node| match node {
        Node::Split(index) if is_covered[index as usize] => Some(index as usize),
        _ => None,
    };
    let mut n_exits_below = vec![0; tree.splits.len()];
    for (index, split) in tree.splits.iter().enumerate().rev() {
        let n_exits = |&child: &Node| covered(child).map_or(1, |child| n_exits_below[child]);
        n_exits_below[index] = split.children.iter().map(n_exits).sum::<usize>();
    }

    // Numbers that no exit has are never looked up, and any leaf will do for them.
    let mut exits = vec![Node::Leaf(0); n_exits_below[0].next_power_of_two()];
    let mut boundaries = Vec::new();
    // Level by level, a split seldom has to wait for its parent's result.
    let mut queue = VecDeque::from([(tree.root(), 0, n_exits_below[0])]);
    while let Some((node, start, end)) = queue.pop_front() {
        let Some(index) = covered(node) else {
            exits[exit_number(start)] = node;
            continue;
        };
        let [left, right] = tree.splits[index].children;
        let middle = start + covered(left).map_or(1, |left| n_exits_below[left]);
        let split = encoder.set_split(&tree.splits[index]);
        boundaries.push(Boundary {
            split,
            number: middle as u16,
            outer: [start as u16, end as u16],
        });
        queue.extend([(left, start, middle), (right, middle, end)]);
    }
    (TreeProgram::General(boundaries), exits)
}

/// Whether the program covers each split. In a large tree it takes those that most rows reach.
fn choose_covered_splits(tree: &Tree) -> Vec<bool> {
    if tree.splits.len() <= MAX_PROGRAM_SPLITS {
        return vec![true; tree.splits.len()];
    }
    let covers = tree.side_covers();
    let mut is_covered = vec![false; tree.splits.len()];
    // Each candidate is a weight and the index of a split. The root is the first.
    let mut candidates = BinaryHeap::from([(0, 0)]);
    for _ in 0..TOP_SPLITS {
        let Some((_, index)) = candidates.pop() else { break };
        is_covered[index] = true;
        for (child, cover) in tree.splits[index].children.into_iter().zip(covers[index]) {
            if let Node::Split(child) = child {
                // The bits of a float that is not negative sort as the float does.
                candidates.push((cover.to_bits(), child as usize));
            }
        }
    }
    is_covered
}
