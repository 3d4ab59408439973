"""The calls that AdaBoost makes of a custom learner: clone, fit and predict, on X as it was given.

Rust decides everything else, and names rows by their positions.
"""

import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rboost import _core
from rboost._features import Table, as_table
from rboost._sklearn import clone, config_context
from rboost._typing import Array, Features
from rboost._warnings import warn

#: A round needs the rows that its learner sees, all training rows, and the held-out rows.
_SUBSETS_PER_ROUND = 3


def as_rows(X: Features) -> Features:
    """X as a custom learner gets it. Like scikit-learn, this converts only what cannot serve."""
    if hasattr(type(X), "__dask_graph__"):
        raise TypeError(
            "a cluster can boost only rboost's own trees; compute X first, "
            "or use a plain decision tree as the estimator"
        )
    if hasattr(type(X), "tocsr"):
        return X if X.format in ("csr", "csc") else X.tocsr()
    if isinstance(X, list | tuple):
        return _numbers_as_array(X)
    if isinstance(X, str | bytes | Mapping):
        raise TypeError(f"X must hold rows, as an array, a frame or a list; not {type(X).__name__}")
    return X if hasattr(X, "__getitem__") else np.atleast_1d(np.asarray(X))


def _numbers_as_array(rows: Any) -> Features:
    """Rows of numbers become an array. Documents, dicts and rows of unequal length stay."""
    if not rows or isinstance(rows[0], str | bytes):
        return rows
    try:
        array = np.asarray(rows)
    except ValueError:
        return rows
    if array.dtype.kind in "biuf":
        return array
    # A table with text or None in it keeps its numbers only as objects.
    return np.array(rows, object) if array.ndim == 2 else rows


def n_rows_of(X: Features) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def blank_table(X: Features) -> Table:
    """A table that tells Rust the number of rows, and nothing else."""
    return np.broadcast_to(np.nan, (n_rows_of(X), 1))


def holdout_table(X: Features) -> Table:
    """The table in which Rust looks for related rows. What only the learner can read has none."""
    if len(getattr(X, "shape", ())) != 2:
        return blank_table(X)
    try:
        table = as_table(X)
        _core.shape_of(table)
    except TypeError, ValueError:
        return blank_table(X)
    return table


def take_rows(X: Features, rows: Array) -> Features:
    if isinstance(X, list | tuple):
        return [X[row] for row in rows.tolist()]
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    # Arrow cannot be indexed by an array.
    return X.take(rows) if type(X).__module__.startswith("pyarrow") else X[rows]


class Predictor(NamedTuple):
    """Gives a fitted learner's predictions in the form that Rust takes."""

    #: The labels of a classifier.
    classes: Array | None
    gives_probabilities: bool

    def __call__(self, learner: Any, X: Features) -> Array:
        if self.classes is None:
            predicted = learner.predict(X)
        elif self.gives_probabilities:
            # A learner's rows may have lacked a class, which then has no probability.
            own_classes = getattr(learner, "classes_", self.classes)
            predicted = np.zeros((n_rows_of(X), len(self.classes)))
            predicted[:, _positions(own_classes, self.classes)] = learner.predict_proba(X)
        else:
            predicted = _positions(learner.predict(X), self.classes)
        return np.require(predicted, np.float64, ["C", "A"]).ravel()


def _positions(labels: Any, classes: Array) -> Array:
    labels = np.ravel(labels)
    positions: Array = np.searchsorted(classes, labels).clip(max=len(classes) - 1)
    is_unknown = classes[positions] != labels
    if is_unknown.any():
        label = labels[is_unknown].tolist()[0]
        raise ValueError(f"estimator predicted {label!r}, which is not one of the classes in y")
    return positions


class LearnerCalls:
    """What Rust calls during one fit. It is `CustomLearner` there."""

    def __init__(
        self, template: Any, predictor: Predictor, X: Features, targets: Array, X_val: Features
    ) -> None:
        """The `targets` of a classifier are positions among the predictor's classes."""
        self.template = template
        self._predictor = predictor
        self.X = X
        self._X_val = X_val
        classes = predictor.classes
        self._y = targets if classes is None else classes[targets.astype(np.intp)]
        self.takes_weights = "sample_weight" in inspect.signature(template.fit).parameters
        params = template.get_params() if hasattr(template, "get_params") else {}
        self._seed_names = sorted(name for name in params if name.split("__")[-1] == "random_state")

        # The same rows are asked for in every round, and copying them can cost as much as a fit.
        @lru_cache(_SUBSETS_PER_ROUND)
        def subset(is_validation: bool, rows: bytes) -> Features:
            positions = np.frombuffer(rows, np.uint32).astype(np.intp)
            return take_rows(X_val if is_validation else X, positions)

        self._subset = subset
        self._last_rows: dict[str, bytes] = {}

    def fit(self, rows: Array | None, weights: Array | None, seed: int) -> Any:
        learner = clone(self.template, safe=False)
        if self._seed_names:
            # The steps of a pipeline must not share their random numbers.
            learner.set_params(**{name: seed ^ at for at, name in enumerate(self._seed_names)})
        y = self._y if rows is None else self._y[rows]
        arguments = {} if weights is None else {"sample_weight": weights}
        with self._skipping_repeated_checks("fit", rows):
            learner.fit(self._rows(False, rows), y, **arguments)
        return learner

    def predict(self, learner: Any, is_validation: bool, rows: Array | None) -> Array:
        with self._skipping_repeated_checks("validate" if is_validation else "predict", rows):
            return self._predictor(learner, self._rows(is_validation, rows))

    def forgives(self, error: BaseException) -> bool:
        """Whether to go on after an error of the learners that only calibration needs."""
        if not isinstance(error, Exception):
            return False
        message = (
            f"estimator failed on the held-out split that calibration makes ({error!r}), so the "
            "probabilities are calibrated on the training rows and may be too sure; pass X_val "
            "and y_val, or set calibrate=False"
        )
        warn(message)
        return True

    def _skipping_repeated_checks(
        self, call: str, rows: Array | None
    ) -> AbstractContextManager[Any]:
        """Spares scikit-learn checking again the parameters and the rows of the last such call."""
        listed = b"" if rows is None else rows.tobytes()
        is_repeated = self._last_rows.get(call) == listed
        self._last_rows[call] = listed
        # The steps of a pipeline make new values in each round, which must be checked.
        if not (is_repeated and self.takes_weights):
            return nullcontext()
        return config_context(assume_finite=True, skip_parameter_validation=True)

    def _rows(self, is_validation: bool, rows: Array | None) -> Features:
        if rows is None:
            return self._X_val if is_validation else self.X
        return self._subset(is_validation, rows.tobytes())
