//! Partitions a list in two without branches, because an item's side cannot be predicted.
//!
//! Each item is written to the next free place at both ends of the output, and only the end that it
//! belongs to moves on. The sides of a batch are found before its items are moved, so that the
//! cache misses of finding them overlap.

use crate::binning::Entry;
use crate::numeric::simd::vectorized;
use fearless_simd::{prelude::*, u8x32, u32x8};

/// The most items whose sides are found at once.
pub const SIDES_PER_BATCH: usize = 256;
const ROWS_PER_VECTOR: usize = 8;
const WORDS_PER_ENTRY: usize = size_of::<Entry>() / size_of::<u32>();
/// Multiplying eight bytes of 0 or 1 by this gathers them as the bits of the product's top byte.
const GATHER_LOW_BITS: u64 = 0x0102_0408_1020_4080;

/// The numbers from 0 up, as a list of the rows of a chunk.
pub static POSITIONS: [u32; 512] = {
    let mut positions = [0; _];
    let mut position = 0;
    while position < positions.len() {
        positions[position] = position as u32;
        position += 1;
    }
    positions
};

/// Copies the left entries and then the right ones, each in their order. Returns the number on the
/// left. `goes_right` has the side of each row.
///
/// An entry is two words that take the same side. [`partition_rows`] reverses the words on the right,
/// and reversing them again restores both the entries and their order.
pub fn partition_entries(from: &[Entry], to: &mut [Entry], goes_right: &[bool]) -> usize {
    let to: &mut [u32] = bytemuck::cast_slice_mut(to);
    let n_left_words = partition_rows(
        bytemuck::cast_slice(from),
        to,
        #[inline(always)]
        move |words, sides| {
            let entries: &[Entry] = bytemuck::cast_slice(words);
            for (sides, entry) in sides.as_chunks_mut().0.iter_mut().zip(entries) {
                *sides = [u8::from(goes_right[entry.row as usize]); WORDS_PER_ENTRY];
            }
        },
    );
    vectorized!(to[n_left_words..].reverse());
    n_left_words / WORDS_PER_ENTRY
}

/// Copies the left rows to the front in their order, and the right rows to the back in reverse
/// order. Returns the number on the left.
///
/// `find_sides` gets a batch of rows, and writes 1 for each that goes right and 0 for the others.
#[inline(always)]
pub fn partition_rows(
    from: &[u32],
    to: &mut [u32],
    find_sides: impl Fn(&[u32], &mut [u8]),
) -> usize {
    vectorized!(simd => partition_vectors(simd, from, to, &find_sides))
}

/// Makes a `find_sides` for [`partition_rows`] from a test of a single row.
#[inline(always)]
pub fn sides_by_row(goes_right: impl Fn(usize) -> bool) -> impl Fn(&[u32], &mut [u8]) {
    move |rows, sides| {
        for (side, &row) in sides.iter_mut().zip(rows) {
            *side = goes_right(row as usize).into();
        }
    }
}

#[inline(always)]
fn partition_vectors<S: Simd>(
    simd: S,
    from: &[u32],
    to: &mut [u32],
    find_sides: &impl Fn(&[u32], &mut [u8]),
) -> usize {
    let mut front = 0;
    let mut back = from.len();
    let mut sides = [0; SIDES_PER_BATCH];
    for rows in from.chunks(SIDES_PER_BATCH) {
        find_sides(rows, &mut sides[..rows.len()]);
        // A whole vector is stored at each end. The two must not overlap, so the last rows go
        // singly.
        let room = (back - front).saturating_sub(ROWS_PER_VECTOR);
        let n_vectors = rows.len().min(room) / ROWS_PER_VECTOR;
        let (bulk, tail) = rows.split_at(n_vectors * ROWS_PER_VECTOR);
        for (rows, sides) in bulk.as_chunks().0.iter().zip(sides.as_chunks().0) {
            let right_bits = (u64::from_le_bytes(*sides).wrapping_mul(GATHER_LOW_BITS) >> 56) as u8;
            let shuffle = u8x32::load_array(simd, SHUFFLES[usize::from(right_bits)]);
            let partitioned = u32x8::load_array(simd, *rows).swizzle_dyn(shuffle);
            partitioned.store_slice(&mut to[front..][..ROWS_PER_VECTOR]);
            partitioned.store_slice(&mut to[back - ROWS_PER_VECTOR..back]);
            front += right_bits.count_zeros() as usize;
            back -= right_bits.count_ones() as usize;
        }
        for (&row, &side) in tail.iter().zip(&sides[bulk.len()..]) {
            to[front] = row;
            to[back - 1] = row;
            front = front + 1 - usize::from(side);
            back -= usize::from(side);
        }
    }
    front
}

/// For each set of the rows of a vector that go right, the shuffle of bytes that partitions it.
static SHUFFLES: [[u8; 32]; 256] = {
    let mut shuffles = [[0; 32]; 256];
    let mut right_bits = 0;
    while right_bits < 256 {
        shuffles[right_bits] = shuffle_for(right_bits);
        right_bits += 1;
    }
    shuffles
};

const fn shuffle_for(right_bits: usize) -> [u8; 32] {
    const ROW_BYTES: usize = size_of::<u32>();
    let mut shuffle = [0; 32];
    let mut byte = 0;
    while byte < shuffle.len() {
        let row = byte / ROW_BYTES;
        let n_right_before = (right_bits & ((1 << row) - 1)).count_ones() as usize;
        let goes_right = (right_bits >> row) & 1 == 1;
        let place =
            if goes_right { ROWS_PER_VECTOR - 1 - n_right_before } else { row - n_right_before };
        shuffle[place * ROW_BYTES + byte % ROW_BYTES] = byte as u8;
        byte += 1;
    }
    shuffle
}
