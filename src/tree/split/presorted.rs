//! The search for splits on presorted inputs, which serves exact splits and very sparse inputs.
//!
//! It walks a node's entries in order of key, so its cost follows the number of entries and not the
//! number of bins. It finds the same split as the scan of a histogram would.
//!
//! A long list is first summed up in [`runs`], and only the promising ones are scored cut by cut.

use super::criterion::ScoreFormula;
use super::evaluator::{Evaluation, NodeContext, ScoreBound, SplitEvaluator, SumsShape};
use super::reached::{NO_SCORE, ReachedScore};
use super::runs::{self, NodeShares, Runs};
use super::{SplitCandidate, VECTOR_LANES};
use crate::binning::{BinMapper, Entry, PresortedInput};
use crate::numeric::math::{ROUNDER, at_least};
use crate::numeric::simd::inlined;
use crate::tree::constraints::AllowedInputs;
use crate::tree::partition::EntryStats;
use crate::tree::stats::{NodeSums, add_sums, subtract_sums};
use fearless_simd::{f64x4, i64x4, prelude::*};

/// The key beyond either end of an input's entries.
const NO_KEY: u32 = u32::MAX;
/// The number of running sums that are held at once. A power of two makes indexing them cheap.
const BUFFER_LEN: usize = 256;
/// The entries of one batch. There is a cut before each and one after the last, and the buffer
/// holds those in whole vectors.
const BATCH_ENTRIES: usize = BUFFER_LEN - VECTOR_LANES;

/// Finds the best split of a node on the inputs of one presorted group. If a split elsewhere has
/// `reached` a higher score, it may give a worse one or none.
pub struct PresortedSearch<'a> {
    pub inputs: &'a [PresortedInput],
    /// The node's entries of all those inputs, sorted by key.
    pub entries: &'a [Entry],
    pub stats: EntryStats<'a>,
    pub mappers: &'a [BinMapper],
    pub allowed: &'a AllowedInputs<'a>,
    pub reached: &'a ReachedScore,
    pub context: &'a NodeContext<'a>,
}

impl Evaluation for PresortedSearch<'_> {
    type Output = Option<SplitCandidate>;

    #[inline(always)]
    fn run<S: Simd, F: ScoreFormula, H: SumsShape>(
        self,
        evaluator: SplitEvaluator<S, F, H>,
    ) -> Option<SplitCandidate> {
        let simd = evaluator.simd;
        let mut scan = PresortedScan {
            running_sums: evaluator.shape.filled([0; BUFFER_LEN]),
            evaluator,
            context: self.context,
            stats: self.stats,
            runs: Runs::default(),
            reached: self.reached,
            score_to_reach: self.reached.get(),
            best_score: NO_SCORE,
            best_cut: KeyCut::default(),
            best_left: self.context.total.into(),
        };
        let mut inputs = self.inputs;
        let mut rest = self.entries;
        while let Some(first) = rest.first() {
            // Skip the sparse inputs that have no entry in this node.
            inputs = &inputs[count_leading(inputs, |input| input.keys.end <= first.key)..];
            let input = &inputs[0];
            let n_entries = count_leading(rest, |entry| entry.key < input.keys.end);
            if self.allowed.allows(input.input) {
                scan.evaluator.direction = f64x4::splat(simd, self.allowed.direction(input.input));
                scan.scan_input(input, &rest[..n_entries]);
            }
            rest = &rest[n_entries..];
        }
        if scan.best_score > NO_SCORE {
            self.reached.raise_to(scan.best_score);
            Some(self.candidate(scan.best_score, scan.best_cut, scan.best_left))
        } else {
            None
        }
    }
}

impl PresortedSearch<'_> {
    fn candidate(&self, score: f64, cut: KeyCut, left: NodeSums) -> SplitCandidate {
        let index = self.inputs.partition_point(|input| input.keys.end <= cut.last_left);
        let PresortedInput { input, keys, .. } = &self.inputs[index];
        let bin_of = |key: u32| (key - keys.start) as usize;
        let first_right = (cut.first_right != NO_KEY).then(|| bin_of(cut.first_right));
        let threshold = self.mappers[*input].threshold(bin_of(cut.last_left), first_right);
        SplitCandidate::at_threshold(score, *input, threshold, cut.missing_left, left)
    }
}

/// A cut between two keys of one input.
#[derive(Clone, Copy, Default)]
struct KeyCut {
    last_left: u32,
    first_right: u32,
    /// `None` if the node has no missing values.
    missing_left: Option<bool>,
}

/// The sums to the left of a list's first cut, or of its last.
enum KnownSums<T> {
    Before(T),
    After(T),
}

