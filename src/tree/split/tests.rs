//! Both searches for splits against one that tries every split on the rows themselves.

use super::{Criterion, NodeContext, PresortedSearch, SplitCandidate, best_split_in_group};
use crate::binning::BinnedData;
use crate::model::Rule;
use crate::numeric::simd::at_each_level;
use crate::tree::constraints::Constraints;
use crate::tree::histogram::{Histogram, HistogramPool};
use crate::tree::partition::PresortedPartition;
use crate::tree::testing::{
    LayoutKind, NaiveSearch, STORAGES, Storage, TestStats, TestTable, UNPENALISED, assert_close,
    key, random_bag, rows_in,
};

const N_ROWS: usize = 600;
/// The larger node has several batches of presorted entries. The smaller has mostly empty bins.
const NODE_SHARES: [f64; 2] = [0.6, 0.05];

/// The best split of the rows in the bag and its gain, from histograms and presorted inputs.
fn search(
    bins: &BinnedData,
    naive: &NaiveSearch,
    bag: &[bool],
    random_thresholds: bool,
) -> Option<(SplitCandidate, f64)> {
    let rows = rows_in(bag);
    let stats = naive.stats.row_stats();
    let is_monotone = naive.direction != 0.0;
    let context = &NodeContext {
        noise: Default::default(),
        stats,
        criterion: naive.criterion,
        total: &naive.stats.sums(&rows),
        n_rows: rows.len(),
        bounds: is_monotone.then_some(naive.bounds),
        min_weight: 1.0,
        min_count: naive.min_rows as f64,
    };
    let monotone = vec![naive.direction as i8; if is_monotone { bins.inputs().len() } else { 0 }];
    let constraints = Constraints { monotone, random_thresholds, ..Constraints::default() };
    let allowed = &constraints.allowed_inputs(bins.inputs(), &[], &[], key(0));
    let mappers = bins.mappers();

    let mut best = None;
    let reached = &Default::default();
    let pool = HistogramPool::default();
    for group in bins.groups.iter() {
        let histogram = Histogram::build(&pool, group, &stats, &[&rows], 1);
        let split =
            best_split_in_group(&pool, group, mappers, allowed, context, &histogram, reached);
        best = SplitCandidate::take_best([best, split].iter_mut());
    }
    let mut partition = PresortedPartition::new(&bins.presorted);
    let span = partition.start_tree(&stats, Some(bag));
    for (index, group) in bins.presorted.iter().enumerate() {
        let split = context.evaluate(PresortedSearch {
            inputs: &group.inputs,
            entries: partition.entries(&span, index),
            stats: partition.entry_stats(stats),
            mappers,
            allowed,
            reached,
            context,
        });
        best = SplitCandidate::take_best([best, split].iter_mut());
    }
    let best = best?;
    let gain = best.score - context.unsplit_score();
    Some((best, gain))
}

/// Asserts that a split is allowed, and that its rule gives the sums and the gain that it claims.
fn assert_is_true(
    naive: &NaiveSearch,
    rows: &[u32],
    split: &SplitCandidate,
    gain: f64,
    case: &str,
) {
    let applied = naive.split_by(rows, split.input, |value| split.rule.goes_right(value));
    let applied = applied.unwrap_or_else(|| panic!("{case}: the split is forbidden"));
    assert_eq!(split.left, naive.stats.sums(&applied.children[0]), "{case}");
    assert_close(gain, applied.gain, case);
}

/// Asserts that the search finds a split as good as the best, in a large node and a small one.
fn assert_finds_best(bins: &BinnedData, naive: &NaiveSearch, storage: Storage) {
    for share in NODE_SHARES {
        let bag = random_bag(N_ROWS, share);
        let rows = rows_in(&bag);
        // A split that does harm is never used, so the search need not find it.
        let best_gain = naive.best_split(&rows).map_or(0.0, |split| split.gain.max(0.0));
        at_each_level(|level| {
            let case =
                &format!("{level}, {storage:?}, {}, {} rows", naive.stats.name(), rows.len());
            let found = search(bins, naive, &bag, false);
            assert_close(found.as_ref().map_or(0.0, |(_, gain)| gain.max(0.0)), best_gain, case);
            if let Some((split, gain)) = found {
                assert_is_true(naive, &rows, &split, gain, case);
            }
        });
    }
}

#[test]
fn numbers_with_missing_values_get_their_best_split() {
    let all_stats = TestStats::all(N_ROWS);
    for storage in STORAGES {
        TestTable::numbers(N_ROWS, 9).with_bins(storage, |bins| {
            for stats in &all_stats {
                let criteria: &[_] = if stats.has_classes() {
                    &[Criterion::Gini, Criterion::Entropy, Criterion::Error]
                } else {
                    &[Criterion::Newton { l1: 0.0, l2: 500.0 }]
                };
                for &criterion in criteria {
                    let mut naive = NaiveSearch::new(bins, stats, criterion);
                    naive.min_rows = if stats.counted { 4 } else { 1 };
                    assert_finds_best(bins, &naive, storage);
                }
            }
        });
    }
}

