//! Smooth losses of one target and one score.

use super::{Loss, mean_of, solve_baseline};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::math::{exp, ln, sigmoid, softplus};
use crate::model::Link;
use crate::predict::Scores;
use crate::simd::vectorized;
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

    fn value(self, target: f64, score: f64) -> f64;

    /// The gradient and the hessian.
    fn derivatives(self, target: f64, score: f64) -> (f64, f64);
}

#[derive(Clone, Copy)]
pub struct Squared;

impl Formula for Squared {
    const LINK: Link = Link::Identity;
    const HAS_HESSIANS: bool = false;

    #[inline(always)]
    fn value(self, target: f64, score: f64) -> f64 {
        (score - target) * (score - target) / 2.0
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64) -> (f64, f64) {
        (score - target, 1.0)
    }
}

#[derive(Clone, Copy)]
pub struct Logistic;

impl Formula for Logistic {
    const LINK: Link = Link::Logistic(1.0);
    const REPORTED: f64 = 1.0;

    #[inline(always)]
    fn value(self, target: f64, score: f64) -> f64 {
        softplus(score * (1.0 - 2.0 * target))
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64) -> (f64, f64) {
        // The chance of the wrong class keeps its precision when it is tiny.
        let sign = 1.0 - 2.0 * target;
        let wrong = sigmoid(score * sign);
        (wrong * sign, wrong * (1.0 - wrong))
    }
}

#[derive(Clone, Copy)]
pub struct Exponential;

impl Formula for Exponential {
    const LINK: Link = Link::Logistic(2.0);
    const REPORTED: f64 = 1.0;

    #[inline(always)]
    fn value(self, target: f64, score: f64) -> f64 {
        exp(score * (1.0 - 2.0 * target))
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64) -> (f64, f64) {
        let value = self.value(target, score);
        (value * (1.0 - 2.0 * target), value)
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
    fn value(self, target: f64, score: f64) -> f64 {
        exp(score) + target * (ln(target) - score - 1.0)
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64) -> (f64, f64) {
        (exp(score) - target, exp(score))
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
    fn value(self, target: f64, score: f64) -> f64 {
        target * exp(-score) + score - ln(target) - 1.0
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64) -> (f64, f64) {
        (1.0 - target * exp(-score), target * exp(-score))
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
    fn value(self, target: f64, score: f64) -> f64 {
        let (a, b) = (1.0 - self.0, 2.0 - self.0);
        target * (exp(a * ln(target)) / b - exp(a * score)) / a + exp(b * score) / b
    }

    #[inline(always)]
    fn derivatives(self, target: f64, score: f64) -> (f64, f64) {
        let (a, b) = (1.0 - self.0, 2.0 - self.0);
        let (observed, expected) = (target * exp(a * score), exp(b * score));
        (expected - observed, b * expected - a * observed)
    }
}

/// A formula applied to every row and output.
pub struct Pointwise<'a, F> {
    formula: F,
    sample: &'a Sample<'a>,
}

impl<'a, F: Formula> Pointwise<'a, F> {
    pub fn new(formula: F, sample: &'a Sample<'a>) -> Result<Self> {
        let outside = sample.targets.iter().find(|&&target| !F::admits(target));
        ensure!(outside.is_none(), "{}, but y contains {}", F::DOMAIN, outside.unwrap_or(&0.0));
        Ok(Self { formula, sample })
    }
}

impl<F: Formula> Loss for Pointwise<'_, F> {
    fn link(&self) -> Link {
        F::LINK
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let sample = self.sample;
        let means: Vec<f64> = (0..sample.n_targets())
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
        let formula = self.formula;
        Ok(F::REPORTED
            * mean_of(
                self.sample,
                scores,
                #[inline(always)]
                move |_, target, score| formula.value(target, score),
            ))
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
            (self.formula, self.sample.target(output)[rows].iter().zip(scores).zip(gradients));
        vectorized!(if F::HAS_HESSIANS {
            for (((&target, &score), gradient), hessian) in rows.zip(hessians) {
                (*gradient, *hessian) = formula.derivatives(target, score);
            }
        } else {
            rows.for_each(|((&target, &score), gradient)| {
                *gradient = formula.derivatives(target, score).0
            });
        })
    }
}
