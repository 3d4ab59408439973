//! Searches a node's histogram block by block, and turns the best cut into a split.

use super::categorical::{self, CategoryOrder};
use super::evaluator::NodeContext;
use super::numeric::{AddGains, BestCuts, CutPosition, GainTable, ScoredCut, random_cuts};
use super::optimism::Optimism;
use super::reached::ReachedScore;
use super::scan::BlockScan;
use super::{SplitCandidate, VECTOR_LANES, is_better};
use crate::binning::{BinMapper, FeatureGroup, LANES};
use crate::numeric::rng::RngKey;
use crate::tree::constraints::AllowedInputs;
use crate::tree::histogram::{Histogram, HistogramPool};
use crate::tree::stats::NodeSums;

/// The best split of a node on the inputs of one feature group, or `None` if a split elsewhere has
/// `reached` a higher score.
pub fn best_split_in_group(
    pool: &HistogramPool,
    group: &FeatureGroup,
    mappers: &[BinMapper],
    allowed: &AllowedInputs,
    context: &NodeContext,
    histogram: &Histogram,
    reached: &ReachedScore,
) -> Option<SplitCandidate> {
    // No input comes before input 0, so a lane without a cut cannot win the tie with this start.
    let mut best_score = f64::NEG_INFINITY;
    let mut best_input = 0;
    let mut winner = None;
    for block in 0..group.block_bins.len() {
        if !group.block_inputs(block).iter().any(|&input| allowed.allows(input)) {
            continue;
        }
        let search = BlockSearch::new(group, block, mappers, allowed, context, histogram);
        let cuts = search.with_scan(pool, context, histogram, |scan| match allowed.threshold_key {
            Some(key) => search.random_cuts(scan, key),
            None => search.best_cuts(scan, best_score.max(reached.get())),
        });
        let mut best_lane = None;
        for (lane, &input) in search.inputs.iter().enumerate() {
            if is_better((cuts[lane].score, input), (best_score, best_input)) {
                best_score = cuts[lane].score;
                best_input = input;
                best_lane = Some(lane);
            }
        }
        if let Some(lane) = best_lane {
            winner = Some((search, lane, cuts[lane]));
        }
    }
    let (search, lane, cut) = winner?;
    (reached.raise_to(cut.score) <= cut.score)
        .then(|| search.candidate(context, histogram, lane, cut))
}

/// The inputs of one block of a feature group, and the order in which to scan each one's bins.
pub struct BlockSearch<'a> {
    /// The input in each lane.
    pub inputs: &'a [usize],
    block: usize,
    n_bins: usize,
    mappers: &'a [BinMapper],
    allowed: &'a AllowedInputs<'a>,
    /// The order of each lane that has allowed categories. Empty if all lanes have numbers.
    orders: Vec<Option<CategoryOrder>>,
}

impl<'a> BlockSearch<'a> {
    /// Orders the categories by their sums in `histogram`.
    pub fn new(
        group: &'a FeatureGroup,
        block: usize,
        mappers: &'a [BinMapper],
        allowed: &'a AllowedInputs,
        context: &NodeContext,
        histogram: &Histogram,
    ) -> Self {
        let inputs = group.block_inputs(block);
        let order_of = |(lane, &input): (usize, &usize)| match mappers[input] {
            BinMapper::Categories(n_bins) if allowed.allows(input) => {
                Some(CategoryOrder::new(context, histogram.block(block), lane, n_bins))
            }
            _ => None,
        };
        let mut orders = Vec::new();
        if inputs.iter().any(|&input| matches!(mappers[input], BinMapper::Categories(_))) {
            orders.extend(inputs.iter().enumerate().map(order_of));
        }
        Self { inputs, block, n_bins: group.block_bins[block], mappers, allowed, orders }
    }

    fn order(&self, lane: usize) -> Option<&CategoryOrder> {
        self.orders.get(lane)?.as_ref()
    }

    /// The penalties of a lane's cuts, if it has any.
    pub fn optimism(&self, lane: usize) -> Option<Optimism> {
        self.order(lane)?.optimism
    }

