//! Divides the search for the new nodes' splits into parallel tasks, and collects their results.
//!
//! There is one task for each pair of siblings and each group of inputs. Siblings stay together
//! because one's histogram is derived from the other's.

use super::constraints::AllowedInputs;
use super::histogram::{
    Histogram, MAX_HISTOGRAM_BYTES, PACKING_COST, Reservation, SiblingHistograms,
};
use super::node::{OpenNode, Siblings};
use super::split::{
    PresortedSearch, ReachedScore, SplitCandidate, VECTOR_LANES, best_split_in_group,
};
use super::{GrowTask, TreeGrower};
use crate::binning::FeatureGroup;
use crate::memory;
use crate::parallel;
use smallvec::SmallVec;
use std::ops::Range;

/// An all-reduce holds all its histograms at once, and messages of the same size beside them.
const MAX_ALLREDUCE_BYTES: usize = MAX_HISTOGRAM_BYTES / 4;
/// Threads are worth waking for this many updates of a histogram, or bins to scan.
const MIN_PARALLEL_WORK: usize = 1 << 13;
/// The bins of one input that are scanned for a pair of siblings, at most.
const BINS_PER_PAIR: usize = 2 * 256;
/// Adding a row to an input's histogram takes about as long as fetching this many sums from memory.
const SUMS_FETCHED_PER_ROW_ADDED: usize = 2;
/// With subtraction, about this share of a level's rows is added to histograms.
const SHARE_BUILT_WITH_SUBTRACTION: f64 = 0.4;
/// Clearing, subtracting and scanning one bin in the nodes of a typical level costs this many updates.
const COST_OF_BIN_IN_LEVEL: f64 = 16.0;

/// How one search uses threads and memory.
#[derive(Clone, Copy)]
pub struct SearchBudget {
    pub is_worth_threads: bool,
    /// A histogram of more rows would hold up the other tasks, so several threads build it.
    rows_per_task: usize,
    /// Whether there is memory to keep the nodes' histograms for their children.
    may_keep_histograms: bool,
    /// Whether each node builds histograms of only the inputs that it has drawn. Those cannot be
    /// subtracted, since its parent and its sibling have drawn others.
    pub builds_drawn_inputs_only: bool,
}

/// One parallel task. `pair` is a position in the list of siblings, and `group` one among the
/// feature groups or the presorted groups.
pub enum SearchUnit {
    Binned { pair: usize, group: usize, source: HistogramSource },
    Presorted { pair: usize, group: usize },
}

/// Where a task gets its histograms.
pub enum HistogramSource {
    /// It builds them from the rows, and from the siblings' combined histogram if that is known.
    Rows { combined: Option<Histogram> },
    /// The workers have built them together.
    AllReduced(SiblingHistograms),
}

/// What one task found for one node.
#[derive(Default)]
pub struct SearchResult {
    split: Option<SplitCandidate>,
    histogram: Option<Histogram>,
}

