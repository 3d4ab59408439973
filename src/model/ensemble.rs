//! The ensemble: its trees, the values that they split on, and how their outputs are combined.

use super::{BaselineHazard, Link, Record, Split, StopReason, Tree};
use crate::data::{BoundColumns, Derived, Label, RowSelection, Schema};
use crate::error::{Result, ensure};
use crate::memory;

/// A value that trees split on, taken from one of the caller's columns or from a derived one.
#[derive(Clone, Debug, PartialEq)]
pub struct Input {
    /// The column's position in the schema.
    pub column: u32,
    /// For a categorical column, the value of each category code: missing, unseen, and then the
    /// schema's categories. The values are group numbers or target encodings. For any other column
    /// it is empty.
    pub table: Vec<f64>,
}

impl Input {
    /// About how many bytes of memory it takes.
    pub(crate) fn n_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.table)
    }

    /// The caller's columns that it comes from.
    pub(crate) fn sources<'a>(&'a self, schema: &'a Schema) -> &'a [u32] {
        let derived = schema.derived_at(self.column as usize);
        derived.map_or(std::slice::from_ref(&self.column), Derived::sources)
    }

    /// Writes the input's value for each of the rows.
    pub(crate) fn read(&self, columns: &BoundColumns, rows: RowSelection, out: &mut [f64]) {
        columns.read(self.column as usize, rows, out);
        if !self.table.is_empty() {
            for value in out {
                // Codes fit in 32 bits, and that conversion is quicker than one to 64.
                let code = *value as u32;
                *value = self.table[code as usize];
            }
        }
    }
}

/// How the trees' values make a raw score.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Combine {
    /// Their sum, as in gradient boosting.
    Sum,
    /// Their sum, where each tree votes with its estimator weight, as in SAMME.
    Votes,
    /// Their sum, where `decision_function` is their mean, as in SAMME.R.
    Scores,
    /// Their median under the estimator weights, as in AdaBoost.R2.
    Median,
}

/// Everything that a fit produces.
#[derive(Clone, Debug, PartialEq)]
pub struct Ensemble {
    /// The caller's columns.
    pub schema: Schema,
    /// The class labels. Empty unless this is a classifier.
    pub classes: Vec<Label>,
    /// The values that the trees split on.
    pub inputs: Vec<Input>,
    /// Each output's score before any tree.
    pub base: Vec<f64>,
    /// The trees, round after round, equally many in each.
    pub trees: Vec<Tree>,
    /// The weight of each round, which in AdaBoost is the estimator weight.
    pub round_weights: Vec<f64>,
    /// How the trees' values make a raw score.
    pub combine: Combine,
    /// How raw scores become predictions.
    pub link: Link,
    /// What a survival model's curves come from.
    pub baseline_hazard: Option<BaselineHazard>,
    /// How the model came about.
    pub record: Record,
}

impl Ensemble {
    /// The factor and the addend that leave a score as it is.
    const UNSCALED: (f64, f64) = (1.0, 0.0);

    /// The number of boosting rounds.
    pub fn n_rounds(&self) -> usize {
        self.round_weights.len()
    }

    /// The number of raw scores of a row.
    pub fn n_outputs(&self) -> usize {
        self.base.len()
    }

    /// Whether each output tells if the row has one of several labels.
    pub fn is_multilabel(&self) -> bool {
        self.link == Link::Sigmoid && !self.classes.is_empty()
    }

    /// The trees of one round.
    pub fn round(&self, round: usize) -> &[Tree] {
        let trees_per_round = self.trees.len() / self.n_rounds();
        &self.trees[round * trees_per_round..][..trees_per_round]
    }

    /// About how many bytes of memory it takes.
    pub(crate) fn n_bytes(&self) -> usize {
        let inputs: usize = self.inputs.iter().map(Input::n_bytes).sum();
        self.schema.n_bytes() + inputs + Tree::total_bytes(&self.trees)
    }

