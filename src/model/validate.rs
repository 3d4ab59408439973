//! What must hold of an ensemble before anything indexes by its numbers.

use super::{Combine, Ensemble, Input, Link, Node, Rule, Tree};
use crate::data::{FIRST_CATEGORY, Kind};
use crate::error::{Result, ensure};

/// Sums of this many values of the largest size stay finite.
const MAX_VALUE: f64 = 1e280;

macro_rules! require {
    ($condition:expr, $part:literal) => {
        ensure!($condition, concat!("the model is damaged: ", $part))
    };
}

fn bounded(values: &[f64]) -> bool {
    values.iter().all(|value| value.abs() <= MAX_VALUE)
}

impl Ensemble {
    /// The most classes or outputs.
    pub const MAX_OUTPUTS: usize = 4096;

    pub(crate) fn check(&self) -> Result<()> {
        let (n_outputs, n_rounds) = (self.n_outputs(), self.n_rounds());
        require!(!self.schema.features.is_empty(), "it has no features");
        for feature in &self.schema.features {
            require!(
                feature.categories().is_sorted_by(|a, b| a.order(b).is_lt()),
                "unsorted categories"
            );
        }
        require!(
            (1..=Self::MAX_OUTPUTS).contains(&n_outputs) && bounded(&self.base),
            "a bad base score"
        );
        let (n_classes, scale) = match self.link {
            Link::Logistic(scale) if n_outputs == 1 => (2, scale),
            Link::Softmax(scale) => (n_outputs, scale),
            Link::Logistic(_) => (0, f64::NAN),
            Link::Identity | Link::Exp | Link::Sorted => (0, 1.0),
        };
        require!(
            self.classes.len() == n_classes && scale > 0.0 && scale.is_finite(),
            "a link that does not fit the classes"
        );
        require!(
            self.trees.len().is_multiple_of(n_rounds) && self.trees.len() >= n_rounds,
            "rounds of unequal size"
        );
        require!(
            bounded(&self.round_weights) && self.round_weights.iter().all(|&weight| weight > 0.0),
            "a bad round weight"
        );
        require!(
            self.combine != Combine::Median || (n_outputs == 1 && self.trees.len() == n_rounds),
            "a median of several outputs"
        );
        let holds_groups =
            self.inputs.iter().map(|input| self.check_input(input)).collect::<Result<Vec<_>>>()?;
        self.trees.iter().try_for_each(|tree| self.check_tree(tree, &holds_groups))
    }

    /// Also tells whether every value of the input is a byte, as a rule on groups needs.
    fn check_input(&self, input: &Input) -> Result<bool> {
        let expected =
            self.schema.features.get(input.column as usize).map(|feature| match &feature.kind {
                Kind::Categories(categories) => FIRST_CATEGORY + categories.len(),
                _ => 0,
            });
        require!(expected == Some(input.table.len()), "an input that does not fit its column");
        Ok(!input.table.is_empty()
            && input.table.iter().all(|&value| f64::from(value as u8) == value))
    }

    fn check_tree(&self, tree: &Tree, holds_groups: &[bool]) -> Result<()> {
        let (n_splits, n_leaves, width) = (tree.splits.len(), tree.n_leaves(), tree.width());
        require!(
            width > 0 && tree.values.len() == n_leaves * width && bounded(&tree.values),
            "bad leaf values"
        );
        require!(
            tree.first_output as usize + width <= self.n_outputs(),
            "a tree for an unknown output"
        );
        require!(
            tree.covers.len() == n_leaves
                && bounded(&tree.covers)
                && tree.covers.iter().all(|&cover| cover >= 0.0),
            "bad leaf weights"
        );
        // Children that come later and are never shared make a tree, since there are just enough of them.
        let mut has_parent = vec![false; n_splits + n_leaves];
        for (at, split) in tree.splits.iter().enumerate() {
            let sound = holds_groups.get(split.input as usize).is_some_and(|&holds_groups| {
                match split.rule {
                    Rule::Threshold { threshold, .. } => !threshold.is_nan(),
                    Rule::Groups(_) => holds_groups,
                }
            });
            require!(sound && split.gain >= 0.0 && split.gain.is_finite(), "a bad split");
            for child in split.children {
                let slot = match child {
                    Node::Split(child) if (at + 1..n_splits).contains(&(child as usize)) => {
                        Some(child as usize)
                    }
                    Node::Leaf(leaf) if (leaf as usize) < n_leaves => {
                        Some(n_splits + leaf as usize)
                    }
                    _ => None,
                };
                require!(
                    slot.is_some_and(|slot| !std::mem::replace(&mut has_parent[slot], true)),
                    "nodes that form no tree"
                );
            }
        }
        Ok(())
    }
}
