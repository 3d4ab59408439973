//! Which entries of the listed inputs are in which node, and what each adds to a node's sums.

use super::partition::partition_stably;
use super::rows::Span;
use super::stats::{RowStats, StatsLayout};
use crate::binning::{Entry, PresortedGroup};
use crate::numeric::simd::prefetch;
use crate::parallel;

/// Room for any class beside a weight.
const CLASS_BITS: u32 = 12;
const _: () = assert!(crate::model::Ensemble::MAX_OUTPUTS <= 1 << CLASS_BITS);

/// The number of a span's buffer while its entries are still those of the strips.
const ORIGINAL: usize = 2;

/// Every strip's entries, grouped by node. A split moves a node's entries to the other buffer.
pub struct Lists<'a> {
    strips: &'a [PresortedGroup],
    buffers: Vec<[Vec<Entry>; 2]>,
    /// Each row's weight and class in one word, since lists reach rows in no order that a cache can follow.
    tagged: Vec<i64>,
}

impl<'a> Lists<'a> {
    pub fn new(strips: &'a [PresortedGroup]) -> Self {
        let buffer = |strip: &PresortedGroup| bytemuck::zeroed_vec(strip.entries.len());
        Self {
            strips,
            tagged: Vec::new(),
            buffers: strips.iter().map(|strip| [buffer(strip), buffer(strip)]).collect(),
        }
    }

    pub fn values<'b>(&'b self, stats: RowStats<'b>) -> RowValues<'b> {
        RowValues { stats, tagged: &self.tagged }
    }

    pub fn root(&mut self, stats: &RowStats, bag: Option<&[bool]>) -> Span {
        if let (StatsLayout::Classes { classes, weights, .. }, [_, ..]) = (stats.form, self.strips)
        {
            self.tagged.clear();
            self.tagged.extend(
                weights
                    .iter()
                    .zip(classes)
                    .map(|(weight, &class)| weight << CLASS_BITS | i64::from(class)),
            );
        }
        let whole = Span {
            buffer: ORIGINAL,
            ranges: self.strips.iter().map(|strip| 0..strip.entries.len()).collect(),
        };
        let Some(bag) = bag else { return whole };
        let [_, kept] = self.split(&[&whole], bag).remove(0);
        kept
    }

    pub fn entries(&self, span: &Span, strip: usize) -> &[Entry] {
        &self.buffers[strip].get(span.buffer).unwrap_or(&self.strips[strip].entries)
            [span.ranges[strip].clone()]
    }

    /// Parts each span's entries, keeping their order.
    pub fn split(&mut self, spans: &[&Span], goes_right: &[bool]) -> Vec<[Span; 2]> {
        let middles = parallel::map(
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
                    let n_left = partition_stably(&from[range.clone()], to, |entry| {
                        goes_right[entry.row as usize]
                    });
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

/// The rows' statistics, laid out to be read in any order.
#[derive(Clone, Copy)]
pub struct RowValues<'a> {
    stats: RowStats<'a>,
    tagged: &'a [i64],
}

impl RowValues<'_> {
    /// Adds entries to `sums`, and after each shows `note` how many there have been and the sums so far.
    #[inline(always)]
    pub fn add(self, entries: &[Entry], sums: &mut [i64], mut note: impl FnMut(usize, &[i64])) {
        const LOOK_AHEAD: usize = 24;
        let (counted, tagged) = (i64::from(self.stats.counted && sums.len() > 2), self.tagged);
        // A loop for each form, so that nothing but the reads of one row's values is in the way of the next.
        macro_rules! for_each {
            ($($value:ident in $values:ident),+ => $add:block) => {
                for (at, entry) in entries.iter().enumerate() {
                    if let Some(later) = entries.get(at + LOOK_AHEAD) {
                        $(prefetch($values, later.row as usize);)+
                    }
                    $(let $value = $values[entry.row as usize];)+
                    $add
                    sums[sums.len() - 1] += counted;
                    note(at + 1, sums);
                }
            };
        }
        match self.stats.form {
            StatsLayout::Packed { words, packing }
            | StatsLayout::PackedInBatches { words, packing, .. } => {
                for_each!(word in words => {
                    let [gradient, hessian, _] = packing.unpack(word);
                    (sums[0], sums[1]) = (sums[0] + gradient, sums[1] + hessian);
                })
            }
            StatsLayout::Wide { gradients, hessians } => {
                for_each!(gradient in gradients, hessian in hessians => {
                    (sums[0], sums[1]) = (sums[0] + gradient, sums[1] + hessian);
                })
            }
            // Without an index that depends on the row, the sums stay in registers.
            StatsLayout::Classes { n_classes: 2, .. } => for_each!(word in tagged => {
                let of_second = (word >> CLASS_BITS) & -(word & 1);
                (sums[0], sums[1]) = (sums[0] + (word >> CLASS_BITS) - of_second, sums[1] + of_second);
            }),
            StatsLayout::Classes { .. } if sums.len() > 2 => for_each!(word in tagged => {
                let class = word as usize % (1 << CLASS_BITS);
                if sums.len() == 3 {
                    sums.iter_mut().enumerate().for_each(|(at, sum)| *sum += (word >> CLASS_BITS) * i64::from(at == class));
                } else {
                    sums[class] += word >> CLASS_BITS;
                }
            }),
            StatsLayout::Classes { .. } => unreachable!("trees need at least two classes"),
        }
    }
}
