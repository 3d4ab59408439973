//! Symmetric (oblivious) trees: all nodes of a level take the one split with the highest total
//! gain.
//!
//! A node in which that split is forbidden or gains nothing stays whole, and may take the split of
//! a later level.

use super::constraints::AllowedInputs;
use super::histogram::Histogram;
use super::node::OpenNode;
use super::search::MAX_HISTOGRAM_BYTES;
use super::split::{AddGains, BlockSearch, GainTable, ScoredCut, SplitCandidate, is_better};
use super::{GrowTask, TreeGrower};
use crate::error::{Result, ensure};
use crate::parallel;

/// All the histograms of a level are needed at once, so they may take more than other trees keep.
const MAX_LEVEL_BYTES: usize = 4 * MAX_HISTOGRAM_BYTES;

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

impl TreeGrower<'_> {
    /// Finds the split of the next level, and offers it to each of the nodes.
    pub(super) fn find_level_split(
        &self,
        task: &GrowTask,
        levels: &mut SymmetricLevels,
        nodes: &mut [OpenNode],
    ) -> Result<()> {
        let depth = levels.path.len();
        if depth == self.params.max_depth || nodes.is_empty() {
            return Ok(());
        }
        ensure!(
            nodes.len() * self.histogram_bytes_per_node(task) <= MAX_LEVEL_BYTES,
            "symmetric trees of this max_depth need over 4 GB for this many features; lower max_depth"
        );
        let root = &*levels.root.get_or_insert_with(|| nodes[0].clone());
        let allowed = self.allowed_inputs(&levels.path, task.key.at(depth));

        let blocks = self.bins.groups.iter().enumerate().flat_map(|(index, group)| {
            (0..group.block_bins.len()).map(move |block| (index, block))
        });
        let cuts = parallel::map(blocks, |(group, block)| {
            self.best_level_cut(task, root, nodes, &allowed, group, block)
        });
        let best = cuts.into_iter().flatten().reduce(|best, other| {
            if is_better(other.gain_and_input(), best.gain_and_input()) { other } else { best }
        });
        let Some(LevelCut { group, search, lane, cut }) = best else { return Ok(()) };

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
        Ok(())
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
        let feature_group = &self.bins.groups[group];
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
            search.with_scan(&self.pool, &context, histogram_of(node, group), |scan| {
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
