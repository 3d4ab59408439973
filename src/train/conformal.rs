//! Conformalized quantile regression (Romano, Patterson and Candès, 2019).
//!
//! Trees fit their training rows too closely, so fewer new rows lie between two predicted quantiles
//! than should. Each quantile is therefore shifted until the right share of held-out rows is below it.

use super::scored::ScoredRows;
use crate::loss::{WeightedValues, weighted_quantiles};
use crate::memory;
use crate::model::{Ensemble, Link};
use crate::params::Params;

/// Several quantiles are sorted after their shifts, so one's shift can move another's prediction.
/// They settle within this many passes.
const SORTED_PASSES: usize = 3;

/// Adds each output's shift to its base score. `folds` has the held-out rows of each fold.
pub fn shift_quantiles(ensemble: &mut Ensemble, params: &Params, folds: &[ScoredRows]) {
    let n_rows: usize = folds.iter().map(|fold| fold.rows.n_global_rows()).sum();
    let n_passes = if ensemble.link == Link::Sorted { SORTED_PASSES } else { 1 };
    let mut shifts = vec![0.0; ensemble.n_outputs()];
    for _ in 0..n_passes {
        let predictions: Vec<_> =
            folds.iter().map(|fold| shifted_predictions(fold, &shifts, &ensemble.link)).collect();
        let quantiles = params.quantile.as_slice().iter().cycle();
        for (output, (shift, &quantile)) in shifts.iter_mut().zip(quantiles).enumerate() {
            let residuals = residuals(folds, &predictions, output);
            // A new row is one more among the held-out ones, and may lie beyond all of them.
            let level = (quantile + (2.0 * quantile - 1.0) / n_rows as f64).clamp(0.0, 1.0);
            *shift += weighted_quantiles(&mut [residuals], level, folds[0].rows.allreduce())[0];
        }
    }
    ensemble.base.iter_mut().zip(shifts).for_each(|(base, shift)| *base += shift);
}

/// Row after row.
fn shifted_predictions(fold: &ScoredRows, shifts: &[f64], link: &Link) -> Vec<f64> {
    let mut scores = fold.scores.zeros_like();
    for (output, (shifted, shift)) in scores.outputs_mut().zip(shifts).enumerate() {
        let pairs = shifted.iter_mut().zip(fold.scores.output(output));
        pairs.for_each(|(shifted, score)| *shifted = score + shift);
    }
    scores.predictions(link)
}

/// One output's residuals in all folds, with their weights in a common unit.
fn residuals(folds: &[ScoredRows], predictions: &[Vec<f64>], output: usize) -> WeightedValues {
    let unit = folds.iter().map(|fold| fold.rows.weights.unit).fold(0.0, f64::max);
    let mut residuals = Vec::new();
    for (ScoredRows { rows, scores }, predictions) in folds.iter().zip(predictions) {
        memory::reserve(&mut residuals, rows.n_local_rows());
        residuals.extend(rows.target(output).iter().enumerate().map(|(row, target)| {
            let residual = target - predictions[row * scores.n_outputs() + output];
            (residual, rows.weights.fixed_point_in(unit, row))
        }));
    }
    residuals
}
