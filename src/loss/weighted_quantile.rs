//! Exact weighted quantiles, of one worker's values or of all workers'.
//!
//! Weights are integers, and a value counts as that many copies. A *rank* is a position among all
//! copies in ascending order, counted from 1.

use crate::data::Sample;
use crate::memory;
use crate::numeric::math::{from_order_key, order_key};
use crate::parallel::{self, AllReduce};
use std::cmp::Ordering;

/// A pivot has at least one in this many of the values on each side, so that the search shrinks
/// at a steady rate however uneven the weights are.
const PIVOT_MARGIN: usize = 16;
/// The number of values of a byte.
const RADIX: usize = 256;
/// Threads are worth waking to add up this many weights.
const MIN_PARALLEL_VALUES: usize = 1 << 15;
/// From this many rows on, it saves time to bracket a quantile first.
const MIN_BRACKETED_ROWS: usize = 1 << 12;
/// A bracket reaches this many standard errors of the sample's quantile to each side.
const BRACKET_ERRORS: f64 = 4.0;
/// The values within a bracket are gathered on the stack for this many rows at a time.
const CHUNK_ROWS: usize = 256;

/// Values, each with its integer weight: see [`crate::data::Weights::fixed_point`].
pub type WeightedValues = Vec<(f64, u64)>;

pub fn total_weight(values: &[(f64, u64)]) -> u64 {
    values.iter().map(|&(_, weight)| weight).sum()
}

/// For each group, the value with the share `quantile` of the weight below it. If that falls
/// between two values, it is their midpoint. The groups may be reordered.
pub fn weighted_quantiles(
    groups: &mut [WeightedValues],
    quantile: f64,
    allreduce: AllReduce,
) -> Vec<f64> {
    let is_large = groups.iter().map(Vec::len).sum::<usize>() >= MIN_PARALLEL_VALUES;
    let totals = allreduce.sums(parallel::map_if(is_large, &*groups, |group| total_weight(group)));
    let ranks: Vec<[u64; 2]> =
        totals.into_iter().map(|total| ranks_around(quantile, total)).collect();
    let pairs = if allreduce.is_single_worker() {
        parallel::map(groups.iter_mut().zip(ranks), |(group, ranks)| quickselect(group, ranks))
    } else {
        radix_select(groups, &ranks, allreduce)
    };
    pairs.into_iter().map(midpoint).collect()
}

/// The same for one group, in which each row of a sample has a value.
pub fn quantile_over_rows(
    sample: &Sample,
    value: impl Fn(usize) -> f64 + Sync,
    quantile: f64,
) -> f64 {
    let (n_rows, allreduce) = (sample.n_local_rows(), sample.allreduce());
    let weighted = |row| (value(row), sample.weights.fixed_point(row));
    if n_rows >= MIN_BRACKETED_ROWS
        && allreduce.is_single_worker()
        && let Some(pair) = select_within_bracket(n_rows, weighted, quantile)
    {
        return midpoint(pair);
    }
    weighted_quantiles(&mut [memory::collect((0..n_rows).map(weighted))], quantile, allreduce)[0]
}

fn ranks_around(quantile: f64, total: u64) -> [u64; 2] {
    let position = quantile * total as f64;
    [position.ceil() as u64, position as u64 + 1].map(|rank| rank.clamp(1, total.max(1)))
}

fn midpoint([low, high]: [f64; 2]) -> f64 {
    let middle = if low == high { low } else { low / 2.0 + high / 2.0 };
    // Either of -0 and 0 may have been selected, and adding 0 makes both the same.
    middle + 0.0
}

