//! What the bins of one input mean. Bin 0 always holds the missing values.

use super::cuts;
use crate::memory;
use crate::numeric::bucketize::Bucketizer;
use crate::numeric::math::{MISSING_ORDER_KEY, from_order_key};

#[derive(Clone, PartialEq)]
pub enum BinMapper {
    /// Trees do not split on this input.
    Unused,
    /// Bin `b` holds the values above cut `b - 2`, up to and including cut `b - 1`.
    Cuts(Vec<f64>),
    /// Bin `b` holds value `b - 1` and no other. An input of numbers starts with no values here.
    Exact(Vec<f64>),
    /// This many groups of categories, one in each bin.
    Categories(usize),
}

impl BinMapper {
    /// The mapper of an input of numbers whose bins are yet to be chosen.
    pub const NUMBERS: Self = Self::Exact(Vec::new());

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

    /// The fast way to find the bins of many numbers, if there are cuts.
    pub fn bucketizer(&self) -> Option<Bucketizer> {
        let Self::Cuts(cuts) = self else { return None };
        Some(Bucketizer::new(cuts))
    }

    /// A threshold midway between a node's last bin on the left and its first on the right.
    /// With no bin on the right, the split separates the missing values from all others.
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

/// Writes the bin of each value. An input without a bucketizer is categorical, and its values are
/// its bins.
pub fn write_bins(bucketizer: Option<&Bucketizer>, values: &[f64], bins: &mut [u8]) {
    match bucketizer {
        Some(bucketizer) => bucketizer.bins(values, bins),
        None => bins.iter_mut().zip(values).for_each(|(bin, &value)| *bin = value as u8),
    }
}

/// The distinct numbers that some sorted order keys stand for, without the missing value.
pub fn distinct_values(sorted_keys: impl IntoIterator<Item = u64>) -> Vec<f64> {
    let present = sorted_keys.into_iter().filter(|&key| key != MISSING_ORDER_KEY);
    let mut values: Vec<f64> = memory::collect(present.map(from_order_key));
    values.dedup();
    values
}
