//! Whole trees against a naive CART.

use super::testing::{
    LayoutKind, NaiveSearch, NaiveSplit, STORAGES, Storage, TestStats, TestTable, UNPENALISED,
    assert_close, distinct, key, random_bag, rows_in,
};
use super::{Constraints, Criterion, GrowTask, TreeGrower, TreeParams};
use crate::binning::BinnedData;
use crate::numeric::simd::at_each_level;
use crate::parallel::run_on_shared_pool;
use crate::params::Policy;
use crate::tree::Bag;

const N_ROWS: usize = 500;

fn tree_params(policy: Policy, max_depth: usize, max_leaves: usize, min_rows: usize) -> TreeParams {
    TreeParams {
        policy,
        max_depth,
        max_leaves,
        min_samples_leaf: min_rows,
        min_samples_split: 2,
        min_weight_fraction: 0.0,
        min_gain: 0.0,
        constraints: Constraints::default(),
        pool: Default::default(),
    }
}

/// The rows of each leaf, in sorted order, and the total gain of a tree.
struct TreeOutline {
    leaves: Vec<Vec<u32>>,
    gain: f64,
}

/// Splits the leaf that gains most, until none gains anything or the tree is at its limits.
fn naive_cart(naive: &NaiveSearch, params: &TreeParams, rows: Vec<u32>) -> TreeOutline {
    let leaf = |rows: Vec<u32>, depth: usize| {
        let split = (depth < params.max_depth).then(|| naive.best_split(&rows)).flatten();
        (rows, depth, split)
    };
    let gain_of = |split: &Option<NaiveSplit>| split.as_ref().map_or(0.0, |split| split.gain);
    let mut leaves = vec![leaf(rows, 0)];
    let mut gain = 0.0;
    while leaves.len() < params.max_leaves {
        leaves.sort_by(|a, b| gain_of(&a.2).total_cmp(&gain_of(&b.2)));
        let Some((_, depth, Some(split))) = leaves.pop_if(|best| gain_of(&best.2) > 0.0) else {
            break;
        };
        gain += split.gain;
        leaves.extend(split.children.map(|rows| leaf(rows, depth + 1)));
    }
    let mut leaves: Vec<_> = leaves.into_iter().map(|(rows, ..)| rows).collect();
    leaves.sort();
    TreeOutline { leaves, gain }
}

/// Gives each level the threshold with the highest total gain over the level's nodes.
fn naive_symmetric_tree(naive: &NaiveSearch, params: &TreeParams, rows: Vec<u32>) -> TreeOutline {
    let mut tree = TreeOutline { leaves: vec![rows], gain: 0.0 };
    for _ in 0..params.max_depth {
        let mut deeper_trees = Vec::new();
        for (input, values) in naive.values.iter().enumerate() {
            for threshold in distinct(values.iter().copied()) {
                for missing_right in [true, false] {
                    let goes_right =
                        |value: f64| value > threshold || (value.is_nan() && missing_right);
                    let mut deeper = TreeOutline { leaves: Vec::new(), gain: tree.gain };
                    for rows in &tree.leaves {
                        match naive.split_by(rows, input, goes_right) {
                            Some(split) if split.gain > 0.0 => {
                                deeper.gain += split.gain;
                                deeper.leaves.extend(split.children);
                            }
                            _ => deeper.leaves.push(rows.clone()),
                        }
                    }
                    deeper_trees.push(deeper);
                }
            }
        }
        tree = deeper_trees.into_iter().max_by(|a, b| a.gain.total_cmp(&b.gain)).unwrap();
    }
    tree.leaves.sort();
    tree
}

/// Grows a tree at each CPU level, and compares it with the naive one.
fn assert_same_tree(bins: &BinnedData, naive: &NaiveSearch, params: &TreeParams, storage: Storage) {
    let bag = random_bag(N_ROWS, 0.8);
    let rows = rows_in(&bag);
    let expected = match params.policy {
        Policy::Symmetric => naive_symmetric_tree(naive, params, rows.clone()),
        _ => naive_cart(naive, params, rows.clone()),
    };
    assert!(expected.leaves.len() > 3);
    let task = GrowTask {
        min_weight: 0.0,
        stats: naive.stats.row_stats(),
        total: naive.stats.sums(&rows),
        criterion: naive.criterion,
        gain_unit: 1.0,
        bag: Bag::Marked(&bag),
        root: None,
        key: key(0),
    };
    // The grower is reused, as it is from round to round.
    let mut grower = TreeGrower::new(bins, params);
    at_each_level(|level| {
        let case = &format!("{level}, {storage:?}, {:?}, {}", params.policy, naive.stats.name());
        let (tree, leaf_sums) = grower.grow(&task).unwrap();
        let mut leaves = vec![Vec::new(); tree.n_leaves()];
        for (row, &leaf) in grower.rows.leaves.iter().enumerate() {
            assert_eq!(leaf as usize, tree.leaf_of(|input| naive.values[input][row]), "{case}");
            if bag[row] {
                leaves[leaf as usize].push(row as u32);
            }
        }
        for (leaf, rows) in leaves.iter().enumerate() {
            assert_eq!(leaf_sums[leaf], naive.stats.sums(rows), "{case}");
            assert_eq!(tree.covers[leaf], rows.len() as f64, "{case}");
        }
        leaves.sort();
        assert_eq!(leaves, expected.leaves, "{case}");
        assert_close(tree.splits.iter().map(|split| split.gain).sum(), expected.gain, case);
    });
}

