//! Staged prediction: the output after each round, for about the cost of one prediction in all.

use super::output::write_output;
use super::{Model, Output, PredictOptions};
use crate::data::Table;
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::Scores;
use crate::parallel::{check_interrupt, interruptible};
use std::collections::VecDeque;

/// Leaves are found for many trees at once, so that the table is encoded once for all of them.
/// About this many leaf indices are kept, which is 32 MB.
const MAX_LEAVES_AHEAD: usize = 1 << 23;
/// More trees at once would save little, and are wasted on a caller who stops early.
const MAX_TREES_AHEAD: usize = 256;
/// Leaves are transposed in blocks of this many rows, which stay in the cache.
const TRANSPOSE_ROWS: usize = 128;

/// The state of a staged prediction. Every call must pass the same model and table.
#[derive(Default)]
pub struct Stages {
    /// The length of the first call's table.
    n_rows: Option<usize>,
    /// The raw scores after the rounds so far.
    scores: Option<Scores>,
    n_rounds: usize,
    /// The sum of those rounds' weights.
    total_weight: f64,
    /// Whether an interrupt or a lack of memory has left the scores between two rounds.
    is_within_round: bool,
    /// For each of the next trees, each row's leaf.
    leaves_ahead: VecDeque<Vec<u32>>,
}

impl Stages {
    /// The output after one more round, or `None` after the last.
    pub fn next(
        &mut self,
        model: &Model,
        table: &Table,
        output: Output,
        options: PredictOptions,
    ) -> Result<Option<Vec<f64>>> {
        interruptible(options.poll, || self.advance(model, table, output, options))
    }

    fn advance(
        &mut self,
        model: &Model,
        table: &Table,
        output: Output,
        options: PredictOptions,
    ) -> Result<Option<Vec<f64>>> {
        let ensemble = model.ensemble();
        let n_rows = table.n_rows();
        ensure!(!self.is_within_round, "this staged prediction was interrupted; start it again");
        ensure!(
            *self.n_rows.get_or_insert(n_rows) == n_rows,
            "X changed during a staged prediction"
        );
        model.check_request(n_rows, output, options.offset)?;
        if self.n_rounds >= ensemble.n_rounds() {
            return Ok(None);
        }

        if n_rows == 0 {
            // There is nothing to compute, but the columns must still be the model's.
            self.n_rounds += 1;
            return model.compute(table, output, options).map(Some);
        }

        let trees_per_round = ensemble.round(0).len();
        let first_tree = self.n_rounds * trees_per_round;
        if self.leaves_ahead.is_empty() {
            let n_wanted = (MAX_LEAVES_AHEAD / n_rows).clamp(1, MAX_TREES_AHEAD);
            let n_left = ensemble.trees.len() - first_tree;
            let n_trees = n_wanted.next_multiple_of(trees_per_round).min(n_left);
            let leaves = model.leaves(table, first_tree..first_tree + n_trees, options)?;
            self.leaves_ahead = transpose(&leaves, n_trees).into();
        }

        // The engine may have rounded the values that it sums. Adding those same values makes the
        // last stage equal the prediction, bit for bit.
        let (base, trees) = if model.predicts_median() {
            (&ensemble.base, &ensemble.trees)
        } else {
            (&model.engine().base, &model.engine().trees)
        };
        let scores =
            self.scores.get_or_insert_with(|| Scores::new(base, ensemble.combine, n_rows, None));
        self.is_within_round = true;
        let round_leaves = self.leaves_ahead.drain(..trees_per_round);
        for (tree, leaves) in trees[first_tree..].iter().zip(round_leaves) {
            scores.add(tree, ensemble.round_weights[self.n_rounds], &leaves);
        }
        self.total_weight += ensemble.round_weights[self.n_rounds];
        self.n_rounds += 1;

        let mut raw = scores.by_row();
        let mut results = memory::zeroed(n_rows * model.width(output));
        let decision_scale = || ensemble.decision_scale_at(self.total_weight);
        write_output(ensemble, output, decision_scale, options.offset, &mut raw, &mut results);
        self.is_within_round = false;
        Ok(Some(results))
    }
}

/// Turns leaves that go row after row into one vector for each tree.
fn transpose(by_row: &[u32], n_trees: usize) -> Vec<Vec<u32>> {
    let n_rows = by_row.len() / n_trees;
    let mut by_tree: Vec<Vec<u32>> = (0..n_trees).map(|_| memory::zeroed(n_rows)).collect();
    for (block, rows) in by_row.chunks(TRANSPOSE_ROWS * n_trees).enumerate() {
        check_interrupt();
        for (tree, leaves) in by_tree.iter_mut().enumerate() {
            let leaves = &mut leaves[block * TRANSPOSE_ROWS..];
            for (leaf, row) in leaves.iter_mut().zip(rows.chunks_exact(n_trees)) {
                *leaf = row[tree];
            }
        }
    }
    by_tree
}
