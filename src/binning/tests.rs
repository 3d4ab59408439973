//! Binning by tiles, blocks and tallies against one plain pass over each whole column.

use super::sketching::cuts_of_values;
use super::{BinMapper, BinnedData, BinningOptions, InputReader};
use crate::data::{Dataset, Number, Schema, Table};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::at_each_level;
use crate::parallel::{self, AllReduce};

/// Each makes a column's value from a uniform draw and from how far down the table its row is.
const SHAPES: [fn(f64, f64) -> f64; 13] = [
    |u, _| u - 0.5,
    |u, _| (60.0 * u).exp(),
    |u, _| if u < 0.3 { f64::NAN } else { 1.0 / (u - 0.6) },
    |u, _| if u < 0.9 { 0.0 } else { u },
    |u, _| [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY][(5.0 * u) as usize],
    // These lie on either side of the limits on bins, on codes and on the size of a tally.
    |u, _| (255.0 * u).floor(),
    |u, _| (256.0 * u).floor(),
    |u, _| (257.0 * u).floor(),
    |u, _| (400.0 * u * u).floor() / 10.0,
    |u, _| (3000.0 * u).floor(),
    // The blocks of rows differ in their values, and in whether they have few.
    |_, depth| (300.0 * depth).floor(),
    |u, depth| if depth < 0.9 { (3.0 * u).floor() } else { u },
    |u, _| 1000.0 + u / 100.0,
];

fn matrix(n_rows: usize) -> impl Iterator<Item = f64> {
    (0..n_rows * SHAPES.len()).map(move |at| {
        let draw = RngKey::new(0, Purpose::Rows).at(at).uniform();
        SHAPES[at % SHAPES.len()](draw, (at / SHAPES.len()) as f64 / n_rows as f64)
    })
}

fn check<T: Number + Into<f64>>(matrix: &[T], weights: Option<&[f64]>, max_bins: usize) {
    let table = Table::from_rows(matrix, SHAPES.len()).unwrap();
    let targets = vec![0.0; table.n_rows()];
    let data = Dataset { weights, ..Dataset::new(table, &targets) };
    let sample = data.sample("", AllReduce::default(), &[]).unwrap();
    let schema = Schema::learn(&sample, &[]).unwrap();
    let reader = InputReader::new(&sample, &schema, &[]).unwrap();
    let options = BinningOptions { max_bins: Some(max_bins), ..BinningOptions::default() };
    let binned = BinnedData::learn(reader, options, &|_| unreachable!()).unwrap();

    for (input, mapper) in binned.mappers().iter().enumerate() {
        let rows = (0..targets.len()).filter(|&row| weights.is_none_or(|all| all[row] > 0.0));
        let values: Vec<f64> = rows.map(|row| matrix[row * SHAPES.len() + input].into()).collect();
        let BinMapper::Cuts(cuts) = mapper else { panic!("input {input} has no cuts") };
        assert_eq!(*cuts, cuts_of_values(&values, &sample.weights, max_bins), "input {input}");
        let bins = binned.matrix.bytes.get(input).unwrap().starting_at(0).map(usize::from);
        assert!(bins.eq(values.iter().map(|&value| mapper.bin(value))), "input {input}");
    }
}

#[test]
fn every_type_and_cpu_level_gives_the_plain_cuts_and_bins() {
    let wide: Vec<f64> = matrix(2503).collect();
    let narrow: Vec<f32> = wide.iter().map(|&value| value as f32).collect();
    let whole: Vec<i32> = wide.iter().map(|&value| value as i32).collect();
    let repeats: Vec<f64> = (0..2503).map(|row| f64::from(row % 4)).collect();
    at_each_level(|_| {
        for (weights, max_bins) in [(None, 255), (Some(&repeats[..]), 255), (None, 16)] {
            parallel::with_n_threads(1, || {
                check(&wide, weights, max_bins);
                check(&narrow, weights, max_bins);
                check(&whole, weights, max_bins);
            });
        }
    });
}

#[test]
fn blocks_of_rows_give_the_plain_cuts_and_bins() {
    let n_rows = 100_003;
    let values: Vec<f32> = matrix(n_rows).map(|value| value as f32).collect();
    let weights: Vec<f64> = (0..n_rows).map(|row| (row % 99) as f64 / 7.0).collect();
    for (n_threads, weights) in [(1, None), (3, None), (6, Some(&weights[..]))] {
        parallel::run_on_shared_pool(n_threads, || check(&values, weights, 255)).unwrap();
    }
}
