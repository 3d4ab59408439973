//! An ensemble of stumps as one step function for each input, so that their number does not matter.

use super::TILE_ROWS;
use super::encode::{BinSplit, Encoder, TileBins};
use crate::memory;
use crate::model::{Node, Tree};
use crate::parallel::check_interrupt;
use std::collections::BTreeMap;

/// For each output and each column of bins, what all stumps together add in each bin.
pub struct StepFunctions(BTreeMap<(usize, usize), Vec<f64>>);

impl StepFunctions {
    /// Each tree must have one split. This reorders their sum, so their values must add up exactly.
    pub fn new<'a>(stumps: impl Iterator<Item = &'a Tree>, encoder: &Encoder) -> Self {
        let mut functions = BTreeMap::new();
        // For each function of numbers, each stump's last bin on the left, and its two values.
        let mut steps = BTreeMap::new();
        for stump in stumps {
            check_interrupt();
            let split = encoder.bin_split(&stump.splits[0]);
            let (BinSplit::Threshold { column, .. } | BinSplit::Groups { column, .. }) = split;
            let zeros = || -> Vec<f64> { memory::zeroed(encoder.last_bin(column) as usize + 1) };
            for output in 0..stump.width() {
                let [left, right] = stump.splits[0].children.map(|child| match child {
                    Node::Leaf(leaf) => stump.leaf_values(leaf as usize)[output],
                    Node::Split(_) => unreachable!("a stump has one split"),
                });
                let key = (stump.first_output as usize + output, column as usize);
                let sums = functions.entry(key).or_insert_with(zeros);
                match split {
                    BinSplit::Threshold { bin, missing_right, .. } => {
                        sums[0] += if missing_right { right } else { left };
                        let steps: &mut Vec<_> = steps.entry(key).or_default();
                        steps.push((bin as usize, left, right));
                    }
                    BinSplit::Groups { right: set, .. } => {
                        for (sum, group) in sums.iter_mut().zip(0..=u8::MAX) {
                            *sum += if set.contains(group) { right } else { left };
                        }
                    }
                }
            }
        }
        for (key, mut stumps) in steps {
            stumps.sort_unstable_by_key(|&(bin, ..)| bin);
            let mut total: f64 = stumps.iter().map(|&(_, left, _)| left).sum();
            let mut stumps = stumps.into_iter().peekable();
            let sums = functions.get_mut(&key).expect("each stump has made its function");
            for (bin, sum) in sums.iter_mut().enumerate().skip(1) {
                *sum = total;
                while let Some((_, left, right)) = stumps.next_if(|&(last, ..)| last == bin) {
                    total = total - left + right;
                }
            }
        }
        Self(functions)
    }

    /// Adds the stumps to the scores of the first rows of a tile.
    pub fn add(&self, bins: &[TileBins], n_rows: usize, scores: &mut [[f64; TILE_ROWS]]) {
        for (&(output, column), sums) in &self.0 {
            for (score, &bin) in scores[output][..n_rows].iter_mut().zip(&bins[column]) {
                *score += sums[bin as usize];
            }
        }
    }
}
