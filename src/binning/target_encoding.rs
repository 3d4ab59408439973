//! Many categories as numbers: each one's mean target, without a row ever seeing its own.
//!
//! Rows are dealt at random into folds, and a training row gets the mean over the earlier folds
//! only (after Prokhorenkova and others, 2018). Any other row gets the mean over all of them.

use crate::data::Sample;
use crate::numeric::math::{exponent, power_of_two};
use crate::numeric::rng::RngKey;

const FOLDS: usize = 24;
/// A category's mean starts as if it had this many rows at the overall mean.
const PRIOR_ROWS: f64 = 10.0;

/// A number for each category code, and the numbers that training rows take instead.
pub struct Encoding {
    pub table: Vec<f64>,
    pub in_training: Vec<f64>,
}

/// The columns of targets whose means are worth an input each. None for very many outputs.
pub fn targets(sample: &Sample, n_classes: usize) -> Vec<Vec<f64>> {
    const MOST_OUTPUTS: usize = 10;
    let centred = |values: Vec<f64>| {
        let mean = sample.weights.mean(&values);
        values.iter().map(|value| value - mean).collect()
    };
    let is_class = |class: usize| {
        sample.targets.iter().map(|&target| f64::from(target == class as f64)).collect()
    };
    match n_classes {
        3..=MOST_OUTPUTS => (0..n_classes).map(is_class).map(centred).collect(),
        ..3 if sample.n_targets <= MOST_OUTPUTS => {
            sample.target_columns().map(<[f64]>::to_vec).map(centred).collect()
        }
        _ => Vec::new(),
    }
}

/// The mean of centred `targets` by code. A code without rows gets NaN, and so the heavier child.
pub fn encode(
    codes: &[f64],
    n_codes: usize,
    targets: &[f64],
    sample: &Sample,
    key: RngKey,
) -> Encoding {
    let (weights, allreduce) = (&sample.weights, sample.allreduce());
    // Integer sums, so that the order of the rows cannot matter: of targets, then of weights, for each code.
    let largest = allreduce.max(targets.iter().fold(1e-250, |top, target| target.abs().max(top)));
    let (scale, mut sums) = (power_of_two(40 - exponent(largest)), vec![0i128; 2 * n_codes]);
    let mean = |sums: &[i128], code: usize| {
        sums[2 * code] as f64 / scale / (sums[2 * code + 1] as f64 + PRIOR_ROWS * weights.unit)
    };
    let mut folds = vec![Vec::new(); FOLDS];
    (0..codes.len()).for_each(|row| folds[key.at(sample.ranks.rank(row)).below(FOLDS)].push(row));
    let mut in_training = vec![0.0; codes.len()];
    for fold in folds {
        let earlier = allreduce.sums_borrowed(&sums);
        fold.iter().for_each(|&row| in_training[row] = mean(&earlier, codes[row] as usize));
        for row in fold {
            let (code, count) = (codes[row] as usize, i128::from(weights.count(row)));
            sums[2 * code] += i128::from((targets[row] * scale) as i64) * count;
            sums[2 * code + 1] += count;
        }
    }
    let sums = allreduce.sums(sums);
    let table =
        (0..n_codes).map(|code| if sums[2 * code + 1] > 0 { mean(&sums, code) } else { f64::NAN });
    Encoding { table: table.collect(), in_training }
}
