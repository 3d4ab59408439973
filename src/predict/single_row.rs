//! Low-latency prediction of one row: a branch-free traversal of several trees at once.
//!
//! Each value becomes an integer key, so that one comparison also sends a missing value its way.

use super::symmetric::SymmetricTree;
use crate::memory;
use crate::model::{ByteSet, Node, Rule, Split, Tree};
use crate::numeric::math::order_key;
use crate::parallel::check_interrupt;
use smallvec::SmallVec;
use std::collections::HashMap;
use std::ops::Range;

/// This many trees are traversed in lockstep, which hides the latency of loading each node.
const INTERLEAVED_TREES: usize = 8;
/// Testing whether all trees have reached a leaf takes time, so it starts only at this depth.
const MIN_DEPTH_FOR_EARLY_EXIT: usize = 8;
/// The keys of this many inputs, and the leaves of this many trees, need no allocation.
const INLINE_INPUTS: usize = 64;
const INLINE_TREES: usize = 512;

/// Each input has three keys, and a fourth place so that the kind of a key is in its low bits.
const KEYS_PER_INPUT: u32 = 4;
/// The key for splits that send missing values left. It is lowest for them.
const MISSING_LEFT_KEY: u32 = 0;
/// The key for splits that send missing values right. It is highest for them.
const MISSING_RIGHT_KEY: u32 = 1;
/// The key for categorical splits, which is the number of the category's group.
const CATEGORY_KEY: u32 = 2;

/// A split or a leaf. A leaf is its own left child and tests the key 0, so a row stays in it.
#[derive(Clone, Copy)]
struct FlatNode {
    /// Greater keys go right. In a categorical split this is the index of its set instead, and in a
    /// leaf it is where its values start.
    threshold: u64,
    /// The index of the row's key that it tests.
    key: u32,
    /// The index of the left child. The right child follows it.
    left: u32,
}

/// A bundle of trees that are traversed together. Any spare places repeat the first tree.
struct InterleavedTrees {
    /// Their positions among all trees.
    trees: [u32; INTERLEAVED_TREES],
    roots: [u32; INTERLEAVED_TREES],
    max_depth: usize,
}

/// A tree whose few distinct splits are all tested, so that no test has to wait for another.
struct FlatSymmetricTree {
    tree: u32,
    /// Its nodes, from the highest bit of the outcome to the lowest.
    splits: Range<u32>,
    /// Where the values of its outcomes start.
    first_value: u32,
    width: u32,
}

/// All trees in flat arrays.
#[derive(Default)]
pub struct SingleRowPredictor {
    /// The inputs that some split tests, in the order of their keys.
    used_inputs: Vec<usize>,
    /// The index of the first key of each of those.
    first_keys: HashMap<u32, u32>,
    nodes: Vec<FlatNode>,
    values: Vec<f64>,
    /// The groups of categories that go right, for each categorical split.
    sets: Vec<ByteSet>,
    bundles: Vec<InterleavedTrees>,
    symmetric: Vec<FlatSymmetricTree>,
    /// Each tree's first output and its number of outputs.
    outputs: Vec<(u32, u32)>,
}

impl SingleRowPredictor {
    pub fn new(trees: &[Tree]) -> Self {
        let mut predictor = Self::default();
        // Each entry is a tree's depth, its position and its root.
        let mut walked = Vec::new();
        for (tree, position) in trees.iter().zip(0..) {
            check_interrupt();
            predictor.outputs.push((tree.first_output, tree.width() as u32));
            match SymmetricTree::of(tree) {
                Some(symmetric) => predictor.push_symmetric(tree, position, symmetric),
                None => walked.push((depth_of(tree), position, predictor.push_tree(tree))),
            }
        }
        // A bundle takes as long as its deepest tree, so trees of like depth go together.
        walked.sort_unstable();
        for bundle in walked.chunks(INTERLEAVED_TREES) {
            let members: [_; INTERLEAVED_TREES] =
                std::array::from_fn(|at| bundle[at % bundle.len()]);
            predictor.bundles.push(InterleavedTrees {
                trees: members.map(|(_, position, _)| position),
                roots: members.map(|(_, _, root)| root),
                max_depth: bundle[bundle.len() - 1].0,
            });
        }
        predictor
    }

    /// Appends a tree's nodes, and returns the index of its root. The children of the heavier child
    /// come first, so that the likeliest paths lie in few cache lines.
    fn push_tree(&mut self, tree: &Tree) -> u32 {
        const UNSET: FlatNode = FlatNode { threshold: 0, key: 0, left: 0 };
        memory::reserve(&mut self.nodes, tree.splits.len() + tree.n_leaves() + 1);
        let first_value = self.values.len();
        memory::reserve(&mut self.values, tree.values.len());
        self.values.extend(&tree.values);

        let covers = tree.side_covers();
        let root = self.nodes.len() as u32;
        self.nodes.push(UNSET);
        let mut pending = vec![(tree.root(), root)];
        while let Some((node, position)) = pending.pop() {
            self.nodes[position as usize] = match node {
                Node::Leaf(leaf) => {
                    let start = first_value + leaf as usize * tree.width();
                    FlatNode { threshold: start as u64, key: 0, left: position }
                }
                Node::Split(index) => {
                    let split = &tree.splits[index as usize];
                    let left = self.nodes.len() as u32;
                    self.nodes.extend([UNSET; 2]);
                    let [left_cover, right_cover] = covers[index as usize];
                    let sides = if left_cover > right_cover { [1, 0] } else { [0, 1] };
                    pending.extend(sides.map(|side| (split.children[side], left + side as u32)));
                    self.flatten_split(split, left)
                }
            };
        }
        root
    }

