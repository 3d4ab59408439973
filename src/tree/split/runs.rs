//! Upper bounds on the scores of whole runs of presorted entries, so that a search can skip most.
//!
//! Summing a run costs far less than scoring each of its cuts, and the sums confine those cuts to a
//! box. Every criterion is convex in the left child's sums, so no cut beats the box's best corner.
//!
//! With many classes the box has too many corners, but Gini has a bound of its own. With `a` and `b`
//! for the children's weights, `L` for a class's weight on the left, and `p` for its share of the node:
//!
//! ```text
//! gain = (a + b) Σ d² / (a b)
//! d    = L - p a
//! ```
//!
//! Along a run, only the rows of its own class raise a `d`, and only the others lower it. The product
//! `a b` is least at one of the run's ends.

#[cfg(test)]
mod tests;

use super::criterion::{Criterion, ScoreFormula};
use super::evaluator::{NodeContext, ScoreBound, SplitEvaluator, SumsShape};
use crate::binning::Entry;
use crate::memory;
use crate::numeric::math::{at_least, square};
use crate::numeric::simd::{not_inlined, prefetch};
use crate::tree::partition::EntryStats;
use fearless_simd::{f64x4, prelude::*};

/// Shorter runs cost more to bound than to score.
const MIN_RUN_ENTRIES: usize = 32;
/// A run has at least this many entries for each of the node's sums, which it stores and bounds.
const MIN_ENTRIES_PER_SUM: usize = 8;
/// By chance alone, the sums of `n` entries stray by about `sqrt(n)`. A bound is of use only if its
/// run is shorter than that, by this factor.
const RUNS_PER_DEVIATION: usize = 3;
/// With fewer runs than this, too few can be skipped to repay their sums.
const MIN_RUNS: usize = 6;
/// Entries are prefetched this far ahead, since those of all inputs seldom fit the cache.
const PREFETCH_ENTRIES: usize = 512;
const ENTRIES_PER_CACHE_LINE: usize = 8;
/// Far more than the rounding error of an impurity, as a share of the node's weight.
const ROUNDING: f64 = 1e-12;

/// The number of entries in each run of a list, or `None` if the list is best scored whole.
pub fn run_len(context: &NodeContext, n_entries: usize) -> Option<usize> {
    let shortest = MIN_RUN_ENTRIES.max(MIN_ENTRIES_PER_SUM * context.total.len());
    let has_bound = has_two_sums(context) || matches!(context.criterion, Criterion::Gini);
    (has_bound && n_entries >= MIN_RUNS * shortest)
        .then(|| shortest.max(n_entries.isqrt() / RUNS_PER_DEVIATION))
}

#[inline(always)]
fn has_two_sums(context: &NodeContext) -> bool {
    context.stats.without_count(context.total).len() == 2
}

/// The sums along the runs of one list of entries.
#[derive(Default)]
pub struct Runs {
    n_sums: usize,
    /// The sums to the left of each run, and then those at the end of the last.
    sums: Vec<i64>,
    /// The lowest and the highest value of the first sum along each run.
    first_sum_ranges: Vec<[i64; 2]>,
}

impl Runs {
    /// The sums to the left of a run.
    #[inline(always)]
    pub fn sums_before(&self, run: usize) -> &[i64] {
        &self.sums[run * self.n_sums..][..self.n_sums]
    }

    /// Sums up the runs of `run_len` entries each. `start` has the sums before the first.
    #[inline(always)]
    pub fn measure<S: Simd, F: ScoreFormula, H: SumsShape>(
        &mut self,
        evaluator: &SplitEvaluator<S, F, H>,
        stats: EntryStats,
        start: &H::Of<i64>,
        entries: &[Entry],
        run_len: usize,
    ) {
        let n_runs = entries.len().div_ceil(run_len);
        self.n_sums = start.as_ref().len();
        memory::resize(&mut self.sums, (n_runs + 1) * self.n_sums, 0);
        memory::resize(&mut self.first_sum_ranges, n_runs, [0; 2]);
        let (before_first, after_each) = self.sums.split_at_mut(self.n_sums);
        before_first.copy_from_slice(start.as_ref());
        let runs = after_each.chunks_exact_mut(self.n_sums).zip(&mut self.first_sum_ranges);
        not_inlined(
            evaluator.simd,
            #[inline(always)]
            move || {
                let mut running = start.clone();
                for (run, (after, range)) in runs.enumerate() {
                    let rest = &entries[run * run_len..];
                    for ahead in (0..run_len).step_by(ENTRIES_PER_CACHE_LINE) {
                        prefetch(rest, PREFETCH_ENTRIES + ahead);
                    }
                    let [mut lowest, mut highest] = [running.as_ref()[0]; 2];
                    stats.accumulate(
                        rest,
                        run_len.min(rest.len()),
                        running.as_mut(),
                        #[inline(always)]
                        |_, sums| {
                            // The weight of a class only grows, whereas a gradient has either sign.
                            if !F::HAS_CLASSES {
                                lowest = lowest.min(sums[0]);
                                highest = highest.max(sums[0]);
                            }
                        },
                    );
                    *range = [lowest, highest.max(running.as_ref()[0])];
                    after.iter_mut().zip(running.as_ref()).for_each(|(slot, &sum)| *slot = sum);
                }
            },
        );
    }

