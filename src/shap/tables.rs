//! Explains many rows by looking their SHAP values up in the tables of trees' [`pieces`].
//!
//! The tables are to SHAP values what trees are to scores, so the batch predictor adds them up.

use super::pieces::{self, Piece, TableFiller};
use super::{Explainer, Traversal};
use crate::error::Result;
use crate::memory;
use crate::model::Tree;
use crate::parallel::{self, check_interrupt};
use crate::predict::{BATCH_ROWS, BatchPredictor, BoundInputs, OutcomeTable, RowSchedule};

/// For fewer rows, cutting trees into pieces takes longer than their tables could save.
const MIN_ROWS: usize = 256;
/// Tables of about this many values exist at a time, so that they stay in the CPU's cache.
const VALUES_AT_A_TIME: usize = 1 << 19;
/// One task fills the tables of this many pieces.
const PIECES_PER_TASK: usize = 64;

impl Explainer {
    /// Takes out the trees that tables explain sooner than the kernel does, and returns their pieces.
    pub(super) fn take_pieces<'a>(
        &self,
        trees: &mut Vec<(&'a Tree, &Traversal)>,
        n_rows: usize,
    ) -> Vec<Piece<'a>> {
        let mut taken = Vec::new();
        if n_rows >= MIN_ROWS {
            trees.retain(|&(tree, traversal)| {
                check_interrupt();
                let found =
                    pieces::cut_if_quicker(tree, traversal, &self.players.of_inputs, n_rows);
                let is_kept = found.is_none();
                found.into_iter().flatten().for_each(|piece| memory::push(&mut taken, piece));
                is_kept
            });
        }
        taken
    }

    /// Adds the pieces' SHAP values to the results of all rows.
    pub(super) fn add_pieces(
        &self,
        mut pieces: &[Piece],
        inputs: &BoundInputs,
        n_jobs: Option<i64>,
        results: &mut [f64],
    ) -> Result<()> {
        while !pieces.is_empty() {
            let mut n_values = 0;
            let is_full = |piece: &Piece| {
                n_values += piece.n_values();
                n_values >= VALUES_AT_A_TIME
            };
            let n_pieces = pieces.iter().position(is_full).map_or(pieces.len(), |last| last + 1);
            let (now, later) = pieces.split_at(n_pieces);
            let tables = parallel::run_on_shared_pool(parallel::resolve_n_jobs(n_jobs)?, || {
                let fill = |pieces| TableFiller::new(&self.players).tables(pieces);
                parallel::map(now.chunks(PIECES_PER_TASK), fill)
            })?;
            self.add_tables(tables.into_iter().flatten().collect(), inputs, n_jobs, results)?;
            pieces = later;
        }
        Ok(())
    }

    fn add_tables(
        &self,
        mut tables: Vec<OutcomeTable>,
        inputs: &BoundInputs,
        n_jobs: Option<i64>,
        results: &mut [f64],
    ) -> Result<()> {
        // The predictor gets only the sums that these tables add to, which in wide data are few.
        let mut used = Vec::from_iter(tables.iter().flat_map(|table| &table.outputs).copied());
        let work_per_row = used.len() + 1;
        used.sort_unstable();
        used.dedup();
        for output in tables.iter_mut().flat_map(|table| &mut table.outputs) {
            *output = used.partition_point(|other| other < output);
        }
        let predictor = BatchPredictor::of_tables(&tables);
        let shares = self.shares_of_results(&used);
        let zeros = vec![0.0; used.len()];

        let n_rows = inputs.n_rows();
        let width = results.len() / n_rows;
        let block_rows = predictor.block_rows(used.len());
        let schedule =
            RowSchedule { n_rows, width, work_per_row, tile_rows: BATCH_ROWS, block_rows };
        schedule.update(n_jobs, results, |rows, results| {
            let mut results = results.chunks_mut(width);
            predictor.sum(&zeros, inputs, rows, |_, sums| {
                for (sums, results) in sums.chunks(used.len()).zip(&mut results) {
                    for share in &shares {
                        results[share.result] += sums[share.sum] * share.factor;
                    }
                }
            });
        })
    }

    /// Where some players' sums go among a row's results. They are numbered by output, then player.
    fn shares_of_results(&self, sums: &[usize]) -> Vec<Share> {
        let (factor, _) = self.ensemble.decision_scale(self.ensemble.n_rounds());
        let mut shares = Vec::new();
        for (sum, number) in sums.iter().enumerate() {
            let output = number / self.players.count();
            let columns = self.players.columns_of(number % self.players.count());
            shares.extend(columns.iter().map(|&column| Share {
                sum,
                result: column as usize * self.ensemble.n_outputs() + output,
                factor: factor / columns.len() as f64,
            }));
        }
        shares
    }
}

/// A part of one of a row's sums, which goes to one of its results.
struct Share {
    sum: usize,
    result: usize,
    factor: f64,
}
