"""The parameters of each estimator, the important ones first. Their defaults come from Rust.

Signatures, `help()` and editors all read these declarations. A dataclass lists the fields of its
last base first, so an estimator names its own class from here last.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from rboost._params import defaults

type Auto = Literal["auto"]
#: From the targets, the raw scores and optionally `rows` to each row's gradient and hessian.
type LossFunction = Callable[..., tuple[Any, Any]]
#: A metric's name, or a scikit-learn scorer.
type Metric = str | Callable[..., float]


def _declare(of_booster: dict[str, Any], name: str, doc: str) -> Any:
    return field(default=of_booster[name], doc=doc)


_ada = partial(_declare, defaults("AdaBoostClassifier"))
_ada_regressor = partial(_declare, defaults("AdaBoostRegressor"))
_tree = partial(_declare, defaults("BoostingTreeRegressor"))
_gradient = partial(_declare, defaults("GradientBoostingRegressor"))

_MAX_DEPTH = "The most splits from the root to a leaf; 1 gives stumps, and None sets no limit."
_MAX_LEAVES = "The most leaves in a tree, which then grows best split first."
_MIN_ROWS = "The fewest rows in a leaf, or their share of all rows."
_HELD_OUT = "The share of the rows that is held out if there is no X_val or cv."
_CLASS_WEIGHT = 'A factor on the weight of each class\'s rows, as a dict or "balanced".'
_OWN_LOSS = "A function of y, raw and optionally rows returns gradients and hessians."


@dataclass(kw_only=True, eq=False, repr=False)
class SharedFields:
    scoring: Metric | Sequence[Metric] | Mapping[str, Metric] = _ada(
        "scoring",
        'What validation rows report: "loss", a scikit-learn scorer or its name, "ndcg@k", '
        '"map@k", "concordance", or a list or dict of them. The first decides when to stop.',
    )
    early_stopping: bool | Auto = _ada(
        "early_stopping",
        'Whether to keep only the rounds up to the best. "auto" does so if there is an X_val or '
        'n_estimators is "auto".',
    )
    n_iter_no_change: int = _ada(
        "n_iter_no_change", "How many rounds without improvement make early stopping end the fit."
    )
    cv: Any = _ada(
        "cv", "The folds in which rows are held out: their number, a splitter, or a list of splits."
    )
    categorical_features: Any = _ada(
        "categorical_features",
        "Columns to read as categories, by name, position or mask. Text needs an entry only to "
        "keep it from being read as numbers, dates or words.",
    )
    max_bins: int | None = _ada(
        "max_bins", "The most bins of a column of numbers, up to 255. None finds exact splits."
    )
    max_time: float | None = _ada("max_time", "The seconds after which no new round starts.")
    warm_start: bool = field(default=False, doc="Whether fit adds rounds to the fitted model.")
    random_state: Any = _ada(
        "random_state", "The seed: an integer, a NumPy generator, or None for a new one each time."
    )
    n_jobs: int | None = _ada("n_jobs", "The most threads to use. None and -1 use all cores.")
    verbose: int = field(default=0, doc="1 shows a progress bar.")


@dataclass(kw_only=True, eq=False, repr=False)
class _AdaBoostFields:
    estimator: Any = field(
        default=None,
        kw_only=False,
        doc="The weak learner. rboost grows a plain scikit-learn tree itself, and None means its "
        "own trees. Any other estimator is cloned and fitted in each round.",
    )
    n_estimators: int | Auto = _ada("n_estimators", "The number of learners.")
    learning_rate: float = _ada("learning_rate", "The factor on each learner's weight.")
    max_depth: int | None = _ada("max_depth", _MAX_DEPTH)
    max_leaf_nodes: int | Auto | None = _ada("max_leaf_nodes", _MAX_LEAVES)
    min_samples_leaf: int | float | Auto = _ada("min_samples_leaf", _MIN_ROWS)
    subsample: float | Literal["balanced"] = _ada(
        "subsample",
        'The share of the rows that each learner sees. A classifier also takes "balanced", for '
        "equally many of each class (RUSBoost).",
    )
    on_chance: Literal["stop", "restart"] = _ada(
        "on_chance", "What to do when a learner is no better than chance."
    )
    validation_fraction: float | Auto = _ada("validation_fraction", _HELD_OUT)


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifierFields(_AdaBoostFields):
    algorithm: Literal["SAMME", "SAMME.R"] = _ada(
        "algorithm", "Discrete AdaBoost, whose trees vote, or real, whose leaves give confidences."
    )
    criterion: Literal["gini", "entropy", "error"] = _ada("criterion", "What splits minimise.")
    calibrate: bool = _ada(
        "calibrate", "Whether predict_proba is calibrated on rows that the trees did not see."
    )
    class_weight: Any = field(default=None, doc=_CLASS_WEIGHT)


@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostRegressorFields(_AdaBoostFields):
    max_depth: int | None = _ada_regressor("max_depth", _MAX_DEPTH)
    loss: Literal["linear", "square", "exponential"] = _ada_regressor(
        "loss", "How a row's error, relative to the largest, becomes its loss."
    )


@dataclass(kw_only=True, eq=False, repr=False)
class BoostingTreeFields:
    n_estimators: int | Auto = _tree("n_estimators", "The number of trees.")
    learning_rate: float = _tree("learning_rate", "The factor on each tree.")
    max_depth: int | None = _tree("max_depth", _MAX_DEPTH)
    max_leaf_nodes: int | Auto | None = _tree("max_leaf_nodes", _MAX_LEAVES)
    min_samples_leaf: int | float | Auto = _tree("min_samples_leaf", _MIN_ROWS)
    validation_fraction: float | Auto = _tree("validation_fraction", _HELD_OUT)


@dataclass(kw_only=True, eq=False, repr=False)
class _GradientFields:
    n_estimators: int | Auto = _gradient(
        "n_estimators",
        'The number of rounds. "auto" tries some recipes on held-out rows and fits their best '
        'blend, which then also decides the other parameters that are "auto".',
    )
    #: Each estimator declares this again, and it keeps its place.
    loss: Any = None
    learning_rate: float | Auto = _gradient("learning_rate", "The factor on each tree.")
    max_depth: int | Auto | None = _gradient("max_depth", _MAX_DEPTH)
    max_leaf_nodes: int | Auto | None = _gradient("max_leaf_nodes", _MAX_LEAVES)
    min_samples_leaf: int | float | Auto = _gradient("min_samples_leaf", _MIN_ROWS)
    l2_regularization: float | Auto = _gradient(
        "l2_regularization", "The L2 penalty on leaf values."
    )
    subsample: float | Auto = _gradient("subsample", "The share of the rows that a round sees.")
    max_features_per_tree: float | Literal["sqrt", "log2"] = _gradient(
        "max_features_per_tree", "The share or the number of the columns that each tree draws."
    )
    max_features: float | Literal["auto", "sqrt", "log2"] = _gradient(
        "max_features", "The share or the number of its tree's columns that each node draws."
    )
    derived_features: bool | Auto = _gradient(
        "derived_features",
        "Whether to derive ratios, combinations, parts of dates, words and more from the columns.",
    )
    monotonic_cst: Any = _gradient(
        "monotonic_cst",
        "1 for each column in which predictions must not fall, and -1 if they must not rise, as a "
        "dict or a list.",
    )
    interaction_cst: Any = _gradient(
        "interaction_cst", 'Lists of columns that may share a branch, or "no_interactions".'
    )
    min_child_weight: float = _gradient("min_child_weight", "The least sum of hessians in a leaf.")
    l1_regularization: float = _gradient("l1_regularization", "The L1 penalty on leaf values.")
    min_split_gain: float = _gradient("min_split_gain", "The least gain of a split.")
    grow_policy: Literal["auto", "depthwise", "leafwise", "symmetric"] = _gradient(
        "grow_policy", "Level by level, best split first, or with one split for each level."
    )
    splitter: Literal["auto", "best", "random"] = _gradient(
        "splitter", "Whether a node searches each column for its best threshold, or draws one."
    )
    multi_strategy: Literal["auto", "one_output_per_tree", "multi_output_tree"] = _gradient(
        "multi_strategy", "Whether a round has a tree for each class or output, or one for all."
    )
    validation_fraction: float | Auto = _gradient("validation_fraction", _HELD_OUT)


@dataclass(kw_only=True, eq=False, repr=False)
class GradientClassifierFields(_GradientFields):
    loss: Literal["log_loss", "exponential"] | LossFunction = _declare(
        defaults("GradientBoostingClassifier"), "loss", f"What the fit minimises. {_OWN_LOSS}"
    )
    class_weight: Any = field(default=None, doc=_CLASS_WEIGHT)


@dataclass(kw_only=True, eq=False, repr=False)
class GradientRegressorFields(_GradientFields):
    loss: str | LossFunction = _gradient(
        "loss",
        '"squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "tweedie", or '
        f'"log_loss" for targets from 0 to 1. {_OWN_LOSS}',
    )
    quantile: float | Sequence[float] = _gradient(
        "quantile", "What the quantile loss predicts. The predictions for a list never cross."
    )
    huber_quantile: float = _gradient(
        "huber_quantile", "The share of the residuals that the Huber loss squares."
    )
    power: float = _gradient("power", "The variance power of the Tweedie loss, between 1 and 2.")


@dataclass(kw_only=True, eq=False, repr=False)
class RankerFields(_GradientFields):
    loss: Literal["lambdamart"] | LossFunction = _declare(
        defaults("GradientBoostingRanker"), "loss", f"What the fit minimises. {_OWN_LOSS}"
    )


@dataclass(kw_only=True, eq=False, repr=False)
class SurvivalFields(_GradientFields):
    loss: Literal["cox", "aft"] = _declare(
        defaults("GradientBoostingSurvival"),
        "loss",
        "Cox's proportional hazards, or accelerated failure time.",
    )
