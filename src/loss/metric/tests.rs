//! Each metric against its definition, written as plain loops.

use super::Metric;
use crate::data::{Dataset, Sample, Table};
use crate::loss::tests::draws;
use crate::model::{Combine, Link, Scores};
use crate::numeric::simd::at_each_level;
use crate::params::Scoring;

/// More than one chunk of rows, and no multiple of any vector's length.
const N_ROWS: usize = 601;
const N_QUERIES: usize = 25;

/// Runs a test at each CPU level, on rows of equal, whole and fractional weights.
/// Every `N_QUERIES`th row belongs to the same query.
fn with_samples(targets: &[f64], test: impl Fn(&Sample)) {
    let queries: Vec<i64> = (0..N_ROWS).map(|row| (row % N_QUERIES) as i64).collect();
    let fractional: Vec<f64> = draws(1, N_ROWS).iter().map(|draw| 1.0 + 3.0 * draw).collect();
    let whole: Vec<f64> = fractional.iter().map(|weight| weight.floor()).collect();
    for weights in [None, Some(&whole[..]), Some(&fractional[..])] {
        let table = Table::from_rows(&[0.0; N_ROWS], 1).unwrap();
        let data = Dataset { weights, queries: Some(&queries), ..Dataset::new(table, targets) };
        let sample = data.sample("", Default::default(), &[]).unwrap();
        at_each_level(|_| test(&sample));
    }
}

/// Whole numbers below `count`, for each row of each output.
fn whole_draws(stream: usize, count: usize, n_outputs: usize) -> Vec<f64> {
    draws(stream, n_outputs * N_ROWS).iter().map(|draw| (draw * count as f64).floor()).collect()
}

fn scores_of(values: &[f64]) -> Scores {
    Scores::new(&vec![0.0; values.len() / N_ROWS], Combine::Sum, N_ROWS, Some(values))
}

/// The weighted mean of a term over some rows.
fn mean_over(sample: &Sample, rows: &[usize], term: impl Fn(usize) -> f64) -> f64 {
    let total: f64 = rows.iter().map(|&row| sample.weights.get(row) * term(row)).sum();
    total / rows.iter().map(|&row| sample.weights.get(row)).sum::<f64>()
}

fn rows_where(keep: impl Fn(usize) -> bool) -> Vec<usize> {
    (0..N_ROWS).filter(|&row| keep(row)).collect()
}

fn mean(sample: &Sample, term: impl Fn(usize) -> f64) -> f64 {
    mean_over(sample, &rows_where(|_| true), term)
}

fn check(scoring: Scoring, sample: &Sample, link: Link, scores: &[f64], expected: f64) {
    let metric = Metric::new("", &scoring, sample, &link, None).unwrap();
    let found = metric.score(&scores_of(scores)).unwrap();
    assert!((found - expected).abs() < 1e-12, "{scoring:?} is {found}, not {expected}");
}

#[test]
fn class_metrics_match_their_definitions() {
    // The last of four classes has no rows, and many scores are tied.
    for (n_classes, n_present, n_outputs, link) in
        [(2, 2, 1, Link::Logistic(1.0)), (4, 3, 4, Link::Softmax(1.0))]
    {
        let targets = whole_draws(0, n_present, 1);
        let scores: Vec<f64> = whole_draws(2, 5, n_outputs).iter().map(|draw| draw - 2.0).collect();
        let score = |row: usize, class: usize| match n_outputs {
            1 => scores[row] * class as f64,
            _ => scores[class * N_ROWS + row],
        };
        let class_of = |row: usize| targets[row] as usize;
        let is_right = |row: usize| {
            let is_best =
                |&class: &usize| (0..n_classes).all(|other| score(row, other) <= score(row, class));
            f64::from((0..n_classes).find(is_best) == Some(class_of(row)))
        };
        let log_probability = |row: usize| {
            let total: f64 = (0..n_classes).map(|class| score(row, class).exp()).sum();
            score(row, class_of(row)) - total.ln()
        };
        with_samples(&targets, |sample| {
            let accuracy = mean(sample, is_right);
            let recall =
                |class| mean_over(sample, &rows_where(|row| class_of(row) == class), is_right);
            let mean_recall = (0..n_present).map(recall).sum::<f64>() / n_present as f64;
            check(Scoring::Accuracy, sample, link.clone(), &scores, accuracy);
            check(Scoring::BalancedAccuracy, sample, link.clone(), &scores, mean_recall);
            check(
                Scoring::NegLogLoss,
                sample,
                link.clone(),
                &scores,
                mean(sample, log_probability),
            );
        });
    }
}

