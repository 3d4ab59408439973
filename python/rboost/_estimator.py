"""What all estimators share: common parameters, the call into Rust, fitted attributes and files."""

import json
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields
from importlib import import_module
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from rboost import _core, _stored
from rboost._explain import Explainable
from rboost._features import as_table
from rboost._model import Model
from rboost._params import defaults, for_rust
from rboost._progress import Callback, Reporter, reporting
from rboost._sklearn import BaseEstimator, NotFittedError
from rboost._targets import Dataset, as_numbers, as_weights, factorize, for_each_row
from rboost._typing import Array, Features, Path, Vector

if TYPE_CHECKING:
    import onnx

_DEFAULT = defaults("AdaBoostClassifier")


class Rows(NamedTuple):
    """Training or validation rows as the caller gave them."""

    X: Features
    y: Vector
    sample_weight: Vector = None
    offset: Vector = None
    qid: Vector = None


class Request(NamedTuple):
    """A fit whose settings have been checked."""

    params: dict[str, Any]
    train: Rows
    validation: Rows | None
    earlier: Model | None
    reporter: Reporter
    #: For one of several workers: its link to the others, and the labels of all with their weights.
    cluster: Any = None
    labels: tuple[Array, Array] | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Estimator(Explainable, BaseEstimator):
    """The base of rboost's estimators. `docs/parameters.md` describes every parameter."""

    #: The booster's name in Rust. A user's subclass inherits it.
    _booster: ClassVar[str]
    _multi_output: ClassVar[bool] = False

    max_leaf_nodes: int | Literal["auto"] | None = _DEFAULT["max_leaf_nodes"]
    min_samples_leaf: int | float | Literal["auto"] = _DEFAULT["min_samples_leaf"]
    max_bins: int | None = _DEFAULT["max_bins"]
    categorical_features: Any = _DEFAULT["categorical_features"]
    early_stopping: bool | Literal["auto"] = _DEFAULT["early_stopping"]
    scoring: str = _DEFAULT["scoring"]
    validation_fraction: float | Literal["auto"] = _DEFAULT["validation_fraction"]
    n_iter_no_change: int = _DEFAULT["n_iter_no_change"]
    max_time: float | None = _DEFAULT["max_time"]
    warm_start: bool = False
    random_state: Any = _DEFAULT["random_state"]
    n_jobs: int | None = _DEFAULT["n_jobs"]
    verbose: int = 0

    def _fit(self, train: Rows, validation: Rows, callbacks: Iterable[Callback] | None) -> Self:
        params = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, value in params.items():
            if isinstance(value, _stored.Unsaved):
                value.refuse(name)
        warm_start, verbose = params.pop("warm_start"), params.pop("verbose")
        if not isinstance(warm_start, bool | np.bool_):
            raise TypeError(f"warm_start must be True or False, not {warm_start!r}")
        if not isinstance(verbose, numbers.Integral) or int(verbose) < 0:
            raise ValueError(f"verbose must be an integer >= 0, not {verbose!r}")
        if warm_start and params["n_estimators"] == "auto":
            raise ValueError("warm_start needs an integer n_estimators")
        if (validation.X is None or validation.y is None) and any(
            v is not None for v in validation
        ):
            raise ValueError("validation rows need both X_val and y_val")

        earlier = self.model_ if warm_start and self.__sklearn_is_fitted__() else None
        with reporting(callbacks, int(verbose)) as reporter:
            request = Request(
                params, train, None if validation.X is None else validation, earlier, reporter
            )
            self._adopt(self._train(request), train.X)
            reporter.finish(self.history_)
        if self.n_estimators_ == 0 and self.stop_reason_ == "no_weak_learner":
            message = "no tree does better than chance on these rows; the model predicts the prior"
            warnings.warn(message, UserWarning, stacklevel=3)
        return self

    def _train(self, request: Request) -> Model:
        data, held, annotations = self._datasets(request)
        params, loss = self._settings(dict(request.params))
        extras = SimpleNamespace(
            validation=held,
            earlier=request.earlier and request.earlier._core,
            loss=loss,
            callback=request.reporter.callback,
            callback_pause=request.reporter.pause,
            cluster=request.cluster,
        )
        settings = for_rust(params | {"booster": self._booster}, data.table)
        try:
            return Model(_core.fit(settings, data, extras))._annotated(**annotations)
        except _core.WorkerLost as error:
            cause, finished = error.args
            model = finished and Model.from_bytes(finished)._annotated(**annotations)
            raise _core.WorkerLost(cause, model) from None

    def _adopt(self, model: Model, X: Features) -> None:
        # The thread count is left out, so that one seed gives the same bytes on any machine.
        notes: dict[str, Any] = {
            "params": self._stored_params() | {"n_jobs": None, "verbose": 0, "warm_start": False}
        }
        if any(not isinstance(label, str) for label in _column_labels(X)):
            notes["has_names"] = False
        self.model_: Model = model._annotated(**notes)

    def _settings(self, params: dict[str, Any]) -> tuple[dict[str, Any], Callable[..., Any] | None]:
        """The parameters that Rust knows, and the user's loss function if there is one."""
        return params, None

    def _datasets(self, request: Request) -> tuple[Dataset, Dataset | None, dict[str, Any]]:
        """The rows for Rust, and anything that Python wants kept in the model."""
        held = request.validation and self._dataset(request.validation, "_val")
        return self._dataset(request.train), held, {}

    def _dataset(
        self, rows: Rows, suffix: str = "", encode: Callable[..., Array] | None = None
    ) -> Dataset:
        table = as_table(rows.X)
        n_rows, offset, queries = _core.shape_of(table)[0], None, None
        weights = as_weights(rows.sample_weight, f"sample_weight{suffix}", n_rows)
        if rows.offset is not None:
            offset = as_numbers(
                for_each_row(rows.offset, n_rows), f"offset{suffix}", n_rows, columns="F"
            )
        if rows.qid is not None:
            queries = factorize(rows.qid, f"qid{suffix}", n_rows)[1].astype(np.int64)
        if encode:
            targets = encode(rows.y, f"y{suffix}", n_rows, weights).astype(np.float64)
        else:
            targets = as_numbers(rows.y, f"y{suffix}", n_rows, "F" if self._multi_output else None)
        return Dataset(table, targets, (), weights, offset, queries)

    def _fitted_dataset(self, rows: Rows) -> Dataset:
        """Rows as the fitted model would have been trained on them."""
        return self._dataset(rows)

    def _staged_predict(self, X: Features, offset: Vector) -> Iterator[Array]:
        return self._model._stages(X, "value", offset, self.n_jobs)

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.required = True
        tags.target_tags.multi_output = self._multi_output
        return tags

    @property
    def _model(self) -> Model:
        try:
            return self.model_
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

    @property
    def n_estimators_(self) -> int:
        """The number of rounds that were kept."""
        return self._model.n_rounds

    @property
    def stop_reason_(self) -> str:
        """Why boosting ended.

        One of "n_estimators", "early_stopping", "perfect_fit", "no_weak_learner", "max_time",
        "callback" and "worker_lost".
        """
        return str(self._model._about["stop_reason"])

    @property
    def history_(self) -> dict[str, Array]:
        """Losses and other figures, each with an entry for every round that was kept."""
        return {name: np.array(values) for name, values in self._model._about["history"].items()}

    @property
    def feature_importances_(self) -> Array:
        """Each column's share of the splits' gain."""
        return self._model._core.feature_importances()

    def apply(self, X: Features) -> Array:
        """Each row's leaf in each tree: (rows, rounds), or (rows, rounds, trees in a round)."""
        table = self._model._table(X)
        leaves, n_rounds = self._model._core.leaves(table, self.n_jobs), self.n_estimators_
        return leaves if leaves.shape[1] == n_rounds else leaves.reshape(len(leaves), n_rounds, -1)

    def save(self, path: Path) -> None:
        """Write the fitted estimator for `rboost.load` or `rboost.Model.load`.

        Whatever goes wrong, an earlier file at `path` stays whole.
        """
        self._model._annotated(params=self._stored_params()).save(path)

    def to_onnx(self) -> "onnx.ModelProto":
        """The model at offset 0 as an ONNX graph. It needs the `onnx` package."""
        return self._model.to_onnx()

    def _stored_params(self) -> dict[str, Any]:
        return {field.name: _stored.encode(getattr(self, field.name)) for field in fields(self)}


def _column_labels(X: Features) -> Iterable[Any]:
    return getattr(X, "columns", ()) if hasattr(X, "iloc") else ()


def load(path: Path) -> Any:
    """Read an estimator that `save` wrote. A damaged file raises `ValueError`."""
    model = Model.load(path)
    try:
        used = json.loads(_core.defaults(model._about["params"]))
        kind = getattr(import_module("rboost"), used["booster"])
        # A model that was trained in Rust has only the settings that were used.
        saved = model._annotations.get("params", {})
        params = used | {name: _stored.decode(value) for name, value in saved.items()}
        estimator = kind(**{f.name: params[f.name] for f in fields(kind) if f.name in params})
    except (TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"the model's parameters are damaged: {error}") from error
    estimator.model_ = model
    return estimator
