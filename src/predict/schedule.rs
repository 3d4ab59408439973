//! Divides a table's rows among threads.
//!
//! Work is measured in units of one row going down one tree.

use crate::error::Result;
use crate::memory;
use crate::parallel;
use std::ops::Range;

/// Less work than this is not worth waking threads for.
const MIN_PARALLEL_WORK: usize = 1 << 16;
/// Each thread does about this much work in one turn. Between turns, other callers get the threads.
const WORK_PER_TURN: usize = 1 << 24;
/// With several tasks for each thread, one slow thread holds up the others less.
const TASKS_PER_THREAD: usize = 4;

/// The shape and the cost of a computation that gives each row its own results.
pub struct RowSchedule {
    pub n_rows: usize,
    /// The number of results for each row.
    pub width: usize,
    pub work_per_row: usize,
    /// Rows are handed out in multiples of this.
    pub tile_rows: usize,
    /// A task gets at least this many rows, unless that would leave a thread idle.
    pub block_rows: usize,
}

impl RowSchedule {
    /// Has `task` write the results of ranges of rows, and returns all results, row after row.
    pub fn run<T: Send + bytemuck::Zeroable>(
        self,
        n_jobs: Option<i64>,
        task: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let mut results = memory::zeroed(self.n_rows.saturating_mul(self.width));
        self.update(n_jobs, &mut results, task)?;
        Ok(results)
    }

    /// The same, for results that exist already.
    pub fn update<T: Send>(
        self,
        n_jobs: Option<i64>,
        results: &mut [T],
        task: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) -> Result<()> {
        let Self { n_rows, width, work_per_row, tile_rows, block_rows } = self;
        if n_rows == 0 {
            return Ok(());
        }
        if n_rows <= tile_rows || n_rows.saturating_mul(work_per_row) < MIN_PARALLEL_WORK {
            task(0..n_rows, results);
            return Ok(());
        }

        let n_threads = parallel::resolve_n_jobs(n_jobs)?;
        let thread_rows = (WORK_PER_TURN / work_per_row.max(1) / block_rows).max(1) * block_rows;
        let thread_rows = thread_rows.next_multiple_of(tile_rows);
        for (rows, results) in split_rows(0..n_rows, results, thread_rows * n_threads, width) {
            let tasks_per_thread = (rows.len() / n_threads / block_rows).clamp(1, TASKS_PER_THREAD);
            let n_tasks = tasks_per_thread * n_threads;
            let task_rows = rows.len().div_ceil(n_tasks).next_multiple_of(tile_rows);
            let tasks = split_rows(rows, results, task_rows, width);
            parallel::run_on_shared_pool(n_threads, || {
                parallel::map(tasks, |(rows, results)| task(rows, results));
            })?;
        }
        Ok(())
    }
}

/// Cuts a range of rows, and their `width` results each, into chunks of at most `len` rows.
pub fn split_rows<T>(
    rows: Range<usize>,
    results: &mut [T],
    len: usize,
    width: usize,
) -> impl Iterator<Item = (Range<usize>, &mut [T])> {
    parallel::row_chunks(rows, len).zip(results.chunks_mut(len * width))
}
