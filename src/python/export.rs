//! A model as plain Python values, for its attributes, for printing trees and for ONNX.
//!
//! `python/rboost/_ensemble.py` and `_derived.py` give names to the fields of the tuples that are made here.

use super::table::labels_to_python;
use crate::model::{Combine, Ensemble, Link, Node, Rule, StopReason, Tree};
use crate::{DatePart, Derived, Kind, NumberRules, Operator, Rounding};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The input, the threshold, whether missing values go right, any groups that go right, the left
/// and the right child, and the gain.
type SplitTuple = (u32, f64, bool, Option<Vec<u32>>, usize, usize, f64);
/// The first output, the splits, each leaf's values, and each leaf's cover.
pub type TreeTuple<'a> = (u32, Vec<SplitTuple>, Vec<&'a [f64]>, &'a [f64]);

/// What the attributes of a model and its estimator need. Trees and categories can be large, and
/// so are fetched apart.
pub fn describe<'py>(py: Python<'py>, ensemble: &Ensemble) -> PyResult<Bound<'py, PyDict>> {
    let features = &ensemble.schema.features;
    let kinds: Vec<&str> = features.iter().map(|feature| kind_name(&feature.kind)).collect();
    let description = PyDict::new(py);
    description.set_item("classes", labels_to_python(py, &ensemble.classes)?)?;
    description.set_item("n_features", features.len())?;
    description.set_item("feature_names", ensemble.schema.names())?;
    description.set_item("kinds", kinds)?;
    description.set_item("round_weights", &ensemble.round_weights)?;
    description.set_item("params", &ensemble.record.params)?;
    description.set_item("annotations", &ensemble.record.annotations)?;
    description.set_item("recipes", &ensemble.record.recipes)?;
    description.set_item("history", &ensemble.record.history)?;
    description.set_item("full_history", &ensemble.record.full_history)?;
    description.set_item("is_multilabel", ensemble.is_multilabel())?;
    description.set_item("stop_reason", stop_reason_name(ensemble.record.stop_reason))?;
    Ok(description)
}

/// Everything but the trees that it takes to compute a prediction.
pub fn structure<'py>(py: Python<'py>, ensemble: &Ensemble) -> PyResult<Bound<'py, PyDict>> {
    let inputs: Vec<_> = ensemble.inputs.iter().map(|input| (input.column, &input.table)).collect();
    let features = &ensemble.schema.features;
    let missing_codes: Vec<usize> =
        features.iter().map(|feature| feature.missing_code() as usize).collect();
    let structure = PyDict::new(py);
    structure.set_item("inputs", inputs)?;
    let derived = ensemble.schema.derived.iter().map(|feature| derived_fields(py, feature));
    structure.set_item("derived", derived.collect::<PyResult<Vec<_>>>()?)?;
    structure.set_item("missing_codes", missing_codes)?;
    let number_rules = features.iter().map(|feature| rule_fields(feature.number_rules));
    structure.set_item("number_rules", number_rules.collect::<Vec<_>>())?;
    structure.set_item("base", &ensemble.base)?;
    structure.set_item("n_trees", ensemble.trees.len())?;
    structure.set_item("round_weights", &ensemble.round_weights)?;
    structure.set_item("combine", combine_name(ensemble.combine))?;
    structure.set_item("link", link_fields(&ensemble.link))?;
    Ok(structure)
}

/// A tree whose nodes are numbered in one sequence: first the splits, then the leaves.
pub fn tree(tree: &Tree) -> TreeTuple<'_> {
    let number = |node| match node {
        Node::Split(index) => index as usize,
        Node::Leaf(index) => tree.splits.len() + index as usize,
    };
    let splits = tree.splits.iter().map(|split| {
        let [left, right] = split.children.map(number);
        match &split.rule {
            &Rule::Threshold { threshold, missing_right } => {
                (split.input, threshold, missing_right, None, left, right, split.gain)
            }
            Rule::Groups(set) => {
                let groups = (0..=u8::MAX).filter(|&group| set.contains(group)).map(u32::from);
                (split.input, 0.0, false, Some(groups.collect()), left, right, split.gain)
            }
        }
    });
    let leaf_values = tree.values.chunks(tree.width()).collect();
    (tree.first_output, splits.collect(), leaf_values, &tree.covers)
}

