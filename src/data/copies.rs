//! Finds rows that are copies of each other, as oversampling and joins leave them.
//!
//! Copies are one observation, however often it is repeated. They must stay on one side of a
//! holdout, and must not vouch for each other's targets in a target encoding.
//!
//! Rows with equal features need not be copies: a table of a few coarse columns has many by chance.
//! So they count as copies only if the columns could have told them apart, and their targets
//! mostly agree too. That is decided once for the whole table.

use super::{BoundColumn, Kind, Sample, Schema, Values};
use crate::error::Result;
use crate::memory;
use crate::numeric::math::{order_key, square};
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel::{self, check_interrupt};
use serde::{Deserialize, Serialize};

/// Rows are hashed in chunks that stay in cache from one column to the next.
const CHUNK_ROWS: usize = 256;
/// Equal hashes are sought among about this many rows at a time, which bounds the memory.
const ROWS_PER_PASS: usize = 1 << 21;
/// Rows are equal by chance unless the columns' values can be combined in this many times more
/// ways than there are distinct rows.
const MIN_COMBINATIONS_PER_ROW: f64 = 20.0;
/// Equal rows are no copies if their targets differ more than this share as often as any rows' do.
const MAX_RELATIVE_DISAGREEMENT: f64 = 0.5;
/// Distinct values are counted by the buckets that their hashes fall in. A column of numbers that
/// fills over half of them is taken to be continuous.
const N_BUCKETS: usize = 1024;

/// Which rows of a sample are the same observation.
pub struct Copies {
    /// For each row, a number that its copies share and that no other row has.
    pub ids: Vec<u64>,
    /// For each row, the rank of the first of its copies, which may be the row itself.
    pub first_ranks: Vec<usize>,
    /// For each row, the weight of all its copies together, in fixed point.
    pub counts: Vec<u64>,
    pub information: Information,
}

/// How much a sample's rows tell, given their weights and copies.
#[derive(Clone, Copy)]
pub struct Information {
    /// The number of observations among all workers' rows.
    pub n_observations: usize,
    /// How many times noisier a weighted sum of the rows is than it would be if each unit of weight
    /// were an observation of its own. This is Kish's design effect, times the mean weight.
    pub noise_factor: f64,
}

/// The rows that have the same features.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct EqualRows {
    hash: u64,
    first_rank: usize,
    /// Their weight in fixed point.
    count: u64,
    /// A hash of the targets of one of them.
    targets: u64,
    are_several: bool,
    have_mixed_targets: bool,
}

/// For each row, the first rank and the weight of the rows that equal it.
struct Matches {
    first_ranks: Vec<usize>,
    counts: Vec<u64>,
    summary: Summary,
}

/// Totals over all sets of equal rows.
#[derive(Default)]
struct Summary {
    n_sets: usize,
    n_with_several: usize,
    n_with_mixed_targets: usize,
    sum_of_squared_counts: u128,
}

impl Copies {
    pub fn find(sample: &Sample, schema: &Schema) -> Result<Self> {
        let columns = schema.bind(sample.table)?;
        let hashes = feature_hashes(sample, schema, &columns);
        let targets = target_hashes(sample);
        let Matches { first_ranks, counts, summary } = match_rows(sample, &hashes, &targets);
        let has_equal_rows = summary.n_with_several > 0;
        if has_equal_rows && are_equal_by_chance(sample, schema, &columns, &targets, &summary) {
            return Ok(Self::none(sample));
        }
        let noise_factor = noise_factor(sample, summary.sum_of_squared_counts);
        let information = Information { n_observations: summary.n_sets, noise_factor };
        Ok(Self { ids: hashes, first_ranks, counts, information })
    }

    /// Each row is an observation of its own.
    fn none(sample: &Sample) -> Self {
        check_interrupt();
        let rows = 0..sample.n_local_rows();
        let first_ranks: Vec<usize> =
            memory::collect(rows.clone().map(|row| sample.ranks.rank(row)));
        let counts: Vec<u64> = memory::collect(rows.map(|row| sample.weights.fixed_point(row)));
        let squares = counts.iter().map(|&count| u128::from(count).pow(2)).sum();
        let information = Information {
            n_observations: sample.n_global_rows(),
            noise_factor: noise_factor(sample, sample.allreduce().sum(squares)),
        };
        let ids = memory::collect(first_ranks.iter().map(|&rank| rank as u64));
        Self { ids, first_ranks, counts, information }
    }

