//! A summary of all of a column's values that no order or division of the rows can change.
//!
//! Values fall into cells by their leading bits. Each pass over the rows counts them, and cells that
//! are too full are then divided for the next. Most columns need two passes.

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
    /// The first child, or 0 for a cell that is not divided.
    first: u32,
    /// Each child spans `2^shift` keys.
    shift: u32,
}

const EMPTY: Cell = Cell { weight: 0, min: u64::MAX, max: 0, first: 0, shift: 0 };

/// An integer with the order of the value. Both zeros get the same.
#[inline(always)]
pub fn key_of(value: f64) -> u64 {
    let bits = (value + 0.0).to_bits();
    bits ^ ((bits as i64 >> 63) as u64 | 1 << 63)
}

pub fn value_of(key: u64) -> f64 {
    f64::from_bits(if key >> 63 == 1 { key ^ 1 << 63 } else { !key })
}

pub struct Grid {
    /// The cell for each sign and exponent, or 0 while there is none.
    roots: Box<[u16; 4096]>,
    cells: Vec<Cell>,
    /// The undivided cells in order of value. Empty until the first pass ends.
    order: Vec<u32>,
}

impl Grid {
    pub fn new() -> Self {
        Self { roots: Box::new([0; 4096]), cells: vec![EMPTY], order: Vec::new() }
    }

    /// Counts values with their weights. Missing values are passed over.
    pub fn add(&mut self, values: &[f64], weights: impl Iterator<Item = u64>) {
        for (&value, weight) in values.iter().zip(weights) {
            let key = key_of(value);
            let root = &mut self.roots[if value.is_nan() { continue } else { key >> 52 } as usize];
            if *root == 0 {
                *root = self.cells.len() as u16;
                self.cells.push(EMPTY);
            }
            let mut cell = &mut self.cells[usize::from(*root)];
            while cell.first != 0 {
                // A value that the caller changed between passes must not index past the children.
                let child = cell.first as usize
                    + ((key.min(cell.max).max(cell.min) - cell.min) >> cell.shift) as usize;
                cell = &mut self.cells[child];
            }
            cell.weight += weight;
            cell.min = cell.min.min(key);
            cell.max = cell.max.max(key);
        }
    }

    /// Ends a pass. Gives the clusters, in units of `row_weight`, if they are fine enough for
    /// `max_bins` bins. Otherwise the grid is now finer and wants the same rows again.
    pub fn finish_pass(&mut self, max_bins: usize, row_weight: f64) -> Option<Vec<Cluster>> {
        if self.order.is_empty() {
            self.order =
                self.roots.iter().filter(|&&root| root != 0).map(|&root| root.into()).collect();
        }
        self.order.retain(|&at| self.cells[at as usize].weight > 0);
        let cluster = |cell: Cell| Cluster {
            min: value_of(cell.min),
            max: value_of(cell.max),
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
        None
    }

    /// Divides a cell into at least `parts` children, or one for each key if that is fewer.
    fn divide(&mut self, at: usize, parts: u64) {
        let (first, span) = (self.cells.len(), self.cells[at].max - self.cells[at].min);
        let shift = (span / parts).checked_ilog2().unwrap_or(0);
        self.cells[at] = Cell { first: first as u32, shift, ..self.cells[at] };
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
