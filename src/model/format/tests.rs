//! The formats against bytes that are written out by hand, as `docs/format.md` describes them.

use super::SIGNATURE;
use crate::data::{
    DatePart, Derived, Feature, Kind, Label, NumberRules, Operator, Rounding, Schema, TextRules,
};
use crate::model::{
    ByteSet, Combine, Ensemble, Input, Link, Node, Record, Rule, Split, StopReason, Tree,
};

/// A tag, whether the part is required, and its content.
type RawPart = (&'static str, bool, Vec<u8>);

/// A variant past the end of every stored enum.
const UNKNOWN: u8 = 99;

/// A model with every kind of column, label, input and rule.
fn example() -> Ensemble {
    let categories = vec![
        Label::Bool(true),
        Label::Int(-2),
        Label::Float(0.5),
        Label::Text("a".into()),
        Label::Bytes(vec![7]),
    ];
    let kinds =
        [Kind::Number, Kind::Instant, Kind::Duration, Kind::Categories(categories), Kind::Empty];
    let mut features = kinds.map(|kind| Feature::new(None, kind));
    features[0].name = Some("x".into());
    features[1].text_rules.strays = vec!["y".into()];
    features[1].text_rules.date_format = Some("%Y".into());
    features[3].text_rules.category_for_missing = Some("a".into());
    let by_threshold = Split {
        input: 0,
        rule: Rule::Threshold { threshold: 1.5, missing_right: true },
        children: [Node::Leaf(0), Node::Split(1)],
        gain: 3.0,
    };
    let by_groups = Split {
        input: 1,
        rule: Rule::Groups(Box::new(ByteSet([2; 32]))),
        children: [Node::Leaf(1), Node::Leaf(2)],
        gain: 4.0,
    };
    Ensemble {
        schema: Schema::new(features.into()),
        classes: vec![Label::Int(0), Label::Int(1)],
        inputs: vec![Input { column: 0, table: vec![] }, Input { column: 3, table: vec![1.0; 7] }],
        base: vec![0.25],
        trees: vec![Tree {
            splits: vec![by_threshold, by_groups],
            covers: vec![5.0; 3],
            values: vec![6.0; 3],
            first_output: 0,
        }],
        round_weights: vec![2.0],
        combine: Combine::Votes,
        link: Link::Logistic(8.0),
        baseline_hazard: None,
        record: Record {
            full_history: [].into(),
            params: "p".into(),
            annotations: "a".into(),
            recipes: "r".into(),
            history: [("h".into(), vec![9.0])].into(),
            restarts: vec![0],
            stop_reason: StopReason::MaxTime,
        },
    }
}

/// A list of equal numbers.
fn floats(len: u8, value: f64) -> Vec<u8> {
    [vec![len], value.to_le_bytes().repeat(len.into())].concat()
}

/// The categories of [`example`].
fn example_labels() -> Vec<u8> {
    [&[5, 0, 1, 1, 3, 2][..], &0.5f64.to_le_bytes(), &[3, 1, b'a', 4, 1, 7]].concat()
}

/// The parts of [`example`].
fn example_parts() -> Vec<RawPart> {
    let float = f64::to_le_bytes;
    let features = [
        &[5, 1, 1, b'x', 0, 0, 0, 0][..],
        &[0, 1, 1, 1, b'y', 1, 2, b'%', b'Y', 0],
        &[0, 2, 0, 0, 0],
        &[0, 3],
        &example_labels(),
        &[0, 0, 1, 1, b'a'],
        &[0, 4, 0, 0, 0],
    ]
    .concat();
    let by_threshold = [&[0, 0][..], &float(1.5), &[1, 1, 0, 0, 1], &float(3.0)].concat();
    let by_groups = [&[1, 1][..], &[2; 32], &[1, 1, 1, 2], &float(4.0)].concat();
    let trees = [vec![1, 2], by_threshold, by_groups, floats(3, 5.0), floats(3, 6.0), vec![0]];
    vec![
        ("features", true, features),
        ("classes", true, vec![2, 1, 0, 1, 2]),
        ("inputs", true, [vec![2, 0, 0, 1, 3], floats(7, 1.0)].concat()),
        ("base", true, floats(1, 0.25)),
        ("trees", true, trees.concat()),
        ("round_weights", true, floats(1, 2.0)),
        ("combine", true, vec![1]),
        ("link", true, [&[3][..], &float(8.0)].concat()),
        ("params", false, vec![1, b'p']),
        ("annotations", false, vec![1, b'a']),
        ("recipes", false, vec![1, b'r']),
        ("history", false, [vec![1, 1, b'h'], floats(1, 9.0)].concat()),
        ("restarts", false, vec![1, 0]),
        ("stop_reason", false, vec![4]),
    ]
}

fn framed(version: u32, body: &[u8]) -> Vec<u8> {
    let mut bytes = [&SIGNATURE[..], &version.to_le_bytes(), body].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn file_of(parts: &[RawPart]) -> Vec<u8> {
    let encode = |part| postcard::to_vec(part).unwrap();
    framed(2, &parts.iter().flat_map(encode).collect::<Vec<u8>>())
}

/// The example's file, with other content in one part.
fn file_with(tag: &str, content: &[u8]) -> Vec<u8> {
    let mut parts = example_parts();
    parts.iter_mut().find(|part| part.0 == tag).unwrap().2 = content.to_vec();
    file_of(&parts)
}

#[track_caller]
fn assert_refused_as(word: &str, bytes: &[u8]) {
    let message = Ensemble::from_bytes(bytes).unwrap_err().to_string();
    for verdict in ["newer", "damaged"] {
        assert_eq!(message.contains(verdict), verdict == word, "{message}");
    }
}

#[test]
fn format_2_has_the_documented_bytes() {
    let file = file_of(&example_parts());
    example().check().unwrap();
    assert_eq!(example().to_bytes(), file);
    assert_eq!(Ensemble::from_bytes(&file).unwrap(), example());
}

#[test]
fn a_calibrated_link_has_an_intercept_for_each_class() {
    let link = |intercepts: Vec<u8>| [&[5][..], &8f64.to_le_bytes(), &intercepts].concat();
    let file = file_with("link", &link(floats(2, 0.5)));
    let ensemble = Ensemble::from_bytes(&file).unwrap();
    assert_eq!(ensemble.link, Link::Calibrated { scale: 8.0, intercepts: vec![0.5; 2] });
    assert_eq!(ensemble.to_bytes(), file);
    ensemble.check().unwrap();
    for intercepts in [floats(0, 0.5), floats(1, 0.5), floats(3, 0.5), floats(2, f64::NAN)] {
        let ensemble = Ensemble::from_bytes(&file_with("link", &link(intercepts))).unwrap();
        assert!(ensemble.check().is_err());
    }
}

#[test]
fn parts_that_only_some_models_have_have_the_documented_bytes() {
    let mut ensemble = example();
    ensemble.schema.features[3].number_rules = NumberRules {
        missing_range: Some([0.5; 2]),
        absent_is_missing: true,
        rounding: Some(Rounding::Float32Down),
    };
    ensemble.record.full_history = [("f".into(), vec![0.5; 3])].into();
    let mut parts = example_parts();
    let rules = [&[1, 3, 1][..], &floats(2, 0.5)[1..], &[1, 1, 1]].concat();
    parts.insert(1, ("number_rules", true, rules));
    parts.insert(
        parts.len() - 2,
        ("full_history", false, [vec![1, 1, b'f'], floats(3, 0.5)].concat()),
    );
    assert_eq!(ensemble.to_bytes(), file_of(&parts));
    assert_eq!(Ensemble::from_bytes(&file_of(&parts)).unwrap(), ensemble);

    parts[1].2[1] = 5;
    assert_refused_as("damaged", &file_of(&parts));
}

fn with_derived(derived: Vec<Derived>) -> Ensemble {
    let mut ensemble = example();
    ensemble.schema.derived = derived;
    ensemble
}

#[test]
fn derived_features_have_the_documented_bytes() {
    let ensemble = with_derived(vec![
        Derived::Arithmetic { columns: [1, 2], operator: Operator::Subtract },
        Derived::Oblique { columns: vec![0, 2], weights: vec![0.5; 2] },
        Derived::Relative { columns: [0, 3], means: vec![1.5; 7] },
        Derived::Combination { columns: vec![3, 3], keys: vec![8, 48] },
        Derived::DatePart { column: 1, part: DatePart::DayOfYear },
        Derived::Word { column: 3, word: "w".into() },
    ]);
    let content = [
        &[6, 0, 1, 2, 1][..],
        &[1, 2, 0, 2],
        &floats(2, 0.5),
        &[2, 0, 3],
        &floats(7, 1.5),
        &[3, 2, 3, 3, 2, 8, 48],
        &[4, 1, 4],
        &[5, 3, 1, b'w'],
    ];
    let mut parts = example_parts();
    parts.insert(1, ("derived", true, content.concat()));
    ensemble.check().unwrap();
    assert_eq!(ensemble.to_bytes(), file_of(&parts));
    assert_eq!(Ensemble::from_bytes(&file_of(&parts)).unwrap(), ensemble);

    for unknown in [vec![1, UNKNOWN], vec![1, 0, 1, 2, UNKNOWN], vec![1, 4, 1, UNKNOWN]] {
        parts[1].2 = unknown;
        assert_refused_as("newer", &file_of(&parts));
    }
}

#[test]
fn derived_features_that_do_not_fit_their_columns_are_damaged() {
    let sum = |columns| Derived::Arithmetic { columns, operator: Operator::Add };
    let oblique = |columns, weights| Derived::Oblique { columns, weights };
    let relative = |columns, len| Derived::Relative { columns, means: vec![0.0; len] };
    let combination = |columns, keys| Derived::Combination { columns, keys };
    let faulty = [
        sum([0, 5]),
        sum([0, 3]),
        sum([4, 0]),
        oblique(vec![], vec![]),
        oblique(vec![0, 2], vec![1.0]),
        oblique(vec![0, 1], vec![1.0; 2]),
        oblique(vec![0], vec![f64::NAN]),
        relative([0, 3], 6),
        relative([3, 3], 7),
        relative([0, 2], 0),
        combination(vec![], vec![]),
        combination(vec![3, 0], vec![]),
        combination(vec![3, 3], vec![2, 2]),
        combination(vec![3, 3], vec![49]),
        combination(vec![3; 19], vec![]),
        combination(vec![3; 99], vec![]),
        Derived::DatePart { column: 2, part: DatePart::Hour },
        Derived::Word { column: 0, word: "w".into() },
    ];
    for derived in faulty {
        let message = with_derived(vec![derived]).check().unwrap_err().to_string();
        assert!(message.contains("damaged: a derived feature"), "{message}");
    }
    with_derived(vec![combination(vec![3; 18], vec![])]).check().unwrap();
}

#[test]
fn format_1_has_the_documented_bytes() {
    let mut parts = example_parts();
    parts[0].2 = [&[5, 1, 1, b'x', 0, 0, 1, 0, 2, 0, 3][..], &example_labels(), &[0, 4]].concat();
    parts[2].2 = [vec![2, 0, 0, 3], floats(7, 1.0)].concat();
    let body: Vec<u8> = parts.into_iter().flat_map(|part| part.2).collect();
    let mut expected = example();
    for feature in &mut expected.schema.features {
        feature.text_rules = TextRules::default();
    }
    assert_eq!(Ensemble::from_bytes(&framed(1, &body)).unwrap(), expected);
    assert_refused_as("damaged", &framed(1, &[body, vec![0]].concat()));
}

#[test]
fn saved_files_survive_conversion_to_format_2() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/saved");
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "rboost") {
            let saved = std::fs::read(path).unwrap();
            let ensemble = Ensemble::from_bytes(&saved).unwrap();
            let converted = ensemble.to_bytes();
            // Debug text is compared because a table may hold NaN, which never equals itself.
            let again = Ensemble::from_bytes(&converted).unwrap();
            assert_eq!(format!("{again:?}"), format!("{ensemble:?}"));
            assert!(converted.len() < saved.len() + 200);
        }
    }
}

