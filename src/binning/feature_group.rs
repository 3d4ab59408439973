//! Bins stored row by row for a group of inputs, which is the layout that histograms read fastest.
//!
//! An input's position in its group is its *lane*. Each [`LANES`] lanes form a *block*, whose
//! histograms are interleaved so that one SIMD scan serves them all.

use super::{BinMapper, ByteColumn};
use crate::memory;
use crate::parallel;
use std::cmp::Reverse;
use std::sync::Arc;

/// The number of inputs in a block. Their sums for one bin fill a cache line.
pub const LANES: usize = 8;
/// The most inputs in a group. A row's bins then fill half a cache line.
pub const MAX_GROUP_INPUTS: usize = 32;
/// Columns are transposed this many rows at a time, so that the rows stay in cache.
const TRANSPOSE_ROWS: usize = 512;

#[derive(Clone)]
pub struct FeatureGroup {
    /// The input in each lane.
    pub inputs: Vec<usize>,
    /// For each block, the most bins that any of its inputs has.
    pub block_bins: Vec<usize>,
    /// For each row a byte for each input of the whole group, padded with zeros to a power of two.
    lines: Arc<Vec<CacheLine>>,
    /// The bytes from one row to the next.
    pub row_stride: usize,
    /// If these are only some of the whole group's inputs, where each one's byte lies in a row.
    pub offsets: Option<[u8; MAX_GROUP_INPUTS]>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// For each block of these inputs, the most bins that any of them has.
fn block_bins(inputs: &[usize], mappers: &[BinMapper]) -> Vec<usize> {
    let most_bins =
        |block: &[usize]| block.iter().map(|&input| mappers[input].n_bins()).fold(0, usize::max);
    inputs.chunks(LANES).map(most_bins).collect()
}

impl FeatureGroup {
    /// The number of bytes that a row of this many inputs takes.
    pub fn row_stride_for(n_inputs: usize) -> usize {
        n_inputs.max(LANES).next_power_of_two()
    }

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
        let stride = Self::row_stride_for(inputs.len());
        // With a spare line, a whole vector can be read from the start of any row.
        let mut lines: Vec<CacheLine> =
            memory::zeroed((n_rows * stride).div_ceil(size_of::<CacheLine>()) + 1);
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut lines)[..n_rows * stride];
        parallel::map(bytes.chunks_mut(TRANSPOSE_ROWS * stride).enumerate(), |(chunk, rows)| {
            for (lane, &input) in inputs.iter().enumerate() {
                let bins = &columns[input][chunk * TRANSPOSE_ROWS..];
                rows.chunks_exact_mut(stride).zip(bins).for_each(|(row, &bin)| row[lane] = bin);
            }
        });
        Self {
            inputs: inputs.to_vec(),
            block_bins: block_bins(inputs, mappers),
            lines: Arc::new(lines),
            row_stride: stride,
            offsets: None,
        }
    }

    /// A view of some of the inputs, whose histograms have no lanes for the others. It copies no
    /// bins. `None` if no input is kept.
    pub fn subset(&self, mappers: &[BinMapper], keeps: impl Fn(usize) -> bool) -> Option<Self> {
        let mut inputs = Vec::new();
        let mut offsets = [0; MAX_GROUP_INPUTS];
        for (lane, &input) in self.inputs.iter().enumerate().filter(|&(_, &input)| keeps(input)) {
            offsets[inputs.len()] = self.offset(lane) as u8;
            inputs.push(input);
        }
        if inputs.len() == self.inputs.len() {
            return Some(self.clone());
        }
        (!inputs.is_empty()).then(|| Self {
            block_bins: block_bins(&inputs, mappers),
            inputs,
            lines: self.lines.clone(),
            row_stride: self.row_stride,
            offsets: Some(offsets),
        })
    }

    fn offset(&self, lane: usize) -> usize {
        self.offsets.as_ref().map_or(lane, |offsets| offsets[lane].into())
    }

    /// The bins of one input.
    pub fn lane(&self, lane: usize) -> ByteColumn<'_> {
        let bytes = &bytemuck::cast_slice(&self.lines)[self.offset(lane)..];
        ByteColumn { bytes, stride: self.row_stride }
    }

    pub fn block_inputs(&self, block: usize) -> &[usize] {
        self.inputs.chunks(LANES).nth(block).unwrap_or_default()
    }

    /// The rows' bins, with one block of the whole group in each word.
    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.lines)
    }
}
