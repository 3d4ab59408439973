//! AdaBoost for classes: discrete (SAMME) and real (SAMME.R).
//!
//! Each round fits a tree to weighted rows, gives it a say by how well it did, and moves weight to
//! the rows that it got wrong.

mod calibration;
mod distribution;
mod regression;

pub use calibration::Calibrator;
pub use regression::Regressor;

use crate::binning::BinnedData;
use crate::boost::{InitialModel, Settings, Stage, Stagewise};
use crate::data::Sample;
use crate::error::Result;
use crate::loss::error_rate;
use crate::model::Scores;
use crate::model::{Combine, Link, StopReason, Tree};
use crate::numeric::math::{argmax, ln};
use crate::numeric::rng::{Purpose, RngKey};
use crate::params::{Algorithm, Impurity, OnChance, Params};
use crate::tree::{Criterion, GrowTask, NodeSums, TreeGrower};
use distribution::Distribution;

pub struct Classifier<'a> {
    params: &'a Params,
    settings: &'a Settings,
    sample: &'a Sample<'a>,
    n_classes: usize,
    grower: TreeGrower<'a>,
    weights: Distribution<'a>,
    scores: Scores,
    /// The summed weights of the trees so far.
    total_say: f64,
}

/// A tree, and the weight of each class in each of its leaves.
struct Learner {
    tree: Tree,
    leaves: Vec<NodeSums>,
    error: f64,
}

impl Stagewise for Classifier<'_> {
    fn step(&mut self, round: usize) -> Result<Stage> {
        if self.n_classes == 1 {
            return Ok(Stage::none(StopReason::PerfectFit));
        }
        let mut learner = self.grow(round)?;
        let restarted = self.is_at_chance(&learner) && self.params.on_chance == OnChance::Restart;
        if restarted {
            self.restart(round);
            learner = self.grow(round)?;
        }
        if self.is_at_chance(&learner) {
            return Ok(Stage::none(StopReason::NoWeakLearner));
        }
        let (error, rate, n_rivals) =
            (learner.error, self.settings.learning_rate, (self.n_classes - 1) as f64);
        let say = match self.params.algorithm {
            Algorithm::SammeR => 1.0,
            // A perfect tree must outvote all the others.
            Algorithm::Samme if error == 0.0 => self.total_say + 1.0,
            Algorithm::Samme => rate * (ln((1.0 - error) / error) + ln(n_rivals)),
        };
        learner.tree.values = learner
            .leaves
            .iter()
            .flat_map(|weights| self.leaf_values(&weights[..self.n_classes], say))
            .collect();
        Ok(self.take_in(learner, say, restarted))
    }

    fn replay(&mut self, round: usize, mut stage: Stage) -> Result<Stage> {
        if stage.restarted {
            self.restart(round);
        }
        let tree = stage.trees.remove(0);
        let leaves = self
            .weights
            .by_leaf(self.grower.rows.route(&self.grower.bins.matrix, &tree), tree.n_leaves());
        Ok(self.take_in(self.learner(tree, leaves), stage.weight, stage.restarted))
    }

    fn train_loss(&self) -> f64 {
        error_rate(self.sample, &self.scores)
    }

    fn initial_model(&self) -> InitialModel {
        let logs: Vec<f64> = self.sample.class_shares(self.n_classes).into_iter().map(ln).collect();
        let (combine, scale) = match self.params.algorithm {
            Algorithm::Samme => (Combine::Votes, 1.0),
            Algorithm::SammeR => (Combine::Scores, (self.n_classes - 1).max(1) as f64),
        };
        let prior = as_outputs(logs.iter().map(|log| log * scale).collect());
        let link =
            if self.n_classes == 2 { Link::Logistic(1.0) } else { Link::Softmax(1.0 / scale) };
        InitialModel { base: vec![0.0; prior.len()], prior, combine, link }
    }
}

/// Two classes have one output: the second's score less the first's.
fn as_outputs(scores: Vec<f64>) -> Vec<f64> {
    if let [first, second] = scores[..] { vec![second - first] } else { scores }
}

impl<'a> Classifier<'a> {
    pub fn new(
        params: &'a Params,
        settings: &'a Settings,
        bins: &'a BinnedData<'a>,
        n_classes: usize,
    ) -> Self {
        let sample = bins.sample();
        let weights = Distribution::new(sample, n_classes, settings.tree.min_samples_leaf > 1);
        let scores = Scores::new(
            &as_outputs(vec![0.0; n_classes]),
            Combine::Sum,
            sample.n_local_rows(),
            None,
        );
        Self {
            params,
            settings,
            sample,
            n_classes,
            grower: TreeGrower::new(bins, &settings.tree),
            weights,
            scores,
            total_say: 0.0,
        }
    }

