//! The nodes of a growing tree that are neither splits nor leaves yet.

use super::builder::ParentLink;
use super::constraints::{AllowedInputs, UNBOUNDED, child_bounds};
use super::histogram::Histogram;
use super::partition::{BinnedRule, NodeSpan};
use super::split::{Criterion, NodeContext, SplitCandidate};
use super::stats::NodeSums;
use super::{GrowTask, TreeGrower};
use crate::numeric::rng::RngKey;
use crate::parallel;
use smallvec::{SmallVec, smallvec};

/// The indices of the left and the right child's random keys under their parent's key.
/// The parent's own draws count up from zero, so they never get this far.
const CHILD_KEYS: [usize; 2] = [usize::MAX - 1, usize::MAX - 2];

/// A node that may yet be split.
#[derive(Clone)]
pub struct OpenNode {
    /// `None` for the root.
    pub parent: Option<ParentLink>,
    pub depth: usize,
    /// The key of the node's random draws.
    pub key: RngKey,
    /// The sums of the node's rows on all workers.
    pub sums: NodeSums,
    /// Where the node's rows on this worker are.
    pub rows: NodeSpan,
    /// The number of rows on all workers. Until the all-reduce, it counts this worker's only.
    pub n_rows: usize,
    /// Where the node's entries of the presorted inputs are.
    pub entries: NodeSpan,
    /// The range of the leaf values below the node, if there are monotone constraints.
    pub bounds: Option<[f64; 2]>,
    /// The columns that the node's ancestors split on, if there are interaction constraints.
    pub path: Vec<usize>,
    /// Whether the node has enough rows to be split, and is not pure.
    pub can_split: bool,
    /// For each feature group, the node's histogram if it has been kept.
    pub histograms: Vec<Option<Histogram>>,
    /// The best split, once one that gains enough has been found.
    pub split: Option<SplitCandidate>,
    /// The gain of that split, in the caller's units.
    pub gain: f64,
}

impl OpenNode {
    fn new(key: RngKey, sums: NodeSums, rows: NodeSpan, entries: NodeSpan) -> Self {
        Self {
            parent: None,
            depth: 0,
            key,
            sums,
            n_rows: rows.len(),
            rows,
            entries,
            bounds: None,
            path: Vec::new(),
            can_split: false,
            histograms: Vec::new(),
            split: None,
            gain: 0.0,
        }
    }
}

/// A node whose split is in the tree, and whose rows are still to be partitioned.
pub struct ParentNode<'a> {
    pub node: OpenNode,
    /// The position of the split in the tree.
    pub index: usize,
    pub input: usize,
    pub rule: BinnedRule<'a>,
    pub child_sums: [NodeSums; 2],
}

/// The two children of one split, or the root alone.
pub struct Siblings {
    pub nodes: SmallVec<[OpenNode; 2]>,
    /// For each feature group, the histogram of all these nodes' rows, if it is known.
    combined: Vec<Option<Histogram>>,
}

impl Siblings {
    /// Takes the histograms of all the nodes' rows, group by group. The iterator never ends.
    pub fn take_combined(&mut self) -> impl Iterator<Item = Option<Histogram>> + use<> {
        std::mem::take(&mut self.combined).into_iter().chain(std::iter::repeat_with(|| None))
    }
}

impl<'a> TreeGrower<'a> {
    pub(super) fn root(&mut self, task: &GrowTask, rows: NodeSpan) -> Siblings {
        let has_presorted = !self.bins.presorted.is_empty();
        let marks = has_presorted.then(|| task.bag.marks(self.rows.leaves.len())).flatten();
        let entries = self.presorted.start_tree(&task.stats, marks.as_deref());
        let mut root = OpenNode::new(task.key, task.total.clone(), rows, entries);
        if !self.params.constraints.monotone.is_empty() {
            root.bounds = Some(UNBOUNDED);
        }
        root.can_split = self.can_split(task, &root);

        // Subtraction overwrites a histogram, so the root gets copies of the caller's.
        let n_planes = task.stats.n_planes();
        let known = task.root.unwrap_or_default().iter().zip(&*self.groups);
        let combined = parallel::map(known, |(histogram, group)| {
            let mut copy = self.pool.take_zeroed(group, n_planes);
            copy.add(histogram, group, n_planes);
            Some(copy)
        });
        Siblings { nodes: smallvec![root], combined }
    }

