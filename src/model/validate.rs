//! The checks that make an ensemble safe to use, wherever it came from.
//!
//! Prediction and SHAP index by a model's numbers, so every one of those is checked here first.

use super::format::damaged;
use super::{Combine, Ensemble, Input, Link, Node, Rule, Tree};
use crate::data::{Derived, Kind, Schema};
use crate::error::Result;

/// The largest size of a score or weight. It leaves room for any sum of them to stay finite.
const MAX_VALUE: f64 = 1e280;

#[inline]
fn require(condition: bool, fault: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(damaged(fault)) }
}

/// Whether no value is too large, or NaN.
fn are_bounded(values: &[f64]) -> bool {
    values.iter().all(|value| value.abs() <= MAX_VALUE)
}

impl Ensemble {
    /// The most classes or outputs.
    pub const MAX_OUTPUTS: usize = 4096;

    /// Refuses an ensemble whose parts do not fit together.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_schema()?;
        self.check_outputs()?;
        self.check_rounds()?;
        if let Some(baseline) = &self.baseline_hazard {
            require(baseline.is_valid() && self.n_outputs() == 1, "a bad baseline hazard")?;
        }
        for input in &self.inputs {
            self.check_input(input)?;
        }
        let holds_groups: Vec<bool> = self.inputs.iter().map(holds_groups).collect();
        for tree in &self.trees {
            self.check_leaves(tree)?;
            check_splits(tree, &holds_groups)?;
            check_shape(tree)?;
        }
        Ok(())
    }

    fn check_schema(&self) -> Result<()> {
        require(!self.schema.features.is_empty(), "it has no features")?;
        for feature in &self.schema.features {
            let is_sorted = feature.categories().is_sorted_by(|a, b| a.order(b).is_lt());
            require(is_sorted, "unsorted categories")?;
        }
        for derived in &self.schema.derived {
            check_derived(derived, &self.schema)?;
        }
        Ok(())
    }

    pub(crate) fn check_outputs(&self) -> Result<()> {
        let n_outputs = self.n_outputs();
        let is_in_range = (1..=Self::MAX_OUTPUTS).contains(&n_outputs);
        require(is_in_range && are_bounded(&self.base), "a bad base score")?;

        let n_classes = self.classes.len();
        let is_scale = |scale: f64| scale > 0.0 && scale.is_finite();
        let link_fits = match self.link {
            Link::Identity => n_classes == 0 || n_classes == n_outputs,
            Link::Exp | Link::Sorted => n_classes == 0,
            Link::Sigmoid => n_classes == 0 || (n_classes == 2 && n_outputs > 1),
            Link::Logistic(scale) => n_classes == 2 && n_outputs == 1 && is_scale(scale),
            Link::Softmax(scale) | Link::OneVsRest(scale) => {
                n_classes == n_outputs && is_scale(scale)
            }
            Link::Calibrated { scale, ref intercepts } => {
                let has_outputs = n_classes == n_outputs.max(2);
                has_outputs
                    && is_scale(scale)
                    && intercepts.len() == n_classes
                    && are_bounded(intercepts)
            }
        };
        require(link_fits, "a link that does not fit the classes")
    }

    pub(crate) fn check_round_weights(&self) -> Result<()> {
        let are_positive = self.round_weights.iter().all(|&weight| weight > 0.0);
        require(are_positive && are_bounded(&self.round_weights), "a bad round weight")
    }

    fn check_rounds(&self) -> Result<()> {
        let n_rounds = self.n_rounds();
        let n_trees = self.trees.len();
        require(n_trees.is_multiple_of(n_rounds) && n_trees >= n_rounds, "rounds of unequal size")?;
        self.check_round_weights()?;
        if self.combine == Combine::Median {
            require(self.n_outputs() == 1 && n_trees == n_rounds, "a median of several outputs")?;
        }
        Ok(())
    }

    fn check_input(&self, input: &Input) -> Result<()> {
        let column = input.column as usize;
        require(column < self.schema.n_columns(), "an input of an unknown column")?;
        let n_codes = self.schema.n_codes(column);
        require(input.table.len() == n_codes, "an input that does not fit its column")
    }

    fn check_leaves(&self, tree: &Tree) -> Result<()> {
        let width = tree.width();
        let is_rectangular = width > 0 && tree.values.len() == tree.n_leaves() * width;
        require(is_rectangular && are_bounded(&tree.values), "bad leaf values")?;

        let end_output = tree.first_output as usize + width;
        require(end_output <= self.n_outputs(), "a tree for an unknown output")?;

        let are_weights =
            are_bounded(&tree.covers) && tree.covers.iter().all(|&cover| cover >= 0.0);
        require(tree.covers.len() == tree.n_leaves() && are_weights, "bad leaf weights")
    }
}

