//! The rows that the kernel takes through a tree together: their inputs, and their sums so far.

use super::kernel::{Contributions, Lanes, TreeLanes};
use super::passes::Passes;
use super::{Explainer, Traversal, n_cells};
use crate::memory;
use crate::model::Tree;
use crate::parallel::check_interrupt;
use crate::predict::BoundInputs;
use std::ops::Range;

/// The `W` lanes hold as many rows if `OUTPUTS` is 1, and otherwise as many outputs of one row.
pub struct Tile<'a, const W: usize, const OUTPUTS: usize> {
    explainer: &'a Explainer,
    interactions: bool,
    /// The number of sums for one output: one for each player, or for each pair of players.
    n_cells: usize,
    inputs: Vec<Lanes<W>>,
    /// By output or group of outputs, and then by cell.
    sums: Vec<Lanes<W>>,
}

impl<'a, const W: usize, const OUTPUTS: usize> Tile<'a, W, OUTPUTS> {
    pub fn new(explainer: &'a Explainer, interactions: bool) -> Self {
        let n_cells = n_cells(explainer.players.count(), interactions);
        let inputs = memory::zeroed(explainer.ensemble.inputs.len());
        let sums = memory::zeroed(n_cells * explainer.ensemble.n_outputs().div_ceil(OUTPUTS));
        Self { explainer, interactions, n_cells, inputs, sums }
    }

    /// Reads the rows, and clears the sums.
    pub fn start(&mut self, inputs: &BoundInputs, rows: Range<usize>) {
        check_interrupt();
        for input in self.explainer.used_inputs.iter().map(|&input| input as usize) {
            let lanes = &mut self.inputs[input];
            inputs.read(input, rows.clone(), &mut lanes[..rows.len()]);
            if OUTPUTS > 1 {
                *lanes = [lanes[0]; W];
            }
        }
        self.sums.fill([0.0; W]);
    }

    pub fn add_tree(&mut self, tree: &Tree, traversal: &Traversal, passes: &mut Passes<W>) {
        let n_columns = self.explainer.players.count();
        let groups = self.sums.chunks_mut(self.n_cells).skip(tree.first_output as usize);
        for (output, sums) in (0..tree.width()).step_by(OUTPUTS).zip(groups) {
            passes.add_tree(
                &TreeLanes::<W, OUTPUTS> { tree, traversal, inputs: &self.inputs, output },
                &mut Contributions { sums, n_columns, interactions: self.interactions },
            );
        }
    }

    /// Turns the sums into the rows' results, of which each row has `width`.
    pub fn finish(&mut self, results: &mut [f64], width: usize) {
        let Explainer { ensemble, players, .. } = self.explainer;
        let n_outputs = ensemble.n_outputs();
        let (factor, _) = ensemble.decision_scale(ensemble.n_rounds());
        for (group, sums) in self.sums.chunks_mut(self.n_cells).enumerate() {
            if self.interactions {
                symmetrize_interactions(sums, players.count());
                players.share_interactions(sums);
            } else {
                players.share_values(sums);
            }
            for (row, results) in results.chunks_mut(width).enumerate() {
                for (lane, output) in (row..).zip(group * OUTPUTS..n_outputs).take(OUTPUTS) {
                    let results = results[output..].iter_mut().step_by(n_outputs);
                    results.zip(&*sums).for_each(|(result, sum)| *result = sum[lane] * factor);
                }
            }
        }
    }
}

/// Turns the kernel's sums into SHAP interaction values. Each order of a pair gets half of the
/// pair's effect. The diagonal starts as the SHAP values, and keeps the main effects that are left.
fn symmetrize_interactions<const W: usize>(sums: &mut [[f64; W]], n_columns: usize) {
    for a in 0..n_columns {
        for b in 0..a {
            let cells = [(a, b), (b, a), (a, a), (b, b)].map(|(i, j)| i * n_columns + j);
            let [ab, ba, aa, bb] = sums.get_disjoint_mut(cells).expect("the four cells differ");
            for row in 0..W {
                let half = (ab[row] + ba[row]) / 2.0;
                ab[row] = half;
                ba[row] = half;
                aa[row] -= half;
                bb[row] -= half;
            }
        }
    }
}
