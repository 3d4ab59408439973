//! Finds which of a tile's rows have their category in a set.

use super::row_sets::{RowBytes, RowSet};
use crate::model::ByteSet;
use crate::numeric::simd::inlined;
use fearless_simd::{prelude::*, u8x16, u8x64};

/// For each value of a byte's high four bits, the bit of an entry that it picks.
const ENTRY_BITS: [u8; 16] = [1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128];

/// A set of bytes, laid out for lookups by byte shuffles, which can index 16 entries.
///
/// A byte's top bit picks one of two tables, its low four bits pick an entry, and the three bits
/// between them pick a bit of that entry.
#[derive(Clone, Copy)]
pub struct ShuffleSet([[u8; 16]; 2]);

impl ShuffleSet {
    pub fn new(set: &ByteSet) -> Self {
        let mut tables = [[0; 16]; 2];
        for byte in (0..=u8::MAX).filter(|&byte| set.contains(byte)) {
            tables[usize::from(byte / 128)][usize::from(byte % 16)] |= 1 << (byte / 16 % 8);
        }
        Self(tables)
    }
}

/// Writes, for each of the sets, the rows whose byte is in it.
#[inline(always)]
pub fn write_members<S: Simd>(
    simd: S,
    sets: &[ShuffleSet],
    bytes: &RowBytes,
    members: &mut [RowSet],
) {
    let table = inlined(
        #[inline(always)]
        |entries: [u8; 16]| u8x64::block_splat(u8x16::load_array(simd, entries)),
    );
    let entry_bits = table(ENTRY_BITS);
    let zero = u8x64::splat(simd, 0);
    // For each eighth of the rows: their entries, the bit to look for there, and whose table is the upper.
    let mut lookups = [[zero; 3]; 8];
    for (lookup, bytes) in lookups.iter_mut().zip(bytes) {
        let bytes = u8x64::load_array_ref(simd, bytemuck::cast_ref(bytes));
        let is_upper = bytes.cast_signed().simd_lt(0).to_vector().cast_unsigned();
        *lookup = [bytes & 15, entry_bits.swizzle_dyn_within_blocks(bytes >> 4), is_upper];
    }
    for (&ShuffleSet([lower, upper]), members) in sets.iter().zip(members) {
        let difference = table(lower) ^ table(upper);
        let lower = table(lower);
        let mut rows = zero;
        for &[entry, bit, is_upper] in lookups.iter().rev() {
            let entries = lower.swizzle_dyn_within_blocks(entry)
                ^ (difference.swizzle_dyn_within_blocks(entry) & is_upper);
            // A comparison that holds gives -1, so this appends a bit to each byte.
            rows = rows + rows - (entries & bit).simd_eq(bit).to_vector().cast_unsigned();
        }
        *members = bytemuck::cast(rows.to_array());
    }
}
