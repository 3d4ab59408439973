//! The measurements for `benchmarks/cores.py`.

use crate::parallel::{self, Event, Schedule};
use pyo3::prelude::*;

/// Calls `fit` under the recorder. Each event comes as the seconds since the one before, its kind,
/// and for a fork its source location and its number of threads.
#[pyfunction]
pub fn record_sections(fit: &Bound<PyAny>) -> PyResult<Vec<(f64, &'static str, String, usize)>> {
    let mut outcome = Ok(());
    let events = parallel::record(|| outcome = fit.call0().map(drop));
    let describe = |(event, seconds)| match event {
        Event::Fork { location, n_threads, schedule } => {
            let kind = if schedule == Schedule::InOrder { "fork in order" } else { "fork" };
            (seconds, kind, location.to_string(), n_threads)
        }
        Event::NextTask => (seconds, "next", String::new(), 0),
        Event::Join => (seconds, "join", String::new(), 0),
    };
    outcome.map(|()| events.into_iter().map(describe).collect())
}

/// What it costs two threads to share out `n_tasks` tasks and to collect the results.
#[pyfunction]
pub fn fork_join_seconds(n_tasks: usize) -> PyResult<f64> {
    Ok(parallel::fork_join_seconds(n_tasks)?)
}
