"""Turns a `cv` that is a splitter or a list of splits into the row numbers that Rust takes."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from rboost import _core
from rboost._typing import Array, Features, Vector


class RowSplit(NamedTuple):
    """One fold, as positions among the rows of X."""

    train: Array
    validation: Array


def chooses_rows(cv: Any) -> bool:
    """Whether `cv` names the rows of its folds. Rust checks any other value."""
    return not isinstance(cv, str | bytes) and (hasattr(cv, "split") or isinstance(cv, Iterable))


def row_splits(cv: Any, X: Features, y: Vector, groups: Vector, n_rows: int) -> list[RowSplit]:
    """The splits of a scikit-learn splitter, or of an iterable of (train, test) pairs."""
    try:
        pairs = cv.split(X, y, groups) if hasattr(cv, "split") else cv
        # One split over the limit is enough for Rust to refuse them. There may be millions.
        pairs = list(islice(pairs, _core.MAX_FOLDS + 1))
    except (TypeError, ValueError) as error:
        raise ValueError(f"cv could not split the rows: {error}") from error
    if not pairs:
        raise ValueError("cv gives no splits; a generator serves only one fit, so make it a list")
    return [_row_split(pair, f"split {number} of cv", n_rows) for number, pair in enumerate(pairs)]


def _row_split(pair: Any, title: str, n_rows: int) -> RowSplit:
    try:
        train, validation = map(np.asarray, pair)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{title} is not a pair of training rows and test rows") from error
    return RowSplit(_positions(train, title, n_rows), _positions(validation, title, n_rows))


def _positions(rows: Array, title: str, n_rows: int) -> Array:
    # NumPy gives an empty list the type float.
    if rows.ndim != 1 or (rows.size and rows.dtype.kind not in "biu"):
        raise ValueError(f"{title} must give its rows as integer positions or as a boolean mask")
    if rows.dtype.kind == "b":
        if len(rows) != n_rows:
            raise ValueError(f"{title} has a mask of {len(rows)} flags, but X has {n_rows} rows")
        rows = np.flatnonzero(rows)
    positions = rows.astype(np.uint32)
    wrapped = rows[positions != rows]
    if wrapped.size:
        raise ValueError(f"{title} names row {wrapped[0]}, but X has {n_rows} rows")
    return positions