#[test]
fn areas_match_a_loop_over_pairs() {
    let targets = whole_draws(0, 2, 1);
    let scores: Vec<f64> = whole_draws(2, 20, 1).iter().zip(&targets).map(|(a, b)| a + b).collect();
    let negatives = rows_where(|row| targets[row] == 0.0);
    let positives = rows_where(|row| targets[row] == 1.0);
    with_samples(&targets, |sample| {
        let wins = |a: usize, b: usize| {
            if scores[a] == scores[b] { 0.5 } else { f64::from(scores[a] > scores[b]) }
        };
        let share_beaten = |row| mean_over(sample, &negatives, |other| wins(row, other));
        let precision = |row: usize| {
            mean_over(sample, &rows_where(|other| scores[other] >= scores[row]), |other| {
                targets[other]
            })
        };
        let link = Link::Logistic(1.0);
        check(
            Scoring::RocAuc,
            sample,
            link.clone(),
            &scores,
            mean_over(sample, &positives, share_beaten),
        );
        let expected = mean_over(sample, &positives, precision);
        check(Scoring::AveragePrecision, sample, link, &scores, expected);
    });
}

#[test]
fn regression_metrics_match_their_definitions() {
    let targets = draws(0, 2 * N_ROWS);
    let scores = draws(2, 2 * N_ROWS);
    with_samples(&targets, |sample| {
        let target = |output: usize, row: usize| targets[output * N_ROWS + row];
        let error =
            |output: usize, row: usize| scores[output * N_ROWS + row].exp() - target(output, row);
        let mse = |output| mean(sample, |row| error(output, row).powi(2));
        let mae = |output| mean(sample, |row| error(output, row).abs());
        let r2 = |output| {
            let centre = mean(sample, |row| target(output, row));
            1.0 - mse(output) / mean(sample, |row| (target(output, row) - centre).powi(2))
        };
        for (scoring, sum_of_outputs) in [
            (Scoring::NegMeanSquaredError, -mse(0) - mse(1)),
            (Scoring::NegRootMeanSquaredError, -mse(0).sqrt() - mse(1).sqrt()),
            (Scoring::NegMeanAbsoluteError, -mae(0) - mae(1)),
            (Scoring::R2, r2(0) + r2(1)),
        ] {
            check(scoring, sample, Link::Exp, &scores, sum_of_outputs / 2.0);
        }
    });
}

#[test]
fn ndcg_matches_its_definition() {
    // The first query has no relevant row.
    let mut targets = whole_draws(0, 4, 1);
    targets.iter_mut().step_by(N_QUERIES).for_each(|target| *target = 0.0);
    let scores = draws(2, N_ROWS);
    let dcg = |rows: &[usize], keys: &[f64]| -> f64 {
        let mut rows = rows.to_vec();
        rows.sort_by(|&a, &b| keys[b].total_cmp(&keys[a]));
        (0..10).map(|rank| (targets[rows[rank]].exp2() - 1.0) / (rank as f64 + 2.0).log2()).sum()
    };
    with_samples(&targets, |sample| {
        let mut total = 0.0;
        let mut total_weight = 0.0;
        for query in 0..N_QUERIES {
            let rows = rows_where(|row| row % N_QUERIES == query);
            let ndcg = if query == 0 { 1.0 } else { dcg(&rows, &scores) / dcg(&rows, &targets) };
            let weight =
                rows.iter().map(|&row| sample.weights.get(row)).sum::<f64>() / rows.len() as f64;
            total += weight * ndcg;
            total_weight += weight;
        }
        check(Scoring::Ndcg, sample, Link::Identity, &scores, total / total_weight);
    });
}
