//! A fitted model in Python: its predictions, its attributes and its bytes.

use super::array::{Array, slice};
use super::table::{PyTable, labels_to_python};
use super::{check_signals, export, run_long};
use crate::memory;
use crate::model::Ensemble;
use crate::{Error, Model, Output, PredictOptions, Stages};
use numpy::ndarray::Array2;
use numpy::{PyArray1, PyArray2, PyArrayMethods};
use pyo3::exceptions::{PyIndexError, PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use std::path::PathBuf;

/// A prediction with less work than this, in rows times trees, keeps the GIL. Getting the GIL back
/// could take far longer than the prediction.
const MIN_WORK_TO_RELEASE_GIL: usize = 1 << 13;

#[pyclass(name = "Model", frozen, module = "rboost._core")]
pub struct PyModel(pub Model);

#[pymethods]
impl PyModel {
    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(py.detach(|| Model::from_bytes(bytes))?))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.ensemble().try_to_bytes()?))
    }

    fn save(&self, py: Python, path: PathBuf) -> PyResult<()> {
        match py.detach(|| self.0.ensemble().save(&path)) {
            Err(Error::Io(error)) if let Some(code) = error.raw_os_error() => {
                let text = error.to_string().replace(&format!(" (os error {code})"), "");
                // Windows takes the fourth argument for its own code, and other systems ignore it.
                Err(PyOSError::new_err((code, text, path.into_os_string(), code)))
            }
            other => Ok(other?),
        }
    }

    /// The same model with other annotations.
    fn annotated(&self, annotations: String) -> PyResult<Self> {
        memory::check(self.0.ensemble().n_bytes())?;
        Ok(Self(self.0.annotated(annotations)))
    }

    fn truncated(&self, py: Python, n_rounds: usize) -> PyResult<Self> {
        Ok(Self(py.detach(|| self.0.truncated(n_rounds))?))
    }

    /// A row of survival probabilities for each row of the table.
    fn predict_survival<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        times: Array,
        offset: Option<Array>,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let table = table.view()?;
        let times = slice(&times)?;
        let options = predict_options(offset.as_ref(), n_jobs)?;
        let curves = py.detach(|| self.0.predict_survival(&table, times, options))?;
        PyArray1::from_vec(py, curves).reshape([table.n_rows(), times.len()])
    }

    /// One of the outputs "raw", "decision", "value" and "class" for each row.
    fn compute<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        output: &str,
        offset: Option<Array>,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let table = table.view()?;
        let output = parse_output(output)?;
        let options = predict_options(offset.as_ref(), n_jobs)?;
        let compute = || self.0.compute(&table, output, options);
        let work = table.n_rows().saturating_mul(self.0.ensemble().trees.len() + 1);
        let values = if work < MIN_WORK_TO_RELEASE_GIL { compute()? } else { py.detach(compute)? };
        Ok(to_array(py, self.0.ensemble(), values, output))
    }

    /// Each row's leaf in each tree.
    fn leaves<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray2<u32>>> {
        let table = table.view()?;
        let options = predict_options(None, n_jobs)?;
        let n_trees = self.0.ensemble().trees.len();
        let leaves = py.detach(|| self.0.leaves(&table, 0..n_trees, options))?;
        PyArray1::from_vec(py, leaves).reshape([table.n_rows(), n_trees])
    }

    /// Each row's leaf in one tree.
    fn leaves_of_tree<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        tree: usize,
    ) -> PyResult<Bound<'py, PyArray1<u32>>> {
        let table = table.view()?;
        let options = predict_options(None, Some(1))?;
        let trees = tree..tree.saturating_add(1);
        Ok(PyArray1::from_vec(py, py.detach(|| self.0.leaves(&table, trees, options))?))
    }

    /// The table as the model reads it: a row of numbers or category codes for each feature.
    fn read<'py>(&self, py: Python<'py>, table: PyTable) -> PyResult<Bound<'py, PyArray2<f64>>> {
        let table = table.view()?;
        let columns = run_long(py, || self.0.ensemble().schema.read(&table))?;
        PyArray1::from_vec(py, columns).reshape([table.n_columns(), table.n_rows()])
    }

    /// Each row's text in one feature of the table, or `None` where it is missing.
    fn texts(&self, table: PyTable, feature: usize) -> PyResult<Vec<Option<String>>> {
        let table = table.view()?;
        let cells = self.0.ensemble().schema.cells(&table, feature)?;
        Ok(cells.into_iter().map(|cell| cell.map(ToString::to_string)).collect())
    }

    /// The positions of the columns that the model needs, or `None` if it goes by position.
    fn needed_columns(&self, names: Vec<String>) -> PyResult<Option<Vec<usize>>> {
        Ok(self.0.ensemble().schema.needed_columns(&names)?)
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        export::describe(py, self.0.ensemble())
    }

    fn structure<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        export::structure(py, self.0.ensemble())
    }

    fn tree(&self, index: usize) -> PyResult<export::TreeTuple<'_>> {
        let tree = self.0.ensemble().trees.get(index);
        tree.map(export::tree).ok_or_else(|| PyIndexError::new_err("there is no such tree"))
    }

    fn categories(&self, py: Python) -> PyResult<Vec<Vec<Py<PyAny>>>> {
        let features = &self.0.ensemble().schema.features;
        features.iter().map(|feature| labels_to_python(py, feature.categories())).collect()
    }

    fn feature_importances<'py>(&self, py: Python<'py>) -> Bound<'py, PyArray1<f64>> {
        PyArray1::from_vec(py, self.0.ensemble().feature_importances())
    }

    fn split_counts(&self) -> Vec<usize> {
        self.0.ensemble().split_counts()
    }

    fn largest_margin(&self) -> f64 {
        self.0.ensemble().largest_margin()
    }
}

