//! Every way of predicting, and TreeSHAP, against naive versions, on random trees of every shape.
//!
//! These run at the CPU level that `RBOOST_SIMD` names, and `.ci/run` repeats them at each.

use rboost::model::{Combine, Ensemble, Input, Link, Node, Record, Rule, Split, Tree};
use rboost::{
    Explainer, Feature, Kind, Label, Model, Output, PredictOptions, Schema, Stages, Table,
};

/// Enough for a path to need several quadrature points, and few enough to try every coalition.
const MAX_COLUMNS: usize = 8;
/// This column holds categories, and the others numbers.
const CATEGORY_COLUMN: usize = 0;
const N_CATEGORIES: usize = 254;
const N_OUTPUTS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Shape {
    /// Grown level by level, with one split for each level.
    Symmetric,
    /// Grown level by level.
    Balanced,
    /// Grown by splitting a random leaf each time.
    Uneven,
}

/// What the random trees of one model have in common.
#[derive(Clone, Copy, Debug)]
struct Case {
    n_columns: usize,
    n_splits: usize,
    shape: Shape,
    /// The number of outputs of a tree.
    width: usize,
    has_categorical_splits: bool,
}

fn cases(n_columns: usize, sizes: &[usize]) -> Vec<Case> {
    let mut cases = Vec::new();
    for &n_splits in sizes {
        for shape in [Shape::Symmetric, Shape::Balanced, Shape::Uneven] {
            for width in 1..=N_OUTPUTS {
                for has_categorical_splits in [false, true] {
                    cases.push(Case { n_columns, n_splits, shape, width, has_categorical_splits });
                }
            }
        }
    }
    cases
}

/// A linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % count
    }

    /// There are few enough for values to hit them often, but too many for one byte column.
    fn threshold(&mut self) -> f64 {
        match self.below(60) {
            0 => f64::INFINITY,
            1 => f64::MIN,
            2 => 0.0,
            _ => self.below(700) as f64 / 7.0 - 50.0,
        }
    }

    /// A split whose children are still to be set.
    fn split(&mut self, case: Case) -> Split {
        let first_column = if case.has_categorical_splits { 0 } else { CATEGORY_COLUMN + 1 };
        let column = first_column + self.below(case.n_columns - first_column);
        let rule = if column == CATEGORY_COLUMN {
            Rule::Groups(Box::new((0..=u8::MAX).filter(|_| self.below(2) == 0).collect()))
        } else {
            Rule::Threshold { threshold: self.threshold(), missing_right: self.below(2) == 0 }
        };
        Split { input: column as u32, rule, children: [Node::Leaf(0); 2], gain: 0.0 }
    }

    fn tree(&mut self, case: Case) -> Tree {
        let mut splits: Vec<Split> = Vec::new();
        // The parent and the side of each child that has not been split.
        let mut open: Vec<(usize, usize)> = Vec::new();
        for index in 0..case.n_splits {
            if index > 0 {
                let next = if case.shape == Shape::Uneven { self.below(open.len()) } else { 0 };
                let (parent, side) = open.remove(next);
                splits[parent].children[side] = Node::Split(index as u32);
            }
            let starts_level = (index + 1).is_power_of_two();
            if case.shape == Shape::Symmetric && !starts_level {
                splits.push(splits[index - 1].clone());
            } else {
                splits.push(self.split(case));
            }
            open.extend([(index, 0), (index, 1)]);
        }
        for (leaf, (parent, side)) in open.into_iter().enumerate() {
            splits[parent].children[side] = Node::Leaf(leaf as u32);
        }
        let n_leaves = case.n_splits + 1;
        let n_values = n_leaves * case.width;
        Tree {
            splits,
            covers: (0..n_leaves).map(|_| 1.0 + self.below(9) as f64).collect(),
            values: (0..n_values).map(|_| self.below(1000) as f64 / 999.0 - 0.5).collect(),
            first_output: self.below(N_OUTPUTS - case.width + 1) as u32,
        }
    }

    fn model(&mut self, case: Case, n_trees: usize) -> Model {
        let mut features = vec![Feature::new(None, Kind::Number); case.n_columns];
        let mut inputs: Vec<Input> =
            (0..case.n_columns as u32).map(|column| Input { column, table: Vec::new() }).collect();
        let labels = (0..N_CATEGORIES as i128).map(Label::Int);
        features[CATEGORY_COLUMN].kind = Kind::Categories(labels.collect());
        inputs[CATEGORY_COLUMN].table = (0..=u8::MAX).map(f64::from).collect();
        let ensemble = Ensemble {
            schema: Schema::new(features),
            classes: Vec::new(),
            inputs,
            base: vec![0.25, -0.5],
            trees: (0..n_trees).map(|_| self.tree(case)).collect(),
            round_weights: vec![1.0; n_trees],
            combine: Combine::Sum,
            link: Link::Identity,
            baseline_hazard: None,
            record: Record::default(),
        };
        Model::new(ensemble).unwrap()
    }

    /// A row with numbers at and next to thresholds, missing values, and some unseen categories.
    fn row(&mut self, case: Case) -> Vec<f64> {
        let mut number = || {
            let near = self.threshold();
            [near, near.next_up(), near.next_down(), -near, f64::NAN][self.below(5)]
        };
        let mut row: Vec<f64> = (0..case.n_columns).map(|_| number()).collect();
        row[CATEGORY_COLUMN] = self.below(N_CATEGORIES + 9) as f64;
        row
    }

    fn rows(&mut self, case: Case, n_rows: usize) -> Vec<f64> {
        (0..n_rows).flat_map(|_| self.row(case)).collect()
    }
}

