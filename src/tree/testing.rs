//! Seeded data for the tests of this module, and a naive search for splits to compare with.

use super::{Criterion, NodeSums, Packing, RowStats, StatsLayout};
use crate::binning::{BinMapper, BinnedData, BinningOptions, EncodingTargets, InputReader};
use crate::data::{Dataset, Indices, Schema, Table};
use crate::numeric::rng::{Purpose, RngKey};
use crate::parallel::AllReduce;

pub const UNPENALISED: Criterion = Criterion::Newton { l1: 0.0, l2: 0.0 };

pub fn key(seed: usize) -> RngKey {
    RngKey::new(seed as u64, Purpose::Rows)
}

/// A mask with about this share of the rows.
pub fn random_bag(n_rows: usize, share: f64) -> Vec<bool> {
    (0..n_rows).map(|row| key(1).at(row).uniform() < share).collect()
}

pub fn rows_in(bag: &[bool]) -> Vec<u32> {
    (0..bag.len() as u32).filter(|&row| bag[row as usize]).collect()
}

/// How the numeric inputs are stored, which decides how they are searched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    Histograms,
    Presorted,
    /// Presorted, without entries for the zeros.
    Sparse,
}

pub const STORAGES: [Storage; 3] = [Storage::Histograms, Storage::Presorted, Storage::Sparse];

pub struct TestTable {
    columns: Vec<Vec<f64>>,
    categorical: Vec<usize>,
}

impl TestTable {
    pub fn of_column(column: Vec<f64>) -> Self {
        Self::of_columns(vec![column])
    }

    pub fn of_columns(columns: Vec<Vec<f64>>) -> Self {
        Self { columns, categorical: Vec::new() }
    }

    /// Whole numbers around zero, few enough for each to get a bin. Odd columns have missing
    /// values.
    pub fn numbers(n_rows: usize, n_columns: usize) -> Self {
        let value = |column: usize, row: usize| {
            let key = key(2).at(column).at(row);
            let n_values = [40, 255, 3, 2, 120][column % 5];
            let is_missing = column % 2 == 1 && key.at(0).uniform() < 0.15;
            if is_missing { f64::NAN } else { key.below(n_values) as f64 - (n_values / 2) as f64 }
        };
        let column = |column| (0..n_rows).map(|row| value(column, row)).collect();
        Self { columns: (0..n_columns).map(column).collect(), categorical: Vec::new() }
    }

    /// Adds columns of five categories and missing values.
    pub fn with_categories(mut self, n_rows: usize, n_columns: usize) -> Self {
        for column in 0..n_columns {
            let code =
                |row| [0.0, 1.0, 2.0, 3.0, 4.0, f64::NAN][key(3).at(column).at(row).below(6)];
            self.categorical.push(self.columns.len());
            self.columns.push((0..n_rows).map(code).collect());
        }
        self
    }

    /// Bins the table and hands it to `test`. Sparse storage first sets most numbers to zero.
    pub fn with_bins(&self, storage: Storage, test: impl FnOnce(&BinnedData)) {
        let n_rows = self.columns[0].len();
        let mut starts = vec![0];
        let mut rows = Vec::new();
        let mut values = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            let is_full = storage != Storage::Sparse || self.categorical.contains(&index);
            for row in (0..n_rows).filter(|&row| is_full || key(4).at(index).at(row).below(25) == 0)
            {
                rows.push(row as u32);
                values.push(column[row]);
            }
            starts.push(rows.len() as u32);
        }
        let starts = Indices::Narrow(&starts);
        let table = Table::from_sparse(n_rows, starts, Indices::Narrow(&rows), values[..].into());
        let targets = vec![0.0; n_rows];
        let dataset = Dataset::new(table.unwrap(), &targets);
        let sample = dataset.sample("", AllReduce::default(), &[]).unwrap();
        let schema = Schema::learn(&sample, &self.categorical).unwrap();
        let options = BinningOptions {
            skips_sets_of_small: false,
            max_bins: (storage != Storage::Presorted).then_some(255),
            allow_presorted: storage != Storage::Histograms,
            monotone: &[],
        };
        let reader = InputReader::new(&sample, &schema, &[]).unwrap();
        let no_targets =
            || EncodingTargets { residuals: Vec::new(), n_classes_to_vote: None, key: key(5) };
        let mut bins = BinnedData::learn(reader, options, &|_| Ok(no_targets())).unwrap();
        // The naive searches know no penalty on sets of categories, which has tests of its own.
        bins.information = None;
        assert_eq!(bins.presorted.is_empty(), storage == Storage::Histograms);
        test(&bins);
    }
}

