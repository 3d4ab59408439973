//! Histogram subtraction, on one worker or several.
//!
//! Only the smaller child's histogram is built from its rows. Its sibling's is the parent's minus
//! that one. With several workers, an all-reduce of the built histograms comes between the two
//! steps.

use super::{Histogram, SiblingParts};
use crate::binning::FeatureGroup;
use crate::parallel;
use crate::tree::node::{OpenNode, Siblings};
use crate::tree::partition::ShardRows;
use crate::tree::{GrowTask, TreeGrower};

/// The histograms of a left and a right sibling for one feature group.
/// A node that cannot be split may have none, and a root has no sibling.
pub type SiblingHistograms = [Option<Histogram>; 2];

/// What there is of two siblings' histograms for one feature group, before they are searched.
pub struct KnownHistograms {
    /// Their parent's histogram. For a root, it is that of this worker's rows.
    pub combined: Option<Histogram>,
    pub parts: SiblingParts,
}

/// The histograms of two siblings before the subtraction.
pub struct PendingSubtraction<'a> {
    group: &'a FeatureGroup,
    n_planes: usize,
    /// The histograms of this worker's rows, or of all workers' after the all-reduce.
    built: SiblingHistograms,
    /// The parent's histogram over all workers, if the sibling without a histogram is to get it.
    parent: Option<Histogram>,
}

impl PendingSubtraction<'_> {
    /// Turns the parent's histogram into the larger child's.
    pub fn subtract(self) -> SiblingHistograms {
        let Some(mut larger) = self.parent else { return self.built };
        for smaller in self.built.iter().flatten() {
            larger.subtract(smaller, self.group, self.n_planes);
        }
        match self.built {
            [None, right] => [Some(larger), right],
            [left, _] => [left, Some(larger)],
        }
    }
}

impl TreeGrower<'_> {
    /// Which of the siblings' histograms must be built from rows, because subtraction cannot give them.
    pub(super) fn sides_to_build(
        &self,
        task: &GrowTask,
        nodes: &[OpenNode],
        has_combined: bool,
    ) -> [bool; 2] {
        match nodes {
            [left, right] if has_combined => {
                let larger = usize::from(self.size_of(task, right) > self.size_of(task, left));
                let smaller = 1 - larger;
                let needs_smaller = self.needs_histograms(left) || self.needs_histograms(right);
                [0, 1].map(|side| side == smaller && needs_smaller)
            }
            _ if has_combined => [false; 2],
            _ => [0, 1].map(|side| nodes.get(side).is_some_and(|node| self.needs_histograms(node))),
        }
    }

    /// Builds those histograms, for the siblings in `nodes`.
    pub(in crate::tree) fn build_siblings<'g>(
        &self,
        task: &GrowTask,
        group: &'g FeatureGroup,
        (nodes, rows): (&[OpenNode], &[ShardRows]),
        KnownHistograms { combined, parts }: KnownHistograms,
        rows_per_task: usize,
    ) -> PendingSubtraction<'g> {
        let n_planes = task.stats.n_planes();
        let sides = self.sides_to_build(task, nodes, combined.is_some());
        let mut pending = PendingSubtraction { group, n_planes, built: [None, None], parent: None };
        for (side, parts) in parts.into_iter().enumerate().filter(|&(side, _)| sides[side]) {
            pending.built[side] = Some(if parts.is_empty() {
                self.build_node(task, group, &rows[side], rows_per_task)
            } else {
                Histogram::of_parts(parts, self.pool, group, nodes[side].rows.len(), n_planes)
            });
        }
        let lacks_one =
            (0..nodes.len()).any(|side| !sides[side] && self.needs_histograms(&nodes[side]));
        match combined {
            Some(combined) if nodes.len() == 1 => pending.built[0] = Some(combined),
            Some(combined) if lacks_one => pending.parent = Some(combined),
            Some(combined) => self.pool.release(combined),
            None => {}
        }
        pending
    }

    /// Until the all-reduce, no worker knows whether a node has enough rows to be split.
    pub(in crate::tree) fn needs_histograms(&self, node: &OpenNode) -> bool {
        node.can_split || !self.bins.sample().allreduce().is_single_worker()
    }

    /// The histogram of one node's rows on this worker.
    pub(in crate::tree) fn build_node(
        &self,
        task: &GrowTask,
        group: &FeatureGroup,
        rows: &ShardRows,
        rows_per_task: usize,
    ) -> Histogram {
        let n_rows: usize = rows.iter().map(|rows| rows.len()).sum();
        Histogram::build(self.pool, group, &task.stats, rows, n_rows / rows_per_task)
    }

    /// A measure of a node's size that all workers agree on before the all-reduce.
    fn size_of(&self, task: &GrowTask, node: &OpenNode) -> i64 {
        if self.bins.sample().allreduce().is_single_worker() {
            node.n_rows as i64
        } else if task.stats.counted {
            node.sums[node.sums.len() - 1]
        } else {
            task.stats.weight(&node.sums)
        }
    }

    /// Gives each pair of siblings the histograms of all workers' rows.
    /// They are summed in a single all-reduce, which also gives each node its number of rows.
    pub(in crate::tree) fn allreduce_histograms(
        &self,
        task: &GrowTask,
        pairs: &mut [Siblings],
        rows_per_task: usize,
    ) {
        let mut units = Vec::new();
        for pair in pairs.iter_mut() {
            let groups = self.groups.iter().zip(pair.take_known());
            let nodes = &pair.nodes[..];
            units.extend(groups.map(|(group, known)| (group, nodes, known)));
        }
        let mut pending = parallel::map(units, |(group, nodes, known)| {
            self.build_siblings(task, group, (nodes, &self.rows_of(nodes)), known, rows_per_task)
        });

        let nodes = pairs.iter().flat_map(|pair| &pair.nodes);
        let mut row_counts: Vec<i64> = nodes.map(|node| node.rows.len() as i64).collect();
        let mut words = Vec::new();
        for PendingSubtraction { group, n_planes, built, .. } in &mut pending {
            for histogram in built.iter_mut().flatten() {
                words.extend(histogram.words_mut(group, *n_planes));
            }
        }
        words.push(&mut row_counts[..]);
        self.bins.sample().allreduce().sum_words_in_place(&mut words);

        for (node, n_rows) in pairs.iter_mut().flat_map(|pair| &mut pair.nodes).zip(row_counts) {
            node.n_rows = n_rows as usize;
            node.can_split = self.can_split(task, node);
        }
        let mut histograms = parallel::map(pending, PendingSubtraction::subtract).into_iter();
        for pair in pairs {
            pair.all_reduced.extend(histograms.by_ref().take(self.groups.len()));
        }
    }
}
