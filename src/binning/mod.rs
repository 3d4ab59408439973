//! From the caller's values to bins, in the layouts that the tree grower reads.
//!
//! Trees split on *inputs*. A column of numbers is one input, and a column of categories gives one
//! or more (see [`categories`]). Each input has a [`BinMapper`], which says what its bins mean.

mod aligned_bytes;
mod bin_mapper;
mod binned_matrix;
mod bundles;
mod categories;
mod column_major;
mod cuts;
mod feature_group;
mod inputs;
mod presorted;
mod reader;
mod sketch;
mod sketching;
mod tally;
mod target_encoding;
#[cfg(test)]
mod tests;
mod transpose;
mod weight_sums;

pub use bin_mapper::BinMapper;
pub use binned_matrix::BinnedMatrix;
pub use bundles::MAX_BUNDLE_INPUTS;
pub use categories::FEW_CATEGORIES;
pub use column_major::ByteColumn;
pub use feature_group::{Bundles, FeatureGroup, LANES, MAX_GROUP_INPUTS, PACKING_COST};
pub use inputs::has_many_categories;
pub use presorted::{Entry, PresortedGroup, PresortedInput};
pub use reader::InputReader;
pub use target_encoding::{EncodingTargets, Residuals};

use crate::data::{Copies, Derived, Information, Sample, Schema};
use crate::error::Result;
use crate::memory;
use crate::model::Input;
use crate::parallel::{self, AllReduce};
use binned_matrix::byte_columns;
use categories::{MAX_UNENCODED, Observations};
use column_major::ColumnMajorBins;
use std::sync::Arc;

/// A number that is derived from several columns gets at most this many bins. Such features are many
/// and alike, so between them they offer enough thresholds, and they are much quicker to scan.
const MAX_DERIVED_BINS: usize = 63;
/// A column's categories count as small if they have fewer rows than this on average.
const SMALL_CATEGORY_ROWS: usize = 100;

/// How columns are to be binned.
#[derive(Clone, Copy, Default)]
pub struct BinningOptions<'a> {
    /// `None` gives every distinct value a bin, for exact splits.
    pub max_bins: Option<usize>,
    /// Whether inputs may be stored presorted. If not, every input gets a byte for each row.
    pub allow_presorted: bool,
    /// Each column's monotone constraint, if there are any.
    pub monotone: &'a [i8],
    /// Whether columns of many small categories offer only their encodings, and no splits into sets.
    pub skips_sets_of_small: bool,
}

/// Works out what a sample's categories are to be encoded by. It is called only if there are many.
pub type TargetsOf<'a> = &'a dyn Fn(&Sample) -> Result<EncodingTargets>;

/// Training rows, binned. Any number of boosters can train on one at the same time.
pub struct BinnedData<'a> {
    pub matrix: BinnedMatrix<'a>,
    /// The inputs whose splits are found from histograms.
    pub groups: Arc<[FeatureGroup]>,
    /// The inputs whose splits are found by scanning sorted rows.
    pub presorted: Vec<PresortedGroup>,
    /// This is `None` unless some column has many categories.
    pub information: Option<Information>,
    options: BinningOptions<'a>,
}

impl<'a> BinnedData<'a> {
    /// Chooses the inputs and their bins for the reader's sample. Inputs that the reader already
    /// has, from an earlier model, keep their positions.
    pub fn learn(
        mut reader: InputReader<'a>,
        options: BinningOptions<'a>,
        targets_of: TargetsOf,
    ) -> Result<Self> {
        let (mappers, information) = add_inputs(&mut reader, options, targets_of)?;
        Ok(Self { information, ..Self::build(reader, mappers, options, None)? })
    }

