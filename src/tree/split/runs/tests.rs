//! The search that skips runs against one that scores every cut.

use super::{MIN_RUN_ENTRIES, MIN_RUNS};
use crate::numeric::simd::at_each_level;
use crate::tree::constraints::Constraints;
use crate::tree::partition::PresortedPartition;
use crate::tree::split::{Criterion, NodeContext, PresortedSearch, ReachedScore};
use crate::tree::stats::{NodeSums, add_sums};
use crate::tree::testing::{Storage, TestStats, TestTable, UNPENALISED, key};

/// The score and the left sums of the first of the best cuts.
fn best_of_all_cuts(context: &NodeContext, stats: &TestStats, column: &[f64]) -> (f64, NodeSums) {
    let mut rows: Vec<usize> = (0..column.len()).collect();
    rows.sort_by(|&a, &b| column[a].total_cmp(&column[b]));
    let mut left = stats.sums(&[]);
    let mut best = (f64::NEG_INFINITY, left.clone());
    for pair in rows.windows(2) {
        add_sums(&mut left, &stats.sums(&[pair[0] as u32]));
        let score = context.score_split(&left, 0.0);
        if column[pair[0]] < column[pair[1]] && score > best.0 {
            best = (score, left.clone());
        }
    }
    best
}

fn assert_finds_best_cut(column: &[f64]) {
    let n_rows = column.len();
    let rows: Vec<u32> = (0..n_rows as u32).collect();
    TestTable::of_column(column.to_vec()).with_bins(Storage::Presorted, |bins| {
        let constraints = Constraints::default();
        for stats in TestStats::all(n_rows) {
            let criteria: &[_] = if stats.has_classes() {
                &[Criterion::Gini, Criterion::Entropy, Criterion::Error]
            } else {
                &[UNPENALISED, Criterion::Newton { l1: 3000.0, l2: 500.0 }]
            };
            let mut partition = PresortedPartition::new(&bins.presorted);
            let span = partition.start_tree(&stats.row_stats(), None);
            for &criterion in criteria {
                let context = &NodeContext {
                    noise: Default::default(),
                    stats: stats.row_stats(),
                    criterion,
                    total: &stats.sums(&rows),
                    n_rows,
                    bounds: None,
                    min_weight: 1.0,
                    min_count: 70.0,
                };
                let expected = best_of_all_cuts(context, &stats, column);
                // From the second level on, the search has a tie from elsewhere to beat.
                let reached = &ReachedScore::default();
                at_each_level(|level| {
                    let found = context.evaluate(PresortedSearch {
                        inputs: &bins.presorted[0].inputs,
                        entries: partition.entries(&span, 0),
                        stats: partition.entry_stats(context.stats),
                        mappers: bins.mappers(),
                        allowed: &constraints.allowed_inputs(bins.inputs(), &[], &[], key(0)),
                        reached,
                        context,
                    });
                    let found = found.map(|split| (split.score, split.left));
                    assert_eq!(found.as_ref(), Some(&expected), "{level}, {}", stats.name());
                });
            }
        }
    });
}

#[test]
fn skipping_runs_keeps_the_best_cut() {
    let fewest_in_runs = MIN_RUNS * MIN_RUN_ENTRIES;
    for n_rows in [fewest_in_runs - 1, fewest_in_runs, 777, 4000] {
        // With few values, many runs lie within one of them.
        for n_values in [7, 300, 2000, 1 << 30] {
            let value = |row: usize| key(n_values).at(row).below(n_values) as f64;
            assert_finds_best_cut(&Vec::from_iter((0..n_rows).map(value)));
        }
    }
}
