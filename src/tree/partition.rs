//! Parting a list in two without branches.

use crate::numeric::simd::vectorized;
use fearless_simd::{prelude::*, u8x32, u32x8};

/// Copies the left items and then the right ones, each in their order. Gives the number on the left.
pub fn partition_stably<T: Copy>(
    from: &[T],
    to: &mut [T],
    goes_right: impl Fn(&T) -> bool,
) -> usize {
    let (mut front, mut back, mut sides) = (0, from.len(), [false; SIDES]);
    for items in from.chunks(SIDES) {
        sides.iter_mut().zip(items).for_each(|(side, item)| *side = goes_right(item));
        // Writing to both ends costs less than guessing a branch.
        for (&item, side) in items.iter().zip(sides.iter().map(|&side| usize::from(side))) {
            (to[front], to[back - 1]) = (item, item);
            (front, back) = (front + 1 - side, back - side);
        }
    }
    to[front..].reverse();
    front
}

/// The most rows whose sides are found at once.
pub const SIDES: usize = 256;

/// Copies the left rows to the front and the right ones, reversed, to the back, eight at a time.
/// Gives the number on the left. `find_sides` writes 1 for each row that goes right and 0 for the
/// others; done apart from the moves, its reads overlap freely.
#[inline(always)]
pub fn partition_rows(
    from: &[u32],
    to: &mut [u32],
    find_sides: impl Fn(&[u32], &mut [u8]),
) -> usize {
    vectorized!(simd => partition_vectors(simd, from, to, &find_sides))
}

/// A way to find sides, from one to find a row's.
#[inline(always)]
pub fn each_row(goes_right: impl Fn(usize) -> bool) -> impl Fn(&[u32], &mut [u8]) {
    move |rows, sides| {
        sides.iter_mut().zip(rows).for_each(|(side, &row)| *side = goes_right(row as usize).into())
    }
}

#[inline(always)]
fn partition_vectors<S: Simd>(
    simd: S,
    from: &[u32],
    to: &mut [u32],
    find_sides: &impl Fn(&[u32], &mut [u8]),
) -> usize {
    let (mut front, mut back, mut sides) = (0, from.len(), [0; SIDES]);
    for rows in from.chunks(SIDES) {
        find_sides(rows, &mut sides[..rows.len()]);
        // Whole vectors are stored at both ends, so a vector's room must remain between them.
        let (bulk, tail) = rows.split_at(rows.len().min((back - front).saturating_sub(8)) / 8 * 8);
        for (rows, sides) in bulk.as_chunks().0.iter().zip(sides.as_chunks().0) {
            // The product gathers the low bit of each byte in the top byte.
            let rights =
                (u64::from_le_bytes(*sides).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            let parted = u32x8::load_array(simd, *rows)
                .swizzle_dyn(u8x32::load_array(simd, ORDERS[usize::from(rights)]));
            parted.store_slice(&mut to[front..][..8]);
            parted.store_slice(&mut to[back - 8..back]);
            (front, back) =
                (front + rights.count_zeros() as usize, back - rights.count_ones() as usize);
        }
        for (&row, side) in
            tail.iter().zip(sides[bulk.len()..].iter().map(|&side| usize::from(side)))
        {
            (to[front], to[back - 1]) = (row, row);
            (front, back) = (front + 1 - side, back - side);
        }
    }
    front
}

/// For each choice of which of eight rows go right, the order of their bytes once they are parted.
static ORDERS: [[u8; 32]; 256] = {
    let (mut orders, mut at) = ([[0; 32]; 256], 0usize);
    while at < 256 * 32 {
        let (rights, row, byte) = (at / 32, at % 32 / 4, at % 4);
        let n_right_before = (rights & ((1 << row) - 1)).count_ones() as usize;
        let place = if rights >> row & 1 == 1 { 7 - n_right_before } else { row - n_right_before };
        orders[rights][4 * place + byte] = (4 * row + byte) as u8;
        at += 1;
    }
    orders
};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    #[test]
    fn vectors_part_rows_as_the_plain_loop_does() {
        for (length, share) in
            (0..700).step_by(13).flat_map(|length| [0.0, 0.3, 1.0].map(|share| (length, share)))
        {
            let rows: Vec<u32> = (0..length).collect();
            let goes_right =
                |row: u32| RngKey::new(3, Purpose::Rows).at(row as usize).uniform() < share;
            let (mut plain, mut fast) = (rows.clone(), rows.clone());
            let n_left = partition_stably(&rows, &mut plain, |&row| goes_right(row));
            plain[n_left..].reverse();
            for (_, level) in crate::numeric::simd::levels() {
                let found = fearless_simd::dispatch!(level, simd => partition_vectors(simd, &rows, &mut fast, &each_row(|row| goes_right(row as u32))));
                assert_eq!((found, &fast), (n_left, &plain));
            }
        }
    }
}
