//! From the caller's values to bins, in the layouts that the grower reads.

mod cuts;
mod grid;
mod inputs;
mod panel;
mod reader;
mod scale;
mod statistics;
mod strip;

pub use panel::{LANES, PANEL_INPUTS, Panel};
pub use reader::Reader;
pub use scale::{Counts, Scale};
pub use strip::{Entry, Listing, Strip};

use crate::data::Schema;
use crate::error::{Result, ensure};
use crate::ladder::Ladder;
use crate::rng::Key;
use crate::threads;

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
    /// Each input's bin for every row. Empty for an input that must be read from the caller's data.
    pub bytes: Vec<Vec<u8>>,
}

/// A training sample, with what is needed to find splits as well.
pub struct Bins<'a> {
    pub columns: Columns<'a>,
    pub counts: Counts,
    pub panels: Vec<Panel>,
    pub strips: Vec<Strip>,
}

impl<'a> Columns<'a> {
    /// Bins a sample by known scales.
    pub fn new(reader: Reader<'a>, scales: Vec<Scale>, allow_lists: bool) -> Result<Self> {
        let n_rows = reader.sample.len();
        let (mut bytes, table) = (vec![Vec::new(); scales.len()], reader.sample.table);
        ensure!(
            allow_lists
                || table.n_rows() * table.n_columns()
                    <= MAX_FILLED_IN.max(SPARSE_RATIO * table.n_values()),
            "symmetric trees and splitter=\"random\" need a byte for every row and column, and this sparse X is over the limit of {MAX_FILLED_IN}"
        );
        let is_dense = |input| {
            !allow_lists
                || reader.stored(input).is_none_or(|(rows, _)| rows.len() * SPARSE_RATIO >= n_rows)
        };
        let mut jobs: Vec<_> = (bytes.iter_mut().zip(&scales).enumerate())
            .filter_map(|(input, (bytes, scale))| match scale {
                Scale::Cuts(cuts) if is_dense(input) => {
                    Some((input, (Some(Ladder::new(cuts)), bytes)))
                }
                Scale::Groups(_) => Some((input, (None, bytes))),
                _ => None,
            })
            .collect();
        reader.in_groups(&mut jobs, |jobs| {
            jobs.iter_mut().for_each(|(_, (_, bytes))| **bytes = vec![0; n_rows]);
            reader.for_each_tile(jobs, |(ladder, bytes), start, values| match ladder {
                Some(ladder) => ladder.rank(values, &mut bytes[start..]),
                None => bytes[start..]
                    .iter_mut()
                    .zip(values)
                    .for_each(|(byte, &group)| *byte = group as u8),
            })
        })?;
        Ok(Self { reader, scales, bytes })
    }

    pub fn n_rows(&self) -> usize {
        self.reader.sample.len()
    }
}

impl<'a> Bins<'a> {
    /// Chooses inputs and scales for the reader's sample. Inputs that it already has keep their places.
    pub fn learn(mut reader: Reader<'a>, schema: &Schema, resolution: Resolution) -> Result<Self> {
        let counts = Counts::new(&reader);
        let mut scales = inputs::add(&mut reader, schema, &counts, resolution);
        if let Some(max_bins) = resolution.max_bins {
            let mut numbers: Vec<_> = scales
                .iter_mut()
                .enumerate()
                .filter(|(_, scale)| matches!(scale, Scale::Exact(_)))
                .collect();
            reader.in_groups(&mut numbers, |group| {
                scale::learn_cuts(&reader, &counts, max_bins, group)
            })?;
        }
        let mut columns = Columns::new(reader, scales, resolution.allow_lists)?;
        let Columns { reader, scales, bytes } = &mut columns;

        let listed = scales
            .iter_mut()
            .enumerate()
            .filter(|(input, scale)| bytes[*input].is_empty() && scale.n_bins() > 0);
        let strips = threads::try_map(listed, |(input, scale)| {
            reader.interrupt.check().map(|()| Strip::of_input(reader, input, scale))
        })?;
        let varied = (0..bytes.len())
            .filter(|&input| bytes[input].iter().any(|&bin| bin != bytes[input][0]));
        let panels = Panel::build(varied.collect(), scales, bytes);
        Ok(Self { columns, counts, panels, strips: Strip::join(strips) })
    }

    /// A sample that can be sent down trees, but offers no splits.
    pub fn unbinned(reader: Reader<'a>) -> Result<Self> {
        let (counts, scales) = (Counts::new(&reader), vec![Scale::Unused; reader.inputs.len()]);
        Ok(Self {
            columns: Columns::new(reader, scales, true)?,
            counts,
            panels: Vec::new(),
            strips: Vec::new(),
        })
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
