//! Sorts that can be interrupted.

use super::{check_interrupt, map, row_block_len};
use crate::memory;

/// This many items are sorted in about a tenth of a second.
pub(super) const MAX_ITEMS_AT_ONCE: usize = 1 << 21;
/// The bounds of the runs are chosen from this many keys for each run, which makes the runs'
/// lengths differ by about 12%.
const SAMPLED_KEYS_PER_RUN: usize = 64;

/// Like the slice's method. A long slice is first divided at its median, again and again.
pub fn sort_unstable_by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K + Copy) {
    check_interrupt();
    if items.len() <= MAX_ITEMS_AT_ONCE {
        return items.sort_unstable_by_key(key);
    }
    let (lower, _, upper) = items.select_nth_unstable_by_key(items.len() / 2, key);
    sort_unstable_by_key(lower, key);
    sort_unstable_by_key(upper, key);
}

/// Every row's key and value, in ascending order, cut into runs that no two equal keys straddle.
/// This is a sample sort: each thread picks out the keys between two bounds, and sorts those.
#[track_caller]
pub fn sorted_runs(
    n_rows: usize,
    key: impl Fn(usize) -> u64 + Sync,
    value: impl Fn(usize) -> u64 + Sync,
) -> Vec<Vec<(u64, u64)>> {
    let n_runs = n_rows.div_ceil(row_block_len(n_rows));
    let n_sampled = if n_runs > 1 { n_runs * SAMPLED_KEYS_PER_RUN } else { 0 };
    let mut sampled = Vec::from_iter((0..n_sampled).map(|at| key(at * n_rows / n_sampled)));
    sampled.sort_unstable();
    let first_key_of = |run: usize| sampled.get(run * SAMPLED_KEYS_PER_RUN).copied();
    map(0..n_runs, |run| {
        let start = first_key_of(run).filter(|_| run > 0).unwrap_or(0);
        let end = first_key_of(run + 1);
        let is_within = |key: u64| (start <= key) & end.is_none_or(|end| key < end);
        let len = (0..n_rows).filter(|&row| is_within(key(row))).count();
        // Every row is written and only the count depends on its key, so no branch is mispredicted.
        let mut pairs = memory::filled((0, 0), len + 1);
        let mut n_within = 0;
        for row in 0..n_rows {
            pairs[n_within] = (key(row), row as u64);
            n_within += usize::from(is_within(key(row)));
        }
        pairs.truncate(len);
        pairs.iter_mut().for_each(|(_, row)| *row = value(*row as usize));
        // One wide integer is compared without a branch, and a pair is not.
        sort_unstable_by_key(&mut pairs, |&(key, value)| u128::from(key) << 64 | u128::from(value));
        pairs
    })
}
