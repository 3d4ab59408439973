//! Byte bins stored by column, as parting rows wants them.

use super::FeatureGroup;
use crate::parallel;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

/// Past this many bytes, only the half of the inputs that trees ask about first keep a column.
const MOST_BYTES: usize = 1 << 27;

/// One input's bins: a row's is at `stride` times its number.
#[derive(Clone, Copy)]
pub struct ByteColumn<'a> {
    pub bytes: &'a [u8],
    pub stride: usize,
}

pub struct ColumnMajorBins {
    /// Empty for an input without a copy.
    copies: Vec<OnceLock<Vec<u8>>>,
    groups: Arc<[FeatureGroup]>,
    /// The panel and lane of each input whose copy was given up.
    places: Vec<Option<(usize, usize)>>,
    n_rows: usize,
    n_spare: AtomicUsize,
}

impl ColumnMajorBins {
    /// Columns that the `groups`, if there are any, hold as well.
    pub fn new(columns: Vec<Vec<u8>>, groups: Arc<[FeatureGroup]>) -> Self {
        let (mut places, n_rows) =
            (vec![None; columns.len()], columns.iter().map(Vec::len).max().unwrap_or(0));
        if columns.iter().map(Vec::len).sum::<usize>() > MOST_BYTES {
            for (at, panel) in groups.iter().enumerate() {
                panel
                    .inputs
                    .iter()
                    .enumerate()
                    .for_each(|(lane, &input)| places[input] = Some((at, lane)));
            }
        }
        let kept = |(column, place): (Vec<u8>, &Option<_>)| {
            if place.is_some() { OnceLock::new() } else { column.into() }
        };
        let n_spare = AtomicUsize::new(places.iter().flatten().count() / 2);
        Self {
            copies: columns.into_iter().zip(&places).map(kept).collect(),
            groups,
            places,
            n_rows,
            n_spare,
        }
    }

    /// `None` for an input that must be read from the caller's data.
    pub fn get(&self, input: usize) -> Option<ByteColumn<'_>> {
        let in_panel = self.places[input].map(|(panel, lane)| self.groups[panel].lane(lane));
        let copy = self.copies[input].get_or_init(|| {
            let has_room = |_: &ByteColumn| {
                self.n_spare
                    .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |n| n.checked_sub(1))
                    .is_ok()
            };
            in_panel.filter(has_room).map_or(Vec::new(), |lane| self.copy(lane))
        });
        if copy.is_empty() { in_panel } else { Some(ByteColumn { bytes: copy, stride: 1 }) }
    }

    fn copy(&self, ByteColumn { bytes, stride }: ByteColumn) -> Vec<u8> {
        let (mut copy, share) = (vec![0; self.n_rows], parallel::row_block_len(self.n_rows));
        parallel::map(copy.chunks_mut(share).zip(bytes.chunks(share * stride)), |(copy, rows)| {
            copy.iter_mut().zip(rows.iter().step_by(stride)).for_each(|(bin, &found)| *bin = found)
        });
        copy
    }
}
