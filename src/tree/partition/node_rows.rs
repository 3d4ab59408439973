//! The rows of one node, lent to the thread that partitions it and all nodes below it.

use super::NodeSpan;
use super::rule::BinnedRule;
use crate::parallel;
use smallvec::SmallVec;

/// Partitioning fewer rows than this is not worth waking a thread for.
pub(super) const MIN_PARALLEL_ROWS: usize = 4096;

/// A node's rows, as a list for each shard.
pub type ShardRows<'a> = SmallVec<&'a [u32], 2>;

/// For each shard, a node's rows and the same range of the other buffer.
#[derive(Default)]
pub struct NodeRows<'a>(pub(super) SmallVec<[&'a mut [u32]; 2], 2>);

impl<'a> NodeRows<'a> {
    pub fn by_shard(&self) -> ShardRows<'_> {
        self.0.iter().map(|[rows, _]| &**rows).collect()
    }

    /// Partitions the rows, which lie at `span`, and gives the spans and the rows of the children.
    /// It takes `reluctance` times as many rows as usual to ask other threads for help.
    pub fn partition(
        mut self,
        span: &NodeSpan,
        rule: &BinnedRule,
        reluctance: usize,
    ) -> ([NodeSpan; 2], [Self; 2]) {
        let partition = |[from, to]: &mut [&mut [u32]; 2]| rule.partition(from, to);
        let n_left: SmallVec<usize, 2> = if span.len() >= reluctance * MIN_PARALLEL_ROWS {
            parallel::map(&mut self.0, partition).into()
        } else {
            self.0.iter_mut().map(partition).collect()
        };
        let [mut left, mut right] = <[Self; 2]>::default();
        for ([from, to], &n_left) in self.0.into_iter().zip(&n_left) {
            let (left_spare, right_spare) = from.split_at_mut(n_left);
            let (left_rows, right_rows) = to.split_at_mut(n_left);
            left.0.push([left_rows, left_spare]);
            right.0.push([right_rows, right_spare]);
        }
        let middles = span.ranges.iter().zip(n_left).map(|(range, n_left)| range.start + n_left);
        (span.children(middles), [left, right])
    }
}
