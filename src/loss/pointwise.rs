//! Smooth losses of one target and one score.

use super::{Loss, solve_baseline};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::model::Link;
use crate::model::Scores;
use crate::numeric::math::{at_least, exp, ln, sigmoid};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

pub trait Formula: Copy + Send + Sync {
    const LINK: Link;
    /// The reported loss is this many times the function that is differentiated, as deviances are.
    const REPORTED: f64 = 2.0;
    const HAS_HESSIANS: bool = true;
    /// The targets that the loss admits, in words.
    const DOMAIN: &str = "";

    fn admits(_target: f64) -> bool {
        true
    }

    /// The costly part that the value and the derivatives share, which is worked out once.
    /// A formula without hessians has none.
    #[inline(always)]
    fn shared(self, _target: f64, score: f64) -> f64 {
        score
    }

    fn value(self, target: f64, score: f64, shared: f64) -> f64;

    /// The gradient and the hessian.
    fn derivatives(self, target: f64, score: f64, shared: f64) -> (f64, f64);
}

#[derive(Clone, Copy)]
pub struct Squared;

impl Formula for Squared {
    const LINK: Link = Link::Identity;
    const HAS_HESSIANS: bool = false;

    #[inline(always)]
    fn value(self, target: f64, score: f64, _: f64) -> f64 {
        (score - target) * (score - target) / 2.0
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64, _: f64) -> (f64, f64) {
        (score - target, 1.0)
    }
}

/// 1 for the first class and -1 for the second, so that a score times this counts against its row.
#[inline(always)]
fn against(target: f64) -> f64 {
    1.0 - 2.0 * target
}

#[derive(Clone, Copy)]
pub struct Logistic;

impl Formula for Logistic {
    const LINK: Link = Link::Logistic(1.0);
    const REPORTED: f64 = 1.0;

    /// The chance of the wrong class, which keeps its precision when it is tiny.
    #[inline(always)]
    fn shared(self, target: f64, score: f64) -> f64 {
        sigmoid(score * against(target))
    }

    #[inline(always)]
    fn value(self, target: f64, score: f64, wrong: f64) -> f64 {
        at_least(score * against(target), 0.0) - ln(at_least(wrong, 1.0 - wrong))
    }

    #[inline(always)]
    fn derivatives(self, target: f64, _: f64, wrong: f64) -> (f64, f64) {
        (wrong * against(target), wrong * (1.0 - wrong))
    }
}

#[derive(Clone, Copy)]
pub struct Exponential;

impl Formula for Exponential {
    const LINK: Link = Link::Logistic(2.0);
    const REPORTED: f64 = 1.0;

    #[inline(always)]
    fn shared(self, target: f64, score: f64) -> f64 {
        exp(score * against(target))
    }

    #[inline(always)]
    fn value(self, _: f64, _: f64, value: f64) -> f64 {
        value
    }

    #[inline(always)]
    fn derivatives(self, target: f64, _: f64, value: f64) -> (f64, f64) {
        (value * against(target), value)
    }
}

#[derive(Clone, Copy)]
pub struct Poisson;

impl Formula for Poisson {
    const LINK: Link = Link::Exp;
    const DOMAIN: &str = "the poisson loss needs y >= 0";

    fn admits(target: f64) -> bool {
        target >= 0.0
    }

    #[inline(always)]
    fn shared(self, _: f64, score: f64) -> f64 {
        exp(score)
    }

    #[inline(always)]
    fn value(self, target: f64, score: f64, mean: f64) -> f64 {
        mean + target * (ln(target) - score - 1.0)
    }

    #[inline(always)]
    fn derivatives(self, target: f64, _: f64, mean: f64) -> (f64, f64) {
        (mean - target, mean)
    }
}

#[derive(Clone, Copy)]
pub struct Gamma;

impl Formula for Gamma {
    const LINK: Link = Link::Exp;
    const DOMAIN: &str = "the gamma loss needs y > 0";

    fn admits(target: f64) -> bool {
        target > 0.0
    }

    #[inline(always)]
    fn shared(self, target: f64, score: f64) -> f64 {
        target * exp(-score)
    }

    #[inline(always)]
    fn value(self, _: f64, _: f64, ratio: f64) -> f64 {
        ratio - ln(ratio) - 1.0
    }

    #[inline(always)]
    fn derivatives(self, _: f64, _: f64, ratio: f64) -> (f64, f64) {
        (1.0 - ratio, ratio)
    }
}

/// With a power between 1 and 2.
#[derive(Clone, Copy)]
pub struct Tweedie(pub f64);

impl Formula for Tweedie {
    const LINK: Link = Link::Exp;
    const DOMAIN: &str = "the tweedie loss needs y >= 0";

