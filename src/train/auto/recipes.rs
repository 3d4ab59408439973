//! The recipes that gradient boosting tries when the number of rounds is left to it.
//!
//! They range from greedy to random, because no one kind suits all data, and because models that
//! differ average well. A parameter that the caller gave holds in every recipe.

use super::effort::{MAX_ROUNDS, Size};
use crate::boost::{default_l2, robust_leaf_size};
use crate::data::Sample;
use crate::params::{Amount, Auto, MultiStrategy, Params, Policy, Splitter, Subsample};

/// Up to this many rows, the learning rate and the number of leaves are the two below.
const REFERENCE_ROWS: f64 = 10_000.0;
const LEARNING_RATE: f64 = 0.05;
const LEAVES: f64 = 32.0;
/// Larger steps than this overshoot, however many rows there are.
const MAX_LEARNING_RATE: f64 = 0.3;
/// A tree that serves all classes gives each of them less, so its steps are this much larger.
const SHARED_TREE_RATE: f64 = 2.0;

/// The share of the rows that each round of a recipe sees, and of the columns that each node sees.
struct Sampling {
    rows: f64,
    columns: f64,
}

const GREEDY: Sampling = Sampling { rows: 1.0, columns: 0.7 };
const SYMMETRIC: Sampling = Sampling { rows: 0.8, columns: 0.4 };
const RANDOM: Sampling = Sampling { rows: 0.8, columns: 0.2 };
/// A symmetric tree has leaves of very few rows, so its L2 penalty is this many times the usual.
const SYMMETRIC_L2: f64 = 3.0;

/// A *wide* recipe also has the promising derived features. Each of its trees draws this share of
/// the columns, and each node one of the two shares below.
const WIDE_TREE_COLUMNS: f64 = 0.5;
const WIDE_SYMMETRIC_COLUMNS: f64 = 0.8;
const WIDE_RANDOM_COLUMNS: f64 = 0.5;
/// The wide random recipe's trees have this many times the usual leaves,
const LARGE_TREE: u64 = 4;
/// or fewer, so that they have at most this many times the values of a usual tree of one output.
const LARGE_TREE_VALUES: u64 = 12;

/// How a recipe grows its trees, as far as the caller's parameters allow.
#[derive(Clone, Copy, PartialEq)]
pub enum RecipeKind {
    Greedy,
    Symmetric,
    Random,
}

/// One booster in the blend.
#[derive(Clone)]
pub struct Recipe {
    pub kind: RecipeKind,
    pub params: Params,
    /// Whether it uses the derived features that only its own trials are to judge.
    pub uses_promising: bool,
}

/// The recipes that the caller's own parameters allow. In each list the greedy one is first, and a
/// smaller budget tries only the first few.
pub struct Recipes {
    pub plain: Vec<Recipe>,
    /// For when a search has found promising derived features. Only some of these use them.
    pub with_promising: Vec<Recipe>,
}

pub fn recipes(given: &Params, sample: &Sample, size: &Size, n_classes: usize) -> Recipes {
    // More rows support larger trees, and need larger steps to keep the rounds few.
    let scale = (size.n_rows as f64 / REFERENCE_ROWS).sqrt().sqrt();
    let growth = scale.max(1.0);
    let n_leaves = (LEAVES * growth) as u64;

    let mut common = given.clone();
    if n_classes > 2 {
        common.multi_strategy = given.multi_strategy.or(MultiStrategy::MultiOutputTree);
    }
    // Few rows of many classes are soon separated, and large steps would then make the model too
    // sure. So the rate of shared trees keeps falling with the number of rows.
    let multi_output_trees =
        n_classes > 2 && common.multi_strategy == Auto::Is(MultiStrategy::MultiOutputTree);
    let rate_factor = if multi_output_trees { SHARED_TREE_RATE * scale } else { growth };
    // Where fewer rounds are allowed, each must go further.
    let haste = MAX_ROUNDS as f64 / size.max_rounds() as f64;
    let learning_rate = (LEARNING_RATE * rate_factor * haste).min(MAX_LEARNING_RATE);
    common.learning_rate = given.learning_rate.or(learning_rate);
    let is_shape_free = given.grow_policy == Auto::Auto
        && given.max_depth == Auto::Auto
        && given.max_leaf_nodes == Auto::Auto;
    if is_shape_free {
        common.max_leaf_nodes = Auto::Is(Some(n_leaves));
    }
    if let Some(n_rows) = robust_leaf_size(given, sample) {
        common.min_samples_leaf = given.min_samples_leaf.or(Amount::Count(n_rows as u64));
    }
    let sampled = |Sampling { rows, columns }| Params {
        subsample: given.subsample.or(Subsample::Share(rows)),
        max_features: given.max_features.or(Amount::Share(columns)),
        ..common.clone()
    };

    let min_samples_leaf = common.min_samples_leaf.or(Amount::Count(1));
    let l2_regularization = given.l2_regularization.or(SYMMETRIC_L2 * default_l2(given, sample));
    let mut symmetric = Params { l2_regularization, min_samples_leaf, ..sampled(SYMMETRIC) };
    if is_shape_free {
        symmetric.grow_policy = Auto::Is(Policy::Symmetric);
        symmetric.max_depth = Auto::Is(Some(u64::from(n_leaves.ilog2()) + 1));
        symmetric.max_leaf_nodes = Auto::Is(None);
    }
    let splitter = given.splitter.or(Splitter::Random);
    let random = Params { splitter, min_samples_leaf, ..sampled(RANDOM) };

    let plain = |kind, params| Recipe { kind, params, uses_promising: false };
    let greedy = plain(RecipeKind::Greedy, sampled(GREEDY));
    let symmetric = plain(RecipeKind::Symmetric, symmetric);
    let random = plain(RecipeKind::Random, random);
    let wide_symmetric = widened(given, &symmetric, WIDE_SYMMETRIC_COLUMNS);
    let mut wide_random = widened(given, &random, WIDE_RANDOM_COLUMNS);
    if is_shape_free {
        let factor = (LARGE_TREE_VALUES / size.n_outputs as u64).clamp(1, LARGE_TREE);
        wide_random.params.max_leaf_nodes = Auto::Is(Some(factor * n_leaves));
    }
    Recipes {
        plain: allowed(&[&greedy, &symmetric, &random]),
        with_promising: allowed(&[&greedy, &wide_symmetric, &random, &symmetric, &wide_random]),
    }
}

/// A recipe like `plain`, with the promising derived features. Each tree draws some of the columns,
/// which saves time, and each node draws this share of its tree's.
fn widened(given: &Params, plain: &Recipe, node_columns: f64) -> Recipe {
    let max_features = given.max_features.or(Amount::Share(node_columns));
    let mut params = Params { max_features, ..plain.params.clone() };
    if given.max_features_per_tree == Amount::Share(1.0) {
        params.max_features_per_tree = Amount::Share(WIDE_TREE_COLUMNS);
    }
    Recipe { kind: plain.kind, params, uses_promising: true }
}

/// The distinct recipes among these that can honour the caller's parameters.
fn allowed(candidates: &[&Recipe]) -> Vec<Recipe> {
    let mut recipes = Vec::new();
    for &recipe in candidates {
        let is_same = |other: &Recipe| {
            other.params == recipe.params && other.uses_promising == recipe.uses_promising
        };
        if recipe.params.check().is_ok() && !recipes.iter().any(is_same) {
            recipes.push(recipe.clone());
        }
    }
    recipes
}
