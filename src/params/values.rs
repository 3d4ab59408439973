//! The types of the parameters' values, and how they are spelt in JSON and Python.

use serde::{Deserialize, Serialize};

/// A class's factor times its number of rows must stay finite.
const MAX_CLASS_FACTOR: f64 = 1e100;

/// Declares enums whose variants each have a name in JSON.
macro_rules! choices {
    ($($(#[$doc:meta])+ $name:ident { $($variant:ident = $text:literal),+ $(,)? })+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub enum $name {$(
            #[doc = concat!("`\"", $text, "\"`")]
            #[serde(rename = $text)]
            $variant,
        )+}
    )+};
}

choices! {
    /// Which model to fit.
    Booster {
        AdaBoostClassifier = "AdaBoostClassifier",
        AdaBoostRegressor = "AdaBoostRegressor",
        BoostingTreeRegressor = "BoostingTreeRegressor",
        GradientBoostingClassifier = "GradientBoostingClassifier",
        GradientBoostingRegressor = "GradientBoostingRegressor",
        GradientBoostingRanker = "GradientBoostingRanker",
        GradientBoostingSurvival = "GradientBoostingSurvival",
    }
    /// Discrete or real AdaBoost.
    Algorithm { Samme = "SAMME", SammeR = "SAMME.R" }
    /// What the splits of a classification tree minimise.
    Impurity { Gini = "gini", Entropy = "entropy", Error = "error" }
    /// What AdaBoost does when a tree is no better than chance.
    OnChance { Stop = "stop", Restart = "restart" }
    /// Whether a node searches each column for its best threshold, or draws one.
    Splitter { Best = "best", Random = "random" }
    /// Whether each output gets trees of its own, under XGBoost's names.
    MultiStrategy { OneOutputPerTree = "one_output_per_tree", MultiOutputTree = "multi_output_tree" }
    /// A loss. Each booster accepts some of these.
    LossName {
        Linear = "linear",
        Square = "square",
        Exponential = "exponential",
        SquaredError = "squared_error",
        AbsoluteError = "absolute_error",
        Huber = "huber",
        Quantile = "quantile",
        Poisson = "poisson",
        Gamma = "gamma",
        Tweedie = "tweedie",
        LogLoss = "log_loss",
        LambdaMart = "lambdamart",
        Cox = "cox",
        Aft = "aft",
    }
}

/// The order in which a tree's nodes are split.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// Level by level.
    Depthwise,
    /// The greatest gain first.
    Leafwise,
    /// Level by level, with one rule for each level.
    Symmetric,
}

/// A setting that may be left to rboost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Auto<T> {
    /// Chosen from the data and the other settings.
    #[serde(rename = "auto")]
    Auto,
    /// Used as it is.
    #[serde(untagged)]
    Is(T),
}

impl<T: Copy> Auto<T> {
    /// The setting, if it was given.
    pub fn given(self) -> Option<T> {
        if let Self::Is(value) = self { Some(value) } else { None }
    }

    /// The setting if it was given, and else this value.
    pub(crate) fn or(self, value: T) -> Self {
        Self::Is(self.given().unwrap_or(value))
    }
}

/// A number of rows or columns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Amount {
    /// The square root of their number.
    Sqrt,
    /// The binary logarithm of their number.
    Log2,
    /// Exactly this many.
    #[serde(untagged)]
    Count(u64),
    /// This share of them, rounded up.
    #[serde(untagged)]
    Share(f64),
}

impl Amount {
    /// The number that this comes to, out of `total`.
    pub(crate) fn of(self, total: usize) -> usize {
        match self {
            Self::Sqrt => total.isqrt(),
            Self::Log2 => total.ilog2().max(1) as usize,
            Self::Count(count) => count.min(u32::MAX.into()) as usize,
            Self::Share(share) => (share * total as f64).ceil() as usize,
        }
    }

    pub(super) fn is_valid(self) -> bool {
        matches!(self, Self::Sqrt | Self::Log2) || self.is_share_or_at_least(1)
    }

    /// Whether it is a share in (0, 1], or a count of at least `min_count`.
    pub(super) fn is_share_or_at_least(self, min_count: u64) -> bool {
        match self {
            Self::Sqrt | Self::Log2 => false,
            Self::Count(count) => count >= min_count,
            Self::Share(share) => share > 0.0 && share <= 1.0,
        }
    }
}

/// The rows that each round learns from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subsample {
    /// Of each class, as many rows as the smallest has. Only AdaBoost's classifier takes this.
    Balanced,
    /// This share of them.
    #[serde(untagged)]
    Share(f64),
}

impl Subsample {
    pub(super) fn is_valid(self) -> bool {
        !matches!(self, Self::Share(share) if !Amount::Share(share).is_valid())
    }
}

/// Factors on the weights that each of AdaBoost's trees is grown on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TreeClassWeight {
    /// In inverse proportion to the number of each class's rows.
    Balanced,
    /// One for each class.
    #[serde(untagged)]
    Factors(Vec<f64>),
}

impl TreeClassWeight {
    pub(super) fn is_valid(&self) -> bool {
        let is_factor = |factor: &f64| (0.0..=MAX_CLASS_FACTOR).contains(factor);
        !matches!(self, Self::Factors(factors) if !factors.iter().all(is_factor))
    }
}

/// The quantile to predict, or several in ascending order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Quantiles {
    /// One quantile, and so one output.
    One(f64),
    /// An output for each of these.
    Several(Vec<f64>),
}

impl Quantiles {
    pub(crate) fn as_slice(&self) -> &[f64] {
        match self {
            Self::One(quantile) => std::slice::from_ref(quantile),
            Self::Several(quantiles) => quantiles,
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        let quantiles = self.as_slice();
        !quantiles.is_empty()
            && quantiles.iter().all(|&quantile| quantile > 0.0 && quantile < 1.0)
            && quantiles.is_sorted_by(|a, b| a < b)
    }
}

impl Booster {
    pub(crate) fn is_adaboost(self) -> bool {
        matches!(self, Self::AdaBoostClassifier | Self::AdaBoostRegressor)
    }

    /// Whether it is one of the gradient boosters, which the boosting tree is not.
    pub(crate) fn is_gradient_boosting(self) -> bool {
        !self.is_adaboost() && self != Self::BoostingTreeRegressor
    }

    pub(crate) fn is_classifier(self) -> bool {
        matches!(self, Self::AdaBoostClassifier | Self::GradientBoostingClassifier)
    }

    /// The losses that it accepts, the default first.
    pub(super) fn losses(self) -> &'static [LossName] {
        use LossName::*;
        match self {
            Self::AdaBoostClassifier => &[Exponential],
            Self::AdaBoostRegressor => &[Linear, Square, Exponential],
            Self::BoostingTreeRegressor => &[SquaredError],
            Self::GradientBoostingClassifier => &[LogLoss, Exponential],
            Self::GradientBoostingRegressor => {
                &[SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie, LogLoss]
            }
            Self::GradientBoostingRanker => &[LambdaMart],
            Self::GradientBoostingSurvival => &[Cox, Aft],
        }
    }
}