/// The kind, the columns, and what else describes it.
fn derived_fields<'a, 'py>(
    py: Python<'py>,
    derived: &'a Derived,
) -> PyResult<(&'static str, &'a [u32], Bound<'py, PyAny>)> {
    let (kind, detail) = match derived {
        Derived::Arithmetic { operator, .. } => {
            ("arithmetic", symbol(*operator).into_bound_py_any(py))
        }
        Derived::Oblique { weights, .. } => ("oblique", weights.into_bound_py_any(py)),
        Derived::Relative { means, .. } => ("relative", means.into_bound_py_any(py)),
        Derived::Combination { keys, .. } => ("combination", keys.into_bound_py_any(py)),
        Derived::DatePart { part, .. } => ("date_part", part_name(*part).into_bound_py_any(py)),
        Derived::Word { word, .. } => ("word", word.into_bound_py_any(py)),
    };
    Ok((kind, derived.sources(), detail?))
}

fn rule_fields(rules: NumberRules) -> (Option<[f64; 2]>, bool, Option<&'static str>) {
    let rounding = rules.rounding.map(|rounding| match rounding {
        Rounding::TowardZero => "toward_zero",
        Rounding::Float32Down => "float32_down",
    });
    (rules.missing_range, rules.absent_is_missing, rounding)
}

fn symbol(operator: Operator) -> &'static str {
    match operator {
        Operator::Add => "+",
        Operator::Subtract => "-",
        Operator::Multiply => "*",
        Operator::Divide => "/",
    }
}

fn part_name(part: DatePart) -> &'static str {
    match part {
        DatePart::Hour => "hour",
        DatePart::Weekday => "weekday",
        DatePart::Day => "day",
        DatePart::Month => "month",
        DatePart::DayOfYear => "day_of_year",
    }
}

fn kind_name(kind: &Kind) -> &'static str {
    match kind {
        Kind::Number => "number",
        Kind::Instant => "instant",
        Kind::Duration => "duration",
        Kind::Categories(_) => "categories",
        Kind::Empty => "empty",
    }
}

fn combine_name(combine: Combine) -> &'static str {
    match combine {
        Combine::Sum => "sum",
        Combine::Votes => "votes",
        Combine::Scores => "scores",
        Combine::Median => "median",
    }
}

/// The name, the scale, the intercepts and the least share of its lead that the top class keeps.
fn link_fields(link: &Link) -> (&'static str, f64, Vec<f64>, f64) {
    let (name, scale, intercepts) = match *link {
        Link::Identity => ("identity", 1.0, Vec::new()),
        Link::Exp => ("exp", 1.0, Vec::new()),
        Link::Sigmoid => ("sigmoid", 1.0, Vec::new()),
        Link::Sorted => ("sorted", 1.0, Vec::new()),
        Link::Logistic(scale) => ("logistic", scale, Vec::new()),
        Link::Softmax(scale) => ("softmax", scale, Vec::new()),
        Link::OneVsRest(scale) => ("one_vs_rest", scale, Vec::new()),
        Link::Calibrated { scale, ref intercepts } => ("calibrated", scale, intercepts.clone()),
    };
    (name, scale, intercepts, Link::MIN_LEAD_SHARE)
}

fn stop_reason_name(reason: StopReason) -> &'static str {
    match reason {
        StopReason::NEstimators => "n_estimators",
        StopReason::EarlyStopping => "early_stopping",
        StopReason::PerfectFit => "perfect_fit",
        StopReason::NoWeakLearner => "no_weak_learner",
        StopReason::MaxTime => "max_time",
        StopReason::Callback => "callback",
        StopReason::WorkerLost => "worker_lost",
        StopReason::Unknown => "unknown",
    }
}
