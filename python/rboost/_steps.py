"""The effect of each column in a model without interactions."""

from typing import Any, NamedTuple

import numpy as np

from rboost._columns import Column
from rboost._features import Columns
from rboost._model import Model
from rboost._typing import Array


class StepFunction(NamedTuple):
    """What one column adds to the score. With several outputs, each value is a row of them."""

    #: Ascending; times are in seconds. A number at a threshold has the lower step's value.
    thresholds: Array | None
    #: The categories, if the column has those and not numbers.
    categories: list[Any] | None
    #: One more than there are thresholds, or one for each category.
    values: Array
    missing: float | Array
    #: For a category that training never saw.
    unseen: float | Array | None


def step_functions(model: Model) -> dict[str, StepFunction]:
    thresholds = _thresholds(model)
    categories, kinds = model.categories, model.feature_kinds
    # Here a column's SHAP value depends on that column alone, so one table can probe all steps.
    probes = {
        column: np.arange(len(categories[column]) + 1.0)
        if kinds[column] == "categories"
        else np.append(found, np.inf)
        for column, found in thresholds.items()
    }
    n_rows = max(map(len, probes.values()), default=0) + 1
    columns = []
    for column, (kind, known) in enumerate(zip(kinds, categories, strict=True)):
        values, probe = np.full(n_rows, np.nan), probes.get(column, np.empty(0))
        values[: len(probe)] = probe
        meaning = "number" if kind == "empty" else kind
        columns.append(Column(values, meaning, [*known, _stranger(known)] if known else []))
    effects = model.shap_values(Columns(None, columns))

    def step_function(column: int, title: str) -> StepFunction:
        values, missing = effects[: len(probes[column]), column].copy(), effects[-1, column].copy()
        if kinds[column] == "categories":
            return StepFunction(None, categories[column], values[:-1], missing, values[-1])
        return StepFunction(thresholds[column], None, values, missing, None)

    titles = enumerate(model._titles)
    return {title: step_function(column, title) for column, title in titles if column in probes}


def _thresholds(model: Model) -> dict[int, Array]:
    parts = model._core.parts()
    found: dict[int, list[float]] = {}
    for _, splits, _ in parts["trees"]:
        columns = {parts["inputs"][split[0]][0] for split in splits}
        if len(columns) > 1:
            raise ValueError(
                "step functions need trees that ask about one column each: "
                'fit with max_depth=1 or interaction_cst="no_interactions"'
            )
        for column in columns:
            found.setdefault(column, []).extend(split[1] for split in splits if split[1] < np.inf)
    return {column: np.unique(values) for column, values in found.items()}


def _stranger(known: list[Any]) -> Any:
    """A category of the same type that is not among these, which are sorted."""
    if isinstance(known[-1], str | bytes):
        return known[-1] * 2 or "?"
    return min({at + 0.5 for at in range(len(known) + 1)} - set(known))
