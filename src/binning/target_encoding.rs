//! Target encoding: a category is replaced by what the targets of its rows have in common.
//!
//! A training row must never see its own target, or trees would learn to read it back. So the
//! observations are dealt at random into folds, and a training row gets the encoding of the earlier
//! folds only. These are CatBoost's ordered target statistics (Prokhorenkova and others, 2018). Any
//! other row gets the encoding of all the folds.
//!
//! So do the training rows of a category that is so large that no one row moves its encoding.
//! There the folds would guard against nothing, and their noise would blur the category's identity.

use super::inputs::NewInput;
use crate::data::{Copies, FIRST_CATEGORY, Sample};
use crate::memory;
use crate::numeric::math::{exponent, power_of_two, square};
use crate::numeric::rng::RngKey;
use crate::parallel::check_interrupt;
use std::collections::HashMap;

const N_FOLDS: usize = 24;
/// A category's mean starts as if it had at least this many observations with no residual.
const MIN_PRIOR: f64 = 0.1;
/// No one row moves a category that has this many observations, and this many times the prior.
const SETTLED_SIZE: f64 = 10.0;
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
    /// For each row, the weight of its observation as a multiple of that mean.
    relative_weights: Vec<f64>,
    is_one_of_many: bool,
}

/// Weighted sums by category code of one value of each row, in fixed point.
struct CategorySums<'a> {
    encoder: &'a OrderedEncoder<'a>,
    values: Vec<f64>,
    scale: f64,
    /// The sums of this worker's rows so far.
    sums: Vec<i128>,
}

impl<'a> CategorySums<'a> {
    fn new(encoder: &'a OrderedEncoder<'a>, value: impl Fn(usize) -> f64) -> Self {
        let values: Vec<f64> = memory::collect((0..encoder.codes.len()).map(value));
        let scale = power_of_two(FIXED_POINT_BITS - exponent(encoder.largest(&values)));
        Self { encoder, values, scale, sums: memory::zeroed(encoder.n_codes) }
    }

    fn add(&mut self, rows: &[u32]) {
        check_interrupt();
        for (row, code) in self.encoder.rows_and_codes(rows) {
            let weight = i128::from(self.encoder.sample.weights.fixed_point(row));
            self.sums[code] += i128::from((self.values[row] * self.scale) as i64) * weight;
        }
    }

    /// A function from a code to its sum over all workers, in which a mean observation weighs 1.
    fn so_far(&self) -> impl Fn(usize) -> f64 {
        let sums = self.encoder.sample.allreduce().sums_borrowed(&self.sums);
        move |code| sums[code] as f64 / self.scale / self.encoder.observation_weight
    }

