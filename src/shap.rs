//! TreeSHAP: exact path-dependent SHAP and interaction values, in time linear in a tree's size.
//!
//! The values are those of Lundberg's TreeSHAP, but this is not its recursion over subset sizes. It
//! is the integral form of the Shapley weights, as in Linear TreeSHAP (Yu, Xu, Bifet and Read, 2022).
//!
//! Take a leaf and a column on its path. Let `z` be the share of the training weight that the
//! column's splits let through (TreeSHAP's "zero fraction"). Let `o` be 1 if they let the row
//! through, and otherwise 0 (its "one fraction"). For `t` between 0 and 1, define:
//!
//! - the column's *factor*, `z (1 - t) + o t`;
//! - the column's *quotient*, `(o - z) / factor`;
//! - the leaf's *product*, which is that of the factors of all columns on its path.
//!
//! The leaf gives a column its value times the integral over `t` of product times quotient. It
//! gives a pair of columns the same with both their quotients, which the pair's two orders share
//! equally. These integrands are polynomials, so Gauss-Legendre [`quadrature`] is exact. The
//! [`kernel`] evaluates them for all leaves in one depth-first [`traversal`].
//!
//! For many rows, it is quicker to look a shallow tree's values up in [`tables`].
//!
//! Derived features of several columns count as further columns here; see [`players`].

mod kernel;
mod passes;
mod pieces;
mod players;
mod quadrature;
mod tables;
mod tile;
mod traversal;

use crate::data::Table;
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Combine, Ensemble, Tree};
use crate::parallel::{self, check_interrupt, interruptible, row_chunks};
use crate::predict::{BoundInputs, Model, PredictOptions, RowSchedule, split_rows};
use passes::{Passes, TILE_ROWS, n_points};
use players::Players;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use tile::Tile;
use traversal::Traversal;

/// A single row takes this many outputs at a time through a tree that adds to several.
const OUTPUT_LANES: usize = 4;
/// Up to this many rows go one by one, because most of a tile would be empty.
const MAX_SINGLE_ROWS: usize = TILE_ROWS / 4;
/// Rows with more sums than this go one by one too, because a tile would take too much memory.
const MAX_TILE_WIDTH: usize = 1 << 20;
/// This many tiles go through a tree while it is in the cache,
const BLOCK_TILES: usize = 8;
/// or fewer, so that their inputs and sums are at most this many numbers and stay there too.
const MAX_BLOCK_VALUES: usize = 1 << 15;
/// About this many quadrature points at one leaf make a [`RowSchedule`]'s unit of work. The estimate
/// only decides how to use threads.
const POINTS_PER_WORK_UNIT: usize = 2;

/// Divides a model's [`Output::Decision`](crate::Output::Decision) among the caller's columns.
pub struct Explainer {
    ensemble: Arc<Ensemble>,
    players: Players,
    /// One for each tree.
    traversals: Vec<Traversal>,
    /// The inputs that some split tests.
    used_inputs: BTreeSet<u32>,
}

impl Explainer {
    /// Prepares the model's trees.
    pub fn new(model: &Model) -> Result<Self> {
        let ensemble = model.shared_ensemble();
        ensure!(
            ensemble.combine != Combine::Median,
            "AdaBoost.R2 predicts the median of its trees, which is not additive, \
             so its predictions cannot be shared out among the columns"
        );
        memory::check(ensemble.trees.iter().map(Traversal::n_bytes).sum())?;
        let players = Players::new(&ensemble);
        let traversals: Vec<Traversal> =
            parallel::map(&ensemble.trees, |tree| Traversal::new(tree, &players.of_inputs));
        let splits = ensemble.trees.iter().flat_map(|tree| &tree.splits);
        let used_inputs = splits.map(|split| split.input).collect();
        Ok(Self { ensemble, players, traversals, used_inputs })
    }

    /// Each output's mean under the leaves' training weights.
    /// A row's SHAP values add up to the difference between its output and this.
    pub fn expected_values(&self) -> Vec<f64> {
        let mut means = self.ensemble.base.clone();
        for (tree, traversal) in self.ensemble.trees.iter().zip(&self.traversals) {
            let means = &mut means[tree.first_output as usize..];
            for (leaf, share) in traversal.leaf_shares.iter().enumerate() {
                for (mean, value) in means.iter_mut().zip(tree.leaf_values(leaf)) {
                    *mean += share * value;
                }
            }
        }
        let (factor, addend) = self.ensemble.decision_scale(self.ensemble.n_rounds());
        means.iter().map(|mean| mean * factor + addend).collect()
    }

    /// The SHAP values by row, then column, then output. The options' offset has no part in them.
    pub fn values(&self, table: &Table, options: PredictOptions) -> Result<Vec<f64>> {
        interruptible(options.poll, || self.run(table, false, options.n_jobs))
    }

