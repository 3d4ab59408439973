//! Picks cuts along ordered bins: the best, a random one, or the best for a whole level of nodes.
//!
//! Missing values are tried on the right and then on the left. Ties go to missing values on the
//! right, and then to the lowest bin. Categories take the same path once their bins are sorted.

use super::VECTOR_LANES;
use super::criterion::ScoreFormula;
use super::decode::{Decoder, with_decoder};
use super::evaluator::{Evaluation, ScoreBound, SplitEvaluator, SumsShape};
use super::optimism::Optimism;
use super::scan::{BlockScan, HalfScan};
use super::segments::{Segments, segment_bins};
use crate::binning::LANES;
use crate::numeric::math::at_least;
use crate::numeric::rng::RngKey;
use fearless_simd::{f64x4, i64x4, prelude::*};
use std::ops::Range;

/// With more segments to scan than this, it pays to try the last cut of each one first.
const MAX_SEGMENTS_UNTRIED: u32 = 3;

/// Where to cut a lane: bins 1 to `last_left` go left, and so does bin 0 if `missing_left`.
#[derive(Clone, Copy)]
pub struct CutPosition {
    pub last_left: usize,
    pub missing_left: bool,
}

impl CutPosition {
    pub fn left_bins(self) -> Range<usize> {
        let first = if self.missing_left { 0 } else { 1 };
        first..self.last_left + 1
    }
}

#[derive(Clone, Copy)]
pub struct ScoredCut {
    pub score: f64,
    pub position: CutPosition,
}

impl ScoredCut {
    /// The result for a lane without an allowed cut.
    const NONE: Self = Self {
        score: f64::NEG_INFINITY,
        position: CutPosition { last_left: 0, missing_left: false },
    };
}

/// Finds the best cut in each lane of a block.
///
/// Only the winner matters, so a lane's result may be too low if its best score is below
/// `score_to_beat`, another lane's score, or the score of the unsplit node.
pub struct BestCuts<'a> {
    pub scan: BlockScan<'a>,
    pub score_to_beat: f64,
}

impl Evaluation for BestCuts<'_> {
    type Output = [ScoredCut; LANES];

    #[inline(always)]
    fn run<S: Simd, F: ScoreFormula, H: SumsShape>(
        mut self,
        mut evaluator: SplitEvaluator<S, F, H>,
    ) -> Self::Output {
        self.score_to_beat = self.score_to_beat.max(evaluator.unsplit_score());
        with_decoder!(evaluator.simd, self.scan.context.stats, decoder => {
            self.search(&mut evaluator, decoder)
        })
    }
}

impl BestCuts<'_> {
    #[inline(always)]
    fn search<S: Simd, F: ScoreFormula, H: SumsShape, D: Decoder<S>>(
        mut self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        decoder: D,
    ) -> [ScoredCut; LANES] {
        let block = self.scan;
        let mut cuts = [ScoredCut::NONE; LANES];
        let mut segments = Segments::new(evaluator.shape, block.context);
        for half in block.enabled_halves() {
            let scan = block.half(evaluator.simd, decoder, half);
            segments.measure::<F, D>(&scan);
            let n_passes = if scan.has_missing() { 2 } else { 1 };
            for missing_left in [false, true].into_iter().take(n_passes) {
                let (scores, bins) = self.pass(evaluator, &scan, &mut segments, missing_left);
                let cuts = &mut cuts.as_chunks_mut::<VECTOR_LANES>().0[half];
                for ((cut, score), bin) in cuts.iter_mut().zip(scores).zip(bins) {
                    if score > cut.score {
                        let position = CutPosition { last_left: bin as usize, missing_left };
                        *cut = ScoredCut { score, position };
                    }
                }
            }
        }
        cuts
    }

    /// Each lane's best score and its bin, with the missing values on one side.
    #[inline(always)]
    fn pass<S: Simd, F: ScoreFormula, H: SumsShape, D: Decoder<S>>(
        &mut self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        scan: &HalfScan<S, D>,
        segments: &mut Segments<S, H>,
        missing_left: bool,
    ) -> ([f64; VECTOR_LANES], [i64; VECTOR_LANES]) {
        let (simd, shape) = (evaluator.simd, evaluator.shape);
        let none = f64x4::splat(simd, f64::NEG_INFINITY);
        let start = scan.start_pass(evaluator, missing_left, true);
        let mut bound = ScoreBound::just_below(simd, self.score_to_beat);
        let promising = segments.find_promising::<F, D>(scan, &start, bound);

        // Scores often rise along many bins. A look ahead at the peak rules out most of those.
        if promising.count_ones() > MAX_SEGMENTS_UNTRIED {
            let mut highest = none;
            for segment in set_bits(promising) {
                let left = scan.decode(shape, &segments.sums_before(scan, &start, segment + 1));
                highest = highest.max(evaluator.score(left.as_ref()));
            }
            bound = self.raise(scan.enabled.select(highest, none));
        }

        let mut best_scores = none;
        let mut best_bins = i64x4::splat(simd, 0);
        for segment in set_bits(promising | 1 << segments.len()) {
            let bins = if segment == segments.len() {
                segments.rest(scan.n_bins)
            } else if segments.is_promising(segment, bound) {
                segment_bins(segment)
            } else {
                continue;
            };
            scan.for_each_cut(
                shape,
                segments.sums_before(scan, &start, segment),
                bins,
                #[inline(always)]
                |bin, left| {
                    if let Some(scores) = evaluator.score_if_above(left, bound) {
                        let scores = scan.enabled.select(scores, none);
                        let is_better = scores.simd_gt(best_scores);
                        best_scores = scores.max(best_scores);
                        best_bins = is_better.select(i64x4::splat(simd, bin as i64), best_bins);
                        bound = self.raise(scores);
                    }
                },
            );
        }
        (best_scores.to_array(), best_bins.to_array())
    }

    /// Raises the score to beat to the highest of these, and gives the bound that goes with it.
    #[inline(always)]
    fn raise<S: Simd>(&mut self, scores: f64x4<S>) -> ScoreBound<S> {
        self.score_to_beat = at_least(scores.reduce_max(), self.score_to_beat);
        ScoreBound::just_below(scores.simd, self.score_to_beat)
    }
}

