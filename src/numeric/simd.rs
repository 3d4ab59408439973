//! The CPU level that vector kernels run at.
//!
//! No kernel fuses a multiply with an add or reorders a float sum, so all levels give the same bits.

use fearless_simd::Level;
use std::sync::LazyLock;

/// The levels that this CPU has, by name, from the plainest to the widest.
pub fn levels() -> Vec<(&'static str, Level)> {
    let mut levels = vec![("portable", Level::baseline())];
    if cfg!(target_arch = "x86_64") {
        levels.extend(x86_levels().into_iter().filter_map(|(name, level)| Some((name, level?))));
    }
    levels
}

fn x86_levels() -> Vec<(&'static str, Option<Level>)> {
    vec![
        #[cfg(target_arch = "x86_64")]
        ("sse4.2", Level::new().as_sse4_2().map(Level::Sse4_2)),
        #[cfg(target_arch = "x86_64")]
        ("avx2", Level::new().as_avx2().map(Level::Avx2)),
        #[cfg(target_arch = "x86_64")]
        ("avx512", Level::new().as_avx512().map(Level::Avx512)),
    ]
}

/// The level that `RBOOST_SIMD` names if this CPU has it, else the widest.
#[inline]
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> = LazyLock::new(|| {
        let wanted = std::env::var("RBOOST_SIMD").unwrap_or_default();
        levels().iter().find(|(name, _)| *name == wanted).map_or_else(Level::new, |found| found.1)
    });
    *LEVEL
}

/// Compiles an expression once for each level and runs it at [`level`].
/// The functions that it calls must be `#[inline(always)]` to share its instructions.
macro_rules! vectorized {
    ($simd:ident => $body:expr) => { fearless_simd::dispatch!($crate::numeric::simd::level(), $simd => $body) };
    ($body:expr) => { fearless_simd::dispatch!($crate::numeric::simd::level(), _ => $body) };
}
pub(crate) use vectorized;

/// Passes a closure through. `#[inline(always)]` is allowed on one only where it is an argument.
#[inline(always)]
pub fn inlined<F>(closure: F) -> F {
    closure
}

/// Starts to load `items[index]` into the cache. Any index is harmless.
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
