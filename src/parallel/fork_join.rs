//! Hands a list of tasks to the threads of the pool, and waits for them.

use super::idle::{spin_until, wake_helpers};
use super::interrupt::InterruptFlag;
use super::pool::{n_threads, with_n_threads};
use scoped_tls_hkt::scoped_thread_local;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// A thread claims tasks in about this many batches. More batches balance uneven tasks better, and
/// fewer cause less contention.
const BATCHES_PER_THREAD: usize = 16;

/// Which tasks a thread takes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    /// Each thread starts with its own share of the list, and only then helps with the others.
    /// So a block of rows tends to stay in one core's cache from one map to the next.
    OwnShareFirst,
    /// All threads take from the front of the list, one task at a time.
    InOrder,
}

/// Keeps a value on cache lines of its own, so that writing to it does not slow other threads.
#[repr(align(128))]
struct CachePadded<T>(T);

/// An item before its task has run, and the result afterwards.
struct Slot<T, R> {
    item: Option<T>,
    result: Option<R>,
}

/// Runs `task` on each item, on at most `max_threads` threads of this thread's pool.
pub(super) fn map_on_threads<T: Send, R: Send>(
    max_threads: usize,
    schedule: Schedule,
    items: impl Iterator<Item = T>,
    task: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut slots: Vec<_> = items.map(|item| Slot { item: Some(item), result: None }).collect();
    if !slots.is_empty() {
        let n_threads = max_threads.min(slots.len());
        let (n_shares, batch_len) = match schedule {
            Schedule::InOrder => (1, 1),
            Schedule::OwnShareFirst => {
                (n_threads, slots.len() / (BATCHES_PER_THREAD * n_threads) + 1)
            }
        };
        let shares = Shares::new(&mut slots, n_shares, batch_len);
        let caller = thread_index();
        let run_tasks = || {
            let own_share = thread_index() + n_shares - caller % n_shares;
            shares.drain(own_share, |slot| slot.result = slot.item.take().map(&task));
        };
        run_on_several_threads(n_threads, &run_tasks);
    }
    slots.into_iter().filter_map(|slot| slot.result).collect()
}

fn thread_index() -> usize {
    rayon::current_thread_index().unwrap_or(0)
}

/// A list that is cut into shares of about equal length.
struct Shares<'a, S> {
    unclaimed: Vec<CachePadded<Mutex<&'a mut [S]>>>,
    /// The number of shares with unclaimed slots. It saves a thread from looking into every share.
    n_nonempty: AtomicUsize,
    batch_len: usize,
}

impl<'a, S> Shares<'a, S> {
    fn new(mut slots: &'a mut [S], n_shares: usize, batch_len: usize) -> Self {
        let n_slots = slots.len();
        let start_of = |share: usize| share * n_slots / n_shares;
        let split_off_share = |share| {
            let len = start_of(share + 1) - start_of(share);
            CachePadded(Mutex::new(slots.split_off_mut(..len).unwrap_or_default()))
        };
        Self {
            unclaimed: (0..n_shares).map(split_off_share).collect(),
            n_nonempty: AtomicUsize::new(n_shares),
            batch_len,
        }
    }

    /// Claims and visits slots until none are left, share by share from the `first`.
    fn drain(&self, first: usize, visit: impl Fn(&mut S)) {
        let mut share = first;
        while self.n_nonempty.load(Ordering::Relaxed) > 0 && share < first + self.unclaimed.len() {
            let (batch, is_last) = self.claim_batch(share % self.unclaimed.len());
            batch.iter_mut().for_each(&visit);
            share += usize::from(is_last);
        }
    }

    /// The next slots of a share, and whether they leave it empty.
    fn claim_batch(&self, share: usize) -> (&'a mut [S], bool) {
        let mut unclaimed = self.unclaimed[share].0.lock().expect("nothing panics with the lock");
        let len = self.batch_len.min(unclaimed.len());
        let batch = unclaimed.split_off_mut(..len).unwrap_or_default();
        if unclaimed.is_empty() && !batch.is_empty() {
            self.n_nonempty.fetch_sub(1, Ordering::Relaxed);
        }
        (batch, unclaimed.is_empty())
    }
}

scoped_thread_local! {
    /// This is set while the thread runs the tasks of some map.
    static IN_TASK: ()
}

/// Calls `work` `n_calls` times, each time on a thread of its own if one is free.
fn run_on_several_threads(n_calls: usize, work: &(dyn Fn() + Sync)) {
    let n_threads = n_threads();
    // The first threads own an outermost map's shares. For a nested map they may be busy.
    let n_to_wake = if IN_TASK.is_set() { usize::MAX } else { n_calls - 1 };
    InterruptFlag::with_current(|flag| {
        let work_like_caller = || IN_TASK.set(&(), || flag.run(|| with_n_threads(n_threads, work)));
        fork(n_calls, n_to_wake, &work_like_caller);
    });
}

/// Offers half of the calls to another thread, which does the same with those. So the threads are
/// called in as a binary tree, and nothing is allocated.
fn fork(n_calls: usize, n_to_wake: usize, work: &(dyn Fn() + Sync)) {
    if n_calls == 1 {
        return work();
    }
    // The flag only ends a wait. It is `rayon::join` that publishes the other thread's results.
    let is_done = CachePadded(AtomicBool::new(false));
    let is_done = &is_done.0;
    let own_half = move || {
        wake_helpers(n_to_wake);
        fork(n_calls.div_ceil(2), n_to_wake, work);
        // Rayon would wait for the other half too, but it would put this thread to sleep.
        spin_until(|| is_done.load(Ordering::Relaxed));
    };
    let other_half = move || {
        fork(n_calls / 2, n_to_wake, work);
        is_done.store(true, Ordering::Relaxed);
    };
    rayon::join(own_half, other_half);
}
