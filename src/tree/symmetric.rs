//! Symmetric (oblivious) trees: all nodes of a level take the one split with the highest total
//! gain.
//!
//! A node in which that split is forbidden or gains nothing stays whole, and may take the split of
//! a later level.

use super::constraints::AllowedInputs;
use super::histogram::{Histogram, MAX_HISTOGRAM_BYTES};
use super::node::{OpenNode, Siblings};

use super::split::{AddGains, BlockSearch, GainTable, ScoredCut, SplitCandidate, is_better};
use super::{GrowTask, TreeGrower, TreeParams};
use crate::binning::BinnedData;
use crate::error::{Result, ensure};
use crate::parallel;
use crate::params::Policy;

/// All the histograms of a level are needed at once, so they may take more than other trees keep.
const MAX_LEVEL_BYTES: usize = 4 * MAX_HISTOGRAM_BYTES;
/// A histogram of gradients has at most these planes: gradients, hessians and counts.
const MAX_PLANES: usize = 3;

/// What the levels of one tree share.
#[derive(Default)]
pub struct SymmetricLevels {
    /// A copy of the root. The nodes of a level must agree on an order of the categories, and take
    /// it from the root's histograms.
    root: Option<OpenNode>,
    /// The column that each level has split on.
    path: Vec<usize>,
}

/// The cut with the highest total gain among the inputs of one block.
struct LevelCut<'a> {
    group: usize,
    search: BlockSearch<'a>,
    lane: usize,
    /// Its score is the total gain.
    cut: ScoredCut,
}

impl LevelCut<'_> {
    fn gain_and_input(&self) -> (f64, usize) {
        (self.cut.score, self.search.inputs[self.lane])
    }
}

fn histogram_of(node: &OpenNode, group: usize) -> &Histogram {
    node.histograms[group].as_ref().expect("open nodes of symmetric trees keep their histograms")
}

impl TreeParams {
    /// How many of these trees can grow at once, if all their levels must fit within one limit.
    pub fn max_side_by_side(&self, bins: &BinnedData) -> usize {
        if self.policy != Policy::Symmetric {
            return usize::MAX;
        }
        let n_nodes = 2usize
            .saturating_pow(self.max_depth.saturating_sub(1) as u32)
            .min(bins.sample().n_global_rows());
        let n_bytes = n_nodes * bins.groups.len() * Histogram::n_bytes(MAX_PLANES);
        MAX_LEVEL_BYTES / n_bytes.max(1)
    }
}

impl TreeGrower<'_> {
    /// Refuses a level whose histograms would pass the limit, before any of them is built.
    pub(super) fn check_level_size(
        &self,
        task: &GrowTask,
        new_nodes: &[Siblings],
        n_waiting: usize,
    ) -> Result<()> {
        let new_nodes = new_nodes.iter().flat_map(|pair| &pair.nodes);
        let n_nodes = n_waiting + new_nodes.filter(|node| self.needs_histograms(node)).count();
        ensure!(
            n_nodes * self.histogram_bytes_per_node(task) <= MAX_LEVEL_BYTES,
            "symmetric trees of this max_depth need over 4 GB for this many features; lower max_depth"
        );
        Ok(())
    }

    /// Finds the split of the next level, and offers it to each of the nodes.
    pub(super) fn find_level_split(
        &self,
        task: &GrowTask,
        levels: &mut SymmetricLevels,
        nodes: &mut [OpenNode],
    ) {
        let depth = levels.path.len();
        if depth == self.params.max_depth || nodes.is_empty() {
            return;
        }

        let root = &*levels.root.get_or_insert_with(|| nodes[0].clone());
        let allowed = self.allowed_inputs(&levels.path, task.key.at(depth));

        let blocks = self.groups.iter().enumerate().flat_map(|(index, group)| {
            (0..group.block_bins.len()).map(move |block| (index, block))
        });
        let cuts = parallel::map(blocks, |(group, block)| {
            self.best_level_cut(task, root, nodes, &allowed, group, block)
        });
        let best = cuts.into_iter().flatten().reduce(|best, other| {
            if is_better(other.gain_and_input(), best.gain_and_input()) { other } else { best }
        });
        let Some(LevelCut { group, search, lane, cut }) = best else { return };

        let root_context = self.context(task, root);
        let shared = search.candidate(&root_context, histogram_of(root, group), lane, cut);
        levels.path.push(self.bins.inputs()[shared.input].column as usize);
        for node in nodes {
            let context = self.context(task, node);
            let left = search.left_sums(&context, histogram_of(node, group), lane, cut.position);
            let score = context.score_split(&left, allowed.direction(shared.input));
            self.offer_split(task, node, Some(SplitCandidate { score, left, ..shared.clone() }));
            // A node that stayed whole at an earlier level moves down with the others.
            node.depth = depth;
        }
    }

    /// Adds up the gains of all nodes for every cut of one block. `None` if no cut gains anything.
    fn best_level_cut<'b>(
        &'b self,
        task: &GrowTask,
        root: &OpenNode,
        nodes: &[OpenNode],
        allowed: &'b AllowedInputs,
        group: usize,
        block: usize,
    ) -> Option<LevelCut<'b>> {
        let feature_group = &self.groups[group];
        let root_histogram = histogram_of(root, group);
        let search = BlockSearch::new(
            feature_group,
            block,
            self.bins.mappers(),
            allowed,
            &self.context(task, root),
            root_histogram,
        );
        let has_missing = (0..search.inputs.len())
            .any(|lane| root_histogram.block(block).is_occupied(&task.stats, lane, 0));
        let mut table = GainTable::new(feature_group.block_bins[block], has_missing);
        for node in nodes {
            let context = self.context(task, node);
            search.with_scan(self.pool, &context, histogram_of(node, group), |scan| {
                context.evaluate(AddGains { scan, table: &mut table })
            });
        }

        let mut best: Option<(usize, ScoredCut)> = None;
        for (lane, &input) in search.inputs.iter().enumerate() {
            if !allowed.allows(input) {
                continue;
            }
            let Some(cut) = table.best_cut(lane, search.optimism(lane)) else { continue };
            if best.is_none_or(|(best_lane, best_cut)| {
                is_better((cut.score, input), (best_cut.score, search.inputs[best_lane]))
            }) {
                best = Some((lane, cut));
            }
        }
        best.map(|(lane, cut)| LevelCut { group, search, lane, cut })
    }
}
