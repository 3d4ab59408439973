//! Measures how rows are ordered, from a fixed number of evenly spaced rows and their neighbours.
//!
//! Every worker gets the values of all those rows, and so reaches the same conclusions.

use crate::data::{BoundColumn, Kind, RowSelection, Sample, Schema};
use crate::error::Result;
use crate::memory;
use crate::numeric::math::{order_key, square};
use crate::numeric::rng::{Purpose, RngKey};
use std::collections::HashSet;

/// The number of evenly spaced rows.
const N_PROBES: usize = 2048;
/// A column whose runs are shorter than this has about one row for each value.
pub const MIN_RUN: f64 = 1.5;
/// A column still counts as sorted if one step in this many goes the wrong way.
const STEPS_PER_EXCEPTION: usize = 100;
/// Rows that are sorted within each class go back once for each, but only one step in this many may.
const STEPS_PER_RESTART: usize = 10;
/// Rows count as far apart at this share of all rows. A smooth trend hardly shows over that distance.
const FAR_SHARE: f64 = 0.02;
/// They are also at least this many runs of the sorted column apart.
const MIN_FAR_RUNS: f64 = 4.0;
/// Neighbours are alike if being near, rather than far, removes this share of a column's variation,
const MIN_SHARE_REMOVED: f64 = 0.1;
/// and by this many standard errors, so that one column among hundreds does not pass by chance.
const MIN_STANDARD_ERRORS: f64 = 4.0;

/// A column of the sample.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Feature(usize),
    /// The first column of targets.
    Target,
}

pub struct Probe<'a> {
    sample: &'a Sample<'a>,
    schema: &'a Schema,
    columns: Vec<BoundColumn<'a>>,
    n_classes: usize,
    /// The ranks of the evenly spaced rows.
    ranks: Vec<usize>,
}

impl<'a> Probe<'a> {
    pub fn new(sample: &'a Sample<'a>, schema: &'a Schema, n_classes: usize) -> Result<Self> {
        let n_rows = sample.n_global_rows();
        let n_probes = N_PROBES.min(n_rows);
        // A random place in each stretch keeps a period in the rows from lining up with the probes.
        let rank = |probe: usize| {
            let start = probe * n_rows / n_probes;
            let end = (probe + 1) * n_rows / n_probes;
            start + key(0).at(probe).below(end - start)
        };
        let ranks = (0..n_probes).map(rank).collect();
        Ok(Self { sample, schema, columns: schema.bind(sample.table)?, n_classes, ranks })
    }

    pub fn is_categorical(&self, source: Source) -> bool {
        match source {
            Source::Feature(column) => {
                matches!(self.schema.features[column].kind, Kind::Categories(_))
            }
            Source::Target => self.n_classes > 0,
        }
    }

    /// A column's values in all of this worker's rows.
    pub fn column(&self, source: Source) -> Vec<f64> {
        self.read(source, &memory::collect(0..self.sample.n_local_rows()))
    }

    /// A column's values in the probed rows, sorted, without the missing ones.
    pub fn typical_values(&self, source: Source) -> Vec<f64> {
        sorted_numbers(&self.gather(&[source], &self.ranks)[0])
    }

    /// For each column by which the rows are sorted, the mean number of rows in a run of one value.
    /// Categories count as sorted if each one's rows lie together, in whatever order.
    pub fn run_lengths_if_sorted(&self, sources: &[Source]) -> Vec<Option<f64>> {
        let n_rows = self.sample.n_global_rows() as f64;
        let probed = self.gather(sources, &self.ranks);
        let next = self.gather(sources, &self.partners(|_| 1));
        let run_length = |((&source, probed), next): ((&Source, &Vec<f64>), &Vec<f64>)| {
            let differs = |a: &f64, b: &f64| order_key(*a) != order_key(*b);
            let n_changes = probed.windows(2).filter(|pair| differs(&pair[0], &pair[1])).count();
            // The probes see every long run. Short runs show only between direct neighbours.
            let length = if 2 * n_changes < probed.len() {
                n_rows / (n_changes + 1) as f64
            } else {
                let n_differing = probed.iter().zip(next).filter(|(a, b)| differs(a, b)).count();
                (probed.len() as f64 / n_differing as f64).min(n_rows / n_changes as f64)
            };
            let n_exceptions = if self.is_categorical(source) {
                // Unique values lie together in any order.
                if length < MIN_RUN {
                    return None;
                }
                let distinct: HashSet<u64> = probed.iter().map(|&value| order_key(value)).collect();
                n_changes + 1 - distinct.len()
            } else {
                steps_against_the_trend(probed)
            };
            let n_restarts = self.n_classes.saturating_sub(1).min(n_changes / STEPS_PER_RESTART);
            let n_allowed = n_changes / STEPS_PER_EXCEPTION + n_restarts;
            (n_changes > 0 && n_exceptions <= n_allowed).then_some(length)
        };
        sources.iter().zip(&probed).zip(&next).map(run_length).collect()
    }

    /// Whether direct neighbours have clearly more similar targets than rows that are far apart.
    pub fn targets_are_alike(&self, run_length: f64) -> bool {
        self.neighbours_are_alike(&[Source::Target], 1, run_length)
    }

