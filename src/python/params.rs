//! What the Python estimators learn about their parameters from Rust.

use crate::params::stored::PARAM_CHANGES;
use crate::{Params, Scoring};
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

/// Whether Rust computes the metric of this name.
#[pyfunction]
pub fn has_metric(name: &str) -> bool {
    serde_json::from_value(json!(name)).is_ok_and(|scoring: Scoring| scoring != Scoring::Custom)
}
