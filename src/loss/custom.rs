//! A custom objective: a loss that the caller gives by its derivatives alone.

use super::baseline::bracket_baseline;
use super::{DerivativeScale, Loss, derivative_scales};
use crate::data::{RowSubset, Sample};
use crate::error::{Result, ensure};
use crate::memory;
use crate::model::{Link, Scores};
use std::ops::Range;

/// A function from the targets, the raw scores and the rows that they belong to, to the gradients and
/// hessians, before any weights. Several outputs lie one after another.
pub type CustomLoss<'a> = &'a (dyn Fn(&[f64], &[f64], RowSubset) -> Result<[Vec<f64>; 2]> + Sync);

pub struct CustomObjective<'a> {
    function: CustomLoss<'a>,
    sample: &'a Sample<'a>,
    /// The estimator's usual loss, which supplies the link and the number of outputs.
    usual_loss: Box<dyn Loss + 'a>,
    /// The scores that were last evaluated. The derivatives belong to them.
    scores: Option<Vec<f64>>,
    gradients: Vec<f64>,
    hessians: Vec<f64>,
    /// How much each output's loss has changed since the first scores.
    loss_changes: Vec<f64>,
}

impl<'a> CustomObjective<'a> {
    pub fn new(
        function: CustomLoss<'a>,
        sample: &'a Sample<'a>,
        usual_loss: Box<dyn Loss + 'a>,
    ) -> Self {
        Self {
            function,
            sample,
            usual_loss,
            scores: None,
            gradients: Vec::new(),
            hessians: Vec::new(),
            loss_changes: Vec::new(),
        }
    }

    /// The loss itself is unknown, so this tracks its change since the first scores. That is the
    /// integral of the gradients, by the trapezoid rule.
    fn move_to(&mut self, scores: &Scores) -> Result<()> {
        self.loss_changes.resize(scores.n_outputs(), 0.0);
        let [gradients, hessians] = self.call(&scores.values)?;
        if let Some(last_scores) = &self.scores {
            let trapezoid = |at: usize| {
                let mean_gradient = (gradients[at] + self.gradients[at]) / 2.0;
                mean_gradient * (scores.values[at] - last_scores[at])
            };
            for output in 0..scores.n_outputs() {
                let start = output * self.sample.n_local_rows();
                self.loss_changes[output] += self.sample.average(|rows, terms| {
                    for (row, term) in rows.zip(terms) {
                        *term = trapezoid(start + row);
                    }
                });
            }
        }
        self.scores = Some(memory::copy(&scores.values));
        self.gradients = gradients;
        self.hessians = hessians;
        Ok(())
    }

    /// Calls the function, and checks what it gives. Negative hessians become zero.
    fn call(&self, scores: &[f64]) -> Result<[Vec<f64>; 2]> {
        let rows = self.sample.as_subset();
        if rows.len == 0 {
            return Ok([Vec::new(), Vec::new()]);
        }
        let [gradients, mut hessians] = (self.function)(&self.sample.targets, scores, rows)?;
        for (name, values) in [("gradients", &gradients), ("hessians", &hessians)] {
            ensure!(
                values.len() == scores.len(),
                "the loss function gave {} {name} for {} scores",
                values.len(),
                scores.len()
            );
            ensure!(
                values.iter().all(|value| value.is_finite()),
                "the loss function gave {name} that contain NaN or infinity"
            );
        }
        hessians.iter_mut().for_each(|hessian| *hessian = hessian.max(0.0));
        Ok([gradients, hessians])
    }
}

impl Loss for CustomObjective<'_> {
    fn link(&self) -> Link {
        self.usual_loss.link()
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let sample = self.sample;
        let usual_base = self.usual_loss.baseline()?;
        // The search does not apply to classes that depend on each other, or to ranks.
        if matches!(self.link(), Link::Softmax(_)) || sample.queries.is_some() {
            return Ok(usual_base);
        }
        let base = bracket_baseline(self, sample, &usual_base)?;
        self.scores = None;
        self.loss_changes.clear();
        Ok(base)
    }

    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        self.move_to(scores)?;
        Ok(self.loss_changes.iter().sum())
    }

    /// The loss is the sum of the outputs' changes, so each is scaled up to make it their mean.
    fn evaluate_outputs(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        self.move_to(scores)?;
        Ok(self.loss_changes.iter().map(|change| change * scores.n_outputs() as f64).collect())
    }

    /// The loss is unknown, so what Newton steps for single rows would gain stands in for it.
    fn output_sizes(&mut self, scores: &Scores) -> Result<Vec<f64>> {
        self.move_to(scores)?;
        let gain = |scale: DerivativeScale| scale.gradient_variance / scale.hessian;
        Ok(derivative_scales(self, self.sample, scores).into_iter().map(gain).collect())
    }

    fn write_derivatives(
        &self,
        output: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        let start = output * self.sample.n_local_rows();
        gradients.copy_from_slice(&self.gradients[start..][rows.clone()]);
        hessians.copy_from_slice(&self.hessians[start..][rows]);
    }
}
