//! The nodes of a growing tree that are neither splits nor leaves yet.

use super::builder::ParentLink;
use super::constraints::{AllowedInputs, UNBOUNDED, child_bounds};
use super::histogram::{
    Histogram, KeptHistograms, KnownHistograms, SiblingHistograms, SiblingParts,
};
use super::partition::{BinnedRule, NodeSpan};
use super::split::{Criterion, NodeContext, SplitCandidate};
use super::stats::{NodeSums, subtract_sums};
use super::{GrowTask, TreeGrower};
use crate::numeric::rng::RngKey;
use crate::parallel;

/// The indices of the left and the right child's random keys under their parent's key.
/// The parent's own draws count up from zero, so they never get this far.
const CHILD_KEYS: [usize; 2] = [usize::MAX - 1, usize::MAX - 2];

/// A node that may yet be split.
#[derive(Clone)]
pub struct OpenNode {
    /// `None` for the root, and until the split of the parent is in the tree.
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
    pub histograms: KeptHistograms,
    /// The best split, once one that gains enough has been found.
    pub split: Option<SplitCandidate>,
    /// The gain of that split, in the caller's units.
    pub gain: f64,
    /// The children of that split, once they have been searched.
    pub children: Vec<OpenNode>,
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
            histograms: KeptHistograms::new(),
            split: None,
            gain: 0.0,
            children: Vec::new(),
        }
    }

    pub fn chosen_split(&self) -> &SplitCandidate {
        self.split.as_ref().expect("only nodes with a split are selected")
    }

    pub fn child_sums(&self) -> [NodeSums; 2] {
        let left = NodeSums::from(&self.chosen_split().left[..]);
        let mut right = self.sums.clone();
        subtract_sums(&mut right, &left);
        [left, right]
    }
}

/// The two children of one split, or the root alone, before they have been searched.
pub struct Siblings {
    pub nodes: Vec<OpenNode>,
    /// The histograms of all these nodes' rows.
    combined: KeptHistograms,
    /// For each feature group, if threads have built them. Otherwise it is empty.
    pub parts: Vec<SiblingParts>,
    /// For each feature group, the nodes' own histograms, if the workers have built them together.
    pub all_reduced: Vec<SiblingHistograms>,
}

impl Siblings {
    fn new(nodes: Vec<OpenNode>, combined: KeptHistograms) -> Self {
        Self { nodes, combined, parts: Vec::new(), all_reduced: Vec::new() }
    }

    pub fn has_combined(&self, group: usize) -> bool {
        self.combined.get(group).is_some_and(Option::is_some)
    }

    /// Takes what there is of the nodes' histograms, group by group. The iterator never ends.
    pub fn take_known(&mut self) -> impl Iterator<Item = KnownHistograms> + use<> {
        let mut combined = std::mem::take(&mut self.combined).into_iter();
        let mut parts = std::mem::take(&mut self.parts).into_iter();
        std::iter::repeat_with(move || KnownHistograms {
            combined: combined.next().flatten(),
            parts: parts.next().unwrap_or_default(),
        })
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
        let to_copy = task.root.filter(|_| self.borrowed_root(task).is_none());
        let known = to_copy.unwrap_or_default().iter().zip(&*self.groups);
        let combined = parallel::map(known, |(histogram, group)| {
            let mut copy = self.pool.take_zeroed(group, n_planes);
            copy.add(histogram, group, n_planes);
            Some(copy)
        });
        Siblings::new(vec![root], combined.into())
    }

