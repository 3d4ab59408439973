//! The metrics that `scoring` can name. Higher is better, as in scikit-learn.

#[cfg(test)]
mod tests;

use super::Queries;
use crate::data::{MIN_CLASS_SHARE, Sample};
use crate::error::{Result, ensure};
use crate::model::{Link, Scores};
use crate::numeric::math::{argmax, ln, order_key};
use crate::parallel;
use crate::params::Scoring;

/// R² divides by no less than this, so that it is not NaN for a constant target.
const MIN_VARIANCE: f64 = 1e-250;

/// A named metric on one sample.
pub struct Metric<'a> {
    scoring: Scoring,
    sample: &'a Sample<'a>,
    link: Link,
    /// Only NDCG has these.
    queries: Option<Queries<'a>>,
}

impl<'a> Metric<'a> {
    /// Gives `None` if the loss itself is to be watched.
    pub fn new(scoring: Scoring, sample: &'a Sample<'a>, link: Link) -> Result<Option<Self>> {
        let require = |is_met: bool, what: &str| -> Result<()> {
            ensure!(is_met, "scoring={} needs {what}", serde_json::json!(scoring));
            Ok(())
        };
        let is_classifier = matches!(link, Link::Logistic(_) | Link::Softmax(_));
        let mut queries = None;
        match scoring {
            Scoring::Loss => return Ok(None),
            Scoring::Accuracy | Scoring::BalancedAccuracy | Scoring::NegLogLoss => {
                require(is_classifier, "a classifier")?;
            }
            Scoring::RocAuc | Scoring::AveragePrecision => {
                require(
                    sample.allreduce().is_single_worker(),
                    "all validation rows on one machine",
                )?;
                let is_binary = matches!(link, Link::Logistic(_));
                let has_both = sample.targets.contains(&0.0) && sample.targets.contains(&1.0);
                require(is_binary && has_both, "two classes, both among the validation rows")?;
            }
            Scoring::NegMeanSquaredError
            | Scoring::NegRootMeanSquaredError
            | Scoring::NegMeanAbsoluteError
            | Scoring::R2 => {
                let is_regressor = !is_classifier && link != Link::Sorted;
                require(is_regressor, "a regressor with one prediction for each target")?;
            }
            Scoring::Ndcg => {
                require(sample.queries.is_some(), "a ranker")?;
                queries = Some(Queries::new(sample)?);
            }
        }
        Ok(Some(Self { scoring, sample, link, queries }))
    }

    /// The metric at these raw scores.
    pub fn score(&self, scores: &Scores) -> f64 {
        let predicted = || PredictedSample {
            sample: self.sample,
            predictions: scores.predictions(&self.link),
            width: self.link.width(scores.n_outputs()),
        };
        match self.scoring {
            Scoring::Accuracy => predicted().accuracy(),
            Scoring::BalancedAccuracy => predicted().balanced_accuracy(),
            Scoring::NegLogLoss => predicted().mean_log_likelihood(),
            Scoring::RocAuc => roc_auc(self.sample, &scores.values),
            Scoring::AveragePrecision => average_precision(self.sample, &scores.values),
            Scoring::NegMeanSquaredError => -predicted().mean_over_outputs(PredictedSample::mse),
            Scoring::NegRootMeanSquaredError => {
                -predicted().mean_over_outputs(PredictedSample::rmse)
            }
            Scoring::NegMeanAbsoluteError => -predicted().mean_over_outputs(PredictedSample::mae),
            Scoring::R2 => predicted().mean_r2(),
            Scoring::Ndcg | Scoring::Loss => {
                self.queries.as_ref().map_or(f64::NAN, |queries| queries.ndcg(&scores.values))
            }
        }
    }
}

/// A sample with a model's predictions or class probabilities for it.
struct PredictedSample<'a> {
    sample: &'a Sample<'a>,
    /// `width` values for each row, one row after another.
    predictions: Vec<f64>,
    width: usize,
}

impl PredictedSample<'_> {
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

    fn accuracy(&self) -> f64 {
        self.mean(|row| f64::from(self.is_right(row)))
    }

    /// The mean recall of the classes that have rows.
    fn balanced_accuracy(&self) -> f64 {
        let shares = self.sample.class_shares(self.width);
        let n_present = shares.iter().filter(|&&share| share > MIN_CLASS_SHARE).count();
        self.mean(|row| f64::from(self.is_right(row)) / shares[self.class(row)]) / n_present as f64
    }

    /// Probabilities are clipped as scikit-learn clips them.
    fn mean_log_likelihood(&self) -> f64 {
        self.mean(|row| ln(self.row(row)[self.class(row)].max(f64::EPSILON)))
    }

    fn mean_over_outputs(&self, metric: fn(&Self, usize) -> f64) -> f64 {
        (0..self.width).map(|output| metric(self, output)).sum::<f64>() / self.width as f64
    }

    fn mse(&self, output: usize) -> f64 {
        let targets = self.sample.target(output);
        self.mean(|row| (self.row(row)[output] - targets[row]).powi(2))
    }

    fn rmse(&self, output: usize) -> f64 {
        self.mse(output).sqrt()
    }

    fn mae(&self, output: usize) -> f64 {
        let targets = self.sample.target(output);
        self.mean(|row| (self.row(row)[output] - targets[row]).abs())
    }

    /// Among several outputs, one with constant targets scores 1 if it is exact and otherwise 0, as
    /// in scikit-learn. Its errors would outweigh all others if they were divided by its variance.
    fn mean_r2(&self) -> f64 {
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
        let variance = self.mean(|row| (targets[row] - mean_target).powi(2));
        1.0 - self.mse(output) / variance.max(MIN_VARIANCE)
    }
}

/// The area under the ROC curve. A tie between a positive and a negative row counts half.
fn roc_auc(sample: &Sample, scores: &[f64]) -> f64 {
    let mut area = 0.0;
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for_each_threshold(sample, scores, |[new_negatives, new_positives]| {
        negatives += new_negatives;
        positives += new_positives;
        area += new_negatives * (positives - new_positives / 2.0);
    });
    area / positives / negatives
}

/// The precision at each threshold, weighted by the recall that the threshold adds.
fn average_precision(sample: &Sample, scores: &[f64]) -> f64 {
    let mut area = 0.0;
    let mut negatives = 0.0;
    let mut positives = 0.0;
    for_each_threshold(sample, scores, |[new_negatives, new_positives]| {
        negatives += new_negatives;
        positives += new_positives;
        area += new_positives * positives / (positives + negatives);
    });
    area / positives
}

/// Visits each distinct score from the highest down, with the weights of both classes at it.
fn for_each_threshold(sample: &Sample, scores: &[f64], mut visit: impl FnMut([f64; 2])) {
    // The sign of a row's weight tells its class, so that the visits read memory in order.
    let signed_weight = |row: usize| sample.weights.get(row).copysign(sample.targets[row] - 0.5);
    let key = |row: usize| order_key(-scores[row]);
    let runs = parallel::sorted_runs(scores.len(), key, |row| signed_weight(row).to_bits());
    for tied in runs.iter().flat_map(|run| run.chunk_by(|a, b| a.0 == b.0)) {
        let mut class_weights = [0.0; 2];
        for weight in tied.iter().map(|&(_, bits)| f64::from_bits(bits)) {
            class_weights[usize::from(weight.is_sign_positive())] += weight.abs();
        }
        visit(class_weights);
    }
}
