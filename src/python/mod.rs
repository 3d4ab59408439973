//! The extension module `rboost._core`: conversions and error mapping, and no algorithms.

mod array;
mod cluster;
mod convert;
mod custom;
mod export;
mod fit;
mod model;
mod params;
mod recorder;
mod shap;
mod table;

use crate::numeric::simd;
use crate::{Error, parallel};
use numpy::{PyArray1, PyArrayMethods};
use pyo3::exceptions::{PyConnectionError, PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(
    rboost._core,
    WorkerLost,
    PyConnectionError,
    "A worker was lost. The arguments are the cause, and the bytes of any model so far."
);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(message) => PyValueError::new_err(message),
            Error::Io(error) => error.into(),
            Error::OutOfMemory { .. } => PyMemoryError::new_err(error.to_string()),
            Error::WorkerLost { cause, model } => WorkerLost::new_err((cause, model)),
            Error::Caller(error) => match error.downcast::<PyErr>() {
                Ok(raised) => *raised,
                Err(other) => PyRuntimeError::new_err(other.to_string()),
            },
        }
    }
}

/// Takes the GIL and runs Python code. An exception travels through Rust and is raised unchanged.
fn call_python<T>(call: impl FnOnce(Python) -> PyResult<T>) -> crate::Result<T> {
    Python::attach(call).map_err(|raised| Error::Caller(Box::new(raised)))
}

/// Fails with `KeyboardInterrupt` after Ctrl-C.
fn check_signals() -> crate::Result<()> {
    call_python(|py| py.check_signals())
}

/// Runs work without the GIL, and so that Ctrl-C ends it.
fn run_long<T: Send>(py: Python, work: impl FnOnce() -> crate::Result<T> + Send) -> PyResult<T> {
    Ok(py.detach(|| parallel::interruptible(Some(&check_signals), work))?)
}

/// Does at import what must not wait for a first use.
fn initialize(py: Python) -> PyResult<()> {
    parallel::omp_thread_limit();
    // Other crates set these up under locks, which a fork from another thread would leave held.
    simd::levels();
    PyArray1::from_vec(py, vec![0.0]).try_readonly()?;
    Ok(())
}

#[pymodule]
mod _core {
    use pyo3::prelude::*;

    #[pymodule_init]
    fn init(module: &Bound<PyModule>) -> PyResult<()> {
        super::initialize(module.py())
    }

    #[pymodule_export]
    use super::WorkerLost;
    #[pymodule_export]
    use super::convert::convert;
    #[pymodule_export]
    use super::custom::{PyCombinedScores, PyCombiner, fit_custom};
    #[pymodule_export]
    use super::fit::{concordance, fit, ndcg, sample_weights};
    #[pymodule_export]
    use super::model::{PyModel, PyStages};
    #[pymodule_export]
    use super::params::{defaults, has_metric, param_changes};
    #[pymodule_export]
    use super::recorder::{fork_join_seconds, record_sections};
    #[pymodule_export]
    use super::shap::PyExplainer;
    #[pymodule_export]
    use super::table::shape_of;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_export]
    const MAX_FOLDS: u64 = crate::params::MAX_FOLDS;

    #[pymodule_export]
    const MAX_DATE_SECONDS: f64 = crate::DatePart::MAX_SECONDS;

    #[pymodule_export]
    const ROUNDING_FACTOR: f64 = crate::Derived::ROUNDING_FACTOR;

    /// The CPU levels that `RBOOST_SIMD` can name on this machine.
    #[pyo3::pyfunction]
    fn simd_levels() -> Vec<&'static str> {
        crate::numeric::simd::levels().into_iter().map(|(name, _)| name).collect()
    }
}
