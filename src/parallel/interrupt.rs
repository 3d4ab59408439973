//! Cancellation: noticing Ctrl-C, or any other request of the caller to stop.

use crate::error::{Error, Result};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

/// The least time between two polls. A poll from Python has to take the GIL, which can be slow.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The error with which other threads stop. The calling thread has the poll's own error.
pub(super) fn interrupted_error() -> Error {
    Error::Caller("interrupted".into())
}

/// Polls the caller for an interrupt, and makes it known to all threads.
/// Only the thread that created it polls, because Python handles signals on its main thread alone.
pub struct Interrupt<'a> {
    poll: &'a (dyn Fn() -> Result<()> + Sync),
    calling_thread: ThreadId,
    last_poll: Mutex<Instant>,
    is_raised: AtomicBool,
}

impl<'a> Interrupt<'a> {
    /// `poll` returns an error to stop the work.
    pub fn new(poll: &'a (dyn Fn() -> Result<()> + Sync)) -> Self {
        Self {
            poll,
            calling_thread: thread::current().id(),
            last_poll: Mutex::new(Instant::now()),
            is_raised: AtomicBool::new(false),
        }
    }

    /// Returns an error if the work should stop. Any thread may call this, and often.
    pub fn check(&self) -> Result<()> {
        if self.is_raised.load(Ordering::Relaxed) {
            return Err(interrupted_error());
        }
        if thread::current().id() != self.calling_thread {
            return Ok(());
        }
        let mut last_poll = self.last_poll.lock().expect("only the calling thread locks it");
        if last_poll.elapsed() < POLL_INTERVAL {
            return Ok(());
        }
        *last_poll = Instant::now();
        (self.poll)().inspect_err(|_| self.is_raised.store(true, Ordering::Relaxed))
    }
}
