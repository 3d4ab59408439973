//! Reads a sample's inputs from the caller's data.

mod tiles;

pub use tiles::TileShape;

use crate::data::{BoundColumn, BoundColumns, RowSelection, Sample, Schema, Values};
use crate::error::Result;
use crate::memory;
use crate::model::Input;
use crate::parallel::check_interrupt;
use std::collections::HashMap;

/// Marks a row of the table that is not in the sample.
const LEFT_OUT: u32 = u32::MAX;

pub struct InputReader<'a> {
    pub sample: &'a Sample<'a>,
    pub schema: &'a Schema,
    pub inputs: Vec<Input>,
    /// For target-encoded inputs, each row's value. A training row cannot take the value in the
    /// input's table, which has seen the row's own target.
    pub training_values: HashMap<usize, Vec<f64>>,
    /// Each row's bin, for the inputs that were binned early: target encodings, to save memory, and
    /// numbers, along with their cuts. They are here only until the others have their bins.
    pub training_bins: HashMap<usize, Vec<u8>>,
    columns: BoundColumns<'a>,
    /// Each table row's number in the sample. Only a subset of a sparse table needs this.
    sample_rows: Option<Vec<u32>>,
}

impl<'a> InputReader<'a> {
    pub fn new(sample: &'a Sample<'a>, schema: &'a Schema, inputs: &[Input]) -> Result<Self> {
        let rows = sample.table_rows(0..sample.n_local_rows());
        let columns = BoundColumns::new(schema, sample.table, rows)?;
        let is_sparse =
            columns.given.iter().any(|column| matches!(column.values, Values::Sparse { .. }));
        let sample_rows = sample.rows.as_ref().filter(|_| is_sparse).map(|rows| {
            let mut numbers = memory::filled(LEFT_OUT, sample.table.n_rows());
            rows.iter().zip(0..).for_each(|(&row, number)| numbers[row as usize] = number);
            numbers
        });
        memory::require(inputs.iter().map(Input::n_bytes).sum());
        let inputs = inputs.to_vec();
        let training_values = HashMap::new();
        let training_bins = HashMap::new();
        Ok(Self { sample, schema, inputs, training_values, training_bins, columns, sample_rows })
    }

    /// Reads an input at these rows of the sample.
    pub fn read(&self, input: usize, rows: &[u32], out: &mut [f64]) {
        if let Some(values) = self.training_values.get(&input) {
            out.iter_mut().zip(rows).for_each(|(out, &row)| *out = values[row as usize]);
            return;
        }
        let table_rows: Option<Vec<u32>> = (self.sample.rows.as_ref())
            .map(|all| rows.iter().map(|&row| all[row as usize]).collect());
        let selection = RowSelection::Listed(table_rows.as_deref().unwrap_or(rows));
        self.inputs[input].read(&self.columns, selection, out);
    }

    /// An input's value in every row.
    pub fn read_all(&self, input: usize) -> Vec<f64> {
        if let Some(values) = self.training_values.get(&input) {
            return memory::copy(values);
        }
        let mut values = memory::zeroed(self.sample.n_local_rows());
        let rows = self.sample.table_rows(0..values.len());
        self.inputs[input].read(&self.columns, rows, &mut values);
        values
    }

    /// A column in every row, as numbers or category codes.
    pub fn column(&self, column: usize) -> Vec<f64> {
        let mut values = memory::zeroed(self.sample.n_local_rows());
        self.columns.read(column, self.sample.table_rows(0..values.len()), &mut values);
        values
    }

    /// The caller's column that an input is, unless its values are looked up or derived.
    fn given_column(&self, input: usize) -> Option<&BoundColumn<'a>> {
        let Input { column, table } = &self.inputs[input];
        self.columns.given.get(*column as usize).filter(|_| table.is_empty())
    }

    /// Whether an input is one of the caller's columns of numbers, and stores every row.
    pub fn is_dense_column(&self, input: usize) -> bool {
        self.given_column(input).is_some_and(|column| matches!(column.values, Values::Dense(_)))
    }

    /// Whether an input stores only some rows, and is zero in all others.
    pub fn is_sparse(&self, input: usize) -> bool {
        let is_sparse = |values| matches!(values, Values::Sparse { fill: 0.0, .. });
        self.given_column(input).is_some_and(|column| is_sparse(column.values))
    }

    /// The rows in which a sparse input is not zero, and its values there. `None` if it is dense.
    pub fn nonzeros(&self, input: usize) -> Option<(Vec<u32>, Vec<f64>)> {
        let Values::Sparse { rows, values, fill: 0.0 } = self.given_column(input)?.values else {
            return None;
        };
        check_interrupt();
        let sample_row = |at| match &self.sample_rows {
            Some(numbers) => numbers[rows.get(at)],
            None => rows.get(at) as u32,
        };
        let entries = (0..rows.len()).map(|at| (sample_row(at), values.get(at)));
        let mut nonzeros = (memory::with_capacity(rows.len()), memory::with_capacity(rows.len()));
        nonzeros.extend(entries.filter(|&(row, value)| row != LEFT_OUT && value != 0.0));
        Some(nonzeros)
    }
}
