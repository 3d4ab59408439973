//! Quantized derivatives and leaf sums, against the floats that they stand for.

use super::{Quantization, QuantizedTotals};
use crate::boost::Derivatives;
use crate::data::Weights;
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::at_each_level;
use crate::parallel::{AllReduce, run_on_shared_pool};
use crate::tree::SUM_BITS;
use std::collections::BTreeSet;

/// Enough for three threads, and no multiple of any chunk's length.
const N_ROWS: usize = 4001;

fn draws(stream: usize, count: usize, shape: impl Fn(f64) -> f64) -> Vec<f64> {
    let key = RngKey::new(0, Purpose::Rows).at(stream);
    (0..count).map(|row| shape(key.at(row).uniform())).collect()
}

#[derive(Clone)]
struct QuantizeCase {
    gradients: Vec<f64>,
    hessians: Option<Vec<f64>>,
    weights: Option<Vec<f64>>,
    bag: Option<Vec<bool>>,
    counted: bool,
    is_exact: bool,
}

/// What quantizing gives, with each row's gradient and hessian unpacked.
struct QuantizeOutcome {
    quantization: Quantization,
    totals: QuantizedTotals,
    rows: Vec<[i64; 2]>,
}

impl QuantizeOutcome {
    fn layout(&self) -> &'static str {
        match self.quantization.packing {
            Some(_) if self.quantization.in_batches => "batches",
            Some(_) => "packed",
            None => "wide",
        }
    }

    fn scales(&self) -> [f64; 2] {
        [self.quantization.gradient_scale, self.quantization.hessian_scale]
    }
}

impl QuantizeCase {
    fn plain(n_rows: usize) -> Self {
        Self {
            gradients: draws(0, n_rows, |draw| draw - 0.4),
            hessians: Some(draws(1, n_rows, |draw| 0.05 + draw / 5.0)),
            weights: None,
            bag: None,
            counted: false,
            is_exact: false,
        }
    }

    fn derivatives(&self) -> (Derivatives, Weights<'_>) {
        let values = self.weights.as_deref().map(Into::into);
        let weights = Weights::new(values, self.gradients.len(), AllReduce::default());
        let mut derivatives = Derivatives::default();
        let filled =
            derivatives.fill(&weights, self.hessians.is_some(), |rows, gradients, hessians| {
                gradients.copy_from_slice(&self.gradients[rows.clone()]);
                if let Some(all) = &self.hessians {
                    hessians.copy_from_slice(&all[rows]);
                }
            });
        filled.unwrap();
        (derivatives, weights)
    }

    fn quantize(&self) -> QuantizeOutcome {
        let (mut derivatives, weights) = self.derivatives();
        let (quantization, totals) =
            derivatives.quantize(&weights, self.bag.as_deref(), self.counted, self.is_exact);
        let quantized = &derivatives.quantized;
        let unpack = |(row, &word): (usize, &i64)| match quantization.packing {
            Some(packing) => [packing.unpack(word)[0], packing.unpack(word)[1]],
            None => [word, quantized.hessians[row]],
        };
        let rows = quantized.words.iter().enumerate().map(unpack).collect();
        QuantizeOutcome { quantization, totals, rows }
    }

    fn is_in_bag(&self, row: usize) -> bool {
        self.bag.as_ref().is_none_or(|bag| bag[row])
    }

    /// A row's gradient and hessian, before its weight.
    fn floats(&self, row: usize) -> [f64; 2] {
        [self.gradients[row], self.hessians.as_ref().map_or(1.0, |hessians| hessians[row])]
    }
}

/// Every kind of hessians, weights and bag together, and then the extremes.
fn cases() -> Vec<QuantizeCase> {
    let plain = QuantizeCase::plain(N_ROWS);
    let whole = draws(2, N_ROWS, |draw| (1.0 + 3.0 * draw).floor());
    let fractional = draws(2, N_ROWS, |draw| 0.5 + draw);
    let bag: Vec<bool> = draws(3, N_ROWS, |draw| draw).iter().map(|&draw| draw < 0.6).collect();
    let mut cases = Vec::new();
    for hessians in [None, plain.hessians.clone()] {
        for weights in [None, Some(whole.clone()), Some(fractional.clone())] {
            for (bag, counted, is_exact) in
                [(None, false, false), (Some(bag.clone()), true, false), (None, true, true)]
            {
                let hessians = hessians.clone();
                let weights = weights.clone();
                cases.push(QuantizeCase {
                    hessians,
                    weights,
                    bag,
                    counted,
                    is_exact,
                    ..plain.clone()
                });
            }
        }
    }
    // Gradients of one sign make the largest sums.
    for size in [1e-200, -1.0, 1e200] {
        let gradients = draws(0, N_ROWS, |draw| size * (1.0 + draw));
        cases.push(QuantizeCase { gradients, ..plain.clone() });
    }
    cases.push(with_outlier());
    cases.push(QuantizeCase { counted: true, ..QuantizeCase::plain(200_000) });
    cases
}

fn with_outlier() -> QuantizeCase {
    let mut case = QuantizeCase::plain(N_ROWS);
    case.gradients[7] = 1e11;
    case
}

