//! Finds the best split of one node.
//!
//! - [`criterion`] has the formulas, and [`evaluator`] applies them to a node within its limits.
//! - [`block`] searches a histogram block by block. [`scan`] forms the running sums along the bins,
//!   [`numeric`] picks the cuts, and [`categorical`] first puts categories in an order.
//!   [`segments`] rules out most cuts unseen, and [`decode`] turns the sums into floats.
//!   [`optimism`] penalises sets of many categories.
//! - [`presorted`] searches the inputs that have no histogram, and [`runs`] rules out most of their cuts.
//!
//! A *cut* is a position between two bins. The best one becomes a [`SplitCandidate`].

mod block;
mod categorical;
mod criterion;
mod decode;
mod evaluator;
mod numeric;
mod optimism;
mod presorted;
mod reached;
mod runs;
mod scan;
mod segments;
#[cfg(test)]
mod tests;

pub use block::{BlockSearch, best_split_in_group};
pub use criterion::{Criterion, Penalties};
pub use evaluator::NodeContext;
pub use numeric::{AddGains, GainTable, ScoredCut};
pub use optimism::{RowNoise, row_noise};
pub use presorted::PresortedSearch;
pub use reached::ReachedScore;

use super::stats::NodeSums;
use crate::model::{ByteSet, Rule};

/// The number of floats in a vector, and so of splits that are scored at once.
pub const VECTOR_LANES: usize = 4;

/// A way to split a node.
#[derive(Clone)]
pub struct SplitCandidate {
    /// The sum of both children's scores. The gain is this minus the score of the unsplit node.
    pub score: f64,
    pub input: usize,
    pub rule: Rule,
    /// The bins whose side the node's rows do not decide. They will go to the heavier child.
    pub unseen: ByteSet,
    /// The sums of the left child.
    pub left: NodeSums,
}

impl SplitCandidate {
    /// A split of a numeric input. `missing_left` is `None` if the node has no missing values.
    fn at_threshold(
        score: f64,
        input: usize,
        threshold: f64,
        missing_left: Option<bool>,
        left: NodeSums,
    ) -> Self {
        let rule = Rule::Threshold { threshold, missing_right: missing_left == Some(false) };
        let unseen = match missing_left {
            None => ByteSet::from_iter([0]),
            Some(_) => ByteSet::default(),
        };
        Self { score, input, rule, unseen, left }
    }

    /// Takes out the best of some candidates, by [`is_better`].
    pub fn take_best<'a>(candidates: impl Iterator<Item = &'a mut Option<Self>>) -> Option<Self> {
        let rank = |candidate: &Option<Self>| candidate.as_ref().map(|it| (it.score, it.input));
        let best = candidates.reduce(|best, other| match (rank(other), rank(best)) {
            (Some(new), Some(old)) if !is_better(new, old) => best,
            (None, _) => best,
            _ => other,
        });
        best?.take()
    }
}

/// The higher score wins, and the earlier input wins a tie. So the result does not depend on how
/// the inputs are grouped, or on the order in which they are searched.
pub fn is_better((score, input): (f64, usize), (other_score, other_input): (f64, usize)) -> bool {
    score > other_score || (score == other_score && input < other_input)
}
