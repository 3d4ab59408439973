//! Searches whole subtrees depth first, ahead of the loop that adds their splits to the tree.
//!
//! A node's children are then searched while its histograms are still in cache, and threads work on
//! different branches without waiting for each other at every level. The loop takes the splits in its
//! own order, so the tree is the same however far the search has run ahead.

use super::budget::SearchBudget;
use super::histogram::Reservation;
use super::node::OpenNode;
use super::partition::{NodeRows, NodeSpan};
use super::{GrowTask, TreeGrower, TreeParams};
use crate::memory;
use crate::parallel;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A search runs ahead by at most this many levels, which bounds its stack and its histograms.
const MAX_LEVELS_AHEAD: usize = 16;
/// It runs ahead by at most this many nodes that may never be split.
const MAX_NODES_AHEAD: usize = 256;
/// About one in this many of a node's rows goes to its smaller child, and so is added to a histogram.
const ROWS_PER_ROW_ADDED: usize = 3;
/// Splits are uneven, so a subtree has about one for this many times the rows of the smallest leaf.
const LEAF_SIZES_PER_SPLIT: usize = 4;
/// A branch goes to another thread only if it takes at least about this many updates of a histogram.
const MIN_BRANCH_WORK: usize = 1 << 14;

/// Which nodes to search before it is known whether they will be split.
pub struct LookAhead {
    /// Those whose split gains at least this,
    pub min_gain: f64,
    /// and that have at most this many rows,
    pub max_rows: usize,
    /// until this many have been taken. `None` if all nodes are certain to be split.
    pub n_remaining: Option<AtomicUsize>,
}

impl LookAhead {
    pub const ALL: Self = Self { min_gain: 0.0, max_rows: usize::MAX, n_remaining: None };
    pub const NONE: Self = Self { min_gain: f64::INFINITY, max_rows: 0, n_remaining: None };

    fn takes(&self, node: &OpenNode) -> bool {
        let take_one = |n_remaining: &AtomicUsize| {
            n_remaining
                .try_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1))
                .is_ok()
        };
        node.gain >= self.min_gain
            && node.n_rows <= self.max_rows
            && self.n_remaining.as_ref().is_none_or(take_one)
    }
}

/// What the branches of one search share.
struct SubtreeSearch<'a> {
    grower: &'a TreeGrower<'a>,
    task: &'a GrowTask<'a>,
    look_ahead: LookAhead,
    bytes_per_pair: usize,
}

impl TreeGrower<'_> {
    /// Gives the nodes their searched children, and those theirs if they are likely to be split.
    /// `n_waiting` other nodes may hold histograms, and the tree has room for `n_later` more splits.
    pub(super) fn search_subtrees(
        &mut self,
        task: &GrowTask,
        nodes: Vec<&mut OpenNode>,
        n_waiting: usize,
        n_later: usize,
        reservation: &mut Reservation,
    ) {
        let n_rows: usize = nodes.iter().map(|node| node.n_rows).sum();
        let mut budget_for = |n_ahead: usize| {
            let n_nodes = n_waiting + 2 * nodes.len() + n_ahead;
            self.search_budget(task, n_rows / ROWS_PER_ROW_ADDED, n_nodes, reservation)
        };
        let (mut look_ahead, n_ahead) = self.look_ahead(n_later);
        let mut budget = budget_for(n_ahead);
        // Subtraction saves more than looking ahead does, if the memory does not allow both.
        if !budget.may_keep_histograms && budget_for(0).may_keep_histograms {
            (look_ahead, budget) = (LookAhead::NONE, budget_for(0));
        }
        let bytes_per_pair = self.bookkeeping_bytes_per_pair(task);
        // The rows are taken out while the threads read the rest of the grower.
        let mut all_rows = std::mem::take(&mut self.rows);
        let rows = all_rows.lend(nodes.iter().map(|node| &node.rows));
        let search = SubtreeSearch { grower: self, task, look_ahead, bytes_per_pair };
        search.branch(nodes.into_iter().zip(rows).collect(), budget, MAX_LEVELS_AHEAD);
        self.rows = all_rows;
    }

    /// Which nodes to search ahead, and how many of those may hold histograms at once.
    fn look_ahead(&self, n_later: usize) -> (LookAhead, usize) {
        let TreeParams { max_depth, max_leaves, .. } = *self.params;
        let n_leaves_of_full_tree = 2usize.saturating_pow(max_depth.try_into().unwrap_or(u32::MAX));
        if max_leaves >= n_leaves_of_full_tree {
            // Each thread leaves one node behind at each level.
            let n_behind = parallel::n_threads() * MAX_LEVELS_AHEAD.min(max_depth);
            (LookAhead::ALL, n_behind.min(n_leaves_of_full_tree / 2))
        } else if self.is_best_first() {
            let n_ahead = n_later.min(MAX_NODES_AHEAD);
            (self.best_first.look_ahead(n_ahead), n_ahead)
        } else {
            (LookAhead::NONE, 0)
        }
    }
}

impl SubtreeSearch<'_> {
    /// Searches below each of the nodes, on several threads if more than one has enough work.
    fn branch(&self, nodes: Branches, budget: SearchBudget, n_levels: usize) {
        let is_large = |(node, _): &&(&mut OpenNode, _)| {
            self.work_below(node, n_levels) >= budget.threshold(MIN_BRANCH_WORK)
        };
        let n_large = nodes.iter().filter(is_large).count();
        let is_worth_threads = n_large > 1 || nodes.len() > 2;
        let budget = budget.among(n_large.max(1));
        parallel::map_if(is_worth_threads, nodes, |(node, rows)| {
            self.search_below(node, rows, budget, n_levels)
        });
    }

    fn search_below(
        &self,
        node: &mut OpenNode,
        rows: NodeRows,
        mut budget: SearchBudget,
        n_levels: usize,
    ) {
        let (grower, task) = (self.grower, self.task);
        parallel::check_interrupt();
        memory::require(self.bytes_per_pair);
        let rule = grower.rule_of(node);
        let (spans, rows) = rows.partition(&node.rows, &rule, budget.threshold(1));
        let children = grower.children(task, node, spans, [NodeSpan::EMPTY; 2]);
        // All the nodes of the last level would hold their histograms at once.
        budget.may_keep_histograms &= n_levels > 1;
        node.children =
            grower.search_pair(task, children, &rows.each_ref().map(NodeRows::by_shard), budget);

        let goes_on = |child: &OpenNode| {
            n_levels > 1 && grower.has_children_to_search(child) && self.look_ahead.takes(child)
        };
        let branches = node.children.iter_mut().zip(rows).filter(|(child, _)| goes_on(child));
        self.branch(branches.collect(), budget, n_levels - 1);
    }

    /// About how many updates of a histogram the search below a node amounts to.
    fn work_below(&self, node: &OpenNode, n_levels: usize) -> usize {
        let params = self.grower.params;
        let n_levels = n_levels.min(params.max_depth - node.depth - 1);
        let n_pairs = ((1 << n_levels) - 1)
            .min(node.n_rows / params.min_samples_leaf / LEAF_SIZES_PER_SPLIT + 1);
        self.grower.work_of_search(node.n_rows * n_levels / ROWS_PER_ROW_ADDED, n_pairs)
    }
}

/// Nodes to search below, with their rows.
type Branches<'a, 'r> = smallvec::SmallVec<(&'a mut OpenNode, NodeRows<'r>), 2>;
