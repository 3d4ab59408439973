//! Which entries of the presorted inputs are in which node, and what each adds to a node's sums.
//!
//! The partition is stable, so the entries of every node stay sorted and are never sorted again.

use super::kernel::partition_entries;
use super::{NodeSpan, children_of_all};
use crate::binning::{Entry, PresortedGroup};
use crate::memory;
use crate::model::Ensemble;
use crate::numeric::simd::prefetch;
use crate::parallel;
use crate::tree::stats::{RowStats, StatsLayout};

/// The low bits of a word that hold a row's class. Its weight has the others.
const CLASS_BITS: u32 = 12;
const _: () = assert!(Ensemble::MAX_OUTPUTS <= 1 << CLASS_BITS);

/// The buffer of a span whose entries are still those of the binned data, which is never changed.
const ORIGINAL_BUFFER: usize = 2;
/// Statistics are prefetched this many entries ahead, because entries visit rows in random order.
const PREFETCH_ENTRIES: usize = 24;

/// The entries of every presorted group, grouped by node.
pub struct PresortedPartition<'a> {
    groups: &'a [PresortedGroup],
    /// Two buffers for each group.
    buffers: Vec<[Vec<Entry>; 2]>,
    /// Each row's weight and class in one word, so that an entry costs one cache miss and not two.
    weights_and_classes: Vec<i64>,
    /// For the same reason, each row's gradient beside its hessian, if they are not packed.
    derivatives: Vec<[i64; 2]>,
}

impl<'a> PresortedPartition<'a> {
    pub fn new(groups: &'a [PresortedGroup]) -> Self {
        let buffer = |group: &PresortedGroup| memory::zeroed(group.entries.len());
        let buffers = groups.iter().map(|group| [buffer(group), buffer(group)]).collect();
        Self { groups, buffers, weights_and_classes: Vec::new(), derivatives: Vec::new() }
    }

    /// Prepares for a tree on these statistics, and returns the span of the entries in the bag.
    pub fn start_tree(&mut self, stats: &RowStats, bag: Option<&[bool]>) -> NodeSpan {
        match stats.layout {
            _ if self.groups.is_empty() => {}
            StatsLayout::Classes { classes, weights, .. } => {
                let pack = |row: usize| (weights[row] << CLASS_BITS) | i64::from(classes[row]);
                memory::resize(&mut self.weights_and_classes, weights.len(), 0);
                parallel::fill_rows(&mut self.weights_and_classes, pack);
            }
            StatsLayout::Wide { gradients, hessians } => {
                memory::resize(&mut self.derivatives, gradients.len(), [0; 2]);
                parallel::fill_rows(&mut self.derivatives, |row| [gradients[row], hessians[row]]);
            }
            StatsLayout::Packed { .. } | StatsLayout::PackedInBatches { .. } => {}
        }
        let ranges = self.groups.iter().map(|group| 0..group.entries.len()).collect();
        let all_entries = NodeSpan { buffer: ORIGINAL_BUFFER, ranges };
        let Some(bag) = bag else { return all_entries };
        let [_, in_bag] = self.partition(&[&all_entries], bag).remove(0);
        in_bag
    }

    /// A node's entries in one group, sorted by key.
    pub fn entries(&self, span: &NodeSpan, group: usize) -> &[Entry] {
        let entries = match span.buffer {
            ORIGINAL_BUFFER => &self.groups[group].entries,
            buffer => &self.buffers[group][buffer],
        };
        &entries[span.ranges[group].clone()]
    }

    /// The statistics that the tree was started with, in the form that entries read.
    pub fn entry_stats<'b>(&'b self, stats: RowStats<'b>) -> EntryStats<'b> {
        EntryStats {
            stats,
            weights_and_classes: &self.weights_and_classes,
            derivatives: &self.derivatives,
        }
    }

    /// Partitions the entries of each node by the sides of their rows, and returns the spans of the
    /// children.
    pub fn partition(&mut self, spans: &[&NodeSpan], goes_right: &[bool]) -> Vec<[NodeSpan; 2]> {
        let groups = self.groups.iter().zip(&mut self.buffers).enumerate();
        let middles = parallel::map(groups, |(index, (group, [first, second]))| {
            let partition = |span: &&NodeSpan| {
                let (from, to) = match span.buffer {
                    0 => (&*first, &mut *second),
                    1 => (&*second, &mut *first),
                    _ => (&group.entries, &mut *first),
                };
                let range = &span.ranges[index];
                let from = &from[range.clone()];
                let to = &mut to[range.clone()];
                range.start + partition_entries(from, to, goes_right)
            };
            spans.iter().map(partition).collect()
        });
        children_of_all(spans.iter().copied(), &middles)
    }
}

/// The rows' statistics, laid out to be read in random order.
#[derive(Clone, Copy)]
pub struct EntryStats<'a> {
    stats: RowStats<'a>,
    weights_and_classes: &'a [i64],
    derivatives: &'a [[i64; 2]],
}

impl EntryStats<'_> {
    /// Adds the rows of the first `n_entries` entries to `sums`, and prefetches those of the next.
    /// After each one, it calls `record` with the number of entries so far and with the sums.
    #[inline(always)]
    pub fn accumulate(
        self,
        entries: &[Entry],
        n_entries: usize,
        sums: &mut [i64],
        mut record: impl FnMut(usize, &[i64]),
    ) {
        // Where the length of `sums` is a constant, the tests of it remove code at compile time.
        let is_counted = self.stats.counted && sums.len() > 2;
        let Self { weights_and_classes, derivatives, .. } = self;
        let class_of = |word: i64| word as usize % (1 << CLASS_BITS);
        // Each layout gets a loop of its own, so that no branch delays the next row's loads.
        macro_rules! for_each_row {
            ($value:ident in $values:ident => $add:block) => {
                for (index, entry) in entries[..n_entries].iter().enumerate() {
                    if let Some(later) = entries.get(index + PREFETCH_ENTRIES) {
                        prefetch($values, later.row as usize);
                    }
                    let $value = $values[entry.row as usize];
                    $add
                    if is_counted {
                        sums[sums.len() - 1] += 1;
                    }
                    record(index + 1, sums);
                }
            };
        }
        match self.stats.layout {
            StatsLayout::Packed { words, packing }
            | StatsLayout::PackedInBatches { words, packing, .. } => {
                for_each_row!(word in words => {
                    let [gradient, hessian, _] = packing.unpack(word);
                    sums[0] += gradient;
                    sums[1] += hessian;
                })
            }
            StatsLayout::Wide { .. } => {
                for_each_row!(pair in derivatives => {
                    sums[0] += pair[0];
                    sums[1] += pair[1];
                })
            }
            // With few classes no index depends on the row, so the sums can stay in registers.
            StatsLayout::Classes { n_classes: 2, .. } => {
                for_each_row!(word in weights_and_classes => {
                    let weight = word >> CLASS_BITS;
                    let weight_of_second = weight & -(word & 1);
                    sums[0] += weight - weight_of_second;
                    sums[1] += weight_of_second;
                })
            }
            StatsLayout::Classes { .. } if sums.len() == 3 => {
                for_each_row!(word in weights_and_classes => {
                    for (index, sum) in sums.iter_mut().enumerate() {
                        *sum += (word >> CLASS_BITS) * i64::from(index == class_of(word));
                    }
                })
            }
            StatsLayout::Classes { .. } if sums.len() > 3 => {
                for_each_row!(word in weights_and_classes => {
                    sums[class_of(word)] += word >> CLASS_BITS;
                })
            }
            StatsLayout::Classes { .. } => unreachable!("trees need at least two classes"),
        }
    }
}
