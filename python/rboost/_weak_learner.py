"""Reads AdaBoost's `estimator=`, a scikit-learn tree, for its settings."""

from typing import Any

#: The settings that rboost has under the same name.
_SAME_NAMES = (
    "max_depth",
    "max_leaf_nodes",
    "min_samples_leaf",
    "min_samples_split",
    "min_weight_fraction_leaf",
)
#: For each tree class, rboost's name for each criterion, or None where rboost has no choice.
_CRITERIA: dict[str, dict[str, str | None]] = {
    "DecisionTreeClassifier": {"gini": "gini", "entropy": "entropy", "log_loss": "entropy"},
    # Friedman's criterion ranks splits just as squared error does.
    "DecisionTreeRegressor": {"squared_error": None, "friedman_mse": None},
}
TREE_NAMES = tuple(_CRITERIA)
#: Settings that can only be honoured at these values.
_FIXED = {"splitter": "best", "ccp_alpha": 0.0}
#: A tree's random_state is accepted and ignored, since AdaBoost seeds its trees itself.
_SUPPORTED = (*_SAME_NAMES, "criterion", "max_features", "min_impurity_decrease", "random_state")


def tree_name(estimator: Any) -> str | None:
    """The name of the scikit-learn tree that this is, if it is one."""
    for base in type(estimator).__mro__:
        if base.__module__.startswith("sklearn.") and base.__name__ in TREE_NAMES:
            return base.__name__
    return None


def tree_settings(estimator: Any, wanted: str) -> dict[str, Any]:
    """The tree's settings under rboost's names."""
    if tree_name(estimator) != wanted:
        raise TypeError(
            f"estimator must be None or a scikit-learn {wanted}, not {estimator!r}: "
            "rboost boosts its own trees, and reads the estimator only for their settings"
        )
    given = estimator.get_params()
    for name, value in given.items():
        if name not in _SUPPORTED and value is not None and value != _FIXED.get(name):
            raise ValueError(
                f"estimator has {name}={value!r}, which rboost cannot honour; the supported "
                f"settings are {', '.join(_SUPPORTED)}"
            )
    if given["criterion"] not in _CRITERIA[wanted]:
        raise ValueError(
            f"estimator has criterion={given['criterion']!r}; "
            f"the supported ones are {', '.join(_CRITERIA[wanted])}"
        )
    settings = {name: given[name] for name in _SAME_NAMES}
    settings["min_split_gain"] = given["min_impurity_decrease"]
    if given["max_features"] is not None:
        settings["max_features"] = given["max_features"]
    if criterion := _CRITERIA[wanted][given["criterion"]]:
        settings["criterion"] = criterion
    return settings
