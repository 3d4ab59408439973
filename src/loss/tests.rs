//! The tests that every loss with a value passes: derivatives, best constant and domain.

use super::classification::{CrossEntropy, Exponential, Logistic, Softmax};
use super::pointwise::PointwiseFormula;
use super::ranking::LambdaMart;
use super::regression::{Gamma, Huber, Pinball, Poisson, SquaredError, Tweedie};
use super::{Loss, Pointwise};
use crate::data::{Dataset, Sample, Table};
use crate::error::Result;
use crate::model::{Combine, Scores};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::at_each_level;

const N_ROWS: usize = 61;

type MakeLoss = for<'a> fn(&'a Sample<'a>) -> Result<Box<dyn Loss + 'a>>;

struct LossCase {
    name: &'static str,
    make: MakeLoss,
    /// Turns a uniform draw into a target.
    target: fn(f64) -> f64,
    /// The reported loss over the function that is differentiated.
    reported_scale: f64,
    /// A target that the loss must refuse.
    bad_target: Option<f64>,
}

impl LossCase {
    fn new(
        name: &'static str,
        make: MakeLoss,
        target: fn(f64) -> f64,
        reported_scale: f64,
    ) -> Self {
        Self { name, make, target, reported_scale, bad_target: None }
    }

    fn refusing(self, target: f64) -> Self {
        Self { bad_target: Some(target), ..self }
    }

    fn targets(&self) -> Vec<f64> {
        draws(0, N_ROWS).into_iter().map(self.target).collect()
    }
}

fn pointwise<'a>(
    formula: impl PointwiseFormula + 'a,
    sample: &'a Sample<'a>,
) -> Result<Box<dyn Loss + 'a>> {
    Ok(Box::new(Pointwise::new(formula, sample)?))
}

fn cases() -> Vec<LossCase> {
    let real = |draw: f64| 9.0 * draw * draw - 2.0;
    let positive = |draw: f64| 0.1 + 9.0 * draw * draw;
    let skewed = |draw: f64| (draw * 61.0).round().powi(3) / 1e4;
    let binary = |draw: f64| f64::from(draw < 0.3);
    let count = |draw: f64| (3.0 * draw).floor();
    let case = LossCase::new;
    vec![
        case("squared", |s| pointwise(SquaredError, s), real, 2.0),
        case("logistic", |s| pointwise(Logistic, s), binary, 1.0),
        case("shares", |s| pointwise(CrossEntropy, s), |draw| draw, 1.0).refusing(1.5),
        case("exponential", |s| pointwise(Exponential, s), binary, 1.0),
        case("poisson", |s| pointwise(Poisson, s), count, 2.0).refusing(-1.0),
        case("gamma", |s| pointwise(Gamma, s), positive, 2.0).refusing(0.0),
        case("tweedie", |s| pointwise(Tweedie { power: 1.3 }, s), count, 2.0).refusing(-1.0),
        case("softmax", |s| Ok(Box::new(Softmax::new(s, 3))), count, 1.0),
        case("absolute", |s| Ok(Box::new(Pinball::absolute_error(s))), real, 2.0),
        case("quantiles", |s| Ok(Box::new(Pinball::new(s, &[0.2, 0.9])?)), real, 0.5),
        case("huber", |s| Ok(Box::new(Huber::new(s, 0.3))), skewed, 1.0),
    ]
}

pub fn draws(stream: usize, count: usize) -> Vec<f64> {
    (0..count).map(|row| RngKey::new(0, Purpose::Rows).at(stream).at(row).uniform()).collect()
}

/// Runs a test on rows of uneven weight that all belong to one query.
fn with_sample(targets: &[f64], offset: Option<&[f64]>, test: impl FnOnce(&Sample)) {
    let weights: Vec<f64> = draws(1, N_ROWS).iter().map(|draw| 1.0 + draw).collect();
    let table = Table::from_rows(&[0.0; N_ROWS], 1).unwrap();
    let data = Dataset {
        weights: Some(&weights),
        offset,
        queries: Some(&[0; N_ROWS]),
        ..Dataset::new(table, targets)
    };
    test(&data.sample("", Default::default(), &[]).unwrap());
}

/// The gradient and the hessian of the score at this position of all outputs' scores.
fn derivatives(loss: &mut dyn Loss, scores: &Scores, at: usize) -> [f64; 2] {
    let row = at % N_ROWS;
    let mut gradient = [0.0];
    let mut hessian = [1.0];
    loss.evaluate(scores).unwrap();
    let score = &scores.values[at..=at];
    loss.write_derivatives(at / N_ROWS, row..row + 1, score, &mut gradient, &mut hessian);
    [gradient[0], hessian[0]]
}

