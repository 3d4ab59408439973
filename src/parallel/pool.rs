//! The thread pools that the crate owns.
//!
//! Rayon's global pool hangs in a forked child, so it is never used. The parallel maps use several
//! threads when they are called inside one of these pools, and the calling thread anywhere else.

use super::interrupt::{InterruptFlag, POLL_INTERVAL, check_interrupt};
use super::recorder::is_recording;
use crate::error::{Error, Result, ensure, invalid};
use once_cell::race::OnceBox;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Barrier, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A larger `n_jobs` is cut to this, so that a mistake cannot exhaust the system's threads.
const MAX_THREADS: usize = 512;
/// An idle thread spins for this long before it starts to yield its core to other threads.
const SPIN_TIME: Duration = Duration::from_micros(30);
/// An idle thread looks for work for this long before it sleeps.
const AWAKE_TIME: Duration = Duration::from_millis(2);

thread_local! {
    /// The size of the pool that this thread belongs to, or 1 outside the pools.
    static POOL_SIZE: Cell<usize> = const { Cell::new(1) };
    /// In a job's own pool, the threads that help the job. They park when they have no work.
    static HELPERS: RefCell<Vec<Thread>> = const { RefCell::new(Vec::new()) };
}

/// The value that `OMP_NUM_THREADS` had at the first call. joblib limits its workers with it.
///
/// OpenMP also reads it only once. A later value is meant for child processes: Dask sets it to 1
/// before it starts its workers, and never sets it back.
pub fn omp_thread_limit() -> Option<usize> {
    static LIMIT: OnceBox<Option<usize>> = OnceBox::new();
    let read = || std::env::var("OMP_NUM_THREADS").ok()?.parse().ok();
    *LIMIT.get_or_init(|| Box::new(read()))
}

/// The number of threads that `n_jobs` stands for: `None` and -1 are all, -2 is all but one.
pub fn resolve_n_jobs(n_jobs: Option<i64>) -> Result<usize> {
    let n_jobs = n_jobs.unwrap_or(-1);
    ensure!(n_jobs != 0, "n_jobs must not be 0");
    if n_jobs > 0 {
        return Ok((n_jobs as usize).min(MAX_THREADS));
    }
    // The standard library respects CPU affinity and cgroup quotas.
    let n_cores = thread::available_parallelism().map_or(1, usize::from);
    let n_available = n_cores.min(omp_thread_limit().unwrap_or(n_cores));
    let n_unused = n_jobs.unsigned_abs() as usize - 1;
    Ok(n_available.saturating_sub(n_unused).max(1))
}

/// The number of threads that a parallel map would use if it were called here.
pub fn n_threads() -> usize {
    POOL_SIZE.get()
}

/// Runs a task with its parallel maps kept on this thread, for when the other threads are busy
/// with tasks of their own.
pub fn run_serially<R>(task: impl FnOnce() -> R) -> R {
    with_n_threads(1, task)
}

/// Runs a task that divides its work for `n_threads` threads.
pub fn with_n_threads<R>(n_threads: usize, task: impl FnOnce() -> R) -> R {
    let _restore = RestorePoolSize(POOL_SIZE.replace(n_threads));
    task()
}

/// The number of threads to start for work that is divided for `n_threads`.
pub fn pool_size_for(n_threads: usize) -> usize {
    if is_recording() { 1 } else { n_threads }
}

/// Gives this thread its pool's size back on leaving a scope, even by a panic.
struct RestorePoolSize(usize);

impl Drop for RestorePoolSize {
    fn drop(&mut self) {
        POOL_SIZE.set(self.0);
    }
}

/// Runs the pool's pending tasks until `is_done`, or until there have been none for [`AWAKE_TIME`].
/// Rayon's idle threads sleep almost at once, and waking one takes longer than most steps of a
/// tree.
pub(super) fn spin_until(is_done: impl Fn() -> bool) {
    let mut last_work = Instant::now();
    while !is_done() {
        if rayon::yield_now() == Some(rayon::Yield::Executed) {
            last_work = Instant::now();
        } else if last_work.elapsed() > AWAKE_TIME {
            return;
        } else if last_work.elapsed() > SPIN_TIME {
            thread::yield_now();
        }
    }
}

/// Wakes the pool's parked threads after tasks have been spawned. For a thread that is awake, this
/// makes no system call.
pub(super) fn wake_helpers() {
    HELPERS.with_borrow(|helpers| helpers.iter().for_each(Thread::unpark));
}

fn build_pool(size: usize) -> Result<ThreadPool> {
    ThreadPoolBuilder::new()
        .num_threads(size)
        .start_handler(move |_| POOL_SIZE.set(size))
        .build()
        .map_err(|error| invalid!("n_jobs: cannot start {size} threads: {error}"))
}

/// A job's request to the calling thread, and the channel for the answer.
type PendingRequest<Q, A> = (Q, Sender<Result<A>>);

