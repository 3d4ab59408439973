//! From the caller's values to bins, in the layouts that the grower reads.

mod bin_mapper;
mod column_major;
mod cuts;
mod feature_group;
mod inputs;
mod presorted;
mod reader;
mod sketch;
mod target_encoding;

pub use bin_mapper::BinMapper;
pub use column_major::ByteColumn;
pub use feature_group::{FeatureGroup, LANES, MAX_GROUP_INPUTS};
pub use presorted::{Entry, PresortedGroup, PresortedInput};
pub use reader::InputReader;

use crate::data::{Sample, Schema};
use crate::error::{Result, ensure};
use crate::model::Input;
use crate::numeric::bucketize::Bucketizer;
use crate::numeric::rng::RngKey;
use crate::parallel;
use crate::parallel::AllReduce;
use crate::parallel::Interrupt;
use column_major::ColumnMajorBins;
use std::sync::Arc;

/// A sparse input is listed if it stores fewer than one row in this many. Bytes are faster otherwise.
const SPARSE_RATIO: usize = 16;

const MAX_FILLED_IN: usize = 1 << 31;

/// How columns are to be binned.
#[derive(Clone, Copy)]
pub struct BinningOptions {
    /// `None` gives every distinct value a bin.
    pub max_bins: Option<usize>,
    /// Whether sparse inputs may be listed.
    pub allow_lists: bool,
    /// If many categories are to go by their mean targets: the number of classes, and the key of the folds.
    pub statistics: Option<(usize, RngKey)>,
}

/// A sample's inputs, with what is needed to send its rows down a tree.
pub struct BinnedMatrix<'a> {
    pub reader: InputReader<'a>,
    pub mappers: Vec<BinMapper>,
    pub bytes: ColumnMajorBins,
}

/// A training sample, with what is needed to find splits as well.
pub struct BinnedData<'a> {
    pub matrix: BinnedMatrix<'a>,
    pub groups: Arc<[FeatureGroup]>,
    pub presorted: Vec<PresortedGroup>,
}

impl<'a> BinnedMatrix<'a> {
    /// BinnedData a sample by known mappers.
    pub fn new(
        reader: InputReader<'a>,
        mappers: Vec<BinMapper>,
        allow_lists: bool,
    ) -> Result<Self> {
        let bytes = ColumnMajorBins::new(bin(&reader, &mappers, allow_lists)?, Arc::default());
        Ok(Self { reader, mappers, bytes })
    }

    pub fn n_rows(&self) -> usize {
        self.reader.sample.n_local_rows()
    }
}

impl<'a> BinnedData<'a> {
    /// Chooses inputs and mappers for the reader's sample. Inputs that it already has keep their places.
    pub fn learn(
        mut reader: InputReader<'a>,
        schema: &Schema,
        resolution: BinningOptions,
    ) -> Result<Self> {
        let mut mappers = inputs::add(&mut reader, schema, resolution);
        if let Some(max_bins) = resolution.max_bins {
            let mut numbers: Vec<_> = mappers
                .iter_mut()
                .enumerate()
                .filter(|(_, scale)| matches!(scale, BinMapper::Exact(_)))
                .collect();
            bin_mapper::learn_cuts(&reader, max_bins, &mut numbers)?;
        }
        let bytes = bin(&reader, &mappers, resolution.allow_lists)?;

        let listed = mappers.iter_mut().enumerate().filter(|(input, scale)| {
            resolution.allow_lists && bytes[*input].is_empty() && scale.n_bins() > 0
        });
        let strips = parallel::try_map(listed, |(input, scale)| {
            reader.interrupt.check().map(|()| PresortedGroup::of_input(&reader, input, scale))
        })?;
        let groups: Arc<[FeatureGroup]> =
            FeatureGroup::build(varied(&bytes, reader.sample.allreduce()), &mappers, &bytes).into();
        let columns =
            BinnedMatrix { reader, mappers, bytes: ColumnMajorBins::new(bytes, groups.clone()) };
        Ok(Self { matrix: columns, groups, presorted: PresortedGroup::join(strips) })
    }

