//! Candidates for oblique splits: the directions in which the target rises.
//!
//! Each comes from a ridge regression of the gradients on a few columns, among the rows that lie
//! near a random one. Such directions serve better than random ones.

use super::gathered::{GatheredRows, RankedColumn};
use super::numbers::NumberColumn;
use crate::binning::Residuals;
use crate::data::Derived;
use crate::numeric::math::{exp, square};
use crate::numeric::rng::RngKey;
use crate::parallel;

const N_DIRECTIONS: usize = 120;
/// A direction is sought among two columns, or up to this many.
const MAX_TERMS: usize = 6;
/// The regressions use at most this many rows, evenly spaced.
const MAX_ROWS: usize = 4096;
/// A neighbourhood has all of those rows, or down to e to the minus this many,
const MAX_LOG_SHRINKAGE: f64 = 3.5;
/// but at least this many.
const MIN_NEIGHBOURS: usize = 60;
/// This share of a column's values at each end is clipped, so that outliers do not decide.
const TAIL_SHARE: f64 = 0.02;
/// The ridge penalty for each row, on columns of unit variance.
const RIDGE: f64 = 1e-3;
/// The regression is solved by this many sweeps of coordinate descent.
const N_SWEEPS: usize = 200;
/// A term is dropped if its weight, on that scale, is under this share of the largest.
const MIN_WEIGHT_SHARE: f64 = 0.05;

/// A column with its mean removed and with unit variance. A missing value is 0.
struct Standardized {
    column: u32,
    values: Vec<f64>,
    deviation: f64,
    /// How likely it is to be drawn, relative to the others.
    chance: f64,
}

/// Some of the rows of a search.
struct Regressions {
    columns: Vec<Standardized>,
    weights: Vec<f64>,
    /// For each output, the gradients times the weights.
    gradients: Vec<Vec<f64>>,
}

pub fn candidates(
    rows: &GatheredRows,
    numbers: &[NumberColumn],
    residuals: &[Residuals],
    key: RngKey,
) -> Vec<Derived> {
    let step = rows.n_rows().div_ceil(MAX_ROWS);
    let spaced = |values: &[f64]| -> Vec<f64> { values.iter().step_by(step).copied().collect() };
    let regressions = Regressions {
        columns: numbers
            .iter()
            .filter_map(|of| standardize(of.ranked, &spaced(&of.values)))
            .collect(),
        weights: spaced(&rows.weights),
        gradients: residuals.iter().map(|output| spaced(&output.gradients)).collect(),
    };
    if regressions.columns.len() < 2 {
        return Vec::new();
    }
    // Each output also gets the direction of all columns in all rows, which is a linear model.
    let all_columns: Vec<&Standardized> = regressions.columns.iter().collect();
    let all_rows: Vec<usize> = (0..regressions.weights.len()).collect();
    let linear = (0..residuals.len()).map(|of| regressions.direction(&all_columns, &all_rows, of));
    let local = parallel::map(0..N_DIRECTIONS, |at| regressions.local_direction(key.at(at)));
    linear.chain(local).flatten().collect()
}

/// `None` if the column has no spread.
fn standardize(
    RankedColumn { column, gain }: RankedColumn,
    values: &[f64],
) -> Option<Standardized> {
    let mut sorted: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    let n_in_tail = (TAIL_SHARE * sorted.len() as f64) as usize;
    let lowest = *sorted.get(n_in_tail)?;
    let highest = sorted[sorted.len() - 1 - n_in_tail];
    // On this scale, squares are finite whatever the column's unit.
    let scaled = |value: f64| (value.clamp(lowest, highest) - lowest) / (highest - lowest);
    let count = sorted.len() as f64;
    let mean = sorted.iter().map(|&value| scaled(value)).sum::<f64>() / count;
    let squares = sorted.iter().map(|&value| square(scaled(value) - mean));
    let spread = (squares.sum::<f64>() / count).sqrt();
    let standardized =
        |&value: &f64| if value.is_nan() { 0.0 } else { (scaled(value) - mean) / spread };
    let deviation = spread * (highest - lowest);
    deviation.is_normal().then(|| Standardized {
        column,
        values: values.iter().map(standardized).collect(),
        deviation,
        chance: gain.sqrt().max(f64::EPSILON),
    })
}

