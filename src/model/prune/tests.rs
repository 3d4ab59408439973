//! Pruning, on a model of one column of text and one of numbers.

use crate::data::{
    BoundColumns, Column, Derived, Feature, Kind, Label, Meaning, Operator, RowSelection, Schema,
    Table,
};
use crate::model::{Combine, Ensemble, Input, Link, Node, Record, Rule, Split, Tree};

const TEXTS: [&str; 7] = ["12", "Good", "NA", "bad lens", "fine", "good", "good lens"];
const NEW_TEXTS: [&str; 6] = ["GOOD", "FINE", "na", "a new lens", "12.0", ""];

// The model's inputs. The first treats only "good" otherwise than an unseen text.
const ONLY_GOOD: u32 = 0;
const EVERY_TEXT: u32 = 1;
const SQUARE: u32 = 3;
const LENS: u32 = 5;
const RELATIVE: u32 = 6;

/// A model with a stump on each of these inputs.
fn model(used_inputs: &[u32]) -> Ensemble {
    let texts = Kind::Categories(TEXTS.map(Label::from).into());
    let mut schema = Schema::new(vec![Feature::new(None, texts), Feature::new(None, Kind::Number)]);
    let codes: Vec<f64> = (0..schema.n_codes(0)).map(|code| code as f64).collect();
    schema.derived = vec![
        Derived::Arithmetic { columns: [1, 1], operator: Operator::Multiply },
        Derived::Word { column: 0, word: "bad".into() },
        Derived::Word { column: 0, word: "lens".into() },
        Derived::Relative { columns: [1, 0], means: codes.clone() },
    ];
    let only_good = vec![-1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0];
    let mut inputs = vec![Input { column: 0, table: only_good }, Input { column: 0, table: codes }];
    inputs.extend((1..6).map(|column| Input { column, table: Vec::new() }));
    let stump = |&input: &u32| Tree {
        splits: vec![Split {
            input,
            rule: Rule::Threshold { threshold: 0.5, missing_right: false },
            children: [Node::Leaf(0), Node::Leaf(1)],
            gain: 1.0,
        }],
        covers: vec![1.0; 2],
        values: vec![0.0, 1.0],
        first_output: 0,
    };
    Ensemble {
        schema,
        classes: Vec::new(),
        inputs,
        base: vec![0.0],
        trees: used_inputs.iter().map(stump).collect(),
        round_weights: vec![1.0; used_inputs.len()],
        combine: Combine::Sum,
        link: Link::Identity,
        baseline_hazard: None,
        record: Record::default(),
    }
}

/// The values that each stump splits on, in rows of known and of new texts.
fn split_values(ensemble: &Ensemble) -> Vec<Vec<f64>> {
    let cells: Vec<Label> = TEXTS.into_iter().chain(NEW_TEXTS).map(Label::from).collect();
    let numbers: Vec<f64> = (0..cells.len()).map(|row| row as f64).collect();
    let column = |meaning| Column { values: numbers[..].into(), meaning };
    let columns = vec![column(Meaning::Text(cells)), column(Meaning::Number)];
    let table = Table::from_columns(columns).unwrap();
    let columns =
        BoundColumns::new(&ensemble.schema, &table, RowSelection::Range(0..table.n_rows()))
            .unwrap();
    let read = |tree: &Tree| {
        let mut values = vec![0.0; numbers.len()];
        let input = &ensemble.inputs[tree.splits[0].input as usize];
        input.read(&columns, RowSelection::Range(0..numbers.len()), &mut values);
        values
    };
    ensemble.trees.iter().map(read).collect()
}

/// Prunes a model, checks that its splits see the same values, and returns it with its texts.
fn pruned(mut ensemble: Ensemble) -> (Ensemble, Vec<String>) {
    let before = split_values(&ensemble);
    ensemble.prune_derived();
    ensemble.check().unwrap();
    assert_eq!(split_values(&ensemble), before);
    let texts = ensemble.schema.features[0].categories().iter().map(Label::to_string).collect();
    (ensemble, texts)
}

#[test]
fn unused_features_go_and_so_do_texts_that_read_as_unseen() {
    let original = model(&[LENS, ONLY_GOOD, SQUARE]);
    let (ensemble, texts) = pruned(original.clone());
    assert_eq!(ensemble.schema.derived, [0, 2].map(|at| original.schema.derived[at].clone()));
    assert!(ensemble.inputs.iter().map(|input| input.column).eq([0, 1, 2, 3]));
    // Without "Good" that text would read as "good", and without "NA" that one would be missing.
    assert_eq!(texts, ["12", "Good", "NA", "good"]);
}

#[test]
fn texts_stay_if_an_input_or_a_mean_tells_them_apart() {
    for input in [EVERY_TEXT, RELATIVE] {
        assert_eq!(pruned(model(&[LENS, input])).1, TEXTS);
    }
}

#[test]
fn a_column_of_which_only_words_are_used_still_holds_text() {
    let mut ensemble = model(&[LENS]);
    let texts = ["a long one", "b", "c d", "e f", "g h", "i j", "k l"].map(Label::from);
    ensemble.schema.features[0].kind = Kind::Categories(texts.into());
    let (ensemble, texts) = pruned(ensemble);
    assert_eq!(texts, ["b"]);
    assert!(ensemble.inputs.iter().map(|input| input.column).eq([1, 2]));
}
