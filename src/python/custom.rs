//! AdaBoost on a Python estimator: the calls into Python, and what combines their results.

use super::array::{Array, slice};
use super::fit::PyFitOptions;
use super::model::{parse_output, to_array};
use super::table::PyDataset;
use super::{call_python, export, run_long};
use crate::memory;
use crate::{
    CombinedScores, Combiner, CustomEnsemble, CustomLearner, Error, FittedLearner, Params, Result,
    RowSource,
};
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};
use std::sync::Arc;

/// `LearnerCalls` in `_learner_calls.py`.
#[derive(FromPyObject)]
pub struct PyLearner {
    takes_weights: bool,
    fit: Py<PyAny>,
    predict: Py<PyAny>,
    forgives: Py<PyAny>,
}

impl CustomLearner for PyLearner {
    fn takes_weights(&self) -> bool {
        self.takes_weights
    }

    fn fit(
        &self,
        rows: Option<&[u32]>,
        weights: Option<&[f64]>,
        seed: u32,
    ) -> Result<FittedLearner> {
        call_python(|py| {
            let rows = rows.map(|rows| PyArray1::from_vec(py, memory::copy(rows)));
            let weights = weights.map(|weights| PyArray1::from_vec(py, memory::copy(weights)));
            Ok(wrap(self.fit.call1(py, (rows, weights, seed))?))
        })
    }

    fn predict(
        &self,
        fitted: &FittedLearner,
        source: RowSource,
        rows: Option<&[u32]>,
    ) -> Result<Vec<f64>> {
        call_python(|py| {
            let rows = rows.map(|rows| PyArray1::from_vec(py, memory::copy(rows)));
            let arguments = (estimator_in(fitted), source == RowSource::Validation, rows);
            let predicted: Array = self.predict.bind(py).call1(arguments)?.extract()?;
            Ok(memory::copy(slice(&predicted)?))
        })
    }

    fn forgives(&self, error: &Error) -> bool {
        let Error::Caller(error) = error else { return false };
        let Some(error) = error.downcast_ref::<PyErr>() else { return false };
        Python::attach(|py| self.forgives.call1(py, (error.value(py),))?.is_truthy(py))
            .unwrap_or(false)
    }
}

fn wrap(estimator: Py<PyAny>) -> FittedLearner {
    Arc::new(estimator)
}

fn estimator_in(fitted: &FittedLearner) -> &Py<PyAny> {
    fitted.downcast_ref().expect("`wrap` made it")
}

/// A combiner and its fitted estimators.
type PyEnsemble = (Py<PyCombiner>, Vec<Py<PyAny>>);

/// Like [`fit`](super::fit::fit), with a Python estimator as the weak learner.
#[pyfunction]
pub fn fit_custom(
    py: Python,
    params: &str,
    data: PyDataset,
    options: PyFitOptions,
    learner: PyLearner,
    earlier: Option<PyEnsemble>,
) -> PyResult<PyEnsemble> {
    let params = Params::from_json(params)?;
    let data = data.view()?;
    let (combiner, estimators) = earlier.unzip();
    let learners: Vec<_> = estimators.into_iter().flatten().map(wrap).collect();
    let earlier = (combiner.as_ref())
        .map(|combiner| CustomEnsemble { combiner: &combiner.get().0, learners: &learners });
    let (combiner, learners) =
        options.run(py, |options| crate::fit_custom(&params, &data, options, &learner, earlier))?;
    let estimators = learners.iter().map(|fitted| estimator_in(fitted).clone_ref(py)).collect();
    Ok((Py::new(py, PyCombiner(combiner))?, estimators))
}

#[pyclass(name = "Combiner", frozen, module = "rboost._core")]
pub struct PyCombiner(Combiner);

#[pymethods]
impl PyCombiner {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(Combiner::from_bytes(bytes)?))
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (Vec<u8>,)) {
        (py.get_type::<Self>(), (self.0.ensemble().to_bytes(),))
    }

    fn describe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        export::describe(py, self.0.ensemble())
    }

    fn truncated(&self, n_rounds: usize) -> PyResult<Self> {
        Ok(Self(self.0.truncated(n_rounds)?))
    }

    fn largest_margin(&self) -> f64 {
        self.0.largest_margin()
    }

    fn sample_weights<'py>(
        &self,
        py: Python<'py>,
        estimators: Vec<Py<PyAny>>,
        learner: PyLearner,
        data: PyDataset,
        n_rounds: usize,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let data = data.view()?;
        let learners: Vec<_> = estimators.into_iter().map(wrap).collect();
        let ensemble = CustomEnsemble { combiner: &self.0, learners: &learners };
        let weights = run_long(py, || ensemble.sample_weights(&learner, &data, n_rounds))?;
        Ok(PyArray1::from_vec(py, weights))
    }
}

/// The state of a prediction, to which the estimators' predictions are added in their order.
#[pyclass(name = "CombinedScores", module = "rboost._core")]
pub struct PyCombinedScores {
    combiner: Py<PyCombiner>,
    combined: CombinedScores,
}

#[pymethods]
impl PyCombinedScores {
    #[new]
    fn new(combiner: Py<PyCombiner>, n_rows: usize) -> PyResult<Self> {
        Ok(Self { combined: combiner.get().0.start(n_rows)?, combiner })
    }

    fn add(&mut self, py: Python, predicted: Array) -> PyResult<()> {
        let predicted = slice(&predicted)?;
        run_long(py, || self.combiner.get().0.add(&mut self.combined, memory::copy(predicted)))
    }

    fn output<'py>(&self, py: Python<'py>, output: &str) -> PyResult<Bound<'py, PyAny>> {
        let combiner = &self.combiner.get().0;
        let output = parse_output(output)?;
        Ok(to_array(py, combiner.ensemble(), combiner.output(&self.combined, output)?, output))
    }
}
