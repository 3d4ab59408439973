//! Upper bounds on the scores of whole segments of bins, so that a scan can skip most of them.
//!
//! With `g` and `h` for the gradient and the hessian on the left of a cut, `G` and `H` for the
//! node's, and `S = H + 2 l2`, Newton's criterion can be written as
//!
//! ```text
//! score    = G² / S + S d² / spread
//! d        = g - (h + l2) G / S
//! spread   = (h + l2) (H - h + l2)
//! ```
//!
//! Along a segment `h` only grows, so the spread is least at one of its ends. The lowest and the
//! highest `g` then bound `d`, and finding those costs far less than scoring each cut. An L1 penalty
//! and monotone constraints only lower a score, so the bound holds for them too.
//!
//! The Gini score of two classes is half of `H` plus half of this score, if `g` is the difference
//! between the classes' weights and `h` their sum.

use super::criterion::ScoreFormula;
use super::decode::Decoder;
use super::evaluator::{NodeContext, ScoreBound, SumsShape};
use super::scan::{HalfScan, RunningSums};
use crate::numeric::simd::not_inlined;
use arrayvec::ArrayVec;
use fearless_simd::{f64x4, prelude::*, u64x4};
use std::ops::Range;

/// Longer segments have looser bounds, and shorter ones cost more to bound.
const SEGMENT_BINS: usize = 8;
const MAX_SEGMENTS: usize = 256 / SEGMENT_BINS;
/// With fewer segments than this, too few can be skipped to repay their bounds.
const MIN_SEGMENTS: usize = 3;
/// Far more than the rounding error of `d`, as a share of the node's gradient.
const ROUNDING: f64 = 1e-14;

/// The bins of one segment.
pub fn segment_bins(segment: usize) -> Range<usize> {
    1 + segment * SEGMENT_BINS..1 + (segment + 1) * SEGMENT_BINS
}

/// The sums along one segment. They leave out the missing values.
struct Segment<S: Simd, H: SumsShape> {
    /// The sums of all bins up to its end.
    end: RunningSums<S, H>,
    /// The lowest and the highest running sum of the gradient.
    gradients: [u64x4<S>; 2],
    /// At least `d² / spread` of each cut, in the latest pass.
    bound: f64x4<S>,
}

/// The segments of half a block. They start at bin 1, and may leave some bins over at the end.
pub struct Segments<S: Simd, H: SumsShape> {
    shape: H,
    node: NodeTerms,
    list: ArrayVec<Segment<S, H>, MAX_SEGMENTS>,
}

/// The terms of the formula that are the same for all cuts of a node.
#[derive(Clone, Copy)]
struct NodeTerms {
    gradient: f64,
    hessian: f64,
    l2: f64,
    /// A cut's score is at most `base + scale * d² / spread`.
    base: f64,
    scale: f64,
    /// `G / S`.
    mean_gradient: f64,
    min_weight: f64,
    /// Each allowed left child has a size above the first of these, and up to the second.
    sizes: [f64; 2],
}

impl NodeTerms {
    #[inline(always)]
    fn new(context: &NodeContext, counted: bool) -> Self {
        let [first, second] = [context.total[0] as f64, context.total[1] as f64];
        let (gradient, hessian, l2, offset, factor) = match context.newton() {
            Some(newton) => (first, second, newton.l2, 0.0, 1.0),
            None => (first - second, first + second, 0.0, (first + second) / 2.0, 0.5),
        };
        let curvature = hessian + 2.0 * l2;
        let base = offset + factor * gradient * gradient / curvature;
        let (least, total) = if counted {
            (context.min_count, context.total[2] as f64)
        } else {
            (context.min_weight, hessian)
        };
        Self {
            gradient,
            hessian,
            l2,
            base,
            scale: factor * curvature,
            mean_gradient: gradient / curvature,
            min_weight: context.min_weight,
            sizes: [least - 1.0, total - least],
        }
    }
}

/// The terms of the formula at the end of a segment, within the limits on the children.
#[derive(Clone, Copy)]
struct Edge<S: Simd> {
    /// The `g` at which `d` is zero.
    neutral_gradient: f64x4<S>,
    spread: f64x4<S>,
    /// The number of rows on the left if they are counted, and otherwise their weight.
    size: f64x4<S>,
}

impl<S: Simd, H: SumsShape> Segments<S, H> {
    #[inline(always)]
    pub fn new(shape: H, context: &NodeContext) -> Self {
        Self { shape, node: NodeTerms::new(context, shape.counted()), list: ArrayVec::new() }
    }

    /// The bins up to `n_bins` that are in no segment.
    #[inline(always)]
    pub fn rest(&self, n_bins: usize) -> Range<usize> {
        segment_bins(self.list.len()).start..n_bins
    }

