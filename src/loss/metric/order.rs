//! The metrics that depend only on the order of the scores.

use crate::data::Sample;
use crate::loss::RiskSets;
use crate::memory;
use crate::numeric::math::{at_least, order_key};
use crate::parallel;

/// The counts of more buckets than this would not stay in the cache.
const MAX_BUCKETS: usize = 1 << 17;
/// A bucket of more rows than this is sorted on its own.
const MAX_INSERTION_SORT: usize = 24;

/// The area under the ROC curve. A tie between a positive and a negative row counts half.
pub fn roc_auc(sample: &Sample, scores: &[f64]) -> f64 {
    let mut area = 0.0;
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for_each_threshold(sample, scores, |[new_negatives, new_positives]| {
        negatives += new_negatives;
        positives += new_positives;
        area += new_negatives * (positives - new_positives / 2.0);
    });
    area / positives / negatives
}

/// The precision at each threshold, weighted by the recall that the threshold adds.
pub fn average_precision(sample: &Sample, scores: &[f64]) -> f64 {
    let mut area = 0.0;
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for_each_threshold(sample, scores, |[new_negatives, new_positives]| {
        negatives += new_negatives;
        positives += new_positives;
        area += new_positives * positives / (positives + negatives);
    });
    area / positives
}

/// Visits each distinct score from the highest down, with the weights of both classes at it.
fn for_each_threshold(sample: &Sample, scores: &[f64], mut visit: impl FnMut([f64; 2])) {
    // The sign of a row's weight tells its class, so that the visits read memory in order.
    let signed_weight = |row: usize| sample.weights.get(row).copysign(sample.targets[row] - 0.5);
    let sorted = sorted_by_score(scores, |row| signed_weight(row).to_bits());
    for tied in sorted.chunk_by(|a, b| a.0 == b.0).rev() {
        let mut class_weights = [0.0; 2];
        for weight in tied.iter().map(|&(_, bits)| f64::from_bits(bits)) {
            class_weights[usize::from(weight.is_sign_positive())] += weight.abs();
        }
        visit(class_weights);
    }
}

/// Each row's order key and value, in ascending order. Scores are spread evenly enough for a bucket
/// sort: with a bucket for each row, few rows share one, and little is left to compare.
fn sorted_by_score(scores: &[f64], value: impl Fn(usize) -> u64) -> Vec<(u64, u64)> {
    let highest = scores.iter().copied().fold(f64::MIN, at_least);
    let lowest = -scores.iter().fold(f64::MIN, |most, score| at_least(-score, most));
    let n_buckets = scores.len().clamp(1, MAX_BUCKETS);
    let scale = n_buckets as f64 / (highest - lowest);
    let bucket_of = |score: f64| (((score - lowest) * scale) as u32 as usize).min(n_buckets - 1);

    let mut ends: Vec<u32> = memory::zeroed(n_buckets);
    scores.iter().for_each(|&score| ends[bucket_of(score)] += 1);
    let mut n_earlier = 0;
    for end in &mut ends {
        n_earlier += std::mem::replace(end, n_earlier);
    }
    let mut pairs = memory::filled((0, 0), scores.len());
    for (row, &score) in scores.iter().enumerate() {
        let end = &mut ends[bucket_of(score)];
        pairs[*end as usize] = (order_key(score), value(row));
        *end += 1;
    }

    let mut start = 0;
    for end in ends.into_iter().map(|end| end as usize) {
        if end - start > MAX_INSERTION_SORT {
            parallel::sort_unstable_by_key(&mut pairs[start..end], |&(key, _)| key);
        }
        start = end;
    }
    // One insertion sort finishes all the small buckets, since no row moves past its own.
    for next in 1..pairs.len() {
        let pair = pairs[next];
        let mut at = next;
        while at > 0 && pairs[at - 1].0 > pair.0 {
            pairs[at] = pairs[at - 1];
            at -= 1;
        }
        pairs[at] = pair;
    }
    pairs
}

/// Harrell's concordance index: of the pairs in which one row is known to have had its event first,
/// the share in which that row has the higher score. A tie in the scores counts half, and a pair
/// counts by the product of its weights. It is NaN if there is no such pair.
pub fn concordance(sample: &Sample, risk_sets: &RiskSets, events: &[bool], scores: &[f64]) -> f64 {
    // A row that is censored at the time of another's event has outlived it.
    let place = |row: usize| 2 * risk_sets.positions[row] as usize + usize::from(!events[row]);
    let outliving = |tree: &FenwickTree, row: usize| {
        if events[row] { sample.weights.get(row) * tree.sum_above(place(row)) } else { 0.0 }
    };
    let mut seen = FenwickTree(memory::zeroed(2 * risk_sets.times.len()));
    let mut twice_concordant = 0.0;
    for tied in sorted_by_score(scores, |row| row as u64).chunk_by(|a, b| a.0 == b.0) {
        let rows = tied.iter().map(|&(_, row)| row as usize);
        twice_concordant += rows.clone().map(|row| outliving(&seen, row)).sum::<f64>();
        rows.clone().for_each(|row| seen.add(place(row), sample.weights.get(row)));
        twice_concordant += rows.map(|row| outliving(&seen, row)).sum::<f64>();
    }
    let comparable: f64 = (0..scores.len()).map(|row| outliving(&seen, row)).sum();
    twice_concordant / 2.0 / comparable
}

/// Weights by position, which are added and summed in logarithmic time. Item `i` holds the sum of
/// as many positions from `i` on as the lowest set bit of `i` says.
struct FenwickTree(Vec<f64>);

impl FenwickTree {
    fn add(&mut self, mut position: usize, weight: f64) {
        while position > 0 {
            self.0[position] += weight;
            position -= position.isolate_lowest_one();
        }
    }

    fn sum_above(&self, position: usize) -> f64 {
        let items =
            std::iter::successors(Some(position + 1), |at| Some(at + at.isolate_lowest_one()));
        items.map_while(|at| self.0.get(at)).sum()
    }
}
