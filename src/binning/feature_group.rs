//! Byte bins stored by row, a few inputs side by side, as histograms want them.

use super::ByteColumn;
use super::bin_mapper::BinMapper;
use crate::parallel;

/// The inputs that one cache line of a histogram serves.
pub const LANES: usize = 8;
/// The most inputs in a panel: half a cache line of bins for each row.
pub const MAX_GROUP_INPUTS: usize = 32;

pub struct FeatureGroup {
    /// The input in each lane.
    pub inputs: Vec<usize>,
    /// For each block of [`LANES`] lanes, the most bins in any of them.
    pub block_bins: Vec<usize>,
    /// For each row a byte for each lane, then zeros up to a power of two.
    lines: Vec<Line>,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

fn stride(n_inputs: usize) -> usize {
    n_inputs.max(LANES).next_power_of_two()
}

impl FeatureGroup {
    /// Panels for these inputs. Those with like numbers of bins share a block, so few are scanned in vain.
    pub fn build(mut inputs: Vec<usize>, mappers: &[BinMapper], columns: &[Vec<u8>]) -> Vec<Self> {
        inputs.sort_by_key(|&input| {
            (
                matches!(mappers[input], BinMapper::Categories(_)),
                std::cmp::Reverse(mappers[input].n_bins()),
            )
        });
        let n_panels = inputs.len().div_ceil(MAX_GROUP_INPUTS).max(1);
        let width = inputs.len().div_ceil(n_panels).max(1).next_multiple_of(LANES);
        parallel::map(inputs.chunks(width), |inputs| Self::new(inputs, mappers, columns))
    }

    fn new(inputs: &[usize], mappers: &[BinMapper], columns: &[Vec<u8>]) -> Self {
        const RUN_ROWS: usize = 512;
        let (n_rows, stride) = (columns[inputs[0]].len(), stride(inputs.len()));
        let mut lines: Vec<Line> =
            bytemuck::zeroed_vec((n_rows * stride).div_ceil(size_of::<Line>()));
        let bytes = &mut bytemuck::cast_slice_mut::<_, u8>(&mut lines)[..n_rows * stride];
        parallel::map(bytes.chunks_mut(RUN_ROWS * stride).enumerate(), |(run, rows)| {
            for (lane, &input) in inputs.iter().enumerate() {
                rows.chunks_exact_mut(stride)
                    .zip(&columns[input][run * RUN_ROWS..])
                    .for_each(|(row, &bin)| row[lane] = bin);
            }
        });
        let most_bins = |block: &[usize]| {
            block.iter().fold(0, |most, &input| mappers[input].n_bins().max(most))
        };
        Self {
            inputs: inputs.to_vec(),
            block_bins: inputs.chunks(LANES).map(most_bins).collect(),
            lines,
        }
    }

    pub fn lane(&self, lane: usize) -> ByteColumn<'_> {
        ByteColumn {
            bytes: &bytemuck::cast_slice(&self.lines)[lane..],
            stride: stride(self.inputs.len()),
        }
    }

    pub fn block_inputs(&self, block: usize) -> &[usize] {
        self.inputs.chunks(LANES).nth(block).unwrap_or_default()
    }

    /// The rows' bins, a block in each word.
    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.lines)
    }
}
