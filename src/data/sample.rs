//! Rows with their targets and weights: as the caller gives them, and as training uses them.

use super::{Label, Rows, Table};
use crate::error::{Result, ensure};
use crate::math::{at_least, exponent, power_of_two, round};
use crate::sum::Sum;
use crate::threads;
use std::borrow::Cow;
use std::ops::Range;

/// Squares of targets, times weights and rows, must stay finite.
const MAX_MAGNITUDE: f64 = 1e100;

/// Rows to train or validate on.
#[derive(Clone)]
pub struct Dataset<'a> {
    /// The features.
    pub table: Table<'a>,
    /// One target for each row; for a classifier, the position of its class in `classes`.
    /// Several outputs lie one after another.
    pub targets: &'a [f64],
    /// The class labels of a classifier.
    pub classes: Vec<Label>,
    /// How many times each row counts.
    pub weights: Option<&'a [f64]>,
    /// Added to each row's raw score. Several outputs lie one after another.
    pub offset: Option<&'a [f64]>,
    /// The query that each row belongs to, for a ranker.
    pub queries: Option<&'a [i64]>,
}

impl<'a> Dataset<'a> {
    /// Rows of equal weight.
    pub fn new(table: Table<'a>, targets: &'a [f64]) -> Self {
        Self { table, targets, classes: Vec::new(), weights: None, offset: None, queries: None }
    }

    /// Checks the rows and leaves out those of no weight. Errors add `suffix` to argument names.
    pub(crate) fn sample(&self, suffix: &str) -> Result<Sample<'_>> {
        let n_rows = self.table.n_rows();
        let lengths = [
            ("y", Some(self.targets.len()), true),
            ("offset", self.offset.map(<[_]>::len), true),
            ("sample_weight", self.weights.map(<[_]>::len), false),
            ("qid", self.queries.map(<[_]>::len), false),
        ];
        for (name, length, per_output) in lengths {
            let length = length.unwrap_or(n_rows);
            let fits =
                length == n_rows || (per_output && length > 0 && length.is_multiple_of(n_rows));
            ensure!(fits, "{name}{suffix} has {length} values, but X{suffix} has {n_rows} rows");
        }
        for (name, values) in
            [("y", Some(self.targets)), ("offset", self.offset), ("sample_weight", self.weights)]
        {
            ensure!(
                values.is_none_or(|values| values.iter().all(|value| value.is_finite())),
                "{name}{suffix} contains NaN or infinity"
            );
        }
        let weights = self.weights.unwrap_or(&[1.0]);
        ensure!(
            weights.iter().all(|&weight| weight >= 0.0),
            "sample_weight{suffix} contains a negative weight"
        );
        ensure!(
            weights.iter().any(|&weight| weight > 0.0),
            "sample_weight{suffix} must contain at least one non-zero weight"
        );

        let mut sample = Sample {
            table: &self.table,
            rows: None,
            targets: self.targets.into(),
            weights: Weights {
                values: self.weights.map(Cow::from),
                repeats: false,
                total: 0.0,
                n_rows,
            },
            offset: self.offset.map(Cow::from),
            queries: self.queries.map(Cow::from),
        };
        if weights.contains(&0.0) {
            sample = sample.subset(|row| weights[row] > 0.0);
        }
        sample.weights =
            Weights::new(sample.weights.values.take().map(at_working_scale), sample.len());
        for (name, values) in [("y", Some(&sample.targets)), ("offset", sample.offset.as_ref())] {
            let bounded =
                values.is_none_or(|values| values.iter().all(|value| value.abs() <= MAX_MAGNITUDE));
            ensure!(
                bounded,
                "{name}{suffix} contains a value beyond the limit of ±{MAX_MAGNITUDE:e}"
            );
        }
        Ok(sample)
    }
}

/// Scales small weights up to a mean of 1, so that `1/n` learns like 1, and absurd ones down.
fn at_working_scale(weights: Cow<[f64]>) -> Cow<[f64]> {
    let largest = weights.iter().copied().fold(0.0, f64::max);
    // Dividing by the largest first makes equal weights exactly 1.
    let relative: Vec<f64> = weights.iter().map(|weight| weight / largest).collect();
    let for_mean_one = relative.len() as f64 / Sum::of(&relative).value();
    let wanted = largest.max(for_mean_one).min(MAX_MAGNITUDE.sqrt());
    if wanted == largest {
        weights
    } else {
        relative.iter().map(|weight| weight * wanted).collect()
    }
}

/// The positive weights of a sample's rows.
pub struct Weights<'a> {
    /// `None` if every weight is 1.
    pub values: Option<Cow<'a, [f64]>>,
    /// Whether they are small whole numbers. Sums then treat each exactly as repeats of its row.
    pub repeats: bool,
    pub total: f64,
    n_rows: usize,
}

impl<'a> Weights<'a> {
    pub fn new(values: Option<Cow<'a, [f64]>>, n_rows: usize) -> Self {
        let values = values.filter(|values| values.iter().any(|&weight| weight != 1.0));
        let total = values.as_ref().map_or(n_rows as f64, |values| Sum::of(values).value());
        let whole = values
            .as_ref()
            .is_none_or(|values| values.iter().all(|&weight| round(weight) == weight));
        Self { values, repeats: whole && total <= 64.0 * n_rows as f64, total, n_rows }
    }