impl TreeGrower<'_> {
    /// The bytes that all the histograms of one node take.
    pub(super) fn histogram_bytes_per_node(&self, task: &GrowTask) -> usize {
        self.groups.len() * Histogram::n_bytes(task.stats.n_planes())
    }

    /// About how many bytes it takes to search and split a pair of siblings, apart from histograms.
    pub(super) fn bookkeeping_bytes_per_pair(&self, task: &GrowTask) -> usize {
        let sums = task.stats.n_sums() * size_of::<i64>();
        let n_units = self.groups.len() + self.bins.presorted.len();
        let per_unit = size_of::<SearchUnit>() + 2 * (size_of::<SearchResult>() + sums);
        let per_node =
            size_of::<OpenNode>() + sums + self.rows.n_shards() * size_of::<Range<usize>>();
        // Each is in two lists while it is handed from one step to the next.
        2 * (n_units * per_unit + 2 * per_node)
    }

    /// Whether the workers must search these nodes in several batches to save memory.
    pub(super) fn is_too_large_for_one_allreduce(
        &self,
        task: &GrowTask,
        pairs: &[Siblings],
    ) -> bool {
        !self.bins.sample().allreduce().is_single_worker()
            && pairs.len() > 1
            && 2 * pairs.len() * self.histogram_bytes_per_node(task) > MAX_ALLREDUCE_BYTES
    }

    pub(super) fn search_budget(
        &self,
        task: &GrowTask,
        pairs: &[Siblings],
        n_waiting: usize,
        reservation: &mut Reservation,
    ) -> SearchBudget {
        // With subtraction, only the rows of the smaller sibling are added to a histogram.
        let smaller_rows = |pair: &Siblings| pair.nodes.iter().map(|node| node.rows.len()).min();
        let n_rows: usize = pairs.iter().filter_map(smaller_rows).sum();
        let work = (n_rows + BINS_PER_PAIR * pairs.len()) * self.tree_columns.len();
        // About two tasks for each thread even out the differences between the tasks.
        let even_share = n_rows * self.groups.len() / (2 * parallel::n_threads() + 1);
        let n_nodes = n_waiting + 2 * pairs.len();
        let n_bytes = n_nodes.saturating_mul(self.histogram_bytes_per_node(task));
        // A symmetric tree cannot do without its histograms, and has been checked against its own limit.
        let limit = if self.is_symmetric() { usize::MAX } else { MAX_HISTOGRAM_BYTES };
        let builds_drawn_inputs_only = self.draws_few_columns(task);
        SearchBudget {
            is_worth_threads: work >= MIN_PARALLEL_WORK,
            rows_per_task: even_share.max(Histogram::MIN_ROWS_PER_TASK),
            may_keep_histograms: !builds_drawn_inputs_only
                && reservation.try_resize(n_bytes, limit),
            builds_drawn_inputs_only,
        }
    }

    /// Whether nodes draw so few columns that leaving out the others saves more than subtraction.
    /// Work is counted in updates of a histogram, for one level of the tree.
    fn draws_few_columns(&self, task: &GrowTask) -> bool {
        let n_columns = self.tree_columns.len();
        let Some(n_drawn) = self.params.constraints.max_features.filter(|&n| n < n_columns) else {
            return false;
        };
        let share = n_drawn as f64 / n_columns as f64;
        let n_rows = self.n_root_rows as f64;
        // A random threshold needs no scan, which is most of what a bin costs.
        let is_scanned = !self.params.constraints.random_thresholds;
        let cost_of_bin = if is_scanned { COST_OF_BIN_IN_LEVEL } else { 0.0 };
        let saving = |group: &FeatureGroup| {
            let n_inputs = group.inputs.len() as f64;
            let of_drawn = n_rows * (share * n_inputs + PACKING_COST as f64);
            let of_all = n_rows * SHARE_BUILT_WITH_SUBTRACTION * n_inputs;
            // A scan takes a whole vector of inputs, however few of them are drawn.
            let scanned = |n_inputs: f64| (n_inputs.ceil() as usize).next_multiple_of(VECTOR_LANES);
            let n_spared = scanned(n_inputs) - scanned(share * n_inputs);
            let other_bins = (n_spared * group.block_bins[0]) as f64;
            of_all + cost_of_bin * other_bins - of_drawn
        };
        !self.is_symmetric()
            && task.root.is_none()
            && self.bins.sample().allreduce().is_single_worker()
            && self.groups.iter().map(saving).sum::<f64>() > 0.0
    }

    /// Lists the tasks: for each pair, the feature groups and then the presorted groups.
    /// With several workers, it first builds the histograms and sums them across the workers.
    pub(super) fn search_units(
        &self,
        task: &GrowTask,
        pairs: &mut [Siblings],
        budget: SearchBudget,
    ) -> Vec<SearchUnit> {
        let all_reduced = if self.bins.sample().allreduce().is_single_worker() {
            Vec::new()
        } else {
            self.allreduce_histograms(task, pairs, budget.rows_per_task)
        };
        let mut all_reduced = all_reduced.into_iter();
        let n_groups = self.groups.len();
        let n_presorted = self.bins.presorted.len();
        let mut units = memory::with_capacity(pairs.len() * (n_groups + n_presorted));
        for (pair, siblings) in pairs.iter_mut().enumerate() {
            for (group, combined) in (0..n_groups).zip(siblings.take_combined()) {
                let source = match all_reduced.next() {
                    Some(histograms) => HistogramSource::AllReduced(histograms),
                    None => HistogramSource::Rows { combined },
                };
                units.push(SearchUnit::Binned { pair, group, source });
            }
            units.extend((0..n_presorted).map(|group| SearchUnit::Presorted { pair, group }));
        }
        units
    }

    /// Gives each node the best split of all its tasks, and the histograms that those kept.
    /// `results` is in the order of [`Self::search_units`].
    pub(super) fn keep_best_splits(
        &self,
        task: &GrowTask,
        pairs: Vec<Siblings>,
        results: Vec<[SearchResult; 2]>,
    ) -> Vec<OpenNode> {
        let n_groups = self.groups.len();
        let units_per_pair = n_groups + self.bins.presorted.len();
        let mut results = results.into_iter();
        let mut nodes = memory::with_capacity(2 * pairs.len());
        for mut pair in pairs {
            let mut best_splits = [None, None];
            for (unit, results) in results.by_ref().take(units_per_pair).enumerate() {
                let sides = pair.nodes.iter_mut().zip(&mut best_splits);
                for ((node, best), result) in sides.zip(results) {
                    *best = SplitCandidate::better(best.take(), result.split);
                    if unit < n_groups {
                        node.histograms.push(result.histogram);
                    }
                }
            }
            for (node, best) in pair.nodes.iter_mut().zip(best_splits) {
                self.offer_split(task, node, best);
            }
            nodes.extend(pair.nodes);
        }
        nodes
    }
}

