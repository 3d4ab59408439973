"""AdaBoost's ensemble of custom learners, which stands in an estimator where a `Model` would."""

import json
from collections.abc import Iterator
from functools import cached_property
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from rboost._core import CombinedScores, Combiner, fit_custom
from rboost._learner_calls import LearnerCalls, Predictor, as_rows, n_rows_of
from rboost._model import Model, Output, Unavailable
from rboost._targets import Dataset
from rboost._typing import Array, Features, Vector


class CustomModel(Model):
    """Fitted learners, which predict in Python, and the combiner of their predictions in Rust.

    Whatever else a `Model` does goes through its trees in `_core`, and so is refused.
    """

    _learner_name = "learner"

    def __init__(
        self,
        combiner: Combiner,
        template: Any,
        learners: list[Any],
        annotations: dict[str, Any],
    ) -> None:
        self.combiner = combiner
        self.template = template
        self.learners = learners
        self._annotations = annotations

    @classmethod
    def fit(
        cls,
        params_json: str,
        train: Dataset,
        options: SimpleNamespace,
        calls: LearnerCalls,
        earlier: CustomModel | None,
    ) -> CustomModel:
        earlier_parts = (earlier.combiner, earlier.learners) if earlier else None
        combiner, learners = fit_custom(params_json, train, options, calls, earlier_parts)
        return cls(combiner, calls.template, learners, _columns_of(calls.X))

    def refuse(self) -> NoReturn:
        raise Unavailable(
            f"this ensemble is made of {type(self.template).__name__} learners, but model_, save, "
            "ONNX, SHAP, Dask and the methods that read trees need rboost's own trees; "
            "store it with pickle, and find its learners in estimators_"
        )

    @property
    def _core(self) -> NoReturn:  # type: ignore[override]
        self.refuse()

    def _table(self, X: Features) -> NoReturn:
        self.refuse()

    def __reduce__(self) -> Any:
        return type(self), (self.combiner, self.template, self.learners, self._annotations)

    def __repr__(self) -> str:
        return f"<{self.n_rounds} rounds of {type(self.template).__name__}>"

    @cached_property
    def _description(self) -> dict[str, Any]:
        columns = {name: self._annotations[name] for name in ("n_features", "feature_names")}
        return self.combiner.describe() | columns

    @property
    def n_features(self) -> int:
        if self._annotations["n_features"] is None:
            raise AttributeError("the training rows had no columns")
        return super().n_features

    @cached_property
    def _predictor(self) -> Predictor:
        algorithm = json.loads(self._description["params"])["algorithm"]
        return Predictor(self.classes, algorithm == "SAMME.R")

    def _annotated(self, **entries: Any) -> CustomModel:
        return CustomModel(self.combiner, self.template, self.learners, self._annotations | entries)

    def _truncated(self, n_rounds: int) -> CustomModel:
        combiner = self.combiner.truncated(n_rounds)
        return CustomModel(combiner, self.template, self.learners[:n_rounds], self._annotations)

    def _compute(self, X: Features, output: Output, offset: Vector, n_jobs: int | None) -> Array:
        *_, combined = self._staged_scores(X)
        return combined.output(output)

    def _stages(
        self, X: Features, output: Output, offset: Vector, n_jobs: int | None
    ) -> Iterator[Array]:
        return (combined.output(output) for combined in self._staged_scores(X))

    def _staged_scores(self, X: Features) -> Iterator[CombinedScores]:
        """One object, updated after each round. Without rounds, the one stage is the prior."""
        X = as_rows(X)
        n_rows = n_rows_of(X)
        combined = CombinedScores(self.combiner, n_rows)
        if not self.learners:
            yield combined
        for learner in self.learners:
            # Most learners refuse to predict no rows.
            combined.add(self._predictor(learner, X) if n_rows else np.empty(0))
            yield combined

    def sample_weights(self, X: Features, data: Dataset, n_rounds: int) -> Array:
        calls = LearnerCalls(self.template, self._predictor, X, data.targets, None)
        return self.combiner.sample_weights(self.learners, calls, data, n_rounds)

    def feature_importances(self) -> Array:
        """The mean of the learners' importances, under their estimator weights."""
        if not self.learners:
            return np.zeros(self.n_features)
        if not hasattr(self.learners[0], "feature_importances_"):
            name = type(self.template).__name__
            raise AttributeError(f"{name} has no feature_importances_, so its ensemble has none")
        importances = [learner.feature_importances_ for learner in self.learners]
        return np.asarray(np.average(importances, 0, self._description["round_weights"]))


def _columns_of(X: Features) -> dict[str, Any]:
    """The number and the names of X's columns, as far as it has any."""
    shape: tuple[int, ...] = getattr(X, "shape", ())
    labels = list(getattr(X, "column_names", getattr(X, "columns", ()))) if len(shape) == 2 else []
    has_names = labels and all(isinstance(label, str) for label in labels)
    return {
        "n_features": shape[1] if len(shape) > 1 else None,
        "feature_names": labels if has_names else None,
    }
