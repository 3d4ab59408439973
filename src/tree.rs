//! The grower of weighted CART trees, which all boosters share.
//!
//! A tree starts with all rows in its root. [`TreeGrower::grow`] then repeats four steps:
//!
//! 1. Build the histograms of the new nodes ([`histogram`]).
//! 2. Find each new node's best split, in its histograms and its presorted inputs ([`split`]).
//! 3. Select the nodes to split next, and add their splits to the tree ([`builder`]).
//! 4. Partition those nodes' rows between their children, which are the new nodes ([`partition`]).
//!
//! Boosters differ only in the integer statistics that they give each row ([`stats`]) and in the
//! [`Criterion`].

mod best_first;
mod builder;
mod constraints;
mod histogram;
mod node;
mod partition;
mod search;
mod split;
mod stats;
mod symmetric;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use constraints::Constraints;
pub use histogram::{Histogram, HistogramPool, Packing};
pub use partition::{Bag, POSITIONS, RowPartition, partition_rows};
pub use split::{Criterion, Penalties};
pub use stats::{NodeSums, RowStats, SUM_BITS, StatsLayout};

use crate::binning::{BinnedData, FeatureGroup};
use crate::error::Result;
use crate::memory;
use crate::model::Tree;
use crate::numeric::rng::RngKey;
use crate::parallel;
use crate::params::Policy;
use best_first::BestFirst;
use builder::TreeBuilder;
use histogram::{PACKING_COST, Reservation};
use node::{OpenNode, ParentNode, Siblings};
use partition::{BinnedRule, NodeSpan, PresortedPartition};
use search::{SearchUnit, SplitSearch};
use split::RowNoise;
use std::sync::Arc;
use symmetric::SymmetricLevels;

/// The limits that every tree of a fit must respect.
#[derive(Clone)]
pub struct TreeParams {
    pub policy: Policy,
    /// `usize::MAX` if there is no limit.
    pub max_depth: usize,
    /// `usize::MAX` if there is no limit.
    pub max_leaves: usize,
    pub min_samples_leaf: usize,
    pub min_samples_split: usize,
    /// The least share of the root's weight that a leaf may have.
    pub min_weight_fraction: f64,
    /// The least gain of a split, in the caller's units.
    pub min_gain: f64,
    pub constraints: Constraints,
    /// The histograms, and their budget, that these trees share with all others of the fit.
    pub pool: Arc<HistogramPool>,
}

/// What one tree is to learn.
pub struct GrowTask<'a> {
    pub stats: RowStats<'a>,
    /// The sums of the rows in the bag, over all workers.
    pub total: NodeSums,
    pub criterion: Criterion,
    /// The factor that turns a gain in the rows' fixed-point units into the caller's units.
    pub gain_unit: f64,
    pub bag: Bag<'a>,
    /// The histogram of this worker's rows for each feature group, if the caller has it already.
    pub root: Option<&'a [Histogram]>,
    /// The key of the tree's random draws.
    pub key: RngKey,
}

/// Grows trees on one binned sample, and reuses its buffers from tree to tree.
pub struct TreeGrower<'a> {
    pub bins: &'a BinnedData<'a>,
    pub rows: RowPartition,
    params: &'a TreeParams,
    /// The caller's columns that trees can split on, sorted.
    usable_columns: Vec<usize>,
    /// Those that the current tree has drawn.
    tree_columns: Vec<usize>,
    /// The feature groups, without the other columns' inputs where that saves time.
    groups: Arc<[FeatureGroup]>,
    /// The number of this worker's rows that the current tree grows on.
    n_root_rows: usize,
    presorted: PresortedPartition<'a>,
    pool: &'a HistogramPool,
    /// The noise of the rows that the current tree grows on.
    noise: RowNoise,
}

impl<'a> TreeGrower<'a> {
    pub fn new(bins: &'a BinnedData<'a>, params: &'a TreeParams) -> Self {
        let column_of = |input: usize| bins.inputs()[input].column as usize;
        let mut usable_columns: Vec<_> = bins.usable_inputs().into_iter().map(column_of).collect();
        usable_columns.sort_unstable();
        usable_columns.dedup();
        Self {
            bins,
            rows: RowPartition::new(bins.sample().n_local_rows()),
            params,
            tree_columns: usable_columns.clone(),
            usable_columns,
            groups: bins.groups.clone(),
            n_root_rows: 0,
            presorted: PresortedPartition::new(&bins.presorted),
            pool: &params.pool,
            noise: RowNoise::default(),
        }
    }

