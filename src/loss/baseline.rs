//! A numerical search for the best constant scores, for losses that have no formula for them.

use super::Loss;
use crate::data::Sample;
use crate::error::Result;
use crate::model::{Combine, Scores};

/// This ends the search if the gradients never cancel.
const MAX_ITERATIONS: usize = 200;
/// The search has converged when no score moves by more than this share of itself.
const TOLERANCE: f64 = 1e-14;

/// Finds the constants at which the gradients cancel, for outputs that do not depend on each other.
pub fn solve_baseline(loss: &mut dyn Loss, sample: &Sample, start: Vec<f64>) -> Result<Vec<f64>> {
    let n_rows = sample.n_local_rows();
    let mut base = start;
    let mut searches = vec![RootSearch::UNBOUNDED; base.len()];
    for _ in 0..MAX_ITERATIONS {
        let scores = Scores::new(&base, Combine::Sum, n_rows, sample.offset.as_deref());
        loss.evaluate(&scores)?;
        let mut has_converged = true;
        for (output, (score, search)) in base.iter_mut().zip(&mut searches).enumerate() {
            let mut gradients = vec![0.0; n_rows];
            let mut hessians = vec![1.0; n_rows];
            let scores = scores.output(output);
            loss.write_derivatives(output, 0..n_rows, scores, &mut gradients, &mut hessians);
            let gradient = sample.weights.mean(&gradients);
            let hessian = sample.weights.mean(&hessians);
            let next = search.step(*score, gradient, hessian);
            has_converged &= (next - *score).abs() <= TOLERANCE * next.abs();
            *score = next;
        }
        if has_converged {
            break;
        }
    }
    Ok(base)
}

/// Newton's method, with bisection wherever a step would leave the bracket around the root.
#[derive(Clone)]
struct RootSearch {
    low: f64,
    high: f64,
    /// This doubles with each step, so that a flat loss cannot throw the first steps far off.
    max_step: f64,
}

impl RootSearch {
    const UNBOUNDED: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY, max_step: 1.0 };

    /// The next score to try, given the derivatives at this one.
    fn step(&mut self, score: f64, gradient: f64, hessian: f64) -> f64 {
        if gradient == 0.0 {
            return score;
        }
        if gradient > 0.0 {
            self.high = score;
        } else {
            self.low = score;
        }
        let next = score - (gradient / hessian).clamp(-self.max_step, self.max_step);
        self.max_step *= 2.0;
        if (self.low..=self.high).contains(&next) { next } else { (self.low + self.high) / 2.0 }
    }
}
