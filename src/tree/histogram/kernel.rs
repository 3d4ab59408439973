//! The innermost loop of training: for each row and input, one addition to a bin of a histogram.

use super::HistogramBlock;
use crate::binning::{FeatureGroup, LANES, MAX_GROUP_INPUTS};
use crate::numeric::simd::{inlined, prefetch, vectorized};
use crate::tree::partition::POSITIONS;
use fearless_simd::{prelude::*, u8x32};

/// Callers add rows in batches of this size, so that a second pass finds their bins still in cache.
pub const BATCH_ROWS: usize = 1024;
/// Rows are prefetched this far ahead, because those of a deep node lie far apart in memory.
const PREFETCH_ROWS: usize = 24;
/// The bins of a subset are packed for this many rows at a time, which leaves the cache to the sums.
const PACKED_ROWS: usize = 256;
/// Packing one row of a subset takes about as long as this many updates.
pub const PACKING_COST: usize = 8;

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
    let n_inputs = group.inputs.len();
    let Some(offsets) = &group.offsets else {
        return add_packed_rows(plane, n_inputs, group.words(), rows, values, index_mask);
    };

    // A subset's bins lie scattered within each row, so a shuffle packs them first.
    let all_bins: &[u8] = bytemuck::cast_slice(group.words());
    let packed_stride = FeatureGroup::row_stride_for(n_inputs);
    let mut packed = [0u64; (PACKED_ROWS + 1) * MAX_GROUP_INPUTS / LANES];
    let mut packed_values = [0; PACKED_ROWS];
    for (start, chunk) in (0..).step_by(PACKED_ROWS).zip(rows.chunks(PACKED_ROWS)) {
        let packed_bins: &mut [u8] = bytemuck::cast_slice_mut(&mut packed);
        vectorized!(simd => {
            let shuffle = u8x32::load_array(simd, *offsets);
            for ((index, &row), value) in chunk.iter().enumerate().zip(&mut packed_values) {
                if let Some(&later) = rows.get(start + index + PREFETCH_ROWS) {
                    prefetch(all_bins, later as usize * group.row_stride);
                    prefetch(values, later as usize);
                }
                // A whole vector is read and written, and the next row overwrites what is too much.
                let bins = &all_bins[row as usize * group.row_stride..][..MAX_GROUP_INPUTS];
                let place = &mut packed_bins[index * packed_stride..][..MAX_GROUP_INPUTS];
                u8x32::from_slice(simd, bins).swizzle_dyn(shuffle).store_slice(place);
                *value = values[row as usize & index_mask];
            }
        });
        let positions = &POSITIONS[..chunk.len()];
        add_packed_rows(plane, n_inputs, &packed, positions, &packed_values, usize::MAX);
    }
}

/// Adds rows whose `bins` are those of `n_inputs` inputs side by side.
fn add_packed_rows(
    plane: &mut [HistogramBlock],
    n_inputs: usize,
    bins: &[u64],
    rows: &[u32],
    values: &[i64],
    index_mask: usize,
) {
    // A pass serves about sixteen inputs, whose bins together fit the L1 cache. To need fewer
    // kernels it may cover a lane or two more than there are inputs. Those lanes are never
    // searched.
    let passes: &[KernelPass] = match n_inputs.next_multiple_of(2) {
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
