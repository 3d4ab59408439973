//! Gradient boosting: each round fits a tree to every output's derivatives and takes a Newton step
//! in each leaf. The boosting tree is the case of squared loss, from zero, without penalties.

use crate::binning::Bins;
use crate::boost::{Outline, Plan, Round, Stage};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::loss::{self, CustomLoss, LeafFit, Loss, Pointwise};
use crate::model::{Combine, Ensemble, Link, StopReason, Tree};
use crate::params::{Booster, LossName, Params};
use crate::predict::{Scores, add_values};
use crate::rng::{Key, Purpose};
use crate::simd::vectorized;
use crate::threads;
use crate::tree::{Gradients, Grower};
use std::sync::Mutex;

/// Where scores are logarithms, no tree moves one further than this, however small the hessians.
const MAX_LOG_STEP: f64 = 3.0;
/// Threads take an output each while their buffers together hold at most this many rows.
const MOST_BUFFERED_ROWS: usize = 1 << 22;

pub struct Gradient<'a> {
    shared: Shared<'a>,
    base: Vec<f64>,
    prior: Vec<f64>,
    scores: Scores,
    train_loss: f64,
    /// The worker that has all threads to itself, and those that have one each.
    main: Worker<'a>,
    helpers: Mutex<Vec<Worker<'a>>>,
}

/// What the trees of a round have in common.
struct Shared<'a> {
    plan: &'a Plan,
    bins: &'a Bins<'a>,
    loss: Box<dyn Loss + 'a>,
    bag: Option<Vec<bool>>,
    /// Whether the scores start at zero, and so may be far from all targets.
    from_zero: bool,
    /// 0 unless each class has an output.
    n_classes: f64,
}

struct Worker<'a> {
    grower: Grower<'a>,
    gradients: Gradients,
}

impl Round for Gradient<'_> {
    fn step(&mut self, round: usize) -> Result<Stage> {
        let (n_rows, n_outputs) = (self.shared.sample().len(), self.scores.n_outputs());
        self.shared.draw_bag(round);
        let (shared, helpers) = (&self.shared, &self.helpers);
        // A tree on each thread beats all threads on each tree, for as long as there are trees to go round.
        let side_by_side =
            if threads::count() > 1 && n_rows * threads::count() <= MOST_BUFFERED_ROWS {
                n_outputs - n_outputs % threads::count()
            } else {
                0
            };
        let mut outputs = self.scores.values.chunks_mut(n_rows).enumerate();
        let mut trees =
            threads::try_map(outputs.by_ref().take(side_by_side), |(output, scores)| {
                threads::alone(|| {
                    let spare = helpers.lock().expect("no thread panics with the lock").pop();
                    let mut worker = spare.unwrap_or_else(|| shared.worker());
                    let tree = shared.fit_tree(&mut worker, round, output, scores);
                    helpers.lock().expect("no thread panics with the lock").push(worker);
                    tree
                })
            })?;
        for (output, scores) in outputs {
            trees.push(shared.fit_tree(&mut self.main, round, output, scores)?);
        }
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
        self.train_loss = self.shared.loss.evaluate(&self.scores)?;
        Ok(Stage { trees, weight: 1.0, ..Stage::default() })
    }

    fn replay(&mut self, _: usize, stage: Stage) -> Result<Stage> {
        for tree in &stage.trees {
            self.scores.add(
                tree,
                1.0,
                self.main.grower.rows.route(&self.shared.bins.columns, tree),
            );
        }
        self.train_loss = self.shared.loss.evaluate(&self.scores)?;
        Ok(stage)
    }

    fn train_loss(&self) -> f64 {
        self.train_loss
    }

    fn outline(&self) -> Outline {
        Outline {
            base: self.base.clone(),
            prior: self.prior.clone(),
            combine: Combine::Sum,
            link: self.shared.loss.link(),
        }
    }
}