    /// A sample that can be sent down trees, but offers no splits.
    pub fn unbinned(reader: InputReader<'a>) -> Result<Self> {
        let mappers = vec![BinMapper::Unused; reader.inputs.len()];
        Ok(Self {
            matrix: BinnedMatrix::new(reader, mappers, true)?,
            groups: Arc::default(),
            presorted: Vec::new(),
        })
    }

    pub fn sample(&self) -> &'a Sample<'a> {
        self.matrix.reader.sample
    }

    pub fn inputs(&self) -> &[Input] {
        &self.matrix.reader.inputs
    }

    pub fn mappers(&self) -> &[BinMapper] {
        &self.matrix.mappers
    }

    pub fn interrupt(&self) -> &'a Interrupt<'a> {
        self.matrix.reader.interrupt
    }

    /// The inputs that trees can split on, in order.
    pub fn usable_inputs(&self) -> Vec<usize> {
        let listed = self.presorted.iter().flat_map(|strip| &strip.listings);
        let mut inputs: Vec<usize> = listed.map(|listing| listing.input).collect();
        inputs.extend(self.groups.iter().flat_map(|panel| &panel.inputs));
        inputs.sort_unstable();
        inputs
    }
}

/// The inputs whose rows are not all in one bin.
fn varied(bytes: &[Vec<u8>], allreduce: AllReduce) -> Vec<usize> {
    // A set of bins is as good as two of them.
    let some_bins = |bins: &Vec<u8>| {
        bins.first().into_iter().chain(bins.iter().find(|&&bin| bin != bins[0])).copied().collect()
    };
    let seen =
        allreduce.reduce(bytes.iter().map(some_bins).collect(), |all: &mut Vec<Vec<u8>>, more| {
            all.iter_mut().zip(more).for_each(|(bins, more)| bins.extend(more))
        });
    (0..bytes.len()).filter(|&input| seen[input].iter().any(|&bin| bin != seen[input][0])).collect()
}

/// Each input's bin for every row. Empty for an input that has no byte bins.
fn bin(reader: &InputReader, mappers: &[BinMapper], allow_lists: bool) -> Result<Vec<Vec<u8>>> {
    let n_rows = reader.sample.n_local_rows();
    let (mut bytes, table) = (vec![Vec::new(); mappers.len()], reader.sample.table);
    ensure!(
        allow_lists
            || table.n_rows() * table.n_columns()
                <= MAX_FILLED_IN.max(SPARSE_RATIO * table.n_values()),
        "symmetric trees, splitter=\"random\" and clusters need a byte for every row and column, and this sparse X is over the limit of {MAX_FILLED_IN}"
    );
    let is_dense = |input| {
        !allow_lists
            || reader.stored(input).is_none_or(|(rows, _)| rows.len() * SPARSE_RATIO >= n_rows)
    };
    let mut jobs: Vec<_> = (bytes.iter_mut().zip(mappers).enumerate())
        .filter_map(|(input, (bytes, scale))| match scale {
            BinMapper::Cuts(cuts) if is_dense(input) => {
                Some((input, (Some(Bucketizer::new(cuts)), bytes)))
            }
            BinMapper::Categories(_) => Some((input, (None, bytes))),
            _ => None,
        })
        .collect();
    reader.in_groups(&mut jobs, |jobs| {
        jobs.iter_mut().for_each(|(_, (_, bytes))| **bytes = vec![0; n_rows]);
        reader.for_each_tile(jobs, |(ladder, bytes), start, values| match ladder {
            Some(ladder) => ladder.rank(values, &mut bytes[start..]),
            None => {
                bytes[start..].iter_mut().zip(values).for_each(|(byte, &group)| *byte = group as u8)
            }
        })
    })?;
    Ok(bytes)
}
