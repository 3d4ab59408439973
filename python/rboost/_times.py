"""Converts dates and durations of any type and unit to seconds."""

import datetime as dt
from typing import Any

import numpy as np

from rboost._typing import Array

_EPOCH = dt.datetime(1970, 1, 1)


def seconds_and_nanoseconds(times: Array) -> tuple[Array, Array]:
    """Whole seconds and the rest, as integers that do not depend on the array's unit."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    nanoseconds = (times - whole).astype("m8[ns]")
    return whole.astype(np.int64), nanoseconds.astype(np.int64)


def seconds(times: Array) -> Array:
    """NumPy's times as seconds, with NaN for those that are missing or masked."""
    plain = np.asarray(times)
    whole, nanoseconds = seconds_and_nanoseconds(plain)
    is_missing = np.isnat(plain) | getattr(times, "mask", False)
    return np.asarray(np.where(is_missing, np.nan, whole + nanoseconds / 1e9))


def seconds_of_objects(values: list[Any]) -> Array:
    """Dates or durations as seconds, with NaN for each None."""
    # Each unit is converted apart, since the finest cannot hold the range of the coarsest.
    by_unit: dict[np.dtype[Any], dict[int, Any]] = {}
    for row, value in enumerate(values):
        if value is not None:
            time = as_numpy_time(value)
            by_unit.setdefault(time.dtype, {})[row] = time
    result = np.full(len(values), np.nan)
    for dtype, times in by_unit.items():
        result[list(times)] = seconds(np.array(list(times.values()), dtype))
    return result


def as_numpy_time(value: Any) -> Any:
    """A date as a `datetime64` in UTC, or a duration or a time of day as a `timedelta64`."""
    if isinstance(value, np.generic):
        return value
    if type(value).__name__ == "Period":
        value = value.start_time
    if hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, dt.time):
        value = dt.datetime.combine(_EPOCH, value, tzinfo=None) - _EPOCH
    if isinstance(value, dt.timedelta):
        return np.timedelta64(value)
    if isinstance(value, dt.datetime) and (offset := value.utcoffset()) is not None:
        # Python's own conversion fails past the end of the year 9999.
        return np.datetime64(value.replace(tzinfo=None)) - np.timedelta64(offset)
    return np.datetime64(value)
