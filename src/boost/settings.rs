//! The parameters, resolved for one data set: each `"auto"` and each share becomes a number.
//! A value that the caller gave is never changed.

use super::gradient_sampling::MIN_ROWS_TO_SAMPLE;
use crate::binning::has_many_categories;
use crate::data::{Derived, Kind, Sample, Schema};
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Combine, Ensemble};
use crate::numeric::math::{exp, ln};
use crate::params::{
    Amount, Auto, LossName, MAX_SYMMETRIC_DEPTH, MultiStrategy, Params, Policy, Splitter,
};
use crate::tree::{Constraints, Penalties, TreeParams};
use serde_json::{Value, json};
use std::sync::Arc;

// These are what "auto" means for a single gradient booster. The recipes in `train/auto/recipes.rs`
// take smaller steps, because they are free to use more rounds.
const LEARNING_RATE: f64 = 0.1;
const MAX_DEPTH: u64 = 6;
const MAX_LEAVES: u64 = 31;
const MIN_SAMPLES_LEAF: usize = 5;
/// Tiny data gets smaller leaves: one row, and one more for each this many rows.
const ROWS_PER_LEAF_ROW: usize = 25;
/// Targets have outliers if their standard deviation is this many times their mean deviation. The
/// ratio is 1.25 for a normal distribution, and above this if up to a tenth of them lie far away.
const OUTLIER_RATIO: f64 = 1.6;
/// More rows have more outliers, so a robust leaf needs one row for each this many,
const ROWS_PER_ROBUST_LEAF_ROW: usize = 200;
/// up to this size.
const MAX_ROBUST_LEAF: usize = 20;

#[derive(Clone)]
pub struct Settings {
    pub learning_rate: f64,
    pub subsample: f64,
    /// Whether trees may find their splits on a [sample by gradient](super::gradient_sampling).
    pub samples_by_gradient: bool,
    pub penalties: Penalties,
    pub min_child_weight: f64,
    pub tree: TreeParams,
    /// Whether splits are exact, and not between bins.
    pub is_exact: bool,
    /// Whether one tree serves all outputs.
    pub multi_output_trees: bool,
    /// Whether there are derived features that trees may split on.
    pub uses_derived: bool,
    pub seed: u64,
}

impl Settings {
    pub fn new(
        params: &Params,
        schema: &Schema,
        sample: &Sample,
        n_classes: usize,
    ) -> Result<Self> {
        let learning_rate = if params.booster.is_gradient_boosting() {
            params.learning_rate.given().unwrap_or(LEARNING_RATE)
        } else {
            params.fixed_learning_rate()
        };
        let l2 = params.l2_regularization.given().unwrap_or_else(|| default_l2(params, sample));
        let settings = Self {
            learning_rate,
            subsample: params.row_share(),
            samples_by_gradient: samples_by_gradient(params, schema, sample),
            penalties: Penalties { l1: params.l1_regularization, l2 },
            min_child_weight: params.min_child_weight,
            tree: tree_params(params, schema, sample, n_classes)?,
            is_exact: params.max_bins.is_none(),
            multi_output_trees: params.multi_strategy == Auto::Is(MultiStrategy::MultiOutputTree),
            uses_derived: !schema.derived.is_empty(),
            seed: params.random_state,
        };
        settings.check()?;
        Ok(settings)
    }

    /// For a warm start: keeps to the number of trees that a round of the earlier model has.
    pub fn continue_from(&mut self, earlier: &Ensemble, params: &Params) -> Result<()> {
        if earlier.combine == Combine::Sum && earlier.n_outputs() > 1 {
            let was_shared = earlier.round(0).len() == 1;
            ensure!(
                was_shared == self.multi_output_trees || params.multi_strategy == Auto::Auto,
                "warm_start needs the same multi_strategy as before"
            );
            self.multi_output_trees = was_shared;
        }
        self.check()
    }

    fn check(&self) -> Result<()> {
        ensure!(
            !self.multi_output_trees || self.tree.constraints.monotone.is_empty(),
            "monotonic_cst cannot be combined with multi_strategy=\"multi_output_tree\""
        );
        Ok(())
    }

    /// Whether its trees can be grown on presorted inputs. The others need histograms.
    pub fn allows_presorted(&self) -> bool {
        self.tree.policy != Policy::Symmetric && !self.tree.constraints.random_thresholds
    }

