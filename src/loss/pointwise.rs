//! Turns a formula for one target and one score into a [`Loss`] on all rows and outputs.

use super::baseline::solve_baseline;
use super::{Loss, mean_of_outputs};
use crate::data::Sample;
use crate::error::{Result, ensure, invalid};
use crate::model::{Link, Scores};
use crate::numeric::math::{ln, write_exps};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// Probabilities are kept above this, so that their logarithms are moderate.
pub const MIN_PROBABILITY: f64 = 1e-15;

/// A smooth loss of one target and one score.
/// Its methods must be `#[inline(always)]` and free of branches, so that loops over them vectorise.
pub trait PointwiseFormula: Copy + Send + Sync {
    const LINK: Link;
    /// The reported loss is this many times [`PointwiseFormula::value`]. A deviance is twice it.
    const REPORTED_SCALE: f64 = 2.0;
    /// If not, every hessian is 1.
    const HAS_HESSIANS: bool = true;
    /// The condition of [`PointwiseFormula::admits`] in words, for error messages.
    const DOMAIN: &str = "";

    /// Whether the loss is defined for a target.
    fn admits(_target: f64) -> bool {
        true
    }

    /// The value and the derivatives have one costly term in common, which is made from the `exp` of
    /// this. It is computed once for each row and round. A formula without hessians cannot have one.
    #[inline(always)]
    fn exponent(self, _target: f64, score: f64) -> f64 {
        score
    }

    /// That common term, given the `exp` of the exponent.
    #[inline(always)]
    fn common_term(self, _target: f64, exp: f64) -> f64 {
        exp
    }

    fn value(self, target: f64, score: f64, common_term: f64) -> f64;

    /// The gradient and the hessian of the value, with respect to the score.
    fn derivatives(self, target: f64, score: f64, common_term: f64) -> (f64, f64);
}

/// A formula applied to every row and output of a sample.
pub struct Pointwise<'a, F> {
    formula: F,
    sample: &'a Sample<'a>,
    /// The common term of each score that was last evaluated. Empty without hessians.
    common_terms: Vec<f64>,
}

impl<'a, F: PointwiseFormula> Pointwise<'a, F> {
    pub fn new(formula: F, sample: &'a Sample<'a>) -> Result<Self> {
        if let Some(target) = sample.targets.iter().find(|&&target| !F::admits(target)) {
            return Err(invalid!("{}, but y contains {target}", F::DOMAIN));
        }
        Ok(Self { formula, sample, common_terms: Vec::new() })
    }

    /// The target, the score and the common term of some rows, given those rows' scores.
    #[inline(always)]
    fn arguments<'b>(
        &'b self,
        output: usize,
        rows: Range<usize>,
        scores: &'b [f64],
    ) -> impl Iterator<Item = ((&'b f64, &'b f64), &'b f64)> {
        let common_terms = if F::HAS_HESSIANS {
            &self.common_terms[output * self.sample.n_local_rows()..][rows.clone()]
        } else {
            scores
        };
        self.sample.target(output)[rows].iter().zip(scores).zip(common_terms)
    }

    /// The weighted mean of one output's values. It updates that output's common terms on the way.
    fn mean_value(&mut self, output: usize, scores: &[f64]) -> f64 {
        let formula = self.formula;
        let targets = self.sample.target(output);
        let of_output = output * scores.len()..(output + 1) * scores.len();
        let common_terms = self.common_terms.get_mut(of_output).unwrap_or_default();
        self.sample.average_and_write(common_terms, |rows, values, common_terms| {
            let scores = &scores[rows.clone()];
            let arguments = targets[rows].iter().zip(scores);
            vectorized!({
                let exponents =
                    arguments.clone().map(|(&target, &score)| formula.exponent(target, score));
                write_exps(exponents, common_terms, values);
                for (term, (&target, _)) in common_terms.iter_mut().zip(arguments.clone()) {
                    *term = formula.common_term(target, *term);
                }
                let common_terms = if F::HAS_HESSIANS { &*common_terms } else { scores };
                let rows = values.iter_mut().zip(arguments).zip(common_terms);
                for ((value, (&target, &score)), &common_term) in rows {
                    *value = formula.value(target, score, common_term);
                }
            })
        })
    }
}

/// The score at which a link predicts this mean target.
fn score_of_mean(link: Link, mean: f64) -> f64 {
    match link {
        Link::Exp => ln(mean),
        Link::Logistic(scale) => {
            (ln(mean.max(MIN_PROBABILITY)) - ln((1.0 - mean).max(MIN_PROBABILITY))) / scale
        }
        Link::Sigmoid => score_of_mean(Link::Logistic(1.0), mean),
        _ => mean,
    }
}

impl<F: PointwiseFormula> Loss for Pointwise<'_, F> {
    fn link(&self) -> Link {
        F::LINK
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let sample = self.sample;
        let means: Vec<f64> =
            sample.target_columns().map(|targets| sample.weights.mean(targets)).collect();
        if F::LINK == Link::Exp {
            ensure!(means.iter().all(|&mean| mean > 0.0), "{} and at least one y > 0", F::DOMAIN);
        }
        let base = means.iter().map(|&mean| score_of_mean(F::LINK, mean)).collect();
        // Under an offset the mean is only a first guess. With a single class it has to do, since
        // the gradients then cancel nowhere.
        let has_one_class = matches!(F::LINK, Link::Logistic(_) | Link::Sigmoid)
            && means.iter().any(|mean| mean * (1.0 - mean) <= 0.0);
        if sample.offset.is_some() && !has_one_class {
            solve_baseline(self, sample, base)
        } else {
            Ok(base)
        }
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        Ok(mean_of_outputs(&self.evaluate_outputs(scores)?))
    }

    fn evaluate_outputs(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        if F::HAS_HESSIANS {
            parallel::resize(&mut self.common_terms, scores.values.len());
        }
        let of_output = |output| F::REPORTED_SCALE * self.mean_value(output, scores.output(output));
        Ok((0..scores.n_outputs()).map(of_output).collect())
    }

    fn has_hessians(&self) -> bool {
        F::HAS_HESSIANS
    }

    fn write_derivatives(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let formula = self.formula;
        let rows = gradients.iter_mut().zip(self.arguments(output, rows, scores));
        vectorized!(if F::HAS_HESSIANS {
            for ((gradient, ((&target, &score), &common_term)), hessian) in rows.zip(hessians) {
                (*gradient, *hessian) = formula.derivatives(target, score, common_term);
            }
        } else {
            rows.for_each(|(gradient, ((&target, &score), &common_term))| {
                *gradient = formula.derivatives(target, score, common_term).0
            });
        })
    }
}
