"""A model's inputs and trees as plain Python data, for printing, plotting and exporting them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rboost import _core
from rboost._derived import Derived
from rboost._typing import Array


def by_code[T](missing: T, unseen: T, categories: Sequence[T]) -> list[T]:
    """A list that category codes index."""
    return [missing, unseen, *categories]


class Input(NamedTuple):
    """A value that trees split on."""

    #: The derived features follow the caller's columns.
    column: int
    #: For a categorical column, the value of each category code. Otherwise it is empty.
    table: list[float]


class Split(NamedTuple):
    """An inner node. Its children are node numbers: first come the splits, then the leaves."""

    input: int
    #: Values up to and including this go left, unless there are `right_groups`.
    threshold: float
    missing_right: bool
    #: For a split on groups of categories, the input's values that go right.
    right_groups: list[int] | None
    left: int
    right: int
    gain: float

    def goes_right(self, values: Array) -> Array:
        """The side of each of the input's values. Given its table, that is each code's side."""
        if self.right_groups is not None:
            return np.isin(values, self.right_groups)
        return np.where(np.isnan(values), self.missing_right, values > self.threshold)


class Tree(NamedTuple):
    first_output: int
    #: The root first, and every split before its children.
    splits: list[Split]
    #: For each leaf, what it adds to consecutive outputs.
    values: list[list[float]]
    #: The training weight in each leaf.
    covers: list[float]


class NumberRules(NamedTuple):
    """How a converted model reads a column's numbers."""

    #: The numbers in this range, with both its ends, are missing values.
    missing_range: list[float] | None
    absent_is_missing: bool
    #: "toward_zero" or "float32_down", if a fraction stands for a whole category.
    rounding: str | None


class Link(NamedTuple):
    name: str
    #: The factor on the raw scores of "logistic", "softmax", "calibrated" and "one_vs_rest".
    scale: float
    #: What "calibrated" adds to each class's scaled score.
    intercepts: list[float]
    #: The share of its lead that the class with the highest score keeps in spite of them.
    min_lead_share: float


class Ensemble:
    """The Python view of Rust's `Ensemble`. A tree is converted only when it is asked for."""

    def __init__(self, core: _core.Model) -> None:
        structure = core.structure()
        self._core = core
        self.inputs = [Input(*fields) for fields in structure["inputs"]]
        self.derived = [Derived(*fields) for fields in structure["derived"]]
        #: For each column, the code of a missing cell. A category such as "NA" may stand for it.
        self.missing_codes: list[int] = structure["missing_codes"]
        self.number_rules = [NumberRules(*fields) for fields in structure["number_rules"]]
        self.base: list[float] = structure["base"]
        self.n_trees: int = structure["n_trees"]
        self.round_weights: list[float] = structure["round_weights"]
        self.combine: str = structure["combine"]
        self.link = Link(*structure["link"])

    @property
    def n_outputs(self) -> int:
        return len(self.base)

    def derived_at(self, column: int) -> Derived | None:
        """The derived feature that a column is, unless it is one of the caller's."""
        position = column - len(self.missing_codes)
        return self.derived[position] if position >= 0 else None

    def tree(self, index: int) -> Tree:
        first_output, splits, values, covers = self._core.tree(index)
        return Tree(first_output, list(map(Split._make, splits)), values, covers)

    def trees(self) -> Iterator[Tree]:
        return map(self.tree, range(self.n_trees))
