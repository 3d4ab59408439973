//! A whole fit: check the request, hold rows out, bin, boost, and calibrate.
//!
//! [`fit`] sets up the threads. It then fits either one booster ([`single`]) or, for gradient
//! boosting's default, a blend of several ([`auto`]). Both are made of [`run`]s of the boosting loop.

mod auto;
mod calibration;
mod callbacks;
mod checks;
mod conformal;
mod curves;
mod custom;
mod derive;
mod encoding_targets;
mod folds;
mod inspect;
mod refit;
mod run;
mod scored;
mod single;
mod survival;

pub use custom::{CustomEnsemble, fit_custom};
pub use inspect::{concordance, ndcg, sample_weights};

use crate::boost::{Callback, FittedLearner};
use crate::data::{Dataset, Derived, Label, RowSource, Sample};
use crate::error::Result;
use crate::loss::{CustomLoss, CustomMetric};
use crate::memory::{self, catch_out_of_memory};
use crate::model::{Ensemble, History};
use crate::parallel::{self, Poll, ThreadPlan, Transport, catch_worker_loss};
use crate::params::{Auto, Booster, LossName, Params};
use crate::predict::Model;
use crate::tree::HistogramPool;
use callbacks::UserFunctions;
use custom::CustomFit;
use scored::ScoredRows;
use single::Stopping;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A fit starts a further thread for each this many values, since on fewer it costs more than it saves.
const VALUES_PER_THREAD: usize = 1 << 12;
/// To choose `n_estimators`, a fit runs up to about this many trials side by side.
const MAX_TRIALS_AT_ONCE: usize = 16;
/// Nobody can read a progress bar that changes more often than this.
const TRIAL_CALLBACK_PAUSE: Duration = Duration::from_millis(100);

/// Everything about a fit other than its parameters and training rows.
#[derive(Clone, Copy, Default)]
pub struct FitOptions<'a> {
    /// Rows for early stopping and calibration. Their targets refer to the training rows' classes.
    pub validation: Option<&'a Dataset<'a>>,
    /// The caller's own folds, which take the place of random ones.
    pub splits: &'a [RowSplit<'a>],
    /// A model to continue from, for a warm start.
    pub earlier: Option<&'a Model>,
    /// Replaces the loss of a gradient booster.
    pub loss: Option<CustomLoss<'a>>,
    /// Computes each metric in `scoring` that is [`Scoring::Custom`](crate::Scoring::Custom).
    pub metric: Option<CustomMetric<'a>>,
    /// Called after each round.
    pub callback: Option<Callback<'a>>,
    /// After a call, the callback is skipped for this long.
    pub callback_pause: Duration,
    /// Called up to ten times a second during trials, which `callback` does not see, so that a
    /// progress bar can keep moving. It cannot ask to stop, so its answer is ignored.
    pub trial_callback: Option<Callback<'a>>,
    /// The other workers, if the rows are spread over several. All must fit with the same settings.
    pub cluster: Option<Cluster<'a>>,
    /// Called on the calling thread now and then. An error ends the fit, by unwinding within it.
    pub poll: Option<Poll<'a>>,
}

/// One fold, as row numbers of the training table. A row may be on neither side.
#[derive(Clone, Copy)]
pub struct RowSplit<'a> {
    /// The rows to learn from.
    pub train: &'a [u32],
    /// The rows to hold out.
    pub validation: &'a [u32],
}

/// One worker's view of a fit on several.
#[derive(Clone, Copy)]
pub struct Cluster<'a> {
    /// Carries messages to the other workers.
    pub transport: &'a dyn Transport,
    /// For each partition in this worker's training rows, its position among all and its length.
    pub parts: &'a [(u64, usize)],
}

/// Fits a model.
pub fn fit(params: &Params, data: &Dataset, options: FitOptions) -> Result<Model> {
    let (mut ensemble, _) = train(params, data, options, None)?;
    parallel::interruptible(options.poll, || {
        if !ensemble.schema.derived.is_empty() {
            ensemble.prune_derived();
        }
        Model::new(ensemble)
    })
}

/// Fits an ensemble. If there is a custom learner, it also gives each round's.
fn train(
    params: &Params,
    data: &Dataset,
    options: FitOptions,
    custom: Option<CustomFit>,
) -> Result<(Ensemble, Vec<FittedLearner>)> {
    params.check()?;
    checks::options(params, &options)?;
    catch_out_of_memory(|| checks::folds(params, &options, data.table.n_rows()))?;
    let start = Instant::now();
    // A custom learner takes nearly all of the time, and must run on the caller's thread.
    let n_useful = if custom.is_some() { 1 } else { n_useful_threads(params, data) };
    let n_allowed = if n_useful == 1 { 1 } else { parallel::resolve_n_jobs(params.n_jobs)? };
    let threads = ThreadPlan::new(n_allowed, n_useful);

    let functions = UserFunctions {
        callback: options.callback,
        trial_callback: options.trial_callback,
        loss: options.loss,
        metric: options.metric,
    };
    let job = |functions: UserFunctions| {
        let callback = (functions.callback)
            .map(|callback| callbacks::throttled(callback, options.callback_pause));
        let trial_callback = (functions.trial_callback)
            .map(|callback| callbacks::throttled(callback, TRIAL_CALLBACK_PAUSE));
        let options = FitOptions {
            callback: callback.as_ref().map(|callback| callback as Callback),
            trial_callback: trial_callback.as_ref().map(|callback| callback as Callback),
            loss: functions.loss,
            metric: functions.metric,
            ..options
        };
        let histograms = &Arc::default();
        let trainer = Trainer {
            params,
            classes: &data.classes,
            n_classes: if is_multilabel(params, data) { 0 } else { data.classes.len() },
            options,
            custom,
            derived: None,
            estimates: None,
            histograms,
            start,
            skips_validation_loss: false,
        };
        catch_worker_loss(|| trainer.fit(data))
    };
    parallel::interruptible(options.poll, || callbacks::run_on_threads(threads, functions, job))
}

