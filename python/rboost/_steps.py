"""The effect of each column in a model without interactions."""

from typing import Any, NamedTuple

import numpy as np

from rboost._columns import Column
from rboost._ensemble import Ensemble
from rboost._features import Columns
from rboost._model import Model
from rboost._public import public
from rboost._typing import Array


@public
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
    """The step function of each column that the trees split on.

    Without interactions, a column's SHAP value depends on that column alone. So the SHAP values of
    one table, with a row for each step, give the steps of all columns at once.
    """
    thresholds = _thresholds(Ensemble(model._core))
    categories = model.categories
    kinds = model.feature_kinds
    probes = {}
    for column, found in thresholds.items():
        if kinds[column] == "categories":
            # Each category's position, and one more for an unseen category.
            probes[column] = np.arange(len(categories[column]) + 1.0)
        else:
            probes[column] = np.append(found, np.inf)
    effects = model.shap_values(_probe_table(probes, kinds, categories))

    functions = {}
    for column, name in enumerate(model._display_names):
        if column not in probes:
            continue
        values = effects[: len(probes[column]), column].copy()
        missing = effects[-1, column].copy()
        if kinds[column] == "categories":
            function = StepFunction(None, categories[column], values[:-1], missing, values[-1])
        else:
            function = StepFunction(thresholds[column], None, values, missing, None)
        functions[name] = function
    return functions


def _thresholds(ensemble: Ensemble) -> dict[int, Array]:
    """The sorted thresholds of each column that has splits."""
    if ensemble.derived:
        raise ValueError("step functions need a model that is fitted with derived_features=False")
    found: dict[int, list[float]] = {}
    for tree in ensemble.trees():
        columns = {ensemble.inputs[split.input].column for split in tree.splits}
        if len(columns) > 1:
            raise ValueError(
                "step functions need trees that ask about one column each: "
                'fit with max_depth=1 or interaction_cst="no_interactions"'
            )
        # An infinite threshold only separates the missing values, and so makes no step.
        thresholds = [split.threshold for split in tree.splits if split.threshold < np.inf]
        for column in columns:
            found.setdefault(column, []).extend(thresholds)
    return {column: np.unique(values) for column, values in found.items()}


def _probe_table(
    probes: dict[int, Array], kinds: list[str], categories: list[list[Any]]
) -> Columns:
    """Columns that start with their probes. The rest, and always the last row, is missing."""
    n_rows = max(map(len, probes.values()), default=0) + 1
    columns = []
    for column, (kind, known) in enumerate(zip(kinds, categories, strict=True)):
        values = np.full(n_rows, np.nan)
        if column in probes:
            values[: len(probes[column])] = probes[column]
        meaning = "number" if kind == "empty" else kind
        labels = [*known, _unseen_category(known)] if known else []
        columns.append(Column(values, meaning, labels))
    return Columns(None, columns)


def _unseen_category(known: list[Any]) -> Any:
    """A category of the same type that is not among these, in any spelling."""
    if isinstance(known[-1], str | bytes):
        return "x" * (1 + max(len(str(category)) for category in known))
    candidates = {position + 0.5 for position in range(len(known) + 1)}
    return min(candidates - set(known))
