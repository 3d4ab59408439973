//! A fitted tree.

use serde::{Deserialize, Serialize};

/// A set of byte values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ByteSet(pub [u8; 32]);

impl ByteSet {
    /// Whether the byte is a member.
    #[inline]
    pub fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 8)] >> (byte % 8) & 1 == 1
    }
}

impl FromIterator<u8> for ByteSet {
    fn from_iter<I: IntoIterator<Item = u8>>(bytes: I) -> Self {
        let mut set = Self::default();
        bytes.into_iter().for_each(|byte| set.0[usize::from(byte / 8)] |= 1 << (byte % 8));
        set
    }
}

/// The question that a split asks of an input's value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Rule {
    /// Values up to and including the threshold go left.
    Threshold {
        /// The largest value that goes left.
        threshold: f64,
        /// The side of a missing value.
        missing_right: bool,
    },
    /// These groups of categories go right.
    Groups(Box<ByteSet>),
}

impl Rule {
    #[inline(always)]
    pub(crate) fn is_above(value: f64, threshold: f64, missing_right: bool) -> bool {
        (value > threshold) | (value.is_nan() & missing_right)
    }

    /// The side of a value.
    #[inline]
    pub fn goes_right(&self, value: f64) -> bool {
        match self {
            &Self::Threshold { threshold, missing_right } => {
                Self::is_above(value, threshold, missing_right)
            }
            Self::Groups(right) => right.contains(value as u8),
        }
    }
}

/// A position among a tree's splits or among its leaves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Node {
    Split(u32),
    Leaf(u32),
}

/// An inner node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The position of the value among the model's inputs.
    pub input: u32,
    /// Which side a value takes.
    pub rule: Rule,
    /// The left and the right child.
    pub children: [Node; 2],
    /// How much the split improved the criterion.
    pub gain: f64,
}

/// A binary tree with a constant in each leaf.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    /// The root first, and every split before its children.
    pub splits: Vec<Split>,
    /// The training weight in each leaf.
    pub covers: Vec<f64>,
    /// For each leaf, what it adds to consecutive outputs.
    pub values: Vec<f64>,
    /// The first of those outputs.
    pub first_output: u32,
}

impl Tree {
    /// The number of leaves.
    pub fn n_leaves(&self) -> usize {
        self.splits.len() + 1
    }

    /// The number of outputs that a leaf adds to.
    pub fn width(&self) -> usize {
        self.values.len() / self.n_leaves()
    }

    /// What a leaf adds.
    pub fn leaf_values(&self, leaf: usize) -> &[f64] {
        &self.values[leaf * self.width()..][..self.width()]
    }

    /// The node that every row starts at.
    pub fn root(&self) -> Node {
        if self.splits.is_empty() { Node::Leaf(0) } else { Node::Split(0) }
    }

    /// The leaf of a row, given its value for each input. Every faster way is tested against this.
    pub fn leaf_of(&self, value: impl Fn(usize) -> f64) -> usize {
        let mut node = self.root();
        loop {
            match node {
                Node::Leaf(leaf) => return leaf as usize,
                Node::Split(at) => {
                    let split = &self.splits[at as usize];
                    node = split.children
                        [usize::from(split.rule.goes_right(value(split.input as usize)))];
                }
            }
        }
    }

    /// Works a quantity up from the leaves, and gives that of each split's two children.
    pub(crate) fn fold_up<T: Copy + Default>(
        &self,
        of_leaf: impl Fn(usize) -> T,
        join: impl Fn([T; 2]) -> T,
    ) -> Vec<[T; 2]> {
        let mut below = vec![[T::default(); 2]; self.splits.len()];
        for (at, split) in self.splits.iter().enumerate().rev() {
            below[at] = split.children.map(|child| match child {
                Node::Leaf(leaf) => of_leaf(leaf as usize),
                Node::Split(child) => join(below[child as usize]),
            });
        }
        below
    }

    /// The training weight on each side of each split.
    pub fn side_covers(&self) -> Vec<[f64; 2]> {
        self.fold_up(|leaf| self.covers[leaf], |[left, right]| left + right)
    }
}
