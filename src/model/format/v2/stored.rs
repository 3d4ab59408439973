//! The types that the parts of format 2 hold, and their conversions from and to those in memory.
//!
//! Postcard goes by the order of fields and variants. **The only change allowed here is a new
//! variant at the end of an enum**, or a new type for a new part. Lists and text are `Cow`s, which
//! borrow from the model when writing and are moved into it when reading.

use super::store_all;
use crate::data::{Feature, Kind, Label, NumberRules, Rounding, TextRules};
use crate::model::format::convert_all;
use crate::model::{
    BaselineHazard, ByteSet, Combine, Input, Link, Node, Rule, Split, StopReason, Tree,
};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub struct FeatureV2<'a> {
    name: Option<Cow<'a, str>>,
    kind: KindV2<'a>,
    strays: Cow<'a, [String]>,
    date_format: Option<Cow<'a, str>>,
    category_for_missing: Option<Cow<'a, str>>,
}

#[derive(Serialize, Deserialize)]
enum KindV2<'a> {
    Number,
    Instant,
    Duration,
    Categories(Vec<LabelV2<'a>>),
    Empty,
}

#[derive(Serialize, Deserialize)]
pub enum LabelV2<'a> {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
}

/// Any number of inputs may read the same column.
#[derive(Serialize, Deserialize)]
pub enum InputV2<'a> {
    /// The column's own value.
    Column { column: u32 },
    /// The table's value at the column's category code.
    Lookup { column: u32, table: Cow<'a, [f64]> },
}

#[derive(Serialize, Deserialize)]
pub struct TreeV2<'a> {
    splits: Vec<SplitV2>,
    covers: Cow<'a, [f64]>,
    values: Cow<'a, [f64]>,
    first_output: u32,
}

#[derive(Serialize, Deserialize)]
struct SplitV2 {
    input: u32,
    rule: RuleV2,
    children: [NodeV2; 2],
    gain: f64,
}

#[derive(Serialize, Deserialize)]
enum RuleV2 {
    Threshold { threshold: f64, missing_right: bool },
    Groups(Box<[u8; 32]>),
}

#[derive(Serialize, Deserialize)]
enum NodeV2 {
    Split(u32),
    Leaf(u32),
}

#[derive(Serialize, Deserialize)]
pub enum CombineV2 {
    Sum,
    Votes,
    Scores,
    Median,
}

#[derive(Serialize, Deserialize)]
pub enum LinkV2 {
    Identity,
    Exp,
    Sorted,
    Logistic(f64),
    Softmax(f64),
    Calibrated { scale: f64, intercepts: Vec<f64> },
    Sigmoid,
    OneVsRest(f64),
}

/// The rules of one column. Those of columns that are not listed change nothing.
#[derive(Serialize, Deserialize)]
pub struct NumberRulesV2 {
    pub column: u32,
    missing_range: Option<[f64; 2]>,
    absent_is_missing: bool,
    rounding: Option<RoundingV2>,
}

#[derive(Serialize, Deserialize)]
enum RoundingV2 {
    TowardZero,
    Float32Down,
}

#[derive(Serialize, Deserialize)]
pub enum BaselineHazardV2 {
    Proportional { times: Vec<f64>, log_hazards: Vec<f64> },
    Accelerated { log_times: Vec<f64>, log_hazards: Vec<f64> },
}

pub type HistoryV2 = BTreeMap<String, Vec<f64>>;

#[derive(Default, Serialize, Deserialize)]
pub enum StopReasonV2 {
    NEstimators,
    EarlyStopping,
    PerfectFit,
    NoWeakLearner,
    MaxTime,
    Callback,
    WorkerLost,
    #[default]
    Unknown,
}

impl<'a> From<&'a Feature> for FeatureV2<'a> {
    fn from(feature: &'a Feature) -> Self {
        let kind = match &feature.kind {
            Kind::Number => KindV2::Number,
            Kind::Instant => KindV2::Instant,
            Kind::Duration => KindV2::Duration,
            Kind::Categories(categories) => KindV2::Categories(store_all(categories)),
            Kind::Empty => KindV2::Empty,
        };
        let TextRules { strays, date_format, category_for_missing } = &feature.text_rules;
        Self {
            name: feature.name.as_deref().map(Cow::Borrowed),
            kind,
            strays: Cow::Borrowed(strays),
            date_format: date_format.as_deref().map(Cow::Borrowed),
            category_for_missing: category_for_missing.as_deref().map(Cow::Borrowed),
        }
    }
}

