//! Partitioning against the standard library's, and routing against the walk of a single row.

use super::kernel::partition_entries;
use super::{BinnedRule, PresortedPartition, RowPartition, partition_rows, sides_by_row};
use crate::binning::{BinMapper, BinnedData, Entry};
use crate::model::{Node, Rule, Split, Tree};
use crate::numeric::simd::at_each_level;
use crate::tree::Bag;
use crate::tree::testing::{
    LayoutKind, STORAGES, Storage, TestStats, TestTable, input_values, random_bag, rows_in,
};

#[test]
fn both_kernels_partition_as_the_standard_library_does() {
    for n_rows in (0..40).chain((40..800).step_by(27)) {
        for share in [0.0, 0.3, 1.0] {
            let goes_right = random_bag(n_rows, share);
            let rows: Vec<u32> = (0..n_rows as u32).collect();
            let (right, left): (Vec<u32>, Vec<u32>) =
                rows.iter().partition(|&&row| goes_right[row as usize]);

            let mut found = vec![u32::MAX; n_rows];
            let entries_of = |rows: &[u32]| -> Vec<Entry> {
                rows.iter().map(|&row| Entry { key: !row, row }).collect()
            };
            let expected = entries_of(&[&left[..], &right[..]].concat());
            let reversed: Vec<u32> = right.into_iter().rev().collect();
            at_each_level(|level| {
                let mut entries = entries_of(&vec![u32::MAX; n_rows]);
                let n_left = partition_entries(&entries_of(&rows), &mut entries, &goes_right);
                assert_eq!((n_left, &entries), (left.len(), &expected), "{level}");

                found.fill(u32::MAX);
                let n_left = partition_rows(&rows, &mut found, sides_by_row(|row| goes_right[row]));
                assert_eq!(found.split_at(n_left), (&left[..], &reversed[..]), "{level}");
            });
        }
    }
}

/// Rules for an input. Numbers are whole, so 0.5 is the edge of a bin, and 0.25 is inside one.
fn rules_for(mapper: &BinMapper) -> Vec<Rule> {
    if matches!(mapper, BinMapper::Categories(_)) {
        return vec![Rule::Groups(Box::new([0, 3, 4].into_iter().collect()))];
    }
    let with_either_side =
        |threshold| [false, true].map(|missing_right| Rule::Threshold { threshold, missing_right });
    [0.5, 0.25, f64::INFINITY].into_iter().flat_map(with_either_side).collect()
}

fn sorted(shard_rows: &[&[u32]]) -> Vec<u32> {
    let mut rows = shard_rows.concat();
    rows.sort_unstable();
    rows
}

#[test]
fn rows_and_entries_go_where_the_rule_sends_their_values() {
    let n_rows = 1500;
    let stats = TestStats::new(LayoutKind::Wide, false, n_rows);
    let check = |bins: &BinnedData, bag: &[bool], input: usize, rule: &Rule, values: &[f64]| {
        let mut rows = RowPartition::new(n_rows);
        let [root, out_of_bag] = rows.start_tree(Bag::Marked(bag));
        assert_eq!(root.len() + out_of_bag.len(), n_rows);
        let row_spans = rows.partition(&[(&root, &BinnedRule::new(&bins.matrix, input, rule))]);
        let mut presorted = PresortedPartition::new(&bins.presorted);
        let root = presorted.start_tree(&stats.row_stats(), Some(bag));
        let entry_spans = presorted.partition(&[&root], rows.mark_sides(&row_spans));

        for side in 0..2 {
            let is_here =
                |row: usize| bag[row] && usize::from(rule.goes_right(values[row])) == side;
            let is_here: Vec<bool> = (0..n_rows).map(is_here).collect();
            assert_eq!(
                sorted(&rows.shard_rows(&row_spans[0][side])),
                rows_in(&is_here),
                "{rule:?}"
            );
            for (index, group) in bins.presorted.iter().enumerate() {
                let as_pair = |entry: &Entry| (entry.key, entry.row);
                let found = presorted.entries(&entry_spans[0][side], index).iter().map(as_pair);
                let expected = group.entries.iter().filter(|entry| is_here[entry.row as usize]);
                assert!(found.eq(expected.map(as_pair)), "{rule:?}");
            }
        }
    };
    for storage in STORAGES {
        TestTable::numbers(n_rows, 2).with_categories(n_rows, 1).with_bins(storage, |bins| {
            for (input, values) in input_values(bins).iter().enumerate() {
                for rule in rules_for(&bins.mappers()[input]) {
                    // Without bagging the root's rows are consecutive, which has a path of its own.
                    for bag in [vec![true; n_rows], random_bag(n_rows, 0.7)] {
                        at_each_level(|_| check(bins, &bag, input, &rule, values));
                    }
                }
            }
        });
    }
}

#[test]
fn routing_several_shards_finds_the_leaf_of_each_row() {
    let n_rows = 70_000;
    TestTable::numbers(n_rows, 2).with_categories(n_rows, 1).with_bins(
        Storage::Histograms,
        |bins| {
            let split = |input: usize, rule: usize, children| {
                let rule = rules_for(&bins.mappers()[input]).swap_remove(rule);
                Split { input: input as u32, rule, children, gain: 0.0 }
            };
            let splits = vec![
                split(1, 1, [Node::Split(1), Node::Split(2)]),
                split(2, 0, [Node::Leaf(0), Node::Leaf(1)]),
                split(0, 2, [Node::Leaf(2), Node::Split(3)]),
                split(1, 5, [Node::Leaf(3), Node::Leaf(4)]),
            ];
            let tree = Tree { splits, covers: vec![1.0; 5], values: Vec::new(), first_output: 0 };
            let values = input_values(bins);
            let leaf_of = |row: usize| tree.leaf_of(|input| values[input][row]) as u32;
            let expected: Vec<u32> = (0..n_rows).map(leaf_of).collect();
            at_each_level(|level| {
                let mut rows = RowPartition::new(n_rows);
                assert!(rows.route(&bins.matrix, &tree) == expected, "{level}");
                let [root, _] = rows.start_tree(Bag::All);
                assert!(rows.shard_rows(&root).len() > 1);

                // All rows are swept, whereas a few are partitioned.
                let bag = random_bag(n_rows, 0.99);
                let [_, few] = rows.start_tree(Bag::Marked(&bag));
                rows.leaves.fill(u32::MAX);
                rows.route_span(&bins.matrix, &tree, Some(&few));
                for row in 0..n_rows {
                    assert_eq!(rows.leaves[row], if bag[row] { u32::MAX } else { expected[row] });
                }
            });
        },
    );
}
