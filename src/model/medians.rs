//! Weighted medians, by which AdaBoost.R2 combines its learners.

use crate::memory;
use crate::parallel;
use std::cmp::Ordering;

/// Updating a row's median is about this many times the work of adding to its score, so blocks of
/// rows are that much shorter.
const MEDIAN_COST: usize = 8;
/// A running sum of weights is off by far less than this share of the total.
const ROUNDING_SHARE: f64 = 1e-9;

/// The lowest value at which the cumulative weight reaches half of `total`. It takes pairs of a
/// value and its weight, in ascending order of value.
pub fn weighted_median(ascending: impl Iterator<Item = (f64, f64)>, total: f64) -> f64 {
    let mut median = 0.0;
    let mut cumulative = 0.0;
    for (value, weight) in ascending {
        median = value;
        cumulative += weight;
        if cumulative >= total / 2.0 {
            break;
        }
    }
    median
}

/// A leaf's value, and the estimator weight of its tree.
#[derive(Clone, Copy)]
struct Leaf {
    value: f64,
    weight: f64,
}

/// The weighted median of each row's predictions so far. A new tree costs a row time in proportion
/// to the logarithm of the number of trees.
#[derive(Clone)]
pub struct RunningMedians {
    /// Every leaf of every tree. Rows refer to them by position, which takes little memory.
    all_leaves: Vec<Leaf>,
    rows: Vec<Halves>,
    total_weight: f64,
}

impl RunningMedians {
    pub fn new(n_rows: usize) -> Self {
        Self {
            all_leaves: Vec::new(),
            rows: memory::filled(Halves::default(), n_rows),
            total_weight: 0.0,
        }
    }

    /// Adds a tree with these leaf `values`, given each row's leaf. Writes each row's new median.
    pub fn add(&mut self, values: &[f64], weight: f64, leaves: &[u32], medians: &mut [f64]) {
        let first_leaf = self.all_leaves.len() as u32;
        memory::reserve(&mut self.all_leaves, values.len());
        self.all_leaves.extend(values.iter().map(|&value| Leaf { value, weight }));
        self.total_weight += weight;

        let all_leaves = &self.all_leaves[..];
        let total_weight = self.total_weight;
        let block_len = parallel::row_block_len(MEDIAN_COST * medians.len()) / MEDIAN_COST;
        let blocks = medians
            .chunks_mut(block_len)
            .zip(self.rows.chunks_mut(block_len))
            .zip(leaves.chunks(block_len));
        parallel::map(blocks, |((medians, rows), leaves)| {
            for ((median, halves), &leaf) in medians.iter_mut().zip(rows).zip(leaves) {
                halves.insert(first_leaf + leaf, all_leaves, total_weight);
                *median = halves.median(all_leaves, total_weight);
            }
        });
    }
}

/// The leaves that one row has reached, in two heaps whose tops meet at the median.
#[derive(Clone, Default)]
struct Halves {
    /// The median, and the leaves below it.
    lower: Heap<true>,
    upper: Heap<false>,
    lower_weight: f64,
}

impl Halves {
    fn insert(&mut self, leaf: u32, all: &[Leaf], total_weight: f64) {
        let new = all[leaf as usize];
        if self.lower.top(all).is_none_or(|median| new.value < median.value) {
            self.lower.push(leaf, all);
            self.lower_weight += new.weight;
        } else {
            self.upper.push(leaf, all);
        }

        let half = total_weight / 2.0;
        while let Some(lowest) = self.upper.top(all)
            && self.lower_weight < half
        {
            self.lower.push(self.upper.pop(all), all);
            self.lower_weight += lowest.weight;
        }
        while let Some(highest) = self.lower.top(all)
            && self.lower_weight - highest.weight >= half
        {
            self.upper.push(self.lower.pop(all), all);
            self.lower_weight -= highest.weight;
        }
    }

