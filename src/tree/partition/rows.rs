//! Which rows are in which node, and at last in which leaf.
//!
//! The rows are divided into *shards* of consecutive rows. Each shard is partitioned on its own, so
//! threads never write side by side and nothing needs to be merged.

use super::kernel::{SIDES_PER_BATCH, partition_rows, sides_by_row};
use super::node_rows::{MIN_PARALLEL_ROWS, NodeRows, ShardRows};
use super::rule::{BinnedRule, as_range};
use super::sweep::Sweep;
use super::{Bag, NodeSpan, children_of_all};
use crate::binning::BinnedMatrix;
use crate::data::Weights;
use crate::memory;
use crate::model::{Node, Split, Tree};
use crate::numeric::group_sums::sum_by_group;
use crate::numeric::simd::vectorized;
use crate::parallel;
use std::ops::Range;

/// With at most this many rows, a shard's buffers stay in cache while all its nodes are
/// partitioned.
const MAX_SHARD_ROWS: usize = 1 << 16;

/// The rows of one leaf, or of two sibling leaves whose rows have not been partitioned.
pub struct LeafRows<'a> {
    pub rows: NodeSpan,
    pub leaf: u32,
    /// If there is a rule, the rows that it sends right are in leaf `leaf + 1`.
    pub rule: Option<BinnedRule<'a>>,
}

/// The rows of a sample on their way down one tree.
#[derive(Default)]
pub struct RowPartition {
    shards: Vec<RowShard>,
    rows_per_shard: usize,
    /// Each row's side at its latest split. Only presorted inputs need it.
    goes_right: Vec<bool>,
    /// Each row's leaf in the latest tree.
    pub leaves: Vec<u32>,
}

impl RowPartition {
    pub fn new(n_rows: usize) -> Self {
        let rows_per_thread = parallel::row_block_len(n_rows);
        let shards_per_thread = rows_per_thread.div_ceil(MAX_SHARD_ROWS);
        let rows_per_shard = rows_per_thread.div_ceil(shards_per_thread);
        Self {
            shards: parallel::row_chunks(0..n_rows, rows_per_shard).map(RowShard::new).collect(),
            rows_per_shard,
            goes_right: Vec::new(),
            leaves: memory::zeroed(n_rows),
        }
    }

    /// Sends all rows down a finished tree, and returns their leaves.
    pub fn route(&mut self, matrix: &BinnedMatrix, tree: &Tree) -> &[u32] {
        self.route_span(matrix, tree, None);
        &self.leaves
    }

    /// Puts the rows back in order, and returns the spans of those in the bag and of the others.
    /// For a [`Bag::Weighted`] the other rows are not listed, so the second span must not be read.
    pub(in crate::tree) fn start_tree(&mut self, bag: Bag) -> [NodeSpan; 2] {
        let n_in_bag = parallel::map(&mut self.shards, |shard| shard.start_tree(bag));
        // Bagging is like a split of all rows from buffer 1 into buffer 0.
        let ranges = self.shards.iter().map(|shard| 0..shard.buffers[0].len()).collect();
        NodeSpan { buffer: 1, ranges }.children(n_in_bag.into_iter())
    }

    pub(in crate::tree) fn n_shards(&self) -> usize {
        self.shards.len()
    }