    fn admits(target: f64) -> bool {
        Poisson::admits(target)
    }

    #[inline(always)]
    fn shared(self, _: f64, score: f64) -> f64 {
        exp((2.0 - self.0) * score)
    }

    #[inline(always)]
    fn value(self, target: f64, score: f64, expected: f64) -> f64 {
        let (a, b) = (1.0 - self.0, 2.0 - self.0);
        target * (exp(a * ln(target)) / b - exp(a * score)) / a + expected / b
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64, expected: f64) -> (f64, f64) {
        let (a, b) = (1.0 - self.0, 2.0 - self.0);
        let observed = target * exp(a * score);
        (expected - observed, b * expected - a * observed)
    }
}

/// A formula applied to every row and output.
pub struct Pointwise<'a, F> {
    formula: F,
    sample: &'a Sample<'a>,
    shared: Vec<f64>,
}

impl<'a, F: Formula> Pointwise<'a, F> {
    pub fn new(formula: F, sample: &'a Sample<'a>) -> Result<Self> {
        let outside = sample.targets.iter().find(|&&target| !F::admits(target));
        ensure!(outside.is_none(), "{}, but y contains {}", F::DOMAIN, outside.unwrap_or(&0.0));
        Ok(Self { formula, sample, shared: Vec::new() })
    }

    /// The target, the score and the shared part of some rows.
    #[inline(always)]
    fn rows<'b>(
        &'b self,
        output: usize,
        rows: Range<usize>,
        scores: &'b [f64],
    ) -> impl Iterator<Item = ((&'b f64, &'b f64), &'b f64)> {
        let shared = if F::HAS_HESSIANS {
            &self.shared[output * self.sample.n_local_rows()..][rows.clone()]
        } else {
            scores
        };
        self.sample.target(output)[rows].iter().zip(scores).zip(shared)
    }
}

impl<F: Formula> Loss for Pointwise<'_, F> {
    fn link(&self) -> Link {
        F::LINK
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let sample = self.sample;
        let means: Vec<f64> = (0..sample.n_targets)
            .map(|output| sample.weights.mean(sample.target(output)))
            .collect();
        ensure!(
            F::LINK != Link::Exp || means.iter().all(|&mean| mean > 0.0),
            "{} and at least one y > 0",
            F::DOMAIN
        );
        let score_of = |mean: f64| match F::LINK {
            Link::Exp => ln(mean),
            Link::Logistic(scale) => (ln(mean.max(1e-15)) - ln((1.0 - mean).max(1e-15))) / scale,
            _ => mean,
        };
        // With only one class, the gradients never cancel.
        let has_root = !matches!(F::LINK, Link::Logistic(_)) || means[0] * (1.0 - means[0]) > 0.0;
        let base = means.into_iter().map(score_of).collect();
        if sample.offset.is_some() && has_root {
            solve_baseline(self, sample, base)
        } else {
            Ok(base)
        }
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let (formula, sample, share) =
            (self.formula, self.sample, parallel::row_block_len(self.sample.n_local_rows()));
        self.shared.resize(if F::HAS_HESSIANS { scores.values.len() } else { 0 }, 0.0);
        let parts = self
            .shared
            .chunks_mut(share)
            .zip(sample.targets.chunks(share).zip(scores.values.chunks(share)));
        parallel::map(parts, |(shared, (targets, scores))| {
            vectorized!(for ((shared, &target), &score) in
                shared.iter_mut().zip(targets).zip(scores)
            {
                *shared = formula.shared(target, score);
            })
        });
        let of_output = |output: usize| {
            sample.average(|rows, terms| {
                let rows = self.rows(output, rows.clone(), &scores.output(output)[rows]);
                vectorized!(
                    for (term, ((&target, &score), &shared)) in terms.iter_mut().zip(rows) {
                        *term = formula.value(target, score, shared);
                    }
                )
            })
        };
        Ok(F::REPORTED * (0..scores.n_outputs()).map(of_output).sum::<f64>()
            / scores.n_outputs() as f64)
    }

    fn has_hessians(&self) -> bool {
        F::HAS_HESSIANS
    }

    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let (formula, rows) =
            (self.formula, gradients.iter_mut().zip(self.rows(output, rows, scores)));
        vectorized!(if F::HAS_HESSIANS {
            for ((gradient, ((&target, &score), &shared)), hessian) in rows.zip(hessians) {
                (*gradient, *hessian) = formula.derivatives(target, score, shared);
            }
        } else {
            rows.for_each(|(gradient, ((&target, &score), &shared))| {
                *gradient = formula.derivatives(target, score, shared).0
            });
        })
    }
}