    /// The children of a node whose rows and entries have been partitioned.
    pub(super) fn children(
        &self,
        task: &GrowTask,
        parent: ParentNode,
        rows: [NodeSpan; 2],
        entries: [NodeSpan; 2],
    ) -> Siblings {
        let bounds = self.bounds_of_children(task, &parent);
        let column = self.bins.inputs()[parent.input].column as usize;
        let mut path = parent.node.path;
        if !self.params.constraints.interactions.is_empty() && !path.contains(&column) {
            path.push(column);
        }
        let mut nodes = SmallVec::new();
        let sides = parent.child_sums.into_iter().zip(rows).zip(entries);
        for (side, ((sums, rows), entries)) in sides.enumerate() {
            let mut child =
                OpenNode::new(parent.node.key.at(CHILD_KEYS[side]), sums, rows, entries);
            child.parent = Some(ParentLink { split: parent.index, side });
            child.depth = parent.node.depth + 1;
            child.bounds = bounds.map(|bounds| bounds[side]);
            child.path = path.clone();
            child.can_split = self.can_split(task, &child);
            nodes.push(child);
        }
        Siblings { nodes, combined: parent.node.histograms }
    }

    /// Under monotone constraints, the children's bounds meet midway between their values.
    fn bounds_of_children(&self, task: &GrowTask, parent: &ParentNode) -> Option<[[f64; 2]; 2]> {
        let bounds = parent.node.bounds?;
        let newton = self.context(task, &parent.node).newton()?;
        let value = |sums: &NodeSums| newton.leaf_value(sums[0] as f64, sums[1] as f64);
        let [left, right] = &parent.child_sums;
        let middle = value(left) / 2.0 + value(right) / 2.0;
        let direction = self.params.constraints.direction(&self.bins.inputs()[parent.input]);
        Some(child_bounds(bounds, direction, middle))
    }

    /// Whether a node has enough rows to be split, and is not pure.
    pub(super) fn can_split(&self, task: &GrowTask, node: &OpenNode) -> bool {
        let is_pure = match task.criterion {
            Criterion::Newton { .. } => false,
            Criterion::Gini | Criterion::Entropy | Criterion::Error => {
                let class_weights = task.stats.without_count(&node.sums);
                class_weights.iter().filter(|&&weight| weight > 0).count() <= 1
            }
        };
        let min_rows = self.params.min_samples_split.max(2 * self.params.min_samples_leaf);
        !is_pure && node.n_rows >= min_rows
    }

    /// What the search for a node's split needs to know about the node.
    pub(super) fn context<'b>(&self, task: &GrowTask<'b>, node: &'b OpenNode) -> NodeContext<'b> {
        let min_count = self.params.min_samples_leaf as f64;
        // Rows go uncounted only if a leaf may hold a single row, or if each row weighs exactly 1.
        // In both cases a limit on the weight does the job of the limit on the count.
        let weight_for_count = if task.stats.counted { 1.0 } else { min_count };
        let root_weight = task.stats.weight(&task.total) as f64;
        NodeContext {
            stats: task.stats,
            criterion: task.criterion,
            total: &node.sums,
            n_rows: node.n_rows,
            bounds: node.bounds,
            min_weight: weight_for_count.max(self.params.min_weight_fraction * root_weight),
            min_count,
            noise: self.noise,
        }
    }

    /// The inputs that may be split on below the columns in `path`, drawn with `key`.
    pub(super) fn allowed_inputs(&self, path: &[usize], key: RngKey) -> AllowedInputs<'a> {
        self.params.constraints.allowed_inputs(self.bins.inputs(), &self.tree_columns, path, key)
    }

    /// Gives a node its split, if that gains enough.
    pub(super) fn offer_split(
        &self,
        task: &GrowTask,
        node: &mut OpenNode,
        split: Option<SplitCandidate>,
    ) {
        /// A gain up to this share of the node's score may be nothing but rounding error.
        const RELATIVE_ROUNDING: f64 = 8.0 * f64::EPSILON;

        let unsplit_score = self.context(task, node).unsplit_score();
        let gain = split.as_ref().map_or(f64::NEG_INFINITY, |split| split.score - unsplit_score);
        let is_positive = gain > RELATIVE_ROUNDING * unsplit_score.abs();
        let is_accepted = match task.criterion {
            // The first split of XOR gains nothing, so a root with levels below it accepts zero.
            Criterion::Newton { .. } => {
                let accepts_zero = node.parent.is_none() && self.params.max_depth > 1;
                is_positive || (accepts_zero && gain >= 0.0)
            }
            // As in CART, a classification tree accepts a gain of zero at any node.
            Criterion::Gini | Criterion::Entropy | Criterion::Error => gain.is_finite(),
        };
        node.gain = if is_positive { gain * task.gain_unit } else { 0.0 };
        node.split = split.filter(|_| is_accepted && node.gain >= self.params.min_gain);
    }
}
