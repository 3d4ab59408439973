//! The recipes that gradient boosting tries when the number of rounds is left to it.
//!
//! They run from greedy to random, since no one kind suits all data and unlike models average well.

use crate::boost::usual_l2;
use crate::data::Sample;
use crate::params::Policy;
use crate::params::{Amount, Auto, MultiStrategy, Params, Splitter};

/// The number of rows at which the learning rate and the leaves are these.
const FEW_ROWS: f64 = 10_000.0;
const LEARNING_RATE: f64 = 0.05;
const LEAVES: f64 = 32.0;

/// The most rows on which there is time for trials and a second fit: none, if the data is very wide.
/// Few rows still need their bins scanned, and few columns their gradients worked out.
pub fn affordable_rows(sample: &Sample, n_classes: usize) -> usize {
    let rows = (1 << 25) / sample.table.n_columns().max(n_classes).max(64);
    if rows < 8192 { 0 } else { rows }
}

/// The distinct recipes that the caller's own settings allow, the greedy one first.
pub fn recipes(given: &Params, sample: &Sample, n_classes: usize) -> Vec<Params> {
    // More rows support larger trees, and need larger steps to keep the rounds few.
    let size = (sample.n_global_rows() as f64 / FEW_ROWS).sqrt().sqrt();
    let growth = size.max(1.0);
    let mut common = given.clone();
    if n_classes > 2 {
        common.multi_strategy = given.multi_strategy.or(MultiStrategy::MultiOutputTree);
    }
    // A shared tree attends to one direction among the classes, so each gets less from it. But few
    // rows of many classes are soon separated, and large steps then make the model too sure.
    let is_shared =
        n_classes > 2 && common.multi_strategy == Auto::Is(MultiStrategy::MultiOutputTree);
    common.learning_rate =
        given.learning_rate.or(LEARNING_RATE * if is_shared { 2.0 * size } else { growth });
    let is_shape_free = given.grow_policy == Auto::Auto
        && given.max_depth == Auto::Auto
        && given.max_leaf_nodes == Auto::Auto;
    let leaves = (LEAVES * growth) as u64;
    let sampling = |rows: f64, columns: f64| Params {
        subsample: given.subsample.or(rows),
        max_features: given.max_features.or(Amount::Share(columns)),
        max_leaf_nodes: if is_shape_free { Auto::Is(Some(leaves)) } else { given.max_leaf_nodes },
        ..common.clone()
    };
    let min_samples_leaf = given.min_samples_leaf.or(Amount::Count(1));
    let greedy = sampling(1.0, 0.7);
    let mut symmetric = Params {
        l2_regularization: given.l2_regularization.or(3.0 * usual_l2(given, sample)),
        min_samples_leaf,
        ..sampling(0.8, 0.4)
    };
    if is_shape_free {
        symmetric.grow_policy = Auto::Is(Policy::Symmetric);
        symmetric.max_depth = Auto::Is(Some(u64::from(leaves.ilog2()) + 1));
        symmetric.max_leaf_nodes = Auto::Is(None);
    }
    let random = Params {
        splitter: given.splitter.or(Splitter::Random),
        min_samples_leaf,
        ..sampling(0.8, 0.2)
    };

    let mut recipes = vec![greedy];
    for recipe in [symmetric, random] {
        if recipe.check().is_ok() && !recipes.contains(&recipe) {
            recipes.push(recipe);
        }
    }
    recipes
}
