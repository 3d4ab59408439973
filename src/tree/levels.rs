//! Searches all the nodes of a level together.
//!
//! Workers then need one all-reduce for a level, and a symmetric tree can compare all its nodes.
//! Presorted inputs are partitioned a level at a time too. Other trees search only their large nodes in
//! levels, and the rest in [`subtrees`](super::subtrees).

use super::histogram::{MAX_HISTOGRAM_BYTES, Reservation};
use super::node::{OpenNode, Siblings};
use super::partition::ShardRows;
use super::search::{MIN_PARALLEL_WORK, rows_to_add};
use super::{GrowTask, TreeGrower};
use crate::error::Result;
use crate::memory;
use crate::parallel;
use arrayvec::ArrayVec;

/// An all-reduce holds all its histograms at once, and messages of the same size beside them.
const MAX_ALLREDUCE_BYTES: usize = MAX_HISTOGRAM_BYTES / 4;

impl TreeGrower<'_> {
    /// Whether every node must be searched as part of a level.
    pub(super) fn needs_levels(&self) -> bool {
        self.is_symmetric()
            || !self.bins.presorted.is_empty()
            || !self.bins.sample().allreduce().is_single_worker()
    }

    /// Whether these nodes spend their time on rows and not on histograms. As a level they are worked on
    /// shard by shard, which keeps a shard's rows in the cache of one core.
    pub(super) fn are_large(&self, task: &GrowTask, nodes: &[&mut OpenNode]) -> bool {
        let n_rows: usize = nodes.iter().map(|node| node.n_rows).sum();
        n_rows >= nodes.len() * self.min_rows_for_all_threads(task)
    }

    /// Partitions the parents' rows and presorted entries, and returns their children.
    pub(super) fn partition_level(
        &mut self,
        task: &GrowTask,
        parents: &mut [&mut OpenNode],
    ) -> Vec<Siblings> {
        memory::require(parents.len() * self.bookkeeping_bytes_per_pair(task));
        let rules: Vec<_> = parents.iter().map(|parent| self.rule_of(parent)).collect();
        let splits: Vec<_> = parents.iter().map(|parent| &parent.rows).zip(&rules).collect();
        let rows = self.rows.partition(&splits);

        let has_presorted = !self.bins.presorted.is_empty();
        let goes_right = if has_presorted { self.rows.mark_sides(&rows) } else { &[] };
        let spans: Vec<_> = parents.iter().map(|parent| &parent.entries).collect();
        let entries = self.presorted.partition(&spans, goes_right);

        (parents.iter_mut().zip(rows).zip(entries))
            .map(|((parent, rows), entries)| self.children(task, parent, rows, entries))
            .collect()
    }

    /// Searches each pair of siblings, while `n_waiting` other nodes may hold histograms.
    pub(super) fn search_level(
        &self,
        task: &GrowTask,
        mut pairs: Vec<Siblings>,
        n_waiting: usize,
        reservation: &mut Reservation,
    ) -> Result<Vec<Vec<OpenNode>>> {
        if self.is_symmetric() {
            self.check_level_size(task, &pairs, n_waiting)?;
        }
        let n_rows = pairs.iter().map(|pair| rows_to_add(&pair.nodes)).sum();
        let budget = self.search_budget(task, n_rows, n_waiting + 2 * pairs.len(), reservation);
        let is_worth_threads = self.work_of_search(n_rows, pairs.len()) >= MIN_PARALLEL_WORK;

        let is_cluster = !self.bins.sample().allreduce().is_single_worker();
        let max_pairs = MAX_ALLREDUCE_BYTES / (2 * self.histogram_bytes_per_node(task)).max(1);
        let batch_len = if is_cluster { max_pairs.max(1) } else { pairs.len() };
        let mut searched = Vec::new();
        while !pairs.is_empty() {
            let mut batch: Vec<_> = pairs.drain(..batch_len.min(pairs.len())).collect();
            if !budget.builds_drawn_inputs_only && self.borrowed_root(task).is_none() {
                self.build_parts(task, &mut batch);
            }
            if is_cluster {
                self.allreduce_histograms(task, &mut batch, budget.rows_per_task);
            }
            let budget = budget.among(batch.len());
            searched.extend(parallel::map_if(is_worth_threads, batch, |pair| {
                let rows = self.rows_of(&pair.nodes);
                self.search_pair(task, pair, &rows, budget)
            }));
        }
        Ok(searched)
    }

    pub(super) fn rows_of(&self, siblings: &[OpenNode]) -> ArrayVec<ShardRows<'_>, 2> {
        siblings.iter().map(|node| self.rows.shard_rows(&node.rows)).collect()
    }
}
