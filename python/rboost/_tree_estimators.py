"""AdaBoost's own trees as scikit-learn trees, for `estimators_`. This module needs scikit-learn.

Rows are sent down the trees by rboost, so missing values and categories go where they should.
"""

import json
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from rboost._ensemble import Ensemble
from rboost._model import Model
from rboost._trees import Node, TreeReader
from rboost._typing import Array, Features

#: What scikit-learn's arrays hold for a leaf's children, and for its feature and threshold.
_NO_CHILD = -1
_UNDEFINED = -2
#: scikit-learn's seeds are below this.
_N_SEEDS = 2**32


def template_tree(model: Model) -> Any:
    """An unfitted scikit-learn tree with the settings of the model's trees."""
    params = _recorded_params(model)
    settings = _shape_settings(params)
    if model.classes is None:
        return DecisionTreeRegressor(**settings)
    criterion = "entropy" if params.get("criterion") == "entropy" else "gini"
    return DecisionTreeClassifier(criterion=criterion, **settings)


def fitted_trees(model: Model) -> list[Any]:
    """A tree for each round. Each reads its nodes when they are first asked for."""
    params = _recorded_params(model)
    settings = _shape_settings(params)
    kind = RoundRegressor if model.classes is None else RoundClassifier
    source = _Source(model)
    trees = []
    for index in range(model.n_rounds):
        seed = (params.get("random_state", 0) + index) % _N_SEEDS
        # Drawings label each node's impurity with the criterion, and these trees know only gains.
        tree = kind(criterion="gain", random_state=seed, **settings)
        tree._source = source
        tree._index = index
        trees.append(tree)
    return trees


def _recorded_params(model: Model) -> dict[str, Any]:
    return dict(json.loads(model._description["params"] or "{}"))


def _shape_settings(params: dict[str, Any]) -> dict[str, Any]:
    names = ("max_depth", "max_leaf_nodes", "min_samples_leaf")
    return {name: params[name] for name in names if params.get(name, "auto") != "auto"}


class _Source:
    """What the trees of one model share."""

    def __init__(self, model: Model) -> None:
        self.model = model

    def __reduce__(self) -> Any:
        return type(self), (self.model,)

    @cached_property
    def reader(self) -> TreeReader:
        return TreeReader(self.model)

    @cached_property
    def ensemble(self) -> Ensemble:
        return Ensemble(self.model._core)


class _Categories(float):
    """Stands for a threshold, and makes scikit-learn draw `colour <= {'blue', 'red'}`."""

    text: str

    def __new__(cls, value: float = np.nan, text: str = "") -> Self:
        threshold = super().__new__(cls, value)
        # Graphviz would take a double quote for the end of the label.
        threshold.text = text.replace('"', "'")
        return threshold

    def __round__(self, digits: Any = None) -> Any:
        return self

    def __format__(self, spec: str) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.text


class TreeArrays:
    """The arrays of scikit-learn's `tree_`, with an item for each node.

    A model keeps no statistics of its training rows but their weight. So `impurity` is the gain of
    the node's split, and `value` is the mean of what the leaves below it predict.
    """

    n_outputs = 1

    def __init__(self, source: _Source, index: int) -> None:
        nodes = source.reader.nodes(index)
        ensemble = source.ensemble
        tree = ensemble.tree(index)
        splits = tree.splits
        self.node_count = len(nodes)
        self.n_leaves = len(tree.values)
        self.n_features = source.model.n_features
        self.max_depth = max(node.depth for node in nodes)

        def by_node(of_splits: list[Any], of_leaf: Any, dtype: type) -> Array:
            return np.array(of_splits + [of_leaf] * self.n_leaves, dtype)

        self.children_left = by_node([split.left for split in splits], _NO_CHILD, np.intp)
        self.children_right = by_node([split.right for split in splits], _NO_CHILD, np.intp)
        columns = [ensemble.inputs[split.input].column for split in splits]
        self.feature = by_node(columns, _UNDEFINED, np.intp)
        thresholds = [_threshold(source.reader, node) for node in nodes[: len(splits)]]
        has_categories = any(isinstance(threshold, _Categories) for threshold in thresholds)
        self.threshold = by_node(thresholds, float(_UNDEFINED), object if has_categories else float)
        self.missing_go_to_left = np.array([bool(node.missing_left) for node in nodes], np.uint8)
        self.impurity = by_node([split.gain for split in splits], 0, float)
        self.weighted_n_node_samples = np.array([node.weight for node in nodes])
        self.n_node_samples = self.weighted_n_node_samples.round().astype(np.intp)

        of_leaves = _leaf_predictions(source, np.array(tree.values))
        self.n_classes = np.array([of_leaves.shape[1]])
        values = np.vstack([np.zeros((len(splits), of_leaves.shape[1])), of_leaves])
        for node, split in reversed(list(enumerate(splits))):
            children = [split.left, split.right]
            weights = self.weighted_n_node_samples[children]
            values[node] = np.average(values[children], 0, weights if weights.any() else None)
        self.value = values[:, np.newaxis]