    /// Some or all of these rows, such as the training rows of a fold. Their schema may have other
    /// derived features.
    ///
    /// The caller's numbers keep their cuts, and their bins are copied. Categories are encoded
    /// anew, because their encodings must not know the targets of the rows that are left out.
    pub fn subset(
        &self,
        sample: &'a Sample<'a>,
        schema: &'a Schema,
        targets_of: TargetsOf,
    ) -> Result<Self> {
        let mut reader = InputReader::new(sample, schema, &[])?;
        let (mut mappers, information) = add_inputs(&mut reader, self.options, targets_of)?;
        for (mapper, shared) in mappers.iter_mut().zip(self.matrix.shared_inputs(&reader)) {
            if let Some(input) = shared {
                mapper.clone_from(&self.mappers()[input]);
            }
        }
        Ok(Self { information, ..Self::build(reader, mappers, self.options, Some(&self.matrix))? })
    }

    /// Validation rows, in the bins of these training rows. If both were taken from a `whole`
    /// that is binned already, the bins of numbers are copied from it.
    pub fn bin_alike(
        &self,
        sample: &'a Sample<'a>,
        whole: Option<&BinnedData>,
    ) -> Result<BinnedMatrix<'a>> {
        let mut reader = InputReader::new(sample, self.schema(), self.inputs())?;
        let whole = whole.map(|whole| &whole.matrix);
        let columns =
            byte_columns(&mut reader, self.mappers(), self.options.allow_presorted, whole)?;
        let bytes = ColumnMajorBins::new(columns, Arc::default());
        let n_bins: usize = self.mappers().iter().map(BinMapper::n_bins).sum();
        memory::require(n_bins * size_of::<f64>());
        Ok(BinnedMatrix { reader, mappers: self.mappers().to_vec(), bytes })
    }

    /// Rows that can be sent down fitted trees, but offer no splits.
    pub fn unbinned(reader: InputReader<'a>) -> Result<Self> {
        let mappers = vec![BinMapper::Unused; reader.inputs.len()];
        let options = BinningOptions { allow_presorted: true, ..BinningOptions::default() };
        Self::build(reader, mappers, options, None)
    }

    /// Finds the cuts that are still missing, and stores the rows' bins.
    fn build(
        mut reader: InputReader<'a>,
        mut mappers: Vec<BinMapper>,
        options: BinningOptions<'a>,
        whole: Option<&BinnedMatrix>,
    ) -> Result<Self> {
        memory::require(least_bytes(&reader, &mappers, options));
        if let Some(max_bins) = options.max_bins {
            let limits: Vec<usize> = reader
                .inputs
                .iter()
                .map(|input| bin_limit(input, reader.schema, max_bins))
                .collect();
            sketching::learn_cuts(&mut reader, &limits, &mut mappers);
        }
        let columns = byte_columns(&mut reader, &mappers, options.allow_presorted, whole)?;

        let without_bytes = mappers.iter_mut().enumerate().filter(|(input, mapper)| {
            options.allow_presorted && columns[*input].is_empty() && mapper.n_bins() > 0
        });
        let presorted = parallel::map(without_bytes, |(input, mapper)| {
            PresortedGroup::of_input(&reader, input, mapper)
        });

        let mut varied = non_constant_inputs(&columns, reader.sample.allreduce());
        varied.retain(|&input| {
            let column = reader.inputs[input].column;
            !matches!(mappers[input], BinMapper::Categories(_))
                || offers_sets(column, &reader, options)
        });
        let groups: Arc<[FeatureGroup]> = FeatureGroup::build(varied, &mappers, &columns).into();
        let bytes = ColumnMajorBins::new(columns, groups.clone());
        let matrix = BinnedMatrix { reader, mappers, bytes };
        Ok(Self {
            matrix,
            groups,
            presorted: PresortedGroup::join(presorted),
            information: None,
            options,
        })
    }

    pub fn sample(&self) -> &'a Sample<'a> {
        self.matrix.reader.sample
    }

    pub fn schema(&self) -> &'a Schema {
        self.matrix.reader.schema
    }

    pub fn inputs(&self) -> &[Input] {
        &self.matrix.reader.inputs
    }

    pub fn mappers(&self) -> &[BinMapper] {
        &self.matrix.mappers
    }

    /// Whether another's inputs are the first of these, with the same bins.
    pub fn starts_with(&self, other: &Self) -> bool {
        let columns =
            |bins: &Self| bins.inputs().iter().map(|input| input.column).collect::<Vec<_>>();
        columns(self).starts_with(&columns(other)) && self.mappers().starts_with(other.mappers())
    }

    /// The inputs that trees can split on, in order.
    pub fn usable_inputs(&self) -> Vec<usize> {
        let presorted = self.presorted.iter().flat_map(|group| &group.inputs);
        let mut inputs: Vec<usize> = presorted.map(|sorted| sorted.input).collect();
        inputs.extend(self.groups.iter().flat_map(|group| &group.inputs));
        inputs.sort_unstable();
        inputs
    }
}

