//! A whole fit: check the request, hold rows out, bin, boost, and calibrate.

mod checks;
mod inspect;
mod side_fit;

pub use inspect::{ndcg, sample_weights};

use crate::adaboost::{Calibrator, Classifier, Regressor};
use crate::binning::{Bins, Columns, Reader, Resolution};
use crate::boost::{Callback, Evaluate, Plan, Round, Schedule, Validation, boost, split_off};
use crate::data::{Dataset, Label, Sample, Schema};
use crate::error::{Result, ensure, invalid};
use crate::gradient::{Gradient, loss_on};
use crate::loss::{CustomLoss, Loss, Pointwise, Squared};
use crate::model::{Ensemble, Link, Record};
use crate::params::{Auto, Booster, Params};
use crate::predict::Model;
use crate::relay;
use crate::rng::{Key, Purpose};
use crate::threads::{self, Interrupt};
use crate::tree::Policy;
use std::time::{Duration, Instant};

/// Fits on fewer values than this stay on the calling thread.
const PARALLEL_VALUES: usize = 1 << 12;
/// Histograms take memory for each pair of a feature and a class.
const MAX_CLASS_FEATURES: usize = 1 << 21;
/// The rounds of `n_estimators="auto"` when there is nothing to stop on.
const UNWATCHED_ROUNDS: usize = 100;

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
    /// Called on the calling thread now and then. An error ends the fit.
    pub poll: Option<&'a (dyn Fn() -> Result<()> + Sync)>,
}

