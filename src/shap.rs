//! Exact path-dependent SHAP values, in time linear in the trees' size.
//!
//! For a leaf and a column on its path, let `z` be the share of the training weight that the
//! column's splits let through, and `o` 1 if they let the row through, else 0. With the factor
//! `z (1 - t) + o t` for each column, the leaf gives a column its value times the integral over `t`
//! from 0 to 1 of all the factors' product times that column's `(o - z) / factor`. A pair of columns
//! gets half as much with both their quotients. These are polynomials, so quadrature is exact.

mod kernel;
mod quadrature;
mod tour;

use crate::data::{BoundColumn, RowSelection, Table};
use crate::error::{Result, ensure};
use crate::model::{Combine, Ensemble};
use crate::numeric::simd::vectorized;
use crate::predict::{Batch, Model, PredictOptions};
use kernel::{Credits, Frame, POINTS};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use tour::Tour;

/// The rows that go through a tree together. Up to a quarter as many go one by one.
const TILE: usize = 16;
/// Rows of more results than this go one by one too, or a tile of them would take too much memory.
const WIDEST_TILE: usize = 1 << 20;

/// Shares a model's [`Output::Decision`](crate::Output::Decision) out among the caller's columns.
pub struct Explainer {
    ensemble: Arc<Ensemble>,
    tours: Vec<Tour>,
    /// The places and weights of the integral's points, by their number.
    rules: BTreeMap<usize, Vec<(f64, f64)>>,
    used_inputs: BTreeSet<u32>,
}

/// Half a tour's points for a shallow tree, and else those of whole tours.
fn n_points(tour: &Tour) -> usize {
    if tour.most_columns <= POINTS {
        POINTS / 2
    } else {
        tour.most_columns.div_ceil(2).next_multiple_of(POINTS)
    }
}

impl Explainer {
    /// Prepares the model's trees.
    pub fn new(model: &Model) -> Result<Self> {
        let ensemble = model.shared_ensemble();
        ensure!(
            ensemble.combine != Combine::Median,
            "AdaBoost.R2 predicts the median of its trees, which is not additive, so its predictions cannot be shared out among the columns"
        );
        let tours: Vec<Tour> =
            ensemble.trees.iter().map(|tree| Tour::new(tree, &ensemble.inputs)).collect();
        let mut rules = BTreeMap::new();
        for n_points in tours.iter().map(n_points) {
            rules.entry(n_points).or_insert_with(|| quadrature::rule(n_points));
        }
        let used_inputs =
            ensemble.trees.iter().flat_map(|tree| &tree.splits).map(|split| split.input).collect();
        Ok(Self { ensemble, tours, rules, used_inputs })
    }

    /// Each output's mean under the leaves' training weights. A row's values add up to the rest.
    pub fn expected_values(&self) -> Vec<f64> {
        let mut means = self.ensemble.base.clone();
        for (tree, tour) in self.ensemble.trees.iter().zip(&self.tours) {
            for (leaf, share) in tour.leaf_shares.iter().enumerate() {
                let outputs = means[tree.first_output as usize..].iter_mut();
                outputs
                    .zip(tree.leaf_values(leaf))
                    .for_each(|(mean, value)| *mean += share * value);
            }
        }
        let (factor, addend) = self.ensemble.decision_scale(self.ensemble.n_rounds());
        means.iter().map(|mean| mean * factor + addend).collect()
    }

    /// The SHAP values by row, then column, then output. The options' offset has no part in them.
    pub fn values(&self, table: &Table, options: PredictOptions) -> Result<Vec<f64>> {
        self.run(table, false, options)
    }

    /// The SHAP interaction values by row, then column, then column again, then output.
    pub fn interactions(&self, table: &Table, options: PredictOptions) -> Result<Vec<f64>> {
        self.run(table, true, options)
    }

    fn run(&self, table: &Table, paired: bool, options: PredictOptions) -> Result<Vec<f64>> {
        let sources = self.ensemble.schema.bind(table)?;
        let width =
            sources.len() * if paired { sources.len() } else { 1 } * self.ensemble.n_outputs();
        let trees = self.ensemble.trees.iter().zip(&self.tours);
        let row_work =
            width + trees.map(|(tree, tour)| tree.values.len() * n_points(tour) / 2).sum::<usize>();
        Batch { n_rows: table.n_rows(), width, row_work, tile: TILE }.run(
            options,
            |rows, results| {
                if rows.len() <= TILE / 4 || width > WIDEST_TILE {
                    self.explain::<1>(&sources, rows, paired, results)
                } else {
                    self.explain::<TILE>(&sources, rows, paired, results)
                }
            },
        )
    }

    fn explain<const W: usize>(
        &self,
        sources: &[BoundColumn],
        rows: Range<usize>,
        paired: bool,
        results: &mut [f64],
    ) {
        let (ensemble, n_columns, width) =
            (&*self.ensemble, sources.len(), results.len() / rows.len());
        let (n_outputs, factor) =
            (ensemble.n_outputs(), ensemble.decision_scale(ensemble.n_rounds()).0);
        let depth = self.tours.iter().map(|tour| tour.depth).max().unwrap_or(0);
        let mut frames = (vec![Frame::ROOT; depth + 1], vec![Frame::ROOT; depth + 1]);
        let mut values = vec![[0.0; W]; ensemble.inputs.len()];
        let (mut slots, n_slots) = (vec![[0.0; W]; width], width / n_outputs);
        for (first, results) in rows.step_by(W).zip(results.chunks_mut(W * width)) {
            let n_rows = results.len() / width;
            for input in self.used_inputs.iter().map(|&input| input as usize) {
                ensemble.inputs[input].read(
                    sources,
                    RowSelection::Range(first..first + n_rows),
                    &mut values[input][..n_rows],
                );
            }
            slots.fill([0.0; W]);
            for (tree, tour) in ensemble.trees.iter().zip(&self.tours) {
                let by_output =
                    slots.chunks_mut(n_slots).skip(tree.first_output as usize).take(tree.width());
                for (output, slots) in by_output.enumerate() {
                    let credits = &mut Credits { slots, n_columns, paired };
                    let (wholes, half) = self.rules[&n_points(tour)].as_chunks::<POINTS>();
                    let job = (tree, tour, output);
                    for points in wholes {
                        vectorized!(kernel::tour(job, points, &values, &mut frames.0, credits));
                    }
                    if let Some(points) = half.first_chunk::<{ POINTS / 2 }>() {
                        vectorized!(kernel::tour(job, points, &values, &mut frames.1, credits));
                    }
                }
            }
            for (output, slots) in slots.chunks_mut(n_slots).enumerate() {
                if paired {
                    share_out_pairs(slots, n_columns);
                }
                for (row, results) in results.chunks_mut(width).enumerate() {
                    let results = results[output..].iter_mut().step_by(n_outputs);
                    results.zip(&*slots).for_each(|(result, slot)| *result = slot[row] * factor);
                }
            }
        }
    }
}

/// Gives each column of a pair half of its credit, and takes that off the column's own.
fn share_out_pairs<const W: usize>(slots: &mut [[f64; W]], n_columns: usize) {
    for (a, b) in (0..n_columns).flat_map(|a| (0..a).map(move |b| (a, b))) {
        let places = [(a, b), (b, a), (a, a), (b, b)].map(|(row, column)| row * n_columns + column);
        let [ab, ba, aa, bb] = slots.get_disjoint_mut(places).expect("four different places");
        for row in 0..W {
            let half = (ab[row] + ba[row]) / 2.0;
            (ab[row], ba[row], aa[row], bb[row]) = (half, half, aa[row] - half, bb[row] - half);
        }
    }
}
