//! The values of `scoring`: the metrics that validation rows report, and early stopping watches.

use serde::{Deserialize, Serialize};
use std::num::NonZeroUsize;

/// A metric under scikit-learn's name, or several. Except for the loss, higher is better.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scoring {
    /// The booster's own loss.
    Loss,
    /// The share of the rows whose class is predicted.
    Accuracy,
    /// The mean recall of the classes.
    BalancedAccuracy,
    /// The F1 score of the second of two classes.
    F1,
    /// The mean F1 score of the classes.
    F1Macro,
    /// The area under the ROC curve of two classes.
    RocAuc,
    /// The area under their curve of precision and recall.
    AveragePrecision,
    /// Minus the log loss.
    NegLogLoss,
    /// Minus the mean squared error.
    NegMeanSquaredError,
    /// Minus its root.
    NegRootMeanSquaredError,
    /// Minus the mean absolute error.
    NegMeanAbsoluteError,
    /// The share of the variance that is explained.
    R2,
    /// NDCG at 10.
    Ndcg,
    /// Harrell's concordance index.
    Concordance,
    /// Whatever [`FitOptions::metric`](crate::FitOptions::metric) gives.
    Custom,
    /// A metric of each query's first rows.
    #[serde(untagged)]
    AtRank(RankMetric),
    /// Metrics with their names in the history. The first decides when to stop.
    #[serde(untagged)]
    Several(Vec<(String, Scoring)>),
}

/// A metric of the rows that a ranker puts first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum RankMetric {
    /// `"ndcg@k"`: the normalized discounted cumulative gain.
    Ndcg(NonZeroUsize),
    /// `"map@k"`: the mean average precision.
    Map(NonZeroUsize),
}

impl TryFrom<String> for RankMetric {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.split_once('@').map(|(kind, n_ranks)| (kind, n_ranks.parse())) {
            Some(("ndcg", Ok(n_ranks))) => Ok(Self::Ndcg(n_ranks)),
            Some(("map", Ok(n_ranks))) => Ok(Self::Map(n_ranks)),
            _ => Err(format!("there is no metric {name:?}")),
        }
    }
}

impl From<RankMetric> for String {
    fn from(metric: RankMetric) -> Self {
        match metric {
            RankMetric::Ndcg(n_ranks) => format!("ndcg@{n_ranks}"),
            RankMetric::Map(n_ranks) => format!("map@{n_ranks}"),
        }
    }
}

impl Scoring {
    /// Each metric with its name. The first decides when to stop.
    pub(crate) fn metrics(&self) -> Vec<(String, Self)> {
        match self {
            Self::Several(metrics) => metrics.clone(),
            one => vec![(serde_json::json!(one).as_str().unwrap_or_default().into(), one.clone())],
        }
    }

    /// Whether this metric is among them.
    pub(crate) fn includes(&self, metric: &Self) -> bool {
        self.metrics().iter().any(|(_, listed)| listed == metric)
    }

    /// The history has the loss under the name "loss" and the first metric under "score", so no
    /// other metric may take those names.
    pub(super) fn is_valid(&self) -> bool {
        let metrics = self.metrics();
        let is_valid = |(position, (name, metric)): (usize, &(String, Self))| {
            !matches!(metric, Self::Several(_))
                && (name != "loss" || *metric == Self::Loss)
                && (name != "score" || position == 0)
                && metrics[..position].iter().all(|(earlier, _)| earlier != name)
        };
        !metrics.is_empty() && metrics.iter().enumerate().all(is_valid)
    }
}
