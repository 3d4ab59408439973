"""What classifiers add to an estimator, and what regressors do."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rboost._estimator import Estimator, Request, Rows
from rboost._sklearn import ClassifierMixin, RegressorMixin
from rboost._targets import (
    Dataset,
    as_numbers,
    as_weights,
    class_factors,
    factorize,
    find_classes,
    labels_of,
    learn_classes,
)
from rboost._typing import Array, Features, Vector


class _Scored:
    """Comes before scikit-learn's mixins, so that scores are the same with it and without."""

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


def score_weights(sample_weight: Vector, n_rows: int) -> Array | None:
    weights = as_weights(sample_weight, "sample_weight", n_rows)
    if weights is not None and not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    return weights


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(_Scored, ClassifierMixin, Estimator):
    class_weight: Any = None

    @property
    def classes_(self) -> Array:
        """The labels, in the order of the probabilities."""
        assert self._model.classes is not None
        return self._model.classes.copy()

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def _score(self, predicted: Array, y: Vector, weights: Array | None) -> float:
        labels, codes = factorize(y, "y", len(predicted))
        if isinstance(labels.tolist()[0], str) != isinstance(self.classes_.tolist()[0], str):
            raise TypeError("y and the labels that training saw are not both text or both numbers")
        return float(np.average(labels[codes] == predicted, weights=weights))

    def _staged_predict(self, X: Features, offset: Vector) -> Iterator[Array]:
        return map(self._model._labels, self._model._stages(X, "class", offset, self.n_jobs))

    def _fitted_dataset(self, rows: Rows) -> Dataset:
        data = self._known_dataset(rows, "", self.classes_)
        return _weighted(data, self._class_factors(self.classes_, data.targets, data.weights))

    def _settings(self, params: dict[str, Any]) -> tuple[dict[str, Any], Callable[..., Any] | None]:
        del params["class_weight"]
        return super()._settings(params)

    def _datasets(self, request: Request) -> tuple[Dataset, Dataset | None, dict[str, Any]]:
        classes = np.empty(0)

        def learn(y: Vector, _: str, n_rows: int, weights: Array | None) -> Array:
            nonlocal classes
            classes, codes = learn_classes(y, n_rows, weights)
            return codes

        if request.labels is None:
            data = self._dataset(request.train, "", learn)._replace(classes=labels_of(classes))
            factors = self._class_factors(classes, data.targets, data.weights)
            if len(classes) > max(len(data.targets), 20) / 2:
                message = (
                    f"y has {len(classes)} classes in {len(data.targets)} rows; use a regressor?"
                )
                warnings.warn(message, UserWarning, stacklevel=5)
        else:
            labels, weights = request.labels
            codes = learn(labels, "y", len(labels), weights)
            data = self._known_dataset(request.train, "", classes)
            factors = self._class_factors(classes, codes, weights)
        held = request.validation and self._known_dataset(request.validation, "_val", classes)
        annotations = {"class_dtype": classes.dtype.str}
        return _weighted(data, factors), held and _weighted(held, factors), annotations

    def _known_dataset(self, rows: Rows, suffix: str, classes: Array) -> Dataset:
        def find(y: Vector, name: str, n_rows: int, weights: Array | None) -> Array:
            return find_classes(y, name, n_rows, classes, weights)

        return self._dataset(rows, suffix, find)._replace(classes=labels_of(classes))

    def _class_factors(self, classes: Array, codes: Array, weights: Array | None) -> Array | None:
        if self.class_weight is None or not len(classes):
            return None
        return class_factors(self.class_weight, classes, codes, weights)


def _weighted(data: Dataset, factors: Array | None) -> Dataset:
    if factors is None:
        return data
    weights = factors[data.targets.astype(np.intp)]
    return data._replace(weights=weights if data.weights is None else weights * data.weights)


class Regressor(_Scored, RegressorMixin, Estimator):
    def _score(self, predicted: Array, y: Vector, weights: Array | None) -> float:
        return r_squared(*self._moments(predicted, y, weights)[1:])

    def _moments(
        self, predicted: Array, y: Vector, weights: Array | None
    ) -> tuple[Array, Array, Array]:
        """Each output's mean, variance and mean squared error."""
        n_rows = len(predicted)
        actual = as_numbers(y, "y", n_rows, columns="C").reshape(n_rows, -1)
        if actual.size != predicted.size or not np.isfinite(actual).all():
            raise ValueError("y must have one finite value for each prediction")
        errors = np.average((actual - predicted.reshape(n_rows, -1)) ** 2, 0, weights)
        means = np.average(actual, 0, weights)
        return means, np.average((actual - means) ** 2, 0, weights), errors


def r_squared(spreads: Array, errors: Array) -> float:
    # As in scikit-learn, a constant target scores 1 if it is met and 0 if not.
    unexplained = np.divide(errors, spreads, out=(errors > 0) * 1.0, where=spreads > 0)
    return float(1 - unexplained.mean())
