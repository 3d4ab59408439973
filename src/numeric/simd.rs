//! Run-time SIMD dispatch: the choice of the CPU level that vector kernels run at.
//!
//! No kernel fuses a multiply with an add or reorders a float sum, so all levels give equal bits.

use fearless_simd::{Level, Simd};
use once_cell::race::OnceBox;

/// The levels that this CPU has, by name, from the narrowest to the widest.
pub fn levels() -> Vec<(&'static str, Level)> {
    let candidates = [
        ("portable", Some(Level::baseline())),
        #[cfg(target_arch = "x86_64")]
        ("sse4.2", Level::new().as_sse4_2().map(Level::Sse4_2)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", Level::new().as_avx2().map(Level::Avx2)),
        #[cfg(target_arch = "x86_64")]
        ("avx512", Level::new().as_avx512().map(Level::Avx512)),
    ];
    candidates.into_iter().filter_map(|(name, level)| Some((name, level?))).collect()
}

/// The level that `RBOOST_SIMD` names if this CPU has it, and otherwise the widest.
#[inline]
pub fn level() -> Level {
    static LEVEL: OnceBox<Level> = OnceBox::new();
    #[cfg(test)]
    if let Some(level) = LEVEL_UNDER_TEST.get() {
        return level;
    }
    *LEVEL.get_or_init(|| Box::new(choose_level()))
}

#[cold]
fn choose_level() -> Level {
    let wanted = std::env::var("RBOOST_SIMD").unwrap_or_default();
    match levels().into_iter().find(|(name, _)| *name == wanted) {
        Some((_, level)) => level,
        None => Level::new(),
    }
}

#[cfg(test)]
thread_local! {
    static LEVEL_UNDER_TEST: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

/// Runs a test once at each of the [`levels`], and passes it the level's name.
/// Only kernels that run on the calling thread are affected.
#[cfg(test)]
pub fn at_each_level(mut test: impl FnMut(&str)) {
    for (name, level) in levels() {
        LEVEL_UNDER_TEST.set(Some(level));
        test(name);
    }
    LEVEL_UNDER_TEST.set(None);
}

/// Compiles an expression once for each level, and runs the version for [`level`].
/// The functions that it calls must be `#[inline(always)]`, or they get the portable instructions.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => {
        fearless_simd::dispatch!($crate::numeric::simd::level(), $simd => $body)
    };
    ($body:expr) => {
        fearless_simd::dispatch!($crate::numeric::simd::level(), _ => $body)
    };
}
pub(crate) use vectorized;

/// Returns the closure unchanged. Rust allows `#[inline(always)]` on a closure only where it is an
/// argument, so this is how a local closure gets the attribute.
#[inline(always)]
pub fn inlined<F>(closure: F) -> F {
    closure
}

/// Runs a hot loop as a function of its own, at the caller's level. Inside a large function, the
/// compiler may keep the loop's values in memory and not in registers.
#[inline(never)]
pub fn not_inlined<S: Simd, R>(simd: S, work: impl FnOnce() -> R) -> R {
    simd.vectorize(work)
}

/// Starts to load `items[index]` into the cache. An index out of range is harmless.
#[inline(always)]
#[allow(unsafe_code, unused_variables)]
pub fn prefetch<T>(items: &[T], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch never faults, whatever the address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(items.as_ptr().wrapping_add(index).cast());
    }
}
