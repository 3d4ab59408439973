"""Adapts a user's loss function to the flat arrays of Rust."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from rboost._fields import LossFunction
from rboost._targets import from_column_major
from rboost._typing import Array, RowSubset

#: From targets and scores, in column order, and their rows to gradients and hessians in that order.
type FlatLoss = Callable[[Array, Array, RowSubset], tuple[Array, Array]]


def takes_rows(loss: Any) -> bool:
    """Whether this is a function with a parameter `rows`."""
    try:
        return "rows" in inspect.signature(loss).parameters
    except TypeError, ValueError:
        return False


def on_flat_arrays(function: LossFunction) -> FlatLoss:
    """The function itself sees (rows,) or (rows, outputs)."""
    wants_rows = takes_rows(function)

    def call(targets: Array, scores: Array, rows: RowSubset) -> tuple[Array, Array]:
        _, _, n_rows = rows
        scores = from_column_major(scores, n_rows)
        arguments = {"rows": _positions_in_x(rows)} if wants_rows else {}
        result = function(from_column_major(targets, n_rows), scores, **arguments)
        if not _are_derivatives(result, scores.shape):
            raise ValueError(
                f"the loss function must return gradients and hessians of shape {scores.shape}"
            )
        gradients, hessians = result
        return _flat(gradients, scores.shape), _flat(hessians, scores.shape)

    return call


def _positions_in_x(rows: RowSubset) -> Array:
    is_validation, positions, n_rows = rows
    if is_validation:
        raise ValueError(
            "a loss that takes rows cannot be computed on X_val, whose rows are not in X; "
            'set scoring to a metric other than "loss", or let rboost hold rows out'
        )
    return np.arange(n_rows) if positions is None else positions.astype(np.intp)


def _flat(values: Any, shape: tuple[int, ...]) -> Array:
    return np.broadcast_to(values, shape).astype(np.float64).ravel("F")


def _are_derivatives(result: Any, shape: tuple[int, ...]) -> bool:
    """Whether this is a pair of gradients and hessians. One number may stand for all hessians."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return False
    gradients, hessians = result
    return np.shape(gradients) == shape and np.shape(hessians) in (shape, ())
