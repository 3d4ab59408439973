//! The parameters made definite for one data set. A setting that was given is never changed.

use crate::data::{Kind, Sample, Schema};
use crate::error::{Result, ensure};
use crate::model::{Combine, Ensemble};
use crate::numeric::math::{exp, ln};
use crate::params::Policy;
use crate::params::{Amount, Auto, LossName, MAX_SYMMETRIC_DEPTH, MultiStrategy, Params, Splitter};
use crate::tree::{Constraints, Penalties, TreeParams};
use serde_json::{Value, json};

// What "auto" means for one booster. The recipes that trials choose among, in `train/recipes.rs`,
// take smaller steps, since nobody has fixed the number of their rounds.
const LEARNING_RATE: f64 = 0.1;
const DEPTH: u64 = 6;
const LEAVES: u64 = 31;
const LEAF_ROWS: usize = 5;

/// How long early stopping goes on when no number of rounds is given.
#[derive(Clone, Copy)]
pub struct Stopping {
    pub most_rounds: usize,
    /// The share of the best score that counts as an improvement.
    pub least_gain: f64,
}

impl Stopping {
    /// When the caller asks for early stopping.
    pub const THOROUGH: Self = Self { most_rounds: 20_000, least_gain: 0.0 };
    /// In the default fit, whose time should stay practical.
    pub const THRIFTY: Self = Self { most_rounds: 2_000, least_gain: 3e-4 };
}

#[derive(Clone)]
pub struct Settings {
    pub learning_rate: f64,
    pub subsample: f64,
    pub penalties: Penalties,
    pub tree: TreeParams,
    pub is_exact: bool,
    /// Whether one tree serves all outputs.
    pub shares_trees: bool,
    pub seed: u64,
}

impl Settings {
    pub fn new(
        params: &Params,
        schema: &Schema,
        sample: &Sample,
        n_classes: usize,
    ) -> Result<Self> {
        let (policy, max_depth, max_leaves) = shape(params);
        let n_rows = sample.n_global_rows();
        let or_unlimited = |limit: Option<u64>| {
            limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(usize::MAX))
        };
        let limits = TreeParams {
            policy,
            max_depth: or_unlimited(max_depth),
            max_leaves: or_unlimited(max_leaves),
            min_samples_leaf: params
                .min_samples_leaf
                .given()
                .map_or((1 + n_rows / 25).min(LEAF_ROWS), |amount| amount.of(n_rows)),
            min_samples_split: params.min_samples_split.of(n_rows),
            min_weight_fraction: params.min_weight_fraction_leaf,
            min_gain: params.min_split_gain,
            constraints: constraints(params, schema, n_classes)?,
        };
        let settings = Self {
            learning_rate: params.learning_rate.given().unwrap_or(params.booster.pick(
                1.0,
                1.0,
                LEARNING_RATE,
            )),
            subsample: params.subsample.given().unwrap_or(1.0),
            penalties: Penalties {
                l1: params.l1_regularization,
                l2: params.l2_regularization.given().unwrap_or_else(|| usual_l2(params, sample)),
            },
            tree: limits,
            is_exact: params.max_bins.is_none(),
            shares_trees: params.multi_strategy == Auto::Is(MultiStrategy::MultiOutputTree),
            seed: params.random_state,
        };
        settings.check().map(|()| settings)
    }

    /// Keeps to the kind of rounds that an earlier fit has.
    pub fn go_on_from(&mut self, earlier: &Ensemble, params: &Params) -> Result<()> {
        if earlier.combine == Combine::Sum && earlier.n_outputs() > 1 {
            let was_shared = earlier.round(0).len() == 1;
            ensure!(
                was_shared == self.shares_trees || params.multi_strategy == Auto::Auto,
                "warm_start needs the same multi_strategy as before"
            );
            self.shares_trees = was_shared;
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.shares_trees || self.tree.constraints.monotone.is_empty(),
            "monotonic_cst cannot be combined with multi_strategy=\"multi_output_tree\""
        );
        Ok(())
    }

    /// Whether its trees can be grown on inputs that are stored as lists.
    pub fn allows_lists(&self) -> bool {
        self.tree.policy != Policy::Symmetric && !self.tree.constraints.random_thresholds
    }

    /// The values of the settings that can be automatic, under the parameters' names.
    pub fn chosen(&self) -> Value {
        let (limits, limited) = (&self.tree, |limit: usize| (limit < usize::MAX).then_some(limit));
        json!({
            "learning_rate": self.learning_rate,
            "grow_policy": limits.policy,
            "max_depth": limited(limits.max_depth),
            "max_leaf_nodes": limited(limits.max_leaves),
            "min_samples_leaf": limits.min_samples_leaf,
            "l2_regularization": self.penalties.l2,
            "subsample": self.subsample,
            "max_features": limits.constraints.max_features,
            "splitter": if limits.constraints.random_thresholds { Splitter::Random } else { Splitter::Best },
            "multi_strategy": if self.shares_trees { MultiStrategy::MultiOutputTree } else { MultiStrategy::OneOutputPerTree },
        })
    }
}

