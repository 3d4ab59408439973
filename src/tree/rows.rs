//! Which rows are in which node. Rows are dealt into shards, so threads never write side by side.

use super::partition::{SIDES, each_row, partition_rows};
use super::rule::{Test, as_range};
use crate::binning::BinnedMatrix;
use crate::data::Weights;
use crate::model::{Node, Tree};
use crate::numeric::simd::vectorized;
use crate::parallel;
use smallvec::SmallVec;
use std::ops::Range;

/// Fewer rows than this are not worth waking a thread for.
const PARALLEL_ROWS: usize = 2048;
/// The most rows in a shard. Its buffers then stay in cache while all its nodes are parted.
const SHARD_ROWS: usize = 1 << 16;

/// Where a node's items lie: in which of two buffers, and at which places in each shard.
#[derive(Clone)]
pub struct Span {
    pub buffer: usize,
    pub ranges: SmallVec<[Range<usize>; 2]>,
}

impl Span {
    pub fn len(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }

    /// The two children's spans, given where each shard was parted.
    pub fn parted(&self, middles: impl Iterator<Item = usize>) -> [Self; 2] {
        let (left, right) = self
            .ranges
            .iter()
            .zip(middles)
            .map(|(range, middle)| (range.start..middle, middle..range.end))
            .unzip();
        [left, right].map(|ranges| Self { buffer: usize::from(self.buffer == 0), ranges })
    }
}

/// Rows that need no more parting: they are in `leaf`, or in the next one if a test sends them right.
pub struct Ending<'a> {
    pub span: Span,
    pub leaf: u32,
    pub test: Option<Test<'a>>,
}

struct Shard {
    first_row: usize,
    buffers: [Vec<u32>; 2],
}

impl Shard {
    fn part(&mut self, buffer: usize, range: Range<usize>, test: &Test) -> usize {
        let [from, to] =
            self.buffers.get_disjoint_mut([buffer, 1 - buffer]).expect("two different buffers");
        range.start
            + partition_rows(
                &from[range.clone()],
                &mut to[range],
                #[inline(always)]
                |rows, sides| test.find_sides(rows, sides),
            )
    }

    /// Notes the leaf of some rows, and gives how many went right.
    fn end(
        &self,
        buffer: usize,
        range: Range<usize>,
        test: Option<&Test>,
        to: [u32; 2],
        leaves: &mut [u32],
    ) -> usize {
        let (first_row, mut sides, mut n_right) = (self.first_row, [0; SIDES], 0);
        vectorized!(for rows in self.buffers[buffer][range].chunks(SIDES) {
            let sides = &mut sides[..rows.len()];
            if let Some(test) = test {
                test.find_sides(rows, sides);
                n_right += usize::from(sides.iter().map(|&side| u16::from(side)).sum::<u16>());
            }
            let found = sides.iter().map(|&side| if side == 0 { to[0] } else { to[1] });
            match as_range(rows) {
                Some(rows) => leaves[rows.start - first_row..]
                    .iter_mut()
                    .zip(found)
                    .for_each(|(slot, leaf)| *slot = leaf),
                None => rows
                    .iter()
                    .zip(found)
                    .for_each(|(&row, leaf)| leaves[row as usize - first_row] = leaf),
            }
        });
        n_right
    }
}

/// The rows of a sample on their way down one tree.
pub struct RowPartition {
    shards: Vec<Shard>,
    shard_rows: usize,
    sides: Vec<bool>,
    /// Each row's leaf in the latest tree.
    pub leaves: Vec<u32>,
}

impl RowPartition {
    pub fn new(n_rows: usize) -> Self {
        let per_thread = parallel::row_block_len(n_rows);
        let shard_rows = per_thread.div_ceil(per_thread.div_ceil(SHARD_ROWS));
        let shard = |first_row| Shard {
            first_row,
            buffers: [0, 1].map(|_| vec![0; shard_rows.min(n_rows - first_row)]),
        };
        Self {
            shards: (0..n_rows).step_by(shard_rows).map(shard).collect(),
            shard_rows,
            sides: Vec::new(),
            leaves: vec![0; n_rows],
        }
    }

    /// Starts a tree. Gives the spans of the rows in the bag and of the others.
    pub fn root(&mut self, bag: Option<&[bool]>) -> [Span; 2] {
        let middles =
            parallel::map(&mut self.shards, |Shard { first_row, buffers: [rows, spare] }| {
                let in_order = if bag.is_some() { &mut *spare } else { &mut *rows };
                in_order.iter_mut().zip(*first_row as u32..).for_each(|(slot, row)| *slot = row);
                bag.map_or(rows.len(), |bag| {
                    partition_rows(spare, rows, each_row(move |row| !bag[row]))
                })
            });
        Span {
            buffer: 1,
            ranges: self.shards.iter().map(|shard| 0..shard.buffers[0].len()).collect(),
        }
        .parted(middles.into_iter())
    }

