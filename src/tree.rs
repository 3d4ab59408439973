//! The grower of weighted CART trees, which all boosters share.
//!
//! A tree starts with all rows in its root. [`TreeGrower::grow`] then repeats four steps:
//!
//! 1. Build the histograms of the new nodes ([`histogram`]).
//! 2. Find each new node's best split, in its histograms and its presorted inputs ([`split`]).
//! 3. Select the nodes to split next, and add their splits to the tree ([`frontier`]).
//! 4. Partition those nodes' rows between their children, which are the new nodes ([`partition`]).
//!
//! Steps 4, 1 and 2 run either for one of the [`levels`] at a time, or ahead for whole [`subtrees`].
//!
//! Boosters differ only in the integer statistics that they give each row ([`stats`]) and in the
//! [`Criterion`].

mod best_first;
mod budget;
mod builder;
mod constraints;
mod frontier;
mod histogram;
mod levels;
mod node;
mod partition;
mod search;
mod split;
mod stats;
mod subtrees;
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

use crate::binning::{BinnedData, FeatureGroup, PACKING_COST};
use crate::error::Result;
use crate::model::Tree;
use crate::numeric::rng::RngKey;
use crate::parallel;
use crate::params::Policy;
use best_first::BestFirst;
use budget::GroupCosts;
use builder::TreeBuilder;
use frontier::GrowingTree;
use node::OpenNode;
use partition::{NodeSpan, PresortedPartition};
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
    /// The least weight of a leaf, in the rows' fixed-point units.
    pub min_weight: f64,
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
    /// The columns that trees can split on, sorted.
    usable_columns: Vec<usize>,
    /// Those that the current tree has drawn.
    tree_columns: Vec<usize>,
    /// The feature groups, without the other columns' inputs where that saves time.
    groups: Arc<[FeatureGroup]>,
    /// What a search costs with those groups.
    group_costs: GroupCosts,
    best_first: BestFirst,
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
            group_costs: GroupCosts::of(&bins.groups),
            best_first: BestFirst::default(),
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
        let mut tree = GrowingTree::new(self.pool);
        let mut levels = SymmetricLevels::default();
        self.best_first.start_tree();

        let root = self.root(task, in_bag);
        let searched = self.search_level(task, vec![root], 0, &mut tree.reservation)?;
        self.add_searched(&mut tree, searched);
        loop {
            if self.is_symmetric() {
                self.find_level_split(task, &mut levels, &mut tree.frontier);
            }
            let mut selected = self.select_nodes(&mut tree);
            if selected.is_empty() {
                break;
            }
            // The children of the last splits become leaves at once, which saves partitioning their rows.
            let n_later = self.params.max_leaves - tree.builder.n_leaves() - selected.len();
            if n_later > 0 {
                self.search_children(task, &mut tree, &mut selected, n_later)?;
            }
            let children = self.add_splits(&mut tree, selected);
            self.add_searched(&mut tree, children);
        }
        Ok(self.finish(tree.close(), task.bag, &out_of_bag))
    }

    /// Gives the selected nodes their searched children, unless an earlier search has run ahead to
    /// them. After these nodes, the tree has room for `n_later` more splits.
    fn search_children(
        &mut self,
        task: &GrowTask,
        tree: &mut GrowingTree,
        selected: &mut [OpenNode],
        n_later: usize,
    ) -> Result<()> {
        let is_due =
            |node: &&mut OpenNode| node.children.is_empty() && self.has_children_to_search(node);
        let mut parents: Vec<_> = selected.iter_mut().filter(is_due).collect();
        if parents.is_empty() {
            return Ok(());
        }
        parallel::check_interrupt();
        let GrowingTree { frontier, reservation, .. } = tree;
        let n_waiting = frontier.len();
        if self.is_best_first() && !self.needs_levels() {
            let runners_up = self.best_first.runners_up(frontier, n_later);
            parents.extend(runners_up.into_iter().filter(is_due));
        }
        if self.needs_levels() || self.are_large(task, &parents) {
            let pairs = self.partition_level(task, &mut parents);
            let searched = self.search_level(task, pairs, n_waiting, reservation)?;
            parents.into_iter().zip(searched).for_each(|(parent, nodes)| parent.children = nodes);
        } else {
            self.search_subtrees(task, parents, n_waiting, n_later, reservation);
        }
        Ok(())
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
            // Workers must agree on the groups, but each has found bundles of its own.
            let is_faster = if bins.sample().allreduce().is_single_worker() {
                subset.cost_per_row() <= group.cost_per_row()
            } else {
                subset.inputs.len() + PACKING_COST <= group.inputs.len()
            };
            Some(if is_faster { subset } else { group.clone() })
        };
        self.groups = bins.groups.iter().filter_map(narrowed).collect();
        self.group_costs = GroupCosts::of(&self.groups);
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

    fn is_best_first(&self) -> bool {
        self.params.policy == Policy::Leafwise && self.params.max_leaves < usize::MAX
    }

    fn is_symmetric(&self) -> bool {
        self.params.policy == Policy::Symmetric
    }
}
