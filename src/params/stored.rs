//! Parameters as saved models and pickles hold them, which any release may have written.

use super::json::{JsonObject, booster_in, parse_object};
use super::{Booster, Params};
use crate::error::{Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

/// A way in which the parameters have changed since the first release.
#[derive(Serialize)]
#[serde(untagged)]
#[allow(dead_code, reason = "the table need not have a change of each kind")]
pub enum ParamChange {
    /// A parameter has another name.
    Renamed { old: &'static str, new: &'static str },
    /// A parameter is new. `before` is the value, as JSON, that does what releases without the
    /// parameter did. It need not be the default.
    Added { name: &'static str, before: &'static str },
}

/// Every change since the first release, the oldest first.
///
/// This is the only such table. Python reads it too, for `rboost.load` and for pickles, so it also
/// lists parameters that only the Python estimators have. A removed parameter needs no entry.
pub const PARAM_CHANGES: &[ParamChange] = &[
    ParamChange::Added { name: "cv", before: "\"auto\"" },
    // Before this, only gradient boosting's estimators had it.
    ParamChange::Added { name: "subsample", before: "1.0" },
    ParamChange::Added { name: "tree_class_weight", before: "null" },
    ParamChange::Added { name: "max_features_per_tree", before: "1.0" },
    ParamChange::Added { name: "derived_features", before: "false" },
    ParamChange::Added { name: "min_child_weight", before: "0.0" },
];

impl Params {
    /// The parameters as a model records them: without the thread count, which changes no result.
    pub(crate) fn to_json(&self) -> String {
        json!(Self { n_jobs: None, ..self.clone() }).to_string()
    }

    /// Reads the parameters in a model's [`Record`](crate::model::Record).
    ///
    /// Old names are translated, a parameter that is newer than the model gets the value that the
    /// model was in effect fitted with, and unknown names are ignored. A value that this release
    /// does not accept gives way to the default, except for AdaBoost's `algorithm` and `loss`.
    pub fn from_stored(text: &str) -> Result<Self> {
        ensure!(!text.is_empty(), "the model holds no parameters");
        read(text, PARAM_CHANGES)
    }
}

fn read(text: &str, changes: &[ParamChange]) -> Result<Params> {
    let mut stored = parse_object(text)?;
    for change in changes {
        match *change {
            ParamChange::Renamed { old, new } => {
                if let Some(value) = stored.remove(old) {
                    stored.entry(new).or_insert(value);
                }
            }
            ParamChange::Added { name, before } => {
                let value = serde_json::from_str(before).expect("the table holds valid JSON");
                stored.entry(name).or_insert(value);
            }
        }
    }
    let booster = booster_in(&stored)?;
    stored.retain(|name, value| is_accepted(booster, name, value) || is_essential(booster, name));
    Params::from_object(stored)
}

/// Whether this release has the parameter, and takes this value for it.
fn is_accepted(booster: Booster, name: &str, value: &Value) -> bool {
    let mut alone = JsonObject::new();
    alone.insert("booster".into(), json!(booster));
    alone.insert(name.into(), value.clone());
    Params::from_object(alone).is_ok_and(|params| params.check().is_ok())
}

/// Whether a default in a parameter's place would give wrong results. AdaBoost's sample weights are
/// found by replaying its rounds, with the formulas that these parameters choose.
fn is_essential(booster: Booster, name: &str) -> bool {
    booster.is_adaboost() && matches!(name, "algorithm" | "loss")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHANGES: &[ParamChange] = &[
        ParamChange::Added { name: "wait", before: "7" },
        ParamChange::Renamed { old: "wait", new: "patience" },
        ParamChange::Renamed { old: "patience", new: "n_iter_no_change" },
    ];

    fn patience_in(entries: &str) -> u64 {
        let text = format!(r#"{{"booster": "AdaBoostClassifier", {entries}}}"#);
        read(&text, CHANGES).unwrap().n_iter_no_change
    }

    #[test]
    fn a_value_follows_its_parameter_through_every_rename() {
        assert_eq!(patience_in(r#""wait": 1"#), 1);
        assert_eq!(patience_in(r#""patience": 2"#), 2);
        assert_eq!(patience_in(r#""n_iter_no_change": 3"#), 3);
    }

    #[test]
    fn a_model_older_than_a_parameter_gets_the_earlier_value_and_not_the_default() {
        assert_eq!(patience_in(r#""power": 1.2"#), 7);
    }

    #[test]
    fn an_unknown_name_is_ignored_in_a_model_and_refused_from_a_caller() {
        let text = r#"{"booster": "AdaBoostRegressor", "unknown": 1}"#;
        assert_eq!(Params::from_stored(text).unwrap().booster, Booster::AdaBoostRegressor);
        assert!(Params::from_json(text).is_err());
    }

    #[test]
    fn a_value_of_a_later_release_gives_way_to_the_default() {
        let booster = Booster::GradientBoostingRegressor;
        let expected = Params { random_state: 5, ..Params::new(booster) };
        let later = [
            ("scoring", json!("jaccard")),
            ("loss", json!("cox")),
            ("max_bins", json!(1000)),
            ("max_depth", json!([1, 2])),
        ];
        for (name, value) in later {
            let mut stored = json!(expected);
            stored[name] = value;
            assert_eq!(Params::from_stored(&stored.to_string()).unwrap(), expected);
        }
    }

    #[test]
    fn adaboost_is_never_replayed_with_other_formulas() {
        for text in [
            r#"{"booster": "AdaBoostClassifier", "algorithm": "gentle"}"#,
            r#"{"booster": "AdaBoostRegressor", "loss": "cubic"}"#,
        ] {
            assert!(Params::from_stored(text).is_err());
        }
    }

    #[test]
    fn every_parameter_is_from_the_first_release_or_in_the_table() {
        let file = include_bytes!("../../tests/saved/v1-samme.rboost");
        // The parameters are the first JSON object in the file.
        let start = file.windows(2).position(|pair| pair == b"{\"").unwrap();
        let mut values = serde_json::Deserializer::from_slice(&file[start..]).into_iter();
        let first_release: serde_json::Value = values.next().unwrap().unwrap();

        let current = json!(Params::from_stored(&first_release.to_string()).unwrap());
        for name in current.as_object().unwrap().keys() {
            let is_listed = PARAM_CHANGES.iter().any(|change| match change {
                ParamChange::Renamed { new: listed, .. }
                | ParamChange::Added { name: listed, .. } => listed == name,
            });
            assert!(is_listed || first_release.get(name).is_some(), "{name} is not in the table");
        }
    }
}
