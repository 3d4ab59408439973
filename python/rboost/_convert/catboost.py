"""Reads a CatBoost model from the JSON that its `save_model` writes."""

import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import catboost
import numpy as np

from rboost._convert.source import (
    NO_CHILD,
    Link,
    Source,
    SourceColumn,
    SourceTree,
    cannot_keep,
    largest_rounding_to,
    numbered_nodes,
)
from rboost._typing import Array, Features

#: Under every other loss, `predict` gives the raw scores.
_LINKS = {
    **dict.fromkeys(("Logloss", "CrossEntropy", "Focal"), "logistic"),
    **dict.fromkeys(("MultiLogloss", "MultiCrossEntropy"), "sigmoid"),
    **dict.fromkeys(("Poisson", "Tweedie"), "exp"),
    "MultiClass": "softmax",
    "MultiClassOneVsAll": "one_vs_rest",
}
#: The dump holds hashes of 32 bits, some of them with a sign.
_N_HASHES = 1 << 32

type _Json = dict[str, Any]


class _Split(NamedTuple):
    column: int = 0
    #: Greater values go right, when rounded to float32.
    border: float = 0.0
    missing_right: bool = False
    #: For a one-hot split, the position of the category that goes right.
    category: int = -1


class _Features:
    """The model's columns, and what its splits on them mean."""

    def __init__(self, info: _Json, names: list[str], X: Features) -> None:
        self._floats = info.get("float_features", [])
        self._categoricals = info.get("categorical_features", [])
        texts = {entry["hash"]: entry["value"] for entry in info.get("cat_features_hash") or []}
        has_names = names != [str(position) for position in range(len(names))]
        self.columns = [SourceColumn(name if has_names else None) for name in names]
        cells = np.asarray(X, object) if texts else np.empty((0, len(names)))
        for feature in self._categoricals:
            hashes = [value % _N_HASHES for value in feature.get("values", [])]
            position = feature["flat_feature_index"]
            if not texts.keys() >= set(hashes):
                raise ValueError(
                    f"CatBoost stores the categories of column {names[position]!r} only as hashes; "
                    "call convert(fitted, X) with all the rows that it was fitted on"
                )
            # The untested categories are listed too, or else "us" would match a tested "US".
            others = map(str, cells[:, position]) if hashes else ()
            categories = dict.fromkeys([*(texts[value] for value in hashes), *others])
            self.columns[position].categories = list(categories)

    def split(self, split: _Json) -> _Split:
        if split["split_type"] == "OneHotFeature":
            feature = self._categoricals[split["cat_feature_index"]]
            category = feature["values"].index(split["value"])
            return _Split(feature["flat_feature_index"], category=category)
        feature = self._floats[split["float_feature_index"]]
        missing_right = feature["has_nans"] and feature["nan_value_treatment"] == "AsTrue"
        return _Split(feature["flat_feature_index"], split["border"], missing_right)


def read(fitted: Any, X: Features) -> Source:
    """CatBoost has already cut the model at its best iteration, if it was asked to."""
    if not isinstance(fitted, catboost.CatBoost):
        raise TypeError(f"convert takes one model, not a {type(fitted).__name__}")
    if not fitted.is_fitted():
        raise ValueError(f"this {type(fitted).__name__} is not fitted yet")
    dump = _dump(fitted, X)
    features = _Features(dump["features_info"], fitted.feature_names_, X)
    scale, base = dump["scale_and_bias"]
    trees = [_symmetric_tree(tree, features) for tree in dump.get("oblivious_trees", [])]
    trees += [_nested_tree(tree, features) for tree in dump.get("trees", [])]
    for tree in trees:
        tree.values *= scale
    n_outputs = len(trees[0].values) // len(trees[0].left)
    link, classes = _link(fitted, dump["model_info"], n_outputs)
    base = np.broadcast_to(base or 0.0, n_outputs).tolist()
    return Source(features.columns, trees, base, [1.0] * len(trees), link, classes)


