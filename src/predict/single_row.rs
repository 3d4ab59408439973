//! Low-latency prediction of one row: a branch-free traversal of several trees at once.
//!
//! Each value becomes an integer key, so that one comparison also sends a missing value its way.

use super::breadth_first::{ListedNode, breadth_first};
use crate::memory;
use crate::model::{ByteSet, Node, Rule, Split, Tree};
use crate::numeric::math::order_key;
use crate::parallel::check_interrupt;
use std::collections::HashMap;

/// This many trees are traversed in lockstep, which hides the latency of loading each node.
const INTERLEAVED_TREES: usize = 8;
/// Testing whether all trees have reached a leaf takes time, so it starts only at this depth.
const MIN_DEPTH_FOR_EARLY_EXIT: usize = 8;

/// Each input has three keys, and a fourth place so that the kind of a key is in its low bits.
const KEYS_PER_INPUT: u32 = 4;
/// The key for splits that send missing values left. It is lowest for them.
const MISSING_LEFT_KEY: u32 = 0;
/// The key for splits that send missing values right. It is highest for them.
const MISSING_RIGHT_KEY: u32 = 1;
/// The key for categorical splits, which is the number of the category's group.
const CATEGORY_KEY: u32 = 2;

/// A split or a leaf. A leaf is its own left child and sends every key left, so a row stays in it.
#[derive(Clone, Copy)]
struct FlatNode {
    /// Greater keys go right. In a categorical split, this is the index of its set instead.
    threshold: u64,
    /// The index of the row's key that it tests.
    key: u32,
    /// The index of the left child. The right child follows it.
    left: u32,
}

/// A bundle of trees that are traversed together.
struct InterleavedTrees {
    /// Places beyond the number of trees repeat the first root.
    roots: [u32; INTERLEAVED_TREES],
    /// Each tree's first output and its number of outputs.
    outputs: Vec<(usize, usize)>,
    max_depth: usize,
}

/// All trees in flat arrays.
#[derive(Default)]
pub struct SingleRowPredictor {
    /// The inputs that some split tests, in the order of their keys.
    used_inputs: Vec<usize>,
    nodes: Vec<FlatNode>,
    /// For each node, where its values start if it is a leaf.
    value_starts: Vec<u32>,
    values: Vec<f64>,
    /// The groups of categories that go right, for each categorical split.
    sets: Vec<ByteSet>,
    bundles: Vec<InterleavedTrees>,
}

impl SingleRowPredictor {
    pub fn new(trees: &[Tree]) -> Self {
        let mut predictor = Self::default();
        let mut first_keys = HashMap::new();
        for trees in trees.chunks(INTERLEAVED_TREES) {
            check_interrupt();
            let mut roots = [predictor.nodes.len() as u32; INTERLEAVED_TREES];
            let mut outputs = Vec::with_capacity(trees.len());
            let mut max_depth = 0;
            for (tree, root) in trees.iter().zip(&mut roots) {
                *root = predictor.nodes.len() as u32;
                outputs.push((tree.first_output as usize, tree.width()));
                max_depth = max_depth.max(predictor.push_tree(tree, &mut first_keys));
            }
            predictor.bundles.push(InterleavedTrees { roots, outputs, max_depth });
        }
        predictor
    }

    /// Appends a tree's nodes in breadth-first order, and returns its depth.
    /// `first_keys` has the index of the first key of each input that has been used so far.
    fn push_tree(&mut self, tree: &Tree, first_keys: &mut HashMap<u32, u32>) -> usize {
        let n_nodes = tree.splits.len() + tree.n_leaves();
        memory::reserve(&mut self.nodes, n_nodes);
        memory::reserve(&mut self.value_starts, n_nodes);
        memory::reserve(&mut self.values, tree.values.len());

        let root = self.nodes.len() as u32;
        let mut max_depth = 0;
        for ListedNode { node, depth, left } in breadth_first(tree, &[tree.root()]) {
            let left = root + left;
            max_depth = depth;
            self.value_starts.push(self.values.len() as u32);
            let flat = match node {
                Node::Leaf(leaf) => {
                    self.values.extend(tree.leaf_values(leaf as usize));
                    FlatNode { threshold: u64::MAX, key: 0, left }
                }
                Node::Split(index) => {
                    self.flatten_split(&tree.splits[index as usize], left, first_keys)
                }
            };
            self.nodes.push(flat);
        }
        max_depth
    }

    fn flatten_split(
        &mut self,
        split: &Split,
        left: u32,
        first_keys: &mut HashMap<u32, u32>,
    ) -> FlatNode {
        let first_key = *first_keys.entry(split.input).or_insert_with(|| {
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
        let mut keys = Vec::with_capacity(self.used_inputs.len() + 1);
        // Leaves read key 0, so it has to exist even if no tree has a split.
        keys.push([0; KEYS_PER_INPUT as usize]);
        keys.extend(self.used_inputs.iter().map(|&input| {
            let value = value_of(input);
            let missing_left = order_key(value);
            // A missing value has the key 0, which wraps around to the highest.
            let missing_right = missing_left.wrapping_sub(u64::from(value.is_nan()));
            let category = if has_sets { value as u64 } else { 0 };
            [missing_left, missing_right, category, 0]
        }));

        for bundle in &self.bundles {
            let leaves = if has_sets {
                self.find_leaves::<true>(bundle, keys.as_flattened())
            } else {
                self.find_leaves::<false>(bundle, keys.as_flattened())
            };
            let starts = leaves.iter().map(|&leaf| self.value_starts[leaf] as usize);
            let trees = starts.zip(&bundle.outputs);
            if let [score] = scores {
                *score = trees.fold(*score, |sum, (start, _)| sum + self.values[start]);
                continue;
            }
            for (start, &(first_output, width)) in trees {
                let scores = &mut scores[first_output..][..width];
                for (score, value) in scores.iter_mut().zip(&self.values[start..]) {
                    *score += value;
                }
            }
        }
    }

    /// The node at which the row ends in each of a bundle's trees.
    #[inline(always)]
    fn find_leaves<const HAS_SETS: bool>(
        &self,
        bundle: &InterleavedTrees,
        keys: &[u64],
    ) -> [usize; INTERLEAVED_TREES] {
        let mut positions = bundle.roots.map(|root| root as usize);
        let nodes = &self.nodes[..];
        let is_leaf = |&position: &usize| nodes[position].left as usize == position;
        for depth in 0..bundle.max_depth {
            for position in &mut positions {
                let node = &nodes[*position];
                let key = keys[node.key as usize];
                let goes_right = if HAS_SETS && node.key % KEYS_PER_INPUT == CATEGORY_KEY {
                    self.sets[node.threshold as usize].contains(key as u8)
                } else {
                    key > node.threshold
                };
                *position = node.left as usize + usize::from(goes_right);
            }
            if depth >= MIN_DEPTH_FOR_EARLY_EXIT && positions.iter().all(is_leaf) {
                break;
            }
        }
        positions
    }
}
