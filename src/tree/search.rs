//! Searches a pair of siblings for their splits, with one parallel task for each group of inputs.
//!
//! Siblings stay together because one's histogram is derived from the other's. A task both builds
//! and scans them, so that they are still in the cache of its core.

use super::budget::SearchBudget;
use super::constraints::AllowedInputs;
use super::histogram::{Histogram, KnownHistograms, SiblingHistograms};
use super::node::{OpenNode, Siblings};
use super::partition::ShardRows;
use super::split::{PresortedSearch, ReachedScore, SplitCandidate, best_split_in_group};
use super::{GrowTask, TreeGrower};
use crate::binning::FeatureGroup;
use crate::parallel;
use arrayvec::ArrayVec;

/// Threads are worth waking for this many updates of a histogram.
pub const MIN_PARALLEL_WORK: usize = 1 << 14;
/// Two siblings are scanned on a thread each if their histograms have this many cells.
const MIN_PARALLEL_CELLS: usize = 2048;
/// Adding a row to an input's histogram takes about as long as fetching this many sums from memory.
const SUMS_FETCHED_PER_ROW_ADDED: usize = 2;

/// One parallel task. `group` is a position among the feature groups or the presorted groups.
enum SearchUnit {
    /// It builds histograms from the rows, and from what is known of them.
    Binned {
        group: usize,
        known: KnownHistograms,
    },
    /// The workers have built the histograms together.
    AllReduced {
        group: usize,
        histograms: SiblingHistograms,
    },
    Presorted {
        group: usize,
    },
}

/// What one task found for one node.
#[derive(Default)]
pub struct SearchResult {
    split: Option<SplitCandidate>,
    histogram: Option<Histogram>,
}

impl TreeGrower<'_> {
    /// Steps 1 and 2: gives each sibling its best split, and the histograms that are worth keeping.
    pub(super) fn search_pair(
        &self,
        task: &GrowTask,
        mut pair: Siblings,
        rows: &[ShardRows],
        budget: SearchBudget,
    ) -> Vec<OpenNode> {
        let n_groups = self.groups.len();
        let mut all_reduced = std::mem::take(&mut pair.all_reduced).into_iter();
        let binned =
            (0..n_groups).zip(pair.take_known()).map(|(group, known)| match all_reduced.next() {
                Some(histograms) => SearchUnit::AllReduced { group, histograms },
                None => SearchUnit::Binned { group, known },
            });
        let presorted = (0..self.bins.presorted.len()).map(|group| SearchUnit::Presorted { group });

        let mut nodes = pair.nodes;
        let allowed = nodes.iter().map(|node| self.allowed_inputs(&node.path, node.key)).collect();
        let search = PairSearch {
            grower: self,
            task,
            nodes: &nodes,
            rows,
            allowed,
            reached: Default::default(),
            budget,
        };
        let work = self.work_of_search(rows_to_add(&nodes), 1);
        let is_worth_threads = work >= budget.threshold(MIN_PARALLEL_WORK);
        let mut results =
            parallel::map_if(is_worth_threads, binned.chain(presorted), |unit| search.run(unit));
        drop(search);

        for (side, node) in nodes.iter_mut().enumerate() {
            let histograms = results[..n_groups].iter_mut().map(|pair| pair[side].histogram.take());
            node.histograms.extend(histograms);
            let splits = results.iter_mut().map(|pair| &mut pair[side].split);
            let best = SplitCandidate::take_best(splits);
            self.offer_split(task, node, best);
            if !self.is_symmetric() && node.split.is_none() {
                self.pool.release_all(std::mem::take(&mut node.histograms));
            }
        }
        nodes
    }
}

/// With subtraction, only the rows of the smaller sibling are added to a histogram.
pub fn rows_to_add(siblings: &[OpenNode]) -> usize {
    siblings.iter().map(|node| node.rows.len()).min().unwrap_or(0)
}

/// What the tasks of one search share.
struct PairSearch<'a, 'r> {
    grower: &'a TreeGrower<'a>,
    task: &'a GrowTask<'a>,
    nodes: &'a [OpenNode],
    /// For each node, its rows and the inputs that it may split on.
    rows: &'a [ShardRows<'r>],
    allowed: ArrayVec<AllowedInputs<'a>, 2>,
    /// For each node, what its searches have found so far.
    reached: [ReachedScore; 2],
    budget: SearchBudget,
}

