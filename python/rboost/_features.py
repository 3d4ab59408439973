"""Converts X to one of the three forms that Rust reads in place: matrix, columns or sparse."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from rboost._columns import NATIVE, Column, from_array, from_objects, native
from rboost._typing import Array, Features

#: Taking one column out of a frame costs as much as copying this many rows of it.
_FEW_ROWS = 20_000
#: A frame with more values than this is never copied whole, which bounds the memory for copies.
_FEW_VALUES = 1 << 22


class Columns(NamedTuple):
    """A table whose columns may have names, and may differ in type."""

    names: list[str] | None
    #: Separate columns, or a matrix of plain numbers.
    columns: list[Column] | Array


class Sparse(NamedTuple):
    """A matrix in compressed sparse column (CSC) form."""

    n_rows: int
    starts: Array
    rows: Array
    values: Array


Table: TypeAlias = Array | Columns | Sparse


def as_table(X: Features) -> Table:
    """X in a form that Rust reads. Other libraries' types are told by their methods."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in NATIVE:
        return X
    if isinstance(X, Columns | Sparse):
        return X
    if hasattr(type(X), "tocsc"):
        return _from_sparse(X)
    if hasattr(type(X), "map_partitions"):
        raise TypeError("X is a Dask frame; compute it first, or use the estimators in rboost.dask")
    if isinstance(X, Mapping) or _is_series_row(X):
        return _from_records([_as_record(X)])
    if isinstance(X, list | tuple):
        return _from_sequence(X)
    if _is_record_batch(X):
        return _from_sequence([X])
    if _is_small_numeric_frame(X):
        return Columns(list(map(str, X.columns.tolist())), X.to_numpy())
    if not isinstance(X, np.ndarray):
        # This imports narwhals, which serving arrays and dicts does not need.
        from rboost._frames import read_frame

        if frame := read_frame(X):
            labels, columns = frame
            return Columns([str(label) for label in labels], columns)
    return _from_array(np.asanyarray(X))


def _is_series(X: Features) -> bool:
    return hasattr(type(X), "iloc") and X.ndim == 1


def _is_series_row(X: Features) -> bool:
    """Whether X is a pandas series labelled by names. With other labels, it may be a column."""
    return _is_series(X) and len(X) > 0 and all(isinstance(label, str) for label in X.index)


def _from_sequence(items: Sequence[Any]) -> Table:
    """Rows with names, rows without, or batches of Arrow rows."""
    if not items:
        raise ValueError("X has no rows")
    examples = {type(item): item for item in items}.values()
    if all(map(_is_record_batch, examples)):
        return as_table(_arrow_table(items))
    have_names = [isinstance(item, Mapping) or _is_series(item) for item in examples]
    if all(have_names):
        return _from_records([_as_record(item) for item in items])
    if any(have_names):
        raise TypeError("X mixes rows that have column names with rows that have none")
    return _from_lists(items)


def _is_record_batch(X: Any) -> bool:
    """Whether this is Arrow's `RecordBatch`. It can be only if PyArrow has been imported."""
    return isinstance(X, getattr(sys.modules.get("pyarrow"), "RecordBatch", ()))


def _arrow_table(batches: Sequence[Any]) -> Any:
    """Record batches as the table that narwhals reads, without a copy."""
    for index, batch in enumerate(batches):
        if batch.schema != batches[0].schema:
            raise ValueError(f"batches 0 and {index} of X differ in their columns or types")
    return sys.modules["pyarrow"].Table.from_batches(batches)


def _as_record(row: Any) -> Mapping[Any, Any]:
    """A dict or a pandas series as a dict."""
    if isinstance(row, Mapping):
        return row
    if not row.index.is_unique:
        repeated = row.index[row.index.duplicated()].unique().tolist()
        raise ValueError(f"a row of X has these column names more than once: {repeated}")
    return dict(zip(row.index.tolist(), row.tolist(), strict=True))


def _is_small_numeric_frame(X: Features) -> bool:
    """Whether X is a pandas frame that is quicker to copy whole than to take apart."""
    is_pandas_frame = hasattr(type(X), "iloc") and X.ndim == 2
    if not is_pandas_frame or len(X) > _FEW_ROWS or X.size > _FEW_VALUES:
        return False
    dtypes = set(X.dtypes.tolist())
    # Booleans beside numbers would make the copy an array of objects.
    return bool(dtypes) and dtypes <= NATIVE and all(dtype.kind != "b" for dtype in dtypes)


def _check_dimensions(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2-D, but has shape {shape}. Reshape your data: X.reshape(-1, 1) for "
            "one feature, or X.reshape(1, -1) for one row (of a frame, X.iloc[[row]])"
        )


def _from_array(X: Array) -> Table:
    if X.dtype.names and X.ndim == 1:
        names = list(X.dtype.names)
        return Columns(names, [from_array(X[name], f"column {name!r}") for name in names])
    _check_dimensions(X.shape)
    if X.dtype.kind in "biufc":
        return native(X, "X")
    columns = [np.asanyarray(X)[:, index].ravel() for index in range(X.shape[1])]
    if X.dtype.kind in "US":
        for index, column in enumerate(columns):
            _refuse_numbers_as_text(column, index)
    return Columns(None, [from_array(column, f"column {i}") for i, column in enumerate(columns)])


def _refuse_numbers_as_text(column: Array, index: int) -> None:
    """NumPy turns the numbers of a mixed table into text, and they would pass for categories."""
    try:
        column.astype(np.float64)
    except ValueError:
        return
    raise TypeError(f"column {index} holds numbers as text; use a data frame or dtype=object")


def _from_lists(rows: Sequence[Any]) -> Table:
    try:
        X = np.array(rows)
    except ValueError as error:
        raise ValueError("the rows of X differ in length") from error
    return _from_array(np.array(rows, dtype=object) if X.dtype.kind in "US" else X)


def _from_records(records: Sequence[Mapping[Any, Any]]) -> Columns:
    names = records[0].keys()
    for index, record in enumerate(records):
        if record.keys() != names:
            differing = sorted(map(str, record.keys() ^ names))
            raise ValueError(f"rows 0 and {index} of X differ in these keys: {differing}")
    columns = [from_objects([row[name] for row in records], f"column {name!r}") for name in names]
    return Columns([str(name) for name in names], columns)


def _from_sparse(X: Any) -> Sparse:
    _check_dimensions(X.shape)
    by_column = X.tocsc()
    if not by_column.has_canonical_format:
        by_column = by_column.copy() if by_column is X else by_column
        by_column.sum_duplicates()
    starts = _as_unsigned(by_column.indptr)
    rows = _as_unsigned(by_column.indices)
    return Sparse(X.shape[0], starts, rows, native(by_column.data, "X"))


def _as_unsigned(indices: Array) -> Array:
    return np.require(indices, requirements=["C", "A"]).view(f"u{indices.itemsize}")
