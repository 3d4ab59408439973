//! Runs the caller's callback, loss and metrics on the caller's thread, wherever the fit runs.
//!
//! Database connections, plots and NumPy's error state all belong to one thread, so the caller's
//! code would break on another.

use crate::boost::{Callback, Progress};
use crate::data::{RowSource, RowSubset};
use crate::error::Result;
use crate::loss::{CustomLoss, CustomMetric, MetricInput};
use crate::memory;
use crate::parallel::{self, ThreadPlan, uninterrupted};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The caller's own code.
#[derive(Clone, Copy)]
pub struct UserFunctions<'a> {
    pub callback: Option<Callback<'a>>,
    pub trial_callback: Option<Callback<'a>>,
    pub loss: Option<CustomLoss<'a>>,
    pub metric: Option<CustomMetric<'a>>,
}

/// A call that a fitting thread asks the caller's thread to make.
enum Request {
    Callback(Progress),
    TrialCallback(Progress),
    Loss { targets: Vec<f64>, scores: Vec<f64>, rows: OwnedRows },
    Metric { name: String, rows: OwnedRows, raw: Vec<f64>, predictions: Vec<f64> },
}

/// A [`RowSubset`] that can be sent to another thread.
struct OwnedRows(RowSource, Option<Vec<u32>>, usize);

impl OwnedRows {
    fn new(rows: RowSubset) -> Self {
        Self(rows.source, rows.positions.map(memory::copy), rows.len)
    }

    fn view(&self) -> RowSubset<'_> {
        RowSubset { source: self.0, positions: self.1.as_deref(), len: self.2 }
    }
}

/// What a call gave. Each kind of call fills one field.
#[derive(Default)]
struct Reply {
    should_stop: bool,
    derivatives: [Vec<f64>; 2],
    score: f64,
}

impl UserFunctions<'_> {
    fn answer(self, request: Request) -> Result<Reply> {
        let mut reply = Reply::default();
        match (request, self) {
            (Request::Callback(progress), Self { callback: Some(callback), .. })
            | (Request::TrialCallback(progress), Self { trial_callback: Some(callback), .. }) => {
                reply.should_stop = callback(progress)?;
            }
            (Request::Loss { targets, scores, rows }, Self { loss: Some(loss), .. }) => {
                reply.derivatives = loss(&targets, &scores, rows.view())?;
            }
            (
                Request::Metric { name, rows, raw, predictions },
                Self { metric: Some(metric), .. },
            ) => {
                let rows = rows.view();
                reply.score = metric(MetricInput {
                    name: &name,
                    rows,
                    raw: &raw,
                    predictions: &predictions,
                })?;
            }
            _ => unreachable!("only the functions that were given are forwarded"),
        }
        Ok(reply)
    }
}

/// Runs a job on threads of its own. The functions that it gets forward each call to this thread.
pub fn run_on_threads<R: Send>(
    ThreadPlan { pool_size, n_threads }: ThreadPlan,
    functions: UserFunctions,
    job: impl FnOnce(UserFunctions) -> Result<R> + Send,
) -> Result<R> {
    let callback =
        functions.callback.map(|callback| move |progress| uninterrupted(|| callback(progress)));
    let trial_callback = (functions.trial_callback)
        .map(|callback| move |progress| uninterrupted(|| callback(progress)));
    let loss = functions.loss.map(|loss| {
        move |targets: &[f64], scores: &[f64], rows: RowSubset| {
            uninterrupted(|| loss(targets, scores, rows))
        }
    });
    let metric =
        (functions.metric).map(|metric| move |input: MetricInput| uninterrupted(|| metric(input)));
    let functions = UserFunctions {
        callback: callback.as_ref().map(|callback| callback as Callback),
        trial_callback: trial_callback.as_ref().map(|callback| callback as Callback),
        loss: loss.as_ref().map(|loss| loss as CustomLoss),
        metric: metric.as_ref().map(|metric| metric as CustomMetric),
    };
    if pool_size == 1 {
        return parallel::with_n_threads(n_threads, || job(functions));
    }
    // A thread that cannot allocate as it starts would abort the process.
    memory::require_headroom();
    let answer = |request| functions.answer(request);
    parallel::run_on_own_pool(pool_size, answer, |ask| {
        let callback = |progress| Ok(ask(Request::Callback(progress))?.should_stop);
        let trial_callback = |progress| Ok(ask(Request::TrialCallback(progress))?.should_stop);
        let loss = |targets: &[f64], scores: &[f64], rows: RowSubset| {
            let request = Request::Loss {
                targets: memory::copy(targets),
                scores: memory::copy(scores),
                rows: OwnedRows::new(rows),
            };
            Ok(ask(request)?.derivatives)
        };
        let metric = |input: MetricInput| {
            let request = Request::Metric {
                name: input.name.into(),
                rows: OwnedRows::new(input.rows),
                raw: memory::copy(input.raw),
                predictions: memory::copy(input.predictions),
            };
            Ok(ask(request)?.score)
        };
        let forwarding = UserFunctions {
            callback: functions.callback.and(Some(&callback)),
            trial_callback: functions.trial_callback.and(Some(&trial_callback)),
            loss: functions.loss.and(Some(&loss)),
            metric: functions.metric.and(Some(&metric)),
        };
        parallel::with_n_threads(n_threads, || job(forwarding))
    })
}

/// A callback that is skipped for `pause` after each call.
pub fn throttled(callback: Callback, pause: Duration) -> impl Fn(Progress) -> Result<bool> + Sync {
    let last_call = Mutex::new(None::<Instant>);
    move |progress| {
        let mut last_call = last_call.lock().expect("a callback reports errors without panicking");
        if last_call.is_some_and(|last_call| last_call.elapsed() < pause) {
            return Ok(false);
        }
        *last_call = Some(Instant::now());
        callback(progress)
    }
}