    /// Whether a row is the first of its copies.
    pub fn is_first(&self, sample: &Sample, row: usize) -> bool {
        self.first_ranks[row] == sample.ranks.rank(row)
    }
}

/// For each row, the rank of the first row on any worker that has the same ID.
pub fn first_ranks(sample: &Sample, ids: &[i64]) -> Vec<usize> {
    // The IDs are hashed, so that they spread evenly over the passes.
    let hashes: Vec<u64> =
        memory::collect(ids.iter().map(|&id| column_key(0).at(id as usize).bits()));
    match_rows(sample, &hashes, &hashes).first_ranks
}

/// Finds the rows that have the same hash.
fn match_rows(sample: &Sample, hashes: &[u64], targets: &[u64]) -> Matches {
    let mut first_ranks = memory::zeroed(hashes.len());
    let mut counts = memory::zeroed(hashes.len());
    let mut summary = Summary::default();
    let n_passes = sample.n_global_rows().div_ceil(ROWS_PER_PASS) as u64;
    for pass in 0..n_passes {
        check_interrupt();
        let in_pass = hashes.iter().copied().zip(0..).filter(|(hash, _)| hash % n_passes == pass);
        let mut rows: Vec<(u64, usize)> = memory::collect(in_pass);
        rows.sort_unstable();
        check_interrupt();
        let sets = sets_of_equal_rows(sample, &rows, targets);
        summary.add(&sets);
        // The rows and the sets are both in order of hash.
        let mut at = 0;
        for (hash, row) in rows {
            at += sets[at..].iter().take_while(|set| set.hash < hash).count();
            first_ranks[row] = sets[at].first_rank;
            counts[row] = sets[at].count;
        }
    }
    Matches { first_ranks, counts, summary }
}

impl Summary {
    fn add(&mut self, sets: &[EqualRows]) {
        self.n_sets += sets.len();
        for set in sets {
            self.n_with_several += usize::from(set.are_several);
            self.n_with_mixed_targets += usize::from(set.have_mixed_targets);
            self.sum_of_squared_counts += u128::from(set.count).pow(2);
        }
    }
}

fn noise_factor(sample: &Sample, sum_of_squared_counts: u128) -> f64 {
    let weights = &sample.weights;
    sum_of_squared_counts as f64 / weights.unit / weights.unit / weights.total
}

/// What a value adds to its row's hash. Zero adds nothing, so sparse and dense rows hash alike.
#[inline(always)]
fn hash_value(column_key: RngKey, value: f64) -> u64 {
    if value == 0.0 { 0 } else { column_key.at(order_key(value) as usize).bits() }
}

fn column_key(column: usize) -> RngKey {
    RngKey::new(0, Purpose::Hashing).at(column)
}

/// A hash of each row's features.
fn feature_hashes(sample: &Sample, schema: &Schema, columns: &[BoundColumn]) -> Vec<u64> {
    let mut dense = Vec::new();
    let mut by_table_row = Vec::new();
    for (index, (column, feature)) in columns.iter().zip(&schema.features).enumerate() {
        let key = column_key(index);
        match (column.values, &feature.kind) {
            (Values::Sparse { rows, values, fill: 0.0 }, Kind::Number) => {
                memory::resize(&mut by_table_row, sample.table.n_rows(), 0u64);
                for at in 0..rows.len() {
                    let hash = &mut by_table_row[rows.get(at)];
                    *hash = hash.wrapping_add(hash_value(key, values.get(at)));
                }
            }
            _ => dense.push((column, key)),
        }
    }

    let mut hashes = match &sample.rows {
        _ if by_table_row.is_empty() => memory::zeroed(sample.n_local_rows()),
        Some(rows) => memory::collect(rows.iter().map(|&row| by_table_row[row as usize])),
        None => by_table_row,
    };
    parallel::map_row_blocks(hashes.len(), &mut hashes[..], |block, hashes| {
        let mut buffer = [0.0; CHUNK_ROWS];
        let chunks = parallel::row_chunks(block, CHUNK_ROWS).zip(hashes.chunks_mut(CHUNK_ROWS));
        for (rows, hashes) in chunks {
            check_interrupt();
            let values = &mut buffer[..rows.len()];
            for &(column, key) in &dense {
                column.read(sample.table_rows(rows.clone()), values);
                for (hash, &value) in hashes.iter_mut().zip(&*values) {
                    *hash = hash.wrapping_add(hash_value(key, value));
                }
            }
        }
    });
    hashes
}

