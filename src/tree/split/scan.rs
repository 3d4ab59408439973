//! The running sums along the bins of a histogram, for four inputs at a time.
//!
//! A block has eight lanes and a vector four, so a block is scanned in two *halves*. The sums are
//! kept as integers, which are exact, and turned into floats at each bin for the evaluator.

use super::VECTOR_LANES;
use super::criterion::ScoreFormula;
use super::evaluator::{NodeContext, SplitEvaluator, SumsShape};
use crate::binning::LANES;
use crate::numeric::math::{ROUNDER, power_of_two};
use crate::numeric::simd::inlined;
use crate::tree::histogram::{BlockView, Packing};
use crate::tree::stats::StatsLayout;
use fearless_simd::{f64x4, i64x4, prelude::*, u64x4};

const N_HALVES: usize = LANES / VECTOR_LANES;
/// The most bins that a scan visits. It does not visit bin 0, which holds the missing values.
pub const MAX_SCANNED_BINS: usize = 256;
/// With at least this many bins for each row of a node, it pays to list the occupied bins first.
const SPARSE_BINS_PER_ROW: usize = 4;

/// All the bins that a scan can visit, in the layout of [`ScanPass::bins`].
static ALL_BINS: [u8; MAX_SCANNED_BINS] = {
    let mut bins = [0; MAX_SCANNED_BINS];
    let mut index = 0;
    while index < MAX_SCANNED_BINS {
        bins[index] = index as u8;
        index += 1;
    }
    bins
};

/// One block of a node's histogram, ready to scan.
#[derive(Clone, Copy)]
pub struct BlockScan<'a> {
    pub context: &'a NodeContext<'a>,
    pub view: BlockView<'a>,
    pub n_bins: usize,
    /// Whether each lane has an input that the node may split on.
    pub enabled: [bool; LANES],
    /// The monotone constraint on each lane.
    pub directions: [f64; LANES],
}

/// One pass along the bins of half a block.
#[derive(Clone, Copy)]
pub struct ScanPass<'a> {
    pub half: usize,
    /// The bins to visit, ascending. Each is stored minus one, so that bin 256 fits a byte.
    pub bins: &'a [u8],
    pub missing_left: bool,
    /// Whether to forbid a left child of only missing values. That split is the mirror image of
    /// one with only missing values on the right, which the other pass tries.
    pub skip_mirror: bool,
}

