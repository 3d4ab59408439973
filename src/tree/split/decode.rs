//! Turns running sums of a histogram's integers into floats, without a conversion instruction.
//!
//! Only AVX-512 has one for vectors of 64-bit integers. So the integers are placed in the mantissa of
//! a large float, which is then subtracted.

use crate::numeric::math::{ROUNDER, power_of_two};
use crate::tree::histogram::Packing;
use fearless_simd::{f64x4, prelude::*, u32x8, u64x4};

/// Reads the sums of one layout of histogram.
pub trait Decoder<S: Simd>: Copy {
    /// Those of a node's running sums that this layout uses.
    fn planes(running: &mut [u64x4<S>]) -> &mut [u64x4<S>];

    /// What a running sum starts from.
    fn zero(self) -> u64x4<S>;

    /// Writes each of the node's sums.
    fn decode(self, running: &[u64x4<S>], sums: &mut [f64x4<S>]);

    /// Widens a range of running sums of the first plane, so that it holds one more.
    fn widen(range: [u64x4<S>; 2], running: u64x4<S>) -> [u64x4<S>; 2];

    /// A lower and an upper bound on the gradients in such a range.
    fn decode_range(self, range: [u64x4<S>; 2]) -> [f64x4<S>; 2];
}

/// For a histogram with a plane for each sum.
#[derive(Clone, Copy)]
pub struct PlaneDecoder<S: Simd>(pub S);

impl<S: Simd> Decoder<S> for PlaneDecoder<S> {
    #[inline(always)]
    fn planes(running: &mut [u64x4<S>]) -> &mut [u64x4<S>] {
        running
    }

    /// An integer that is added to the bits of `ROUNDER` gives the bits of their sum as a float.
    #[inline(always)]
    fn zero(self) -> u64x4<S> {
        u64x4::splat(self.0, ROUNDER.to_bits())
    }

    #[inline(always)]
    fn decode(self, running: &[u64x4<S>], sums: &mut [f64x4<S>]) {
        for (sum, running) in sums.iter_mut().zip(running) {
            *sum = running.bitcast::<f64x4<S>>() - ROUNDER;
        }
    }

    #[inline(always)]
    fn widen([low, high]: [u64x4<S>; 2], running: u64x4<S>) -> [u64x4<S>; 2] {
        let running: f64x4<S> = running.bitcast();
        let low = running.min(low.bitcast::<f64x4<S>>());
        let high = running.max(high.bitcast::<f64x4<S>>());
        [low.bitcast(), high.bitcast()]
    }

    #[inline(always)]
    fn decode_range(self, [low, high]: [u64x4<S>; 2]) -> [f64x4<S>; 2] {
        [low.bitcast::<f64x4<S>>() - ROUNDER, high.bitcast::<f64x4<S>>() - ROUNDER]
    }
}

/// A sum of packed words starts from this, which makes its gradient field unsigned.
const SIGN_BIT: u64 = 1 << 63;
/// With an unsigned integer below 2^52 in its mantissa, this float is 2^52 plus that integer.
const TWO_TO_THE_52: f64 = power_of_two(52);
const LOW_HALF: u64 = u32::MAX as u64;

/// For a histogram of packed words.
#[derive(Clone, Copy)]
pub struct PackedDecoder<S: Simd> {
    simd: S,
    gradient_shift: u64x4<S>,
    hessian_shift: u64x4<S>,
    hessian_mask: u64,
    count_mask: u64,
    /// What [`SIGN_BIT`] adds to the gradient.
    gradient_bias: f64,
}

impl<S: Simd> PackedDecoder<S> {
    #[inline(always)]
    pub fn new(simd: S, packing: Packing) -> Self {
        Self {
            simd,
            gradient_shift: u64x4::splat(simd, packing.gradient_shift().into()),
            hessian_shift: u64x4::splat(simd, packing.count_bits.into()),
            hessian_mask: (1 << packing.hessian_bits) - 1,
            count_mask: (1 << packing.count_bits) - 1,
            gradient_bias: power_of_two(63 - i64::from(packing.gradient_shift())),
        }
    }

    #[inline(always)]
    fn gradient(self, words: u64x4<S>) -> f64x4<S> {
        Self::to_float(words >> self.gradient_shift, self.gradient_bias)
    }

    /// `field - bias`, exactly.
    #[inline(always)]
    fn to_float(field: u64x4<S>, bias: f64) -> f64x4<S> {
        (field | TWO_TO_THE_52.to_bits()).bitcast::<f64x4<S>>() - (TWO_TO_THE_52 + bias)
    }
}

impl<S: Simd> Decoder<S> for PackedDecoder<S> {
    #[inline(always)]
    fn planes(running: &mut [u64x4<S>]) -> &mut [u64x4<S>] {
        &mut running[..1]
    }

    #[inline(always)]
    fn zero(self) -> u64x4<S> {
        u64x4::splat(self.simd, SIGN_BIT)
    }

    #[inline(always)]
    fn decode(self, running: &[u64x4<S>], sums: &mut [f64x4<S>]) {
        let words = running[0];
        sums[0] = self.gradient(words);
        sums[1] = Self::to_float((words >> self.hessian_shift) & self.hessian_mask, 0.0);
        if let Some(count) = sums.get_mut(2) {
            *count = Self::to_float(words & self.count_mask, 0.0);
        }
    }

    /// Most CPU levels compare only 32 bits at once. The upper half of a word is enough for a bound.
    #[inline(always)]
    fn widen([low, high]: [u64x4<S>; 2], running: u64x4<S>) -> [u64x4<S>; 2] {
        let running: u32x8<S> = running.bitcast();
        let low = running.min(low.bitcast::<u32x8<S>>());
        let high = running.max(high.bitcast::<u32x8<S>>());
        [low.bitcast(), high.bitcast()]
    }

    #[inline(always)]
    fn decode_range(self, [low, high]: [u64x4<S>; 2]) -> [f64x4<S>; 2] {
        [self.gradient(low & !LOW_HALF), self.gradient(high | LOW_HALF)]
    }
}

/// Evaluates an expression with the [`Decoder`] that suits some `RowStats`.
macro_rules! with_decoder {
    ($simd:expr, $stats:expr, $decoder:ident => $body:expr) => {
        if let $crate::tree::stats::StatsLayout::Packed { packing, .. } = $stats.layout {
            let $decoder = $crate::tree::split::decode::PackedDecoder::new($simd, packing);
            $body
        } else {
            let $decoder = $crate::tree::split::decode::PlaneDecoder($simd);
            $body
        }
    };
}
pub(super) use with_decoder;
