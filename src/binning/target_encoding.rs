//! Target encoding: a category is replaced by what the targets of its rows have in common.
//!
//! A training row must never see its own target, or trees would learn to read it back. So the
//! observations are dealt at random into folds, and a training row gets the encoding of the earlier
//! folds only. These are CatBoost's ordered target statistics (Prokhorenkova and others, 2018). Any
//! other row gets the encoding of all the folds.

use super::inputs::NewInput;
use crate::data::{Copies, FIRST_CATEGORY, Sample};
use crate::numeric::math::{exponent, power_of_two};
use crate::numeric::rng::RngKey;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Add;

const N_FOLDS: usize = 24;
/// A category's mean starts as if it had at least this many observations with no residual.
const MIN_PRIOR: f64 = 0.1;
/// Categories must differ by this many standard errors more than chance would have them.
const MIN_STANDARD_ERRORS: f64 = 2.0;
/// Values are summed as integers of this many bits, so that the order of the rows cannot matter.
const FIXED_POINT_BITS: i64 = 40;
/// Values are scaled as if one were at least this large, which keeps the scale finite.
const SMALLEST_SCALE: f64 = 1e-250;
/// The code of the winning class where no class has a vote, which is that of an unseen category.
const NO_WINNER: f64 = 1.0;

/// What categories are encoded by.
pub struct EncodingTargets {
    /// Each gives an input.
    pub residuals: Vec<Residuals>,
    /// The number of classes, if they are too many for each to have its residuals. A category is
    /// then also encoded by its commonest class.
    pub n_classes_to_vote: Option<usize>,
    /// The key that deals the observations into folds.
    pub key: RngKey,
}

/// What a constant model leaves unexplained in each row, as the derivatives of a loss.
pub struct Residuals {
    pub gradients: Vec<f64>,
    pub hessians: Vec<f64>,
}

/// Encodes one column of categories.
pub struct OrderedEncoder<'a> {
    sample: &'a Sample<'a>,
    codes: &'a [u32],
    n_codes: usize,
    /// The rows of each fold.
    folds: Vec<Vec<u32>>,
    /// The mean weight of an observation, in fixed point.
    observation_weight: f64,
    /// See [`Copies::noise_factor`].
    noise_factor: f64,
}

/// The weighted sums of one category's derivatives, in fixed point.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct DerivativeSums {
    gradient: i128,
    hessian: i128,
}

impl Add for DerivativeSums {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { gradient: self.gradient + other.gradient, hessian: self.hessian + other.hessian }
    }
}

/// The weighted votes of one category's rows for their classes.
#[derive(Clone, Copy, Default)]
struct Votes {
    winner: u32,
    for_winner: u64,
    total: u64,
}

impl<'a> OrderedEncoder<'a> {
    pub fn new(
        sample: &'a Sample<'a>,
        copies: &Copies,
        codes: &'a [u32],
        n_codes: usize,
        key: RngKey,
    ) -> Self {
        let mut folds = vec![Vec::new(); N_FOLDS];
        for (&id, row) in copies.ids.iter().zip(0..) {
            folds[key.at(id as usize).below(N_FOLDS)].push(row);
        }
        let weights = &sample.weights;
        let observation_weight = weights.total * weights.unit / copies.n_observations as f64;
        Self {
            sample,
            codes,
            n_codes,
            folds,
            observation_weight,
            noise_factor: copies.noise_factor,
        }
    }

    /// Each category's Newton step from the constant model, shrunk towards zero. For the squared
    /// error that is its mean residual. `None` if the categories differ no more than by chance.
    pub fn mean_residual(&self, residuals: &Residuals) -> Option<NewInput> {
        let allreduce = self.sample.allreduce();
        let scales =
            [&residuals.gradients, &residuals.hessians].map(|values| self.scale_for(values));
        let add_rows = |sums: &mut [DerivativeSums], rows: &[u32]| {
            for (row, code) in self.rows_and_codes(rows) {
                let count = i128::from(self.sample.weights.fixed_point(row));
                let fixed_point =
                    |value: f64, scale: f64| i128::from((value * scale) as i64) * count;
                sums[code].gradient += fixed_point(residuals.gradients[row], scales[0]);
                sums[code].hessian += fixed_point(residuals.hessians[row], scales[1]);
            }
        };
        let mut totals = vec![DerivativeSums::default(); self.n_codes];
        self.folds.iter().for_each(|fold| add_rows(&mut totals, fold));
        let totals = allreduce.sums(totals);

        // Only the order and the ratios of the steps matter, so they stay in fixed-point units.
        let prior = self.prior_hessian(&totals, residuals, scales)?;
        let step = |sums: &DerivativeSums| -sums.gradient as f64 / (sums.hessian as f64 + prior);
        let mut sums = vec![DerivativeSums::default(); self.n_codes];
        let mut training_values = vec![0.0; self.codes.len()];
        for fold in &self.folds {
            let earlier = allreduce.sums_borrowed(&sums);
            for (row, code) in self.rows_and_codes(fold) {
                training_values[row] = step(&earlier[code]);
            }
            add_rows(&mut sums, fold);
        }
        Some(NewInput::encoded(totals.iter().map(step).collect(), training_values))
    }