/// A vector if each row has one value, and else a matrix. Probabilities are always a matrix,
/// even for a single class.
pub fn to_array<'py>(
    py: Python<'py>,
    ensemble: &Ensemble,
    values: Vec<f64>,
    output: Output,
) -> Bound<'py, PyAny> {
    let width = output.width(ensemble);
    let are_probabilities = output == Output::Value && !ensemble.classes.is_empty();
    if width == 1 && !are_probabilities {
        return PyArray1::from_vec(py, values).into_any();
    }
    let shape = (values.len() / width, width);
    let matrix = Array2::from_shape_vec(shape, values).expect("every row has `width` values");
    PyArray2::from_owned_array(py, matrix).into_any()
}

/// The state of a staged prediction. Each call must be given the same table.
#[pyclass(name = "Stages", module = "rboost._core")]
pub struct PyStages {
    model: Py<PyModel>,
    stages: Stages,
}

#[pymethods]
impl PyStages {
    #[new]
    fn new(model: Py<PyModel>) -> Self {
        Self { model, stages: Stages::default() }
    }

    /// The output after one more round, or `None` after the last.
    fn next<'py>(
        &mut self,
        py: Python<'py>,
        table: PyTable,
        output: &str,
        offset: Option<Array>,
        n_jobs: Option<i64>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let table = table.view()?;
        let output = parse_output(output)?;
        let options = predict_options(offset.as_ref(), n_jobs)?;
        let model = self.model.get();
        let stage = py.detach(|| self.stages.next(&model.0, &table, output, options))?;
        Ok(stage.map(|values| to_array(py, model.0.ensemble(), values, output)))
    }
}

pub fn parse_output(name: &str) -> PyResult<Output> {
    match name {
        "raw" => Ok(Output::Raw),
        "decision" => Ok(Output::Decision),
        "value" => Ok(Output::Value),
        "class" => Ok(Output::Class),
        _ => Err(PyValueError::new_err(format!("there is no output {name:?}"))),
    }
}

/// Options under which Ctrl-C ends a long prediction.
pub fn predict_options<'a>(
    offset: Option<&'a Array>,
    n_jobs: Option<i64>,
) -> PyResult<PredictOptions<'a>> {
    let offset = offset.map(slice).transpose()?;
    Ok(PredictOptions { offset, n_jobs, poll: Some(&check_signals) })
}
