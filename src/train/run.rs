//! One run of the stagewise loop: bin the rows, set a booster up, and boost.

use super::{Trainer, checks};
use crate::adaboost::{Calibrator, Classifier, Regressor};
use crate::binning::{BinnedData, BinnedMatrix, BinningOptions, InputReader};
use crate::boost::{Blend, GradientBoosting, Portion};
use crate::boost::{Evaluate, Patience, Settings, Stagewise, StopRules, Validation, boost};
use crate::data::{Sample, Schema};
use crate::error::{Result, ensure, invalid};
use crate::loss::loss_on;
use crate::loss::{Loss, Pointwise, Squared};
use crate::model::{Ensemble, Record};
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel::catch_worker_loss;
use crate::params::{Booster, Params};
use crate::predict::Model;
use serde_json::json;

/// Histograms take memory for each pair of a feature and a class.
const MAX_CLASS_FEATURES: usize = 1 << 21;

pub struct Run<'a> {
    pub train: &'a Sample<'a>,
    pub validation: Option<&'a Sample<'a>>,
    /// `None` if the validation rows are only reported on.
    pub patience: Option<Patience>,
    pub schedule: StopRules<'a>,
    /// Gradient boosters to blend. With none, the trainer's own parameters make one booster.
    pub blend: &'a [(Params, Portion)],
}

impl Trainer<'_> {
    /// Boosts once. Also gives the validation rows' scores.
    pub(super) fn run(&self, run: Run) -> Result<(Ensemble, Vec<f64>)> {
        let (params, n_classes) = (self.params, self.classes.len());
        let earlier =
            self.options.earlier.map(Model::ensemble).filter(|earlier| earlier.n_rounds() > 0);
        let schema = earlier.map_or_else(
            || Schema::learn(run.train, params.categorical_features.as_deref().unwrap_or_default()),
            |earlier| Ok(earlier.schema.clone()),
        )?;
        let recipes =
            run.blend.iter().map(|member| &member.0).chain(run.blend.is_empty().then_some(params));
        let mut all_settings = recipes
            .map(|params| Settings::new(params, &schema, run.train, n_classes))
            .collect::<Result<Vec<_>>>()?;
        earlier.map_or(Ok(()), |earlier| all_settings[0].go_on_from(earlier, params))?;
        let resolution = BinningOptions {
            max_bins: params.max_bins,
            allow_lists: all_settings.iter().all(Settings::allows_lists)
                && run.train.allreduce().is_single_worker(),
            statistics: params.booster.pick(
                None,
                None,
                Some((n_classes, RngKey::new(params.random_state, Purpose::Folds))),
            ),
        };
        let known_inputs = earlier.map_or(&[][..], |earlier| &earlier.inputs);
        let bins = BinnedData::learn(
            InputReader::new(run.train, &schema, known_inputs, self.interrupt)?,
            &schema,
            resolution,
        )?;
        let inputs = bins.inputs();

        let mut booster = self.booster(&all_settings, run.blend, &bins, earlier)?;
        let outline = booster.initial_model();
        earlier.map_or(Ok(()), |earlier| {
            checks::warm_start(earlier, params, self.classes, &outline)
        })?;
        let watch = |sample| {
            let reader = InputReader::new(sample, &schema, inputs, self.interrupt)
                .map_err(|error| invalid!("X_val: {error}"))?;
            let columns =
                BinnedMatrix::new(reader, bins.mappers().to_vec(), resolution.allow_lists)?;
            Validation::new(columns, &outline, self.loss(sample)?, params.scoring, run.patience)
        };
        let mut validation = run.validation.map(watch).transpose()?;
        let mut ensemble = Ensemble {
            schema: schema.clone(),
            classes: self.classes.to_vec(),
            inputs: inputs.to_vec(),
            base: outline.base.clone(),
            trees: Vec::new(),
            round_weights: Vec::new(),
            combine: outline.combine,
            link: outline.link,
            record: Record { params: params.to_json(), ..Record::default() },
        };
        let watchers = (self.interrupt, run.train.allreduce());
        let outcome = catch_worker_loss(|| {
            boost(
                &mut *booster,
                &mut ensemble,
                earlier,
                validation.as_mut(),
                run.schedule,
                watchers,
            )
        });
        let loss = ensemble.record.history.get("validation_loss").and_then(|losses| losses.last());
        ensemble.record.recipes =
            json!([describe(&all_settings[0], 1.0, ensemble.n_rounds(), loss.copied())])
                .to_string();
        outcome.map_err(|error| Self::with_rounds(error, Some(&ensemble)))?;
        Ok((ensemble, validation.map(Validation::into_scores).unwrap_or_default()))
    }

    fn booster<'b>(
        &'b self,
        all_settings: &'b [Settings],
        blend: &[(Params, Portion)],
        bins: &'b BinnedData<'b>,
        earlier: Option<&Ensemble>,
    ) -> Result<Box<dyn Stagewise + 'b>> {
        let (params, n_classes) = (self.params, self.classes.len());
        let loss = || loss_on(bins.sample(), params, n_classes, self.options.loss);
        let gradient = |settings| GradientBoosting::new(params, settings, bins, loss()?, earlier);
        Ok(match params.booster {
            Booster::AdaBoostClassifier => {
                let n_features: usize = bins.groups.iter().map(|panel| panel.inputs.len()).sum();
                ensure!(
                    n_features * n_classes <= MAX_CLASS_FEATURES,
                    "AdaBoost's limit on features times classes is {MAX_CLASS_FEATURES}"
                );
                Box::new(Classifier::new(params, &all_settings[0], bins, n_classes))
            }
            Booster::AdaBoostRegressor => Box::new(Regressor::new(params, &all_settings[0], bins)),
            _ if blend.is_empty() => Box::new(gradient(&all_settings[0])?),
            _ => {
                let members = all_settings
                    .iter()
                    .zip(blend)
                    .map(|(settings, (_, portion))| Ok((gradient(settings)?, portion.clone())));
                Box::new(Blend::new(members.collect::<Result<_>>()?, loss()?)?)
            }
        })
    }

    /// The loss that validation rows report.
    pub(super) fn loss<'b>(&'b self, sample: &'b Sample<'b>) -> Result<Evaluate<'b>> {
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

/// An entry of [`Record::recipes`].
pub fn describe(
    settings: &Settings,
    weight: f64,
    n_rounds: usize,
    loss: Option<f64>,
) -> serde_json::Value {
    let mut params = settings.chosen();
    params["n_estimators"] = n_rounds.into();
    json!({ "weight": weight, "validation_loss": loss, "params": params })
}
