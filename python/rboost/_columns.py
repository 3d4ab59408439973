"""Converts one column of any type to numbers that Rust can read, and says what they stand for.

Text is passed on as it is. Rust decides what it holds, and matches it to a model's column.
"""

import datetime as dt
import numbers
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rboost._times import as_numpy_time, seconds, seconds_of_objects
from rboost._typing import Array

#: The types that Rust reads in place.
NATIVE = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")
_TIMES = {"instant", "duration"}
_MEANINGS = {"number", "text", *_TIMES}
#: The types that Rust takes as categories.
_LABELS = {str, int, float, bool, bytes}


class Sparsity(NamedTuple):
    """Where a sparse column's values are."""

    n_rows: int
    rows: Array
    #: The value of all other rows.
    fill: float


class Column(NamedTuple):
    """A column as Rust takes it. Dates and durations are in seconds."""

    values: Array
    #: "number", "instant", "duration", "text", "categories" or "ordered_categories". For the last
    #: three, the values are positions in the list.
    meaning: str = "number"
    categories: Sequence[Any] = ()
    sparsity: Sparsity | None = None


def read_column(convert: Callable[[Any], Column], values: Any, label: Any) -> Column:
    """Convert a column. Whichever library then fails, the error names the column."""
    try:
        return convert(values)
    except MemoryError:
        raise
    except Exception as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"column {label!r} cannot be read: {error}") from error


def native(array: Array) -> Array:
    """The array itself if Rust can read it, else a copy as floats. Masked items become NaN."""
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    if hasattr(array, "filled"):
        return np.asarray(array.astype(np.float64).filled(np.nan))  # type: ignore[attr-defined]
    return array if array.dtype in NATIVE else array.astype(np.float64)


def as_unsigned(indices: Array) -> Array:
    """The indices of sparse data, as Rust takes them."""
    return np.require(indices, requirements=["C", "A"]).view(f"u{indices.itemsize}")


def from_array(values: Array) -> Column:
    """A column from a vector of any dtype."""
    kind = values.dtype.kind
    if kind in "biufc":
        return Column(native(values))
    if kind in "Mm":
        return Column(seconds(values), "instant" if kind == "M" else "duration")
    return from_objects(values.tolist())


def is_missing(value: Any) -> bool:
    """Whether this is None, pandas's NA, or NaN or NaT, which do not equal themselves."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def meaning_of(kind: type) -> str | None:
    """What values of this type stand for, or None if they stand for a missing value.

    An unsupported type gives its own name. Types are told by name where that saves an import.
    """
    if kind.__name__ in ("NoneType", "NAType", "NaTType"):
        return None
    if issubclass(kind, dt.date | np.datetime64) or kind.__name__ == "Period":
        return "instant"
    if issubclass(kind, dt.timedelta | dt.time | np.timedelta64):
        return "duration"
    if issubclass(kind, numbers.Real | np.bool_) or kind.__name__ == "Decimal":
        return "number"
    is_text = issubclass(kind, str | bytes) or kind.__name__ in ("Interval", "UUID")
    return "text" if is_text else kind.__name__


def _meanings(kinds: Iterable[type]) -> set[str]:
    return {meaning for meaning in map(meaning_of, kinds) if meaning}


def _common_meaning(values: list[Any], kinds: set[type]) -> str:
    """What all the values stand for, given their types. Anything beside text counts as text."""
    meanings = _meanings(kinds)
    if meanings & {"list", "ndarray", "Series"}:
        raise TypeError(
            "a cell holds several values; join them into one text or, "
            "if X is a dict of whole columns, make a data frame of it"
        )
    if unknown := meanings - _MEANINGS:
        raise TypeError(
            f"it holds a {unknown.pop()}, but each argument must be a string, a number, "
            "a date or missing"
        )
    if "text" in meanings:
        return "text"
    if len(meanings) > 1:
        # NaN is a number by its type, but marks a missing value among values of any kind.
        meanings = _meanings({type(value) for value in values if not is_missing(value)})
    if len(meanings) > 1:
        raise TypeError(f"it mixes {' and '.join(sorted(meanings))} values; convert it to one kind")
    return meanings.pop() if meanings else "number"


def from_objects(values: list[Any]) -> Column:
    """A column from Python objects: numbers, text, dates or durations."""
    kinds = set(map(type, values))
    if kinds == {int}:
        # Integers of 64 bits keep all their digits, which an ID needs.
        return Column(native(np.array(values)))
    if kinds <= {float, int, bool, type(None)}:
        return Column(np.array(values, dtype=np.float64))
    meaning = _common_meaning(values, kinds)
    if meaning == "text":
        distinct = [value for value in dict.fromkeys(values) if not is_missing(value)]
        positions = {value: position for position, value in enumerate(distinct)}
        codes = np.array([positions.get(value, -1) for value in values])
        return from_codes(codes, distinct, "text")
    values = [None if is_missing(value) else value for value in values]
    if meaning == "number":
        return Column(np.array(values, dtype=np.float64))
    return Column(seconds_of_objects(values), meaning)


def from_codes(codes: Array, categories: list[Any], meaning: str) -> Column:
    """A column from positions among categories, where a negative or NaN position is missing.

    Categories that are times become a column of times. Others, such as intervals, go by their text.
    """
    kinds = set(map(type, categories))
    if not kinds <= _LABELS:
        if _meanings(kinds) in ({"instant"}, {"duration"}):
            # Position -1 finds the None at the end.
            times = from_objects([*categories, None])
            positions = np.nan_to_num(codes, nan=-1).astype(np.intp)
            return Column(times.values[positions], times.meaning)
        categories = [as_label(value) for value in categories]
    return Column(codes, meaning, categories)


def as_label(value: Any) -> Any:
    """A category as one of the types that Rust takes."""
    if is_missing(value):
        return np.nan
    if meaning_of(type(value)) in _TIMES:
        return str(as_numpy_time(value))
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, tuple(_LABELS)) else str(value)
