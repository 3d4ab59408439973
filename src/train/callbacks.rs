//! Runs the caller's callback and loss function on the caller's thread, wherever the fit runs.
//!
//! Database connections, plots and NumPy's error state all belong to one thread, so the caller's
//! code would break on another.

use crate::boost::{Callback, Progress};
use crate::error::Result;
use crate::loss::CustomLoss;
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
}

/// A call that a fitting thread asks the caller's thread to make.
enum Request {
    Callback(Progress),
    TrialCallback(Progress),
    Loss { targets: Vec<f64>, scores: Vec<f64>, n_rows: usize },
}

/// What a call gave. Each kind of call fills one field.
#[derive(Default)]
struct Reply {
    should_stop: bool,
    derivatives: [Vec<f64>; 2],
}

impl UserFunctions<'_> {
    fn answer(self, request: Request) -> Result<Reply> {
        let mut reply = Reply::default();
        match (request, self) {
            (Request::Callback(progress), Self { callback: Some(callback), .. })
            | (Request::TrialCallback(progress), Self { trial_callback: Some(callback), .. }) => {
                reply.should_stop = callback(progress)?;
            }
            (Request::Loss { targets, scores, n_rows }, Self { loss: Some(loss), .. }) => {
                reply.derivatives = loss(&targets, &scores, n_rows)?;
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
        move |targets: &[f64], scores: &[f64], n_rows| {
            uninterrupted(|| loss(targets, scores, n_rows))
        }
    });
    let functions = UserFunctions {
        callback: callback.as_ref().map(|callback| callback as Callback),
        trial_callback: trial_callback.as_ref().map(|callback| callback as Callback),
        loss: loss.as_ref().map(|loss| loss as CustomLoss),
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
        let loss = |targets: &[f64], scores: &[f64], n_rows| {
            let request = Request::Loss {
                targets: memory::copy(targets),
                scores: memory::copy(scores),
                n_rows,
            };
            Ok(ask(request)?.derivatives)
        };
        let forwarding = UserFunctions {
            callback: functions.callback.and(Some(&callback)),
            trial_callback: functions.trial_callback.and(Some(&trial_callback)),
            loss: functions.loss.and(Some(&loss)),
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
