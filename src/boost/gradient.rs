//! Gradient boosting (Friedman, 2001), with a Newton step in each leaf.
//!
//! A round draws a bag of rows and then, for each output, computes the loss's gradients and
//! hessians, grows a tree on them, sets its leaf values and adds it to the scores. Those four steps
//! are [`TreeFitter::fit_tree`]. The boosting tree is the case of squared loss, starting from
//! zero, without penalties.

mod blend;
mod tree_fitter;

pub use blend::{Blend, BlendShare};

use crate::binning::BinnedData;
use crate::boost::{InitialModel, Settings, Stage, Stagewise};
use crate::error::{Result, ensure};
use crate::loss::Loss;
use crate::memory;
use crate::model::{Combine, Ensemble, Scores, StopReason, Tree, add_values};
use crate::parallel;
use crate::params::{Booster, Params};
use std::sync::Mutex;
use tree_fitter::{TreeFitter, TreeWorkspace};

/// Outputs run side by side only while their workspaces together hold at most this many rows.
const MAX_WORKSPACE_ROWS: usize = 1 << 22;
/// The same limit for the entries of presorted inputs, which then take 256 MiB.
const MAX_WORKSPACE_ENTRIES: usize = 1 << 24;

pub struct GradientBoosting<'a> {
    fitter: TreeFitter<'a>,
    /// The scores that the trees add to.
    base: Vec<f64>,
    /// The best constant scores.
    prior: Vec<f64>,
    scores: Scores,
    train_loss: f64,
    /// For a tree that has all threads to itself.
    workspace: TreeWorkspace<'a>,
    /// For trees that grow side by side, on one thread each.
    spare_workspaces: Mutex<Vec<TreeWorkspace<'a>>>,
}

