//! Sets of a tile's rows as bits, so that one instruction works on hundreds of rows.
//!
//! Row `64 * j + i` is bit `j` of byte `i`. That odd order makes it cheap to [`transpose`] a byte for
//! each row into one set for each of its bits, and back.

use super::TILE_ROWS;
use bytemuck::{Pod, Zeroable};
use fearless_simd::{prelude::*, u64x4, u64x8};

/// The number of bits in a byte.
pub const BYTE_BITS: usize = 8;

/// A bit for each row of a tile, or a byte for each of an eighth of its rows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct RowSet([u64; TILE_ROWS / 64]);

/// A byte for each row of a tile, or after a [`transpose`] the rows that have each bit.
pub type RowBytes = [RowSet; BYTE_BITS];

impl RowSet {
    pub const NONE: Self = Self([0; _]);
    pub const ALL: Self = Self([u64::MAX; _]);

    #[inline(always)]
    pub fn load<S: Simd>(&self, simd: S) -> u64x8<S> {
        u64x8::load_array_ref(simd, &self.0)
    }

    #[inline(always)]
    pub fn of<S: Simd>(bits: u64x8<S>) -> Self {
        Self(bits.to_array())
    }
}

/// The bytes in the order of their rows.
#[inline(always)]
pub fn as_bytes(bytes: &RowBytes) -> &[u8; TILE_ROWS] {
    bytemuck::cast_ref(bytes)
}

#[inline(always)]
pub fn as_bytes_mut(bytes: &mut RowBytes) -> &mut [u8; TILE_ROWS] {
    bytemuck::cast_mut(bytes)
}

/// Turns the rows' bytes into the set of rows for each bit, the lowest first, or the other way round.
///
/// The eight bytes at one position form a square of bits. It is transposed by swapping single bits
/// across its diagonal, then blocks of two, and then blocks of four.
#[inline(always)]
pub fn transpose<S: Simd>(simd: S, sets: &mut RowBytes) {
    // Half of each set at a time keeps all eight in the registers of AVX2.
    let halves: &mut [[[u64; 4]; 2]; BYTE_BITS] = bytemuck::cast_mut(sets);
    for half in 0..2 {
        let mut rows = [u64x4::splat(simd, 0); BYTE_BITS];
        for bit in 0..BYTE_BITS {
            rows[bit] = u64x4::load_array_ref(simd, &halves[bit][half]);
        }
        swap_blocks::<S, 1>(&mut rows, 0x55);
        swap_blocks::<S, 2>(&mut rows, 0x33);
        swap_blocks::<S, 4>(&mut rows, 0x0f);
        for bit in 0..BYTE_BITS {
            halves[bit][half] = rows[bit].to_array();
        }
    }
}

#[inline(always)]
fn swap_blocks<S: Simd, const SIZE: usize>(rows: &mut [u64x4<S>; BYTE_BITS], mask: u8) {
    for pair in 0..BYTE_BITS / 2 {
        let upper = pair / SIZE * 2 * SIZE + pair % SIZE;
        let lower = upper + SIZE;
        let difference =
            ((rows[upper] >> SIZE as u32) ^ rows[lower]) & u64::from_ne_bytes([mask; _]);
        rows[lower] ^= difference;
        rows[upper] ^= difference << SIZE as u32;
    }
}

/// For each number that these bits can make, writes the rows whose own number is at least that.
/// `bits` has the rows that have each bit, the lowest first. One more, empty set ends the list.
#[inline(always)]
pub fn write_at_least<S: Simd>(simd: S, bits: &[RowSet], at_least: &mut [RowSet]) {
    at_least[0] = RowSet::ALL;
    for (position, has_bit) in bits.iter().enumerate() {
        let has_bit = has_bit.load(simd);
        let (without_bit, with_bit) = at_least.split_at_mut(1 << position);
        for (without_bit, with_bit) in without_bit.iter_mut().zip(with_bit) {
            let by_lower_bits = without_bit.load(simd);
            *without_bit = RowSet::of(has_bit | by_lower_bits);
            *with_bit = RowSet::of(has_bit & by_lower_bits);
        }
    }
    at_least[1 << bits.len()] = RowSet::NONE;
}