    /// A copy with the first rounds only. It lacks the baseline hazard, which fits only all rounds.
    pub(crate) fn truncated(&self, n_rounds: usize) -> Result<Self> {
        ensure!(
            (1..=self.n_rounds()).contains(&n_rounds),
            "n_rounds must be from 1 to the model's {} rounds, not {n_rounds}",
            self.n_rounds()
        );
        memory::check(self.n_bytes())?;
        let mut ensemble = self.clone();
        if n_rounds < self.n_rounds() {
            ensemble.truncate(n_rounds);
            ensemble.baseline_hazard = None;
            ensemble.record.stop_reason = StopReason::NEstimators;
        }
        Ok(ensemble)
    }

    /// Keeps the first rounds only. The full history still has the others.
    pub(crate) fn truncate(&mut self, n_rounds: usize) {
        if n_rounds < self.n_rounds() && self.record.full_history.is_empty() {
            self.record.full_history = self.record.history.clone();
        }
        let trees_per_round = self.trees.len() / self.n_rounds().max(1);
        self.trees.truncate(trees_per_round * n_rounds);
        self.round_weights.truncate(n_rounds);
        for values in self.record.history.values_mut() {
            values.truncate(n_rounds);
        }
        self.record.restarts.retain(|&round| (round as usize) < n_rounds);
    }

    /// The factor and the addend that turn the raw score after `n_rounds` rounds into
    /// scikit-learn's `decision_function`.
    pub fn decision_scale(&self, n_rounds: usize) -> (f64, f64) {
        if n_rounds == 0 {
            return Self::UNSCALED;
        }
        self.decision_scale_at(self.round_weights.iter().take(n_rounds).sum())
    }

    /// The same, after rounds whose weights have this sum.
    pub(crate) fn decision_scale_at(&self, total_weight: f64) -> (f64, f64) {
        let n_classes = self.classes.len() as f64;
        match self.combine {
            Combine::Votes if self.n_outputs() == 1 => (2.0 / total_weight, 0.0),
            // In scikit-learn a vote also counts -1 / (n_classes - 1) for each other class.
            Combine::Votes => {
                let factor = n_classes / (n_classes - 1.0) / total_weight;
                let addend = -1.0 / (n_classes - 1.0);
                (factor, addend)
            }
            Combine::Scores => (1.0 / total_weight, 0.0),
            Combine::Sum | Combine::Median => Self::UNSCALED,
        }
    }

    /// The largest margin that the trees could give one class over another.
    pub fn largest_margin(&self) -> f64 {
        let largest_in_tree =
            |tree: &Tree| tree.values.chunks(tree.width()).map(leaf_margin).fold(0.0, f64::max);
        self.trees.iter().map(largest_in_tree).sum()
    }

    /// How many splits each column has. A split on a derived feature counts for each of its columns.
    pub fn split_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.schema.features.len()];
        for split in self.trees.iter().flat_map(|tree| &tree.splits) {
            self.columns_of(split).iter().for_each(|&column| counts[column as usize] += 1);
        }
        counts
    }

    /// Each column's share of the gain. In AdaBoost each tree's shares count by its estimator
    /// weight, as in scikit-learn. The columns of a derived feature share its gain equally.
    pub fn feature_importances(&self) -> Vec<f64> {
        let mut importances = vec![0.0; self.schema.features.len()];
        for (round, weight) in self.round_weights.iter().enumerate() {
            for tree in self.round(round) {
                let tree_gain: f64 = tree.splits.iter().map(|split| split.gain).sum();
                for split in tree.splits.iter().filter(|split| split.gain > 0.0) {
                    let gain = if self.combine == Combine::Sum {
                        split.gain
                    } else {
                        split.gain / tree_gain * weight
                    };
                    let columns = self.columns_of(split);
                    for &column in columns {
                        importances[column as usize] += gain / columns.len() as f64;
                    }
                }
            }
        }
        // The floor gives zeros, and not NaN, for a model without splits.
        let total = importances.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        importances.iter().map(|importance| importance / total).collect()
    }

    fn columns_of(&self, split: &Split) -> &[u32] {
        self.inputs[split.input as usize].sources(&self.schema)
    }
}

/// The margin between a leaf's best and worst class. For two classes, its one value is that margin.
fn leaf_margin(values: &[f64]) -> f64 {
    if let [difference] = values {
        return difference.abs();
    }
    let highest = values.iter().copied().fold(f64::MIN, f64::max);
    let lowest = values.iter().copied().fold(f64::MAX, f64::min);
    highest - lowest
}
