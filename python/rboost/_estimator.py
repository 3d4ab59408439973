"""What all estimators share: common parameters, the call into Rust, fitted attributes and files."""

import copy
import numbers
from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from rboost import _core, _scoring, _stored
from rboost._custom_loss import FlatLoss
from rboost._explain import Explainable
from rboost._features import as_table
from rboost._fields import SharedFields
from rboost._groups import group_numbers
from rboost._help import explain_values, name_advice
from rboost._model import Model
from rboost._params import params_json
from rboost._progress import Callback, Reporter, reporting
from rboost._scoring import ScorerCalls, ScoringRows
from rboost._sklearn import BaseEstimator, NotFittedError
from rboost._splits import chooses_rows, row_splits
from rboost._targets import Dataset, as_numbers, as_weights, broadcast_scalar, factorize
from rboost._typing import Array, Features, Path, Vector
from rboost._warnings import warn

if TYPE_CHECKING:
    import onnx

#: From labels, their name in messages, the number of rows and the weights to class positions.
type LabelEncoder = Callable[[Vector, str, int, Array | None], Array]


class Rows(NamedTuple):
    """Training or validation rows as the caller gave them."""

    X: Features
    y: Vector
    sample_weight: Vector = None
    offset: Vector = None
    qid: Vector = None
    groups: Vector = None


class Request(NamedTuple):
    """Everything that one fit needs, in a form that can be sent to a worker."""

    params: dict[str, Any]
    train: Rows
    validation: Rows | None
    #: The model that a warm start goes on from.
    earlier: Model | None
    reporter: Reporter
    #: On a cluster, this worker's link to the others.
    cluster: Any = None
    #: On a cluster, the class labels of all workers, and their weights.
    labels: tuple[Array, Array] | None = None