/// The values around a quantile, in the manner of Floyd and Rivest (1975). A sample of the rows
/// gives a narrow bracket, and one parallel pass picks out the few values within it.
/// Gives `None` if the bracket misses the quantile.
fn select_within_bracket(
    n_rows: usize,
    weighted: impl Fn(usize) -> (f64, u64) + Sync,
    quantile: f64,
) -> Option<[f64; 2]> {
    let [low, high] = bracket(n_rows, &weighted, quantile);
    let by_block = parallel::map_row_blocks(n_rows, (), |rows, ()| {
        let (mut below, mut total, mut within) = (0, 0, Vec::new());
        let mut buffer = [(0.0, 0); CHUNK_ROWS];
        for rows in parallel::row_chunks(rows, CHUNK_ROWS) {
            let mut n_within = 0;
            // Every value is written and only the count depends on it, so no branch is mispredicted.
            for (value, weight) in rows.map(&weighted) {
                buffer[n_within % CHUNK_ROWS] = (value, weight);
                n_within += usize::from((low <= value) & (value <= high));
                below += weight * u64::from(value < low);
                total += weight;
            }
            memory::reserve(&mut within, n_within);
            within.extend_from_slice(&buffer[..n_within]);
        }
        (below, total, within)
    });
    let (mut below, mut total, mut within) = (0, 0, Vec::new());
    for (block_below, block_total, block_within) in by_block {
        below += block_below;
        total += block_total;
        memory::reserve(&mut within, block_within.len());
        within.extend(block_within);
    }
    let ranks = ranks_around(quantile, total);
    let is_hit = below < ranks[0] && ranks[1] <= below + total_weight(&within);
    is_hit.then(|| quickselect(&mut within, ranks.map(|rank| rank - below)))
}

/// Two values between which the quantile very likely lies.
fn bracket(
    n_rows: usize,
    weighted: impl Fn(usize) -> (f64, u64) + Sync,
    quantile: f64,
) -> [f64; 2] {
    // This size balances the search in the sample against that within the bracket.
    let n_sampled = n_rows.isqrt() * n_rows.isqrt().isqrt() / 2;
    let mut sampled: WeightedValues = memory::filled((0.0, 0), n_sampled);
    parallel::map_row_blocks(n_sampled, &mut sampled[..], |block, sampled| {
        block.zip(sampled).for_each(|(at, item)| *item = weighted(at * n_rows / n_sampled));
    });
    let total = total_weight(&sampled);
    let margin = BRACKET_ERRORS * (quantile * (1.0 - quantile) / n_sampled as f64).sqrt();
    [(quantile - margin, f64::NEG_INFINITY), (quantile + margin, f64::INFINITY)].map(
        |(share, unbounded)| {
            if total > 0 && 0.0 < share && share < 1.0 {
                quickselect(&mut sampled, ranks_around(share, total))[0]
            } else {
                unbounded
            }
        },
    )
}

/// The values at two ranks, which are equal or consecutive.
fn quickselect(mut values: &mut [(f64, u64)], [mut rank, second_rank]: [u64; 2]) -> [f64; 2] {
    let wants_next = second_rank > rank;
    let mut total = total_weight(values);
    // The smallest of the values that were discarded for being too large.
    let mut smallest_above = f64::INFINITY;
    loop {
        // The pivot is where the rank would be if all weights were equal.
        let guess = (values.len() as f64 * rank as f64 / total as f64) as usize;
        let margin = values.len() / PIVOT_MARGIN;
        let pivot_at = guess.clamp(margin, values.len() - 1 - margin);
        let (lower, &mut (pivot, pivot_weight), upper) = values
            .select_nth_unstable_by(pivot_at, |a, b| {
                a.0.partial_cmp(&b.0).unwrap_or(Ordering::Equal)
            });
        let below_pivot = total_weight(lower);
        let through_pivot = below_pivot + pivot_weight;
        if rank <= below_pivot {
            values = lower;
            total = below_pivot;
            smallest_above = pivot;
        } else if rank > through_pivot {
            values = upper;
            total -= through_pivot;
            rank -= through_pivot;
        } else if wants_next && rank == through_pivot {
            let next = upper.iter().map(|&(value, _)| value).fold(smallest_above, f64::min);
            return [pivot, next];
        } else {
            return [pivot, pivot];
        }
    }
}

