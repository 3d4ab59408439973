//! Allocations that can fail without ending the process.
//!
//! Rust aborts when an ordinary allocation fails. So every buffer that grows with the rows or with
//! the model comes from a function here, which unwinds to [`catch_out_of_memory`] instead. Without
//! unwinding, nearly every function in the crate would have to return a `Result`.
//!
//! These functions also keep some [`HEADROOM`] free, so that the small, ordinary allocations
//! between them succeed.

mod system;

use crate::error::{Error, Result};
use bytemuck::Zeroable;
use std::cell::Cell;
use std::collections::HashMap;
use std::hash::Hash;
use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};

/// The bytes that are left for ordinary allocations. Freeing a block of 32 MiB or less would make
/// glibc keep later blocks of that size to itself, so the test for this room takes a larger one.
const HEADROOM: usize = 32 << 20;
/// The headroom is tested again after this many bytes have been allocated.
const BYTES_BETWEEN_TESTS: usize = HEADROOM / 8;
/// From this size on, writing to the memory takes far longer than asking the system about it.
const MIN_BYTES_TO_ASK_SYSTEM: usize = 64 << 20;

/// The bytes that all threads have allocated since the headroom was last tested.
static BYTES_SINCE_TEST: AtomicUsize = AtomicUsize::new(0);
/// A thread adds to that count only in steps of this size, since threads that write to it for every
/// small allocation slow each other down.
const MAX_UNCOUNTED_BYTES: usize = 16 << 10;

thread_local! {
    static UNCOUNTED_BYTES: Cell<usize> = const { Cell::new(0) };
}

/// A request for memory that cannot be met. It is the payload with which an allocation unwinds.
struct Shortage {
    needed: usize,
}

impl Shortage {
    fn unwind(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

/// Runs work that allocates through this module, and turns a lack of memory into an error.
/// Every public function that can reach such an allocation must call it, as most do through
/// `parallel::interruptible`.
pub fn catch_out_of_memory<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(payload) => match payload.downcast::<Shortage>() {
            Ok(shortage) => Err(Error::OutOfMemory { needed: shortage.needed }),
            Err(other_panic) => resume_unwind(other_panic),
        },
    }
}

/// Like [`require`], with an error in place of unwinding.
pub fn check(n_bytes: usize) -> Result<()> {
    if has_room(n_bytes) { Ok(()) } else { Err(Error::OutOfMemory { needed: n_bytes }) }
}

/// Unwinds unless there is room for this many more bytes. It allocates nothing that lasts.
///
/// Call it before work that will take the bytes in many pieces, or through another crate.
pub fn require(n_bytes: usize) {
    if !has_room(n_bytes) {
        Shortage { needed: n_bytes }.unwind();
    }
}

/// Unwinds unless the [`HEADROOM`] is free now, whenever it was last tested.
pub fn require_headroom() {
    require(BYTES_BETWEEN_TESTS);
}

fn has_room(n_bytes: usize) -> bool {
    let n_uncounted = UNCOUNTED_BYTES.get().saturating_add(n_bytes);
    if n_uncounted < MAX_UNCOUNTED_BYTES {
        UNCOUNTED_BYTES.set(n_uncounted);
        return true;
    }
    UNCOUNTED_BYTES.set(0);
    if n_bytes < BYTES_BETWEEN_TESTS
        && BYTES_SINCE_TEST.fetch_add(n_uncounted, Ordering::Relaxed) < BYTES_BETWEEN_TESTS
    {
        return true;
    }
    let mut trial = Vec::<u8>::new();
    if trial.try_reserve_exact(n_bytes.saturating_add(HEADROOM)).is_err() {
        return false;
    }
    // The compiler would otherwise remove an allocation that is never used.
    drop(black_box(trial));
    BYTES_SINCE_TEST.store(0, Ordering::Relaxed);
    n_bytes < MIN_BYTES_TO_ASK_SYSTEM || system::can_back(n_bytes)
}

/// Requires room for `len` items, and then makes the allocation, which may still fail because
/// another thread was first.
fn allocate<T, R, E>(len: usize, allocation: impl FnOnce() -> Result<R, E>) -> R {
    let needed = len.saturating_mul(size_of::<T>());
    require(needed);
    allocation().unwrap_or_else(|_| Shortage { needed }.unwind())
}