impl PairSearch<'_, '_> {
    fn run(&self, unit: SearchUnit) -> [SearchResult; 2] {
        match unit {
            SearchUnit::Binned { group, .. } if self.budget.builds_drawn_inputs_only => {
                self.find_splits_in_drawn_inputs(group)
            }
            SearchUnit::Binned { group, known } => {
                if let Some(root) = self.grower.borrowed_root(self.task) {
                    let split = self.best_split(0, &self.grower.groups[group], &root[group]);
                    return [SearchResult { split, histogram: None }, SearchResult::default()];
                }
                let pending = self.grower.build_siblings(
                    self.task,
                    &self.grower.groups[group],
                    (self.nodes, self.rows),
                    known,
                    self.budget.rows_per_task,
                );
                self.find_splits(group, pending.subtract())
            }
            SearchUnit::AllReduced { group, histograms } => self.find_splits(group, histograms),
            SearchUnit::Presorted { group } => self.find_presorted_splits(group),
        }
    }

    /// Each sibling's best split on the inputs of one feature group.
    /// A symmetric tree only keeps the histograms here, and later searches a whole level at once.
    fn find_splits(&self, group: usize, histograms: SiblingHistograms) -> [SearchResult; 2] {
        let grower = self.grower;
        let group = &grower.groups[group];
        let search = |side: usize, histogram: Option<Histogram>| {
            let Some(histogram) = histogram else { return SearchResult::default() };
            let node = &self.nodes[side];
            let split =
                if grower.is_symmetric() { None } else { self.best_split(side, group, &histogram) };
            if node.can_split && (grower.is_symmetric() || self.is_worth_keeping(node, group)) {
                return SearchResult { split, histogram: Some(histogram) };
            }
            grower.pool.release(histogram);
            SearchResult { split, histogram: None }
        };
        let n_cells = self.task.stats.n_planes() * grower.group_costs.n_cells;
        if n_cells >= MIN_PARALLEL_CELLS && self.budget.has_idle_threads(2 * grower.groups.len()) {
            let sides = histograms.into_iter().enumerate();
            let mut results = parallel::map(sides, |(side, histogram)| search(side, histogram));
            return [0, 1].map(|side| std::mem::take(&mut results[side]));
        }
        let [left, right] = histograms;
        [search(0, left), search(1, right)]
    }

    /// One sibling's best split in its histogram of a feature group.
    fn best_split(
        &self,
        side: usize,
        group: &FeatureGroup,
        histogram: &Histogram,
    ) -> Option<SplitCandidate> {
        let grower = self.grower;
        let node = Some(&self.nodes[side]).filter(|node| node.can_split)?;
        let context = grower.context(self.task, node);
        let allowed = &self.allowed[side];
        let mappers = grower.bins.mappers();
        let reached = &self.reached[side];
        best_split_in_group(grower.pool, group, mappers, allowed, &context, histogram, reached)
    }

    /// Each sibling's best split on those inputs of one feature group that it has drawn.
    fn find_splits_in_drawn_inputs(&self, group: usize) -> [SearchResult; 2] {
        let grower = self.grower;
        let mappers = grower.bins.mappers();
        let mut results = <[SearchResult; 2]>::default();
        for (side, node) in self.nodes.iter().enumerate() {
            let allowed = &self.allowed[side];
            let drawn = grower.groups[group].subset(mappers, |input| allowed.allows(input));
            let Some(drawn) = drawn.filter(|_| node.can_split) else { continue };
            let histogram =
                grower.build_node(self.task, &drawn, &self.rows[side], self.budget.rows_per_task);
            results[side].split = self.best_split(side, &drawn, &histogram);
            grower.pool.release(histogram);
        }
        results
    }

    /// Whether to keep a node's histogram for the subtraction between its children.
    fn is_worth_keeping(&self, node: &OpenNode, group: &FeatureGroup) -> bool {
        // Subtraction fetches a sum for each bin of each plane from memory, and spares adding most
        // of the node's rows. With few rows, building both children's histograms is faster. The
        // first block has the group's numbers with the most bins, and stands for all blocks.
        let sums_per_input = group.block_bins[0] * self.task.stats.n_planes();
        let has_many_rows = SUMS_FETCHED_PER_ROW_ADDED * node.n_rows >= sums_per_input;
        let has_children_to_search = node.depth + 1 < self.grower.params.max_depth;
        self.budget.may_keep_histograms && has_many_rows && has_children_to_search
    }

    /// Each sibling's best split on the inputs of one presorted group.
    fn find_presorted_splits(&self, group: usize) -> [SearchResult; 2] {
        let grower = self.grower;
        let mut results = <[SearchResult; 2]>::default();
        for (side, node) in self.nodes.iter().enumerate() {
            if !node.can_split {
                continue;
            }
            let context = &grower.context(self.task, node);
            results[side].split = context.evaluate(PresortedSearch {
                inputs: &grower.bins.presorted[group].inputs,
                entries: grower.presorted.entries(&node.entries, group),
                stats: grower.presorted.entry_stats(self.task.stats),
                mappers: grower.bins.mappers(),
                allowed: &self.allowed[side],
                reached: &self.reached[side],
                context,
            });
        }
        results
    }
}
