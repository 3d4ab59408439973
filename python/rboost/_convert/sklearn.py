"""Reads scikit-learn's trees, forests and boosters from their arrays of nodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn import dummy, ensemble, tree
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from rboost._columns import is_missing
from rboost._convert.source import (
    NO_CHILD,
    Link,
    Source,
    SourceColumn,
    SourceTree,
    cannot_keep,
    largest_rounding_to,
)
from rboost._typing import Array, Features

_TREES = (tree.DecisionTreeClassifier, tree.DecisionTreeRegressor)
_FORESTS = (
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
)
_ADABOOST = (ensemble.AdaBoostClassifier, ensemble.AdaBoostRegressor)
_BOOSTERS = (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor)
_HISTOGRAM = (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor)
_LINKS = {
    "IdentityLink": Link("identity"),
    "LogLink": Link("exp"),
    "LogitLink": Link("logistic"),
    "HalfLogitLink": Link("logistic", 2.0),
    "MultinomialLogit": Link("softmax"),
}
#: The kinds of split that list the categories on the left, and that choose them by a hash.
_BITSET_SPLIT = 1
_HASH_SPLIT = 2


def read(fitted: Any, _: Features) -> Source:
    readers = [
        (_TREES + _FORESTS, _forest),
        (_ADABOOST, _adaboost),
        (_BOOSTERS, _booster),
        (_HISTOGRAM, _histogram_booster),
    ]
    for types, reader in readers:
        if isinstance(fitted, types):
            check_is_fitted(fitted)
            return reader(fitted)
    raise TypeError(
        "of scikit-learn's models, convert takes decision trees, random forests, extra trees, "
        f"AdaBoost and gradient boosting, but not {type(fitted).__name__}"
    )


def _forest(fitted: Any) -> Source:
    """The mean of the trees, as one round."""
    if is_classifier(fitted) and fitted.n_outputs_ > 1:
        raise cannot_keep("classes for each of several outputs")
    members = getattr(fitted, "estimators_", [fitted])
    columns = _columns(fitted, getattr(fitted, "_categorical_encoder", None))
    trees = [_tree(member, member.tree_.value / len(members), columns) for member in members]
    base = [0.0] * members[0].tree_.value[0].size
    return Source(columns, trees, base, [1.0], Link("identity"), getattr(fitted, "classes_", None))


def _adaboost(fitted: Any) -> Source:
    members = fitted.estimators_
    if not all(isinstance(member, _TREES) for member in members):
        raise cannot_keep(f"a {type(members[0]).__name__} for its weak learner, and no tree")
    if any(getattr(member, "is_categorical_", None) is not None for member in members):
        raise cannot_keep("weak learners that each encode categorical features on their own")
    columns = _columns(fitted, None)
    weights = fitted.estimator_weights_[: len(members)]
    if not is_classifier(fitted):
        trees = [_tree(member, member.tree_.value, columns) for member in members]
        # A first tree that is no better than chance stays, with the weight 0.
        weights = weights.tolist() if len(members) > 1 else [1.0]
        return Source(columns, trees, [0.0], weights, Link("identity"), takes_median=True)

    n_classes = len(fitted.classes_)
    if n_classes < 2:
        raise cannot_keep("only one class")
    trees = [
        _tree(member, votes * weight / weights.sum(), columns)
        for member, votes, weight in zip(members, _votes(fitted), weights, strict=True)
    ]
    link = Link("logistic") if n_classes == 2 else Link("softmax", 1 / (n_classes - 1))
    base = [0.0] * (1 if n_classes == 2 else n_classes)
    # Each vote is divided by the weight of all, so the first trees alone would not make a model.
    return Source(columns, trees, base, [1.0], link, fitted.classes_)


def _votes(fitted: Any) -> Iterator[Array]:
    """What each node of each tree adds to SAMME's `decision_function`, at the weight 1."""
    n_classes = len(fitted.classes_)
    for member in fitted.estimators_:
        labels = member.classes_[member.tree_.value[:, 0].argmax(axis=1)]
        votes = np.where(labels[:, None] == fitted.classes_, 1, -1 / (n_classes - 1))
        yield votes[:, 1] - votes[:, 0] if n_classes == 2 else votes


def _booster(fitted: Any) -> Source:
    start = fitted.init_
    is_dummy = isinstance(start, dummy.DummyClassifier | dummy.DummyRegressor)
    is_constant = start.strategy != "stratified" if is_dummy else start == "zero"
    if not is_constant:
        raise cannot_keep(f"a {type(start).__name__} as init, whose scores differ from row to row")
    columns = _columns(fitted, None)
    trees = [
        _tree(member, member.tree_.value * fitted.learning_rate, columns, output)
        for (_, output), member in np.ndenumerate(fitted.estimators_)
    ]
    [base] = fitted._raw_predict_init(np.zeros((1, len(columns)), np.float32)).tolist()
    return _boosted(fitted, columns, trees, base)


