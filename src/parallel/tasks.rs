//! Parallel maps over a list of tasks. Results always come in the order of the items.

use super::fork_join::{Schedule, map_on_threads};
use super::interrupt::check_interrupt;
use super::pool::{n_threads, n_usable_threads};
use super::recorder::{is_recording, map_and_record};
use crate::error::Result;
use std::sync::atomic::{AtomicBool, Ordering};

/// Runs `task` on each item in parallel, with a check for an interrupt before each.
#[track_caller]
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> R + Sync + Send,
) -> Vec<R> {
    map_if(true, items, task)
}

/// Like [`map`], but a plain loop unless the work is `worth_threads`.
#[track_caller]
pub fn map_if<T: Send, R: Send>(
    worth_threads: bool,
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> R + Sync + Send,
) -> Vec<R> {
    run_tasks(worth_threads, Schedule::OwnShareFirst, items.into_iter(), task)
}

#[track_caller]
fn run_tasks<T: Send, R: Send>(
    worth_threads: bool,
    schedule: Schedule,
    items: impl Iterator<Item = T>,
    task: impl Fn(T) -> R + Sync + Send,
) -> Vec<R> {
    if !worth_threads {
        return items.map(task).collect();
    }
    let task = |item| {
        check_interrupt();
        task(item)
    };
    if n_threads() > 1 && is_recording() {
        return map_and_record(schedule, items.collect(), task);
    }
    let has_at_most_one = items.size_hint().1.is_some_and(|max_len| max_len <= 1);
    if n_usable_threads() == 1 || has_at_most_one {
        return items.map(task).collect();
    }
    map_on_threads(n_usable_threads(), schedule, items, task)
}

/// Like [`map`], for tasks that can fail. They start in order, and none after one has failed.
#[track_caller]
pub fn try_map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<R> + Sync + Send,
) -> Result<Vec<R>> {
    try_map_if(true, items, task)
}

/// Like [`try_map`], but on this thread unless the work is `worth_threads`.
#[track_caller]
pub fn try_map_if<T: Send, R: Send>(
    worth_threads: bool,
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<R> + Sync + Send,
) -> Result<Vec<R>> {
    let has_failed = AtomicBool::new(false);
    let run_unless_failed = |item| {
        if has_failed.load(Ordering::Relaxed) {
            return None;
        }
        Some(task(item).inspect_err(|_| has_failed.store(true, Ordering::Relaxed)))
    };
    let results = run_tasks(worth_threads, Schedule::InOrder, items.into_iter(), run_unless_failed);
    results.into_iter().flatten().collect()
}