#[test]
fn parts_come_in_any_order_and_unknown_optional_ones_are_skipped() {
    let mut parts = example_parts();
    parts.reverse();
    parts.insert(3, ("unknown", false, vec![255; 300]));
    assert_eq!(Ensemble::from_bytes(&file_of(&parts)).unwrap(), example());
}

#[test]
fn optional_parts_may_be_absent() {
    let mut parts = example_parts();
    parts.retain(|part| part.1);
    let record = Record { stop_reason: StopReason::Unknown, ..Record::default() };
    let expected = Ensemble { record, ..example() };
    assert_eq!(Ensemble::from_bytes(&file_of(&parts)).unwrap(), expected);
}

#[test]
fn what_a_later_release_may_add_is_called_newer() {
    let mut parts = example_parts();
    parts.push(("unknown", true, vec![]));
    assert_refused_as("newer", &file_of(&parts));
    assert_refused_as("newer", &framed(3, b"any body"));

    assert_refused_as("newer", &file_with("link", &[UNKNOWN, 1, 2, 3]));
    assert_refused_as("newer", &file_with("combine", &[UNKNOWN]));
    assert_refused_as("newer", &file_with("features", &[1, 0, UNKNOWN]));
    assert_refused_as("newer", &file_with("classes", &[1, UNKNOWN]));
    assert_refused_as("newer", &file_with("inputs", &[1, UNKNOWN]));
    assert_refused_as("newer", &file_with("trees", &[1, 1, 0, UNKNOWN]));
}

