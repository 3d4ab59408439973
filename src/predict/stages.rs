//! Predictions after each round, at the cost of one prediction in all.

use super::{Model, Output, PredictOptions};
use crate::data::Table;
use crate::error::{Result, ensure};
use crate::model::Combine;
use crate::model::Scores;
use std::collections::VecDeque;

/// Leaves are found for as many rounds at once as fit in this many numbers.
const LEAVES_AHEAD: usize = 1 << 23;
const RUN: usize = 128;

/// The state of a staged prediction: one model, one table.
#[derive(Default)]
pub struct Stages {
    scores: Option<Scores>,
    n_rounds: usize,
    /// Each row's leaf in the coming trees.
    ahead: VecDeque<Vec<u32>>,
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
        let (ensemble, n_rows) = (model.ensemble(), table.n_rows());
        model.check_request(n_rows, output, options.offset)?;
        if self.n_rounds >= ensemble.n_rounds() {
            return Ok(None);
        }
        let per_round = ensemble.round(0).len();
        let first = self.n_rounds * per_round;
        if self.ahead.is_empty() {
            let trees = first
                ..ensemble
                    .trees
                    .len()
                    .min(first + (LEAVES_AHEAD / n_rows).clamp(1, 256).next_multiple_of(per_round));
            let leaves = model.leaves(table, trees.clone(), options)?;
            self.ahead.resize(trees.len(), vec![0; n_rows]);
            // A run of rows stays in cache while each tree takes its column of them.
            for (first, rows) in (0..).step_by(RUN).zip(leaves.chunks(RUN * trees.len())) {
                for (tree, ahead) in self.ahead.iter_mut().enumerate() {
                    ahead[first..]
                        .iter_mut()
                        .zip(rows.chunks_exact(trees.len()))
                        .for_each(|(slot, row)| *slot = row[tree]);
                }
            }
        }
        ensure!(self.ahead[0].len() == n_rows, "X changed during a staged prediction");
        // The engine's values, so that the last stage is the prediction, bit for bit.
        let (base, trees) = match ensemble.combine {
            Combine::Median => (&ensemble.base, &ensemble.trees),
            _ => (&model.engine().base, &model.engine().trees),
        };
        let scores =
            self.scores.get_or_insert_with(|| Scores::new(base, ensemble.combine, n_rows, None));
        for (tree, leaves) in trees[first..].iter().zip(self.ahead.drain(..per_round)) {
            scores.add(tree, ensemble.round_weights[self.n_rounds], &leaves);
        }
        self.n_rounds += 1;
        let mut results = vec![0.0; n_rows * model.width(output)];
        model.finish(output, self.n_rounds, options.offset, &mut scores.by_row(), &mut results);
        Ok(Some(results))
    }
}
