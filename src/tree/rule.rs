//! A split's rule, applied to the rows of a sample.

use super::partition::SIDES;
use crate::binning::{BinMapper, BinnedMatrix, ByteColumn, InputReader};
use crate::model::Rule;
use std::ops::Range;

pub enum Test<'a> {
    /// Bins above `last_left` go right. Taking `shift` off first wraps the missing bin to the top.
    Threshold {
        bins: ByteColumn<'a>,
        shift: u8,
        last_left: u8,
    },
    Groups {
        bins: ByteColumn<'a>,
        sides: Box<[u8; 256]>,
    },
    /// For inputs without byte bins, and thresholds that fall inside a bin.
    Values {
        reader: &'a InputReader<'a>,
        input: usize,
        rule: Rule,
    },
}

impl<'a> Test<'a> {
    pub fn new(columns: &'a BinnedMatrix<'a>, input: usize, rule: &Rule) -> Self {
        match (rule, &columns.mappers[input], columns.bytes.get(input)) {
            (Rule::Groups(right), _, Some(bins)) => {
                return Self::Groups {
                    bins,
                    sides: Box::new(std::array::from_fn(|bin| right.contains(bin as u8).into())),
                };
            }
            (&Rule::Threshold { threshold, missing_right }, BinMapper::Cuts(cuts), Some(bins)) => {
                let (below, shift) =
                    (cuts.partition_point(|&cut| cut < threshold), u8::from(missing_right));
                if *cuts.get(below).unwrap_or(&f64::INFINITY) == threshold {
                    return Self::Threshold { bins, shift, last_left: below as u8 + 1 - shift };
                }
            }
            _ => {}
        }
        Self::Values { reader: &columns.reader, input, rule: rule.clone() }
    }

    /// Writes 1 for each row that goes right and 0 for the others, for up to [`SIDES`] rows.
    #[inline(always)]
    pub fn find_sides(&self, rows: &[u32], sides: &mut [u8]) {
        match self {
            &Self::Threshold { bins, shift, last_left } => {
                gather(bins, rows, sides);
                sides
                    .iter_mut()
                    .for_each(|side| *side = u8::from(side.wrapping_sub(shift) > last_left));
            }
            Self::Groups { bins, sides: of_bin } => {
                gather(*bins, rows, sides);
                sides.iter_mut().for_each(|side| *side = of_bin[usize::from(*side)]);
            }
            Self::Values { reader, input, rule } => {
                let values = &mut [0.0; SIDES][..rows.len()];
                reader.read(*input, rows, values);
                sides
                    .iter_mut()
                    .zip(values)
                    .for_each(|(side, value)| *side = rule.goes_right(*value).into());
            }
        }
    }
}

/// A node's rows ascend or descend, so the first and last tell whether they ascend without a gap.
#[inline(always)]
pub fn as_range(rows: &[u32]) -> Option<Range<usize>> {
    let range = *rows.first()? as usize..*rows.last()? as usize + 1;
    (range.len() == rows.len()).then_some(range)
}

fn gather(ByteColumn { bytes: bins, stride }: ByteColumn, rows: &[u32], out: &mut [u8]) {
    if stride > 1 {
        return out.iter_mut().zip(rows).for_each(|(out, &row)| *out = bins[row as usize * stride]);
    }
    if let Some(rows) = as_range(rows) {
        return out.copy_from_slice(&bins[rows]);
    }
    let ((eights, rest), (out_eights, out_rest)) =
        (rows.as_chunks::<8>(), out.as_chunks_mut::<8>());
    for (rows, out) in eights.iter().zip(out_eights) {
        for at in 0..8 {
            out[at] = bins[rows[at] as usize];
        }
    }
    out_rest.iter_mut().zip(rest).for_each(|(out, &row)| *out = bins[row as usize]);
}
