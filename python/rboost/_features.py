"""Converts X to one of the three forms that Rust reads in place: matrix, columns or sparse."""

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rboost._columns import (
    NATIVE,
    Column,
    as_unsigned,
    from_array,
    from_objects,
    native,
    read_column,
)
from rboost._typing import Array, Features

#: Taking one column out of a frame costs as much as copying this many rows of it.
_FEW_ROWS = 20_000
#: A frame with more values than this is never copied whole, which bounds the memory for copies.
_FEW_VALUES = 1 << 22
#: From here on, a float cannot hold every integer.
_MAX_EXACT_FLOAT = 2.0**53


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


type Table = Array | Columns | Sparse
#: From the labels of X's columns to the positions of those to read, or None to read all.
type ColumnChooser = Callable[[Sequence[Any]], Sequence[int] | None]


def as_table(X: Features, choose: ColumnChooser | None = None) -> Table:
    """X in a form that Rust reads. Other libraries' types are told by their methods.

    A fitted model passes `choose`. Columns that it leaves out are never read, so they may hold
    anything.
    """
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype in NATIVE:
        return X
    if isinstance(X, Columns | Sparse):
        return X
    if hasattr(type(X), "tocsc"):
        return _from_sparse(X)
    if hasattr(type(X), "map_partitions"):
        raise TypeError("X is a Dask frame; compute it first, or use the estimators in rboost.dask")
    if isinstance(X, Mapping) or _is_series_row(X):
        return _from_records([_as_record(X)], choose)
    if isinstance(X, list | tuple):
        return _from_sequence(X, choose)
    if _is_record_batch(X):
        return _from_sequence([X], choose)
    if hasattr(type(X), "iloc") and X.ndim == 2:
        if choose and (positions := choose(X.columns.tolist())) is not None:
            X = X.iloc[:, positions]
        if (matrix := _small_numeric_matrix(X)) is not None:
            return Columns(list(map(str, X.columns.tolist())), matrix)
        if choose and len(X) == 1 and X.columns.is_unique:
            # Reading one row's cells as objects is several times quicker than taking its columns.
            cells = dict(zip(X.columns.tolist(), X.to_numpy(object)[0].tolist(), strict=True))
            return _from_records([cells], None)
    if not isinstance(X, np.ndarray):
        # This imports narwhals, which serving arrays and dicts does not need.
        from rboost._frames import as_frame, from_series

        if (frame := as_frame(X)) is not None:
            labels = _chosen(frame.columns, choose)
            return _from_named(labels, frame.get_column, from_series)
    return _from_array(np.asanyarray(X), choose)


def _chosen(labels: Sequence[Any], choose: ColumnChooser | None) -> Sequence[Any]:
    positions = choose(labels) if choose else None
    return labels if positions is None else [labels[position] for position in positions]


def _from_named(
    labels: Sequence[Any], get: Callable[[Any], Any], convert: Callable[[Any], Column]
) -> Columns:
    """The columns of these labels, each fetched by `get` and then converted."""
    columns = [read_column(convert, get(label), label) for label in labels]
    return Columns([str(label) for label in labels], columns)


def _is_series(X: Features) -> bool:
    return hasattr(type(X), "iloc") and X.ndim == 1


def _is_series_row(X: Features) -> bool:
    """Whether X is a pandas series labelled by names. With other labels, it may be a column."""
    return _is_series(X) and len(X) > 0 and all(isinstance(label, str) for label in X.index)


def _from_sequence(items: Sequence[Any], choose: ColumnChooser | None) -> Table:
    """Rows with names, rows without, or batches of Arrow rows."""
    if not items:
        raise ValueError("X has no rows")
    examples = {type(item): item for item in items}.values()
    if all(map(_is_record_batch, examples)):
        return as_table(_arrow_table(items), choose)
    have_names = [isinstance(item, Mapping) or _is_series(item) for item in examples]
    if all(have_names):
        return _from_records([_as_record(item) for item in items], choose)
    if any(have_names):
        raise TypeError("X mixes rows that have column names with rows that have none")
    return _from_lists(items, choose)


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


def _small_numeric_matrix(X: Features) -> Array | None:
    """A pandas frame as a matrix, if copying it whole is exact and quicker than taking it apart."""
    if len(X) > _FEW_ROWS or X.size > _FEW_VALUES:
        return None
    dtypes = set(X.dtypes.tolist())
    # Booleans beside numbers would make the copy an array of objects.
    if not dtypes or not dtypes <= NATIVE or any(dtype.kind == "b" for dtype in dtypes):
        return None
    matrix: Array = X.to_numpy()
    may_be_rounded = len(dtypes) > 1 and (np.abs(matrix) >= _MAX_EXACT_FLOAT).any()
    return None if may_be_rounded else matrix


def _check_dimensions(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2-D, but has shape {shape}. Reshape your data: X.reshape(-1, 1) for "
            "one feature, or X.reshape(1, -1) for one row (of a frame, X.iloc[[row]])"
        )


def _from_array(X: Array, choose: ColumnChooser | None) -> Table:
    if X.dtype.names and X.ndim == 1:
        return _from_named(_chosen(X.dtype.names, choose), X.__getitem__, from_array)
    _check_dimensions(X.shape)
    if X.dtype.kind in "biufc":
        return native(X)
    columns = [np.asanyarray(X)[:, index].ravel() for index in range(X.shape[1])]
    # A fitted model knows what each column holds, so only training is in doubt.
    if X.dtype.kind in "US" and choose is None:
        for index, column in enumerate(columns):
            _refuse_numbers_as_text(column, index)
    return Columns(None, [read_column(from_array, column, i) for i, column in enumerate(columns)])


def _refuse_numbers_as_text(column: Array, index: int) -> None:
    """NumPy turns the numbers of a mixed table into text, and they would pass for categories."""
    try:
        column.astype(np.float64)
    except ValueError:
        return
    raise TypeError(f"column {index} holds numbers as text; use a data frame or dtype=object")


def _from_lists(rows: Sequence[Any], choose: ColumnChooser | None) -> Table:
    try:
        X = np.array(rows)
    except ValueError as error:
        raise ValueError("the rows of X differ in length") from error
    return _from_array(np.array(rows, dtype=object) if X.dtype.kind in "US" else X, choose)


def _from_records(records: Sequence[Mapping[Any, Any]], choose: ColumnChooser | None) -> Columns:
    if not records[0]:
        raise ValueError("a row of X has no keys, but needs one for each column")
    labels = _chosen(list(records[0]), choose)
    keys = records[0].keys()
    for index, record in enumerate(records):
        if record.keys() != keys and (differing := set(_chosen(list(record), choose)) ^ {*labels}):
            names = sorted(map(str, differing))
            raise ValueError(f"rows 0 and {index} of X differ in these keys: {names}")
    return _from_named(labels, lambda label: [row[label] for row in records], from_objects)


def _from_sparse(X: Any) -> Sparse:
    _check_dimensions(X.shape)
    by_column = X.tocsc()
    if not by_column.has_canonical_format:
        by_column = by_column.copy() if by_column is X else by_column
        by_column.sum_duplicates()
    starts = as_unsigned(by_column.indptr)
    rows = as_unsigned(by_column.indices)
    return Sparse(X.shape[0], starts, rows, native(by_column.data))