#[test]
fn an_unknown_variant_refuses_a_file_only_in_a_required_part() {
    let mut expected = example();
    expected.record.stop_reason = StopReason::Unknown;
    assert_eq!(Ensemble::from_bytes(&file_with("stop_reason", &[UNKNOWN, 1])).unwrap(), expected);
    assert_eq!(Ensemble::from_bytes(&expected.to_bytes()).unwrap(), expected);

    let mut parts = example_parts();
    *parts.last_mut().unwrap() = ("stop_reason", true, vec![UNKNOWN]);
    assert_refused_as("newer", &file_of(&parts));
}

#[test]
fn a_required_part_that_replaces_a_known_one_is_called_newer() {
    for replaced in 0..example_parts().len() {
        let mut parts = example_parts();
        parts[replaced] = ("successor", true, vec![]);
        assert_refused_as("newer", &file_of(&parts));
    }
}

#[test]
fn what_no_release_writes_is_called_damaged() {
    let parts = example_parts();
    assert_refused_as("damaged", &file_of(&parts[1..]));
    assert_refused_as("damaged", &file_of(&[&parts[..], &parts[..1]].concat()));
    assert_refused_as("damaged", &framed(0, &[]));
    for (tag, _, content) in &parts {
        assert_refused_as("damaged", &file_with(tag, &[content, &[0][..]].concat()));
        for len in 0..content.len() {
            assert_refused_as("damaged", &file_with(tag, &content[..len]));
        }
    }

    let mut flipped_version = file_of(&parts);
    flipped_version[SIGNATURE.len()] ^= 1;
    assert_refused_as("damaged", &flipped_version);
}
