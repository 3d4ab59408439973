//! Every parameter, with its default and its range. The Python estimators take theirs from here.
//!
//! Saved models hold their parameters by name. To add or rename one, also add a line to
//! [`stored::PARAM_CHANGES`].

mod json;
mod scoring;
pub(crate) mod stored;
mod values;

pub use scoring::{RankMetric, Scoring};
pub use values::{
    Algorithm, Amount, Auto, Booster, Impurity, LossName, MultiStrategy, OnChance, Policy,
    Quantiles, Splitter, Subsample, TreeClassWeight,
};

use crate::error::{Result, ensure};
use Auto::Is;
use json::{out_of_range, unknown_loss};
use serde::{Deserialize, Serialize};
use serde_json::json;

/// The deepest symmetric tree. Other trees have no limit.
pub const MAX_SYMMETRIC_DEPTH: u64 = 16;

/// The most folds or splits. Each costs a whole fit, so more are likely to be a mistake.
pub const MAX_FOLDS: u64 = 100;

/// Declares each parameter once, as `name: Type = default, "range in words" if test;`.
///
/// A default can use the booster. A test sees the value by reference, under the parameter's name.
/// The words and the test are left out where the type says it all.
macro_rules! params {
    (
        $booster:ident;
        $(
            $(#[$doc:meta])+
            $name:ident: $type:ty = $default:expr $(, $range:literal $(if $test:expr)?)?;
        )+
    ) => {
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
                    let is_in_range: bool = $test;
                    if !is_in_range {
                        return Err(out_of_range(stringify!($name), &json!($name), $range));
                    }
                )?)?)+
                Ok(())
            }

            /// A parameter's range in words.
            fn range_of(name: &str) -> Option<&'static str> {
                match name {
                    $($(stringify!($name) => Some($range),)?)+
                    _ => None,
                }
            }
        }
    };
}

