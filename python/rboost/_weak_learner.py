"""Reads AdaBoost's `estimator=`: a tree that rboost can grow itself, or a custom learner."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rboost._targets import class_factors

#: The settings that rboost has under the same name.
_SAME_NAMES = (
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "min_weight_fraction_leaf",
    "splitter",
)
#: rboost's name for each criterion, or None where rboost has no choice.
_CLASSIFIER_CRITERIA: dict[str, str | None] = {
    "gini": "gini",
    "entropy": "entropy",
    "log_loss": "entropy",
}
#: Friedman's criterion ranks splits just as squared error does.
_REGRESSOR_CRITERIA: dict[str, str | None] = {"squared_error": None, "friedman_mse": None}
_CRITERIA = {
    "DecisionTreeClassifier": _CLASSIFIER_CRITERIA,
    "ExtraTreeClassifier": _CLASSIFIER_CRITERIA,
    "DecisionTreeRegressor": _REGRESSOR_CRITERIA,
    "ExtraTreeRegressor": _REGRESSOR_CRITERIA,
}
TREE_NAMES = tuple(_CRITERIA)
#: A tree's random_state is accepted and ignored, since AdaBoost seeds its learners itself.
_SUPPORTED = {
    *_SAME_NAMES,
    "class_weight",
    "criterion",
    "max_features",
    "min_impurity_decrease",
    "random_state",
}
#: Other settings are turned off by None, or by these values.
_OFF = {"ccp_alpha": 0.0}
#: A subclass that overrides one of these is no longer the tree that rboost grows.
_BEHAVIOUR = ("fit", "_fit", "predict", "predict_proba")
#: AdaBoost's own parameters that describe its trees, and mean nothing to a custom learner.
TREE_PARAMS = (
    "categorical_features",
    "criterion",
    "max_bins",
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
)


def _tree_class(estimator: Any) -> type | None:
    for base in type(estimator).__mro__:
        if base.__module__.startswith("sklearn.") and base.__name__ in TREE_NAMES:
            return base
    return None


def tree_name(estimator: Any) -> str | None:
    """The name of the scikit-learn tree that this is, if it is one."""
    tree_class = _tree_class(estimator)
    return tree_class.__name__ if tree_class else None


def is_custom(estimator: Any) -> bool:
    """Whether the estimator must fit itself, because rboost cannot grow its like."""
    if estimator is None:
        return False
    tree_class = _tree_class(estimator)
    if tree_class is None:
        return True
    for method in _BEHAVIOUR:
        if getattr(type(estimator), method, None) is not getattr(tree_class, method, None):
            return True
    given = estimator.get_params()
    for name in given.keys() - _SUPPORTED:
        value = given[name]
        if value is not None and not (np.isscalar(value) and value == _OFF.get(name)):
            return True
    return estimator.criterion not in _CRITERIA[tree_class.__name__]


def tags_of(estimator: Any) -> Any:
    """The estimator's scikit-learn tags, or None if it has none."""
    has_tags = hasattr(estimator, "__sklearn_tags__") and not isinstance(estimator, type)
    return estimator.__sklearn_tags__() if has_tags else None


def check_learner(estimator: Any, task: str, predict_method: str) -> None:
    """Refuse what cannot be a weak learner for this task, "classifier" or "regressor"."""
    if isinstance(estimator, type):
        raise TypeError(f"estimator must be an instance, such as {estimator.__name__}()")
    for method in ("fit", predict_method):
        if not hasattr(estimator, method):
            advice = '; algorithm="SAMME" needs none' if method == "predict_proba" else ""
            raise TypeError(f"estimator={estimator!r} has no {method} method{advice}")
    tags = tags_of(estimator)
    if tags and tags.estimator_type not in (task, None):
        raise TypeError(f"estimator must be a {task}, but {estimator!r} is a {tags.estimator_type}")


def tree_settings(tree: Any, classes: Sequence[Any]) -> dict[str, Any]:
    """The settings of a tree that is not custom, under rboost's names."""
    settings = {name: getattr(tree, name) for name in _SAME_NAMES}
    settings["min_split_gain"] = tree.min_impurity_decrease
    if tree.max_features is not None:
        settings["max_features"] = tree.max_features
    if criterion := (_CLASSIFIER_CRITERIA | _REGRESSOR_CRITERIA)[tree.criterion]:
        settings["criterion"] = criterion
    class_weight = getattr(tree, "class_weight", None)
    if isinstance(class_weight, Mapping):
        class_weight = class_factors(class_weight, np.array(classes, object), np.empty(0), None)
    settings["tree_class_weight"] = class_weight
    return settings