    /// The values of the settings that can be automatic, under the names of their parameters.
    pub fn to_json(&self) -> Value {
        let tree = &self.tree;
        let if_limited = |limit: usize| (limit < usize::MAX).then_some(limit);
        let splitter =
            if tree.constraints.random_thresholds { Splitter::Random } else { Splitter::Best };
        let multi_strategy = if self.multi_output_trees {
            MultiStrategy::MultiOutputTree
        } else {
            MultiStrategy::OneOutputPerTree
        };
        json!({
            "learning_rate": self.learning_rate,
            "grow_policy": tree.policy,
            "max_depth": if_limited(tree.max_depth),
            "max_leaf_nodes": if_limited(tree.max_leaves),
            "min_samples_leaf": tree.min_samples_leaf,
            "l2_regularization": self.penalties.l2,
            "subsample": if self.samples_by_gradient { json!("auto") } else { json!(self.subsample) },
            "max_features_per_tree": tree.constraints.max_features_per_tree.map_or(json!(1.0), Value::from),
            "max_features": tree.constraints.max_features,
            "splitter": splitter,
            "multi_strategy": multi_strategy,
            "derived_features": self.uses_derived,
        })
    }
}

/// The L2 penalty that `"auto"` stands for, which is 1 for most losses. The hessians of the Poisson
/// and Tweedie losses shrink with the targets, so there it is at most a typical row's hessian.
pub fn default_l2(params: &Params, sample: &Sample) -> f64 {
    use LossName::*;
    let power = match params.loss {
        Poisson => 1.0,
        Tweedie => 2.0 - params.power,
        Linear | Square | Exponential | SquaredError | AbsoluteError | Huber | Quantile | Gamma
        | LogLoss | LambdaMart | Cox | Aft => return 1.0,
    };
    let means = sample.target_columns().map(|targets| sample.weights.mean(targets));
    let smallest_mean = means.fold(f64::MAX, f64::min).max(0.0);
    exp(power * ln(smallest_mean)).min(1.0)
}

fn samples_by_gradient(params: &Params, schema: &Schema, sample: &Sample) -> bool {
    params.subsample == Auto::Auto
        && params.booster.is_gradient_boosting()
        && sample.n_global_rows() >= MIN_ROWS_TO_SAMPLE
        && params.max_bins.is_some()
        // A sample's noise adds to every gain, so a limit on the gain would let more splits through.
        && params.min_split_gain == 0.0
        // A small category needs all of its rows, however many the others have.
        && !has_many_categories(schema)
        // The losses of ranking and of survival do not say how much signal is left.
        && sample.queries.is_none()
        && sample.events.is_none()
}

fn usual_leaf_size(n_rows: usize) -> usize {
    (1 + n_rows / ROWS_PER_LEAF_ROW).min(MIN_SAMPLES_LEAF)
}

/// The least rows in a leaf that keep a robust loss robust. `None` for any other loss, and for
/// targets without outliers, which small leaves fit better.
///
/// Such a leaf steps to a median or a quantile, so outliers must not be able to fill it. They can
/// fill a leaf of one row, and sets of many categories can gather a few of them.
pub fn robust_leaf_size(params: &Params, sample: &Sample) -> Option<usize> {
    let is_robust =
        matches!(params.loss, LossName::AbsoluteError | LossName::Huber | LossName::Quantile);
    let has_outliers = |targets: &[f64]| {
        let mean = sample.weights.mean(targets);
        let distances = memory::collect(targets.iter().map(|target| (target - mean).abs()));
        let squares = memory::collect(distances.iter().map(|distance| distance * distance));
        sample.weights.mean(&squares).sqrt() > OUTLIER_RATIO * sample.weights.mean(&distances)
    };
    let n_rows = sample.n_global_rows();
    let size = (n_rows / ROWS_PER_ROBUST_LEAF_ROW).clamp(usual_leaf_size(n_rows), MAX_ROBUST_LEAF);
    (is_robust && sample.target_columns().any(has_outliers)).then_some(size)
}

fn tree_params(
    params: &Params,
    schema: &Schema,
    sample: &Sample,
    n_classes: usize,
) -> Result<TreeParams> {
    let n_rows = sample.n_global_rows();
    let (policy, max_depth, max_leaves) = tree_shape(params);
    let or_unlimited =
        |limit: Option<u64>| limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
    let min_samples_leaf = match params.min_samples_leaf.given() {
        Some(amount) => amount.of(n_rows),
        None if has_many_categories(schema) => {
            robust_leaf_size(params, sample).unwrap_or(usual_leaf_size(n_rows))
        }
        None => usual_leaf_size(n_rows),
    };
    let n_columns = schema.n_columns();
    let n_tree_columns = params.max_features_per_tree.of(n_columns).min(n_columns);
    let max_features = params.max_features.given().unwrap_or(Amount::Share(1.0)).of(n_tree_columns);
    Ok(TreeParams {
        policy,
        max_depth: or_unlimited(max_depth),
        max_leaves: or_unlimited(max_leaves),
        min_samples_leaf,
        min_samples_split: params.min_samples_split.of(n_rows),
        min_weight_fraction: params.min_weight_fraction_leaf,
        min_gain: params.min_split_gain,
        constraints: Constraints {
            monotone: monotone_signs(params, schema, sample, n_classes)?,
            interactions: interaction_groups(params, schema)?,
            max_features_per_tree: (n_tree_columns < n_columns).then_some(n_tree_columns),
            max_features: Some(max_features),
            random_thresholds: params.splitter == Auto::Is(Splitter::Random),
        },
        pool: Arc::default(),
    })
}

