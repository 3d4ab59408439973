//! TreeSHAP from Python.

use super::model::{PyModel, predict_options};
use super::run_long;
use super::table::PyTable;
use crate::Explainer;
use numpy::PyArray1;
use pyo3::prelude::*;

#[pyclass(name = "Explainer", frozen, module = "rboost._core")]
pub struct PyExplainer(Explainer);

#[pymethods]
impl PyExplainer {
    #[new]
    fn new(py: Python, model: &PyModel) -> PyResult<Self> {
        Ok(Self(run_long(py, || Explainer::new(&model.0))?))
    }

    fn expected_values(&self) -> Vec<f64> {
        self.0.expected_values()
    }

    /// The SHAP values, or the SHAP interaction values, as one flat vector.
    fn values<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        interactions: bool,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let table = table.view()?;
        let options = predict_options(None, n_jobs)?;
        let explain = if interactions { Explainer::interactions } else { Explainer::values };
        let values = py.detach(|| explain(&self.0, &table, options))?;
        Ok(PyArray1::from_vec(py, values))
    }
}