/// Each group's values at its two ranks, among all workers' values.
///
/// It finds the order key of each wanted value a byte at a time, from the highest. In each step the
/// workers sum their weights below every candidate for that byte, so no value has to be sent.
fn radix_select(
    groups: &[WeightedValues],
    ranks: &[[u64; 2]],
    allreduce: AllReduce,
) -> Vec<[f64; 2]> {
    let cumulative = parallel::map(groups, |group| cumulative_weights(group));
    let weight_below = |group: usize, bound: u64| {
        let items = &cumulative[group];
        let n_below = items.partition_point(|&(key, _)| key < bound);
        items[..n_below].last().map_or(0, |&(_, weight)| weight)
    };
    // Each group has two of these.
    let ranks = ranks.as_flattened();
    let mut keys = vec![0u64; ranks.len()];
    for shift in (0..u64::BITS).step_by(8).rev() {
        let mut weights = Vec::with_capacity(keys.len() * RADIX);
        for (at, key) in keys.iter().enumerate() {
            weights
                .extend((0..RADIX as u64).map(|byte| weight_below(at / 2, key | (byte << shift))));
        }
        let weights = allreduce.sums(weights);
        for ((key, weights), rank) in keys.iter_mut().zip(weights.chunks(RADIX)).zip(ranks) {
            // The right byte is the last one with less weight below it than the rank.
            let byte = weights.partition_point(|weight| weight < rank) as u64 - 1;
            *key |= byte << shift;
        }
    }
    keys.chunks(2).map(|keys| [from_order_key(keys[0]), from_order_key(keys[1])]).collect()
}

/// The values' order keys, ascending, each with the weight up to and including it.
fn cumulative_weights(values: &[(f64, u64)]) -> Vec<(u64, u64)> {
    let mut items: Vec<_> =
        memory::collect(values.iter().map(|&(value, weight)| (order_key(value), weight)));
    parallel::sort_unstable_by_key(&mut items, |&(key, _)| key);
    let mut total = 0;
    for (_, weight) in &mut items {
        total += *weight;
        *weight = total;
    }
    items
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    /// Weighted values with many ties, and the same written out as sorted copies.
    fn draw(seed: u64) -> (WeightedValues, Vec<f64>) {
        let key = RngKey::new(seed, Purpose::Rows);
        let item = |at| (key.at(at).below(20) as f64 - 9.0, 1 + key.at(at).at(0).below(3) as u64);
        let values: WeightedValues = (0..1 + key.below(60)).map(item).collect();
        let mut copies: Vec<f64> =
            values.iter().flat_map(|&(value, weight)| vec![value; weight as usize]).collect();
        copies.sort_by(f64::total_cmp);
        (values, copies)
    }

    #[test]
    fn weighted_quantiles_equal_those_of_repeated_values() {
        for (values, copies) in (0..300).map(draw) {
            for quantile in [0.125, 0.5, 0.75] {
                let position = quantile * copies.len() as f64;
                let low = copies[position.ceil() as usize - 1];
                let high = copies[position as usize];
                let found =
                    weighted_quantiles(&mut [values.clone()], quantile, AllReduce::default());
                assert_eq!(found, [(low + high) / 2.0]);
            }
        }
    }

    #[test]
    fn a_bracket_gives_the_exact_quantile_or_nothing() {
        let key = RngKey::new(0, Purpose::Rows);
        for (n_rows, n_distinct) in [(MIN_BRACKETED_ROWS, 3), (10_000, 1), (10_000, 1 << 20)] {
            // A row this heavy, which the sample leaves out, moves the quantile out of the bracket.
            for heavy in [1, 5000] {
                let weighted = |row: usize| match row {
                    1 => (-1.0, heavy),
                    _ => (key.at(row).below(n_distinct) as f64, 1 + row as u64 % 3),
                };
                for quantile in [0.001, 0.5, 0.9, 1.0] {
                    let select = || select_within_bracket(n_rows, weighted, quantile);
                    let found = parallel::run_on_shared_pool(3, select).unwrap();
                    let mut all = Vec::from_iter((0..n_rows).map(weighted));
                    let ranks = ranks_around(quantile, total_weight(&all));
                    let expected = quickselect(&mut all, ranks);
                    assert!(found == Some(expected) || (found.is_none() && heavy > 1));
                }
            }
        }
    }

    #[test]
    fn radix_select_finds_what_sorting_finds() {
        let (groups, copies): (Vec<_>, Vec<_>) = (0..30).map(draw).unzip();
        let ranks_of = |copies: &Vec<f64>| [1 + copies.len() as u64 / 3, copies.len() as u64];
        let ranks: Vec<[u64; 2]> = copies.iter().map(ranks_of).collect();
        let found = radix_select(&groups, &ranks, AllReduce::default());
        for (found, copies) in found.into_iter().zip(&copies) {
            assert_eq!(found, ranks_of(copies).map(|rank| copies[rank as usize - 1]));
        }
    }
}
