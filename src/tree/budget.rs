//! How a search for splits uses threads and memory. None of this changes the tree.

use super::histogram::{Histogram, MAX_HISTOGRAM_BYTES, Reservation};
use super::node::OpenNode;
use super::search::SearchResult;
use super::split::VECTOR_LANES;
use super::{GrowTask, TreeGrower};
use crate::binning::{FeatureGroup, PACKING_COST};
use crate::parallel;
use std::ops::Range;

/// Once every thread has a branch of its own, it takes this many times as much work to be worth sharing.
const RELUCTANCE_WHEN_BUSY: usize = 4;
/// Clearing, subtracting and scanning one cell of a pair's histograms costs this many updates.
const COST_OF_CELL: usize = 20;
/// All else that it takes to search a pair of siblings costs this many.
const COST_OF_PAIR: usize = 3000;
/// With subtraction, about this share of a level's rows is added to histograms.
const SHARE_BUILT_WITH_SUBTRACTION: f64 = 0.4;
/// Clearing, subtracting and scanning one bin in the nodes of a typical level costs this many updates.
const COST_OF_BIN_IN_LEVEL: f64 = 10.0;

/// How one search uses threads and memory.
#[derive(Clone, Copy)]
pub struct SearchBudget {
    /// About how many branches of the tree are being searched at the same time.
    n_branches: usize,
    /// A histogram of more rows would hold up the other tasks, so several threads build it.
    pub rows_per_task: usize,
    /// Whether there is memory to keep the nodes' histograms for their children.
    pub may_keep_histograms: bool,
    /// Whether each node builds histograms of only the inputs that it has drawn. Those cannot be
    /// subtracted, since its parent and its sibling have drawn others.
    pub builds_drawn_inputs_only: bool,
}

impl SearchBudget {
    /// The budget of each of several branches that are searched at the same time.
    pub fn among(self, n_branches: usize) -> Self {
        Self { n_branches: self.n_branches.saturating_mul(n_branches), ..self }
    }

    /// Whether there are threads for this many tasks in each branch.
    pub fn has_idle_threads(self, n_tasks: usize) -> bool {
        self.n_branches.saturating_mul(n_tasks) <= parallel::n_threads()
    }

    /// The least work that is worth sharing with other threads, given the least if they are idle.
    pub fn threshold(self, if_idle: usize) -> usize {
        let are_busy = self.n_branches >= parallel::n_threads();
        if are_busy { RELUCTANCE_WHEN_BUSY * if_idle } else { if_idle }
    }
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
        let per_unit = size_of::<SearchResult>() + sums;
        let per_node =
            size_of::<OpenNode>() + sums + self.rows.n_shards() * size_of::<Range<usize>>();
        // Each of the two nodes is in two lists while it is handed from one step to the next.
        4 * (n_units * per_unit + per_node)
    }

    /// About how many updates of a histogram it amounts to, to add these rows and search these pairs.
    pub(super) fn work_of_search(&self, n_rows: usize, n_pairs: usize) -> usize {
        let GroupCosts { per_row, n_cells } = self.group_costs;
        let per_row = per_row + self.bins.presorted.len();
        n_rows * per_row + n_pairs * (COST_OF_PAIR + COST_OF_CELL * n_cells)
    }

    /// The budget of a search that adds about `n_rows` to the histograms of a level, and during which up to `n_nodes`
    /// hold histograms.
    pub(super) fn search_budget(
        &self,
        task: &GrowTask,
        n_rows: usize,
        n_nodes: usize,
        reservation: &mut Reservation,
    ) -> SearchBudget {
        // About two tasks for each thread even out the differences between the tasks.
        let even_share = n_rows * self.groups.len() / (2 * parallel::n_threads() + 1);
        let n_bytes = n_nodes.saturating_mul(self.histogram_bytes_per_node(task));
        // A symmetric tree cannot do without its histograms, and has been checked against its own limit.
        let limit = if self.is_symmetric() { usize::MAX } else { MAX_HISTOGRAM_BYTES };
        let builds_drawn_inputs_only = self.draws_few_columns(task);
        SearchBudget {
            n_branches: 1,
            rows_per_task: if parallel::n_threads() == 1 {
                usize::MAX
            } else {
                even_share.max(2 * Histogram::MIN_ROWS_PER_TASK)
            },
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
            let of_all = n_rows * SHARE_BUILT_WITH_SUBTRACTION * group.cost_per_row() as f64;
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
}

/// The sizes of a tree's feature groups, added up.
#[derive(Clone, Copy)]
pub struct GroupCosts {
    per_row: usize,
    pub n_cells: usize,
}

impl GroupCosts {
    pub fn of(groups: &[FeatureGroup]) -> Self {
        Self {
            per_row: groups.iter().map(FeatureGroup::cost_per_row).sum(),
            n_cells: groups.iter().flat_map(|group| &group.block_bins).sum(),
        }
    }
}
