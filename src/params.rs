//! Every parameter, with its default and its range. The Python estimators take theirs from here.

use crate::error::{Result, ensure, invalid};
use serde::{Deserialize, Serialize};

/// The deepest symmetric tree. Other trees have no limit.
pub const MAX_SYMMETRIC_DEPTH: u64 = 16;

macro_rules! choices {
    ($($(#[$doc:meta])+ $name:ident { $($variant:ident = $text:literal),+ $(,)? })+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
        pub enum $name { $(#[doc = concat!("`\"", $text, "\"`")] #[serde(rename = $text)] $variant),+ }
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
    /// A loss. Each booster admits some of these.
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
    }
    /// What early stopping watches, under scikit-learn's names.
    Scoring {
        Loss = "loss",
        Accuracy = "accuracy",
        BalancedAccuracy = "balanced_accuracy",
        RocAuc = "roc_auc",
        AveragePrecision = "average_precision",
        NegLogLoss = "neg_log_loss",
        NegMeanSquaredError = "neg_mean_squared_error",
        NegRootMeanSquaredError = "neg_root_mean_squared_error",
        NegMeanAbsoluteError = "neg_mean_absolute_error",
        R2 = "r2",
        Ndcg = "ndcg",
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
    /// So many.
    #[serde(untagged)]
    Count(u64),
    /// This share of them, rounded up.
    #[serde(untagged)]
    Share(f64),
}

impl Amount {
    pub(crate) fn of(self, total: usize) -> usize {
        match self {
            Self::Sqrt => total.isqrt(),
            Self::Log2 => total.ilog2().max(1) as usize,
            Self::Count(count) => count.min(u32::MAX.into()) as usize,
            Self::Share(share) => (share * total as f64).ceil() as usize,
        }
    }

    fn is_sound(self) -> bool {
        !matches!(self, Self::Count(0))
            && !matches!(self, Self::Share(share) if !(share > 0.0 && share <= 1.0))
    }
}

/// The quantile to predict, or several in ascending order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Quantiles {
    One(f64),
    Several(Vec<f64>),
}

impl Quantiles {
    pub(crate) fn as_slice(&self) -> &[f64] {
        match self {
            Self::One(quantile) => std::slice::from_ref(quantile),
            Self::Several(quantiles) => quantiles,
        }
    }
}

/// Declares each parameter once: its type, its range as a test and in words, and its default.
macro_rules! params {
    ($booster:ident; $($(#[$doc:meta])+ $name:ident: $type:ty = $default:expr $(, $range:literal $(if $test:expr)?)?;)+) => {
        /// A booster and its parameters. Each booster ignores those that it has no use for.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub struct Params {
            /// Which model to fit.
            pub booster: Booster,
            $($(#[$doc])+ pub $name: $type,)+
        }

        impl Params {
            /// A booster's defaults.
            pub fn new($booster: Booster) -> Self {
                Self { booster: $booster, $($name: $default,)+ }
            }

            fn check_ranges(&self) -> Result<()> {
                $($($(
                    let $name = &self.$name;
                    ensure!($test, "{}", Self::complaint(stringify!($name), &serde_json::json!($name), $range));
                )?)?)+
                Ok(())
            }

            fn range_of(name: &str) -> Option<&'static str> {
                match name {
                    $($(stringify!($name) => Some($range),)?)+
                    _ => None,
                }
            }
        }
    };
}

fn is_share(value: f64) -> bool {
    value > 0.0 && value < 1.0
}

fn is_penalty(value: f64) -> bool {
    (0.0..f64::INFINITY).contains(&value)
}

use Auto::Is;
use Booster::*;

params! {
    booster;
    /// The number of rounds.
    n_estimators: Auto<u64> = booster.pick(Is(50), Is(100), Auto::Auto),
        "\"auto\" or an integer >= 1" if *n_estimators != Is(0);
    /// The factor on each tree.
    learning_rate: Auto<f64> = booster.pick(Is(1.0), Is(1.0), Auto::Auto),
        "\"auto\" or a number in [1e-12, 1e6]" if learning_rate.given().is_none_or(|rate| (1e-12..=1e6).contains(&rate));
    /// The loss. AdaBoost's classifier has no choice.
    loss: LossName = booster.losses()[0];

    /// The order in which nodes are split.
    grow_policy: Auto<Policy> = Auto::Auto,
        "\"auto\", \"depthwise\", \"leafwise\" or \"symmetric\"";
    /// The most splits from the root to a leaf.
    max_depth: Auto<Option<u64>> = booster.pick(Is(Some(if booster == AdaBoostRegressor { 3 } else { 1 })), Is(Some(1)), Auto::Auto),
        "None or an integer >= 1" if *max_depth != Is(Some(0));
    /// The most leaves in a tree.
    max_leaf_nodes: Auto<Option<u64>> = booster.pick(Is(None), Is(None), Auto::Auto),
        "None or an integer >= 2" if !matches!(max_leaf_nodes, Is(Some(0 | 1)));
    /// The fewest rows in a leaf.
    min_samples_leaf: Auto<Amount> = booster.pick(Is(Amount::Count(1)), Is(Amount::Count(1)), Auto::Auto),
        "\"auto\", an integer >= 1 or a share in (0, 1]" if min_samples_leaf.given().is_none_or(Amount::is_sound);
    /// The fewest rows in a node that is split.
    min_samples_split: Amount = Amount::Count(2),
        "an integer >= 2 or a share in (0, 1]" if min_samples_split.is_sound();
    /// The least share of a tree's weight in a leaf.
    min_weight_fraction_leaf: f64 = 0.0,
        "a number in [0, 0.5]" if (0.0..=0.5).contains(min_weight_fraction_leaf);
    /// The least gain of a split. For AdaBoost, this is scikit-learn's `min_impurity_decrease`.
    min_split_gain: f64 = 0.0,
        "a number >= 0" if is_penalty(*min_split_gain);
    /// The L2 penalty on leaf values.
    l2_regularization: Auto<f64> = booster.pick(Is(0.0), Is(0.0), Auto::Auto),
        "\"auto\" or a number >= 0" if l2_regularization.given().is_none_or(is_penalty);
    /// The L1 penalty on leaf values.
    l1_regularization: f64 = 0.0,
        "a number >= 0" if is_penalty(*l1_regularization);
    /// The share of the rows that each round learns from.
    subsample: Auto<f64> = booster.pick(Is(1.0), Is(1.0), Auto::Auto),
        "\"auto\" or a share in (0, 1]" if subsample.given().is_none_or(|share| share > 0.0 && share <= 1.0);
    /// How many columns each node chooses among.
    max_features: Auto<Amount> = booster.pick(Is(Amount::Share(1.0)), Is(Amount::Share(1.0)), Auto::Auto),
        "\"auto\", \"sqrt\", \"log2\", an integer >= 1 or a share in (0, 1]" if max_features.given().is_none_or(Amount::is_sound);
    /// Whether thresholds are searched for or drawn.
    splitter: Auto<Splitter> = booster.pick(Is(Splitter::Best), Is(Splitter::Best), Auto::Auto),
        "\"auto\", \"best\" or \"random\"";
    /// Whether a round has a tree for each output, or one whose leaves serve all.
    multi_strategy: Auto<MultiStrategy> = Auto::Auto,
        "\"auto\", \"one_output_per_tree\" or \"multi_output_tree\"";
    /// For each column, 1 if predictions must not fall as it rises, -1 if they must not rise, or 0.
    monotonic_cst: Option<Vec<i8>> = None,
        "None, or -1, 0 or 1 for each feature" if monotonic_cst.iter().flatten().all(|sign| (-1..=1).contains(sign));
    /// Groups of columns that may meet on a branch. Those that are in none form one more.
    interaction_cst: Option<Vec<Vec<usize>>> = None;
    /// The most bins of a column of numbers. `None` finds exact splits.
    max_bins: Option<usize> = Some(255),
        "None or an integer from 2 to 255" if max_bins.is_none_or(|bins| (2..=255).contains(&bins));
    /// Columns of numbers that are to be read as categories.
    categorical_features: Option<Vec<usize>> = None;

    /// Discrete or real AdaBoost.
    algorithm: Algorithm = Algorithm::Samme;
    /// What the splits of AdaBoost's classifier minimise.
    criterion: Impurity = Impurity::Gini;
    /// Whether AdaBoost's probabilities get a fitted temperature.
    calibrate: bool = true;
    /// What AdaBoost does when a tree is no better than chance.
    on_chance: OnChance = OnChance::Stop;
    /// What the quantile loss predicts.
    quantile: Quantiles = Quantiles::One(0.5),
        "a number in (0, 1), or an ascending list of them" if {
            let list = quantile.as_slice();
            !list.is_empty() && list.iter().copied().all(is_share) && list.is_sorted_by(|a, b| a < b)
        };
    /// The share of the residuals that the Huber loss squares.
    huber_quantile: f64 = 0.9,
        "a number in (0, 1)" if is_share(*huber_quantile);
    /// The variance power of the Tweedie loss.
    power: f64 = 1.5,
        "a number in (1, 2)" if is_share(power - 1.0);

    /// Whether to stop at the best round on validation rows.
    early_stopping: Auto<bool> = Auto::Auto,
        "\"auto\", True or False (the patience is n_iter_no_change)";
    /// What early stopping watches.
    scoring: Scoring = Scoring::Loss;
    /// The share of the rows that is held out if early stopping has no validation rows.
    validation_fraction: Auto<f64> = booster.pick(Is(0.1), Is(0.1), Auto::Auto),
        "\"auto\" or a number in (0, 1)" if validation_fraction.given().is_none_or(is_share);
    /// How many rounds without improvement end the fit.
    n_iter_no_change: u64 = 40,
        "an integer >= 1" if *n_iter_no_change > 0;
    /// The seconds after which no new round starts.
    max_time: Option<f64> = None,
        "None or a number of seconds > 0" if max_time.is_none_or(|seconds| seconds > 0.0);
    /// The seed of every draw.
    random_state: u64 = 0;
    /// The number of threads: `None` and -1 are all cores, -2 is all but one.
    n_jobs: Option<i64> = None,
        "None or an integer other than 0" if *n_jobs != Some(0);
}

impl Booster {
    /// The value for AdaBoost, for the boosting tree, or for gradient boosting.
    pub(crate) fn pick<T>(self, adaboost: T, boosting_tree: T, gradient: T) -> T {
        match self {
            AdaBoostClassifier | AdaBoostRegressor => adaboost,
            BoostingTreeRegressor => boosting_tree,
            _ => gradient,
        }
    }

    pub(crate) fn is_adaboost(self) -> bool {
        matches!(self, AdaBoostClassifier | AdaBoostRegressor)
    }

    pub(crate) fn is_gradient_boosting(self) -> bool {
        !self.is_adaboost() && self != BoostingTreeRegressor
    }

    pub(crate) fn is_classifier(self) -> bool {
        matches!(self, AdaBoostClassifier | GradientBoostingClassifier)
    }

    /// The losses that it admits, the default first.
    fn losses(self) -> &'static [LossName] {
        use LossName::*;
        match self {
            AdaBoostClassifier => &[Exponential],
            AdaBoostRegressor => &[Linear, Square, Exponential],
            BoostingTreeRegressor => &[SquaredError],
            GradientBoostingClassifier => &[LogLoss, Exponential],
            GradientBoostingRegressor => {
                &[SquaredError, AbsoluteError, Huber, Quantile, Poisson, Gamma, Tweedie]
            }
            GradientBoostingRanker => &[LambdaMart],
        }
    }
}

impl Params {
    /// Reads a JSON object of a `booster` and any of its parameters.
    pub fn from_json(text: &str) -> Result<Self> {
        use serde_json::{Map, Value, json};
        let given: Map<String, Value> = serde_json::from_str(text)
            .map_err(|error| invalid!("the parameters are not a JSON object: {error}"))?;
        let booster: Booster = serde_json::from_value(json!(given.get("booster")))
            .map_err(|error| invalid!("booster: {error}"))?;
        let mut merged = json!(Self::new(booster));
        given.into_iter().for_each(|(name, value)| merged[name] = value);
        serde_path_to_error::deserialize(&merged).map_err(|error| {
            let path = error.path().to_string();
            let name = path.split(['[', '.']).next().unwrap_or_default();
            match Self::range_of(name) {
                Some(range) => invalid!("{}", Self::complaint(name, &merged[name], range)),
                None if name == "loss" => {
                    invalid!("{}", Self::loss_complaint(booster, &merged[name]))
                }
                None => {
                    let reason = error.inner().to_string();
                    match reason.split_once("expected ") {
                        Some((_, expected)) if !reason.starts_with("unknown field") => {
                            invalid!("{}", Self::complaint(name, &merged[name], expected))
                        }
                        _ => invalid!("{name}: {reason}"),
                    }
                }
            }
        })
    }

    /// The parameters as a model records them: without the thread count, which changes no result.
    pub(crate) fn to_json(&self) -> String {
        serde_json::json!(Self { n_jobs: None, ..self.clone() }).to_string()
    }

    fn complaint(name: &str, value: &serde_json::Value, range: &str) -> String {
        format!(
            "{name} must be {range}, not {}",
            if value.is_null() { "None".to_owned() } else { value.to_string() }
        )
    }

    fn loss_complaint(booster: Booster, value: &serde_json::Value) -> String {
        Self::complaint("loss", value, &format!("one of {}", serde_json::json!(booster.losses())))
    }

    /// Refuses values out of range, and settings that cannot be honoured together.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_ranges()?;
        ensure!(
            self.booster.losses().contains(&self.loss),
            "{}",
            Self::loss_complaint(self.booster, &serde_json::json!(self.loss))
        );
        let can_draw = self.max_bins.is_some() && self.grow_policy != Is(Policy::Symmetric);
        ensure!(
            can_draw || self.splitter != Is(Splitter::Random),
            "splitter=\"random\" cannot be combined with max_bins=None or symmetric trees"
        );
        if self.grow_policy == Is(Policy::Symmetric) {
            ensure!(
                self.max_bins.is_some(),
                "grow_policy=\"symmetric\" cannot be combined with max_bins=None"
            );
            let is_bounded = self
                .max_depth
                .given()
                .is_none_or(|depth| depth.is_some_and(|depth| depth <= MAX_SYMMETRIC_DEPTH));
            ensure!(
                is_bounded,
                "grow_policy=\"symmetric\" needs a max_depth of at most {MAX_SYMMETRIC_DEPTH}"
            );
        }
        Ok(())
    }
}
