//! The raw scores of some rows, brought up to date one tree at a time.

use crate::model::{Combine, Link, Tree};
use crate::numeric::simd::vectorized;
use crate::parallel;

/// The lowest value whose weight, with that of all below it, reaches half of `total`.
pub fn weighted_median(ascending: impl Iterator<Item = (f64, f64)>, total: f64) -> f64 {
    let (mut median, mut below) = (0.0, 0.0);
    for (value, weight) in ascending {
        (median, below) = (value, below + weight);
        if below >= total / 2.0 {
            break;
        }
    }
    median
}

/// Each row's values so far, in order, for an ensemble that predicts their median.
#[derive(Clone, Default)]
struct Ballots {
    /// The value of every leaf of every tree, and its tree's weight.
    leaves: Vec<(f64, f64)>,
    by_row: Vec<Vec<u32>>,
    total: f64,
}

#[derive(Clone)]
pub struct Scores {
    /// One output after another.
    pub values: Vec<f64>,
    n_rows: usize,
    n_outputs: usize,
    ballots: Option<Ballots>,
}

impl Scores {
    pub fn new(base: &[f64], combine: Combine, n_rows: usize, offset: Option<&[f64]>) -> Self {
        let mut values: Vec<f64> =
            base.iter().flat_map(|&base| std::iter::repeat_n(base, n_rows)).collect();
        values
            .iter_mut()
            .zip(offset.unwrap_or_default().iter().cycle())
            .for_each(|(score, offset)| *score += offset);
        let ballots = (combine == Combine::Median)
            .then(|| Ballots { by_row: vec![Vec::new(); n_rows], ..Ballots::default() });
        Self { values, n_rows, n_outputs: base.len(), ballots }
    }

    pub fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    pub fn output(&self, output: usize) -> &[f64] {
        &self.values[output * self.n_rows..][..self.n_rows]
    }

    pub fn outputs_mut(&mut self) -> impl Iterator<Item = &mut [f64]> {
        self.values
            .chunks_mut(self.n_rows.max(1))
            .chain(std::iter::repeat_with(Default::default))
            .take(self.n_outputs)
    }

    /// Becomes the weighted sum of other scores of the same rows.
    pub fn mix<'a>(&mut self, parts: impl Iterator<Item = (f64, &'a [f64])>) {
        self.values.fill(0.0);
        for (weight, values) in parts {
            vectorized!(
                self.values.iter_mut().zip(values).for_each(|(sum, value)| *sum += weight * value)
            );
        }
    }

    /// Takes in a tree, given its round's weight and each row's leaf.
    pub fn add(&mut self, tree: &Tree, weight: f64, leaves: &[u32]) {
        let Some(Ballots { leaves: known, by_row, total }) = &mut self.ballots else {
            return add_values(
                &mut self.values[tree.first_output as usize * self.n_rows..],
                tree,
                leaves,
            );
        };
        let (first, share) = (known.len() as u32, parallel::row_block_len(8 * self.n_rows) / 8);
        known.extend(tree.values.iter().map(|&value| (value, weight)));
        *total += weight;
        parallel::map(
            self.values.chunks_mut(share).zip(by_row.chunks_mut(share)).zip(leaves.chunks(share)),
            |((medians, by_row), leaves)| {
                for ((median, ballots), &leaf) in medians.iter_mut().zip(by_row).zip(leaves) {
                    let place = ballots.partition_point(|&ballot| {
                        known[ballot as usize].0 <= tree.values[leaf as usize]
                    });
                    ballots.insert(place, first + leaf);
                    *median = weighted_median(
                        ballots.iter().map(|&ballot| known[ballot as usize]),
                        *total,
                    );
                }
            },
        );
    }

    /// The scores, one row after another.
    pub fn by_row(&self) -> Vec<f64> {
        if self.n_outputs == 1 {
            return self.values.clone();
        }
        let (n_outputs, mut rows) = (self.n_outputs(), vec![0.0; self.values.len()]);
        for (output, scores) in self.values.chunks(self.n_rows.max(1)).enumerate() {
            rows[output..]
                .iter_mut()
                .step_by(n_outputs)
                .zip(scores)
                .for_each(|(slot, &score)| *slot = score);
        }
        rows
    }

    /// The predictions, one row after another.
    pub fn predictions(&self, link: Link) -> Vec<f64> {
        let mut predictions = vec![0.0; self.n_rows * link.width(self.n_outputs())];
        let scores = self.by_row();
        vectorized!(link.apply(self.n_outputs(), &scores, &mut predictions));
        predictions
    }
}

/// Adds each row's leaf values to `scores`, which start at the tree's first output.
pub fn add_values(scores: &mut [f64], tree: &Tree, leaves: &[u32]) {
    let share = parallel::row_block_len(leaves.len());
    let outputs = scores.chunks_mut(leaves.len().max(1)).take(tree.width()).enumerate();
    let tasks = outputs.flat_map(|(output, scores)| {
        scores.chunks_mut(share).zip(leaves.chunks(share)).map(move |part| (output, part))
    });
    parallel::map_if(share < leaves.len(), tasks, |(output, (scores, leaves))| {
        let values: Vec<f64> =
            tree.values[output..].iter().step_by(tree.width()).copied().collect();
        scores.iter_mut().zip(leaves).for_each(|(score, &leaf)| *score += values[leaf as usize]);
    });
}