    /// Grows a tree without leaf values, and returns it with the sums of each leaf.
    /// Afterwards `self.rows.leaves` has the leaf of every row, in the bag or not.
    pub fn grow(&mut self, task: &GrowTask) -> Result<(Tree, Vec<NodeSums>)> {
        self.draw_tree_columns(task.key);
        let [in_bag, out_of_bag] = self.rows.start_tree(task.bag);
        self.n_root_rows = in_bag.len();
        self.noise = split::row_noise(self.bins, task.stats, &task.total);
        let mut builder = TreeBuilder::default();
        let mut levels = SymmetricLevels::default();
        let mut new_nodes = vec![self.root(task, in_bag)];
        // The nodes that have been searched and wait to be split.
        let mut frontier = Vec::new();
        let mut best_first = BestFirst::default();
        let mut reservation = self.pool.budget.empty_reservation();
        loop {
            parallel::check_interrupt();
            let n_waiting = frontier.len();
            if self.is_symmetric() {
                self.check_level_size(task, &new_nodes, n_waiting)?;
            }
            let searched =
                self.build_histograms_and_find_splits(task, new_nodes, n_waiting, &mut reservation);
            for node in searched {
                if node.split.is_some() || (node.can_split && self.is_symmetric()) {
                    memory::push(&mut frontier, node);
                } else {
                    self.make_leaf(&mut builder, node);
                }
            }
            if self.is_symmetric() {
                self.find_level_split(task, &mut levels, &mut frontier);
            }
            let selected = self.select_nodes(&mut frontier, &mut best_first, builder.n_leaves());
            if selected.is_empty() {
                break;
            }
            memory::require(selected.len() * self.bookkeeping_bytes_per_pair(task));
            let parents = self.apply_splits(&mut builder, selected);
            new_nodes = self.partition(task, parents);
        }
        for node in frontier {
            self.make_leaf(&mut builder, node);
        }
        Ok(self.finish(builder, task.bag, &out_of_bag))
    }

    /// Draws the columns of a new tree, if it is not to have all.
    fn draw_tree_columns(&mut self, key: RngKey) {
        let constraints = &self.params.constraints;
        let Some(columns) = constraints.tree_columns(&self.usable_columns, key) else { return };
        let bins = self.bins;
        let is_drawn =
            |input: usize| columns.binary_search(&(bins.inputs()[input].column as usize)).is_ok();
        let narrowed = |group: &FeatureGroup| {
            let subset = group.subset(bins.mappers(), is_drawn)?;
            let is_faster = subset.inputs.len() + PACKING_COST <= group.inputs.len();
            Some(if is_faster { subset } else { group.clone() })
        };
        self.groups = bins.groups.iter().filter_map(narrowed).collect();
        self.tree_columns = columns;
    }

    /// Makes the tree, with its covers, and finds the leaf of every row.
    fn finish(
        &mut self,
        builder: TreeBuilder,
        bag: Bag,
        out_of_bag: &NodeSpan,
    ) -> (Tree, Vec<NodeSums>) {
        let weights = &self.bins.sample().weights;
        let n_leaves = builder.n_leaves();
        let covers = self.rows.assign_leaves(builder.leaf_rows(), n_leaves, weights);
        let Bag::Weighted { rows, weights: row_weights } = bag else {
            let (tree, leaf_sums) = builder.finish(covers);
            if !out_of_bag.is_empty() {
                self.rows.route_span(&self.bins.matrix, &tree, Some(out_of_bag));
            }
            return (tree, leaf_sums);
        };
        // The other rows can descend only once each split knows which child is the heavier.
        let estimates = self.rows.estimate_covers(n_leaves, rows, row_weights, weights);
        let (mut tree, leaf_sums) = builder.finish(estimates);
        self.rows.route(&self.bins.matrix, &tree);
        tree.covers = self.rows.covers(n_leaves, weights);
        (tree, leaf_sums)
    }

