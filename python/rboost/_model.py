"""A fitted model for serving. It needs nothing but NumPy."""

import json
import operator
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from rboost import _core
from rboost._ensemble import Ensemble
from rboost._features import Columns, Table, as_table
from rboost._public import public
from rboost._targets import as_numbers, broadcast_scalar
from rboost._typing import Array, Features, Path, Vector
from rboost._warnings import warn

if TYPE_CHECKING:
    import onnx

#: Scores before the link, `decision_function`, predictions or probabilities, or class positions.
type Output = Literal["raw", "decision", "value", "class"]


class Unavailable(ValueError, AttributeError):
    """This kind of model lacks what was asked for. Tools that list attributes skip this error."""


@public
class Model:
    """An immutable fitted model that any number of threads can share.

    Get one from `Model.load`, `Model.from_bytes` or an estimator's `model_`. X may be an array, a
    sparse matrix, a data frame, a dict of one row, or a list of such dicts. Columns and keys that
    the model does not need are ignored. `offset` is added to the raw scores, and `n_jobs` limits
    the threads of a large batch.
    """

    #: What messages call the thing that a round adds.
    _learner_name = "tree"

    def __init__(self, core: _core.Model) -> None:
        self._core = core

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a saved model. No file can run code.

        A file that is damaged, or that needs a newer rboost, raises `ValueError`.
        """
        with open(path, "rb") as file:
            return cls.from_bytes(file.read())

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Self:
        """Read what `to_bytes` or `save` wrote."""
        return cls(_core.Model.from_bytes(memoryview(data).tobytes()))

    def to_bytes(self) -> bytes:
        """The model in the format of its files."""
        return self._core.to_bytes()

    def save(self, path: Path) -> None:
        """Write the model. Whatever goes wrong, an earlier file at `path` stays whole."""
        self._core.save(path)

    def to_onnx(self, *, dtype: Any = np.float64) -> "onnx.ModelProto":
        """The model at offset 0 as an ONNX graph on float64 or float32. It needs `onnx`."""
        from rboost.onnx import to_onnx

        return to_onnx(self, dtype=dtype)

    def truncated(self, n_rounds: int) -> Model:
        """A new model with only the first rounds."""
        if operator.index(n_rounds) < 1:
            raise ValueError(f"n_rounds must be at least 1, not {n_rounds}")
        return self._truncated(n_rounds)

    def __getstate__(self) -> dict[str, bytes]:
        return {"file": self.to_bytes()}

    def __setstate__(self, state: dict[str, bytes]) -> None:
        self._core = _core.Model.from_bytes(state["file"])

    def __repr__(self) -> str:
        return f"<rboost.Model: {self.n_rounds} rounds on {self.n_features} features>"

    def predict(self, X: Features, *, offset: Vector = None, n_jobs: int | None = None) -> Array:
        """A classifier's labels, or any other model's predictions."""
        if self._classes is None:
            return self._compute(X, "value", offset, n_jobs)
        return self._labels(self._compute(X, "class", offset, n_jobs))

    def predict_proba(
        self, X: Features, *, offset: Vector = None, n_jobs: int | None = None
    ) -> Array:
        """A classifier's probabilities, with a column for each of `classes` or each label."""
        if self._classes is None:
            raise ValueError("this model is not a classifier; use predict")
        return self._compute(X, "value", offset, n_jobs)

    def predict_raw(
        self, X: Features, *, offset: Vector = None, n_jobs: int | None = None
    ) -> Array:
        """The scores before the link."""
        return self._compute(X, "raw", offset, n_jobs)

    def decision_function(
        self, X: Features, *, offset: Vector = None, n_jobs: int | None = None
    ) -> Array:
        """A classifier's scores, on the scale of the estimator's `decision_function`."""
        if self._classes is None:
            raise ValueError("this model is not a classifier; use predict_raw")
        return self._compute(X, "decision", offset, n_jobs)

    def predict_survival(
        self, X: Features, times: Vector, *, offset: Vector = None, n_jobs: int | None = None
    ) -> Array:
        """For a survival model, the probability that each row outlives each of the times."""
        table = self._table(X)
        offset = None if offset is None else _as_offset(offset, table)
        times = np.atleast_1d(times)
        times = as_numbers(times, "times", len(times))
        return self._core.predict_survival(table, times, offset, n_jobs)

    def shap_values(self, X: Features, *, n_jobs: int | None = None) -> Array:
        """Each column's contribution to each row's score.

        The shape is (rows, features), or (rows, features, outputs).
        With `expected_value` they add up to a classifier's `decision_function`, and to any other
        model's `predict_raw`. Columns are in the order of training.
        """
        return self._shap(X, n_jobs, interactions=False)

    def shap_interaction_values(self, X: Features, *, n_jobs: int | None = None) -> Array:
        """`shap_values`, each spread over a second axis of features."""
        return self._shap(X, n_jobs, interactions=True)

    @property
    def expected_value(self) -> float | Array:
        """The score from which SHAP values start: one number, or one for each output."""
        values = self._explainer.expected_values()
        return values[0] if len(values) == 1 else np.array(values)

    @property
    def classes(self) -> Array | None:
        """A classifier's labels, in the order of its probabilities."""
        return None if self._classes is None else self._classes.copy()

    @cached_property
    def _classes(self) -> Array | None:
        if not (labels := self._description["classes"]):
            return None
        try:
            dtype = np.dtype(self._annotations["class_dtype"])
            # Text gets the width that it needs, so that no file can ask for more.
            return np.array(labels, dtype if dtype.kind in "biufMmO" else None)
        except KeyError, TypeError, ValueError, OverflowError, SyntaxError:
            return np.array(labels)

    @property
    def n_features(self) -> int:
        """The number of columns in training."""
        return int(self._description["n_features"])

    @property
    def feature_names(self) -> list[str] | None:
        """The names of the columns in training, if they had any."""
        names = self._description["feature_names"]
        return None if names is None else list(names)

    @property
    def feature_kinds(self) -> list[str]:
        """What each column held: "number", "instant", "duration", "categories" or "empty"."""
        return list(self._description["kinds"])

    @property
    def categories(self) -> list[list[Any]]:
        """Each column's categories in training; none for a column of another kind.

        Of a column whose words it reads, the model keeps only the whole texts that it needs.
        """
        return self._core.categories()

    @property
    def derived_features(self) -> list[str]:
        """The features that the model computes from the columns, such as `price / area`."""
        names = self._display_names
        return [feature.name(names) for feature in Ensemble(self._core).derived]

    @property
    def n_rounds(self) -> int:
        """The number of boosting rounds."""
        return len(self._description["round_weights"])

    @cached_property
    def _description(self) -> dict[str, Any]:
        return self._core.describe()

    @cached_property
    def _annotations(self) -> dict[str, Any]:
        """What Python keeps in the model. Another front end may have put anything there."""
        try:
            return dict(json.loads(self._description["annotations"]))
        except ValueError, TypeError, RecursionError:
            return {}

    @cached_property
    def _needs_names(self) -> bool:
        return bool(self._annotations.get("needs_names"))

    @cached_property
    def _explainer(self) -> _core.Explainer:
        return _core.Explainer(self._core)

    @cached_property
    def _predicts_quantiles(self) -> bool:
        """Whether the outputs are several quantiles of one target."""
        return Ensemble(self._core).link.name == "sorted"

    @cached_property
    def _n_labels(self) -> int:
        """The number of labels of a multilabel classifier, and otherwise 0."""
        return Ensemble(self._core).n_outputs if self._description["is_multilabel"] else 0

    @cached_property
    def _strict(self) -> Model:
        """The same model, but one that refuses extra columns as scikit-learn's estimators do."""
        return _StrictModel(self._core)

    @property
    def _display_names(self) -> list[str]:
        """The columns' names, or scikit-learn's stand-ins for them."""
        return self.feature_names or [f"x{column}" for column in range(self.n_features)]

    def _shap(self, X: Features, n_jobs: int | None, *, interactions: bool) -> Array:
        table = self._table(X)
        flat = self._explainer.values(table, interactions, n_jobs)
        n_rows, _ = _core.shape_of(table)
        feature_axes = [self.n_features] * (2 if interactions else 1)
        values = flat.reshape(n_rows, *feature_axes, np.size(self.expected_value))
        return values[..., 0] if values.shape[-1] == 1 else values

    def _truncated(self, n_rounds: int) -> Model:
        return Model(self._core.truncated(n_rounds))

    def _annotated(self, **entries: Any) -> Model:
        """The same model with more annotations."""
        if not entries:
            return self
        annotations = json.dumps(self._annotations | entries, sort_keys=True)
        return Model(self._core.annotated(annotations))

    def _labels(self, positions: Array) -> Array:
        assert self._classes is not None
        return self._classes.take(positions.astype(np.intp))

    def _table(self, X: Features) -> Table:
        """X as Rust takes it for this model."""
        if isinstance(X, list | tuple) and not X:
            return np.empty((0, self.n_features))
        table = as_table(X, self._needed_columns)
        if type(table) is Columns and table.names and self._description["feature_names"] is None:
            _check_goes_by_position(X, table.names)
        if self._needs_names and not isinstance(table, Columns):
            raise ValueError(
                "this model was converted from one that takes an array's numbers for the codes of "
                "categories, but they could be the categories too; pass a data frame or dicts"
            )
        return table

    def _needed_columns(self, labels: Sequence[Any]) -> Sequence[int] | None:
        """The positions of the columns to read among these, or None for all."""
        if len(labels) == self.n_features:
            return None
        return self._core.needed_columns([str(label) for label in labels])

    def _compute(self, X: Features, output: Output, offset: Vector, n_jobs: int | None) -> Array:
        table = self._table(X)
        offset = None if offset is None else _as_offset(offset, table)
        return self._core.compute(table, output, offset, n_jobs)

    def _stages(
        self, X: Features, output: Output, offset: Vector, n_jobs: int | None
    ) -> Iterator[Array]:
        """The output after each round."""
        table = self._table(X)
        stages = _core.Stages(self._core)
        offset = None if offset is None else _as_offset(offset, table)
        if not self.n_rounds:
            # A model without trees has one stage, its prior, so that the last stage always exists.
            yield self._core.compute(table, output, offset, n_jobs)
        while (stage := stages.next(table, output, offset, n_jobs)) is not None:
            yield stage


class _StrictModel(Model):
    """A model that reads every column, so that Rust names any that it does not need."""

    def _needed_columns(self, labels: Sequence[Any]) -> None:
        return None


def _check_goes_by_position(X: Features, names: list[str]) -> None:
    """A model without column names goes by position, which a caller with names may not expect."""
    if isinstance(X[0] if isinstance(X, list | tuple) else X, Mapping):
        raise ValueError("this model was fitted without column names, so it takes no dicts")
    if names != [str(position) for position in range(len(names))]:
        message = "X has feature names, but the model has none and goes by position"
        warn(message)


def _as_offset(offset: Vector, table: Table) -> Array:
    n_rows, _ = _core.shape_of(table)
    return as_numbers(broadcast_scalar(offset, n_rows), "offset", n_rows, order="C")