    /// The best cut of each lane, as [`BestCuts`] gives them, but after any penalties.
    fn best_cuts(&self, scan: BlockScan, score_to_beat: f64) -> [ScoredCut; LANES] {
        let context = scan.context;
        let is_penalised = std::array::from_fn(|lane| self.optimism(lane).is_some());
        let enabled = std::array::from_fn(|lane| scan.enabled[lane] && !is_penalised[lane]);
        let mut cuts =
            context.evaluate(BestCuts { scan: BlockScan { enabled, ..scan }, score_to_beat });
        if enabled == scan.enabled {
            return cuts;
        }
        // A penalty differs from cut to cut, so these lanes need the gains of all their cuts.
        let mut table = GainTable::new(self.n_bins, false);
        let scan = BlockScan { enabled: is_penalised, ..scan };
        context.evaluate(AddGains { scan, table: &mut table });
        let unsplit_score = context.unsplit_score();
        for lane in (0..LANES).filter(|&lane| is_penalised[lane]) {
            if let Some(cut) = table.best_cut(lane, self.optimism(lane)) {
                cuts[lane] = ScoredCut { score: unsplit_score + cut.score, ..cut };
            }
        }
        cuts
    }

    /// A random cut of each lane, with its score after any penalty.
    fn random_cuts(&self, scan: BlockScan, key: RngKey) -> [ScoredCut; LANES] {
        let mut cuts = random_cuts(scan, |lane| key.at(self.inputs[lane]));
        for (lane, cut) in cuts.iter_mut().enumerate() {
            if let Some(optimism) = self.optimism(lane) {
                cut.score -= optimism.penalty(cut.position.last_left);
            }
        }
        cuts
    }

    /// Calls `work` with this block of a node's histogram, in which any categories are sorted.
    pub fn with_scan<R>(
        &self,
        pool: &HistogramPool,
        context: &NodeContext,
        histogram: &Histogram,
        work: impl FnOnce(BlockScan) -> R,
    ) -> R {
        let scan = BlockScan {
            context,
            view: histogram.block(self.block),
            n_bins: std::array::from_fn(|half| {
                let inputs = self.inputs.iter().skip(half * VECTOR_LANES).take(VECTOR_LANES);
                inputs.map(|&input| self.mappers[input].n_bins()).max().unwrap_or(0)
            }),
            enabled: std::array::from_fn(|lane| {
                self.inputs.get(lane).is_some_and(|&input| self.allowed.allows(input))
            }),
            directions: std::array::from_fn(|lane| {
                self.inputs.get(lane).map_or(0.0, |&input| self.allowed.direction(input))
            }),
        };
        if self.orders.iter().all(Option::is_none) {
            return work(scan);
        }
        let n_planes = context.stats.n_planes();
        let mut sorted = pool.take(n_planes);
        categorical::copy_sorted(scan.view, &self.orders, self.n_bins, n_planes, &mut sorted);
        let result = work(BlockScan {
            view: sorted.block(0),
            n_bins: scan.n_bins.map(|n_bins| n_bins + 1),
            ..scan
        });
        pool.release(sorted);
        result
    }

    /// The sums in `histogram` that a cut sends left.
    pub fn left_sums(
        &self,
        context: &NodeContext,
        histogram: &Histogram,
        lane: usize,
        position: CutPosition,
    ) -> NodeSums {
        let view = histogram.block(self.block);
        match self.order(lane) {
            Some(order) => view.sum_bins(&context.stats, lane, order.left_bins(position)),
            None => view.sum_bins(&context.stats, lane, position.left_bins()),
        }
    }

    /// The split that a cut stands for, in the node that has this histogram.
    pub fn candidate(
        &self,
        context: &NodeContext,
        histogram: &Histogram,
        lane: usize,
        cut: ScoredCut,
    ) -> SplitCandidate {
        let input = self.inputs[lane];
        let left = self.left_sums(context, histogram, lane, cut.position);
        if let Some(order) = self.order(lane) {
            return order.candidate(input, cut, left);
        }
        let CutPosition { last_left, missing_left } = cut.position;
        let is_occupied = |bin| histogram.block(self.block).is_occupied(&context.stats, lane, bin);
        let first_right = (last_left + 1..self.n_bins).find(|&bin| is_occupied(bin));
        let threshold = self.mappers[input].threshold(last_left, first_right);
        let missing_left = is_occupied(0).then_some(missing_left);
        SplitCandidate::at_threshold(cut.score, input, threshold, missing_left, left)
    }
}
