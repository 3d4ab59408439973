//! Lets the parallel searches of one node skip the cuts that another has already beaten.

use crate::numeric::math::{from_order_key, order_key};
use std::sync::atomic::{AtomicU64, Ordering};

/// Below any real score, yet still finite when the evaluator multiplies it by weights.
pub const NO_SCORE: f64 = -1e60;

/// The highest score that any of a node's parallel searches has seen in an allowed split.
///
/// The searches skip only cuts that score less. So the timing of the threads decides how much they
/// skip, but not which split wins.
pub struct ReachedScore(AtomicU64);

impl Default for ReachedScore {
    fn default() -> Self {
        Self(order_key(NO_SCORE).into())
    }
}

impl ReachedScore {
    pub fn get(&self) -> f64 {
        from_order_key(self.0.load(Ordering::Relaxed))
    }

    /// Reports a score, and returns the highest so far.
    pub fn raise_to(&self, score: f64) -> f64 {
        // Most scores are lower, and only a write takes the cache line away from other threads.
        if score > self.get() {
            self.0.fetch_max(order_key(score), Ordering::Relaxed);
        }
        self.get()
    }
}
