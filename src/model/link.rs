//! The inverse link functions, which turn raw scores into predictions.

use crate::numeric::math::{argmax, at_least, exp, sigmoid};

/// A raised class gets this much more, so that rounding cannot turn the smallest lead into a tie.
const TIE_BREAKER: f64 = 1e-12;

/// How a row's raw scores become its predictions or class probabilities.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    /// The scores are the predictions or, in a converted forest, the class probabilities.
    Identity,
    /// The scores are logarithms.
    Exp,
    /// The scores are quantiles, which are sorted so that they never cross.
    Sorted,
    /// Each score is the log odds of a share, or of one of several labels.
    Sigmoid,
    /// One score, times this scale, is the log odds of the second of two classes.
    Logistic(f64),
    /// The scores, times this scale, are log probabilities up to a constant.
    Softmax(f64),
    /// Like the two above, but each class adds an intercept to its scaled score. The class with the
    /// highest score stays the most probable: if need be, it is raised just above the others.
    Calibrated {
        /// The factor on the scores.
        scale: f64,
        /// One for each class.
        intercepts: Vec<f64>,
    },
    /// Each score, times this scale, is the log odds of its class against all others. The
    /// probabilities need not add up to 1. Only converted models have it.
    OneVsRest(f64),
}

impl Link {
    /// In [`Link::Calibrated`], the class with the highest score keeps at least this share of its
    /// scaled lead over each other class. So probabilities still tell rows apart where it is raised.
    pub const MIN_LEAD_SHARE: f64 = 0.01;

    /// How many predictions a row with `n_scores` raw scores gets.
    pub fn width(&self, n_scores: usize) -> usize {
        match self {
            Self::Logistic(_) => 2,
            Self::Calibrated { intercepts, .. } => intercepts.len(),
            _ => n_scores,
        }
    }

    /// Turns rows of `n_scores` scores into rows of predictions.
    #[inline(always)]
    pub fn apply(&self, n_scores: usize, scores: &[f64], out: &mut [f64]) {
        match *self {
            Self::Identity => out.copy_from_slice(scores),
            Self::Exp => {
                for (out, &score) in out.iter_mut().zip(scores) {
                    *out = exp(score);
                }
            }
            Self::Sigmoid => sigmoids(1.0, scores, out),
            Self::OneVsRest(scale) => sigmoids(scale, scores, out),
            Self::Sorted => {
                out.copy_from_slice(scores);
                for row in out.chunks_exact_mut(n_scores) {
                    row.sort_unstable_by(f64::total_cmp);
                }
            }
            Self::Logistic(scale) => logistic(scale, scores, out),
            Self::Softmax(scale) => softmax(scale, n_scores, scores, out),
            Self::Calibrated { scale, ref intercepts } if n_scores == 1 => {
                calibrated_logistic(scale, intercepts[1] - intercepts[0], scores, out);
            }
            Self::Calibrated { scale, ref intercepts } => {
                calibrated_softmax(scale, intercepts, scores, out);
            }
        }
    }
}

#[inline(always)]
fn sigmoids(scale: f64, scores: &[f64], out: &mut [f64]) {
    for (out, &score) in out.iter_mut().zip(scores) {
        *out = sigmoid(score * scale);
    }
}

#[inline(always)]
fn logistic(scale: f64, scores: &[f64], out: &mut [f64]) {
    let (pairs, _) = out.as_chunks_mut::<2>();
    for (pair, &score) in pairs.iter_mut().zip(scores) {
        *pair = probability_pair(score * scale);
    }
}

#[inline(always)]
fn calibrated_logistic(scale: f64, intercept: f64, scores: &[f64], out: &mut [f64]) {
    let (pairs, _) = out.as_chunks_mut::<2>();
    for (pair, &score) in pairs.iter_mut().zip(scores) {
        let log_odds = score * scale + intercept;
        let limit = score * scale * Link::MIN_LEAD_SHARE;
        let raised = at_least(log_odds, limit + TIE_BREAKER);
        let lowered = -at_least(-log_odds, -limit);
        *pair = probability_pair(if score > 0.0 { raised } else { lowered });
    }
}

/// The probabilities of two classes, from the log odds of the second.
#[inline(always)]
fn probability_pair(log_odds: f64) -> [f64; 2] {
    // The smaller probability is computed directly, since 1 - p would round it to zero.
    let smaller = sigmoid(-log_odds.abs());
    if log_odds > 0.0 { [smaller, 1.0 - smaller] } else { [1.0 - smaller, smaller] }
}

#[inline(always)]
fn calibrated_softmax(scale: f64, intercepts: &[f64], scores: &[f64], out: &mut [f64]) {
    let n_classes = intercepts.len();
    for (logits, row) in out.chunks_exact_mut(n_classes).zip(scores.chunks_exact(n_classes)) {
        let leader = argmax(row);
        let mut highest = f64::MIN;
        for ((logit, score), intercept) in logits.iter_mut().zip(row).zip(intercepts) {
            let lead = (row[leader] - score) * scale;
            *logit = intercept - lead;
            highest = at_least(intercept - lead * (1.0 - Link::MIN_LEAD_SHARE), highest);
        }
        highest += TIE_BREAKER;
        logits[leader] = highest;
        logits.iter_mut().for_each(|logit| *logit -= highest);
    }
    normalize_exponentials(n_classes, out);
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
    normalize_exponentials(n_scores, out);
}

/// Turns rows of logits, of which none is positive, into probabilities.
#[inline(always)]
fn normalize_exponentials(n_classes: usize, out: &mut [f64]) {
    // One loop over all rows vectorizes, however few classes there are.
    for value in out.iter_mut() {
        *value = exp(*value);
    }
    for row in out.chunks_exact_mut(n_classes) {
        let total: f64 = row.iter().sum();
        for value in row {
            *value /= total;
        }
    }
}
