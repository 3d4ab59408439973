//! The inputs that a column of categories gives the trees.
//!
//! - *Groups* are the bins of a categorical input, which splits divide into two sets. A well-filled
//!   category has a group of its own. The rare categories share one, which unseen ones join.
//! - [Target encodings](super::target_encoding) serve categories of any size, shrunk by their size.
//! - The *frequency* tells rare categories from common ones. An unseen one counts as seen once.
//! - The *rank* keeps the order of ordered categories.
//!
//! Sizes are numbers of observations. Weights and copies do not count: they often depend on the
//! class, and a category's size would then give its class away.

use super::inputs::{NewInput, TrainingRows};
use super::target_encoding::{EncodingTargets, OrderedEncoder};
use super::{BinMapper, InputReader};
use crate::data::{Copies, FIRST_CATEGORY, Weights};
use crate::memory;
use crate::parallel::check_interrupt;
use std::cmp::Reverse;

/// Up to this many categories, each has a group and the column gives no other input. There are
/// too few ways to divide them for a split to be chosen by chance.
pub const FEW_CATEGORIES: usize = 10;
/// With more categories, one is rare if it has fewer observations than this.
const MIN_GROUP_SIZE: u64 = 3;
/// A column is also target encoded if it has more categories than this,
pub const MAX_UNENCODED: usize = 32;
/// or if categories of fewer observations than this
const SMALL_SIZE: u64 = 10;
/// hold more than this share of them all.
const MAX_SHARE_IN_SMALL: f64 = 0.02;
const MISSING_CODE: usize = 0;
/// The groups of an input that has a byte for each row.
const MISSING_GROUP: usize = 0;
const RARE_GROUP: usize = 1;
/// This group has the categories that another input of the column tells apart.
const OTHER_GROUP: usize = 2;
const FIRST_OWN_GROUP: usize = 3;
const OWN_GROUPS: usize = 256 - FIRST_OWN_GROUP;
/// Small categories gain little from a group, and each input costs time. So they get one only if
/// they are among this many largest.
const MAX_GROUPS_WITH_SMALL: usize = 2 * OWN_GROUPS;
/// A column gives at most this many inputs of groups,
const MAX_CATEGORICAL_INPUTS: usize = 16;
/// and fewer if their tables, which have an entry for every category, would hold more than this.
const MAX_GROUP_ENTRIES: usize = 1 << 21;

/// What the columns that have more than a few categories need to know of the rows.
pub struct Observations<'a> {
    pub copies: &'a Copies,
    pub targets: &'a EncodingTargets,
    /// If set, each encoding of the rows is reduced to this many bins as soon as it is made.
    pub max_bins: Option<usize>,
}

/// The input of a column of few categories: a group for each code.
pub fn inputs_of_few(n_categories: usize) -> NewInput {
    let n_codes = FIRST_CATEGORY + n_categories;
    let table = (0..n_codes).map(|code| code as f64).collect();
    NewInput {
        table,
        mapper: BinMapper::Categories(n_codes),
        training_rows: TrainingRows::FromTable,
    }
}

/// The inputs of a column of more than a few categories.
pub fn inputs_of_many(
    reader: &InputReader,
    column: usize,
    observations: &Observations,
) -> Vec<NewInput> {
    let sample = reader.sample;
    let (codes, sizes) = codes_and_sizes(reader, column, observations.copies);
    let n_codes = sizes.len();
    if sizes[FIRST_CATEGORY..].iter().all(|&size| size <= 1) && sizes[MISSING_CODE] == 0 {
        // Unique IDs say nothing about any other row.
        return Vec::new();
    }

    let mut with_own_group: Vec<usize> =
        (FIRST_CATEGORY..n_codes).filter(|&code| sizes[code] >= MIN_GROUP_SIZE).collect();
    with_own_group.sort_by_key(|&code| Reverse(sizes[code]));
    let n_large = with_own_group.partition_point(|&code| sizes[code] >= SMALL_SIZE);
    with_own_group.truncate(n_large.max(MAX_GROUPS_WITH_SMALL));
    let mut inputs = group_inputs(&with_own_group, n_codes);
    if !needs_encodings(&sizes[FIRST_CATEGORY..]) {
        return inputs;
    }
    inputs.push(frequency_input(&sizes));
    let Observations { copies, targets, .. } = *observations;
    let encoder = OrderedEncoder::new(sample, copies, &codes, n_codes, targets.key.at(column));
    inputs.extend(target_encodings(&encoder, observations, &sample.weights));
    inputs
}

/// The inputs of a combination of columns: its frequency and its target encodings. Its groups are
/// too many and too small to be told apart one by one.
pub fn inputs_of_combination(
    reader: &InputReader,
    column: usize,
    observations: &Observations,
) -> Vec<NewInput> {
    let sample = reader.sample;
    let (codes, sizes) = codes_and_sizes(reader, column, observations.copies);
    // All combinations share their folds, so that a row's encodings rest on the same other rows.
    let key = observations.targets.key.at(usize::MAX);
    let encoder = OrderedEncoder::new(sample, observations.copies, &codes, sizes.len(), key);
    let mut inputs =
        vec![count_of_others(&sizes, &codes).binned(&sample.weights, observations.max_bins)];
    inputs.extend(target_encodings(&encoder.one_of_many(), observations, &sample.weights));
    inputs
}

