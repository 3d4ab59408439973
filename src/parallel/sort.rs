//! A sort that can be interrupted.

use super::check_interrupt;

/// This many items are sorted in about a tenth of a second.
pub(super) const MAX_ITEMS_AT_ONCE: usize = 1 << 21;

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
