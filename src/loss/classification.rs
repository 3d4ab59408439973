//! Losses for classes: log loss and exponential loss for two, and softmax cross-entropy for more.
//!
//! A target is the number of a class, counted from 0.

use super::Loss;
use super::pointwise::{MIN_PROBABILITY, PointwiseFormula};
use crate::data::Sample;
use crate::error::Result;
use crate::memory;
use crate::model::{Combine, Link, Scores};
use crate::numeric::math::{at_least, exp, ln, write_exps};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// Rows are worked on in chunks that stay in the fastest cache.
const CHUNK_ROWS: usize = 256;
/// The steps of iterative scaling that find the softmax baseline under an offset.
const SCALING_STEPS: usize = 30;

/// The textbook's `-y`: 1 for the first class and -1 for the second. A score times this is the
/// negated margin, which is positive if the row is misclassified.
#[inline(always)]
fn minus_y(target: f64) -> f64 {
    1.0 - 2.0 * target
}

/// The log loss of two classes. The score is the log odds of the second.
#[derive(Clone, Copy)]
pub struct Logistic;

impl PointwiseFormula for Logistic {
    const LINK: Link = Link::Logistic(1.0);
    const REPORTED_SCALE: f64 = 1.0;

    #[inline(always)]
    fn exponent(self, target: f64, score: f64) -> f64 {
        -(score * minus_y(target))
    }

    /// The probability of the wrong class. Unlike that of the right one, it stays precise when
    /// the model is confident.
    #[inline(always)]
    fn common_term(self, _: f64, odds_of_right: f64) -> f64 {
        1.0 / (1.0 + odds_of_right)
    }

    /// This is `-ln(1 - p_wrong)`, in a form that takes the logarithm of the larger probability.
    #[inline(always)]
    fn value(self, target: f64, score: f64, p_wrong: f64) -> f64 {
        at_least(score * minus_y(target), 0.0) - ln(at_least(p_wrong, 1.0 - p_wrong))
    }

    #[inline(always)]
    fn derivatives(self, target: f64, _: f64, p_wrong: f64) -> (f64, f64) {
        (p_wrong * minus_y(target), p_wrong * (1.0 - p_wrong))
    }
}

/// The log loss of a target anywhere from 0 to 1: a share, or one of several labels.
#[derive(Clone, Copy)]
pub struct CrossEntropy;

impl PointwiseFormula for CrossEntropy {
    const LINK: Link = Link::Sigmoid;
    const REPORTED_SCALE: f64 = 1.0;
    const DOMAIN: &str = "a regressor's log_loss needs y from 0 to 1";

    fn admits(target: f64) -> bool {
        (0.0..=1.0).contains(&target)
    }

    #[inline(always)]
    fn exponent(self, _: f64, score: f64) -> f64 {
        -score.abs()
    }

    /// The smaller of the prediction and 1 minus it, which stays precise at both ends.
    #[inline(always)]
    fn common_term(self, _: f64, odds: f64) -> f64 {
        odds / (1.0 + odds)
    }

    #[inline(always)]
    fn value(self, target: f64, score: f64, smaller: f64) -> f64 {
        at_least(score, 0.0) - target * score - ln(1.0 - smaller)
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64, smaller: f64) -> (f64, f64) {
        let gradient = if score > 0.0 { 1.0 - target - smaller } else { smaller - target };
        (gradient, smaller * (1.0 - smaller))
    }
}

/// AdaBoost's loss `exp(-y score)`, for two classes. The score is half of the log odds.
#[derive(Clone, Copy)]
pub struct Exponential;

impl PointwiseFormula for Exponential {
    const LINK: Link = Link::Logistic(2.0);
    const REPORTED_SCALE: f64 = 1.0;

    #[inline(always)]
    fn exponent(self, target: f64, score: f64) -> f64 {
        score * minus_y(target)
    }

    #[inline(always)]
    fn value(self, _: f64, _: f64, loss: f64) -> f64 {
        loss
    }

    #[inline(always)]
    fn derivatives(self, target: f64, _: f64, loss: f64) -> (f64, f64) {
        (loss * minus_y(target), loss)
    }
}

