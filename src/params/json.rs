//! Parameters from a caller's JSON, with errors that name the parameter and its range.

use super::{Booster, Params};
use crate::error::{Error, Result, invalid};
use serde_json::{Map, Value, json};

pub type JsonObject = Map<String, Value>;

impl Params {
    /// Reads a JSON object of a `booster` and any of its parameters. An unknown name is an error.
    pub fn from_json(text: &str) -> Result<Self> {
        Self::from_object(parse_object(text)?)
    }

    pub(super) fn from_object(given: JsonObject) -> Result<Self> {
        let booster = booster_in(&given)?;
        let mut merged = json!(Self::new(booster));
        for (name, value) in given {
            merged[name] = value;
        }
        serde_path_to_error::deserialize(&merged).map_err(|error| {
            // A path such as `monotonic_cst[2]` starts with the parameter's name.
            let path = error.path().to_string();
            let name = path.split(['[', '.']).next().unwrap_or_default();
            unreadable(booster, name, &merged[name], &error.inner().to_string())
        })
    }
}

pub fn parse_object(text: &str) -> Result<JsonObject> {
    serde_json::from_str(text)
        .map_err(|error| invalid!("the parameters are not a JSON object: {error}"))
}

pub fn booster_in(params: &JsonObject) -> Result<Booster> {
    serde_json::from_value(json!(params.get("booster")))
        .map_err(|error| invalid!("booster: {error}"))
}

/// The error for a value that serde refused, in the best words that there are for its range.
fn unreadable(booster: Booster, name: &str, value: &Value, reason: &str) -> Error {
    if let Some(range) = Params::range_of(name) {
        return out_of_range(name, value, range);
    }
    if name == "loss" {
        return unknown_loss(booster, value);
    }
    match reason.split_once("expected ") {
        Some((_, expected)) if !reason.starts_with("unknown field") => {
            out_of_range(name, value, expected)
        }
        _ => invalid!("{name}: {reason}"),
    }
}

pub fn out_of_range(name: &str, value: &Value, range: &str) -> Error {
    let shown = if value.is_null() { "None".to_owned() } else { value.to_string() };
    invalid!("{name} must be {range}, not {shown}")
}

pub fn unknown_loss(booster: Booster, value: &Value) -> Error {
    out_of_range("loss", value, &format!("one of {}", json!(booster.losses())))
}
