"""Converts targets, class labels, weights, offsets and queries to the vectors that Rust takes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rboost import _core
from rboost._columns import from_array, is_missing, read_column
from rboost._features import Table
from rboost._typing import Array, Vector
from rboost._warnings import warn

#: Fewer labels than this are sorted faster than they are checked for a short cut.
_MIN_ROWS_TO_AVOID_SORT = 1000


class Dataset(NamedTuple):
    """Rows as Rust takes them. A classifier's targets are positions among `classes`."""

    table: Table
    targets: Array
    classes: Sequence[Any] = ()
    weights: Array | None = None
    offset: Array | None = None
    queries: Array | None = None
    groups: Array | None = None
    events: Array | None = None

    def target_rows(self) -> Array:
        """The targets as (rows,), or as (rows, outputs)."""
        n_rows, _ = _core.shape_of(self.table)
        return from_column_major(self.targets, n_rows)


def from_column_major(values: Array, n_rows: int) -> Array:
    """A flat column-major array, as (rows,) or as (rows, outputs)."""
    return values if len(values) == n_rows else values.reshape(-1, n_rows).T


def read_rows(values: Vector, name: str, n_rows: int | None, max_dimensions: int) -> Array:
    """An array with an entry for each row. scikit-learn's checks expect some of these messages."""
    if values is None:
        raise ValueError(f"this requires {name} to be passed, but the target {name} is None")
    if isinstance(values, str):
        raise ValueError(f"{name} takes a column's values, such as frame[{values!r}], not its name")
    if hasattr(values, "tocsc"):
        raise TypeError(f"{name} is sparse; pass it as a dense array")
    if isinstance(values, list | tuple) and len(set(map(type, values))) > 1:
        # NumPy turns numbers among strings into text, but a NaN must stay a missing value.
        is_text = any(isinstance(value, str) for value in values)
        values = np.array(values, object if is_text and any(map(is_missing, values)) else None)
    elif not isinstance(values, np.ndarray):
        from rboost._frames import read_values

        values = read_values(values)
    if hasattr(values, "mask") and values.mask.any():
        raise ValueError(f"{name} contains masked values")
    array = np.asarray(values)
    if array.ndim == 2 and array.shape[1] == 1:
        if max_dimensions == 1 and name == "y":
            from rboost._sklearn import DataConversionWarning

            message = "A column-vector y was passed when a 1d array was expected."
            warn(message, DataConversionWarning)
        array = array[:, 0]
    if not 1 <= array.ndim <= max_dimensions:
        raise ValueError(f"{name} should be a 1d array, but has shape {array.shape}")
    if n_rows is not None and len(array) != n_rows:
        raise ValueError(f"{name} has {len(array)} rows, but X has {n_rows}")
    return array


def as_numbers(
    values: Vector, name: str, n_rows: int, order: Literal["C", "F"] | None = None
) -> Array:
    """A flat float64 array. Several columns are allowed if `order` says how to flatten them."""
    array = read_rows(values, name, n_rows, max_dimensions=2 if order else 1)
    column = read_column(from_array, array.ravel(order or "C"), name)
    if column.meaning != "number":
        raise TypeError(f"{name} must hold numbers, not text or dates")
    return np.require(column.values, np.float64, ["C", "A"])


def broadcast_scalar(values: Vector, n_rows: int) -> Vector:
    """Repeat a single number for every row. Anything else stays as it is."""
    return np.full(n_rows, values) if np.isscalar(values) else values


def as_weights(values: Vector, name: str, n_rows: int) -> Array | None:
    if values is None:
        return None
    return as_numbers(broadcast_scalar(values, n_rows), name, n_rows)