impl From<FeatureV2<'_>> for Feature {
    fn from(stored: FeatureV2) -> Self {
        let kind = match stored.kind {
            KindV2::Number => Kind::Number,
            KindV2::Instant => Kind::Instant,
            KindV2::Duration => Kind::Duration,
            KindV2::Categories(categories) => Kind::Categories(convert_all(categories)),
            KindV2::Empty => Kind::Empty,
        };
        let mut feature = Self::new(stored.name.map(Cow::into_owned), kind);
        feature.text_rules = TextRules {
            strays: stored.strays.into_owned(),
            date_format: stored.date_format.map(Cow::into_owned),
            category_for_missing: stored.category_for_missing.map(Cow::into_owned),
        };
        feature
    }
}

impl<'a> From<&'a Label> for LabelV2<'a> {
    fn from(label: &'a Label) -> Self {
        match label {
            Label::Bool(flag) => Self::Bool(*flag),
            Label::Int(number) => Self::Int(*number),
            Label::Float(number) => Self::Float(*number),
            Label::Text(text) => Self::Text(text.into()),
            Label::Bytes(bytes) => Self::Bytes(bytes.into()),
        }
    }
}

impl From<LabelV2<'_>> for Label {
    fn from(stored: LabelV2) -> Self {
        match stored {
            LabelV2::Bool(flag) => Self::Bool(flag),
            LabelV2::Int(number) => Self::Int(number),
            LabelV2::Float(number) => Self::Float(number),
            LabelV2::Text(text) => Self::Text(text.into_owned()),
            LabelV2::Bytes(bytes) => Self::Bytes(bytes.into_owned()),
        }
    }
}

impl<'a> From<&'a Input> for InputV2<'a> {
    fn from(Input { column, table }: &'a Input) -> Self {
        if table.is_empty() {
            Self::Column { column: *column }
        } else {
            Self::Lookup { column: *column, table: table.into() }
        }
    }
}

impl From<InputV2<'_>> for Input {
    fn from(stored: InputV2) -> Self {
        match stored {
            InputV2::Column { column } => Self { column, table: Vec::new() },
            InputV2::Lookup { column, table } => Self { column, table: table.into_owned() },
        }
    }
}

impl<'a> From<&'a Tree> for TreeV2<'a> {
    fn from(Tree { splits, covers, values, first_output }: &'a Tree) -> Self {
        Self {
            splits: store_all(splits),
            covers: covers.into(),
            values: values.into(),
            first_output: *first_output,
        }
    }
}

impl From<TreeV2<'_>> for Tree {
    fn from(stored: TreeV2) -> Self {
        Self {
            splits: convert_all(stored.splits),
            covers: stored.covers.into_owned(),
            values: stored.values.into_owned(),
            first_output: stored.first_output,
        }
    }
}

impl From<&Split> for SplitV2 {
    fn from(Split { input, rule, children, gain }: &Split) -> Self {
        let rule = match rule {
            &Rule::Threshold { threshold, missing_right } => {
                RuleV2::Threshold { threshold, missing_right }
            }
            Rule::Groups(right) => RuleV2::Groups(Box::new(right.0)),
        };
        let children = children.map(|child| match child {
            Node::Split(index) => NodeV2::Split(index),
            Node::Leaf(index) => NodeV2::Leaf(index),
        });
        Self { input: *input, rule, children, gain: *gain }
    }
}

impl From<SplitV2> for Split {
    fn from(stored: SplitV2) -> Self {
        let rule = match stored.rule {
            RuleV2::Threshold { threshold, missing_right } => {
                Rule::Threshold { threshold, missing_right }
            }
            RuleV2::Groups(bits) => Rule::Groups(Box::new(ByteSet(*bits))),
        };
        let children = stored.children.map(|child| match child {
            NodeV2::Split(index) => Node::Split(index),
            NodeV2::Leaf(index) => Node::Leaf(index),
        });
        Self { input: stored.input, rule, children, gain: stored.gain }
    }
}

impl From<Combine> for CombineV2 {
    fn from(value: Combine) -> Self {
        match value {
            Combine::Sum => Self::Sum,
            Combine::Votes => Self::Votes,
            Combine::Scores => Self::Scores,
            Combine::Median => Self::Median,
        }
    }
}

