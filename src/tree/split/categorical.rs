//! Splits of categories into two sets.
//!
//! The categories are sorted by their mean gradient, or by their share of the node's heaviest
//! class, and then scanned like the bins of a number. For regression and for two classes, the best
//! of all subsets is a prefix of that order.

use super::SplitCandidate;
use super::criterion::Criterion;
use super::evaluator::NodeContext;
use super::numeric::{CutPosition, ScoredCut};
use super::optimism::Optimism;
use crate::binning::{FEW_CATEGORIES, LANES};
use crate::data::FIRST_CATEGORY;
use crate::model::{ByteSet, Rule};
use crate::numeric::math::{argmax, order_key};
use crate::tree::histogram::{BlockView, Histogram};
use crate::tree::stats::NodeSums;

/// An input with more bins than this has many categories. In a small node each has a row or two,
/// and a set of them could pick out any rows, such as a few outliers.
const MAX_BINS_OF_FEW: usize = FIRST_CATEGORY + FEW_CATEGORIES;
/// So a category that weighs less than this many observations in the node is not told apart there.
const MIN_OBSERVATIONS: f64 = 2.5;

/// The occupied bins of one categorical input, in the order in which they are scanned.
pub struct CategoryOrder {
    bins: Vec<u8>,
    /// The penalties of its sets, if the bins are so many that there are any.
    pub optimism: Option<Optimism>,
}

impl CategoryOrder {
    pub fn new(context: &NodeContext, view: BlockView, lane: usize, n_bins: usize) -> Self {
        let stats = &context.stats;
        // Categories are compared by the ratio of one of their sums to their weight.
        // The L2 penalty shrinks that ratio towards the node's, most of all for light categories.
        let (sum_index, smoothing) = match context.criterion {
            Criterion::Newton { l2, .. } => (0, l2),
            Criterion::Gini | Criterion::Entropy | Criterion::Error => {
                (argmax(stats.without_count(context.total)), 0.0)
            }
        };
        let node_ratio = context.total[sum_index] as f64 / stats.weight(context.total) as f64;
        let min_observations = if n_bins > MAX_BINS_OF_FEW { MIN_OBSERVATIONS } else { 0.0 };
        let min_weight = min_observations * context.noise.observation_weight;
        // Integers sort much faster than pairs, so the bin replaces the last byte of the ratio's key.
        let mut keys: Vec<u64> = Vec::with_capacity(n_bins);
        for bin in (0..n_bins).filter(|&bin| view.is_occupied(stats, lane, bin)) {
            let sums = view.bin_sums(stats, lane, bin);
            let weight = stats.weight(&sums) as f64;
            let ratio = if weight < min_weight {
                node_ratio
            } else {
                (sums[sum_index] as f64 + node_ratio * smoothing) / (weight + smoothing)
            };
            keys.push(order_key(ratio) >> u8::BITS << u8::BITS | bin as u64);
        }
        keys.sort_unstable();
        let optimism = Optimism::new(context, keys.len());
        Self { bins: keys.into_iter().map(|key| key as u8).collect(), optimism }
    }

    /// The bins that a cut in the sorted lane sends left.
    pub fn left_bins(&self, position: CutPosition) -> impl Iterator<Item = usize> + Clone {
        self.bins.iter().take(position.last_left).map(|&bin| usize::from(bin))
    }

    /// The split that a cut in the sorted lane stands for.
    pub fn candidate(&self, input: usize, cut: ScoredCut, left: NodeSums) -> SplitCandidate {
        let right: ByteSet = self.bins.iter().skip(cut.position.last_left).copied().collect();
        let seen: ByteSet = self.bins.iter().copied().collect();
        let unseen = ByteSet(seen.0.map(|bits| !bits));
        SplitCandidate {
            score: cut.score,
            input,
            rule: Rule::Groups(Box::new(right)),
            unseen,
            left,
        }
    }
}

/// Copies a block into the first block of `sorted`, and reorders the lanes that have an order.
///
/// Those lanes start at bin 1, because the scan takes bin 0 for missing values, whereas a missing
/// category is sorted like any other. So the copy has `n_bins + 1` bins.
pub fn copy_sorted(
    view: BlockView,
    orders: &[Option<CategoryOrder>],
    n_bins: usize,
    n_planes: usize,
    sorted: &mut Histogram,
) {
    for plane in 0..n_planes {
        let from = view.plane(plane);
        let to = &mut sorted.plane_mut(plane)[0].0[..=n_bins];
        to[..n_bins].copy_from_slice(&from[..n_bins]);
        to[n_bins] = [0; LANES];
        for (lane, order) in (0..LANES).zip(orders) {
            let Some(CategoryOrder { bins, .. }) = order else { continue };
            for cell in to.iter_mut() {
                cell[lane] = 0;
            }
            for (cell, &bin) in to[1..].iter_mut().zip(bins) {
                cell[lane] = from[usize::from(bin)][lane];
            }
        }
    }
}
