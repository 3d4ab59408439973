//! Losses with a corner or a flat hessian. Trees split on their gradients, and leaves are then refitted.

use super::{LeafFit, Loss, mean_of, residuals};
use crate::data::{Sample, Weights};
use crate::error::Result;
use crate::math::at_least;
use crate::model::Link;
use crate::predict::Scores;
use crate::simd::vectorized;
use crate::sum::Sum;
use std::ops::Range;

/// The value with this share of the weight below it: midway if that falls between two.
fn quantile(mut items: &mut [(f64, f64)], share: f64) -> f64 {
    let weight_of = |items: &[(f64, f64)]| items.iter().map(|item| item.1).sum::<f64>();
    let (mut wanted, mut above) = (share * weight_of(items), None);
    loop {
        let middle = ((items.len() as f64 * wanted / weight_of(items)) as usize)
            .clamp(items.len() / 16, (items.len() - 1) - items.len() / 16);
        let (lower, &mut (value, weight), upper) =
            items.select_nth_unstable_by(middle, |a, b| a.0.total_cmp(&b.0));
        let rest = wanted - weight_of(lower);
        if rest <= 0.0 && !lower.is_empty() {
            (items, above) = (lower, Some(value));
        } else if rest > weight && !upper.is_empty() {
            (items, wanted) = (upper, rest - weight);
        } else {
            let next = upper.iter().map(|item| item.0).reduce(f64::min).or(above);
            return next.filter(|_| rest == weight).map_or(value, |next| value / 2.0 + next / 2.0);
        }
    }
}

fn weighted(values: impl IntoIterator<Item = f64>, weights: &Weights) -> Vec<(f64, f64)> {
    values.into_iter().enumerate().map(|(row, value)| (value, weights.get(row))).collect()
}

/// The pinball loss with a quantile for each output.
pub struct Pinball<'a> {
    pub sample: &'a Sample<'a>,
    pub quantiles: Vec<f64>,
    /// 2 for the absolute error, which is twice the pinball loss of the median.
    pub reported: f64,
}

impl Loss for Pinball<'_> {
    fn link(&self) -> Link {
        if self.quantiles.len() > self.sample.n_targets() { Link::Sorted } else { Link::Identity }
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        Ok((0..self.quantiles.len())
            .map(|output| {
                self.fit(
                    output,
                    &mut weighted(residuals(self.sample, output), &self.sample.weights),
                )
            })
            .collect())
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let pinball = |output: usize, target: f64, score: f64| {
            (target - score) * self.quantiles[output] + at_least(score - target, 0.0)
        };
        Ok(self.reported * mean_of(self.sample, scores, pinball))
    }

    fn has_hessians(&self) -> bool {
        false
    }

    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        _: &mut [f64],
    ) {
        let quantile = self.quantiles[output];
        vectorized!(for ((gradient, target), score) in
            gradients.iter_mut().zip(&self.sample.target(output)[rows]).zip(scores)
        {
            *gradient =
                f64::from(score > target) * (1.0 - quantile) - f64::from(score < target) * quantile;
        })
    }

    fn leaf_fit(&self) -> Option<&dyn LeafFit> {
        Some(self)
    }
}

impl LeafFit for Pinball<'_> {
    fn fit(&self, output: usize, residuals: &mut [(f64, f64)]) -> f64 {
        quantile(residuals, self.quantiles[output])
    }
}

/// Friedman's Huber loss: squared up to a quantile of the current residuals' sizes, and linear beyond.
pub struct Huber<'a> {
    sample: &'a Sample<'a>,
    quantile: f64,
    /// Where each output's loss turns linear.
    pub(super) knees: Vec<f64>,
    /// The first knees. The reported loss keeps to them, so that rounds can be compared.
    first_knees: Option<Vec<f64>>,
}

impl<'a> Huber<'a> {
    pub fn new(sample: &'a Sample<'a>, quantile: f64) -> Self {
        Self { sample, quantile, knees: Vec::new(), first_knees: None }
    }
}

impl Loss for Huber<'_> {
    fn link(&self) -> Link {
        Link::Identity
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        Pinball {
            sample: self.sample,
            quantiles: vec![0.5; self.sample.n_targets()],
            reported: 1.0,
        }
        .baseline()
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let knee = |output: usize| {
            let sizes = || {
                self.sample
                    .target(output)
                    .iter()
                    .zip(scores.output(output))
                    .map(|(target, score)| (target - score).abs())
            };
            let knee = quantile(&mut weighted(sizes(), &self.sample.weights), self.quantile);
            // A knee at zero would leave the few rows that are wrong without a gradient.
            if knee > 0.0 { knee } else { self.sample.weights.mean(&sizes().collect::<Vec<_>>()) }
        };
        self.knees = (0..scores.n_outputs()).map(knee).collect();
        let knees = &*self.first_knees.get_or_insert_with(|| self.knees.clone());
        Ok(mean_of(
            self.sample,
            scores,
            #[inline(always)]
            |output, target, score| {
                let (size, inner) =
                    ((target - score).abs(), (target - score).abs().min(knees[output]));
                inner * (size - inner / 2.0)
            },
        ))
    }

    fn has_hessians(&self) -> bool {
        false
    }

    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        scores: &[f64],
        gradients: &mut [f64],
        _: &mut [f64],
    ) {
        let knee = self.knees[output];
        for ((gradient, target), score) in
            gradients.iter_mut().zip(&self.sample.target(output)[rows]).zip(scores)
        {
            *gradient = (score - target).min(knee).max(-knee);
        }
    }

    fn leaf_fit(&self) -> Option<&dyn LeafFit> {
        Some(self)
    }
}

impl LeafFit for Huber<'_> {
    /// One step from the median.
    fn fit(&self, output: usize, residuals: &mut [(f64, f64)]) -> f64 {
        let (median, knee) = (quantile(residuals, 0.5), self.knees[output]);
        let (pulls, weights): (Vec<f64>, Vec<f64>) = residuals
            .iter()
            .map(|&(value, weight)| ((value - median).min(knee).max(-knee) * weight, weight))
            .unzip();
        median + Sum::of(&pulls).value() / Sum::of(&weights).value()
    }
}

#[cfg(test)]
mod tests {
    use crate::rng::{Key, Purpose};

    #[test]
    fn weighted_quantiles_equal_those_of_repeated_values() {
        for case in 0..300 {
            let key = Key::new(case, Purpose::Rows);
            let mut items: Vec<_> = (0..1 + key.below(60))
                .map(|at| (key.at(at).below(20) as f64, 1.0 + key.at(at).at(0).below(3) as f64))
                .collect();
            let mut repeated: Vec<f64> =
                items.iter().flat_map(|&(value, weight)| vec![value; weight as usize]).collect();
            repeated.sort_by(f64::total_cmp);
            for share in [0.125, 0.5, 0.75] {
                let place = share * repeated.len() as f64;
                let expected =
                    (repeated[place.ceil() as usize - 1] + repeated[place as usize]) / 2.0;
                assert_eq!(super::quantile(&mut items, share), expected);
            }
        }
    }
}
