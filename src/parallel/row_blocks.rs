//! Passes over rows, with one block of neighbouring rows for each thread.

use super::{map, n_threads};
use crate::memory;
use bytemuck::Zeroable;
use std::ops::Range;

/// A thread is not worth waking for fewer rows than this.
const MIN_BLOCK_ROWS: usize = 1024;
/// Blocks start at multiples of this, so that two threads seldom write to one cache line.
const BLOCK_ALIGNMENT: usize = 64;

/// The number of rows that each thread takes in a pass over `n_rows` rows.
pub fn row_block_len(n_rows: usize) -> usize {
    let n_blocks = (n_rows / MIN_BLOCK_ROWS).clamp(1, n_threads());
    n_rows.div_ceil(n_blocks).max(1).next_multiple_of(BLOCK_ALIGNMENT)
}

/// Cuts a range of rows into consecutive ranges of at most `len` rows.
#[inline(always)]
pub fn row_chunks(rows: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let end = rows.end;
    rows.step_by(len).map(move |start| start..end.min(start + len))
}

/// Where the rows of a range lie in a list of ascending rows.
pub fn listed_within(listed: &[u32], rows: Range<usize>) -> Range<usize> {
    let n_before = |end: usize| listed.partition_point(|&row| (row as usize) < end);
    n_before(rows.start)..n_before(rows.end)
}

/// Calls `work` on each block of `0..n_rows` in parallel, and gives the results in order.
/// `work` gets the block's rows, and the block's part of each of the `outputs`.
#[track_caller]
pub fn map_row_blocks<O: RowOutputs, R: Send>(
    n_rows: usize,
    mut outputs: O,
    work: impl Fn(Range<usize>, O) -> R + Sync + Send,
) -> Vec<R> {
    let blocks = row_chunks(0..n_rows, row_block_len(n_rows));
    let tasks = blocks.map(|rows| (rows.clone(), outputs.take_rows(rows.len())));
    map(tasks, |(rows, outputs)| work(rows, outputs))
}

/// Sets each item to the value for its position, in parallel.
#[track_caller]
pub fn fill_rows<T: Send>(items: &mut [T], value_of: impl Fn(usize) -> T + Sync + Send) {
    map_row_blocks(items.len(), items, |rows, items| {
        items.iter_mut().zip(rows).for_each(|(item, row)| *item = value_of(row));
    });
}

/// The value for each of `n_rows` rows, computed in parallel.
#[track_caller]
pub fn collect_rows<T: Send + Zeroable>(
    n_rows: usize,
    value_of: impl Fn(usize) -> T + Sync + Send,
) -> Vec<T> {
    let mut items = memory::zeroed(n_rows);
    fill_rows(&mut items, value_of);
    items
}

/// What a pass over rows writes to: nothing, a slice with an item for each row, or several such.
/// An empty slice stands for an output that is not wanted, and every block gets an empty part of
/// it.
pub trait RowOutputs: Send {
    /// Splits off the first `n_rows` rows.
    fn take_rows(&mut self, n_rows: usize) -> Self;
}

impl RowOutputs for () {
    fn take_rows(&mut self, _: usize) {}
}

impl<T: Send> RowOutputs for &mut [T] {
    fn take_rows(&mut self, n_rows: usize) -> Self {
        self.split_off_mut(..n_rows).unwrap_or_default()
    }
}

impl<O: RowOutputs> RowOutputs for Vec<O> {
    fn take_rows(&mut self, n_rows: usize) -> Self {
        self.iter_mut().map(|output| output.take_rows(n_rows)).collect()
    }
}

impl<A: RowOutputs, B: RowOutputs> RowOutputs for (A, B) {
    fn take_rows(&mut self, n_rows: usize) -> Self {
        (self.0.take_rows(n_rows), self.1.take_rows(n_rows))
    }
}
