"""Any library's model in the same terms, which `src/convert.rs` takes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rboost._typing import Array, Features

#: The left child of a leaf.
NO_CHILD = -1


@dataclass
class SourceColumn:
    name: str | None
    #: If the library replaces each category by its position in a list, this is the list. Any other
    #: category is a missing value. With an empty list, the column may hold anything.
    categories: Sequence[Any] | None = None
    #: The numbers in this range, with both its ends, are missing values.
    missing_range: tuple[float, float] | None = None
    #: Whether an entry that a sparse matrix leaves out is missing, and not zero.
    absent_is_missing: bool = False
    #: How a fraction becomes the whole number of a category: "toward_zero" or "float32_down".
    rounding: str | None = None


@dataclass
class SourceTree:
    """A tree as arrays with an entry for each node. Node 0 is the root."""

    left: Any
    right: Any
    columns: Any
    #: The largest float64 that goes left.
    thresholds: Any
    missing_right: Any
    #: What a leaf adds to consecutive outputs. This may have a second axis for those.
    values: Any
    covers: Any
    gains: Any
    first_output: int = 0
    #: For each categorical split, the whole numbers that go right.
    right_sets: dict[int, list[int]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        types = dict.fromkeys(("left", "right", "columns"), "i8") | {"missing_right": "u1"}
        types |= dict.fromkeys(("thresholds", "values", "covers", "gains"), "f8")
        for name, dtype in types.items():
            setattr(self, name, np.ascontiguousarray(getattr(self, name), dtype).ravel())


class Link(NamedTuple):
    name: str
    #: The factor on the raw scores of "logistic", "softmax" and "one_vs_rest".
    scale: float = 1.0

    def default_classes(self, n_outputs: int) -> Array | None:
        """The classes of a model that stores no labels."""
        if self.name == "logistic":
            return np.arange(2)
        return np.arange(n_outputs) if self.name in ("softmax", "one_vs_rest") else None


@dataclass
class Source:
    columns: list[SourceColumn]
    #: Round after round, equally many in each.
    trees: list[SourceTree]
    #: Each output's score before any tree.
    base: Sequence[float]
    round_weights: Sequence[float]
    link: Link
    classes: Array | None = None
    #: Whether the score is the trees' median under the round weights, and not their sum.
    takes_median: bool = False
    #: Whether the library takes an array's numbers for positions among a frame's categories.
    takes_codes: bool = False


def cannot_keep(what: str) -> ValueError:
    return ValueError(f"this model cannot be converted exactly, because it has {what}")


def largest_rounding_to(limits: Any) -> Array:
    """For each limit, the largest float64 that is at most the limit when rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        nearest = np.asarray(limits).astype(np.float32)
        below = np.where(nearest > limits, float32_before(nearest), nearest)
        above = -float32_before(-below)
        # Rounding treats infinity as the power of two that would follow the largest float32.
        ends = np.array([below, above], np.float64).clip(-(2.0**128), 2.0**128)
        middle = ends.mean(axis=0)
        return np.where(
            below == np.inf,
            np.inf,
            np.where(middle.astype(np.float32) > below, np.nextafter(middle, -np.inf), middle),
        )


def float32_before(values: Any) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(np.asarray(values, np.float32), np.float32(-np.inf)))


def numbered_nodes[T](
    root: T, children: Callable[[T], Sequence[T]]
) -> Iterator[tuple[T, int, int]]:
    """The nodes of a nested tree, level by level, each with the numbers of its two children."""
    nodes = [root]
    for node in nodes:
        below = children(node)
        yield (node, len(nodes), len(nodes) + 1) if below else (node, NO_CHILD, NO_CHILD)
        nodes += below


def categorical_dtypes(X: Features, n_columns: int) -> dict[int, Any]:
    """The types of the category columns of a pandas frame, by position."""
    if X.shape[1] != n_columns:
        raise ValueError(f"X has {X.shape[1]} columns, but the model was fitted on {n_columns}")
    dtypes = enumerate(getattr(X, "dtypes", ()))
    return {position: dtype for position, dtype in dtypes if str(dtype) == "category"}


def could_be_codes(categories: Sequence[Any]) -> bool:
    """Whether some category reads as a number other than its code, so numbers are ambiguous."""
    for code, category in enumerate(categories):
        with suppress(ValueError, TypeError):
            if np.isfinite(number := float(category)) and number != code:
                return True
    return False
