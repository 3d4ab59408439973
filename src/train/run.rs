//! One run of the boosting loop: bin the rows, set a booster up, and boost.

use super::derive::schema_with;
use super::{Trainer, checks, custom};
use crate::adaboost::{Calibrator, ClassificationTrees, Classifier, RegressionTrees, Regressor};
use crate::binning::{BinnedData, BinnedMatrix, BinningOptions, InputReader};
use crate::boost::{
    Blend, BlendShare, Evaluate, FittedLearner, GradientBoosting, Patience, Settings, Stagewise,
    StopRules, VALIDATION_LOSS, Validation, ValidationLoss, ValidationRows, boost,
};
use crate::data::{RowSource, Sample, Schema};
use crate::error::{Error, Result, ensure, invalid};
use crate::loss::{
    Loss, Pointwise, SquaredError, has_mixed_units, loss_units, make_loss, mean_of_outputs,
    scale_free_loss,
};
use crate::memory;
use crate::model::{Ensemble, Input, Record, StopReason};
use crate::numeric::math::exp;
use crate::parallel::catch_worker_loss;
use crate::params::{Booster, Params, Scoring};
use crate::predict::Model;
use crate::tree::Histogram;
use serde_json::json;

/// AdaBoost's histograms take memory for each pair of a feature and a class.
const MAX_FEATURES_TIMES_CLASSES: usize = 1 << 21;

/// What to boost, and for how long.
pub struct Run<'a> {
    pub train: &'a BinnedData<'a>,
    pub validation: Option<&'a BinnedMatrix<'a>>,
    /// `None` if the validation rows are only reported on.
    pub patience: Option<Patience>,
    pub rules: StopRules<'a>,
    /// Gradient boosters to blend. If there are none, the trainer's parameters make one booster.
    pub blend: &'a [Member<'a>],
}

/// One booster of a blend.
pub struct Member<'a> {
    pub params: &'a Params,
    /// The run's training rows, with its inputs or only the first of them.
    pub bins: &'a BinnedData<'a>,
    pub share: BlendShare,
}

/// What the boosting loop needs besides its booster.
pub struct Loop<'a> {
    pub train: &'a Sample<'a>,
    pub schema: &'a Schema,
    pub inputs: &'a [Input],
    pub settings: &'a Settings,
    /// The rounds that a warm start replays.
    pub earlier: Option<&'a Ensemble>,
    pub validation: Option<ValidationRows<'a>>,
    pub patience: Option<Patience>,
    pub rules: StopRules<'a>,
}

/// What a run gives.
pub struct Fitted {
    pub ensemble: Ensemble,
    /// The raw scores of the validation rows, one output after another.
    pub validation_scores: Vec<f64>,
    /// Their [scale-free](ValidationLoss::scale_free) loss after each round.
    pub scale_free_losses: Vec<f64>,
    /// The units of that loss, if there are several columns of targets.
    pub loss_units: Option<Vec<f64>>,
    /// Each round's custom learner, if it has one in place of trees.
    pub learners: Vec<FittedLearner>,
    /// The raw scores of the training rows after the last round, unless early stopping has dropped
    /// that. They spare predicting those rows again, which could take as long as the fit did.
    pub training_scores: Option<Vec<f64>>,
}