#[test]
fn each_row_is_rounded_to_the_nearest_level_without_bias() {
    for (number, case) in cases().iter().enumerate() {
        let (_, weights) = case.derivatives();
        at_each_level(|level| {
            let outcome = case.quantize();
            let [gradient_scale, hessian_scale] = outcome.scales();
            let mut total_error = 0.0;
            for (row, &found) in outcome.rows.iter().enumerate() {
                let (factor, repeats) = weights.factors(row);
                let repeats = if case.is_in_bag(row) { repeats } else { 0.0 };
                let [gradient, hessian] = case.floats(row);
                let gradient = gradient * factor * gradient_scale;
                let hessian = (hessian * factor * hessian_scale).max(1.0);
                let expected = [gradient, hessian].map(|x| (x.round_ties_even() * repeats) as i64);
                assert_eq!(found, expected, "row {row} of case {number} at {level}");
                total_error += found[0] as f64 - gradient * repeats;
            }
            // Unbiased errors grow with the root of the rows. This is over six standard deviations.
            let limit = 4.0 * (outcome.rows.len() as f64).sqrt();
            assert!(total_error.abs() < limit, "case {number} at {level}");
        });
    }
}

#[test]
fn totals_are_right_and_no_sum_overflows_its_field() {
    let mut layouts = BTreeSet::new();
    for (number, case) in cases().iter().enumerate() {
        at_each_level(|level| {
            let outcome = case.quantize();
            let QuantizeOutcome { quantization, totals, rows } = &outcome;
            layouts.insert(outcome.layout());
            let sum = |term: fn(&[i64; 2]) -> i64| rows.iter().map(term).sum::<i64>();
            let n_in_bag = (0..rows.len()).filter(|&row| case.is_in_bag(row)).count() as i64;
            assert_eq!(
                [totals.gradient, totals.hessian, totals.n_rows],
                [sum(|row| row[0]), sum(|row| row[1]), n_in_bag],
                "case {number} at {level}"
            );
            assert!(rows.iter().all(|row| row[0].abs() <= totals.gradient_bound));
            assert!(rows.iter().all(|row| row[1] <= totals.hessian_bound));

            // No node's sums can be larger than these.
            let largest =
                [sum(|row| row[0].abs()), totals.hessian, n_in_bag * i64::from(case.counted)];
            assert!(largest.iter().all(|sum| sum >> SUM_BITS == 0), "case {number} at {level}");
            if let Some(packing) = quantization.packing {
                let one_row = [totals.gradient_bound, totals.hessian_bound, case.counted.into()];
                let must_fit = if quantization.in_batches { one_row } else { largest };
                assert!(packing.holds(must_fit), "case {number} at {level}");
            }
        });
    }
    assert_eq!(layouts, BTreeSet::from(["batches", "packed", "wide"]));
}

#[test]
fn an_outlier_does_not_silence_the_other_rows() {
    assert_eq!(QuantizeCase::plain(N_ROWS).quantize().layout(), "packed");
    let outcome = with_outlier().quantize();
    assert_eq!(outcome.layout(), "wide");
    assert!(outcome.rows.iter().filter(|row| row[0] == 0).count() < N_ROWS / 200);
}

#[test]
fn the_number_of_threads_changes_nothing() {
    for (number, case) in cases().iter().enumerate() {
        let alone = case.quantize();
        let together = run_on_shared_pool(3, || case.quantize()).unwrap();
        assert_eq!(alone.scales(), together.scales(), "case {number}");
        assert_eq!(alone.totals, together.totals, "case {number}");
        assert!(alone.rows == together.rows, "case {number}");
    }
}

#[test]
fn whole_weights_are_exactly_repeats() {
    let counts = draws(2, N_ROWS, |draw| (1.0 + 3.0 * draw).floor());
    let repeat = |values: &Vec<f64>| -> Vec<f64> {
        values
            .iter()
            .zip(&counts)
            .flat_map(|(&value, &count)| vec![value; count as usize])
            .collect()
    };
    let plain = QuantizeCase::plain(N_ROWS);
    for case in [QuantizeCase { hessians: None, ..plain.clone() }, plain] {
        let weighted = QuantizeCase { weights: Some(counts.clone()), ..case.clone() }.quantize();
        let gradients = repeat(&case.gradients);
        let hessians = case.hessians.as_ref().map(repeat);
        let repeated = QuantizeCase { gradients, hessians, ..case }.quantize();
        assert_eq!(weighted.scales(), repeated.scales());
        assert_eq!(weighted.totals.gradient, repeated.totals.gradient);
        assert_eq!(weighted.totals.hessian, repeated.totals.hessian);
    }
}

#[test]
fn leaf_sums_match_sums_of_floats() {
    const N_LEAVES: usize = 5;
    for (number, case) in cases().iter().enumerate() {
        let (derivatives, weights) = case.derivatives();
        let leaves = draws(4, case.gradients.len(), |draw| draw * N_LEAVES as f64);
        let leaves: Vec<u32> = leaves.into_iter().map(|leaf| leaf as u32).collect();
        let mut expected = [[0.0; 2]; N_LEAVES];
        for row in (0..leaves.len()).filter(|&row| case.is_in_bag(row)) {
            for (sum, value) in expected[leaves[row] as usize].iter_mut().zip(case.floats(row)) {
                *sum += weights.get(row) * value;
            }
        }
        let leaf_sums = || derivatives.leaf_sums(&weights, case.bag.as_deref(), &leaves, N_LEAVES);
        let on_threads = run_on_shared_pool(3, leaf_sums).unwrap();
        at_each_level(|level| assert_eq!(leaf_sums(), on_threads, "case {number} at {level}"));
        for (found, expected) in on_threads.iter().zip(expected) {
            for field in 0..2 {
                let error = (found[field] - expected[field]).abs();
                assert!(error < 1e-13 * derivatives.totals[field], "case {number}");
            }
        }
    }
}
