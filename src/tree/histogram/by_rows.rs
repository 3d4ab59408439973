//! Builds the histograms of large nodes with each thread on its own rows.
//!
//! The same thread has computed those rows' statistics and partitioned them, so they never leave its
//! core's cache. Only the partial histograms do, which for a large node is far less.

use super::Histogram;
use crate::parallel;
use crate::tree::node::Siblings;
use crate::tree::partition::ShardRows;
use crate::tree::search::rows_to_add;
use crate::tree::{GrowTask, TreeGrower};

/// A partial histogram is worth its merging if it gets this many rows for each of its cells.
const MIN_ROWS_PER_CELL: usize = 2;
/// All the partial histograms of a level exist at once, and may take this many bytes.
const MAX_PARTS_BYTES: usize = 1 << 25;
/// A node with fewer than this part of the rows that a level needs on average is built whole.
const SMALL_NODE_DIVISOR: usize = 4;

/// For the left and the right sibling, the histograms of some parts of its rows. They are still to be
/// merged. A node whose histogram is not built in this way has none.
pub type SiblingParts = [Vec<Histogram>; 2];

impl TreeGrower<'_> {
    /// The fewest rows that a node must have for all threads to share the building of its histograms.
    pub(in crate::tree) fn min_rows_for_all_threads(&self, task: &GrowTask) -> usize {
        let n_cells = self.group_costs.n_cells * task.stats.n_planes();
        parallel::n_threads() * (MIN_ROWS_PER_CELL * n_cells).max(Histogram::MIN_ROWS_PER_TASK)
    }

    /// Gives each pair of siblings its [`SiblingParts`], if the nodes are large enough on average.
    pub(in crate::tree) fn build_parts(&self, task: &GrowTask, pairs: &mut [Siblings]) {
        let n_rows: usize = pairs.iter().map(|pair| rows_to_add(&pair.nodes)).sum();
        let n_threads = parallel::n_threads();
        let min_rows = self.min_rows_for_all_threads(task);
        if n_threads == 1 || n_rows < pairs.len() * min_rows {
            return;
        }
        let mut jobs = Vec::new();
        for (index, pair) in pairs.iter().enumerate() {
            for group in 0..self.groups.len() {
                let sides = self.sides_to_build(task, &pair.nodes, pair.has_combined(group));
                // A small node among the large ones is left to the task that scans it.
                let is_due = |&side: &usize| {
                    sides[side] && pair.nodes[side].rows.len() >= min_rows / SMALL_NODE_DIVISOR
                };
                jobs.extend((0..2).filter(is_due).map(|side| (index, group, side)));
            }
        }
        if n_threads * jobs.len() * Histogram::n_bytes(task.stats.n_planes()) > MAX_PARTS_BYTES {
            return;
        }
        let tasks = (0..n_threads).flat_map(|part| jobs.iter().map(move |&job| (part, job)));
        let built = parallel::map(tasks, |(part, (pair, group, side))| {
            let rows = self.rows.shard_rows(&pairs[pair].nodes[side].rows);
            let n_rows = pairs[pair].nodes[side].rows.len();
            let group = self.groups[group].to_build(n_rows, task.stats.n_planes());
            Histogram::build(self.pool, group, &task.stats, &part_of(&rows, part, n_threads), 1)
        });
        for pair in pairs.iter_mut() {
            pair.parts.resize_with(self.groups.len(), SiblingParts::default);
        }
        for (&(pair, group, side), histogram) in jobs.iter().cycle().zip(built) {
            pairs[pair].parts[group][side].push(histogram);
        }
    }
}

/// One of `n_parts` parts of the rows, which are consecutive and of equal size.
pub(super) fn part_of<'a>(rows: &[&'a [u32]], part: usize, n_parts: usize) -> ShardRows<'a> {
    let n_rows: usize = rows.iter().map(|rows| rows.len()).sum();
    let [mut start, mut end] = [part, part + 1].map(|part| part * n_rows / n_parts);
    let within_part = rows.iter().map(|rows| {
        let within = &rows[start.min(rows.len())..end.min(rows.len())];
        start = start.saturating_sub(rows.len());
        end = end.saturating_sub(rows.len());
        within
    });
    within_part.filter(|rows| !rows.is_empty()).collect()
}
