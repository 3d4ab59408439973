//! The inverse link functions, which turn raw scores into predictions.

use crate::numeric::math::{at_least, exp, sigmoid};

/// How a row's raw scores become its predictions or class probabilities.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    /// The scores are the predictions.
    Identity,
    /// The scores are logarithms.
    Exp,
    /// The scores are quantiles, which are sorted so that they never cross.
    Sorted,
    /// One score, times this scale, is the log odds of the second of two classes.
    Logistic(f64),
    /// The scores, times this scale, are log probabilities up to a constant.
    Softmax(f64),
}

impl Link {
    /// How many predictions a row with `n_scores` raw scores gets.
    pub fn width(self, n_scores: usize) -> usize {
        if matches!(self, Self::Logistic(_)) { 2 } else { n_scores }
    }

    /// Turns rows of `n_scores` scores into rows of predictions.
    #[inline(always)]
    pub fn apply(self, n_scores: usize, scores: &[f64], out: &mut [f64]) {
        match self {
            Self::Identity => out.copy_from_slice(scores),
            Self::Exp => {
                for (out, &score) in out.iter_mut().zip(scores) {
                    *out = exp(score);
                }
            }
            Self::Sorted => {
                out.copy_from_slice(scores);
                for row in out.chunks_exact_mut(n_scores) {
                    row.sort_unstable_by(f64::total_cmp);
                }
            }
            Self::Logistic(scale) => logistic(scale, scores, out),
            Self::Softmax(scale) => softmax(scale, n_scores, scores, out),
        }
    }
}

#[inline(always)]
fn logistic(scale: f64, scores: &[f64], out: &mut [f64]) {
    let (pairs, _) = out.as_chunks_mut::<2>();
    for (pair, &score) in pairs.iter_mut().zip(scores) {
        // The smaller probability is computed directly, since 1 - p would round it to zero.
        let smaller = sigmoid(-(score * scale).abs());
        *pair = if score > 0.0 { [smaller, 1.0 - smaller] } else { [1.0 - smaller, smaller] };
    }
}

#[inline(always)]
fn softmax(scale: f64, n_scores: usize, scores: &[f64], out: &mut [f64]) {
    // Subtracting each row's highest score keeps the exponentials from overflowing.
    for (out, row) in out.chunks_exact_mut(n_scores).zip(scores.chunks_exact(n_scores)) {
        let highest = row.iter().copied().fold(f64::MIN, at_least);
        for (out, score) in out.iter_mut().zip(row) {
            *out = (score - highest) * scale;
        }
    }
    // One loop over all rows vectorizes, however few classes there are.
    for value in out.iter_mut() {
        *value = exp(*value);
    }
    for row in out.chunks_exact_mut(n_scores) {
        let total: f64 = row.iter().sum();
        for value in row {
            *value /= total;
        }
    }
}
