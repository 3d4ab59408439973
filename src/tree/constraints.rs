//! Monotone constraints, interaction constraints, and the columns that each node draws.

use crate::model::{Input, Node, Tree};
use crate::numeric::rng::RngKey;

/// The bounds of a node's values before any monotone split has narrowed them.
pub const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// The index of the key for random thresholds under a node's key. It is far from the draws of
/// columns, which count up from zero, and from the children's keys at the top.
const THRESHOLD_KEY: usize = usize::MAX / 2;
/// The index of the key for a tree's columns under its root's key.
const TREE_COLUMNS_KEY: usize = THRESHOLD_KEY + 1;

/// Constraints on the columns that trees split on.
#[derive(Clone, Default)]
pub struct Constraints {
    /// For each column 1 (increasing), -1 (decreasing) or 0 (free). Empty if all are free.
    pub monotone: Vec<i8>,
    /// Sorted sets of columns. The splits on a path from the root all use columns of one set.
    /// Empty if any columns may interact.
    pub interactions: Vec<Vec<usize>>,
    /// The number of columns that each tree draws, or `None` for all.
    pub max_features_per_tree: Option<usize>,
    /// The number of columns that each node draws among its tree's, or `None` for all.
    pub max_features: Option<usize>,
    /// Whether each node tries only one random threshold for each input, as extra trees do.
    pub random_thresholds: bool,
}

/// The inputs that one node may split on, and the direction that each must keep.
pub struct AllowedInputs<'a> {
    inputs: &'a [Input],
    monotone: &'a [i8],
    /// Whether each column is allowed, or `None` if all are.
    columns: Option<Vec<bool>>,
    /// The key that thresholds are drawn with, if they are random.
    pub threshold_key: Option<RngKey>,
}

impl AllowedInputs<'_> {
    #[inline]
    pub fn allows(&self, input: usize) -> bool {
        match &self.columns {
            Some(allowed) => allowed.get(self.inputs[input].column as usize) == Some(&true),
            None => true,
        }
    }

    /// The monotone constraint on an input: 1, -1 or 0.
    #[inline]
    pub fn direction(&self, input: usize) -> f64 {
        if self.monotone.is_empty() {
            0.0
        } else {
            self.monotone[self.inputs[input].column as usize].into()
        }
    }
}

