//! The raw scores of a fixed set of rows, updated one tree at a time as boosting goes on.

use super::medians::RunningMedians;
use super::{Combine, Link, Tree};
use crate::memory;
use crate::numeric::simd::vectorized;
use crate::parallel;

/// The raw scores of some rows under the trees so far.
#[derive(Clone)]
pub struct Scores {
    /// All rows' scores for the first output, then all for the second, and so on.
    pub values: Vec<f64>,
    n_rows: usize,
    n_outputs: usize,
    /// Present if the scores are weighted medians, and not sums.
    medians: Option<RunningMedians>,
}

impl Scores {
    /// The scores before any tree. An offset has one column, or one for each output.
    pub fn new(base: &[f64], combine: Combine, n_rows: usize, offset: Option<&[f64]>) -> Self {
        let mut values = Vec::new();
        parallel::reserve(&mut values, base.len() * n_rows);
        let mut offset_columns = offset.unwrap_or_default().chunks(n_rows.max(1)).cycle();
        for &base in base {
            parallel::check_interrupt();
            match offset_columns.next() {
                Some(column) => values.extend(column.iter().map(|offset| base + offset)),
                None => values.extend(std::iter::repeat_n(base, n_rows)),
            }
        }
        let medians = (combine == Combine::Median).then(|| RunningMedians::new(n_rows));
        Self { values, n_rows, n_outputs: base.len(), medians }
    }

    /// Sums that start at zero, for the same rows and outputs.
    pub fn zeros_like(&self) -> Self {
        Self { values: memory::zeroed(self.values.len()), medians: None, ..*self }
    }

    pub fn n_rows(&self) -> usize {
        self.n_rows
    }

    pub fn n_outputs(&self) -> usize {
        self.n_outputs
    }

    /// Every row's score for one output.
    pub fn output(&self, output: usize) -> &[f64] {
        &self.values[output * self.n_rows..][..self.n_rows]
    }

    /// The scores of each output. A worker without rows still gets an empty slice for each.
    pub fn outputs_mut(&mut self) -> impl Iterator<Item = &mut [f64]> {
        let empty_slices = std::iter::repeat_with(Default::default);
        self.values.chunks_mut(self.n_rows.max(1)).chain(empty_slices).take(self.n_outputs)
    }

    /// Replaces the scores by a weighted sum of other scores of the same rows.
    pub fn set_weighted_sum<'a>(&mut self, parts: impl Iterator<Item = (f64, &'a [f64])>) {
        let parts = Vec::from_iter(parts);
        parallel::map_row_blocks(self.values.len(), &mut self.values[..], |block, sums| {
            sums.fill(0.0);
            for &(weight, values) in &parts {
                let pairs = sums.iter_mut().zip(&values[block.clone()]);
                vectorized!(pairs.for_each(|(sum, value)| *sum += weight * value));
            }
        });
    }

    /// Adds a tree, given its round's weight and each row's leaf.
    pub fn add(&mut self, tree: &Tree, weight: f64, leaves: &[u32]) {
        match &mut self.medians {
            Some(medians) => medians.add(&tree.values, weight, leaves, &mut self.values),
            None => {
                let start = tree.first_output as usize * self.n_rows;
                add_values(&mut self.values[start..], tree, leaves);
            }
        }
    }

    /// Like [`Scores::add`], for any learner whose leaves have a value for every output.
    pub fn add_leaves(&mut self, leaf_values: &[f64], weight: f64, leaves: &[u32]) {
        match &mut self.medians {
            Some(medians) => medians.add(leaf_values, weight, leaves, &mut self.values),
            None => add_leaf_values(&mut self.values, leaf_values, self.n_outputs, leaves),
        }
    }

    /// The scores in row-major order.
    pub fn by_row(&self) -> Vec<f64> {
        if self.n_outputs == 1 {
            return memory::copy(&self.values);
        }
        let mut rows = memory::zeroed(self.values.len());
        for (output, scores) in self.values.chunks(self.n_rows.max(1)).enumerate() {
            parallel::check_interrupt();
            let slots = rows[output..].iter_mut().step_by(self.n_outputs);
            slots.zip(scores).for_each(|(slot, &score)| *slot = score);
        }
        rows
    }

    /// The predictions in row-major order.
    pub fn predictions(&self, link: &Link) -> Vec<f64> {
        let mut predictions = memory::zeroed(self.n_rows * link.width(self.n_outputs));
        let scores = self.by_row();
        vectorized!(link.apply(self.n_outputs, &scores, &mut predictions));
        predictions
    }
}

/// Adds each row's leaf values to `scores`, which start at the tree's first output.
pub fn add_values(scores: &mut [f64], tree: &Tree, leaves: &[u32]) {
    add_leaf_values(scores, &tree.values, tree.width(), leaves);
}

fn add_leaf_values(scores: &mut [f64], leaf_values: &[f64], width: usize, leaves: &[u32]) {
    let n_rows = leaves.len();
    let block_len = parallel::row_block_len(n_rows);
    let outputs = scores.chunks_mut(n_rows.max(1)).take(width).enumerate();
    let tasks = outputs.flat_map(|(output, scores)| {
        let blocks = scores.chunks_mut(block_len).zip(leaves.chunks(block_len));
        blocks.map(move |block| (output, block))
    });
    parallel::map_if(block_len < n_rows, tasks, |(output, (scores, leaves))| {
        let values: Vec<f64> =
            memory::collect(leaf_values.iter().skip(output).step_by(width).copied());
        for (score, &leaf) in scores.iter_mut().zip(leaves) {
            *score += values[leaf as usize];
        }
    });
}