    /// The SHAP interaction values by row, then column, then column again, then output.
    pub fn interactions(&self, table: &Table, options: PredictOptions) -> Result<Vec<f64>> {
        interruptible(options.poll, || self.run(table, true, options.n_jobs))
    }

    fn run(&self, table: &Table, interactions: bool, n_jobs: Option<i64>) -> Result<Vec<f64>> {
        let inputs = BoundInputs::new(&self.ensemble, table)?;
        let n_outputs = self.ensemble.n_outputs();
        let width = n_cells(inputs.n_columns(), interactions) * n_outputs;
        let n_sums = self.n_sums(interactions);
        // The results, and the sums of at least one row beside them.
        let n_values = inputs.n_rows().saturating_mul(width).saturating_add(n_sums);
        memory::require(n_values.saturating_mul(size_of::<f64>()));

        let mut trees = Vec::from_iter(self.ensemble.trees.iter().zip(&self.traversals));
        let pieces =
            if interactions { Vec::new() } else { self.take_pieces(&mut trees, inputs.n_rows()) };
        let points = trees.iter().map(|(tree, traversal)| tree.values.len() * n_points(traversal));
        let tree_work: usize = points.map(|points| points / POINTS_PER_WORK_UNIT).sum();
        let schedule = RowSchedule {
            n_rows: inputs.n_rows(),
            width,
            work_per_row: n_sums + tree_work,
            tile_rows: TILE_ROWS,
            block_rows: self.block_rows(interactions),
        };
        let mut results = schedule.run(n_jobs, |rows, results| {
            if trees.is_empty() {
                return;
            }
            let explain = if rows.len() > MAX_SINGLE_ROWS && n_sums <= MAX_TILE_WIDTH {
                Self::explain::<TILE_ROWS, 1>
            } else if n_outputs > 1 && trees.iter().all(|(tree, _)| tree.width() == n_outputs) {
                Self::explain::<OUTPUT_LANES, OUTPUT_LANES>
            } else {
                Self::explain::<1, 1>
            };
            explain(self, &trees, &inputs, rows, interactions, results)
        })?;
        self.add_pieces(&pieces, &inputs, n_jobs, &mut results)?;
        Ok(results)
    }

    /// Writes the results of some rows. `W` and `OUTPUTS` are those of the [`Tile`]s.
    fn explain<const W: usize, const OUTPUTS: usize>(
        &self,
        trees: &[(&Tree, &Traversal)],
        inputs: &BoundInputs,
        rows: Range<usize>,
        interactions: bool,
        results: &mut [f64],
    ) {
        let max_depth = trees.iter().map(|(_, traversal)| traversal.depth).max().unwrap_or(0);
        let mut passes = Passes::new(max_depth);
        let tile_rows = W / OUTPUTS;
        let block_rows = self.block_rows(interactions).min(BLOCK_TILES * tile_rows).min(rows.len());
        let new_tile = |_| Tile::<W, OUTPUTS>::new(self, interactions);
        let mut tiles = Vec::from_iter((0..block_rows).step_by(tile_rows).map(new_tile));
        let width = results.len() / rows.len();
        for (block, results) in split_rows(rows, results, tiles.len() * tile_rows, width) {
            let tiles = &mut tiles[..block.len().div_ceil(tile_rows)];
            for (tile, rows) in tiles.iter_mut().zip(row_chunks(block, tile_rows)) {
                tile.start(inputs, rows);
            }
            for &(tree, traversal) in trees {
                // For a single row, a check takes as long as a small tree does.
                if tile_rows > 1 {
                    check_interrupt();
                }
                tiles.iter_mut().for_each(|tile| tile.add_tree(tree, traversal, &mut passes));
            }
            for (tile, results) in tiles.iter_mut().zip(results.chunks_mut(tile_rows * width)) {
                tile.finish(results, width);
            }
        }
    }

    /// The number of sums that a row has before the players' values are shared among the columns.
    fn n_sums(&self, interactions: bool) -> usize {
        n_cells(self.players.count(), interactions) * self.ensemble.n_outputs()
    }

    /// The number of rows that go through one tree before any goes through the next.
    fn block_rows(&self, interactions: bool) -> usize {
        let values_per_row = self.n_sums(interactions) + self.ensemble.inputs.len();
        (MAX_BLOCK_VALUES / values_per_row).clamp(1, BLOCK_TILES * TILE_ROWS)
    }
}

/// The number of values that a row has for one output.
fn n_cells(n_columns: usize, interactions: bool) -> usize {
    if interactions { n_columns * n_columns } else { n_columns }
}
