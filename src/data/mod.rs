//! The input layer: borrowed views of the caller's data, and what their values mean.

mod binding;
mod category_match;
mod category_order;
mod column;
mod column_names;
mod copies;
mod dataset;
mod derived;
mod label;
mod neighbours;
mod number_rules;
mod row_ranks;
mod sample;
mod scans;
mod schema;
mod table;
mod text;
mod text_columns;
mod weights;

pub use binding::BoundColumn;
pub use category_match::{FIRST_CATEGORY, UNSEEN_CODE};
pub use column::{Element, Indices, Number, RowSelection, Strided, Values};
pub use copies::{Copies, Information, first_ranks};
pub use dataset::Dataset;
pub use derived::{BoundColumns, DatePart, Derived, Operator, for_each_word};
pub use label::Label;
pub(crate) use neighbours::Neighbours;
pub use number_rules::{NumberRules, Rounding};
pub use row_ranks::RowRanks;
pub use sample::{MIN_CLASS_SHARE, RowSource, RowSubset, Sample, pick};
pub(crate) use scans::all_pass;
pub use schema::{Feature, Kind, Schema};
pub use table::{Column, Meaning, Table};
pub use text_columns::TextRules;
pub use weights::Weights;
