//! Steps 2 to 4 of each variant against the textbook's formulas, in plain floats.
//! The predictions are drawn at random, so no tree is involved.

use super::Variant;
use super::error_rate::ErrorRate;
use super::r2::R2;
use super::real::SammeR;
use super::samme::{Samme, votes};
use super::weak_learner::Predictions;
use super::weights::{FixedPointWeights, FloatWeights, RowWeights};
use crate::data::{Dataset, Sample, Table};
use crate::numeric::math::argmax;
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::at_each_level;
use crate::parallel::run_on_shared_pool;
use crate::params::LossName;

/// Enough for three threads, and no multiple of any chunk's length.
const N_ROWS: usize = 3301;
const N_ROUNDS: usize = 8;
const LEARNING_RATE: f64 = 0.7;

fn draws(stream: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..N_ROWS).map(move |row| RngKey::new(0, Purpose::Rows).at(stream).at(row).below(count))
}

fn random_targets(count: usize) -> Vec<f64> {
    draws(0, count).map(|target| target as f64).collect()
}

/// Each row's leaf in one round: its target for half of the rows, and a random one for the others.
fn random_leaves(targets: &[f64], n_leaves: usize, round: usize) -> Vec<u32> {
    let leaf = |(draw, &target)| if draw < n_leaves { draw as u32 } else { target as u32 };
    draws(2 + round, 2 * n_leaves).zip(targets).map(leaf).collect()
}

fn whole_weights() -> Vec<f64> {
    draws(1, 3).map(|draw| 1.0 + draw as f64).collect()
}

fn with_sample<R>(targets: &[f64], weights: Option<&[f64]>, test: impl FnOnce(&Sample) -> R) -> R {
    let table = Table::from_rows(targets, 1).unwrap();
    let data = Dataset { weights, ..Dataset::new(table, targets) };
    test(&data.sample("", Default::default(), &[]).unwrap())
}

/// Runs `boost` on rows of equal, whole and fractional weights. The row weights that it gives must
/// have the same bits at every CPU level and on several threads.
fn check_everywhere(targets: &[f64], boost: impl Fn(&Sample) -> Vec<f64> + Sync) {
    let fractional: Vec<f64> = draws(1, 1000).map(|draw| 0.7 + draw as f64 / 999.0).collect();
    for weights in [None, Some(whole_weights()), Some(fractional)] {
        with_sample(targets, weights.as_deref(), |sample| {
            let on_threads = run_on_shared_pool(3, || boost(sample)).unwrap();
            at_each_level(|level| assert!(boost(sample) == on_threads, "at {level}"));
        });
    }
}

fn assert_close(found: f64, expected: f64, what: &str) {
    assert!((found / expected - 1.0).abs() < 1e-7, "{what} is {found}, not {expected}");
}

/// Row weights as the textbook has them.
struct NaiveWeights(Vec<f64>);

impl NaiveWeights {
    fn new(sample: &Sample) -> Self {
        Self((0..N_ROWS).map(|row| sample.weights.get(row) / sample.weights.total).collect())
    }

    fn sum(&self, term: impl Fn(usize) -> f64) -> f64 {
        (0..N_ROWS).map(|row| self.0[row] * term(row)).sum()
    }

    /// Multiplies and normalizes the weights, and compares the outcome with the one found.
    fn check_update(&mut self, factor: impl Fn(usize) -> f64, normalizer: f64, shares: Vec<f64>) {
        let total = self.sum(&factor);
        assert_close(normalizer, total, "the normalizer");
        for (row, weight) in self.0.iter_mut().enumerate() {
            *weight *= factor(row) / total;
            assert_close(shares[row], *weight, "a weight");
        }
    }
}

/// One round of a classifier on these leaves. Gives the error, the estimator weight and the
/// normalizer.
fn classifier_round<'a>(
    variant: &mut dyn Variant<FixedPointWeights<'a>>,
    weights: &mut FixedPointWeights<'a>,
    leaves: &[u32],
) -> [f64; 3] {
    let class_weights = weights.sum_by_leaf(leaves, weights.n_classes());
    let predictions = Predictions::of_heaviest_classes(leaves, class_weights);
    let error = variant.weighted_error(weights, &predictions);
    let estimator_weight = variant.estimator_weight(error, 0.0);
    let leaf_values = variant.leaf_values(weights, &predictions, estimator_weight);
    [
        error,
        estimator_weight,
        variant.reweight(weights, &predictions, &leaf_values, estimator_weight),
    ]
}

/// For each of `n_classes` leaves, each class's share of all weight.
fn naive_class_shares(
    naive: &NaiveWeights,
    targets: &[f64],
    leaves: &[u32],
    n_classes: usize,
) -> Vec<Vec<f64>> {
    let mut shares = vec![vec![0.0; n_classes]; n_classes];
    for row in 0..N_ROWS {
        shares[leaves[row] as usize][targets[row] as usize] += naive.0[row];
    }
    shares
}