    /// Adds the same amounts to all the sums, so that those after the last run are `end`.
    #[inline(always)]
    pub fn move_end_to(&mut self, end: &[i64]) {
        let last = self.sums.len() - self.n_sums;
        for (at, &end) in end.iter().enumerate() {
            let shift = end - self.sums[last + at];
            self.sums[at..].iter_mut().step_by(self.n_sums).for_each(|sum| *sum += shift);
            if at == 0 {
                self.first_sum_ranges.as_flattened_mut().iter_mut().for_each(|sum| *sum += shift);
            }
        }
    }

    /// Whether a cut within a run, or at its end, may reach the `score`. The run must be neither the
    /// first nor the last, since there a child can be without weight.
    ///
    /// `scratch` is overwritten.
    #[inline(always)]
    pub fn may_reach<S: Simd, F: ScoreFormula, H: SumsShape>(
        &self,
        evaluator: &mut SplitEvaluator<S, F, H>,
        node: &NodeShares,
        run: usize,
        score: f64,
        scratch: &mut [f64x4<S>],
    ) -> bool {
        let [before, after] = [self.sums_before(run), self.sums_before(run + 1)];
        let score = if F::HAS_CLASSES { score - ROUNDING * node.weight } else { score };
        if F::HAS_CLASSES && node.class_shares.len() > 2 {
            return node.highest_gini_score(before, after) >= score;
        }
        let simd = evaluator.simd;
        let [lowest, highest] = self.first_sum_ranges[run].map(|sum| sum as f64);
        let [least, most] = [before[1] as f64, after[1] as f64];
        scratch[0] = f64x4::load_array(simd, [lowest, lowest, highest, highest]);
        scratch[1] = f64x4::load_array(simd, [least, most, least, most]);
        evaluator.score_if_above(scratch, ScoreBound::just_below(simd, score)).is_some()
    }
}

/// A node's weight, and each class's share of it.
pub struct NodeShares {
    weight: f64,
    class_shares: Vec<f64>,
}

impl NodeShares {
    pub fn new(context: &NodeContext) -> Self {
        let weight = context.stats.weight(context.total) as f64;
        let class_weights = match context.criterion {
            Criterion::Newton { .. } => &[],
            _ => context.stats.without_count(context.total),
        };
        Self {
            weight,
            class_shares: class_weights.iter().map(|&sum| sum as f64 / weight).collect(),
        }
    }

    /// At least the Gini score of any cut between two that have these sums on their left.
    #[inline(always)]
    fn highest_gini_score(&self, before: &[i64], after: &[i64]) -> f64 {
        let weight_of = |sums: &[i64]| sums[..self.class_shares.len()].iter().sum::<i64>() as f64;
        let [start, end] = [weight_of(before), weight_of(after)];
        let mut purity = 0.0;
        let mut squared_deviations = 0.0;
        for ((&share, &before), &after) in self.class_shares.iter().zip(before).zip(after) {
            let of_class = (after - before) as f64;
            let deviation = before as f64 - share * start;
            let above = deviation + (1.0 - share) * of_class;
            let below = share * (end - start - of_class) - deviation;
            purity += share * share;
            squared_deviations += square(at_least(above, below));
        }
        let least_product = (start * (self.weight - start)).min(end * (self.weight - end));
        self.weight * (purity + squared_deviations / least_product)
    }
}