impl<'a> Trainer<'a> {
    /// The model that a warm start continues from.
    pub(super) fn earlier(&self) -> Option<&'a Ensemble> {
        self.options.earlier.map(Model::ensemble).filter(|earlier| earlier.n_rounds() > 0)
    }

    /// The columns of the model that is to be trained on these rows.
    pub(super) fn schema(&self, sample: &Sample) -> Result<Schema> {
        let categorical = self.params.categorical_features.as_deref().unwrap_or_default();
        match self.earlier() {
            Some(earlier) => Ok(earlier.schema.clone()),
            None if self.custom.is_some() => custom::holdout_schema(sample),
            None => {
                let schema = Schema::learn(sample, categorical)?;
                match self.derived {
                    Some(derived @ [_, ..]) => schema_with(&schema, derived, sample),
                    _ => Ok(schema),
                }
            }
        }
    }

    pub(super) fn settings(
        &self,
        params: &Params,
        schema: &Schema,
        sample: &Sample,
    ) -> Result<Settings> {
        let mut settings = Settings::new(params, schema, sample, self.n_classes)?;
        settings.tree.pool = self.histograms.clone();
        if let Some(earlier) = self.earlier() {
            settings.continue_from(earlier, params)?;
        }
        Ok(settings)
    }

    /// Bins rows in a layout that boosters with any of these parameters can train on.
    pub(super) fn bin<'b>(
        &self,
        sample: &'a Sample<'a>,
        schema: &'a Schema,
        boosters: impl IntoIterator<Item = &'b Params>,
    ) -> Result<BinnedData<'a>> {
        self.bin_with(sample, schema, self.binning_options(sample, schema, boosters)?)
    }

    pub(super) fn binning_options<'b>(
        &self,
        sample: &Sample,
        schema: &Schema,
        boosters: impl IntoIterator<Item = &'b Params>,
    ) -> Result<BinningOptions<'a>> {
        let mut allow_presorted = sample.allreduce().is_single_worker();
        for params in boosters {
            allow_presorted &= self.settings(params, schema, sample)?.allows_presorted();
        }
        Ok(BinningOptions {
            max_bins: self.params.max_bins,
            allow_presorted,
            monotone: self.params.monotonic_cst.as_deref().unwrap_or_default(),
            skips_sets_of_small: false,
        })
    }

    pub(super) fn bin_with(
        &self,
        sample: &'a Sample<'a>,
        schema: &'a Schema,
        options: BinningOptions<'a>,
    ) -> Result<BinnedData<'a>> {
        let earlier_inputs = self.earlier().map_or(&[][..], |earlier| &earlier.inputs);
        let reader = InputReader::new(sample, schema, earlier_inputs)?;
        BinnedData::learn(reader, options, &|sample| self.encoding_targets(sample))
    }

    /// Rules that end a run after a planned number of rounds, at `max_time`, or on a callback's word.
    pub(super) fn stop_rules(&self, sample: &Sample<'a>, n_rounds: usize) -> StopRules<'a> {
        StopRules {
            max_rounds: n_rounds,
            is_planned: true,
            deadline: self.deadline(1.0),
            callback: self.options.callback,
            allreduce: sample.allreduce(),
        }
    }

    /// Boosts once.
    pub(super) fn run(&self, run: Run) -> Result<Fitted> {
        let params = self.params;
        let bins = run.train;
        let mut boosters: Vec<_> = run.blend.iter().map(|of| (of.params, of.bins)).collect();
        if boosters.is_empty() {
            boosters.push((params, bins));
        }
        let settings = (boosters.into_iter())
            .map(|(params, bins)| self.settings(params, bins.schema(), bins.sample()))
            .collect::<Result<Vec<_>>>()?;
        let mut booster = self.booster(&settings, run.blend, bins)?;
        let boosting = Loop {
            train: bins.sample(),
            schema: bins.schema(),
            inputs: bins.inputs(),
            settings: &settings[0],
            earlier: self.earlier(),
            validation: run.validation.map(ValidationRows::binned),
            patience: run.patience,
            rules: run.rules,
        };
        let fitted = self.run_loop(&mut *booster, boosting)?;
        let training_scores = booster.take_training_scores().filter(|_| run.patience.is_none());
        Ok(Fitted { training_scores, ..fitted })
    }

    pub(super) fn run_loop(&self, booster: &mut dyn Stagewise, run: Loop) -> Result<Fitted> {
        let params = self.params;
        let earlier = run.earlier;
        let initial = booster.initial_model();
        if let Some(earlier) = earlier {
            checks::warm_start(earlier, params, self.classes, &initial)?;
        }
        let mut units = None;
        if run.validation.is_some() && has_mixed_units(run.train, &initial.link) {
            let mut loss = make_loss(run.train, params, self.n_classes, self.options.loss)?;
            units = Some(loss_units(&mut *loss, run.train, &initial.prior)?);
        }
        let mut validation = match run.validation {
            Some(rows) => {
                let loss = (self.computes_loss_on(rows.sample))
                    .then(|| self.validation_loss(rows.sample, units.clone()))
                    .transpose()?;
                let metric = self.options.metric;
                Some(Validation::new(rows, &initial, loss, &params.scoring, metric, run.patience)?)
            }
            None => None,
        };
        let input_bytes: usize = run.inputs.iter().map(Input::n_bytes).sum();
        memory::require(run.schema.n_bytes() + input_bytes);
        let mut ensemble = Ensemble {
            schema: run.schema.clone(),
            classes: self.classes.to_vec(),
            inputs: run.inputs.to_vec(),
            base: initial.base,
            trees: Vec::new(),
            round_weights: Vec::new(),
            combine: initial.combine,
            link: initial.link,
            baseline_hazard: None,
            record: Record { params: params.to_json(), ..Record::default() },
        };

        let outcome = catch_worker_loss(|| {
            boost(booster, &mut ensemble, earlier, validation.as_mut(), self.estimates, run.rules)
        });
        let last_loss = last_validation_loss(&ensemble);
        let recipe = describe_recipe(run.settings, 1.0, ensemble.n_rounds(), last_loss);
        ensemble.record.recipes = json!([recipe]).to_string();
        outcome.map_err(|error| attach_model(error, Some(&ensemble)))?;
        let scale_free_losses = validation.as_ref().map(|rows| rows.losses(ensemble.n_rounds()));
        let validation_scores = validation.map(Validation::into_scores).unwrap_or_default();
        Ok(Fitted {
            ensemble,
            validation_scores,
            scale_free_losses: scale_free_losses.unwrap_or_default(),
            loss_units: units,
            learners: Vec::new(),
            training_scores: None,
        })
    }

    /// The booster for the trainer's parameters, or the blend of several, each with its settings.
    fn booster<'b>(
        &'b self,
        settings: &'b [Settings],
        blend: &[Member<'b>],
        bins: &'b BinnedData<'b>,
    ) -> Result<Box<dyn Stagewise + 'b>> {
        let params = self.params;
        let n_classes = self.n_classes;
        let loss = || make_loss(bins.sample(), params, n_classes, self.options.loss);
        let gradient_booster =
            |settings, bins| GradientBoosting::new(params, settings, bins, loss()?, self.earlier());
        Ok(match params.booster {
            Booster::AdaBoostClassifier => {
                let n_inputs: usize = bins.groups.iter().map(|group| group.inputs.len()).sum();
                ensure!(
                    n_inputs * n_classes <= MAX_FEATURES_TIMES_CLASSES,
                    "AdaBoost's limit on features times classes is {MAX_FEATURES_TIMES_CLASSES}"
                );
                // The root's histograms last from round to round, and each tree starts from a copy.
                memory::require(2 * n_classes * Histogram::n_filled_bytes(&bins.groups));
                let trees = ClassificationTrees::new(bins, params, &settings[0], n_classes);
                Box::new(Classifier::new(params, bins.sample(), n_classes, trees))
            }
            Booster::AdaBoostRegressor => {
                let trees = RegressionTrees::new(bins, &settings[0]);
                Box::new(Regressor::new(params, bins.sample(), trees))
            }
            _ if blend.is_empty() => Box::new(gradient_booster(&settings[0], bins)?),
            _ => {
                let mut members = Vec::new();
                for (settings, member) in settings.iter().zip(blend) {
                    members.push((gradient_booster(settings, member.bins)?, member.share));
                }
                Box::new(Blend::new(members, loss()?)?)
            }
        })
    }

    /// Whether validation rows report the loss. The caller's own loss may rest on facts about the
    /// training rows, so it is spared the caller's validation rows if a metric can stand in.
    pub(super) fn computes_loss_on(&self, rows: &Sample) -> bool {
        let is_spared = self.options.loss.is_some()
            && rows.source == RowSource::Validation
            && !self.params.scoring.includes(&Scoring::Loss);
        !self.skips_validation_loss && !is_spared
    }

    /// The loss that validation rows report. Several columns of targets need their `units`.
    pub(super) fn validation_loss<'b>(
        &'b self,
        sample: &'b Sample<'b>,
        units: Option<Vec<f64>>,
    ) -> Result<Evaluate<'b>> {
        let mut loss: Box<dyn Loss> = match self.params.booster {
            // This is the log loss at the best temperature. The error rate would not do, because on
            // unbalanced classes it stands still for many rounds while the ranking improves.
            Booster::AdaBoostClassifier => {
                let mut calibrator = Calibrator::new(sample);
                return Ok(Box::new(move |scores| {
                    let plain = calibrator.least_loss(&scores.values);
                    Ok(ValidationLoss { plain, scale_free: plain })
                }));
            }
            Booster::AdaBoostRegressor => Box::new(Pointwise::new(SquaredError, sample)?),
            _ => make_loss(sample, self.params, self.n_classes, self.options.loss)?,
        };
        Ok(Box::new(move |scores| {
            let Some(units) = &units else {
                let plain = loss.evaluate(scores)?;
                let scale_free = if sample.events.is_some() { exp(plain) } else { plain };
                return Ok(ValidationLoss { plain, scale_free });
            };
            let losses = loss.evaluate_outputs(scores)?;
            let plain = mean_of_outputs(&losses);
            Ok(ValidationLoss { plain, scale_free: scale_free_loss(&losses, units) })
        }))
    }
}