def _dump(fitted: Any, X: Features) -> _Json:
    if fitted.get_text_feature_indices() or fitted.get_embedding_feature_indices():
        raise cannot_keep("text or embedding features")
    if isinstance(X, catboost.Pool):
        raise TypeError(
            "a Pool holds its categories only as hashes; pass the frame that it is from"
        )
    if any(np.isinf(borders).any() for borders in fitted.get_borders().values()):
        raise cannot_keep("an infinite border, which CatBoost cannot write to its dump")
    categoricals = fitted.get_cat_feature_indices()
    pool = catboost.Pool(X, cat_features=categoricals) if X is not None and categoricals else None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        fitted.save_model(str(path), format="json", pool=pool)
        dump: _Json = json.loads(path.read_bytes())
    if dump["features_info"].get("ctrs"):
        raise cannot_keep(
            "target statistics (CTRs) of categorical features; one-hot categories can be converted"
        )
    return dump


def _link(fitted: Any, info: _Json, n_outputs: int) -> tuple[Link, Array | None]:
    """The link, and any classes."""
    # A sum of models keeps its loss apart from the parameters, as JSON within JSON.
    described = info.get("params", {}).get("loss_function")
    loss = (described or json.loads(info.get("loss_function", "{}"))).get("type", "RMSE")
    is_classifier = isinstance(fitted, catboost.CatBoostClassifier)
    if loss == "RMSEWithUncertainty" or (is_classifier and loss not in _LINKS):
        raise cannot_keep(f"the link of the loss {loss!r}")
    link = Link(_LINKS.get(loss, "identity"))
    if link.name == "exp" and not isinstance(fitted, catboost.CatBoostRegressor):
        # Only the regressor's `predict` takes the exponential.
        return Link("identity"), None
    if link.name == "sigmoid":
        return link, np.arange(2)
    classes = link.default_classes(n_outputs)
    if classes is None:
        return link, None
    if float(info.get("binclass_probability_threshold", 0.5)) != 0.5:
        raise cannot_keep("a probability threshold other than 0.5")
    if len(fitted.classes_) not in (0, len(classes)):
        raise cannot_keep("classes without training rows, from classes_count or class_names")
    return link, fitted.classes_ if len(fitted.classes_) else classes


def _symmetric_tree(tree: _Json, features: _Features) -> SourceTree:
    """Each level has one split. The last split is the highest bit of a leaf's number."""
    levels = [features.split(split) for split in reversed(tree["splits"] or [])]
    n_leaves = 2 ** len(levels)
    splits = np.repeat([*levels, _Split()], 2 ** np.arange(len(levels) + 1), axis=0)
    nodes = np.arange(len(splits))
    left = np.where(nodes < n_leaves - 1, 2 * nodes + 1, NO_CHILD)
    # The leaves come last, and the values at the splits are never read.
    leaves = (nodes + 1) % n_leaves
    values = np.reshape(tree["leaf_values"], (n_leaves, -1))[leaves]
    return _tree(left, splits, values, np.take(tree["leaf_weights"], leaves))


def _children(node: _Json) -> Sequence[_Json]:
    return [node["left"], node["right"]] if "split" in node else []


def _nested_tree(root: _Json, features: _Features) -> SourceTree:
    nodes, left, _ = zip(*numbered_nodes(root, _children), strict=True)
    splits = [features.split(node["split"]) if "split" in node else _Split() for node in nodes]
    # The last node is a leaf.
    values = [node.get("value", nodes[-1]["value"]) for node in nodes]
    return _tree(
        np.array(left), np.array(splits), values, [node.get("weight", 0) for node in nodes]
    )


def _tree(left: Array, splits: Array, values: Any, covers: Any) -> SourceTree:
    """`splits` has a row for each node with the fields of a `_Split`."""
    columns, borders, missing_right, categories = splits.T
    one_hot = np.flatnonzero(categories >= 0).tolist()
    return SourceTree(
        left,
        left + 1,
        columns,
        largest_rounding_to(borders.astype(np.float32)),
        missing_right,
        values,
        covers,
        gains=np.zeros(len(left)),
        right_sets={node: [int(categories[node])] for node in one_hot},
    )
