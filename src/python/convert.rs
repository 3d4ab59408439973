//! Another library's model, in the form in which `python/rboost/_convert/source.py` hands it over.

use super::array::{Array, slice};
use super::model::PyModel;
use super::run_long;
use crate::convert::{SourceColumn, SourceTree};
use crate::model::{Combine, Ensemble, Link, Record, StopReason};
use crate::{Label, Model, NumberRules, Rounding};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::collections::HashMap;

#[derive(FromPyObject)]
pub struct PySource<'py> {
    columns: Vec<PyColumn>,
    trees: Vec<PyTree<'py>>,
    base: Vec<f64>,
    round_weights: Vec<f64>,
    takes_median: bool,
    link: (String, f64),
}

#[derive(FromPyObject)]
struct PyColumn {
    name: Option<String>,
    categories: Option<Vec<Label>>,
    missing_range: Option<[f64; 2]>,
    absent_is_missing: bool,
    rounding: Option<String>,
}

#[derive(FromPyObject)]
struct PyTree<'py> {
    left: Array<'py>,
    right: Array<'py>,
    columns: Array<'py>,
    thresholds: Array<'py>,
    missing_right: Array<'py>,
    right_sets: HashMap<usize, Vec<u32>>,
    values: Array<'py>,
    covers: Array<'py>,
    gains: Array<'py>,
    first_output: u32,
}

impl PyColumn {
    fn into_source(self) -> PyResult<SourceColumn> {
        let Self { name, categories, missing_range, absent_is_missing, rounding } = self;
        let rounding = match rounding.as_deref() {
            None => None,
            Some("toward_zero") => Some(Rounding::TowardZero),
            Some("float32_down") => Some(Rounding::Float32Down),
            Some(other) => {
                return Err(PyValueError::new_err(format!("there is no rounding {other:?}")));
            }
        };
        let rules = NumberRules { missing_range, absent_is_missing, rounding };
        Ok(SourceColumn { name, categories, rules })
    }
}

impl PyTree<'_> {
    fn view(&self) -> PyResult<SourceTree<'_>> {
        Ok(SourceTree {
            children: [slice(&self.left)?, slice(&self.right)?],
            columns: slice(&self.columns)?,
            thresholds: slice(&self.thresholds)?,
            missing_right: slice(&self.missing_right)?,
            right_sets: &self.right_sets,
            values: slice(&self.values)?,
            covers: slice(&self.covers)?,
            gains: slice(&self.gains)?,
            first_output: self.first_output,
        })
    }
}

fn parse_link((name, scale): (String, f64)) -> PyResult<Link> {
    match name.as_str() {
        "identity" => Ok(Link::Identity),
        "exp" => Ok(Link::Exp),
        "sorted" => Ok(Link::Sorted),
        "sigmoid" => Ok(Link::Sigmoid),
        "logistic" => Ok(Link::Logistic(scale)),
        "softmax" => Ok(Link::Softmax(scale)),
        "one_vs_rest" => Ok(Link::OneVsRest(scale)),
        _ => Err(PyValueError::new_err(format!("there is no link {name:?}"))),
    }
}

#[pyfunction]
pub fn convert(
    py: Python,
    source: PySource,
    classes: Vec<Label>,
    annotations: String,
) -> PyResult<PyModel> {
    let PySource { columns, trees, base, round_weights, takes_median, link } = source;
    let columns = columns.into_iter().map(PyColumn::into_source).collect::<PyResult<_>>()?;
    let sources: Vec<_> = trees.iter().map(PyTree::view).collect::<PyResult<_>>()?;
    let link = parse_link(link)?;
    let model = run_long(py, || {
        let (schema, inputs, trees) = crate::convert::convert(columns, &sources)?;
        Model::new(Ensemble {
            schema,
            classes,
            inputs,
            base,
            trees,
            round_weights,
            combine: if takes_median { Combine::Median } else { Combine::Sum },
            link,
            baseline_hazard: None,
            record: Record { annotations, stop_reason: StopReason::Unknown, ..Record::default() },
        })
    });
    model.map(PyModel)
}
