//! Training from Python, with Python's loss functions, metrics and callbacks.

use super::array::{Array, slice};
use super::cluster::PyCluster;
use super::model::PyModel;
use super::table::PyDataset;
use super::{call_python, check_signals, run_long};
use crate::memory;
use crate::{
    Callback, Cluster, CustomLoss, CustomMetric, FitOptions, MetricInput, Params, Progress, Result,
    RowSource, RowSplit, RowSubset,
};
use numpy::PyArray1;
use pyo3::prelude::*;
use std::time::Duration;

/// The Python side of [`FitOptions`].
#[derive(FromPyObject)]
pub struct PyFitOptions<'py> {
    validation: Option<PyDataset<'py>>,
    splits: Vec<PyRowSplit<'py>>,
    earlier: Option<Py<PyModel>>,
    loss: Option<Py<PyAny>>,
    metric: Option<Py<PyAny>>,
    callback: Option<Py<PyAny>>,
    /// In seconds.
    callback_pause: f64,
    trial_callback: Option<Py<PyAny>>,
    cluster: Option<PyCluster>,
}

/// `RowSplit` in `_splits.py`.
#[derive(FromPyObject)]
struct PyRowSplit<'py> {
    train: Array<'py>,
    validation: Array<'py>,
}

impl PyRowSplit<'_> {
    fn view(&self) -> PyResult<RowSplit<'_>> {
        Ok(RowSplit { train: slice(&self.train)?, validation: slice(&self.validation)? })
    }
}

impl PyFitOptions<'_> {
    /// Runs a fit with these options and without the GIL, which is taken back only to call Python.
    pub fn run<T: Send>(
        &self,
        py: Python,
        fit: impl FnOnce(FitOptions) -> Result<T> + Send,
    ) -> PyResult<T> {
        let validation = self.validation.as_ref().map(PyDataset::view).transpose()?;
        let splits: Vec<_> = self.splits.iter().map(PyRowSplit::view).collect::<PyResult<_>>()?;
        let loss = self.loss.as_ref().map(|function| {
            move |targets: &[f64], scores: &[f64], rows: RowSubset| {
                call_loss(function, targets, scores, rows)
            }
        });
        let metric = (self.metric.as_ref())
            .map(|function| move |input: MetricInput| call_metric(function, input));
        let callback = self
            .callback
            .as_ref()
            .map(|function| move |progress| call_callback(function, progress));
        let trial_callback = (self.trial_callback.as_ref())
            .map(|function| move |progress| call_callback(function, progress));
        let cluster = self.cluster.as_ref();
        // A worker gets no Ctrl-C. Its task is cancelled instead.
        let poll = || cluster.map_or_else(check_signals, PyCluster::check_cancelled);

        let options = FitOptions {
            validation: validation.as_ref(),
            splits: &splits,
            earlier: self.earlier.as_ref().map(|earlier| &earlier.get().0),
            loss: loss.as_ref().map(|loss| loss as CustomLoss),
            metric: metric.as_ref().map(|metric| metric as CustomMetric),
            callback: callback.as_ref().map(|callback| callback as Callback),
            callback_pause: Duration::from_secs_f64(self.callback_pause),
            trial_callback: trial_callback.as_ref().map(|callback| callback as Callback),
            cluster: cluster.map(|cluster| Cluster { transport: cluster, parts: &cluster.parts }),
            poll: Some(&poll),
        };
        Ok(py.detach(|| fit(options))?)
    }
}

/// Fits a model.
#[pyfunction]
pub fn fit(py: Python, params: &str, data: PyDataset, options: PyFitOptions) -> PyResult<PyModel> {
    let params = Params::from_json(params)?;
    let data = data.view()?;
    let model = options.run(py, |options| crate::fit(&params, &data, options))?;
    Ok(PyModel(model))
}

/// The gradients and hessians of a user's loss.
fn call_loss(
    function: &Py<PyAny>,
    targets: &[f64],
    scores: &[f64],
    rows: RowSubset,
) -> Result<[Vec<f64>; 2]> {
    call_python(|py| {
        let targets = PyArray1::from_vec(py, memory::copy(targets));
        let scores = PyArray1::from_vec(py, memory::copy(scores));
        let derivatives = function.bind(py).call1((targets, scores, rows_to_python(py, rows)))?;
        let (gradients, hessians): (Array, Array) = derivatives.extract()?;
        Ok([memory::copy(slice(&gradients)?), memory::copy(slice(&hessians)?)])
    })
}

/// The value of a user's metric.
fn call_metric(function: &Py<PyAny>, input: MetricInput) -> Result<f64> {
    call_python(|py| {
        let raw = PyArray1::from_vec(py, memory::copy(input.raw));
        let predictions = PyArray1::from_vec(py, memory::copy(input.predictions));
        let rows = rows_to_python(py, input.rows);
        function.bind(py).call1((input.name, rows, raw, predictions))?.extract()
    })
}

/// `RowSubset` in `_typing.py`.
fn rows_to_python<'py>(
    py: Python<'py>,
    rows: RowSubset,
) -> (bool, Option<Bound<'py, PyArray1<u32>>>, usize) {
    let positions = rows.positions.map(|rows| PyArray1::from_vec(py, memory::copy(rows)));
    (rows.source == RowSource::Validation, positions, rows.len)
}

/// Whether a user's callback asks to stop.
fn call_callback(function: &Py<PyAny>, progress: Progress) -> Result<bool> {
    let Progress { round, n_rounds, train_loss, validation_loss, scores } = progress;
    call_python(|py| {
        function.bind(py).call1((round, n_rounds, train_loss, validation_loss, scores))?.is_truthy()
    })
}

/// AdaBoost's sample weights after `n_rounds` rounds.
#[pyfunction]
pub fn sample_weights<'py>(
    py: Python<'py>,
    model: &PyModel,
    data: PyDataset,
    n_rounds: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let data = data.view()?;
    let weights = run_long(py, || crate::sample_weights(&model.0, &data, n_rounds))?;
    Ok(PyArray1::from_vec(py, weights))
}

/// The mean NDCG of the data's queries under these scores.
#[pyfunction]
pub fn ndcg(py: Python, data: PyDataset, scores: Array) -> PyResult<f64> {
    let data = data.view()?;
    let scores = slice(&scores)?;
    run_long(py, || crate::ndcg(&data, scores))
}

/// The concordance index of the data's rows under these risk scores.
#[pyfunction]
pub fn concordance(py: Python, data: PyDataset, scores: Array) -> PyResult<f64> {
    let data = data.view()?;
    let scores = slice(&scores)?;
    run_long(py, || crate::concordance(&data, scores))
}
