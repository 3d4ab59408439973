//! Bytes that start at the start of a cache line.

use crate::memory;
use std::ops::{Deref, DerefMut, Range};

pub const CACHE_LINE: usize = 64;

/// Whole cache lines within a plain vector. A vector of an aligned type would be simpler, but the
/// allocator clears those on one thread, where the system clears each page of a large plain one on
/// the thread that first writes to it.
pub struct AlignedBytes {
    padded: Vec<u8>,
    aligned: Range<usize>,
}

impl AlignedBytes {
    /// At least this many zeros.
    pub fn zeroed(min_len: usize) -> Self {
        let len = min_len.next_multiple_of(CACHE_LINE);
        let padded: Vec<u8> = memory::zeroed(len + CACHE_LINE);
        let address = padded.as_ptr().addr();
        let start = address.next_multiple_of(CACHE_LINE) - address;
        Self { padded, aligned: start..start + len }
    }
}

impl Deref for AlignedBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.padded[self.aligned.clone()]
    }
}

impl DerefMut for AlignedBytes {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.padded[self.aligned.clone()]
    }
}
