//! Turns columns of bins into rows of bins.

use super::LANES;
use crate::numeric::simd::vectorized;
use fearless_simd::{prelude::*, u8x16};

/// The rows that are transposed at once, which is the bytes in a vector.
const VECTOR_ROWS: usize = 16;

/// Writes up to [`LANES`] columns into one block of each row, and zeros into the lanes that are left.
/// The rows are `stride` bytes apart, and the columns may be longer than there are rows.
pub fn write_block<'a>(
    mut columns: impl Iterator<Item = &'a [u8]>,
    rows: &mut [u8],
    stride: usize,
    block: usize,
) {
    let columns: [Option<&[u8]>; LANES] = std::array::from_fn(|_| columns.next());
    let n_rows = rows.len() / stride;
    let n_whole = n_rows / VECTOR_ROWS * VECTOR_ROWS;
    let (words, _) = rows.as_chunks_mut::<LANES>();
    let words_per_row = stride / LANES;
    vectorized!(simd => for first in (0..n_whole).step_by(VECTOR_ROWS) {
        let mut vectors = [u8x16::splat(simd, 0); LANES];
        for (vector, column) in vectors.iter_mut().zip(columns) {
            if let Some(column) = column {
                *vector = u8x16::from_slice(simd, &column[first..first + VECTOR_ROWS]);
            }
        }
        // Three perfect shuffles of the eight columns leave each row's bytes side by side.
        for _ in 0..LANES.ilog2() {
            let before = vectors;
            for (at, pair) in vectors.as_chunks_mut().0.iter_mut().enumerate() {
                *pair = before[at].interleave(before[at + LANES / 2]).into();
            }
        }
        for (pair, vector) in vectors.iter().enumerate() {
            for (at, word) in vector.to_array().as_chunks().0.iter().enumerate() {
                words[(first + 2 * pair + at) * words_per_row + block] = *word;
            }
        }
    });
    for row in n_whole..n_rows {
        words[row * words_per_row + block] = columns.map(|bins| bins.map_or(0, |bins| bins[row]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};
    use crate::numeric::simd::at_each_level;

    #[test]
    fn each_bin_lands_in_its_row_and_lane() {
        let bin = |row, lane| RngKey::new(0, Purpose::Rows).at(row * LANES + lane).below(256) as u8;
        for (n_rows, n_columns, stride, block) in [(5, 8, 8, 0), (48, 3, 16, 1), (71, 8, 32, 2)] {
            let columns: Vec<Vec<u8>> =
                (0..n_columns).map(|lane| (0..99).map(|row| bin(row, lane)).collect()).collect();
            let mut expected = vec![0; n_rows * stride];
            for (row, lane) in (0..n_rows).flat_map(|row| (0..n_columns).map(move |at| (row, at))) {
                expected[row * stride + block * LANES + lane] = bin(row, lane);
            }
            at_each_level(|level| {
                let mut rows = vec![0; n_rows * stride];
                write_block(columns.iter().map(Vec::as_slice), &mut rows, stride, block);
                assert_eq!(rows, expected, "{level}");
            });
        }
    }
}
