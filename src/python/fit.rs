//! Training.

use super::array::{Array, slice};
use super::model::Model;
use super::table::PyDataset;
use super::{call_python, check_signals};
use crate::{Callback, CustomLoss, FitOptions, Params, Progress};
use numpy::PyArray1;
use pyo3::prelude::*;

/// A booster's parameters as JSON: those in the given JSON, and the defaults of the rest.
#[pyfunction]
pub fn defaults(params: &str) -> PyResult<String> {
    Ok(serde_json::json!(Params::from_json(params)?).to_string())
}

#[pyfunction]
pub fn fit(
    py: Python,
    params: &str,
    data: PyDataset,
    validation: Option<PyDataset>,
    earlier: Option<Py<Model>>,
    loss: Option<Py<PyAny>>,
    callback: Option<Py<PyAny>>,
) -> PyResult<Model> {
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
        poll: Some(&check_signals),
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
