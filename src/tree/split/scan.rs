//! The running sums along the bins of a histogram, for four inputs at a time.
//!
//! A block has eight lanes and a vector four, so a block is scanned in two *halves*. The sums are
//! kept as integers, which are exact, and turned into floats at each bin for the evaluator.

use super::VECTOR_LANES;
use super::criterion::ScoreFormula;
use super::decode::Decoder;
use super::evaluator::{NodeContext, SplitEvaluator, SumsShape};
use crate::binning::LANES;
use crate::tree::histogram::BlockView;
use fearless_simd::{f64x4, i64x4, mask64x4, prelude::*, u64x4};
use std::ops::Range;

const N_HALVES: usize = LANES / VECTOR_LANES;

/// One block of a node's histogram, ready to scan.
#[derive(Clone, Copy)]
pub struct BlockScan<'a> {
    pub context: &'a NodeContext<'a>,
    pub view: BlockView<'a>,
    /// For each half, the most bins that any of its inputs has.
    pub n_bins: [usize; N_HALVES],
    /// Whether each lane has an input that the node may split on.
    pub enabled: [bool; LANES],
    /// The monotone constraint on each lane.
    pub directions: [f64; LANES],
}

impl<'a> BlockScan<'a> {
    /// The halves that have a lane to search.
    #[inline(always)]
    pub fn enabled_halves(&self) -> impl Iterator<Item = usize> {
        let halves = self.enabled.as_chunks::<VECTOR_LANES>().0;
        (0..N_HALVES).filter(|&half| halves[half].contains(&true))
    }

    #[inline(always)]
    pub fn half<S: Simd, D: Decoder<S>>(
        &self,
        simd: S,
        decoder: D,
        half: usize,
    ) -> HalfScan<'a, S, D> {
        let half = half % N_HALVES;
        let enabled = self.enabled.as_chunks::<VECTOR_LANES>().0[half].map(i64::from);
        HalfScan {
            simd,
            decoder,
            context: self.context,
            view: self.view,
            half,
            n_bins: self.n_bins[half],
            enabled: i64x4::load_array(simd, enabled).simd_gt(0),
            directions: f64x4::load_array(simd, self.directions.as_chunks().0[half]),
        }
    }
}

/// Four lanes of a block.
#[derive(Clone, Copy)]
pub struct HalfScan<'a, S: Simd, D> {
    pub simd: S,
    pub decoder: D,
    pub context: &'a NodeContext<'a>,
    view: BlockView<'a>,
    half: usize,
    pub n_bins: usize,
    pub enabled: mask64x4<S>,
    directions: f64x4<S>,
}

/// The integers of some bins, with a vector for each plane. A packed histogram uses only the first.
pub type RunningSums<S, H> = <H as SumsShape>::Of<u64x4<S>>;

impl<S: Simd, D: Decoder<S>> HalfScan<'_, S, D> {
    #[inline(always)]
    pub fn load(&self, plane: usize, bin: usize) -> u64x4<S> {
        let lanes = self.view.plane(plane)[bin].as_chunks().0[self.half % N_HALVES];
        i64x4::load_array(self.simd, lanes).bitcast()
    }

    #[inline(always)]
    pub fn add_bin(&self, running: &mut [u64x4<S>], bin: usize) {
        for (plane, running) in D::planes(running).iter_mut().enumerate() {
            *running += self.load(plane, bin);
        }
    }

    /// Whether any lane that is searched has missing values.
    #[inline(always)]
    pub fn has_missing(&self) -> bool {
        let mut bits = self.load(0, 0);
        for plane in 1..self.context.stats.n_planes() {
            bits |= self.load(plane, 0);
        }
        (self.enabled & !bits.simd_eq(0)).any_true()
    }

    /// Prepares the evaluator for a pass along the bins, and gives the sums before bin 1.
    ///
    /// `skip_mirror` forbids a left child of only missing values. That split is the mirror image of
    /// one with only missing values on the right, which the other pass tries.
    #[inline(always)]
    pub fn start_pass<F: ScoreFormula, H: SumsShape>(
        &self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        missing_left: bool,
        skip_mirror: bool,
    ) -> RunningSums<S, H> {
        let mut running = evaluator.shape.filled(self.decoder.zero());
        let mut weight_to_exceed = f64x4::splat(self.simd, 0.0);
        if missing_left {
            self.add_bin(running.as_mut(), 0);
        }
        if missing_left && skip_mirror {
            let missing = self.decode(evaluator.shape, &running);
            weight_to_exceed = evaluator.weight(missing.as_ref());
        }
        // Every row weighs at least 1. So a left child has more than the missing values only if it
        // weighs at least 1 more than they do.
        evaluator.min_left_weight = (weight_to_exceed + 1.0).max(self.context.min_weight);
        evaluator.direction = self.directions;
        running
    }

    #[inline(always)]
    pub fn decode<H: SumsShape>(&self, shape: H, running: &RunningSums<S, H>) -> H::Of<f64x4<S>> {
        let mut sums = shape.filled(f64x4::splat(self.simd, 0.0));
        self.decoder.decode(running.as_ref(), sums.as_mut());
        sums
    }

    /// Calls `visit` with each bin, and with the sums that a cut after it sends left.
    /// `running` has the sums of the earlier bins.
    #[inline(always)]
    pub fn for_each_cut<H: SumsShape>(
        &self,
        shape: H,
        mut running: RunningSums<S, H>,
        bins: Range<usize>,
        mut visit: impl FnMut(usize, &[f64x4<S>]),
    ) {
        let mut left = shape.filled(f64x4::splat(self.simd, 0.0));
        for bin in bins {
            self.add_bin(running.as_mut(), bin);
            self.decoder.decode(running.as_ref(), left.as_mut());
            visit(bin, left.as_ref());
        }
    }
}
