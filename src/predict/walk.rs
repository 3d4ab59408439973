//! The engine for a few rows: a branch-free walk down several trees at once, on the values themselves.

use crate::data::{Rows, Source};
use crate::model::{ByteSet, Input, Node, Rule, Tree};
use std::collections::HashMap;

/// The walks of this many trees overlap, which hides the wait for each node.
const ABREAST: usize = 8;

#[derive(Clone, Copy)]
struct Step {
    /// Infinite in a leaf, which leads to itself. NaN for a rule on groups, whose number is in the low bits.
    threshold: f64,
    /// Even for the value with missing as minus infinity, odd for it with missing as NaN.
    value: u32,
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
                    Step { threshold: f64::INFINITY, value: 0, left: self.steps.len() as u32 }
                }
                Node::Split(at) => {
                    let (split, left) = (&tree.splits[at as usize], (first + nodes.len()) as u32);
                    nodes.extend(split.children.map(|child| (child, depth + 1)));
                    let place = *places.entry(split.input).or_insert_with(|| {
                        self.inputs.push(split.input as usize);
                        2 * self.inputs.len() as u32
                    });
                    match &split.rule {
                        &Rule::Threshold { threshold, missing_right } => {
                            Step { threshold, value: place + u32::from(missing_right), left }
                        }
                        Rule::Groups(set) => {
                            self.sets.push(**set);
                            Step {
                                threshold: f64::from_bits(
                                    f64::NAN.to_bits() | (self.sets.len() as u64 - 1),
                                ),
                                value: place,
                                left,
                            }
                        }
                    }
                }
            };
            self.steps.push(step);
        }
        nodes[nodes.len() - 1].1
    }

    /// Adds every tree's values for one row to its scores.
    pub fn add_row(&self, inputs: &[Input], sources: &[Source], row: usize, scores: &mut [f64]) {
        let mut values = vec![[0.0; 2]; self.inputs.len() + 1];
        for (&input, both) in self.inputs.iter().zip(&mut values[1..]) {
            inputs[input].read(sources, Rows::Range(row..row + 1), &mut both[1..]);
            both[0] = crate::math::at_least(both[1], f64::NEG_INFINITY);
        }
        for group in &self.groups {
            let ends = if self.sets.is_empty() {
                self.walk::<false>(group, values.as_flattened())
            } else {
                self.walk::<true>(group, values.as_flattened())
            };
            for (&end, &(first, width)) in ends.iter().zip(&group.outputs) {
                let start = self.starts[end as usize] as usize;
                if width == 1 {
                    scores[first] += self.values[start];
                } else {
                    scores[first..][..width]
                        .iter_mut()
                        .zip(&self.values[start..])
                        .for_each(|(score, value)| *score += value);
                }
            }
        }
    }

    #[inline(always)]
    #[allow(clippy::neg_cmp_op_on_partial_ord, reason = "NaN must go right")]
    fn walk<const HAS_SETS: bool>(&self, group: &Group, values: &[f64]) -> [u32; ABREAST] {
        const ALWAYS_WALKED: usize = 8;
        let mut at = group.roots;
        for depth in 0..group.depth {
            let before = at;
            for at in &mut at {
                let step = self.steps[*at as usize];
                let value = values[step.value as usize];
                let right = if HAS_SETS && step.threshold.is_nan() {
                    self.sets[step.threshold.to_bits() as u32 as usize].contains(value as u8)
                } else {
                    !(value <= step.threshold)
                };
                *at = step.left + u32::from(right);
            }
            if depth >= ALWAYS_WALKED && before == at {
                break;
            }
        }
        at
    }
}
