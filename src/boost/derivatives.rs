//! The rows' gradients and hessians in full precision, and their sums by leaf.
//!
//! Splits are found on coarser copies, which `quantize.rs` makes. Leaf values come from these sums.

use super::quantize::QuantizedRows;
use crate::data::Weights;
use crate::error::{Result, ensure};
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::group_sums::GroupSums;
use crate::numeric::math::{power_of_two, round, to_int};
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// Rows are worked on in chunks that stay in the fastest cache.
pub const CHUNK_ROWS: usize = 512;
/// A larger sum of gradients or hessians is about to overflow: the fit has diverged.
const MAX_TOTAL: f64 = 1e280;
/// A leaf's sums have this many bits, which leaves an `i64` its sign and one bit to spare.
const LEAF_SUM_BITS: i64 = 62;
/// A leaf's hessian is at least this many fixed-point steps for each row of the sample. Rounding
/// can move a sum by half a step for each row, so a smaller one may be mostly error, or zero. A leaf
/// that light takes a shorter step, where dividing by its rounded hessian would give a wild one.
const MIN_HESSIAN_STEPS_PER_ROW: f64 = 4.0;

/// A scale aims just below its budget. A total such as exactly 1,024 would otherwise put the scale
/// right on a value that it is truncated to, where the total's last bit could change the result.
const BUDGET_SHARE: f64 = 0.999_7;
/// The scale of a total that is zero or nearly so.
const MAX_SCALE: f64 = 1e290;
/// A scale drops this many of the 52 bits of its mantissa.
const DROPPED_SCALE_BITS: u32 = 50;

static ONES: [f64; CHUNK_ROWS] = [1.0; CHUNK_ROWS];

/// Every row's gradient and hessian, before its weight.
#[derive(Default)]
pub struct Derivatives {
    pub(super) gradients: Vec<f64>,
    /// Empty unless `has_hessians`. Every hessian is 1 then.
    hessians: Vec<f64>,
    pub(super) has_hessians: bool,
    /// The weighted sums of the absolute gradients and of the hessians, over all workers.
    pub(super) totals: [f64; 2],
    pub(super) quantized: QuantizedRows,
}

/// The derivatives and weights of at most [`CHUNK_ROWS`] consecutive rows.
#[derive(Clone, Copy)]
pub struct DerivativeChunk<'a> {
    gradients: &'a [f64],
    hessians: &'a [f64],
    /// The two factors of each weight, as in [`Weights::factors`].
    before_rounding: &'a [f64],
    /// This one is 0 for a row that is not in the bag.
    after_rounding: &'a [f64],
    /// If not, all those factors are 1.
    has_factors: bool,
}

/// One row of a [`DerivativeChunk`].
pub struct RowDerivatives {
    pub gradient: f64,
    pub hessian: f64,
    /// The factor of its weight that applies before rounding.
    pub weight: f64,
    /// The factor that applies after rounding, unless it is 1 for all rows.
    repeats: Option<f64>,
}

impl RowDerivatives {
    /// The nearest integer, times the row's repeats.
    #[inline(always)]
    pub fn round_and_repeat(&self, value: f64) -> i64 {
        match self.repeats {
            Some(repeats) => to_int(round(value) * repeats),
            None => to_int(value),
        }
    }
}

impl DerivativeChunk<'_> {
    /// Calls `work` with this chunk. It is compiled once more for rows without weights, and the
    /// compiler then drops the multiplications by 1.
    #[inline(always)]
    pub fn specialized<R>(self, mut work: impl FnMut(Self) -> R) -> R {
        if self.has_factors {
            work(Self { has_factors: true, ..self })
        } else {
            work(Self { has_factors: false, ..self })
        }
    }

    #[inline(always)]
    pub fn rows(self) -> impl Iterator<Item = RowDerivatives> {
        let derivatives = self.gradients.iter().zip(self.hessians);
        let factors = self.before_rounding.iter().zip(self.after_rounding);
        derivatives.zip(factors).map(
            #[inline(always)]
            move |((&gradient, &hessian), (&weight, &repeats))| {
                let (weight, repeats) =
                    if self.has_factors { (weight, Some(repeats)) } else { (1.0, None) };
                RowDerivatives { gradient, hessian, weight, repeats }
            },
        )
    }
}

