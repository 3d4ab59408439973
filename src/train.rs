//! A whole fit: check the request, hold rows out, bin, boost, and calibrate.

use crate::adaboost::{Calibrator, Classifier, Regressor};
use crate::binning::{Bins, Columns, Reader, Resolution};
use crate::boost::{
    Callback, Evaluate, Outline, Plan, Round, Schedule, Stage, Validation, boost, split_off,
};
use crate::data::{Dataset, Label, Sample, Schema};
use crate::error::{Result, ensure, invalid};
use crate::gradient::{Gradient, loss_on};
use crate::loss::{CustomLoss, Loss, Pointwise, Queries, Squared};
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
/// Each row has a score for each class.
const MAX_SCORES: usize = 1 << 31;
/// The rounds of `n_estimators="auto"` when there is nothing to stop on.
const UNWATCHED_ROUNDS: usize = 100;
/// AdaBoost's side fit needs this many rows, and past the second number takes only a tenth of them.
const SIDE_FIT_ROWS: [usize; 2] = [100, 20_000];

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

/// Each row's share of AdaBoost's weight after the model's first `n_rounds` rounds on these rows.
pub fn sample_weights(model: &Model, data: &Dataset, n_rounds: usize) -> Result<Vec<f64>> {
    use crate::model::Combine;
    let ensemble = model.ensemble();
    ensure!(ensemble.combine != Combine::Sum, "only AdaBoost has sample weights");
    ensure!(
        n_rounds <= ensemble.n_rounds(),
        "n_rounds is {n_rounds}, but the model has {} rounds",
        ensemble.n_rounds()
    );
    let (params, interrupt) =
        (Params::from_json(&ensemble.record.params)?, Interrupt::new(&|| Ok(())));
    let trainer = Trainer {
        params: &params,
        classes: &ensemble.classes,
        options: FitOptions::default(),
        interrupt: &interrupt,
        start: Instant::now(),
    };
    params.check()?;
    let sample = trainer.sample(data, "")?;
    let bins = Bins::unbinned(trainer.reader(&sample, &ensemble.schema, &ensemble.inputs)?)?;
    let plan = Plan::new(&params, &ensemble.schema, &sample, ensemble.classes.len())?;
    let replay = |booster: &mut dyn Round| {
        (0..n_rounds)
            .try_for_each(|round| booster.replay(round, Stage::of(ensemble, round)).map(drop))
    };
    let shares = if ensemble.combine == Combine::Median {
        let mut booster = Regressor::new(&params, &plan, &bins);
        replay(&mut booster).map(|()| booster.row_weights())?
    } else {
        let mut booster = Classifier::new(&params, &plan, &bins, ensemble.classes.len());
        replay(&mut booster).map(|()| booster.row_weights())?
    };
    let Some(rows) = &sample.rows else { return Ok(shares) };
    let mut all = vec![0.0; data.table.n_rows()];
    rows.iter().zip(shares).for_each(|(&row, share)| all[row as usize] = share);
    Ok(all)
}