/// The grow policy, and the limits on depth and leaves. The arms are the rows of the table under
/// "Tree shape" in `docs/parameters.md`.
fn tree_shape(params: &Params) -> (Policy, Option<u64>, Option<u64>) {
    use Auto::Is;
    use Policy::{Depthwise, Leafwise, Symmetric};
    let given_policy = params.grow_policy.given();
    let grows_by_level = matches!(given_policy, Some(Depthwise | Symmetric));
    let (usual_policy, depth, leaves) = match (params.max_depth, params.max_leaf_nodes) {
        (Auto::Auto, Auto::Auto) if grows_by_level => (Depthwise, Some(MAX_DEPTH), None),
        (Auto::Auto | Is(None), Auto::Auto) => (Leafwise, None, Some(MAX_LEAVES)),
        (Is(Some(depth)), Auto::Auto | Is(None)) => (Depthwise, Some(depth), None),
        (Auto::Auto | Is(None), Is(Some(leaves))) => {
            // A symmetric tree grows by whole levels, so it needs the depth that holds its leaves.
            let depth = u64::from((leaves - 1).ilog2() + 1).min(MAX_SYMMETRIC_DEPTH);
            (Leafwise, (given_policy == Some(Symmetric)).then_some(depth), Some(leaves))
        }
        (Is(Some(depth)), Is(Some(leaves))) => (Leafwise, Some(depth), Some(leaves)),
        (Auto::Auto, Is(None)) => (Leafwise, Some(MAX_DEPTH), None),
        (Is(None), Is(None)) => (Leafwise, None, None),
    };
    (given_policy.unwrap_or(usual_policy), depth, leaves)
}

/// Each column's monotone constraint. The list is empty if no column has one.
fn monotone_signs(
    params: &Params,
    schema: &Schema,
    sample: &Sample,
    n_classes: usize,
) -> Result<Vec<i8>> {
    let Some(signs) = &params.monotonic_cst else { return Ok(Vec::new()) };
    let n_columns = schema.features.len();
    ensure!(
        signs.len() == n_columns,
        "monotonic_cst has {} entries, but X has {n_columns} features",
        signs.len()
    );
    if signs.iter().all(|&sign| sign == 0) {
        return Ok(Vec::new());
    }
    ensure!(n_classes <= 2, "monotonic_cst is not supported for more than two classes");
    for (column, feature) in schema.features.iter().enumerate() {
        ensure!(
            signs[column] == 0
                || !matches!(feature.kind, Kind::Categories(_))
                || sample.category_order(schema, column).is_some(),
            "monotonic_cst cannot apply to {}, whose categories have no order",
            feature.title(column)
        );
    }
    for &column in schema.derived.iter().flat_map(Derived::sources) {
        // Only a warm start can get here, since a search leaves such columns alone.
        ensure!(
            signs[column as usize] == 0,
            "monotonic_cst cannot apply to {}, from which the earlier model derives features",
            schema.features[column as usize].title(column as usize)
        );
    }
    let mut signs = signs.clone();
    signs.resize(schema.n_columns(), 0);
    Ok(signs)
}

/// The sorted groups of columns that may share a branch. The unlisted columns form one more group.
/// A derived feature is in each group that has all of its sources.
fn interaction_groups(params: &Params, schema: &Schema) -> Result<Vec<Vec<usize>>> {
    let n_columns = schema.features.len();
    let mut groups = params.interaction_cst.clone().unwrap_or_default();
    let mut is_listed = vec![false; n_columns];
    for &column in groups.iter().flatten() {
        ensure!(
            column < n_columns,
            "interaction_cst names column {column}, but X has {n_columns} features"
        );
        is_listed[column] = true;
    }
    if !groups.is_empty() {
        groups.push((0..n_columns).filter(|&column| !is_listed[column]).collect());
    }
    for group in &mut groups {
        group.sort_unstable();
        for (column, derived) in (n_columns..).zip(&schema.derived) {
            if derived.sources().iter().all(|&at| group.binary_search(&(at as usize)).is_ok()) {
                group.push(column);
            }
        }
    }
    Ok(groups)
}