fn is_multilabel(params: &Params, data: &Dataset) -> bool {
    params.booster == Booster::GradientBoostingClassifier
        && data.classes.len() == 2
        && data.targets.len() > data.table.n_rows()
}

/// The most threads that a fit has work for.
fn n_useful_threads(params: &Params, data: &Dataset) -> usize {
    let n_targets = data.targets.len() / data.table.n_rows().max(1);
    let n_outputs = n_targets.max(data.classes.len().max(2) - 1);
    let n_further = data.table.n_values().saturating_mul(n_outputs) / VALUES_PER_THREAD;
    let n_fits_at_once = if params.n_estimators == Auto::Auto { MAX_TRIALS_AT_ONCE } else { 1 };
    1 + n_further * n_fits_at_once
}

/// What all the steps of one fit share.
#[derive(Clone, Copy)]
struct Trainer<'a> {
    params: &'a Params,
    classes: &'a [Label],
    /// The classes of which each row has one. Several labels are learned as several targets, and so
    /// count as none.
    n_classes: usize,
    options: FitOptions<'a>,
    custom: Option<CustomFit<'a>>,
    /// The derived features of its schemas. It is `None` until a search has chosen them.
    derived: Option<&'a [Derived]>,
    /// For a refit on all rows, what trials expect the metrics of held-out rows to be after each round.
    estimates: Option<&'a History>,
    histograms: &'a Arc<HistogramPool>,
    start: Instant,
    /// Whether only the final scores of the validation rows are wanted, and no loss after each round.
    skips_validation_loss: bool,
}

impl<'a> Trainer<'a> {
    fn fit(&self, data: &Dataset) -> Result<(Ensemble, Vec<FittedLearner>)> {
        let params = self.params;
        let cluster = self.options.cluster;
        let all = checks::sample(data, params, self.classes.len(), "", cluster)?;
        let validation = match self.options.validation {
            Some(data) => {
                let cluster = cluster.map(|cluster| Cluster { parts: &[], ..cluster });
                let validation = checks::sample(data, params, self.classes.len(), "_val", cluster)?;
                checks::same_form(&all, &validation)?;
                Some(Sample { source: RowSource::Validation, ..validation })
            }
            None => None,
        };
        memory::require(checks::least_bytes(&all, self.n_classes));
        let (mut ensemble, learners) = if self.tunes_itself() {
            (self.fit_automatically(&all, validation.as_ref())?, Vec::new())
        } else {
            let fitted = self.fit_single(&all, validation.as_ref(), Stopping::REQUESTED)?;
            (fitted.ensemble, fitted.learners)
        };
        if all.events.is_some() && ensemble.baseline_hazard.is_none() {
            let scored = ScoredRows::predicted(&ensemble, &all)?;
            ensemble.baseline_hazard = Some(survival::baseline_hazard(params, &[scored]));
        }
        Ok((ensemble, learners))
    }

    /// Whether this is gradient boosting's default fit.
    fn tunes_itself(&self) -> bool {
        self.params.booster.is_gradient_boosting()
            && self.params.n_estimators == Auto::Auto
            && self.params.early_stopping == Auto::Auto
            && self.options.earlier.is_none()
    }

    /// Lets the default fit learn from held-out rows how widely new targets scatter around its
    /// predictions. Training rows would show too little of that.
    fn learn_spread<'b>(
        &self,
        ensemble: &mut Ensemble,
        held_out: impl Iterator<Item = ScoredRows<'b>>,
    ) {
        if !self.tunes_itself() || self.options.loss.is_some() || ensemble.n_rounds() == 0 {
            return;
        }
        match self.params.loss {
            LossName::Quantile => {
                conformal::shift_quantiles(ensemble, self.params, &Vec::from_iter(held_out));
            }
            LossName::Cox | LossName::Aft => {
                let baseline = survival::baseline_hazard(self.params, &Vec::from_iter(held_out));
                ensemble.baseline_hazard = Some(baseline);
            }
            _ => {}
        }
    }

    /// The same fit, with other parameters.
    fn with_params(&self, params: &'a Params) -> Self {
        Self { params, ..*self }
    }

    /// The same fit, with these derived features and no search for others.
    fn with_derived(&self, derived: &'a [Derived]) -> Self {
        Self { derived: Some(derived), ..*self }
    }

    /// When this share of `max_time` will have passed.
    fn deadline(&self, share: f64) -> Option<Instant> {
        let allowed = Duration::try_from_secs_f64(self.params.max_time? * share).ok()?;
        self.start.checked_add(allowed)
    }

    /// Whether this share of `max_time` has passed on any worker.
    fn is_past(&self, sample: &Sample, share: f64) -> bool {
        let deadline = self.deadline(share);
        deadline.is_some_and(|deadline| sample.allreduce().any(Instant::now() >= deadline))
    }
}
