//! AdaBoost.R2 (Drucker, 1997): trees on weighted draws of the rows, combined by a weighted median.

use crate::binning::BinnedData;
use crate::boost::Derivatives;
use crate::boost::{InitialModel, Settings, Stage, Stagewise};
use crate::data::{Sample, Weights};
use crate::error::Result;
use crate::model::Scores;
use crate::model::{Combine, Link, StopReason, Tree};
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::math::{at_least, exp, ln};
use crate::numeric::rng::{Purpose, RngKey};
use crate::numeric::simd::vectorized;
use crate::parallel;
use crate::params::{LossName, OnChance, Params};
use crate::tree::TreeGrower;

/// A running median costs a list for each row, so the training loss watches at most this many.
const WATCHED_ROWS: usize = 4096;

pub struct Regressor<'a> {
    params: &'a Params,
    settings: &'a Settings,
    sample: &'a Sample<'a>,
    grower: TreeGrower<'a>,
    gradients: Derivatives,
    mean: f64,
    /// Errors up to this size are rounding.
    negligible: f64,
    /// Each row's share of the weight, and its loss under the latest tree.
    weights: Vec<f64>,
    losses: Vec<f64>,
    watched: Vec<usize>,
    medians: Scores,
    total_say: f64,
}

impl Stagewise for Regressor<'_> {
    fn step(&mut self, round: usize) -> Result<Stage> {
        let mut tree = self.grow(round, true)?;
        if round == 0 && tree.splits.is_empty() {
            // A draw from very few rows can miss every difference.
            tree = self.grow(round, false)?;
            if tree.splits.is_empty() {
                return Ok(Stage::none(if self.gradients.are_zero() {
                    StopReason::PerfectFit
                } else {
                    StopReason::NoWeakLearner
                }));
            }
        }
        let mut error = self.measure(&tree);
        let restarted = error >= 0.5 && self.params.on_chance == OnChance::Restart;
        if restarted {
            self.reset(Some(round));
            tree = self.grow(round, true)?;
            error = self.measure(&tree);
        }
        let say = match error {
            0.0 => self.total_say + 1.0,
            ..0.5 => self.settings.learning_rate * ln((1.0 - error) / error),
            // A lone first tree still predicts better than the mean.
            _ if round == 0 => 1.0,
            _ => return Ok(Stage::none(StopReason::NoWeakLearner)),
        };
        Ok(self.take_in(
            Stage { trees: vec![tree], weight: say, restarted, ..Stage::default() },
            error,
        ))
    }

    fn replay(&mut self, round: usize, stage: Stage) -> Result<Stage> {
        if stage.restarted {
            self.reset(Some(round));
        }
        self.grower.rows.route(&self.grower.bins.matrix, &stage.trees[0]);
        let error = self.measure(&stage.trees[0]);
        Ok(self.take_in(stage, error))
    }

    fn train_loss(&self) -> f64 {
        let rows = self
            .watched
            .iter()
            .map(|&row| (self.sample.targets[row], self.sample.weights.get(row)));
        let (errors, weights): (Vec<f64>, Vec<f64>) = rows
            .zip(&self.medians.values)
            .map(|((target, weight), median)| (weight * (median - target).powi(2), weight))
            .unzip();
        self.total([ExactSum::of(&errors)]) / self.total([ExactSum::of(&weights)])
    }

    fn initial_model(&self) -> InitialModel {
        InitialModel {
            base: vec![0.0],
            prior: vec![self.mean],
            combine: Combine::Median,
            link: Link::Identity,
        }
    }
}

impl<'a> Regressor<'a> {
    pub fn new(params: &'a Params, settings: &'a Settings, bins: &'a BinnedData<'a>) -> Self {
        let (sample, n_rows) = (bins.sample(), bins.sample().n_local_rows());
        let stride = sample.n_global_rows().div_ceil(WATCHED_ROWS);
        let watched: Vec<usize> = (0..sample.n_global_rows() / stride)
            .map(|at| {
                at * stride + RngKey::new(settings.seed, Purpose::Holdout).at(at).below(stride)
            })
            .filter_map(|rank| sample.ranks.row(rank))
            .collect();
        let mut regressor = Self {
            params,
            settings,
            sample,
            grower: TreeGrower::new(bins, &settings.tree),
            gradients: Derivatives::default(),
            mean: sample.weights.mean(&sample.targets),
            negligible: 8.0
                * f64::EPSILON
                * sample
                    .allreduce()
                    .max(sample.targets.iter().fold(0.0, |top, target| target.abs().max(top))),
            weights: vec![0.0; n_rows],
            losses: vec![0.0; n_rows],
            medians: Scores::new(&[0.0], Combine::Median, watched.len(), None),
            watched,
            total_say: 0.0,
        };
        regressor.reset(None);
        regressor
    }

    /// Goes back to the sample's weights, or for a restart before some round to a bootstrap of them.
    fn reset(&mut self, restart: Option<usize>) {
        let key = restart.map(|round| RngKey::new(self.settings.seed, Purpose::Restart).at(round));
        for (row, weight) in self.weights.iter_mut().enumerate() {
            *weight = self.sample.weights.get(row)
                * key
                    .map_or(1.0, |key| key.at(self.sample.ranks.rank(row)).poisson(1.0).max(1e-50));
        }
        self.normalize();
    }

