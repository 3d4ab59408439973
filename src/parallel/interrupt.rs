//! Noticing Ctrl-C, or any other wish of the caller to give up.

use crate::error::{Error, Result};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub(super) fn interrupted_error() -> Error {
    Error::Caller("interrupted".into())
}

/// Asks the caller, on the caller's own thread, whether to give up, and tells all threads.
pub struct Interrupt<'a> {
    poll: &'a (dyn Fn() -> Result<()> + Sync),
    caller: ThreadId,
    last_poll: Mutex<Instant>,
    raised: AtomicBool,
}

impl<'a> Interrupt<'a> {
    pub fn new(poll: &'a (dyn Fn() -> Result<()> + Sync)) -> Self {
        let (caller, last_poll) = (std::thread::current().id(), Mutex::new(Instant::now()));
        Self { poll, caller, last_poll, raised: AtomicBool::new(false) }
    }

    pub fn check(&self) -> Result<()> {
        if self.raised.load(Ordering::Relaxed) {
            return Err(interrupted_error());
        }
        if std::thread::current().id() != self.caller {
            return Ok(());
        }
        let mut last_poll = self.last_poll.lock().expect("only the caller locks it");
        if last_poll.elapsed() < POLL_INTERVAL {
            return Ok(());
        }
        *last_poll = Instant::now();
        (self.poll)().inspect_err(|_| self.raised.store(true, Ordering::Relaxed))
    }
}
