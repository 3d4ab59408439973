"""The base classes of classifiers and of regressors: their labels, class weights and scores."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from rboost import _core
from rboost._custom_loss import FlatLoss
from rboost._estimator import Estimator, Request, Rows
from rboost._metrics import Moments, score_weights
from rboost._sklearn import ClassifierMixin, RegressorMixin
from rboost._targets import (
    Dataset,
    class_factors,
    factorize,
    find_classes,
    labels_of,
    learn_classes,
    spelled_as,
)
from rboost._typing import Array, Features, Vector
from rboost._warnings import warn

#: As in scikit-learn, y looks continuous if it has more classes than half its rows, or half this.
_MIN_ROWS_TO_JUDGE = 20


class _Scored:
    """Overrides scikit-learn's `score`, so that scores are the same with and without it."""

    def score(self: Any, X: Features, y: Vector, sample_weight: Vector = None) -> float:
        """A classifier's accuracy, or a regressor's R² averaged over its outputs."""
        return float(self._weighted_score(self.predict(X), y, sample_weight))

    def staged_score(
        self: Any, X: Features, y: Vector, sample_weight: Vector = None
    ) -> Iterator[float]:
        """`score` after each round."""
        return (self._weighted_score(stage, y, sample_weight) for stage in self.staged_predict(X))

    def _weighted_score(self: Any, predicted: Array, y: Vector, sample_weight: Vector) -> float:
        return float(self._score(predicted, y, score_weights(sample_weight, len(predicted))))


class Classifier(_Scored, ClassifierMixin, Estimator):
    class_weight: Any

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the probabilities."""
        classes = self._model.classes
        assert classes is not None
        return classes

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def _score(self, predicted: Array, y: Vector, weights: Array | None) -> float:
        labels, codes = factorize(y, "y", len(predicted))
        labels = spelled_as(self.classes_, labels)
        if isinstance(labels.tolist()[0], str) != isinstance(self.classes_.tolist()[0], str):
            raise TypeError("y and the labels that training saw are not both text or both numbers")
        return float(np.average(labels[codes] == predicted, weights=weights))

    def _is_rust_metric(self, name: str, train: Dataset) -> bool:
        # Rust's positive class is the second, and scikit-learn's is the label 1.
        classes = list(train.classes)
        if name == "f1":
            return classes[1:] == [1]
        return _core.has_metric(name) and (name != "average_precision" or classes[:1] != [1])

    def _staged_predict(self, X: Features, offset: Vector) -> Iterator[Array]:
        return map(self._model._labels, self._model._stages(X, "class", offset, self.n_jobs))

    def _fitted_dataset(self, rows: Rows) -> Dataset:
        data = self._known_dataset(rows, "", self.classes_)
        return _weighted(data, self._class_factors(self.classes_, data.targets, data.weights))

    def _rust_params(self, params: dict[str, Any]) -> tuple[dict[str, Any], FlatLoss | None]:
        del params["class_weight"]
        return super()._rust_params(params)

    def _datasets(self, request: Request) -> tuple[Dataset, Dataset | None, dict[str, Any]]:
        # As in Rust, a warm start from a model without trees is a new fit.
        earlier = request.earlier
        known = earlier.classes if earlier and earlier.n_rounds else None
        if request.labels is None:
            train, classes = self._dataset_and_classes(request.train, known)
            factors = self._class_factors(classes, train.targets, train.weights)
            n_rows = len(train.targets)
            if known is None and len(classes) > max(n_rows, _MIN_ROWS_TO_JUDGE) / 2:
                message = f"y has {len(classes)} classes in {n_rows} rows; use a regressor?"
                warn(message)
        else:
            # A worker may lack some classes, so it learns them from the labels of all workers.
            labels, weights = request.labels
            classes, codes = learn_classes(labels, len(labels), weights, known)
            train = self._known_dataset(request.train, "", classes)
            factors = self._class_factors(classes, codes, weights)

        validation = None
        if request.validation:
            validation = self._known_dataset(request.validation, "_val", classes)
            validation = _weighted(validation, factors)
        return _weighted(train, factors), validation, {"class_dtype": classes.dtype.str}

    def _dataset_and_classes(self, rows: Rows, known: Array | None) -> tuple[Dataset, Array]:
        """Training rows, and their classes, which for a warm start are already `known`."""
        classes = np.empty(0)

        def learn(y: Vector, _: str, n_rows: int, weights: Array | None) -> Array:
            nonlocal classes
            classes, codes = learn_classes(y, n_rows, weights, known)
            return codes

        data = self._dataset(rows, encode=learn)
        return data._replace(classes=labels_of(classes)), classes

    def _known_dataset(self, rows: Rows, suffix: str, classes: Array) -> Dataset:
        """Rows whose labels must be among these classes."""

        def find(y: Vector, name: str, n_rows: int, weights: Array | None) -> Array:
            return find_classes(y, name, n_rows, classes, weights)

        return self._dataset(rows, suffix, find)._replace(classes=labels_of(classes))

    def _class_factors(self, classes: Array, codes: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None or not len(classes):
            return None
        return class_factors(self.class_weight, classes, codes, weights)


def _weighted(data: Dataset, factors: Array | None) -> Dataset:
    """The rows, with each one's weight multiplied by the factor of its class."""
    if factors is None:
        return data
    weights = factors[data.targets.astype(np.intp)]
    return data._replace(weights=weights if data.weights is None else weights * data.weights)


class Regressor(_Scored, RegressorMixin, Estimator):
    def _score(self, predicted: Array, y: Vector, weights: Array | None) -> float:
        return self._moments(predicted, y, weights).r_squared()

    def _moments(self, predicted: Array, y: Vector, weights: Array | None) -> Moments:
        one_target = predicted.ndim == 2 and self._model._predicts_quantiles
        return Moments.of(predicted, y, weights, one_target=one_target)