def _boosted(
    fitted: Any, columns: list[SourceColumn], trees: list[SourceTree], base: list[float]
) -> Source:
    link_name = type(fitted._loss.link).__name__
    classes = getattr(fitted, "classes_", None)
    if link_name not in _LINKS:
        raise cannot_keep(f"the link {link_name}")
    if classes is not None and len(classes) < 2:
        raise cannot_keep("only one class")
    round_weights = [1.0] * (len(trees) // len(base))
    return Source(columns, trees, base, round_weights, _LINKS[link_name], classes)


def _histogram_booster(fitted: Any) -> Source:
    order = np.arange(fitted.n_features_in_)
    encoder = None
    if fitted._preprocessor is not None:
        # Its trees see the categorical columns first.
        order = np.argsort(~fitted.is_categorical_, kind="stable")
        encoder = fitted._preprocessor.named_transformers_["encoder"]
    columns = _columns(fitted, encoder)
    trees = [
        _histogram_tree(predictor, order, output)
        for predictors in fitted._predictors
        for output, predictor in enumerate(predictors)
    ]
    return _boosted(fitted, columns, trees, fitted._baseline_prediction.ravel().tolist())


def _histogram_tree(predictor: Any, order: Array, output: int) -> SourceTree:
    nodes = predictor.nodes
    categorical = np.flatnonzero(nodes["is_categorical"] & (nodes["is_leaf"] == 0))
    bitsets = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][categorical]]
    return SourceTree(
        np.where(nodes["is_leaf"], NO_CHILD, nodes["left"].astype(np.int64)),
        nodes["right"],
        order[nodes["feature_idx"]],
        nodes["num_threshold"],
        missing_right=nodes["missing_go_to_left"] == 0,
        values=nodes["value"],
        covers=nodes["count"],
        gains=nodes["gain"],
        first_output=output,
        right_sets=dict(zip(categorical.tolist(), map(_outside, bitsets), strict=True)),
    )


def _columns(fitted: Any, encoder: Any) -> list[SourceColumn]:
    names = getattr(fitted, "feature_names_in_", [None] * fitted.n_features_in_)
    columns = [SourceColumn(name and str(name)) for name in names]
    if encoder is not None:
        positions = np.flatnonzero(fitted.is_categorical_)
        for position, categories in zip(positions, encoder.categories_, strict=True):
            # Missing values come last, so leaving them out moves no other category.
            columns[position].categories = [item for item in categories if not is_missing(item)]
            if any(item is None for item in categories):
                raise cannot_keep("None as a category apart from missing values; use NaN")
    return columns


def _tree(fitted: Any, values: Array, columns: list[SourceColumn], output: int = 0) -> SourceTree:
    """A decision tree, with other values at its nodes."""
    nodes = fitted.tree_.__getstate__()["nodes"]
    left = nodes["left_child"]
    right = nodes["right_child"]
    impurities = nodes["impurity"] * nodes["weighted_n_node_samples"]
    right_sets = {}
    # Trees have had categorical splits since scikit-learn 1.10.
    kinds = nodes["split_kind"] if "split_kind" in nodes.dtype.names else np.zeros(len(nodes))
    for node in np.flatnonzero(kinds == _BITSET_SPLIT).tolist():
        right_sets[node] = _outside(nodes["left_cat_bitset"][node])
    for node in np.flatnonzero(kinds == _HASH_SPLIT).tolist():
        n_categories = len(columns[nodes["feature"][node]].categories or ())
        right_sets[node] = _hashed_right(nodes["left_cat_bitset"][node][0], n_categories)
    return SourceTree(
        left,
        right,
        nodes["feature"],
        largest_rounding_to(nodes["threshold"]),
        missing_right=nodes["missing_go_to_left"] == 0,
        values=values,
        covers=nodes["weighted_n_node_samples"],
        gains=impurities - impurities[left] - impurities[right],
        first_output=output,
        right_sets=right_sets,
    )


def _outside(bitset: Array) -> list[int]:
    """The numbers that are not in a set of bits."""
    bits = np.unpackbits(bitset.astype("<u4").view(np.uint8), bitorder="little")
    return np.flatnonzero(bits == 0).tolist()


def _hashed_right(seed: np.uint32, n_categories: int) -> list[int]:
    """An extra tree sends a category right if its hash is even. It is Chris Wellons's lowbias32."""
    hashes = np.arange(n_categories, dtype=np.uint32) ^ seed
    hashes = (hashes ^ hashes >> 16) * np.uint32(0x7FEB352D)
    hashes = (hashes ^ hashes >> 15) * np.uint32(0x846CA68B)
    return np.flatnonzero((hashes ^ hashes >> 16) % 2 == 0).tolist()
