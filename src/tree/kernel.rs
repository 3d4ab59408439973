//! The innermost loop of training: one addition to memory for each row and input.

use crate::binning::{LANES, PANEL_INPUTS, Panel};
use crate::simd::prefetch;

/// One bin of [`LANES`] inputs. Keeping inputs side by side lets the scan work on several at once.
pub type Cell = [i64; LANES];

/// Every bin of [`LANES`] inputs. The spare cell keeps blocks out of each other's cache sets.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub struct Block(pub [Cell; 257]);

/// Rows are fetched this far ahead, since those of a deep node lie far apart.
const LOOK_AHEAD: usize = 24;

/// Adds each value to the bins of its row.
pub fn add(blocks: &mut [Block], panel: &Panel, rows: &[u32], values: &[i64]) {
    let kernel = match panel.inputs.len().div_ceil(2) * 2 {
        ..=2 => add_lanes::<2, 8>,
        4 => add_lanes::<4, 8>,
        6 => add_lanes::<6, 8>,
        8 => add_lanes::<8, 8>,
        10 => add_lanes::<10, 16>,
        12 => add_lanes::<12, 16>,
        14 => add_lanes::<14, 16>,
        16 => add_lanes::<16, 16>,
        18 => add_lanes::<18, 32>,
        20 => add_lanes::<20, 32>,
        22 | 24 => add_lanes::<24, 32>,
        26 | 28 => add_lanes::<28, 32>,
        _ => add_lanes::<PANEL_INPUTS, 32>,
    };
    kernel(blocks, panel.bytes(), rows, values);
}

fn add_lanes<const WIDTH: usize, const STRIDE: usize>(
    blocks: &mut [Block],
    bytes: &[u8],
    rows: &[u32],
    values: &[i64],
) {
    let (blocks, bins) = (&mut blocks[..WIDTH.div_ceil(LANES)], bytes.as_chunks::<STRIDE>().0);
    for (at, (&row, &value)) in rows.iter().zip(values).enumerate() {
        if let Some(&later) = rows.get(at + LOOK_AHEAD) {
            prefetch(bins, later as usize);
        }
        let bins = &bins[row as usize];
        for lane in 0..WIDTH {
            let cell = &mut blocks[lane / LANES].0[usize::from(bins[lane])][lane % LANES];
            *cell = cell.wrapping_add(value);
        }
    }
}
