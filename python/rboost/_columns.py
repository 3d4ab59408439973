"""Converts one column of any type to numbers that Rust can read, and says what they stand for."""

import datetime as dt
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rboost._typing import Array

#: The types that Rust reads in place.
NATIVE = frozenset(np.dtype(code) for code in "?bhilqBHILQfd")
_EPOCH = dt.datetime(1970, 1, 1)
_MEANINGS = {"number", "instant", "duration", "categories"}


class Column(NamedTuple):
    """A column as Rust takes it. Dates and durations are in seconds."""

    values: Array
    #: "number", "instant", "duration", "categories" or "ordered_categories". For the last two, the
    #: values are positions in the list.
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
    """A column from a vector of any dtype. `title` names it in error messages."""
    kind = values.dtype.kind
    if kind in "biufc":
        return Column(native(values, title))
    if kind in "Mm":
        return Column(_seconds(values), "instant" if kind == "M" else "duration")
    return from_objects(values.tolist(), title)


def seconds_and_nanoseconds(times: Array) -> tuple[Array, Array]:
    """Whole seconds and the rest, as integers that do not depend on the array's unit."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    nanoseconds = (times - whole).astype("m8[ns]")
    return whole.astype(np.int64), nanoseconds.astype(np.int64)


def _seconds(times: Array) -> Array:
    seconds, nanoseconds = seconds_and_nanoseconds(times)
    return np.where(np.isnat(times), np.nan, seconds + nanoseconds / 1e9)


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


def time_array(values: list[Any], meaning: str) -> Array:
    """Objects that all mean an "instant", or all a "duration", as NumPy's times."""
    times = [_as_numpy_time(value) for value in values]
    return np.array(times, dtype="M8" if meaning == "instant" else "m8")


def _meanings(kinds: Iterable[type]) -> set[str]:
    return {meaning for meaning in map(meaning_of, kinds) if meaning}


def _common_meaning(values: list[Any], kinds: set[type], title: str) -> str:
    """What all the values stand for, given their types."""
    meanings = _meanings(kinds)
    if unknown := meanings - _MEANINGS:
        raise TypeError(
            f"{title} holds a {unknown.pop()}, but each argument must be a string, a number, "
            "a date or missing"
        )
    if len(meanings) > 1:
        # NaN is a number by its type, but marks a missing value among values of any kind.
        meanings = _meanings({type(value) for value in values if not is_missing(value)})
    if len(meanings) > 1:
        words = sorted(meaning.replace("categories", "text") for meaning in meanings)
        raise TypeError(f"{title} mixes {' and '.join(words)} values; convert it to one kind")
    return meanings.pop() if meanings else "number"


def from_objects(values: list[Any], title: str) -> Column:
    """A column from Python objects, which must all be numbers, text, dates or durations."""
    kinds = set(map(type, values))
    if kinds <= {float, int, bool, type(None)}:
        return Column(np.array(values, dtype=np.float64))
    meaning = _common_meaning(values, kinds, title)
    if meaning == "categories":
        distinct = [value for value in dict.fromkeys(values) if isinstance(value, str | bytes)]
        positions = {value: position for position, value in enumerate(distinct)}
        return from_codes(np.array([positions.get(value, -1) for value in values]), distinct)
    values = [None if is_missing(value) else value for value in values]
    if meaning == "number":
        return Column(np.array(values, dtype=np.float64))
    return from_array(time_array(values, meaning), title)


def from_codes(codes: Array, categories: list[Any], *, is_ordered: bool = False) -> Column:
    """A column from positions among categories, where a negative or NaN position is missing.

    Categories that are times become a column of times. Others, such as intervals, go by their text.
    """
    kinds = set(map(type, categories))
    if not kinds <= {str, int, float, bool, bytes}:
        if _meanings(kinds) in ({"instant"}, {"duration"}):
            # Position -1 finds the None at the end.
            times = from_objects([*categories, None], "a categorical column")
            positions = np.nan_to_num(codes, nan=-1).astype(np.intp)
            return Column(times.values[positions], times.meaning)
        categories = [_as_category(value) for value in categories]
    return Column(codes, "ordered_categories" if is_ordered else "categories", categories)


def _as_category(value: Any) -> Any:
    if is_missing(value):
        return np.nan
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, str | int | float | bytes) else str(value)


def read_dates(column: Column) -> Column:
    """Parse a column of ISO 8601 text, which is how JSON holds dates. Others stay as they are."""
    try:
        dates = [dt.datetime.fromisoformat(text) for text in column.categories]
    except (TypeError, ValueError):
        return column
    return from_codes(column.values, dates) if dates else column
