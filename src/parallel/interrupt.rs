//! Cancellation: noticing Ctrl-C, or any other request of the caller to stop.
//!
//! A long call runs inside [`interruptible`], and [`check_interrupt`] unwinds to there from any
//! depth and any of its threads. Every parallel map checks before each task, so only a long loop
//! outside the maps needs a check of its own. Without unwinding, every pass over rows would have to
//! take the poll as an argument and return a `Result`.

use crate::error::{Error, Result};
use crate::memory::catch_out_of_memory;
use scoped_tls_hkt::scoped_thread_local;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

/// The least time between two polls. A poll from Python has to take the GIL, which can be slow.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The caller's function that returns an error to stop the work.
pub type Poll<'a> = &'a (dyn Fn() -> Result<()> + Sync);

/// How one thread learns that its work is to stop.
#[derive(Clone, Copy, Default)]
struct Listener<'a> {
    flag: InterruptFlag<'a>,
    /// Only the calling thread polls, because Python handles signals on its main thread alone.
    poll_if_due: Option<&'a dyn Fn()>,
}

scoped_thread_local!(static LISTENER: for<'a> Listener<'a>);

fn with_listener<R>(action: impl FnOnce(Listener) -> R) -> R {
    if LISTENER.is_set() { LISTENER.with(action) } else { action(Listener::default()) }
}

/// The payload with which a thread unwinds to [`interruptible`].
struct Interrupted;

/// Runs work that stops soon after `poll` fails, and then returns the poll's error.
/// As the entry of every long call, it also turns a lack of memory into an error.
pub fn interruptible<R>(poll: Option<Poll>, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let work = || catch_out_of_memory(work);
    let Some(poll) = poll else { return work() };
    let is_raised = AtomicBool::new(false);
    let poll_error: Cell<Option<Error>> = Cell::new(None);
    let next_poll = Cell::new(Instant::now() + POLL_INTERVAL);
    let poll_if_due = || {
        if Instant::now() < next_poll.get() {
            return;
        }
        if let Err(error) = uninterrupted(poll) {
            poll_error.set(Some(error));
            is_raised.store(true, Ordering::Relaxed);
        }
        next_poll.set(Instant::now() + POLL_INTERVAL);
    };
    let flag = InterruptFlag(Some(&is_raised));
    let listener = Listener { flag, poll_if_due: Some(&poll_if_due) };
    let outcome = catch_unwind(AssertUnwindSafe(|| LISTENER.set(listener, work)));
    match (outcome, poll_error.take()) {
        (Err(panic), _) if !panic.is::<Interrupted>() => resume_unwind(panic),
        (_, Some(error)) => Err(error),
        (outcome, None) => outcome.expect("only a failed poll raises the flag"),
    }
}

/// Unwinds to [`interruptible`] if the work is to stop. It costs about one reading of the clock.
pub fn check_interrupt() {
    with_listener(|Listener { flag, poll_if_due }| {
        if let Some(poll_if_due) = poll_if_due.filter(|_| !flag.is_raised()) {
            poll_if_due();
        }
        if flag.is_raised() {
            resume_unwind(Box::new(Interrupted));
        }
    })
}

/// Runs the caller's own code. That may call this crate again, and nothing must unwind through it.
pub fn uninterrupted<R>(work: impl FnOnce() -> R) -> R {
    LISTENER.set(Listener::default(), work)
}

/// Tells the threads that help with some work whether it has been interrupted.
#[derive(Clone, Copy, Default)]
pub(super) struct InterruptFlag<'a>(Option<&'a AtomicBool>);

impl InterruptFlag<'_> {
    /// Passes `action` the flag of the work that this thread is doing.
    pub fn with_current<R>(action: impl FnOnce(InterruptFlag) -> R) -> R {
        with_listener(|listener| action(listener.flag))
    }

    /// Runs a part of that work on another thread.
    pub fn run<R>(self, work: impl FnOnce() -> R) -> R {
        LISTENER.set(Listener { flag: self, poll_if_due: None }, work)
    }

    fn is_raised(self) -> bool {
        self.0.is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}
