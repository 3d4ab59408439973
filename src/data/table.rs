//! Rows of features, borrowed from a matrix, a sparse matrix or separate columns.

use super::{Indices, Label, Number, Strided, Values};
use crate::error::{Result, ensure};
use std::collections::HashSet;

/// Row numbers are stored in 32 bits.
const MAX_ROWS: usize = i32::MAX as usize;
const MAX_COLUMNS: usize = 1 << 24;

/// What the numbers in a column stand for.
#[derive(Clone)]
pub enum Meaning {
    /// Themselves. NaN is missing.
    Number,
    /// Seconds since 1970-01-01 UTC.
    Instant,
    /// Seconds.
    Duration,
    /// Positions in this list of distinct cells. Any other number is missing. The cells are
    /// categories, unless training finds that they stand for numbers or times.
    Text(Vec<Label>),
    /// Positions in this list of categories. Any other number is missing.
    Categories(Vec<Label>),
    /// The same, for categories that are listed from the lowest to the highest.
    OrderedCategories(Vec<Label>),
    /// Whatever the model's column held, as numbers: times as seconds, and text as
    /// [`Schema::encode`](super::Schema::encode) gives it.
    Encoded,
}

impl Meaning {
    /// The list that the column's numbers are positions in, if there is one.
    pub(super) fn labels(&self) -> Option<&[Label]> {
        match self {
            Self::Text(labels) | Self::Categories(labels) | Self::OrderedCategories(labels) => {
                Some(labels)
            }
            _ => None,
        }
    }
}

/// One column of a data frame.
#[derive(Clone)]
pub struct Column<'a> {
    /// One value for each row.
    pub values: Strided<'a>,
    /// What the values stand for.
    pub meaning: Meaning,
}