fn check_derivatives(case: &LossCase, sample: &Sample) {
    const STEP: f64 = 1e-5;
    let mut loss = (case.make)(sample).unwrap();
    let base = loss.baseline().unwrap();
    let scores = Scores::new(&base, Combine::Sum, N_ROWS, Some(&draws(2, N_ROWS * base.len())));
    for at in (0..scores.values.len()).step_by(5) {
        let [gradient, hessian] = derivatives(&mut *loss, &scores, at);
        let [(loss_below, gradient_below), (loss_above, gradient_above)] =
            [-STEP, STEP].map(|step| {
                let mut moved = scores.clone();
                moved.values[at] += step;
                (loss.evaluate(&moved).unwrap(), derivatives(&mut *loss, &moved, at)[0])
            });
        let share = case.reported_scale * sample.weights.get(at % N_ROWS) / sample.weights.total;
        let slope = (loss_above - loss_below) / (2.0 * STEP) / share;
        assert!((slope - gradient).abs() < 1e-5, "gradient of {}", case.name);
        if loss.leaf_refit().is_none() {
            let curvature = (gradient_above - gradient_below) / (2.0 * STEP);
            assert!((curvature - hessian).abs() < 1e-5, "hessian of {}", case.name);
        }
    }
}

#[test]
fn derivatives_match_finite_differences() {
    at_each_level(|_| {
        for case in cases() {
            with_sample(&case.targets(), None, |sample| check_derivatives(&case, sample));
        }
    });
}

fn check_baseline(case: &LossCase, sample: &Sample) {
    let mut loss = (case.make)(sample).unwrap();
    let base = loss.baseline().unwrap();
    let mut loss_at = |base: &[f64]| {
        loss.evaluate(&Scores::new(base, Combine::Sum, N_ROWS, sample.offset.as_deref())).unwrap()
    };
    // Huber's baseline is the median, which is only near its best constant.
    let slack = if case.name == "huber" { 1e-3 } else { 0.0 };
    let lowest = loss_at(&base) * (1.0 - slack);
    for output in 0..base.len() {
        for step in [-0.01, 0.01] {
            let mut moved = base.clone();
            moved[output] += step;
            assert!(loss_at(&moved) >= lowest, "{}", case.name);
        }
    }
}

#[test]
fn no_constant_beats_the_baseline() {
    for case in cases() {
        for offset in [None, Some(&draws(3, N_ROWS)[..])] {
            with_sample(&case.targets(), offset, |sample| check_baseline(&case, sample));
        }
    }
}

#[test]
fn targets_outside_the_domain_are_refused() {
    for case in cases() {
        let Some(bad_target) = case.bad_target else { continue };
        let mut targets = [1.0; N_ROWS];
        targets[0] = bad_target;
        with_sample(&targets, None, |sample| {
            assert!((case.make)(sample).is_err(), "{}", case.name)
        });
    }
    with_sample(&[32.0; N_ROWS], None, |sample| assert!(LambdaMart::new(sample).is_err()));
}

/// LambdaMART's derivatives for one query, pair by pair, with a truncation level of 30.
fn naive_lambdas(targets: &[f64], scores: &[f64]) -> Vec<[f64; 2]> {
    let gain = |row: usize| targets[row].exp2() - 1.0;
    let discount = |rank: usize| 1.0 / (rank as f64 + 2.0).log2();
    let mut order: Vec<usize> = (0..N_ROWS).collect();
    order.sort_by(|&a, &b| targets[b].total_cmp(&targets[a]));
    let ideal_dcg: f64 = (0..30).map(|rank| gain(order[rank]) * discount(rank)).sum();
    order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));

    let mut lambdas = vec![[0.0; 2]; N_ROWS];
    let mut total = 0.0;
    for (better_rank, &better) in order.iter().enumerate() {
        for (worse_rank, &worse) in order.iter().enumerate() {
            if targets[better] <= targets[worse] || better_rank.min(worse_rank) >= 30 {
                continue;
            }
            let discount_change = (discount(better_rank) - discount(worse_rank)).abs();
            let ndcg_change = (gain(better) - gain(worse)) * discount_change / ideal_dcg;
            let p_wrong = 1.0 / (1.0 + (scores[better] - scores[worse]).exp());
            for (row, sign) in [(better, -1.0), (worse, 1.0)] {
                lambdas[row][0] += sign * ndcg_change * p_wrong;
                lambdas[row][1] += ndcg_change * p_wrong * (1.0 - p_wrong);
                total += ndcg_change * p_wrong;
            }
        }
    }
    lambdas.iter().map(|pair| pair.map(|value| value * (1.0 + total).log2() / total)).collect()
}

#[test]
fn lambdas_match_a_loop_over_pairs() {
    let targets: Vec<f64> = draws(0, N_ROWS).iter().map(|draw| (4.0 * draw).floor()).collect();
    let scores = Scores::new(&[0.0], Combine::Sum, N_ROWS, Some(&draws(2, N_ROWS)));
    let expected = naive_lambdas(&targets, &scores.values);
    with_sample(&targets, None, |sample| {
        at_each_level(|level| {
            let mut loss = LambdaMart::new(sample).unwrap();
            for (row, expected) in expected.iter().enumerate() {
                let [gradient, hessian] = derivatives(&mut loss, &scores, row);
                assert!((gradient - expected[0]).abs() < 1e-12, "gradient {row} at {level}");
                assert!((hessian - expected[1]).abs() < 1e-12, "hessian {row} at {level}");
            }
        })
    });
}
