//! Every prediction engine against the plain walk, on random trees of every shape.

use rboost::model::{Combine, Ensemble, Input, Link, Node, Record, Rule, Split, Tree};
use rboost::{Feature, Kind, Label, Model, Output, PredictOptions, Schema, Table};

const CATEGORIES: usize = 254;
const COLUMNS: usize = 4;

struct Random(u64);

impl Random {
    fn below(&mut self, count: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % count
    }

    /// From few enough to meet often, and enough to need several ladders.
    fn threshold(&mut self) -> f64 {
        [f64::INFINITY, f64::MIN, 0.0]
            .get(self.below(60))
            .copied()
            .unwrap_or(self.below(700) as f64 / 7.0 - 50.0)
    }

    fn question(&mut self, with_sets: bool) -> (u32, Rule) {
        match self.below(COLUMNS - usize::from(!with_sets)) {
            3 => (3, Rule::Groups(Box::new((0..=255).filter(|_| self.below(2) == 0).collect()))),
            input => (
                input as u32,
                Rule::Threshold { threshold: self.threshold(), missing_right: self.below(2) == 0 },
            ),
        }
    }

    /// Splits leaves level by level, with one question for each level or not, or else at random.
    fn tree(&mut self, n_splits: usize, shape: usize, width: usize, with_sets: bool) -> Tree {
        let (mut splits, mut open, mut question) =
            (Vec::<Split>::new(), vec![None::<(usize, usize)>], self.question(with_sets));
        for at in 0..n_splits {
            if let Some((parent, side)) =
                open.remove(if shape < 2 { 0 } else { self.below(open.len()) })
            {
                splits[parent].children[side] = Node::Split(at as u32);
            }
            if shape > 0 || (at + 1).is_power_of_two() {
                question = self.question(with_sets);
            }
            splits.push(Split {
                input: question.0,
                rule: question.1.clone(),
                children: [Node::Leaf(0); 2],
                gain: 0.0,
            });
            open.extend([Some((at, 0)), Some((at, 1))]);
        }
        open.iter()
            .flatten()
            .zip(0..)
            .for_each(|(&(parent, side), leaf)| splits[parent].children[side] = Node::Leaf(leaf));
        let values =
            (0..open.len() * width).map(|_| self.below(1000) as f64 / 999.0 - 0.5).collect();
        Tree {
            splits,
            covers: vec![1.0; open.len()],
            values,
            first_output: self.below(3 - width) as u32,
        }
    }

    fn row(&mut self) -> [f64; COLUMNS] {
        let mut row = [(); COLUMNS].map(|()| {
            let near = self.threshold();
            [near, near.next_up(), near.next_down(), -near, f64::NAN][self.below(5)]
        });
        row[3] = self.below(CATEGORIES + 9) as f64;
        row
    }
}

fn model(trees: Vec<Tree>) -> Model {
    let mut features = vec![Feature { name: None, kind: Kind::Number }; COLUMNS];
    features[3].kind = Kind::Categories((0..CATEGORIES as i128).map(Label::Int).collect());
    let input = |column| Input {
        column,
        table: (0..if column == 3 { 256 } else { 0 }).map(f64::from).collect(),
    };
    Model::new(Ensemble {
        schema: Schema { features },
        classes: Vec::new(),
        inputs: (0..COLUMNS as u32).map(input).collect(),
        base: vec![0.25, -0.5],
        round_weights: vec![1.0; trees.len()],
        trees,
        combine: Combine::Sum,
        link: Link::Identity,
        record: Record::default(),
    })
    .unwrap()
}

#[test]
fn every_engine_agrees_with_the_plain_walk() {
    let mut random = Random(1);
    for (case, n_splits) in
        [0, 1, 3, 7, 31, 63, 150, 189, 255, 400, 1500].into_iter().cycle().take(11 * 12).enumerate()
    {
        let variant = case / 11;
        let model = model(
            (0..9)
                .map(|_| random.tree(n_splits, variant % 3, 1 + variant / 3 % 2, variant >= 6))
                .collect(),
        );
        let rows: Vec<[f64; COLUMNS]> = (0..300).map(|_| random.row()).collect();
        let table = Table::from_rows(rows.as_flattened(), COLUMNS).unwrap();
        let batch = model.compute(&table, Output::Raw, PredictOptions::default()).unwrap();
        let leaves = model.leaves(&table, 0..9, PredictOptions::default()).unwrap();
        for ((row, batch), leaves) in rows.iter().zip(batch.chunks(2)).zip(leaves.chunks(9)) {
            let code = if row[3] < CATEGORIES as f64 { row[3] + 2.0 } else { 1.0 };
            let mut plain = model.ensemble().base.clone();
            for (tree, &found) in model.ensemble().trees.iter().zip(leaves) {
                let leaf = tree.leaf_of(|input| if input == 3 { code } else { row[input] });
                assert_eq!(leaf, found as usize, "case {case}");
                plain[tree.first_output as usize..]
                    .iter_mut()
                    .zip(tree.leaf_values(leaf))
                    .for_each(|(sum, value)| *sum += value);
            }
            // Stumps are summed on a grid, which is as close to the plain sum as rounding allows.
            let tolerance = if n_splits <= 1 { 1e-14 } else { 0.0 };
            assert!(
                plain.iter().zip(batch).all(|(plain, batch)| (plain - batch).abs() <= tolerance),
                "case {case}"
            );
            assert_eq!(
                model.predict(&Table::from_rows(row, COLUMNS).unwrap()).unwrap(),
                batch,
                "case {case}"
            );
        }
    }
}