/// 1, but no more than a typical row's hessian where that is in the target's units.
pub fn usual_l2(params: &Params, sample: &Sample) -> f64 {
    use LossName::*;
    let power = match params.loss {
        Poisson => 1.0,
        Tweedie => 2.0 - params.power,
        Linear | Square | Exponential | SquaredError | AbsoluteError | Huber | Quantile | Gamma
        | LogLoss | LambdaMart => return 1.0,
    };
    let means = sample.target_columns().map(|targets| sample.weights.mean(targets));
    exp(power * ln(means.fold(f64::MAX, f64::min).max(0.0))).min(1.0)
}

/// The policy, the depth and the number of leaves. A limit that is given leaves the other one open.
fn shape(params: &Params) -> (Policy, Option<u64>, Option<u64>) {
    let (depth, leaves) =
        (params.max_depth.given().flatten(), params.max_leaf_nodes.given().flatten());
    let policy = params.grow_policy.given().unwrap_or(if leaves.is_none() && depth.is_some() {
        Policy::Depthwise
    } else {
        Policy::Leafwise
    });
    let by_depth = params.max_depth == Auto::Auto
        && leaves.is_none()
        && (policy != Policy::Leafwise || params.max_leaf_nodes != Auto::Auto);
    let depth = depth.or(by_depth.then_some(DEPTH)).or(leaves
        .filter(|_| policy == Policy::Symmetric)
        .map(|leaves| u64::from((leaves - 1).ilog2() + 1).min(MAX_SYMMETRIC_DEPTH)));
    (
        policy,
        depth,
        leaves.or((params.max_leaf_nodes == Auto::Auto && depth.is_none()).then_some(LEAVES)),
    )
}

fn constraints(params: &Params, schema: &Schema, n_classes: usize) -> Result<Constraints> {
    let n_columns = schema.features.len();
    let mut monotone = params.monotonic_cst.clone().unwrap_or_else(|| vec![0; n_columns]);
    ensure!(
        monotone.len() == n_columns,
        "monotonic_cst has {} entries, but X has {n_columns} features",
        monotone.len()
    );
    for (column, feature) in
        schema.features.iter().enumerate().filter(|&(column, _)| monotone[column] != 0)
    {
        ensure!(n_classes <= 2, "monotonic_cst is not supported for more than two classes");
        ensure!(
            !matches!(feature.kind, Kind::Categories(_)),
            "monotonic_cst cannot apply to {}, whose categories have no order",
            feature.title(column)
        );
    }
    if monotone.iter().all(|&sign| sign == 0) {
        monotone.clear();
    }

    let mut interactions = params.interaction_cst.clone().unwrap_or_default();
    let mut is_listed = vec![false; n_columns];
    for &column in interactions.iter().flatten() {
        ensure!(
            column < n_columns,
            "interaction_cst names column {column}, but X has {n_columns} features"
        );
        is_listed[column] = true;
    }
    if !interactions.is_empty() {
        interactions.push((0..n_columns).filter(|&column| !is_listed[column]).collect());
        interactions.iter_mut().for_each(|group| group.sort_unstable());
    }
    let max_features = params.max_features.given().unwrap_or(Amount::Share(1.0)).of(n_columns);
    Ok(Constraints {
        monotone,
        interactions,
        max_features: Some(max_features),
        random_thresholds: params.splitter == Auto::Is(Splitter::Random),
    })
}