    /// A node's rows, shard by shard.
    pub(in crate::tree) fn shard_rows(&self, span: &NodeSpan) -> ShardRows<'_> {
        self.shards.iter().enumerate().map(|(index, shard)| shard.rows(span, index)).collect()
    }

    /// Lends out the rows of nodes, none of which lies below another.
    pub(in crate::tree) fn lend<'s>(
        &mut self,
        spans: impl Iterator<Item = &'s NodeSpan>,
    ) -> Vec<NodeRows<'_>> {
        let mut spans: Vec<_> = spans.enumerate().collect();
        let mut lent: Vec<_> = spans.iter().map(|_| NodeRows::default()).collect();
        for (index, shard) in self.shards.iter_mut().enumerate() {
            // The ranges are cut off from the end of the buffers, the last one first.
            spans.sort_by_key(|(_, span)| (span.ranges[index].start, span.ranges[index].end));
            let mut buffers = shard.buffers.each_mut().map(|buffer| &mut buffer[..]);
            for &(node, span) in spans.iter().rev() {
                let range = &span.ranges[index];
                let mut pair = buffers.each_mut().map(|buffer| {
                    let tail = buffer.split_off_mut(range.start..).expect("ranges do not overlap");
                    &mut tail[..range.len()]
                });
                pair.rotate_left(span.buffer);
                lent[node].0.push(pair);
            }
        }
        lent
    }

    /// Partitions the rows of each node by its rule, and returns the spans of the children.
    pub(in crate::tree) fn partition(
        &mut self,
        splits: &[(&NodeSpan, &BinnedRule)],
    ) -> Vec<[NodeSpan; 2]> {
        let n_rows: usize = splits.iter().map(|(span, _)| span.len()).sum();
        let shards = self.shards.iter_mut().enumerate();
        let middles = parallel::map_if(n_rows >= MIN_PARALLEL_ROWS, shards, |(index, shard)| {
            let partition = |&(span, rule): &(&NodeSpan, &BinnedRule)| {
                shard.partition(span.buffer, span.ranges[index].clone(), rule)
            };
            splits.iter().map(partition).collect()
        });
        children_of_all(splits.iter().map(|&(span, _)| span), &middles)
    }

    /// For each row of these pairs of siblings, whether it is in the right one.
    /// The result is indexed by row, and is arbitrary for all other rows.
    pub(in crate::tree) fn mark_sides(&mut self, pairs: &[[NodeSpan; 2]]) -> &[bool] {
        memory::resize(&mut self.goes_right, self.leaves.len(), false);
        let shards = self.shards.iter().zip(self.goes_right.chunks_mut(self.rows_per_shard));
        parallel::map(shards.enumerate(), |(index, (shard, goes_right))| {
            for pair in pairs {
                for (span, is_right) in pair.iter().zip([false, true]) {
                    for &row in shard.rows(span, index) {
                        goes_right[row as usize - shard.first_row] = is_right;
                    }
                }
            }
        });
        &self.goes_right
    }

    /// Records the leaf of each of these rows, and returns the training weight in each leaf over
    /// all workers. The weights are summed as integers, so the shards cannot change the result.
    pub(in crate::tree) fn assign_leaves(
        &mut self,
        leaf_rows: &[LeafRows],
        n_leaves: usize,
        weights: &Weights,
    ) -> Vec<f64> {
        let shards = self.shards.iter().zip(self.leaves.chunks_mut(self.rows_per_shard));
        let covers_by_shard = parallel::map(shards.enumerate(), |(index, (shard, leaves))| {
            // The last leaf may be a single one, which adds zero to the place after it.
            let mut covers = vec![0; n_leaves + 1];
            for LeafRows { rows, leaf, rule } in leaf_rows {
                let rows = shard.rows(rows, index);
                let n_right = shard.write_leaves(rows, rule.as_ref(), [*leaf, leaf + 1], leaves);
                if weights.are_ones {
                    covers[*leaf as usize] += (rows.len() - n_right) as i64;
                    covers[*leaf as usize + 1] += n_right as i64;
                } else {
                    for row in rows.iter().map(|&row| row as usize) {
                        covers[leaves[row - shard.first_row] as usize] +=
                            weights.fixed_point(row) as i64;
                    }
                }
            }
            covers
        });
        total_covers(&covers_by_shard, n_leaves, weights)
    }

    /// The training weight in each leaf of the latest tree, over all workers' rows.
    pub(in crate::tree) fn covers(&self, n_leaves: usize, weights: &Weights) -> Vec<f64> {
        let by_block = parallel::map_row_blocks(self.leaves.len(), (), |rows, ()| {
            let leaves = self.leaves[rows.clone()].iter().map(|&leaf| leaf as usize);
            if weights.are_ones {
                sum_by_group(n_leaves, leaves.map(|leaf| (leaf, 1)))
            } else {
                sum_by_group(n_leaves, leaves.zip(rows.map(|row| weights.fixed_point(row) as i64)))
            }
        });
        total_covers(&by_block, n_leaves, weights)
    }

    /// Estimates each leaf's cover from sampled rows, whose weights make up for the rows left out.
    pub(in crate::tree) fn estimate_covers(
        &self,
        n_leaves: usize,
        rows: &[u32],
        row_weights: &[f64],
        weights: &Weights,
    ) -> Vec<f64> {
        let by_block = parallel::map_row_blocks(rows.len(), (), |block, ()| {
            let leaves = rows[block.clone()].iter().map(|&row| self.leaves[row as usize] as usize);
            let terms = row_weights[block].iter().map(|weight| (weight * weights.unit) as i64);
            sum_by_group(n_leaves, leaves.zip(terms))
        });
        total_covers(&by_block, n_leaves, weights)
    }

    /// Sends the rows of a span, or all rows, down a finished tree, and records their leaves.
    pub(in crate::tree) fn route_span(
        &mut self,
        matrix: &BinnedMatrix,
        tree: &Tree,
        span: Option<&NodeSpan>,
    ) {
        let rule_of = |split: &Split| BinnedRule::new(matrix, split.input as usize, &split.rule);
        let rules: Vec<BinnedRule> = tree.splits.iter().map(rule_of).collect();
        let n_rows = self.leaves.len();
        let share = span.map_or(1.0, |span| span.len() as f64 / n_rows as f64);
        if let Some(sweep) = Sweep::new(tree, &rules, share) {
            parallel::map_row_blocks(n_rows, &mut self.leaves[..], |rows, leaves| {
                sweep.write_leaves(rows, leaves)
            });
            return;
        }
        let span = span.cloned().unwrap_or_else(|| self.start_tree(Bag::All)[0].clone());
        let shards = self.shards.iter_mut().zip(self.leaves.chunks_mut(self.rows_per_shard));
        parallel::map(shards.zip(&span.ranges), |((shard, leaves), range)| {
            shard.route(tree, &rules, span.buffer, range.clone(), leaves)
        });
    }
}