/// A row's value for an input. An unseen category has the code 1, and known ones count on from 2.
fn input_value(row: &[f64], input: usize) -> f64 {
    if input != CATEGORY_COLUMN {
        row[input]
    } else if row[input] < N_CATEGORIES as f64 {
        row[input] + 2.0
    } else {
        1.0
    }
}

fn naive_leaf(tree: &Tree, row: &[f64]) -> usize {
    tree.leaf_of(|input| input_value(row, input))
}

fn naive_scores(ensemble: &Ensemble, n_trees: usize, row: &[f64]) -> Vec<f64> {
    let mut scores = ensemble.base.clone();
    for tree in &ensemble.trees[..n_trees] {
        for (output, value) in tree.leaf_values(naive_leaf(tree, row)).iter().enumerate() {
            scores[tree.first_output as usize + output] += value;
        }
    }
    scores
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64], tolerance: f64, case: Case) {
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for (found, expected) in found.iter().zip(expected) {
        assert!((found - expected).abs() <= tolerance, "{found} is not {expected} in {case:?}");
    }
}

#[test]
fn every_predictor_agrees_with_a_naive_traversal() {
    // These are two full bundles and one more tree, and a full tile and part of another.
    const N_TREES: usize = 9;
    const N_ROWS: usize = 550;
    let options = PredictOptions::default();
    let mut random = Random(1);
    for case in cases(4, &[0, 1, 3, 7, 8, 31, 63, 255, 256, 2046, 2047]) {
        let model = random.model(case, N_TREES);
        let ensemble = model.ensemble();
        let values = random.rows(case, N_ROWS);
        let table = Table::from_rows(&values, case.n_columns).unwrap();
        let rows = || values.chunks(case.n_columns);
        let naive = |n_trees| -> Vec<f64> {
            rows().flat_map(|row| naive_scores(ensemble, n_trees, row)).collect()
        };
        // Stumps are summed in fixed point, which rounds their values.
        let tolerance = if case.n_splits <= 1 { 1e-14 } else { 0.0 };

        let batch = model.compute(&table, Output::Raw, options).unwrap();
        assert_close(&batch, &naive(N_TREES), tolerance, case);

        let predict = |row| model.predict(&Table::from_rows(row, case.n_columns).unwrap()).unwrap();
        assert_close(&rows().flat_map(predict).collect::<Vec<_>>(), &batch, 0.0, case);

        let leaves_of = |row| ensemble.trees.iter().map(move |tree| naive_leaf(tree, row) as u32);
        let leaves = model.leaves(&table, 0..N_TREES, options).unwrap();
        assert!(rows().flat_map(leaves_of).eq(leaves), "{case:?}");

        let mut stages = Stages::default();
        let mut next_stage = || stages.next(&model, &table, Output::Raw, options).unwrap();
        for n_trees in 1..N_TREES {
            assert_close(&next_stage().unwrap(), &naive(n_trees), tolerance, case);
        }
        assert_close(&next_stage().unwrap(), &batch, 0.0, case);
        assert_eq!(next_stage(), None);
    }
}

