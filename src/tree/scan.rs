//! The search along a histogram's bins, four inputs at a time.

use super::criterion::{Bar, Formula, Judge, Shape, Terms, Trial};
use super::histogram::BlockView;
use super::stats::StatsLayout;
use crate::binning::LANES;
use crate::numeric::math::{ROUNDER, at_least, power_of_two};
use crate::numeric::rng::RngKey;
use crate::numeric::simd::inlined;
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
/// A lane that reaches neither `to_beat`, nor another lane's score, nor the unsplit node's, may be left out.
pub struct BestCuts<'a> {
    pub sweep: Sweep<'a>,
    pub to_beat: f64,
}

impl Trial for BestCuts<'_> {
    type Verdict = [(f64, Position); LANES];

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, mut judge: Judge<S, F, H>) -> Self::Verdict {
        let (sweep, simd, mut to_beat) =
            (self.sweep, judge.simd, self.to_beat.max(judge.whole_score()));
        let (mut found, mut buffer) = ([(f64::NEG_INFINITY, Position::default()); LANES], [0; 256]);
        for half in (0..2).filter(|half| sweep.enabled[4 * half..][..4].contains(&true)) {
            let bins = sweep.bins_to_try(simd, half, &mut buffer);
            let has_missing = sweep.is_occupied(simd, half, 0);
            for missing_left in [false, true].into_iter().take(1 + usize::from(has_missing)) {
                // Nothing beats infinity, which keeps a lane that is not searched from finding anything.
                let start = std::array::from_fn(|lane| {
                    if sweep.enabled[4 * half + lane] { f64::NEG_INFINITY } else { f64::INFINITY }
                });
                let (mut best, mut best_bin, mut bar) = (
                    f64x4::load_array(simd, start),
                    i64x4::splat(simd, 0),
                    Bar::below(simd, to_beat),
                );
                sweep.run(
                    &mut judge,
                    Pass { half, bins, missing_left, skip_mirror: true },
                    #[inline(always)]
                    |judge, bin, left| {
                        if let Some(score) = judge.score_over(left, bar) {
                            let is_better = score.simd_gt(best);
                            (best, best_bin) = (
                                score.max(best),
                                is_better.select(i64x4::splat(simd, bin as i64), best_bin),
                            );
                            to_beat = at_least(
                                is_better.select(score, f64x4::splat(simd, to_beat)).reduce_max(),
                                to_beat,
                            );
                            bar = Bar::below(simd, to_beat);
                        }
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

/// The score of one given split.
pub struct OneCut<'a> {
    pub left: &'a [i64],
    pub direction: f64,
}

impl Trial for OneCut<'_> {
    type Verdict = f64;

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, mut judge: Judge<S, F, H>) -> f64 {
        judge.direction = f64x4::splat(judge.simd, self.direction);
        let left = Judge::<S, F, H>::spread(judge.simd, judge.shape, self.left);
        judge.score(left.as_ref())[0]
    }
}

/// One cut in each lane, drawn evenly from those between the node's lowest and highest bins.
pub fn random_cuts(sweep: Sweep, keys: impl Fn(usize) -> RngKey) -> [(f64, Position); LANES] {
    let (view, stats) = (sweep.view, &sweep.terms.stats);
    let cut = |lane: usize| {
        let [lowest, highest] = view.occupied_range(stats, lane, sweep.n_bins)?;
        let last_left = lowest + keys(lane).below(highest - lowest);
        let scored = |missing_left: bool| {
            let left = view.total(stats, lane, usize::from(!missing_left)..last_left + 1);
            (
                sweep.terms.try_out(OneCut { left: &left, direction: sweep.directions[lane] }),
                Position { last_left, missing_left },
            )
        };
        let right = scored(false);
        Some(
            view.is_occupied(stats, lane, 0)
                .then(|| scored(true))
                .filter(|left| left.0 > right.0)
                .unwrap_or(right),
        )
    };
    std::array::from_fn(|lane| {
        sweep.enabled[lane]
            .then(|| cut(lane))
            .flatten()
            .unwrap_or((f64::NEG_INFINITY, Position::default()))
    })
}

/// For each side that missing values may take, each bin and each lane, a gain.
pub type GainTable = Vec<Vec<[f64; LANES]>>;

/// Adds what each cut gains in this node, if anything, to a table.
pub struct AddGains<'a> {
    pub sweep: Sweep<'a>,
    pub table: &'a mut GainTable,
}

impl Trial for AddGains<'_> {
    type Verdict = ();

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, mut judge: Judge<S, F, H>) {
        let (simd, whole) = (judge.simd, judge.whole_score());
        for half in (0..2).filter(|half| self.sweep.enabled[4 * half..][..4].contains(&true)) {
            for (side, gains) in self.table.iter_mut().enumerate() {
                let gains = &mut gains[..];
                let pass = Pass {
                    half,
                    bins: &VALUE_BINS[..self.sweep.n_bins - 1],
                    missing_left: side == 1,
                    skip_mirror: false,
                };
                self.sweep.run(
                    &mut judge,
                    pass,
                    #[inline(always)]
                    |judge, bin, left| {
                        let gains = &mut gains[bin].as_chunks_mut::<4>().0[half];
                        (f64x4::load_array(simd, *gains) + (judge.score(left) - whole).max(0.0))
                            .store_array(gains);
                    },
                );
            }
        }
    }
}