def _threshold(reader: TreeReader, node: Node) -> float:
    if node.threshold is not None:
        return node.threshold
    return _Categories(text=reader.condition(node).removeprefix("in ").removeprefix("is "))


def _leaf_predictions(source: _Source, values: Array) -> Array:
    """For each leaf, the number that it predicts, or its probability of each class."""
    if source.model.classes is None:
        return values
    # Two classes have one value, which is the second's score less the first's.
    scores = np.hstack([np.zeros_like(values), values]) if values.shape[1] == 1 else values
    if source.ensemble.combine == "votes":
        return np.asarray(np.eye(scores.shape[1])[scores.argmax(axis=1)])
    # This undoes SAMME.R's formula for the scores.
    rate = _recorded_params(source.model).get("learning_rate", "auto")
    scale = (1 if rate == "auto" else rate) * (scores.shape[1] - 1)
    odds = np.exp((scores - scores.max(axis=1, keepdims=True)) / scale)
    return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class _RoundTree:
    """Overrides the methods of a scikit-learn tree that would read its compiled nodes."""

    _source: _Source
    _index: int
    n_outputs_ = 1

    def __sklearn_is_fitted__(self) -> bool:
        return "_source" in vars(self)

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("this tree is part of a fitted ensemble; fit a clone of estimator_ instead")

    @cached_property
    def tree_(self) -> TreeArrays:
        return TreeArrays(self._source, self._index)

    @property
    def n_features_in_(self) -> int:
        return self._source.model.n_features

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the gain."""
        tree = self.tree_
        is_split = tree.feature >= 0
        gains = np.bincount(tree.feature[is_split], tree.impurity[is_split], tree.n_features)
        return np.asarray(gains / (gains.sum() or 1.0))

    def apply(self, X: Features, check_input: bool = True) -> Array:
        """Each row's leaf, as a node of `tree_`."""
        model = self._source.model
        leaves = model._core.leaves_of_tree(model._table(X), self._index)
        n_splits = self.tree_.node_count - self.tree_.n_leaves
        return leaves.astype(np.intp) + n_splits

    def decision_path(self, X: Features, check_input: bool = True) -> Any:
        """A sparse matrix that marks the nodes which each row passes."""
        tree = self.tree_
        paths = {0: [0]}
        for node in range(tree.node_count - tree.n_leaves):
            for child in (tree.children_left[node], tree.children_right[node]):
                paths[child] = [*paths[node], child]
        by_node = sparse.lil_array((tree.node_count, tree.node_count), dtype=np.intp)
        for node, path in paths.items():
            by_node[node, path] = 1
        return sparse.csr_matrix(by_node)[self.apply(X)]


class RoundClassifier(_RoundTree, DecisionTreeClassifier):  # type: ignore[misc]
    """One round's tree of a fitted `AdaBoostClassifier`."""

    @property
    def classes_(self) -> Array:
        return np.array(self._source.model.classes)

    @property
    def n_classes_(self) -> int:
        return len(self.classes_)

    def predict(self, X: Features, check_input: bool = True) -> Array:
        """The class that the tree votes for."""
        return self._source.model._labels(self.predict_proba(X).argmax(axis=1))

    def predict_proba(self, X: Features, check_input: bool = True) -> Array:
        """Under SAMME.R, the leaf's probabilities. Under SAMME, 1 for the class voted for."""
        return np.asarray(self.tree_.value[self.apply(X), 0])


class RoundRegressor(_RoundTree, DecisionTreeRegressor):  # type: ignore[misc]
    """One round's tree of a fitted `AdaBoostRegressor`."""

    def predict(self, X: Features, check_input: bool = True) -> Array:
        """The value of each row's leaf."""
        return np.asarray(self.tree_.value[self.apply(X), 0, 0])
