//! The total weight of the rows in each of a few cells.

use crate::memory;

/// An addition waits for the last one to the same sum, and many rows fall into one cell. So
/// neighbouring rows take turns among this many sums.
const N_TURNS: usize = 4;

#[derive(Default)]
pub struct WeightSums(Vec<[u64; N_TURNS]>);

impl WeightSums {
    /// Adds each row's weight to its cell, which is one of `n_cells`.
    #[inline(never)]
    pub fn add(&mut self, n_cells: usize, cells: &[u16], weights: &[u64]) {
        memory::resize(&mut self.0, n_cells, [0; N_TURNS]);
        let sums = &mut self.0[..];
        let (cells, last_cells) = cells.as_chunks::<N_TURNS>();
        // Some CPUs hold a load back until the addresses of all earlier stores are known, so
        // several rows' cells are loaded before any of their sums is stored.
        for (&cells, weights) in cells.iter().zip(weights.as_chunks::<N_TURNS>().0) {
            for (turn, cell) in unpack(cells).into_iter().enumerate() {
                sums[cell][turn] += weights[turn];
            }
        }
        for (&cell, weight) in last_cells.iter().zip(&weights[cells.len() * N_TURNS..]) {
            sums[usize::from(cell)][0] += weight;
        }
    }

    pub fn totals(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|sums| sums.iter().sum())
    }
}

/// Reads four cells with one load. The compiler would move separate loads down among the stores.
#[inline(always)]
fn unpack(cells: [u16; 4]) -> [usize; 4] {
    let word = u64::from_le_bytes(bytemuck::cast(cells.map(u16::to_le_bytes)));
    [0, 1, 2, 3].map(|at| usize::from((word >> (at * u16::BITS)) as u16))
}
