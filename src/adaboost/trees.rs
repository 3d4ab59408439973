//! AdaBoost's own weak learners, which are decision trees.
//!
//! This is the only part of AdaBoost that knows bins, histograms and splits.

use super::real::smoothed_odds;
use super::subsample::Subsampler;
use super::weak_learner::{Attempt, Predictions, WeakFit, WeakLearner};
use super::weights::{FixedPointWeights, FloatWeights};
use crate::binning::BinnedData;
use crate::boost::{Derivatives, Settings, Stage};
use crate::data::{Sample, Weights};
use crate::error::Result;
use crate::memory;
use crate::model::{StopReason, Tree};
use crate::numeric::math::{from_int, to_int};
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel;
use crate::params::{Impurity, Params};
use crate::tree::{
    self, Criterion, GrowTask, Histogram, NodeSums, RowStats, StatsLayout, TreeGrower,
};
use std::f64::consts::LOG2_E;

/// Classification trees, grown on the weights themselves.
pub struct ClassificationTrees<'a> {
    sample: &'a Sample<'a>,
    settings: &'a Settings,
    impurity: Impurity,
    grower: TreeGrower<'a>,
    /// The histograms of all rows. They are kept between rounds, because SAMME changes the
    /// weights of only some rows, and adding those changes is cheaper than a pass over all.
    root_histograms: Vec<Histogram>,
    /// Present if trees see other rows or weights than those that their error is measured on.
    bag: Option<Bag>,
}

impl<'a> ClassificationTrees<'a> {
    pub fn new(
        bins: &'a BinnedData<'a>,
        params: &Params,
        settings: &'a Settings,
        n_classes: usize,
    ) -> Self {
        let sample = bins.sample();
        let subsampler = Subsampler::new(params, sample, n_classes);
        Self {
            sample,
            settings,
            impurity: params.criterion,
            bag: subsampler.map(|subsampler| Bag::new(subsampler, sample.n_local_rows())),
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
            let rows: Vec<u32> =
                parallel::collect_rows(self.sample.n_local_rows(), |row| row as u32);
            let blocks: Vec<&[u32]> = rows.chunks(parallel::row_block_len(rows.len())).collect();
            self.root_histograms.clear();
            self.grower.add_to_histograms(&mut self.root_histograms, &stats, &blocks);
        }
        weights.track_changes_from_here();
    }
}

/// The rows that the latest tree was grown on.
struct Bag {
    subsampler: Subsampler,
    rows: Vec<u32>,
    /// Whether each row of the sample is in the bag.
    contains: Vec<bool>,
    /// Each row's weight for the tree, which is zero outside the bag.
    weights: Vec<i64>,
}

impl Bag {
    fn new(subsampler: Subsampler, n_rows: usize) -> Self {
        let contains = memory::zeroed(n_rows);
        Self { subsampler, rows: Vec::new(), contains, weights: memory::zeroed(n_rows) }
    }