/// A hash of each row's targets.
fn target_hashes(sample: &Sample) -> Vec<u64> {
    let mut hashes = memory::zeroed::<u64>(sample.n_local_rows());
    for (column, targets) in sample.target_columns().enumerate() {
        let key = column_key(column);
        for (hash, &target) in hashes.iter_mut().zip(targets) {
            *hash = hash.wrapping_add(hash_value(key, target));
        }
    }
    hashes
}

/// The sets of equal rows over all workers, in order of hash. `rows` are hashes with their rows.
fn sets_of_equal_rows(sample: &Sample, rows: &[(u64, usize)], targets: &[u64]) -> Vec<EqualRows> {
    let join = |sets: &mut Vec<EqualRows>| {
        sets.dedup_by(|other, set| {
            let is_same = other.hash == set.hash;
            if is_same {
                set.first_rank = set.first_rank.min(other.first_rank);
                set.count += other.count;
                set.are_several = true;
                set.have_mixed_targets |= other.have_mixed_targets || other.targets != set.targets;
            }
            is_same
        });
    };
    let single = |&(hash, row): &(u64, usize)| EqualRows {
        hash,
        first_rank: sample.ranks.rank(row),
        count: sample.weights.fixed_point(row),
        targets: targets[row],
        are_several: false,
        have_mixed_targets: false,
    };
    let mut local = memory::collect(rows.iter().map(single));
    join(&mut local);
    sample.allreduce().reduce(local, |all, more| {
        all.extend(more);
        all.sort_by_key(|set| set.hash);
        join(all);
    })
}

fn are_equal_by_chance(
    sample: &Sample,
    schema: &Schema,
    columns: &[BoundColumn],
    targets: &[u64],
    summary: &Summary,
) -> bool {
    let n_rows = sample.n_global_rows() as f64;
    let shares = bucket_counts(sample, targets.iter().copied()).into_iter();
    let usual_agreement: f64 = shares.map(|count| square(count as f64 / n_rows)).sum();
    let disagreement = summary.n_with_mixed_targets as f64 / summary.n_with_several as f64;
    if disagreement > MAX_RELATIVE_DISAGREEMENT * (1.0 - usual_agreement) {
        return true;
    }

    let mut n_combinations = 1.0;
    let mut values = memory::zeroed(sample.n_local_rows());
    for (index, (column, feature)) in columns.iter().zip(&schema.features).enumerate() {
        check_interrupt();
        let is_all_zero =
            matches!(column.values, Values::Sparse { rows, fill: 0.0, .. } if rows.len() == 0);
        if !sample.allreduce().any(!is_all_zero) {
            continue;
        }
        column.read(sample.table_rows(0..values.len()), &mut values);
        let key = column_key(index);
        let counts = bucket_counts(sample, values.iter().map(|&value| hash_value(key, value)));
        let n_filled = counts.iter().filter(|&&count| count > 0).count();
        n_combinations *= match &feature.kind {
            Kind::Categories(categories) => n_filled.max(categories.len()) as f64,
            _ if n_filled > N_BUCKETS / 2 => f64::INFINITY,
            _ => n_filled as f64,
        };
        if n_combinations >= MIN_COMBINATIONS_PER_ROW * summary.n_sets as f64 {
            return false;
        }
    }
    true
}

/// How many of all workers' hashes fall in each bucket.
fn bucket_counts(sample: &Sample, hashes: impl Iterator<Item = u64>) -> Vec<usize> {
    let mut counts = vec![0; N_BUCKETS];
    for hash in hashes {
        counts[(hash % N_BUCKETS as u64) as usize] += 1;
    }
    sample.allreduce().sums(counts)
}
