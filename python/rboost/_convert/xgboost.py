"""Reads an XGBoost model from the JSON of its `save_raw`."""

import json
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost

from rboost._convert.source import (
    Link,
    Source,
    SourceColumn,
    SourceTree,
    cannot_keep,
    categorical_dtypes,
    float32_before,
    largest_rounding_to,
)
from rboost._typing import Array, Features

_LINKS = {
    **dict.fromkeys(("reg:squarederror", "reg:squaredlogerror", "reg:absoluteerror"), "identity"),
    **dict.fromkeys(("reg:pseudohubererror", "binary:logitraw"), "identity"),
    **dict.fromkeys(("rank:pairwise", "rank:ndcg", "rank:map"), "identity"),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), "exp"),
    **dict.fromkeys(("survival:cox", "survival:aft"), "exp"),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), "softmax"),
    "reg:quantileerror": "sorted",
    "reg:logistic": "sigmoid",
    "binary:logistic": "logistic",
}
#: Before XGBoost takes the log odds of a base score, it moves it this far from 0 and 1.
_MIN_PROBABILITY = np.float32(1e-6)

type _Json = dict[str, Any]


def read(fitted: Any, X: Features) -> Source:
    """An estimator ends at its best iteration and a booster does not, as in their `predict`."""
    is_estimator = isinstance(fitted, xgboost.XGBModel)
    booster = fitted.get_booster() if is_estimator else fitted
    if not isinstance(booster, xgboost.Booster):
        raise TypeError(f"convert takes one booster or estimator, not a {type(fitted).__name__}")
    learner = json.loads(booster.save_raw("json"))["learner"]
    forest = learner["gradient_booster"]
    if forest["name"] == "gblinear":
        raise cannot_keep("a linear booster (gblinear) and no trees")
    model = forest.get("gbtree", forest)["model"]
    sizes = learner["learner_model_param"]
    n_outputs = max(int(sizes["num_class"]), int(sizes["num_target"]))

    rounds = model["iteration_indptr"]
    if is_estimator and "best_iteration" in learner["attributes"]:
        rounds = rounds[: int(learner["attributes"]["best_iteration"]) + 2]
    weights = forest.get("weight_drop") or model.get("weight_drop") or [1.0] * rounds[-1]
    trees = [
        _tree(tree, model["tree_info"][at], weights[at])
        for at, tree in enumerate(model["trees"][: rounds[-1]])
    ]
    # Rounds of different sizes come from continued training with other settings.
    n_rounds = len(rounds) - 1 if len(set(np.diff(rounds))) <= 1 else 1

    link, classes = _link(fitted, learner["objective"]["name"], n_outputs)
    base = np.broadcast_to(_base(sizes["base_score"], link), n_outputs).tolist()
    columns = _columns(learner, model, fitted.missing if is_estimator else np.nan, X)
    return Source(columns, trees, base, [1.0] * n_rounds, link, classes, takes_codes=True)


def _link(fitted: Any, objective: str, n_outputs: int) -> tuple[Link, Array | None]:
    """The link, and any classes."""
    is_classifier = isinstance(fitted, xgboost.XGBClassifier)
    name = _LINKS.get(objective)
    if name is None or (is_classifier and name not in ("logistic", "sigmoid", "softmax")):
        raise cannot_keep(f"the link of the objective {objective!r}")
    if name == "softmax" and isinstance(fitted, xgboost.XGBRegressor):
        raise cannot_keep(f"the objective {objective!r} in a regressor")
    if name in ("logistic", "sigmoid"):
        # A regressor predicts the probability itself, and not a label.
        has_labels = is_classifier or (name == "logistic" and isinstance(fitted, xgboost.Booster))
        link = Link("logistic" if has_labels and n_outputs == 1 else "sigmoid")
        return link, np.arange(2) if has_labels else None
    return Link(name), Link(name).default_classes(n_outputs)


def _base(text: str, link: Link) -> Array:
    """The scores before any tree. XGBoost stores them after the link, except under softmax."""
    stored = np.array(json.loads(text), np.float32)
    if link.name in ("logistic", "sigmoid"):
        share = stored.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
        return np.asarray(-np.log(1 / share - 1))
    return np.log(stored) if link.name == "exp" else stored


def _tree(tree: _Json, output: int, weight: float) -> SourceTree:
    left = np.array(tree["left_children"])
    values = conditions = np.array(tree["split_conditions"], np.float32)
    if (width := int(tree["tree_param"]["size_leaf_vector"])) > 1:
        # Here a leaf's right child is its number.
        leaves = np.where(left < 0, tree["right_children"], 0)
        values = np.array(tree["leaf_weights"], np.float32).reshape(-1, width)[leaves]
    sets = zip(
        tree["categories_nodes"], tree["categories_segments"], tree["categories_sizes"], strict=True
    )
    return SourceTree(
        left,
        tree["right_children"],
        tree["split_indices"],
        # A value goes left if it is less than the condition.
        thresholds=largest_rounding_to(float32_before(conditions)),
        missing_right=np.logical_not(tree["default_left"]),
        values=values.astype(np.float64) * weight,
        covers=tree["sum_hessian"],
        gains=tree["loss_changes"],
        first_output=output,
        right_sets={node: tree["categories"][start : start + size] for node, start, size in sets},
    )


def _columns(learner: _Json, model: _Json, missing: float, X: Features) -> list[SourceColumn]:
    n_columns = int(learner["learner_model_param"]["num_feature"])
    # A model that was fitted before XGBoost 3.1 has no categories of its own.
    given = {} if X is None else categorical_dtypes(X, n_columns)
    categories = {position: dtype.categories.tolist() for position, dtype in given.items()}
    for position, encoding in enumerate(model["cats"]["enc"]):
        if stored := _categories(encoding):
            categories[position] = stored
    missing_range = None
    if missing is not None and not np.isnan(missing):
        low, high = largest_rounding_to([-np.float32(missing), np.float32(missing)]).tolist()
        missing_range = (-low, high)
    # XGBoost does not compare the codes of a frame's categories with `missing`.
    return [
        SourceColumn(name, categories[position])
        if position in categories
        else SourceColumn(name, None, missing_range, True, "float32_down")
        for position, name in enumerate(learner["feature_names"] or [None] * n_columns)
    ]


def _categories(encoding: _Json) -> list[Any]:
    if "offsets" not in encoding:
        return list(encoding["values"])
    text = bytes(encoding["utf8_bytes"])
    return [text[start:end].decode() for start, end in pairwise(encoding["offsets"])]
