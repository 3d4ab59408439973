//! AdaBoost on a weak learner of the caller's own.
//!
//! Holdouts, early stopping and calibration are those of [`single`](super::single). Only a run of
//! the loop differs, since nothing is binned.

use super::run::{Fitted, Loop};
use super::{FitOptions, Trainer, checks, inspect};
use crate::adaboost::{
    AdaBoost, Classifier, Combiner, CustomClassifiers, CustomLearner, CustomLearners, Regressor,
    RowWeights,
};
use crate::boost::{FittedLearner, Patience, StopRules, ValidationRows};
use crate::data::{Dataset, Sample, Schema};
use crate::error::{Result, ensure};
use crate::params::{Algorithm, Params};

/// Custom learners, with what combines their predictions.
#[derive(Clone, Copy)]
pub struct CustomEnsemble<'a> {
    /// Their estimator weights and calibration.
    pub combiner: &'a Combiner,
    /// The learner of each round.
    pub learners: &'a [FittedLearner],
}

/// The caller's weak learner, and the ensemble that a warm start continues from.
#[derive(Clone, Copy)]
pub(super) struct CustomFit<'a> {
    pub learner: &'a dyn CustomLearner,
    pub earlier: Option<CustomEnsemble<'a>>,
}

/// Fits AdaBoost with the caller's weak learner. Gives the combiner, and each round's learner.
///
/// The data's table serves only to keep related rows on one side of a holdout. If the features are
/// no table, a column of NaN will do. The parameters of trees are ignored, and a warm start takes
/// `earlier` in place of [`FitOptions::earlier`].
pub fn fit_custom(
    params: &Params,
    data: &Dataset,
    options: FitOptions,
    learner: &dyn CustomLearner,
    earlier: Option<CustomEnsemble>,
) -> Result<(Combiner, Vec<FittedLearner>)> {
    ensure!(params.booster.is_adaboost(), "only AdaBoost takes a custom learner");
    ensure!(options.cluster.is_none(), "a cluster can boost only rboost's own trees");
    ensure!(options.earlier.is_none(), "warm_start cannot go on from trees with a custom learner");
    if let Some(earlier) = earlier {
        let earlier_params = earlier.checked_params()?;
        // SAMME.R's estimator weights are all 1, so one rate applies to all of its learners.
        ensure!(
            params.algorithm != Algorithm::SammeR
                || params.learning_rate == earlier_params.learning_rate,
            "warm_start of SAMME.R with this estimator needs the same learning_rate as before"
        );
    }
    let earlier = earlier.filter(|earlier| !earlier.learners.is_empty());
    let custom = Some(CustomFit { learner, earlier });
    let (ensemble, learners) = super::train(params, data, options, custom)?;
    Ok((Combiner::new(ensemble)?, learners))
}

impl CustomEnsemble<'_> {
    fn checked_params(self) -> Result<Params> {
        let ensemble = self.combiner.ensemble();
        ensure!(
            self.learners.len() == ensemble.n_rounds(),
            "there are {} learners for {} rounds",
            self.learners.len(),
            ensemble.n_rounds()
        );
        Params::from_stored(&ensemble.record.params)
    }

    /// Like [`sample_weights`](crate::sample_weights). `learner` predicts the rows of `data`.
    pub fn sample_weights(
        self,
        learner: &dyn CustomLearner,
        data: &Dataset,
        n_rounds: usize,
    ) -> Result<Vec<f64>> {
        let ensemble = self.combiner.ensemble();
        let params = self.checked_params()?;
        let n_classes = ensemble.classes.len();
        let sample = checks::sample(data, &params, n_classes, "", None)?;
        let learners = CustomLearners::new(learner, self.learners, &params, &sample, n_classes);
        if n_classes == 0 {
            let booster = Regressor::new(&params, &sample, learners);
            inspect::replayed_weights(booster, ensemble, &sample, n_rounds)
        } else {
            let learners = CustomClassifiers::new(learners, n_classes);
            let booster = Classifier::new(&params, &sample, n_classes, learners);
            inspect::replayed_weights(booster, ensemble, &sample, n_rounds)
        }
    }
}

impl Trainer<'_> {
    /// Boosts the caller's learner once.
    pub(super) fn run_custom(
        &self,
        custom: CustomFit,
        train: &Sample,
        validation: Option<&Sample>,
        patience: Option<Patience>,
        rules: StopRules,
    ) -> Result<Fitted> {
        let params = self.params;
        let n_classes = self.classes.len();
        let earlier = custom.earlier.map_or(&[][..], |earlier| earlier.learners);
        let learners = CustomLearners::new(custom.learner, earlier, params, train, n_classes);
        let schema = Schema { features: Vec::new() };
        let boosting = Loop {
            train,
            schema: &schema,
            inputs: &[],
            settings: &self.settings(params, &schema, train)?,
            earlier: custom.earlier.map(|earlier| earlier.combiner.ensemble()),
            validation: validation
                .map(|sample| ValidationRows { sample, add_stage: learners.scorer(sample) }),
            patience,
            rules,
        };
        if n_classes == 0 {
            self.boost_learners(Regressor::new(params, train, learners), boosting)
        } else {
            let learners = CustomClassifiers::new(learners, n_classes);
            self.boost_learners(Classifier::new(params, train, n_classes, learners), boosting)
        }
    }

    fn boost_learners<W: RowWeights>(
        &self,
        mut booster: AdaBoost<W>,
        boosting: Loop,
    ) -> Result<Fitted> {
        let fitted = self.run_loop(&mut booster, boosting)?;
        let (mut learners, training_scores) = booster.into_learners_and_scores();
        learners.truncate(fitted.ensemble.n_rounds());
        Ok(Fitted { learners, training_scores, ..fitted })
    }
}
