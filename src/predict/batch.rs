//! Sharing a table's rows out among threads, with pauses in which the caller can interrupt.

use super::PredictOptions;
use crate::error::{Result, invalid};
use crate::parallel;
use std::ops::Range;

/// Threads are woken for this much work, in units of one row going down one tree.
const PARALLEL_WORK: usize = 1 << 16;
/// The caller is asked about interrupts after this much on each thread.
const SLAB_WORK: usize = 1 << 24;

pub struct Batch {
    pub n_rows: usize,
    /// The results for each row.
    pub width: usize,
    pub row_work: usize,
    /// Rows are handed out in multiples of this.
    pub tile: usize,
}

impl Batch {
    /// Has `part` write the results of runs of rows, row after row.
    pub fn run<T: Send + bytemuck::Zeroable>(
        self,
        options: PredictOptions,
        part: impl Fn(Range<usize>, &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let Self { n_rows, width, row_work, tile } = self;
        let mut results = bytemuck::try_zeroed_vec(n_rows.saturating_mul(width)).map_err(|()| {
            invalid!(
                "there is no memory for {n_rows} rows of {width} results; pass fewer rows at a time"
            )
        })?;
        if n_rows <= tile || n_rows.saturating_mul(row_work) < PARALLEL_WORK {
            part(0..n_rows, &mut results);
            return Ok(results);
        }
        let n_threads = parallel::resolve_n_jobs(options.n_jobs)?;
        let slab_rows = (SLAB_WORK / row_work).max(1).next_multiple_of(tile) * n_threads;
        for (slab, results) in results.chunks_mut(slab_rows * width).enumerate() {
            let part_rows = (results.len() / width).div_ceil(4 * n_threads).next_multiple_of(tile);
            let parts =
                results.chunks_mut(part_rows * width).zip((slab * slab_rows..).step_by(part_rows));
            parallel::run_on_shared_pool(n_threads, || {
                parallel::map(parts, |(results, first)| {
                    part(first..first + results.len() / width, results)
                })
            })?;
            options.poll.map_or(Ok(()), |poll| poll())?;
        }
        Ok(results)
    }
}
