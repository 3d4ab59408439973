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
use crate::boost::{FittedLearner, Patience, Stagewise, StopRules, ValidationRows};
use crate::data::{Dataset, Sample, Schema};
use crate::error::{Result, ensure};
use crate::memory::catch_out_of_memory;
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
///
/// ```
/// use rboost::*;
/// use std::sync::Arc;
///
/// /// Gives one class to the rows before a cut, and the other to the rest.
/// struct Cuts<'a>(&'a [f64]);
///
/// fn classes(cut: usize, flip: bool) -> impl Iterator<Item = f64> {
///     (0..10).map(move |row| f64::from((row < cut) != flip))
/// }
///
/// // These few rows are never held out, so the calls are always for all of them.
/// impl CustomLearner for Cuts<'_> {
///     fn takes_weights(&self) -> bool {
///         true
///     }
///
///     fn fit(&self, _: Option<&[u32]>, weights: Option<&[f64]>, _: u32) -> Result<FittedLearner> {
///         let error = |&(cut, flip): &(usize, bool)| -> f64 {
///             let rows = classes(cut, flip).zip(self.0).zip(weights.unwrap());
///             rows.map(|((predicted, target), weight)| (predicted - target).abs() * weight).sum()
///         };
///         let candidates = (1..10).flat_map(|cut| [(cut, false), (cut, true)]);
///         Ok(Arc::new(candidates.min_by(|a, b| error(a).total_cmp(&error(b))).unwrap()))
///     }
///
///     fn predict(&self, fitted: &FittedLearner, _: RowSource, _: Option<&[u32]>) -> Result<Vec<f64>> {
///         let &(cut, flip) = fitted.downcast_ref().unwrap();
///         Ok(classes(cut, flip).collect())
///     }
/// }
///
/// let targets = [1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0];
/// let table = Table::from_rows(&[f64::NAN; 10], 1)?;
/// let data = Dataset { classes: vec!["no".into(), "yes".into()], ..Dataset::new(table, &targets) };
/// let params = Params { n_estimators: Auto::Is(3), ..Params::new(Booster::AdaBoostClassifier) };
/// let cuts = Cuts(&targets);
/// let (combiner, learners) = fit_custom(&params, &data, FitOptions::default(), &cuts, None)?;
///
/// let mut tally = combiner.start(10)?;
/// for fitted in &learners {
///     combiner.add(&mut tally, cuts.predict(fitted, RowSource::Training, None)?)?;
/// }
/// assert_eq!(combiner.output(&tally, Output::Class)?, targets);
/// # Ok::<(), Error>(())
/// ```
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
        catch_out_of_memory(|| {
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
        })
    }
}

/// The columns in which related rows are sought. How to read them is the learner's affair, so if
/// trees would refuse a column, such as dates in an unclear format, values are only told apart.
pub(super) fn holdout_schema(sample: &Sample) -> Result<Schema> {
    let all_columns: Vec<usize> = (0..sample.table.n_columns()).collect();
    Schema::learn(sample, &[]).or_else(|_| Schema::learn(sample, &all_columns))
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
        let n_classes = self.n_classes;
        let earlier = custom.earlier.map_or(&[][..], |earlier| earlier.learners);
        let learners = CustomLearners::new(custom.learner, earlier, params, train, n_classes);
        let schema = Schema::new(Vec::new());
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
        let training_scores = booster.take_training_scores();
        let mut learners = booster.into_learners();
        learners.truncate(fitted.ensemble.n_rounds());
        Ok(Fitted { learners, training_scores, ..fitted })
    }
}
