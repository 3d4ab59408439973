//! Gives derived features the tables that depend on the rows: a combination's keys, and the means
//! that a number is set against. Neither uses the targets.

use crate::data::{BoundColumn, Derived, Sample, Schema};
use crate::error::Result;
use crate::memory;
use crate::numeric::math::{exponent, power_of_two};
use crate::parallel::{self, check_interrupt};
use std::cmp::Reverse;

/// A combination has at most this many categories, which bounds the size of the model. Rarer ones
/// count as unseen.
const MAX_KEYS: usize = 1 << 17;
/// Values are summed as integers of this many bits, so that the order of the rows cannot matter.
const FIXED_POINT_BITS: i64 = 60;
/// Values are scaled as if one were at least this large, which keeps the scale finite.
const SMALLEST_SCALE: f64 = 1e-250;

/// The schema's own columns with these derived features, whose tables come from the sample.
pub fn schema_with(schema: &Schema, features: &[Derived], sample: &Sample) -> Result<Schema> {
    let mut schema = Schema::new(schema.features.clone());
    if features.is_empty() {
        return Ok(schema);
    }
    let columns = schema.bind(sample.table)?;
    let reader = Reader { schema: &schema, sample, columns };
    let is_parallel = sample.allreduce().is_single_worker();
    let derived = parallel::map_if(is_parallel, features, |feature| {
        let mut feature = feature.clone();
        match &mut feature {
            Derived::Combination { columns, keys } => *keys = reader.keys(columns),
            Derived::Relative { columns, means } => *means = reader.means(*columns),
            _ => {}
        }
        feature
    });
    schema.derived = derived;
    Ok(schema)
}

struct Reader<'a> {
    schema: &'a Schema,
    sample: &'a Sample<'a>,
    columns: Vec<BoundColumn<'a>>,
}

impl Reader<'_> {
    fn read(&self, column: u32) -> Vec<f64> {
        check_interrupt();
        let mut values = memory::zeroed(self.sample.n_local_rows());
        self.columns[column as usize].read(self.sample.table_rows(0..values.len()), &mut values);
        values
    }

    /// The distinct keys of the rows of all workers, or the commonest if they are too many.
    fn keys(&self, columns: &[u32]) -> Vec<u64> {
        let mut keys: Vec<u64> = memory::zeroed(self.sample.n_local_rows());
        for &column in columns {
            let base = self.schema.n_codes(column as usize) as u64;
            let digits = keys.iter_mut().zip(self.read(column));
            digits.for_each(|(key, code)| *key = *key * base + code as u64);
        }
        keys.sort_unstable();
        let runs = keys.chunk_by(|a, b| a == b);
        let counts: Vec<(u64, usize)> = memory::collect(runs.map(|run| (run[0], run.len())));
        let mut counts = self.sample.allreduce().reduce(counts, |all, more| {
            all.extend(more);
            all.sort();
            let total = |run: &[(u64, usize)]| (run[0].0, run.iter().map(|of| of.1).sum());
            *all = memory::collect(all.chunk_by(|a, b| a.0 == b.0).map(total));
        });
        if counts.len() > MAX_KEYS {
            counts.select_nth_unstable_by_key(MAX_KEYS, |&(key, count)| (Reverse(count), key));
            counts.truncate(MAX_KEYS);
            counts.sort_unstable();
        }
        counts.iter().map(|&(key, _)| key).collect()
    }

    /// A number's weighted mean for each code of a category. A code without rows has the mean of all.
    fn means(&self, [number, category]: [u32; 2]) -> Vec<f64> {
        let allreduce = self.sample.allreduce();
        let values = self.read(number);
        let finite = values.iter().filter(|value| value.is_finite());
        let largest = allreduce.max(finite.fold(SMALLEST_SCALE, |most, of| of.abs().max(most)));
        let scale = power_of_two(FIXED_POINT_BITS - exponent(largest));

        let n_codes = self.schema.n_codes(category as usize);
        let mut sums: Vec<i128> = memory::zeroed(n_codes);
        let mut weights: Vec<i128> = memory::zeroed(n_codes);
        for (row, (value, code)) in values.iter().zip(self.read(category)).enumerate() {
            if value.is_finite() {
                let weight = i128::from(self.sample.weights.fixed_point(row));
                sums[code as usize] += i128::from((value * scale) as i64) * weight;
                weights[code as usize] += weight;
            }
        }
        let sums = allreduce.sums(sums);
        let weights = allreduce.sums(weights);
        let mean = |sum: i128, weight: i128| sum as f64 / weight.max(1) as f64 / scale;
        let overall = mean(sums.iter().sum(), weights.iter().sum());
        let of_code = |(&sum, &weight)| if weight > 0 { mean(sum, weight) } else { overall };
        memory::collect(sums.iter().zip(&weights).map(of_code))
    }
}
