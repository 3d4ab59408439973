//! Chooses the rows on which AdaBoost's probabilities are calibrated.
//!
//! Scores on training rows are too sure, so calibration needs other rows. Without validation rows,
//! a second model is fitted with some rows held out, and its calibration is carried over.

use super::folds::{Fold, Holdout};
use super::run::Fitted;
use super::{FitOptions, Trainer};
use crate::adaboost::Calibrator;
use crate::binning::{BinnedData, InputReader};
use crate::data::Sample;
use crate::error::Result;
use crate::model::{Ensemble, Link, Scores};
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

impl Trainer<'_> {
    /// The link that turns a fitted AdaBoost classifier's scores into calibrated probabilities.
    pub(super) fn calibrate(
        &self,
        main: &Fitted,
        all: &Sample,
        validation: Option<&Sample>,
    ) -> Result<Link> {
        let temperature = match validation {
            Some(rows) => Calibrator::new(rows).fit(&main.validation_scores).0,
            None => match self.temperature_of_second_model(&main.ensemble, all)? {
                Some(temperature) => temperature,
                None => Calibrator::new(all).fit(&self.scores(&main.ensemble, all)?).0,
            },
        };
        let is_binary = self.classes.len() == 2;
        Ok(if is_binary { Link::Logistic(temperature) } else { Link::Softmax(temperature) })
    }

    /// `None` if no rows can be held out, or the second model gets no tree.
    fn temperature_of_second_model(&self, main: &Ensemble, all: &Sample) -> Result<Option<f64>> {
        let Some(Fold { train, held_out }) = self.calibration_fold(all) else { return Ok(None) };
        let params = Params { scoring: Scoring::Loss, ..self.params.clone() };
        let trainer = Trainer { options: FitOptions::default(), ..self.with_params(&params) };
        let rules = trainer.stop_rules(all, main.n_rounds());
        let second = trainer.bin_and_run(&train, Some(&held_out), None, rules)?;
        if second.ensemble.n_rounds() == 0 {
            return Ok(None);
        }
        // A model's scores grow with the sum of its estimator weights.
        let total_weight = |ensemble: &Ensemble| ensemble.round_weights.iter().sum::<f64>();
        let temperature = Calibrator::new(&held_out).fit(&second.validation_scores).0;
        Ok(Some(temperature * total_weight(&second.ensemble) / total_weight(main)))
    }

    fn calibration_fold<'b>(&self, all: &Sample<'b>) -> Option<Fold<'b>> {
        let n_rows = all.n_global_rows();
        if n_rows < MIN_ROWS_TO_HOLD_OUT {
            return None;
        }
        let n_wanted = MIN_SAMPLED_ROWS.max(n_rows / ROWS_PER_SAMPLED_ROW);
        let unwanted_share = 1.0 - n_wanted as f64 / n_rows as f64;
        let sampled = (n_rows > n_wanted)
            .then(|| self.hold_out(all, unwanted_share, Holdout::Subsample, 0))
            .flatten();
        let sample = sampled.as_ref().map_or(all, |fold| &fold.train);
        self.hold_out(sample, HELD_OUT_SHARE, Holdout::Calibration, 0)
    }

    /// A model's raw scores for some rows, one output after another.
    fn scores(&self, model: &Ensemble, sample: &Sample) -> Result<Vec<f64>> {
        let reader = InputReader::new(sample, &model.schema, &model.inputs, self.interrupt)?;
        let rows = BinnedData::unbinned(reader)?.matrix;
        let mut partition = RowPartition::new(rows.n_rows());
        let mut scores = Scores::new(&model.base, model.combine, rows.n_rows(), None);
        for tree in &model.trees {
            scores.add(tree, 1.0, partition.route(&rows, tree));
        }
        Ok(scores.values)
    }
}
