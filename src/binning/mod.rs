//! From the caller's values to bins, in the layouts that the grower reads.

mod copies;
mod cuts;
mod grid;
mod inputs;
mod panel;
mod reader;
mod scale;
mod statistics;
mod strip;

pub use copies::ByteColumn;
pub use panel::{LANES, PANEL_INPUTS, Panel};
pub use reader::Reader;
pub use scale::Scale;
pub use strip::{Entry, Listing, Strip};

use crate::collective::Collective;
use crate::data::{Sample, Schema};
use crate::error::{Result, ensure};
use crate::ladder::Ladder;
use crate::rng::Key;
use crate::threads;
use copies::ByteColumns;
use std::sync::Arc;

/// A sparse input is listed if it stores fewer than one row in this many. Bytes are faster otherwise.
const SPARSE_RATIO: usize = 16;

const MAX_FILLED_IN: usize = 1 << 31;

/// How columns are to be binned.
#[derive(Clone, Copy)]
pub struct Resolution {
    /// `None` gives every distinct value a bin.
    pub max_bins: Option<usize>,
    /// Whether sparse inputs may be listed.
    pub allow_lists: bool,
    /// If many categories are to go by their mean targets: the number of classes, and the key of the folds.
    pub statistics: Option<(usize, Key)>,
}

/// A sample's inputs, with what is needed to send its rows down a tree.
pub struct Columns<'a> {
    pub reader: Reader<'a>,
    pub scales: Vec<Scale>,
    pub bytes: ByteColumns,
}

/// A training sample, with what is needed to find splits as well.
pub struct Bins<'a> {
    pub columns: Columns<'a>,
    pub panels: Arc<[Panel]>,
    pub strips: Vec<Strip>,
}

impl<'a> Columns<'a> {
    /// Bins a sample by known scales.
    pub fn new(reader: Reader<'a>, scales: Vec<Scale>, allow_lists: bool) -> Result<Self> {
        let bytes = ByteColumns::new(bin(&reader, &scales, allow_lists)?, Arc::default());
        Ok(Self { reader, scales, bytes })
    }

    pub fn n_rows(&self) -> usize {
        self.reader.sample.len()
    }
}

impl<'a> Bins<'a> {
    /// Chooses inputs and scales for the reader's sample. Inputs that it already has keep their places.
    pub fn learn(mut reader: Reader<'a>, schema: &Schema, resolution: Resolution) -> Result<Self> {
        let mut scales = inputs::add(&mut reader, schema, resolution);
        if let Some(max_bins) = resolution.max_bins {
            let mut numbers: Vec<_> = scales
                .iter_mut()
                .enumerate()
                .filter(|(_, scale)| matches!(scale, Scale::Exact(_)))
                .collect();
            scale::learn_cuts(&reader, max_bins, &mut numbers)?;
        }
        let bytes = bin(&reader, &scales, resolution.allow_lists)?;

        let listed = scales.iter_mut().enumerate().filter(|(input, scale)| {
            resolution.allow_lists && bytes[*input].is_empty() && scale.n_bins() > 0
        });
        let strips = threads::try_map(listed, |(input, scale)| {
            reader.interrupt.check().map(|()| Strip::of_input(&reader, input, scale))
        })?;
        let panels: Arc<[Panel]> =
            Panel::build(varied(&bytes, reader.sample.collective()), &scales, &bytes).into();
        let columns = Columns { reader, scales, bytes: ByteColumns::new(bytes, panels.clone()) };
        Ok(Self { columns, panels, strips: Strip::join(strips) })
    }

    /// A sample that can be sent down trees, but offers no splits.
    pub fn unbinned(reader: Reader<'a>) -> Result<Self> {
        let scales = vec![Scale::Unused; reader.inputs.len()];
        Ok(Self {
            columns: Columns::new(reader, scales, true)?,
            panels: Arc::default(),
            strips: Vec::new(),
        })
    }

    pub fn sample(&self) -> &'a Sample<'a> {
        self.columns.reader.sample
    }

    /// The inputs that trees can split on, in order.
    pub fn usable_inputs(&self) -> Vec<usize> {
        let listed = self.strips.iter().flat_map(|strip| &strip.listings);
        let mut inputs: Vec<usize> = listed.map(|listing| listing.input).collect();
        inputs.extend(self.panels.iter().flat_map(|panel| &panel.inputs));
        inputs.sort_unstable();
        inputs
    }
}

/// The inputs whose rows are not all in one bin.
fn varied(bytes: &[Vec<u8>], collective: Collective) -> Vec<usize> {
    // A set of bins is as good as two of them.
    let some_bins = |bins: &Vec<u8>| {
        bins.first().into_iter().chain(bins.iter().find(|&&bin| bin != bins[0])).copied().collect()
    };
    let seen =
        collective.reduce(bytes.iter().map(some_bins).collect(), |all: &mut Vec<Vec<u8>>, more| {
            all.iter_mut().zip(more).for_each(|(bins, more)| bins.extend(more))
        });
    (0..bytes.len()).filter(|&input| seen[input].iter().any(|&bin| bin != seen[input][0])).collect()
}

/// Each input's bin for every row. Empty for an input that has no byte bins.
fn bin(reader: &Reader, scales: &[Scale], allow_lists: bool) -> Result<Vec<Vec<u8>>> {
    let n_rows = reader.sample.len();
    let (mut bytes, table) = (vec![Vec::new(); scales.len()], reader.sample.table);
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
    let mut jobs: Vec<_> = (bytes.iter_mut().zip(scales).enumerate())
        .filter_map(|(input, (bytes, scale))| match scale {
            Scale::Cuts(cuts) if is_dense(input) => Some((input, (Some(Ladder::new(cuts)), bytes))),
            Scale::Groups(_) => Some((input, (None, bytes))),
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
