//! A fitted decision tree, and the plain traversal that all faster ones are tested against.

/// A set of byte values, as a bitset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ByteSet(pub [u8; 32]);

impl ByteSet {
    /// Whether the byte is a member.
    #[inline]
    pub fn contains(&self, byte: u8) -> bool {
        (self.0[usize::from(byte / 8)] >> (byte % 8)) & 1 == 1
    }
}

impl FromIterator<u8> for ByteSet {
    fn from_iter<I: IntoIterator<Item = u8>>(bytes: I) -> Self {
        let mut set = Self::default();
        for byte in bytes {
            set.0[usize::from(byte / 8)] |= 1 << (byte % 8);
        }
        set
    }
}

/// How a split sends an input's value left or right.
#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    /// Values up to and including the threshold go left.
    Threshold {
        /// The largest value that goes left.
        threshold: f64,
        /// Whether a missing value goes right.
        missing_right: bool,
    },
    /// A categorical split: the input's value is a group of categories, and these groups go right.
    Groups(Box<ByteSet>),
}

impl Rule {
    /// Whether a value goes right of a threshold. The bitwise operators keep it free of branches.
    #[inline(always)]
    pub(crate) fn is_above(value: f64, threshold: f64, missing_right: bool) -> bool {
        (value > threshold) | (value.is_nan() & missing_right)
    }

    /// Whether a value goes right.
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

/// A reference to a node of a tree.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Node {
    /// An inner node, by its position in [`Tree::splits`].
    Split(u32),
    /// A leaf, by its number.
    Leaf(u32),
}

/// An inner node.
#[derive(Clone, Debug, PartialEq)]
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

impl Split {
    /// Whether both send every row the same way.
    pub(crate) fn has_same_test(&self, other: &Self) -> bool {
        self.input == other.input && self.rule == other.rule
    }
}

/// A binary tree with a constant in each leaf.
#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    /// The root first, and every split before its children.
    pub splits: Vec<Split>,
    /// Each leaf's cover: the summed weight of its training rows.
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

    /// What a leaf adds to each of its outputs.
    pub fn leaf_values(&self, leaf: usize) -> &[f64] {
        &self.values[leaf * self.width()..][..self.width()]
    }

    /// About how many bytes of memory some trees take.
    pub(crate) fn total_bytes(trees: &[Self]) -> usize {
        let contents = |tree: &Self| {
            size_of_val(&*tree.splits) + size_of_val(&*tree.covers) + size_of_val(&*tree.values)
        };
        size_of_val(trees) + trees.iter().map(contents).sum::<usize>()
    }

    /// The node that every row starts at.
    pub fn root(&self) -> Node {
        if self.splits.is_empty() { Node::Leaf(0) } else { Node::Split(0) }
    }

    /// The leaf of a row, given its value for each input.
    pub fn leaf_of(&self, value: impl Fn(usize) -> f64) -> usize {
        let mut node = self.root();
        loop {
            match node {
                Node::Leaf(leaf) => return leaf as usize,
                Node::Split(index) => {
                    let split = &self.splits[index as usize];
                    let goes_right = split.rule.goes_right(value(split.input as usize));
                    node = split.children[usize::from(goes_right)];
                }
            }
        }
    }

    /// Computes a quantity for every subtree, bottom up. For each split, it returns the quantities
    /// of the left and the right child.
    pub(crate) fn fold_subtrees<T: Copy + Default>(
        &self,
        of_leaf: impl Fn(usize) -> T,
        join: impl Fn([T; 2]) -> T,
    ) -> Vec<[T; 2]> {
        let mut of_children = vec![[T::default(); 2]; self.splits.len()];
        // Children come after their parents, so in reverse order they are always ready.
        for (index, split) in self.splits.iter().enumerate().rev() {
            of_children[index] = split.children.map(|child| match child {
                Node::Leaf(leaf) => of_leaf(leaf as usize),
                Node::Split(child) => join(of_children[child as usize]),
            });
        }
        of_children
    }

    /// The covers of each split's left and right child.
    pub fn side_covers(&self) -> Vec<[f64; 2]> {
        self.fold_subtrees(|leaf| self.covers[leaf], |[left, right]| left + right)
    }
}
