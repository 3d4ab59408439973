//! The weak learner: what AdaBoost asks of one, and the decision trees that it uses.
//!
//! This is the only part of AdaBoost that knows bins, histograms and splits.

use super::weights::{FixedPointWeights, FloatWeights};
use crate::binning::BinnedData;
use crate::boost::{Derivatives, Settings};
use crate::data::{Sample, Weights};
use crate::error::Result;
use crate::model::{StopReason, Tree};
use crate::numeric::math::argmax;
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel;
use crate::params::Impurity;
use crate::tree::{Criterion, GrowTask, Histogram, NodeSums, RowStats, StatsLayout, TreeGrower};
use std::f64::consts::LOG2_E;

/// Something that can be fitted to rows with weights of the type `W`.
pub trait WeakLearner<W> {
    /// Fits a new estimator, and predicts the training rows with it.
    fn fit(&mut self, round: usize, weights: &mut W) -> Result<WeakFit<'_>>;

    /// Predicts the training rows with an estimator of an earlier fit.
    fn predict(&mut self, tree: &Tree, weights: &W) -> Predictions<'_>;
}

pub enum WeakFit<'a> {
    /// The estimator, whose leaf values AdaBoost has yet to set, and its predictions.
    Fitted(Tree, Predictions<'a>),
    NothingToLearn(StopReason),
}

/// An estimator's predictions for the training rows.
///
/// A leaf is any group of rows with one prediction. An estimator that is not a tree can have a
/// leaf for each class that it predicts, or one for each row.
pub struct Predictions<'a> {
    /// Each row's leaf.
    pub leaves: &'a [u32],
    /// Each leaf's prediction: a target, or the number of a class.
    pub values: Vec<f64>,
    /// For each leaf, the weight of each class among all workers' rows. Empty in regression.
    pub class_weights: Vec<NodeSums>,
}

impl<'a> Predictions<'a> {
    /// Each leaf predicts its heaviest class.
    pub fn of_heaviest_classes(leaves: &'a [u32], class_weights: Vec<NodeSums>) -> Self {
        let values = class_weights.iter().map(|weights| argmax(weights) as f64).collect();
        Self { leaves, values, class_weights }
    }

    pub fn of_targets(leaves: &'a [u32], values: Vec<f64>) -> Self {
        Self { leaves, values, class_weights: Vec::new() }
    }

    pub fn n_leaves(&self) -> usize {
        self.values.len()
    }
}

/// Classification trees, grown on the weights themselves.
pub struct ClassificationTrees<'a> {
    sample: &'a Sample<'a>,
    settings: &'a Settings,
    impurity: Impurity,
    grower: TreeGrower<'a>,
    /// The histograms of all rows. They are kept between rounds, because SAMME changes the
    /// weights of only some rows, and adding those changes is cheaper than a pass over all.
    root_histograms: Vec<Histogram>,
}

impl<'a> ClassificationTrees<'a> {
    pub fn new(bins: &'a BinnedData<'a>, settings: &'a Settings, impurity: Impurity) -> Self {
        Self {
            sample: bins.sample(),
            settings,
            impurity,
            grower: TreeGrower::new(bins, &settings.tree),
            root_histograms: Vec::new(),
        }
    }

    /// Whether histograms must count rows as well as weigh them.
    fn counts_rows(&self) -> bool {
        self.settings.tree.min_samples_leaf > 1
    }

    fn update_root_histograms(&mut self, weights: &mut FixedPointWeights) {
        if let Some(changes) = weights.changes() {
            // The rows are the same as before, so their counts stay.
            let stats = class_stats(weights, changes.differences, false);
            self.grower.add_to_histograms(&mut self.root_histograms, &stats, &changes.rows);
        } else {
            let stats = class_stats(weights, weights.values(), self.counts_rows());
            let rows: Vec<u32> = (0..self.sample.n_local_rows() as u32).collect();
            let blocks: Vec<&[u32]> = rows.chunks(parallel::row_block_len(rows.len())).collect();
            self.root_histograms.clear();
            self.grower.add_to_histograms(&mut self.root_histograms, &stats, &blocks);
        }
        weights.track_changes_from_here();
    }
}

/// Has each row add its amount to the sum of its class.
fn class_stats<'a>(
    weights: &'a FixedPointWeights,
    amounts: &'a [i64],
    counted: bool,
) -> RowStats<'a> {
    let layout = StatsLayout::Classes {
        classes: weights.classes(),
        weights: amounts,
        n_classes: weights.n_classes(),
    };
    RowStats { layout, counted }
}

impl WeakLearner<FixedPointWeights<'_>> for ClassificationTrees<'_> {
    fn fit(&mut self, round: usize, weights: &mut FixedPointWeights) -> Result<WeakFit<'_>> {
        if weights.n_classes() == 1 {
            return Ok(WeakFit::NothingToLearn(StopReason::PerfectFit));
        }
        self.update_root_histograms(weights);

