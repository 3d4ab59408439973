//! Weak learners that the caller supplies. They see rows by number, so X can be anything.

use super::combiner::CombineRule;
use super::subsample::Subsampler;
use super::weak_learner::{Attempt, Predictions, WeakFit, WeakLearner};
use super::weights::{FixedPointWeights, FloatWeights, RowWeights};
use crate::boost::{AddStage, FittedLearner, Stage};
use crate::data::{RowSource, Sample};
use crate::error::{Error, Result};
use crate::memory;
use crate::model::StopReason;
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel::uninterrupted;
use crate::params::Params;
use std::borrow::Cow;

/// Seeds stay below this, which every library's generator accepts.
const N_SEEDS: usize = i32::MAX as usize;

/// A weak learner of the caller's own, for [`fit_custom`](crate::fit_custom).
///
/// It holds the features itself, and is told the numbers of the rows to use. `None` means all rows.
/// It is called on the thread that started the fit.
pub trait CustomLearner: Sync {
    /// Whether `fit` can weigh rows. If not, it gets a weighted resample, as it always does in
    /// AdaBoost.R2.
    fn takes_weights(&self) -> bool;

    /// Fits a new learner to some training rows, which ascend and may repeat. Any `weights` have
    /// an item for each of those rows, and sum to 1.
    fn fit(
        &self,
        rows: Option<&[u32]>,
        weights: Option<&[f64]>,
        seed: u32,
    ) -> Result<FittedLearner>;

    /// Predicts some rows. Each gets the position of its class under SAMME, a probability for each
    /// class under SAMME.R, and a number under AdaBoost.R2.
    fn predict(
        &self,
        fitted: &FittedLearner,
        source: RowSource,
        rows: Option<&[u32]>,
    ) -> Result<Vec<f64>>;

    /// Whether the fit may go on although a call for calibration's own learners gave this error.
    /// Those see fewer rows, and the training rows can calibrate in their place.
    fn forgives(&self, _error: &Error) -> bool {
        false
    }
}

/// The draws of rows in one attempt. Each has its own random numbers.
#[derive(Clone, Copy)]
enum Draw {
    Subsample,
    Resample,
}

/// Makes a [`CustomLearner`] the weak learner of one sample.
pub struct CustomLearners<'a> {
    learner: &'a dyn CustomLearner,
    /// The learners of the rounds that are replayed.
    earlier: &'a [FittedLearner],
    params: &'a Params,
    sample: &'a Sample<'a>,
    rule: CombineRule,
}

impl<'a> CustomLearners<'a> {
    pub fn new(
        learner: &'a dyn CustomLearner,
        earlier: &'a [FittedLearner],
        params: &'a Params,
        sample: &'a Sample<'a>,
        n_classes: usize,
    ) -> Self {
        let rule = CombineRule::new(params, n_classes);
        Self { learner, earlier, params, sample, rule }
    }

    /// Adds each round's learner to the scores of validation rows.
    pub fn scorer(&self, rows: &'a Sample<'a>) -> AddStage<'a> {
        let Self { learner, rule, .. } = *self;
        Box::new(move |stage, scores| {
            let fitted = stage.learner.as_ref().expect("each of these stages has a learner");
            let predicted =
                uninterrupted(|| learner.predict(fitted, rows.source, rows.rows.as_deref()))?;
            rule.add(scores, predicted, stage.weight)
        })
    }

    /// Fits a learner to some of the sample's rows, or to all.
    fn fit_rows(
        &self,
        attempt: Attempt,
        rows: Option<&[u32]>,
        weights: Option<&[f64]>,
    ) -> Result<FittedLearner> {
        let table_rows: Option<Cow<[u32]>> = match (rows, self.sample.rows.as_deref()) {
            (Some(rows), Some(in_table)) => {
                Some(memory::collect(rows.iter().map(|&row| in_table[row as usize])).into())
            }
            (rows, in_table) => rows.or(in_table).map(Cow::from),
        };
        let seed = attempt.key(self.params.random_state, Purpose::Features).below(N_SEEDS);
        uninterrupted(|| self.learner.fit(table_rows.as_deref(), weights, seed as u32))
    }

    fn predict(&self, fitted: &FittedLearner) -> Result<Predictions<'static>> {
        let rows = self.sample.rows.as_deref();
        let predicted = uninterrupted(|| self.learner.predict(fitted, RowSource::Training, rows))?;
        self.rule.read(predicted, self.sample.n_local_rows())
    }

    fn key(&self, attempt: Attempt, draw: Draw) -> RngKey {
        attempt.key(self.params.random_state, Purpose::Rows).at(draw as usize)
    }

    /// Gives a stage of an earlier fit its learner.
    fn restore(&self, round: usize, stage: &mut Stage) -> &FittedLearner {
        stage.learner = Some(self.earlier[round].clone());
        &self.earlier[round]
    }
}

