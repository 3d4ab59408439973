//! The metrics that compare each row's prediction with its target.

use crate::data::{MIN_CLASS_SHARE, Sample};
use crate::model::{Link, Scores};
use crate::numeric::math::{argmax, ln, square};

/// R² divides by no less than this, so that it is not NaN for a constant target.
const MIN_VARIANCE: f64 = 1e-250;

/// A sample with a model's predictions or class probabilities for it.
pub struct PredictedSample<'a> {
    sample: &'a Sample<'a>,
    /// `width` values for each row, one row after another.
    predictions: Vec<f64>,
    width: usize,
}

impl<'a> PredictedSample<'a> {
    pub fn new(sample: &'a Sample<'a>, scores: &Scores, link: &Link) -> Self {
        Self {
            sample,
            predictions: scores.predictions(link),
            width: link.width(scores.n_outputs()),
        }
    }

    fn row(&self, row: usize) -> &[f64] {
        &self.predictions[row * self.width..][..self.width]
    }

    /// The weighted mean of a term for each row.
    fn mean(&self, term: impl Fn(usize) -> f64 + Sync) -> f64 {
        self.sample.average(|rows, terms| rows.zip(terms).for_each(|(row, slot)| *slot = term(row)))
    }

    fn class(&self, row: usize) -> usize {
        self.sample.targets[row] as usize
    }

    fn is_right(&self, row: usize) -> bool {
        argmax(self.row(row)) == self.class(row)
    }

    pub fn accuracy(&self) -> f64 {
        self.mean(|row| f64::from(self.is_right(row)))
    }

    /// The mean recall of the classes that have rows.
    pub fn balanced_accuracy(&self) -> f64 {
        let shares = self.sample.class_shares(self.width);
        let n_present = shares.iter().filter(|&&share| share > MIN_CLASS_SHARE).count();
        self.mean(|row| f64::from(self.is_right(row)) / shares[self.class(row)]) / n_present as f64
    }

    /// Each class's F1 score, or `None` if it is neither present nor predicted.
    pub fn f1_scores(&self) -> Vec<Option<f64>> {
        // A class's first sum is twice its true positives, and the second its errors of both kinds.
        let mut sums = vec![0u64; 2 * self.width];
        for row in 0..self.sample.n_local_rows() {
            let is_wrong = usize::from(!self.is_right(row));
            for class in [self.class(row), argmax(self.row(row))] {
                sums[2 * class + is_wrong] += self.sample.weights.fixed_point(row);
            }
        }
        let f1 = |&[right, wrong]: &[u64; 2]| {
            (right + wrong > 0).then(|| right as f64 / (right + wrong) as f64)
        };
        self.sample.allreduce().sums(sums).as_chunks().0.iter().map(f1).collect()
    }

    /// Probabilities are clipped as scikit-learn clips them.
    pub fn mean_log_likelihood(&self) -> f64 {
        self.mean(|row| ln(self.row(row)[self.class(row)].max(f64::EPSILON)))
    }

    pub fn mean_over_outputs(&self, metric: fn(&Self, usize) -> f64) -> f64 {
        (0..self.width).map(|output| metric(self, output)).sum::<f64>() / self.width as f64
    }

    pub fn mse(&self, output: usize) -> f64 {
        let targets = self.sample.target(output);
        self.mean(|row| square(self.row(row)[output] - targets[row]))
    }

    pub fn rmse(&self, output: usize) -> f64 {
        self.mse(output).sqrt()
    }

    pub fn mae(&self, output: usize) -> f64 {
        let targets = self.sample.target(output);
        self.mean(|row| (self.row(row)[output] - targets[row]).abs())
    }

    /// Among several outputs, one with constant targets scores 1 if it is exact and otherwise 0, as
    /// in scikit-learn. Its errors would outweigh all others if they were divided by its variance.
    pub fn mean_r2(&self) -> f64 {
        if self.width == 1 {
            return self.r2(0);
        }
        let of_output = |(output, is_constant): (usize, bool)| {
            if is_constant { f64::from(self.mse(output) == 0.0) } else { self.r2(output) }
        };
        let outputs = self.sample.constant_targets().into_iter().enumerate();
        outputs.map(of_output).sum::<f64>() / self.width as f64
    }

    fn r2(&self, output: usize) -> f64 {
        let targets = self.sample.target(output);
        let mean_target = self.sample.weights.mean(targets);
        let variance = self.mean(|row| square(targets[row] - mean_target));
        1.0 - self.mse(output) / variance.max(MIN_VARIANCE)
    }
}