class Estimator(Explainable, SharedFields, BaseEstimator):
    """The base of rboost's estimators. `_fields.py` declares their parameters."""

    #: The booster's name in Rust. A user's subclass inherits it.
    _booster: ClassVar[str]
    _multi_output: ClassVar[bool] = False
    #: With scikit-learn's metadata routing, `fit` asks for `groups` unless it is told not to, as
    #: splitters do. Otherwise, groups that are meant for a splitter would be an error here.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        unknown = params.keys() - self.get_params(deep=False).keys()
        if unknown and (advice := name_advice(type(self), sorted(unknown))):
            raise ValueError(advice)
        return super().set_params(**params)

    def _fit(self, train: Rows, validation: Rows, callbacks: Iterable[Callback] | None) -> Self:
        try:
            return self._check_and_fit(train, validation, callbacks)
        except ValueError as error:
            explain_values(error, self._params())
            raise

    def _check_and_fit(
        self, train: Rows, validation: Rows, callbacks: Iterable[Callback] | None
    ) -> Self:
        self._check_python_params()
        has_validation = any(value is not None for value in validation)
        if has_validation and (validation.X is None or validation.y is None):
            raise ValueError("validation rows need both X_val and y_val")

        params = self._params()
        del params["warm_start"], params["verbose"]
        earlier = self._model if self.warm_start and self.__sklearn_is_fitted__() else None
        with reporting(callbacks, int(self.verbose)) as reporter:
            request = Request(
                params, train, validation if has_validation else None, earlier, reporter
            )
            self._set_model(self._train(request), train.X)
            reporter.finish(self.history_)
        if self.n_estimators_ == 0 and self.stop_reason_ == "no_weak_learner":
            message = (
                f"no {self._model._learner_name} does better than chance on these rows; "
                "the model predicts the prior"
            )
            warn(message)
        return self

    def _params(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _check_python_params(self) -> None:
        """Check what Rust never sees. Rust checks the rest."""
        for name, value in self._params().items():
            if isinstance(value, _stored.Unsaved):
                _stored.refuse_unsaved(name, value)
        if not isinstance(self.warm_start, bool | np.bool_):
            raise TypeError(f"warm_start must be True or False, not {self.warm_start!r}")
        if not isinstance(self.verbose, numbers.Integral) or int(self.verbose) < 0:
            raise ValueError(f"verbose must be an integer >= 0, not {self.verbose!r}")
        if self.warm_start and self._params()["n_estimators"] == "auto":
            raise ValueError("warm_start needs an integer n_estimators")

    def _train(self, request: Request) -> Model:
        """Fit in Rust. `rboost.dask` overrides this to run it on each worker."""
        train, validation, annotations = self._datasets(self._for_reading(request))
        params, loss = self._rust_params(dict(request.params))
        params["scoring"], scorers = _scoring.split_scoring(
            params["scoring"], lambda name: self._is_rust_metric(name, train)
        )
        metric = None
        if scorers:
            metric = ScorerCalls(
                scorers,
                self.__sklearn_tags__(),
                classes_as_given(train, annotations),
                ScoringRows(request.train.X, train),
                request.validation and validation and ScoringRows(request.validation.X, validation),
            )
        splits = []
        if chooses_rows(params["cv"]):
            rows = request.train
            n_rows, _ = _core.shape_of(train.table)
            splits = row_splits(params.pop("cv"), rows.X, rows.y, rows.groups, n_rows)
        options = SimpleNamespace(
            validation=validation,
            splits=splits,
            earlier=None,
            loss=loss,
            metric=metric,
            callback=request.reporter.callback,
            callback_pause=request.reporter.pause,
            trial_callback=request.reporter.trial_callback,
            cluster=request.cluster,
        )
        try:
            return self._boost(request, params, train, options, annotations)
        except _core.WorkerLost as error:
            cause, finished = error.args
            model = Model.from_bytes(finished)._annotated(**annotations) if finished else None
            raise _core.WorkerLost(cause, model) from None

    def _is_rust_metric(self, name: str, train: Dataset) -> bool:
        """Whether Rust gives what scikit-learn's metric of this name would, for these rows."""
        return _core.has_metric(name)

    def _for_reading(self, request: Request) -> Request:
        """The request with the tables that Rust is to read."""
        return request

    def _boost(
        self,
        request: Request,
        params: dict[str, Any],
        train: Dataset,
        options: SimpleNamespace,
        annotations: dict[str, Any],
    ) -> Model:
        """Make the call into Rust, and keep the annotations in its model."""
        options.earlier = request.earlier._core if request.earlier else None
        core = _core.fit(params_json(self._booster, params, train.table), train, options)
        return Model(core)._annotated(**annotations)

    def _set_model(self, model: Model, X: Features) -> None:
        """Become fitted, with a model that holds the parameters as the user gave them."""
        # These change no result. Resetting them gives one seed the same bytes on any machine.
        neutral = {"n_jobs": None, "verbose": 0, "warm_start": False}
        annotations: dict[str, Any] = {"params": self._encoded_params() | neutral}
        # For scikit-learn, a frame has feature names only if all its labels are strings.
        if any(not isinstance(label, str) for label in _column_labels(X)):
            annotations["has_names"] = False
        self.model_: Model = model._annotated(**annotations)

    def _rust_params(self, params: dict[str, Any]) -> tuple[dict[str, Any], FlatLoss | None]:
        """The parameters that Rust knows, and the user's loss function if there is one."""
        return params, None

    def _datasets(self, request: Request) -> tuple[Dataset, Dataset | None, dict[str, Any]]:
        """The training and validation rows for Rust, and annotations to keep in the model."""
        validation = self._dataset(request.validation, "_val") if request.validation else None
        return self._dataset(request.train), validation, {}

    def _dataset(self, rows: Rows, suffix: str = "", encode: LabelEncoder | None = None) -> Dataset:
        """Rows for Rust. In error messages, `suffix` follows the name of each argument."""
        table = as_table(rows.X)
        n_rows, _ = _core.shape_of(table)
        weights = as_weights(rows.sample_weight, f"sample_weight{suffix}", n_rows)
        offset = None
        if rows.offset is not None:
            offset = broadcast_scalar(rows.offset, n_rows)
            offset = as_numbers(offset, f"offset{suffix}", n_rows, order="F")
        queries = None
        if rows.qid is not None:
            _, codes = factorize(rows.qid, f"qid{suffix}", n_rows)
            queries = codes.astype(np.int64)
        if encode:
            targets = encode(rows.y, f"y{suffix}", n_rows, weights).astype(np.float64)
        else:
            targets = as_numbers(rows.y, f"y{suffix}", n_rows, "F" if self._multi_output else None)
        groups = group_numbers(rows.groups, n_rows)
        return Dataset(
            table, targets, weights=weights, offset=offset, queries=queries, groups=groups
        )

    def _fitted_dataset(self, rows: Rows) -> Dataset:
        """Rows as the fitted model would have been trained on them."""
        return self._dataset(rows)

    def _staged_predict(self, X: Features, offset: Vector) -> Iterator[Array]:
        return self._model._stages(X, "value", offset, self.n_jobs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle, which a release with other parameters may have written."""
        upgraded = _stored.upgrade(state)
        # The table of changes also adds parameters that only other estimators have.
        kept = state.keys() | {field.name for field in fields(self)}
        vars(self).update({name: value for name, value in upgraded.items() if name in kept})

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = self._multi_output
        return tags

    @property
    def _model(self) -> Model:
        try:
            return self.model_._strict
        except AttributeError:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet") from None

    @property
    def n_features_in_(self) -> int:
        """The number of columns in training."""
        return self._model.n_features

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns in training, if all were strings."""
        names = self._model.feature_names
        if names is None or not self._model._annotations.get("has_names", True):
            raise AttributeError("the training columns had no names")
        return np.array(names, dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        # shap's KernelExplainer hides the names of its copy of an estimator in this way.
        if names is not None:
            raise AttributeError("feature_names_in_ can only be set to None; fit again to rename")
        self.model_ = self._model._annotated(has_names=False)

    @property
    def n_estimators_(self) -> int:
        """The number of rounds that were kept."""
        return self._model.n_rounds

    @property
    def stop_reason_(self) -> str:
        """Why boosting ended.

        One of "n_estimators", "early_stopping", "perfect_fit", "no_weak_learner", "max_time",
        "callback" and "worker_lost", or "unknown" for a later release's reason.
        """
        return str(self._model._description["stop_reason"])

    @property
    def history_(self) -> dict[str, Array]:
        """Losses and other metrics, each with an entry for every round that was kept."""
        return {
            name: np.array(values) for name, values in self._model._description["history"].items()
        }

    @property
    def full_history_(self) -> dict[str, Array]:
        """`history_` with the rounds after the best one, and with the spread over any folds.

        A standard deviation's key ends in "_std". A curve that ends early is filled with NaN.
        """
        curves = self._model._description["full_history"] or self._model._description["history"]
        length = max(map(len, curves.values()), default=0)
        return {
            name: np.pad(values, (0, length - len(values)), constant_values=np.nan)
            for name, values in curves.items()
        }

    @property
    def best_score_(self) -> float:
        """The first metric of `scoring` on the validation rows, after the rounds that were kept.

        Higher is better, except for the default, "loss".
        """
        history = self._model._description["history"]
        if not (scores := history.get("validation_score") or history.get("validation_loss")):
            raise AttributeError("best_score_ needs a fit with validation rows or held-out rows")
        return float(scores[-1])

    def truncated(self, n_rounds: int) -> Self:
        """A new estimator with the same parameters, whose model has only the first rounds."""
        estimator = copy.copy(self)
        estimator.model_ = self._model.truncated(n_rounds)
        return estimator

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the splits' gain."""
        return self._model._core.feature_importances()

    def apply(self, X: Features) -> Array:
        """Each row's leaf in each tree: (rows, rounds), or (rows, rounds, trees in a round)."""
        leaves = self._model._core.leaves(self._model._table(X), self.n_jobs)
        n_rows, n_trees = leaves.shape
        n_rounds = self.n_estimators_
        return (
            leaves if n_trees == n_rounds else leaves.reshape(n_rows, n_rounds, n_trees // n_rounds)
        )

    def save(self, path: Path) -> None:
        """Write the fitted estimator for `rboost.load` or `rboost.Model.load`.

        Whatever goes wrong, an earlier file at `path` stays whole.
        """
        self._model._annotated(params=self._encoded_params()).save(path)

    def to_onnx(self, *, dtype: Any = np.float64) -> "onnx.ModelProto":
        """The model at offset 0 as an ONNX graph on float64 or float32. It needs `onnx`."""
        return self._model.to_onnx(dtype=dtype)

    def onnx_converter(self) -> Callable[..., None]:
        """skl2onnx calls this to convert the estimator, alone or at the end of a pipeline."""
        return import_module("rboost._skl2onnx").convert  # type: ignore[no-any-return]

    def onnx_shape_calculator(self) -> Callable[..., None]:
        """skl2onnx calls this to learn the types and shapes of the estimator's outputs."""
        return import_module("rboost._skl2onnx").declare_outputs  # type: ignore[no-any-return]

    def _encoded_params(self) -> dict[str, Any]:
        params = self._params()
        if chooses_rows(self.cv):
            # Listed splits are left out too, since they can be far larger than the model.
            is_splitter = hasattr(self.cv, "split")
            kind = type(self.cv).__name__ if is_splitter else "a list of splits"
            params["cv"] = _stored.Unsaved(kind)
        return {name: _stored.encode(value) for name, value in params.items()}


def classes_as_given(train: Dataset, annotations: dict[str, Any]) -> Array | None:
    """A classifier's labels, in the dtype that the caller's had."""
    return np.array(train.classes, annotations["class_dtype"]) if train.classes else None


def _column_labels(X: Features) -> Iterable[Any]:
    return getattr(X, "columns", ()) if hasattr(X, "iloc") else ()