/// The positions of the bits that are set, from the lowest.
#[inline(always)]
fn set_bits(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        position
    })
}

/// Draws one cut in each lane, as extra trees do.
pub fn random_cuts(scan: BlockScan, key_of_lane: impl Fn(usize) -> RngKey) -> [ScoredCut; LANES] {
    std::array::from_fn(|lane| {
        if scan.enabled[lane] {
            random_cut(&scan, lane, key_of_lane(lane))
        } else {
            ScoredCut::NONE
        }
    })
}

/// A cut drawn uniformly between the lowest and the highest occupied bin.
/// Missing values take the side that scores better.
fn random_cut(scan: &BlockScan, lane: usize, key: RngKey) -> ScoredCut {
    let stats = &scan.context.stats;
    let Some([lowest, highest]) =
        scan.view.occupied_range(stats, lane, scan.n_bins[lane / VECTOR_LANES])
    else {
        return ScoredCut::NONE;
    };
    let last_left = lowest + key.below(highest - lowest);
    let score_cut = |missing_left: bool| {
        let position = CutPosition { last_left, missing_left };
        let left = scan.view.sum_bins(stats, lane, position.left_bins());
        ScoredCut { score: scan.context.score_split(&left, scan.directions[lane]), position }
    };
    let with_missing_right = score_cut(false);
    if scan.view.is_occupied(stats, lane, 0) {
        let with_missing_left = score_cut(true);
        if with_missing_left.score > with_missing_right.score {
            return with_missing_left;
        }
    }
    with_missing_right
}

/// The gain of every cut of a block, summed over the nodes of a level.
pub struct GainTable {
    /// Indexed by `missing_left`, then by the last bin on the left, then by the lane.
    gains: Vec<Vec<[f64; LANES]>>,
}

impl GainTable {
    pub fn new(n_bins: usize, has_missing: bool) -> Self {
        let n_passes = if has_missing { 2 } else { 1 };
        // Sorted categories are shifted up by one bin.
        Self { gains: vec![vec![[0.0; LANES]; n_bins + 1]; n_passes] }
    }

    /// The cut of a lane with the highest gain, less any penalty, as its score. `None` if none gains
    /// anything.
    pub fn best_cut(&self, lane: usize, optimism: Option<Optimism>) -> Option<ScoredCut> {
        let mut best = ScoredCut { score: 0.0, ..ScoredCut::NONE };
        for (gains, missing_left) in self.gains.iter().zip([false, true]) {
            for (last_left, gains) in gains.iter().enumerate() {
                let penalty = optimism.map_or(0.0, |optimism| optimism.penalty(last_left));
                let score = gains[lane % LANES] - penalty;
                if score > best.score {
                    best = ScoredCut { score, position: CutPosition { last_left, missing_left } };
                }
            }
        }
        (best.score > 0.0).then_some(best)
    }
}

/// Adds one node's gain from each cut to a table. A forbidden or harmful cut adds nothing.
pub struct AddGains<'a> {
    pub scan: BlockScan<'a>,
    pub table: &'a mut GainTable,
}

impl Evaluation for AddGains<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, F: ScoreFormula, H: SumsShape>(self, mut evaluator: SplitEvaluator<S, F, H>) {
        with_decoder!(evaluator.simd, self.scan.context.stats, decoder => {
            self.add(&mut evaluator, decoder)
        })
    }
}

impl AddGains<'_> {
    #[inline(always)]
    fn add<S: Simd, F: ScoreFormula, H: SumsShape, D: Decoder<S>>(
        self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        decoder: D,
    ) {
        let simd = evaluator.simd;
        let unsplit_score = evaluator.unsplit_score();
        for half in self.scan.enabled_halves() {
            let scan = self.scan.half(simd, decoder, half);
            for (pass, gains) in self.table.gains.iter_mut().enumerate() {
                let gains = &mut gains[..];
                // A cut that is a mirror image in this node need not be one in the other nodes.
                let start = scan.start_pass(evaluator, pass == 1, false);
                scan.for_each_cut(
                    evaluator.shape,
                    start,
                    1..scan.n_bins,
                    #[inline(always)]
                    |bin, left| {
                        let totals = &mut gains[bin].as_chunks_mut::<VECTOR_LANES>().0[half];
                        let gain = (evaluator.score(left) - unsplit_score).max(0.0);
                        (f64x4::load_array(simd, *totals) + gain).store_array(totals);
                    },
                );
            }
        }
    }
}
