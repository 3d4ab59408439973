//! Inputs stored as lists of rows in order of bin: those with too many bins for a byte, and those
//! that are nearly all zero, whose zeros are left out.

use super::bin_mapper::BinMapper;
use super::reader::InputReader;
use crate::numeric::math::{from_order_key, order_key};
use crate::parallel;

/// Few enough to share out among threads, and for the keys of a strip to fit 32 bits.
const STRIP_ENTRIES: usize = 1 << 16;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(8))]
pub struct Entry {
    /// The bin, counted on from the input's first key.
    pub key: u32,
    pub row: u32,
}

/// The keys of one input in a strip.
pub struct PresortedInput {
    pub input: usize,
    pub keys: std::ops::Range<u32>,
    /// The key of the rows that have no entry, if there are any.
    pub absent_key: Option<u32>,
}

/// The entries of some inputs, sorted by key.
#[derive(Default)]
pub struct PresortedGroup {
    pub listings: Vec<PresortedInput>,
    pub entries: Vec<Entry>,
}

impl PresortedGroup {
    /// Lists an input. If it has no cuts, its scale becomes its distinct values.
    pub fn of_input(reader: &InputReader, input: usize, scale: &mut BinMapper) -> Self {
        let n_rows = reader.sample.n_local_rows();
        let (rows, values) = reader.stored(input).unwrap_or_else(|| {
            let (rows, mut values): (Vec<u32>, _) =
                ((0..n_rows as u32).collect(), vec![0.0; n_rows]);
            reader.read(input, &rows, &mut values);
            (rows, values)
        });
        let has_absent = rows.len() < n_rows;
        let mut sorted: Vec<(u64, u32)> = values.into_iter().map(order_key).zip(rows).collect();
        sorted.sort_unstable_by_key(|pair| pair.0);
        if !matches!(scale, BinMapper::Cuts(_)) {
            let mut distinct: Vec<f64> = sorted
                .iter()
                .filter(|pair| pair.0 != 0)
                .map(|pair| from_order_key(pair.0))
                .collect();
            distinct.dedup();
            if has_absent {
                distinct.insert(distinct.partition_point(|&value| value < 0.0), 0.0);
            }
            *scale = BinMapper::Exact(distinct);
        }
        let zero_key = has_absent.then(|| scale.bin(0.0) as u32);
        let (BinMapper::Cuts(bounds) | BinMapper::Exact(bounds)) = &*scale else {
            unreachable!("only numbers are listed")
        };
        let mut below = 0;
        let entries = sorted.into_iter().map(|(order, row)| {
            below += bounds[below..].iter().take_while(|&&bound| order_key(bound) < order).count();
            Entry { key: below as u32 + u32::from(order != 0), row }
        });
        Self {
            listings: vec![PresortedInput {
                input,
                keys: 0..scale.n_bins() as u32,
                absent_key: zero_key,
            }],
            entries: entries.filter(|entry| Some(entry.key) != zero_key).collect(),
        }
    }

    /// Whether the rows of a strip of one input are in more than one bin.
    fn is_varied(&self) -> bool {
        let ends = self.entries.first().zip(self.entries.last());
        ends.is_some_and(|(first, last)| {
            first.key != last.key || self.listings[0].absent_key.is_some()
        })
    }

    /// Joins strips of one input each into ones that are worth a task, leaving out constant inputs.
    pub fn join(mut strips: Vec<Self>) -> Vec<Self> {
        strips.retain(Self::is_varied);
        let total: usize = strips.iter().map(|strip| strip.entries.len()).sum();
        let wanted = STRIP_ENTRIES.min(total / (2 * parallel::n_threads()) + 1);
        let mut joined: Vec<Self> = Vec::new();
        for strip in strips {
            match joined.last_mut() {
                Some(last)
                    if last.entries.len() + last.listings.len() + strip.entries.len() <= wanted =>
                {
                    last.append(strip)
                }
                _ => joined.push(strip),
            }
        }
        joined
    }

    fn append(&mut self, other: Self) {
        let base = self.listings.last().map_or(0, |listing| listing.keys.end);
        self.entries
            .extend(other.entries.iter().map(|entry| Entry { key: entry.key + base, ..*entry }));
        self.listings.extend(other.listings.into_iter().map(
            |PresortedInput { input, keys, absent_key }| PresortedInput {
                input,
                keys: keys.start + base..keys.end + base,
                absent_key: absent_key.map(|key| key + base),
            },
        ));
    }
}