    /// Whether the rows of a run are clearly similar in any of these columns. Direct neighbours
    /// would not do here: they are also similar in a column that counts the years within each run.
    pub fn features_are_alike(&self, sources: &[Source], run_length: f64) -> bool {
        self.neighbours_are_alike(sources, run_length.round() as usize, run_length)
    }

    /// Compares rows that are up to `near` apart with rows that are several runs apart.
    fn neighbours_are_alike(&self, sources: &[Source], near: usize, run_length: f64) -> bool {
        let n_rows = self.sample.n_global_rows() as f64;
        let far = (FAR_SHARE * n_rows).max(MIN_FAR_RUNS * run_length) as usize;
        let probed = self.gather(sources, &self.ranks);
        let near = self.gather(sources, &self.partners(|probe| 1 + key(1).at(probe).below(near)));
        let far = self.gather(sources, &self.partners(|probe| far + key(2).at(probe).below(far)));
        (0..sources.len()).any(|at| {
            let distance = self.distance(sources[at], &probed[at]);
            let values = &probed[at];
            let n_probes = values.len() as f64;
            let any_other = |probe: usize| values[key(3).at(probe).below(values.len())];
            let mut variation = 0.0;
            let mut removed = 0.0;
            let mut removed_squared = 0.0;
            for (probe, &value) in values.iter().enumerate() {
                variation += distance(value, any_other(probe));
                let difference = distance(value, far[at][probe]) - distance(value, near[at][probe]);
                removed += difference;
                removed_squared += difference * difference;
            }
            let standard_error = (removed_squared - removed * removed / n_probes).max(0.0).sqrt();
            removed > MIN_SHARE_REMOVED * variation
                && removed > MIN_STANDARD_ERRORS * standard_error
        })
    }

    /// How much two values of a column differ. Numbers go by their ranks among the `probed` ones,
    /// so that outliers do not decide.
    fn distance(&self, source: Source, probed: &[f64]) -> impl Fn(f64, f64) -> f64 + use<> {
        let is_categorical = self.is_categorical(source);
        let sorted = sorted_numbers(probed);
        move |a, b| {
            let rank = |value: f64| sorted.partition_point(|&other| other < value) as f64;
            if is_categorical { f64::from(a != b) } else { square(rank(a) - rank(b)) }
        }
    }

    /// For each probed row, the rank of the row that lies a distance after it, or else before it.
    fn partners(&self, distance: impl Fn(usize) -> usize) -> Vec<usize> {
        let partner = |(probe, &rank): (usize, &usize)| {
            let after = rank + distance(probe);
            let is_inside = after < self.sample.n_global_rows();
            if is_inside { after } else { rank.saturating_sub(distance(probe)) }
        };
        self.ranks.iter().enumerate().map(partner).collect()
    }

    /// Each column's values in the rows of these ranks, whichever workers have them.
    fn gather(&self, sources: &[Source], ranks: &[usize]) -> Vec<Vec<f64>> {
        let (places, rows): (Vec<usize>, Vec<usize>) = (ranks.iter().enumerate())
            .filter_map(|(place, &rank)| Some((place, self.sample.ranks.row(rank)?)))
            .unzip();
        let local = sources.iter().enumerate().flat_map(|(at, &source)| {
            let places = places.iter().map(move |place| at * ranks.len() + place);
            places.zip(self.read(source, &rows))
        });
        let values = self.sample.allreduce().gather(sources.len() * ranks.len(), local);
        values.chunks(ranks.len()).map(memory::copy).collect()
    }

    fn read(&self, source: Source, rows: &[usize]) -> Vec<f64> {
        let Source::Feature(column) = source else {
            return memory::collect(rows.iter().map(|&row| self.sample.targets[row]));
        };
        let in_table = |&row: &usize| self.sample.rows.as_ref().map_or(row as u32, |all| all[row]);
        let table_rows: Vec<u32> = memory::collect(rows.iter().map(in_table));
        let mut values = memory::zeroed(rows.len());
        self.columns[column].read(RowSelection::Listed(&table_rows), &mut values);
        values
    }
}

/// The probes are the same for every seed, since what they measure is a fact about the rows.
fn key(purpose: usize) -> RngKey {
    RngKey::new(0, Purpose::Holdout).at(purpose)
}

fn sorted_numbers(values: &[f64]) -> Vec<f64> {
    let mut numbers: Vec<f64> = values.iter().copied().filter(|value| !value.is_nan()).collect();
    numbers.sort_unstable_by(f64::total_cmp);
    numbers
}

/// The number of steps up or of steps down, whichever is fewer. Missing values are passed over.
fn steps_against_the_trend(values: &[f64]) -> usize {
    let numbers: Vec<f64> = values.iter().copied().filter(|value| !value.is_nan()).collect();
    let steps = numbers.windows(2).map(|pair| order_key(pair[1]).cmp(&order_key(pair[0])));
    let n_up = steps.clone().filter(|step| step.is_gt()).count();
    n_up.min(steps.filter(|step| step.is_lt()).count())
}