impl Stagewise for GradientBoosting<'_> {
    fn initial_model(&self) -> InitialModel {
        InitialModel {
            base: self.base.clone(),
            prior: self.prior.clone(),
            combine: Combine::Sum,
            link: self.fitter.loss.link(),
        }
    }

    fn step(&mut self, round: usize) -> Result<Stage> {
        self.fitter.draw_bag(round);
        let trees = if self.fitter.settings.multi_output_trees && self.scores.n_outputs() > 1 {
            vec![self.fit_multi_output_tree(round)?]
        } else {
            self.map_outputs(|fitter, workspace, output, scores| {
                fitter.fit_tree(workspace, round, output, scores)
            })?
        };
        if round == 0
            && let Some(reason) = self.reason_not_to_start(&trees)
        {
            return Ok(Stage::none(reason));
        }
        self.end_round()?;
        Ok(Stage { trees, weight: 1.0, ..Stage::default() })
    }

    fn take_training_scores(&mut self) -> Option<Vec<f64>> {
        Some(std::mem::take(&mut self.scores.values))
    }

    fn replay(&mut self, _: usize, stage: Stage) -> Result<Stage> {
        for tree in &stage.trees {
            let leaves = self.workspace.grower.rows.route(&self.fitter.bins.matrix, tree);
            self.scores.add(tree, 1.0, leaves);
        }
        self.end_round()?;
        Ok(stage)
    }

    fn train_loss(&self) -> f64 {
        self.train_loss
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
        let sample = bins.sample();
        let starts_from_zero = params.booster == Booster::BoostingTreeRegressor;
        let prior = loss.baseline()?;
        let base = match earlier {
            Some(earlier) if earlier.n_outputs() == prior.len() => earlier.base.clone(),
            _ if starts_from_zero => vec![0.0; prior.len()],
            _ => prior.clone(),
        };
        let n_outputs = base.len();
        let n_offsets = sample.n_offsets;
        ensure!(
            n_offsets <= 1 || n_offsets == n_outputs,
            "offset has {n_offsets} columns, but the model has {n_outputs} outputs"
        );
        let scores =
            Scores::new(&base, Combine::Sum, sample.n_local_rows(), sample.offset.as_deref());
        let train_loss = loss.evaluate(&scores)?;
        let fitter = TreeFitter::new(settings, bins, loss, &scores, starts_from_zero);
        Ok(Self {
            workspace: fitter.new_workspace(),
            spare_workspaces: Mutex::default(),
            fitter,
            base,
            prior,
            scores,
            train_loss,
        })
    }

    /// Evaluates the loss, which also prepares it for the next round's derivatives.
    fn end_round(&mut self) -> Result<()> {
        let loss_before = self.train_loss;
        self.train_loss = self.fitter.loss.evaluate(&self.scores)?;
        self.fitter.plan_next_subsample(loss_before, self.train_loss);
        Ok(())
    }

    /// Fits one tree whose leaves hold a value for every output, and adds it to the scores.
    fn fit_multi_output_tree(&mut self, round: usize) -> Result<Tree> {
        let mut tree = self.fitter.grow_on_projection(&mut self.workspace, round, &self.scores)?;
        let n_leaves = tree.n_leaves();
        // The leaves are taken out for a while, since the outputs need the workspace.
        let leaves = std::mem::take(&mut self.workspace.grower.rows.leaves);
        let by_output = self.map_outputs(|fitter, workspace, output, scores| {
            let derivatives = &mut workspace.derivatives;
            let shift = fitter.compute_derivatives(derivatives, output, scores)?;
            Ok(fitter.leaf_values(derivatives, shift, output, scores, &leaves, n_leaves))
        })?;
        let of_leaf = |leaf: usize| by_output.iter().map(move |values| values[leaf]);
        tree.values = memory::with_capacity(n_leaves * by_output.len());
        tree.values.extend((0..n_leaves).flat_map(of_leaf));
        add_values(&mut self.scores.values, &tree, &leaves);
        self.workspace.grower.rows.leaves = leaves;
        Ok(tree)
    }

    /// Calls `work` with each output and its scores, and gives the results in order.
    fn map_outputs<R: Send>(
        &mut self,
        work: impl Fn(&TreeFitter<'a>, &mut TreeWorkspace<'a>, usize, &mut [f64]) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let n_at_once = self.n_outputs_side_by_side();
        let n_threads_each = parallel::n_threads().div_ceil(n_at_once);
        // An output that would be the only one at work gets all the threads instead.
        let n_outputs = self.scores.n_outputs();
        let n_side_by_side =
            if n_at_once == 1 { 0 } else { n_outputs - usize::from(n_outputs % n_at_once == 1) };
        let fitter = &self.fitter;
        let spares = || self.spare_workspaces.lock().expect("no thread panics with the lock");
        let on_own_threads = |(output, scores)| {
            let spare = spares().pop();
            parallel::with_n_threads(n_threads_each, || {
                let mut workspace = spare.unwrap_or_else(|| fitter.new_workspace());
                let result = work(fitter, &mut workspace, output, scores);
                spares().push(workspace);
                result
            })
        };
        let mut outputs = self.scores.outputs_mut().enumerate();
        let mut results = parallel::with_n_threads(n_at_once, || {
            parallel::try_map(outputs.by_ref().take(n_side_by_side), on_own_threads)
        })?;
        for (output, scores) in outputs {
            results.push(work(fitter, &mut self.workspace, output, scores)?);
        }
        Ok(results)
    }

    /// How many outputs are worked on at once, each with its share of the threads. That is faster
    /// than all threads on one output after another.
    fn n_outputs_side_by_side(&self) -> usize {
        let n_outputs = self.scores.n_outputs();
        // The outputs are spread evenly over as few turns as the threads allow.
        let n_at_once = n_outputs.div_ceil(n_outputs.div_ceil(parallel::n_threads()));
        if self.can_run_side_by_side(n_at_once) { n_at_once } else { 1 }
    }

    /// Whether this many trees like this booster's can grow at once.
    fn can_run_side_by_side(&self, n_at_once: usize) -> bool {
        let sample = self.fitter.sample();
        let bins = self.fitter.bins;
        let n_entries: usize = bins.presorted.iter().map(|group| group.entries.len()).sum();
        let has_memory = sample.n_local_rows() * n_at_once <= MAX_WORKSPACE_ROWS
            && n_entries * n_at_once <= MAX_WORKSPACE_ENTRIES
            && n_at_once <= self.fitter.settings.tree.max_side_by_side(bins);
        // The workers of a cluster must all-reduce in the same order, and so on one thread.
        has_memory && sample.allreduce().is_single_worker()
    }

    /// Why the model is to have no trees, if the first round's gained nothing and no later one can.
    fn reason_not_to_start(&self, first_trees: &[Tree]) -> Option<StopReason> {
        let mut splits = first_trees.iter().flat_map(|tree| &tree.splits);
        if splits.any(|split| split.gain != 0.0) {
            None
        } else if self.has_constant_targets() {
            Some(StopReason::PerfectFit)
        } else if self.has_random_trees() {
            None
        } else {
            Some(StopReason::NoWeakLearner)
        }
    }

    fn has_constant_targets(&self) -> bool {
        let sample = self.fitter.sample();
        sample.offset.is_none() && !sample.constant_targets().contains(&false)
    }

    /// Whether trees depend on random draws, so that one may gain where another did not.
    fn has_random_trees(&self) -> bool {
        let settings = self.fitter.settings;
        let constraints = &settings.tree.constraints;
        let n_usable = self.fitter.bins.usable_inputs().len();
        let has_draws = settings.subsample < 1.0
            || settings.multi_output_trees
            || constraints.random_thresholds
            || constraints.max_features_per_tree.is_some()
            || constraints.max_features.is_some_and(|count| count < n_usable);
        has_draws && n_usable > 0
    }
}
