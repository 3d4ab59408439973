//! Arithmetic that gives the same bits on every machine and in any order of work.

pub mod bucketize;
pub mod exact_sum;
pub mod group_sums;
pub mod look_up;
pub mod math;
pub mod rng;
pub mod simd;
