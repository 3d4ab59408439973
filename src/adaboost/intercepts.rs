//! The final calibration of a classifier: one scale on its scores, and an intercept for each class.
//!
//! A scale alone does not do for a rare class. AdaBoost's scores stay near zero where they say
//! little, and there the probabilities should be near the classes' shares, not equal.

use crate::data::Sample;
use crate::memory;
use crate::model::Link;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{argmax, ln};
use crate::numeric::simd::vectorized;
use crate::parallel;

/// Rows are worked on in chunks that stay in the fastest cache.
const CHUNK_ROWS: usize = 256;
/// Threads are not worth waking for this many scores or fewer.
const MAX_SERIAL_SCORES: usize = 16 * CHUNK_ROWS;
/// Newton's method takes about ten steps. This ends it if rounding keeps it from converging.
const MAX_NEWTON_STEPS: usize = 100;
/// It has converged when the next step promises less than this share of the loss.
const LOSS_TOLERANCE: f64 = 1e-5;
/// Scores that tell nothing still get this slope, so that probabilities keep the order of scores.
const MIN_SLOPE: f64 = 1e-2;
/// Iterative scaling is slow only where the intercepts hardly change the probabilities.
const MAX_SCALING_STEPS: usize = 20;
/// It has converged when each class's mean probability is within this share of the wanted one.
const SHARE_TOLERANCE: f64 = 1e-2;
/// Floors that keep divisions and logarithms finite when scores are all zero, or far apart.
const MIN_SPREAD: f64 = 1e-100;
const MIN_CURVATURE: f64 = 1e-12;
const MIN_SHARE: f64 = 1e-15;

/// A class's score times the scale, plus its intercept, is its log probability up to a constant.
pub struct Calibration {
    scale: f64,
    intercepts: Vec<f64>,
}

impl Calibration {
    /// Fits a model's scores for some rows. `priors` are the classes' shares of the training rows.
    pub fn fit(scores: &ClassScores, priors: &[f64]) -> Self {
        let mut calibration = PriorRegression::new(scores, priors).solve();
        // Each class gets one more row, among as many as it takes to expect one. So a class that
        // these rows are too few to show keeps about its prior.
        let n_rows = scores.sample.weights.n_effective_rows();
        let seen = scores.sample.class_shares(priors.len());
        let smoothed = |(seen, prior): (&f64, &f64)| (seen * n_rows + 1.0) / (n_rows + 1.0 / prior);
        let shares: Vec<f64> = seen.iter().zip(priors).map(smoothed).collect();
        calibration.match_shares(scores, &shares);
        calibration
    }

    /// Carries the calibration over from one model to another, given their scores for rows that
    /// both were trained on. There the two get log odds of the same size, and the same mean
    /// probability of each class.
    pub fn carried_over(&self, from: &ClassScores, to: &ClassScores) -> Self {
        let scale = self.scale * from.spread() / to.spread();
        let mut calibration = Self { scale, intercepts: self.intercepts.clone() };
        calibration.match_shares(to, &from.mean_probabilities(self));
        calibration
    }

    pub fn into_link(self) -> Link {
        Link::Calibrated { scale: self.scale, intercepts: self.intercepts }
    }

    /// Moves the intercepts by iterative scaling, until the mean probabilities are as the `shares`.
    fn match_shares(&mut self, scores: &ClassScores, shares: &[f64]) {
        let total: f64 = shares.iter().sum();
        for _ in 0..MAX_SCALING_STEPS {
            let means = scores.mean_probabilities(self);
            let mut has_converged = true;
            for ((intercept, share), mean) in self.intercepts.iter_mut().zip(shares).zip(means) {
                let step = ln(share / total / mean);
                *intercept += step;
                has_converged &= step.abs() < SHARE_TOLERANCE;
            }
            if has_converged {
                break;
            }
        }
    }
}

/// A logistic regression on two terms of each class: its score, and the logarithm of its prior.
/// The coefficients are the *slope* and the *prior's weight*. However many classes there are, few
/// rows can tell two numbers.
struct PriorRegression<'a> {
    scores: &'a ClassScores<'a>,
    priors: &'a [f64],
    log_priors: Vec<f64>,
    /// Scores are divided by this, so that the slope does not depend on their size.
    spread: f64,
}

