//! What a thread of a pool does while it has no task: it spins for a moment, and then sleeps.
//!
//! Rayon's own idle threads sleep almost at once, and waking one takes longer than most steps of a
//! tree.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering, fence};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// An idle thread looks for work this many times, some microseconds in all, between two readings
/// of the clock. At each reading it also offers its core to other threads.
const LOOKS_PER_READING: usize = 256;
/// An idle thread looks for work for this long before it sleeps.
const AWAKE_TIME: Duration = Duration::from_millis(1);

thread_local! {
    /// The helpers of the pool that this thread belongs to, if that is a job's own pool.
    static HELPERS: OnceCell<Arc<Helpers>> = const { OnceCell::new() };
}

/// Runs the pool's pending tasks until `is_done`, or until there have been none for [`AWAKE_TIME`].
pub(super) fn spin_until(is_done: impl Fn() -> bool) {
    let mut idle_since = None;
    loop {
        for _ in 0..LOOKS_PER_READING {
            if is_done() {
                return;
            }
            if run_pending_task() {
                idle_since = None;
            }
        }
        match idle_since {
            None => idle_since = Some(Instant::now()),
            Some(since) if since.elapsed() > AWAKE_TIME => return,
            Some(_) => thread::yield_now(),
        }
    }
}

/// Runs one pending task, and returns whether there was one.
fn run_pending_task() -> bool {
    rayon::yield_now() == Some(rayon::Yield::Executed)
}

/// Wakes the first `n_helpers` of the pool's helpers, after a task has been offered to them.
pub(super) fn wake_helpers(n_helpers: usize) {
    HELPERS.with(|helpers| {
        // With the helpers' own fence, either this thread sees a sleeper or that sees the task.
        fence(Ordering::SeqCst);
        if let Some(helpers) = helpers.get()
            && helpers.n_asleep.load(Ordering::Relaxed) > 0
        {
            helpers.wake(n_helpers);
        }
    });
}

/// The threads of a job's own pool, other than the one that runs the job.
pub(super) struct Helpers {
    threads: Vec<OnceLock<Thread>>,
    n_asleep: AtomicUsize,
    are_released: AtomicBool,
}

impl Helpers {
    pub fn new(n_helpers: usize) -> Arc<Self> {
        Arc::new(Self {
            threads: vec![OnceLock::new(); n_helpers],
            n_asleep: AtomicUsize::new(0),
            are_released: AtomicBool::new(false),
        })
    }

    /// Lets this thread's maps wake the helpers.
    pub fn make_current(self: &Arc<Self>) {
        HELPERS.with(|helpers| drop(helpers.set(self.clone())));
    }

    /// Makes this thread the helper with the given number. It is ready for tasks while they keep
    /// coming, and asleep otherwise.
    pub fn run_tasks_until_released(&self, helper: usize) {
        self.threads[helper].get_or_init(thread::current);
        let are_released = || self.are_released.load(Ordering::Relaxed);
        while !are_released() {
            spin_until(are_released);
            self.n_asleep.fetch_add(1, Ordering::SeqCst);
            fence(Ordering::SeqCst);
            if !are_released() && !run_pending_task() {
                // This returns at once if the thread was woken since it last parked.
                thread::park();
            }
            self.n_asleep.fetch_sub(1, Ordering::Relaxed);
        }
    }

    pub fn release(&self) {
        self.are_released.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.wake(self.threads.len());
    }

    fn wake(&self, n_helpers: usize) {
        self.threads.iter().take(n_helpers).filter_map(OnceLock::get).for_each(Thread::unpark);
    }
}
