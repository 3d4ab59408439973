//! The log loss of any number of classes, with a score for each.

use super::Loss;
use crate::data::Sample;
use crate::error::Result;
use crate::model::Scores;
use crate::model::{Combine, Link};
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

pub struct Softmax<'a> {
    sample: &'a Sample<'a>,
    n_classes: usize,
    /// Each row's `ln(sum of exp(score))`. With it, each class's derivatives need no other class's score.
    normalizers: Vec<f64>,
}

impl<'a> Softmax<'a> {
    pub fn new(sample: &'a Sample<'a>, n_classes: usize) -> Self {
        Self { sample, n_classes, normalizers: vec![0.0; sample.n_local_rows()] }
    }
}

impl Loss for Softmax<'_> {
    fn link(&self) -> Link {
        Link::Softmax(1.0)
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let (sample, shares) = (self.sample, self.sample.class_shares(self.n_classes));
        let mut base: Vec<f64> = shares.iter().copied().map(ln).collect();
        // Under an offset, iterative scaling brings each class's expected share to the observed one.
        for _ in 0..if sample.offset.is_some() { 30 } else { 0 } {
            let scores =
                Scores::new(&base, Combine::Sum, sample.n_local_rows(), sample.offset.as_deref());
            self.evaluate(&scores)?;
            for (class, base) in base.iter_mut().enumerate() {
                let chances = scores
                    .output(class)
                    .iter()
                    .zip(&self.normalizers)
                    .map(|(score, normalizer)| exp(score - normalizer));
                *base += ln(shares[class])
                    - ln(sample.weights.mean(&chances.collect::<Vec<_>>()).max(1e-15));
            }
        }
        Ok(base)
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        const RUN: usize = 256;
        parallel::map(self.normalizers.chunks_mut(RUN).enumerate(), |(run, tops)| {
            let (class_scores, mut totals) =
                (|class| &scores.output(class)[run * RUN..], [0.0; RUN]);
            tops.fill(f64::MIN);
            vectorized!({
                for class in 0..self.n_classes {
                    tops.iter_mut()
                        .zip(class_scores(class))
                        .for_each(|(top, &score)| *top = at_least(score, *top));
                }
                for class in 0..self.n_classes {
                    for ((total, top), score) in
                        totals.iter_mut().zip(&*tops).zip(class_scores(class))
                    {
                        *total += exp(score - top);
                    }
                }
                for (top, total) in tops.iter_mut().zip(&totals) {
                    *top += ln(*total);
                }
            });
        });
        let (n_rows, targets) = (self.sample.n_local_rows(), &self.sample.targets[..]);
        Ok(self.sample.average(|rows, terms| {
            rows.zip(terms).for_each(|(row, term)| {
                *term = self.normalizers[row]
                    - scores.values[targets[row] as u32 as usize * n_rows + row]
            });
        }))
    }

    fn derive(
        &self,
        class: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let rows =
            self.sample.targets[rows.clone()].iter().zip(&self.normalizers[rows]).zip(scores);
        vectorized!(for (((&target, normalizer), score), (gradient, hessian)) in
            rows.zip(gradients.iter_mut().zip(hessians))
        {
            let chance = exp(score - normalizer);
            *gradient = chance - if target == class as f64 { 1.0 } else { 0.0 };
            *hessian = chance * (1.0 - chance);
        })
    }
}