/// The mean NDCG at 10 of scores for the rows of a ranking set.
pub fn ndcg(data: &Dataset, scores: &[f64]) -> Result<f64> {
    ensure!(
        scores.len() == data.table.n_rows(),
        "there are {} scores for {} rows",
        scores.len(),
        data.table.n_rows()
    );
    let sample = data.sample("")?;
    let kept = sample
        .rows
        .as_ref()
        .map(|rows| rows.iter().map(|&row| scores[row as usize]).collect::<Vec<_>>());
    Ok(Queries::new(&sample)?.ndcg(kept.as_deref().unwrap_or(scores)))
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
        let (params, all) = (self.params, self.sample(data, "")?);
        let given = self.options.validation.map(|data| self.sample(data, "_val")).transpose()?;
        let shape = |sample: &Sample| {
            (sample.n_targets(), sample.offset.as_ref().map(|offset| offset.len() / sample.len()))
        };
        ensure!(
            given.as_ref().is_none_or(|given| shape(given).0 == shape(&all).0),
            "y_val and y differ in their number of columns"
        );
        ensure!(
            given.as_ref().is_none_or(|given| shape(given).1 == shape(&all).1),
            "offset and offset_val must both be given, with the same columns"
        );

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

    /// Checks rows against what the booster needs.
    fn sample<'b>(&self, data: &'b Dataset<'b>, suffix: &str) -> Result<Sample<'b>> {
        let (booster, n_classes, limit) =
            (self.params.booster, self.classes.len(), Ensemble::MAX_OUTPUTS);
        ensure!(
            n_classes <= limit,
            "y has {n_classes} classes; the limit is {limit}. A continuous target needs a regressor"
        );
        ensure!(
            booster.is_classifier() == (n_classes > 0),
            "a classifier needs classes, and no other booster takes them"
        );
        let sample = data.sample(suffix)?;
        ensure!(
            sample.len() * n_classes <= MAX_SCORES,
            "rows times classes is over the limit of {MAX_SCORES}"
        );
        let most_targets = if matches!(
            booster,
            Booster::GradientBoostingRegressor | Booster::BoostingTreeRegressor
        ) {
            limit
        } else {
            1
        };
        ensure!(
            sample.n_targets() <= most_targets,
            "y{suffix} has {} values for each row of X{suffix}; the limit is {most_targets}",
            sample.n_targets()
        );
        let is_class =
            |&target: &f64| (target as usize) < n_classes && target == f64::from(target as u32);
        ensure!(
            n_classes == 0 || sample.targets.iter().all(is_class),
            "y{suffix} holds a value that is not the position of a class"
        );
        ensure!(
            sample.queries.is_some() == (booster == Booster::GradientBoostingRanker),
            "a ranker needs qid{suffix}, and no other booster takes it"
        );
        ensure!(
            booster.pick(sample.offset.is_none() && self.options.loss.is_none(), true, true),
            "AdaBoost takes no offset and no loss function"
        );
        Ok(sample)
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

    fn reader<'b>(
        &'b self,
        sample: &'b Sample<'b>,
        schema: &'b Schema,
        inputs: &[crate::model::Input],
    ) -> Result<Reader<'b>> {
        let mut reader = Reader::new(sample, schema, self.interrupt)?;
        reader.inputs = inputs.to_vec();
        Ok(reader)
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
        let reader =
            self.reader(run.train, &schema, earlier.map_or(&[], |earlier| &earlier.inputs))?;
        let bins = Bins::learn(
            reader,
            &schema,
            Resolution { max_bins: params.max_bins, allow_lists, statistics },
        )?;
        let inputs = &bins.columns.reader.inputs;

        let mut booster = self.booster(&plan, &bins, earlier)?;
        let outline = booster.outline();
        earlier.map_or(Ok(()), |earlier| self.check_warm_start(earlier, &outline))?;
        let watch = |sample| {
            let reader =
                self.reader(sample, &schema, inputs).map_err(|error| invalid!("X_val: {error}"))?;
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

    fn check_warm_start(&self, earlier: &Ensemble, outline: &Outline) -> Result<()> {
        let n_earlier = earlier.n_rounds() as u64;
        ensure!(
            self.params.n_estimators.given().is_some_and(|count| count >= n_earlier),
            "warm_start needs an integer n_estimators of at least the {n_earlier} rounds already fitted"
        );
        ensure!(
            earlier.classes == self.classes,
            "warm_start needs the same classes in y as before"
        );
        let same_columns = Params::from_json(&earlier.record.params)?.categorical_features
            == self.params.categorical_features;
        ensure!(same_columns, "warm_start needs the same categorical_features as before");
        let same_link =
            earlier.link == outline.link || self.params.booster == Booster::AdaBoostClassifier;
        let same_form = same_link
            && earlier.combine == outline.combine
            && earlier.n_outputs() == outline.base.len();
        ensure!(
            same_form,
            "warm_start cannot go on after a change of loss, algorithm or the number of outputs"
        );
        Ok(())
    }

    /// Fits a side model without some rows and calibrates on those. The main model's trees stay as they are.
    fn temperature_without_validation(&self, main: &Ensemble, all: &Sample) -> Result<f64> {
        let wanted = SIDE_FIT_ROWS[1].max(all.len() / 10);
        let fewer = (all.len() > wanted)
            .then(|| self.split_off(all, 1.0 - wanted as f64 / all.len() as f64, 1))
            .flatten();
        let split = (all.len() >= SIDE_FIT_ROWS[0])
            .then(|| self.split_off(fewer.as_ref().map_or(all, |[kept, _]| kept), 0.2, 2))
            .flatten();
        if let Some([train, held]) = &split {
            let params = Params { scoring: crate::params::Scoring::Loss, ..self.params.clone() };
            let side_trainer = Trainer { params: &params, options: FitOptions::default(), ..*self };
            let schedule = Schedule {
                n_rounds: Some(main.n_rounds()),
                deadline: self.deadline(1.0),
                callback: None,
            };
            let (side, scores) = side_trainer.run(Run {
                train,
                validation: Some(held),
                stops_early: false,
                schedule,
            })?;
            if side.n_rounds() > 0 {
                let say = |ensemble: &Ensemble| ensemble.round_weights.iter().sum::<f64>();
                return Ok(Calibrator::new(held).fit(&scores).0 * say(&side) / say(main));
            }
        }
        let columns = Bins::unbinned(self.reader(all, &main.schema, &main.inputs)?)?.columns;
        let (mut rows, mut scores) = (
            crate::tree::Rows::new(all.len()),
            crate::predict::Scores::new(&main.base, main.combine, all.len(), None),
        );
        main.trees.iter().for_each(|tree| scores.add(tree, 1.0, rows.route(&columns, tree)));
        Ok(Calibrator::new(all).fit(&scores.values).0)
    }
}