/// Custom classifiers, which may see a subsample.
pub struct CustomClassifiers<'a> {
    learners: CustomLearners<'a>,
    subsampler: Option<Subsampler>,
}

impl<'a> CustomClassifiers<'a> {
    pub fn new(learners: CustomLearners<'a>, n_classes: usize) -> Self {
        let subsampler = Subsampler::new(learners.params, learners.sample, n_classes);
        Self { learners, subsampler }
    }

    fn fit_learner(&self, attempt: Attempt, weights: &FixedPointWeights) -> Result<FittedLearner> {
        let class_of = |row: u32| usize::from(weights.classes()[row as usize]);
        let mut shares = weights.shares();
        let mut rows = None;
        if let Some(subsampler) = &self.subsampler {
            let mut drawn = subsampler.draw(self.learners.key(attempt, Draw::Subsample));
            drawn.sort_unstable();
            let weight =
                |&row: &u32| shares[row as usize] * subsampler.class_factors[class_of(row)];
            let total: f64 = drawn.iter().map(weight).sum();
            shares = memory::collect(drawn.iter().map(|row| weight(row) / total));
            rows = Some(drawn);
        }
        if self.learners.learner.takes_weights() {
            return self.learners.fit_rows(attempt, rows.as_deref(), Some(&shares));
        }

        let rows = rows.unwrap_or_else(|| memory::collect(0..shares.len() as u32));
        let key = self.learners.key(attempt, Draw::Resample);
        let mut resampled = resample(&shares, rows.len(), key);
        resampled.iter_mut().for_each(|row| *row = rows[*row as usize]);
        // Many classifiers refuse a single class, so each class that was missed gets a row.
        let mut is_present = vec![false; weights.n_classes()];
        resampled.iter().for_each(|&row| is_present[class_of(row)] = true);
        for row in rows {
            if !std::mem::replace(&mut is_present[class_of(row)], true) {
                resampled.push(row);
            }
        }
        resampled.sort_unstable();
        self.learners.fit_rows(attempt, Some(&resampled), None)
    }
}

impl WeakLearner<FixedPointWeights<'_>> for CustomClassifiers<'_> {
    fn fit(&mut self, attempt: Attempt, weights: &mut FixedPointWeights) -> Result<WeakFit<'_>> {
        if weights.n_classes() == 1 {
            return Ok(WeakFit::NothingToLearn(StopReason::PerfectFit));
        }
        let fitted = self.fit_learner(attempt, weights)?;
        let predictions = self.learners.predict(&fitted)?.weighed_by(weights);
        Ok(WeakFit::of_learner(fitted, predictions))
    }

    fn recall(
        &mut self,
        round: usize,
        stage: &mut Stage,
        weights: &FixedPointWeights,
    ) -> Result<Predictions<'_>> {
        Ok(self.learners.predict(self.learners.restore(round, stage))?.weighed_by(weights))
    }
}

impl WeakLearner<FloatWeights<'_>> for CustomLearners<'_> {
    fn fit(&mut self, attempt: Attempt, weights: &mut FloatWeights) -> Result<WeakFit<'_>> {
        let n_draws = (self.params.row_share() * self.sample.n_local_rows() as f64).ceil();
        let rows = resample(&weights.shares(), n_draws as usize, self.key(attempt, Draw::Resample));
        let fitted = self.fit_rows(attempt, Some(&rows), None)?;
        let predictions = self.predict(&fitted)?;
        Ok(WeakFit::of_learner(fitted, predictions))
    }

    fn recall(
        &mut self,
        round: usize,
        stage: &mut Stage,
        _: &FloatWeights,
    ) -> Result<Predictions<'_>> {
        self.predict(self.restore(round, stage))
    }
}

/// Draws positions with replacement, each with its share as the probability, and sorts them.
///
/// Trees draw a Poisson count for each row instead, which workers can do apart. An exact number of
/// rows matters here, because a learner may need a least number.
fn resample(shares: &[f64], n_draws: usize, key: RngKey) -> Vec<u32> {
    let mut draws: Vec<f64> = memory::collect((0..n_draws).map(|draw| key.at(draw).uniform()));
    draws.sort_unstable_by(f64::total_cmp);
    let mut position = 0;
    let mut cumulative = shares[0];
    let position_of = |draw: f64| {
        while cumulative <= draw && position + 1 < shares.len() {
            position += 1;
            cumulative += shares[position];
        }
        position as u32
    };
    memory::collect(draws.into_iter().map(position_of))
}