/// Bins the caller's `X_val` like the training rows.
pub fn bin_validation<'a>(
    train: &BinnedData<'a>,
    validation: Option<&'a Sample<'a>>,
) -> Result<Option<BinnedMatrix<'a>>> {
    let binned = validation.map(|sample| train.bin_alike(sample, None)).transpose();
    binned.map_err(|error| match error {
        Error::Invalid(cause) => invalid!("X_val: {cause}"),
        other => other,
    })
}

/// The plain loss of the validation rows under the rounds that were kept.
pub fn last_validation_loss(ensemble: &Ensemble) -> Option<f64> {
    ensemble.record.history.get(VALIDATION_LOSS)?.last().copied()
}

/// An entry of [`Record::recipes`].
pub fn describe_recipe(
    settings: &Settings,
    weight: f64,
    n_rounds: usize,
    validation_loss: Option<f64>,
) -> serde_json::Value {
    let mut params = settings.to_json();
    params["n_estimators"] = n_rounds.into();
    json!({ "weight": weight, "validation_loss": validation_loss, "params": params })
}

/// If the error is the loss of a worker, makes it carry the rounds that were `finished`, or none.
pub fn attach_model(error: Error, finished: Option<&Ensemble>) -> Error {
    let Error::WorkerLost { cause, .. } = error else { return error };
    let model = finished.filter(|ensemble| ensemble.n_rounds() > 0).map(|ensemble| {
        let mut ensemble = ensemble.clone();
        ensemble.record.stop_reason = StopReason::WorkerLost;
        ensemble.to_bytes()
    });
    Error::WorkerLost { cause, model }
}
