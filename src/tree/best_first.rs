//! The order of leaf-wise growth: the waiting node that gains most is split next.

use super::node::OpenNode;
use super::subtrees::LookAhead;
use crate::numeric::math::order_key;
use crate::parallel;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// A node is searched ahead if it gains this many times as much as the last tree's weakest split.
/// It is then very likely to be split, so little work is wasted.
const GAIN_MARGIN: f64 = 1.2;
/// A node with more rows than this for each thread keeps them all busy, and need not be searched ahead.
const MAX_ROWS_PER_THREAD: usize = 1 << 14;

/// Ranks the nodes of a frontier, so that finding the best takes no pass over them all.
#[derive(Default)]
pub struct BestFirst {
    /// Each node's gain and position. Among equal gains, the earliest position ranks highest.
    ranking: BTreeSet<(u64, Reverse<usize>)>,
    /// The least gain of a split in this tree so far, and in the last tree.
    least_gain: Option<f64>,
    last_least_gain: Option<f64>,
}

impl BestFirst {
    pub fn start_tree(&mut self) {
        // If no node was left over, any split was good enough.
        let least_gain = self.least_gain.take();
        self.last_least_gain =
            least_gain.map(|gain| if self.ranking.is_empty() { 0.0 } else { gain });
        self.ranking.clear();
    }

    /// Removes the best node. Between two calls, nodes may only be appended to the frontier.
    pub fn take(&mut self, frontier: &mut Vec<OpenNode>) -> Option<OpenNode> {
        let entry = |node: &OpenNode, position| (order_key(node.gain), Reverse(position));
        let appended = self.ranking.len()..frontier.len();
        self.ranking.extend(appended.map(|position| entry(&frontier[position], position)));

        let (_, Reverse(position)) = self.ranking.pop_last()?;
        let best = frontier.swap_remove(position);
        if let Some(moved) = frontier.get(position) {
            self.ranking.remove(&entry(moved, frontier.len()));
            self.ranking.insert(entry(moved, position));
        }
        self.least_gain = Some(self.least_gain.map_or(best.gain, |least| least.min(best.gain)));
        Some(best)
    }

    /// Which nodes below the one that was taken last are worth searching ahead, if the tree has room
    /// for `n_splits` more. A single thread gains nothing from it.
    pub fn look_ahead(&self, n_splits: usize) -> LookAhead {
        match self.last_least_gain {
            Some(gain) if parallel::n_threads() > 1 => LookAhead {
                min_gain: GAIN_MARGIN * gain,
                max_rows: MAX_ROWS_PER_THREAD * parallel::n_threads(),
                n_remaining: Some(n_splits.into()),
            },
            _ => LookAhead::NONE,
        }
    }

    /// The next best nodes, one for each other thread, to be searched along with the one that was taken
    /// last. They take at most half of the `n_splits` that are left, since children of better nodes
    /// compete for those too. A large one is worth it only if it is very likely to be split.
    pub fn runners_up<'a>(
        &self,
        mut frontier: &'a mut [OpenNode],
        n_splits: usize,
    ) -> Vec<&'a mut OpenNode> {
        let n_threads = parallel::n_threads();
        let best = self.ranking.iter().rev().take((n_threads - 1).min(n_splits / 2));
        let mut positions: Vec<usize> = best.map(|&(_, Reverse(position))| position).collect();
        positions.sort_unstable();
        let cut_off = |position| frontier.split_off_mut(position..)?.first_mut();
        let likely_gain = self.look_ahead(n_splits).min_gain;
        let is_worth_it = |node: &&mut OpenNode| {
            node.gain >= likely_gain || node.n_rows <= MAX_ROWS_PER_THREAD * n_threads
        };
        positions.into_iter().rev().filter_map(cut_off).filter(is_worth_it).collect()
    }
}