impl<'a> Gradient<'a> {
    /// Starts from the best constant, or from the base of an `earlier` fit.
    pub fn new(
        params: &Params,
        plan: &'a Plan,
        bins: &'a Bins<'a>,
        mut loss: Box<dyn Loss + 'a>,
        earlier: Option<&Ensemble>,
    ) -> Result<Self> {
        let (sample, from_zero) =
            (bins.columns.reader.sample, params.booster == Booster::BoostingTreeRegressor);
        let prior = loss.baseline()?;
        let base = match earlier {
            Some(earlier) if earlier.n_outputs() == prior.len() => earlier.base.clone(),
            _ if from_zero => vec![0.0; prior.len()],
            _ => prior.clone(),
        };
        let n_offsets = sample.offset.as_ref().map_or(1, |offset| offset.len() / sample.len());
        ensure!(
            n_offsets == 1 || n_offsets == base.len(),
            "offset has {n_offsets} columns, but the model has {} outputs",
            base.len()
        );
        let scores = Scores::new(&base, Combine::Sum, sample.len(), sample.offset.as_deref());
        let train_loss = loss.evaluate(&scores)?;
        let n_classes =
            if matches!(loss.link(), Link::Softmax(_)) { base.len() as f64 } else { 0.0 };
        let shared = Shared { plan, bins, loss, bag: None, from_zero, n_classes };
        Ok(Self {
            main: shared.worker(),
            shared,
            base,
            prior,
            scores,
            train_loss,
            helpers: Mutex::default(),
        })
    }

    fn is_constant(&self) -> bool {
        let sample = self.shared.sample();
        sample.offset.is_none()
            && sample
                .targets
                .chunks(sample.len())
                .all(|targets| targets.iter().all(|&target| target == targets[0]))
    }

    /// Whether a round without a gain may owe that to its draws.
    fn could_split_later(&self) -> bool {
        let (plan, n_usable) = (self.shared.plan, self.shared.bins.usable_inputs().len());
        let draws = plan.subsample < 1.0
            || plan.limits.constraints.random_thresholds
            || plan.limits.constraints.max_features.is_some_and(|count| count < n_usable);
        draws && n_usable > 0 && !self.is_constant()
    }
}

impl<'a> Shared<'a> {
    fn sample(&self) -> &'a Sample<'a> {
        self.bins.columns.reader.sample
    }

    fn worker(&self) -> Worker<'a> {
        Worker {
            grower: Grower::new(self.bins, &self.plan.limits),
            gradients: Gradients::default(),
        }
    }

    fn draw_bag(&mut self, round: usize) {
        let (key, share, n_rows) = (
            Key::new(self.plan.seed, Purpose::Rows).at(round),
            self.plan.subsample,
            self.sample().len(),
        );
        if share < 1.0 {
            let (bag, shard_rows) =
                (self.bag.get_or_insert_with(|| vec![false; n_rows]), threads::share(n_rows));
            threads::map(bag.chunks_mut(shard_rows).enumerate(), |(shard, bag)| {
                vectorized!(
                    (shard * shard_rows..)
                        .zip(bag)
                        .for_each(|(row, in_bag)| *in_bag = key.at(row).uniform() < share)
                );
            });
            // One row is always in, so that the bag is never empty.
            bag[key.below(n_rows)] = true;
        }
    }

    /// Fits one output's tree and adds it to that output's scores.
    fn fit_tree(
        &self,
        Worker { grower, gradients }: &mut Worker,
        round: usize,
        output: usize,
        scores: &mut [f64],
    ) -> Result<Tree> {
        let (plan, weights, bag) = (self.plan, &self.sample().weights, self.bag.as_deref());
        let fill = |gradients: &mut Gradients, shift: Option<f64>| {
            gradients.fill(
                scores.len(),
                self.loss.has_hessians(),
                weights,
                |rows, gradients, hessians| {
                    self.loss.derive(output, rows.clone(), &scores[rows], gradients, hessians);
                    shift.into_iter().for_each(|shift| {
                        gradients.iter_mut().for_each(|gradient| *gradient -= shift)
                    });
                },
            )
        };
        fill(gradients, None)?;
        let shift = self.from_zero.then(|| gradients.common_part(weights)).flatten();
        if shift.is_some() {
            fill(gradients, shift)?;
        }
        let key = Key::new(plan.seed, Purpose::Features).at(round).at(output);
        let (mut tree, _) = grower.grow(&gradients.job(
            weights,
            bag,
            &plan.limits,
            plan.is_exact,
            plan.penalties,
            key,
        ))?;

        let leaves = &grower.rows.leaves;
        let steps = match self.loss.leaf_fit() {
            Some(fit) => self.refit(fit, output, scores, leaves, tree.n_leaves()),
            None => gradients
                .leaf_sums(weights, bag, leaves, tree.n_leaves())
                .into_iter()
                .map(|sums| plan.penalties.newton_step(sums))
                .collect(),
        };
        let max_step = if matches!(self.loss.link(), Link::Identity | Link::Sorted)
            && self.sample().queries.is_none()
        {
            1e200
        } else {
            MAX_LOG_STEP
        };
        // All classes step at once, each as if the others stood still. Friedman's factor allows for that.
        let rate = plan.learning_rate
            * if self.n_classes > 2.0 { 1.0 - 1.0 / self.n_classes } else { 1.0 };
        tree.values = steps
            .iter()
            .map(|step| (rate * (step - shift.unwrap_or(0.0))).clamp(-max_step, max_step))
            .collect();
        tree.first_output = output as u32;
        plan.limits.constraints.enforce(&self.bins.columns.reader.inputs, &mut tree);
        add_values(scores, &tree, leaves);
        Ok(tree)
    }

    /// Each leaf's best constant for the residuals of its rows in the bag.
    fn refit(
        &self,
        fit: &dyn LeafFit,
        output: usize,
        scores: &[f64],
        leaves: &[u32],
        n_leaves: usize,
    ) -> Vec<f64> {
        let (sample, share) = (self.sample(), threads::share(leaves.len()));
        let targets = sample.target(output);
        let by_shard = threads::map(leaves.chunks(share).enumerate(), |(shard, leaves)| {
            let mut residuals = vec![Vec::new(); n_leaves];
            for (row, &leaf) in (shard * share..)
                .zip(leaves)
                .filter(|(row, _)| self.bag.as_ref().is_none_or(|bag| bag[*row]))
            {
                residuals[leaf as usize]
                    .push((targets[row] - scores[row], sample.weights.get(row)));
            }
            residuals
        });
        threads::map(0..n_leaves, |leaf| {
            fit.fit(
                output,
                &mut by_shard
                    .iter()
                    .map(|residuals| &residuals[leaf][..])
                    .collect::<Vec<_>>()
                    .concat(),
            )
        })
    }
}

