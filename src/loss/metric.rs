//! Named scores of predictions. Higher is better, as in scikit-learn.

use crate::data::Sample;
use crate::error::{Result, ensure};
use crate::loss::Queries;
use crate::model::Link;
use crate::model::Scores;
use crate::numeric::math::{argmax, ln};
use crate::numeric::simd::vectorized;
use crate::params::Scoring;

/// The share of the weight whose class does not have the highest score.
pub fn error_rate(sample: &Sample, scores: &Scores) -> f64 {
    sample.average(|rows, terms| {
        let targets = &sample.targets[rows.clone()];
        vectorized!(if scores.n_outputs() == 1 {
            for ((term, &score), &target) in terms.iter_mut().zip(&scores.values[rows]).zip(targets)
            {
                *term = if (score > 0.0) == (target > 0.0) { 0.0 } else { 1.0 };
            }
        } else {
            let mut best = scores.values[rows.clone()].to_vec();
            terms.fill(0.0);
            for class in 1..scores.n_outputs() {
                for ((winner, best), &score) in
                    terms.iter_mut().zip(&mut best).zip(&scores.output(class)[rows.clone()])
                {
                    (*winner, *best) =
                        if score > *best { (class as f64, score) } else { (*winner, *best) };
                }
            }
            terms
                .iter_mut()
                .zip(targets)
                .for_each(|(term, target)| *term = if term == target { 0.0 } else { 1.0 });
        })
    })
}

/// A named score on one sample.
pub struct Metric<'a> {
    scoring: Scoring,
    sample: &'a Sample<'a>,
    link: Link,
    queries: Option<Queries<'a>>,
}

impl<'a> Metric<'a> {
    /// `None` if the loss itself is watched.
    pub fn new(scoring: Scoring, sample: &'a Sample<'a>, link: Link) -> Result<Option<Self>> {
        let is_classifier = matches!(link, Link::Logistic(_) | Link::Softmax(_));
        let (suits, needs) = match scoring {
            Scoring::Loss => return Ok(None),
            Scoring::Accuracy | Scoring::BalancedAccuracy | Scoring::NegLogLoss => {
                (is_classifier, "a classifier")
            }
            Scoring::RocAuc | Scoring::AveragePrecision
                if !sample.allreduce().is_single_worker() =>
            {
                (false, "all validation rows on one machine")
            }
            Scoring::RocAuc | Scoring::AveragePrecision => (
                matches!(link, Link::Logistic(_))
                    && sample.targets.contains(&0.0)
                    && sample.targets.contains(&1.0),
                "two classes, both among the validation rows",
            ),
            Scoring::Ndcg => (sample.queries.is_some(), "a ranker"),
            _ => (
                !is_classifier && link != Link::Sorted,
                "a regressor with one prediction for each target",
            ),
        };
        ensure!(suits, "scoring={} needs {needs}", serde_json::json!(scoring));
        let queries = (scoring == Scoring::Ndcg).then(|| Queries::new(sample)).transpose()?;
        Ok(Some(Self { scoring, sample, link, queries }))
    }

    pub fn score(&self, scores: &Scores) -> f64 {
        let (sample, predictions) = (self.sample, scores.predictions(self.link));
        let width = self.link.width(scores.n_outputs());
        let row_of = |row: usize| &predictions[row * width..][..width];
        let class_of = |row: usize| sample.targets[row] as usize;
        let mean = |term: &(dyn Fn(usize) -> f64 + Sync)| {
            sample.average(|rows, terms| rows.zip(terms).for_each(|(row, slot)| *slot = term(row)))
        };
        let by_output =
            |score: &dyn Fn(usize) -> f64| (0..width).map(score).sum::<f64>() / width as f64;
        let squared =
            |output: usize| mean(&|row| (row_of(row)[output] - sample.target(output)[row]).powi(2));
        match self.scoring {
            Scoring::Accuracy => mean(&|row| f64::from(argmax(row_of(row)) == class_of(row))),
            Scoring::BalancedAccuracy => {
                let shares = sample.class_shares(width);
                let n_present = shares.iter().filter(|&&share| share > 1e-15).count();
                mean(&|row| f64::from(argmax(row_of(row)) == class_of(row)) / shares[class_of(row)])
                    / n_present as f64
            }
            Scoring::NegLogLoss => mean(&|row| ln(row_of(row)[class_of(row)].max(f64::EPSILON))),
            Scoring::RocAuc | Scoring::AveragePrecision => self.area(&scores.values),
            Scoring::NegMeanSquaredError => -by_output(&squared),
            Scoring::NegRootMeanSquaredError => -by_output(&|output| squared(output).sqrt()),
            Scoring::NegMeanAbsoluteError => -by_output(&|output| {
                mean(&|row| (row_of(row)[output] - sample.target(output)[row]).abs())
            }),
            Scoring::R2 => by_output(&|output| {
                let centre = sample.weights.mean(sample.target(output));
                1.0 - squared(output)
                    / mean(&|row| (sample.target(output)[row] - centre).powi(2)).max(1e-250)
            }),
            Scoring::Ndcg | Scoring::Loss => {
                self.queries.as_ref().map_or(f64::NAN, |queries| queries.ndcg(&scores.values))
            }
        }
    }

    /// The area under the ROC curve, or under precision against recall.
    fn area(&self, scores: &[f64]) -> f64 {
        let mut rows: Vec<(f64, usize)> = scores.iter().copied().zip(0..).collect();
        rows.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let (mut area, mut negatives, mut positives) = (0.0, 0.0, 0.0);
        for tied in rows.chunk_by(|a, b| a.0 == b.0) {
            let mut added = [0.0; 2];
            tied.iter().for_each(|&(_, row)| {
                added[self.sample.targets[row] as usize] += self.sample.weights.get(row)
            });
            (negatives, positives) = (negatives + added[0], positives + added[1]);
            area += if self.scoring == Scoring::RocAuc {
                added[0] * (positives - added[1] / 2.0)
            } else {
                added[1] * positives / (positives + negatives)
            };
        }
        area / positives / if self.scoring == Scoring::RocAuc { negatives } else { 1.0 }
    }
}
