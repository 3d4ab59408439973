"""Gradient boosting, and the boosting tree that is its simplest case."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from rboost import _core, _stored
from rboost._estimator import Estimator, FlatLoss, Rows
from rboost._params import defaults
from rboost._progress import Callback
from rboost._public import public
from rboost._tasks import Classifier, Regressor
from rboost._typing import Array, Features, Vector

#: From the targets and the raw scores to each row's gradient and hessian.
type LossFunction = Callable[[Array, Array], tuple[Any, Any]]
type MultiStrategy = Literal["auto", "one_output_per_tree", "multi_output_tree"]

_DEFAULT = defaults("GradientBoostingRegressor")
_TREE = defaults("BoostingTreeRegressor")


class _Additive(Estimator):
    """A model whose raw score is a plain sum, and so can take an offset."""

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
        """The most probable class, the predicted target, or the score to rank by."""
        return self._model.predict(X, offset=offset, n_jobs=self.n_jobs)

    def predict_raw(self, X: Features, *, offset: Vector = None) -> Array:
        """The sum of the trees, before the link."""
        return self._model._compute(X, "raw", offset, self.n_jobs)

    def score(
        self: Any, X: Features, y: Vector, sample_weight: Vector = None, *, offset: Vector = None
    ) -> float:
        """A classifier's accuracy, or a regressor's R² averaged over its outputs."""
        return float(self._weighted_score(self.predict(X, offset=offset), y, sample_weight))

    def staged_predict(self, X: Features, *, offset: Vector = None) -> Iterator[Array]:
        """`predict` after each round."""
        return self._staged_predict(X, offset)


@public
@dataclass(kw_only=True, eq=False, repr=False)
class BoostingTreeRegressor(_Additive, Regressor):
    """The boosting tree: from zero, each least-squares tree fits the residuals of those before.

    Parameters
    ----------
    n_estimators : int
        The number of trees.
    max_depth : int or None
        The depth of the trees; 1 gives stumps.
    learning_rate : float
        The factor on each tree.
    cv : "auto", int, splitter or iterable of (train, test)
        The folds in which rows are held out: a number of random ones, or your own.

    `docs/parameters.md` describes the parameters that all estimators share.
    """

    _booster = "BoostingTreeRegressor"
    _multi_output = True

    n_estimators: int | Literal["auto"] = _TREE["n_estimators"]
    max_depth: int | None = _TREE["max_depth"]
    learning_rate: float = _TREE["learning_rate"]


@dataclass(kw_only=True, eq=False, repr=False)
class _GradientBoosting(_Additive):
    n_estimators: int | Literal["auto"] = _DEFAULT["n_estimators"]
    learning_rate: float | Literal["auto"] = _DEFAULT["learning_rate"]
    grow_policy: Literal["auto", "depthwise", "leafwise", "symmetric"] = _DEFAULT["grow_policy"]
    max_depth: int | Literal["auto"] | None = _DEFAULT["max_depth"]
    max_leaf_nodes: int | Literal["auto"] | None = _DEFAULT["max_leaf_nodes"]
    min_samples_leaf: int | float | Literal["auto"] = _DEFAULT["min_samples_leaf"]
    l2_regularization: float | Literal["auto"] = _DEFAULT["l2_regularization"]
    l1_regularization: float = _DEFAULT["l1_regularization"]
    min_split_gain: float = _DEFAULT["min_split_gain"]
    subsample: float | Literal["auto"] = _DEFAULT["subsample"]
    max_features: float | Literal["auto", "sqrt", "log2"] = _DEFAULT["max_features"]
    max_features_per_tree: float | Literal["sqrt", "log2"] = _DEFAULT["max_features_per_tree"]
    splitter: Literal["auto", "best", "random"] = _DEFAULT["splitter"]
    multi_strategy: MultiStrategy = _DEFAULT["multi_strategy"]
    monotonic_cst: Any = _DEFAULT["monotonic_cst"]
    interaction_cst: Any = _DEFAULT["interaction_cst"]
    derived_features: bool | Literal["auto"] = _DEFAULT["derived_features"]
    validation_fraction: float | Literal["auto"] = _DEFAULT["validation_fraction"]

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
        return params, _on_flat_arrays(function)


def _on_flat_arrays(function: LossFunction) -> FlatLoss:
    """Adapt a user's loss, which sees (rows, outputs), to Rust's flat arrays in column order."""

    def by_row(values: Array, n_rows: int) -> Array:
        return values if len(values) == n_rows else values.reshape(-1, n_rows).T

    def flat(values: Any, shape: tuple[int, ...]) -> Array:
        return np.broadcast_to(values, shape).astype(np.float64).ravel("F")

    def call(targets: Array, scores: Array, n_rows: int) -> tuple[Array, Array]:
        scores = by_row(scores, n_rows)
        result = function(by_row(targets, n_rows), scores)
        if not _are_derivatives(result, scores.shape):
            raise ValueError(
                f"the loss function must return gradients and hessians of shape {scores.shape}"
            )
        gradients, hessians = result
        return flat(gradients, scores.shape), flat(hessians, scores.shape)

    return call


def _are_derivatives(result: Any, shape: tuple[int, ...]) -> bool:
    """Whether this is a pair of gradients and hessians. One number may stand for all hessians."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return False
    gradients, hessians = result
    return np.shape(gradients) == shape and np.shape(hessians) in (shape, ())


