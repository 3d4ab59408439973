//! What the bins of one input mean. Bin 0 always holds the missing values.

use super::sketch::{CellCounts, QuantileSketch};
use super::{InputReader, cuts};
use crate::data::Weights;
use crate::memory;
use crate::numeric::bucketize::Bucketizer;
use crate::numeric::math::{MISSING_ORDER_KEY, from_order_key, order_key};
use crate::parallel::{self, AllReduce};

/// Sketches take memory, so only this many inputs are sketched at a time.
const SKETCH_BATCH: usize = 256;

#[derive(Clone)]
pub enum BinMapper {
    /// Trees do not split on this input.
    Unused,
    /// Bin `b` holds the values above cut `b - 2`, up to and including cut `b - 1`.
    Cuts(Vec<f64>),
    /// Bin `b` holds value `b - 1` and no other. An input of numbers starts with no values here.
    Exact(Vec<f64>),
    /// This many groups of categories, one in each bin.
    Categories(usize),
}

impl BinMapper {
    /// The mapper of an input of numbers whose bins are yet to be chosen.
    pub const NUMBERS: Self = Self::Exact(Vec::new());

    pub fn n_bins(&self) -> usize {
        match self {
            Self::Unused => 0,
            Self::Cuts(cuts) => cuts.len() + 2,
            Self::Exact(values) => values.len() + 1,
            Self::Categories(count) => *count,
        }
    }

    /// The bin of a number.
    pub fn bin(&self, value: f64) -> usize {
        match self {
            Self::Cuts(bounds) | Self::Exact(bounds) if !value.is_nan() => {
                1 + bounds.partition_point(|&bound| bound < value)
            }
            _ => 0,
        }
    }

    /// The fast way to find the bins of many numbers, if there are cuts.
    pub fn bucketizer(&self) -> Option<Bucketizer> {
        let Self::Cuts(cuts) = self else { return None };
        Some(Bucketizer::new(cuts))
    }

    /// A threshold midway between a node's last bin on the left and its first on the right.
    /// With no bin on the right, the split separates the missing values from all others.
    pub fn threshold(&self, last_left: usize, first_right: Option<usize>) -> f64 {
        match (self, first_right) {
            (Self::Cuts(cuts), Some(first_right)) => cuts[(last_left + first_right - 1) / 2 - 1],
            (Self::Exact(values), Some(first_right)) => {
                cuts::midpoint(values[last_left - 1], values[first_right - 1])
            }
            _ => f64::INFINITY,
        }
    }
}

/// Writes the bin of each value. An input without a bucketizer is categorical, and its values are
/// its bins.
pub fn write_bins(bucketizer: Option<&Bucketizer>, values: &[f64], bins: &mut [u8]) {
    match bucketizer {
        Some(bucketizer) => bucketizer.bins(values, bins),
        None => bins.iter_mut().zip(values).for_each(|(bin, &value)| *bin = value as u8),
    }
}

/// An input whose cuts are still being sought: its position, its sketch and its mapper.
type Sketching<'a> = (usize, (QuantileSketch, &'a mut BinMapper));

/// Gives cuts to each input of numbers that has none, from passes over all of its rows.
pub fn learn_cuts(reader: &InputReader, max_bins: usize, mappers: &mut [BinMapper]) {
    let weights = &reader.sample.weights;
    let mut wanted: Vec<_> = (mappers.iter_mut().enumerate())
        .filter(|(_, mapper)| matches!(mapper, BinMapper::Exact(_)))
        .collect();

    if has_few_rows(weights, max_bins) {
        parallel::map(wanted, |(input, mapper)| {
            *mapper = BinMapper::Cuts(cuts_between_values(&reader.read_all(input)));
        });
        return;
    }

    let counts = RowCounts::new(weights);
    for batch in wanted.chunks_mut(SKETCH_BATCH) {
        let mut unfinished: Vec<Sketching> = (batch.iter_mut())
            .map(|(input, mapper)| (*input, (QuantileSketch::new(), &mut **mapper)))
            .collect();
        while !unfinished.is_empty() {
            reader.in_batches(&mut unfinished, |jobs| sketch_rows(reader, &counts, jobs));
            let sketches = unfinished.iter_mut().map(|(_, (sketch, _))| sketch);
            merge_across_workers(weights.allreduce, sketches.collect());
            parallel::map(&mut unfinished, |(_, (sketch, mapper))| {
                if let Some(ranges) = sketch.finish_pass(max_bins, weights.unit) {
                    **mapper = BinMapper::Cuts(cuts::choose(&ranges, max_bins));
                }
            });
            unfinished.retain(|(_, (_, mapper))| !matches!(mapper, BinMapper::Cuts(_)));
        }
    }
}

