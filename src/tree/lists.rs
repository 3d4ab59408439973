//! Splits on listed inputs, at a cost that follows the node's entries and not the number of bins.

use super::constraints::Candidates;
use super::criterion::{Bar, Formula, Judge, Shape, Terms, Trial};
use super::rows::Span;
use super::split::Choice;
use super::stats::{Stats, Sums, add_sums};
use crate::binning::{Entry, Listing, Scale, Strip};
use crate::math::ROUNDER;
use crate::simd::inlined;
use crate::threads;
use fearless_simd::{f64x4, i64x4, prelude::*};

/// The number of a span's buffer while its entries are still those of the strips.
const ORIGINAL: usize = 2;

/// Every strip's entries, grouped by node. A split moves a node's entries to the other buffer.
pub struct Lists<'a> {
    strips: &'a [Strip],
    buffers: Vec<[Vec<Entry>; 2]>,
}

impl<'a> Lists<'a> {
    pub fn new(strips: &'a [Strip]) -> Self {
        let buffer = |strip: &Strip| bytemuck::zeroed_vec(strip.entries.len());
        Self {
            strips,
            buffers: strips.iter().map(|strip| [buffer(strip), buffer(strip)]).collect(),
        }
    }

    pub fn root(&mut self, bag: Option<&[bool]>) -> Span {
        let whole = Span {
            buffer: ORIGINAL,
            ranges: self.strips.iter().map(|strip| 0..strip.entries.len()).collect(),
        };
        let Some(bag) = bag else { return whole };
        let [kept, _] = self.split(&[&whole], |row| !bag[row]).remove(0);
        kept
    }

    pub fn entries(&self, span: &Span, strip: usize) -> &[Entry] {
        &self.buffers[strip].get(span.buffer).unwrap_or(&self.strips[strip].entries)
            [span.ranges[strip].clone()]
    }

    /// Parts each span's entries, keeping their order.
    pub fn split(
        &mut self,
        spans: &[&Span],
        goes_right: impl Fn(usize) -> bool + Sync + Send,
    ) -> Vec<[Span; 2]> {
        let middles = threads::map(
            self.strips.iter().zip(&mut self.buffers).enumerate(),
            |(at, (strip, [first, second]))| {
                let part = |span: &&Span| {
                    let range = span.ranges[at].clone();
                    let (from, to) = match span.buffer {
                        0 => (&*first, &mut *second),
                        1 => (&*second, &mut *first),
                        _ => (&strip.entries, &mut *first),
                    };
                    let to = &mut to[range.clone()];
                    let n_left =
                        super::partition::partition(&from[range.clone()], to, |entry: Entry| {
                            goes_right(entry.row as usize)
                        });
                    to[n_left..].reverse();
                    range.start + n_left
                };
                spans.iter().map(part).collect::<Vec<_>>()
            },
        );
        spans
            .iter()
            .enumerate()
            .map(|(node, span)| span.parted(middles.iter().map(|middles| middles[node])))
            .collect()
    }
}

/// The search of one node's entries in one strip. It finds just what a histogram's scan would.
pub struct BestInStrip<'a> {
    pub listings: &'a [Listing],
    pub entries: &'a [Entry],
    pub scales: &'a [Scale],
    pub candidates: &'a Candidates<'a>,
    pub terms: &'a Terms<'a>,
}

const NO_KEY: u32 = u32::MAX;
const BATCH: usize = 64;

/// A cut between two keys of a listing.
#[derive(Clone, Copy, Default)]
struct Cut {
    last_left: u32,
    first_right: u32,
    missing_left: Option<bool>,
}

/// Collects cuts until there are enough to score them four at a time.
struct Batch<S: Simd, F, H: Shape> {
    judge: Judge<S, F, H>,
    sums: H::Of<[i64; BATCH]>,
    cuts: [Cut; BATCH],
    directions: [f64; BATCH],
    len: usize,
    best: (f64, Cut, Sums),
}

/// The progress of a walk along one listing.
struct Walk<T> {
    left: T,
    cut: Cut,
    direction: f64,
}

impl<S: Simd, F: Formula, H: Shape> Batch<S, F, H> {
    /// Notes the cut between the keys so far and `key`, if they differ.
    #[inline(always)]
    fn arrive(&mut self, walk: &mut Walk<H::Of<i64>>, key: u32) {
        let at = self.len % BATCH;
        for (sums, &sum) in self.sums.as_mut().iter_mut().zip(walk.left.as_ref()) {
            sums[at] = sum;
        }
        self.cuts[at] = Cut { first_right: key, ..walk.cut };
        self.directions[at] = walk.direction;
        self.len += usize::from(walk.cut.last_left < key);
        walk.cut.last_left = key;
        if self.len == BATCH {
            self.score();
        }
    }

