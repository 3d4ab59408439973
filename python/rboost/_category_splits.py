"""The categories that splits send left, without a pass over all categories for each split."""

from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rboost._derived import FIRST_CATEGORY_CODE
from rboost._ensemble import Split
from rboost._typing import Array

#: A condition lists this many categories, and counts the rest.
MAX_LISTED = 6


class CategoryInput:
    """A column's categories, sorted by the values that one input gives them.

    A threshold sends a start of the order left, and a set of groups sends runs of equal values.
    """

    def __init__(self, labels: list[Any], table: list[float]) -> None:
        self.labels = labels
        values = np.array(table[FIRST_CATEGORY_CODE:])
        #: The categories' positions in `labels`. Missing values come last.
        self.order = np.argsort(values, kind="stable")
        self.distinct, self.starts, self.counts = np.unique(
            values[self.order], return_index=True, return_counts=True
        )
        self.earliest = _running_smallest(self.order)

    def left_ranges(self, split: Split) -> list[range]:
        """The parts of the order that go left. Each is a start of it, or a run of one value."""
        if split.right_groups is not None:
            runs = np.flatnonzero(~split.goes_right(self.distinct)).tolist()
            return [self._run(index) for index in runs]
        n_runs = int(np.searchsorted(self.distinct, split.threshold, side="right"))
        ranges = [range(self._run(n_runs - 1).stop)] if n_runs else []
        if not split.missing_right and np.isnan(self.distinct[-1:]).any():
            ranges.append(self._run(-1))
        return ranges

    def first_in(self, part: range) -> list[int]:
        """The lowest few positions in one of the `left_ranges`."""
        found = self.earliest[:, part.stop - 1] if part.start == 0 else self.order[part.start :]
        return list(found[: min(MAX_LISTED, len(part))].tolist())

    def _run(self, index: int) -> range:
        return range(self.starts[index], self.starts[index] + self.counts[index])


class LeftCategories(NamedTuple):
    """The categories that one split sends left, in the column's order."""

    input: CategoryInput
    split: Split

    def first_and_count(self) -> tuple[list[Any], int]:
        ranges = self.input.left_ranges(self.split)
        first = sorted(position for part in ranges for position in self.input.first_in(part))
        labels = [self.input.labels[position] for position in first[:MAX_LISTED]]
        return labels, sum(map(len, ranges))

    def to_list(self) -> list[Any]:
        return list(compress(self.input.labels, self._is_left().tolist()))

    def others(self) -> list[Any]:
        """The categories that go right."""
        return list(compress(self.input.labels, (~self._is_left()).tolist()))

    def _is_left(self) -> Array:
        is_left = np.zeros(len(self.input.labels), bool)
        for part in self.input.left_ranges(self.split):
            is_left[self.input.order[part.start : part.stop]] = True
        return is_left


def _running_smallest(positions: Array) -> Array:
    """Row k has, for each start of the positions, the k-th smallest in it."""
    too_large = len(positions)
    rows = []
    for _ in range(MAX_LISTED):
        smallest = np.minimum.accumulate(positions)
        rows.append(smallest)
        # Of each position and the smallest before it, the larger competes for the next row.
        positions = np.maximum(positions, np.append(too_large, smallest)[:-1])
    return np.array(rows)