impl Regressions {
    /// The direction of a random output on random columns, near a random row.
    fn local_direction(&self, key: RngKey) -> Option<Derived> {
        let [count_key, columns_key, centre_key, size_key, output_key] =
            std::array::from_fn(|purpose| key.at(purpose));
        let n_terms = 2 + count_key.below(MAX_TERMS - 1);
        let columns = self.draw_columns(n_terms, columns_key);

        let n_rows = self.weights.len();
        let centre = centre_key.below(n_rows);
        let distance = |row: usize| -> f64 {
            columns.iter().map(|of| square(of.values[row] - of.values[centre])).sum()
        };
        let share = exp(-MAX_LOG_SHRINKAGE * size_key.uniform());
        let n_neighbours = ((share * n_rows as f64) as usize).max(MIN_NEIGHBOURS).min(n_rows);
        let distances: Vec<f64> = (0..n_rows).map(distance).collect();
        let radius = *distances.clone().select_nth_unstable_by(n_neighbours - 1, f64::total_cmp).1;
        let neighbours: Vec<usize> = (0..n_rows).filter(|&row| distances[row] <= radius).collect();
        self.direction(&columns, &neighbours, output_key.below(self.gradients.len()))
    }

    /// Draws up to `count` columns by their chances, without replacement.
    fn draw_columns(&self, count: usize, key: RngKey) -> Vec<&Standardized> {
        let mut remaining: Vec<&Standardized> = self.columns.iter().collect();
        let draw = |number: usize| {
            let total: f64 = remaining.iter().map(|column| column.chance).sum();
            let mut rest = total * key.at(number).uniform();
            let is_reached = |column: &&Standardized| {
                rest -= column.chance;
                rest < 0.0
            };
            remaining.remove(remaining.iter().position(is_reached).unwrap_or(0))
        };
        (0..count.min(self.columns.len())).map(draw).collect()
    }

    /// The direction in which an output should rise in these rows. `None` unless it has two terms.
    fn direction(
        &self,
        columns: &[&Standardized],
        rows: &[usize],
        output: usize,
    ) -> Option<Derived> {
        let total: f64 = rows.iter().map(|&row| self.weights[row]).sum();
        let centred = |column: &&Standardized| -> Vec<f64> {
            let sum: f64 = rows.iter().map(|&row| self.weights[row] * column.values[row]).sum();
            rows.iter().map(|&row| column.values[row] - sum / total).collect()
        };
        let centred: Vec<Vec<f64>> = columns.iter().map(centred).collect();
        let products = |factors: &[f64]| -> Vec<f64> {
            let dot = |values: &Vec<f64>| values.iter().zip(factors).map(|(a, b)| a * b).sum();
            centred.iter().map(dot).collect()
        };
        let weighted = |values: &Vec<f64>| -> Vec<f64> {
            rows.iter().zip(values).map(|(&row, value)| self.weights[row] * value).collect()
        };
        let covariances: Vec<Vec<f64>> = centred.iter().map(|of| products(&weighted(of))).collect();
        let descent: Vec<f64> = rows.iter().map(|&row| -self.gradients[output][row]).collect();
        let slopes = solve_ridge(&covariances, &products(&descent), RIDGE * total);

        let largest = slopes.iter().fold(0.0, |most, slope| slope.abs().max(most));
        let mut terms: Vec<(u32, f64)> = (columns.iter().zip(slopes))
            .filter(|(_, slope)| slope.abs() > MIN_WEIGHT_SHARE * largest)
            .map(|(of, slope)| (of.column, slope / largest / of.deviation))
            .collect();
        terms.sort_by_key(|&(column, _)| column);
        let (columns, weights): (Vec<u32>, Vec<f64>) = terms.into_iter().unzip();
        (columns.len() > 1).then_some(Derived::Oblique { columns, weights })
    }
}

/// Solves `(matrix + penalty × identity) x = right`, where the matrix is a covariance matrix.
fn solve_ridge(matrix: &[Vec<f64>], right: &[f64], penalty: f64) -> Vec<f64> {
    let mut solution = vec![0.0; right.len()];
    for _ in 0..N_SWEEPS {
        for (at, row) in matrix.iter().enumerate() {
            solution[at] = 0.0;
            let explained: f64 = row.iter().zip(&solution).map(|(a, b)| a * b).sum();
            solution[at] = (right[at] - explained) / (row[at] + penalty);
        }
    }
    solution
}