        // Gains in entropy are reported in bits.
        let (criterion, unit) = match self.impurity {
            Impurity::Gini => (Criterion::Gini, 1.0),
            Impurity::Entropy => (Criterion::Entropy, LOG2_E),
            Impurity::Error => (Criterion::Error, 1.0),
        };
        let mut total = NodeSums::from_slice(weights.class_totals());
        if self.counts_rows() {
            total.push(self.sample.n_global_rows() as i64);
        }
        let task = GrowTask {
            stats: class_stats(weights, weights.values(), self.counts_rows()),
            total,
            criterion,
            gain_unit: unit / weights.total(),
            bag: None,
            root: Some(&self.root_histograms),
            key: RngKey::new(self.settings.seed, Purpose::Features).at(round),
        };
        let (tree, mut leaf_sums) = self.grower.grow(&task)?;
        for sums in &mut leaf_sums {
            // This drops the count of rows.
            sums.truncate(weights.n_classes());
        }
        let predictions = Predictions::of_heaviest_classes(&self.grower.rows.leaves, leaf_sums);
        Ok(WeakFit::Fitted(tree, predictions))
    }

    fn predict(&mut self, tree: &Tree, weights: &FixedPointWeights) -> Predictions<'_> {
        let leaves = self.grower.rows.route(&self.grower.bins.matrix, tree);
        Predictions::of_heaviest_classes(leaves, weights.sum_by_leaf(leaves, tree.n_leaves()))
    }
}

/// Least-squares regression trees, each grown on a weighted bootstrap of the rows.
pub struct RegressionTrees<'a> {
    sample: &'a Sample<'a>,
    settings: &'a Settings,
    grower: TreeGrower<'a>,
    /// The gradients of the squared error at `mean_target`, which are the centred targets.
    derivatives: Derivatives,
    mean_target: f64,
    has_fitted: bool,
}

impl<'a> RegressionTrees<'a> {
    pub fn new(bins: &'a BinnedData<'a>, settings: &'a Settings, mean_target: f64) -> Self {
        Self {
            sample: bins.sample(),
            settings,
            grower: TreeGrower::new(bins, &settings.tree),
            derivatives: Derivatives::default(),
            mean_target,
            has_fitted: false,
        }
    }

    /// Grows a tree on rows that were drawn `counts` times each, or else on the sample as it is.
    fn grow(&mut self, round: usize, counts: Option<Vec<f64>>) -> Result<Tree> {
        let sample = self.sample;
        let mean_target = self.mean_target;
        let bag: Option<Vec<bool>> =
            counts.as_ref().map(|counts| counts.iter().map(|&count| count > 0.0).collect());
        let bag = bag.as_deref();
        let drawn = counts.map(|counts| {
            Weights::new(Some(counts.into()), sample.n_local_rows(), sample.allreduce())
        });
        let weights = drawn.as_ref().unwrap_or(&sample.weights);

        self.derivatives.fill(weights, false, |rows, gradients, _| {
            for (gradient, target) in gradients.iter_mut().zip(&sample.targets[rows]) {
                *gradient = mean_target - target;
            }
        })?;
        let key = RngKey::new(self.settings.seed, Purpose::Features).at(round);
        let mut task = self.derivatives.grow_task(weights, bag, self.settings, key);
        task.gain_unit /= weights.total;
        let (mut tree, _) = self.grower.grow(&task)?;

        let leaves = &self.grower.rows.leaves;
        let leaf_sums = self.derivatives.leaf_sums(weights, bag, leaves, tree.n_leaves());
        let leaf_mean =
            |[gradient, weight]: [f64; 2]| mean_target - gradient / weight.max(f64::MIN_POSITIVE);
        tree.values = leaf_sums.into_iter().map(leaf_mean).collect();
        Ok(tree)
    }
}

impl WeakLearner<FloatWeights<'_>> for RegressionTrees<'_> {
    fn fit(&mut self, round: usize, weights: &mut FloatWeights) -> Result<WeakFit<'_>> {
        let is_first_tree = round == 0 && !self.has_fitted;
        self.has_fitted = true;
        let counts = weights.bootstrap(RngKey::new(self.settings.seed, Purpose::Rows).at(round));
        let mut tree = self.grow(round, counts)?;
        if is_first_tree && tree.splits.is_empty() {
            // A bootstrap of very few rows can miss every difference, so try all of them.
            tree = self.grow(round, None)?;
            if tree.splits.is_empty() {
                let reason = if self.derivatives.are_zero() {
                    StopReason::PerfectFit
                } else {
                    StopReason::NoWeakLearner
                };
                return Ok(WeakFit::NothingToLearn(reason));
            }
        }
        let values = std::mem::take(&mut tree.values);
        Ok(WeakFit::Fitted(tree, Predictions::of_targets(&self.grower.rows.leaves, values)))
    }

    fn predict(&mut self, tree: &Tree, _: &FloatWeights) -> Predictions<'_> {
        let leaves = self.grower.rows.route(&self.grower.bins.matrix, tree);
        Predictions::of_targets(leaves, tree.values.clone())
    }
}
