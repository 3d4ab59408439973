//! Runs the caller's callback and loss function on the caller's thread, wherever the fit runs.
//! Connections, plots and NumPy's error state all belong to a thread.

use crate::boost::{Callback, Progress};
use crate::error::Result;
use crate::loss::CustomLoss;
use crate::parallel::{self, Interrupt};
use std::sync::Mutex;
use std::time::{Duration, Instant};

type Functions<'a> = (Option<Callback<'a>>, Option<CustomLoss<'a>>);

enum Call {
    Callback(Progress),
    Loss(Vec<f64>, Vec<f64>, usize),
}

/// Whether to stop, or the derivatives.
type Answer = Result<(bool, [Vec<f64>; 2])>;

/// Runs a job on its own threads, with functions that relay to the given ones.
pub fn run<R: Send>(
    n_threads: usize,
    interrupt: &Interrupt,
    (callback, loss): Functions,
    job: impl FnOnce(Functions) -> Result<R> + Send,
) -> Result<R> {
    if n_threads == 1 {
        return job((callback, loss));
    }
    let answer = |call: Call| -> Answer {
        Ok(match (call, callback, loss) {
            (Call::Callback(progress), Some(callback), _) => {
                (callback(progress)?, Default::default())
            }
            (Call::Loss(targets, scores, n_rows), _, Some(loss)) => {
                (false, loss(&targets, &scores, n_rows)?)
            }
            _ => Default::default(),
        })
    };
    parallel::run_on_own_pool(n_threads, interrupt, answer, |ask| {
        let relayed_callback = |progress| Ok(ask(Call::Callback(progress))?.0);
        let relayed_loss = |targets: &[f64], scores: &[f64], n_rows| {
            Ok(ask(Call::Loss(targets.to_vec(), scores.to_vec(), n_rows))?.1)
        };
        job((callback.and(Some(&relayed_callback)), loss.and(Some(&relayed_loss))))
    })
}

/// A callback that is passed over for `pause` after each call.
pub fn paced(callback: Callback, pause: Duration) -> impl Fn(Progress) -> Result<bool> + Sync {
    let last_call = Mutex::new(None::<Instant>);
    move |progress| {
        let mut last_call = last_call.lock().expect("one thread calls back");
        if last_call.is_some_and(|last_call| last_call.elapsed() < pause) {
            return Ok(false);
        }
        *last_call = Some(Instant::now());
        callback(progress)
    }
}
