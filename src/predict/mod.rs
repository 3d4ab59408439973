//! Prediction (inference), with an immutable model that any number of threads can share.
//!
//! [`Model`] checks a request and has an [`Engine`] sum the trees: [`single_row`] for a few rows,
//! and [`batch`] for many. [`output`] turns the sums into what was asked for. [`staged`] predicts
//! after each round, and [`schedule`] divides the rows among threads.

mod batch;
mod engine;
mod inputs;
mod output;
mod schedule;
mod single_row;
mod staged;
mod survival;
mod symmetric;

pub(crate) use batch::{BatchPredictor, OutcomeTable, TILE_ROWS as BATCH_ROWS};
pub(crate) use inputs::BoundInputs;
pub use output::Output;
pub(crate) use output::write_output;
pub(crate) use schedule::{RowSchedule, split_rows};
pub use staged::Stages;

use crate::data::{Kind, RowSelection, Table};
use crate::error::{Result, ensure, invalid};
use crate::memory;
use crate::model::{Combine, Ensemble, Input, Tree};
use crate::numeric::simd;
use crate::parallel::{Poll, interruptible};
use engine::Engine;
use once_cell::race::OnceBox;
use output::take_weighted_medians;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// How to run a prediction.
#[derive(Clone, Copy, Default)]
pub struct PredictOptions<'a> {
    /// Added to the raw scores: either one value for each row, or one for each output of each row.
    /// Those lie row after row, and not output after output as in
    /// [`Dataset::offset`](crate::Dataset::offset).
    pub offset: Option<&'a [f64]>,
    /// The number of threads, with the meaning that it has in training.
    pub n_jobs: Option<i64>,
    /// Called on the calling thread now and then. An error from it ends the prediction, by
    /// unwinding within it.
    pub poll: Option<Poll<'a>>,
}

/// A fitted model, ready to predict.
pub struct Model {
    ensemble: Arc<Ensemble>,
    /// Whether the trees' inputs are exactly the caller's columns, and all of them are numbers.
    takes_plain_rows: bool,
    /// Built on first use, so that loading or fitting a model does not pay for it. Threads that
    /// come at once each build one, since a lock could stay held for ever in a forked child.
    engine: OnceBox<Engine>,
}

impl Model {
    /// Checks an ensemble and wraps it for serving.
    pub fn new(ensemble: Ensemble) -> Result<Self> {
        ensemble.check()?;
        // The first detection of the CPU holds a lock, which a prediction must not.
        simd::level();
        let takes_plain_rows = inputs_are_plain_columns(&ensemble);
        Ok(Self { ensemble: Arc::new(ensemble), takes_plain_rows, engine: OnceBox::new() })
    }

