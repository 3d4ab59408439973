//! Decides whether rows are held out in blocks, and in which order the blocks are cut.
//!
//! Neighbouring rows are often related: they are one person's visits, or one week's sales. A model
//! can recognise a held-out row from its neighbours, but not a new row. Blocks prevent that, and
//! for shuffled rows a block is a random sample, so they are the rule. The exception is rows that
//! are merely sorted by a column. A block would then take away a whole range of its values, and
//! ask the model for something that new rows do not.

use super::probe::{MIN_RUN, Probe, Source};
use crate::data::{Kind, Sample, Schema};
use crate::error::Result;
use crate::memory;
use crate::numeric::rng::{Purpose, RngKey};

/// A fold usually holds out one block from each of this many stretches.
pub const N_STRETCHES: f64 = 4.0;
/// A column of dates gives an order only if it has this many different values.
const MIN_DATES: usize = 20;
/// If each value of the sorted column has this many rows, the values are shops or years rather than
/// people. New rows will have the same ones, so each gives a block of its own rows.
const LONG_RUN: f64 = 50.0;
/// Below this many rows for each value, a sorted number may be a time or a person's number.
const SHORT_RUN: f64 = 16.0;
/// Only so many columns are looked at, which bounds the time on wide data.
const MAX_COLUMNS: usize = 1024;

/// How the held-out rows are spread.
pub enum Layout {
    /// One by one, evenly through each class.
    Scattered,
    /// In blocks of each class's rows, which gives every class exactly its share.
    BlocksOfEachClass,
    /// In blocks of rows of any class. Each row has a position from 0 to the number of stretches.
    Blocks(Vec<f64>),
    /// In one block of time, the latest first. Each row has a position from 0 to 1.
    Latest(Vec<f64>),
}

/// A column by which the rows are sorted.
#[derive(Clone, Copy)]
struct SortKey {
    source: Source,
    /// The mean number of neighbouring rows that share a value.
    run_length: f64,
}

impl Layout {
    /// The layout that suits the order of these rows.
    pub fn find(sample: &Sample, schema: &Schema, n_classes: usize) -> Result<Self> {
        let probe = Probe::new(sample, schema, n_classes)?;
        let features: Vec<Source> =
            (0..schema.features.len().min(MAX_COLUMNS)).map(Source::Feature).collect();
        // Rows that are sorted by class need no care, since each class gives its share in any case.
        let mut sources = features.clone();
        sources.extend((n_classes == 0).then_some(Source::Target));
        let sorted: Vec<SortKey> = (sources.iter().zip(probe.run_lengths_if_sorted(&sources)))
            .filter_map(|(&source, length)| Some(SortKey { source, run_length: length? }))
            .collect();
        let is_sorted = |source| sorted.iter().any(|key| key.source == source);
        // The column with the shortest runs says most about the order.
        let key = sorted.iter().copied().min_by(|a, b| a.run_length.total_cmp(&b.run_length));
        let run_length = key.map_or(1.0, |key| key.run_length);
        let targets_are_alike = probe.targets_are_alike(run_length);
        let blocks = || Self::blocks_by_rank(sample, N_STRETCHES);

        if let Some(date) = best_date(&probe, schema, is_sorted) {
            // Rows that list one person after another are related more closely than by their dates.
            let lists_people = !is_sorted(date) && run_length < SHORT_RUN && targets_are_alike;
            return Ok(if lists_people { blocks() } else { Self::latest(sample, &probe, date) });
        }
        let Some(SortKey { source: key, .. }) = key else {
            return Ok(if targets_are_alike { blocks() } else { Self::BlocksOfEachClass });
        };
        if run_length >= LONG_RUN {
            let n_runs = (sample.n_global_rows() as f64 / run_length).round();
            return Ok(Self::blocks_by_rank(sample, n_runs.max(N_STRETCHES)));
        }
        let is_by_target = key == Source::Target;
        if !is_by_target && !targets_are_alike {
            return Ok(Self::Scattered);
        }
        // A sorted column explains similar targets by itself. The rows are related only if other
        // columns are similar too, or if it merely counts them, as a time stamp does.
        let is_number = !is_by_target && !probe.is_categorical(key);
        let counts_rows = is_number
            && run_length < MIN_RUN
            && probe.typical_values(key).iter().all(|value| value.fract() == 0.0);
        let others: Vec<Source> = features.into_iter().filter(|&other| !is_sorted(other)).collect();
        if !counts_rows && !probe.features_are_alike(&others, run_length) {
            return Ok(Self::Scattered);
        }
        let may_be_time = is_number && run_length < SHORT_RUN;
        Ok(if may_be_time { Self::latest(sample, &probe, key) } else { blocks() })
    }

    /// For a model that is never trained on the held-out rows, and so must not lose the latest.
    pub fn spread_over_time(self) -> Self {
        let Self::Latest(positions) = self else { return self };
        Self::Blocks(positions.into_iter().map(|position| position * N_STRETCHES).collect())
    }

    fn blocks_by_rank(sample: &Sample, n_stretches: f64) -> Self {
        let scale = n_stretches / sample.n_global_rows() as f64;
        let position = |row| (sample.ranks.rank(row) as f64 + 0.5) * scale;
        Self::Blocks(memory::collect((0..sample.n_local_rows()).map(position)))
    }

    /// Places each row by the share of the times that come before its own, or at random if it has none.
    fn latest(sample: &Sample, probe: &Probe, time: Source) -> Self {
        let typical = probe.typical_values(time);
        let key = RngKey::new(0, Purpose::Holdout);
        let position = |(row, time): (usize, f64)| {
            if time.is_nan() {
                return key.at(sample.ranks.rank(row)).uniform();
            }
            let n_before = typical.partition_point(|&other| other < time);
            let n_up_to = typical.partition_point(|&other| other <= time);
            (n_before + n_up_to + 1) as f64 / (2 * typical.len() + 2) as f64
        };
        Self::Latest(memory::collect(probe.column(time).into_iter().enumerate().map(position)))
    }
}

/// The column that most likely says when each row happened.
///
/// That is one by which the rows are sorted, or else the latest: a sale comes after the customer's
/// birth and after their signing up.
fn best_date(probe: &Probe, schema: &Schema, is_sorted: impl Fn(Source) -> bool) -> Option<Source> {
    let mut candidates = Vec::new();
    for (column, feature) in schema.features.iter().enumerate().take(MAX_COLUMNS) {
        if feature.kind == Kind::Instant {
            let source = Source::Feature(column);
            let dates = probe.typical_values(source);
            if dates.chunk_by(|a, b| a == b).count() >= MIN_DATES {
                candidates.push((is_sorted(source), dates[dates.len() / 2], source));
            }
        }
    }
    let best = candidates.into_iter().max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.map(|(_, _, source)| source)
}