impl Constraints {
    /// The inputs of a node whose ancestors split on the columns in `path`.
    /// `usable` has the columns of its tree, sorted.
    pub fn allowed_inputs<'a>(
        &'a self,
        inputs: &'a [Input],
        usable: &[usize],
        path: &[usize],
        key: RngKey,
    ) -> AllowedInputs<'a> {
        let draws_columns = self.max_features.is_some_and(|count| count < usable.len());
        let is_restricted =
            draws_columns || self.max_features_per_tree.is_some() || !self.interactions.is_empty();
        AllowedInputs {
            inputs,
            monotone: &self.monotone,
            columns: is_restricted.then(|| self.draw_columns(usable, path, key)),
            threshold_key: self.random_thresholds.then(|| key.at(THRESHOLD_KEY)),
        }
    }

    /// Draws up to `max_features` of the columns that may interact with `path`, without
    /// replacement.
    fn draw_columns(&self, usable: &[usize], path: &[usize], key: RngKey) -> Vec<bool> {
        let n_columns = usable.last().map_or(0, |last| last + 1);
        let mut remaining = usable.to_vec();
        if !self.interactions.is_empty() {
            let contains = |set: &[usize], column: &usize| set.binary_search(column).is_ok();
            let covers_path = |set: &&Vec<usize>| path.iter().all(|column| contains(set, column));
            let mut may_interact = vec![false; n_columns];
            let sets = self.interactions.iter().filter(covers_path);
            for &column in sets.flatten().filter(|&&column| column < n_columns) {
                may_interact[column] = true;
            }
            remaining.retain(|&column| may_interact[column]);
        }
        let mut is_drawn = vec![false; n_columns];
        for column in draw(remaining, self.max_features.unwrap_or(usize::MAX), key) {
            is_drawn[column] = true;
        }
        is_drawn
    }

    /// The sorted columns that a tree draws among the `usable` ones, or `None` if it draws none.
    pub fn tree_columns(&self, usable: &[usize], key: RngKey) -> Option<Vec<usize>> {
        let n_draws = self.max_features_per_tree?;
        let mut columns: Vec<_> =
            draw(usable.to_vec(), n_draws, key.at(TREE_COLUMNS_KEY)).collect();
        columns.sort_unstable();
        Some(columns)
    }

    /// Whether these columns may all be on one path from the root.
    pub fn may_interact(&self, columns: &[u32]) -> bool {
        let has_all = |set: &Vec<usize>| columns.iter().all(|&at| set.contains(&(at as usize)));
        self.interactions.is_empty() || self.interactions.iter().any(has_all)
    }

    /// The monotone constraint on an input: 1, -1 or 0.
    pub fn direction(&self, input: &Input) -> i8 {
        self.monotone.get(input.column as usize).copied().unwrap_or(0)
    }

    /// Clips a tree's leaf values so that every monotone constraint holds.
    /// The search respects the constraints, but leaf values are fitted again after it.
    pub fn enforce(&self, inputs: &[Input], tree: &mut Tree) {
        if self.monotone.is_empty() {
            return;
        }
        let of_leaf = |leaf: usize| SubtreeValues::of_leaf(tree.values[leaf], tree.covers[leaf]);
        let subtrees = tree.fold_subtrees(of_leaf, SubtreeValues::join);
        // A split comes before its children, so its bounds are known when it is reached.
        let mut bounds = vec![UNBOUNDED; tree.splits.len()];
        for (index, split) in tree.splits.iter().enumerate() {
            let direction = self.direction(&inputs[split.input as usize]);
            let [left, right] = subtrees[index];
            let middle = if direction < 0 { right.border(left) } else { left.border(right) };
            let narrowed = child_bounds(bounds[index], direction, middle);
            for (child, [low, high]) in split.children.into_iter().zip(narrowed) {
                match child {
                    Node::Split(child) => bounds[child as usize] = [low, high],
                    Node::Leaf(leaf) => {
                        let value = &mut tree.values[leaf as usize];
                        *value = value.clamp(low, high);
                    }
                }
            }
        }
    }
}

/// Draws up to `n_draws` columns without replacement.
fn draw(mut remaining: Vec<usize>, n_draws: usize, key: RngKey) -> impl Iterator<Item = usize> {
    (0..n_draws.min(remaining.len()))
        .map(move |draw| remaining.swap_remove(key.at(draw).below(remaining.len())))
}

/// A summary of the leaf values in a subtree.
#[derive(Clone, Copy, Default)]
struct SubtreeValues {
    lowest: f64,
    highest: f64,
    weighted_sum: f64,
    weight: f64,
}

impl SubtreeValues {
    fn of_leaf(value: f64, weight: f64) -> Self {
        Self { lowest: value, highest: value, weighted_sum: value * weight, weight }
    }

    fn join([left, right]: [Self; 2]) -> Self {
        Self {
            lowest: left.lowest.min(right.lowest),
            highest: left.highest.max(right.highest),
            weighted_sum: left.weighted_sum + right.weighted_sum,
            weight: left.weight + right.weight,
        }
    }

    fn mean(self) -> f64 {
        self.weighted_sum / self.weight
    }

    /// The value that this subtree is to stay below, and `upper` above. It is as near as it can be
    /// to midway between their means: within the gap between them if there is one, so that nothing
    /// is clipped, and otherwise within their overlap.
    fn border(self, upper: Self) -> f64 {
        let between_means = (self.mean() + upper.mean()) / 2.0;
        between_means.max(self.highest.min(upper.lowest)).min(self.highest.max(upper.lowest))
    }
}

/// The bounds of the left and the right child, whose values must stay on their own sides of
/// `middle` if the split has a direction.
pub fn child_bounds([low, high]: [f64; 2], direction: i8, middle: f64) -> [[f64; 2]; 2] {
    let middle = middle.clamp(low, high);
    match direction {
        0 => [[low, high]; 2],
        1.. => [[low, middle], [middle, high]],
        ..0 => [[middle, high], [low, middle]],
    }
}
