//! What the bins of one input mean. Bin 0 always holds the missing values.

use super::cuts;
use super::reader::InputReader;
use super::sketch::{Census, Grid};
use crate::error::Result;
use crate::numeric::math::{from_order_key, order_key};
use crate::parallel;

#[derive(Clone)]
pub enum BinMapper {
    /// Trees do not split on this input.
    Unused,
    /// Bin `b` holds the values above cut `b - 2`, up to and including cut `b - 1`.
    Cuts(Vec<f64>),
    /// Bin `b` holds value `b - 1` and no other.
    Exact(Vec<f64>),
    /// This many groups of categories, one in each bin.
    Categories(usize),
}

impl BinMapper {
    pub fn n_bins(&self) -> usize {
        match self {
            Self::Unused => 0,
            Self::Cuts(cuts) => cuts.len() + 2,
            Self::Exact(values) => values.len() + 1,
            Self::Categories(count) => *count,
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

/// The cuts of some inputs of numbers, from passes over all their rows.
pub fn learn_cuts(
    reader: &InputReader,
    max_bins: usize,
    mappers: &mut [(usize, &mut BinMapper)],
) -> Result<()> {
    /// Only so many grids take memory at once.
    const BATCH: usize = 256;
    let (weights, allreduce) = (&reader.sample.weights, reader.sample.allreduce());
    let total: u64 = (0..weights.n_local_rows()).map(|row| weights.count(row)).sum();
    for batch in mappers.chunks_mut(BATCH) {
        let started =
            parallel::map(batch, |(input, scale)| match few_values(reader, *input, max_bins) {
                Some(values) => {
                    **scale = BinMapper::Cuts(
                        values.windows(2).map(|pair| cuts::midpoint(pair[0], pair[1])).collect(),
                    );
                    None
                }
                None => Some((*input, (Grid::new(), &mut **scale))),
            });
        let mut open: Vec<_> = started.into_iter().flatten().collect();
        while !open.is_empty() {
            reader.in_groups(&mut open, |group| count(reader, total, group))?;
            if !allreduce.is_single_worker() {
                let censuses = open.iter().map(|(_, (grid, _))| grid.census()).collect();
                let censuses = allreduce.reduce(censuses, |all: &mut Vec<Census>, more| {
                    all.iter_mut().zip(more).for_each(|(census, other)| census.merge(other))
                });
                open.iter_mut()
                    .zip(censuses)
                    .for_each(|((_, (grid, _)), census)| grid.adopt(census));
            }
            parallel::map(&mut open, |(_, (grid, scale))| {
                if let Some(clusters) = grid.finish_pass(max_bins, weights.unit) {
                    **scale = BinMapper::Cuts(cuts::choose(&clusters, max_bins));
                }
            });
            open.retain(|(_, (_, scale))| !matches!(scale, BinMapper::Cuts(_)));
        }
    }
    Ok(())
}

/// An input's distinct values, if it has so few rows that each value gets a bin. A grid would find the same.
fn few_values(reader: &InputReader, input: usize, max_bins: usize) -> Option<Vec<f64>> {
    let n_rows = reader.sample.n_local_rows();
    (n_rows <= max_bins && reader.sample.allreduce().is_single_worker()).then(|| {
        let mut values = vec![0.0; n_rows];
        reader.read(input, &(0..n_rows as u32).collect::<Vec<_>>(), &mut values);
        let mut keys: Vec<u64> =
            values.into_iter().filter(|value| !value.is_nan()).map(order_key).collect();
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().map(from_order_key).collect()
    })
}

/// One pass over some inputs. `total` is the summed counts of the rows.
fn count(
    reader: &InputReader,
    total: u64,
    grids: &mut [(usize, (Grid, &mut BinMapper))],
) -> Result<()> {
    let (weights, mut dense) = (&reader.sample.weights, Vec::new());
    for (input, (grid, _)) in grids {
        let Some((rows, values)) = reader.stored(*input) else {
            dense.push((*input, grid));
            continue;
        };
        let counts = rows.iter().map(|&row| weights.count(row as usize));
        grid.add(&values, counts.clone());
        if rows.len() < weights.n_local_rows() {
            grid.add(&[0.0], std::iter::once(total - counts.sum::<u64>()));
        }
    }
    reader.for_each_tile(&mut dense, |grid, start, values| {
        if weights.are_ones {
            grid.add(values, std::iter::repeat(1))
        } else {
            grid.add(values, (start..).map(|row| weights.count(row)))
        }
    })
}
