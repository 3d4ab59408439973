//! The thread pools that the crate owns.
//!
//! Rayon's global pool hangs in a forked child, so it is never used. The parallel maps use several
//! threads when they are called inside one of these pools, and the calling thread anywhere else.

use super::interrupt::{Interrupt, POLL_INTERVAL, interrupted_error};
use crate::error::{Result, ensure, invalid};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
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
    // joblib sets this variable to limit the threads of its worker processes.
    let limit = std::env::var("OMP_NUM_THREADS").ok().and_then(|text| text.parse().ok());
    let n_available = n_cores.min(limit.unwrap_or(n_cores));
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
    let _restore = RestorePoolSize(POOL_SIZE.replace(1));
    task()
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
    interrupt: &Interrupt,
    answer: impl Fn(Q) -> Result<A>,
    job: impl FnOnce(&(dyn Fn(Q) -> Result<A> + Sync)) -> Result<R> + Send,
) -> Result<R> {
    let (sender, requests) = mpsc::channel();
    let unclaimed_job = Mutex::new(Some((job, sender)));
    let outcome = Mutex::new(None);
    let all_started = Barrier::new(size);
    let is_done = AtomicBool::new(false);
    let interrupt_status = build_pool(size)?.in_place_scope(|scope| {
        // One thread runs the job, and the others wait for its tasks.
        scope.spawn_broadcast(|_, _| {
            // The job must not start before every thread is here. A thread that stole a task first
            // could enter the waiting loop from inside that task, and would never finish it.
            all_started.wait();
            let claimed = unclaimed_job.lock().expect("nothing panics with the lock").take();
            match claimed {
                Some((job, sender)) => {
                    let result = job(&|request| ask_calling_thread(&sender, request));
                    *outcome.lock().expect("nothing panics with the lock") = Some(result);
                }
                None => run_tasks_until(&is_done),
            }
        });
        let _release_threads = SetOnDrop(&is_done);
        answer_requests(requests, interrupt, answer)
    });
    interrupt_status?;
    outcome.into_inner().ok().flatten().expect("the scope resumes a job's panic")
}

/// Keeps a thread of the pool ready for tasks, with short sleeps when there are none.
fn run_tasks_until(is_done: &AtomicBool) {
    while !is_done.load(Ordering::Relaxed) {
        spin_until(|| is_done.load(Ordering::Relaxed));
        thread::sleep(SPIN_TIME);
    }
}

fn ask_calling_thread<Q, A>(sender: &Sender<PendingRequest<Q, A>>, request: Q) -> Result<A> {
    let (reply_sender, reply) = mpsc::channel();
    sender.send((request, reply_sender)).map_err(|_| interrupted_error())?;
    reply.recv().map_err(|_| interrupted_error())?
}

/// Answers a job's requests until the job ends, and then returns the interrupt if there was one.
fn answer_requests<Q, A>(
    requests: Receiver<PendingRequest<Q, A>>,
    interrupt: &Interrupt,
    answer: impl Fn(Q) -> Result<A>,
) -> Result<()> {
    let mut interrupt_status = Ok(());
    loop {
        match requests.recv_timeout(POLL_INTERVAL) {
            Ok((request, reply_sender)) => drop(reply_sender.send(answer(request))),
            Err(RecvTimeoutError::Timeout) => {}
            // The job holds the only sender, so it has ended.
            Err(RecvTimeoutError::Disconnected) => return interrupt_status,
        }
        if interrupt_status.is_ok() {
            interrupt_status = interrupt.check();
        }
    }
}

/// Sets a flag on leaving a scope, even if the user's own code panics in it.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

struct SharedPool {
    /// A forked child inherits the pool but not its threads, so it must build its own.
    process_id: u32,
    size: usize,
    pool: Arc<ThreadPool>,
}

/// Runs a short job, such as a prediction, on a pool that lasts as long as the process.
pub fn run_on_shared_pool<R: Send>(size: usize, job: impl FnOnce() -> R + Send) -> Result<R> {
    Ok(match shared_pool(size)? {
        Some(pool) => pool.install(job),
        None => job(),
    })
}

/// This process's pool of a given size, or `None` if the job is to run on the calling thread.
fn shared_pool(size: usize) -> Result<Option<Arc<ThreadPool>>> {
    static POOLS: Mutex<Vec<SharedPool>> = Mutex::new(Vec::new());
    if size <= 1 {
        return Ok(None);
    }
    // Waiting for the lock would hang in a child that was forked while another thread held it.
    let Ok(mut pools) = POOLS.try_lock() else { return Ok(None) };
    let process_id = std::process::id();
    let existing = pools.iter().find(|pool| pool.process_id == process_id && pool.size == size);
    if let Some(existing) = existing {
        return Ok(Some(existing.pool.clone()));
    }
    let pool = Arc::new(build_pool(size)?);
    pools.push(SharedPool { process_id, size, pool: pool.clone() });
    Ok(Some(pool))
}
