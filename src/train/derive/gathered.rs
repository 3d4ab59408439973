//! The rows of a search, as every worker sees them.
//!
//! Each column is gathered from all workers, in the order of the rows' ranks. Plain sums over them
//! are then the same on every worker, and on a single machine.

use crate::binning::Residuals;
use crate::data::{BoundColumn, Kind, Sample, Schema};
use crate::error::Result;
use crate::memory;
use crate::tree::Constraints;

/// Reading a column is an all-reduce, so every worker must read the same ones in the same order.
pub struct GatheredRows<'a> {
    pub schema: &'a Schema,
    sample: &'a Sample<'a>,
    columns: Vec<BoundColumn<'a>>,
    pub constraints: &'a Constraints,
    /// Each row's weight, as a multiple of the mean.
    pub weights: Vec<f64>,
}

/// One of the caller's columns, with its share of a quick booster's gain.
#[derive(Clone, Copy)]
pub struct RankedColumn {
    pub column: u32,
    pub gain: f64,
}

impl<'a> GatheredRows<'a> {
    pub fn new(
        sample: &'a Sample<'a>,
        schema: &'a Schema,
        constraints: &'a Constraints,
    ) -> Result<Self> {
        let columns = schema.bind(sample.table)?;
        let mut rows = Self { schema, sample, columns, constraints, weights: Vec::new() };
        let mean = sample.weights.total / sample.n_global_rows() as f64;
        rows.weights = rows.gather(|row| sample.weights.get(row) / mean);
        Ok(rows)
    }

    pub fn n_rows(&self) -> usize {
        self.weights.len()
    }

    pub fn kind(&self, column: u32) -> &'a Kind {
        &self.schema.features[column as usize].kind
    }

    /// The columns of some kinds that features may be derived from. A column with a monotone
    /// constraint is not among them, because a derived feature would be a way around it.
    pub fn free_columns(&self, is_wanted: impl Fn(&Kind) -> bool) -> impl Iterator<Item = u32> {
        let is_free =
            |column: u32| self.constraints.monotone.get(column as usize).is_none_or(|&to| to == 0);
        let columns = 0..self.schema.features.len() as u32;
        columns.filter(move |&column| is_free(column) && is_wanted(self.kind(column)))
    }

    /// All those columns, from the highest gain to the lowest.
    pub fn by_gain(&self, gains: &[f64]) -> Vec<RankedColumn> {
        let ranked = |column: u32| RankedColumn { column, gain: gains[column as usize] };
        let mut columns: Vec<_> = self.free_columns(|_| true).map(ranked).collect();
        columns.sort_by(|a, b| b.gain.total_cmp(&a.gain));
        columns
    }

    /// A column's numbers or category codes.
    pub fn column(&self, column: u32) -> Vec<f64> {
        let mut local = memory::zeroed(self.sample.n_local_rows());
        self.columns[column as usize].read(self.sample.table_rows(0..local.len()), &mut local);
        self.gather(|row| local[row])
    }

    /// Each output's derivatives, times the rows' weights. The largest of either kind is about 1, so
    /// that their squares are finite.
    pub fn residuals(&self, outputs: &[Residuals]) -> Vec<Residuals> {
        let weighted = |local: &[f64]| {
            let values = self.gather(|row| local[row]);
            let largest = values.iter().fold(f64::MIN_POSITIVE, |most, of| of.abs().max(most));
            let rows = values.iter().zip(&self.weights);
            memory::collect(rows.map(|(value, weight)| value / largest * weight))
        };
        let of_output = |Residuals { gradients, hessians }: &Residuals| Residuals {
            gradients: weighted(gradients),
            hessians: weighted(hessians),
        };
        outputs.iter().map(of_output).collect()
    }

    fn gather(&self, value_of: impl Fn(usize) -> f64) -> Vec<f64> {
        let sample = self.sample;
        let places = (0..sample.n_local_rows()).map(|row| (sample.ranks.rank(row), value_of(row)));
        sample.allreduce().gather(sample.n_global_rows(), places)
    }
}
