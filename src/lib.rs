//! AdaBoost, boosting trees and gradient boosting on one multithreaded engine.
//!
//! ```
//! use rboost::{Auto, Booster, Dataset, FitOptions, Model, Params, Table};
//!
//! let features: Vec<f32> = (0..200).flat_map(|row| [row as f32, (row % 7) as f32]).collect();
//! let targets: Vec<f64> = (0..200).map(|row| if row < 120 { 0.0 } else { 1.0 }).collect();
//! let table = Table::from_rows(&features, 2)?;
//! let data = Dataset { classes: vec!["no".into(), "yes".into()], ..Dataset::new(table, &targets) };
//!
//! let params = Params { n_estimators: Auto::Is(50), ..Params::new(Booster::GradientBoostingClassifier) };
//! let bytes = rboost::fit(&params, &data, FitOptions::default())?.ensemble().to_bytes();
//!
//! let model = Model::from_bytes(&bytes)?;
//! let probabilities = model.predict(&Table::from_rows(&[150.0, 3.0], 2)?)?;
//! assert!(probabilities[1] > 0.9);
//! # Ok::<(), rboost::Error>(())
//! ```

// The tests compare the crate's own arithmetic with the system's.
#![cfg_attr(test, allow(clippy::disallowed_methods))]

// Each module imports only from those before it, which `tests/layers.rs` checks.
// The blank lines keep the formatter from sorting them.
mod error;

mod memory;

mod numeric;

mod parallel;

mod params;

mod data;

pub mod model;

mod predict;

mod shap;

mod binning;

mod loss;

mod tree;

mod boost;

mod adaboost;

mod train;

#[cfg(feature = "capi")]
mod capi;
#[cfg(feature = "python")]
mod convert;
#[cfg(feature = "python")]
mod python;

pub use adaboost::{CombinedScores, Combiner, CustomLearner};
pub use boost::{Callback, FittedLearner, Progress};
pub use data::{
    Column, Dataset, DatePart, Derived, Element, Feature, Indices, Kind, Label, Meaning, Number,
    NumberRules, Operator, Rounding, RowSource, RowSubset, Schema, Strided, Table, TextRules,
};
pub use error::{Error, Result};
pub use loss::{CustomLoss, CustomMetric, MetricInput};
pub use parallel::Transport;
pub use params::{
    Algorithm, Amount, Auto, Booster, Impurity, LossName, MultiStrategy, OnChance, Params, Policy,
    Quantiles, RankMetric, Scoring, Splitter, Subsample, TreeClassWeight,
};
pub use predict::{Model, Output, PredictOptions, Stages};
pub use shap::Explainer;
pub use train::{
    Cluster, CustomEnsemble, FitOptions, RowSplit, concordance, fit, fit_custom, ndcg,
    sample_weights,
};
