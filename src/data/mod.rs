//! The input layer: borrowed views of the caller's data, and what their values mean.

mod column;
mod label;
mod sample;
mod schema;
mod table;

pub use column::{Element, Indices, Number, Rows, Strided, Values};
pub use label::Label;
pub use sample::{Dataset, Sample, Weights};
pub use schema::{FIRST_CATEGORY, Feature, Kind, Schema, Source};
pub use table::{Column, Meaning, Table};