#[test]
fn samme_follows_the_textbook() {
    for n_classes in [2, 5] {
        let targets = random_targets(n_classes);
        check_everywhere(&targets, |sample| {
            let mut variant = Samme { sample, n_classes, learning_rate: LEARNING_RATE };
            let mut weights = FixedPointWeights::new(sample, n_classes);
            let mut naive = NaiveWeights::new(sample);
            for round in 0..N_ROUNDS {
                let leaves = random_leaves(&targets, n_classes, round);
                let shares = naive_class_shares(&naive, &targets, &leaves, n_classes);
                let is_wrong = |row: usize| {
                    let shares = &shares[leaves[row] as usize];
                    f64::from(shares.iter().any(|&share| share > shares[targets[row] as usize]))
                };
                let [error, estimator_weight, normalizer] =
                    classifier_round(&mut variant, &mut weights, &leaves);
                assert_close(error, naive.sum(is_wrong), "the error");
                let odds = (1.0 - error) / error * (n_classes - 1) as f64;
                assert_close(estimator_weight, LEARNING_RATE * odds.ln(), "estimator weight");
                let factor = |row: usize| (estimator_weight * (is_wrong(row) - 0.5)).exp();
                naive.check_update(factor, normalizer, weights.shares());
            }
            weights.shares()
        });
    }
}

#[test]
fn samme_r_follows_the_textbook() {
    for n_classes in [2, 5] {
        let targets = random_targets(n_classes);
        check_everywhere(&targets, |sample| {
            let mut variant = SammeR { sample, n_classes, learning_rate: LEARNING_RATE };
            let mut weights = FixedPointWeights::new(sample, n_classes);
            let mut naive = NaiveWeights::new(sample);
            let smoothing = 1.0 / sample.weights.n_effective_rows();
            for round in 0..N_ROUNDS {
                let leaves = random_leaves(&targets, n_classes, round);
                let shares = naive_class_shares(&naive, &targets, &leaves, n_classes);
                // This is `exp(-rate (K - 1) / K * sum(y ln p))`, where `y` is 1 for the row's
                // class and `-1 / (K - 1)` for the others.
                let factor = |row: usize| {
                    let k = n_classes as f64;
                    let y =
                        |class| if class == targets[row] as usize { 1.0 } else { -1.0 / (k - 1.0) };
                    let log_p =
                        |class: usize| (shares[leaves[row] as usize][class] + smoothing).ln();
                    let sum: f64 = (0..n_classes).map(|class| y(class) * log_p(class)).sum();
                    (-LEARNING_RATE * (k - 1.0) / k * sum).exp()
                };
                let [_, estimator_weight, normalizer] =
                    classifier_round(&mut variant, &mut weights, &leaves);
                assert_eq!(estimator_weight, 1.0);
                naive.check_update(factor, normalizer, weights.shares());
            }
            weights.shares()
        });
    }
}

#[test]
fn r2_follows_the_textbook() {
    const N_LEAVES: usize = 20;
    let targets = random_targets(N_LEAVES);
    for loss_name in [LossName::Linear, LossName::Square, LossName::Exponential] {
        check_everywhere(&targets, |sample| {
            let mut variant = R2::new(sample, loss_name, LEARNING_RATE, 0.0);
            let mut weights = FloatWeights::new(sample);
            let mut naive = NaiveWeights::new(sample);
            for round in 0..N_ROUNDS {
                let leaves = random_leaves(&targets, N_LEAVES, round);
                let values: Vec<f64> = (0..N_LEAVES).map(|leaf| leaf as f64 + 0.25).collect();
                let distance = |row: usize| (values[leaves[row] as usize] - targets[row]).abs();
                let largest = (0..N_ROWS).map(distance).fold(0.0, f64::max);
                let loss = |row: usize| match loss_name {
                    LossName::Linear => distance(row) / largest,
                    LossName::Square => (distance(row) / largest).powi(2),
                    _ => 1.0 - (-distance(row) / largest).exp(),
                };
                let predictions = Predictions::new(&leaves, values.clone());
                let error = variant.weighted_error(&weights, &predictions);
                assert_close(error, naive.sum(loss), "the error");
                let beta = error / (1.0 - error);
                let estimator_weight = variant.estimator_weight(error, 0.0);
                assert_close(estimator_weight, -LEARNING_RATE * beta.ln(), "estimator weight");
                let normalizer =
                    variant.reweight(&mut weights, &predictions, &values, estimator_weight);
                let factor = |row: usize| beta.powf((1.0 - loss(row)) * LEARNING_RATE);
                naive.check_update(factor, normalizer, weights.shares());
            }
            weights.shares()
        });
    }
}

