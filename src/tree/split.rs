//! From the best position in a histogram to a split.
//!
//! Categories have no order, so their bins are first sorted by what their rows want. The best
//! subset is then a prefix (exactly so for two classes and for regression), and one scan serves all.

use super::constraints::Candidates;
use super::criterion::{Criterion, Terms};
use super::histogram::{BlockView, Histogram, Pool};
use super::scan::{BestCuts, Position, Sweep, random_cuts};
use super::stats::NodeSums;
use crate::binning::{BinMapper, FeatureGroup, LANES};
use crate::model::{ByteSet, Rule};
use crate::numeric::math::argmax;

/// A way to split a node.
#[derive(Clone)]
pub struct Choice {
    /// The summed scores of both sides.
    pub score: f64,
    pub input: usize,
    pub rule: Rule,
    /// The bins that no row of the node is in. They will go to the heavier side.
    pub unseen: ByteSet,
    pub left: NodeSums,
}

impl Choice {
    /// A split of numbers between two bins. `missing_left` is `None` if the node has no missing values.
    pub fn between(
        score: f64,
        input: usize,
        threshold: f64,
        missing_left: Option<bool>,
        left: NodeSums,
    ) -> Self {
        let rule = Rule::Threshold { threshold, missing_right: missing_left == Some(false) };
        Self {
            score,
            input,
            rule,
            unseen: missing_left.is_none().then_some(0).into_iter().collect(),
            left,
        }
    }

    /// The higher score wins, and the earlier input wins a tie.
    pub fn better(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => {
                Some(if beats((b.score, b.input), (a.score, a.input)) { b } else { a })
            }
            (a, b) => a.or(b),
        }
    }
}

pub fn beats((score, input): (f64, usize), (other_score, other_input): (f64, usize)) -> bool {
    score > other_score || (score == other_score && input < other_input)
}

/// The inputs of one block of a panel, and the order in which to scan each one's bins.
pub struct Lanes<'a> {
    pub block: usize,
    pub inputs: &'a [usize],
    scales: &'a [BinMapper],
    candidates: &'a Candidates<'a>,
    n_bins: usize,
    /// For each lane of categories, its occupied bins in order. Empty if there is no such lane.
    orders: Vec<Option<Vec<u8>>>,
}

impl<'a> Lanes<'a> {
    /// Orders categories by their sums in `histogram`.
    pub fn new(
        panel: &'a FeatureGroup,
        block: usize,
        scales: &'a [BinMapper],
        candidates: &'a Candidates,
        terms: &Terms,
        histogram: &Histogram,
    ) -> Self {
        let inputs = panel.block_inputs(block);
        let order = |(lane, &input): (usize, &usize)| match scales[input] {
            BinMapper::Categories(count) if candidates.allows(input) => {
                Some(category_order(terms, histogram.block(block), lane, count))
            }
            _ => None,
        };
        let has_categories =
            inputs.iter().any(|&input| matches!(scales[input], BinMapper::Categories(_)));
        let orders = if has_categories {
            inputs.iter().enumerate().map(order).collect()
        } else {
            Vec::new()
        };
        Self { block, inputs, scales, candidates, n_bins: panel.block_bins[block], orders }
    }

    fn order(&self, lane: usize) -> Option<&[u8]> {
        self.orders.get(lane)?.as_deref()
    }

    /// Hands over this block of a node's histogram, ready to scan.
    pub fn with_sweep<R>(
        &self,
        pool: &Pool,
        terms: &Terms,
        histogram: &Histogram,
        scan: impl FnOnce(Sweep) -> R,
    ) -> R {
        let input = |lane: usize| self.inputs.get(lane).copied();
        let sweep = Sweep {
            terms,
            view: histogram.block(self.block),
            n_bins: self.n_bins,
            enabled: std::array::from_fn(|lane| {
                input(lane).is_some_and(|input| self.candidates.allows(input))
            }),
            directions: std::array::from_fn(|lane| {
                input(lane).map_or(0.0, |input| self.candidates.direction(input))
            }),
        };
        if self.orders.iter().all(Option::is_none) {
            return scan(sweep);
        }
        // Sorted categories start at bin 1, since their missing value is just one more category.
        let mut sorted = pool.take(terms.stats.n_planes());
        for plane in 0..terms.stats.n_planes() {
            let (from, to) =
                (sweep.view.plane(plane), &mut sorted.plane_mut(plane)[0].0[..=self.n_bins]);
            to[..self.n_bins].copy_from_slice(&from[..self.n_bins]);
            to[self.n_bins] = [0; LANES];
            for (lane, order) in (0..LANES).filter_map(|lane| Some((lane, self.order(lane)?))) {
                to.iter_mut().for_each(|cell| cell[lane] = 0);
                to[1..]
                    .iter_mut()
                    .zip(order)
                    .for_each(|(cell, &bin)| cell[lane] = from[usize::from(bin)][lane]);
            }
        }
        let found = scan(Sweep { view: sorted.block(0), n_bins: self.n_bins + 1, ..sweep });
        pool.give_back(sorted);
        found
    }