    fn push_symmetric(&mut self, tree: &Tree, position: u32, symmetric: SymmetricTree) {
        let first_split = self.nodes.len() as u32;
        for split in symmetric.splits.iter().rev() {
            let node = self.flatten_split(split, 0);
            memory::push(&mut self.nodes, node);
        }
        self.symmetric.push(FlatSymmetricTree {
            tree: position,
            splits: first_split..self.nodes.len() as u32,
            first_value: self.values.len() as u32,
            width: tree.width() as u32,
        });
        memory::reserve(&mut self.values, symmetric.leaves.len() * tree.width());
        for leaf in symmetric.leaves {
            self.values.extend(tree.leaf_values(leaf as usize));
        }
    }

    fn flatten_split(&mut self, split: &Split, left: u32) -> FlatNode {
        let first_key = *self.first_keys.entry(split.input).or_insert_with(|| {
            self.used_inputs.push(split.input as usize);
            KEYS_PER_INPUT * self.used_inputs.len() as u32
        });
        match &split.rule {
            &Rule::Threshold { threshold, missing_right } => {
                let kind = if missing_right { MISSING_RIGHT_KEY } else { MISSING_LEFT_KEY };
                FlatNode { threshold: order_key(threshold), key: first_key + kind, left }
            }
            Rule::Groups(set) => {
                let set_index = self.sets.len() as u64;
                self.sets.push(**set);
                FlatNode { threshold: set_index, key: first_key + CATEGORY_KEY, left }
            }
        }
    }

    /// Adds every tree's values to one row's scores, given the row's value for each input.
    pub fn add_row(&self, value_of: impl Fn(usize) -> f64, scores: &mut [f64]) {
        let has_sets = !self.sets.is_empty();
        let mut keys = SmallVec::<_, INLINE_INPUTS>::with_capacity(self.used_inputs.len() + 1);
        keys.push([0; KEYS_PER_INPUT as usize]);
        keys.extend(self.used_inputs.iter().map(|&input| {
            let value = value_of(input);
            let missing_left = order_key(value);
            // A missing value has the key 0, which wraps around to the highest.
            let missing_right = missing_left.wrapping_sub(u64::from(value.is_nan()));
            let category = if has_sets { value as u64 } else { 0 };
            [missing_left, missing_right, category, 0]
        }));
        let mut starts = SmallVec::<u32, INLINE_TREES>::new();
        starts.resize(self.outputs.len(), 0);
        if has_sets {
            self.find_values::<true>(keys.as_flattened(), &mut starts);
        } else {
            self.find_values::<false>(keys.as_flattened(), &mut starts);
        }

        if let [score] = scores {
            *score = starts.iter().fold(*score, |sum, &start| sum + self.values[start as usize]);
            return;
        }
        for (&start, &(first_output, width)) in starts.iter().zip(&self.outputs) {
            let scores = &mut scores[first_output as usize..][..width as usize];
            for (score, value) in scores.iter_mut().zip(&self.values[start as usize..]) {
                *score += value;
            }
        }
    }

    /// Writes, for each tree, where the values of the row's leaf start.
    fn find_values<const HAS_SETS: bool>(&self, keys: &[u64], starts: &mut [u32]) {
        let nodes = &self.nodes[..];
        let goes_right = |node: &FlatNode| {
            let key = keys[node.key as usize];
            u32::from(if HAS_SETS && node.key % KEYS_PER_INPUT == CATEGORY_KEY {
                self.sets[node.threshold as usize].contains(key as u8)
            } else {
                key > node.threshold
            })
        };
        for tree in &self.symmetric {
            let splits = &nodes[tree.splits.start as usize..tree.splits.end as usize];
            let outcome = splits.iter().fold(0, |outcome, node| 2 * outcome + goes_right(node));
            starts[tree.tree as usize] = tree.first_value + outcome * tree.width;
        }
        let is_leaf = |&position: &u32| nodes[position as usize].left == position;
        for bundle in &self.bundles {
            let mut positions = bundle.roots;
            for depth in 0..bundle.max_depth {
                for position in &mut positions {
                    let node = &nodes[*position as usize];
                    *position = node.left + goes_right(node);
                }
                if depth >= MIN_DEPTH_FOR_EARLY_EXIT && positions.iter().all(is_leaf) {
                    break;
                }
            }
            for (tree, position) in bundle.trees.into_iter().zip(positions) {
                starts[tree as usize] = nodes[position as usize].threshold as u32;
            }
        }
    }
}

fn depth_of(tree: &Tree) -> usize {
    let heights = tree.fold_subtrees(|_| 0, |[left, right]: [usize; 2]| 1 + left.max(right));
    heights.first().map_or(0, |[left, right]| 1 + left.max(right))
}
