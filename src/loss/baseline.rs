//! Numerical searches for the best constant scores, for losses that have no formula for them.

use super::Loss;
use crate::data::Sample;
use crate::error::Result;
use crate::memory;
use crate::model::{Combine, Scores};

/// This ends Newton's method if the gradients never cancel.
const MAX_NEWTON_STEPS: usize = 200;
/// A search has converged when a score moves by no more than this share of itself, or when no more
/// than this share of the gradients is left after they cancel.
const TOLERANCE: f64 = 1e-14;
/// Up to this length, steps double. A score may be a logarithm, which must not overshoot by much.
const MAX_DOUBLED_STEP: f64 = 1024.0;
/// No logarithm is larger than that, so longer steps can grow by this factor.
const FAST_GROWTH: f64 = 256.0;
/// If steps get this long, the gradients cancel nowhere.
const MAX_STEP: f64 = 1e200;
/// A bracket is closed when its ends are this many floats apart.
const CLOSED_WIDTH: u64 = 16;

/// Finds the constants at which the gradients cancel, for a smooth loss with its true hessians, and
/// outputs that do not depend on each other.
pub fn solve_baseline(loss: &mut dyn Loss, sample: &Sample, start: Vec<f64>) -> Result<Vec<f64>> {
    let mut base = start;
    let mut searches = vec![NewtonSearch::UNBOUNDED; base.len()];
    for _ in 0..MAX_NEWTON_STEPS {
        let means = mean_derivatives(loss, sample, &base)?;
        let mut has_converged = true;
        for ((score, search), mean) in base.iter_mut().zip(&mut searches).zip(means) {
            let next = search.step(*score, mean.gradient, mean.hessian);
            has_converged &= (next - *score).abs() <= TOLERANCE * next.abs();
            *score = next;
        }
        if has_converged {
            break;
        }
    }
    Ok(base)
}

/// Finds the constants at which the gradients change sign, for a loss of which nothing is known.
/// Its gradients may jump, and its hessians may be made up, so those are not used.
///
/// The search starts from zero, since the loss may take its scores for logarithms. A loss that
/// ignores far targets can be flat there, and then it starts from the `usual` constants.
pub fn bracket_baseline(loss: &mut dyn Loss, sample: &Sample, usual: &[f64]) -> Result<Vec<f64>> {
    let at_zero = mean_derivatives(loss, sample, &vec![0.0; usual.len()])?;
    let start = |(mean, &usual): (&MeanDerivatives, &f64)| {
        if mean.absolute_gradient == 0.0 { usual } else { 0.0 }
    };
    let mut base: Vec<f64> = at_zero.iter().zip(usual).map(start).collect();
    // One output's best constant may depend on another's, as a spread does on a mean.
    let n_passes = base.len().min(2);
    for _ in 0..n_passes {
        let mut searches: Vec<_> = base.iter().map(|&start| BracketSearch::new(start)).collect();
        while searches.iter().any(|search| !search.is_done) {
            let means = mean_derivatives(loss, sample, &base)?;
            for ((score, search), mean) in base.iter_mut().zip(&mut searches).zip(means) {
                *score = search.step(*score, mean);
            }
        }
    }
    Ok(base)
}

/// The weighted means of one output's derivatives.
struct MeanDerivatives {
    gradient: f64,
    absolute_gradient: f64,
    hessian: f64,
}

fn mean_derivatives(
    loss: &mut dyn Loss,
    sample: &Sample,
    base: &[f64],
) -> Result<Vec<MeanDerivatives>> {
    let scores = Scores::new(base, Combine::Sum, sample.n_local_rows(), sample.offset.as_deref());
    loss.evaluate(&scores)?;
    let of_output = |output: usize| {
        let [gradients, hessians] = loss.derivatives(output, scores.output(output));
        let absolute: Vec<f64> = memory::collect(gradients.iter().map(|gradient| gradient.abs()));
        MeanDerivatives {
            gradient: sample.weights.mean(&gradients),
            absolute_gradient: sample.weights.mean(&absolute),
            hessian: sample.weights.mean(&hessians),
        }
    };
    Ok((0..base.len()).map(of_output).collect())
}

/// Walks downhill in growing steps until the gradient changes sign. It then narrows the bracket by
/// interpolation, which is fast on a smooth loss, in turns with bisection, which works on any.
struct BracketSearch {
    start: f64,
    /// The score and the gradient at each end of the bracket, once they are known.
    low: Option<(f64, f64)>,
    high: Option<(f64, f64)>,
    step: f64,
    has_just_interpolated: bool,
    is_done: bool,
}

impl BracketSearch {
    fn new(start: f64) -> Self {
        Self {
            start,
            low: None,
            high: None,
            step: 1.0,
            has_just_interpolated: false,
            is_done: false,
        }
    }

    /// The next score to try, given the derivatives at this one.
    fn step(&mut self, score: f64, mean: MeanDerivatives) -> f64 {
        self.is_done |= mean.gradient.abs() <= TOLERANCE * mean.absolute_gradient;
        if self.is_done {
            return score;
        }
        let end = if mean.gradient > 0.0 { &mut self.high } else { &mut self.low };
        *end = Some((score, mean.gradient));
        match (self.low, self.high) {
            (Some(low), Some(high)) => self.narrow(low, high),
            _ => self.walk(score, -mean.gradient.signum()),
        }
    }

    fn walk(&mut self, score: f64, direction: f64) -> f64 {
        let next = score + direction * self.step;
        self.step *= if self.step < MAX_DOUBLED_STEP { 2.0 } else { FAST_GROWTH };
        self.is_done = self.step > MAX_STEP;
        if self.is_done { self.start } else { next }
    }

    fn narrow(&mut self, (low, at_low): (f64, f64), (high, at_high): (f64, f64)) -> f64 {
        if float_rank(low).abs_diff(float_rank(high)) <= CLOSED_WIDTH {
            self.is_done = true;
            // Gradients often jump at exactly zero, and this gives that value.
            return if low.abs() < high.abs() { low } else { high };
        }
        let interpolated = low + (high - low) * (at_low / (at_low - at_high));
        let is_inside = low < interpolated && interpolated < high;
        self.has_just_interpolated = is_inside && !self.has_just_interpolated;
        if self.has_just_interpolated {
            return interpolated;
        }
        // Halving the number of floats in the bracket closes it in 64 steps at any scale.
        let middle = float_rank(low).midpoint(float_rank(high));
        f64::from_bits(middle.unsigned_abs()).copysign(middle as f64)
    }
}

/// A float's position among all floats, counted from zero.
fn float_rank(value: f64) -> i64 {
    let rank = value.abs().to_bits() as i64;
    if value < 0.0 { -rank } else { rank }
}

/// Newton's method, with bisection wherever a step would leave the bracket around the root.
#[derive(Clone)]
struct NewtonSearch {
    low: f64,
    high: f64,
    /// This doubles with each step, so that a flat loss cannot throw the first steps far off.
    max_step: f64,
}

impl NewtonSearch {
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