#[derive(Clone)]
enum Layout<'a> {
    Matrix { first_column: Strided<'a>, column_stride: isize },
    Sparse { starts: Indices<'a>, rows: Indices<'a>, values: Strided<'a> },
    Columns(Vec<(Values<'a>, Meaning)>),
}

/// A borrowed table of features.
#[derive(Clone)]
pub struct Table<'a> {
    n_rows: usize,
    n_columns: usize,
    layout: Layout<'a>,
    names: Option<Vec<String>>,
}

impl<'a> Table<'a> {
    /// A matrix stored row after row.
    pub fn from_rows<T: Number>(values: &'a [T], n_columns: usize) -> Result<Self> {
        ensure!(
            n_columns > 0 && values.len().is_multiple_of(n_columns),
            "X has {} values, which is not a whole number of rows of {n_columns}",
            values.len()
        );
        let items = Strided::from(values);
        let row_stride = items.stride * n_columns as isize;
        let first_column = Strided { stride: row_stride, len: values.len() / n_columns, ..items };
        Self::from_matrix(first_column, items.stride, n_columns)
    }

    /// A matrix of any layout: its first column, and the bytes from one column to the next.
    pub fn from_matrix(
        first_column: Strided<'a>,
        column_stride: isize,
        n_columns: usize,
    ) -> Result<Self> {
        Self::new(first_column.len, n_columns, Layout::Matrix { first_column, column_stride })
    }

    /// A matrix in compressed sparse column form, with ascending rows in each column.
    pub fn from_sparse(
        n_rows: usize,
        starts: Indices<'a>,
        rows: Indices<'a>,
        values: Strided<'a>,
    ) -> Result<Self> {
        let n_columns = starts.len().saturating_sub(1);
        for column in 0..n_columns {
            let start = starts.get(column);
            let end = starts.get(column + 1);
            let is_in_bounds = start <= end && end <= rows.len().min(values.len);
            ensure!(
                is_in_bounds && are_ascending_rows(rows.slice(start..end), n_rows),
                "X is a sparse matrix with unsorted or out-of-range indices in column {column}"
            );
        }
        Self::new(n_rows, n_columns, Layout::Sparse { starts, rows, values })
    }

    /// Separate columns, each of its own type.
    pub fn from_columns(columns: Vec<Column<'a>>) -> Result<Self> {
        let n_rows = columns.first().map_or(0, |column| column.values.len);
        let dense = |Column { values, meaning }| (Values::Dense(values), meaning);
        Self::from_dense_or_sparse_columns(n_rows, columns.into_iter().map(dense).collect())
    }

    /// Separate columns, of which any may be sparse.
    pub(crate) fn from_dense_or_sparse_columns(
        n_rows: usize,
        columns: Vec<(Values<'a>, Meaning)>,
    ) -> Result<Self> {
        for (index, (values, _)) in columns.iter().enumerate() {
            match *values {
                Values::Dense(values) => {
                    ensure!(values.len == n_rows, "the columns of X differ in length");
                }
                Values::Sparse { rows, values, .. } => ensure!(
                    rows.len() == values.len && are_ascending_rows(rows, n_rows),
                    "the sparse column {index} of X has unsorted or out-of-range indices"
                ),
            }
        }
        Self::new(n_rows, columns.len(), Layout::Columns(columns))
    }

    fn new(n_rows: usize, n_columns: usize, layout: Layout<'a>) -> Result<Self> {
        ensure!(n_rows <= MAX_ROWS, "X has {n_rows} rows; the limit is {MAX_ROWS}");
        ensure!(n_columns <= MAX_COLUMNS, "X has {n_columns} features; the limit is {MAX_COLUMNS}");
        // The wording is scikit-learn's, whose estimator checks look for it.
        ensure!(
            n_columns > 0,
            "X has 0 feature(s) (shape=({n_rows}, 0)) while a minimum of 1 is required."
        );
        Ok(Self { n_rows, n_columns, layout, names: None })
    }

    /// Names the columns, so that a model matches them by name and not by position.
    pub fn with_names(self, names: Vec<String>) -> Result<Self> {
        ensure!(
            names.len() == self.n_columns,
            "X has {} columns but {} names",
            self.n_columns,
            names.len()
        );
        let mut seen = HashSet::new();
        let repeated: Vec<&String> = names.iter().filter(|&name| !seen.insert(name)).collect();
        ensure!(repeated.is_empty(), "X has duplicate column names: {repeated:?}");
        Ok(Self { names: Some(names), ..self })
    }

    /// The number of rows.
    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    /// The number of columns.
    pub fn n_columns(&self) -> usize {
        self.n_columns
    }

    /// The number of values that are stored, which for a sparse matrix leaves out the zeros.
    pub(crate) fn n_values(&self) -> usize {
        match &self.layout {
            Layout::Sparse { values, .. } => values.len,
            Layout::Matrix { .. } => self.n_rows.saturating_mul(self.n_columns),
            Layout::Columns(columns) => {
                let n_stored = |(values, _): &(Values, Meaning)| match values {
                    Values::Sparse { values, fill: 0.0, .. } => values.len,
                    _ => self.n_rows,
                };
                columns.iter().map(n_stored).sum()
            }
        }
    }

    /// The rows, if this is a matrix without names.
    pub(crate) fn plain_rows(&self) -> Option<impl Iterator<Item = Values<'a>>> {
        let Layout::Matrix { first_column, column_stride } = self.layout else { return None };
        if self.names.is_some() {
            return None;
        }
        let n_columns = self.n_columns;
        Some((0..self.n_rows as isize).map(move |row| {
            Values::Dense(Strided {
                stride: column_stride,
                ..first_column.shifted(first_column.stride * row, n_columns)
            })
        }))
    }

    pub(super) fn is_sparse_matrix(&self) -> bool {
        matches!(self.layout, Layout::Sparse { .. })
    }

    pub(crate) fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    pub(super) fn column(&self, index: usize) -> (Values<'a>, &Meaning) {
        match &self.layout {
            Layout::Matrix { first_column, column_stride } => (
                Values::Dense(first_column.shifted(column_stride * index as isize, self.n_rows)),
                &Meaning::Number,
            ),
            Layout::Sparse { starts, rows, values } => {
                let range = starts.get(index)..starts.get(index + 1);
                let values = values.shifted(values.stride * range.start as isize, range.len());
                (Values::Sparse { rows: rows.slice(range), values, fill: 0.0 }, &Meaning::Number)
            }
            Layout::Columns(columns) => (columns[index].0, &columns[index].1),
        }
    }
}

/// Whether these are rows of a table of `n_rows`, each after the one before.
fn are_ascending_rows(rows: Indices, n_rows: usize) -> bool {
    let is_valid = |at| rows.get(at) < n_rows && (at == 0 || rows.get(at - 1) < rows.get(at));
    (0..rows.len()).all(is_valid)
}
