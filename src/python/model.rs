//! A fitted model: predictions, attributes and bytes.

use super::array::{Array, slice};
use super::check_signals;
use super::table::{PyTable, labels_to_python};
use crate::{Kind, Output, PredictOptions};
use numpy::ndarray::Array2;
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use std::path::PathBuf;

/// Less work than this (rows times trees) keeps the GIL: getting it back could take far longer.
const BRIEF_WORK: usize = 1 << 13;

#[pyclass(frozen, module = "rboost._core")]
pub struct Model(pub crate::Model);

fn output_named(name: &str) -> Output {
    match name {
        "raw" => Output::Raw,
        "decision" => Output::Decision,
        "class" => Output::Class,
        _ => Output::Value,
    }
}

pub fn options<'a>(offset: Option<&'a Array>, n_jobs: Option<i64>) -> PyResult<PredictOptions<'a>> {
    Ok(PredictOptions {
        offset: offset.map(slice).transpose()?,
        n_jobs,
        poll: Some(&check_signals),
    })
}

impl Model {
    /// A matrix with a row for each row, or a vector if each has one number that is not a probability.
    fn shaped<'py>(
        &self,
        py: Python<'py>,
        values: Vec<f64>,
        output: Output,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (width, is_probability) = (
            self.0.width(output),
            output == Output::Value && !self.0.ensemble().classes.is_empty(),
        );
        if width == 1 && !is_probability {
            return Ok(PyArray1::from_vec(py, values).into_any());
        }
        let matrix =
            Array2::from_shape_vec((values.len() / width, width), values).expect("whole rows");
        Ok(PyArray2::from_owned_array(py, matrix).into_any())
    }
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(py.detach(|| crate::Model::from_bytes(bytes))?))
    }

    fn to_bytes(&self) -> Vec<u8> {
        self.0.ensemble().to_bytes()
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        Ok(py.detach(|| self.0.ensemble().save(path))?)
    }

    fn annotated(&self, annotations: String) -> Self {
        Self(self.0.annotated(annotations))
    }

    fn compute<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        output: &str,
        offset: Option<Array>,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (table, output, options) =
            (table.view()?, output_named(output), options(offset.as_ref(), n_jobs)?);
        let compute = || self.0.compute(&table, output, options);
        let is_brief =
            table.n_rows().saturating_mul(self.0.ensemble().trees.len() + 1) < BRIEF_WORK;
        self.shaped(py, if is_brief { compute() } else { py.detach(compute) }?, output)
    }

    fn leaves<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let (table, options, n_trees) =
            (table.view()?, options(None, n_jobs)?, self.0.ensemble().trees.len());
        let leaves = py.detach(|| self.0.leaves(&table, 0..n_trees, options))?;
        Ok(PyArray1::from_vec(py, leaves).reshape([table.n_rows(), n_trees])?.into_any())
    }

    /// Everything about the model but its trees and categories.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let (ensemble, about) = (self.0.ensemble(), PyDict::new(py));
        about.set_item("classes", labels_to_python(py, &ensemble.classes)?)?;
        about.set_item("n_features", ensemble.schema.features.len())?;
        about.set_item("feature_names", ensemble.schema.names())?;
        let kinds = ensemble.schema.features.iter().map(|feature| match feature.kind {
            Kind::Number => "number",
            Kind::Instant => "instant",
            Kind::Duration => "duration",
            Kind::Categories(_) => "categories",
            Kind::Empty => "empty",
        });
        about.set_item("kinds", kinds.collect::<Vec<_>>())?;
        about.set_item("round_weights", &ensemble.round_weights)?;
        about.set_item("params", &ensemble.record.params)?;
        about.set_item("annotations", &ensemble.record.annotations)?;
        about.set_item("recipes", &ensemble.record.recipes)?;
        about.set_item("history", &ensemble.record.history)?;
        about.set_item("stop_reason", serde_json::json!(ensemble.record.stop_reason).as_str())?;
        Ok(about)
    }

    /// The trees and what surrounds them as plain lists, for exports.
    fn parts<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        super::parts::parts(py, self.0.ensemble())
    }

    /// The table in the model's order of columns, as numbers and category codes.
    fn read<'py>(&self, py: Python<'py>, table: PyTable) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let table = table.view()?;
        let columns = py.detach(|| self.0.ensemble().schema.read(&table))?;
        PyArray1::from_vec(py, columns).reshape([table.n_columns(), table.n_rows()])
    }

    fn feature_importances<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_vec(py, self.0.ensemble().feature_importances())
    }

    fn split_counts(&self) -> Vec<usize> {
        self.0.ensemble().split_counts()
    }

    fn categories(&self, py: Python) -> PyResult<Vec<Vec<Py<PyAny>>>> {
        self.0
            .ensemble()
            .schema
            .features
            .iter()
            .map(|feature| labels_to_python(py, feature.categories()))
            .collect()
    }

    fn largest_margin(&self) -> f64 {
        self.0.ensemble().largest_margin()
    }
}

#[pyclass(module = "rboost._core")]
pub struct Stages {
    model: Py<Model>,
    stages: crate::Stages,
}

#[pymethods]
impl Stages {
    #[new]
    fn new(model: Py<Model>) -> Self {
        Self { model, stages: crate::Stages::default() }
    }

    fn next<'py>(
        &mut self,
        py: Python<'py>,
        table: PyTable,
        output: &str,
        offset: Option<Array>,
        n_jobs: Option<i64>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (table, output, options, model) = (
            table.view()?,
            output_named(output),
            options(offset.as_ref(), n_jobs)?,
            self.model.get(),
        );
        py.detach(|| self.stages.next(&model.0, &table, output, options))?
            .map(|values| model.shaped(py, values, output))
            .transpose()
    }
}
