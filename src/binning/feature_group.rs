//! Bins stored row by row for a group of inputs, which is the layout that histograms read fastest.
//!
//! An input's position in its group is its *lane*. Each [`LANES`] lanes form a *block*, whose
//! histograms are interleaved so that one SIMD scan serves them all.

use super::aligned_bytes::{AlignedBytes, CACHE_LINE};
use super::bundles::{Bundle, LaneBins, find_bundles};
use super::{BinMapper, ByteColumn, transpose};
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
/// Packing the bins of one row side by side takes about as long as this many updates of a histogram.
pub const PACKING_COST: usize = 8;
/// Bundles are used if they save at least one update of a histogram in this many.
const MAX_UPDATES_PER_SAVED: usize = 12;
/// Handing the sum of one code to one input takes about as long as this many updates.
const UNBUNDLING_COST: usize = 2;

#[derive(Clone)]
pub struct FeatureGroup {
    /// The input in each lane.
    pub inputs: Vec<usize>,
    /// For each block, the most bins that any of its inputs has.
    pub block_bins: Vec<usize>,
    /// For each row a byte for each input or bundle of the whole group, padded with zeros to a power
    /// of two.
    rows: Arc<AlignedBytes>,
    /// The bytes from one row to the next.
    pub row_stride: usize,
    /// Where each input's bin lies in a row, once its bundles are decoded. `None` if the rows can be
    /// read as they are stored.
    pub offsets: Option<[u8; MAX_GROUP_INPUTS]>,
    pub bundles: Option<Arc<Bundles>>,
    /// Whether these are only some of the whole group's inputs.
    is_subset: bool,
}

/// The bundles of a group. A stored row has the bins of the plain inputs, and then the bundles' codes.
pub struct Bundles {
    /// The number of inputs before the first that shares a byte. Each later one is in a bundle.
    pub n_plain: usize,
    pub list: Vec<Bundle>,
    /// The stored bytes, as if each were an input. Its blocks also cover all bins of the group.
    pub coded: FeatureGroup,
    /// From this many rows for each plane on, it is faster to sum codes than to decode the rows.
    min_rows_per_plane: usize,
}

/// For each block of these inputs, the most bins that any of them has.
fn block_bins(inputs: &[usize], mappers: &[BinMapper]) -> Vec<usize> {
    let most_bins =
        |block: &[usize]| block.iter().map(|&input| mappers[input].n_bins()).fold(0, usize::max);
    inputs.chunks(LANES).map(most_bins).collect()
}

impl FeatureGroup {
    /// The number of bytes that a row of this many inputs takes.
    pub const fn row_stride_for(n_inputs: usize) -> usize {
        n_inputs.div_ceil(LANES).next_power_of_two() * LANES
    }

    /// Divides inputs into groups of about equal size.
    pub fn build(mut inputs: Vec<usize>, mappers: &[BinMapper], columns: &[Vec<u8>]) -> Vec<Self> {
        // A block is scanned up to its largest bin, so inputs with similar numbers of bins go together.
        inputs.sort_by_key(|&input| {
            let is_categorical = matches!(mappers[input], BinMapper::Categories(_));
            (is_categorical, Reverse(mappers[input].n_bins()))
        });
        let n_bytes = inputs.iter().map(|&input| columns[input].len()).sum();
        memory::require(n_bytes);
        let n_groups = inputs.len().div_ceil(MAX_GROUP_INPUTS).max(1);
        let width = inputs.len().div_ceil(n_groups).max(1).next_multiple_of(LANES);
        parallel::map(inputs.chunks(width), |inputs| Self::new(inputs, mappers, columns))
    }

    fn new(inputs: &[usize], mappers: &[BinMapper], columns: &[Vec<u8>]) -> Self {
        let lane_of =
            |&input: &usize| LaneBins { bins: &columns[input], n_bins: mappers[input].n_bins() };
        let lanes: Vec<LaneBins> = inputs.iter().map(lane_of).collect();
        let found = find_bundles(&lanes);
        let block_bins = block_bins(inputs, mappers);
        if (inputs.len() - found.len()) * MAX_UPDATES_PER_SAVED < inputs.len() {
            let bytes: Vec<&[u8]> = lanes.iter().map(|lane| lane.bins).collect();
            return Self::of_bytes(inputs, block_bins, &bytes);
        }

        let mut coded_bins = block_bins.clone();
        for (lane, coded) in found.iter().enumerate() {
            let n_bins = &mut coded_bins[lane / LANES];
            *n_bins = coded.bundle.bins_of_code.len().max(*n_bins);
        }
        let bytes: Vec<&[u8]> = found.iter().map(|coded| coded.bytes(&lanes)).collect();
        let coded = Self::of_bytes(&inputs[..found.len()], coded_bins, &bytes);
        let mut offsets = [0; MAX_GROUP_INPUTS];
        for (offset, &lane) in (0..).zip(found.iter().flat_map(|coded| &coded.bundle.lanes)) {
            offsets[lane] = offset;
        }
        let bundles = Bundles::new(found.into_iter().map(|coded| coded.bundle).collect(), &coded);
        Self {
            inputs: inputs.to_vec(),
            block_bins,
            offsets: Some(offsets),
            bundles: Some(Arc::new(bundles)),
            ..coded
        }
    }