/// The loss that the parameters name, or the caller's own, on a sample.
pub fn loss_on<'a>(
    sample: &'a Sample<'a>,
    params: &Params,
    n_classes: usize,
    custom: Option<CustomLoss<'a>>,
) -> Result<Box<dyn Loss + 'a>> {
    let pinball = |quantiles: &[f64], reported| {
        ensure!(
            quantiles.len() == 1 || sample.n_targets() == 1,
            "a list for quantile needs y to have one column"
        );
        ensure!(
            quantiles.len() <= Ensemble::MAX_OUTPUTS,
            "quantile lists {} values; the limit is {}",
            quantiles.len(),
            Ensemble::MAX_OUTPUTS
        );
        Ok(Box::new(loss::Pinball {
            sample,
            quantiles: quantiles.repeat(sample.n_targets()),
            reported,
        }))
    };
    let named: Box<dyn Loss> = match params.loss {
        LossName::LogLoss if n_classes == 2 => Box::new(Pointwise::new(loss::Logistic, sample)?),
        LossName::Exponential if n_classes == 2 => {
            Box::new(Pointwise::new(loss::Exponential, sample)?)
        }
        LossName::LogLoss | LossName::Exponential => {
            ensure!(
                params.loss == LossName::LogLoss || n_classes < 2,
                "loss=\"exponential\" needs two classes, but y has {n_classes}"
            );
            Box::new(loss::Softmax::new(sample, n_classes))
        }
        LossName::AbsoluteError => pinball(&[0.5], 2.0)?,
        LossName::Quantile => pinball(params.quantile.as_slice(), 1.0)?,
        LossName::Huber => Box::new(loss::Huber::new(sample, params.huber_quantile)),
        LossName::Poisson => Box::new(Pointwise::new(loss::Poisson, sample)?),
        LossName::Gamma => Box::new(Pointwise::new(loss::Gamma, sample)?),
        LossName::Tweedie => Box::new(Pointwise::new(loss::Tweedie(params.power), sample)?),
        LossName::LambdaMart => Box::new(loss::LambdaMart::new(sample)?),
        LossName::SquaredError | LossName::Linear | LossName::Square => {
            Box::new(Pointwise::new(loss::Squared, sample)?)
        }
    };
    Ok(match custom {
        Some(function) => Box::new(loss::Custom::new(function, sample, named)),
        None => named,
    })
}
