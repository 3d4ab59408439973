//! What the Python estimators learn about their parameters from Rust.

use crate::Params;
use crate::params::stored::PARAM_CHANGES;
use pyo3::prelude::*;
use serde_json::json;

/// A booster's parameters as JSON: those in the given JSON, and the defaults of the rest.
#[pyfunction]
pub fn defaults(params: &str) -> PyResult<String> {
    Ok(json!(Params::from_json(params)?).to_string())
}

/// The table of renamed and added parameters, as JSON.
#[pyfunction]
pub fn param_changes() -> String {
    json!(PARAM_CHANGES).to_string()
}
