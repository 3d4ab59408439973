//! A loss that the caller gives by its derivatives alone.

use super::{Loss, solve_baseline};
use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::model::Link;
use crate::model::Scores;
use std::ops::Range;

/// From the targets, the raw scores and the number of rows to the gradients and hessians, before
/// any weights. Several outputs lie one after another.
pub type CustomLoss<'a> = &'a (dyn Fn(&[f64], &[f64], usize) -> Result<[Vec<f64>; 2]> + Sync);

pub struct Custom<'a> {
    function: CustomLoss<'a>,
    sample: &'a Sample<'a>,
    /// The estimator's usual loss, which lends its link and a first guess at the baseline.
    usual: Box<dyn Loss + 'a>,
    scores: Option<Vec<f64>>,
    derivatives: [Vec<f64>; 2],
    change: f64,
}

impl<'a> Custom<'a> {
    pub fn new(
        function: CustomLoss<'a>,
        sample: &'a Sample<'a>,
        usual: Box<dyn Loss + 'a>,
    ) -> Self {
        Self { function, sample, usual, scores: None, derivatives: Default::default(), change: 0.0 }
    }
}

impl Loss for Custom<'_> {
    fn link(&self) -> Link {
        self.usual.link()
    }

    fn baseline(&mut self) -> Result<Vec<f64>> {
        let usual = self.usual.baseline()?;
        if matches!(self.link(), Link::Softmax(_)) || self.sample.queries.is_some() {
            return Ok(usual);
        }
        // From zero, since the function may take its scores for logarithms.
        let sample = self.sample;
        let base = solve_baseline(self, sample, vec![0.0; usual.len()])?;
        (self.scores, self.change) = (None, 0.0);
        Ok(base)
    }

    /// Gives the change in the loss since the first scores, by the trapezoid rule on the gradients.
    fn evaluate(&mut self, scores: &Scores) -> Result<f64> {
        let n_rows = self.sample.n_local_rows();
        let [gradients, mut hessians] = if n_rows > 0 {
            (self.function)(&self.sample.targets, &scores.values, n_rows)?
        } else {
            Default::default()
        };
        for (name, values) in [("gradients", &gradients), ("hessians", &hessians)] {
            ensure!(
                values.len() == scores.values.len(),
                "the loss function gave {} {name} for {} scores",
                values.len(),
                scores.values.len()
            );
            ensure!(
                values.iter().all(|value| value.is_finite()),
                "the loss function gave {name} that contain NaN or infinity"
            );
        }
        hessians.iter_mut().for_each(|hessian| *hessian = hessian.max(0.0));
        for (output, before) in
            (0..scores.n_outputs()).filter_map(|output| Some((output, self.scores.as_ref()?)))
        {
            let area = |at: usize| {
                (gradients[at] + self.derivatives[0][at]) / 2.0 * (scores.values[at] - before[at])
            };
            self.change += self.sample.average(|rows, terms| {
                rows.zip(terms).for_each(|(row, term)| *term = area(output * n_rows + row))
            });
        }
        self.scores = Some(scores.values.clone());
        self.derivatives = [gradients, hessians];
        Ok(self.change)
    }

    fn derive(
        &self,
        output: usize,
        rows: Range<usize>,
        _: &[f64],
        gradients: &mut [f64],
        hessians: &mut [f64],
    ) {
        for (out, all) in [gradients, hessians].into_iter().zip(&self.derivatives) {
            out.copy_from_slice(&all[output * self.sample.n_local_rows()..][rows.clone()]);
        }
    }
}
