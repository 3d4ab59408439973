//! Splits on listed inputs, at a cost that follows the node's entries and not the number of bins.

use super::constraints::Candidates;
use super::criterion::{Bar, Formula, Judge, Shape, Terms, Trial};
use super::lists::RowValues;
use super::split::Choice;
use super::stats::{NodeSums, add_sums};
use crate::binning::{BinMapper, Entry, PresortedInput};
use crate::numeric::math::ROUNDER;
use crate::numeric::simd::inlined;
use fearless_simd::{f64x4, i64x4, prelude::*};

/// The search of one node's entries in one strip. It finds just what a histogram's scan would.
pub struct BestInStrip<'a> {
    pub listings: &'a [PresortedInput],
    pub entries: &'a [Entry],
    pub values: RowValues<'a>,
    pub scales: &'a [BinMapper],
    pub candidates: &'a Candidates<'a>,
    pub terms: &'a Terms<'a>,
}

const NO_KEY: u32 = u32::MAX;
/// Below any score, and still finite when multiplied by weights.
const NO_SCORE: f64 = -1e60;
/// The entries whose running sums are held at once, and the places that this takes in whole vectors.
const RUN: usize = 252;
const PLACES: usize = RUN + 4;

/// A cut between two keys of a listing.
#[derive(Clone, Copy, Default)]
struct Cut {
    last_left: u32,
    first_right: u32,
    missing_left: Option<bool>,
}

struct Search<'a, S: Simd, F, H: Shape> {
    judge: Judge<S, F, H>,
    terms: &'a Terms<'a>,
    values: RowValues<'a>,
    /// The sums to the left of each entry of a run, and of its end.
    lefts: H::Of<[i64; PLACES]>,
    best: (f64, Cut, NodeSums),
}

impl<S: Simd, F: Formula, H: Shape> Search<'_, S, F, H> {
    #[inline(always)]
    fn sum_of(&self, entries: &[Entry]) -> H::Of<i64> {
        let mut sums = self.judge.shape.filled(0);
        self.values.add(
            entries,
            sums.as_mut(),
            #[inline(always)]
            |_, _| {},
        );
        sums
    }

    /// Tries a cut before each entry and after the last, adding the entries to `left` on the way.
    /// `ends` has the keys on either side of them all.
    #[inline(always)]
    fn walk(&mut self, left: &mut H::Of<i64>, entries: &[Entry], ends: Cut) {
        let key = |at: usize| entries.get(at).map_or(ends.first_right, |entry| entry.key);
        let (simd, mut sums) =
            (self.judge.simd, self.judge.shape.filled(f64x4::splat(self.judge.simd, 0.0)));
        for start in (0..entries.len().max(1)).step_by(RUN) {
            let (run, lefts) =
                (&entries[start..entries.len().min(start + RUN)], self.lefts.as_mut());
            let mut note = inlined(
                #[inline(always)]
                |at: usize, left: &[i64]| {
                    lefts.iter_mut().zip(left).for_each(|(lefts, &sum)| lefts[at % PLACES] = sum);
                },
            );
            note(0, left.as_ref());
            self.values.add(run, left.as_mut(), note);

            let mut bar = Bar::below(simd, self.best.0);
            for quad in 0..=run.len().min(RUN) / 4 {
                for (sums, lefts) in sums.as_mut().iter_mut().zip(self.lefts.as_ref()) {
                    *sums = (i64x4::load_array(simd, lefts.as_chunks().0[quad])
                        + ROUNDER.to_bits() as i64)
                        .bitcast::<f64x4<S>>()
                        - ROUNDER;
                }
                let Some(scores) = self.judge.score_over(sums.as_ref(), bar) else { continue };
                for (at, score) in (4 * quad..=run.len()).zip(scores.to_array()) {
                    let cut = Cut {
                        last_left: (start + at).checked_sub(1).map_or(ends.last_left, key),
                        first_right: key(start + at),
                        ..ends
                    };
                    if score > self.best.0 && cut.last_left < cut.first_right {
                        (self.best.0, self.best.1, bar) = (score, cut, Bar::below(simd, score));
                        self.best
                            .2
                            .iter_mut()
                            .zip(self.lefts.as_ref())
                            .for_each(|(best, lefts)| *best = lefts[at]);
                    }
                }
            }
        }
    }

    /// Walks a listing's entries with the missing values on the right, then on the left.
    /// A cut with every row on one side is forbidden, so the ends need no care.
    #[inline(always)]
    fn listing(&mut self, listing: &PresortedInput, entries: &[Entry]) {
        let (missing, present) =
            entries.split_at(gallop(entries, |entry| entry.key == listing.keys.start));
        let absent_key = listing.absent_key.filter(|_| entries.len() < self.terms.n_rows);
        let sides: &[_] = if missing.is_empty() { &[None] } else { &[Some(false), Some(true)] };
        for &missing_left in sides {
            let mut left = self.sum_of(if missing_left == Some(true) { missing } else { &[] });
            let (mut ends, mut rest) =
                (Cut { last_left: NO_KEY, first_right: NO_KEY, missing_left }, present);
            if let Some(key) = absent_key {
                let below;
                (below, rest) = present.split_at(gallop(present, |entry| entry.key < key));
                if !below.is_empty() {
                    self.walk(&mut left, below, Cut { first_right: key, ..ends });
                }
                add_sums(left.as_mut(), self.terms.total, 1);
                add_sums(left.as_mut(), self.sum_of(entries).as_ref(), -1);
                ends.last_left = key;
            }
            self.walk(&mut left, rest, ends);
        }
    }
}

impl Trial for BestInStrip<'_> {
    type Verdict = Option<Choice>;

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, judge: Judge<S, F, H>) -> Option<Choice> {
        let (lefts, best) =
            (judge.shape.filled([0; PLACES]), (NO_SCORE, Cut::default(), self.terms.total.into()));
        let mut search = Search { judge, terms: self.terms, values: self.values, lefts, best };
        let (mut listings, mut rest) = (self.listings, self.entries);
        while let Some(first) = rest.first() {
            listings = &listings[gallop(listings, |listing| listing.keys.end <= first.key)..];
            let (listing, entries) = (&listings[0], rest);
            rest = &rest[gallop(rest, |entry| entry.key < listing.keys.end)..];
            if self.candidates.allows(listing.input) {
                search.judge.direction =
                    f64x4::splat(search.judge.simd, self.candidates.direction(listing.input));
                search.listing(listing, &entries[..entries.len() - rest.len()]);
            }
        }

        let (score, cut, left) = search.best;
        (score > NO_SCORE).then(|| {
            let listing = &self.listings
                [self.listings.partition_point(|listing| listing.keys.end <= cut.last_left)];
            let bin = |key: u32| (key - listing.keys.start) as usize;
            let first_right = (cut.first_right != NO_KEY).then(|| bin(cut.first_right));
            Choice::between(
                score,
                listing.input,
                self.scales[listing.input].threshold(bin(cut.last_left), first_right),
                cut.missing_left,
                left,
            )
        })
    }
}

/// `partition_point` for a point that is likely near the start.
#[inline(always)]
fn gallop<T>(items: &[T], is_before: impl Fn(&T) -> bool) -> usize {
    const NEAR: usize = 32;
    let near = items.iter().take(NEAR).take_while(|item| is_before(item)).count();
    if near < NEAR { near } else { items.partition_point(is_before) }
}