/// Every row's value of every input.
pub fn input_values(bins: &BinnedData) -> Vec<Vec<f64>> {
    let rows: Vec<u32> = (0..bins.sample().n_local_rows() as u32).collect();
    let read = |input| {
        let mut values = vec![0.0; rows.len()];
        bins.matrix.reader.read(input, &rows, &mut values);
        values
    };
    (0..bins.inputs().len()).map(read).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LayoutKind {
    Packed,
    /// The fields overflow after a few batches.
    PackedInBatches,
    /// A few rows are so large that not even one batch fits the fields.
    HeavyTailed,
    Wide,
    Classes(usize),
}

/// Random statistics, both as plain sums and in one of the layouts.
pub struct TestStats {
    pub kind: LayoutKind,
    pub counted: bool,
    /// What each row adds to a node's sums.
    of_row: Vec<Vec<i64>>,
    packing: Packing,
    /// The packed words, the gradients or the weights.
    words: Vec<i64>,
    hessians: Vec<i64>,
    classes: Vec<u16>,
}

impl TestStats {
    /// Every layout, with and without counts.
    pub fn all(n_rows: usize) -> Vec<Self> {
        use LayoutKind::*;
        let kinds =
            [Packed, PackedInBatches, HeavyTailed, Wide, Classes(2), Classes(3), Classes(5)];
        kinds
            .iter()
            .flat_map(|&kind| [false, true].map(|counted| Self::new(kind, counted, n_rows)))
            .collect()
    }

    pub fn new(kind: LayoutKind, counted: bool, n_rows: usize) -> Self {
        let count_bits = match kind {
            _ if !counted => 0,
            LayoutKind::Packed => 13,
            _ => 11,
        };
        let packing = Packing { count_bits, hessian_bits: 25 };
        let gradient_bits = 63 - packing.gradient_shift();
        let mut stats = Self {
            kind,
            counted,
            of_row: Vec::new(),
            packing,
            words: Vec::new(),
            hessians: Vec::new(),
            classes: Vec::new(),
        };
        for row in 0..n_rows {
            let key = key(5).at(row);
            // How many bits each row stays below the size of the fields.
            let spare_bits = match kind {
                LayoutKind::PackedInBatches => 10,
                LayoutKind::HeavyTailed if key.at(0).below(50) == 0 => 1,
                _ => 13,
            };
            // Most gradients are negative, so that their sums do not cancel.
            let range = 1 << (gradient_bits - spare_bits);
            let gradient = key.at(1).below(range) as i64 - (range / 4 * 3) as i64;
            let hessian =
                1 + key.at(2).below((1 << (packing.hessian_bits - spare_bits)) - 1) as i64;
            let mut sums = vec![gradient, hessian];
            match kind {
                LayoutKind::Classes(n_classes) => {
                    let class = key.at(3).below(n_classes);
                    sums = vec![0; n_classes];
                    sums[class] = hessian;
                    stats.classes.push(class as u16);
                    stats.words.push(hessian);
                }
                LayoutKind::Wide => {
                    stats.words.push(gradient);
                    stats.hessians.push(hessian);
                }
                _ => stats.words.push(packing.pack(gradient, hessian)),
            }
            sums.extend(counted.then_some(1));
            stats.of_row.push(sums);
        }
        stats
    }

    pub fn row_stats(&self) -> RowStats<'_> {
        let words = &self.words[..];
        let packing = self.packing;
        let layout = match self.kind {
            LayoutKind::Packed => StatsLayout::Packed { words, packing },
            LayoutKind::PackedInBatches | LayoutKind::HeavyTailed => {
                let largest = [0, 1, 2].map(|field| {
                    self.of_row
                        .iter()
                        .filter_map(|sums| sums.get(field))
                        .fold(0, |a, b| b.abs().max(a))
                });
                StatsLayout::PackedInBatches { words, packing, largest }
            }
            LayoutKind::Wide => StatsLayout::Wide { gradients: words, hessians: &self.hessians },
            LayoutKind::Classes(n_classes) => {
                StatsLayout::Classes { classes: &self.classes, weights: words, n_classes }
            }
        };
        RowStats { layout, counted: self.counted }
    }

    pub fn sums(&self, rows: &[u32]) -> NodeSums {
        let sum = |index| rows.iter().map(|&row| self.of_row[row as usize][index]).sum();
        (0..self.of_row[0].len()).map(sum).collect()
    }

    pub fn has_classes(&self) -> bool {
        matches!(self.kind, LayoutKind::Classes(_))
    }

    /// Says which case a failed assertion is about.
    pub fn name(&self) -> String {
        format!("{:?}, counted: {}", self.kind, self.counted)
    }
}

