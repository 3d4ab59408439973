//! The metrics that `scoring` can name. Higher is better, as in scikit-learn.

mod order;
mod predicted;
#[cfg(test)]
mod tests;

use super::RiskSets;
use super::ranking::{Queries, REPORTED_RANKS};
use crate::data::{RowSubset, Sample};
use crate::error::{Error, Result, ensure, invalid};
use crate::model::{Link, Scores};
use crate::params::{RankMetric, Scoring};
use predicted::PredictedSample;

/// What a metric of the caller's own is computed from. The numbers go row after row.
#[derive(Clone, Copy)]
pub struct MetricInput<'a> {
    /// The metric's name in [`Scoring::Several`], or else `"custom"`.
    pub name: &'a str,
    /// The rows that are scored.
    pub rows: RowSubset<'a>,
    /// Their raw scores, with any offset.
    pub raw: &'a [f64],
    /// Their predictions or class probabilities.
    pub predictions: &'a [f64],
}

/// The function behind [`Scoring::Custom`]. Higher must be better.
pub type CustomMetric<'a> = &'a (dyn Fn(MetricInput) -> Result<f64> + Sync);

type Formula<'a> = Box<dyn Fn(&Scores) -> Result<f64> + Send + 'a>;

/// A named metric on one sample.
pub struct Metric<'a> {
    name: String,
    formula: Formula<'a>,
}

impl<'a> Metric<'a> {
    /// `scoring` must be a single metric, and not the loss.
    pub fn new(
        name: &str,
        scoring: &Scoring,
        sample: &'a Sample<'a>,
        link: &Link,
        custom: Option<CustomMetric<'a>>,
    ) -> Result<Self> {
        if let Some(need) = unmet_need(scoring, sample, link) {
            return Err(invalid!("scoring={name:?} needs {need}"));
        }
        let formula = match (scoring, custom) {
            (Scoring::Custom, Some(function)) => custom_formula(name, function, sample, link),
            (Scoring::Custom, None) => return Err(invalid!("scoring={name:?} needs a function")),
            _ => formula(scoring, sample, link)?,
        };
        Ok(Self { name: name.into(), formula })
    }

    /// The metric at these raw scores.
    pub fn score(&self, scores: &Scores) -> Result<f64> {
        let score = (self.formula)(scores)?;
        ensure!(!score.is_nan(), "the metric {:?} is not defined on these rows", self.name);
        Ok(score)
    }
}

/// What a metric needs and these rows or this model lack, in words.
fn unmet_need(scoring: &Scoring, sample: &Sample, link: &Link) -> Option<&'static str> {
    use Scoring::*;
    let is_classifier = matches!(link, Link::Logistic(_) | Link::Softmax(_));
    let is_binary = matches!(link, Link::Logistic(_));
    let is_regressor = !is_classifier && *link != Link::Sorted && sample.events.is_none();
    let has_both = || sample.targets.contains(&0.0) && sample.targets.contains(&1.0);
    let is_spread = !sample.allreduce().is_single_worker();
    Some(match scoring {
        RocAuc | AveragePrecision | Concordance | Custom if is_spread => {
            "all validation rows on one machine"
        }
        Accuracy | BalancedAccuracy | F1Macro | NegLogLoss if !is_classifier => "a classifier",
        F1 if !is_binary => "two classes",
        RocAuc if is_classifier && !is_binary => "two classes; for more, use \"roc_auc_ovr\"",
        RocAuc | AveragePrecision if !(is_binary && has_both()) => {
            "two classes, both among the validation rows"
        }
        NegMeanSquaredError | NegRootMeanSquaredError | NegMeanAbsoluteError | R2
            if !is_regressor =>
        {
            "a regressor with one prediction for each target"
        }
        Ndcg | AtRank(_) if sample.queries.is_none() => "a ranker",
        Concordance if sample.events.is_none() => "a survival model",
        _ => return None,
    })
}

fn formula<'a>(scoring: &Scoring, sample: &'a Sample<'a>, link: &Link) -> Result<Formula<'a>> {
    let of_predictions = |metric: fn(PredictedSample) -> f64| -> Formula<'a> {
        let link = link.clone();
        Box::new(move |scores| Ok(metric(PredictedSample::new(sample, scores, &link))))
    };
    let of_queries = |n_ranks: usize, metric: fn(&Queries<'a>, &[f64]) -> f64| {
        let queries = Queries::new(sample, n_ranks)?;
        Ok::<Formula<'a>, Error>(Box::new(move |scores| Ok(metric(&queries, &scores.values))))
    };
    Ok(match *scoring {
        Scoring::Accuracy => of_predictions(|rows| rows.accuracy()),
        Scoring::BalancedAccuracy => of_predictions(|rows| rows.balanced_accuracy()),
        Scoring::F1 => of_predictions(|rows| rows.f1_scores()[1].unwrap_or(0.0)),
        Scoring::F1Macro => of_predictions(|rows| {
            let scores = Vec::from_iter(rows.f1_scores().into_iter().flatten());
            scores.iter().sum::<f64>() / scores.len() as f64
        }),
        Scoring::NegLogLoss => of_predictions(|rows| rows.mean_log_likelihood()),
        Scoring::NegMeanSquaredError => {
            of_predictions(|rows| -rows.mean_over_outputs(PredictedSample::mse))
        }
        Scoring::NegRootMeanSquaredError => {
            of_predictions(|rows| -rows.mean_over_outputs(PredictedSample::rmse))
        }
        Scoring::NegMeanAbsoluteError => {
            of_predictions(|rows| -rows.mean_over_outputs(PredictedSample::mae))
        }
        Scoring::R2 => of_predictions(|rows| rows.mean_r2()),
        Scoring::RocAuc => Box::new(|scores| Ok(order::roc_auc(sample, &scores.values))),
        Scoring::AveragePrecision => {
            Box::new(|scores| Ok(order::average_precision(sample, &scores.values)))
        }
        Scoring::Concordance => {
            let risk_sets = RiskSets::new(&sample.targets, |_| 0.0);
            let events = sample.events.as_deref().unwrap_or_default();
            Box::new(move |scores| {
                Ok(order::concordance(sample, &risk_sets, events, &scores.values))
            })
        }
        Scoring::Ndcg => of_queries(REPORTED_RANKS, Queries::ndcg)?,
        Scoring::AtRank(RankMetric::Ndcg(n_ranks)) => of_queries(n_ranks.get(), Queries::ndcg)?,
        Scoring::AtRank(RankMetric::Map(n_ranks)) => {
            of_queries(n_ranks.get(), Queries::mean_average_precision)?
        }
        Scoring::Loss | Scoring::Custom | Scoring::Several(_) => {
            unreachable!("these are not metrics with a formula")
        }
    })
}

fn custom_formula<'a>(
    name: &str,
    function: CustomMetric<'a>,
    sample: &'a Sample<'a>,
    link: &Link,
) -> Formula<'a> {
    let name = name.to_owned();
    let link = link.clone();
    Box::new(move |scores| {
        function(MetricInput {
            name: &name,
            rows: sample.as_subset(),
            raw: &scores.by_row(),
            predictions: &scores.predictions(&link),
        })
    })
}