    /// Stores a column of bytes for each input, row by row.
    fn of_bytes(inputs: &[usize], block_bins: Vec<usize>, columns: &[&[u8]]) -> Self {
        let n_rows = columns[0].len();
        let stride = Self::row_stride_for(inputs.len());
        // With a spare line, a whole vector can be read from the start of any row.
        let mut rows = AlignedBytes::zeroed(n_rows * stride + CACHE_LINE);
        let bytes = &mut rows[..n_rows * stride];
        parallel::map(bytes.chunks_mut(TRANSPOSE_ROWS * stride).enumerate(), |(chunk, rows)| {
            for (block, columns) in columns.chunks(LANES).enumerate() {
                let bins = columns.iter().map(|column| &column[chunk * TRANSPOSE_ROWS..]);
                transpose::write_block(bins, rows, stride, block);
            }
        });
        Self {
            inputs: inputs.to_vec(),
            block_bins,
            rows: Arc::new(rows),
            row_stride: stride,
            offsets: None,
            bundles: None,
            is_subset: false,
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
            rows: self.rows.clone(),
            row_stride: self.row_stride,
            offsets: Some(offsets),
            bundles: self.bundles.clone(),
            is_subset: true,
        })
    }

    /// The bundles, if a histogram of this size is built faster from their codes than from bins.
    pub fn bundles_for(&self, n_rows: usize, n_planes: usize) -> Option<&Bundles> {
        let bundles = self.bundles.as_deref().filter(|_| !self.is_subset)?;
        (n_rows >= n_planes * bundles.min_rows_per_plane).then_some(bundles)
    }

    /// The group whose bytes are added to a histogram of this size: this one, or its bundles' codes.
    pub fn to_build(&self, n_rows: usize, n_planes: usize) -> &Self {
        self.bundles_for(n_rows, n_planes).map_or(self, |bundles| &bundles.coded)
    }

    /// About how many updates of a histogram a row of a large node costs.
    pub fn cost_per_row(&self) -> usize {
        match &self.bundles {
            None if self.is_subset => self.inputs.len() + PACKING_COST,
            None => self.inputs.len(),
            Some(bundles) if self.is_subset => {
                self.inputs.len() + PACKING_COST + bundles.list.len()
            }
            Some(bundles) => bundles.coded.inputs.len(),
        }
    }

    fn offset(&self, lane: usize) -> usize {
        self.offsets.as_ref().map_or(lane, |offsets| offsets[lane].into())
    }

    /// The bins of one input, unless it is in a bundle.
    pub fn lane(&self, lane: usize) -> Option<ByteColumn<'_>> {
        if self.bundles.as_ref().is_some_and(|bundles| self.offset(lane) >= bundles.n_plain) {
            return None;
        }
        let bytes = &self.rows[self.offset(lane)..];
        Some(ByteColumn { bytes, stride: self.row_stride })
    }

    pub fn block_inputs(&self, block: usize) -> &[usize] {
        self.inputs.chunks(LANES).nth(block).unwrap_or_default()
    }

    /// The rows' bins, with one block of the whole group in each word.
    pub fn words(&self) -> &[u64] {
        bytemuck::cast_slice(&self.rows)
    }
}

impl Bundles {
    fn new(mut list: Vec<Bundle>, coded: &FeatureGroup) -> Self {
        let n_plain = list.iter().take_while(|bundle| bundle.lanes.len() == 1).count();
        list.drain(..n_plain);
        let n_inputs: usize = list.iter().map(|bundle| bundle.lanes.len()).sum();
        let n_sums: usize =
            list.iter().map(|bundle| bundle.lanes.len() * bundle.bins_of_code.len()).sum();
        // Decoding a row costs a store for each bundle, as summing its code does.
        let min_rows_per_plane = UNBUNDLING_COST * n_sums / (n_inputs + PACKING_COST);
        Self { n_plain, list, coded: coded.clone(), min_rows_per_plane }
    }
}
