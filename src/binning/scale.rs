//! What the bins of one input mean. Bin 0 always holds the missing values.

use super::cuts;
use super::grid::Grid;
use super::reader::Reader;
use crate::error::Result;

#[derive(Clone)]
pub enum Scale {
    /// Trees do not split on this input.
    Unused,
    /// Bin `b` holds the values above cut `b - 2`, up to and including cut `b - 1`.
    Cuts(Vec<f64>),
    /// Bin `b` holds value `b - 1` and no other.
    Exact(Vec<f64>),
    /// This many groups of categories, one in each bin.
    Groups(usize),
}

impl Scale {
    pub fn n_bins(&self) -> usize {
        match self {
            Self::Unused => 0,
            Self::Cuts(cuts) => cuts.len() + 2,
            Self::Exact(values) => values.len() + 1,
            Self::Groups(count) => *count,
        }
    }

    /// The bin of a number.
    pub fn bin(&self, value: f64) -> usize {
        match self {
            Self::Cuts(bounds) | Self::Exact(bounds) if !value.is_nan() => {
                1 + bounds.partition_point(|&bound| bound < value)
            }
            _ => 0,
        }
    }

    /// A threshold midway between a node's last bin on the left and its first on the right.
    /// With none on the right, the split parts all values from the missing ones.
    pub fn threshold(&self, last_left: usize, first_right: Option<usize>) -> f64 {
        match (self, first_right) {
            (Self::Cuts(cuts), Some(first_right)) => cuts[(last_left + first_right - 1) / 2 - 1],
            (Self::Exact(values), Some(first_right)) => {
                cuts::midpoint(values[last_left - 1], values[first_right - 1])
            }
            _ => f64::INFINITY,
        }
    }
}

/// Row weights as integers, so that their sums do not depend on order.
pub struct Counts {
    weights: Option<Vec<u64>>,
    total: u64,
    /// The integer that stands for a weight of 1.
    pub unit: f64,
}

impl Counts {
    pub fn new(reader: &Reader) -> Self {
        let (weights, n_rows) = (&reader.sample.weights, reader.sample.len());
        let unit =
            if weights.repeats { 1.0 } else { f64::from(1 << 30) * n_rows as f64 / weights.total };
        let weights: Option<Vec<u64>> = weights
            .values
            .as_ref()
            .map(|values| values.iter().map(|weight| ((weight * unit) as u64).max(1)).collect());
        Self {
            total: weights.as_ref().map_or(n_rows as u64, |weights| weights.iter().sum()),
            weights,
            unit,
        }
    }

    pub fn are_equal(&self) -> bool {
        self.weights.is_none()
    }

    pub fn get(&self, row: usize) -> u64 {
        self.weights.as_ref().map_or(1, |weights| weights[row])
    }
}

/// The cuts of some inputs of numbers, from passes over all their rows.
pub fn learn_cuts(
    reader: &Reader,
    counts: &Counts,
    max_bins: usize,
    scales: &mut [(usize, &mut Scale)],
) -> Result<()> {
    let finish = |grid: &mut Grid, scale: &mut Scale| {
        let clusters = grid.finish_pass(max_bins, counts.unit);
        clusters.map(|clusters| *scale = Scale::Cuts(cuts::choose(&clusters, max_bins))).is_some()
    };
    let mut dense = Vec::new();
    for (input, scale) in scales {
        let mut grid = Grid::new();
        let Some((rows, mut values)) = reader.stored(*input) else {
            dense.push((*input, (grid, scale)));
            continue;
        };
        reader.interrupt.check()?;
        let mut weights: Vec<u64> = rows.iter().map(|&row| counts.get(row as usize)).collect();
        if rows.len() < reader.sample.len() {
            values.push(0.0);
            weights.push(counts.total - weights.iter().sum::<u64>());
        }
        loop {
            grid.add(&values, weights.iter().copied());
            if finish(&mut grid, scale) {
                break;
            }
        }
    }
    while !dense.is_empty() {
        reader.for_each_tile(&mut dense, |(grid, _), start, values| match &counts.weights {
            Some(weights) => grid.add(values, weights[start..].iter().copied()),
            None => grid.add(values, std::iter::repeat(1)),
        })?;
        dense.retain_mut(|(_, (grid, scale))| !finish(grid, scale));
    }
    Ok(())
}
