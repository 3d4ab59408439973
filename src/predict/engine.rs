//! Sums of trees over a table. Rows get the same bits from either engine, on any number of threads.

use super::encode::TILE;
use super::tiles::Tiler;
use super::walk::Walker;
use super::{Batch, PredictOptions};
use crate::data::{BoundColumn, RowSelection};
use crate::error::Result;
use crate::model::{Input, Tree};
use crate::numeric::math::{exponent, power_of_two};
use std::ops::Range;
use std::sync::OnceLock;

/// Up to this many rows are walked one by one.
pub const FEW_ROWS: usize = 16;

/// Trees, with an engine for each size of batch that is compiled on first use.
pub struct Engine {
    pub base: Vec<f64>,
    pub trees: Vec<Tree>,
    is_exact: bool,
    walker: OnceLock<Walker>,
    tiler: OnceLock<Tiler>,
}

impl Engine {
    pub fn new(base: Vec<f64>, trees: Vec<Tree>) -> Self {
        Self { base, trees, is_exact: false, walker: OnceLock::new(), tiler: OnceLock::new() }
    }

    /// Lets an ensemble of stumps fold into one step function for each input, whatever its size.
    /// Folding reorders the sum, so values first move to a grid on which every sum is exact. The grid is
    /// the spacing of floats at the largest possible score, so this errs no more than adding them does.
    pub fn folding_stumps(mut self) -> Self {
        self.is_exact =
            self.trees.len() > 1 && self.trees.iter().all(|tree| tree.splits.len() <= 1);
        if self.is_exact {
            let mut bounds: Vec<f64> = self.base.iter().map(|base| base.abs()).collect();
            for tree in &self.trees {
                let largest = |output| {
                    tree.values[output..]
                        .iter()
                        .step_by(tree.width())
                        .fold(0.0, |largest, value| value.abs().max(largest))
                };
                (0..tree.width()).for_each(|output| {
                    bounds[tree.first_output as usize + output] += largest(output)
                });
            }
            let grids: Vec<f64> = bounds
                .iter()
                .map(|bound| power_of_two(exponent(bound.max(1e-280) * 1.001) - 52))
                .collect();
            let snap = |(value, grid): (&mut f64, &f64)| *value = (*value / grid).round() * grid;
            self.base.iter_mut().zip(&grids).for_each(snap);
            for tree in &mut self.trees {
                let grids = &grids[tree.first_output as usize..][..tree.width()];
                tree.values.iter_mut().zip(grids.iter().cycle()).for_each(snap);
            }
        }
        self
    }

    pub fn walker(&self) -> &Walker {
        self.walker.get_or_init(|| Walker::new(&self.trees))
    }

    /// Hands runs of rows' sums, row after row, to `finish`, which writes `width` results for each row.
    pub fn run<T: Send + bytemuck::Zeroable>(
        &self,
        (inputs, sources): (&[Input], &[BoundColumn]),
        (n_rows, width): (usize, usize),
        options: PredictOptions,
        finish: impl Fn(Range<usize>, &mut [f64], &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        Batch { n_rows, width, row_work: self.trees.len() + 2 * sources.len(), tile: TILE }
            .run(options, |rows, results| self.run_part(inputs, sources, rows, results, &finish))
    }

    fn run_part<T>(
        &self,
        inputs: &[Input],
        sources: &[BoundColumn],
        rows: Range<usize>,
        results: &mut [T],
        finish: &impl Fn(Range<usize>, &mut [f64], &mut [T]),
    ) {
        let (n_outputs, width) = (self.base.len(), results.len() / rows.len());
        let mut sums = self.base.repeat(rows.len().min(TILE));
        if rows.len() <= FEW_ROWS {
            for (row, sums) in rows.clone().zip(sums.chunks_mut(n_outputs)) {
                let value_of = |input: usize| {
                    let mut value = [0.0];
                    inputs[input].read(sources, RowSelection::Range(row..row + 1), &mut value);
                    value[0]
                };
                self.walker().add_row(value_of, sums);
            }
            return finish(rows, &mut sums, results);
        }
        let tiler = self.tiler.get_or_init(|| Tiler::new(&self.trees, self.is_exact));
        let mut space = tiler.workspace(n_outputs);
        for (start, results) in rows.clone().step_by(TILE).zip(results.chunks_mut(TILE * width)) {
            let tile = start..rows.end.min(start + TILE);
            space.scores.iter_mut().zip(&self.base).for_each(|(scores, &base)| scores.fill(base));
            tiler.add_tile(inputs, sources, tile.clone(), &mut space);
            let sums = &mut sums[..tile.len() * n_outputs];
            for (output, scores) in space.scores.iter().enumerate() {
                sums.chunks_exact_mut(n_outputs)
                    .zip(scores)
                    .for_each(|(sums, &score)| sums[output] = score);
            }
            finish(tile, sums, results);
        }
    }
}
