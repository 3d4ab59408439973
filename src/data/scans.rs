//! Quick passes over long lists of numbers, such as the checks of targets and weights.

use crate::numeric::simd::vectorized;
use crate::parallel::{self, row_chunks};
use std::ops::Range;

/// Such a pass takes about a nanosecond for each number, so a shorter part is not worth a thread.
const PART_LEN: usize = 1 << 14;

/// Calls `work` on each part of `0..len` in parallel, and gives the results in order.
#[track_caller]
pub fn map_parts<R: Send>(len: usize, work: impl Fn(Range<usize>) -> R + Sync + Send) -> Vec<R> {
    parallel::map(row_chunks(0..len, PART_LEN), work)
}

/// Whether every value passes a test.
pub fn all_pass(values: &[f64], test: impl Fn(f64) -> bool + Sync + Send) -> bool {
    // A loop that never ends early can be vectorised.
    let part_passes = |part: Range<usize>| {
        vectorized!(values[part].iter().fold(true, |so_far, &value| so_far & test(value)))
    };
    !map_parts(values.len(), part_passes).contains(&false)
}
