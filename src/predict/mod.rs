//! Serving: an immutable model that any number of threads can share.

mod batch;
mod descent;
mod encode;
mod engine;
mod pieces;
mod program;
mod stages;
mod tiles;
mod walk;

pub(crate) use batch::Batch;
pub use stages::Stages;

use crate::data::{Kind, RowSelection, Table};
use crate::error::{Result, ensure};
use crate::model::{Combine, Ensemble, Input, Tree, weighted_median};
use crate::numeric::math::argmax;
use crate::numeric::simd::vectorized;
use engine::{Engine, FEW_ROWS};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// What to compute for each row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Output {
    /// The scores before the link.
    Raw,
    /// scikit-learn's `decision_function`.
    Decision,
    /// A regressor's or ranker's predictions, or a classifier's probabilities.
    Value,
    /// The position of the most probable class.
    Class,
}

/// How to run a prediction.
#[derive(Clone, Copy, Default)]
pub struct PredictOptions<'a> {
    /// Added to the raw scores: one for each row, or row after row one for each output.
    pub offset: Option<&'a [f64]>,
    /// The number of threads, with the meaning that it has in training.
    pub n_jobs: Option<i64>,
    /// Called on the calling thread now and then. An error ends the prediction.
    pub poll: Option<&'a (dyn Fn() -> Result<()> + Sync)>,
}

/// A fitted model, ready to predict.
pub struct Model {
    ensemble: Arc<Ensemble>,
    /// Whether its inputs are just its columns, all numbers.
    takes_plain_rows: bool,
    engine: OnceLock<Engine>,
}

impl Model {
    /// Checks an ensemble and wraps it for serving.
    pub fn new(ensemble: Ensemble) -> Result<Self> {
        ensemble.check()?;
        let is_plain = |(column, input): (usize, &Input)| {
            input.column as usize == column && ensemble.schema.features[column].kind == Kind::Number
        };
        let takes_plain_rows = ensemble.inputs.len() == ensemble.schema.features.len()
            && ensemble.inputs.iter().enumerate().all(is_plain);
        Ok(Self { ensemble: Arc::new(ensemble), takes_plain_rows, engine: OnceLock::new() })
    }

