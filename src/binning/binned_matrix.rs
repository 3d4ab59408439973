//! The bin of every row for every input, a byte each.

use super::bin_mapper::write_bins;
use super::column_major::ColumnMajorBins;
use super::reader::TileShape;
use super::{BinMapper, InputReader};
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::Input;
use crate::parallel;

/// A sparse input stays sparse if it stores fewer than one row in this many. Otherwise a byte for
/// every row is faster.
const SPARSE_RATIO: usize = 16;
/// The most bytes that a very sparse table may be expanded to.
const MAX_EXPANDED_BYTES: usize = 1 << 31;

/// Binned rows, with all that is needed to send them down a tree.
pub struct BinnedMatrix<'a> {
    /// Reads the inputs that have no bytes from the caller's data.
    pub reader: InputReader<'a>,
    pub mappers: Vec<BinMapper>,
    pub bytes: ColumnMajorBins,
}

impl BinnedMatrix<'_> {
    pub fn n_rows(&self) -> usize {
        self.reader.sample.n_local_rows()
    }

    /// For each of another reader's inputs, the input here whose cuts it can share. That is the
    /// case for one of the caller's columns of numbers, which reads the same whatever rows it is taken from.
    pub(super) fn shared_inputs(&self, other: &InputReader) -> Vec<Option<usize>> {
        let mut by_column = vec![None; self.reader.schema.features.len()];
        for (at, (input, mapper)) in self.reader.inputs.iter().zip(&self.mappers).enumerate() {
            if let Some(shared) = by_column.get_mut(input.column as usize)
                && input.table.is_empty()
                && matches!(mapper, BinMapper::Cuts(_))
            {
                *shared = Some(at);
            }
        }
        let shared = |input: &Input| {
            by_column.get(input.column as usize)?.filter(|_| input.table.is_empty())
        };
        other.inputs.iter().map(shared).collect()
    }
}

/// Each input's bin for every row. The column is empty for an input that is exact, sparse or unused.
///
/// If the reader's rows are a subset of a binned `whole`, whose cuts the `mappers` share, the bins
/// of numbers are copied from it.
pub fn byte_columns(
    reader: &mut InputReader,
    mappers: &[BinMapper],
    allow_presorted: bool,
    whole: Option<&BinnedMatrix>,
) -> Result<Vec<Vec<u8>>> {
    let table = reader.sample.table;
    let byte_limit = MAX_EXPANDED_BYTES.max(SPARSE_RATIO * table.n_values());
    ensure!(
        allow_presorted || table.n_rows() * table.n_columns() <= byte_limit,
        "symmetric trees, splitter=\"random\" and clusters need a byte for every row and column, and this sparse X is over the limit of {byte_limit} bytes"
    );
    let mut columns = match whole {
        Some(whole) => copy_shared_columns(reader, whole),
        None => vec![Vec::new(); mappers.len()],
    };

    for (input, bins) in reader.training_bins.drain() {
        columns[input] = bins;
    }

    let n_rows = reader.sample.n_local_rows();
    let stays_sparse = |input| {
        allow_presorted
            && reader.nonzeros(input).is_some_and(|(rows, _)| rows.len() * SPARSE_RATIO < n_rows)
    };
    let mut jobs = Vec::new();
    for (input, (column, mapper)) in columns.iter_mut().zip(mappers).enumerate() {
        parallel::check_interrupt();
        let needs_bytes = match mapper {
            _ if !column.is_empty() => false,
            BinMapper::Cuts(_) => !stays_sparse(input),
            BinMapper::Categories(_) => true,
            _ => false,
        };
        if needs_bytes {
            jobs.push((input, (mapper, column)));
        }
    }
    memory::require(jobs.len() * n_rows);
    parallel::map(&mut jobs, |(_, (_, column))| **column = memory::zeroed(n_rows));
    write_columns(reader, jobs);
    Ok(columns)
}

/// Reads some inputs, each of which comes with its mapper, and writes their bins into their columns.
pub fn write_columns(reader: &InputReader, jobs: Vec<(usize, (&BinMapper, &mut Vec<u8>))>) {
    let inputs = jobs.into_iter().map(|(input, (mapper, column))| {
        (input, column.chunks_mut(reader.block_len()).map(move |bins| (mapper, bins)))
    });
    reader.in_blocks(TileShape::SHORT, inputs, |block, jobs| {
        // A bucketizer takes several kilobytes, so only the inputs of one task have one at a time.
        let mut states: Vec<_> = (jobs.into_iter())
            .map(|(input, (mapper, bins))| (input, (mapper.bucketizer(), bins)))
            .collect();
        reader.for_each_tile(TileShape::SHORT, block.clone(), &mut states, |state, rows, values| {
            let (bucketizer, bins) = state;
            write_bins(bucketizer.as_ref(), values, &mut bins[rows.start - block.start..]);
        })
    });
}

/// The bins that `whole` has already for the reader's rows. Other inputs get empty columns.
fn copy_shared_columns(reader: &InputReader, whole: &BinnedMatrix) -> Vec<Vec<u8>> {
    let rows = reader.sample.rows_within(whole.reader.sample);
    parallel::map(whole.shared_inputs(reader), |shared| {
        let Some(column) = shared.and_then(|input| whole.bytes.peek(input)) else {
            return Vec::new();
        };
        memory::collect(rows.iter().map(|&row| column.bytes[row as usize * column.stride]))
    })
}
