//! One run of the stagewise loop: bin the rows, set a booster up, and boost.

use super::{Trainer, checks};
use crate::adaboost::{Calibrator, Classifier, Regressor};
use crate::binning::{Bins, Columns, Reader, Resolution};
use crate::boost::{Evaluate, Patience, Plan, Round, Schedule, Validation, boost};
use crate::collective::guard;
use crate::data::{Sample, Schema};
use crate::error::{Result, ensure, invalid};
use crate::gradient::{Blend, Gradient, Portion, loss_on};
use crate::loss::{Loss, Pointwise, Squared};
use crate::model::{Ensemble, Record};
use crate::params::{Booster, Params};
use crate::predict::Model;
use crate::rng::{Key, Purpose};
use serde_json::json;

/// Histograms take memory for each pair of a feature and a class.
const MAX_CLASS_FEATURES: usize = 1 << 21;

pub struct Run<'a> {
    pub train: &'a Sample<'a>,
    pub validation: Option<&'a Sample<'a>>,
    /// `None` if the validation rows are only reported on.
    pub patience: Option<Patience>,
    pub schedule: Schedule<'a>,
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
        let mut plans = recipes
            .map(|params| Plan::new(params, &schema, run.train, n_classes))
            .collect::<Result<Vec<_>>>()?;
        earlier.map_or(Ok(()), |earlier| plans[0].go_on_from(earlier, params))?;
        let resolution = Resolution {
            max_bins: params.max_bins,
            allow_lists: plans.iter().all(Plan::allows_lists) && run.train.collective().is_alone(),
            statistics: params.booster.pick(
                None,
                None,
                Some((n_classes, Key::new(params.random_state, Purpose::Folds))),
            ),
        };
        let known_inputs = earlier.map_or(&[][..], |earlier| &earlier.inputs);
        let bins = Bins::learn(
            Reader::new(run.train, &schema, known_inputs, self.interrupt)?,
            &schema,
            resolution,
        )?;
        let inputs = &bins.columns.reader.inputs;

        let mut booster = self.booster(&plans, run.blend, &bins, earlier)?;
        let outline = booster.outline();
        earlier.map_or(Ok(()), |earlier| {
            checks::warm_start(earlier, params, self.classes, &outline)
        })?;
        let watch = |sample| {
            let reader = Reader::new(sample, &schema, inputs, self.interrupt)
                .map_err(|error| invalid!("X_val: {error}"))?;
            let columns =
                Columns::new(reader, bins.columns.scales.clone(), resolution.allow_lists)?;
            Validation::new(columns, &outline, self.loss(sample)?, params.scoring, run.patience)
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
            record: Record { params: params.to_json(), ..Record::default() },
        };
        let watchers = (self.interrupt, run.train.collective());
        let outcome = guard(|| {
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
            json!([describe(&plans[0], 1.0, ensemble.n_rounds(), loss.copied())]).to_string();
        outcome.map_err(|error| Self::with_rounds(error, Some(&ensemble)))?;
        Ok((ensemble, validation.map(Validation::into_scores).unwrap_or_default()))
    }

    fn booster<'b>(
        &'b self,
        plans: &'b [Plan],
        blend: &[(Params, Portion)],
        bins: &'b Bins<'b>,
        earlier: Option<&Ensemble>,
    ) -> Result<Box<dyn Round + 'b>> {
        let (params, n_classes) = (self.params, self.classes.len());
        let loss = || loss_on(bins.sample(), params, n_classes, self.options.loss);
        let gradient = |plan| Gradient::new(params, plan, bins, loss()?, earlier);
        Ok(match params.booster {
            Booster::AdaBoostClassifier => {
                let n_features: usize = bins.panels.iter().map(|panel| panel.inputs.len()).sum();
                ensure!(
                    n_features * n_classes <= MAX_CLASS_FEATURES,
                    "AdaBoost's limit on features times classes is {MAX_CLASS_FEATURES}"
                );
                Box::new(Classifier::new(params, &plans[0], bins, n_classes))
            }
            Booster::AdaBoostRegressor => Box::new(Regressor::new(params, &plans[0], bins)),
            _ if blend.is_empty() => Box::new(gradient(&plans[0])?),
            _ => {
                let members = plans
                    .iter()
                    .zip(blend)
                    .map(|(plan, (_, portion))| Ok((gradient(plan)?, portion.clone())));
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
pub fn describe(plan: &Plan, weight: f64, n_rounds: usize, loss: Option<f64>) -> serde_json::Value {
    let mut params = plan.chosen();
    params["n_estimators"] = n_rounds.into();
    json!({ "weight": weight, "validation_loss": loss, "params": params })
}
