//! The last step of a prediction: from raw scores to the output that the caller asked for.

use crate::memory;
use crate::model::{Ensemble, weighted_median};
use crate::numeric::math::argmax;
use crate::numeric::simd::vectorized;

/// What to compute for each row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    /// The scores before the link.
    Raw,
    /// scikit-learn's `decision_function`.
    Decision,
    /// A regressor's or ranker's predictions, or a classifier's probabilities.
    Value,
    /// The position of the most probable class. A multilabel classifier gives 0 or 1 for each label.
    Class,
}

impl Output {
    /// How many of its numbers each row gets from an ensemble.
    pub(crate) fn width(self, ensemble: &Ensemble) -> usize {
        match self {
            Self::Raw | Self::Decision => ensemble.n_outputs(),
            Self::Value => ensemble.link.width(ensemble.n_outputs()),
            Self::Class if ensemble.is_multilabel() => ensemble.n_outputs(),
            Self::Class => 1,
        }
    }
}

/// Turns raw scores into an output. All slices go row after row. `decision_scale` gives the
/// [`Ensemble::decision_scale`] of the rounds that the scores are from.
pub fn write_output(
    ensemble: &Ensemble,
    output: Output,
    decision_scale: impl FnOnce() -> (f64, f64),
    offset: Option<&[f64]>,
    scores: &mut [f64],
    results: &mut [f64],
) {
    let link = &ensemble.link;
    let n_outputs = ensemble.n_outputs();
    if let Some(offset) = offset {
        add_offset(scores, offset);
    }
    match output {
        Output::Raw => results.copy_from_slice(scores),
        Output::Decision => {
            let (factor, addend) = decision_scale();
            for (result, score) in results.iter_mut().zip(scores) {
                *result = *score * factor + addend;
            }
        }
        Output::Value => vectorized!(link.apply(n_outputs, scores, results)),
        Output::Class if ensemble.is_multilabel() => {
            vectorized!(link.apply(n_outputs, scores, results));
            results.iter_mut().for_each(|result| *result = f64::from(*result > 0.5));
        }
        Output::Class => {
            // The class comes from the probabilities, so that they agree where rounding makes a
            // tie.
            let n_classes = link.width(n_outputs);
            let mut probabilities = memory::zeroed(results.len() * n_classes);
            vectorized!(link.apply(n_outputs, scores, &mut probabilities));
            for (class, row) in results.iter_mut().zip(probabilities.chunks(n_classes)) {
                *class = argmax(row) as f64;
            }
        }
    }
}

/// Adds an offset that has one value for each score, or one for all the scores of each row.
fn add_offset(scores: &mut [f64], offset: &[f64]) {
    let scores_per_value = scores.len() / offset.len();
    for (scores, offset) in scores.chunks_mut(scores_per_value).zip(offset) {
        scores.iter_mut().for_each(|score| *score += offset);
    }
}

/// Takes rows with one value for each tree, and returns each row's weighted median.
/// The medians overwrite the start of `tree_values`.
pub fn take_weighted_medians<'a>(tree_values: &'a mut [f64], weights: &[f64]) -> &'a mut [f64] {
    let n_trees = weights.len();
    let n_rows = tree_values.len() / n_trees;
    let total_weight = weights.iter().sum();
    let mut weighted_values = Vec::new();
    for row in 0..n_rows {
        let values = &tree_values[row * n_trees..][..n_trees];
        weighted_values.clear();
        weighted_values.extend(values.iter().copied().zip(weights.iter().copied()));
        weighted_values.sort_by(|a, b| a.0.total_cmp(&b.0));
        tree_values[row] = weighted_median(weighted_values.iter().copied(), total_weight);
    }
    &mut tree_values[..n_rows]
}