impl<'a> PriorRegression<'a> {
    fn new(scores: &'a ClassScores<'a>, priors: &'a [f64]) -> Self {
        let log_priors = priors.iter().map(|&prior| ln(prior)).collect();
        Self { scores, priors, log_priors, spread: scores.spread() }
    }

    /// Newton's method from the priors alone. A step that does not lower the loss is halved.
    fn solve(&self) -> Calibration {
        let mut best = [0.0, 1.0];
        let mut best_loss = f64::INFINITY;
        let mut step = [0.0; 2];
        for _ in 0..MAX_NEWTON_STEPS {
            let trial = [best[0] + step[0], best[1] + step[1]];
            let (loss, gradient, [first, mixed, second]) = self.loss_and_derivatives(trial);
            if loss >= best_loss {
                step = step.map(|step| step / 2.0);
                continue;
            }
            best = trial;
            best_loss = loss;
            let determinant = first * second - mixed * mixed;
            step = [
                (mixed * gradient[1] - second * gradient[0]) / determinant,
                (mixed * gradient[0] - first * gradient[1]) / determinant,
            ];
            if -(step[0] * gradient[0] + step[1] * gradient[1]) < LOSS_TOLERANCE * loss {
                break;
            }
        }
        self.calibration(if best[0] < MIN_SLOPE { [MIN_SLOPE, 1.0] } else { best })
    }

    fn calibration(&self, [slope, prior_weight]: [f64; 2]) -> Calibration {
        let intercepts = self.log_priors.iter().map(|log_prior| prior_weight * log_prior).collect();
        Calibration { scale: slope / self.spread, intercepts }
    }

    /// The mean log loss, its gradient, and the three distinct entries of its hessian.
    ///
    /// Labels are smoothed by one row's worth, so that the slope stays finite when all rows are
    /// right. The prior's weight has a penalty of the same size, since equal priors leave it open.
    fn loss_and_derivatives(&self, [slope, prior_weight]: [f64; 2]) -> (f64, [f64; 2], [f64; 3]) {
        let sample = self.scores.sample;
        let one_row = 1.0 / (1.0 + sample.weights.n_effective_rows());
        let per_spread = 1.0 / self.spread;
        let calibration = self.calibration([slope, prior_weight]);
        let means = self.scores.means(&calibration, 6, |row, scores, probabilities, terms| {
            let class_terms = |class: usize| [scores[class] * per_spread, self.log_priors[class]];
            // These are the two terms' means under the label and under the probabilities.
            let mut observed = class_terms(sample.targets[row] as usize);
            observed = observed.map(|term| term * (1.0 - one_row));
            let mut expected = [0.0; 2];
            let mut products = [0.0; 3];
            for (class, probability) in probabilities.iter().enumerate() {
                let [score, log_prior] = class_terms(class);
                observed[0] += one_row * self.priors[class] * score;
                observed[1] += one_row * self.priors[class] * log_prior;
                expected[0] += probability * score;
                expected[1] += probability * log_prior;
                products[0] += probability * score * score;
                products[1] += probability * score * log_prior;
                products[2] += probability * log_prior * log_prior;
            }
            // The loss is measured from the likeliest class, whose probability cannot underflow.
            let likeliest = argmax(probabilities);
            let logit = |[score, log_prior]: [f64; 2]| slope * score + prior_weight * log_prior;
            terms.copy_from_slice(&[
                logit(class_terms(likeliest)) - logit(observed) - ln(probabilities[likeliest]),
                expected[0] - observed[0],
                expected[1] - observed[1],
                products[0] - expected[0] * expected[0],
                products[1] - expected[0] * expected[1],
                products[2] - expected[1] * expected[1],
            ]);
        });
        let loss = means[0] + one_row * prior_weight * prior_weight / 2.0;
        let gradient = [means[1], means[2] + one_row * prior_weight];
        (loss, gradient, [means[3] + MIN_CURVATURE, means[4], means[5] + one_row])
    }
}

/// A model's score for each class in each row of a sample. A row's scores sum to zero.
pub struct ClassScores<'a> {
    sample: &'a Sample<'a>,
    n_classes: usize,
    /// One row after another.
    values: Vec<f64>,
}