#[test]
fn penalties_and_monotone_constraints_are_respected() {
    let stats = TestStats::new(LayoutKind::Packed, true, N_ROWS);
    for storage in STORAGES {
        TestTable::numbers(N_ROWS, 5).with_bins(storage, |bins| {
            let mut naive =
                NaiveSearch::new(bins, &stats, Criterion::Newton { l1: 3000.0, l2: 500.0 });
            assert_finds_best(bins, &naive, storage);
            // The mean leaf value is 0.5, so these bounds clip some values and not others.
            naive.bounds = [0.3, 0.9];
            for direction in [1.0, -1.0] {
                naive.direction = direction;
                assert_finds_best(bins, &naive, storage);
            }
        });
    }
}

#[test]
fn categories_get_the_best_of_all_subsets() {
    // The second table has numbers and categories in one block.
    for n_numbers in [0, 3] {
        let table = TestTable::numbers(N_ROWS, n_numbers).with_categories(N_ROWS, 6);
        table.with_bins(Storage::Histograms, |bins| {
            for stats in TestStats::all(N_ROWS) {
                let criterion = match stats.kind {
                    LayoutKind::Classes(2) => Criterion::Gini,
                    // With more classes, the best subset need not be a prefix of any one order.
                    LayoutKind::Classes(_) => continue,
                    _ => UNPENALISED,
                };
                assert_finds_best(
                    bins,
                    &NaiveSearch::new(bins, &stats, criterion),
                    Storage::Histograms,
                );
            }
        });
    }
}

#[test]
fn missing_values_can_be_split_from_all_others() {
    let stats = TestStats::new(LayoutKind::Classes(2), false, N_ROWS);
    let is_second_class = |row: u32| stats.sums(&[row])[1] > 0;
    let value = |row: u32| if is_second_class(row) { f64::NAN } else { f64::from(row % 7) };
    let table = TestTable::of_column((0..N_ROWS as u32).map(value).collect());
    for storage in [Storage::Histograms, Storage::Presorted] {
        table.with_bins(storage, |bins| {
            let naive = NaiveSearch::new(bins, &stats, Criterion::Gini);
            at_each_level(|level| {
                let (split, _) = search(bins, &naive, &[true; N_ROWS], false).unwrap();
                let expected = Rule::Threshold { threshold: f64::INFINITY, missing_right: true };
                assert_eq!(split.rule, expected, "{level}, {storage:?}");
            });
        });
    }
}

#[test]
fn random_thresholds_have_the_gain_that_they_claim() {
    let bag = random_bag(N_ROWS, 0.3);
    TestTable::numbers(N_ROWS, 5).with_categories(N_ROWS, 1).with_bins(
        Storage::Histograms,
        |bins| {
            for stats in TestStats::all(N_ROWS) {
                let criterion = if stats.has_classes() { Criterion::Gini } else { UNPENALISED };
                let naive = NaiveSearch::new(bins, &stats, criterion);
                at_each_level(|level| {
                    let (split, gain) = search(bins, &naive, &bag, true).unwrap();
                    assert_is_true(
                        &naive,
                        &rows_in(&bag),
                        &split,
                        gain,
                        &format!("{level}, {}", stats.name()),
                    );
                });
            }
        },
    );
}

#[test]
fn skipping_segments_never_loses_the_best_cut() {
    let all_stats = TestStats::all(N_ROWS);
    // Bins start to be cut into segments at 25, and 33 leave none over.
    let column = |n_values: usize, has_missing: bool| {
        let value = |row: usize| match key(n_values).at(row).below(n_values + 9) {
            value if value < n_values => value as f64,
            _ if has_missing => f64::NAN,
            _ => 0.0,
        };
        (0..N_ROWS).map(value).collect()
    };
    for (seed, n_values) in [23, 24, 25, 32, 33, 200].into_iter().enumerate() {
        let table =
            TestTable::of_columns(vec![column(n_values, true), column(n_values - 1, false)]);
        table.with_bins(Storage::Histograms, |bins| {
            for (stats, share) in
                all_stats.iter().zip([0.02, 0.1, 0.9].into_iter().cycle().skip(seed))
            {
                let l2 = [0.0, 1e4][seed % 2];
                let newton = Criterion::Newton { l1: 0.0, l2 };
                let criterion = if stats.has_classes() { Criterion::Gini } else { newton };
                let mut naive = NaiveSearch::new(bins, stats, criterion);
                naive.min_rows = if stats.counted { 3 } else { 1 };
                // Dropping rows by their value and their first sum gives the scores a peak.
                let keeps = |row: usize| {
                    let is_high = naive.values[seed % 2][row] > (n_values / 3) as f64;
                    let is_dropped = is_high && stats.sums(&[row as u32])[0] > 0;
                    !is_dropped && key(seed).at(row).uniform() < share
                };
                let bag: Vec<bool> = (0..N_ROWS).map(keeps).collect();
                let best =
                    naive.best_split(&rows_in(&bag)).map_or(0.0, |split| split.gain.max(0.0));
                at_each_level(|level| {
                    let found = search(bins, &naive, &bag, false);
                    let case = &format!("{level}, {n_values} values, {}", stats.name());
                    assert_close(found.map_or(0.0, |(_, gain)| gain.max(0.0)), best, case);
                });
            }
        });
    }
}