    /// Reads what [`Ensemble::to_bytes`] wrote. Damaged bytes give an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(Ensemble::from_bytes(bytes)?)
    }

    /// Reads what [`Ensemble::save`] wrote.
    pub fn load(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Self::from_bytes(&std::fs::read(path)?)
    }

    /// The trees and everything else that was learned.
    pub fn ensemble(&self) -> &Ensemble {
        &self.ensemble
    }

    pub(crate) fn shared_ensemble(&self) -> Arc<Ensemble> {
        self.ensemble.clone()
    }

    /// The same model with other [`annotations`](crate::model::Record::annotations).
    pub fn annotated(&self, annotations: String) -> Self {
        let mut ensemble = self.ensemble().clone();
        ensemble.record.annotations = annotations;
        Self {
            ensemble: Arc::new(ensemble),
            takes_plain_rows: self.takes_plain_rows,
            engine: OnceLock::new(),
        }
    }

    /// How many numbers each row gets.
    pub fn width(&self, output: Output) -> usize {
        match output {
            Output::Raw | Output::Decision => self.ensemble.n_outputs(),
            Output::Value => self.ensemble.link.width(self.ensemble.n_outputs()),
            Output::Class => 1,
        }
    }

    /// The predictions or class probabilities, row after row.
    pub fn predict(&self, table: &Table) -> Result<Vec<f64>> {
        self.compute(table, Output::Value, PredictOptions::default())
    }

    /// Any output, row after row.
    pub fn compute(
        &self,
        table: &Table,
        output: Output,
        options: PredictOptions,
    ) -> Result<Vec<f64>> {
        let (ensemble, n_rows) = (&self.ensemble, table.n_rows());
        self.check_request(n_rows, output, options.offset)?;
        let is_median = ensemble.combine == Combine::Median && ensemble.n_rounds() > 0;
        let finish = |rows: Range<usize>, sums: &mut [f64], results: &mut [f64]| {
            let scores = if is_median { self.medians(sums) } else { sums };
            self.finish(
                output,
                ensemble.n_rounds(),
                options.offset.map(|offset| rows_of(offset, n_rows, rows)),
                scores,
                results,
            );
        };
        let engine = self.engine();
        // For a few plain rows, matching columns to the schema would take longer than the trees do.
        if self.takes_plain_rows
            && n_rows <= FEW_ROWS
            && table.n_columns() == ensemble.inputs.len()
            && let Some(rows) = table.plain_rows()
        {
            let (mut sums, mut results, mut values) = (
                engine.base.repeat(n_rows),
                vec![0.0; n_rows * self.width(output)],
                vec![0.0; table.n_columns()],
            );
            for (row, sums) in rows.zip(sums.chunks_mut(engine.base.len())) {
                row.read(RowSelection::Range(0..values.len()), &mut values);
                engine.walker().add_row(|input| values[input], sums);
            }
            finish(0..n_rows, &mut sums, &mut results);
            return Ok(results);
        }
        self.run(engine, table, self.width(output), options, finish)
    }

    /// Each row's leaf in each of some trees, row after row.
    pub fn leaves(
        &self,
        table: &Table,
        trees: Range<usize>,
        options: PredictOptions,
    ) -> Result<Vec<u32>> {
        let trees = &self.ensemble.trees[trees];
        if trees.is_empty() {
            return self.ensemble.schema.bind(table).map(|_| Vec::new());
        }
        let engine =
            side_by_side(trees, |tree| (0..tree.n_leaves()).map(|leaf| leaf as f64).collect());
        self.run(&engine, table, trees.len(), options, |_, sums, leaves| {
            leaves.iter_mut().zip(sums).for_each(|(leaf, sum)| *leaf = *sum as u32)
        })
    }

    fn check_request(&self, n_rows: usize, output: Output, offset: Option<&[f64]>) -> Result<()> {
        ensure!(
            output != Output::Class || !self.ensemble.classes.is_empty(),
            "this model is not a classifier"
        );
        let Some(offset) = offset else { return Ok(()) };
        ensure!(self.ensemble.combine == Combine::Sum, "AdaBoost models take no offset");
        ensure!(
            [n_rows, n_rows * self.ensemble.n_outputs()].contains(&offset.len()),
            "offset has {} values, but X has {n_rows} rows",
            offset.len()
        );
        ensure!(offset.iter().all(|value| value.is_finite()), "offset contains NaN or infinity");
        Ok(())
    }

    fn engine(&self) -> &Engine {
        let Ensemble { base, trees, combine, .. } = self.ensemble();
        self.engine.get_or_init(|| match combine {
            Combine::Median if !trees.is_empty() => side_by_side(trees, |tree| tree.values.clone()),
            _ => Engine::new(base.clone(), trees.clone()).folding_stumps(),
        })
    }

    fn run<T: Send + bytemuck::Zeroable>(
        &self,
        engine: &Engine,
        table: &Table,
        width: usize,
        options: PredictOptions,
        finish: impl Fn(Range<usize>, &mut [f64], &mut [T]) + Sync,
    ) -> Result<Vec<T>> {
        let sources = self.ensemble.schema.bind(table)?;
        engine.run((&self.ensemble.inputs, &sources), (table.n_rows(), width), options, finish)
    }

    /// Replaces rows of every tree's value by their weighted medians.
    fn medians<'a>(&self, values: &'a mut [f64]) -> &'a mut [f64] {
        let weights = &self.ensemble.round_weights;
        let (total, n_rows, mut ballots) =
            (weights.iter().sum(), values.len() / weights.len(), Vec::new());
        for row in 0..n_rows {
            ballots.clear();
            ballots
                .extend(values[row * weights.len()..].iter().copied().zip(weights.iter().copied()));
            ballots.sort_by(|a, b| a.0.total_cmp(&b.0));
            values[row] = weighted_median(ballots.iter().copied(), total);
        }
        &mut values[..n_rows]
    }

    /// Turns rows of raw scores after `n_rounds` rounds into an output.
    fn finish(
        &self,
        output: Output,
        n_rounds: usize,
        offset: Option<&[f64]>,
        scores: &mut [f64],
        results: &mut [f64],
    ) {
        let (link, n_outputs) = (self.ensemble.link, self.ensemble.n_outputs());
        if let Some(offset) = offset {
            let sharing = scores.len() / offset.len();
            scores
                .chunks_mut(sharing)
                .zip(offset)
                .for_each(|(scores, offset)| scores.iter_mut().for_each(|score| *score += offset));
        }
        match output {
            Output::Raw => results.copy_from_slice(scores),
            Output::Decision => {
                let (factor, addend) = self.ensemble.decision_scale(n_rounds);
                results
                    .iter_mut()
                    .zip(scores)
                    .for_each(|(result, score)| *result = *score * factor + addend);
            }
            Output::Value => vectorized!(link.apply(n_outputs, scores, results)),
            Output::Class => {
                // Taken from the probabilities, so that the two agree even where rounding makes a tie.
                let mut probabilities = vec![0.0; results.len() * link.width(n_outputs)];
                vectorized!(link.apply(n_outputs, scores, &mut probabilities));
                results
                    .iter_mut()
                    .zip(probabilities.chunks(link.width(n_outputs)))
                    .for_each(|(class, row)| *class = argmax(row) as f64);
            }
        }
    }
}

/// An engine in which each tree has an output of its own.
fn side_by_side(trees: &[Tree], values: impl Fn(&Tree) -> Vec<f64>) -> Engine {
    let own = |(tree, first_output): (&Tree, u32)| Tree {
        values: values(tree),
        first_output,
        splits: tree.splits.clone(),
        covers: tree.covers.clone(),
    };
    Engine::new(vec![0.0; trees.len()], trees.iter().zip(0..).map(own).collect())
}

fn rows_of(values: &[f64], n_rows: usize, rows: Range<usize>) -> &[f64] {
    let width = values.len() / n_rows;
    &values[rows.start * width..rows.end * width]
}
