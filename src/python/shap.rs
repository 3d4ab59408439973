//! SHAP values.

use super::model::{Model, options};
use super::table::PyTable;
use numpy::PyArray1;
use pyo3::prelude::*;

#[pyclass(frozen, module = "rboost._core")]
pub struct Explainer(crate::Explainer);

#[pymethods]
impl Explainer {
    #[new]
    fn new(py: Python, model: &Model) -> PyResult<Self> {
        Ok(Self(py.detach(|| crate::Explainer::new(&model.0))?))
    }

    fn expected_values(&self) -> Vec<f64> {
        self.0.expected_values()
    }

    fn values<'py>(
        &self,
        py: Python<'py>,
        table: PyTable,
        paired: bool,
        n_jobs: Option<i64>,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let (table, options) = (table.view()?, options(None, n_jobs)?);
        let explain =
            if paired { crate::Explainer::interactions } else { crate::Explainer::values };
        Ok(PyArray1::from_vec(py, py.detach(|| explain(&self.0, &table, options))?))
    }
}
