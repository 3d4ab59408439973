//! Training.

use super::array::{Array, slice};
use super::cluster::PyCluster;
use super::model::Model;
use super::table::PyDataset;
use super::{call_python, check_signals};
use crate::{Callback, Cluster, CustomLoss, FitOptions, Params, Progress};
use numpy::PyArray1;
use pyo3::prelude::*;
use std::time::Duration;

/// A booster's parameters as JSON: those in the given JSON, and the defaults of the rest.
#[pyfunction]
pub fn defaults(params: &str) -> PyResult<String> {
    Ok(serde_json::json!(Params::from_json(params)?).to_string())
}

#[derive(FromPyObject)]
pub struct Extras<'py> {
    validation: Option<PyDataset<'py>>,
    earlier: Option<Py<Model>>,
    loss: Option<Py<PyAny>>,
    callback: Option<Py<PyAny>>,
    callback_pause: f64,
    cluster: Option<PyCluster>,
}

#[pyfunction]
pub fn fit(py: Python, params: &str, data: PyDataset, extras: Extras) -> PyResult<Model> {
    let Extras { validation, earlier, loss, callback, callback_pause, cluster } = extras;
    let (params, data, validation) = (
        Params::from_json(params)?,
        data.view()?,
        validation.as_ref().map(PyDataset::view).transpose()?,
    );
    let loss = loss.map(|loss| {
        move |targets: &[f64], scores: &[f64], n_rows: usize| {
            call_python(|py| {
                let derivatives = loss.bind(py).call1((
                    PyArray1::from_slice(py, targets),
                    PyArray1::from_slice(py, scores),
                    n_rows,
                ))?;
                let (gradients, hessians): (Array, Array) = derivatives.extract()?;
                Ok([slice(&gradients)?.to_vec(), slice(&hessians)?.to_vec()])
            })
        }
    });
    let callback = callback.map(|callback| {
        move |Progress { round, n_rounds, train_loss, validation_loss }| {
            call_python(|py| {
                callback.bind(py).call1((round, n_rounds, train_loss, validation_loss))?.is_truthy()
            })
        }
    });
    let options = FitOptions {
        validation: validation.as_ref(),
        earlier: earlier.as_ref().map(|earlier| &earlier.get().0),
        loss: loss.as_ref().map(|loss| loss as CustomLoss),
        callback: callback.as_ref().map(|callback| callback as Callback),
        callback_pause: Duration::from_secs_f64(callback_pause),
        cluster: cluster
            .as_ref()
            .map(|cluster| Cluster { transport: cluster, parts: &cluster.parts }),
        poll: Some(&|| cluster.as_ref().map_or_else(check_signals, PyCluster::check)),
    };
    Ok(Model(py.detach(|| crate::fit(&params, &data, options))?))
}

#[pyfunction]
pub fn sample_weights<'py>(
    py: Python<'py>,
    model: &Model,
    data: PyDataset,
    n_rounds: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    let data = data.view()?;
    Ok(PyArray1::from_vec(py, py.detach(|| crate::sample_weights(&model.0, &data, n_rounds))?))
}

#[pyfunction]
pub fn ndcg(data: PyDataset, scores: Array) -> PyResult<f64> {
    Ok(crate::ndcg(&data.view()?, slice(&scores)?)?)
}