    /// The sums of all rows.
    fn totals(mut self) -> Vec<f64> {
        self.encoder.folds.iter().for_each(|fold| self.add(fold));
        memory::collect((0..self.encoder.n_codes).map(self.so_far()))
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
            memory::push(&mut folds[key.at(id as usize).below(N_FOLDS)], row);
        }
        check_interrupt();
        let weights = &sample.weights;
        let n_observations = copies.information.n_observations as f64;
        let observation_weight = weights.total * weights.unit / n_observations;
        let relative = |&count: &u64| count as f64 / observation_weight;
        let relative_weights = memory::collect(copies.counts.iter().map(relative));
        Self {
            sample,
            codes,
            n_codes,
            folds,
            observation_weight,
            relative_weights,
            is_one_of_many: false,
        }
    }

    /// The same encoder, for one of many columns that overlap. Together they could give a row's
    /// target away, although each hardly moves with it. So even a large category's training rows get
    /// only the earlier folds, unless the categories explain most of the variance.
    pub fn one_of_many(self) -> Self {
        Self { is_one_of_many: true, ..self }
    }

    /// Each category's Newton step from the constant model, shrunk towards zero. For the squared
    /// error that is its mean residual. `None` if the categories differ no more than by chance.
    pub fn mean_residual(&self, residuals: &Residuals) -> Option<NewInput> {
        // Trees do not care about an input's scale, and this one keeps all squares finite.
        let gradients = self.normalised(&residuals.gradients);
        let hessians = self.normalised(&residuals.hessians);
        let prior = self.prior_hessian(&gradients, &hessians)?;

        let mut sums = [
            CategorySums::new(self, |row| gradients[row]),
            CategorySums::new(self, |row| hessians[row]),
            CategorySums::new(self, |row| hessians[row] * self.relative_weights[row]),
        ];
        let steps = |sums: &[CategorySums; 3],
                     codes: &mut dyn Iterator<Item = usize>|
         -> Vec<f64> {
            let [gradient, hessian, weighted_hessian] = sums.each_ref().map(CategorySums::so_far);
            // A heavy observation is no more precise than a light one, so the prior grows with the weights.
            let step = |code| match hessian(code) {
                0.0 => 0.0,
                hessian => -gradient(code) / (hessian + prior * weighted_hessian(code) / hessian),
            };
            memory::collect(codes.map(step))
        };
        let mut training_values = memory::zeroed(self.codes.len());
        for fold in &self.folds {
            let values = steps(&sums, &mut self.rows_and_codes(fold).map(|(_, code)| code));
            for (&row, value) in fold.iter().zip(values) {
                training_values[row as usize] = value;
            }
            sums.iter_mut().for_each(|sums| sums.add(fold));
        }
        let table = steps(&sums, &mut (0..self.n_codes));

        let [_, hessian, weighted_hessian] = sums.each_ref().map(CategorySums::so_far);
        let mean_hessian = self.sample.weights.mean(&hessians);
        if self.is_one_of_many && prior > mean_hessian {
            return Some(NewInput::encoded(table, training_values));
        }
        let enough = SETTLED_SIZE * prior.max(mean_hessian);
        for (value, &code) in training_values.iter_mut().zip(self.codes) {
            let code = code as usize;
            if square(hessian(code)) > enough * weighted_hessian(code) {
                *value = table[code];
            }
        }
        Some(NewInput::encoded(table, training_values))
    }

    /// The hessian that is added to each category's to shrink its step, by empirical Bayes.
    ///
    /// It is the variance within categories over the variance of their true steps, which a one-way
    /// analysis of variance gives. With the right prior, a step means the same however few rows it
    /// comes from, and so the same in training as afterwards.
    fn prior_hessian(&self, gradients: &[f64], hessians: &[f64]) -> Option<f64> {
        let totals = |value: &dyn Fn(usize) -> f64| CategorySums::new(self, value).totals();
        let squares =
            |values: &[f64]| totals(&|row| square(values[row]) * self.relative_weights[row]);
        let gradient = totals(&|row| gradients[row]);
        let hessian = totals(&|row| hessians[row]);
        let weighted_hessian = totals(&|row| hessians[row] * self.relative_weights[row]);
        let gradient_squares = squares(gradients);
        let hessian_squares = squares(hessians);

        // A squared sum less the sum of squares leaves the products of different observations.
        // Their gradients agree only as far as the category has a step of its own.
        let mut gradient_products = 0.0;
        let mut hessian_products = 0.0;
        let mut variance_by_chance = 0.0;
        for code in
            (0..self.n_codes).filter(|&code| weighted_hessian[code] > 0.0 && hessian[code] > 0.0)
        {
            // This divisor lets a category count by its observations, however heavy they are.
            let divisor = weighted_hessian[code];
            let squared_hessian = square(hessian[code]);
            let share_in_pairs = (1.0 - hessian_squares[code] / squared_hessian).max(0.0);
            gradient_products += (square(gradient[code]) - gradient_squares[code]) / divisor;
            hessian_products += squared_hessian * share_in_pairs / divisor;
            variance_by_chance += 2.0 * square(gradient_squares[code] / divisor) * share_in_pairs;
        }
        let is_significant = gradient_products > MIN_STANDARD_ERRORS * variance_by_chance.sqrt();
        let between = gradient_products / hessian_products;

        let weights = &self.sample.weights;
        let mean_square = |values: &[f64]| {
            weights.mean(&memory::collect(values.iter().map(|value| value * value)))
        };
        let mean_hessian = weights.mean(hessians);
        let within = (mean_square(gradients) - between * mean_square(hessians)) / mean_hessian;
        is_significant.then(|| (within / between).max(MIN_PRIOR * mean_hessian))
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

        let mut by_code = memory::filled(Votes::default(), self.n_codes);
        let mut by_code_and_class: HashMap<(usize, u32), u64> = HashMap::new();
        let mut winners = memory::zeroed(self.codes.len());
        let mut shares = memory::zeroed(self.codes.len());
        for fold in &self.folds {
            check_interrupt();
            let mut cast = memory::with_capacity(fold.len());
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
            memory::reserve_entries(&mut by_code_and_class, cast.len());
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
            NewInput::encoded(memory::collect(by_code.iter().map(winner)), winners),
            NewInput::encoded(memory::collect(by_code.iter().map(share)), shares),
        )
    }

    fn rows_and_codes(&self, rows: &[u32]) -> impl Iterator<Item = (usize, usize)> {
        rows.iter().map(|&row| (row as usize, self.codes[row as usize] as usize))
    }

    /// The largest magnitude on any worker.
    fn largest(&self, values: &[f64]) -> f64 {
        check_interrupt();
        let largest = values.iter().fold(SMALLEST_SCALE, |largest, value| value.abs().max(largest));
        self.sample.allreduce().max(largest)
    }

    fn normalised(&self, values: &[f64]) -> Vec<f64> {
        let largest = self.largest(values);
        memory::collect(values.iter().map(|value| value / largest))
    }
}
