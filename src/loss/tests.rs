//! The suite that every loss with a value passes: derivatives, best constant and domain.

use super::*;
use crate::data::{Dataset, Table};
use crate::numeric::rng::{Purpose, RngKey};

const ROWS: usize = 61;
type Make = for<'a> fn(&'a Sample<'a>) -> Result<Box<dyn Loss + 'a>>;
/// Turns a uniform draw into a target.
type Target = fn(f64) -> f64;

struct Case {
    make: Make,
    target: Target,
    /// The reported loss over the function that is differentiated.
    reported: f64,
    outside_domain: Option<f64>,
}

fn cases() -> Vec<Case> {
    let case = |make: Make, target, reported, outside_domain| Case {
        make,
        target,
        reported,
        outside_domain,
    };
    let (real, positive): (Target, Target) = (|u| 9.0 * u * u - 2.0, |u| 0.1 + 9.0 * u * u);
    let (binary, count): (Target, Target) = (|u| f64::from(u < 0.3), |u| (3.0 * u).floor());
    vec![
        case(|sample| Ok(Box::new(Pointwise::new(Squared, sample)?)), real, 2.0, None),
        case(|sample| Ok(Box::new(Pointwise::new(Logistic, sample)?)), binary, 1.0, None),
        case(|sample| Ok(Box::new(Pointwise::new(Exponential, sample)?)), binary, 1.0, None),
        case(|sample| Ok(Box::new(Pointwise::new(Poisson, sample)?)), count, 2.0, Some(-1.0)),
        case(|sample| Ok(Box::new(Pointwise::new(Gamma, sample)?)), positive, 2.0, Some(0.0)),
        case(|sample| Ok(Box::new(Pointwise::new(Tweedie(1.3), sample)?)), count, 2.0, Some(-1.0)),
        case(|sample| Ok(Box::new(Softmax::new(sample, 3))), count, 1.0, None),
        case(
            |sample| Ok(Box::new(Pinball { sample, quantiles: vec![0.5], reported: 2.0 })),
            real,
            2.0,
            None,
        ),
        case(
            |sample| Ok(Box::new(Pinball { sample, quantiles: vec![0.2, 0.9], reported: 1.0 })),
            real,
            0.5,
            None,
        ),
        case(
            |sample| Ok(Box::new(Huber::new(sample, 0.3))),
            |u| (u * 61.0).round().powi(3) / 1e4,
            1.0,
            None,
        ),
    ]
}

fn draws(stream: usize, count: usize) -> Vec<f64> {
    (0..count).map(|row| RngKey::new(0, Purpose::Rows).at(stream).at(row).uniform()).collect()
}

fn with_sample(targets: &[f64], offset: Option<&[f64]>, test: impl FnOnce(&Sample)) {
    let (weights, queries): (Vec<f64>, _) =
        (draws(1, ROWS).iter().map(|draw| 1.0 + draw).collect(), [0; ROWS]);
    let table = Table::from_rows(&[0.0; ROWS], 1).unwrap();
    let data = Dataset {
        weights: Some(&weights),
        offset,
        queries: Some(&queries),
        ..Dataset::new(table, targets)
    };
    test(&data.sample("", Default::default(), &[]).unwrap());
}

fn derivatives(loss: &mut dyn Loss, scores: &Scores, at: usize) -> [f64; 2] {
    let (mut gradient, mut hessian, row) = ([0.0], [1.0], at % ROWS);
    loss.evaluate(scores).unwrap();
    loss.derive(at / ROWS, row..row + 1, &scores.values[at..=at], &mut gradient, &mut hessian);
    [gradient[0], hessian[0]]
}

#[test]
fn derivatives_match_differences() {
    const STEP: f64 = 1e-5;
    for (number, case) in cases().iter().enumerate() {
        with_sample(
            &draws(0, ROWS).into_iter().map(case.target).collect::<Vec<_>>(),
            None,
            |sample| {
                let mut loss = (case.make)(sample).unwrap();
                let base = loss.baseline().unwrap();
                let scores =
                    Scores::new(&base, Combine::Sum, ROWS, Some(&draws(2, ROWS * base.len())));
                for at in (0..scores.values.len()).step_by(5) {
                    let [gradient, hessian] = derivatives(&mut *loss, &scores, at);
                    let [below, above] = [-STEP, STEP].map(|step| {
                        let mut moved = scores.clone();
                        moved.values[at] += step;
                        (loss.evaluate(&moved).unwrap(), derivatives(&mut *loss, &moved, at)[0])
                    });
                    let share =
                        case.reported * sample.weights.get(at % ROWS) / sample.weights.total;
                    assert!(
                        ((above.0 - below.0) / (2.0 * STEP) / share - gradient).abs() < 1e-5,
                        "gradient of case {number}"
                    );
                    assert!(
                        loss.leaf_fit().is_some()
                            || ((above.1 - below.1) / (2.0 * STEP) - hessian).abs() < 1e-5,
                        "hessian of case {number}"
                    );
                }
            },
        );
    }
}

#[test]
fn no_constant_beats_the_baseline() {
    for (number, case) in cases().iter().enumerate() {
        for offset in [None, Some(&draws(3, ROWS)[..])] {
            with_sample(
                &draws(0, ROWS).into_iter().map(case.target).collect::<Vec<_>>(),
                offset,
                |sample| {
                    let mut loss = (case.make)(sample).unwrap();
                    let base = loss.baseline().unwrap();
                    let mut value = |base: &[f64]| {
                        loss.evaluate(&Scores::new(base, Combine::Sum, ROWS, offset)).unwrap()
                    };
                    let best = value(&base);
                    for (output, step) in
                        (0..base.len()).flat_map(|output| [(output, -0.01), (output, 0.01)])
                    {
                        let mut moved = base.clone();
                        moved[output] += step;
                        // Huber's baseline is the median, which is only near its best constant.
                        assert!(
                            value(&moved) >= best * (1.0 - 1e-3 * f64::from(number == 9)),
                            "case {number}"
                        );
                    }
                },
            );
        }
    }
}

#[test]
fn targets_outside_the_domain_are_refused() {
    for (make, outside) in cases().iter().filter_map(|case| Some((case.make, case.outside_domain?)))
    {
        with_sample(&[&[outside][..], &[1.0; ROWS - 1]].concat(), None, |sample| {
            assert!(make(sample).is_err())
        });
    }
    with_sample(&[32.0; ROWS], None, |sample| assert!(LambdaMart::new(sample).is_err()));
}

/// LambdaMART has no value to differentiate. A constant changes no order, so its gradients cancel.
#[test]
fn lambdas_cancel_and_push_relevant_rows_up() {
    let targets: Vec<f64> = draws(0, ROWS).iter().map(|&draw| f64::from(draw < 0.3)).collect();
    with_sample(&targets, None, |sample| {
        let (mut loss, scores) = (
            LambdaMart::new(sample).unwrap(),
            Scores::new(&[0.0], Combine::Sum, ROWS, Some(&draws(2, ROWS))),
        );
        let found: Vec<[f64; 2]> =
            (0..ROWS).map(|row| derivatives(&mut loss, &scores, row)).collect();
        assert!(found.iter().map(|pair| pair[0]).sum::<f64>().abs() < 1e-12);
        assert!(
            found
                .iter()
                .zip(&targets)
                .all(|(&[gradient, hessian], &target)| (gradient < 0.0) == (target > 0.0)
                    && hessian > 0.0)
        );
    });
}
