//! Parallelism: threads within one process, and all-reduce across the workers of a distributed fit.

mod allreduce;
mod buffers;
mod fork_join;
mod idle;
mod interrupt;
mod pool;
mod recorder;
mod row_blocks;
mod sort;
mod tasks;
#[cfg(test)]
mod tests;

pub use allreduce::{AllReduce, Transport, catch_worker_loss};
pub use buffers::{reserve, resize};
#[cfg(feature = "python")]
pub use fork_join::Schedule;
pub use interrupt::{Poll, check_interrupt, interruptible, uninterrupted};
#[cfg(feature = "python")]
pub use pool::omp_thread_limit;
pub use pool::{
    ThreadPlan, n_threads, resolve_n_jobs, run_on_own_pool, run_on_shared_pool, with_n_threads,
};
#[cfg(feature = "python")]
pub use recorder::{Event, fork_join_seconds, record};
pub use row_blocks::{
    collect_rows, fill_rows, listed_within, map_row_blocks, row_block_len, row_chunks,
};
pub use sort::{sort_unstable_by_key, sorted_runs};
pub use tasks::{map, map_if, try_map, try_map_if};