    pub fn len(&self) -> usize {
        self.n_rows
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> f64 {
        self.values.as_ref().map_or(1.0, |values| values[row])
    }

    /// How many rows these weights of `n_rows` rows stand for: with repeats, each repeat is one.
    pub fn units(&self, n_rows: usize) -> f64 {
        if self.repeats { self.total } else { n_rows as f64 }
    }

    /// The weighted mean, with the same bits in any order and for weights as for repeats.
    pub fn mean(&self, values: &[f64]) -> f64 {
        let factors =
            |row: usize| if self.repeats { (1.0, self.get(row)) } else { (self.get(row), 1.0) };
        let terms =
            values.iter().enumerate().map(|(row, value)| (value * factors(row).0, factors(row).1));
        let largest =
            terms.clone().fold(1e-280, |largest, (term, _)| at_least(term.abs(), largest));
        let scale = power_of_two(61 - exponent(largest));
        let sum: i128 = terms
            .map(|(term, repeats)| i128::from((term * scale) as i64) * i128::from(repeats as i64))
            .sum();
        sum as f64 / self.total / scale
    }

    /// Multiplies each term by the weight of its row. The terms start at `first_row`.
    pub fn apply(&self, first_row: usize, terms: &mut [f64]) {
        if let Some(values) = &self.values {
            terms.iter_mut().zip(&values[first_row..]).for_each(|(term, weight)| *term *= weight);
        }
    }
}

/// Some rows of a [`Dataset`], all of positive weight, numbered from 0.
pub struct Sample<'a> {
    pub table: &'a Table<'a>,
    /// Each row's number in the table, ascending. `None` if no row is left out.
    pub rows: Option<Vec<u32>>,
    pub targets: Cow<'a, [f64]>,
    pub weights: Weights<'a>,
    pub offset: Option<Cow<'a, [f64]>>,
    pub queries: Option<Cow<'a, [i64]>>,
}

impl<'a> Sample<'a> {
    pub fn len(&self) -> usize {
        self.rows.as_ref().map_or(self.table.n_rows(), Vec::len)
    }

    pub fn n_targets(&self) -> usize {
        self.targets.len() / self.len()
    }

    /// The targets that an output learns. One column of targets serves all outputs.
    pub fn target(&self, output: usize) -> &[f64] {
        &self.targets[output % self.n_targets() * self.len()..][..self.len()]
    }

    /// The weighted mean of terms that `fill` writes for runs of rows.
    pub fn average(&self, fill: impl Fn(Range<usize>, &mut [f64]) + Sync + Send) -> f64 {
        let (n_rows, share) = (self.len(), threads::share(self.len()));
        let sums = threads::map((0..n_rows).step_by(share), |first| {
            let (end, mut terms) = (n_rows.min(first + share), [0.0; 512]);
            let sum_run = |start: usize| {
                let terms = &mut terms[..512.min(end - start)];
                fill(start..start + terms.len(), terms);
                self.weights.apply(start, terms);
                Sum::of(terms)
            };
            (first..end).step_by(512).map(sum_run).sum::<Sum>()
        });
        sums.into_iter().sum::<Sum>().value() / self.weights.total
    }

    /// Each class's share of the weight, kept above zero.
    pub fn class_shares(&self, n_classes: usize) -> Vec<f64> {
        let mut weights = vec![Vec::new(); n_classes];
        self.targets
            .iter()
            .enumerate()
            .for_each(|(row, &class)| weights[class as usize].push(self.weights.get(row)));
        weights
            .iter()
            .map(|weights| (Sum::of(weights).value() / self.weights.total).max(1e-15))
            .collect()
    }

    pub fn table_rows(&self, range: Range<usize>) -> Rows<'_> {
        self.rows.as_ref().map_or(Rows::Range(range.clone()), |rows| Rows::Listed(&rows[range]))
    }

    pub fn subset(&self, keep: impl Fn(usize) -> bool) -> Sample<'a> {
        fn pick<T: Copy>(values: &[T], n_rows: usize, kept: &[usize]) -> Cow<'static, [T]> {
            values.chunks(n_rows).flat_map(|column| kept.iter().map(|&row| column[row])).collect()
        }
        let n_rows = self.len();
        let kept: Vec<usize> = (0..n_rows).filter(|&row| keep(row)).collect();
        Sample {
            table: self.table,
            rows: Some(
                kept.iter()
                    .map(|&row| self.rows.as_ref().map_or(row as u32, |rows| rows[row]))
                    .collect(),
            ),
            targets: pick(&self.targets, n_rows, &kept),
            weights: Weights::new(
                self.weights.values.as_ref().map(|values| pick(values, n_rows, &kept)),
                kept.len(),
            ),
            offset: self.offset.as_ref().map(|values| pick(values, n_rows, &kept)),
            queries: self.queries.as_ref().map(|values| pick(values, n_rows, &kept)),
        }
    }
}