    /// The sums that go left in `histogram`.
    pub fn left_sums(
        &self,
        terms: &Terms,
        histogram: &Histogram,
        lane: usize,
        position: Position,
    ) -> NodeSums {
        let view = histogram.block(self.block);
        match self.order(lane) {
            Some(order) => view.total(
                &terms.stats,
                lane,
                order.iter().take(position.last_left).map(|&bin| bin.into()),
            ),
            None => view.total(
                &terms.stats,
                lane,
                usize::from(!position.missing_left)..=position.last_left,
            ),
        }
    }

    /// The split at a position, for the rows in `histogram`.
    pub fn choice(
        &self,
        terms: &Terms,
        histogram: &Histogram,
        lane: usize,
        (score, position): (f64, Position),
    ) -> Choice {
        let (input, left) = (self.inputs[lane], self.left_sums(terms, histogram, lane, position));
        if let Some(order) = self.order(lane) {
            let seen: ByteSet = order.iter().copied().collect();
            let rule =
                Rule::Groups(Box::new(order.iter().skip(position.last_left).copied().collect()));
            return Choice { score, input, rule, unseen: ByteSet(seen.0.map(|bits| !bits)), left };
        }
        let is_occupied =
            |&bin: &usize| histogram.block(self.block).is_occupied(&terms.stats, lane, bin);
        let first_right = (position.last_left + 1..self.n_bins).find(is_occupied);
        let threshold = self.scales[input].threshold(position.last_left, first_right);
        Choice::between(
            score,
            input,
            threshold,
            is_occupied(&0).then_some(position.missing_left),
            left,
        )
    }
}

/// A lane's occupied bins, from the lowest mean gradient, or share of the node's main class, up.
fn category_order(terms: &Terms, view: BlockView, lane: usize, n_bins: usize) -> Vec<u8> {
    let stats = &terms.stats;
    let (measure, smoothing) = match terms.criterion {
        Criterion::Newton { l2, .. } => (0, l2),
        _ => (argmax(&terms.total[..stats.n_sums() - usize::from(stats.counted)]), 0.0),
    };
    let mean = terms.total[measure] as f64 / stats.weight(terms.total) as f64;
    let mut keyed: Vec<(f64, u8)> = Vec::with_capacity(n_bins);
    for bin in (0..n_bins).filter(|&bin| view.is_occupied(stats, lane, bin)) {
        let sums = view.sums(stats, lane, bin);
        keyed.push((
            (sums[measure] as f64 + mean * smoothing) / (stats.weight(&sums) as f64 + smoothing),
            bin as u8,
        ));
    }
    keyed.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    keyed.into_iter().map(|(_, bin)| bin).collect()
}

/// The best split of a node on the inputs of a panel.
pub fn best_in_panel(
    pool: &Pool,
    panel: &FeatureGroup,
    scales: &[BinMapper],
    candidates: &Candidates,
    terms: &Terms,
    histogram: &Histogram,
) -> Option<Choice> {
    let (mut best, mut winner) = ((f64::NEG_INFINITY, 0), None);
    for block in 0..panel.block_bins.len() {
        if !panel.block_inputs(block).iter().any(|&input| candidates.allows(input)) {
            continue;
        }
        let lanes = Lanes::new(panel, block, scales, candidates, terms, histogram);
        let cuts =
            lanes.with_sweep(pool, terms, histogram, |sweep| match candidates.threshold_key {
                Some(key) => random_cuts(sweep, |lane| key.at(lanes.inputs[lane])),
                None => terms.try_out(BestCuts { sweep, to_beat: best.0 }),
            });
        let mut best_lane = None;
        for (lane, &input) in lanes.inputs.iter().enumerate() {
            if beats((cuts[lane].0, input), best) {
                (best, best_lane) = ((cuts[lane].0, input), Some(lane));
            }
        }
        if let Some(lane) = best_lane {
            winner = Some((lanes, lane, cuts[lane]));
        }
    }
    winner.map(|(lanes, lane, cut)| lanes.choice(terms, histogram, lane, cut))
}
