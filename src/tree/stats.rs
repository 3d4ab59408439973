//! The statistics that each row adds to a histogram.
//!
//! They are fixed-point integers, so their sums are exact and do not depend on the order of the
//! rows. The *sums* of a node are either a gradient and a hessian, or one weight for each class. A
//! count of rows follows if the weight cannot stand in for it. Every row weighs at least 1, so a
//! bin without weight has no rows.

use super::histogram::Packing;
use smallvec::SmallVec;
use std::ops::Range;

pub type NodeSums = SmallVec<i64, 4>;

/// Every sum has fewer bits than this. A scan can then turn it into a float with an addition, which
/// every CPU level has for vectors, while a conversion of 64-bit integers needs AVX-512.
pub const SUM_BITS: u32 = 51;

/// How the rows' statistics are stored.
#[derive(Clone, Copy)]
pub enum StatsLayout<'a> {
    /// One packed word for each row. The sum of all rows still fits one word.
    Packed { words: &'a [i64], packing: Packing },
    /// One packed word for each row, but only a batch of rows can be summed without overflow.
    /// `largest` is at least the magnitude of any row's gradient, hessian and count.
    PackedInBatches { words: &'a [i64], packing: Packing, largest: [i64; 3] },
    /// Gradients and hessians that are too wide to share a word.
    Wide { gradients: &'a [i64], hessians: &'a [i64] },
    /// Each row adds its weight to the sum of its class.
    Classes { classes: &'a [u16], weights: &'a [i64], n_classes: usize },
}

/// The statistics of every row of a sample.
#[derive(Clone, Copy)]
pub struct RowStats<'a> {
    pub layout: StatsLayout<'a>,
    /// Whether the sums end with a count of rows.
    pub counted: bool,
}

impl RowStats<'_> {
    /// The number of sums that a node has.
    pub fn n_sums(&self) -> usize {
        let before_count = match self.layout {
            StatsLayout::Classes { n_classes, .. } => n_classes,
            _ => 2,
        };
        before_count + usize::from(self.counted)
    }

    /// The number of planes in a histogram, which is the number of words for each bin.
    pub fn n_planes(&self) -> usize {
        match self.layout {
            StatsLayout::Packed { .. } => 1,
            _ => self.n_sums(),
        }
    }

    /// The planes that hold weights. A bin has rows if it is not zero in one of them.
    #[inline(always)]
    pub fn weight_planes(&self) -> Range<usize> {
        match self.layout {
            StatsLayout::Packed { .. } => 0..1,
            StatsLayout::Classes { n_classes, .. } => 0..n_classes,
            StatsLayout::PackedInBatches { .. } | StatsLayout::Wide { .. } => 1..2,
        }
    }

    /// The weight of a node: its hessian, or the total of its classes.
    pub fn weight(&self, sums: &[i64]) -> i64 {
        match self.layout {
            StatsLayout::Classes { n_classes, .. } => sums[..n_classes].iter().sum(),
            _ => sums[1],
        }
    }

    /// A node's sums without the count of rows.
    pub fn without_count<'s>(&self, sums: &'s [i64]) -> &'s [i64] {
        &sums[..sums.len() - usize::from(self.counted)]
    }
}

#[inline]
pub fn add_sums(sums: &mut [i64], others: &[i64]) {
    for (sum, other) in sums.iter_mut().zip(others) {
        *sum += other;
    }
}

#[inline]
pub fn subtract_sums(sums: &mut [i64], others: &[i64]) {
    for (sum, other) in sums.iter_mut().zip(others) {
        *sum -= other;
    }
}