    /// The number of segments, which also stands for the [`Self::rest`].
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.list.len()
    }

    /// Sums up the segments of a half. There are none if the criterion has no bound.
    #[inline(always)]
    pub fn measure<F: ScoreFormula, D: Decoder<S>>(&mut self, scan: &HalfScan<S, D>) {
        self.list.clear();
        let n_segments = ((scan.n_bins - 1) / SEGMENT_BINS).min(MAX_SEGMENTS);
        if !H::HAS_SCORE_BOUND || n_segments < MIN_SEGMENTS {
            return;
        }
        not_inlined(
            scan.simd,
            #[inline(always)]
            || self.push_segments::<F, D>(*scan, n_segments),
        );
    }

    #[inline(always)]
    fn push_segments<F: ScoreFormula, D: Decoder<S>>(
        &mut self,
        scan: HalfScan<S, D>,
        n_segments: usize,
    ) {
        let zero = scan.decoder.zero();
        let bound = f64x4::splat(scan.simd, 0.0);
        let mut running = self.shape.filled(zero);
        for segment in 0..n_segments.min(MAX_SEGMENTS) {
            let mut gradients = [zero; 2];
            for step in 0..SEGMENT_BINS {
                scan.add_bin(running.as_mut(), segment_bins(segment).start + step);
                let sums = running.as_ref();
                let gradient = if F::HAS_CLASSES { sums[0] - sums[1] + zero } else { sums[0] };
                gradients = if step == 0 { [gradient; 2] } else { D::widen(gradients, gradient) };
            }
            self.list.push(Segment { end: running.clone(), gradients, bound });
        }
    }

    /// The sums that lie before a segment, in a pass that began with the sums `start`.
    #[inline(always)]
    pub fn sums_before<D: Decoder<S>>(
        &self,
        scan: &HalfScan<S, D>,
        start: &RunningSums<S, H>,
        segment: usize,
    ) -> RunningSums<S, H> {
        match segment.checked_sub(1) {
            Some(earlier) => sums_at_end(scan, start, &self.list[earlier]),
            None => start.clone(),
        }
    }

    /// Bounds the segments for a pass that begins with the sums `start`. Gives a bit for each one
    /// that may have a cut above the `threshold`.
    #[inline(always)]
    pub fn find_promising<F: ScoreFormula, D: Decoder<S>>(
        &mut self,
        scan: &HalfScan<S, D>,
        start: &RunningSums<S, H>,
        threshold: ScoreBound<S>,
    ) -> u64 {
        if !H::HAS_SCORE_BOUND || self.list.is_empty() {
            return 0;
        }
        not_inlined(
            scan.simd,
            #[inline(always)]
            || self.bound_segments::<F, D>(&{ *scan }, &start.clone(), threshold),
        )
    }

    #[inline(always)]
    fn bound_segments<F: ScoreFormula, D: Decoder<S>>(
        &mut self,
        scan: &HalfScan<S, D>,
        start: &RunningSums<S, H>,
        threshold: ScoreBound<S>,
    ) -> u64 {
        let (shape, node) = (self.shape, self.node);
        let threshold = self.in_units_of_bounds(threshold);
        let missing = scan.decode(shape, start);
        let missing = missing.as_ref();
        let missing_gradient = if F::HAS_CLASSES { missing[0] - missing[1] } else { missing[0] };
        let slack = ROUNDING * node.gradient.abs();
        let offsets = [missing_gradient - slack, missing_gradient + slack];
        let none = f64x4::splat(scan.simd, f64::NEG_INFINITY);

        let mut promising = 0;
        let mut before = Edge::at::<F>(missing, shape.counted(), node);
        for (index, segment) in self.list.iter_mut().enumerate() {
            let sums = scan.decode(shape, &sums_at_end(scan, start, segment));
            let after = Edge::at::<F>(sums.as_ref(), shape.counted(), node);
            let [lowest, highest] = scan.decoder.decode_range(segment.gradients);
            let above = highest + offsets[1] - before.neutral_gradient.min(after.neutral_gradient);
            let below = before.neutral_gradient.max(after.neutral_gradient) - (lowest + offsets[0]);
            let deviation = above.max(below);
            let bound = deviation * deviation / before.spread.min(after.spread);
            // Without new rows, a cut only repeats an earlier one, which wins the tie.
            let has_new_cut = scan.enabled & after.size.simd_gt(before.size);
            segment.bound = has_new_cut.select(bound, none);
            promising |= u64::from(segment.bound.simd_gt(threshold).any_true()) << index;
            before = after;
        }
        promising
    }

    /// Whether a segment may still have a cut above a `threshold` that has risen.
    #[inline(always)]
    pub fn is_promising(&self, segment: usize, threshold: ScoreBound<S>) -> bool {
        self.list[segment].bound.simd_gt(self.in_units_of_bounds(threshold)).any_true()
    }

    #[inline(always)]
    fn in_units_of_bounds(&self, threshold: ScoreBound<S>) -> f64x4<S> {
        (threshold.0 - self.node.base) / self.node.scale
    }
}

#[inline(always)]
fn sums_at_end<S: Simd, H: SumsShape, D: Decoder<S>>(
    scan: &HalfScan<S, D>,
    start: &RunningSums<S, H>,
    segment: &Segment<S, H>,
) -> RunningSums<S, H> {
    let mut sums = start.clone();
    for (sum, &end) in D::planes(sums.as_mut()).iter_mut().zip(segment.end.as_ref()) {
        *sum += end - scan.decoder.zero();
    }
    sums
}

impl<S: Simd> Edge<S> {
    #[inline(always)]
    fn at<F: ScoreFormula>(left: &[f64x4<S>], counted: bool, node: NodeTerms) -> Self {
        let weight = if F::HAS_CLASSES { left[0] + left[1] } else { left[1] };
        let hessian = weight.max(node.min_weight).min(node.hessian - node.min_weight);
        let curvature = hessian + node.l2;
        let size = if counted { left[2] } else { weight };
        Self {
            neutral_gradient: curvature * node.mean_gradient,
            spread: curvature * (f64x4::splat(weight.simd, node.hessian) - hessian + node.l2),
            size: size.max(node.sizes[0]).min(node.sizes[1]),
        }
    }
}
