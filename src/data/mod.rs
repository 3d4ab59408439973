//! The input layer: borrowed views of the caller's data, and what their values mean.

mod column;
mod dataset;
mod label;
mod placement;
mod sample;
mod schema;
mod table;
mod weights;

pub use column::{Element, Indices, Number, Rows, Strided, Values};
pub use dataset::Dataset;
pub use label::Label;
pub use placement::Placement;
pub use sample::Sample;
pub use schema::{FIRST_CATEGORY, Feature, Kind, Schema, Source};
pub use table::{Column, Meaning, Table};
pub use weights::Weights;