/// The most bins of an input of numbers.
fn bin_limit(input: &Input, schema: &Schema, max_bins: usize) -> usize {
    if input.sources(schema).len() > 1 { max_bins.min(MAX_DERIVED_BINS) } else { max_bins }
}

/// Whether trees may split a column's categories into sets. If those are many and small, and are part
/// of a combination, such splits overfit before the combination's encodings have been used.
fn offers_sets(column: u32, reader: &InputReader, options: BinningOptions) -> bool {
    let Some(feature) = reader.schema.features.get(column as usize) else { return true };
    let n_categories = feature.categories().len();
    let are_small = reader.sample.n_global_rows() < SMALL_CATEGORY_ROWS * n_categories;
    let has_it = |derived: &Derived| matches!(derived, Derived::Combination { columns, .. } if columns.contains(&column));
    let is_at_risk = n_categories > MAX_UNENCODED && are_small;
    !(is_at_risk && (options.skips_sets_of_small || reader.schema.derived.iter().any(has_it)))
}

/// Gives the reader its inputs. Returns their mappers, and the [`BinnedData::information`].
fn add_inputs(
    reader: &mut InputReader,
    options: BinningOptions,
    targets_of: TargetsOf,
) -> Result<(Vec<BinMapper>, Option<Information>)> {
    if !has_many_categories(reader.schema) {
        return Ok((inputs::add(reader, options.monotone, None), None));
    }
    let copies = Copies::find(reader.sample, reader.schema)?;
    let targets = targets_of(reader.sample)?;
    // An earlier model's thresholds may lie inside these rows' bins, so a warm start keeps the values.
    let max_bins = options.max_bins.filter(|_| reader.inputs.is_empty());
    let observations = Observations { copies: &copies, targets: &targets, max_bins };
    Ok((inputs::add(reader, options.monotone, Some(&observations)), Some(copies.information)))
}

/// The memory that the dense columns of numbers are certain to take once they are binned. Knowing
/// it saves the passes over data that cannot fit.
fn least_bytes(reader: &InputReader, mappers: &[BinMapper], options: BinningOptions) -> usize {
    let is_dense_number = |&(input, mapper): &(usize, &BinMapper)| {
        matches!(mapper, BinMapper::Exact(_)) && reader.is_dense_column(input)
    };
    let n_inputs = mappers.iter().enumerate().filter(is_dense_number).count();
    let bytes_per_value = if options.max_bins.is_some() { 1 } else { size_of::<Entry>() };
    n_inputs * reader.sample.n_local_rows() * bytes_per_value
}

/// The inputs whose rows, over all workers, are not all in one bin.
fn non_constant_inputs(columns: &[Vec<u8>], allreduce: AllReduce) -> Vec<usize> {
    // Two different bins are all the evidence that a worker needs to send.
    let up_to_two_bins = |bins: &Vec<u8>| {
        let another = bins.iter().find(|&&bin| bin != bins[0]);
        bins.first().into_iter().chain(another).copied().collect()
    };
    let local: Vec<Vec<u8>> = columns.iter().map(up_to_two_bins).collect();
    let seen = allreduce.reduce(local, |all, more| {
        all.iter_mut().zip(more).for_each(|(bins, more)| bins.extend(more));
    });
    let is_varied = |&input: &usize| seen[input].iter().any(|&bin| bin != seen[input][0]);
    (0..columns.len()).filter(is_varied).collect()
}