/// A huge learning rate drives the weights far apart, so they have to be rescaled and floored.
#[test]
fn fixed_point_weights_stay_in_range_and_list_their_changes() {
    let n_classes = 3;
    let targets = random_targets(n_classes);
    for learning_rate in [1.0, 1000.0] {
        check_everywhere(&targets, |sample| {
            let mut variant = Samme { sample, n_classes, learning_rate };
            let mut weights = FixedPointWeights::new(sample, n_classes);
            assert!(weights.changes().is_none());
            for round in 0..N_ROUNDS {
                let mut amended = weights.values().to_vec();
                weights.track_changes_from_here();
                classifier_round(
                    &mut variant,
                    &mut weights,
                    &random_leaves(&targets, n_classes, round),
                );

                let changes = weights.changes().unwrap();
                for row in changes.rows.concat() {
                    assert_ne!(changes.differences[row as usize], 0);
                    amended[row as usize] += changes.differences[row as usize];
                }
                assert!(amended == weights.values());
                assert!(amended.iter().all(|&weight| weight >= 1));
                let mut class_totals = vec![0; n_classes];
                for (&class, weight) in targets.iter().zip(amended) {
                    class_totals[class as usize] += weight;
                }
                assert_eq!(weights.class_totals(), class_totals);
                assert!((45.9..50.1).contains(&weights.total().log2()));
            }
            // The list cannot tell of two updates.
            classifier_round(&mut variant, &mut weights, &random_leaves(&targets, n_classes, 0));
            assert!(weights.changes().is_none());
            weights.shares()
        });
    }
}

#[test]
fn whole_weights_are_exactly_repeats() {
    let n_classes = 3;
    let targets = random_targets(n_classes);
    let counts = whole_weights();
    let each_once: Vec<usize> = (0..N_ROWS).collect();
    let repeated: Vec<usize> =
        (0..N_ROWS).flat_map(|row| vec![row; counts[row] as usize]).collect();
    let history = |rows: &[usize], given: Option<&[f64]>| {
        let picked: Vec<f64> = rows.iter().map(|&row| targets[row]).collect();
        with_sample(&picked, given, |sample| {
            let mut variant = Samme { sample, n_classes, learning_rate: LEARNING_RATE };
            let mut weights = FixedPointWeights::new(sample, n_classes);
            let run_round = |round| {
                let leaves = random_leaves(&targets, n_classes, round);
                let leaves: Vec<u32> = rows.iter().map(|&row| leaves[row]).collect();
                classifier_round(&mut variant, &mut weights, &leaves)
            };
            (0..N_ROUNDS).map(run_round).collect::<Vec<_>>()
        })
    };
    at_each_level(|level| {
        assert_eq!(history(&each_once, Some(&counts)), history(&repeated, None), "at {level}");
    });
}

#[test]
fn the_error_rate_is_that_of_the_summed_votes() {
    for (n_classes, n_outputs) in [(2, 1), (5, 5)] {
        let targets = random_targets(n_classes);
        check_everywhere(&targets, |sample| {
            let mut rate = ErrorRate::new(sample, n_outputs);
            let mut tallies = vec![vec![0; n_classes]; N_ROWS];
            let run_round = |round: usize| {
                // Equal votes make for many ties, which the first class wins.
                let n_leaves = 2 + round % 4;
                let leaves: Vec<u32> = draws(2 + round, n_leaves).map(|leaf| leaf as u32).collect();
                let class_of = |leaf: usize| (leaf + round) % n_classes;
                let predicted: Vec<f64> = (0..n_leaves).map(|leaf| class_of(leaf) as f64).collect();
                rate.add(&votes(&predicted, n_classes, 1.0), &leaves);
                for (tally, &leaf) in tallies.iter_mut().zip(&leaves) {
                    tally[class_of(leaf as usize)] += 1;
                }
                let is_wrong =
                    |row: usize| f64::from(argmax(&tallies[row]) != targets[row] as usize);
                assert_close(rate.value, NaiveWeights::new(sample).sum(is_wrong), "the error rate");
                rate.value
            };
            (0..N_ROUNDS).map(run_round).collect()
        });
    }
}

#[test]
fn a_learner_that_is_mostly_wrong_changes_only_its_right_rows() {
    let n_classes = 5;
    let targets = random_targets(n_classes);
    with_sample(&targets, None, |sample| {
        let mut variant = Samme { sample, n_classes, learning_rate: 1.0 };
        let mut weights = FixedPointWeights::new(sample, n_classes);
        weights.track_changes_from_here();
        let leaves: Vec<u32> = targets.iter().map(|&class| u32::from(class > 1.0)).collect();
        let [error, ..] = classifier_round(&mut variant, &mut weights, &leaves);
        let n_changed = weights.changes().unwrap().rows.concat().len();
        assert!(error > 0.5);
        assert_close(n_changed as f64 / N_ROWS as f64, 1.0 - error, "the share of changed rows");
    });
}
