"""The AdaBoost estimators: SAMME and SAMME.R for classes, and AdaBoost.R2 for numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import numpy as np

from rboost import _core
from rboost._estimator import Estimator, FlatLoss, Rows
from rboost._params import defaults
from rboost._progress import Callback
from rboost._public import public
from rboost._tasks import Classifier, Regressor
from rboost._typing import Array, Features, Vector
from rboost._weak_learner import tree_settings

_DEFAULT = defaults("AdaBoostClassifier")
_REGRESSOR = defaults("AdaBoostRegressor")


@dataclass(kw_only=True, eq=False, repr=False)
class _AdaBoost(Estimator):
    #: The scikit-learn class that `estimator` may be.
    _tree_class: ClassVar[str]

    estimator: Any = field(default=None, kw_only=False)
    n_estimators: int | Literal["auto"] = _DEFAULT["n_estimators"]
    learning_rate: float = _DEFAULT["learning_rate"]
    on_chance: Literal["stop", "restart"] = _DEFAULT["on_chance"]

    def fit(
        self,
        X: Features,
        y: Vector,
        sample_weight: Vector = None,
        *,
        groups: Vector = None,
        X_val: Features = None,
        y_val: Vector = None,
        sample_weight_val: Vector = None,
        callbacks: Iterable[Callback] | None = None,
    ) -> Self:
        """Fit the model. Validation rows turn early stopping on, unless it is set to False.

        `groups` labels the rows that belong together. They are never on both sides of a holdout.
        """
        validation = Rows(X_val, y_val, sample_weight_val)
        return self._fit(Rows(X, y, sample_weight, groups=groups), validation, callbacks)

    def predict(self, X: Features) -> Array:
        """The class with the most votes, or the trees' weighted median."""
        return self._model.predict(X, n_jobs=self.n_jobs)

    def predict_raw(self, X: Features) -> Array:
        """The summed votes (for two classes, their difference), or the weighted median."""
        return self._model._compute(X, "raw", None, self.n_jobs)

    def staged_predict(self, X: Features) -> Iterator[Array]:
        """`predict` after each round."""
        return self._staged_predict(X, None)

    def sample_weights(
        self, X: Features, y: Vector, n_rounds: int | None = None, *, sample_weight: Vector = None
    ) -> Array:
        """Each row's share of the weight after `n_rounds` rounds, by default all.

        The heaviest rows are those that boosting found hardest, and are often mislabelled.
        """
        n_rounds = self.n_estimators_ if n_rounds is None else n_rounds
        if n_rounds < 0:
            raise ValueError(f"n_rounds must be >= 0, not {n_rounds}")
        data = self._fitted_dataset(Rows(X, y, sample_weight))
        return _core.sample_weights(self._model._core, data, n_rounds)

    @property
    def estimator_weights_(self) -> Array:
        """Each tree's weight, as in scikit-learn: for two classes, twice the textbook's alpha."""
        return np.array(self._model._description["round_weights"])

    @property
    def estimator_errors_(self) -> Array:
        """Each tree's weighted error."""
        return self.history_.get("error", np.empty(0))

    def _rust_params(self, params: dict[str, Any]) -> tuple[dict[str, Any], FlatLoss | None]:
        estimator = params.pop("estimator")
        if estimator is not None:
            default = defaults(self._booster)
            for name, value in tree_settings(estimator, self._tree_class).items():
                if name in params and params[name] not in (value, default[name]):
                    raise ValueError(
                        f"{name}={params[name]!r} contradicts the estimator's {name}={value!r}; "
                        "set it in one place"
                    )
                params[name] = value
        return super()._rust_params(params)


