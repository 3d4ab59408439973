//! Format 1, which is only read. Its body is one [`EnsembleV1`] in postcard's encoding.
//!
//! Postcard goes by the order of fields and variants, so **these types must never change**. When a
//! type in memory changes, only the conversions below follow it.

use super::{convert_all, damaged};
use crate::data::{Feature, Kind, Label, Schema};
use crate::error::Result;
use crate::model::{
    ByteSet, Combine, Ensemble, Input, Link, Node, Record, Rule, Split, StopReason, Tree,
};
use serde::Deserialize;
use std::collections::BTreeMap;

/// Decodes a body.
pub fn read(body: &[u8]) -> Result<Ensemble> {
    let (stored, rest) = postcard::take_from_bytes::<EnsembleV1>(body).map_err(damaged)?;
    if !rest.is_empty() {
        return Err(damaged("bytes follow its end"));
    }
    Ok(stored.into())
}

#[derive(Deserialize)]
struct EnsembleV1 {
    features: Vec<FeatureV1>,
    classes: Vec<LabelV1>,
    inputs: Vec<InputV1>,
    base: Vec<f64>,
    trees: Vec<TreeV1>,
    round_weights: Vec<f64>,
    combine: CombineV1,
    link: LinkV1,
    record: RecordV1,
}

#[derive(Deserialize)]
struct FeatureV1 {
    name: Option<String>,
    kind: KindV1,
}

#[derive(Deserialize)]
enum KindV1 {
    Number,
    Instant,
    Duration,
    Categories(Vec<LabelV1>),
    Empty,
}

#[derive(Deserialize)]
enum LabelV1 {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
    Bytes(Vec<u8>),
}

#[derive(Deserialize)]
struct InputV1 {
    column: u32,
    table: Vec<f64>,
}

#[derive(Deserialize)]
struct TreeV1 {
    splits: Vec<SplitV1>,
    covers: Vec<f64>,
    values: Vec<f64>,
    first_output: u32,
}

#[derive(Deserialize)]
struct SplitV1 {
    input: u32,
    rule: RuleV1,
    children: [NodeV1; 2],
    gain: f64,
}

#[derive(Deserialize)]
enum RuleV1 {
    Threshold { threshold: f64, missing_right: bool },
    Groups(Box<[u8; 32]>),
}

#[derive(Deserialize)]
enum NodeV1 {
    Split(u32),
    Leaf(u32),
}

#[derive(Deserialize)]
enum CombineV1 {
    Sum,
    Votes,
    Scores,
    Median,
}

#[derive(Deserialize)]
enum LinkV1 {
    Identity,
    Exp,
    Sorted,
    Logistic(f64),
    Softmax(f64),
}

#[derive(Deserialize)]
struct RecordV1 {
    params: String,
    annotations: String,
    recipes: String,
    history: BTreeMap<String, Vec<f64>>,
    restarts: Vec<u32>,
    stop_reason: StopReasonV1,
}

#[derive(Deserialize)]
enum StopReasonV1 {
    NEstimators,
    EarlyStopping,
    PerfectFit,
    NoWeakLearner,
    MaxTime,
    Callback,
    WorkerLost,
}

impl From<EnsembleV1> for Ensemble {
    fn from(stored: EnsembleV1) -> Self {
        Self {
            schema: Schema::new(convert_all(stored.features)),
            classes: convert_all(stored.classes),
            inputs: convert_all(stored.inputs),
            base: stored.base,
            trees: convert_all(stored.trees),
            round_weights: stored.round_weights,
            combine: stored.combine.into(),
            link: stored.link.into(),
            baseline_hazard: None,
            record: stored.record.into(),
        }
    }
}

impl From<FeatureV1> for Feature {
    fn from(stored: FeatureV1) -> Self {
        let kind = match stored.kind {
            KindV1::Number => Kind::Number,
            KindV1::Instant => Kind::Instant,
            KindV1::Duration => Kind::Duration,
            KindV1::Categories(categories) => Kind::Categories(convert_all(categories)),
            KindV1::Empty => Kind::Empty,
        };
        Self::new(stored.name, kind)
    }
}

impl From<LabelV1> for Label {
    fn from(stored: LabelV1) -> Self {
        match stored {
            LabelV1::Bool(flag) => Self::Bool(flag),
            LabelV1::Int(number) => Self::Int(number),
            LabelV1::Float(number) => Self::Float(number),
            LabelV1::Text(text) => Self::Text(text),
            LabelV1::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

impl From<InputV1> for Input {
    fn from(stored: InputV1) -> Self {
        Self { column: stored.column, table: stored.table }
    }
}

impl From<TreeV1> for Tree {
    fn from(stored: TreeV1) -> Self {
        Self {
            splits: convert_all(stored.splits),
            covers: stored.covers,
            values: stored.values,
            first_output: stored.first_output,
        }
    }
}

impl From<SplitV1> for Split {
    fn from(stored: SplitV1) -> Self {
        let rule = match stored.rule {
            RuleV1::Threshold { threshold, missing_right } => {
                Rule::Threshold { threshold, missing_right }
            }
            RuleV1::Groups(bits) => Rule::Groups(Box::new(ByteSet(*bits))),
        };
        let children = stored.children.map(|child| match child {
            NodeV1::Split(index) => Node::Split(index),
            NodeV1::Leaf(index) => Node::Leaf(index),
        });
        Self { input: stored.input, rule, children, gain: stored.gain }
    }
}

impl From<CombineV1> for Combine {
    fn from(stored: CombineV1) -> Self {
        match stored {
            CombineV1::Sum => Self::Sum,
            CombineV1::Votes => Self::Votes,
            CombineV1::Scores => Self::Scores,
            CombineV1::Median => Self::Median,
        }
    }
}

impl From<LinkV1> for Link {
    fn from(stored: LinkV1) -> Self {
        match stored {
            LinkV1::Identity => Self::Identity,
            LinkV1::Exp => Self::Exp,
            LinkV1::Sorted => Self::Sorted,
            LinkV1::Logistic(scale) => Self::Logistic(scale),
            LinkV1::Softmax(scale) => Self::Softmax(scale),
        }
    }
}

impl From<RecordV1> for Record {
    fn from(stored: RecordV1) -> Self {
        let stop_reason = match stored.stop_reason {
            StopReasonV1::NEstimators => StopReason::NEstimators,
            StopReasonV1::EarlyStopping => StopReason::EarlyStopping,
            StopReasonV1::PerfectFit => StopReason::PerfectFit,
            StopReasonV1::NoWeakLearner => StopReason::NoWeakLearner,
            StopReasonV1::MaxTime => StopReason::MaxTime,
            StopReasonV1::Callback => StopReason::Callback,
            StopReasonV1::WorkerLost => StopReason::WorkerLost,
        };
        Self {
            params: stored.params,
            annotations: stored.annotations,
            recipes: stored.recipes,
            history: stored.history,
            full_history: BTreeMap::new(),
            restarts: stored.restarts,
            stop_reason,
        }
    }
}