    /// A node's rows, shard by shard.
    pub fn parts(&self, span: &Span) -> SmallVec<[&[u32]; 2]> {
        self.shards
            .iter()
            .zip(&span.ranges)
            .map(|(shard, range)| &shard.buffers[span.buffer][range.clone()])
            .collect()
    }

    pub fn split(&mut self, splits: &[(&Span, Test)]) -> Vec<[Span; 2]> {
        let n_rows: usize = splits.iter().map(|(span, _)| span.len()).sum();
        let middles = parallel::map_if(
            n_rows >= PARALLEL_ROWS,
            self.shards.iter_mut().enumerate(),
            |(at, shard)| {
                splits
                    .iter()
                    .map(|(span, test)| shard.part(span.buffer, span.ranges[at].clone(), test))
                    .collect::<Vec<_>>()
            },
        );
        splits
            .iter()
            .enumerate()
            .map(|(node, (span, _))| span.parted(middles.iter().map(|middles| middles[node])))
            .collect()
    }

    /// Whether each row of these pairs of siblings is in the right one.
    pub fn mark_sides(&mut self, siblings: &[[Span; 2]]) -> &[bool] {
        self.sides.resize(self.leaves.len(), false);
        parallel::map(
            self.shards.iter().zip(self.sides.chunks_mut(self.shard_rows)).enumerate(),
            |(at, (shard, sides))| {
                for (span, side) in siblings.iter().flat_map(|pair| pair.iter().zip([false, true]))
                {
                    shard.buffers[span.buffer][span.ranges[at].clone()]
                        .iter()
                        .for_each(|&row| sides[row as usize - shard.first_row] = side);
                }
            },
        );
        &self.sides
    }

    /// Notes every ending's leaves, and gives the training weight in each leaf.
    pub fn end(&mut self, endings: &[Ending], n_leaves: usize, weights: &Weights) -> Vec<f64> {
        let shards = self.shards.iter().zip(self.leaves.chunks_mut(self.shard_rows)).enumerate();
        let by_shard = parallel::map(shards, |(at, (shard, leaves))| {
            let mut covers = vec![0; n_leaves + 1];
            for Ending { span, leaf, test } in endings {
                let range = span.ranges[at].clone();
                let n_right =
                    shard.end(span.buffer, range.clone(), test.as_ref(), [*leaf, leaf + 1], leaves);
                if weights.are_ones {
                    covers[*leaf as usize] += (range.len() - n_right) as u64;
                    covers[*leaf as usize + 1] += n_right as u64;
                } else {
                    for row in shard.buffers[span.buffer][range].iter().map(|&row| row as usize) {
                        covers[leaves[row - shard.first_row] as usize] += weights.count(row);
                    }
                }
            }
            covers
        });
        let covers =
            (0..n_leaves).map(|leaf| by_shard.iter().map(|covers| covers[leaf]).sum::<u64>());
        weights
            .allreduce
            .sums(covers.collect())
            .iter()
            .map(|&cover| cover as f64 / weights.unit)
            .collect()
    }

    /// Sends the rows of a span down a finished tree.
    pub fn send_down(&mut self, columns: &BinnedMatrix, tree: &Tree, span: &Span) {
        let tests: Vec<Test> = tree
            .splits
            .iter()
            .map(|split| Test::new(columns, split.input as usize, &split.rule))
            .collect();
        let shards =
            self.shards.iter_mut().zip(self.leaves.chunks_mut(self.shard_rows)).zip(&span.ranges);
        parallel::map(shards, |((shard, leaves), range)| {
            let mut pending = vec![(tree.root(), span.buffer, range.clone())];
            while let Some((node, buffer, range)) = pending.pop() {
                match node {
                    Node::Leaf(leaf) => _ = shard.end(buffer, range, None, [leaf; 2], leaves),
                    Node::Split(_) if range.is_empty() => {}
                    Node::Split(at) => {
                        match (&tests[at as usize], tree.splits[at as usize].children) {
                            (test, [Node::Leaf(left), Node::Leaf(right)]) => {
                                _ = shard.end(buffer, range, Some(test), [left, right], leaves)
                            }
                            (test, [left, right]) => {
                                let middle = shard.part(buffer, range.clone(), test);
                                pending.extend([
                                    (left, 1 - buffer, range.start..middle),
                                    (right, 1 - buffer, middle..range.end),
                                ]);
                            }
                        }
                    }
                }
            }
        });
    }

    /// Sends all rows down a finished tree, and gives their leaves.
    pub fn route(&mut self, columns: &BinnedMatrix, tree: &Tree) -> &[u32] {
        let [all, _] = self.root(None);
        self.send_down(columns, tree, &all);
        &self.leaves
    }
}