fn check_derived(derived: &Derived, schema: &Schema) -> Result<()> {
    let sources = derived.sources();
    let are_known = sources.iter().all(|&column| (column as usize) < schema.features.len());
    require(are_known && !sources.is_empty(), "a derived feature of an unknown column")?;

    let feature = |column: &u32| &schema.features[*column as usize];
    let is_amount = |column: &u32| matches!(feature(column).kind, Kind::Number | Kind::Duration);
    let is_date = |column: &u32| feature(column).kind == Kind::Instant;
    let n_codes = |column: &u32| schema.n_codes(*column as usize);
    let fits = match derived {
        Derived::Arithmetic { columns, .. } => {
            columns.iter().all(|column| is_amount(column) || is_date(column))
        }
        Derived::Oblique { columns, weights } => {
            columns.iter().all(is_amount)
                && weights.len() == columns.len()
                && weights.iter().all(|weight| weight.is_finite())
        }
        Derived::Relative { columns: [number, category], means } => {
            is_amount(number) && !means.is_empty() && means.len() == n_codes(category)
        }
        Derived::Combination { columns, keys } => {
            // A column without categories has no codes, which makes this product 0.
            let n_keys = columns.iter().map(|at| n_codes(at) as u64).fold(1, u64::saturating_mul);
            (1..=Derived::KEY_LIMIT).contains(&n_keys)
                && keys.is_sorted_by(|a, b| a < b)
                && keys.last().is_none_or(|&last| last < n_keys)
        }
        Derived::DatePart { column, .. } => is_date(column),
        Derived::Word { column, .. } => feature(column).holds_text(),
    };
    require(fits, "a derived feature that does not fit its columns")
}

/// Whether every value of the input is a byte, as [`Rule::Groups`] needs.
fn holds_groups(input: &Input) -> bool {
    !input.table.is_empty() && input.table.iter().all(|&value| f64::from(value as u8) == value)
}

fn check_splits(tree: &Tree, holds_groups: &[bool]) -> Result<()> {
    for split in &tree.splits {
        let Some(&input_holds_groups) = holds_groups.get(split.input as usize) else {
            return Err(damaged("a split on an unknown input"));
        };
        let rule_fits = match split.rule {
            Rule::Threshold { threshold, .. } => !threshold.is_nan(),
            Rule::Groups(_) => input_holds_groups,
        };
        require(rule_fits && split.gain >= 0.0 && split.gain.is_finite(), "a bad split")?;
    }
    Ok(())
}

/// Checks that every child comes after its parent, and that no node has two parents. There are
/// exactly as many children as nodes below the root, so the nodes then form one tree.
fn check_shape(tree: &Tree) -> Result<()> {
    const FAULT: &str = "nodes that form no tree";
    let n_splits = tree.splits.len();
    let n_leaves = tree.n_leaves();
    let mut has_parent = vec![false; n_splits + n_leaves];
    for (parent, split) in tree.splits.iter().enumerate() {
        let later_splits = parent + 1..n_splits;
        for child in split.children {
            let node = match child {
                Node::Split(index) if later_splits.contains(&(index as usize)) => index as usize,
                Node::Leaf(index) if (index as usize) < n_leaves => n_splits + index as usize,
                _ => return Err(damaged(FAULT)),
            };
            require(!has_parent[node], FAULT)?;
            has_parent[node] = true;
        }
    }
    Ok(())
}