/// The state of a [`PresortedSearch`] on its way through the entries.
struct PresortedScan<'a, S: Simd, F, H: SumsShape> {
    evaluator: SplitEvaluator<S, F, H>,
    context: &'a NodeContext<'a>,
    stats: EntryStats<'a>,
    /// For each of the node's sums, its value to the left of each cut of the current batch.
    running_sums: H::Of<[i64; BUFFER_LEN]>,
    runs: Runs,
    reached: &'a ReachedScore,
    /// The score of some allowed split, here or in another search. No cut below it can win.
    score_to_reach: f64,
    best_score: f64,
    best_cut: KeyCut,
    best_left: NodeSums,
}

impl<S: Simd, F: ScoreFormula, H: SumsShape> PresortedScan<'_, S, F, H> {
    /// Tries every cut of one input, with the missing values on the right and then on the left.
    #[inline(always)]
    fn scan_input(&mut self, input: &PresortedInput, entries: &[Entry]) {
        let n_missing = count_leading(entries, |entry| entry.key == input.keys.start);
        let (missing, present) = entries.split_at(n_missing);
        // The zeros of a sparse input have no entries.
        let zero_key = input.zero_key.filter(|_| entries.len() < self.context.n_rows);
        let sides: &[_] = if missing.is_empty() { &[None] } else { &[Some(false), Some(true)] };
        for &missing_left in sides {
            let mut known = KnownSums::Before(self.sum_of(if missing_left == Some(true) {
                missing
            } else {
                &[]
            }));
            let mut ends = KeyCut { last_left: NO_KEY, first_right: NO_KEY, missing_left };
            let mut rest = present;
            if let Some(zero_key) = zero_key {
                let n_negative = count_leading(present, |entry| entry.key < zero_key);
                let (negative, positive) = present.split_at(n_negative);
                if !negative.is_empty() {
                    self.scan_list(known, negative, KeyCut { first_right: zero_key, ..ends });
                }
                // The sums of the zeros are not known, so the rest is reckoned back from the node's.
                let mut after = self.evaluator.shape.filled(0);
                add_sums(after.as_mut(), self.context.total);
                if missing_left == Some(false) {
                    subtract_sums(after.as_mut(), self.sum_of(missing).as_ref());
                }
                known = KnownSums::After(after);
                ends.last_left = zero_key;
                rest = positive;
            }
            self.scan_list(known, rest, ends);
        }
    }

    #[inline(always)]
    fn sum_of(&self, entries: &[Entry]) -> H::Of<i64> {
        let mut sums = self.evaluator.shape.filled(0);
        self.stats.accumulate(
            entries,
            entries.len(),
            sums.as_mut(),
            #[inline(always)]
            |_, _| {},
        );
        sums
    }

    /// Does what [`Self::scan_entries`] does, but skips the runs whose cuts cannot win.
    #[inline(always)]
    fn scan_list(&mut self, known: KnownSums<H::Of<i64>>, entries: &[Entry], ends: KeyCut) {
        let run_len = runs::run_len(self.context, entries.len()).unwrap_or(entries.len().max(1));
        let last_run = entries.len().saturating_sub(1) / run_len;
        let mut bounding = None;
        let is_known_after = matches!(known, KnownSums::After(_));
        let (KnownSums::Before(mut left) | KnownSums::After(mut left)) = known;
        if last_run > 0 {
            self.runs.measure(&self.evaluator, self.stats, &left, entries, run_len);
            if is_known_after {
                self.runs.move_end_to(left.as_ref());
            }
            self.score_cuts_between_runs(entries, run_len);
            bounding = Some((NodeShares::new(self.context), self.zero_vectors()));
        } else if is_known_after {
            subtract_sums(left.as_mut(), self.sum_of(entries).as_ref());
        }
        for run in 0..=last_run {
            let start = run * run_len;
            let end = entries.len().min(start + run_len);
            if let Some((node, scratch)) = &mut bounding {
                let (score, scratch) = (self.score_to_reach, scratch.as_mut());
                if (1..last_run).contains(&run)
                    && (!self.runs.may_reach(&mut self.evaluator, node, run, score, scratch)
                        || entries[start].key == entries[end].key)
                {
                    continue;
                }
                left.as_mut().copy_from_slice(self.runs.sums_before(run));
            }
            let last_left = entries[..start].last().map_or(ends.last_left, |entry| entry.key);
            let first_right = entries.get(end).map_or(ends.first_right, |entry| entry.key);
            self.scan_entries(
                &mut left,
                &entries[start..end],
                KeyCut { last_left, first_right, ..ends },
            );
        }
    }

    /// Raises the score to reach to that of the best cut between two runs. That is seldom far below
    /// the best of all cuts, so few runs remain promising.
    #[inline(always)]
    fn score_cuts_between_runs(&mut self, entries: &[Entry], run_len: usize) {
        let simd = self.evaluator.simd;
        let last_run = (entries.len() - 1) / run_len;
        let mut sums = self.zero_vectors();
        for first_run in (1..=last_run).step_by(VECTOR_LANES) {
            let runs = [0, 1, 2, 3].map(|lane| last_run.min(first_run + lane));
            let [a, b, c, d] = runs.map(|run| self.runs.sums_before(run));
            for (at, sums) in sums.as_mut().iter_mut().enumerate() {
                *sums = to_floats(i64x4::load_array(simd, [a[at], b[at], c[at], d[at]]));
            }
            let bound = ScoreBound::just_below(simd, self.score_to_reach);
            let Some(scores) = self.evaluator.score_if_above(sums.as_ref(), bound) else {
                continue;
            };
            for (run, score) in runs.into_iter().zip(scores.to_array()) {
                if entries[run * run_len - 1].key < entries[run * run_len].key {
                    self.score_to_reach = at_least(score, self.score_to_reach);
                }
            }
        }
        self.score_to_reach = self.reached.raise_to(self.score_to_reach);
    }

    #[inline(always)]
    fn zero_vectors(&self) -> H::Of<f64x4<S>> {
        self.evaluator.shape.filled(f64x4::splat(self.evaluator.simd, 0.0))
    }

    /// Tries a cut before each entry and one after the last, and adds the entries to `left`.
    /// `ends` has the keys before and after all of them. The evaluator forbids a cut that leaves a
    /// child without rows, so the first and the last cut need no special case.
    #[inline(always)]
    fn scan_entries(&mut self, left: &mut H::Of<i64>, entries: &[Entry], ends: KeyCut) {
        let simd = self.evaluator.simd;
        let key_at = |index: usize| entries.get(index).map_or(ends.first_right, |entry| entry.key);
        let mut sums = self.zero_vectors();
        // Even without entries there is one cut, which separates the zeros from the missing values.
        for start in (0..entries.len().max(1)).step_by(BATCH_ENTRIES) {
            let batch = &entries[start..entries.len().min(start + BATCH_ENTRIES)];
            self.fill_running_sums(left, batch);

            let mut bound = ScoreBound::just_below(simd, self.score_to_reach);
            // The `min` changes nothing, but lets the compiler drop the bounds checks.
            for vector in 0..=batch.len().min(BATCH_ENTRIES) / VECTOR_LANES {
                for (sums, running) in sums.as_mut().iter_mut().zip(self.running_sums.as_ref()) {
                    *sums = to_floats(i64x4::load_array(simd, running.as_chunks().0[vector]));
                }
                let Some(scores) = self.evaluator.score_if_above(sums.as_ref(), bound) else {
                    continue;
                };
                for (offset, score) in (VECTOR_LANES * vector..=batch.len()).zip(scores.to_array())
                {
                    let last_left = (start + offset).checked_sub(1).map_or(ends.last_left, key_at);
                    let first_right = key_at(start + offset);
                    // Rows with the same key cannot be told apart.
                    if score > self.best_score && last_left < first_right {
                        self.best_score = score;
                        self.best_cut = KeyCut { last_left, first_right, ..ends };
                        let running_sums = self.running_sums.as_ref();
                        for (best, running) in self.best_left.iter_mut().zip(running_sums) {
                            *best = running[offset];
                        }
                        self.score_to_reach = at_least(score, self.score_to_reach);
                        bound = ScoreBound::just_below(simd, self.score_to_reach);
                    }
                }
            }
        }
    }

    /// Adds a batch of entries to `left`, and records the sums before each and after the last.
    #[inline(always)]
    fn fill_running_sums(&mut self, left: &mut H::Of<i64>, batch: &[Entry]) {
        let running_sums = self.running_sums.as_mut();
        let mut record = inlined(
            #[inline(always)]
            |offset: usize, left: &[i64]| {
                for (running, &sum) in running_sums.iter_mut().zip(left) {
                    running[offset % BUFFER_LEN] = sum;
                }
            },
        );
        record(0, left.as_ref());
        self.stats.accumulate(batch, batch.len(), left.as_mut(), record);
    }
}

/// Converts sums below 2^51 exactly, without a conversion instruction.
#[inline(always)]
fn to_floats<S: Simd>(sums: i64x4<S>) -> f64x4<S> {
    (sums + ROUNDER.to_bits() as i64).bitcast::<f64x4<S>>() - ROUNDER
}

/// Like `partition_point`, but faster if that point is near the start.
#[inline(always)]
fn count_leading<T>(items: &[T], is_leading: impl Fn(&T) -> bool) -> usize {
    /// Up to here a linear search beats a binary one, whose branches are hard to predict.
    const MAX_LINEAR: usize = 32;
    let count = items.iter().take(MAX_LINEAR).take_while(|item| is_leading(item)).count();
    if count < MAX_LINEAR { count } else { items.partition_point(is_leading) }
}