    /// Reads what [`Ensemble::to_bytes`] wrote. Damaged bytes give an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::new(Ensemble::from_bytes(bytes)?)
    }

    /// Reads what [`Ensemble::save`] wrote.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        memory::check(path.metadata()?.len().try_into().unwrap_or(usize::MAX))?;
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
            engine: OnceBox::new(),
        }
    }

    /// The model after its first rounds, as a staged prediction sees it.
    pub fn truncated(&self, n_rounds: usize) -> Result<Self> {
        Self::new(self.ensemble.truncated(n_rounds)?)
    }

    /// How many numbers of an output each row gets.
    pub fn width(&self, output: Output) -> usize {
        output.width(&self.ensemble)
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
        let ensemble = self.ensemble();
        let n_rows = table.n_rows();
        let width = self.width(output);
        self.check_request(n_rows, output, options.offset)?;

        let finish = |rows: Range<usize>, sums: &mut [f64], results: &mut [f64]| {
            let scores = if self.predicts_median() {
                take_weighted_medians(sums, &ensemble.round_weights)
            } else {
                sums
            };
            let offset = options.offset.map(|offset| select_rows(offset, n_rows, rows));
            let decision_scale = || ensemble.decision_scale(ensemble.n_rounds());
            write_output(ensemble, output, decision_scale, offset, scores, results);
        };
        interruptible(options.poll, || {
            if let Some(mut sums) = self.sum_plain_rows(table) {
                let mut results = vec![0.0; n_rows * width];
                finish(0..n_rows, &mut sums, &mut results);
                return Ok(results);
            }
            self.engine().run(&BoundInputs::new(ensemble, table)?, width, options.n_jobs, finish)
        })
    }

    /// The index of each row's leaf in each of some trees, row after row.
    pub fn leaves(
        &self,
        table: &Table,
        trees: Range<usize>,
        options: PredictOptions,
    ) -> Result<Vec<u32>> {
        let Some(trees) = self.ensemble.trees.get(trees.clone()) else {
            let n_trees = self.ensemble.trees.len();
            return Err(invalid!("{trees:?} is not a range of the model's {n_trees} trees"));
        };
        interruptible(options.poll, || {
            let inputs = BoundInputs::new(&self.ensemble, table)?;
            if trees.is_empty() {
                return Ok(Vec::new());
            }
            let engine = Engine::per_tree(trees, |tree| {
                (0..tree.n_leaves()).map(|leaf| leaf as f64).collect()
            });
            engine.run(&inputs, trees.len(), options.n_jobs, |_, indices, leaves| {
                for (leaf, index) in leaves.iter_mut().zip(indices) {
                    *leaf = *index as u32;
                }
            })
        })
    }

    fn check_request(&self, n_rows: usize, output: Output, offset: Option<&[f64]>) -> Result<()> {
        let is_classifier = !self.ensemble.classes.is_empty();
        ensure!(is_classifier || output != Output::Class, "this model is not a classifier");
        let Some(offset) = offset else { return Ok(()) };
        ensure!(self.ensemble.combine == Combine::Sum, "AdaBoost models take no offset");
        ensure!(
            offset.len() == n_rows || offset.len() == n_rows * self.ensemble.n_outputs(),
            "offset has {} values, but X has {n_rows} rows",
            offset.len()
        );
        ensure!(offset.iter().all(|value| value.is_finite()), "offset contains NaN or infinity");
        Ok(())
    }

    /// Whether a row's score is the weighted median of its trees' values, as in AdaBoost.R2.
    fn predicts_median(&self) -> bool {
        self.ensemble.combine == Combine::Median && self.ensemble.n_rounds() > 0
    }

    fn engine(&self) -> &Engine {
        self.engine.get_or_init(|| {
            Box::new(if self.predicts_median() {
                Engine::per_tree(&self.ensemble.trees, |tree| tree.values.clone())
            } else {
                memory::require(Tree::total_bytes(&self.ensemble.trees));
                Engine::summing(self.ensemble.base.clone(), self.ensemble.trees.clone())
            })
        })
    }

    /// The engine's sums for a few rows of a numeric matrix, or `None` for any other table.
    /// For so few rows, matching the columns to the schema would take longer than the trees do.
    fn sum_plain_rows(&self, table: &Table) -> Option<Vec<f64>> {
        let n_columns = table.n_columns();
        if !self.takes_plain_rows
            || !(1..=self.engine().max_single_rows).contains(&table.n_rows())
            || n_columns != self.ensemble.inputs.len()
        {
            return None;
        }
        let rows = table.plain_rows()?;
        let engine = self.engine();
        let mut sums = engine.base.repeat(table.n_rows());
        let mut values = vec![0.0; n_columns];
        for (row, sums) in rows.zip(sums.chunks_mut(engine.base.len())) {
            row.read(RowSelection::Range(0..n_columns), &mut values);
            engine.single_row().add_row(|input| values[input], sums);
        }
        Some(sums)
    }
}

fn inputs_are_plain_columns(ensemble: &Ensemble) -> bool {
    let features = &ensemble.schema.features;
    let is_plain = |(position, input): (usize, &Input)| {
        let feature = &features[position];
        input.column as usize == position
            && feature.kind == Kind::Number
            && !feature.number_rules.changes_numbers()
    };
    ensemble.inputs.len() == features.len() && ensemble.inputs.iter().enumerate().all(is_plain)
}

/// Some rows of a row-major matrix that has `n_rows` rows.
fn select_rows(matrix: &[f64], n_rows: usize, rows: Range<usize>) -> &[f64] {
    let width = matrix.len() / n_rows;
    &matrix[rows.start * width..rows.end * width]
}