fn target_encodings(
    encoder: &OrderedEncoder,
    observations: &Observations,
    weights: &Weights,
) -> Vec<NewInput> {
    let Observations { targets, max_bins, .. } = *observations;
    let binned = |input: NewInput| input.binned(weights, max_bins);
    let means = targets.residuals.iter().filter_map(|residuals| encoder.mean_residual(residuals));
    let mut inputs: Vec<NewInput> = means.map(binned).collect();
    if let Some(n_classes) = targets.n_classes_to_vote {
        let (winners, shares) = encoder.commonest_class();
        inputs.push(binned(shares));
        // The winning class is a category in its turn, and its code is its value here.
        let classes: Vec<usize> = (FIRST_CATEGORY..FIRST_CATEGORY + n_classes).collect();
        let max_inputs = max_group_inputs(winners.table.len());
        let by_class = group_inputs(&classes, FIRST_CATEGORY + n_classes).into_iter();
        let of_winners = by_class.take(max_inputs).map(|groups| winners.looked_up_in(groups));
        inputs.extend(of_winners.map(binned));
    }
    inputs
}

/// Each row's code, and the number of observations with each code over all workers.
fn codes_and_sizes(reader: &InputReader, column: usize, copies: &Copies) -> (Vec<u32>, Vec<u64>) {
    let codes: Vec<u32> = memory::collect(reader.column(column).iter().map(|&code| code as u32));
    check_interrupt();
    let mut sizes = memory::zeroed(reader.schema.n_codes(column));
    for (row, &code) in codes.iter().enumerate() {
        sizes[code as usize] += u64::from(copies.is_first(reader.sample, row));
    }
    (codes, reader.sample.allreduce().sums(sizes))
}

fn max_group_inputs(n_codes: usize) -> usize {
    (MAX_GROUP_ENTRIES / n_codes).clamp(1, MAX_CATEGORICAL_INPUTS)
}

/// Inputs that give each of the `own` codes a group, as many as there is room for, from the first.
fn group_inputs(own: &[usize], n_codes: usize) -> Vec<NewInput> {
    let own = &own[..own.len().min(max_group_inputs(n_codes) * OWN_GROUPS)];
    let mut shared = memory::filled(RARE_GROUP as f64, n_codes);
    shared[MISSING_CODE] = MISSING_GROUP as f64;
    for &code in own {
        shared[code] = OTHER_GROUP as f64;
    }
    let input_of = |codes: &[usize]| {
        let mut table = memory::copy(&shared);
        for (&code, group) in codes.iter().zip(FIRST_OWN_GROUP..) {
            table[code] = group as f64;
        }
        let mapper = BinMapper::Categories(FIRST_OWN_GROUP + codes.len());
        NewInput { table, mapper, training_rows: TrainingRows::FromTable }
    };
    if own.is_empty() {
        // Missing values are still worth telling from the rest.
        return vec![input_of(&[])];
    }
    own.chunks(OWN_GROUPS).map(input_of).collect()
}

/// Whether groups alone would serve categories of these sizes badly. Where they serve well,
/// encodings only add noise.
fn needs_encodings(sizes: &[u64]) -> bool {
    let total: u64 = sizes.iter().sum();
    let in_small: u64 = sizes.iter().filter(|&&size| size < SMALL_SIZE).sum();
    let n_present = sizes.iter().filter(|&&size| size > 0).count();
    n_present > MAX_UNENCODED || in_small as f64 > MAX_SHARE_IN_SMALL * total as f64
}

/// Each category's size. An unseen one counts as seen once, if any category is that rare.
/// Otherwise nothing is known of such categories, and it counts as missing.
fn frequency_input(sizes: &[u64]) -> NewInput {
    let has_rare = sizes[FIRST_CATEGORY..].iter().any(|size| (1..MIN_GROUP_SIZE).contains(size));
    let unseen = if has_rare { 1.0 } else { f64::NAN };
    let mut table: Vec<f64> =
        memory::collect(sizes.iter().map(|&size| if size > 0 { size as f64 } else { unseen }));
    table[MISSING_CODE] = f64::NAN;
    NewInput::numeric(table)
}

/// How many other observations have a row's code. A new row is not among the `sizes`, but a
/// training row is. Most combinations are so small that this one makes a difference.
fn count_of_others(sizes: &[u64], codes: &[u32]) -> NewInput {
    let table: Vec<f64> = memory::collect(sizes.iter().map(|&size| size as f64));
    let training_values = memory::collect(codes.iter().map(|&code| table[code as usize] - 1.0));
    NewInput::encoded(table, training_values)
}
