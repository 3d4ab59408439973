"""Reads a LightGBM model from its `dump_model()`."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numpy as np

from rboost._convert.source import (
    Link,
    Source,
    SourceColumn,
    SourceTree,
    cannot_keep,
    categorical_dtypes,
    numbered_nodes,
)
from rboost._typing import Array, Features

#: LightGBM reads every number of at most this size as zero.
_ZERO = float(np.float32(1e-35))
#: The dump holds this in place of infinity.
_INFINITY = 1e300
_LINKS = {
    **dict.fromkeys(("regression", "regression_l1", "huber", "fair", "quantile"), "identity"),
    **dict.fromkeys(("mape", "lambdarank", "rank_xendcg"), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "exp"),
    "cross_entropy": "sigmoid",
    "binary": "logistic",
    "multiclass": "softmax",
    "multiclassova": "one_vs_rest",
}

type _Node = dict[str, Any]


def read(fitted: Any, X: Features) -> Source:
    """Like `predict`, the dump ends at the best iteration if there is one."""
    booster = fitted.booster_ if isinstance(fitted, lightgbm.LGBMModel) else fitted
    if not isinstance(booster, lightgbm.Booster):
        raise TypeError(f"convert takes one booster or estimator, not a {type(fitted).__name__}")
    dump = booster.dump_model()
    n_outputs = dump["num_tree_per_iteration"]
    n_rounds = len(dump["tree_info"]) // n_outputs
    link, classes = _link_and_classes(fitted, dump.get("objective"), n_outputs)
    missing_types: list[set[str]] = [set() for _ in dump["feature_names"]]
    trees = [
        _tree(info["tree_structure"], info["tree_index"] % n_outputs, missing_types)
        for info in dump["tree_info"]
    ]
    if dump["average_output"] and trees:
        for tree in trees:
            tree.values /= n_rounds
        n_rounds = 1
    columns = _columns(dump, missing_types, X)
    return Source(
        columns, trees, [0.0] * n_outputs, [1.0] * n_rounds, link, classes, takes_codes=True
    )


def _link_and_classes(
    fitted: Any, objective: str | None, n_outputs: int
) -> tuple[Link, Array | None]:
    link = _link(fitted, objective)
    if isinstance(fitted, lightgbm.LGBMClassifier):
        if fitted.get_params().get("pred_early_stop"):
            raise cannot_keep("pred_early_stop, which leaves trees out")
        link = Link("logistic") if link.name == "sigmoid" else link
        if len(fitted.classes_) < 2 or link.default_classes(n_outputs) is None:
            raise cannot_keep(f"{len(fitted.classes_)} classes under the objective {objective!r}")
        return link, fitted.classes_
    if not isinstance(fitted, lightgbm.LGBMRegressor):
        return link, link.default_classes(n_outputs)
    # A regressor predicts the probability itself, and not a label.
    link = Link("sigmoid") if link == Link("logistic") else link
    if link.default_classes(n_outputs) is not None:
        raise cannot_keep(f"the objective {objective!r} in a regressor")
    return link, None


def _link(fitted: Any, objective: str | None) -> Link:
    if objective in (None, "custom"):
        # These two say that the raw scores are the predictions.
        if isinstance(fitted, lightgbm.LGBMRegressor | lightgbm.LGBMRanker):
            return Link("identity")
        raise cannot_keep("a custom objective, whose link only your own code knows")
    name, *settings = objective.split()
    if name not in _LINKS or "sqrt" in settings:
        raise cannot_keep(f"the link of the objective {objective!r}")
    scales = [setting.removeprefix("sigmoid:") for setting in settings if "sigmoid:" in setting]
    return Link(_LINKS[name], *map(float, scales))


def _children(node: _Node) -> Sequence[_Node]:
    if "left_child" not in node:
        return []
    children = [node["left_child"], node["right_child"]]
    # LightGBM lists the categories that go left, and a `SourceTree` those that go right.
    return children[::-1] if node["decision_type"] == "==" else children


def _tree(root: _Node, output: int, missing_types: list[set[str]]) -> SourceTree:
    """Also notes in `missing_types` how the tree's thresholds treat each column's zeros."""
    rows: list[Any] = []
    right_sets = {}
    for number, (node, left, right) in enumerate(numbered_nodes(root, _children)):
        if node.get("leaf_features"):
            raise cannot_keep("linear trees")
        column = node.get("split_feature", 0)
        threshold = 0.0
        missing_right = False
        if node.get("decision_type") == "==":
            right_sets[number] = list(map(int, node["threshold"].split("||")))
        elif "threshold" in node:
            threshold = _threshold(node["threshold"])
            missing_types[column].add(node["missing_type"])
            reads_as_zero = node["missing_type"] == "None"
            missing_right = threshold < 0 if reads_as_zero else not node["default_left"]
        value = node.get("leaf_const", node.get("leaf_value", 0.0))
        weights = (node.get("leaf_count", 0), node.get("split_gain", 0.0))
        rows.append((left, right, column, threshold, missing_right, value, *weights))
    return SourceTree(*np.transpose(rows), first_output=output, right_sets=right_sets)  # type: ignore[misc]


def _threshold(threshold: float) -> float:
    """The threshold at which all the numbers that are read as zero go the same way as zero."""
    if abs(threshold) >= _INFINITY:
        return threshold * np.inf
    if abs(threshold) > _ZERO:
        return threshold
    return _ZERO if threshold >= 0 else float(np.nextafter(-_ZERO, -1))


def _columns(dump: _Node, missing_types: list[set[str]], X: Features) -> list[SourceColumn]:
    names = dump["feature_names"]
    categories = dict(
        zip(_category_columns(dump, X), dump["pandas_categorical"] or [], strict=True)
    )
    if names == [f"Column_{position}" for position in range(len(names))]:
        names = [None] * len(names)
    elif hasattr(X, "columns"):
        # LightGBM has replaced their spaces.
        given = [str(name) for name in X.columns]
        names = given if [name.replace(" ", "_") for name in given] == names else names
    columns = []
    for position, (name, types) in enumerate(zip(names, missing_types, strict=True)):
        if "Zero" in types and len(types) > 1:
            raise cannot_keep(f"zero_as_missing in only some of the trees on column {position}")
        missing_range = (-_ZERO, _ZERO) if "Zero" in types else None
        columns.append(
            SourceColumn(name, categories.get(position), missing_range, rounding="toward_zero")
        )
    return columns


def _category_columns(dump: _Node, X: Features) -> list[int]:
    """The positions of the frame's category columns. LightGBM stores only their categories."""
    lists = dump["pandas_categorical"]
    infos = [dump["feature_infos"].get(name) for name in dump["feature_names"]]
    if not lists:
        return []
    if X is not None:
        positions = list(categorical_dtypes(X, len(infos)))
        if len(positions) != len(lists):
            raise ValueError(
                f"X has {len(positions)} category columns, but the model was fitted on {len(lists)}"
            )
        return positions
    # Unordered categories are categorical features by default, whereas ordered ones are numbers.
    declared = [position for position, info in enumerate(infos) if info and info["values"]]
    if any(name.isdecimal() and int(name) != at for at, name in enumerate(dump["feature_names"])):
        # LightGBM has taken the columns' labels for positions, and so declared the wrong ones.
        declared = []
    if any(map(_could_pass_for_numbers, lists)):
        # `categorical_feature` may have declared other columns, and no error would show that later.
        declared = []
    for candidates in (declared, list(range(len(infos)))):
        first = _match_in_order(lists, candidates, infos)
        last = _match_in_order(lists[::-1], candidates[::-1], infos)[::-1]
        if first == last and len(first) == len(lists):
            return first
    raise ValueError(
        "LightGBM has not stored which of this model's columns had a category type; "
        "call convert(fitted, X) with some rows of the frame that it was fitted on"
    )


def _could_pass_for_numbers(categories: list[Any]) -> bool:
    """Whether these categories read as numbers other than their codes 0, 1, 2 and so on."""
    try:
        return [float(category) for category in categories] != list(range(len(categories)))
    except ValueError:
        return False


def _match_in_order(lists: list[list[Any]], candidates: list[int], infos: list[Any]) -> list[int]:
    """For each list of categories in turn, the next candidate that may have held its positions."""
    matches: list[int] = []
    for position in candidates:
        if len(matches) == len(lists):
            break
        # A column without a description was too nearly constant to be used.
        info = infos[position] or {"min_value": 0, "max_value": -1}
        ends = [info["min_value"], info["max_value"]]
        if all(end in range(-1, len(lists[len(matches)])) for end in ends):
            matches.append(position)
    return matches
