//! The order of leaf-wise growth: the waiting node that gains most is split next.

use super::node::OpenNode;
use crate::numeric::math::order_key;
use std::cmp::Reverse;
use std::collections::BTreeSet;

/// Ranks the nodes of a frontier, so that finding the best takes no pass over them all.
#[derive(Default)]
pub struct BestFirst {
    /// Each node's gain and position. Among equal gains, the earliest position ranks highest.
    ranking: BTreeSet<(u64, Reverse<usize>)>,
}

impl BestFirst {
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
        Some(best)
    }
}
