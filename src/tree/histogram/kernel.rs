//! The innermost loop of training: for each row and input, one addition to a bin of a histogram.

use super::HistogramBlock;
use crate::binning::{FeatureGroup, LANES};
use crate::numeric::simd::{inlined, prefetch};

/// Callers add rows in batches of this size, so that a second pass finds their bins still in cache.
pub const BATCH_ROWS: usize = 1024;
/// Rows are prefetched this far ahead, because those of a deep node lie far apart in memory.
const PREFETCH_ROWS: usize = 24;

/// Arguments: one plane of a histogram, the group's bins, the rows, their values, and a mask for
/// the index of a value.
type KernelPass = fn(&mut [HistogramBlock], &[u64], &[u32], &[i64], usize);

/// Adds each row's value, or 1 if there are no values, to the row's bins in one plane.
pub fn add_rows(
    plane: &mut [HistogramBlock],
    group: &FeatureGroup,
    rows: &[u32],
    values: Option<&[i64]>,
) {
    // With a mask of zero every row reads the same value, so counting needs no kernel of its own.
    let index_mask = if values.is_some() { usize::MAX } else { 0 };
    let values = values.unwrap_or(&[1]);
    // A pass serves about sixteen inputs, whose bins together fit the L1 cache. To need fewer
    // kernels it may cover a lane or two more than there are inputs. Those lanes are never
    // searched.
    let passes: &[KernelPass] = match group.inputs.len().next_multiple_of(2) {
        2 => &[pass::<2, 1, 0>],
        4 => &[pass::<4, 1, 0>],
        6 => &[pass::<6, 1, 0>],
        8 => &[pass::<8, 1, 0>],
        10 => &[pass::<10, 2, 0>],
        12 => &[pass::<12, 2, 0>],
        14 => &[pass::<14, 2, 0>],
        16 => &[pass::<16, 2, 0>],
        18 => &[pass::<18, 4, 0>],
        20 => &[pass::<20, 4, 0>],
        22 | 24 => &[pass::<16, 4, 0>, pass::<8, 4, 2>],
        26 | 28 => &[pass::<16, 4, 0>, pass::<12, 4, 2>],
        _ => &[pass::<16, 4, 0>, pass::<16, 4, 2>],
    };
    let bins = group.words();
    for pass in passes {
        pass(plane, bins, rows, values, index_mask);
    }
}

/// Adds the rows to `N_INPUTS` lanes, starting at block `FIRST_BLOCK`.
/// A row's bins take `WORDS_PER_ROW` words, and each word has the bins of one block, a byte each.
fn pass<const N_INPUTS: usize, const WORDS_PER_ROW: usize, const FIRST_BLOCK: usize>(
    plane: &mut [HistogramBlock],
    bins: &[u64],
    rows: &[u32],
    values: &[i64],
    index_mask: usize,
) {
    let blocks = &mut plane[FIRST_BLOCK..][..N_INPUTS.div_ceil(LANES)];
    let bins = bins.as_chunks::<WORDS_PER_ROW>().0;
    let load_row = |row: u32| (bins[row as usize], values[row as usize & index_mask]);
    let mut add_row = inlined(
        #[inline(always)]
        |(words, value): ([u64; WORDS_PER_ROW], i64)| {
            for (index, block) in blocks.iter_mut().enumerate() {
                let word = u64::from_le(words[FIRST_BLOCK + index]);
                for lane in 0..LANES.min(N_INPUTS - index * LANES) {
                    let bin = (word >> (8 * lane)) as u8;
                    let sum = &mut block.0[usize::from(bin)][lane];
                    *sum = sum.wrapping_add(value);
                }
            }
        },
    );
    let Some((&first, rest)) = rows.split_first() else { return };
    let mut current = load_row(first);
    for (index, &row) in rest.iter().enumerate() {
        if let Some(&later) = rest.get(index + PREFETCH_ROWS) {
            prefetch(bins, later as usize);
            prefetch(values, later as usize);
        }
        // The next row is loaded before this row's stores, so the CPU need not wait for them.
        let next = load_row(row);
        add_row(current);
        current = next;
    }
    add_row(current);
}
