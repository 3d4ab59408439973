//! One temperature that turns summed votes into honest probabilities.

use crate::data::Sample;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::simd::vectorized;
use crate::parallel;

const RUN: usize = 256;

/// Finds the positive factor on a sample's scores that has the least log loss.
/// Labels are smoothed by one row's worth, so that it stays finite when all rows are right.
pub struct Calibrator<'a> {
    sample: &'a Sample<'a>,
    /// The logarithm of the latest factor times the largest score. It changes little from round to round.
    reach: f64,
}

impl<'a> Calibrator<'a> {
    pub fn new(sample: &'a Sample<'a>) -> Self {
        Self { sample, reach: 1.0 }
    }

    /// The factor for these scores (one output after another), and its loss.
    pub fn fit(&mut self, scores: &[f64]) -> (f64, f64) {
        let largest = self
            .sample
            .allreduce()
            .max(scores.iter().fold(1e-100, |top, score| at_least(score.abs(), top)));
        let (mut low, mut high) = (-5.0, 9.0);
        loop {
            let factor = exp(self.reach) / largest;
            let [loss, slope, curvature] = self.measure(scores, factor);
            // The loss is convex, so Newton's steps need only be kept inside the bracket.
            *(if slope < 0.0 { &mut low } else { &mut high }) = self.reach;
            let step = ln((1.0 - slope / curvature.max(1e-300)).clamp(0.1, 10.0));
            if step.abs() < 1e-2 || high - low < 1e-2 {
                return (factor, loss);
            }
            self.reach = if (low..high).contains(&(self.reach + step)) {
                self.reach + step
            } else {
                (low + high) / 2.0
            };
        }
    }

    /// The mean loss, and its derivatives for a relative change of the factor.
    fn measure(&self, scores: &[f64], factor: f64) -> [f64; 3] {
        let (sample, n_rows) = (self.sample, self.sample.n_local_rows());
        let smoothing = 1.0 / (1.0 + sample.weights.n_effective_rows());
        let sums = parallel::map_if(scores.len() > 4 * RUN, (0..n_rows).step_by(RUN), |start| {
            let rows = start..n_rows.min(start + RUN);
            // A single output is the second of two classes, against a first that stays at zero.
            let implicit = (scores.len() == n_rows).then_some(&[0.0; RUN][..rows.len()]);
            let classes: Vec<&[f64]> = implicit
                .into_iter()
                .chain(scores.chunks(n_rows).map(|scores| &scores[rows.clone()]))
                .collect();
            let terms =
                vectorized!(terms(&classes, &sample.targets[rows.clone()], factor, smoothing));
            terms.map(|mut terms| {
                sample.weights.apply(start, &mut terms[..rows.len()]);
                ExactSum::of(&terms[..rows.len()])
            })
        });
        let sums = sample.allreduce().sums(
            (0..3).map(|part| sums.iter().map(|sums| sums[part]).sum::<ExactSum>()).collect(),
        );
        [0, 1, 2].map(|part| sums[part].value() / sample.weights.total)
    }
}

/// Each row's loss, the score that its probabilities expect less the one observed, and their variance.
#[inline(always)]
fn terms(classes: &[&[f64]], targets: &[f64], factor: f64, smoothing: f64) -> [[f64; RUN]; 3] {
    let (mut tops, mut observed) = ([f64::MIN; RUN], [0.0; RUN]);
    let [mut totals, mut means, mut squares] = [[0.0; RUN]; 3];
    for scores in classes {
        tops.iter_mut().zip(*scores).for_each(|(top, &score)| *top = at_least(score, *top));
    }
    for (class, scores) in classes.iter().enumerate() {
        for row in 0..scores.len().min(targets.len()).min(RUN) {
            let score = factor * (scores[row] - tops[row]);
            let share = f64::from(targets[row] == class as f64) * (1.0 - smoothing)
                + smoothing / classes.len() as f64;
            observed[row] += share * score;
            totals[row] += exp(score);
            means[row] += exp(score) * score;
            squares[row] += exp(score) * score * score;
        }
    }
    for row in 0..RUN {
        let mean = means[row] / totals[row];
        (totals[row], means[row], squares[row]) = (
            ln(totals[row]) - observed[row],
            mean - observed[row],
            squares[row] / totals[row] - mean * mean,
        );
    }
    [totals, means, squares]
}
