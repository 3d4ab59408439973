"""The same estimators for Dask arrays and data frames, whose rows stay on their workers.

A fit gives the model that one machine would, bit for bit. It runs on the current
`distributed.Client`. Given data in memory, these estimators work as the ordinary ones do.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import rboost
from rboost._estimator import Estimator, Request, Rows
from rboost._model import Model
from rboost._weak_learner import is_custom
from rboost.dask import _client, _lazy
from rboost.dask._parts import is_lazy

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BoostingTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "WorkerLostError",
]

#: The methods that give a Dask collection for a Dask collection.
_LAZY_METHODS = {
    "apply",
    "decision_function",
    "predict",
    "predict_log_proba",
    "predict_proba",
    "predict_raw",
    "shap_interaction_values",
    "shap_values",
}


class WorkerLostError(ConnectionError):
    """A worker died during a fit. The estimator holds any rounds that were finished."""


def _for_collections(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method that takes X, so that it takes a Dask collection too or refuses it clearly."""

    @wraps(method)
    def call(self: _OnCluster, X: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_lazy(X):
            return method(self, X, *args, **kwargs)
        name = method.__name__
        arguments = inspect.signature(method).bind(self, X, *args, **kwargs).arguments
        # The concordance index compares all pairs of rows, so partitions cannot give it.
        if name == "score" and not isinstance(self, rboost.GradientBoostingSurvival):
            return _lazy.score(self.to_local(), Rows(*map(arguments.get, Rows._fields)))
        if name in _LAZY_METHODS:
            return _lazy.predict(self.to_local(), name, X, arguments.get("offset"))
        raise TypeError(f"{name} needs its rows in memory; compute some of X first")

    return call


class _OnCluster(Estimator):
    """Makes an estimator fit and predict where the partitions of a Dask collection are."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, method in inspect.getmembers(getattr(rboost, cls._booster), inspect.isfunction):
            if name == "fit" or name.startswith("_"):
                continue
            takes_rows = list(inspect.signature(method).parameters)[1:2] == ["X"]
            is_overridden = getattr(cls, name) is not method
            if takes_rows and not is_overridden:
                setattr(cls, name, _for_collections(method))

    def to_local(self) -> Any:
        """The ordinary estimator with these parameters and this model, which needs no Dask."""
        local = getattr(rboost, self._booster)(**self.get_params(deep=False))
        local.model_ = Model(self._model._core)
        return local

    def _train(self, request: Request) -> Model:
        # A custom learner refuses a Dask collection itself.
        if not is_lazy(request.train.X) or is_custom(request.params.get("estimator")):
            return super()._train(request)
        outcome = _client.fit(getattr(rboost, self._booster), request)
        model = outcome.model
        if outcome.failure is None and model:
            return model
        advice = "no new round was finished"
        n_earlier_rounds = request.earlier.n_rounds if request.earlier else 0
        if model and model.n_rounds > n_earlier_rounds:
            self._set_model(model, request.train.X)
            advice = f"the estimator holds {model.n_rounds} rounds for warm_start=True"
        raise WorkerLostError(f"a worker was lost ({outcome.failure}); {advice}")


class AdaBoostClassifier(_OnCluster, rboost.AdaBoostClassifier):
    """`rboost.AdaBoostClassifier` on a Dask cluster."""


class AdaBoostRegressor(_OnCluster, rboost.AdaBoostRegressor):
    """`rboost.AdaBoostRegressor` on a Dask cluster."""


class BoostingTreeRegressor(_OnCluster, rboost.BoostingTreeRegressor):
    """`rboost.BoostingTreeRegressor` on a Dask cluster."""


class GradientBoostingClassifier(_OnCluster, rboost.GradientBoostingClassifier):
    """`rboost.GradientBoostingClassifier` on a Dask cluster."""


class GradientBoostingRegressor(_OnCluster, rboost.GradientBoostingRegressor):
    """`rboost.GradientBoostingRegressor` on a Dask cluster."""


class GradientBoostingRanker(_OnCluster, rboost.GradientBoostingRanker):
    """`rboost.GradientBoostingRanker` on a Dask cluster."""


class GradientBoostingSurvival(_OnCluster, rboost.GradientBoostingSurvival):
    """`rboost.GradientBoostingSurvival` on a Dask cluster, where it needs `loss="aft"`."""