impl From<CombineV2> for Combine {
    fn from(stored: CombineV2) -> Self {
        match stored {
            CombineV2::Sum => Self::Sum,
            CombineV2::Votes => Self::Votes,
            CombineV2::Scores => Self::Scores,
            CombineV2::Median => Self::Median,
        }
    }
}

impl From<Link> for LinkV2 {
    fn from(value: Link) -> Self {
        match value {
            Link::Identity => Self::Identity,
            Link::Exp => Self::Exp,
            Link::Sigmoid => Self::Sigmoid,
            Link::Sorted => Self::Sorted,
            Link::OneVsRest(scale) => Self::OneVsRest(scale),
            Link::Logistic(scale) => Self::Logistic(scale),
            Link::Softmax(scale) => Self::Softmax(scale),
            Link::Calibrated { scale, intercepts } => Self::Calibrated { scale, intercepts },
        }
    }
}

impl From<LinkV2> for Link {
    fn from(stored: LinkV2) -> Self {
        match stored {
            LinkV2::Identity => Self::Identity,
            LinkV2::Exp => Self::Exp,
            LinkV2::Sigmoid => Self::Sigmoid,
            LinkV2::Sorted => Self::Sorted,
            LinkV2::OneVsRest(scale) => Self::OneVsRest(scale),
            LinkV2::Logistic(scale) => Self::Logistic(scale),
            LinkV2::Softmax(scale) => Self::Softmax(scale),
            LinkV2::Calibrated { scale, intercepts } => Self::Calibrated { scale, intercepts },
        }
    }
}

impl NumberRulesV2 {
    pub fn new(column: u32, rules: NumberRules) -> Self {
        let NumberRules { missing_range, absent_is_missing, rounding } = rules;
        let rounding = rounding.map(|rounding| match rounding {
            Rounding::TowardZero => RoundingV2::TowardZero,
            Rounding::Float32Down => RoundingV2::Float32Down,
        });
        Self { column, missing_range, absent_is_missing, rounding }
    }
}

impl From<NumberRulesV2> for NumberRules {
    fn from(
        NumberRulesV2 { missing_range, absent_is_missing, rounding, .. }: NumberRulesV2,
    ) -> Self {
        let rounding = rounding.map(|rounding| match rounding {
            RoundingV2::TowardZero => Rounding::TowardZero,
            RoundingV2::Float32Down => Rounding::Float32Down,
        });
        Self { missing_range, absent_is_missing, rounding }
    }
}

impl From<BaselineHazard> for BaselineHazardV2 {
    fn from(BaselineHazard { is_accelerated, times, log_hazards }: BaselineHazard) -> Self {
        if is_accelerated {
            Self::Accelerated { log_times: times, log_hazards }
        } else {
            Self::Proportional { times, log_hazards }
        }
    }
}

impl From<BaselineHazardV2> for BaselineHazard {
    fn from(stored: BaselineHazardV2) -> Self {
        match stored {
            BaselineHazardV2::Proportional { times, log_hazards } => {
                Self { is_accelerated: false, times, log_hazards }
            }
            BaselineHazardV2::Accelerated { log_times, log_hazards } => {
                Self { is_accelerated: true, times: log_times, log_hazards }
            }
        }
    }
}

impl From<StopReason> for StopReasonV2 {
    fn from(value: StopReason) -> Self {
        match value {
            StopReason::NEstimators => Self::NEstimators,
            StopReason::EarlyStopping => Self::EarlyStopping,
            StopReason::PerfectFit => Self::PerfectFit,
            StopReason::NoWeakLearner => Self::NoWeakLearner,
            StopReason::MaxTime => Self::MaxTime,
            StopReason::Callback => Self::Callback,
            StopReason::WorkerLost => Self::WorkerLost,
            StopReason::Unknown => Self::Unknown,
        }
    }
}

impl From<StopReasonV2> for StopReason {
    fn from(stored: StopReasonV2) -> Self {
        match stored {
            StopReasonV2::NEstimators => Self::NEstimators,
            StopReasonV2::EarlyStopping => Self::EarlyStopping,
            StopReasonV2::PerfectFit => Self::PerfectFit,
            StopReasonV2::NoWeakLearner => Self::NoWeakLearner,
            StopReasonV2::MaxTime => Self::MaxTime,
            StopReasonV2::Callback => Self::Callback,
            StopReasonV2::WorkerLost => Self::WorkerLost,
            StopReasonV2::Unknown => Self::Unknown,
        }
    }
}