impl BlockScan<'_> {
    /// Whether any lane of a half is to be searched.
    #[inline(always)]
    fn is_enabled(&self, half: usize) -> bool {
        self.enabled[VECTOR_LANES * half..][..VECTOR_LANES].contains(&true)
    }

    /// The halves that have a lane to search.
    #[inline(always)]
    pub fn enabled_halves(&self) -> impl Iterator<Item = usize> {
        (0..N_HALVES).filter(|&half| self.is_enabled(half))
    }

    #[inline(always)]
    fn load<S: Simd>(&self, simd: S, plane: usize, half: usize, bin: usize) -> i64x4<S> {
        i64x4::load_array(simd, self.view.plane(plane)[bin].as_chunks().0[half % N_HALVES])
    }

    /// Whether a bin has rows in any lane of a half.
    #[inline(always)]
    pub fn is_occupied<S: Simd>(&self, simd: S, half: usize, bin: usize) -> bool {
        let mut bits = self.load(simd, 0, half, bin);
        for plane in 1..self.context.stats.n_planes() {
            bits |= self.load(simd, plane, half, bin);
        }
        bits.simd_eq(0).any_false()
    }

    /// Every bin but the missing values', for a [`ScanPass`].
    #[inline(always)]
    pub fn all_bins(&self) -> &'static [u8] {
        &ALL_BINS[..self.n_bins - 1]
    }

    /// Like [`Self::all_bins`], but without the empty bins if the node is so small that most are.
    #[inline(always)]
    pub fn bins_to_visit<'a, S: Simd>(
        &self,
        simd: S,
        half: usize,
        buffer: &'a mut [u8; MAX_SCANNED_BINS],
    ) -> &'a [u8] {
        let all_bins = self.all_bins();
        if SPARSE_BINS_PER_ROW * self.context.n_rows > self.n_bins {
            return all_bins;
        }
        let is_packed = self.context.stats.n_planes() == 1;
        let mut n_occupied = 0;
        for (&bin, cell) in all_bins.iter().zip(&self.view.plane(0)[1..]) {
            // Every bin is written and an empty one is overwritten, which avoids a branch.
            buffer[n_occupied % MAX_SCANNED_BINS] = bin;
            let [a, b, c, d] = cell.as_chunks().0[half % N_HALVES];
            let is_occupied = if is_packed {
                a | b | c | d != 0
            } else {
                self.is_occupied(simd, half, usize::from(bin) + 1)
            };
            n_occupied += usize::from(is_occupied);
        }
        &buffer[..n_occupied]
    }

    /// Calls `visit` with each bin of the pass, and with the sums that a cut after it sends left.
    #[inline(always)]
    pub fn for_each_cut<S: Simd, F: ScoreFormula, H: SumsShape>(
        &self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        pass: ScanPass,
        visit: impl FnMut(&mut SplitEvaluator<S, F, H>, usize, &[f64x4<S>]),
    ) {
        let simd = evaluator.simd;
        let directions = &self.directions[VECTOR_LANES * pass.half..][..VECTOR_LANES];
        evaluator.direction = f64x4::from_slice(simd, directions);
        if let StatsLayout::Packed { packing, .. } = self.context.stats.layout {
            let decoder = PackedDecoder::new(simd, packing);
            let decode = inlined(
                #[inline(always)]
                |running: &[u64x4<S>], left: &mut [f64x4<S>]| decoder.decode(running[0], left),
            );
            let start = [u64x4::splat(simd, SIGN_BIT)];
            self.accumulate(evaluator, pass, start, decode, visit);
        } else {
            // An integer that is added to the bits of `ROUNDER` gives the bits of their sum as a
            // float.
            let decode = inlined(
                #[inline(always)]
                |running: &[u64x4<S>], left: &mut [f64x4<S>]| {
                    for (left, running) in left.iter_mut().zip(running) {
                        *left = running.bitcast::<f64x4<S>>() - ROUNDER;
                    }
                },
            );
            let start = evaluator.shape.filled(u64x4::splat(simd, ROUNDER.to_bits()));
            self.accumulate(evaluator, pass, start, decode, visit);
        }
    }

    /// Adds bin after bin to `running`, which has a vector for each plane.
    /// `decode` turns those into the sums of the left child.
    #[inline(always)]
    fn accumulate<S: Simd, F: ScoreFormula, H: SumsShape>(
        &self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        pass: ScanPass,
        mut running: impl AsMut<[u64x4<S>]>,
        decode: impl Fn(&[u64x4<S>], &mut [f64x4<S>]),
        mut visit: impl FnMut(&mut SplitEvaluator<S, F, H>, usize, &[f64x4<S>]),
    ) {
        let simd = evaluator.simd;
        let zero = f64x4::splat(simd, 0.0);
        let running = running.as_mut();
        let mut left = evaluator.shape.filled(zero);
        let mut add_bin = inlined(
            #[inline(always)]
            |bin: usize, left: &mut [f64x4<S>]| {
                for (plane, running) in running.iter_mut().enumerate() {
                    *running += self.load(simd, plane, pass.half, bin).bitcast::<u64x4<S>>();
                }
                decode(running, left);
            },
        );
        if pass.missing_left {
            add_bin(0, left.as_mut());
        }
        // Every row weighs at least 1. So a left child has more than the missing values only if it
        // weighs at least 1 more than they do.
        let weight_to_exceed =
            if pass.skip_mirror { evaluator.weight(left.as_ref()) } else { zero };
        evaluator.min_left_weight = (weight_to_exceed + 1.0).max(self.context.min_weight);
        for bin in pass.bins.iter().map(|&bin| usize::from(bin) + 1) {
            add_bin(bin, left.as_mut());
            visit(evaluator, bin, left.as_ref());
        }
    }
}

/// A sum of packed words starts from this, which makes its gradient field unsigned.
const SIGN_BIT: u64 = 1 << 63;
/// With an unsigned integer below 2^52 in its mantissa, this float is 2^52 plus that integer.
const TWO_TO_THE_52: f64 = power_of_two(52);

/// Turns sums of packed words into floats, without a conversion instruction.
#[derive(Clone, Copy)]
struct PackedDecoder<S: Simd> {
    gradient_shift: u64x4<S>,
    hessian_shift: u64x4<S>,
    hessian_mask: u64,
    count_mask: u64,
    /// What [`SIGN_BIT`] adds to the gradient.
    gradient_bias: f64,
}

impl<S: Simd> PackedDecoder<S> {
    #[inline(always)]
    fn new(simd: S, packing: Packing) -> Self {
        Self {
            gradient_shift: u64x4::splat(simd, packing.gradient_shift().into()),
            hessian_shift: u64x4::splat(simd, packing.count_bits.into()),
            hessian_mask: (1 << packing.hessian_bits) - 1,
            count_mask: (1 << packing.count_bits) - 1,
            gradient_bias: power_of_two(63 - i64::from(packing.gradient_shift())),
        }
    }

    /// Writes the gradient, the hessian and, if `sums` has room for it, the count.
    #[inline(always)]
    fn decode(self, words: u64x4<S>, sums: &mut [f64x4<S>]) {
        sums[0] = Self::to_float(words >> self.gradient_shift, self.gradient_bias);
        sums[1] = Self::to_float((words >> self.hessian_shift) & self.hessian_mask, 0.0);
        if let Some(count) = sums.get_mut(2) {
            *count = Self::to_float(words & self.count_mask, 0.0);
        }
    }

    /// `field - bias`, exactly.
    #[inline(always)]
    fn to_float(field: u64x4<S>, bias: f64) -> f64x4<S> {
        (field | TWO_TO_THE_52.to_bits()).bitcast::<f64x4<S>>() - (TWO_TO_THE_52 + bias)
    }
}
