//! Reads a sample's inputs in tiles, so that a matrix stored by row is fetched once for many columns.

use crate::data::{BoundColumn, RowSelection, Sample, Schema, Values};
use crate::error::Result;
use crate::model::Input;
use crate::parallel::{self, Interrupt};
use std::collections::HashMap;

/// A tile is long, so that the work on one column finds its tables still in cache.
const TILE_ROWS: usize = 8192;
/// It is filled in short runs, so that neighbouring columns find their rows still in cache.
const RUN_ROWS: usize = 128;
const TILE_COLUMNS: usize = 16;
const LEFT_OUT: u32 = u32::MAX;

pub struct InputReader<'a> {
    pub sample: &'a Sample<'a>,
    pub inputs: Vec<Input>,
    /// For some inputs, the values that the rows take in place of those in the input's table.
    pub stand_ins: HashMap<usize, Vec<f64>>,
    pub interrupt: &'a Interrupt<'a>,
    sources: Vec<BoundColumn<'a>>,
    /// Each table row's number in the sample, which only sparse columns need.
    numbers: Option<Vec<u32>>,
}

impl<'a> InputReader<'a> {
    pub fn new(
        sample: &'a Sample<'a>,
        schema: &'a Schema,
        inputs: &[Input],
        interrupt: &'a Interrupt<'a>,
    ) -> Result<Self> {
        let sources = schema.bind(sample.table)?;
        let is_sparse = sources.iter().any(|source| matches!(source.values, Values::Sparse { .. }));
        let numbers = sample.rows.as_ref().filter(|_| is_sparse).map(|rows| {
            let mut numbers = vec![LEFT_OUT; sample.table.n_rows()];
            rows.iter().zip(0..).for_each(|(&row, number)| numbers[row as usize] = number);
            numbers
        });
        Ok(Self {
            sample,
            inputs: inputs.to_vec(),
            stand_ins: HashMap::new(),
            interrupt,
            sources,
            numbers,
        })
    }

    /// Reads an input at these rows of the sample.
    pub fn read(&self, input: usize, rows: &[u32], out: &mut [f64]) {
        if let Some(values) = self.stand_ins.get(&input) {
            return out.iter_mut().zip(rows).for_each(|(out, &row)| *out = values[row as usize]);
        }
        let in_table: Option<Vec<u32>> = self
            .sample
            .rows
            .as_ref()
            .map(|all| rows.iter().map(|&row| all[row as usize]).collect());
        self.inputs[input].read(
            &self.sources,
            RowSelection::Listed(in_table.as_deref().unwrap_or(rows)),
            out,
        );
    }

    /// A whole column, as numbers or category codes.
    pub fn column(&self, column: usize) -> Vec<f64> {
        let mut values = vec![0.0; self.sample.n_local_rows()];
        self.sources[column].read(self.sample.table_rows(0..values.len()), &mut values);
        values
    }

    /// The rows and values that a sparse input stores; all its other rows hold 0. `None` if it is dense.
    pub fn stored(&self, input: usize) -> Option<(Vec<u32>, Vec<f64>)> {
        let Input { column, table } = &self.inputs[input];
        let (Values::Sparse { rows, values }, []) =
            (self.sources[*column as usize].values, &table[..])
        else {
            return None;
        };
        let number =
            |at| self.numbers.as_ref().map_or(rows.get(at) as u32, |numbers| numbers[rows.get(at)]);
        Some(
            (0..rows.len())
                .map(|at| (number(at), values.get(at)))
                .filter(|&(row, value)| row != LEFT_OUT && value != 0.0)
                .unzip(),
        )
    }

    /// Shares jobs out among the threads in groups that fit a tile.
    pub fn in_groups<T: Send, R: Send>(
        &self,
        jobs: &mut [T],
        work: impl Fn(&mut [T]) -> Result<R> + Sync + Send,
    ) -> Result<Vec<R>> {
        let n_groups =
            jobs.len().div_ceil(TILE_COLUMNS).max(1).next_multiple_of(parallel::n_threads());
        parallel::try_map(jobs.chunks_mut(jobs.len().div_ceil(n_groups).max(1)), work)
    }

    /// Visits each job with successive runs of its input's values, and the first row of each run.
    pub fn for_each_tile<T>(
        &self,
        jobs: &mut [(usize, T)],
        mut visit: impl FnMut(&mut T, usize, &[f64]),
    ) -> Result<()> {
        self.interrupt.check()?;
        let n_rows = if jobs.is_empty() { 0 } else { self.sample.n_local_rows() };
        // The odd stride keeps the columns in different cache sets.
        let stride = TILE_ROWS.min(n_rows) + 8;
        let mut tile = vec![0.0; stride * jobs.len()];
        for start in (0..n_rows).step_by(TILE_ROWS) {
            self.interrupt.check()?;
            let length = TILE_ROWS.min(n_rows - start);
            for run in (0..length).step_by(RUN_ROWS).map(|at| at..length.min(at + RUN_ROWS)) {
                let rows = self.sample.table_rows(start + run.start..start + run.end);
                for ((input, _), values) in jobs.iter().zip(tile.chunks_mut(stride)) {
                    self.inputs[*input].read(&self.sources, rows.clone(), &mut values[run.clone()]);
                }
            }
            for ((input, job), values) in jobs.iter_mut().zip(tile.chunks(stride)) {
                visit(
                    job,
                    start,
                    &self.stand_ins.get(input).map_or(values, |values| &values[start..])[..length],
                );
            }
        }
        Ok(())
    }
}
