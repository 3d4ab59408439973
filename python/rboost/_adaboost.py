"""The AdaBoost estimators: SAMME and SAMME.R for classes, and AdaBoost.R2 for numbers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar, Self

import numpy as np

from rboost import _core
from rboost._custom_model import CustomModel
from rboost._estimator import Estimator, Request, Rows, classes_as_given
from rboost._fields import AdaBoostClassifierFields, AdaBoostRegressorFields
from rboost._help import documented, explaining_names
from rboost._learner_calls import LearnerCalls, Predictor, as_rows, blank_table, holdout_table
from rboost._model import Model
from rboost._params import defaults, params_json
from rboost._progress import Callback
from rboost._public import public
from rboost._sklearn import clone
from rboost._targets import Dataset
from rboost._tasks import Classifier, Regressor
from rboost._typing import Array, Features, Vector
from rboost._weak_learner import TREE_PARAMS, check_learner, is_custom, tags_of, tree_settings


class _AdaBoost(Estimator):
    #: What `estimator` must be: "classifier" or "regressor".
    _task: ClassVar[str]

    estimator: Any

    @explaining_names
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
        if is_custom(self.estimator):
            X = as_rows(X)
            X_val = None if X_val is None else as_rows(X_val)
        validation = Rows(X_val, y_val, sample_weight_val)
        return self._fit(Rows(X, y, sample_weight, groups=groups), validation, callbacks)

    def predict(self, X: Features) -> Array:
        """The class with the most votes, or the learners' weighted median."""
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
        if isinstance(model := self._model, CustomModel):
            X = as_rows(X)
            data = self._fitted_dataset(Rows(blank_table(X), y, sample_weight))
            return model.sample_weights(X, data, n_rounds)
        data = self._fitted_dataset(Rows(X, y, sample_weight))
        return _core.sample_weights(self._model._core, data, n_rounds)

    @property
    def estimator_weights_(self) -> Array:
        """Each learner's weight, as in scikit-learn: for two classes, twice the usual alpha."""
        return np.array(self._model._description["round_weights"])

    @property
    def estimator_errors_(self) -> Array:
        """Each learner's weighted error."""
        return self.history_.get("error", np.empty(0))

    @property
    def estimators_(self) -> list[Any]:
        """Each round's learner. rboost's own trees are shown as scikit-learn's."""
        if isinstance(model := self._model, CustomModel):
            return list(model.learners)
        # The list is kept on the model, whose pickles leave it out, until the next fit.
        if "tree_estimators" not in vars(model):
            vars(model)["tree_estimators"] = _tree_estimators().fitted_trees(model)
        return list(vars(model)["tree_estimators"])

    def __len__(self) -> int:
        return self.n_estimators_

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        """An estimator is true even if it is not fitted, and so has no length."""
        return True

    @property
    def estimator_(self) -> Any:
        """An unfitted learner like those of the ensemble."""
        if isinstance(model := self._model, CustomModel):
            return model.template
        if self.estimator is not None:
            return self.estimator
        return _tree_estimators().template_tree(model)

    @property
    def feature_importances_(self) -> Array:
        """The mean of the learners' importances, under their estimator weights."""
        if isinstance(model := self._model, CustomModel):
            return model.feature_importances()
        return super().feature_importances_

    @property
    def model_(self) -> Model:
        """The fitted model for serving. An ensemble of custom learners has none."""
        if "model_" not in vars(self):
            raise AttributeError(f"this {type(self).__name__} is not fitted, and has no model_ yet")
        model: Model = vars(self)["model_"]
        if isinstance(model, CustomModel):
            model.refuse()
        return model

    @model_.setter
    def model_(self, model: Model) -> None:
        vars(self)["model_"] = model

    @property
    def _model(self) -> Model:
        model = vars(self).get("model_")
        return model if isinstance(model, CustomModel) else super()._model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if is_custom(self.estimator):
            learner_tags = tags_of(self.estimator)
            tags.input_tags = learner_tags.input_tags if learner_tags else type(tags.input_tags)()
        return tags

    def _check_python_params(self) -> None:
        super()._check_python_params()
        if self.estimator is None:
            return
        params = self._params()
        method = "predict_proba" if params.get("algorithm") == "SAMME.R" else "predict"
        check_learner(self.estimator, self._task, method)
        if not is_custom(self.estimator):
            return
        default = defaults(self._booster)
        for name in params.keys() & TREE_PARAMS:
            if not np.array_equal(params[name], default[name]):
                raise ValueError(
                    f"{name}={params[name]!r} applies to rboost's own trees, and not to "
                    f"estimator={self.estimator!r}; set the estimator's parameters instead"
                )

    def _for_reading(self, request: Request) -> Request:
        if not is_custom(request.params["estimator"]):
            return request
        train = request.train._replace(X=holdout_table(request.train.X))
        validation = request.validation
        if validation:
            validation = validation._replace(X=blank_table(validation.X))
        return request._replace(train=train, validation=validation)

    def _boost(
        self,
        request: Request,
        params: dict[str, Any],
        train: Dataset,
        options: SimpleNamespace,
        annotations: dict[str, Any],
    ) -> Model:
        estimator = params.pop("estimator")
        earlier = request.earlier
        if earlier and isinstance(earlier, CustomModel) != is_custom(estimator):
            raise ValueError("warm_start cannot mix rboost's own trees with another estimator")
        if not is_custom(estimator):
            if estimator is not None:
                params = self._with_tree_settings(params, tree_settings(estimator, train.classes))
            return super()._boost(request, params, train, options, annotations)

        classes = classes_as_given(train, annotations)
        predictor = Predictor(classes, params.get("algorithm") == "SAMME.R")
        X_val = request.validation.X if request.validation else None
        template = clone(estimator, safe=False)
        calls = LearnerCalls(template, predictor, request.train.X, train.targets, X_val)
        assert earlier is None or isinstance(earlier, CustomModel)
        model = CustomModel.fit(
            params_json(self._booster, params, train.table), train, options, calls, earlier
        )
        return model._annotated(**annotations)

    def _with_tree_settings(
        self, params: dict[str, Any], settings: dict[str, Any]
    ) -> dict[str, Any]:
        default = defaults(self._booster)
        for name, value in settings.items():
            if name in params and params[name] not in (value, default[name]):
                raise ValueError(
                    f"{name}={params[name]!r} contradicts the estimator's {name}={value!r}; "
                    "set it in one place"
                )
        return params | settings


