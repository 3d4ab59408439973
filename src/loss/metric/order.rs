//! The metrics that depend only on the order of the scores.

use crate::data::Sample;
use crate::loss::RiskSets;
use crate::memory;
use crate::numeric::math::order_key;
use crate::parallel;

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
    let key = |row: usize| order_key(-scores[row]);
    let runs = parallel::sorted_runs(scores.len(), key, |row| signed_weight(row).to_bits());
    for tied in runs.iter().flat_map(|run| run.chunk_by(|a, b| a.0 == b.0)) {
        let mut class_weights = [0.0; 2];
        for weight in tied.iter().map(|&(_, bits)| f64::from_bits(bits)) {
            class_weights[usize::from(weight.is_sign_positive())] += weight.abs();
        }
        visit(class_weights);
    }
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
    let runs = parallel::sorted_runs(scores.len(), |row| order_key(scores[row]), |row| row as u64);
    let mut seen = FenwickTree(memory::zeroed(2 * risk_sets.times.len()));
    let mut twice_concordant = 0.0;
    for tied in runs.iter().flat_map(|run| run.chunk_by(|a, b| a.0 == b.0)) {
        parallel::check_interrupt();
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