    fn median(&self, all: &[Leaf], total_weight: f64) -> f64 {
        let margin = ROUNDING_SHARE * total_weight;
        let excess = self.lower_weight - total_weight / 2.0;
        match self.lower.top(all) {
            Some(top) if margin < excess && excess < top.weight - margin => top.value,
            // Rounding decides here, so the weights are summed in the order that prediction uses.
            _ => {
                let mut leaves = [&self.lower.0[..], &self.upper.0[..]].concat();
                let value = |leaf: u32| all[leaf as usize].value;
                leaves.sort_unstable_by(|&a, &b| value(a).total_cmp(&value(b)).then(a.cmp(&b)));
                let ascending = leaves.iter().map(|&leaf| (value(leaf), all[leaf as usize].weight));
                weighted_median(ascending, total_weight)
            }
        }
    }
}

/// A binary heap of positions among `all` leaves, with the highest or the lowest value on top.
/// The standard library's cannot order by a table, and holding the values would take four times
/// the memory.
#[derive(Clone, Default)]
struct Heap<const HIGHEST_FIRST: bool>(Vec<u32>);

impl<const HIGHEST_FIRST: bool> Heap<HIGHEST_FIRST> {
    fn top(&self, all: &[Leaf]) -> Option<Leaf> {
        self.0.first().map(|&leaf| all[leaf as usize])
    }

    /// Whether the item in one slot belongs above that in another.
    fn precedes(&self, slot: usize, other: usize, all: &[Leaf]) -> bool {
        let value = |slot: usize| all[self.0[slot] as usize].value;
        let wanted = if HIGHEST_FIRST { Ordering::Greater } else { Ordering::Less };
        value(slot).partial_cmp(&value(other)) == Some(wanted)
    }

    fn push(&mut self, leaf: u32, all: &[Leaf]) {
        let mut slot = self.0.len();
        memory::push(&mut self.0, leaf);
        while slot > 0 && self.precedes(slot, (slot - 1) / 2, all) {
            self.0.swap(slot, (slot - 1) / 2);
            slot = (slot - 1) / 2;
        }
    }

    /// Takes the top of a heap that is not empty.
    fn pop(&mut self, all: &[Leaf]) -> u32 {
        let top = self.0.swap_remove(0);
        let mut slot = 0;
        while 2 * slot + 1 < self.0.len() {
            let left = 2 * slot + 1;
            let right_is_first = left + 1 < self.0.len() && self.precedes(left + 1, left, all);
            let child = left + usize::from(right_is_first);
            if !self.precedes(child, slot, all) {
                break;
            }
            self.0.swap(slot, child);
            slot = child;
        }
        top
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    const N_ROWS: usize = 40;
    const N_LEAVES: usize = 5;

    /// Equal weights of 0.1 put the half on the edge between two leaves, where rounding decides.
    #[test]
    fn running_medians_equal_those_of_a_full_sort() {
        let key = RngKey::new(0, Purpose::Rows);
        let weightings: [fn(RngKey) -> f64; 3] =
            [|_| 0.1, |key| 0.01 + key.uniform(), |key| 10f64.powi(key.below(30) as i32 - 15)];
        for weight_of in weightings {
            let mut running = RunningMedians::new(N_ROWS);
            let mut seen = vec![Vec::new(); N_ROWS];
            let mut medians = [0.0; N_ROWS];
            let mut total = 0.0;
            for key in (0..150).map(|round| key.at(round)) {
                let weight = weight_of(key);
                let values: Vec<f64> =
                    (0..N_LEAVES).map(|leaf| key.at(0).at(leaf).below(50) as f64).collect();
                let leaves: Vec<u32> =
                    (0..N_ROWS).map(|row| key.at(1).at(row).below(N_LEAVES) as u32).collect();
                running.add(&values, weight, &leaves, &mut medians);
                total += weight;
                for (row, pairs) in seen.iter_mut().enumerate() {
                    pairs.push((values[leaves[row] as usize], weight));
                    pairs.sort_by(|a, b| a.0.total_cmp(&b.0));
                    assert_eq!(medians[row], weighted_median(pairs.iter().copied(), total));
                }
            }
        }
    }
}