    /// Steps 1 and 2. They share a parallel task, so that a histogram is scanned while it is still
    /// in the cache of the core that built it.
    fn build_histograms_and_find_splits(
        &self,
        task: &GrowTask,
        mut new_nodes: Vec<Siblings>,
        n_waiting: usize,
        reservation: &mut Reservation,
    ) -> Vec<OpenNode> {
        if self.is_too_large_for_one_allreduce(task, &new_nodes) {
            let n_waiting = n_waiting + new_nodes.len();
            let second_half = new_nodes.split_off(new_nodes.len() / 2);
            let mut nodes =
                self.build_histograms_and_find_splits(task, new_nodes, n_waiting, reservation);
            let more =
                self.build_histograms_and_find_splits(task, second_half, n_waiting, reservation);
            nodes.extend(more);
            return nodes;
        }
        let budget = self.search_budget(task, &new_nodes, n_waiting, reservation);
        let units = self.search_units(task, &mut new_nodes, budget);
        let search = SplitSearch::new(self, task, &new_nodes, budget);
        let results = parallel::map_if(budget.is_worth_threads, units, |unit| match unit {
            SearchUnit::Binned { pair, group, .. } if budget.builds_drawn_inputs_only => {
                search.find_splits_in_drawn_inputs(pair, group)
            }
            SearchUnit::Binned { pair, group, source } => {
                let histograms = search.build_histograms(pair, group, source);
                search.find_splits(pair, group, histograms)
            }
            SearchUnit::Presorted { pair, group } => search.find_presorted_splits(pair, group),
        });
        drop(search);
        self.keep_best_splits(task, new_nodes, results)
    }

    /// Takes the nodes to split next from the frontier.
    ///
    /// Leaf-wise growth takes the one node that gains most. Without a limit on the leaves the order
    /// cannot change the tree, so it then takes a whole level, as the other policies do.
    fn select_nodes(
        &self,
        frontier: &mut Vec<OpenNode>,
        best_first: &mut BestFirst,
        n_leaves: usize,
    ) -> Vec<OpenNode> {
        let max_splits = self.params.max_leaves - n_leaves;
        if self.params.policy == Policy::Leafwise && self.params.max_leaves < usize::MAX {
            if max_splits == 0 {
                return Vec::new();
            }
            return Vec::from_iter(best_first.take(frontier));
        }
        if frontier.len() > max_splits {
            frontier.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        }
        frontier.extract_if(.., |node| node.split.is_some()).take(max_splits).collect()
    }

    /// Step 3: adds the nodes' splits to the tree. Returns the nodes whose children may be split in
    /// turn. The children of the others become leaves at once, which saves partitioning their rows.
    fn apply_splits(
        &self,
        builder: &mut TreeBuilder<'a>,
        nodes: Vec<OpenNode>,
    ) -> Vec<ParentNode<'a>> {
        // The splits of a symmetric level share one rule, which goes by the number of the first.
        let shared_rule = self.is_symmetric().then_some(builder.n_splits());
        let reaches_max_leaves = builder.n_leaves() + nodes.len() == self.params.max_leaves;
        let mut parents = Vec::new();
        for mut node in nodes {
            let split = node.split.take().expect("only nodes with a split are selected");
            let index = builder.add_split(node.parent, &split, node.gain, shared_rule);
            let rule = BinnedRule::new(&self.bins.matrix, split.input, &split.rule);
            let mut right_sums = node.sums.clone();
            stats::subtract_sums(&mut right_sums, &split.left);
            let child_sums = [split.left, right_sums];
            if reaches_max_leaves || node.depth + 1 == self.params.max_depth {
                self.pool.release_all(node.histograms);
                builder.add_leaf_pair(index, child_sums, node.rows, rule);
            } else {
                parents.push(ParentNode { node, index, input: split.input, rule, child_sums });
            }
        }
        parents
    }

    /// Step 4: partitions the parents' rows and presorted entries, and returns their children.
    fn partition(&mut self, task: &GrowTask, parents: Vec<ParentNode>) -> Vec<Siblings> {
        let splits: Vec<_> =
            parents.iter().map(|parent| (&parent.node.rows, &parent.rule)).collect();
        let rows = self.rows.partition(&splits);

        let has_presorted = !self.bins.presorted.is_empty();
        let goes_right = if has_presorted { self.rows.mark_sides(&rows) } else { &[] };
        let spans: Vec<_> = parents.iter().map(|parent| &parent.node.entries).collect();
        let entries = self.presorted.partition(&spans, goes_right);

        (parents.into_iter().zip(rows).zip(entries))
            .map(|((parent, rows), entries)| self.children(task, parent, rows, entries))
            .collect()
    }

    fn make_leaf(&self, builder: &mut TreeBuilder, node: OpenNode) {
        self.pool.release_all(node.histograms);
        builder.add_leaf(node.parent, node.sums, node.rows);
    }

    fn is_symmetric(&self) -> bool {
        self.params.policy == Policy::Symmetric
    }
}