/// The fixed-point scale that keeps `total * scale` within `budget`. It is truncated to its leading
/// bits, so that a rounding error in the total almost never changes it.
pub fn fixed_point_scale(total: f64, budget: f64) -> f64 {
    let scale = (budget * BUDGET_SHARE / total).min(MAX_SCALE);
    f64::from_bits(scale.to_bits() >> DROPPED_SCALE_BITS << DROPPED_SCALE_BITS)
}

impl Derivatives {
    /// Has `write` fill in the gradients and hessians of each chunk of rows.
    /// Without `has_hessians` it gets an empty slice for the hessians, which are all 1.
    pub fn fill(
        &mut self,
        weights: &Weights,
        has_hessians: bool,
        write: impl Fn(Range<usize>, &mut [f64], &mut [f64]) + Sync + Send,
    ) -> Result<()> {
        let n_rows = weights.n_local_rows();
        self.has_hessians = has_hessians;
        parallel::resize(&mut self.gradients, n_rows);
        parallel::resize(&mut self.hessians, if has_hessians { n_rows } else { 0 });

        let outputs = (&mut self.gradients[..], &mut self.hessians[..]);
        let by_block = parallel::map_row_blocks(n_rows, outputs, |block, (gradients, hessians)| {
            let mut gradient_sum = ExactSum::default();
            let mut hessian_sum = ExactSum::default();
            let mut buffer = [0.0; CHUNK_ROWS];
            for chunk in parallel::row_chunks(0..block.len(), CHUNK_ROWS) {
                let first_row = block.start + chunk.start;
                let gradients = &mut gradients[chunk.clone()];
                let hessians = hessians.get_mut(chunk.clone()).unwrap_or_default();
                write(first_row..first_row + chunk.len(), gradients, hessians);
                gradient_sum =
                    gradient_sum + absolute_sum(gradients, weights, first_row, &mut buffer);
                if has_hessians {
                    hessian_sum =
                        hessian_sum + absolute_sum(hessians, weights, first_row, &mut buffer);
                }
            }
            [gradient_sum, hessian_sum]
        });

        let local_sum = |field: usize| by_block.iter().map(|sums| sums[field]).sum::<ExactSum>();
        let sums = weights.allreduce.sums(vec![local_sum(0), local_sum(1)]);
        let hessian_total = if has_hessians { sums[1].value() } else { weights.total };
        self.totals = [sums[0].value(), hessian_total];
        ensure!(
            self.totals.iter().all(|&total| total < MAX_TOTAL),
            "the fit diverged: its gradients overflow; lower learning_rate"
        );
        Ok(())
    }

    /// The mean gradient, if all gradients are positive or all are negative.
    pub fn mean_gradient_if_one_sided(&self, weights: &Weights) -> Option<f64> {
        let all_have_sign = |sign: f64| {
            let has_exception = self.gradients.iter().any(|gradient| gradient * sign <= 0.0);
            !weights.allreduce.any(has_exception)
        };
        (all_have_sign(1.0) || all_have_sign(-1.0)).then(|| weights.mean(&self.gradients))
    }

    /// Whether every gradient is zero.
    pub fn are_zero(&self) -> bool {
        self.totals[0] == 0.0
    }

    /// One row's gradient and hessian.
    #[inline(always)]
    pub(super) fn of_row(&self, row: usize) -> [f64; 2] {
        [self.gradients[row], self.hessians.get(row).copied().unwrap_or(1.0)]
    }

    /// The gradients and the hessians of at most [`CHUNK_ROWS`] rows.
    #[inline(always)]
    pub(super) fn of_rows(&self, rows: Range<usize>) -> [&[f64]; 2] {
        let ones = &ONES[..rows.len()];
        [&self.gradients[rows.clone()], self.hessians.get(rows).unwrap_or(ones)]
    }

