//! What each row adds to a histogram: integers, so that sums are exact in any order.
//!
//! A node's *sums* are either a gradient and a hessian, or one weight for each class. If leaves
//! must hold more than one row, a count of rows follows. Every row weighs at least 1.

use smallvec::SmallVec;

pub type NodeSums = SmallVec<[i64; 4]>;

/// No sum may reach this, so that the scan can turn it into a float without a conversion instruction.
pub const SUM_BITS: u32 = 51;

/// The bits of a word that hold a row count (the lowest) and a hessian. The gradient has the rest.
#[derive(Clone, Copy)]
pub struct Packing {
    pub count_bits: u32,
    pub hessian_bits: u32,
}

impl Packing {
    #[inline(always)]
    pub fn gradient_shift(self) -> u32 {
        self.count_bits + self.hessian_bits
    }

    #[inline(always)]
    pub fn pack(self, gradient: i64, hessian: i64) -> i64 {
        (gradient << self.gradient_shift())
            | (hessian << self.count_bits)
            | i64::from(self.count_bits > 0)
    }

    /// The gradient, the hessian and the count.
    #[inline(always)]
    pub fn unpack(self, word: i64) -> [i64; 3] {
        let low_bits = |count: u32| (1 << count) - 1;
        [
            word >> self.gradient_shift(),
            (word >> self.count_bits) & low_bits(self.hessian_bits),
            word & low_bits(self.count_bits),
        ]
    }

    /// Whether a gradient, a hessian and a count of these sizes fit their fields.
    pub fn holds(self, [gradient, hessian, count]: [i64; 3]) -> bool {
        gradient >> (63 - self.gradient_shift()) == 0
            && hessian >> self.hessian_bits == 0
            && count >> self.count_bits == 0
    }
}

#[derive(Clone, Copy)]
pub enum StatsLayout<'a> {
    /// One word for each row, and the sum of all of them still fits a word.
    Packed { words: &'a [i64], packing: Packing },
    /// One word for each row, but only runs of rows can be summed in that form.
    /// No row's fields are larger than `largest`.
    PackedInBatches { words: &'a [i64], packing: Packing, largest: [i64; 3] },
    /// Derivatives and hessians too wide to share a word.
    Wide { gradients: &'a [i64], hessians: &'a [i64] },
    /// Each row adds its weight to the sum of its class.
    Classes { classes: &'a [u16], weights: &'a [i64], n_classes: usize },
}

/// The statistics of every row of a sample.
#[derive(Clone, Copy)]
pub struct RowStats<'a> {
    pub form: StatsLayout<'a>,
    /// Whether sums end with a count of rows.
    pub counted: bool,
}

impl RowStats<'_> {
    /// How many sums a node has.
    pub fn n_sums(&self) -> usize {
        usize::from(self.counted)
            + if let StatsLayout::Classes { n_classes, .. } = self.form { n_classes } else { 2 }
    }

    /// How many words a histogram needs for each bin.
    pub fn n_planes(&self) -> usize {
        if matches!(self.form, StatsLayout::Packed { .. }) { 1 } else { self.n_sums() }
    }

    /// The planes of which one at least is not zero in a bin with rows.
    #[inline(always)]
    pub fn weight_planes(&self) -> std::ops::Range<usize> {
        match self.form {
            StatsLayout::Packed { .. } => 0..1,
            StatsLayout::Classes { n_classes, .. } => 0..n_classes,
            _ => 1..2,
        }
    }

    /// The weight in a node: its hessian, or that of all its classes.
    pub fn weight(&self, sums: &[i64]) -> i64 {
        if let StatsLayout::Classes { n_classes, .. } = self.form {
            sums[..n_classes].iter().sum()
        } else {
            sums[1]
        }
    }
}

/// Adds `sign` times `other` to `sums`.
pub fn add_sums(sums: &mut [i64], other: &[i64], sign: i64) {
    sums.iter_mut().zip(other).for_each(|(sum, other)| *sum += sign * other);
}
