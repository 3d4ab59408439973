//! The innermost loop of training: for each row and input, one addition to a bin of a histogram.

use super::HistogramBlock;
use crate::binning::{Bundles, FeatureGroup, LANES, MAX_BUNDLE_INPUTS, MAX_GROUP_INPUTS};
use crate::numeric::simd::{inlined, prefetch, vectorized};
use crate::tree::partition::POSITIONS;
use fearless_simd::{prelude::*, u8x32};

/// Callers add rows in batches of this size, so that a second pass finds their bins still in cache.
pub const BATCH_ROWS: usize = 1024;
/// Rows are prefetched this far ahead, because those of a deep node lie far apart in memory.
const PREFETCH_ROWS: usize = 24;
/// The bins of a subset are packed for this many rows at a time, which leaves the cache to the sums.
const PACKED_ROWS: usize = 128;
/// A decoded row is written in whole words, the last of which may start at its last input.
const DECODED_STRIDE: usize = MAX_GROUP_INPUTS + MAX_BUNDLE_INPUTS;
/// Rows are decoded this many at a time. Only small nodes need it, so the buffer is quick to clear.
const DECODED_ROWS: usize = 32;

/// Arguments: one plane of a histogram, the group's bins, the rows, their values, and a mask for
/// the index of a value.
type KernelPass = fn(&mut [HistogramBlock], &[u64], &[u32], &[i64], usize);

/// The same for one block, whose bins lie at these offsets in the group's rows.
type ScatteredPass =
    fn(&mut HistogramBlock, &FeatureGroup, &[u8; MAX_GROUP_INPUTS], &[u32], &[i64], usize);

/// The pass for each number of inputs from 1 up.
const SCATTERED_PASSES: [ScatteredPass; LANES] = [
    scattered_pass::<1>,
    scattered_pass::<2>,
    scattered_pass::<3>,
    scattered_pass::<4>,
    scattered_pass::<5>,
    scattered_pass::<6>,
    scattered_pass::<7>,
    scattered_pass::<8>,
];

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

    // The bins lie scattered within each row. A few are read where they are.
    if let (Some(pass), None) = (SCATTERED_PASSES.get(n_inputs - 1), &group.bundles) {
        return pass(&mut plane[0], group, offsets, rows, values, index_mask);
    }

    // More of them are packed side by side first.
    let packed_stride = FeatureGroup::row_stride_for(n_inputs);
    let mut packed = [0u64; (PACKED_ROWS + 1) * MAX_GROUP_INPUTS / LANES];
    let mut packed_values = [0; PACKED_ROWS];
    for (start, chunk) in (0..).step_by(PACKED_ROWS).zip(rows.chunks(PACKED_ROWS)) {
        let output = PackedRows {
            bins: bytemuck::cast_slice_mut(&mut packed),
            stride: packed_stride,
            offsets,
        };
        match &group.bundles {
            None => output.pack_stored(group, &rows[start..], chunk.len()),
            Some(bundles) => output.pack_decoded(bundles, chunk),
        }
        for (value, &row) in packed_values.iter_mut().zip(chunk) {
            *value = values[row as usize & index_mask];
        }
        let positions = &POSITIONS[..chunk.len()];
        add_packed_rows(plane, n_inputs, &packed, positions, &packed_values, usize::MAX);
    }
}

/// Adds the rows to the first `N_INPUTS` lanes, from a group without bundles.
fn scattered_pass<const N_INPUTS: usize>(
    block: &mut HistogramBlock,
    group: &FeatureGroup,
    offsets: &[u8; MAX_GROUP_INPUTS],
    rows: &[u32],
    values: &[i64],
    index_mask: usize,
) {
    let stored: &[u8] = bytemuck::cast_slice(group.words());
    let stride = group.row_stride;
    let offsets: [_; N_INPUTS] =
        std::array::from_fn(|lane| usize::from(offsets[lane]) % MAX_GROUP_INPUTS);
    for (index, &row) in rows.iter().enumerate() {
        if let Some(&later) = rows.get(index + PREFETCH_ROWS) {
            prefetch(stored, later as usize * stride);
            prefetch(values, later as usize);
        }
        let bins = &stored[row as usize * stride..][..MAX_GROUP_INPUTS];
        let value = values[row as usize & index_mask];
        for (lane, bin) in offsets.map(|offset| bins[offset]).into_iter().enumerate() {
            let sum = &mut block.0[usize::from(bin)][lane];
            *sum = sum.wrapping_add(value);
        }
    }
}

