//! Reads a sample's inputs from the caller's data.
//!
//! Whole passes go tile by tile, a tile being some rows of some columns. A matrix that is stored
//! row by row is then fetched from memory once for many columns.

use crate::data::{BoundColumn, RowSelection, Sample, Schema, Values};
use crate::error::Result;
use crate::memory;
use crate::model::Input;
use crate::parallel::{self, check_interrupt, row_chunks};
use std::collections::HashMap;

/// A tile is long, so that the work on one column finds its lookup tables still in cache.
const TILE_ROWS: usize = 8192;
const TILE_COLUMNS: usize = 16;
/// A tile is filled this many rows at a time, so that the next column finds them still in cache.
const FILL_ROWS: usize = 128;
/// A gap between a tile's columns keeps them in different cache sets.
const COLUMN_GAP: usize = 8;
/// Marks a row of the table that is not in the sample.
const LEFT_OUT: u32 = u32::MAX;

pub struct InputReader<'a> {
    pub sample: &'a Sample<'a>,
    pub schema: &'a Schema,
    pub inputs: Vec<Input>,
    /// For target-encoded inputs, each row's value. A training row cannot take the value in the
    /// input's table, which has seen the row's own target.
    pub training_values: HashMap<usize, Vec<f64>>,
    /// Each row's bin, for those target-encoded inputs whose values were binned at once to save
    /// memory. They are here only until the other inputs have their bins.
    pub training_bins: HashMap<usize, Vec<u8>>,
    columns: Vec<BoundColumn<'a>>,
    /// Each table row's number in the sample. Only a subset of a sparse table needs this.
    sample_rows: Option<Vec<u32>>,
}

impl<'a> InputReader<'a> {
    pub fn new(sample: &'a Sample<'a>, schema: &'a Schema, inputs: &[Input]) -> Result<Self> {
        let columns = schema.bind(sample.table)?;
        let is_sparse = columns.iter().any(|column| matches!(column.values, Values::Sparse { .. }));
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

    /// One of the caller's columns in every row, as numbers or category codes.
    pub fn column(&self, column: usize) -> Vec<f64> {
        let mut values = memory::zeroed(self.sample.n_local_rows());
        self.columns[column].read(self.sample.table_rows(0..values.len()), &mut values);
        values
    }

    /// Whether an input is one of the caller's columns of numbers, and stores every row.
    pub fn is_dense_column(&self, input: usize) -> bool {
        let Input { column, table } = &self.inputs[input];
        table.is_empty() && !matches!(self.columns[*column as usize].values, Values::Sparse { .. })
    }

    /// The rows in which a sparse input is not zero, and its values there. `None` if it is dense.
    pub fn nonzeros(&self, input: usize) -> Option<(Vec<u32>, Vec<f64>)> {
        let Input { column, table } = &self.inputs[input];
        let Values::Sparse { rows, values, fill: 0.0 } = self.columns[*column as usize].values
        else {
            return None;
        };
        check_interrupt();
        // An input of categories looks its values up, so the zeros do not stay zero.
        if !table.is_empty() {
            return None;
        }
        let sample_row = |at| match &self.sample_rows {
            Some(numbers) => numbers[rows.get(at)],
            None => rows.get(at) as u32,
        };
        let entries = (0..rows.len()).map(|at| (sample_row(at), values.get(at)));
        let mut nonzeros = (memory::with_capacity(rows.len()), memory::with_capacity(rows.len()));
        nonzeros.extend(entries.filter(|&(row, value)| row != LEFT_OUT && value != 0.0));
        Some(nonzeros)
    }

    /// Shares jobs out among the threads, in batches that fit a tile.
    pub fn in_batches<T: Send>(&self, jobs: &mut [T], work: impl Fn(&mut [T]) + Sync + Send) {
        let n_batches =
            jobs.len().div_ceil(TILE_COLUMNS).max(1).next_multiple_of(parallel::n_threads());
        parallel::map(jobs.chunks_mut(jobs.len().div_ceil(n_batches).max(1)), work);
    }

    /// Makes one pass over some inputs, each of which has a state of its own. For each tile,
    /// `visit` gets an input's state, the tile's first row, and the input's values there.
    pub fn for_each_tile<T>(
        &self,
        jobs: &mut [(usize, T)],
        mut visit: impl FnMut(&mut T, usize, &[f64]),
    ) {
        let n_rows = if jobs.is_empty() { 0 } else { self.sample.n_local_rows() };
        let stride = TILE_ROWS.min(n_rows) + COLUMN_GAP;
        let mut tile = vec![0.0; stride * jobs.len()];
        for tile_rows in row_chunks(0..n_rows, TILE_ROWS) {
            check_interrupt();
            for rows in row_chunks(tile_rows.clone(), FILL_ROWS) {
                let in_tile = rows.start - tile_rows.start..rows.end - tile_rows.start;
                let next = rows.end..n_rows.min(rows.end + FILL_ROWS);
                // The first and the last input between them touch most of the memory that all do.
                for (input, _) in jobs.first().into_iter().chain(jobs.last()) {
                    let column = &self.columns[self.inputs[*input].column as usize];
                    column.values.prefetch(self.sample.table_rows(next.clone()));
                }
                let in_table = self.sample.table_rows(rows);
                for ((input, _), column) in jobs.iter().zip(tile.chunks_mut(stride)) {
                    let out = &mut column[in_tile.clone()];
                    self.inputs[*input].read(&self.columns, in_table.clone(), out);
                }
            }
            for ((input, state), column) in jobs.iter_mut().zip(tile.chunks(stride)) {
                let values = match self.training_values.get(input) {
                    Some(values) => &values[tile_rows.clone()],
                    None => &column[..tile_rows.len()],
                };
                visit(state, tile_rows.start, values);
            }
        }
    }
}