/// The cuts that [`learn_cuts`] would find, for an input whose value in each row is at hand.
pub fn cuts_of_values(values: &[f64], weights: &Weights, max_bins: usize) -> Vec<f64> {
    if has_few_rows(weights, max_bins) {
        return cuts_between_values(values);
    }
    let counts = RowCounts::new(weights);
    let mut sketch = QuantileSketch::new();
    loop {
        parallel::check_interrupt();
        counts.add_to(&mut sketch, 0, values);
        merge_across_workers(weights.allreduce, vec![&mut sketch]);
        if let Some(ranges) = sketch.finish_pass(max_bins, weights.unit) {
            return cuts::choose(&ranges, max_bins);
        }
    }
}

/// With so few rows each value gets a bin, and sorting finds them faster than a sketch.
fn has_few_rows(weights: &Weights, max_bins: usize) -> bool {
    weights.n_local_rows() <= max_bins && weights.allreduce.is_single_worker()
}

/// Cuts that give each distinct value a bin.
fn cuts_between_values(values: &[f64]) -> Vec<f64> {
    let mut keys: Vec<u64> = values.iter().copied().map(order_key).collect();
    keys.sort_unstable();
    cuts::between_all(distinct_values(keys).iter().map(|&value| (value, value)))
}

/// The distinct numbers that some sorted order keys stand for, without the missing value.
pub fn distinct_values(sorted_keys: impl IntoIterator<Item = u64>) -> Vec<f64> {
    let present = sorted_keys.into_iter().filter(|&key| key != MISSING_ORDER_KEY);
    let mut values: Vec<f64> = memory::collect(present.map(from_order_key));
    values.dedup();
    values
}

/// Adds this worker's rows to some sketches.
fn sketch_rows(reader: &InputReader, row_counts: &RowCounts, inputs: &mut [Sketching]) {
    let weights = &reader.sample.weights;
    let mut dense = Vec::new();
    for (input, (sketch, _)) in inputs {
        let Some((rows, values)) = reader.nonzeros(*input) else {
            dense.push((*input, sketch));
            continue;
        };
        let counts = rows.iter().map(|&row| weights.fixed_point(row as usize));
        sketch.add(&values, counts.clone());
        if rows.len() < weights.n_local_rows() {
            let count_of_zeros = row_counts.total - counts.sum::<u64>();
            sketch.add(&[0.0], std::iter::once(count_of_zeros));
        }
    }
    reader.for_each_tile(&mut dense, |sketch, first_row, values| {
        row_counts.add_to(sketch, first_row, values)
    })
}

/// The rows' weights in fixed point, which every pass over every input needs.
struct RowCounts {
    /// Empty if each is 1.
    each: Vec<u64>,
    total: u64,
}

impl RowCounts {
    fn new(weights: &Weights) -> Self {
        let rows = 0..weights.n_local_rows();
        if weights.are_ones {
            return Self { each: Vec::new(), total: rows.len() as u64 };
        }
        let each = memory::collect(rows.map(|row| weights.fixed_point(row)));
        Self { total: each.iter().sum(), each }
    }

    /// Adds the values of consecutive rows to a sketch.
    fn add_to(&self, sketch: &mut QuantileSketch, first_row: usize, values: &[f64]) {
        if self.each.is_empty() {
            sketch.add(values, std::iter::repeat(1))
        } else {
            sketch.add(values, self.each[first_row..].iter().copied())
        }
    }
}

/// Gives every worker's sketches the counts of all workers' rows.
fn merge_across_workers(allreduce: AllReduce, sketches: Vec<&mut QuantileSketch>) {
    if allreduce.is_single_worker() {
        return;
    }
    let local: Vec<CellCounts> = sketches.iter().map(|sketch| sketch.counts()).collect();
    let merged = allreduce.reduce(local, |all, more| {
        all.iter_mut().zip(more).for_each(|(counts, other)| counts.merge(other));
    });
    for (sketch, counts) in sketches.into_iter().zip(merged) {
        sketch.set_counts(counts);
    }
}