    /// The hessian that is added to each category's to shrink its step, by empirical Bayes.
    ///
    /// A one-way analysis of variance gives the share of the residuals' variance that lies between
    /// the categories. The smaller that is, the more observations a category needs to be believed.
    /// With the right prior, a step means the same however few rows it comes from, and so the same
    /// in training as afterwards.
    fn prior_hessian(
        &self,
        totals: &[DerivativeSums],
        residuals: &Residuals,
        [gradient_scale, hessian_scale]: [f64; 2],
    ) -> Option<f64> {
        let filled = totals.iter().filter(|sums| sums.hessian > 0);
        let n_categories = filled.clone().count() as f64;
        let hessian = filled.clone().map(|sums| sums.hessian).sum::<i128>() as f64;
        let explained: f64 =
            filled.map(|sums| (sums.gradient as f64).powi(2) / sums.hessian as f64).sum();

        // By chance, the categories explain a chi-squared variable times the noise.
        let noise = self.sum_of_squares(&residuals.gradients, gradient_scale) / hessian;
        let excess = explained / noise - n_categories;
        let is_significant = excess > MIN_STANDARD_ERRORS * (2.0 * n_categories).sqrt();

        // Observations of unequal weight are worth fewer equal ones.
        let n_effective =
            hessian * hessian / self.sum_of_squares(&residuals.hessians, hessian_scale);
        let share = excess / (n_effective - n_categories).max(1.0);
        let prior_observations = ((1.0 - share) / share).max(MIN_PRIOR);
        is_significant.then(|| (prior_observations * hessian / n_effective).max(1.0))
    }

    /// About the sum, over all observations, of the square of weight times value in fixed point.
    fn sum_of_squares(&self, values: &[f64], scale: f64) -> f64 {
        let weights = &self.sample.weights;
        let squares: Vec<f64> = values.iter().map(|value| (value * scale).powi(2)).collect();
        weights.mean(&squares) * weights.total * self.noise_factor * weights.unit * weights.unit
    }

    /// Each category's commonest class, as the code that it would have as a category, and that
    /// class's share of the category.
    pub fn commonest_class(&self) -> (NewInput, NewInput) {
        let winner = |votes: &Votes| match votes.total {
            0 => NO_WINNER,
            _ => f64::from(votes.winner) + FIRST_CATEGORY as f64,
        };
        // One more observation against the winner makes a lone vote count for less.
        let share = |votes: &Votes| {
            votes.for_winner as f64 / (votes.total as f64 + self.observation_weight)
        };

        let mut by_code = vec![Votes::default(); self.n_codes];
        let mut by_code_and_class: HashMap<(usize, u32), u64> = HashMap::new();
        let mut winners = vec![0.0; self.codes.len()];
        let mut shares = vec![0.0; self.codes.len()];
        for fold in &self.folds {
            let mut cast = Vec::with_capacity(fold.len());
            for (row, code) in self.rows_and_codes(fold) {
                winners[row] = winner(&by_code[code]);
                shares[row] = share(&by_code[code]);
                cast.push((
                    code,
                    self.sample.targets[row] as u32,
                    self.sample.weights.fixed_point(row),
                ));
            }
            let cast = self.sample.allreduce().reduce(cast, |all, more| all.extend(more));
            for (code, class, count) in cast {
                let for_class = by_code_and_class.entry((code, class)).or_default();
                *for_class += count;
                let votes = &mut by_code[code];
                votes.total += count;
                // A tie goes to the later class, whatever the order of the rows.
                (votes.for_winner, votes.winner) =
                    (votes.for_winner, votes.winner).max((*for_class, class));
            }
        }
        (
            NewInput::encoded(by_code.iter().map(winner).collect(), winners),
            NewInput::encoded(by_code.iter().map(share).collect(), shares),
        )
    }

    fn rows_and_codes(&self, rows: &[u32]) -> impl Iterator<Item = (usize, usize)> {
        rows.iter().map(|&row| (row as usize, self.codes[row as usize] as usize))
    }

    fn scale_for(&self, values: &[f64]) -> f64 {
        let largest = values.iter().fold(SMALLEST_SCALE, |largest, value| value.abs().max(largest));
        power_of_two(FIXED_POINT_BITS - exponent(self.sample.allreduce().max(largest)))
    }
}
