//! The engine for a few rows: a branch-free walk down several trees at once, on the values themselves.

use crate::model::{ByteSet, Node, Rule, Tree};
use crate::numeric::math::order_key;
use std::collections::HashMap;

/// The walks of this many trees overlap, which hides the wait for each node.
const ABREAST: usize = 8;

/// The three keys that are kept for each input.
const MISSING_LOWEST: u32 = 0;
const MISSING_HIGHEST: u32 = 1;
const GROUP: u32 = 2;

#[derive(Clone, Copy)]
struct Step {
    /// Greater keys go right: none, in a leaf, which leads to itself. For groups, the number of a set.
    above: u64,
    /// Four times the input's place, plus which of its keys to take.
    key: u32,
    /// The right child follows it.
    left: u32,
}

struct Group {
    roots: [u32; ABREAST],
    /// The first output and the width of each tree.
    outputs: Vec<(usize, usize)>,
    depth: usize,
}

#[derive(Default)]
pub struct Walker {
    inputs: Vec<usize>,
    steps: Vec<Step>,
    /// For each step that is a leaf, where its values start.
    starts: Vec<u32>,
    values: Vec<f64>,
    sets: Vec<ByteSet>,
    groups: Vec<Group>,
}

impl Walker {
    pub fn new(trees: &[Tree]) -> Self {
        let (mut walker, mut places) = (Self::default(), HashMap::new());
        for trees in trees.chunks(ABREAST) {
            let outputs =
                trees.iter().map(|tree| (tree.first_output as usize, tree.width())).collect();
            let mut group =
                Group { roots: [walker.steps.len() as u32; ABREAST], outputs, depth: 0 };
            for (tree, root) in trees.iter().zip(&mut group.roots) {
                *root = walker.steps.len() as u32;
                group.depth = group.depth.max(walker.add_tree(tree, &mut places));
            }
            walker.groups.push(group);
        }
        walker
    }

    /// Lays a tree out level by level, and gives its depth.
    fn add_tree(&mut self, tree: &Tree, places: &mut HashMap<u32, u32>) -> usize {
        let (first, mut nodes) = (self.steps.len(), vec![(tree.root(), 0)]);
        while let Some(&(node, depth)) = nodes.get(self.steps.len() - first) {
            self.starts.push(self.values.len() as u32);
            let step = match node {
                Node::Leaf(leaf) => {
                    self.values.extend(tree.leaf_values(leaf as usize));
                    Step { above: u64::MAX, key: 0, left: self.steps.len() as u32 }
                }
                Node::Split(at) => {
                    let (split, left) = (&tree.splits[at as usize], (first + nodes.len()) as u32);
                    nodes.extend(split.children.map(|child| (child, depth + 1)));
                    let place = *places.entry(split.input).or_insert_with(|| {
                        self.inputs.push(split.input as usize);
                        4 * self.inputs.len() as u32
                    });
                    match &split.rule {
                        &Rule::Threshold { threshold, missing_right } => Step {
                            above: order_key(threshold),
                            key: place
                                + if missing_right { MISSING_HIGHEST } else { MISSING_LOWEST },
                            left,
                        },
                        Rule::Groups(set) => {
                            self.sets.push(**set);
                            Step { above: self.sets.len() as u64 - 1, key: place + GROUP, left }
                        }
                    }
                }
            };
            self.steps.push(step);
        }
        nodes[nodes.len() - 1].1
    }

    /// Adds every tree's values to one row's scores, given its value for each input.
    pub fn add_row(&self, value_of: impl Fn(usize) -> f64, scores: &mut [f64]) {
        let mut keys = Vec::with_capacity(self.inputs.len() + 1);
        keys.push([0; 4]);
        keys.extend(self.inputs.iter().map(|&input| {
            let value = value_of(input);
            [
                order_key(value),
                order_key(value).wrapping_sub(u64::from(value.is_nan())),
                if self.sets.is_empty() { 0 } else { value as u64 },
                0,
            ]
        }));
        for group in &self.groups {
            let ends = if self.sets.is_empty() {
                self.walk::<false>(group, keys.as_flattened())
            } else {
                self.walk::<true>(group, keys.as_flattened())
            };
            let starts = ends
                .iter()
                .zip(&group.outputs)
                .map(|(&end, outputs)| (self.starts[end] as usize, outputs));
            if let [score] = scores {
                *score = starts.fold(*score, |sum, (start, _)| sum + self.values[start]);
                continue;
            }
            for (start, &(first, width)) in starts {
                scores[first..][..width]
                    .iter_mut()
                    .zip(&self.values[start..])
                    .for_each(|(score, value)| *score += value);
            }
        }
    }

    #[inline(always)]
    fn walk<const HAS_SETS: bool>(&self, group: &Group, keys: &[u64]) -> [usize; ABREAST] {
        const ALWAYS_WALKED: usize = 8;
        let (mut at, steps) = (group.roots.map(|root| root as usize), &self.steps[..]);
        for depth in 0..group.depth {
            for at in &mut at {
                let (step, key) = (&steps[*at], keys[steps[*at].key as usize]);
                let right = if HAS_SETS && step.key % 4 == GROUP {
                    self.sets[step.above as usize].contains(key as u8)
                } else {
                    key > step.above
                };
                *at = step.left as usize + usize::from(right);
            }
            if depth >= ALWAYS_WALKED && at.iter().all(|&at| steps[at].left as usize == at) {
                break;
            }
        }
        at
    }
}