params! {
    booster;
    /// The number of rounds.
    n_estimators: Auto<u64> = default_n_estimators(booster),
        "\"auto\" or an integer >= 1" if *n_estimators != Is(0);
    /// The factor on each tree.
    learning_rate: Auto<f64> = auto_if_gradient(booster, 1.0),
        "\"auto\" or a number in [1e-12, 1e6]"
        if learning_rate.given().is_none_or(|rate| (1e-12..=1e6).contains(&rate));
    /// The loss. AdaBoost's classifier has no choice.
    loss: LossName = booster.losses()[0];

    /// The order in which nodes are split.
    grow_policy: Auto<Policy> = Auto::Auto,
        "\"auto\", \"depthwise\", \"leafwise\" or \"symmetric\"";
    /// The most splits from the root to a leaf.
    max_depth: Auto<Option<u64>> = default_max_depth(booster),
        "None or an integer >= 1" if *max_depth != Is(Some(0));
    /// The most leaves in a tree.
    max_leaf_nodes: Auto<Option<u64>> = auto_if_gradient(booster, None),
        "None or an integer >= 2" if !matches!(max_leaf_nodes, Is(Some(0 | 1)));
    /// The fewest rows in a leaf.
    min_samples_leaf: Auto<Amount> = auto_if_gradient(booster, Amount::Count(1)),
        "\"auto\", an integer >= 1 or a share in (0, 1]"
        if min_samples_leaf.given().is_none_or(|rows| rows.is_share_or_at_least(1));
    /// The fewest rows in a node that is split.
    min_samples_split: Amount = Amount::Count(2),
        "an integer >= 2 or a share in (0, 1]" if min_samples_split.is_share_or_at_least(2);
    /// The least share of a tree's weight in a leaf.
    min_weight_fraction_leaf: f64 = 0.0,
        "a number in [0, 0.5]" if (0.0..=0.5).contains(min_weight_fraction_leaf);
    /// The least sum of hessians in a leaf of gradient boosting.
    min_child_weight: f64 = 0.0,
        "a number >= 0" if is_penalty(*min_child_weight);
    /// The least gain of a split. For AdaBoost, this is scikit-learn's `min_impurity_decrease`.
    min_split_gain: f64 = 0.0,
        "a number >= 0" if is_penalty(*min_split_gain);
    /// The L2 penalty on leaf values.
    l2_regularization: Auto<f64> = auto_if_gradient(booster, 0.0),
        "\"auto\" or a number >= 0" if l2_regularization.given().is_none_or(is_penalty);
    /// The L1 penalty on leaf values.
    l1_regularization: f64 = 0.0,
        "a number >= 0" if is_penalty(*l1_regularization);
    /// The rows that each round learns from.
    subsample: Auto<Subsample> = auto_if_gradient(booster, Subsample::Share(1.0)),
        "\"auto\", a share in (0, 1], or in AdaBoostClassifier \"balanced\""
        if subsample.given().is_none_or(Subsample::is_valid);
    /// How many columns each node chooses among.
    max_features: Auto<Amount> = auto_if_gradient(booster, Amount::Share(1.0)),
        "\"auto\", \"sqrt\", \"log2\", an integer >= 1 or a share in (0, 1]"
        if max_features.given().is_none_or(Amount::is_valid);
    /// How many columns each of gradient boosting's trees draws, for its nodes to choose among.
    max_features_per_tree: Amount = Amount::Share(1.0),
        "\"sqrt\", \"log2\", an integer >= 1 or a share in (0, 1]"
        if max_features_per_tree.is_valid();
    /// Whether thresholds are searched for or drawn.
    splitter: Auto<Splitter> = auto_if_gradient(booster, Splitter::Best),
        "\"auto\", \"best\" or \"random\"";
    /// Whether a round has a tree for each output, or one whose leaves serve all.
    multi_strategy: Auto<MultiStrategy> = Auto::Auto,
        "\"auto\", \"one_output_per_tree\" or \"multi_output_tree\"";
    /// For each column, 1 if predictions must not fall as it rises, -1 if they must not rise, or 0.
    monotonic_cst: Option<Vec<i8>> = None,
        "None, or -1, 0 or 1 for each feature"
        if monotonic_cst.iter().flatten().all(|sign| (-1..=1).contains(sign));
    /// Groups of columns that may interact. The columns that are in no group form one more.
    interaction_cst: Option<Vec<Vec<usize>>> = None;
    /// The most bins of a column of numbers. `None` finds exact splits.
    max_bins: Option<usize> = Some(255),
        "None or an integer from 2 to 255" if max_bins.is_none_or(|bins| (2..=255).contains(&bins));
    /// Columns of numbers that are to be read as categories.
    categorical_features: Option<Vec<usize>> = None;
    /// Whether gradient boosting derives further features from the columns. `"auto"` does so if
    /// `n_estimators` is `"auto"`, unless the trees are stumps or have no interactions.
    derived_features: Auto<bool> = auto_if_gradient(booster, false), "\"auto\", True or False";

    /// Discrete or real AdaBoost.
    algorithm: Algorithm = Algorithm::Samme;
    /// What the splits of AdaBoost's classifier minimise.
    criterion: Impurity = Impurity::Gini;
    /// The `class_weight` of AdaBoost's trees. It changes what they learn, but not how their error
    /// is measured.
    tree_class_weight: Option<TreeClassWeight> = None,
        "None, \"balanced\" or a factor from 0 to 1e100 for each class"
        if tree_class_weight.as_ref().is_none_or(TreeClassWeight::is_valid);
    /// Whether AdaBoost's probabilities are calibrated.
    calibrate: bool = true;
    /// What AdaBoost does when a tree is no better than chance.
    on_chance: OnChance = OnChance::Stop;
    /// What the quantile loss predicts.
    quantile: Quantiles = Quantiles::One(0.5),
        "a number in (0, 1), or an ascending list of them" if quantile.is_valid();
    /// The share of the residuals that the Huber loss squares.
    huber_quantile: f64 = 0.9,
        "a number in (0, 1)" if is_proper_fraction(*huber_quantile);
    /// The variance power of the Tweedie loss.
    power: f64 = 1.5,
        "a number in (1, 2)" if is_proper_fraction(power - 1.0);

    /// Whether to stop at the best round on validation rows.
    early_stopping: Auto<bool> = Auto::Auto,
        "\"auto\", True or False (the patience is n_iter_no_change)";
    /// The metric of early stopping, and any others to report.
    scoring: Scoring = Scoring::Loss,
        "a metric, or several with distinct names, of which \"loss\" and \"score\" are taken"
        if scoring.is_valid();
    /// The share of the rows that is held out if early stopping has no validation rows.
    validation_fraction: Auto<f64> = auto_if_gradient(booster, 0.1),
        "\"auto\" or a number in (0, 1)"
        if validation_fraction.given().is_none_or(is_proper_fraction);
    /// The number of folds that are held out in turn.
    cv: Auto<u64> = Auto::Auto,
        "\"auto\", an integer from 2 to 100, or splits"
        if cv.given().is_none_or(|n_folds| (2..=MAX_FOLDS).contains(&n_folds));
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

/// Gradient boosting chooses these settings itself. The other boosters have a fixed default.
fn auto_if_gradient<T>(booster: Booster, fixed: T) -> Auto<T> {
    if booster.is_gradient_boosting() { Auto::Auto } else { Is(fixed) }
}

/// AdaBoost's default is scikit-learn's.
fn default_n_estimators(booster: Booster) -> Auto<u64> {
    auto_if_gradient(booster, if booster.is_adaboost() { 50 } else { 100 })
}

/// Stumps, except in AdaBoost.R2, which has scikit-learn's depth.
fn default_max_depth(booster: Booster) -> Auto<Option<u64>> {
    let depth = if booster == Booster::AdaBoostRegressor { 3 } else { 1 };
    auto_if_gradient(booster, Some(depth))
}

fn is_proper_fraction(value: f64) -> bool {
    value > 0.0 && value < 1.0
}

fn is_penalty(value: f64) -> bool {
    value >= 0.0 && value.is_finite()
}

impl Params {
    /// The learning rate of a booster that does not choose its own.
    pub(crate) fn fixed_learning_rate(&self) -> f64 {
        self.learning_rate.given().unwrap_or(1.0)
    }

    /// The share of the rows that a round learns from, if `subsample` gives one, and otherwise 1.
    pub(crate) fn row_share(&self) -> f64 {
        if let Is(Subsample::Share(share)) = self.subsample { share } else { 1.0 }
    }

    /// Whether a round learns from only some of the rows.
    pub(crate) fn draws_rows(&self) -> bool {
        self.row_share() < 1.0 || self.subsample == Is(Subsample::Balanced)
    }

    /// Whether the fit searches for derived features.
    pub(crate) fn derives_features(&self, n_columns: usize) -> bool {
        let is_wanted = self.n_estimators == Auto::Auto && !self.is_additive(n_columns);
        self.booster.is_gradient_boosting() && self.derived_features.given().unwrap_or(is_wanted)
    }

    /// Whether each tree is to ask about one column only, so that the model has step functions.
    fn is_additive(&self, n_columns: usize) -> bool {
        // The columns that are in no group form one more.
        let are_single = |groups: &Vec<Vec<usize>>| {
            groups.len() + 1 >= n_columns && groups.iter().all(|group| group.len() == 1)
        };
        self.max_depth == Is(Some(1))
            || self.max_leaf_nodes == Is(Some(2))
            || self.interaction_cst.as_ref().is_some_and(are_single)
    }

    /// Refuses values out of range, and settings that cannot be honoured together.
    pub(crate) fn check(&self) -> Result<()> {
        self.check_ranges()?;
        if !self.booster.losses().contains(&self.loss) {
            return Err(unknown_loss(self.booster, &json!(self.loss)));
        }
        ensure!(
            self.subsample != Is(Subsample::Balanced)
                || self.booster == Booster::AdaBoostClassifier,
            "subsample=\"balanced\" is only for AdaBoostClassifier; give a share in (0, 1]"
        );
        ensure!(
            self.max_features_per_tree == Amount::Share(1.0) || !self.booster.is_adaboost(),
            "max_features_per_tree is not for AdaBoost; use max_features"
        );
        ensure!(
            self.min_child_weight == 0.0 || !self.booster.is_adaboost(),
            "min_child_weight is not for AdaBoost; use min_weight_fraction_leaf"
        );

        let is_binned = self.max_bins.is_some();
        let is_symmetric = self.grow_policy == Is(Policy::Symmetric);
        if self.splitter == Is(Splitter::Random) {
            ensure!(
                is_binned && !is_symmetric,
                "splitter=\"random\" cannot be combined with max_bins=None or symmetric trees"
            );
        }
        if is_symmetric {
            ensure!(is_binned, "grow_policy=\"symmetric\" cannot be combined with max_bins=None");
            if let Is(max_depth) = self.max_depth {
                ensure!(
                    max_depth.is_some_and(|depth| depth <= MAX_SYMMETRIC_DEPTH),
                    "grow_policy=\"symmetric\" needs a max_depth of at most {MAX_SYMMETRIC_DEPTH}"
                );
            }
        }
        Ok(())
    }
}
