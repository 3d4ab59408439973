"""One column of any kind, as numbers that Rust can read and a word on what they stand for."""

import datetime as dt
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rboost._typing import Array

NATIVE = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")
_EPOCH = dt.datetime(1970, 1, 1)


class Column(NamedTuple):
    values: Array
    #: "number", "instant", "duration", or "categories", where values are positions in the list.
    meaning: str = "number"
    categories: Sequence[Any] = ()


def native(array: Array, title: str) -> Array:
    """The array itself if Rust can read it, else a copy as floats. Masked items become NaN."""
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {title}")
    if hasattr(array, "filled"):
        return np.asarray(array.astype(np.float64).filled(np.nan))  # type: ignore[attr-defined]
    return array if array.dtype in NATIVE else array.astype(np.float64)


def from_array(values: Array, title: str) -> Column:
    kind = values.dtype.kind
    if kind in "biufc":
        return Column(native(values, title))
    if kind in "Mm":
        return Column(_seconds(values), "instant" if kind == "M" else "duration")
    return from_objects(values.tolist(), title)


def _seconds(times: Array) -> Array:
    # Whole seconds and the rest are the same in every unit, so their sum has the same bits.
    whole = times.astype(f"{times.dtype.kind}8[s]")
    rest = (times - whole).astype("m8[ns]")
    return np.where(np.isnat(times), np.nan, whole.astype(np.int64) + rest.astype(np.int64) / 1e9)


def is_missing(value: Any) -> bool:
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def _meaning(kind: type) -> str | None:
    """What values of this type stand for, or None if they stand for a missing value."""
    if kind.__name__ in ("NoneType", "NAType", "NaTType"):
        return None
    if issubclass(kind, dt.date | np.datetime64) or kind.__name__ == "Period":
        return "instant"
    if issubclass(kind, dt.timedelta | dt.time | np.timedelta64):
        return "duration"
    if issubclass(kind, numbers.Real | np.bool_) or kind.__name__ == "Decimal":
        return "number"
    return "categories" if issubclass(kind, str | bytes) else kind.__name__


def _as_numpy_time(value: Any) -> Any:
    if type(value).__name__ == "Period":
        value = value.start_time
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH
    if isinstance(value, dt.datetime) and value.tzinfo:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    return value


def from_objects(values: list[Any], title: str) -> Column:
    kinds = set(map(type, values))
    if kinds <= {float, int, bool, type(None)}:
        return Column(np.array(values, dtype=np.float64))
    meanings = {meaning for meaning in map(_meaning, kinds) if meaning}
    if unknown := meanings - {"number", "instant", "duration", "categories"}:
        raise TypeError(
            f"{title} holds a {unknown.pop()}, but each argument must be a string, a number, "
            "a date or missing"
        )
    if len(meanings) > 1:
        # NaN is a number by its type, but marks a missing value among values of any kind.
        present = {type(value) for value in values if not is_missing(value)}
        meanings = {meaning for meaning in map(_meaning, present) if meaning}
    if len(meanings) > 1:
        words = sorted(meaning.replace("categories", "text") for meaning in meanings)
        raise TypeError(f"{title} mixes {' and '.join(words)} values; convert it to one kind")

    meaning = meanings.pop() if meanings else "number"
    if meaning == "categories":
        distinct = [value for value in dict.fromkeys(values) if isinstance(value, str | bytes)]
        positions = {value: position for position, value in enumerate(distinct)}
        return from_codes(np.array([positions.get(value, -1) for value in values]), distinct)
    values = [None if is_missing(value) else value for value in values]
    if meaning == "number":
        return Column(np.array(values, dtype=np.float64))
    times = [_as_numpy_time(value) for value in values]
    return from_array(np.array(times, dtype="M8" if meaning == "instant" else "m8"), title)


def from_codes(codes: Array, categories: list[Any]) -> Column:
    """Categories that are times stay times. Others, such as intervals, go by their text."""
    kinds = set(map(type, categories))
    if not kinds <= {str, int, float, bool, bytes}:
        if set(map(_meaning, kinds)) - {None} in ({"instant"}, {"duration"}):
            times = from_objects([*categories, None], "a categorical column")
            return times._replace(values=times.values[np.nan_to_num(codes, nan=-1).astype(np.intp)])
        categories = [_as_category(value) for value in categories]
    return Column(codes, "categories", categories)


def _as_category(value: Any) -> Any:
    if is_missing(value):
        return np.nan
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | bytes) else str(value)


def read_dates(column: Column) -> Column:
    """Text in ISO 8601, as JSON has it, as dates. Any other column stays as it is."""
    try:
        dates = [dt.datetime.fromisoformat(text) for text in column.categories]
    except (TypeError, ValueError):
        return column
    return from_codes(column.values, dates) if dates else column
