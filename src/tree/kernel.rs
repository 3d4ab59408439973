//! The innermost loop of training: one addition to memory for each row and input.

use crate::binning::{FeatureGroup, LANES};
use crate::numeric::simd::{inlined, prefetch};

/// One bin of [`LANES`] inputs. Keeping inputs side by side lets the scan work on several at once.
pub type Cell = [i64; LANES];

/// Every bin of [`LANES`] inputs. The spare cell keeps blocks out of each other's cache sets.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Block(pub [Cell; 257]);

/// Rows are fetched this far ahead, since those of a deep node lie far apart.
const LOOK_AHEAD: usize = 24;
/// Given no more rows than this, the second pass finds them still in cache.
pub const BATCH_ROWS: usize = 1024;

/// Adds each row's value, or 1 if there are no values, to the row's bins.
pub fn add(blocks: &mut [Block], panel: &FeatureGroup, rows: &[u32], values: Option<&[i64]>) {
    // With a mask of zero, every row reads the one value.
    let values = values.map_or((&[1][..], 0), |values| (values, usize::MAX));
    let (words, n_inputs) = (panel.words(), panel.inputs.len());
    // The arguments are the inputs, the words in a row, and the first word and block.
    let passes: &[Pass] = match n_inputs.next_multiple_of(2) {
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
    passes.iter().for_each(|pass| pass(blocks, words, rows, values));
}

type Pass = fn(&mut [Block], &[u64], &[u32], (&[i64], usize));

/// One pass serves about sixteen inputs, whose bins together fit the fastest cache.
fn pass<const WIDTH: usize, const STRIDE: usize, const FIRST: usize>(
    blocks: &mut [Block],
    words: &[u64],
    rows: &[u32],
    (values, mask): (&[i64], usize),
) {
    let (blocks, bins) =
        (&mut blocks[FIRST..][..WIDTH.div_ceil(LANES)], words.as_chunks::<STRIDE>().0);
    let fetch = |row: u32| (bins[row as usize], values[row as usize & mask]);
    let mut add_row = inlined(
        #[inline(always)]
        |(words, value): ([u64; STRIDE], i64)| {
            for (at, block) in blocks.iter_mut().enumerate() {
                for lane in 0..LANES.min(WIDTH - at * LANES) {
                    let cell = &mut block.0
                        [usize::from((u64::from_le(words[FIRST + at]) >> (8 * lane)) as u8)][lane];
                    *cell = cell.wrapping_add(value);
                }
            }
        },
    );
    let Some((&first, rest)) = rows.split_first() else { return };
    let mut current = fetch(first);
    for (at, &row) in rest.iter().enumerate() {
        if let Some(&later) = rest.get(at + LOOK_AHEAD) {
            prefetch(bins, later as usize);
            prefetch(values, later as usize);
        }
        // Fetching a row before the stores of the one before it keeps the CPU from waiting on them.
        add_row(std::mem::replace(&mut current, fetch(row)));
    }
    add_row(current);
}
