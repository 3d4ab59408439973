//! Presorted inputs: lists of rows in order of value, which the grower scans without a histogram.
//!
//! This serves exact splits, whose bins are too many for a byte, and sparse inputs, whose zeros are
//! left out of the list. Several short lists are joined into a group. An entry's *key* is then its
//! bin plus the number of bins of the inputs before it, so that the whole group is sorted by key.

use super::bin_mapper::distinct_values;
use super::{BinMapper, InputReader};
use crate::memory;
use crate::numeric::math::{MISSING_ORDER_KEY, order_key};
use crate::parallel;
use std::ops::Range;

/// Lists are joined up to this many entries. That leaves enough groups to share out among threads,
/// and keeps their keys within 32 bits.
const MAX_JOINED_ENTRIES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(8))]
pub struct Entry {
    /// The row's bin, counted from the input's first key.
    pub key: u32,
    pub row: u32,
}

/// One input's place in a group.
pub struct PresortedInput {
    pub input: usize,
    pub keys: Range<u32>,
    /// The key of the rows that have no entry, if there are any: the bin of zero in a sparse input.
    pub zero_key: Option<u32>,
}

/// The entries of some inputs, sorted by key.
#[derive(Default)]
pub struct PresortedGroup {
    pub inputs: Vec<PresortedInput>,
    pub entries: Vec<Entry>,
}

impl PresortedGroup {
    /// Sorts one input. If its mapper has no cuts, it gets a bin for each distinct value.
    pub fn of_input(reader: &InputReader, input: usize, mapper: &mut BinMapper) -> Self {
        let n_rows = reader.sample.n_local_rows();
        let (rows, values) = (reader.nonzeros(input))
            .unwrap_or_else(|| (memory::collect(0..n_rows as u32), reader.read_all(input)));
        let omits_zeros = rows.len() < n_rows;
        let mut sorted: Vec<(u64, u32)> =
            memory::collect(values.into_iter().map(order_key).zip(rows));
        parallel::sort_unstable_by_key(&mut sorted, |&(value, _)| value);
        if !matches!(mapper, BinMapper::Cuts(_)) {
            let mut values = distinct_values(sorted.iter().map(|&(value, _)| value));
            if omits_zeros {
                memory::reserve(&mut values, 1);
                values.insert(values.partition_point(|&value| value < 0.0), 0.0);
            }
            // The vector had room for every row, and a column may have only a few distinct values.
            values.shrink_to_fit();
            *mapper = BinMapper::Exact(values);
        }

        let (BinMapper::Cuts(bounds) | BinMapper::Exact(bounds)) = &*mapper else {
            unreachable!("only numbers are presorted")
        };
        let zero_key = omits_zeros.then(|| mapper.bin(0.0) as u32);
        let mut n_below = 0;
        let mut entries = memory::with_capacity(sorted.len());
        let keyed = sorted.into_iter().map(|(value, row)| {
            let unpassed = bounds[n_below..].iter();
            n_below += unpassed.take_while(|&&bound| order_key(bound) < value).count();
            Entry { key: n_below as u32 + u32::from(value != MISSING_ORDER_KEY), row }
        });
        entries.extend(keyed.filter(|entry| Some(entry.key) != zero_key));
        let keys = 0..mapper.n_bins() as u32;
        Self { inputs: vec![PresortedInput { input, keys, zero_key }], entries }
    }

    /// Joins groups of one input each into groups that are worth a task. Constant inputs are left out.
    pub fn join(mut singles: Vec<Self>) -> Vec<Self> {
        singles.retain(Self::is_varied);
        let n_entries: usize = singles.iter().map(|single| single.entries.len()).sum();
        let limit = MAX_JOINED_ENTRIES.min(n_entries / (2 * parallel::n_threads()) + 1);
        let mut joined: Vec<Self> = Vec::new();
        for single in singles {
            let has_room = |group: &&mut Self| {
                group.entries.len() + group.inputs.len() + single.entries.len() <= limit
            };
            match joined.last_mut().filter(has_room) {
                Some(group) => group.append(single),
                None => joined.push(single),
            }
        }
        joined
    }

    /// Whether the rows of a group of one input are in more than one bin.
    fn is_varied(&self) -> bool {
        let ends = self.entries.first().zip(self.entries.last());
        ends.is_some_and(|(first, last)| first.key != last.key || self.inputs[0].zero_key.is_some())
    }

    fn append(&mut self, other: Self) {
        let shift = self.inputs.last().map_or(0, |last| last.keys.end);
        let shifted = other.entries.iter().map(|entry| Entry { key: entry.key + shift, ..*entry });
        memory::reserve(&mut self.entries, other.entries.len());
        self.entries.extend(shifted);
        for PresortedInput { input, keys, zero_key } in other.inputs {
            let keys = keys.start + shift..keys.end + shift;
            let zero_key = zero_key.map(|key| key + shift);
            self.inputs.push(PresortedInput { input, keys, zero_key });
        }
    }
}