/// The log loss of any number of classes, with an output for each.
pub struct Softmax<'a> {
    sample: &'a Sample<'a>,
    n_classes: usize,
    /// Each row's `ln(sum of exp(score))`. With it, one class's derivatives need no other's scores.
    log_sum_exps: Vec<f64>,
}

impl<'a> Softmax<'a> {
    pub fn new(sample: &'a Sample<'a>, n_classes: usize) -> Self {
        Self { sample, n_classes, log_sum_exps: memory::zeroed(sample.n_local_rows()) }
    }

    fn update_log_sum_exps(&mut self, scores: &Scores) {
        let n_classes = self.n_classes;
        parallel::map(self.log_sum_exps.chunks_mut(CHUNK_ROWS).enumerate(), |(chunk, results)| {
            let scores_of = |class: usize| &scores.output(class)[chunk * CHUNK_ROWS..];
            let [mut sums, mut exps, mut scratch] = [[0.0; CHUNK_ROWS]; 3];
            let exps = &mut exps[..results.len()];
            // Each result starts as the row's highest score, which is subtracted from the others
            // so that `exp` cannot overflow.
            results.fill(f64::MIN);
            vectorized!({
                for class in 0..n_classes {
                    for (highest, &score) in results.iter_mut().zip(scores_of(class)) {
                        *highest = at_least(score, *highest);
                    }
                }
                for class in 0..n_classes {
                    let rows = results.iter().zip(scores_of(class));
                    write_exps(rows.map(|(highest, score)| score - highest), exps, &mut scratch);
                    sums.iter_mut().zip(&*exps).for_each(|(sum, exp)| *sum += exp);
                }
                for (result, sum) in results.iter_mut().zip(&sums) {
                    *result += ln(*sum);
                }
            });
        });
    }

    /// The mean probability of a class, given its latest scores.
    fn mean_probability(&self, scores: &[f64]) -> f64 {
        let rows = scores.iter().zip(&self.log_sum_exps);
        let probabilities: Vec<f64> =
            memory::collect(rows.map(|(score, log_sum)| exp(score - log_sum)));
        self.sample.weights.mean(&probabilities)
    }
}

impl Loss for Softmax<'_> {
    fn link(&self) -> Link {
        Link::Softmax(1.0)
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let sample = self.sample;
        let log_shares: Vec<f64> =
            sample.class_shares(self.n_classes).into_iter().map(ln).collect();
        let mut base = log_shares.clone();
        let Some(offset) = sample.offset.as_deref() else { return Ok(base) };
        // Iterative scaling brings each class's mean probability to its share of the weight.
        for _ in 0..SCALING_STEPS {
            let scores = Scores::new(&base, Combine::Sum, sample.n_local_rows(), Some(offset));
            self.update_log_sum_exps(&scores);
            for (class, score) in base.iter_mut().enumerate() {
                let probability = self.mean_probability(scores.output(class));
                *score += log_shares[class] - ln(probability.max(MIN_PROBABILITY));
            }
        }
        Ok(base)
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        self.update_log_sum_exps(scores);
        let n_rows = self.sample.n_local_rows();
        let targets = &self.sample.targets[..];
        Ok(self.sample.average(|rows, losses| {
            for (row, loss) in rows.zip(losses) {
                // A float converts faster to `u32` than to `usize`.
                let class = targets[row] as u32 as usize;
                *loss = self.log_sum_exps[row] - scores.values[class * n_rows + row];
            }
        }))
    }

    fn write_derivatives(
        &self,
        class: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let targets = &self.sample.targets[rows.clone()];
        let arguments = scores.iter().zip(&self.log_sum_exps[rows]);
        vectorized!({
            write_exps(arguments.map(|(score, log_sum)| score - log_sum), gradients, hessians);
            for ((gradient, hessian), &target) in gradients.iter_mut().zip(hessians).zip(targets) {
                let probability = *gradient;
                *gradient = probability - if target == class as f64 { 1.0 } else { 0.0 };
                *hessian = probability * (1.0 - probability);
            }
        })
    }
}
