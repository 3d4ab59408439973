//! Histograms against sums taken row by row.

use super::{Histogram, HistogramPool, Packing};
use crate::binning::{BinMapper, BinnedData, FeatureGroup, LANES, MAX_GROUP_INPUTS};
use crate::numeric::simd::at_each_level;
use crate::tree::StatsLayout;
use crate::tree::testing::{
    LayoutKind, Storage, TestStats, TestTable, input_values, key, random_bag, rows_in,
};

/// Several batches of the kernel, and more than the packed fields of the batched layouts hold.
const N_ROWS: usize = 7000;

/// Asserts that every bin of a histogram has the sums of those of the rows that fall in it.
fn assert_sums(
    histogram: &Histogram,
    bins: &BinnedData,
    group: &FeatureGroup,
    stats: &TestStats,
    rows: &[u32],
    level: &str,
) {
    let values = input_values(bins);
    let row_stats = stats.row_stats();
    for (position, &input) in group.inputs.iter().enumerate() {
        let block = position / LANES;
        let mut rows_by_bin = vec![Vec::new(); group.block_bins[block]];
        for &row in rows {
            let value = values[input][row as usize];
            let bin = match &bins.mappers()[input] {
                BinMapper::Categories(_) => value as usize,
                mapper => mapper.bin(value),
            };
            rows_by_bin[bin].push(row);
        }
        for (bin, rows) in rows_by_bin.iter().enumerate() {
            let found = histogram.block(block).bin_sums(&row_stats, position % LANES, bin);
            assert_eq!(
                found,
                stats.sums(rows),
                "{level}, {}, input {input}, bin {bin}",
                stats.name()
            );
        }
    }
}

#[test]
fn every_layout_gives_the_sums_of_the_rows() {
    let rows = rows_in(&random_bag(N_ROWS, 0.9));
    let shard_rows = [&rows[..5000], &[], &rows[5000..]];
    TestTable::numbers(N_ROWS, 9).with_bins(Storage::Histograms, |bins| {
        let group = &bins.groups[0];
        assert_eq!(group.block_bins[0], 256);
        // One pool serves all cases, so most start from a buffer with another's leftovers.
        let pool = HistogramPool::default();
        for stats in TestStats::all(N_ROWS) {
            at_each_level(|level| {
                for n_tasks in [1, 3] {
                    let histogram =
                        Histogram::build(&pool, group, &stats.row_stats(), &shard_rows, n_tasks);
                    assert_sums(&histogram, bins, group, &stats, &rows, level);
                    pool.release(histogram);
                }
                let empty = Histogram::build(&pool, group, &stats.row_stats(), &[], 1);
                assert_sums(&empty, bins, group, &stats, &[], level);
            });
        }
    });
}

#[test]
fn sums_that_overflow_a_packed_word_are_exact() {
    // All rows but one share a bin, so that single bin has to hold almost the whole sum.
    let rows: Vec<u32> = (0..N_ROWS as u32).collect();
    let mut column = vec![1.0; N_ROWS];
    column[0] = 0.0;
    TestTable::of_column(column).with_bins(Storage::Histograms, |bins| {
        let group = &bins.groups[0];
        for stats in TestStats::all(N_ROWS) {
            let StatsLayout::PackedInBatches { packing, .. } = stats.row_stats().layout else {
                continue;
            };
            let total = stats.sums(&rows);
            assert!(!packing.holds([total[0].abs(), 0, 0]) && !packing.holds([0, total[1], 0]));
            at_each_level(|level| {
                let pool = HistogramPool::default();
                let histogram = Histogram::build(&pool, group, &stats.row_stats(), &[&rows], 1);
                assert_sums(&histogram, bins, group, &stats, &rows, level);
            });
        }
    });
}

#[test]
fn groups_of_every_width_give_the_sums_of_the_rows() {
    let n_rows = 300;
    let rows = rows_in(&random_bag(n_rows, 0.7));
    let stats = TestStats::new(LayoutKind::Packed, true, n_rows);
    for n_inputs in 1..=MAX_GROUP_INPUTS + 1 {
        TestTable::numbers(n_rows, n_inputs).with_bins(Storage::Histograms, |bins| {
            assert_eq!(bins.usable_inputs().len(), n_inputs);
            let pool = HistogramPool::default();
            for group in bins.groups.iter() {
                let histogram = Histogram::build(&pool, group, &stats.row_stats(), &[&rows], 1);
                assert_sums(&histogram, bins, group, &stats, &rows, "any level");
            }
        });
    }
}

#[test]
fn subtraction_gives_the_histogram_of_the_sibling() {
    let n_rows = 2000;
    let is_left = random_bag(n_rows, 0.3);
    let (left, right): (Vec<u32>, Vec<u32>) =
        (0..n_rows as u32).partition(|&row| is_left[row as usize]);
    TestTable::numbers(n_rows, 9).with_bins(Storage::Histograms, |bins| {
        let group = &bins.groups[0];
        let pool = HistogramPool::default();
        for stats in TestStats::all(n_rows) {
            let row_stats = stats.row_stats();
            at_each_level(|level| {
                let mut histogram = Histogram::build(&pool, group, &row_stats, &[&left, &right], 1);
                let smaller = Histogram::build(&pool, group, &row_stats, &[&left], 1);
                histogram.subtract(&smaller, group, row_stats.n_planes());
                assert_sums(&histogram, bins, group, &stats, &right, level);
            });
        }
    });
}

