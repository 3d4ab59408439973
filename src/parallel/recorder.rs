//! Measurements from which `benchmarks/cores.py` estimates a fit's time on more cores than there are.
//!
//! Under [`record`], a fit divides its work for `n_jobs` threads as usual, but all tasks run on the
//! calling thread, one after another, and each is timed.

use super::fork_join::Schedule;
use std::cell::RefCell;
use std::panic::Location;
use std::time::Instant;

/// A point in a recording. Events nest as the parallel maps do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// A map starts its first task. It was called at `location`, and may use `n_threads`.
    Fork { location: &'static Location<'static>, n_threads: usize, schedule: Schedule },
    /// A task has ended, and the map's next one starts.
    NextTask,
    /// The map's last task, or the whole recording, has ended.
    Join,
}

thread_local! {
    static EVENTS: RefCell<Option<Vec<(Event, Instant)>>> = const { RefCell::new(None) };
}

/// Runs `work`, and gives each event with the seconds that had passed since the one before.
#[cfg(any(test, feature = "python"))]
pub fn record(work: impl FnOnce()) -> Vec<(Event, f64)> {
    /// Ends the recording even after a panic, which would otherwise leave later fits on one thread.
    struct StopOnDrop;
    impl Drop for StopOnDrop {
        fn drop(&mut self) {
            EVENTS.set(None);
        }
    }

    let _stop = StopOnDrop;
    EVENTS.set(Some(Vec::new()));
    let mut last = Instant::now();
    work();
    note(Event::Join);
    let events = EVENTS.take().unwrap_or_default().into_iter();
    events
        .map(|(event, at)| (event, (at - std::mem::replace(&mut last, at)).as_secs_f64()))
        .collect()
}

pub(super) fn is_recording() -> bool {
    EVENTS.with_borrow(Option::is_some)
}

fn note(event: Event) {
    EVENTS.with_borrow_mut(|events| {
        if let Some(events) = events {
            events.push((event, Instant::now()));
        }
    });
}

/// Stands in for a parallel map.
#[track_caller]
pub(super) fn map_and_record<T, R>(
    schedule: Schedule,
    items: Vec<T>,
    task: impl Fn(T) -> R,
) -> Vec<R> {
    let mut results = Vec::with_capacity(items.len());
    note(Event::Fork { location: Location::caller(), n_threads: super::n_threads(), schedule });
    for item in items {
        if !results.is_empty() {
            note(Event::NextTask);
        }
        results.push(task(item));
    }
    note(Event::Join);
    results
}

/// The seconds by which a map on two real threads exceeds half the time of its `n_tasks` tasks.
#[cfg(feature = "python")]
pub fn fork_join_seconds(n_tasks: usize) -> crate::error::Result<f64> {
    /// The tasks take this long in all, so that the second thread always arrives in time to help.
    const WORK_TIME: std::time::Duration = std::time::Duration::from_micros(40);
    const N_MAPS: usize = 1001;

    let task = |_| {
        let start = Instant::now();
        while start.elapsed() < WORK_TIME / n_tasks as u32 {}
        start.elapsed().as_secs_f64()
    };
    let time_map = |_| {
        let start = Instant::now();
        let task_seconds = super::map(0..n_tasks, task);
        start.elapsed().as_secs_f64() - task_seconds.iter().sum::<f64>() / 2.0
    };
    let time_maps = || Vec::from_iter((0..N_MAPS).map(time_map));
    let mut seconds = super::run_on_own_pool(2, |()| Ok(()), |_| Ok(time_maps()))?;
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[N_MAPS / 2])
}
