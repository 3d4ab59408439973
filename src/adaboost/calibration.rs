//! Temperature scaling: one factor that turns a classifier's summed scores into probabilities.
//!
//! It is quick enough to judge validation rows after every round.

use crate::data::Sample;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// Rows are worked on in chunks that stay in the fastest cache.
const CHUNK_ROWS: usize = 256;
/// Threads are not worth waking for this many scores or fewer.
const MAX_SERIAL_SCORES: usize = 4 * CHUNK_ROWS;
/// The range of `log_top_score`: from nearly equal probabilities to certainty.
const SEARCH_RANGE: Range<f64> = -5.0..9.0;
/// The search ends when the logarithm of the factor is known this well, which is to about 1%.
const TOLERANCE: f64 = 1e-2;
/// One Newton step shrinks or grows the factor by no more than these ratios.
const MIN_STEP_RATIO: f64 = 0.1;
const MAX_STEP_RATIO: f64 = 10.0;
/// Floors that keep two divisions finite when all scores are zero.
const MIN_TOP_SCORE: f64 = 1e-100;
const MIN_CURVATURE: f64 = 1e-300;

/// Finds the positive factor on a sample's scores that has the least log loss.
/// Labels are smoothed by one row's worth, so that the factor stays finite when all rows are right.
pub struct Calibrator<'a> {
    sample: &'a Sample<'a>,
    /// The logarithm of the largest score after scaling. It changes little from round to round,
    /// so each search starts where the last one ended.
    log_top_score: f64,
}

impl<'a> Calibrator<'a> {
    pub fn new(sample: &'a Sample<'a>) -> Self {
        Self { sample, log_top_score: 1.0 }
    }

    /// Gives the loss at the best factor for these scores, which lie one output after another.
    pub fn least_loss(&mut self, scores: &[f64]) -> f64 {
        let top_score = scores.iter().fold(MIN_TOP_SCORE, |top, score| at_least(score.abs(), top));
        let top_score = self.sample.allreduce().max(top_score);
        // The loss is convex in the factor, so Newton's method only needs a bracket to stay in.
        let mut bracket = SEARCH_RANGE;
        loop {
            let factor = exp(self.log_top_score) / top_score;
            let [loss, slope, curvature] = self.loss_and_derivatives(scores, factor);
            if slope < 0.0 {
                bracket.start = self.log_top_score;
            } else {
                bracket.end = self.log_top_score;
            }
            let ratio = 1.0 - slope / curvature.max(MIN_CURVATURE);
            let step = ln(ratio.clamp(MIN_STEP_RATIO, MAX_STEP_RATIO));
            if step.abs() < TOLERANCE || bracket.end - bracket.start < TOLERANCE {
                return loss;
            }
            let next = self.log_top_score + step;
            let middle = (bracket.start + bracket.end) / 2.0;
            self.log_top_score = if bracket.contains(&next) { next } else { middle };
        }
    }

    /// The mean loss, and its first and second derivatives for a relative change of the factor.
    fn loss_and_derivatives(&self, scores: &[f64], factor: f64) -> [f64; 3] {
        let sample = self.sample;
        let n_rows = sample.n_local_rows();
        let smoothing = 1.0 / (1.0 + sample.weights.n_effective_rows());
        let chunks = parallel::row_chunks(0..n_rows, CHUNK_ROWS);
        let by_chunk = parallel::map_if(scores.len() > MAX_SERIAL_SCORES, chunks, |rows| {
            // A single output is the score of the second of two classes. The first's is zero.
            let zeros = (scores.len() == n_rows).then_some(&[0.0; CHUNK_ROWS][..rows.len()]);
            let outputs = scores.chunks(n_rows).map(|scores| &scores[rows.clone()]);
            let class_scores: Vec<&[f64]> = zeros.into_iter().chain(outputs).collect();
            let targets = &sample.targets[rows.clone()];
            let terms = vectorized!(row_terms(&class_scores, targets, factor, smoothing));
            terms.map(|mut terms| {
                let terms = &mut terms[..rows.len()];
                sample.weights.apply(rows.start, terms);
                ExactSum::of(terms)
            })
        });
        let local_sum = |part: usize| by_chunk.iter().map(|sums| sums[part]).sum::<ExactSum>();
        let sums = sample.allreduce().sums((0..3).map(local_sum).collect());
        [0, 1, 2].map(|part| sums[part].value() / sample.weights.total)
    }
}

/// Each row's log loss and its two derivatives. The first is the scaled score that the row's
/// probabilities expect, less the one observed. The second is the variance of that score.
#[inline(always)]
fn row_terms(
    class_scores: &[&[f64]],
    targets: &[f64],
    factor: f64,
    smoothing: f64,
) -> [[f64; CHUNK_ROWS]; 3] {
    // Each row's highest score is subtracted from its others, so that `exp` cannot overflow.
    let mut highest = [f64::MIN; CHUNK_ROWS];
    for scores in class_scores {
        for (highest, &score) in highest.iter_mut().zip(*scores) {
            *highest = at_least(score, *highest);
        }
    }

    let mut observed = [0.0; CHUNK_ROWS];
    // The sums over classes of `exp(score)` times 1, times the score, and times its square.
    let mut totals = [0.0; CHUNK_ROWS];
    let mut firsts = [0.0; CHUNK_ROWS];
    let mut seconds = [0.0; CHUNK_ROWS];
    for (class, scores) in class_scores.iter().enumerate() {
        for row in 0..scores.len().min(targets.len()).min(CHUNK_ROWS) {
            let score = factor * (scores[row] - highest[row]);
            let label = f64::from(targets[row] == class as f64) * (1.0 - smoothing)
                + smoothing / class_scores.len() as f64;
            let odds = exp(score);
            observed[row] += label * score;
            totals[row] += odds;
            firsts[row] += odds * score;
            seconds[row] += odds * score * score;
        }
    }

    // The three results overwrite the three sums.
    for row in 0..CHUNK_ROWS {
        let total = totals[row];
        let expected = firsts[row] / total;
        totals[row] = ln(total) - observed[row];
        firsts[row] = expected - observed[row];
        seconds[row] = seconds[row] / total - expected * expected;
    }
    [totals, firsts, seconds]
}
