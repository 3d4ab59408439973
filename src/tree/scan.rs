//! The search along a histogram's bins, four inputs at a time.

use super::criterion::{Formula, Judge, Shape, Terms, Trial};
use super::histogram::BlockView;
use super::stats::Form;
use crate::binning::LANES;
use crate::math::{ROUNDER, power_of_two};
use crate::simd::inlined;
use fearless_simd::{f64x4, i64x4, prelude::*, u64x4};

/// Where in a lane to cut: bins 1 to `last_left` go left.
#[derive(Clone, Copy, Default)]
pub struct Position {
    pub last_left: usize,
    pub missing_left: bool,
}

/// One block of a node's histogram, and which of its lanes to search.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub terms: &'a Terms<'a>,
    pub view: BlockView<'a>,
    pub n_bins: usize,
    pub enabled: [bool; LANES],
    pub directions: [f64; LANES],
}

/// The best score in each lane, and where it is. Ties go to missing on the right, then the lowest bin.
pub struct BestCuts<'a>(pub Sweep<'a>);

impl Trial for BestCuts<'_> {
    type Verdict = [(f64, Position); LANES];

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, mut judge: Judge<S, F, H>) -> Self::Verdict {
        let (sweep, simd) = (self.0, judge.simd);
        let mut found = [(f64::NEG_INFINITY, Position::default()); LANES];
        for half in (0..2).filter(|half| sweep.enabled[4 * half..][..4].contains(&true)) {
            let has_missing =
                (0..4).any(|lane| sweep.view.is_occupied(&sweep.terms.stats, 4 * half + lane, 0));
            for missing_left in [false, true].into_iter().take(1 + usize::from(has_missing)) {
                let (mut best, mut best_bin) =
                    (f64x4::splat(simd, f64::NEG_INFINITY), i64x4::splat(simd, 0));
                let mut bin = best_bin;
                sweep.run(
                    &mut judge,
                    half,
                    missing_left,
                    true,
                    #[inline(always)]
                    |_, score| {
                        bin += 1;
                        best_bin = score.simd_gt(best).select(bin, best_bin);
                        best = score.max(best);
                    },
                );
                for (lane, found) in found[4 * half..][..4].iter_mut().enumerate() {
                    if best[lane] > found.0 && sweep.enabled[4 * half + lane] {
                        *found = (
                            best[lane],
                            Position { last_left: best_bin[lane] as usize, missing_left },
                        );
                    }
                }
            }
        }
        found
    }
}

/// For each side of the missing values, each bin and each lane, a gain.
pub type GainTable = [[[f64; LANES]; 257]; 2];

/// Adds what each cut gains in this node, if anything, to a table.
pub struct AddGains<'a> {
    pub sweep: Sweep<'a>,
    pub with_missing: bool,
    pub table: &'a mut GainTable,
}

impl Trial for AddGains<'_> {
    type Verdict = ();

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, mut judge: Judge<S, F, H>) {
        let (simd, whole) = (judge.simd, judge.whole_score());
        for half in (0..2).filter(|half| self.sweep.enabled[4 * half..][..4].contains(&true)) {
            for (side, gains) in
                self.table.iter_mut().enumerate().take(1 + usize::from(self.with_missing))
            {
                self.sweep.run(
                    &mut judge,
                    half,
                    side == 1,
                    false,
                    #[inline(always)]
                    |bin, score| {
                        let gains = &mut gains[bin].as_chunks_mut::<4>().0[half];
                        (f64x4::load_array(simd, *gains) + (score - whole).max(0.0))
                            .store_array(gains);
                    },
                );
            }
        }
    }
}

impl Sweep<'_> {
    /// Visits the scores of cutting after each bin, in one half of the lanes.
    /// With `skip_mirror`, missing values are not sent left alone: that split is tried the other way round.
    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(
        &self,
        judge: &mut Judge<S, F, H>,
        half: usize,
        missing_left: bool,
        skip_mirror: bool,
        visit: impl FnMut(usize, f64x4<S>),
    ) {
        let simd = judge.simd;
        judge.direction = f64x4::from_slice(simd, &self.directions[4 * half..][..4]);
        if let Form::Packed { packing, .. } = self.terms.stats.form {
            // Setting the top bit makes the gradient unsigned. Under the exponent of 2^52, any field is then a float.
            let shifts = [packing.gradient_shift(), packing.count_bits];
            let [gradient_shift, hessian_shift] = shifts.map(
                #[inline(always)]
                |shift| u64x4::splat(simd, shift.into()),
            );
            let [hessian_mask, count_mask] =
                [packing.hessian_bits, packing.count_bits].map(|bits| (1u64 << bits) - 1);
            let (unit, bias) = (power_of_two(52), power_of_two(63 - i64::from(shifts[0])));
            let decode = inlined(
                #[inline(always)]
                |running: &[u64x4<S>], left: &mut [f64x4<S>]| {
                    let word = running[0];
                    left[0] = ((word >> gradient_shift) | unit.to_bits()).bitcast::<f64x4<S>>()
                        - (unit + bias);
                    left[1] = (((word >> hessian_shift) & hessian_mask) | unit.to_bits())
                        .bitcast::<f64x4<S>>()
                        - unit;
                    if let Some(count) = left.get_mut(2) {
                        *count =
                            ((word & count_mask) | unit.to_bits()).bitcast::<f64x4<S>>() - unit;
                    }
                },
            );
            self.accumulate(
                judge,
                (half, missing_left, skip_mirror),
                [u64x4::splat(simd, 1 << 63)],
                decode,
                visit,
            );
        } else {
            let decode = inlined(
                #[inline(always)]
                |running: &[u64x4<S>], left: &mut [f64x4<S>]| {
                    for (left, running) in left.iter_mut().zip(running) {
                        *left = running.bitcast::<f64x4<S>>() - ROUNDER;
                    }
                },
            );
            let start = judge.shape.filled(u64x4::splat(simd, ROUNDER.to_bits()));
            self.accumulate(judge, (half, missing_left, skip_mirror), start, decode, visit);
        }
    }

    #[inline(always)]
    fn accumulate<S: Simd, F: Formula, H: Shape>(
        &self,
        judge: &mut Judge<S, F, H>,
        (half, missing_left, skip_mirror): (usize, bool, bool),
        mut running: impl AsMut<[u64x4<S>]>,
        decode: impl Fn(&[u64x4<S>], &mut [f64x4<S>]),
        mut visit: impl FnMut(usize, f64x4<S>),
    ) {
        let (simd, running) = (judge.simd, running.as_mut());
        let mut left = judge.shape.filled(f64x4::splat(simd, 0.0));
        let mut take_in = inlined(
            #[inline(always)]
            |bin: usize, left: &mut [f64x4<S>]| {
                for (plane, running) in running.iter_mut().enumerate() {
                    *running += i64x4::load_array(
                        simd,
                        self.view.plane(plane)[bin].as_chunks::<4>().0[half % 2],
                    )
                    .bitcast::<u64x4<S>>();
                }
                decode(running, left);
            },
        );
        if missing_left {
            take_in(0, left.as_mut());
        }
        let weight_to_pass =
            if skip_mirror { judge.weight(left.as_ref()) } else { f64x4::splat(simd, 0.0) };
        judge.min_left_weight = (weight_to_pass + 1.0).max(self.terms.min_weight);
        for bin in 1..self.n_bins.min(257) {
            take_in(bin, left.as_mut());
            visit(bin, judge.score(left.as_ref()));
        }
    }
}
