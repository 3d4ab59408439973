//! A fitted ensemble as plain data, and its file format.

mod ensemble;
mod format;
mod hazard;
mod link;
mod medians;
mod prune;
mod record;
mod save;
mod scores;
mod tree;
mod validate;

pub use ensemble::{Combine, Ensemble, Input};
pub use hazard::BaselineHazard;
pub use link::Link;
pub(crate) use medians::weighted_median;
pub use record::{History, Record, StopReason};
pub(crate) use scores::{Scores, add_values};
pub use tree::{ByteSet, Node, Rule, Split, Tree};
