"""Translates an estimator's parameters for Rust, which has their defaults and checks them."""

import json
import numbers
import secrets
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from rboost import _core
from rboost._features import Columns, Table


def defaults(booster: str) -> dict[str, Any]:
    """The default of each of a booster's parameters."""
    return dict(json.loads(_core.defaults(json.dumps({"booster": booster}))))


def params_json(booster: str, params: dict[str, Any], table: Table) -> str:
    """The parameters as Rust reads them, with columns by position and the seed as a number."""
    params = params | {"booster": booster}
    names = table.names if isinstance(table, Columns) else None
    columns = _ColumnFinder(names, _core.shape_of(table)[1])
    translators = {
        "random_state": seed,
        "categorical_features": columns.categorical,
        "monotonic_cst": columns.monotonic,
        "interaction_cst": columns.interactions,
    }
    translated = {name: translators.get(name, _plain)(value) for name, value in params.items()}
    try:
        return json.dumps(translated, allow_nan=False)
    except TypeError, ValueError:
        # Only now is it worth encoding each value alone, to find the one at fault.
        for name, value in translated.items():
            _check_fits_json(name, value)
        raise


def _check_fits_json(name: str, value: Any) -> None:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be {value!r}") from error


def _plain(value: Any) -> Any:
    """The value with NumPy's types and all sequences replaced by those that JSON has."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return [_plain(item) for item in value] if isinstance(value, list | tuple | range) else value


def seed(random_state: Any) -> int:
    """An integer seed from anything that scikit-learn accepts as `random_state`."""
    if random_state is None:
        return secrets.randbits(63)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(7))
    if isinstance(random_state, numbers.Integral) and 0 <= int(random_state) < 2**64:
        return int(random_state)
    raise ValueError(
        f"random_state must be None, an integer >= 0 or a NumPy generator, not {random_state!r}"
    )


class _ColumnFinder:
    """Translates the parameters that refer to columns by name, position or mask."""

    def __init__(self, names: list[str] | None, n_columns: int) -> None:
        self.positions = {name: position for position, name in enumerate(names or ())}
        self.n_columns = n_columns

    def find(self, column: Any, parameter: str) -> int:
        if isinstance(column, str) and column in self.positions:
            return self.positions[column]
        if isinstance(column, numbers.Integral) and 0 <= int(column) < self.n_columns:
            return int(column)
        raise ValueError(f"{parameter} names the column {column!r}, which X does not have")

    def find_all(self, columns: Any, parameter: str) -> list[int]:
        if isinstance(columns, str) or not isinstance(columns, Iterable):
            raise TypeError(f"{parameter} needs a list of columns, not {columns!r}")
        positions = [self.find(column, parameter) for column in columns]
        # The order of a set differs from one process to the next, and would reach the model's file.
        return sorted(positions) if isinstance(columns, Set) else positions

    def categorical(self, columns: Any) -> list[int] | None:
        if columns is None or (isinstance(columns, str) and columns == "from_dtype"):
            return None
        mask = _plain(columns)
        if isinstance(mask, list) and mask and all(isinstance(flag, bool) for flag in mask):
            if len(mask) != self.n_columns:
                raise ValueError(f"categorical_features needs a mask of {self.n_columns} flags")
            return [position for position, flag in enumerate(mask) if flag]
        return self.find_all(columns, "categorical_features")

    def monotonic(self, signs: Any) -> Any:
        if isinstance(signs, Mapping):
            by_position = {self.find(key, "monotonic_cst"): sign for key, sign in signs.items()}
            signs = [by_position.get(position, 0) for position in range(self.n_columns)]
        signs = _plain(signs)
        if isinstance(signs, list) and all(sign in (-1, 0, 1) for sign in signs):
            return [int(sign) for sign in signs]
        # Rust accepts None, and words the error for anything else.
        return signs

    def interactions(self, groups: Any) -> list[list[int]] | None:
        if groups is None:
            return None
        if isinstance(groups, str) and groups == "no_interactions":
            return [[column] for column in range(self.n_columns)]
        if isinstance(groups, str) or not isinstance(groups, Iterable):
            raise TypeError('interaction_cst must be "no_interactions" or lists of columns')
        positions = [self.find_all(group, "interaction_cst") for group in groups]
        return sorted(positions) if isinstance(groups, Set) else positions
