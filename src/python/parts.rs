//! A model's trees as plain lists, for exports and pictures.

use crate::model::{Ensemble, Node, Rule, Split};
use pyo3::prelude::*;
use pyo3::types::PyDict;

/// The input, the threshold, whether missing values go right, any groups that go right, and for
/// each child whether it is a leaf and its number.
type SplitTuple = (u32, f64, bool, Option<Vec<u32>>, [(bool, u32); 2]);

fn split(split: &Split) -> SplitTuple {
    let children = split.children.map(|child| match child {
        Node::Split(at) => (false, at),
        Node::Leaf(leaf) => (true, leaf),
    });
    match &split.rule {
        &Rule::Threshold { threshold, missing_right } => {
            (split.input, threshold, missing_right, None, children)
        }
        Rule::Groups(right) => {
            let groups = (0..=255).filter(|&group| right.contains(group)).map(u32::from);
            (split.input, 0.0, false, Some(groups.collect()), children)
        }
    }
}

pub fn parts<'py>(py: Python<'py>, ensemble: &Ensemble) -> PyResult<Bound<'py, PyDict>> {
    let (parts, trees) = (PyDict::new(py), ensemble.trees.iter());
    let shapes = trees.clone().map(|tree| {
        let splits: Vec<_> = tree.splits.iter().map(split).collect();
        (tree.first_output, splits, tree.values.chunks(tree.width()).collect::<Vec<_>>())
    });
    let gains =
        trees.clone().map(|tree| tree.splits.iter().map(|split| split.gain).collect::<Vec<_>>());
    let inputs = ensemble.inputs.iter().map(|input| (input.column, &input.table));
    parts.set_item("trees", shapes.collect::<Vec<_>>())?;
    parts.set_item("gains", gains.collect::<Vec<_>>())?;
    parts.set_item("covers", trees.map(|tree| &tree.covers).collect::<Vec<_>>())?;
    parts.set_item("inputs", inputs.collect::<Vec<_>>())?;
    parts.set_item("base", &ensemble.base)?;
    parts.set_item("round_weights", &ensemble.round_weights)?;
    parts.set_item("combine", format!("{:?}", ensemble.combine))?;
    parts.set_item("link", serde_json::json!(ensemble.link).to_string())?;
    Ok(parts)
}