#[test]
fn leaves_of_trees_that_the_model_lacks_are_an_error() {
    let mut random = Random(3);
    let case = cases(4, &[3])[0];
    let model = random.model(case, 5);
    let values = random.rows(case, 2);
    let table = Table::from_rows(&values, case.n_columns).unwrap();
    let leaves = |start, end| model.leaves(&table, start..end, PredictOptions::default());
    assert_eq!(leaves(4, 5).unwrap().len(), 2);
    assert!(leaves(5, 5).unwrap().is_empty());
    for (start, end) in [(0, 6), (6, 6), (3, 2)] {
        assert!(leaves(start, end).unwrap_err().to_string().contains("5 trees"));
    }
}

#[test]
fn threads_and_offsets_keep_each_rows_own_result() {
    // The model is large enough to be predicted in blocks of tiles, of which the last is not full.
    const N_ROWS: usize = 10_001;
    const N_TREES: usize = 250;
    let mut random = Random(2);
    let case = Case { shape: Shape::Uneven, ..cases(4, &[255])[0] };
    let model = random.model(case, N_TREES);
    let values = random.rows(case, N_ROWS);
    let table = Table::from_rows(&values, case.n_columns).unwrap();
    let offset: Vec<f64> = (0..N_ROWS).map(|row| row as f64).collect();
    let mut expected = Vec::new();
    for (row, offset) in values.chunks(case.n_columns).zip(&offset) {
        expected.extend(
            naive_scores(model.ensemble(), N_TREES, row).iter().map(|score| score + offset),
        );
    }
    for n_jobs in [1, 2, 5] {
        let options = PredictOptions { offset: Some(&offset), n_jobs: Some(n_jobs), poll: None };
        assert_close(&model.compute(&table, Output::Raw, options).unwrap(), &expected, 0.0, case);
    }
}

/// The mean value of an output below a node, and the node's training weight. Splits on the `known`
/// columns, a bit set, follow the row. Other splits average their sides by weight.
fn conditional_mean(
    tree: &Tree,
    node: Node,
    output: usize,
    row: &[f64],
    known: usize,
) -> (f64, f64) {
    let split = match node {
        Node::Leaf(leaf) => {
            return (tree.leaf_values(leaf as usize)[output], tree.covers[leaf as usize]);
        }
        Node::Split(index) => &tree.splits[index as usize],
    };
    let [(left, left_cover), (right, right_cover)] =
        split.children.map(|child| conditional_mean(tree, child, output, row, known));
    let cover = left_cover + right_cover;
    let mean = if known & (1 << split.input) == 0 {
        (left * left_cover + right * right_cover) / cover
    } else if split.rule.goes_right(input_value(row, split.input as usize)) {
        right
    } else {
        left
    };
    (mean, cover)
}

/// The model's mean outputs for each subset of known columns.
fn coalition_values(ensemble: &Ensemble, row: &[f64]) -> Vec<Vec<f64>> {
    let mut values = vec![ensemble.base.clone(); 1 << row.len()];
    for (known, scores) in values.iter_mut().enumerate() {
        for tree in &ensemble.trees {
            for output in 0..tree.width() {
                let (mean, _) = conditional_mean(tree, tree.root(), output, row, known);
                scores[tree.first_output as usize + output] += mean;
            }
        }
    }
    values
}

/// A player's Shapley value by its definition. Players and coalitions are bit sets.
fn shapley_value(player: usize, all_players: usize, value: impl Fn(usize) -> f64) -> f64 {
    let factorial = |n: u32| (1..=n).map(f64::from).product::<f64>();
    let others = all_players & !player;
    let mut total = 0.0;
    for coalition in (0..=others).filter(|coalition| coalition & !others == 0) {
        let n_before = coalition.count_ones();
        let n_orders = factorial(n_before) * factorial(others.count_ones() - n_before);
        total += n_orders * (value(coalition | player) - value(coalition));
    }
    total / factorial(all_players.count_ones())
}

