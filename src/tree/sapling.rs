//! A tree while it grows.

use super::Bud;
use super::rows::{Ending, Span};
use super::rule::Test;
use super::split::Choice;
use super::stats::NodeSums;
use crate::model::{ByteSet, Node, Rule, Split, Tree};

/// A split and one of its sides.
pub type Place = Option<(usize, usize)>;

#[derive(Default)]
pub struct Sapling<'a> {
    splits: Vec<Split>,
    /// For each split, the bins whose side is still open, and the decision that settles them.
    open_bins: Vec<(ByteSet, usize)>,
    pub leaf_sums: Vec<NodeSums>,
    pub endings: Vec<Ending<'a>>,
}

impl<'a> Sapling<'a> {
    pub fn n_leaves(&self) -> usize {
        self.splits.len() + 1
    }

    fn attach(&mut self, place: Place, node: Node) {
        if let Some((parent, side)) = place {
            self.splits[parent].children[side] = node;
        }
    }

    /// Adds a split and gives its number. Splits that share a `decision` keep sharing a rule.
    pub fn add_split(
        &mut self,
        place: Place,
        choice: &Choice,
        gain: f64,
        decision: Option<usize>,
    ) -> usize {
        let at = self.splits.len();
        self.attach(place, Node::Split(at as u32));
        self.splits.push(Split {
            input: choice.input as u32,
            rule: choice.rule.clone(),
            children: [Node::Leaf(0); 2],
            gain,
        });
        self.open_bins.push((choice.unseen, decision.unwrap_or(at)));
        at
    }

    /// Adds one leaf, or two that share a span and are told apart by a test.
    pub fn add_leaves(
        &mut self,
        leaves: impl IntoIterator<Item = (Place, NodeSums)>,
        span: Span,
        test: Option<Test<'a>>,
    ) {
        self.endings.push(Ending { span, leaf: self.leaf_sums.len() as u32, test });
        for (place, sums) in leaves {
            self.attach(place, Node::Leaf(self.leaf_sums.len() as u32));
            self.leaf_sums.push(sums);
        }
    }

    pub fn add_leaf(&mut self, bud: Bud) {
        self.add_leaves([(bud.place, bud.sums)], bud.rows, None);
    }

    /// The tree, without leaf values. Values that a node never saw go to its heavier child.
    pub fn into_tree(self, covers: Vec<f64>) -> (Tree, Vec<NodeSums>) {
        let mut tree = Tree { splits: self.splits, covers, values: Vec::new(), first_output: 0 };
        let mut rightward = vec![0.0; tree.splits.len()];
        for ([left, right], (_, decision)) in tree.side_covers().into_iter().zip(&self.open_bins) {
            rightward[*decision] += right - left;
        }
        for (split, (open, _)) in
            tree.splits.iter_mut().zip(&self.open_bins).filter(|(_, open)| rightward[open.1] > 0.0)
        {
            match &mut split.rule {
                Rule::Threshold { missing_right, .. } => *missing_right |= open.contains(0),
                Rule::Groups(right) => {
                    right.0.iter_mut().zip(open.0).for_each(|(bits, open)| *bits |= open)
                }
            }
        }
        (tree, self.leaf_sums)
    }
}
