//! A whole fit: check the request, hold rows out, bin, boost, and calibrate.

mod callbacks;
mod checks;
mod folds;
mod inspect;
mod recipes;
mod run;
mod side_fit;
mod trials;

pub use inspect::{ndcg, sample_weights};

use crate::adaboost::Calibrator;
use crate::boost::{Callback, Patience, StopRules, Stopping};
use crate::data::{Dataset, Label, Sample};
use crate::error::{Error, Result, ensure};
use crate::loss::CustomLoss;
use crate::model::{Ensemble, Link, StopReason};
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel::{self, Interrupt};
use crate::parallel::{Transport, catch_worker_loss};
use crate::params::{Auto, Booster, Params};
use crate::predict::Model;
use folds::split_off;
use run::Run;
use std::time::{Duration, Instant};

/// Fits on fewer values than this stay on the calling thread.
const PARALLEL_VALUES: usize = 1 << 12;
/// The rounds of `n_estimators="auto"` when there is nothing to stop on.
const UNWATCHED_ROUNDS: usize = 100;
/// `validation_fraction="auto"` holds out this share of the rows, but at most this many.
const HELD_OUT: (f64, f64) = (0.2, 25_000.0);

/// Everything about a fit other than its parameters and training rows.
#[derive(Clone, Copy, Default)]
pub struct FitOptions<'a> {
    /// Rows for early stopping and calibration. Their targets refer to the training rows' classes.
    pub validation: Option<&'a Dataset<'a>>,
    /// A model to go on from.
    pub earlier: Option<&'a Model>,
    /// Replaces the loss of a gradient booster.
    pub loss: Option<CustomLoss<'a>>,
    /// Called after each round.
    pub callback: Option<Callback<'a>>,
    /// After a call, the callback is passed over for this long. That marks it as a progress bar,
    /// which is also called during trials, with round 0.
    pub callback_pause: Duration,
    /// The other workers, if the rows are spread over several. All must fit with the same settings.
    pub cluster: Option<Cluster<'a>>,
    /// Called on the calling thread now and then. An error ends the fit.
    pub poll: Option<&'a (dyn Fn() -> Result<()> + Sync)>,
}

/// One worker's view of a fit on several.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    /// The way to the others.
    pub transport: &'a dyn Transport,
    /// For each partition in this worker's training rows, its position among all and its length.
    pub parts: &'a [(u64, usize)],
}

/// Fits a model.
pub fn fit(params: &Params, data: &Dataset, options: FitOptions) -> Result<Model> {
    params.check()?;
    ensure!(
        params.booster.pick(options.loss.is_none(), true, true),
        "AdaBoost takes no loss function"
    );
    ensure!(
        options.cluster.is_none() || params.max_bins.is_some(),
        "max_bins=None needs every value in one place, so it cannot be used on a cluster"
    );
    let (start, interrupt) = (Instant::now(), Interrupt::new(options.poll.unwrap_or(&|| Ok(()))));
    let is_small =
        data.table.n_values().saturating_mul(data.classes.len().max(2) - 1) < PARALLEL_VALUES;
    let n_threads = if is_small { 1 } else { parallel::resolve_n_jobs(params.n_jobs)? };
    Model::new(callbacks::run(
        n_threads,
        &interrupt,
        (options.callback, options.loss),
        |(callback, loss)| {
            let paced = callback.map(|callback| callbacks::paced(callback, options.callback_pause));
            let options = FitOptions {
                callback: paced.as_ref().map(|paced| paced as Callback),
                loss,
                ..options
            };
            catch_worker_loss(|| {
                Trainer { params, classes: &data.classes, options, interrupt: &interrupt, start }
                    .fit(data)
            })
        },
    )?)
}

#[derive(Clone, Copy)]
struct Trainer<'a> {
    params: &'a Params,
    classes: &'a [Label],
    options: FitOptions<'a>,
    interrupt: &'a Interrupt<'a>,
    start: Instant,
}