#[test]
fn trees_are_those_of_a_naive_cart() {
    let kinds =
        [LayoutKind::Packed, LayoutKind::HeavyTailed, LayoutKind::Wide, LayoutKind::Classes(3)];
    for storage in STORAGES {
        TestTable::numbers(N_ROWS, 4).with_bins(storage, |bins| {
            for kind in kinds {
                let stats = TestStats::new(kind, true, N_ROWS);
                let criterion = if stats.has_classes() { Criterion::Gini } else { UNPENALISED };
                let mut naive = NaiveSearch::new(bins, &stats, criterion);
                naive.min_rows = 3;
                let depthwise = tree_params(Policy::Depthwise, 4, usize::MAX, naive.min_rows);
                assert_same_tree(bins, &naive, &depthwise, storage);
                let leafwise = tree_params(Policy::Leafwise, usize::MAX, 7, naive.min_rows);
                assert_same_tree(bins, &naive, &leafwise, storage);
            }
        });
    }
}

#[test]
fn trees_with_categories_are_those_of_a_naive_cart() {
    let stats = TestStats::new(LayoutKind::Packed, false, N_ROWS);
    let params = tree_params(Policy::Depthwise, 4, usize::MAX, 1);
    for storage in STORAGES {
        TestTable::numbers(N_ROWS, 1).with_categories(N_ROWS, 3).with_bins(storage, |bins| {
            assert_same_tree(bins, &NaiveSearch::new(bins, &stats, UNPENALISED), &params, storage);
        });
    }
}

#[test]
fn symmetric_trees_take_the_best_split_for_each_level() {
    TestTable::numbers(N_ROWS, 4).with_bins(Storage::Histograms, |bins| {
        for kind in [LayoutKind::Packed, LayoutKind::Wide] {
            let stats = TestStats::new(kind, true, N_ROWS);
            let mut naive = NaiveSearch::new(bins, &stats, UNPENALISED);
            naive.min_rows = 3;
            let params = tree_params(Policy::Symmetric, 3, usize::MAX, naive.min_rows);
            assert_same_tree(bins, &naive, &params, Storage::Histograms);
        }
    });
}

#[test]
fn searching_ahead_changes_neither_the_tree_nor_the_leaves_of_the_rows() {
    const N_ROWS: usize = 12_000;
    let stats = TestStats::new(LayoutKind::Wide, true, N_ROWS);
    // Gains rise and fall from tree to tree, so the search runs both too far ahead and not far enough.
    let gain_units = [1.0, 100.0, 0.01, 0.012, 1.0];
    let grow_all = |bins: &BinnedData, params: &TreeParams| {
        let mut grower = TreeGrower::new(bins, params);
        gain_units.map(|gain_unit| {
            let task = GrowTask {
                min_weight: 0.0,
                stats: stats.row_stats(),
                total: stats.sums(&rows_in(&[true; N_ROWS])),
                criterion: UNPENALISED,
                gain_unit,
                bag: Bag::All,
                root: None,
                key: key(0),
            };
            let (tree, leaf_sums) = grower.grow(&task).unwrap();
            (tree, leaf_sums, grower.rows.leaves.clone())
        })
    };
    TestTable::numbers(N_ROWS, 5).with_bins(Storage::Histograms, |bins| {
        let values = super::testing::input_values(bins);
        for params in [
            tree_params(Policy::Leafwise, usize::MAX, 40, 2),
            tree_params(Policy::Leafwise, 5, 20, 2),
            tree_params(Policy::Depthwise, 7, 50, 2),
            // These trees are deeper than one search can run ahead.
            tree_params(Policy::Depthwise, usize::MAX, usize::MAX, 20),
        ] {
            let on_one_thread = grow_all(bins, &params);
            let (tree, _, leaves) = &on_one_thread[0];
            assert!(
                (0..N_ROWS).all(|row| leaves[row] as usize == tree.leaf_of(|at| values[at][row]))
            );
            for n_threads in [2, 5] {
                let on_several = run_on_shared_pool(n_threads, || grow_all(bins, &params)).unwrap();
                assert!(on_several == on_one_thread, "{n_threads} threads");
            }
        }
    });
}
