"""Translates `scoring` for Rust, and runs the scorers that Rust does not have itself.

A scorer asks an estimator for predictions. Here it gets a stand-in, which answers from the scores
that the boosting loop already has.
"""

import inspect
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from rboost._learner_calls import as_rows, take_rows
from rboost._sklearn import config_context
from rboost._stored import Unsaved, refuse_unsaved
from rboost._targets import Dataset
from rboost._typing import Array, Features, RowSubset

type Scorer = Callable[..., float]

#: For each of our metrics, its names in other libraries. They are only for error messages.
_OTHER_NAMES = {
    "roc_auc": "auc",
    "average_precision": "aucpr",
    "neg_log_loss": "binary_logloss multi_logloss logloss mlogloss log_loss",
    "accuracy": "binary_error multi_error error merror",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_squared_error": "l2 mse",
    "neg_mean_absolute_error": "l1 mae",
    "neg_mean_absolute_percentage_error": "mape",
    "map@10": "map",
}


def split_scoring(scoring: Any, is_native: Callable[[str], bool]) -> tuple[Any, dict[str, Scorer]]:
    """The value of Rust's `scoring`, and by name the scorers that it leaves to Python."""
    metrics = _by_name(scoring)
    scorers = {
        name: _scorer(metric)
        for name, metric in metrics.items()
        if not (isinstance(metric, str) and is_native(metric))
    }
    if isinstance(scoring, str) and not scorers:
        return scoring, {}
    return [[name, "custom" if name in scorers else metrics[name]] for name in metrics], scorers


def _by_name(scoring: Any) -> dict[str, Any]:
    if isinstance(scoring, Mapping):
        return {str(name): metric for name, metric in scoring.items()}
    if not isinstance(scoring, list | tuple):
        return {scoring if isinstance(scoring, str) else "score": scoring}
    names = [
        metric if isinstance(metric, str) else getattr(metric, "__name__", "") for metric in scoring
    ]
    if not all(name.replace("@", "_").isidentifier() for name in names):
        raise ValueError(f"scoring must be a dict, to give each of {scoring!r} a name")
    if len(set(names)) < len(names):
        raise ValueError(f"scoring has a name twice in {names}")
    return dict(zip(names, scoring, strict=True))


def _scorer(metric: Any) -> Scorer:
    if isinstance(metric, Unsaved):
        refuse_unsaved("scoring", metric)
    if not (isinstance(metric, str) or callable(metric)):
        raise ValueError(f"scoring must be a name, a scorer, a list or a dict, not {metric!r}")
    for ours, others in _OTHER_NAMES.items():
        if metric in others.split():
            raise ValueError(f"scoring has no {metric!r}; use {ours!r}, for which higher is better")
    if find_spec("sklearn") is None:
        raise ValueError(f"scoring={metric!r} needs scikit-learn")
    from sklearn.metrics import check_scoring, get_scorer_names

    if isinstance(metric, str) and metric not in get_scorer_names():
        similar = get_close_matches(metric, get_scorer_names(), n=1)
        advice = f"did you mean {similar[0]!r}?" if similar else "see docs/metrics.md for the names"
        raise ValueError(f"scoring has no {metric!r}; {advice}")
    scorer: Scorer = check_scoring(scoring=metric)
    return scorer


class ScoringRows(NamedTuple):
    """The training or the validation rows."""

    #: As the caller gave it.
    X: Features
    data: Dataset


class ScorerCalls:
    """What Rust calls for each metric that is Python's, after each round."""

    def __init__(
        self,
        scorers: dict[str, Scorer],
        tags: Any,
        classes: Array | None,
        train: ScoringRows,
        validation: ScoringRows | None,
    ) -> None:
        self._scorers = scorers
        self._tags = tags
        self._classes = classes

        # Each fold's rows are asked for in every round.
        @cache
        def subset(is_validation: bool, positions: bytes | None) -> tuple[Features, Array, Any]:
            X, data = validation if validation and is_validation else train
            if data.weights is not None:
                for name, scorer in scorers.items():
                    _check_takes_weights(name, scorer)
            y = _targets(data, classes)
            if positions is None:
                return X, y, data.weights
            rows = np.frombuffer(positions, np.uint32).astype(np.intp)
            weights = None if data.weights is None else data.weights[rows]
            return take_rows(as_rows(X), rows), y[rows], weights

        self._subset = subset

    def __call__(self, name: str, rows: RowSubset, raw: Array, predictions: Array) -> float:
        is_validation, positions, n_rows = rows
        X, y, weights = self._subset(
            is_validation, None if positions is None else positions.tobytes()
        )
        if self._classes is None:
            stand_in = _StandIn(self._tags, X, _from_row_major(predictions, n_rows))
        else:
            probabilities = predictions.reshape(n_rows, -1)
            stand_in = _ClassifierStandIn(
                self._tags,
                X,
                probabilities,
                _from_row_major(raw, n_rows),
                self._classes,
                y.ndim == 2,
            )
        arguments = {} if weights is None else {"sample_weight": weights}
        # With routing on, a scorer would refuse weights that nobody has made it ask for.
        with config_context(enable_metadata_routing=False):
            try:
                return float(self._scorers[name](stand_in, X, y, **arguments))
            except ValueError as error:
                if "pos_label" in str(error):
                    error.add_note(
                        f"scoring={name!r} needs to know the positive class. "
                        "Pass it as in sklearn.metrics.make_scorer(f1_score, pos_label=...)."
                    )
                raise


def _check_takes_weights(name: str, scorer: Scorer) -> None:
    try:
        inspect.signature(scorer).bind_partial(sample_weight=None)
    except TypeError:
        raise TypeError(
            f"the rows have sample or class weights, so the scorer {name!r} must take sample_weight"
        ) from None


def _targets(data: Dataset, classes: Array | None) -> Array:
    """The targets as a scorer expects them: labels, numbers, or records of event and time."""
    if data.events is not None:
        return np.rec.fromarrays([data.events, data.targets], names="event,time")
    targets = data.target_rows()
    return targets if classes is None else classes[targets.astype(np.intp)]


def _from_row_major(values: Array, n_rows: int) -> Array:
    return values if len(values) == n_rows else values.reshape(n_rows, -1)


class _StandIn:
    """An estimator that knows its predictions for one X."""

    def __init__(self, tags: Any, X: Features, predictions: Array) -> None:
        self._tags = tags
        self._X = X
        self._predictions = predictions

    def __sklearn_tags__(self) -> Any:
        return self._tags

    def predict(self, X: Features) -> Array:
        return self._known(X, self._predictions)

    def _known(self, X: Features, values: Array) -> Array:
        if X is not self._X:
            raise ValueError("during a fit, a scorer can predict only the X that it is given")
        return values


class _ClassifierStandIn(_StandIn):
    def __init__(
        self,
        tags: Any,
        X: Features,
        probabilities: Array,
        raw: Array,
        classes: Array,
        is_multilabel: bool,
    ) -> None:
        positions = probabilities > 0.5 if is_multilabel else probabilities.argmax(axis=1)
        super().__init__(tags, X, classes[positions.astype(np.intp)])
        self.classes_ = [classes] * probabilities.shape[1] if is_multilabel else classes
        self._probabilities = probabilities
        self._raw = raw

    def predict_proba(self, X: Features) -> Array:
        return self._known(X, self._probabilities)

    def predict_log_proba(self, X: Features) -> Array:
        return np.asarray(np.log(self.predict_proba(X)))

    def decision_function(self, X: Features) -> Array:
        return self._known(X, self._raw)