def factorize(values: Vector, name: str, n_rows: int) -> tuple[Array, Array]:
    """The sorted distinct values, and each row's position among them."""
    array = read_rows(values, name, n_rows, max_dimensions=1)
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}")
    if array.dtype.kind in "OT":
        return _factorize_objects(array, name)
    if array.dtype.kind in "biuf" and len(array) >= _MIN_ROWS_TO_AVOID_SORT:
        found = _factorize_without_sort(array)
        if found is not None:
            return found
    distinct = np.unique(array)
    if distinct.dtype.kind in "fMm" and not np.isfinite(distinct).all():
        raise ValueError(f"{name} contains NaN or infinity")
    if len(distinct) == 2:
        # One comparison is much quicker than a binary search.
        return distinct, (array == distinct[1]).view(np.uint8)
    return distinct, np.searchsorted(distinct, array)


def _factorize_without_sort(array: Array) -> tuple[Array, Array] | None:
    """Handles the usual labels, which are two numbers or a short run of integers."""
    ends = np.array([array.min(), array.max()], array.dtype)
    if not np.isfinite(ends).all() or ends[0] == ends[1]:
        return None
    lowest, highest = ends
    if array.dtype.kind == "f" or int(highest) - int(lowest) == 1:
        is_highest = array == highest
        has_two = array.dtype.kind != "f" or (is_highest | (array == lowest)).all()
        return (ends, is_highest.view(np.uint8)) if has_two else None
    if int(lowest) < 0 or int(highest) >= len(array):
        return None
    numbers = array.astype(np.intp, copy=False)
    is_present = np.bincount(numbers) > 0
    distinct = np.flatnonzero(is_present).astype(array.dtype)
    return distinct, numbers if is_present.all() else (is_present.cumsum() - 1)[numbers]


def _factorize_objects(array: Array, name: str) -> tuple[Array, Array]:
    """Hashes the objects, since `np.unique` would sort them all by slow Python comparisons."""
    items = array.tolist()
    seen = [item.item() if isinstance(item, np.generic) else item for item in set(items)]
    if any(is_missing(item) for item in seen):
        raise ValueError(f"{name} contains NaN or missing values")
    try:
        seen.sort()
    except TypeError as error:
        kinds = sorted({type(item).__name__ for item in seen})
        raise TypeError(f"{name} mixes labels of the types {kinds}") from error
    positions = {item: position for position, item in enumerate(seen)}
    codes = np.fromiter(map(positions.__getitem__, items), np.intp)
    return np.fromiter(seen, object), codes


def has_several_columns(y: Vector) -> bool:
    """Whether y is a table, as that of a multilabel classifier is."""
    if isinstance(y, list | tuple):
        return bool(y) and isinstance(y[0], list | tuple | np.ndarray) and len(y[0]) > 1
    shape: tuple[int, ...] = getattr(y, "shape", ())
    return len(shape) == 2 and shape[1] > 1


def as_label_flags(y: Vector, name: str, n_rows: int) -> tuple[Array, Array]:
    """The two values of a multilabel y, in its own type, and its columns one after another."""
    array = read_rows(y, name, n_rows, max_dimensions=2)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(
            f"{name} has several columns, so each must be a label that is 0 or 1; for several "
            "targets with other classes, use scikit-learn's MultiOutputClassifier"
        )
    dtype = array.dtype if array.dtype.kind in "biuf" else np.int64
    return np.array([0, 1], dtype), array.astype(np.float64).ravel("F")


def learn_classes(
    y: Vector, n_rows: int, weights: Array | None, known: Array | None
) -> tuple[Array, Array]:
    """The classes and each row's class. A class whose rows all weigh nothing is not one.

    A warm start keeps the classes that are `known`, even those that y lacks.
    """
    if known is not None:
        return known, find_classes(
            y, "y", n_rows, known, weights, "; warm_start cannot add a class"
        )
    classes, codes = factorize(y, "y", n_rows)
    if classes.dtype.kind in "fO":
        for label in labels_of(classes):
            _check_label(label)
    if weights is not None and (weights != 0).any():
        is_kept = np.bincount(codes[weights != 0], minlength=len(classes)) > 0
        # The rows of a dropped class weigh nothing, so any valid position will do for them.
        new_positions = np.maximum(np.cumsum(is_kept) - 1, 0)
        return classes[is_kept], new_positions[codes]
    return classes, codes