/// Runs a long job, such as a fit, on a new pool. In a shared pool, work stealing could suspend one
/// fit until another has finished.
///
/// The calling thread meanwhile polls for an interrupt. The job is passed a function that has the
/// calling thread run `answer`, which is how the user's callbacks stay on the user's thread.
pub fn run_on_own_pool<Q: Send, A: Send, R: Send>(
    size: usize,
    answer: impl Fn(Q) -> Result<A>,
    job: impl FnOnce(&(dyn Fn(Q) -> Result<A> + Sync)) -> Result<R> + Send,
) -> Result<R> {
    let (sender, requests) = mpsc::channel();
    let unclaimed_job = Mutex::new(Some((job, sender)));
    let outcome = Mutex::new(None);
    let all_started = Barrier::new(size);
    let helpers = Helpers::default();
    let pool = build_pool(size)?;
    // One thread runs the job, and the others wait for its tasks.
    let run_thread = || {
        let claimed = unclaimed_job.lock().expect("nothing panics with the lock").take();
        if claimed.is_none() {
            helpers.threads().push(thread::current());
        }
        // The job must not start before every thread is here. A thread that stole a task first
        // could enter the waiting loop from inside that task, and would never finish it.
        all_started.wait();
        HELPERS.set(helpers.threads().clone());
        match claimed {
            Some((job, sender)) => {
                let result = job(&|request| ask_calling_thread(&sender, request));
                *outcome.lock().expect("nothing panics with the lock") = Some(result);
            }
            None => helpers.run_tasks_until_released(),
        }
    };
    InterruptFlag::with_current(|flag| {
        pool.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, _| flag.run(run_thread));
            let _release = ReleaseOnDrop(&helpers);
            receive_until_job_ends(requests, |(request, reply_sender)| {
                drop(reply_sender.send(answer(request)));
            });
        })
    });
    outcome.into_inner().ok().flatten().expect("the scope resumes a job's panic")
}

/// The threads of a job's own pool, other than the one that runs the job.
#[derive(Default)]
struct Helpers {
    threads: Mutex<Vec<Thread>>,
    are_released: AtomicBool,
}

impl Helpers {
    fn threads(&self) -> MutexGuard<'_, Vec<Thread>> {
        self.threads.lock().expect("nothing panics with the lock")
    }

    /// Keeps this thread ready for tasks while they keep coming, and asleep otherwise.
    fn run_tasks_until_released(&self) {
        let are_released = || self.are_released.load(Ordering::Relaxed);
        spin_until(are_released);
        while !are_released() {
            // This returns at once if the thread was woken since it last parked, so no task is missed.
            thread::park();
            spin_until(are_released);
        }
    }
}

/// Releases the helpers on leaving a scope, even by an interrupt or a panic in the user's own code.
struct ReleaseOnDrop<'a>(&'a Helpers);

impl Drop for ReleaseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.are_released.store(true, Ordering::Relaxed);
        self.0.threads().iter().for_each(Thread::unpark);
    }
}

fn ask_calling_thread<Q, A>(sender: &Sender<PendingRequest<Q, A>>, request: Q) -> Result<A> {
    // The calling thread stops answering only when it unwinds, so nobody sees this error.
    let unanswered = || Error::Caller("interrupted".into());
    let (reply_sender, reply) = mpsc::channel();
    sender.send((request, reply_sender)).map_err(|_| unanswered())?;
    reply.recv().map_err(|_| unanswered())?
}

/// Passes a job's messages to `receive` until the job ends, and polls for an interrupt meanwhile.
fn receive_until_job_ends<M>(messages: Receiver<M>, mut receive: impl FnMut(M)) {
    loop {
        match messages.recv_timeout(POLL_INTERVAL) {
            Ok(message) => receive(message),
            Err(RecvTimeoutError::Timeout) => {}
            // The job holds the only sender, so it has ended.
            Err(RecvTimeoutError::Disconnected) => return,
        }
        check_interrupt();
    }
}

/// Runs a short job, such as a prediction, on a pool that lasts as long as the process.
/// The calling thread meanwhile polls for an interrupt.
pub fn run_on_shared_pool<R: Send>(size: usize, job: impl FnOnce() -> R + Send) -> Result<R> {
    if size <= 1 || is_recording() {
        return Ok(with_n_threads(size, job));
    }
    let pool = shared_pool(size)?;
    let (sender, messages) = mpsc::channel();
    let mut outcome = None;
    InterruptFlag::with_current(|flag| {
        pool.in_place_scope(|scope| {
            scope.spawn(move |_| drop(sender.send(flag.run(job))));
            receive_until_job_ends(messages, |result| outcome = Some(result));
        })
    });
    Ok(outcome.expect("the scope resumes a job's panic"))
}

/// An entry in the list of shared pools. The list has no lock, because a child that was forked while
/// another thread held one could never take it.
struct SharedPool {
    /// A forked child inherits the pool but not its threads, so it must build its own.
    process_id: u32,
    pool: ThreadPool,
    next: OnceBox<SharedPool>,
}

/// This process's pool of a given size.
fn shared_pool(size: usize) -> Result<&'static ThreadPool> {
    static FIRST: OnceBox<SharedPool> = OnceBox::new();
    let process_id = std::process::id();
    let new_entry = || -> Result<_> {
        Ok(Box::new(SharedPool { process_id, pool: build_pool(size)?, next: OnceBox::new() }))
    };
    let mut entry = FIRST.get_or_try_init(new_entry)?;
    while entry.process_id != process_id || entry.pool.current_num_threads() != size {
        entry = entry.next.get_or_try_init(new_entry)?;
    }
    Ok(&entry.pool)
}