    #[inline(always)]
    fn walk(&mut self, walk: &mut Walk<H::Of<i64>>, stats: &Stats, entries: &[Entry]) {
        for entry in entries {
            self.arrive(walk, entry.key);
            stats.add_row(entry.row as usize, walk.left.as_mut());
        }
    }

    #[inline(always)]
    fn score(&mut self) {
        let simd = self.judge.simd;
        let mut left = self.judge.shape.filled(f64x4::splat(simd, 0.0));
        for quad in 0..self.len.min(BATCH).div_ceil(4) {
            for (left, sums) in left.as_mut().iter_mut().zip(self.sums.as_ref()) {
                *left = (i64x4::load_array(simd, sums.as_chunks().0[quad])
                    + ROUNDER.to_bits() as i64)
                    .bitcast::<f64x4<S>>()
                    - ROUNDER;
            }
            self.judge.direction = f64x4::load_array(simd, self.directions.as_chunks().0[quad]);
            if let Some(scores) =
                self.judge.score_over(left.as_ref(), Bar::below(simd, self.best.0.max(-1e200)))
            {
                for (at, score) in (4 * quad..self.len).zip(scores.to_array()) {
                    if score > self.best.0 {
                        (self.best.0, self.best.1) = (score, self.cuts[at]);
                        self.best
                            .2
                            .iter_mut()
                            .zip(self.sums.as_ref())
                            .for_each(|(best, sums)| *best = sums[at]);
                    }
                }
            }
        }
        self.len = 0;
    }

    /// Walks a listing's entries with the missing values on the right, then on the left.
    #[inline(always)]
    fn search(&mut self, terms: &Terms, listing: &Listing, entries: &[Entry], direction: f64) {
        let (stats, zeros) = (&terms.stats, self.judge.shape.filled(0));
        let sum_of = inlined(
            #[inline(always)]
            |entries: &[Entry]| {
                let mut sums = zeros.clone();
                entries.iter().for_each(
                    #[inline(always)]
                    |entry| stats.add_row(entry.row as usize, sums.as_mut()),
                );
                sums
            },
        );
        let (missing, present) = entries
            .split_at(entries.iter().take_while(|entry| entry.key == listing.keys.start).count());
        let absent = listing.absent_key.map(
            #[inline(always)]
            |key| {
                let mut sums = sum_of(entries);
                sums.as_mut()
                    .iter_mut()
                    .zip(terms.total)
                    .for_each(|(sum, total)| *sum = total - *sum);
                (key, sums)
            },
        );
        let absent = absent.filter(|(_, sums)| sums.as_ref().iter().any(|&sum| sum != 0));
        let (below, above) = present.split_at(
            absent.as_ref().map_or(0, |(key, _)| present.partition_point(|entry| entry.key < *key)),
        );
        let sides: &[_] = if missing.is_empty() { &[None] } else { &[Some(false), Some(true)] };
        for &missing_left in sides {
            let left = sum_of(if missing_left == Some(true) { missing } else { &[] });
            let mut walk = Walk {
                left,
                cut: Cut { last_left: NO_KEY, first_right: NO_KEY, missing_left },
                direction,
            };
            for (entries, then) in [(below, absent.as_ref()), (above, None)] {
                self.walk(&mut walk, stats, entries);
                if let Some((key, sums)) = then {
                    self.arrive(&mut walk, *key);
                    add_sums(walk.left.as_mut(), sums.as_ref(), 1);
                }
            }
            if missing_left == Some(false) {
                self.arrive(&mut walk, NO_KEY);
            }
        }
    }
}

impl Trial for BestInStrip<'_> {
    type Verdict = Option<Choice>;

    #[inline(always)]
    fn run<S: Simd, F: Formula, H: Shape>(self, judge: Judge<S, F, H>) -> Option<Choice> {
        let (sums, best) = (
            judge.shape.filled([0; BATCH]),
            (f64::NEG_INFINITY, Cut::default(), self.terms.total.into()),
        );
        let mut batch = Batch {
            judge,
            sums,
            cuts: [Cut::default(); BATCH],
            directions: [0.0; BATCH],
            len: 0,
            best,
        };
        let (mut listings, mut rest) = (self.listings, self.entries);
        while let Some(first) = rest.first() {
            listings = &listings[gallop(listings, |listing| listing.keys.end <= first.key)..];
            let (listing, entries);
            listing = &listings[0];
            (entries, rest) = rest.split_at(gallop(rest, |entry| entry.key < listing.keys.end));
            if self.candidates.allows(listing.input) {
                batch.search(
                    self.terms,
                    listing,
                    entries,
                    self.candidates.direction(listing.input),
                );
            }
        }
        batch.score();

        let (score, cut, left) = batch.best;
        (score > f64::NEG_INFINITY).then(|| {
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