@public
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(_GradientBoosting, Classifier):
    """Gradient-boosted trees for two or more classes.

    Parameters
    ----------
    loss : "log_loss", "exponential" or a function
        A function takes the class positions and raw scores, and returns gradients and hessians.
    n_estimators : int or "auto"
        The number of rounds. "auto" tries some recipes on held-out rows and fits their best blend.
    derived_features : "auto" or bool
        Whether to derive ratios, combinations, parts of dates, words and more from the columns.
    class_weight : dict, "balanced" or None
        A factor on the weight of each class's rows.
    cv : "auto", int, splitter or iterable of (train, test)
        The folds in which rows are held out: a number of random ones, or your own.

    `docs/parameters.md` describes the others.
    """

    _booster = "GradientBoostingClassifier"

    loss: Literal["log_loss", "exponential"] | LossFunction = defaults(_booster)["loss"]

    def predict_proba(self, X: Features, *, offset: Vector = None) -> Array:
        """The probability of each of `classes_`."""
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
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(_GradientBoosting, Regressor):
    """Gradient-boosted trees for one or several numeric targets.

    Parameters
    ----------
    loss : str or a function
        "squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma" or "tweedie".
        A function takes the targets and raw scores, and returns gradients and hessians.
    n_estimators : int or "auto"
        The number of rounds. "auto" tries some recipes on held-out rows and fits their best blend.
    derived_features : "auto" or bool
        Whether to derive ratios, combinations, parts of dates, words and more from the columns.
    quantile : float or list of floats
        What the quantile loss predicts. The predictions for a list never cross.
    huber_quantile : float
        The share of the residuals that the Huber loss squares.
    power : float
        The variance power of the Tweedie loss, between 1 and 2.
    cv : "auto", int, splitter or iterable of (train, test)
        The folds in which rows are held out: a number of random ones, or your own.

    `docs/parameters.md` describes the others.
    """

    _booster = "GradientBoostingRegressor"
    _multi_output = True

    loss: str | LossFunction = _DEFAULT["loss"]
    quantile: float | Sequence[float] = _DEFAULT["quantile"]
    huber_quantile: float = _DEFAULT["huber_quantile"]
    power: float = _DEFAULT["power"]


@public
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRanker(_GradientBoosting):
    """LambdaMART: scores that order each query's rows by relevance, from 0 to 31.

    `docs/parameters.md` describes the parameters.
    """

    _booster = "GradientBoostingRanker"

    loss: Literal["lambdamart"] | LossFunction = defaults(_booster)["loss"]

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
        self, X: Features, y: Vector, sample_weight: Vector = None, *, qid: Vector = None
    ) -> Iterator[float]:
        """`score` after each round."""
        data = self._dataset(Rows(X, y, sample_weight, qid=qid))
        return (_core.ndcg(data, scores) for scores in self.staged_predict(data.table))