/// What the tasks of one search share.
pub struct SplitSearch<'a> {
    grower: &'a TreeGrower<'a>,
    task: &'a GrowTask<'a>,
    pairs: &'a [Siblings],
    /// For each node of each pair, the inputs that it may split on.
    allowed: Vec<SmallVec<[AllowedInputs<'a>; 2]>>,
    /// For each node of each pair, what its searches of presorted inputs have found so far.
    reached: Vec<[ReachedScore; 2]>,
    budget: SearchBudget,
}

impl<'a> SplitSearch<'a> {
    pub fn new(
        grower: &'a TreeGrower<'a>,
        task: &'a GrowTask<'a>,
        pairs: &'a [Siblings],
        budget: SearchBudget,
    ) -> Self {
        let of_node = |node: &OpenNode| grower.allowed_inputs(&node.path, node.key);
        let allowed = pairs.iter().map(|pair| pair.nodes.iter().map(of_node).collect()).collect();
        let reached = pairs.iter().map(|_| Default::default()).collect();
        Self { grower, task, pairs, allowed, reached, budget }
    }

    /// The histograms of a pair of siblings for one feature group.
    pub fn build_histograms(
        &self,
        pair: usize,
        group: usize,
        source: HistogramSource,
    ) -> SiblingHistograms {
        match source {
            HistogramSource::AllReduced(histograms) => histograms,
            HistogramSource::Rows { combined } => {
                let group = &self.grower.groups[group];
                let nodes = &self.pairs[pair].nodes;
                let rows_per_task = self.budget.rows_per_task;
                self.grower
                    .build_siblings(self.task, group, nodes, combined, rows_per_task)
                    .subtract()
            }
        }
    }

    /// Each sibling's best split on the inputs of one feature group.
    /// A symmetric tree only keeps the histograms here, and later searches a whole level at once.
    pub fn find_splits(
        &self,
        pair: usize,
        group: usize,
        histograms: SiblingHistograms,
    ) -> [SearchResult; 2] {
        let grower = self.grower;
        let group = &grower.groups[group];
        let mut results = <[SearchResult; 2]>::default();
        for (side, histogram) in histograms.into_iter().enumerate() {
            let Some(histogram) = histogram else { continue };
            let node = &self.pairs[pair].nodes[side];
            if node.can_split && !grower.is_symmetric() {
                results[side].split = best_split_in_group(
                    grower.pool,
                    group,
                    grower.bins.mappers(),
                    &self.allowed[pair][side],
                    &grower.context(self.task, node),
                    &histogram,
                );
            }
            if node.can_split && (grower.is_symmetric() || self.is_worth_keeping(node, group)) {
                results[side].histogram = Some(histogram);
            } else {
                grower.pool.release(histogram);
            }
        }
        results
    }

    /// Each sibling's best split on those inputs of one feature group that it has drawn.
    pub fn find_splits_in_drawn_inputs(&self, pair: usize, group: usize) -> [SearchResult; 2] {
        let grower = self.grower;
        let mappers = grower.bins.mappers();
        let mut results = <[SearchResult; 2]>::default();
        for (side, node) in self.pairs[pair].nodes.iter().enumerate() {
            let allowed = &self.allowed[pair][side];
            let drawn = grower.groups[group].subset(mappers, |input| allowed.allows(input));
            let Some(drawn) = drawn.filter(|_| node.can_split) else { continue };
            let histogram = grower.build_node(self.task, &drawn, node, self.budget.rows_per_task);
            let context = grower.context(self.task, node);
            results[side].split =
                best_split_in_group(grower.pool, &drawn, mappers, allowed, &context, &histogram);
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
    pub fn find_presorted_splits(&self, pair: usize, group: usize) -> [SearchResult; 2] {
        let grower = self.grower;
        let mut results = <[SearchResult; 2]>::default();
        for (side, node) in self.pairs[pair].nodes.iter().enumerate() {
            if !node.can_split {
                continue;
            }
            let context = &grower.context(self.task, node);
            results[side].split = context.evaluate(PresortedSearch {
                inputs: &grower.bins.presorted[group].inputs,
                entries: grower.presorted.entries(&node.entries, group),
                stats: grower.presorted.entry_stats(self.task.stats),
                mappers: grower.bins.mappers(),
                allowed: &self.allowed[pair][side],
                reached: &self.reached[pair][side],
                context,
            });
        }
        results
    }
}
