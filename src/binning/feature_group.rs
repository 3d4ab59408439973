//! Bins stored row by row for a group of inputs, which is the layout that histograms read fastest.
//!
//! An input's position in its group is its *lane*. Each [`LANES`] lanes form a *block*, whose
//! histograms are interleaved so that one SIMD scan serves them all.

use super::{BinMapper, ByteColumn};
use crate::memory;
use crate::parallel;
use std::cmp::Reverse;

/// The number of inputs in a block. Their sums for one bin fill a cache line.
pub const LANES: usize = 8;
/// The most inputs in a group. A row's bins then fill half a cache line.
pub const MAX_GROUP_INPUTS: usize = 32;
/// Columns are transposed this many rows at a time, so that the rows stay in cache.
const TRANSPOSE_ROWS: usize = 512;

pub struct FeatureGroup {
    /// The input in each lane.
    pub inputs: Vec<usize>,
    /// For each block, the most bins that any of its inputs has.
    pub block_bins: Vec<usize>,
    /// For each row a byte for each lane, padded with zeros to a power of two.
    lines: Vec<CacheLine>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// The number of bytes that a row takes in a group of this many inputs.
fn row_stride(n_inputs: usize) -> usize {
    n_inputs.max(LANES).next_power_of_two()
}

impl FeatureGroup {
    /// Divides inputs into groups of about equal size.
    pub fn build(mut inputs: Vec<usize>, mappers: &[BinMapper], columns: &[Vec<u8>]) -> Vec<Self> {
        // A block is scanned up to its largest bin, so inputs with similar numbers of bins go together.
        inputs.sort_by_key(|&input| {
            let is_categorical = matches!(mappers[input], BinMapper::Categories(_));
            (is_categorical, Reverse(mappers[input].n_bins()))
        });
        let n_bins = inputs.iter().map(|&input| columns[input].len()).sum();
        memory::require(n_bins);
        let n_groups = inputs.len().div_ceil(MAX_GROUP_INPUTS).max(1);
        let width = inputs.len().div_ceil(n_groups).max(1).next_multiple_of(LANES);
        parallel::map(inputs.chunks(width), |inputs| Self::new(inputs, mappers, columns))
    }

    fn new(inputs: &[usize], mappers: &[BinMapper], columns: &[Vec<u8>]) -> Self {
        let n_rows = columns[inputs[0]].len();
        let stride = row_stride(inputs.len());
        let mut lines: Vec<CacheLine> =
            memory::zeroed((n_rows * stride).div_ceil(size_of::<CacheLine>()));
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut lines)[..n_rows * stride];
        parallel::map(bytes.chunks_mut(TRANSPOSE_ROWS * stride).enumerate(), |(chunk, rows)| {
            for (lane, &input) in inputs.iter().enumerate() {
                let bins = &columns[input][chunk * TRANSPOSE_ROWS..];
                rows.chunks_exact_mut(stride).zip(bins).for_each(|(row, &bin)| row[lane] = bin);
            }
        });
        let most_bins = |block: &[usize]| {
            block.iter().map(|&input| mappers[input].n_bins()).fold(0, usize::max)
        };
        let block_bins = inputs.chunks(LANES).map(most_bins).collect();
        Self { inputs: inputs.to_vec(), block_bins, lines }
    }

    /// The bins of one input.
    pub fn lane(&self, lane: usize) -> ByteColumn<'_> {
        let bytes = &bytemuck::cast_slice(&self.lines)[lane..];
        ByteColumn { bytes, stride: row_stride(self.inputs.len()) }
    }

    pub fn block_inputs(&self, block: usize) -> &[usize] {
        self.inputs.chunks(LANES).nth(block).unwrap_or_default()
    }

    /// The rows' bins, with one block in each word.
    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.lines)
    }
}