/// A buffer for rows whose bins are in the order of their lanes.
struct PackedRows<'a> {
    bins: &'a mut [u8],
    stride: usize,
    /// Where each lane's bin lies in a row before it is packed.
    offsets: &'a [u8; MAX_GROUP_INPUTS],
}

impl PackedRows<'_> {
    /// A whole vector is read and written, and the next row overwrites what is too much.
    #[inline(always)]
    fn pack<S: Simd>(&mut self, simd: S, index: usize, row: &[u8]) {
        let shuffle = u8x32::load_array(simd, *self.offsets);
        let packed = u8x32::from_slice(simd, &row[..MAX_GROUP_INPUTS]).swizzle_dyn(shuffle);
        packed.store_slice(&mut self.bins[index * self.stride..][..MAX_GROUP_INPUTS]);
    }

    /// Packs the first `n_rows` of the rows, from a group without bundles.
    fn pack_stored(mut self, group: &FeatureGroup, rows: &[u32], n_rows: usize) {
        let stored: &[u8] = bytemuck::cast_slice(group.words());
        let stride = group.row_stride;
        vectorized!(simd => for (index, &row) in rows[..n_rows].iter().enumerate() {
            if let Some(&later) = rows.get(index + PREFETCH_ROWS) {
                prefetch(stored, later as usize * stride);
            }
            self.pack(simd, index, &stored[row as usize * stride..]);
        });
    }

    /// Packs rows whose codes must first be turned into bins.
    fn pack_decoded(mut self, bundles: &Bundles, rows: &[u32]) {
        let stored: &[u8] = bytemuck::cast_slice(bundles.coded.words());
        let stride = bundles.coded.row_stride;
        let mut copies = [[0; MAX_GROUP_INPUTS]; DECODED_ROWS];
        let mut decoded = [[0; DECODED_STRIDE]; DECODED_ROWS];
        vectorized!(simd => for (chunk, rows) in rows.chunks(DECODED_ROWS).enumerate() {
            let decoded = &mut decoded[..rows.len()];
            for ((copy, decoded), &row) in copies.iter_mut().zip(&mut *decoded).zip(rows) {
                copy.copy_from_slice(&stored[row as usize * stride..][..MAX_GROUP_INPUTS]);
                decoded[..MAX_GROUP_INPUTS].copy_from_slice(copy);
            }
            let mut offset = bundles.n_plain;
            for (byte, bundle) in (bundles.n_plain..).zip(&bundles.list) {
                for (decoded, copy) in decoded.iter_mut().zip(&copies) {
                    let bins = bundle.bins_of_code[usize::from(copy[byte % MAX_GROUP_INPUTS])];
                    decoded[offset % MAX_GROUP_INPUTS..][..bins.len()].copy_from_slice(&bins);
                }
                offset += bundle.lanes.len();
            }
            for (index, row) in decoded.iter().enumerate() {
                self.pack(simd, chunk * DECODED_ROWS + index, row);
            }
        });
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
    // A pass serves about sixteen inputs, whose bins together fit the L1 cache.
    macro_rules! passes_for {
        (one: $($n:literal)+; two: $($more:literal)+) => {
            match n_inputs {
                $($n => &[pass::<$n, { FeatureGroup::row_stride_for($n) / LANES }, 0>],)+
                $($more => &[pass::<16, 4, 0>, pass::<{ $more - 16 }, 4, 2>],)+
                _ => unreachable!("a group has 1 to 32 inputs"),
            }
        };
    }
    let passes: &[KernelPass] = passes_for!(
        one: 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20;
        two: 21 22 23 24 25 26 27 28 29 30 31 32
    );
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
                #[expect(clippy::needless_range_loop, reason = "each lane has a bin of its own")]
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