@public
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(_AdaBoost, Classifier):
    """AdaBoost for two or more classes, with calibrated probabilities.

    Parameters
    ----------
    estimator : DecisionTreeClassifier or None
        A scikit-learn tree, which is read for its settings.
    n_estimators : int
        The number of trees.
    learning_rate : float
        The factor on each tree's weight.
    max_depth : int or None
        The depth of the trees; 1 gives stumps.
    algorithm : "SAMME" or "SAMME.R"
        Discrete AdaBoost, whose trees vote, or real AdaBoost, whose leaves give confidences.
    criterion : "gini", "entropy" or "error"
        What splits minimise.
    calibrate : bool
        Whether `predict_proba` is calibrated on rows that the trees did not see.
    on_chance : "stop" or "restart"
        What to do when a tree is no better than chance.
    class_weight : dict, "balanced" or None
        A factor on the initial weight of each class's rows.
    cv : "auto", int, splitter or iterable of (train, test)
        The folds in which rows are held out: a number of random ones, or your own.

    `docs/parameters.md` describes the parameters that all estimators share.
    """

    _booster = "AdaBoostClassifier"
    _tree_class = "DecisionTreeClassifier"

    max_depth: int | None = _DEFAULT["max_depth"]
    algorithm: Literal["SAMME", "SAMME.R"] = _DEFAULT["algorithm"]
    criterion: Literal["gini", "entropy", "error"] = _DEFAULT["criterion"]
    calibrate: bool = _DEFAULT["calibrate"]

    def predict_proba(self, X: Features) -> Array:
        """The probability of each of `classes_`."""
        return self._model._compute(X, "value", None, self.n_jobs)

    def predict_log_proba(self, X: Features) -> Array:
        """The logarithm of `predict_proba`."""
        return np.asarray(np.log(self.predict_proba(X)))

    def decision_function(self, X: Features) -> Array:
        """The votes on scikit-learn's scale: one number for two classes, else one for each."""
        return self._model._compute(X, "decision", None, self.n_jobs)

    def staged_predict_proba(self, X: Features) -> Iterator[Array]:
        """`predict_proba` after each round, all with the final calibration."""
        return self._model._stages(X, "value", None, self.n_jobs)

    def staged_decision_function(self, X: Features) -> Iterator[Array]:
        """`decision_function` after each round."""
        return self._model._stages(X, "decision", None, self.n_jobs)

    def margins(self, X: Features, y: Vector) -> Array:
        """Each row's votes for its own class minus those for the best other, from -1 to 1."""
        data = self._known_dataset(Rows(X, y), "", self.classes_)
        votes = self.predict_raw(data.table)
        if votes.ndim == 1:
            votes = np.column_stack([np.zeros_like(votes), votes])
        own_class = (np.arange(len(votes)), data.targets.astype(np.intp))
        own_votes = votes[own_class]
        votes[own_class] = -np.inf
        # A model without trees gives every row a margin of zero.
        largest = self._model._core.largest_margin() or np.inf
        margins: Array = (own_votes - votes.max(axis=1)) / largest
        return margins.clip(-1, 1)


@public
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostRegressor(_AdaBoost, Regressor):
    """AdaBoost.R2: trees on weighted draws of the rows, combined by a weighted median.

    It often gets worse after some rounds; `early_stopping=True` keeps the best one.

    Parameters
    ----------
    estimator : DecisionTreeRegressor or None
        A scikit-learn tree, which is read for its settings.
    n_estimators : int
        The number of trees.
    learning_rate : float
        The factor on each tree's weight.
    max_depth : int or None
        The depth of the trees.
    loss : "linear", "square" or "exponential"
        How a row's error, relative to the largest, becomes its loss.
    on_chance : "stop" or "restart"
        What to do when a tree's mean loss reaches one half.
    cv : "auto", int, splitter or iterable of (train, test)
        The folds in which rows are held out: a number of random ones, or your own.

    `docs/parameters.md` describes the parameters that all estimators share.
    """

    _booster = "AdaBoostRegressor"
    _tree_class = "DecisionTreeRegressor"

    max_depth: int | None = _REGRESSOR["max_depth"]
    loss: Literal["linear", "square", "exponential"] = _REGRESSOR["loss"]