/// Like `vec![0; len]`. The system clears each page only when it is first used.
pub fn zeroed<T: Zeroable>(len: usize) -> Vec<T> {
    allocate::<T, _, _>(len, || bytemuck::try_zeroed_vec(len))
}

/// Like [`Vec::reserve`], which at least doubles the capacity if it has to grow.
pub fn reserve<T>(items: &mut Vec<T>, additional: usize) {
    let len = items.len().saturating_add(additional);
    if len > items.capacity() {
        allocate::<T, _, _>(len, || items.try_reserve(additional));
    }
}

/// Like [`HashMap::reserve`].
pub fn reserve_entries<K: Eq + Hash, V>(map: &mut HashMap<K, V>, additional: usize) {
    let len = map.len().saturating_add(additional);
    if len > map.capacity() {
        allocate::<(K, V), _, _>(len, || map.try_reserve(additional));
    }
}

/// Like [`Vec::with_capacity`].
pub fn with_capacity<T>(len: usize) -> Vec<T> {
    let mut items = Vec::new();
    reserve(&mut items, len);
    items
}

/// Like [`Vec::resize`].
pub fn resize<T: Clone>(items: &mut Vec<T>, len: usize, value: T) {
    reserve(items, len.saturating_sub(items.len()));
    items.resize(len, value);
}

/// Like `vec![value; len]`.
pub fn filled<T: Clone>(value: T, len: usize) -> Vec<T> {
    let mut items = Vec::new();
    resize(&mut items, len, value);
    items
}

/// Like [`slice::to_vec`].
pub fn copy<T: Copy>(items: &[T]) -> Vec<T> {
    let mut copy = with_capacity(items.len());
    copy.extend_from_slice(items);
    copy
}

/// Like [`Vec::push`].
#[inline]
pub fn push<T>(items: &mut Vec<T>, item: T) {
    reserve(items, 1);
    items.push(item);
}

/// Like [`Iterator::collect`].
pub fn collect<T>(source: impl Iterator<Item = T>) -> Vec<T> {
    let (min_len, max_len) = source.size_hint();
    let mut items = with_capacity(min_len);
    if max_len == Some(min_len) {
        // With a known length, this is a loop without tests that the compiler can vectorise.
        items.extend(source);
    } else {
        source.for_each(|item| push(&mut items, item));
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;

    /// More items than any machine has room for, whose size in bytes still fits a `usize`.
    const TOO_MANY: usize = usize::MAX / 64;

    fn bytes_refused<R>(allocate: impl FnOnce() -> R) -> Option<usize> {
        match catch_out_of_memory(|| Ok(allocate())) {
            Err(Error::OutOfMemory { needed }) => Some(needed),
            _ => None,
        }
    }

    #[test]
    fn impossible_sizes_are_errors() {
        assert_eq!(bytes_refused(|| zeroed::<f64>(TOO_MANY)), Some(8 * TOO_MANY));
        assert_eq!(bytes_refused(|| filled(1u32, TOO_MANY)), Some(4 * TOO_MANY));
        assert_eq!(bytes_refused(|| collect((0..TOO_MANY).map(|_| 1u8))), Some(TOO_MANY));
        assert_eq!(bytes_refused(|| zeroed::<f64>(usize::MAX)), Some(usize::MAX));
        assert_eq!(bytes_refused(|| require(MIN_BYTES_TO_ASK_SYSTEM)), None);
    }

    #[test]
    fn vectors_equal_those_of_the_standard_library() {
        let odd = (0..99).filter(|number| number % 2 == 1);
        assert_eq!(collect(odd.clone()), odd.collect::<Vec<_>>());
        assert_eq!(collect(0..3), [0, 1, 2]);
        assert_eq!(copy(&filled(7, 3)), [7; 3]);
        assert_eq!(zeroed::<f64>(2), [0.0; 2]);
    }

    #[test]
    #[should_panic(expected = "a bug")]
    fn other_panics_pass_through() {
        bytes_refused(|| panic!("a bug"));
    }
}