    /// Draws new rows, and gives the weight of each class among this worker's.
    fn draw(&mut self, weights: &FixedPointWeights, key: RngKey) -> Vec<i64> {
        for &row in &self.rows {
            self.contains[row as usize] = false;
            self.weights[row as usize] = 0;
        }
        self.rows = self.subsampler.draw(key);
        let mut class_totals = vec![0; weights.n_classes()];
        for row in self.rows.iter().map(|&row| row as usize) {
            let class = usize::from(weights.classes()[row]);
            let weight = from_int(weights.values()[row]) * self.subsampler.class_factors[class];
            self.contains[row] = true;
            // The grower needs every row to weigh something.
            self.weights[row] = to_int(weight).max(1);
            class_totals[class] += self.weights[row];
        }
        class_totals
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
    fn fit(&mut self, attempt: Attempt, weights: &mut FixedPointWeights) -> Result<WeakFit<'_>> {
        if weights.n_classes() == 1 {
            return Ok(WeakFit::NothingToLearn(StopReason::PerfectFit));
        }
        let (class_totals, n_rows) = match &mut self.bag {
            Some(bag) => {
                let local = bag.draw(weights, attempt.key(self.settings.seed, Purpose::Rows));
                (self.sample.allreduce().sums(local), bag.subsampler.n_rows())
            }
            None => {
                self.update_root_histograms(weights);
                (weights.class_totals().to_vec(), self.sample.n_global_rows())
            }
        };
        let total_weight = class_totals.iter().sum::<i64>() as f64;

        // Gains in entropy are reported in bits.
        let (criterion, unit) = match self.impurity {
            Impurity::Gini => (Criterion::Gini, 1.0),
            Impurity::Entropy => (Criterion::Entropy, LOG2_E),
            Impurity::Error => (Criterion::Error, 1.0),
        };
        let mut total = NodeSums::from_vec(class_totals);
        if self.counts_rows() {
            total.push(n_rows as i64);
        }
        let bag = self.bag.as_ref();
        let row_weights = bag.map_or(weights.values(), |bag| &bag.weights);
        let task = GrowTask {
            min_weight: 0.0,
            stats: class_stats(weights, row_weights, self.counts_rows()),
            total,
            criterion,
            gain_unit: unit / total_weight,
            bag: bag.map_or(tree::Bag::All, |bag| tree::Bag::Marked(&bag.contains)),
            root: bag.is_none().then_some(&self.root_histograms),
            key: RngKey::new(self.settings.seed, Purpose::Features).at(attempt.round),
        };
        let (tree, mut leaf_sums) = self.grower.grow(&task)?;
        for sums in &mut leaf_sums {
            // This drops the count of rows.
            sums.truncate(weights.n_classes());
        }
        let mut predictions = Predictions::of_heaviest_classes(&self.grower.rows.leaves, leaf_sums);
        if bag.is_some() {
            // The leaves predict from the bag, but their error is measured on all rows.
            let mean_row_weight = total_weight / n_rows as f64;
            predictions.odds = Some(smoothed_odds(&predictions.class_weights, mean_row_weight));
            predictions = predictions.weighed_by(weights);
        }
        Ok(WeakFit::of_tree(tree, predictions))
    }

    fn recall(
        &mut self,
        _: usize,
        stage: &mut Stage,
        weights: &FixedPointWeights,
    ) -> Result<Predictions<'_>> {
        let tree = &stage.trees[0];
        let leaves = self.grower.rows.route(&self.grower.bins.matrix, tree);
        Ok(Predictions::of_heaviest_classes(leaves, weights.sum_by_leaf(leaves, tree.n_leaves())))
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
    pub fn new(bins: &'a BinnedData<'a>, settings: &'a Settings) -> Self {
        let sample = bins.sample();
        Self {
            sample,
            settings,
            grower: TreeGrower::new(bins, &settings.tree),
            derivatives: Derivatives::default(),
            mean_target: sample.weights.mean(&sample.targets),
            has_fitted: false,
        }
    }

    /// Grows a tree on rows that were drawn `counts` times each, or else on the sample as it is.
    fn grow(&mut self, round: usize, counts: Option<Vec<f64>>) -> Result<Tree> {
        let sample = self.sample;
        let mean_target = self.mean_target;
        let bag = counts.as_deref().map(are_drawn);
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

/// Whether each row was drawn at all.
fn are_drawn(counts: &[f64]) -> Vec<bool> {
    let mut bag = memory::zeroed(counts.len());
    parallel::map_row_blocks(counts.len(), &mut bag[..], |rows, bag| {
        bag.iter_mut().zip(&counts[rows]).for_each(|(is_drawn, &count)| *is_drawn = count > 0.0);
    });
    bag
}

impl WeakLearner<FloatWeights<'_>> for RegressionTrees<'_> {
    fn fit(&mut self, attempt: Attempt, weights: &mut FloatWeights) -> Result<WeakFit<'_>> {
        let round = attempt.round;
        let is_first_tree = round == 0 && !self.has_fitted;
        self.has_fitted = true;
        let key = attempt.key(self.settings.seed, Purpose::Rows);
        let counts = weights.bootstrap(self.settings.subsample, key);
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
        Ok(WeakFit::of_tree(tree, Predictions::new(&self.grower.rows.leaves, values)))
    }

    fn recall(&mut self, _: usize, stage: &mut Stage, _: &FloatWeights) -> Result<Predictions<'_>> {
        let tree = &stage.trees[0];
        let leaves = self.grower.rows.route(&self.grower.bins.matrix, tree);
        Ok(Predictions::new(leaves, tree.values.clone()))
    }
}
