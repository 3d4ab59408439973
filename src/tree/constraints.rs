//! Which inputs a node may split on, and in which direction.

use crate::model::{Input, Node, Tree};
use crate::numeric::rng::RngKey;

/// Constraints on the caller's columns.
#[derive(Clone, Default)]
pub struct Constraints {
    /// For each column 1 (rising), -1 (falling) or 0. Empty if all are free.
    pub monotone: Vec<i8>,
    /// Each branch stays within one of these sorted groups of columns. Empty if any may meet.
    pub interactions: Vec<Vec<usize>>,
    /// How many columns each node draws.
    pub max_features: Option<usize>,
    /// Whether each node draws one threshold for each input, and does not search.
    pub random_thresholds: bool,
}

/// The inputs that one node may split on.
pub struct Candidates<'a> {
    inputs: &'a [Input],
    monotone: &'a [i8],
    columns: Option<Vec<bool>>,
    /// The key that thresholds are drawn with, if they are.
    pub threshold_key: Option<RngKey>,
}

impl Candidates<'_> {
    #[inline]
    pub fn allows(&self, input: usize) -> bool {
        self.columns
            .as_ref()
            .is_none_or(|allowed| allowed.get(self.inputs[input].column as usize) == Some(&true))
    }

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
    /// Draws from the `usable` columns (sorted) that may join those on the node's `path`.
    pub fn candidates<'a>(
        &'a self,
        inputs: &'a [Input],
        usable: &[usize],
        path: &[usize],
        key: RngKey,
    ) -> Candidates<'a> {
        let is_free = self.interactions.is_empty()
            && self.max_features.is_none_or(|count| count >= usable.len());
        let columns = (!is_free).then(|| {
            let holds = |group: &[usize], column: &usize| group.binary_search(column).is_ok();
            let groups: Vec<_> = self
                .interactions
                .iter()
                .filter(|group| path.iter().all(|column| holds(group, column)))
                .collect();
            let may_join = |column: &usize| {
                self.interactions.is_empty() || groups.iter().any(|group| holds(group, column))
            };
            let mut pool: Vec<usize> = usable.iter().copied().filter(may_join).collect();
            let mut allowed = vec![false; usable.last().map_or(0, |last| last + 1)];
            for draw in 0..self.max_features.unwrap_or(usize::MAX).min(pool.len()) {
                allowed[pool.swap_remove(key.at(draw).below(pool.len()))] = true;
            }
            allowed
        });
        Candidates {
            inputs,
            monotone: &self.monotone,
            columns,
            threshold_key: self.random_thresholds.then(|| key.at(usize::MAX / 2)),
        }
    }

    pub fn direction(&self, input: &Input) -> i8 {
        self.monotone.get(input.column as usize).copied().unwrap_or(0)
    }

    /// Clips a tree's final leaf values so that every constraint holds, however they were fitted.
    pub fn enforce(&self, inputs: &[Input], tree: &mut Tree) {
        if self.monotone.is_empty() {
            return;
        }
        // The lowest and highest value below each side of each split, then their weighted sum and weight.
        let of_leaf = |leaf: usize| {
            [
                tree.values[leaf],
                tree.values[leaf],
                tree.values[leaf] * tree.covers[leaf],
                tree.covers[leaf],
            ]
        };
        let below = tree
            .fold_up(of_leaf, |[a, b]| [a[0].min(b[0]), a[1].max(b[1]), a[2] + b[2], a[3] + b[3]]);
        let mut bounds = vec![UNBOUNDED; tree.splits.len()];
        for (at, split) in tree.splits.iter().enumerate() {
            let direction = self.direction(&inputs[split.input as usize]);
            let [lower, upper] =
                if direction < 0 { [below[at][1], below[at][0]] } else { below[at] };
            // Where the sides overlap, cut between their means. Otherwise cut in the gap, which clips nothing.
            let middle = ((lower[2] / lower[3] + upper[2] / upper[3]) / 2.0)
                .max(lower[1].min(upper[0]))
                .min(lower[1].max(upper[0]));
            for (child, range) in
                split.children.into_iter().zip(narrow(bounds[at], direction, middle))
            {
                match child {
                    Node::Split(child) => bounds[child as usize] = range,
                    Node::Leaf(leaf) => {
                        tree.values[leaf as usize] =
                            tree.values[leaf as usize].clamp(range[0], range[1])
                    }
                }
            }
        }
    }
}

pub const UNBOUNDED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// The bounds of two children whose values must stay on their own sides of `middle`.
pub fn narrow([low, high]: [f64; 2], direction: i8, middle: f64) -> [[f64; 2]; 2] {
    let middle = middle.clamp(low, high);
    match direction {
        0 => [[low, high]; 2],
        1.. => [[low, middle], [middle, high]],
        _ => [[middle, high], [low, middle]],
    }
}
