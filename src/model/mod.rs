//! A fitted ensemble as plain data, and its file format.

mod format;
mod link;
mod scores;
mod tree;
mod validate;

pub use link::Link;
pub(crate) use scores::{Scores, add_values, weighted_median};
pub use tree::{ByteSet, Node, Rule, Split, Tree};

use crate::data::{BoundColumn, Label, RowSelection, Schema};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A value that trees split on, taken from one of the caller's columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Input {
    /// The column's position in the schema.
    pub column: u32,
    /// For a column of categories, the value that stands for a missing one, an unseen one,
    /// and then each of the schema's. Empty for any other column.
    pub table: Vec<f64>,
}

impl Input {
    pub(crate) fn read(&self, sources: &[BoundColumn], rows: RowSelection, out: &mut [f64]) {
        sources[self.column as usize].read(rows, out);
        if !self.table.is_empty() {
            out.iter_mut().for_each(|value| *value = self.table[*value as u32 as usize]);
        }
    }
}

/// How the trees' values make a raw score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Combine {
    /// Their sum, as in gradient boosting.
    Sum,
    /// Their sum, where each tree votes with its round's weight, as in discrete AdaBoost.
    Votes,
    /// Their sum, where `decision_function` is their mean, as in real AdaBoost.
    Scores,
    /// Their median under the rounds' weights, as in AdaBoost.R2.
    Median,
}

/// Why boosting ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// All the rounds that were asked for were done.
    #[default]
    NEstimators,
    /// The validation rows stopped improving.
    EarlyStopping,
    /// Nothing was left to learn from the training rows.
    PerfectFit,
    /// No tree did better than chance.
    NoWeakLearner,
    /// The time ran out.
    MaxTime,
    /// A callback asked to stop.
    Callback,
    /// Another worker of the fit was lost.
    WorkerLost,
}

/// How a model came about. Predictions do not depend on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The booster's name and parameters, as a JSON object.
    pub params: String,
    /// Whatever a front end keeps with the model. Python keeps JSON here.
    pub annotations: String,
    /// The recipes that were fitted or tried, with the values that automatic settings took, as a JSON list.
    pub recipes: String,
    /// Figures with one entry for each round.
    pub history: BTreeMap<String, Vec<f64>>,
    /// The rounds before which AdaBoost drew new weights.
    pub restarts: Vec<u32>,
    /// Why boosting ended.
    pub stop_reason: StopReason,
}

/// Everything that a fit produces.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// The weight of each round.
    pub round_weights: Vec<f64>,
    /// How the trees' values make a raw score.
    pub combine: Combine,
    /// How raw scores become predictions.
    pub link: Link,
    /// How the model came about.
    pub record: Record,
}

impl Ensemble {
    /// The number of boosting rounds.
    pub fn n_rounds(&self) -> usize {
        self.round_weights.len()
    }

    /// The number of raw scores of a row.
    pub fn n_outputs(&self) -> usize {
        self.base.len()
    }

    /// The trees of one round.
    pub fn round(&self, round: usize) -> &[Tree] {
        let per_round = self.trees.len() / self.n_rounds();
        &self.trees[round * per_round..][..per_round]
    }

    /// Keeps the first rounds only.
    pub(crate) fn truncate(&mut self, n_rounds: usize) {
        self.trees.truncate(self.trees.len() / self.n_rounds().max(1) * n_rounds);
        self.round_weights.truncate(n_rounds);
        self.record.history.values_mut().for_each(|values| values.truncate(n_rounds));
        self.record.restarts.retain(|&round| (round as usize) < n_rounds);
    }

    /// The factor and the addend that turn the raw score after `n_rounds` rounds into
    /// scikit-learn's `decision_function`.
    pub fn decision_scale(&self, n_rounds: usize) -> (f64, f64) {
        let total: f64 = self.round_weights.iter().take(n_rounds).sum();
        let n_classes = self.classes.len() as f64;
        match self.combine {
            _ if n_rounds == 0 => (1.0, 0.0),
            Combine::Votes if self.n_outputs() == 1 => (2.0 / total, 0.0),
            Combine::Votes => (n_classes / (n_classes - 1.0) / total, -1.0 / (n_classes - 1.0)),
            Combine::Scores => (1.0 / total, 0.0),
            Combine::Sum | Combine::Median => (1.0, 0.0),
        }
    }

    /// The widest lead that the trees could give one class over another.
    pub fn largest_margin(&self) -> f64 {
        let lead = |values: &[f64]| match values {
            [difference] => difference.abs(),
            _ => {
                values.iter().copied().fold(f64::MIN, f64::max)
                    - values.iter().copied().fold(f64::MAX, f64::min)
            }
        };
        self.trees
            .iter()
            .map(|tree| tree.values.chunks(tree.width()).map(lead).fold(0.0, f64::max))
            .sum()
    }

    /// How many splits ask about each column.
    pub fn split_counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.schema.features.len()];
        for split in self.trees.iter().flat_map(|tree| &tree.splits) {
            counts[self.inputs[split.input as usize].column as usize] += 1;
        }
        counts
    }

    /// Each column's share of the gain. AdaBoost's trees count by their weight, as in scikit-learn.
    pub fn feature_importances(&self) -> Vec<f64> {
        let mut shares = vec![0.0; self.schema.features.len()];
        for (round, weight) in self.round_weights.iter().enumerate() {
            for tree in self.round(round) {
                let gain: f64 = tree.splits.iter().map(|split| split.gain).sum();
                for split in tree.splits.iter().filter(|split| split.gain > 0.0) {
                    let share = if self.combine == Combine::Sum {
                        split.gain
                    } else {
                        split.gain / gain * weight
                    };
                    shares[self.inputs[split.input as usize].column as usize] += share;
                }
            }
        }
        let total = shares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        shares.iter().map(|share| share / total).collect()
    }
}