impl Trainer<'_> {
    fn fit(&self, data: &Dataset) -> Result<Ensemble> {
        let (params, n_classes) = (self.params, self.classes.len());
        let all = checks::sample(data, params, n_classes, "", self.options.cluster)?;
        let given = self
            .options
            .validation
            .map(|data| {
                checks::sample(
                    data,
                    params,
                    n_classes,
                    "_val",
                    self.options.cluster.map(|cluster| Cluster { parts: &[], ..cluster }),
                )
            })
            .transpose()?;
        given.as_ref().map_or(Ok(()), |given| checks::alike(&all, given))?;
        let is_automatic = params.n_estimators == Auto::Auto && params.early_stopping == Auto::Auto;
        if params.booster.pick(false, false, is_automatic) && self.options.earlier.is_none() {
            self.fit_by_trials(&all, given.as_ref())
        } else {
            self.fit_once(&all, given.as_ref(), Stopping::THOROUGH)
        }
    }

    /// One booster, on the rows that early stopping leaves it.
    fn fit_once(
        &self,
        all: &Sample,
        given: Option<&Sample>,
        stopping: Stopping,
    ) -> Result<Ensemble> {
        let params = self.params;
        let n_rounds =
            params.n_estimators.given().map(|count| count.try_into().unwrap_or(usize::MAX));
        let stops_early =
            params.early_stopping.given().unwrap_or(given.is_some() || n_rounds.is_none());
        let share = self.held_share(all);
        let held =
            (stops_early && given.is_none()).then(|| self.split_off(all, share, (0, 0))).flatten();
        let (train, validation) =
            held.as_ref().map_or((all, given), |[train, validation]| (train, Some(validation)));
        ensure!(
            validation.is_some() || params.early_stopping != Auto::Is(true),
            "early_stopping=True holds out no row of these {} at validation_fraction={share}",
            all.n_global_rows()
        );
        let patience = (stops_early && validation.is_some()).then(|| self.patience(stopping));
        let calibrates = params.booster == Booster::AdaBoostClassifier && params.calibrate;
        let schedule = StopRules {
            n_rounds: n_rounds.or(patience.is_none().then_some(UNWATCHED_ROUNDS)),
            most_rounds: stopping.most_rounds,
            deadline: self.deadline(if calibrates && validation.is_none() { 0.55 } else { 1.0 }),
            callback: self.options.callback,
        };
        let (mut ensemble, scores) =
            self.run(Run { train, validation, patience, schedule, blend: &[] })?;

        if calibrates && ensemble.n_rounds() > 0 {
            let temperature = catch_worker_loss(|| match validation {
                Some(validation) => Ok(Calibrator::new(validation).fit(&scores).0),
                None => self.temperature_without_validation(&ensemble, all),
            })
            .map_err(|error| Self::with_rounds(error, Some(&ensemble)))?;
            ensemble.link = if self.classes.len() == 2 {
                Link::Logistic(temperature)
            } else {
                Link::Softmax(temperature)
            };
        }
        Ok(ensemble)
    }

    /// If a worker was lost, puts the rounds that are worth keeping in the error.
    fn with_rounds(error: Error, finished: Option<&Ensemble>) -> Error {
        let Error::WorkerLost { cause, .. } = error else { return error };
        let model =
            finished.filter(|ensemble| ensemble.n_rounds() > 0).cloned().map(|mut ensemble| {
                ensemble.record.stop_reason = StopReason::WorkerLost;
                ensemble.to_bytes()
            });
        Error::WorkerLost { cause, model }
    }

    fn held_share(&self, all: &Sample) -> f64 {
        self.params
            .validation_fraction
            .given()
            .unwrap_or(HELD_OUT.0.min(HELD_OUT.1 / all.n_global_rows() as f64))
    }

    fn patience(&self, stopping: Stopping) -> Patience {
        Patience {
            rounds: self.params.n_iter_no_change.try_into().unwrap_or(usize::MAX),
            share: stopping.least_gain,
        }
    }

    fn split_off<'b>(
        &self,
        sample: &Sample<'b>,
        share: f64,
        (draw, fold): (usize, usize),
    ) -> Option<[Sample<'b>; 2]> {
        let key = RngKey::new(self.params.random_state, Purpose::Holdout).at(draw);
        split_off(sample, self.classes.len(), share, key, fold)
    }

    fn deadline(&self, share: f64) -> Option<Instant> {
        self.start.checked_add(Duration::try_from_secs_f64(self.params.max_time? * share).ok()?)
    }
}
