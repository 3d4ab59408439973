"""Converts the labels of groups to numbers, which are the same in every process and partition."""

import hashlib
from typing import Any

import numpy as np

from rboost._columns import is_missing, meaning_of
from rboost._targets import read_rows
from rboost._times import as_numpy_time, seconds_and_nanoseconds
from rboost._typing import Array, Vector

_INT64 = range(-(2**63), 2**63)
_MISSING = "groups contains missing values; give each row a group, if need be one of its own"


def group_numbers(groups: Vector, n_rows: int | None = None) -> Array | None:
    """An int64 for each row, which depends on its label alone and not on the label's type.

    Whole numbers stand for themselves, so converting the result again changes nothing.
    """
    if groups is None:
        return None
    if isinstance(groups, list | tuple) and len(set(map(type, groups))) > 1:
        # NumPy would make text of a number, but only where it lies beside text.
        groups = np.fromiter(groups, object)
    labels = read_rows(groups, "groups", n_rows, max_dimensions=1)
    if np.can_cast(labels.dtype, np.int64):
        return np.require(labels, np.int64, ["C", "A"])
    if labels.dtype.kind in "Mm":
        return _nanoseconds(labels)
    items = labels.tolist()
    try:
        distinct = dict.fromkeys(items)
    except TypeError as error:
        raise TypeError(f"groups must hold one label for each row: {error}") from error
    by_label = {label: _number(label) for label in distinct}
    return np.fromiter(map(by_label.__getitem__, items), np.int64, len(items))


def _nanoseconds(times: Array) -> Array:
    """Times in any unit as nanoseconds, which wrap around every 584 years."""
    if np.isnat(times).any():
        raise ValueError(_MISSING)
    seconds, nanoseconds = seconds_and_nanoseconds(times)
    return np.asarray(seconds * 10**9 + nanoseconds)


def _number(label: Any) -> int:
    if is_missing(label):
        raise ValueError(_MISSING)
    plain = _plain(label)
    if isinstance(plain, int) and plain in _INT64:
        return plain
    # Python's own `hash` of text differs from one process to the next.
    digest = hashlib.blake2b(ascii(plain).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _plain(label: Any) -> Any:
    """The label in built-in types, such that equal labels print alike."""
    if isinstance(label, str):
        return str(label)
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if is_missing(label):
        return None
    meaning = meaning_of(type(label))
    if meaning in ("instant", "duration"):
        return int(_nanoseconds(np.array([as_numpy_time(label)]))[0])
    if meaning == "number":
        is_whole = abs(label) != np.inf and label == int(label)
        return int(label) if is_whole else float(label)
    return str(label)
