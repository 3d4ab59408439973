//! A penalty on splits of many categories, for the gain that they would have by chance.
//!
//! The best of `N` splits of pure noise gains about `ln N` times the noise of one. A number offers
//! at most 255 splits, but `k` categories offer `k choose j` sets of `j`. Without a penalty, a
//! useless column of 200 categories would beat most real signals. This is the idea of Mallows' Cp.

use super::criterion::Criterion;
use super::evaluator::NodeContext;
use crate::binning::BinnedData;
use crate::numeric::math::{ln, square};
use crate::tree::stats::{RowStats, StatsLayout};
use once_cell::race::OnceBox;

/// The most categories that a categorical input has.
const MAX_CATEGORIES: usize = 256;
/// A set is not penalised for being one of this many, since a threshold is not either.
const FREE_CHOICES: usize = 255;
/// The noise is cut to this many leading bits, so that its rounding errors almost never matter.
const NOISE_BITS: u32 = 20;
/// Rows count as at least this heavy, which keeps their gradients per unit of weight finite.
const MIN_WEIGHT: f64 = 1e-100;

/// The logarithm of the factorial of each number up to [`MAX_CATEGORIES`].
fn ln_factorials() -> &'static [f64] {
    static TABLE: OnceBox<[f64; MAX_CATEGORIES + 1]> = OnceBox::new();
    TABLE.get_or_init(|| {
        let mut table = Box::new([0.0; MAX_CATEGORIES + 1]);
        for number in 1..=MAX_CATEGORIES {
            table[number] = table[number - 1] + ln(number as f64);
        }
        table
    })
}

/// What the chance of a gain depends on, in the fixed-point units of one tree's rows. Both are zero
/// if no column has many categories.
#[derive(Clone, Copy, Default)]
pub struct RowNoise {
    /// The variance of the gradients for each unit of hessian. For classes, each row's weight stands
    /// for both.
    pub variance: f64,
    /// The mean hessian or weight of an observation.
    pub observation_weight: f64,
}

/// The penalties of the sets of one input's categories in one node.
#[derive(Clone, Copy)]
pub struct Optimism {
    n_categories: usize,
    /// The gain that a fixed split has by chance.
    chance_gain: f64,
}

impl Optimism {
    /// `None` if no set of this many categories has a penalty.
    pub fn new(context: &NodeContext, n_categories: usize) -> Option<Self> {
        let optimism =
            Self { n_categories, chance_gain: context.noise.variance * relative_noise(context) };
        (optimism.penalty(n_categories / 2) > 0.0).then_some(optimism)
    }

    /// What is taken off the gain of a split that sends this many categories left.
    pub fn penalty(self, n_left: usize) -> f64 {
        let Some(n_right) = self.n_categories.checked_sub(n_left) else { return 0.0 };
        let table = ln_factorials();
        let ln_choices = table[self.n_categories] - table[n_left] - table[n_right];
        let ln_free_choices = table[FREE_CHOICES] - table[FREE_CHOICES - 1];
        self.chance_gain * (ln_choices - ln_free_choices).max(0.0)
    }
}

/// The factor that turns the rows' noise into the chance gain of a split of this node.
fn relative_noise(context: &NodeContext) -> f64 {
    match context.criterion {
        Criterion::Newton { .. } => 1.0,
        // Categories are sorted by one class, so only that class's share of the impurity counts.
        Criterion::Gini => {
            let classes = context.stats.without_count(context.total);
            let weight = context.stats.weight(context.total) as f64;
            let purity: f64 = classes.iter().map(|&sum| square(sum as f64 / weight)).sum();
            let n_present = classes.iter().filter(|&&sum| sum > 0).count();
            (1.0 - purity) / (n_present.max(2) - 1) as f64
        }
        // Twice a gain in entropy is a chi-squared statistic.
        Criterion::Entropy => 0.5,
        // This gain is not a square, so no constant fits it. Gini's is the nearest.
        Criterion::Error => 0.5,
    }
}

/// Measures the noise of the rows that a tree is to grow on.
pub fn row_noise(bins: &BinnedData, stats: RowStats, total: &[i64]) -> RowNoise {
    let Some(information) = bins.information else { return RowNoise::default() };
    let sample = bins.sample();
    let mean_square = sample.average(|rows, terms| {
        match stats.layout {
            StatsLayout::Packed { words, packing }
            | StatsLayout::PackedInBatches { words, packing, .. } => {
                for (term, &word) in terms.iter_mut().zip(&words[rows.clone()]) {
                    *term = packing.unpack(word)[0] as f64;
                }
            }
            StatsLayout::Wide { gradients: values, .. }
            | StatsLayout::Classes { weights: values, .. } => {
                for (term, &value) in terms.iter_mut().zip(&values[rows.clone()]) {
                    *term = value as f64;
                }
            }
        }
        // The statistics include the sample weights, which the average applies again.
        if let Some(weights) = &sample.weights.values {
            for (term, weight) in terms.iter_mut().zip(&weights[rows]) {
                *term /= weight.max(MIN_WEIGHT);
            }
        }
        terms.iter_mut().for_each(|term| *term *= *term);
    });
    let sum_of_squares = information.noise_factor * mean_square * sample.weights.total;
    let weight = stats.weight(total).max(1) as f64;
    let variance = (sum_of_squares / weight).to_bits();
    RowNoise {
        variance: f64::from_bits(variance >> (u64::BITS - NOISE_BITS) << (u64::BITS - NOISE_BITS)),
        observation_weight: weight / information.n_observations as f64,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    /// The highest gain, less its penalty, of a set of categories whose means are pure noise.
    fn best_gain_on_noise(n_categories: usize, penalty: impl Fn(usize) -> f64, key: RngKey) -> f64 {
        let normal = |at: usize| (0..12).map(|draw| key.at(at).at(draw).uniform() - 0.5).sum();
        let mut means: Vec<f64> = (0..n_categories).map(normal).collect();
        means.sort_by(f64::total_cmp);
        let score = |means: &[f64]| square(means.iter().sum::<f64>()) / means.len() as f64;
        let gain = |n_left| score(&means[..n_left]) + score(&means[n_left..]) - score(&means);
        (1..n_categories).map(|n_left| gain(n_left) - penalty(n_left)).fold(f64::MIN, f64::max)
    }

    #[test]
    fn the_penalty_takes_away_most_of_the_gain_of_noise() {
        let key = RngKey::new(0, Purpose::Rows);
        for n_categories in [10, 11, 30, 100, 256] {
            let optimism = Optimism { n_categories, chance_gain: 1.0 };
            let mean_gain = |penalty: &dyn Fn(usize) -> f64| {
                let gain = |trial| best_gain_on_noise(n_categories, penalty, key.at(trial));
                (0..200).map(gain).sum::<f64>() / 200.0
            };
            assert!(mean_gain(&|_| 0.0) > 0.6 * n_categories as f64);
            let penalised = mean_gain(&|n_left| optimism.penalty(n_left));
            // The best threshold on a number gains about 6, and sets should neither dwarf that nor
            // fall below it.
            assert!((5.0..20.0).contains(&penalised), "{n_categories}: {penalised}");
        }
    }

    #[test]
    fn ten_categories_are_the_most_without_a_penalty() {
        assert_eq!(Optimism { n_categories: 10, chance_gain: 1.0 }.penalty(5), 0.0);
        let penalty = Optimism { n_categories: 11, chance_gain: 1.0 }.penalty(5);
        assert!((penalty - (462.0f64 / 255.0).ln()).abs() < 1e-9);
    }
}
