//! Keeps track of which rows, and which entries of the presorted inputs, are in which node.
//!
//! Both are stored so that a node's items are contiguous. A split copies them to the same range of
//! a second buffer, with the left child's items first.

mod kernel;
mod node_rows;
mod presorted;
mod rows;
mod rule;
mod sweep;
#[cfg(test)]
mod tests;

pub use kernel::{POSITIONS, partition_rows, sides_by_row};
pub use node_rows::{NodeRows, ShardRows};
pub use presorted::{EntryStats, PresortedPartition};
pub use rows::{LeafRows, RowPartition};
pub use rule::BinnedRule;

use crate::memory;
use smallvec::SmallVec;
use std::borrow::Cow;
use std::ops::Range;

/// The rows that a tree grows on.
#[derive(Clone, Copy)]
pub enum Bag<'a> {
    All,
    /// Whether each row is in the bag. The tree's covers count only those that are.
    Marked(&'a [bool]),
    /// A weighted sample, as ascending rows. The tree's covers count all rows, sampled or not.
    Weighted {
        rows: &'a [u32],
        weights: &'a [f64],
    },
}

impl<'a> Bag<'a> {
    /// Whether each of `n_rows` rows is in the bag, or `None` if all are.
    pub fn marks(self, n_rows: usize) -> Option<Cow<'a, [bool]>> {
        match self {
            Self::All => None,
            Self::Marked(marks) => Some(marks.into()),
            Self::Weighted { rows, .. } => {
                let mut marks = memory::filled(false, n_rows);
                rows.iter().for_each(|&row| marks[row as usize] = true);
                Some(marks.into())
            }
        }
    }
}

/// Where a node's rows or entries are.
#[derive(Clone)]
pub struct NodeSpan {
    buffer: usize,
    /// A range in each shard of the rows, or in each presorted group.
    ranges: SmallVec<Range<usize>, 2>,
}

impl NodeSpan {
    pub const EMPTY: Self = Self { buffer: 0, ranges: SmallVec::new() };

    pub fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The spans of the two children, given where the right child starts in each range.
    fn children(&self, middles: impl Iterator<Item = usize>) -> [Self; 2] {
        let buffer = if self.buffer == 0 { 1 } else { 0 };
        let mut left = Self { buffer, ranges: SmallVec::with_capacity(self.ranges.len()) };
        let mut right = Self { buffer, ranges: SmallVec::with_capacity(self.ranges.len()) };
        for (range, middle) in self.ranges.iter().zip(middles) {
            left.ranges.push(range.start..middle);
            right.ranges.push(middle..range.end);
        }
        [left, right]
    }
}

/// The children of several nodes. `middles` has a list for each shard or presorted group, which
/// says where each node's right child starts there.
fn children_of_all<'a>(
    spans: impl Iterator<Item = &'a NodeSpan>,
    middles: &[Vec<usize>],
) -> Vec<[NodeSpan; 2]> {
    let middles_of = |node: usize| middles.iter().map(move |middles| middles[node]);
    spans.enumerate().map(|(node, span)| span.children(middles_of(node))).collect()
}
