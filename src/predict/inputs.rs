//! Reads the values that a model's trees split on from the caller's table.

use crate::data::{BoundColumns, RowSelection, Table};
use crate::error::Result;
use crate::model::{Ensemble, Input};
use std::ops::Range;

/// A model's inputs, with the table's columns that they come from.
pub struct BoundInputs<'a> {
    inputs: &'a [Input],
    columns: BoundColumns<'a>,
    n_rows: usize,
}

impl<'a> BoundInputs<'a> {
    /// Fails if the table does not match the model's schema.
    pub fn new(ensemble: &'a Ensemble, table: &Table<'a>) -> Result<Self> {
        let columns =
            BoundColumns::new(&ensemble.schema, table, RowSelection::Range(0..table.n_rows()))?;
        Ok(Self { inputs: &ensemble.inputs, columns, n_rows: table.n_rows() })
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    /// The number of the caller's columns. One column can give several inputs.
    pub fn n_columns(&self) -> usize {
        self.columns.given.len()
    }

    /// Writes one input's value for each of the rows.
    #[inline]
    pub fn read(&self, input: usize, rows: Range<usize>, values: &mut [f64]) {
        self.inputs[input].read(&self.columns, RowSelection::Range(rows), values);
    }
}
