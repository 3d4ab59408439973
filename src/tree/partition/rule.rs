//! Applies a split's rule to the rows of a sample, through their byte bins where that is possible.

use super::kernel::{SIDES_PER_BATCH, partition_rows};
use crate::binning::{BinMapper, BinnedMatrix, ByteColumn, InputReader};
use crate::model::Rule;
use std::ops::Range;

/// A split's rule, bound to the bins or values of one sample.
pub enum BinnedRule<'a> {
    /// A row goes right if its bin minus `shift` is above `last_left`. A shift of 1 wraps the
    /// missing values' bin from 0 round to 255, which sends them right.
    Threshold { bins: ByteColumn<'a>, shift: u8, last_left: u8 },
    /// A row takes the side that the table has for its bin.
    Categories { bins: ByteColumn<'a>, side_of_bin: Box<[u8; 256]> },
    /// Reads the caller's values: the input has no byte bins, or the threshold is inside a bin.
    Values { reader: &'a InputReader<'a>, input: usize, rule: Rule },
}

impl<'a> BinnedRule<'a> {
    pub fn new(matrix: &'a BinnedMatrix<'a>, input: usize, rule: &Rule) -> Self {
        let on_bins = matrix.bytes.get(input);
        on_bins
            .and_then(|bins| Self::on_bins(bins, &matrix.mappers[input], rule))
            .unwrap_or_else(|| Self::Values { reader: &matrix.reader, input, rule: rule.clone() })
    }

    /// The rule in terms of bins, if all the values of each bin take the same side.
    fn on_bins(bins: ByteColumn<'a>, mapper: &BinMapper, rule: &Rule) -> Option<Self> {
        match rule {
            Rule::Groups(right) => {
                let side_of_bin = std::array::from_fn(|bin| right.contains(bin as u8).into());
                Some(Self::Categories { bins, side_of_bin: Box::new(side_of_bin) })
            }
            &Rule::Threshold { threshold, missing_right } => {
                let BinMapper::Cuts(cuts) = mapper else { return None };
                let n_cuts_below = cuts.partition_point(|&cut| cut < threshold);
                let upper_edge = cuts.get(n_cuts_below).copied().unwrap_or(f64::INFINITY);
                if upper_edge != threshold {
                    return None;
                }
                let shift = u8::from(missing_right);
                Some(Self::Threshold { bins, shift, last_left: n_cuts_below as u8 + 1 - shift })
            }
        }
    }

    /// Copies the rows that go left, and then the others. Returns the number on the left.
    pub fn partition(&self, from: &[u32], to: &mut [u32]) -> usize {
        partition_rows(
            from,
            to,
            #[inline(always)]
            |rows, sides| self.find_sides(rows, sides),
        )
    }

    /// Writes 1 for each row that goes right and 0 for the others, for up to [`SIDES_PER_BATCH`]
    /// rows.
    #[inline(always)]
    pub fn find_sides(&self, rows: &[u32], sides: &mut [u8]) {
        match self {
            &Self::Threshold { bins, shift, last_left } => {
                gather_bins(bins, rows, sides);
                for side in sides {
                    *side = u8::from(side.wrapping_sub(shift) > last_left);
                }
            }
            Self::Categories { bins, side_of_bin } => {
                gather_bins(*bins, rows, sides);
                for side in sides {
                    *side = side_of_bin[usize::from(*side)];
                }
            }
            Self::Values { reader, input, rule } => {
                let values = &mut [0.0; SIDES_PER_BATCH][..rows.len()];
                reader.read(*input, rows, values);
                let rows = sides.iter_mut().zip(values);
                // Looking at the rule first lets the loop for a threshold vectorise.
                if let &Rule::Threshold { threshold, missing_right } = rule {
                    let is_above = move |value| Rule::is_above(value, threshold, missing_right);
                    rows.for_each(|(side, value)| *side = is_above(*value).into());
                } else {
                    rows.for_each(|(side, value)| *side = rule.goes_right(*value).into());
                }
            }
        }
    }
}

/// The rows as a range, if they are consecutive and ascending.
/// A node's rows either all ascend or all descend, so the first and the last are enough to tell.
#[inline(always)]
pub fn as_range(rows: &[u32]) -> Option<Range<usize>> {
    let first = *rows.first()? as usize;
    let last = *rows.last()? as usize;
    let range = first..last + 1;
    (range.len() == rows.len()).then_some(range)
}

/// Copies the bin of each row to `out`.
fn gather_bins(column: ByteColumn, rows: &[u32], out: &mut [u8]) {
    /// The loop is unrolled by this factor, so that more loads are in flight.
    const UNROLL: usize = 8;

    let ByteColumn { bytes: bins, stride } = column;
    if stride > 1 {
        for (out, &row) in out.iter_mut().zip(rows) {
            *out = bins[row as usize * stride];
        }
        return;
    }
    if let Some(rows) = as_range(rows) {
        out.copy_from_slice(&bins[rows]);
        return;
    }
    let (row_chunks, last_rows) = rows.as_chunks::<UNROLL>();
    let (out_chunks, last_out) = out.as_chunks_mut::<UNROLL>();
    for (rows, out) in row_chunks.iter().zip(out_chunks) {
        for index in 0..UNROLL {
            out[index] = bins[rows[index] as usize];
        }
    }
    for (out, &row) in last_out.iter_mut().zip(last_rows) {
        *out = bins[row as usize];
    }
}
