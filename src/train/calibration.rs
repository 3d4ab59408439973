//! Chooses the rows on which AdaBoost's probabilities are calibrated.
//!
//! Scores on training rows are too sure, so calibration needs other rows. Without validation rows,
//! a second model is fitted with some rows held out, and its calibration is carried over.

use super::custom::CustomFit;
use super::folds::{Fold, FoldRequest};
use super::run::Fitted;
use super::{FitOptions, Trainer};
use crate::adaboost::{Calibration, ClassScores};
use crate::binning::{BinnedData, InputReader, has_many_categories};
use crate::data::{Sample, pick};
use crate::error::Result;
use crate::model::{Link, Scores};
use crate::params::{Params, Scoring};
use crate::tree::RowPartition;

/// With fewer rows than this, none can be spared, and the training rows serve.
const MIN_ROWS_TO_HOLD_OUT: usize = 100;
/// The second model takes one row in this many, to cost little beside the main one,
const ROWS_PER_SAMPLED_ROW: usize = 10;
/// but at least this many rows, or all.
const MIN_SAMPLED_ROWS: usize = 10_000;
/// The share of its rows that the second model holds out.
const HELD_OUT_SHARE: f64 = 0.2;
/// If the ensemble's training error is at least this share of a single learner's held-out error, it
/// has not overfitted, and its training scores can calibrate it.
const MIN_ERROR_RATIO: f64 = 0.85;

impl Trainer<'_> {
    /// The link that turns a fitted AdaBoost classifier's scores into calibrated probabilities.
    pub(super) fn calibrate(
        &self,
        main: &Fitted,
        all: &Sample,
        validation: Option<&Sample>,
    ) -> Result<Link> {
        let priors = all.class_shares(self.n_classes);
        let calibration = match validation {
            Some(rows) => Calibration::fit(&validation_scores(main, rows), &priors),
            None => match self.calibration_by_second_model(main, all, &priors) {
                Ok(Some(calibration)) => calibration,
                Err(error)
                    if !self.custom.is_some_and(|custom| custom.learner.forgives(&error)) =>
                {
                    return Err(error);
                }
                Ok(None) | Err(_) => Calibration::fit(&self.scores(main, all, all)?, &priors),
            },
        };
        Ok(calibration.into_link())
    }

    /// `None` if no rows can be held out, or the second model gets no tree.
    fn calibration_by_second_model(
        &self,
        main: &Fitted,
        all: &Sample,
        priors: &[f64],
    ) -> Result<Option<Calibration>> {
        let Some(Fold { train, held_out, .. }) = self.calibration_fold(all)? else {
            return Ok(None);
        };
        let params = Params { scoring: Scoring::Loss, ..self.params.clone() };
        let custom = self.custom.map(|custom| CustomFit { earlier: None, ..custom });
        let trainer = Trainer {
            options: FitOptions::default(),
            custom,
            skips_validation_loss: true,
            ..self.with_params(&params)
        };
        let run = |n_rounds| {
            trainer.bin_and_run(&train, Some(&held_out), None, trainer.stop_rules(all, n_rounds))
        };
        if self.custom.is_some() {
            // A custom learner costs far more than a tree, so one is tried before a whole model.
            let single = validation_scores(&run(1)?, &held_out);
            if self.scores(main, all, &held_out)?.error() >= MIN_ERROR_RATIO * single.error() {
                let rows = if all.n_global_rows() > MIN_SAMPLED_ROWS { &train } else { all };
                return Ok(Some(Calibration::fit(&self.scores(main, all, rows)?, priors)));
            }
        }
        let second = run(main.ensemble.n_rounds())?;
        if second.ensemble.n_rounds() == 0 {
            return Ok(None);
        }
        let calibration = Calibration::fit(&validation_scores(&second, &held_out), priors);
        let second_scores = self.scores(&second, &train, &train)?;
        Ok(Some(calibration.carried_over(&second_scores, &self.scores(main, all, &train)?)))
    }

    fn calibration_fold<'b>(&self, all: &Sample<'b>) -> Result<Option<Fold<'b>>> {
        let n_rows = all.n_global_rows();
        if n_rows < MIN_ROWS_TO_HOLD_OUT {
            return Ok(None);
        }
        let n_wanted = MIN_SAMPLED_ROWS.max(n_rows / ROWS_PER_SAMPLED_ROW);
        let is_sampled = n_rows > n_wanted && !self.has_cv() && all.groups.is_none();
        let share = n_wanted as f64 / n_rows as f64;
        let sampled = if is_sampled { self.subsample(all, share)? } else { None };
        let sample = sampled.as_ref().unwrap_or(all);
        let request = FoldRequest { share: HELD_OUT_SHARE, n_folds: 1, may_hold_out_latest: true };
        let folds = self.folds(sample, &self.schema(sample)?, request)?;
        Ok(folds.into_iter().next())
    }

    /// A model's raw scores for some of the rows that it was trained on.
    fn scores<'b>(
        &self,
        fitted: &Fitted,
        trained_on: &Sample,
        sample: &'b Sample<'b>,
    ) -> Result<ClassScores<'b>> {
        let model = &fitted.ensemble;
        // Training rows have target encodings of their own, and so other scores than the model gives.
        if let Some(training_scores) = &fitted.training_scores
            && !has_many_categories(&fitted.ensemble.schema)
        {
            let rows = sample.rows_within(trained_on);
            let scores = pick(training_scores, trained_on.n_local_rows(), &rows);
            return Ok(ClassScores::new(sample, &scores, model.n_outputs()));
        }
        let reader = InputReader::new(sample, &model.schema, &model.inputs)?;
        let rows = BinnedData::unbinned(reader)?.matrix;
        let mut partition = RowPartition::new(rows.n_rows());
        let mut scores = Scores::new(&model.base, model.combine, rows.n_rows(), None);
        for tree in &model.trees {
            scores.add(tree, 1.0, partition.route(&rows, tree));
        }
        Ok(ClassScores::new(sample, &scores.values, model.n_outputs()))
    }
}

/// The scores that a run left for its validation `rows`.
fn validation_scores<'a>(fitted: &Fitted, rows: &'a Sample<'a>) -> ClassScores<'a> {
    ClassScores::new(rows, &fitted.validation_scores, fitted.ensemble.n_outputs())
}