    fn in_shards<R: Send>(
        &mut self,
        work: impl Fn(usize, &mut [f64], &mut [f64]) -> R + Sync + Send,
    ) -> Vec<R> {
        let share = parallel::row_block_len(self.weights.len());
        let shards = self.weights.chunks_mut(share).zip(self.losses.chunks_mut(share)).enumerate();
        parallel::map(shards, |(shard, (weights, losses))| work(shard * share, weights, losses))
    }

    /// The sum over all workers.
    fn total(&self, sums: impl IntoIterator<Item = ExactSum>) -> f64 {
        self.sample.allreduce().sum(sums.into_iter().sum::<ExactSum>()).value()
    }

    /// Makes the weights sum to 1, and gives what they summed to.
    fn normalize(&mut self) -> f64 {
        let sums = self.in_shards(|_, weights, _| ExactSum::of(weights));
        let total = self.total(sums);
        self.in_shards(|_, weights, _| {
            weights.iter_mut().for_each(|weight| *weight = at_least(*weight / total, 1e-150))
        });
        total
    }

    /// Fits a least-squares tree to the rows, each drawn about `n * weight` times or else once.
    fn grow(&mut self, round: usize, draw: bool) -> Result<Tree> {
        let (key, sample) = (RngKey::new(self.settings.seed, Purpose::Rows).at(round), self.sample);
        let draw_shard = |first: usize, weights: &mut [f64], _: &mut [f64]| {
            (first..)
                .zip(weights)
                .map(|(row, weight)| {
                    key.at(sample.ranks.rank(row)).poisson(*weight * sample.n_global_rows() as f64)
                })
                .collect::<Vec<_>>()
        };
        let counts = draw
            .then(|| self.in_shards(draw_shard).concat())
            .filter(|counts| sample.allreduce().any(counts.iter().any(|&count| count > 0.0)));
        let bag: Option<Vec<bool>> =
            counts.as_ref().map(|counts| counts.iter().map(|&count| count > 0.0).collect());
        let drawn = counts.map(|counts| {
            Weights::new(Some(counts.into()), sample.n_local_rows(), sample.allreduce())
        });
        let (weights, bag, targets) = (
            drawn.as_ref().unwrap_or(&self.sample.weights),
            bag.as_deref(),
            &self.sample.targets[..],
        );

        self.gradients.fill(weights, false, |rows, gradients, _| {
            gradients
                .iter_mut()
                .zip(&targets[rows])
                .for_each(|(gradient, target)| *gradient = self.mean - target);
        })?;
        let key = RngKey::new(self.settings.seed, Purpose::Features).at(round);
        let mut job = self.gradients.job(
            weights,
            bag,
            &self.settings.tree,
            self.settings.is_exact,
            self.settings.penalties,
            key,
        );
        job.gain_unit /= weights.total;
        let (mut tree, _) = self.grower.grow(&job)?;
        let sums =
            self.gradients.leaf_sums(weights, bag, &self.grower.rows.leaves, tree.n_leaves());
        tree.values = sums
            .iter()
            .map(|[gradient, weight]| self.mean - gradient / weight.max(f64::MIN_POSITIVE))
            .collect();
        Ok(tree)
    }

    /// Gives each row a loss between 0 and 1, relative to the largest error, and gives their weighted mean.
    fn measure(&mut self, tree: &Tree) -> f64 {
        let (leaves, targets, shape) = (
            std::mem::take(&mut self.grower.rows.leaves),
            &self.sample.targets[..],
            self.params.loss,
        );
        let largest = self.in_shards(|first, _, errors| {
            let rows = errors.iter_mut().zip(leaves[first..].iter().zip(&targets[first..]));
            rows.for_each(|(error, (&leaf, target))| {
                *error = (tree.values[leaf as usize] - target).abs()
            });
            errors.iter().copied().fold(0.0, at_least)
        });
        self.grower.rows.leaves = leaves;
        let largest = self.sample.allreduce().max(largest.into_iter().fold(0.0, f64::max));
        let scale = if largest > self.negligible { 1.0 / largest } else { 0.0 };
        let sums = self.in_shards(|_, weights, losses| {
            vectorized!(for loss in losses.iter_mut() {
                let relative = *loss * scale;
                *loss = match shape {
                    LossName::Square => relative * relative,
                    LossName::Exponential => 1.0 - exp(-relative),
                    _ => relative,
                };
            });
            ExactSum::of(
                &weights
                    .iter()
                    .zip(losses)
                    .map(|(weight, loss)| weight * *loss)
                    .collect::<Vec<_>>(),
            )
        });
        self.total(sums)
    }

    /// Lightens each row by how well the tree predicted it.
    fn take_in(&mut self, mut stage: Stage, error: f64) -> Stage {
        let say = stage.weight;
        self.in_shards(|_, weights, losses| {
            vectorized!(weights.iter_mut().zip(losses).for_each(
                #[inline(always)]
                |(weight, loss)| *weight *= exp((say * (*loss - 1.0)).max(-250.0))
            ))
        });
        stage.metrics = vec![("error", error), ("alpha", say), ("normalizer", self.normalize())];
        stage.end = (error == 0.0)
            .then_some(StopReason::PerfectFit)
            .or((error >= 0.5).then_some(StopReason::NoWeakLearner));
        let leaves: Vec<u32> =
            self.watched.iter().map(|&row| self.grower.rows.leaves[row]).collect();
        self.medians.add(&stage.trees[0], say, &leaves);
        self.total_say += say;
        stage
    }

    /// Each row's share of the weight.
    pub fn row_weights(&self) -> Vec<f64> {
        self.weights.clone()
    }
}
