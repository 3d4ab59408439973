//! Thread pools that the crate owns, and interrupts.
//!
//! Rayon's global pool hangs in a forked child, so it is never used: the helpers here work in
//! parallel inside one of our pools and on the calling thread anywhere else.

use super::interrupt::{Interrupt, POLL_INTERVAL, interrupted_error};
use crate::error::{Result, ensure, invalid};
use rayon::{ThreadPool, ThreadPoolBuilder};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 512;
/// An idle thread spins for this long, then offers its core to others, and at last sleeps.
const SPIN_TIME: Duration = Duration::from_micros(30);
const AWAKE_TIME: Duration = Duration::from_millis(2);

thread_local! {
    static POOL_SIZE: Cell<usize> = const { Cell::new(1) };
}

/// The number of threads that `n_jobs` stands for: `None` and -1 are all, -2 is all but one.
pub fn resolve_n_jobs(n_jobs: Option<i64>) -> Result<usize> {
    let n_jobs = n_jobs.unwrap_or(-1);
    ensure!(n_jobs != 0, "n_jobs must not be 0");
    if n_jobs > 0 {
        return Ok((n_jobs as usize).min(MAX_THREADS));
    }
    // The standard library knows affinity and cgroup quotas; joblib limits its workers by this variable.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let limit = std::env::var("OMP_NUM_THREADS").ok().and_then(|text| text.parse().ok());
    let spare = n_jobs.unsigned_abs() as usize - 1;
    Ok(cores.min(limit.unwrap_or(cores)).saturating_sub(spare).max(1))
}

/// How many threads the helpers have where they are called.
pub fn n_threads() -> usize {
    POOL_SIZE.get()
}

/// Takes on the pool's work until `is_done`, or until there has been none for a while.
/// Rayon's own threads fall asleep at once, and waking one takes longer than most steps of a tree.
pub(super) fn stay_awake(is_done: impl Fn() -> bool) {
    let mut last_work = Instant::now();
    while !is_done() {
        if rayon::yield_now() == Some(rayon::Yield::Executed) {
            last_work = Instant::now();
        } else if last_work.elapsed() > AWAKE_TIME {
            return;
        } else if last_work.elapsed() > SPIN_TIME {
            std::thread::yield_now();
        }
    }
}

/// Runs a task whose helpers stay on its thread, because the other threads have tasks of their own.
pub fn run_serially<R>(task: impl FnOnce() -> R) -> R {
    let size = POOL_SIZE.replace(1);
    let result = task();
    POOL_SIZE.set(size);
    result
}

fn build_pool(size: usize) -> Result<ThreadPool> {
    ThreadPoolBuilder::new()
        .num_threads(size)
        .start_handler(move |_| POOL_SIZE.set(size))
        .build()
        .map_err(|error| invalid!("n_jobs: cannot start {size} threads: {error}"))
}

/// Runs a long job on a pool of its own; in a shared one, work stealing could park one fit under another.
/// The calling thread meanwhile watches for an interrupt and answers the job's questions.
pub fn run_on_own_pool<Q: Send, A: Send, R: Send>(
    size: usize,
    interrupt: &Interrupt,
    answer: impl Fn(Q) -> Result<A>,
    job: impl FnOnce(&(dyn Fn(Q) -> Result<A> + Sync)) -> Result<R> + Send,
) -> Result<R> {
    let (sender, questions) = mpsc::channel::<(Q, mpsc::Sender<Result<A>>)>();
    let (job, outcome, mut interrupted) =
        (Mutex::new(Some((job, sender))), Mutex::new(None), Ok(()));
    let (all_here, is_done) = (Barrier::new(size), AtomicBool::new(false));
    build_pool(size)?.in_place_scope(|scope| {
        scope.spawn_broadcast(|_, _| {
            // A thread that took a task first could start this wait inside it, and never finish the task.
            all_here.wait();
            let taken = job.lock().expect("nothing panics with the lock").take();
            let Some((job, sender)) = taken else {
                while !is_done.load(Ordering::Relaxed) {
                    stay_awake(|| is_done.load(Ordering::Relaxed));
                    std::thread::sleep(SPIN_TIME);
                }
                return;
            };
            let ask = |question| {
                let (reply, replies) = mpsc::channel();
                let replied =
                    sender.send((question, reply)).ok().and_then(|()| replies.recv().ok());
                replied.unwrap_or_else(|| Err(interrupted_error()))
            };
            let result = job(&ask);
            *outcome.lock().expect("nothing panics with the lock") = Some(result);
        });
        // The job holds the only sender, so this ends when the job does.
        let (questions, _on_exit) = (questions, SetOnDrop(&is_done));
        loop {
            match questions.recv_timeout(POLL_INTERVAL) {
                Ok((question, reply)) => drop(reply.send(answer(question))),
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
            if interrupted.is_ok() {
                interrupted = interrupt.check();
            }
        }
    });
    interrupted.and(outcome.into_inner().ok().flatten().expect("the scope resumes a job's panic"))
}

/// Lets the idle threads go, even if the caller's own code panics.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Runs a short job on the pool that all predictions of this process share.
pub fn run_on_shared_pool<R: Send>(size: usize, job: impl FnOnce() -> R + Send) -> Result<R> {
    /// The process and the size, and the pool.
    type Entry = ((u32, usize), Arc<ThreadPool>);
    static POOLS: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
    // Waiting for the lock could hang in a child that was forked while another thread held it.
    let (true, Ok(mut pools)) = (size > 1, POOLS.try_lock()) else { return Ok(job()) };
    let key = (std::process::id(), size);
    let pool = match pools.iter().find(|(known, _)| *known == key) {
        Some((_, pool)) => pool.clone(),
        None => {
            let pool = Arc::new(build_pool(size)?);
            pools.push((key, pool.clone()));
            pool
        }
    };
    drop(pools);
    Ok(pool.install(job))
}