/// Fits a model.
pub fn fit(params: &Params, data: &Dataset, options: FitOptions) -> Result<Model> {
    params.check()?;
    ensure!(
        params.booster.pick(options.loss.is_none(), true, true),
        "AdaBoost takes no loss function"
    );
    let (start, interrupt) = (Instant::now(), Interrupt::new(options.poll.unwrap_or(&|| Ok(()))));
    let is_small =
        data.table.n_values().saturating_mul(data.classes.len().max(2) - 1) < PARALLEL_VALUES;
    let n_threads = if is_small { 1 } else { threads::resolve(params.n_jobs)? };
    Model::new(relay::run(
        n_threads,
        &interrupt,
        (options.callback, options.loss),
        |(callback, loss)| {
            let options = FitOptions { callback, loss, ..options };
            Trainer { params, classes: &data.classes, options, interrupt: &interrupt, start }
                .fit(data)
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

/// One run of the stagewise loop.
struct Run<'a> {
    train: &'a Sample<'a>,
    validation: Option<&'a Sample<'a>>,
    stops_early: bool,
    schedule: Schedule<'a>,
}

impl<'a> Trainer<'a> {
    fn fit(&self, data: &Dataset) -> Result<Ensemble> {
        let (params, all) =
            (self.params, checks::sample(data, self.params, self.classes.len(), "")?);
        let given = self
            .options
            .validation
            .map(|data| checks::sample(data, params, self.classes.len(), "_val"))
            .transpose()?;
        given.as_ref().map_or(Ok(()), |given| checks::alike(&all, given))?;

        let n_rounds =
            params.n_estimators.given().map(|count| count.try_into().unwrap_or(usize::MAX));
        let stops_early =
            params.early_stopping.given().unwrap_or(given.is_some() || n_rounds.is_none());
        let held = (stops_early && given.is_none())
            .then(|| self.split_off(&all, params.validation_fraction, 0))
            .flatten();
        let (train, validation) = held
            .as_ref()
            .map_or((&all, given.as_ref()), |[train, validation]| (train, Some(validation)));
        ensure!(
            validation.is_some() || params.early_stopping != Auto::Is(true),
            "early_stopping=True holds out no row of these {} at validation_fraction={}",
            all.len(),
            params.validation_fraction
        );
        let stops_early = stops_early && validation.is_some();
        let calibrates = params.booster == Booster::AdaBoostClassifier && params.calibrate;
        let deadline = self.deadline(if calibrates && validation.is_none() { 0.55 } else { 1.0 });
        let schedule = Schedule {
            n_rounds: n_rounds.or((!stops_early).then_some(UNWATCHED_ROUNDS)),
            deadline,
            callback: self.options.callback,
        };
        let (mut ensemble, scores) = self.run(Run { train, validation, stops_early, schedule })?;

        if calibrates && ensemble.n_rounds() > 0 {
            let temperature = match validation {
                Some(validation) => Calibrator::new(validation).fit(&scores).0,
                None => self.temperature_without_validation(&ensemble, &all)?,
            };
            ensemble.link = if self.classes.len() == 2 {
                Link::Logistic(temperature)
            } else {
                Link::Softmax(temperature)
            };
        }
        Ok(ensemble)
    }

    fn split_off<'b>(
        &self,
        sample: &Sample<'b>,
        share: f64,
        draw: usize,
    ) -> Option<[Sample<'b>; 2]> {
        split_off(
            sample,
            self.classes.len(),
            share,
            Key::new(self.params.random_state, Purpose::Holdout).at(draw),
        )
    }

    fn deadline(&self, share: f64) -> Option<Instant> {
        self.start.checked_add(Duration::try_from_secs_f64(self.params.max_time? * share).ok()?)
    }

    /// Boosts once. Also gives the validation rows' scores.
    fn run(&self, run: Run) -> Result<(Ensemble, Vec<f64>)> {
        let (params, n_classes) = (self.params, self.classes.len());
        let earlier =
            self.options.earlier.map(Model::ensemble).filter(|earlier| earlier.n_rounds() > 0);
        let schema = earlier.map_or_else(
            || Schema::learn(run.train, params.categorical_features.as_deref().unwrap_or_default()),
            |earlier| Ok(earlier.schema.clone()),
        )?;
        let plan = Plan::new(params, &schema, run.train, n_classes)?;
        let allow_lists =
            plan.limits.policy != Policy::Symmetric && !plan.limits.constraints.random_thresholds;
        let statistics = params.booster.pick(
            None,
            None,
            Some((n_classes, Key::new(params.random_state, Purpose::Folds))),
        );
        let reader = Reader::new(
            run.train,
            &schema,
            earlier.map_or(&[], |earlier| &earlier.inputs),
            self.interrupt,
        )?;
        let bins = Bins::learn(
            reader,
            &schema,
            Resolution { max_bins: params.max_bins, allow_lists, statistics },
        )?;
        let inputs = &bins.columns.reader.inputs;

        let mut booster = self.booster(&plan, &bins, earlier)?;
        let outline = booster.outline();
        earlier.map_or(Ok(()), |earlier| {
            checks::warm_start(earlier, params, self.classes, &outline)
        })?;
        let watch = |sample| {
            let reader = Reader::new(sample, &schema, inputs, self.interrupt)
                .map_err(|error| invalid!("X_val: {error}"))?;
            let patience =
                run.stops_early.then(|| params.n_iter_no_change.try_into().unwrap_or(usize::MAX));
            Validation::new(
                Columns::new(reader, bins.columns.scales.clone(), allow_lists)?,
                &outline,
                self.loss(sample)?,
                params.scoring,
                patience,
            )
        };
        let mut validation = run.validation.map(watch).transpose()?;
        let mut ensemble = Ensemble {
            schema: schema.clone(),
            classes: self.classes.to_vec(),
            inputs: inputs.clone(),
            base: outline.base.clone(),
            trees: Vec::new(),
            round_weights: Vec::new(),
            combine: outline.combine,
            link: outline.link,
            record: Record {
                params: serde_json::json!(Params { n_jobs: None, ..params.clone() }).to_string(),
                chosen: plan.chosen(),
                ..Record::default()
            },
        };
        boost(
            &mut *booster,
            &mut ensemble,
            earlier,
            validation.as_mut(),
            run.schedule,
            self.interrupt,
        )?;
        Ok((ensemble, validation.map(Validation::into_scores).unwrap_or_default()))
    }

    fn booster<'b>(
        &'b self,
        plan: &'b Plan,
        bins: &'b Bins<'b>,
        earlier: Option<&Ensemble>,
    ) -> Result<Box<dyn Round + 'b>> {
        let (params, n_classes) = (self.params, self.classes.len());
        Ok(match params.booster {
            Booster::AdaBoostClassifier => {
                let n_features: usize = bins.panels.iter().map(|panel| panel.inputs.len()).sum();
                ensure!(
                    n_features * n_classes <= MAX_CLASS_FEATURES,
                    "AdaBoost's limit on features times classes is {MAX_CLASS_FEATURES}"
                );
                Box::new(Classifier::new(params, plan, bins, n_classes))
            }
            Booster::AdaBoostRegressor => Box::new(Regressor::new(params, plan, bins)),
            _ => Box::new(Gradient::new(
                params,
                plan,
                bins,
                loss_on(bins.columns.reader.sample, params, n_classes, self.options.loss)?,
                earlier,
            )?),
        })
    }

    /// The loss that validation rows report.
    fn loss<'b>(&'b self, sample: &'b Sample<'b>) -> Result<Evaluate<'b>> {
        let mut loss: Box<dyn Loss> = match self.params.booster {
            // The error rate stands still for many rounds on unbalanced classes, while the ranking improves.
            Booster::AdaBoostClassifier => {
                let mut calibrator = Calibrator::new(sample);
                return Ok(Box::new(move |scores| Ok(calibrator.fit(&scores.values).1)));
            }

            Booster::AdaBoostRegressor => Box::new(Pointwise::new(Squared, sample)?),
            _ => loss_on(sample, self.params, self.classes.len(), self.options.loss)?,
        };
        Ok(Box::new(move |scores| loss.evaluate(scores)))
    }
}