impl<'a> ClassScores<'a> {
    /// Takes the raw scores of one output after another.
    pub fn new(sample: &'a Sample<'a>, scores: &[f64], n_outputs: usize) -> Self {
        let n_rows = sample.n_local_rows();
        let n_classes = n_outputs.max(2);
        let mut values = memory::zeroed(n_rows * n_classes);
        // A single output is the score of the second of two classes. The first's is zero.
        for (class, scores) in (n_classes - n_outputs..).zip(scores.chunks(n_rows.max(1))) {
            parallel::check_interrupt();
            let slots = values[class..].iter_mut().step_by(n_classes);
            slots.zip(scores).for_each(|(slot, &score)| *slot = score);
        }
        for row in values.chunks_exact_mut(n_classes) {
            let mean = row.iter().sum::<f64>() / n_classes as f64;
            row.iter_mut().for_each(|score| *score -= mean);
        }
        Self { sample, n_classes, values }
    }

    /// The weighted share of the rows whose own class does not have the highest score.
    pub fn error(&self) -> f64 {
        self.sample.average(|rows, errors| {
            let scores = self.values[rows.start * self.n_classes..].chunks_exact(self.n_classes);
            for ((error, scores), &class) in
                errors.iter_mut().zip(scores).zip(&self.sample.targets[rows])
            {
                *error = f64::from(argmax(scores) != class as usize);
            }
        })
    }

    /// The root of the mean squared score.
    fn spread(&self) -> f64 {
        let mean_square = self.sample.average(|rows, terms| {
            let rows = self.values[rows.start * self.n_classes..].chunks_exact(self.n_classes);
            for (term, scores) in terms.iter_mut().zip(rows) {
                *term = scores.iter().map(|score| score * score).sum();
            }
        });
        (mean_square / self.n_classes as f64).sqrt().max(MIN_SPREAD)
    }

    fn mean_probabilities(&self, calibration: &Calibration) -> Vec<f64> {
        let means = self.means(calibration, self.n_classes, |_, _, probabilities, terms| {
            terms.copy_from_slice(probabilities);
        });
        means.into_iter().map(|mean| mean.max(MIN_SHARE)).collect()
    }

    /// The weighted means of `n_terms` terms, which `write` computes from a row's number, its
    /// scores and its probabilities.
    fn means(
        &self,
        calibration: &Calibration,
        n_terms: usize,
        write: impl Fn(usize, &[f64], &[f64], &mut [f64]) + Sync,
    ) -> Vec<f64> {
        let sample = self.sample;
        let n_classes = self.n_classes;
        let chunks = self.values.chunks(CHUNK_ROWS * n_classes).enumerate();
        let is_large = self.values.len() > MAX_SERIAL_SCORES;
        let by_chunk = parallel::map_if(is_large, chunks, |(chunk, scores)| {
            let first_row = chunk * CHUNK_ROWS;
            let pairs = scores.iter().zip(calibration.intercepts.iter().cycle());
            let logits: Vec<f64> =
                pairs.map(|(score, intercept)| calibration.scale * score + intercept).collect();
            let mut probabilities = vec![0.0; scores.len()];
            vectorized!(Link::Softmax(1.0).apply(n_classes, &logits, &mut probabilities));

            let mut terms = vec![0.0; scores.len() / n_classes * n_terms];
            let rows = scores.chunks_exact(n_classes).zip(probabilities.chunks_exact(n_classes));
            for (at, (row, terms)) in rows.zip(terms.chunks_exact_mut(n_terms)).enumerate() {
                write(first_row + at, row.0, row.1, terms);
            }
            let sum_of = |term: usize| {
                let mut column: Vec<f64> = terms[term..].iter().step_by(n_terms).copied().collect();
                sample.weights.apply(first_row, &mut column);
                ExactSum::of(&column)
            };
            (0..n_terms).map(sum_of).collect::<Vec<_>>()
        });
        let local_sum = |term: usize| by_chunk.iter().map(|sums| sums[term]).sum::<ExactSum>();
        let sums = sample.allreduce().sums((0..n_terms).map(local_sum).collect());
        sums.into_iter().map(|sum| sum.value() / sample.weights.total).collect()
    }
}