/// A row's SHAP values and interaction values, laid out as the explainer's are.
fn naive_shap(values: &[Vec<f64>], n_columns: usize) -> (Vec<f64>, Vec<f64>) {
    let all = (1 << n_columns) - 1;
    let mut shap = vec![0.0; n_columns * N_OUTPUTS];
    let mut interactions = vec![0.0; n_columns * n_columns * N_OUTPUTS];
    for output in 0..N_OUTPUTS {
        let value = |known: usize| values[known][output];
        let cell = |a: usize, b: usize| (a * n_columns + b) * N_OUTPUTS + output;
        for a in 0..n_columns {
            let own = shapley_value(1 << a, all, value);
            shap[a * N_OUTPUTS + output] = own;
            interactions[cell(a, a)] = own;
            for b in (0..n_columns).filter(|&b| b != a) {
                let gain_from_b = |known: usize| value(known | 1 << b) - value(known);
                let half = shapley_value(1 << a, all & !(1 << b), gain_from_b) / 2.0;
                interactions[cell(a, b)] = half;
                interactions[cell(a, a)] -= half;
            }
        }
    }
    (shap, interactions)
}

#[test]
fn tree_shap_agrees_with_the_definition_of_shapley_values() {
    // These are too many rows to go one by one.
    const N_ROWS: usize = 19;
    const TOLERANCE: f64 = 1e-12;
    let options = PredictOptions::default();
    let mut random = Random(3);
    for case in [cases(4, &[0, 1, 7]), cases(MAX_COLUMNS, &[100])].concat() {
        let model = random.model(case, 2);
        let explainer = Explainer::new(&model).unwrap();
        let values = random.rows(case, N_ROWS);
        let mut all_shap = Vec::new();
        let mut all_interactions = Vec::new();
        for row in values.chunks(case.n_columns) {
            let coalitions = coalition_values(model.ensemble(), row);
            let (shap, interactions) = naive_shap(&coalitions, case.n_columns);
            let table = Table::from_rows(row, case.n_columns).unwrap();
            assert_close(&explainer.expected_values(), &coalitions[0], TOLERANCE, case);
            assert_close(&explainer.values(&table, options).unwrap(), &shap, TOLERANCE, case);
            all_shap.extend(shap);
            all_interactions.extend(interactions);
        }
        let table = Table::from_rows(&values, case.n_columns).unwrap();
        assert_close(&explainer.values(&table, options).unwrap(), &all_shap, TOLERANCE, case);
        let interactions = explainer.interactions(&table, options).unwrap();
        assert_close(&interactions, &all_interactions, TOLERANCE, case);
    }
}

#[test]
fn many_rows_get_the_shap_values_that_each_gets_alone() {
    const N_DISTINCT: usize = 37;
    let mut random = Random(4);
    // Tables serve from 256 rows on, and up to the depth that 1,023 splits fill.
    for (case, n_rows) in [(1, 255), (1, 256), (7, 600), (63, 3000), (300, 3000), (1023, 3000)]
        .into_iter()
        .flat_map(|(size, n_rows)| cases(MAX_COLUMNS, &[size]).into_iter().zip([n_rows; 12]))
    {
        let explainer = Explainer::new(&random.model(case, 2)).unwrap();
        let explain = |values: &[f64], n_jobs| {
            let table = Table::from_rows(values, case.n_columns).unwrap();
            explainer.values(&table, PredictOptions { n_jobs, ..Default::default() }).unwrap()
        };
        let distinct = random.rows(case, N_DISTINCT);
        let alone = distinct.chunks(case.n_columns).flat_map(|row| explain(row, None));
        let repeated = |values: Vec<f64>| -> Vec<f64> {
            values.iter().copied().cycle().take(values.len() / N_DISTINCT * n_rows).collect()
        };
        let expected = repeated(alone.collect());
        let rows = repeated(distinct);
        let together = explain(&rows, Some(1));
        assert_close(&together, &expected, 1e-12, case);
        assert_close(&explain(&rows, Some(3)), &together, 0.0, case);
    }
}
