//! What a model remembers of its training. Predictions do not depend on it.

use std::collections::BTreeMap;

/// Losses and other metrics by name, each with one value for each round.
pub type History = BTreeMap<String, Vec<f64>>;

/// How a model came about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    /// The booster's name and parameters, as a JSON object. An older or newer release may have
    /// written it, so read it with [`Params::from_stored`](crate::Params::from_stored).
    pub params: String,
    /// Whatever a front end keeps with the model. Python keeps JSON here.
    pub annotations: String,
    /// The recipes that were fitted or tried, with the values that automatic settings took, as a
    /// JSON list.
    pub recipes: String,
    /// The metrics of the rounds that were kept.
    pub history: History,
    /// The same with the rounds after the best one, and with the spread over folds. Its curves may
    /// differ in length. It is empty if there is nothing to add.
    pub full_history: History,
    /// The rounds before which AdaBoost drew new sample weights.
    pub restarts: Vec<u32>,
    /// Why boosting ended.
    pub stop_reason: StopReason,
}

/// Why boosting ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum StopReason {
    /// All the rounds that were asked for were done.
    #[default]
    NEstimators,
    /// The validation score stopped improving.
    EarlyStopping,
    /// Nothing was left to learn from the training rows.
    PerfectFit,
    /// No tree did better than chance.
    NoWeakLearner,
    /// The time ran out.
    MaxTime,
    /// A callback asked to stop.
    Callback,
    /// Another worker of the fit was lost.
    WorkerLost,
    /// The model's file gives no reason, or one that only a later release knows.
    Unknown,
}