/// Adds up the covers, in fixed point, of some parts of the rows and of all workers.
fn total_covers(by_part: &[Vec<i64>], n_leaves: usize, weights: &Weights) -> Vec<f64> {
    let cover_of = |leaf: usize| by_part.iter().map(|covers| covers[leaf]).sum::<i64>();
    let covers = weights.allreduce.sums((0..n_leaves).map(cover_of).collect());
    covers.iter().map(|&cover| cover as f64 / weights.unit).collect()
}

/// Some consecutive rows, grouped by node. Where a method takes `leaves`, it has only this
/// shard's rows.
struct RowShard {
    first_row: usize,
    buffers: [Vec<u32>; 2],
}

impl RowShard {
    fn new(rows: Range<usize>) -> Self {
        Self {
            first_row: rows.start,
            buffers: [memory::zeroed(rows.len()), memory::zeroed(rows.len())],
        }
    }

    /// A node's rows in this shard, which has position `index` among the shards.
    fn rows(&self, span: &NodeSpan, index: usize) -> &[u32] {
        &self.buffers[span.buffer][span.ranges[index].clone()]
    }

    /// Fills buffer 0 with the rows in the bag and then the others. Returns the number in the bag.
    fn start_tree(&mut self, bag: Bag) -> usize {
        let [rows, spare] = &mut self.buffers;
        let first_row = self.first_row;
        let fill_in_order = |buffer: &mut [u32]| {
            buffer.iter_mut().zip(first_row as u32..).for_each(|(slot, row)| *slot = row);
        };
        match bag {
            Bag::All => {
                fill_in_order(rows);
                rows.len()
            }
            Bag::Marked(bag) => {
                fill_in_order(spare);
                partition_rows(spare, rows, sides_by_row(move |row| !bag[row]))
            }
            Bag::Weighted { rows: listed, .. } => {
                let own =
                    &listed[parallel::listed_within(listed, first_row..first_row + rows.len())];
                rows[..own.len()].copy_from_slice(own);
                own.len()
            }
        }
    }

    /// Partitions a range of one buffer into the other buffer. Returns where the right rows start.
    fn partition(&mut self, buffer: usize, range: Range<usize>, rule: &BinnedRule) -> usize {
        let [from, to] =
            self.buffers.get_disjoint_mut([buffer, 1 - buffer]).expect("two different buffers");
        range.start + rule.partition(&from[range.clone()], &mut to[range])
    }

    /// Records the `right` leaf for the rows that a rule sends right, and the `left` leaf for the
    /// others. Returns the number that went right.
    fn write_leaves(
        &self,
        rows: &[u32],
        rule: Option<&BinnedRule>,
        [left, right]: [u32; 2],
        leaves: &mut [u32],
    ) -> usize {
        let first_row = self.first_row;
        let mut sides = [0; SIDES_PER_BATCH];
        let mut n_right = 0;
        vectorized!(for rows in rows.chunks(SIDES_PER_BATCH) {
            let sides = &mut sides[..rows.len()];
            if let Some(rule) = rule {
                rule.find_sides(rows, sides);
                // The count of a batch fits 16 bits, and narrow sums make for fewer vectors.
                n_right += usize::from(sides.iter().map(|&side| u16::from(side)).sum::<u16>());
            }
            // An `if` would compile to a branch for each row here.
            let found = sides.iter().map(move |&side| left ^ ((left ^ right) * u32::from(side)));
            if let Some(rows) = as_range(rows) {
                for (slot, leaf) in leaves[rows.start - first_row..].iter_mut().zip(found) {
                    *slot = leaf;
                }
            } else {
                for (&row, leaf) in rows.iter().zip(found) {
                    leaves[row as usize - first_row] = leaf;
                }
            }
        });
        n_right
    }

    /// Sends a range of one buffer down a tree, depth first. `rules` has the rule of each split.
    fn route(
        &mut self,
        tree: &Tree,
        rules: &[BinnedRule],
        buffer: usize,
        range: Range<usize>,
        leaves: &mut [u32],
    ) {
        let mut stack = vec![(tree.root(), buffer, range)];
        while let Some((node, buffer, range)) = stack.pop() {
            let rows = &self.buffers[buffer][range.clone()];
            let split = match node {
                _ if rows.is_empty() => continue,
                Node::Leaf(leaf) => {
                    self.write_leaves(rows, None, [leaf; 2], leaves);
                    continue;
                }
                Node::Split(split) => split as usize,
            };
            match tree.splits[split].children {
                [Node::Leaf(left), Node::Leaf(right)] => {
                    self.write_leaves(rows, Some(&rules[split]), [left, right], leaves);
                }
                [left, right] => {
                    let middle = self.partition(buffer, range.clone(), &rules[split]);
                    stack.push((left, 1 - buffer, range.start..middle));
                    stack.push((right, 1 - buffer, middle..range.end));
                }
            }
        }
    }
}