    /// The caller's histograms of the root, if they can be searched in place. That holds for a stump
    /// on a single worker, where neither subtraction nor an all-reduce overwrites them.
    pub(super) fn borrowed_root<'t>(&self, task: &GrowTask<'t>) -> Option<&'t [Histogram]> {
        let is_stump = self.params.max_depth == 1 && !self.is_symmetric();
        task.root.filter(|_| is_stump && self.bins.sample().allreduce().is_single_worker())
    }

    /// The rule of a node's split, for this worker's rows.
    pub(super) fn rule_of(&self, node: &OpenNode) -> BinnedRule<'a> {
        BinnedRule::new(&self.bins.matrix, node.chosen_split().input, &node.chosen_split().rule)
    }

    /// Whether a node has a split whose children are not too deep to be split in turn.
    pub(super) fn has_children_to_search(&self, node: &OpenNode) -> bool {
        node.split.is_some() && node.depth + 1 < self.params.max_depth
    }

    /// The children of a node whose rows and entries have been partitioned. They take its histograms.
    pub(super) fn children(
        &self,
        task: &GrowTask,
        parent: &mut OpenNode,
        rows: [NodeSpan; 2],
        entries: [NodeSpan; 2],
    ) -> Siblings {
        let child_sums = parent.child_sums();
        let bounds = self.bounds_of_children(task, parent, &child_sums);
        let column = self.bins.inputs()[parent.chosen_split().input].column as usize;
        let mut path = std::mem::take(&mut parent.path);
        if !self.params.constraints.interactions.is_empty() && !path.contains(&column) {
            path.push(column);
        }
        let mut nodes = Vec::with_capacity(2);
        let sides = child_sums.into_iter().zip(rows).zip(entries);
        for (side, ((sums, rows), entries)) in sides.enumerate() {
            nodes.push(OpenNode::new(parent.key.at(CHILD_KEYS[side]), sums, rows, entries));
            let child = &mut nodes[side];
            child.depth = parent.depth + 1;
            child.bounds = bounds.map(|bounds| bounds[side]);
            child.path.clone_from(&path);
            child.can_split = self.can_split(task, child);
        }
        Siblings::new(nodes, std::mem::take(&mut parent.histograms))
    }

    /// Under monotone constraints, the children's bounds meet midway between their values.
    fn bounds_of_children(
        &self,
        task: &GrowTask,
        parent: &OpenNode,
        [left, right]: &[NodeSums; 2],
    ) -> Option<[[f64; 2]; 2]> {
        let bounds = parent.bounds?;
        let newton = self.context(task, parent).newton()?;
        let value = |sums: &NodeSums| newton.leaf_value(sums[0] as f64, sums[1] as f64);
        let middle = value(left) / 2.0 + value(right) / 2.0;
        let input = &self.bins.inputs()[parent.chosen_split().input];
        Some(child_bounds(bounds, self.params.constraints.direction(input), middle))
    }

    /// Whether a node has enough rows and weight to be split, and is not pure.
    pub(super) fn can_split(&self, task: &GrowTask, node: &OpenNode) -> bool {
        let is_pure = match task.criterion {
            Criterion::Newton { .. } => false,
            Criterion::Gini | Criterion::Entropy | Criterion::Error => {
                let class_weights = task.stats.without_count(&node.sums);
                class_weights.iter().filter(|&&weight| weight > 0).count() <= 1
            }
        };
        let min_rows = self.params.min_samples_split.max(2 * self.params.min_samples_leaf);
        let is_heavy_enough = task.stats.weight(&node.sums) as f64 >= 2.0 * task.min_weight;
        !is_pure && node.n_rows >= min_rows && is_heavy_enough
    }

    /// What the search for a node's split needs to know about the node.
    pub(super) fn context<'b>(&self, task: &GrowTask<'b>, node: &'b OpenNode) -> NodeContext<'b> {
        let min_count = self.params.min_samples_leaf as f64;
        // Rows go uncounted only if a leaf may hold a single row, or if each row weighs exactly 1.
        // In both cases a limit on the weight does the job of the limit on the count.
        let weight_for_count = if task.stats.counted { 1.0 } else { min_count };
        let root_weight = task.stats.weight(&task.total) as f64;
        let min_weight = task.min_weight.max(self.params.min_weight_fraction * root_weight);
        NodeContext {
            stats: task.stats,
            criterion: task.criterion,
            total: &node.sums,
            n_rows: node.n_rows,
            bounds: node.bounds,
            min_weight: min_weight.max(weight_for_count),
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
                let accepts_zero = node.depth == 0 && self.params.max_depth > 1;
                is_positive || (accepts_zero && gain >= 0.0)
            }
            // As in CART, a classification tree accepts a gain of zero at any node.
            Criterion::Gini | Criterion::Entropy | Criterion::Error => gain.is_finite(),
        };
        node.gain = if is_positive { gain * task.gain_unit } else { 0.0 };
        node.split = split.filter(|_| is_accepted && node.gain >= self.params.min_gain);
    }
}