def _check_label(label: Any) -> None:
    if isinstance(label, float) and not label.is_integer():
        raise ValueError(f"Unknown label type: y is continuous ({label}); use a regressor")
    if not isinstance(label, str | bytes | int | float):
        raise TypeError(f"Unknown label type in y: {type(label).__name__}; use text or numbers")


def find_classes(
    y: Vector, name: str, n_rows: int, classes: Array, weights: Array | None, advice: str = ""
) -> Array:
    """Each row's position among known classes. Only a row of no weight may have another label."""
    distinct, codes = factorize(y, name, n_rows)
    distinct = spelled_as(classes, distinct)
    positions = {label: position for position, label in enumerate(classes.tolist())}
    found: Array = np.array([positions.get(label, -1) for label in distinct.tolist()])[codes]
    unknown = found < 0
    if weights is not None:
        unknown &= weights != 0
    if unknown.any():
        label = distinct.tolist()[int(codes[unknown.argmax()])]
        raise ValueError(f"{name} holds the label {label!r}, which training did not see{advice}")
    return found.clip(0)


def spelled_as(classes: Array, labels: Array) -> Array:
    """The labels, as text if a reader has made whole numbers of classes that are text."""
    if labels.dtype.kind not in "iu" or not isinstance(classes.item(0), str):
        return labels
    texts = labels.astype(str)
    return texts if set(texts.tolist()) <= set(classes.tolist()) else labels


def labels_of(classes: Array) -> list[Any]:
    """The classes as plain values, from which their dtype restores them."""
    if classes.dtype.kind in "Mm":
        classes = classes.astype(np.int64)
    elif classes.dtype.kind == "f":
        classes = classes.astype(np.float64)
    return list(classes.tolist())


def class_totals(codes: Array, weights: Array | None, n_classes: int) -> Array:
    """For each class, a row of its total weight and the rounding error of that total.

    With the errors, the totals of partitions add up to the same bits as the total of all rows.
    """
    counts = np.bincount(codes.astype(np.intp), minlength=n_classes)
    if weights is None or not np.isfinite(weights.sum()):
        return np.column_stack([counts, np.zeros(n_classes)])
    totals = []
    for class_weights in np.split(weights[codes.argsort()], counts.cumsum()[:-1]):
        terms = class_weights.tolist()
        total = math.fsum(terms)
        totals.append((total, math.fsum([*terms, -total])))
    return np.array(totals)


def class_factors(class_weight: Any, classes: Array, codes: Array, weights: Array | None) -> Array:
    """The factor on the weight of each class's rows."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        totals = class_totals(codes, weights, len(classes))[:, 0]
        # A class that these rows lack, as those of a warm start may, takes no part in the balance.
        is_present = totals != 0
        factors = np.ones(len(classes))
        with np.errstate(all="ignore"):
            mean = totals[is_present].sum() / is_present.sum()
            factors[is_present] = np.abs(mean / totals[is_present])
        return factors
    if not isinstance(class_weight, Mapping):
        raise TypeError(f'class_weight must be None, "balanced" or a dict, not {class_weight!r}')
    labels = classes.tolist()
    # As in scikit-learn, a fold may lack a class, so spare keys are fine if no class is left out.
    spare = class_weight.keys() - set(labels)
    left_out = set(labels) - class_weight.keys()
    if spare and left_out:
        raise ValueError(f"class_weight names {sorted(spare, key=str)}, but y has {labels}")
    given = [class_weight.get(label, 1) for label in labels]
    factors = as_numbers(given, "class_weight", len(labels))
    if not (np.isfinite(factors).all() and factors.min() >= 0 and factors.max() > 0):
        raise ValueError("class_weight must be finite, not negative, and not all zero")
    return factors
