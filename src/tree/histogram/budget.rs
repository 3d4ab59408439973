//! The limit on the histograms that the trees of one fit keep, however many grow side by side.
//!
//! A histogram that is not kept is built again from its rows. The sums are exact either way, so the
//! budget changes the time that a fit takes and never its model.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Histograms are kept for subtraction only while those of all waiting nodes fit in this many
/// bytes.
pub const MAX_HISTOGRAM_BYTES: usize = 1 << 30;

/// The bytes that all growing trees have reserved.
#[derive(Default)]
pub struct HistogramBudget(AtomicUsize);

/// One tree's part of the budget, which is given back when this is dropped.
pub struct Reservation<'a> {
    budget: &'a HistogramBudget,
    n_bytes: usize,
}

impl HistogramBudget {
    pub fn empty_reservation(&self) -> Reservation<'_> {
        Reservation { budget: self, n_bytes: 0 }
    }
}

impl Reservation<'_> {
    /// Changes the reservation, unless all trees together would then have more than `limit` bytes.
    ///
    /// On a cluster one tree grows at a time, so every worker gets the same answer.
    pub fn try_resize(&mut self, n_bytes: usize, limit: usize) -> bool {
        let new_total = |total: usize| {
            (total - self.n_bytes).checked_add(n_bytes).filter(|&total| total <= limit)
        };
        let outcome = self.budget.0.try_update(Ordering::Relaxed, Ordering::Relaxed, new_total);
        if outcome.is_ok() {
            self.n_bytes = n_bytes;
        }
        outcome.is_ok()
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.budget.0.fetch_sub(self.n_bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trees_share_one_limit() {
        let budget = HistogramBudget::default();
        let mut first = budget.empty_reservation();
        let mut second = budget.empty_reservation();
        assert!(first.try_resize(60, 100));
        assert!(!second.try_resize(41, 100));
        assert!(second.try_resize(40, 100));
        assert!(!first.try_resize(usize::MAX, 100));
        assert!(first.try_resize(10, 100));
        assert!(!second.try_resize(91, 100));
        drop(first);
        assert!(second.try_resize(100, 100));
    }
}