/// Every bin that can hold values, less one, so that each fits a byte.
static VALUE_BINS: [u8; 256] = {
    let (mut bins, mut at) = ([0; 256], 0);
    while at < 256 {
        bins[at] = at as u8;
        at += 1;
    }
    bins
};

/// One run along some bins of half of the lanes.
#[derive(Clone, Copy)]
struct Pass<'a> {
    half: usize,
    /// Each less one.
    bins: &'a [u8],
    missing_left: bool,
    /// Whether to leave out sending missing values left alone, which is tried the other way round.
    skip_mirror: bool,
}

impl Sweep<'_> {
    #[inline(always)]
    fn cell<S: Simd>(&self, simd: S, plane: usize, half: usize, bin: usize) -> i64x4<S> {
        i64x4::load_array(simd, self.view.plane(plane)[bin].as_chunks().0[half % 2])
    }

    #[inline(always)]
    fn is_occupied<S: Simd>(&self, simd: S, half: usize, bin: usize) -> bool {
        let mut bits = self.cell(simd, 0, half, bin);
        for plane in 1..self.terms.stats.n_planes() {
            bits |= self.cell(simd, plane, half, bin);
        }
        bits.simd_eq(0).any_false()
    }

    /// All bins or, in a node so small that most are empty, the others.
    #[inline(always)]
    fn bins_to_try<'a, S: Simd>(
        &self,
        simd: S,
        half: usize,
        buffer: &'a mut [u8; 256],
    ) -> &'a [u8] {
        let (all, mut count) = (&VALUE_BINS[..self.n_bins - 1], 0);
        if 4 * self.terms.n_rows > self.n_bins {
            return all;
        }
        let is_packed = self.terms.stats.n_planes() == 1;
        for (&bin, cell) in all.iter().zip(&self.view.plane(0)[1..]) {
            buffer[count % 256] = bin;
            let [a, b, c, d] = cell.as_chunks().0[half % 2];
            count += usize::from(if is_packed {
                a | b | c | d != 0
            } else {
                self.is_occupied(simd, half, usize::from(bin) + 1)
            });
        }
        &buffer[..count]
    }

    /// Visits each bin with the sums that cutting after it sends left.
    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(
        &self,
        judge: &mut Judge<S, F, H>,
        pass: Pass,
        visit: impl FnMut(&mut Judge<S, F, H>, usize, &[f64x4<S>]),
    ) {
        let simd = judge.simd;
        judge.direction = f64x4::from_slice(simd, &self.directions[4 * pass.half..][..4]);
        if let StatsLayout::Packed { packing, .. } = self.terms.stats.form {
            // Setting the top bit makes the gradient unsigned. Under the exponent of 2^52, any field is then a float.
            let (gradient_shift, hessian_shift) = (
                u64x4::splat(simd, packing.gradient_shift().into()),
                u64x4::splat(simd, packing.count_bits.into()),
            );
            let (hessian_mask, count_mask) =
                ((1u64 << packing.hessian_bits) - 1, (1u64 << packing.count_bits) - 1);
            let (unit, bias) =
                (power_of_two(52), power_of_two(63 - i64::from(packing.gradient_shift())));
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
            self.accumulate(judge, pass, [u64x4::splat(simd, 1 << 63)], decode, visit);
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
            self.accumulate(judge, pass, start, decode, visit);
        }
    }

    #[inline(always)]
    fn accumulate<S: Simd, F: Formula, H: Shape>(
        &self,
        judge: &mut Judge<S, F, H>,
        pass: Pass,
        mut running: impl AsMut<[u64x4<S>]>,
        decode: impl Fn(&[u64x4<S>], &mut [f64x4<S>]),
        mut visit: impl FnMut(&mut Judge<S, F, H>, usize, &[f64x4<S>]),
    ) {
        let (simd, running) = (judge.simd, running.as_mut());
        let mut left = judge.shape.filled(f64x4::splat(simd, 0.0));
        let mut take_in = inlined(
            #[inline(always)]
            |bin: usize, left: &mut [f64x4<S>]| {
                for (plane, running) in running.iter_mut().enumerate() {
                    *running += self.cell(simd, plane, pass.half, bin).bitcast::<u64x4<S>>();
                }
                decode(running, left);
            },
        );
        if pass.missing_left {
            take_in(0, left.as_mut());
        }
        let weight_to_pass =
            if pass.skip_mirror { judge.weight(left.as_ref()) } else { f64x4::splat(simd, 0.0) };
        judge.min_left_weight = (weight_to_pass + 1.0).max(self.terms.min_weight);
        for bin in pass.bins.iter().map(|&bin| usize::from(bin) + 1) {
            take_in(bin, left.as_mut());
            visit(judge, bin, left.as_ref());
        }
    }
}
