"""Gradient boosting, and the boosting tree that is its simplest case."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rboost import _core, _stored
from rboost._custom_loss import FlatLoss, on_flat_arrays
from rboost._estimator import Estimator, Rows
from rboost._fields import (
    BoostingTreeFields,
    GradientClassifierFields,
    GradientRegressorFields,
    RankerFields,
)
from rboost._help import documented, explaining_names
from rboost._multilabel import MultilabelClassifier
from rboost._progress import Callback
from rboost._public import public
from rboost._tasks import Regressor
from rboost._typing import Array, Features, Vector


class _Additive(Estimator):
    """A model whose raw score is a plain sum, and so can take an offset."""

    @explaining_names
    def fit(
        self,
        X: Features,
        y: Vector,
        sample_weight: Vector = None,
        *,
        offset: Vector = None,
        groups: Vector = None,
        X_val: Features = None,
        y_val: Vector = None,
        sample_weight_val: Vector = None,
        offset_val: Vector = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Self:
        """Fit the model. Validation rows turn early stopping on, unless it is set to False.

        `offset` is added to each row's raw score, such as the logarithm of its exposure.
        `groups` labels the rows that belong together. They are never on both sides of a holdout.
        """
        validation = Rows(X_val, y_val, sample_weight_val, offset_val)
        return self._fit(Rows(X, y, sample_weight, offset, groups=groups), validation, callbacks)

    def predict(self, X: Features, *, offset: Vector = None) -> Array:
        """The most probable class, the predicted target, the score to rank by, or the risk."""
        return self._model.predict(X, offset=offset, n_jobs=self.n_jobs)

    def predict_raw(self, X: Features, *, offset: Vector = None) -> Array:
        """The sum of the trees, before the link."""
        return self._model._compute(X, "raw", offset, self.n_jobs)

    def score(
        self: Any, X: Features, y: Vector, sample_weight: Vector = None, *, offset: Vector = None
    ) -> float:
        """A classifier's accuracy, or a regressor's R² averaged over its outputs."""
        return float(self._weighted_score(self.predict(X, offset=offset), y, sample_weight))

    def staged_score(
        self: Any, X: Features, y: Vector, sample_weight: Vector = None, *, offset: Vector = None
    ) -> Iterator[float]:
        """`score` after each round."""
        stages = self.staged_predict(X, offset=offset)
        return (self._weighted_score(stage, y, sample_weight) for stage in stages)

    def staged_predict(self, X: Features, *, offset: Vector = None) -> Iterator[Array]:
        """`predict` after each round."""
        return self._staged_predict(X, offset)


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class BoostingTreeRegressor(_Additive, Regressor, BoostingTreeFields):
    """The boosting tree: from zero, each least-squares tree fits the residuals of those before."""

    _booster = "BoostingTreeRegressor"
    _multi_output = True


class GradientBoosting(_Additive):
    """What the gradient boosters share."""

    @property
    def learning_rate_(self) -> float:
        """The learning rate that was used."""
        if not (recipes := self.recipes_):
            raise AttributeError("the model's file does not say which learning rate was used")
        return float(recipes[0]["params"]["learning_rate"])

    @property
    def recipes_(self) -> list[dict[str, Any]]:
        """What automatic settings came to: each recipe's `weight`, `validation_loss` and `params`.

        The raw score is the recipes' weighted mean. With an integer `n_estimators` there is one.
        The list is empty if the model's file leaves the recipes out.
        """
        recipes = json.loads(self._model._description["recipes"] or "[]")
        return [
            recipe | {"params": _stored.upgrade(recipe["params"], add_missing=False)}
            for recipe in recipes
        ]

    @property
    def derived_features_(self) -> list[str]:
        """The features that the fit has derived from the columns, such as `price / area`."""
        return self._model.derived_features

    def _rust_params(self, params: dict[str, Any]) -> tuple[dict[str, Any], FlatLoss | None]:
        params, _ = super()._rust_params(params)
        if not callable(params["loss"]):
            return params, None
        function = params.pop("loss")
        return params, on_flat_arrays(function)


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(GradientBoosting, MultilabelClassifier, GradientClassifierFields):
    """Gradient-boosted trees for two or more classes, or for several labels that are 0 or 1."""

    _booster = "GradientBoostingClassifier"

    def predict_proba(self, X: Features, *, offset: Vector = None) -> Array:
        """The probability of each of `classes_`, or of each label if y had several."""
        return self._model._compute(X, "value", offset, self.n_jobs)

    def predict_log_proba(self, X: Features, *, offset: Vector = None) -> Array:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X, offset=offset)))

    def decision_function(self, X: Features, *, offset: Vector = None) -> Array:
        """The raw scores: one number for two classes, else one for each."""
        return self._model._compute(X, "decision", offset, self.n_jobs)

    def staged_predict_proba(self, X: Features, *, offset: Vector = None) -> Iterator[Array]:
        """`predict_proba` after each round."""
        return self._model._stages(X, "value", offset, self.n_jobs)

    def staged_decision_function(self, X: Features, *, offset: Vector = None) -> Iterator[Array]:
        """`decision_function` after each round."""
        return self._model._stages(X, "decision", offset, self.n_jobs)


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(GradientBoosting, Regressor, GradientRegressorFields):
    """Gradient-boosted trees for one or several numeric targets."""

    _booster = "GradientBoostingRegressor"
    _multi_output = True


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRanker(GradientBoosting, RankerFields):
    """LambdaMART: scores that order each query's rows by relevance, from 0 to 31."""

    _booster = "GradientBoostingRanker"

    @explaining_names
    def fit(
        self,
        X: Features,
        y: Vector,
        sample_weight: Vector = None,
        *,
        qid: Vector = None,
        offset: Vector = None,
        groups: Vector = None,
        X_val: Features = None,
        y_val: Vector = None,
        sample_weight_val: Vector = None,
        qid_val: Vector = None,
        offset_val: Vector = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Self:
        """Fit the model. `qid` names each row's query; a query's rows need not be adjacent.

        `groups` labels the rows that belong together. They are never on both sides of a holdout.
        """
        validation = Rows(X_val, y_val, sample_weight_val, offset_val, qid_val)
        return self._fit(Rows(X, y, sample_weight, offset, qid, groups), validation, callbacks)

    def score(
        self,
        X: Features,
        y: Vector,
        sample_weight: Vector = None,
        *,
        qid: Vector = None,
        offset: Vector = None,
    ) -> float:
        """The mean NDCG at 10."""
        data = self._dataset(Rows(X, y, sample_weight, qid=qid))
        return _core.ndcg(data, self.predict(data.table, offset=offset))

    def staged_score(
        self,
        X: Features,
        y: Vector,
        sample_weight: Vector = None,
        *,
        qid: Vector = None,
        offset: Vector = None,
    ) -> Iterator[float]:
        """`score` after each round."""
        data = self._dataset(Rows(X, y, sample_weight, qid=qid))
        stages = self.staged_predict(data.table, offset=offset)
        return (_core.ndcg(data, scores) for scores in stages)
