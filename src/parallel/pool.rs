//! The thread pools that the crate owns.
//!
//! Rayon's global pool hangs in a forked child, so it is never used. The parallel maps use several
//! threads when they are called inside one of these pools, and the calling thread anywhere else.

use super::idle::Helpers;
use super::interrupt::{InterruptFlag, POLL_INTERVAL, check_interrupt};
use super::recorder::is_recording;
use crate::error::{Error, Result, ensure, invalid};
use once_cell::race::OnceBox;
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::Cell;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Barrier, Mutex};
use std::thread;

/// A larger `n_jobs` is cut to this, so that a mistake cannot exhaust the system's threads.
const MAX_THREADS: usize = 512;
/// Work is divided for at most this many times the threads that run it. Dividing it further than
/// for those gains nothing, but lets a machine with few cores test how one with more divides it.
const MAX_OVERDIVISION: usize = 3;

thread_local! {
    /// The size of the pool that this thread belongs to, or 1 outside the pools.
    static POOL_SIZE: Cell<usize> = const { Cell::new(1) };
    /// What [`n_threads`] gives.
    static N_THREADS: Cell<usize> = const { Cell::new(1) };
}

/// The value that `OMP_NUM_THREADS` had at the first call. joblib limits its workers with it.
///
/// OpenMP also reads it only once. A later value is meant for child processes: Dask sets it to 1
/// before it starts its workers, and never sets it back.
pub fn omp_thread_limit() -> Option<usize> {
    static LIMIT: OnceBox<Option<usize>> = OnceBox::new();
    // The value may be a list, whose further numbers are for nested parallel sections.
    let read = || std::env::var("OMP_NUM_THREADS").ok()?.split(',').next()?.trim().parse().ok();
    *LIMIT.get_or_init(|| Box::new(read()))
}

/// The number of threads that `n_jobs` stands for: `None` and -1 are all, -2 is all but one.
pub fn resolve_n_jobs(n_jobs: Option<i64>) -> Result<usize> {
    let n_jobs = n_jobs.unwrap_or(-1);
    ensure!(n_jobs != 0, "n_jobs must not be 0");
    if n_jobs > 0 {
        return Ok((n_jobs as usize).min(MAX_THREADS));
    }
    let n_cores = n_cores();
    let n_available = n_cores.min(omp_thread_limit().unwrap_or(n_cores));
    let n_unused = n_jobs.unsigned_abs() as usize - 1;
    Ok(n_available.saturating_sub(n_unused).max(1))
}

/// The standard library respects CPU affinity and cgroup quotas.
fn n_cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// The number of threads that work should be divided for here. The pool may have fewer.
pub fn n_threads() -> usize {
    N_THREADS.get()
}

/// The number of threads that a parallel map would really use if it were called here.
pub(super) fn n_usable_threads() -> usize {
    n_threads().min(POOL_SIZE.get())
}

/// Runs a task that divides its work for `n_threads` threads, and uses at most that many in a map.
pub fn with_n_threads<R>(n_threads: usize, task: impl FnOnce() -> R) -> R {
    let _restore = RestoreNThreads(N_THREADS.replace(n_threads));
    task()
}

/// How many threads a job starts, and for how many it divides its work.
#[derive(Debug, PartialEq)]
pub struct ThreadPlan {
    pub pool_size: usize,
    pub n_threads: usize,
}

impl ThreadPlan {
    /// The plan for a job that may use `n_allowed` threads, and has work for `n_useful`.
    pub fn new(n_allowed: usize, n_useful: usize) -> Self {
        let n_wanted = n_allowed.min(n_useful);
        if n_wanted <= 1 {
            return Self { pool_size: 1, n_threads: 1 };
        }
        if is_recording() {
            return Self { pool_size: 1, n_threads: n_allowed.min(MAX_OVERDIVISION * n_wanted) };
        }
        // More threads than cores would only wait for each other.
        let pool_size = n_wanted.min(n_cores());
        Self { pool_size, n_threads: n_allowed.min(MAX_OVERDIVISION * pool_size) }
    }
}

/// Gives this thread its number of threads back on leaving a scope, even by a panic.
struct RestoreNThreads(usize);

impl Drop for RestoreNThreads {
    fn drop(&mut self) {
        N_THREADS.set(self.0);
    }
}

fn build_pool(size: usize) -> Result<ThreadPool> {
    ThreadPoolBuilder::new()
        .num_threads(size)
        .start_handler(move |_| {
            POOL_SIZE.set(size);
            N_THREADS.set(size);
        })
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
    let helpers = Helpers::new(size - 1);
    let pool = build_pool(size)?;
    // The first thread runs the job, and the others wait for its tasks.
    let run_thread = |thread: usize| {
        helpers.make_current();
        // The job must not start before every thread is here. A thread that stole a task first
        // could enter the waiting loop from inside that task, and would never finish it.
        all_started.wait();
        if thread > 0 {
            return helpers.run_tasks_until_released(thread - 1);
        }
        let claimed = unclaimed_job.lock().expect("nothing panics with the lock").take();
        let (job, sender) = claimed.expect("only the first thread takes the job");
        let result = job(&|request| ask_calling_thread(&sender, request));
        *outcome.lock().expect("nothing panics with the lock") = Some(result);
    };
    InterruptFlag::with_current(|flag| {
        pool.in_place_scope(|scope| {
            scope.spawn_broadcast(|_, context| {
                let thread = context.index();
                flag.run(|| run_thread(thread))
            });
            let _release = ReleaseOnDrop(&helpers);
            receive_until_job_ends(requests, |(request, reply_sender)| {
                drop(reply_sender.send(answer(request)));
            });
        })
    });
    outcome.into_inner().ok().flatten().expect("the scope resumes a job's panic")
}

/// Releases the helpers on leaving a scope, even by an interrupt or a panic in the user's own code.
struct ReleaseOnDrop<'a>(&'a Helpers);

impl Drop for ReleaseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.release();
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
pub fn run_on_shared_pool<R: Send>(n_threads: usize, job: impl FnOnce() -> R + Send) -> Result<R> {
    let job = || with_n_threads(n_threads, job);
    if n_threads == 1 || is_recording() {
        return Ok(job());
    }
    let pool = shared_pool(n_threads)?;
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
    n_threads: usize,
    pool: ThreadPool,
    next: OnceBox<SharedPool>,
}

/// This process's pool for work that is divided for `n_threads`.
fn shared_pool(n_threads: usize) -> Result<&'static ThreadPool> {
    static FIRST: OnceBox<SharedPool> = OnceBox::new();
    let process_id = std::process::id();
    let new_entry = || -> Result<_> {
        let pool = build_pool(n_threads.min(n_cores()))?;
        Ok(Box::new(SharedPool { process_id, n_threads, pool, next: OnceBox::new() }))
    };
    let mut entry = FIRST.get_or_try_init(new_entry)?;
    while entry.process_id != process_id || entry.n_threads != n_threads {
        entry = entry.next.get_or_try_init(new_entry)?;
    }
    Ok(&entry.pool)
}
