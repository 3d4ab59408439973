//! Parallel maps over a list of tasks. Results always come in the order of the items.

use super::interrupt::{InterruptFlag, check_interrupt};
use super::pool::{n_threads, spin_until, wake_helpers};
use super::recorder::{is_recording, map_and_record};
use crate::error::Result;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// A thread claims tasks in about this many batches. More batches balance uneven tasks better, and
/// fewer cause less contention.
const BATCHES_PER_THREAD: usize = 16;

/// An item before its task has run, and the result afterwards.
struct TaskSlot<T, R> {
    item: Option<T>,
    result: Option<R>,
}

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
    let items = items.into_iter();
    if !worth_threads {
        return items.map(task).collect();
    }
    let task = |item| {
        check_interrupt();
        task(item)
    };
    if n_threads() > 1 && is_recording() {
        return map_and_record(items.collect(), task);
    }
    let has_at_most_one = items.size_hint().1.is_some_and(|max_len| max_len <= 1);
    if n_threads() == 1 || has_at_most_one {
        return items.map(task).collect();
    }
    let slots: Vec<_> =
        items.map(|item| Mutex::new(TaskSlot { item: Some(item), result: None })).collect();
    let batch_len = slots.len() / (BATCHES_PER_THREAD * n_threads()) + 1;
    let next_batch = AtomicUsize::new(0);
    let run_batches = || {
        loop {
            let first = next_batch.fetch_add(batch_len, Ordering::Relaxed);
            if first >= slots.len() {
                return;
            }
            for slot in slots[first..].iter().take(batch_len) {
                let mut slot = slot.lock().expect("one thread takes each slot");
                slot.result = slot.item.take().map(task);
            }
        }
    };
    // Each spawned job holds a clone until it ends or panics, so the count shows how many are left.
    let running = Arc::new(());
    InterruptFlag::with_current(|flag| {
        rayon::in_place_scope(|scope| {
            for _ in 1..n_threads().min(slots.len()) {
                let still_running = running.clone();
                scope.spawn(move |_| {
                    flag.run(run_batches);
                    drop(still_running);
                });
            }
            wake_helpers();
            run_batches();
            // The scope would wait for the other threads too, but it would put this one to sleep.
            spin_until(|| Arc::strong_count(&running) == 1);
        })
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.result).collect()
}

/// Like [`map`], for tasks that can fail. No task starts after one has failed.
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
    map_if(worth_threads, items, run_unless_failed).into_iter().flatten().collect()
}
