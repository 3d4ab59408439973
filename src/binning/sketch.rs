//! A summary of all of a column's values that no order or division of the rows can change.
//!
//! Values fall into cells by their leading bits. Each pass over the rows counts them, and cells that
//! are too full are then divided for the next. Most columns need two passes.

use crate::numeric::math::{from_order_key, order_key};
use crate::numeric::simd::vectorized;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Values that lie close together, and their weight.
#[derive(Clone, Copy)]
pub struct Cluster {
    pub min: f64,
    pub max: f64,
    pub weight: f64,
}

/// Divided cells hold about this fraction of a bin.
const CELLS_PER_BIN: f64 = 8.0;

#[derive(Clone, Copy)]
struct Cell {
    weight: u64,
    min: u64,
    max: u64,
    /// How far on the first child is, and the last from the first. Both are 0 if it is not divided.
    to_children: u32,
    last_child: u16,
    /// Each child spans `2^shift` keys.
    shift: u8,
}

const EMPTY: Cell =
    Cell { weight: 0, min: u64::MAX, max: 0, to_children: 0, last_child: 0, shift: 0 };

/// What a pass found: the weight and the least and greatest key in each cell that has values.
/// Cells go by their root in the first pass, and then by their place in the order.
#[derive(Serialize, Deserialize)]
pub struct Census(BTreeMap<usize, [u64; 3]>);

impl Census {
    pub fn merge(&mut self, other: Self) {
        for (place, [weight, min, max]) in other.0 {
            let known = self.0.entry(place).or_insert([0, min, max]);
            *known = [known[0] + weight, known[1].min(min), known[2].max(max)];
        }
    }
}

pub struct Grid {
    /// The cell for each sign and exponent, or 0 while there is none.
    roots: Box<[u16; 4097]>,
    cells: Vec<Cell>,
    /// The undivided cells in order of value. Empty until the first pass ends.
    order: Vec<u32>,
    depth: usize,
}

impl Grid {
    pub fn new() -> Self {
        Self { roots: Box::new([0; 4097]), cells: vec![EMPTY], order: Vec::new(), depth: 0 }
    }

    /// Counts values with their weights. Missing values are passed over.
    pub fn add(&mut self, values: &[f64], mut weights: impl Iterator<Item = u64>) {
        let (mut keys, mut places) = ([0; 256], [0; 256]);
        for values in values.chunks(keys.len()) {
            let (keys, places) = (&mut keys[..values.len()], &mut places[..values.len()]);
            vectorized!(
                keys.iter_mut().zip(values).for_each(|(key, &value)| *key = order_key(value))
            );
            for (place, &key) in places.iter_mut().zip(&*keys) {
                // Missing values have the spare root at the start, which is never read.
                *place = self.root((key >> 52) as usize + usize::from(key != 0));
            }
            // All values go down a level together, so that no step is a branch to guess.
            let cells = &mut self.cells[..];
            for _ in 0..self.depth {
                for (place, &key) in places.iter_mut().zip(&*keys) {
                    let cell = &cells[*place as usize];
                    // A value that the caller changed between passes must not index past the children.
                    let child = (key.wrapping_sub(cell.min) >> cell.shift)
                        .min(cell.last_child.into()) as u32;
                    *place = place.wrapping_add(cell.to_children).wrapping_add(child);
                }
            }
            for ((&place, &key), weight) in places.iter().zip(&*keys).zip(&mut weights) {
                let cell = &mut cells[place as usize];
                cell.weight += weight;
                if self.depth > 0 || key < cell.min || key > cell.max {
                    (cell.min, cell.max) = (cell.min.min(key), cell.max.max(key));
                }
            }
        }
    }

    pub fn census(&self) -> Census {
        let cells: Vec<u32> = if self.depth == 0 {
            self.roots.iter().map(|&root| root.into()).collect()
        } else {
            self.order.clone()
        };
        let found = cells
            .into_iter()
            .map(|at| self.cells[at as usize])
            .enumerate()
            .filter(|(_, cell)| cell.weight > 0);
        Census(found.map(|(place, cell)| (place, [cell.weight, cell.min, cell.max])).collect())
    }

