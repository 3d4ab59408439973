//! Parallel maps over a list of tasks.

use super::pool::{n_threads, stay_awake};
use crate::error::Result;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// Maps the items, in order, each as a task of its own.
pub fn map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> R + Sync + Send,
) -> Vec<R> {
    map_if(true, items, task)
}

/// Like [`map`], but on this thread unless the work is `worth_threads`.
pub fn map_if<T: Send, R: Send>(
    worth_threads: bool,
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> R + Sync + Send,
) -> Vec<R> {
    let items = items.into_iter();
    if !worth_threads || n_threads() == 1 || items.size_hint().1.is_some_and(|most| most < 2) {
        return items.map(task).collect();
    }
    let slots: Vec<_> = items.map(|item| Mutex::new((Some(item), None))).collect();
    let (next, stride) = (AtomicUsize::new(0), slots.len() / (16 * n_threads()) + 1);
    let work = || {
        while let Some(rest @ [_, ..]) = slots.get(next.fetch_add(stride, Ordering::Relaxed)..) {
            for slot in rest.iter().take(stride) {
                let (item, result) = &mut *slot.lock().expect("one thread takes each slot");
                *result = item.take().map(&task);
            }
        }
    };
    // A clone of this lives as long as each helper does, even one that panics.
    let helpers = Arc::new(());
    rayon::in_place_scope(|scope| {
        for alive in (1..n_threads().min(slots.len())).map(|_| helpers.clone()) {
            scope.spawn(|_| drop((work(), alive)));
        }
        work();
        stay_awake(|| Arc::strong_count(&helpers) == 1);
    });
    slots.into_iter().filter_map(|slot| slot.into_inner().ok()?.1).collect()
}

/// Like [`map`], for tasks that can fail. None starts after one has.
pub fn try_map<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<R> + Sync + Send,
) -> Result<Vec<R>> {
    try_map_if(true, items, task)
}

/// Like [`try_map`], but on this thread unless the work is `worth_threads`.
pub fn try_map_if<T: Send, R: Send>(
    worth_threads: bool,
    items: impl IntoIterator<Item = T>,
    task: impl Fn(T) -> Result<R> + Sync + Send,
) -> Result<Vec<R>> {
    let has_failed = AtomicBool::new(false);
    let attempt = |item| {
        (!has_failed.load(Ordering::Relaxed))
            .then(|| task(item).inspect_err(|_| has_failed.store(true, Ordering::Relaxed)))
    };
    map_if(worth_threads, items, attempt).into_iter().flatten().collect()
}
