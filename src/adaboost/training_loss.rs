//! The ensemble's loss on its training rows. It is reported, and no learner depends on it.

use super::error_rate::ErrorRate;
use super::samme::as_outputs;
use crate::data::Sample;
use crate::model::{Combine, Scores};
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::square;
use crate::numeric::rng::{Purpose, RngKey};
use std::borrow::Cow;

/// A running median keeps every prediction of a row, so regression watches at most this many.
const MAX_WATCHED_ROWS: usize = 4096;

pub enum TrainingLoss<'a> {
    /// The error rate of a classifier's summed scores.
    ErrorRate(ErrorRate<'a>),
    /// The mean squared error of a regressor's weighted medians, on the `watched` rows.
    SquaredError { sample: &'a Sample<'a>, watched: Vec<usize>, medians: Scores },
}

impl<'a> TrainingLoss<'a> {
    pub fn error_rate(sample: &'a Sample<'a>, n_classes: usize) -> Self {
        Self::ErrorRate(ErrorRate::new(sample, as_outputs(vec![0.0; n_classes]).len()))
    }

    pub fn squared_error(sample: &'a Sample<'a>, seed: u64) -> Self {
        // One row is drawn from each `stride` consecutive rows of the whole sample.
        let stride = sample.n_global_rows().div_ceil(MAX_WATCHED_ROWS);
        let key = RngKey::new(seed, Purpose::Holdout);
        let watched: Vec<usize> = (0..sample.n_global_rows() / stride)
            .map(|at| at * stride + key.at(at).below(stride))
            .filter_map(|rank| sample.ranks.row(rank))
            .collect();
        let medians = Scores::new(&[0.0], Combine::Median, watched.len(), None);
        Self::SquaredError { sample, watched, medians }
    }

    /// Adds a learner to the ensemble, given its leaf values, its weight and each row's leaf.
    pub fn add(&mut self, leaf_values: &[f64], estimator_weight: f64, leaves: &[u32]) {
        match self {
            Self::ErrorRate(rate) => rate.add(leaf_values, leaves),
            Self::SquaredError { watched, medians, .. } => {
                let mut reached: Vec<u32> = watched.iter().map(|&row| leaves[row]).collect();
                let mut values = Cow::from(leaf_values);
                if leaf_values.len() > watched.len() {
                    // The medians keep every leaf that they get, so each row gets one of its own.
                    values = reached.iter().map(|&leaf| leaf_values[leaf as usize]).collect();
                    reached = (0..watched.len() as u32).collect();
                }
                medians.add_leaves(&values, estimator_weight, &reached);
            }
        }
    }

    /// A classifier's scores, one output after another. A regressor has none for most rows.
    pub fn take_scores(&mut self) -> Option<Vec<f64>> {
        match self {
            Self::ErrorRate(rate) => Some(std::mem::take(&mut rate.scores)),
            Self::SquaredError { .. } => None,
        }
    }

    pub fn value(&self) -> f64 {
        match self {
            Self::ErrorRate(rate) => rate.value,
            Self::SquaredError { sample, watched, medians } => {
                mean_squared_error(sample, watched, &medians.values)
            }
        }
    }
}

fn mean_squared_error(sample: &Sample, rows: &[usize], predictions: &[f64]) -> f64 {
    let weights: Vec<f64> = rows.iter().map(|&row| sample.weights.get(row)).collect();
    let errors: Vec<f64> = (0..rows.len())
        .map(|at| weights[at] * square(predictions[at] - sample.targets[rows[at]]))
        .collect();
    let total = |terms: &[f64]| sample.allreduce().sum(ExactSum::of(terms)).value();
    total(&errors) / total(&weights)
}
