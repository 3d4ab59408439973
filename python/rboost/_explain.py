"""The estimators' methods for SHAP values, importances, step functions and printed trees."""

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from rboost import _trees
from rboost._ensemble import Ensemble, by_code
from rboost._features import Table
from rboost._model import Model, Unavailable
from rboost._steps import StepFunction, step_functions
from rboost._typing import Array, Features

if TYPE_CHECKING:
    import shap


class Explainable:
    n_jobs: int | None

    @property
    def _model(self) -> Model:
        raise NotImplementedError

    def shap_values(self, X: Features) -> Array:
        """Each column's contribution to each row's score.

        The shape is (rows, features), or (rows, features, outputs).
        These are exact path-dependent TreeSHAP values. With `expected_value_` they add up to a
        classifier's `decision_function`, and to any other estimator's `predict_raw`.
        """
        return self._model.shap_values(X, n_jobs=self.n_jobs)

    def shap_interaction_values(self, X: Features) -> Array:
        """`shap_values`, each spread over a second axis of features."""
        return self._model.shap_interaction_values(X, n_jobs=self.n_jobs)

    @property
    def expected_value_(self) -> float | Array:
        """The score from which SHAP values start: one number, or one for each output."""
        model = self._model
        try:
            return model.expected_value
        except ValueError as error:
            raise Unavailable(str(error)) from None

    def explain(self, X: Features) -> "shap.Explanation":
        """`shap_values` with X and its names, for the plots of the `shap` package."""
        import shap

        model = self._model
        values = self.shap_values(X)
        table = model._table(X)
        columns = model._core.read(table)
        expected = self.expected_value_
        classes = model.classes if values.ndim == 3 and not model._n_labels else None
        return shap.Explanation(
            values,
            base_values=np.broadcast_to(expected, (len(values), *np.shape(expected))).copy(),
            data=columns.T,
            display_data=_display_rows(model, table, columns),
            feature_names=model._display_names,
            output_names=None if classes is None else [str(label) for label in classes],
        )

    def importances(self, kind: Literal["gain", "splits"] = "gain") -> dict[str, float]:
        """Each column's share of the gain, or its number of splits, by name and largest first."""
        if kind not in ("gain", "splits"):
            raise ValueError(f'kind must be "gain" or "splits", not {kind!r}')
        core = self._model._core
        values = core.feature_importances().tolist() if kind == "gain" else core.split_counts()
        by_name = zip(self._model._display_names, values, strict=True)
        return dict(sorted(by_name, key=lambda item: -item[1]))

    def step_functions(self) -> dict[str, StepFunction]:
        """Each used column's exact effect, for a model whose trees split on one column each.

        With `expected_value_` the effects add up to the score, as SHAP values do.
        """
        return step_functions(self._model)

    @property
    def base_score_(self) -> float | Array:
        """The raw score to which leaves add their values: one number, or one for each output."""
        base = Ensemble(self._model._core).base
        return base[0] if len(base) == 1 else np.array(base)

    def tree_table(self) -> dict[str, list[Any]]:
        """Every node of every tree, as columns for `pandas.DataFrame` or `polars.DataFrame`."""
        return _trees.tree_table(self._model)

    def tree_text(self, tree: int | None = None) -> str:
        """One tree, or all of them, as indented questions and values."""
        return _trees.tree_text(self._model, tree)


def _display_rows(model: Model, table: Table, columns: Array) -> Array | None:
    """Columns that the model has read, as rows of the caller's values; None if all are numbers."""
    kinds = model.feature_kinds
    if set(kinds) <= {"number", "empty"}:
        return None
    categories = model.categories
    rows = np.empty(columns.T.shape, object)
    free_text = {of.columns[0] for of in Ensemble(model._core).derived if of.kind == "word"}
    for column, values in enumerate(columns):
        if column in free_text:
            # The model has not kept the texts whose words it reads.
            rows[:, column] = [text or "(missing)" for text in model._core.texts(table, column)]
        elif kinds[column] == "categories":
            labels = by_code("(missing)", "(unseen)", [str(label) for label in categories[column]])
            rows[:, column] = np.array(labels, object)[values.astype(np.intp)]
        elif kinds[column] in ("instant", "duration"):
            times = _trees.display_values(values, kinds[column])
            rows[:, column] = np.fromiter(map(_Seconds, values, times, strict=True), object)
        else:
            rows[:, column] = values
    return rows


class _Seconds(float):
    """A date or a duration as a number, which prints as the time that it stands for.

    shap's bar and force plots take only numbers and text, and text would give its scatter plot a
    tick for every distinct time.
    """

    time: Any

    def __new__(cls, seconds: float, time: Any = None) -> Self:
        number = super().__new__(cls, seconds)
        number.time = time
        return number

    def __repr__(self) -> str:
        return str(self.time)
