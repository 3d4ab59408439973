//! From raw scores to predictions.

use crate::numeric::math::{exp, sigmoid};
use serde::{Deserialize, Serialize};

/// How a row's raw scores become its predictions or class probabilities.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    /// The scores are the predictions.
    Identity,
    /// The scores are logarithms.
    Exp,
    /// The scores are quantiles, which sorting keeps from crossing.
    Sorted,
    /// One score, times this scale, is the log odds of the second of two classes.
    Logistic(f64),
    /// The scores, times this scale, are log probabilities up to a constant.
    Softmax(f64),
}

impl Link {
    /// How many predictions this many scores give.
    pub fn width(self, n_scores: usize) -> usize {
        if matches!(self, Self::Logistic(_)) { 2 } else { n_scores }
    }

    /// Turns rows of `n_scores` scores into rows of predictions.
    #[inline(always)]
    pub fn apply(self, n_scores: usize, scores: &[f64], out: &mut [f64]) {
        match self {
            Self::Identity => out.copy_from_slice(scores),
            Self::Exp => out.iter_mut().zip(scores).for_each(|(out, &score)| *out = exp(score)),
            Self::Sorted => {
                out.copy_from_slice(scores);
                out.chunks_exact_mut(n_scores).for_each(|row| row.sort_unstable_by(f64::total_cmp));
            }
            Self::Logistic(scale) => {
                for (out, &score) in out.as_chunks_mut::<2>().0.iter_mut().zip(scores) {
                    let rarer = sigmoid(-(score * scale).abs());
                    *out = if score > 0.0 { [rarer, 1.0 - rarer] } else { [1.0 - rarer, rarer] };
                }
            }
            Self::Softmax(scale) => {
                for (out, row) in out.chunks_exact_mut(n_scores).zip(scores.chunks_exact(n_scores))
                {
                    let top = row.iter().copied().fold(f64::MIN, crate::numeric::math::at_least);
                    out.iter_mut().zip(row).for_each(|(out, score)| *out = (score - top) * scale);
                }
                for out in out.iter_mut() {
                    *out = exp(*out);
                }
                for row in out.chunks_exact_mut(n_scores) {
                    let total: f64 = row.iter().sum();
                    row.iter_mut().for_each(|out| *out /= total);
                }
            }
        }
    }
}
