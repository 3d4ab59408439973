//! Reuses the buffers of histograms, which are too large to allocate for each node.

use super::budget::HistogramBudget;
use super::{BLOCKS_PER_PLANE, Histogram, KeptHistograms};
use crate::binning::FeatureGroup;
use crate::memory;
use crate::parallel;
use std::sync::{Mutex, MutexGuard};

/// A thread keeps at most this many spares to itself. Otherwise they could pile up on one thread
/// while another allocates.
const MAX_SPARES_PER_THREAD: usize = 4;

type Spares = Mutex<Vec<Histogram>>;

/// The spare histograms of a whole fit. A thread first takes the one that it released last, which
/// is still in its cache.
pub struct HistogramPool {
    per_thread: Vec<Spares>,
    shared: Spares,
    pub budget: HistogramBudget,
}

impl Default for HistogramPool {
    fn default() -> Self {
        let per_thread = (0..parallel::n_threads()).map(|_| Spares::default()).collect();
        Self { per_thread, shared: Spares::default(), budget: HistogramBudget::default() }
    }
}

impl HistogramPool {
    /// A histogram with arbitrary contents.
    pub fn take(&self, n_planes: usize) -> Histogram {
        let n_blocks = n_planes * BLOCKS_PER_PLANE;
        let own_spare = lock(self.of_this_thread()).pop();
        match own_spare.or_else(|| lock(&self.shared).pop()) {
            Some(spare) if spare.0.len() >= n_blocks => spare,
            _ => Histogram(memory::zeroed(n_blocks)),
        }
    }

    /// The histogram of no rows.
    pub fn take_zeroed(&self, group: &FeatureGroup, n_planes: usize) -> Histogram {
        let mut histogram = self.take(n_planes);
        histogram.clear(group, n_planes);
        histogram
    }

    pub fn release(&self, histogram: Histogram) {
        let mut own_spares = lock(self.of_this_thread());
        if own_spares.len() < MAX_SPARES_PER_THREAD {
            own_spares.push(histogram);
        } else {
            drop(own_spares);
            lock(&self.shared).push(histogram);
        }
    }

    /// Releases whichever histograms a node has kept.
    pub fn release_all(&self, histograms: KeptHistograms) {
        for histogram in histograms.into_iter().flatten() {
            self.release(histogram);
        }
    }

    fn of_this_thread(&self) -> &Spares {
        let thread = rayon::current_thread_index().unwrap_or(0);
        &self.per_thread[thread % self.per_thread.len()]
    }
}

fn lock(spares: &Spares) -> MutexGuard<'_, Vec<Histogram>> {
    spares.lock().expect("no thread panics while it holds the lock")
}