def _tree_estimators() -> ModuleType:
    if find_spec("sklearn") is None:
        raise AttributeError("estimator_ and estimators_ need scikit-learn; see tree_text instead")
    return import_module("rboost._tree_estimators")


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostClassifier(_AdaBoost, Classifier, AdaBoostClassifierFields):
    """AdaBoost for two or more classes, with calibrated probabilities."""

    _booster = "AdaBoostClassifier"
    _task = "classifier"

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
        votes = self.predict_raw(X)
        data = self._known_dataset(Rows(blank_table(votes), y), "", self.classes_)
        if votes.ndim == 1:
            votes = np.column_stack([np.zeros_like(votes), votes])
        own_class = (np.arange(len(votes)), data.targets.astype(np.intp))
        own_votes = votes[own_class]
        votes[own_class] = -np.inf
        # A model without trees gives every row a margin of zero.
        model = self._model
        source = model.combiner if isinstance(model, CustomModel) else model._core
        largest = source.largest_margin() or np.inf
        margins: Array = (own_votes - votes.max(axis=1)) / largest
        return margins.clip(-1, 1)


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class AdaBoostRegressor(_AdaBoost, Regressor, AdaBoostRegressorFields):
    """AdaBoost.R2: trees on weighted draws of the rows, combined by a weighted median.

    It often gets worse after some rounds; `early_stopping=True` keeps the best one.
    """

    _booster = "AdaBoostRegressor"
    _task = "regressor"
