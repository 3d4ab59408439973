//! Gradient boosting: each round fits a tree to every output's derivatives and takes a Newton step
//! in each leaf. The boosting tree is the case of squared loss, from zero, without penalties.

mod blend;
mod learner;

pub use blend::{Blend, Portion};

use crate::binning::BinnedData;
use crate::boost::{InitialModel, Settings, Stage, Stagewise};
use crate::error::{Result, ensure};
use crate::loss::Loss;
use crate::model::{Combine, Ensemble, Link, StopReason, Tree};
use crate::model::{Scores, add_values};
use crate::parallel;
use crate::params::{Booster, Params};
use learner::{Buffers, Learner};
use std::sync::Mutex;

/// Threads take an output each while their buffers together hold at most this many rows.
const MOST_BUFFERED_ROWS: usize = 1 << 22;

pub struct GradientBoosting<'a> {
    learner: Learner<'a>,
    base: Vec<f64>,
    prior: Vec<f64>,
    scores: Scores,
    train_loss: f64,
    /// The buffers of a tree that has all threads to itself, and of those that have one each.
    main: Buffers<'a>,
    helpers: Mutex<Vec<Buffers<'a>>>,
}

impl Stagewise for GradientBoosting<'_> {
    fn step(&mut self, round: usize) -> Result<Stage> {
        self.learner.draw_bag(round);
        let trees = if self.learner.settings.shares_trees && self.scores.n_outputs() > 1 {
            vec![self.fit_shared_tree(round)?]
        } else {
            self.for_each_output(|learner, buffers, output, scores| {
                learner.fit_tree(buffers, round, output, scores)
            })?
        };
        if round == 0
            && trees.iter().all(|tree| tree.splits.iter().all(|split| split.gain == 0.0))
            && !self.could_split_later()
        {
            return Ok(Stage::none(if self.is_constant() {
                StopReason::PerfectFit
            } else {
                StopReason::NoWeakLearner
            }));
        }
        self.train_loss = self.learner.loss.evaluate(&self.scores)?;
        Ok(Stage { trees, weight: 1.0, ..Stage::default() })
    }

    fn replay(&mut self, _: usize, stage: Stage) -> Result<Stage> {
        for tree in &stage.trees {
            self.scores.add(
                tree,
                1.0,
                self.main.grower.rows.route(&self.learner.bins.matrix, tree),
            );
        }
        self.train_loss = self.learner.loss.evaluate(&self.scores)?;
        Ok(stage)
    }

    fn train_loss(&self) -> f64 {
        self.train_loss
    }

    fn initial_model(&self) -> InitialModel {
        InitialModel {
            base: self.base.clone(),
            prior: self.prior.clone(),
            combine: Combine::Sum,
            link: self.learner.loss.link(),
        }
    }
}

impl<'a> GradientBoosting<'a> {
    /// Starts from the best constant, or from the base of an `earlier` fit.
    pub fn new(
        params: &Params,
        settings: &'a Settings,
        bins: &'a BinnedData<'a>,
        mut loss: Box<dyn Loss + 'a>,
        earlier: Option<&Ensemble>,
    ) -> Result<Self> {
        let (sample, from_zero) = (bins.sample(), params.booster == Booster::BoostingTreeRegressor);
        let prior = loss.baseline()?;
        let base = match earlier {
            Some(earlier) if earlier.n_outputs() == prior.len() => earlier.base.clone(),
            _ if from_zero => vec![0.0; prior.len()],
            _ => prior.clone(),
        };
        let n_offsets = sample.n_offsets;
        ensure!(
            n_offsets <= 1 || n_offsets == base.len(),
            "offset has {n_offsets} columns, but the model has {} outputs",
            base.len()
        );
        let scores =
            Scores::new(&base, Combine::Sum, sample.n_local_rows(), sample.offset.as_deref());
        let train_loss = loss.evaluate(&scores)?;
        let n_classes = matches!(loss.link(), Link::Softmax(_)).then_some(base.len() as f64);
        let learner = Learner { settings, bins, loss, bag: None, from_zero, n_classes };
        Ok(Self {
            main: learner.buffers(),
            learner,
            base,
            prior,
            scores,
            train_loss,
            helpers: Mutex::default(),
        })
    }

    /// One tree whose leaves hold a step for every output.
    fn fit_shared_tree(&mut self, round: usize) -> Result<Tree> {
        let mut tree = self.learner.grow_on_sketch(&mut self.main, round, &self.scores)?;
        let (leaves, n_leaves) =
            (std::mem::take(&mut self.main.grower.rows.leaves), tree.n_leaves());
        let steps =
            self.for_each_output(|learner, Buffers { gradients, .. }, output, scores| {
                let shift = learner.derive(gradients, output, scores)?;
                Ok(learner.steps(gradients, shift, output, scores, (&leaves, n_leaves)))
            })?;
        tree.values =
            (0..n_leaves).flat_map(|leaf| steps.iter().map(move |steps| steps[leaf])).collect();
        add_values(&mut self.scores.values, &tree, &leaves);
        self.main.grower.rows.leaves = leaves;
        Ok(tree)
    }

    /// An output on each thread beats all threads on each output, for as long as there are some to go round.
    fn for_each_output<R: Send>(
        &mut self,
        work: impl Fn(&Learner<'a>, &mut Buffers<'a>, usize, &mut [f64]) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let (learner, helpers) = (&self.learner, &self.helpers);
        let (n_rows, n_outputs, n_threads) =
            (learner.sample().n_local_rows(), self.scores.n_outputs(), parallel::n_threads());
        let side_by_side = if n_threads > 1
            && learner.sample().allreduce().is_single_worker()
            && n_rows * n_threads <= MOST_BUFFERED_ROWS
        {
            n_outputs - n_outputs % n_threads
        } else {
            0
        };
        let mut outputs = self.scores.outputs_mut().enumerate();
        let mut results =
            parallel::try_map(outputs.by_ref().take(side_by_side), |(output, scores)| {
                parallel::run_serially(|| {
                    let spare = helpers.lock().expect("no thread panics with the lock").pop();
                    let mut buffers = spare.unwrap_or_else(|| learner.buffers());
                    let result = work(learner, &mut buffers, output, scores);
                    helpers.lock().expect("no thread panics with the lock").push(buffers);
                    result
                })
            })?;
        for (output, scores) in outputs {
            results.push(work(learner, &mut self.main, output, scores)?);
        }
        Ok(results)
    }

    fn is_constant(&self) -> bool {
        let sample = self.learner.sample();
        sample.offset.is_none() && !sample.constant_targets().contains(&false)
    }

    /// Whether a round without a gain may owe that to its draws.
    fn could_split_later(&self) -> bool {
        let (settings, n_usable) = (self.learner.settings, self.learner.bins.usable_inputs().len());
        let draws = settings.subsample < 1.0
            || settings.shares_trees
            || settings.tree.constraints.random_thresholds
            || settings.tree.constraints.max_features.is_some_and(|count| count < n_usable);
        draws && n_usable > 0 && !self.is_constant()
    }
}
