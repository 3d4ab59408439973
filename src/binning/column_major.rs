//! Bins stored column by column, which is the layout that partitioning rows reads fastest.
//!
//! Histograms read the same bins row by row from the feature groups, so each bin is stored twice.
//! For large data that costs too much memory, and the columns are dropped. A column is then copied
//! back out of its feature group when a tree first splits on it, until half of the inputs have one.
//! Splits on the others read the feature group itself, which is slower. Inputs in bundles always keep
//! their columns, and count towards that half.

use super::FeatureGroup;
use crate::memory;
use crate::parallel;
use once_cell::race::OnceBox;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Up to this many bytes, every input keeps its column.
const MAX_DUPLICATED_BYTES: usize = 1 << 27;

/// One input's bins. A row's bin is at `stride` times its number.
#[derive(Clone, Copy)]
pub struct ByteColumn<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

impl<'a> ByteColumn<'a> {
    /// The bins of this row and of all later ones.
    #[inline(always)]
    pub fn starting_at(self, row: usize) -> impl Iterator<Item = u8> + 'a {
        self.bytes[row * self.stride..].iter().step_by(self.stride).copied()
    }
}

pub struct ColumnMajorBins {
    /// Unset for a column that was dropped, and empty for an input that will never have one.
    ///
    /// A lock would not do. While a thread waits for the others' help with a copy, it may take up a task
    /// that asks for the same column.
    columns: Vec<OnceBox<Vec<u8>>>,
    groups: Arc<[FeatureGroup]>,
    /// The feature group and the lane of each input whose column was dropped.
    dropped: Vec<Option<(usize, usize)>>,
    n_rows: usize,
    /// How many more columns may be copied back.
    n_copies_left: AtomicUsize,
}

impl ColumnMajorBins {
    /// Takes each input's column, and the feature groups that hold the same bins, if there are any.
    pub fn new(columns: Vec<Vec<u8>>, groups: Arc<[FeatureGroup]>) -> Self {
        let n_rows = columns.iter().map(Vec::len).max().unwrap_or(0);
        let mut dropped = vec![None; columns.len()];
        if columns.iter().map(Vec::len).sum::<usize>() > MAX_DUPLICATED_BYTES {
            for (at, group) in groups.iter().enumerate() {
                for (lane, &input) in group.inputs.iter().enumerate() {
                    dropped[input] = group.lane(lane).and(Some((at, lane)));
                }
            }
        }
        let columns = (columns.into_iter().zip(&dropped))
            .map(|(column, place)| match place {
                Some(_) => OnceBox::new(),
                None => OnceBox::with_value(Box::new(column)),
            })
            .collect();
        let n_inputs: usize = groups.iter().map(|group| group.inputs.len()).sum();
        let n_kept = n_inputs - dropped.iter().flatten().count();
        let n_copies_left = AtomicUsize::new((n_inputs / 2).saturating_sub(n_kept));
        Self { columns, groups, dropped, n_rows, n_copies_left }
    }

    /// The bins of an input that a tree splits on. `None` if it must be read from the caller's data.
    pub fn get(&self, input: usize) -> Option<ByteColumn<'_>> {
        self.columns[input].get_or_init(|| match self.in_group(input) {
            Some(lane) if self.reserve_copy() => Box::new(self.copy(lane)),
            _ => Box::default(),
        });
        self.peek(input)
    }

    /// Like [`ColumnMajorBins::get`], for a single pass that is not worth a copy.
    pub fn peek(&self, input: usize) -> Option<ByteColumn<'_>> {
        match self.columns[input].get() {
            Some(bytes) if !bytes.is_empty() => Some(ByteColumn { bytes, stride: 1 }),
            _ => self.in_group(input),
        }
    }

    fn in_group(&self, input: usize) -> Option<ByteColumn<'_>> {
        self.dropped[input].and_then(|(group, lane)| self.groups[group].lane(lane))
    }

    fn reserve_copy(&self) -> bool {
        let one_fewer = |left: usize| left.checked_sub(1);
        self.n_copies_left.try_update(Ordering::Relaxed, Ordering::Relaxed, one_fewer).is_ok()
    }

    fn copy(&self, lane: ByteColumn) -> Vec<u8> {
        let mut column = memory::zeroed(self.n_rows);
        parallel::map_row_blocks(self.n_rows, &mut column[..], |rows, bins| {
            bins.iter_mut().zip(lane.starting_at(rows.start)).for_each(|(bin, found)| *bin = found);
        });
        column
    }
}