    fn grow(&mut self, round: usize) -> Result<Learner> {
        let (criterion, unit) = match self.params.criterion {
            Impurity::Gini => (Criterion::Gini, 1.0),
            Impurity::Entropy => (Criterion::Entropy, std::f64::consts::LOG2_E),
            Impurity::Error => (Criterion::Error, 1.0),
        };
        self.weights.update_root(&self.grower);
        let (key, gain_unit) = (
            RngKey::new(self.settings.seed, Purpose::Features).at(round),
            unit / self.weights.total(),
        );
        let job = GrowTask {
            stats: self.weights.stats(),
            total: self.weights.sums(),
            criterion,
            gain_unit,
            bag: None,
            root: Some(&self.weights.root),
            key,
        };
        let (tree, leaves) = self.grower.grow(&job)?;
        Ok(self.learner(tree, leaves))
    }

    fn learner(&self, tree: Tree, leaves: Vec<NodeSums>) -> Learner {
        let outvoted = |weights: &[i64]| weights.iter().sum::<i64>() - weights[argmax(weights)];
        let wrong: i64 = leaves.iter().map(|weights| outvoted(&weights[..self.n_classes])).sum();
        Learner { tree, leaves, error: wrong as f64 / self.weights.total() }
    }

    /// A tree without a split knows only the prior, which is no weak learner either.
    fn is_at_chance(&self, learner: &Learner) -> bool {
        learner.tree.splits.is_empty()
            || learner.error >= 1.0 - 1.0 / self.n_classes as f64 - self.weights.rounding()
    }

    fn restart(&mut self, round: usize) {
        self.weights.reset(Some(RngKey::new(self.settings.seed, Purpose::Restart).at(round)));
    }

    /// A vote for the heaviest class, or for real AdaBoost the centred logarithms of the class shares.
    fn leaf_values(&self, weights: &[i64], say: f64) -> Vec<f64> {
        let winner = argmax(weights);
        as_outputs(match self.params.algorithm {
            Algorithm::Samme => {
                (0..self.n_classes).map(|class| if class == winner { say } else { 0.0 }).collect()
            }
            Algorithm::SammeR => {
                let logs: Vec<f64> = weights
                    .iter()
                    .map(|&weight| ln(weight as f64 / self.weights.of_mean_row() + 1.0))
                    .collect();
                let mean = logs.iter().sum::<f64>() / self.n_classes as f64;
                logs.iter()
                    .map(|log| {
                        self.settings.learning_rate * (self.n_classes - 1) as f64 * (log - mean)
                    })
                    .collect()
            }
        })
    }

    /// Adds a tree to the scores, and multiplies each row's weight by `exp(-alpha y g(x))`.
    fn take_in(
        &mut self,
        Learner { tree, leaves, error }: Learner,
        say: f64,
        restarted: bool,
    ) -> Stage {
        let (is_real, n_classes) = (self.params.algorithm == Algorithm::SammeR, self.n_classes);
        let exponent = |values: &[f64], class: usize| match values {
            [difference] => difference / if class == 0 { 2.0 } else { -2.0 },
            _ if is_real => -values[class] / (n_classes - 1) as f64,
            _ => say / 2.0 - values[class],
        };
        let exponents: Vec<f64> = (0..tree.n_leaves() * n_classes)
            .map(|at| exponent(tree.leaf_values(at / n_classes), at % n_classes))
            .collect();
        let normalizer = self.weights.multiply(&self.grower.rows.leaves, &leaves, &exponents);
        self.scores.add(&tree, say, &self.grower.rows.leaves);
        self.total_say += say;
        let end = (error == 0.0 && self.train_loss() == 0.0).then_some(StopReason::PerfectFit);
        let metrics = vec![
            ("error", error),
            ("alpha", if is_real { 1.0 } else { say / 2.0 }),
            ("normalizer", normalizer),
        ];
        Stage { trees: vec![tree], weight: say, restarted, metrics, end }
    }

    /// Each row's share of the weight.
    pub fn row_weights(&self) -> Vec<f64> {
        self.weights.shares()
    }
}