    /// Takes the census of all workers' rows for this pass's own.
    pub fn adopt(&mut self, census: Census) {
        for (place, [weight, min, max]) in census.0 {
            let at = if self.depth == 0 { self.root(place) } else { self.order[place] };
            self.cells[at as usize] = Cell { weight, min, max, ..EMPTY };
        }
    }

    #[inline(always)]
    fn root(&mut self, slot: usize) -> u32 {
        if self.roots[slot] == 0 {
            self.roots[slot] = self.cells.len() as u16;
            self.cells.push(EMPTY);
        }
        self.roots[slot].into()
    }

    /// Ends a pass. Gives the clusters, in units of `row_weight`, if they are fine enough for
    /// `max_bins` bins. Otherwise the grid is now finer and wants the same rows again.
    pub fn finish_pass(&mut self, max_bins: usize, row_weight: f64) -> Option<Vec<Cluster>> {
        if self.order.is_empty() {
            self.order = self.roots[1..]
                .iter()
                .filter(|&&root| root != 0)
                .map(|&root| root.into())
                .collect();
        }
        self.order.retain(|&at| self.cells[at as usize].weight > 0);
        let cluster = |cell: Cell| Cluster {
            min: from_order_key(cell.min),
            max: from_order_key(cell.max),
            weight: cell.weight as f64 / row_weight,
        };
        let clusters: Vec<Cluster> =
            self.order.iter().map(|&at| cluster(self.cells[at as usize])).collect();
        let bin_weight = bin_weight(&clusters, max_bins);
        // While every value might get a bin of its own, even the lightest must be told apart.
        let (too_heavy, fewest_parts) =
            if clusters.len() <= max_bins { (0.0, 64.0) } else { (0.75 * bin_weight, 8.0) };
        let too_coarse =
            |cluster: &Cluster| cluster.min < cluster.max && cluster.weight > too_heavy;
        if !clusters.iter().any(too_coarse) {
            return Some(clusters);
        }
        for (at, cluster) in std::mem::take(&mut self.order).into_iter().zip(&clusters) {
            self.cells[at as usize].weight = 0;
            if too_coarse(cluster) {
                let parts = (CELLS_PER_BIN * cluster.weight / bin_weight).max(fewest_parts);
                self.divide(at as usize, parts.min(8.0 + 4.0 * cluster.weight) as u64);
            } else {
                self.order.push(at);
            }
        }
        self.depth += 1;
        None
    }

    /// Divides a cell into at least `parts` children, or one for each key if that is fewer.
    fn divide(&mut self, at: usize, parts: u64) {
        let (first, span) = (self.cells.len(), self.cells[at].max - self.cells[at].min);
        let shift = (span / parts).checked_ilog2().unwrap_or(0);
        let (to_children, last_child) = ((first - at) as u32, (span >> shift) as u16);
        self.cells[at] = Cell { to_children, last_child, shift: shift as u8, ..self.cells[at] };
        self.cells.resize(first + (span >> shift) as usize + 1, EMPTY);
        self.order.extend(first as u32..self.cells.len() as u32);
    }
}

/// The weight of an even bin, once each value that is heavier than that has a bin of its own.
pub fn bin_weight(clusters: &[Cluster], max_bins: usize) -> f64 {
    let mut even = f64::INFINITY;
    loop {
        let light =
            clusters.iter().filter(|cluster| cluster.min < cluster.max || cluster.weight < even);
        let (count, weight) =
            light.fold((0, 0.0), |(count, weight), cluster| (count + 1, weight + cluster.weight));
        let next = weight / max_bins.saturating_sub(clusters.len() - count).max(1) as f64;
        if count == 0 || next >= even {
            return even;
        }
        even = next;
    }
}