#[test]
fn fields_hold_their_largest_values_and_no_more() {
    let packing = Packing { count_bits: 10, hessian_bits: 20 };
    let largest = [(1 << 33) - 1, (1 << 20) - 1, (1 << 10) - 1];
    for gradient in [largest[0], -largest[0], -1, 0] {
        assert_eq!(packing.unpack(packing.pack(gradient, largest[1])), [gradient, largest[1], 1]);
    }
    assert!(packing.holds(largest));
    for field in 0..3 {
        let mut too_large = largest;
        too_large[field] += 1;
        assert!(!packing.holds(too_large));
    }
}

#[test]
fn a_subset_has_the_sums_that_the_whole_group_has() {
    let rows = rows_in(&random_bag(N_ROWS, 0.9));
    for n_inputs in [3, 8, 13, 32] {
        TestTable::numbers(N_ROWS, n_inputs).with_bins(Storage::Histograms, |bins| {
            let group = &bins.groups[0];
            let pool = &HistogramPool::default();
            let stats = TestStats::new(LayoutKind::Wide, true, N_ROWS);
            let stats = &stats.row_stats();
            let sums = |histogram: &Histogram, lane: usize, bin: usize| {
                histogram.block(lane / LANES).bin_sums(stats, lane, bin)
            };
            let whole = Histogram::build(pool, group, stats, &[&rows], 1);
            for step in [2, 3, 7] {
                let most = group.subset(bins.mappers(), |input| input % step != 0).unwrap();
                let few = most.subset(bins.mappers(), |input| input % 4 == 1).unwrap();
                at_each_level(|level| {
                    for subset in [&most, &few] {
                        let part = Histogram::build(pool, subset, stats, &[&rows], 1);
                        for (lane, &input) in subset.inputs.iter().enumerate() {
                            let in_whole = group.inputs.iter().position(|&at| at == input).unwrap();
                            for bin in 0..bins.mappers()[input].n_bins() {
                                let expected = sums(&whole, in_whole, bin);
                                assert_eq!(sums(&part, lane, bin), expected, "{level}");
                            }
                        }
                    }
                });
            }
        });
    }
}

/// Columns with many values, with few, that follow from another, and that exclude each other.
fn table_with_bundles() -> TestTable {
    let draw = |column: usize, row: usize, end: usize| key(7).at(column).at(row).below(end) as f64;
    let value = |column: usize, row: usize| match column {
        0 | 1 => draw(column, row, 250),
        2 => draw(2, row, 90),
        3 => (draw(2, row, 90) / 2.0).floor(),
        4..14 => f64::from(draw(4, row, 10) as usize == column - 4),
        _ if row % 11 == column % 11 => f64::NAN,
        _ => draw(column, row, column - 12),
    };
    let column = |column| (0..N_ROWS).map(|row| value(column, row)).collect();
    TestTable::of_columns((0..24).map(column).collect()).with_categories(N_ROWS, 2)
}

#[test]
fn bundles_give_the_sums_of_the_rows_in_large_nodes_and_small() {
    table_with_bundles().with_bins(Storage::Histograms, |bins| {
        let group = &bins.groups[0];
        assert!(group.cost_per_row() <= group.inputs.len() / 2);
        let subset = group.subset(bins.mappers(), |input| input % 3 != 0).unwrap();
        let pool = HistogramPool::default();
        for stats in TestStats::all(N_ROWS) {
            let row_stats = stats.row_stats();
            let sums_codes =
                |&n_rows: &usize| group.bundles_for(n_rows, row_stats.n_planes()).is_some();
            let threshold = (1..N_ROWS).find(sums_codes).unwrap();
            for n_rows in [1, threshold - 1, threshold] {
                let rows: Vec<u32> = (0..n_rows).map(|at| (at * N_ROWS / n_rows) as u32).collect();
                let (first, second) = rows.split_at(n_rows / 3);
                at_each_level(|level| {
                    for group in [group, &subset] {
                        let histogram =
                            Histogram::build(&pool, group, &row_stats, &[first, second], 2);
                        assert_sums(&histogram, bins, group, &stats, &rows, level);
                        pool.release(histogram);
                    }
                });
            }
        }
    });
}

#[test]
fn one_rare_row_can_keep_two_inputs_apart() {
    // The columns are equal and fill every code, apart from rows that a trial sample would miss.
    let max_codes = N_ROWS / 64;
    for n_exceptions in [2, 3] {
        let first: Vec<f64> = (0..N_ROWS).map(|row| (row % (max_codes - 2)) as f64).collect();
        let mut second = first.clone();
        second[1..=n_exceptions].fill(0.0);
        TestTable::of_columns(vec![first, second]).with_bins(Storage::Histograms, |bins| {
            let group = &bins.groups[0];
            assert_eq!(group.bundles.is_some(), n_exceptions == 2);
            let stats = TestStats::new(LayoutKind::Packed, true, N_ROWS);
            let rows: Vec<u32> = (0..N_ROWS as u32).collect();
            let histogram =
                Histogram::build(&HistogramPool::default(), group, &stats.row_stats(), &[&rows], 1);
            assert_sums(&histogram, bins, group, &stats, &rows, "any level");
        });
    }
}