/// Finds splits by trying every one on the rows themselves, with the textbook formulas.
pub struct NaiveSearch<'a> {
    pub stats: &'a TestStats,
    pub criterion: Criterion,
    pub min_rows: usize,
    /// The monotone constraint on every input, and the bounds of the leaf values.
    pub direction: f64,
    pub bounds: [f64; 2],
    pub values: Vec<Vec<f64>>,
    is_categorical: Vec<bool>,
}

pub struct NaiveSplit {
    pub gain: f64,
    pub children: [Vec<u32>; 2],
}

impl<'a> NaiveSearch<'a> {
    pub fn new(bins: &BinnedData, stats: &'a TestStats, criterion: Criterion) -> Self {
        let is_categorical = |mapper| matches!(mapper, &BinMapper::Categories(_));
        Self {
            stats,
            criterion,
            min_rows: 1,
            direction: 0.0,
            bounds: [f64::NEG_INFINITY, f64::INFINITY],
            values: input_values(bins),
            is_categorical: bins.mappers().iter().map(is_categorical).collect(),
        }
    }

    /// The loss of a leaf with these rows, and its value.
    fn fit_leaf(&self, rows: &[u32]) -> (f64, f64) {
        let sums = self.stats.sums(rows);
        let n_sums = sums.len() - usize::from(self.stats.counted);
        let sums = sums[..n_sums].iter().map(|&sum| sum as f64);
        let weight: f64 = sums.clone().sum();
        let shares = sums.clone().map(|sum| sum / weight).filter(|&share| share > 0.0);
        let impurity = match self.criterion {
            Criterion::Newton { l1, l2 } => {
                let [gradient, hessian] = sums.collect::<Vec<_>>()[..] else { unreachable!() };
                let value = -gradient.signum() * (gradient.abs() - l1).max(0.0) / (hessian + l2);
                let value = value.clamp(self.bounds[0], self.bounds[1]);
                let loss =
                    2.0 * (gradient * value + l1 * value.abs()) + (hessian + l2) * value * value;
                return (loss, value);
            }
            Criterion::Gini => 1.0 - shares.map(|share| share * share).sum::<f64>(),
            Criterion::Entropy => -shares.map(|share| share * share.ln()).sum::<f64>(),
            Criterion::Error => 1.0 - shares.fold(0.0, f64::max),
        };
        (weight * impurity, 0.0)
    }

    /// The split of these rows by a test of one input's value. `None` if it is forbidden.
    pub fn split_by(
        &self,
        rows: &[u32],
        input: usize,
        goes_right: impl Fn(f64) -> bool,
    ) -> Option<NaiveSplit> {
        let (right, left): (Vec<u32>, Vec<u32>) =
            rows.iter().partition(|&&row| goes_right(self.values[input][row as usize]));
        if left.len().min(right.len()) < self.min_rows {
            return None;
        }
        let (left_loss, left_value) = self.fit_leaf(&left);
        let (right_loss, right_value) = self.fit_leaf(&right);
        let gain = self.fit_leaf(rows).0 - (left_loss + right_loss);
        let keeps_direction = (right_value - left_value) * self.direction >= 0.0;
        keeps_direction.then_some(NaiveSplit { gain, children: [left, right] })
    }

    /// The best of all thresholds, with missing values on either side, and of all sets of
    /// categories.
    pub fn best_split(&self, rows: &[u32]) -> Option<NaiveSplit> {
        let mut splits = Vec::new();
        for (input, values) in self.values.iter().enumerate() {
            let distinct = distinct(rows.iter().map(|&row| values[row as usize]));
            if self.is_categorical[input] {
                for set in 0..1usize << distinct.len() {
                    let is_in_set = |value| {
                        distinct
                            .iter()
                            .position(|&other| other == value)
                            .is_some_and(|bit| set >> bit & 1 == 1)
                    };
                    splits.extend(self.split_by(rows, input, is_in_set));
                }
                continue;
            }
            for &threshold in &distinct {
                splits.extend(
                    self.split_by(rows, input, |value| value > threshold || value.is_nan()),
                );
                splits.extend(self.split_by(rows, input, |value| value > threshold));
            }
        }
        splits.into_iter().reduce(|best, other| if other.gain > best.gain { other } else { best })
    }
}

/// The distinct values that are not missing, in order.
pub fn distinct(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.filter(|value| !value.is_nan()).collect();
    values.sort_by(f64::total_cmp);
    values.dedup();
    values
}

pub fn assert_close(found: f64, expected: f64, case: &str) {
    let tolerance = 1e-8 * expected.abs().max(1.0);
    assert!((found - expected).abs() <= tolerance, "{case}: {found} is not {expected}");
}