    /// A view of at most [`CHUNK_ROWS`] rows. It needs the `buffer` if there is a bag.
    #[inline(always)]
    pub(super) fn chunk<'a>(
        &'a self,
        weights: &'a Weights,
        bag: Option<&[bool]>,
        rows: Range<usize>,
        buffer: &'a mut [f64; CHUNK_ROWS],
    ) -> DerivativeChunk<'a> {
        let ones = &ONES[..rows.len()];
        let before_rounding = weights.before_rounding().map_or(ones, |all| &all[rows.clone()]);
        let mut after_rounding = weights.after_rounding().map_or(ones, |all| &all[rows.clone()]);
        if let Some(bag) = bag {
            let factors = buffer.iter_mut().zip(after_rounding);
            for ((slot, &factor), &in_bag) in factors.zip(&bag[rows.clone()]) {
                *slot = if in_bag { factor } else { 0.0 };
            }
            after_rounding = &buffer[..rows.len()];
        }
        let has_factors = bag.is_some() || weights.values.is_some();
        let [gradients, hessians] = self.of_rows(rows);
        DerivativeChunk { gradients, hessians, before_rounding, after_rounding, has_factors }
    }

    /// Each leaf's weighted sums of gradients and of hessians, over all workers' rows in the bag.
    /// They are summed in fixed point, and so do not depend on the order of the rows.
    pub fn leaf_sums(
        &self,
        weights: &Weights,
        bag: Option<&[bool]>,
        leaves: &[u32],
        n_leaves: usize,
    ) -> Vec<[f64; 2]> {
        let scales = self.totals.map(|total| fixed_point_scale(total, power_of_two(LEAF_SUM_BITS)));
        let by_block = parallel::map_row_blocks(leaves.len(), (), |block, ()| {
            let mut sums = GroupSums::new(n_leaves);
            let mut buffer = [0.0; CHUNK_ROWS];
            let mut has_large_rows = false;
            let mut terms = [[0; 2]; CHUNK_ROWS];
            for rows in parallel::row_chunks(block, CHUNK_ROWS) {
                vectorized!(self.chunk(weights, bag, rows.clone(), &mut buffer).specialized(
                    #[inline(always)]
                    |chunk| write_fixed_point(chunk, scales, &mut terms, &mut has_large_rows)
                ));
                sums.add_slices(&leaves[rows], &terms);
            }
            sums
        });

        let local_sums = |leaf: usize| {
            let parts = by_block.iter().map(|sums| sums.of(leaf));
            parts.fold([0; 2], |sums, part| [sums[0] + part[0], sums[1] + part[1]])
        };
        let sums = weights.allreduce.sums((0..n_leaves).flat_map(local_sums).collect());
        let min_hessian = MIN_HESSIAN_STEPS_PER_ROW * weights.n_effective_rows();
        sums.chunks(2)
            .map(|sums| [sums[0] as f64 / scales[0], min_hessian.max(sums[1] as f64) / scales[1]])
            .collect()
    }
}

/// The weighted sum of the absolute values of a chunk of rows.
#[inline]
fn absolute_sum(
    values: &[f64],
    weights: &Weights,
    first_row: usize,
    buffer: &mut [f64; CHUNK_ROWS],
) -> ExactSum {
    if weights.values.is_none() {
        return ExactSum::of_magnitudes(values);
    }
    let terms = &mut buffer[..values.len()];
    terms.copy_from_slice(values);
    vectorized!(weights.apply(first_row, terms));
    ExactSum::of_magnitudes(terms)
}

/// Writes `round(derivative * weight * scale) * repeats` for each row's gradient and hessian.
#[inline(always)]
fn write_fixed_point(
    chunk: DerivativeChunk,
    scales: [f64; 2],
    terms: &mut [[i64; 2]],
    has_large_rows: &mut bool,
) {
    let scaled = |row: &RowDerivatives| {
        [row.gradient * row.weight * scales[0], row.hessian * row.weight * scales[1]]
    };
    // Among many rows, hardly any is too large for the quick conversion. After one, it is not tried again.
    if !chunk.has_factors && !*has_large_rows {
        let mut is_too_large = false;
        for (term, row) in terms.iter_mut().zip(chunk.rows()) {
            let [gradient, hessian] = scaled(&row);
            is_too_large |= gradient.abs() + hessian.abs() >= power_of_two(51);
            *term = [to_int(gradient), to_int(hessian)];
        }
        if !is_too_large {
            return;
        }
        *has_large_rows = true;
    }
    for (term, row) in terms.iter_mut().zip(chunk.rows()) {
        let [gradient, hessian] = scaled(&row);
        let repeats = row.round_and_repeat(1.0);
        *term = [
            to_wide_int(gradient).wrapping_mul(repeats),
            to_wide_int(hessian).wrapping_mul(repeats),
        ];
    }
}

/// The nearest integer, for `|x| < 2^63`. It converts the two halves apart, which vectorises.
#[inline(always)]
fn to_wide_int(x: f64) -> i64 {
    let high = x * power_of_two(-32);
    let low = x - round(high) * power_of_two(32);
    (to_int(high) << 32).wrapping_add(to_int(low))
}
