//! Large buffers whose memory all threads obtain from the system together.
//!
//! The system provides each page when it is first written to, which takes several times as long as
//! filling the page does.

use super::{map, n_threads};
use crate::memory;
use std::hint::black_box;

/// No common system has smaller pages.
const PAGE_BYTES: usize = 4096;
/// Each task touches this many pages, so a smaller buffer is left to one thread.
const PAGES_PER_TASK: usize = 64;

/// Like [`memory::reserve`], for items that are about to be added.
#[track_caller]
pub fn reserve<T: Copy + Default + Send>(items: &mut Vec<T>, additional: usize) {
    memory::reserve(items, additional);
    let page_len = PAGE_BYTES.div_ceil(size_of::<T>());
    if n_threads() > 1 && additional > PAGES_PER_TASK * page_len {
        map(
            items.spare_capacity_mut()[..additional].chunks_mut(PAGES_PER_TASK * page_len),
            |part| {
                for item in part.iter_mut().step_by(page_len) {
                    // The compiler could otherwise remove a write that is never read.
                    black_box(item.write(T::default()));
                }
            },
        );
    }
}

/// Like [`memory::resize`], with zeros.
#[track_caller]
pub fn resize<T: Copy + Default + Send>(items: &mut Vec<T>, len: usize) {
    reserve(items, len.saturating_sub(items.len()));
    items.resize(len, T::default());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parallel::run_on_shared_pool;

    #[test]
    fn resizing_keeps_the_items_and_adds_zeros() {
        for len in [1, 3, PAGES_PER_TASK * PAGE_BYTES + 1] {
            let mut items = vec![7u32; 2];
            let mut expected = items.clone();
            expected.resize(len, 0);
            run_on_shared_pool(2, || resize(&mut items, len)).unwrap();
            assert_eq!(items, expected);
        }
    }
}
