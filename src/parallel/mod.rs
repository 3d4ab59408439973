//! Parallelism: threads within one process, and all-reduce across the workers of a distributed fit.

mod allreduce;
mod interrupt;
mod pool;
mod row_blocks;
mod tasks;
#[cfg(test)]
mod tests;

pub use allreduce::{AllReduce, Transport, catch_worker_loss};
pub use interrupt::Interrupt;
pub use pool::{n_threads, resolve_n_jobs, run_on_own_pool, run_on_shared_pool, run_serially};
pub use row_blocks::{map_row_blocks, row_block_len, row_chunks};
pub use tasks::{map, map_if, try_map, try_map_if};
