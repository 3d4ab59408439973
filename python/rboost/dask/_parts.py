"""Splits Dask collections into matching partitions of rows, and summarises those for the client."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from scipy import sparse

from rboost._estimator import Rows
from rboost._groups import group_numbers
from rboost._targets import as_weights, broadcast_scalar, class_totals, factorize
from rboost._typing import Array

#: Dask's settings belong to the process, so two threads could restore each other's changes.
_CONFIG_LOCK = threading.Lock()


def is_lazy(values: Any) -> bool:
    return bool(dask.is_dask_collection(values))


def whole_rows(X: Any) -> Any:
    """X with all columns in each partition."""
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, but has {X.ndim} dimensions")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) else X


def check_indexes(rows: Rows, suffix: str = "") -> None:
    """Refuse pandas values beside a Dask frame, unless they have its index in the same order.

    They are paired with its rows by position, but Dask reorders rows, as `from_pandas` does.
    """
    indexes = {
        name: values.index
        for name, values in zip(Rows._fields, rows, strict=True)
        if isinstance(values, pd.Series | pd.DataFrame)
    }
    if not (indexes and isinstance(rows.X, dd.DataFrame)):
        return
    expected = rows.X.index.compute()
    for name, index in indexes.items():
        # Dask turns an index of Python strings into Arrow's, which pandas 2 calls unequal.
        if not (index.equals(expected) or index.astype(object).equals(expected.astype(object))):
            raise ValueError(
                f"{name}{suffix} does not have the index of X{suffix} in the same order (Dask's "
                f"from_pandas sorts rows by index); take both from one Dask frame, or pass "
                f"{name}{suffix}.to_numpy() if the rows do match by position"
            )


def aligned(values: Any, X: Any, name: str) -> Any:
    """A value for each row, in partitions like X's."""
    if values is None or np.isscalar(values):
        return values
    if not is_lazy(values):
        values = da.from_array(np.asarray(values), chunks=-1)
    if isinstance(values, da.Array) and values.ndim == 2:
        values = whole_rows(values)
    # Partitions of unknown lengths are taken to match, and are checked when they are computed.
    if values.npartitions == X.npartitions and _known_lengths(values) == _known_lengths(X):
        return values
    if hasattr(X, "iloc") and hasattr(values, "iloc"):
        raise ValueError(f"{name} must have the same partitions as X")
    lengths = _lengths(X)
    values = _with_lengths(values)
    if len(values) != sum(lengths):
        raise ValueError(f"{name} has {len(values)} rows, but X has {sum(lengths)}")
    return values.rechunk((lengths, *values.shape[1:]))


def as_array(values: Any) -> Any:
    """A Dask frame or series as an array with the same partitions. Anything else is left alone."""
    if not isinstance(values, dd.DataFrame | dd.Series):
        return values
    meta = np.asarray(values._meta)
    shape = (np.nan, *meta.shape[1:])
    pieces = map(dask.delayed(np.asarray), pieces_of(values))
    return da.concatenate([da.from_delayed(piece, shape, meta=meta) for piece in pieces])


def pieces_of(values: Any) -> list[Any]:
    """A delayed value for each partition.

    Dask's optimizer is kept out. It merges the partitions of Parquet files, and the fewer columns
    are read, the more it merges, so collections with the same partitions would no longer match.
    """
    pieces = values.to_delayed(optimize_graph=False)
    return list(pieces.ravel() if isinstance(values, da.Array) else pieces)


def from_pieces(pieces: list[Any], meta: Any, divisions: tuple[Any, ...]) -> Any:
    """A Dask frame or series of exactly these partitions."""
    # Otherwise, Dask would turn whatever a column of objects holds into text.
    with _CONFIG_LOCK, dask.config.set({"dataframe.convert-string": False}):
        return dd.from_delayed(pieces, meta, divisions, verify_meta=False)


def _known_lengths(values: Any) -> tuple[int, ...] | None:
    """The lengths of the partitions, if Dask knows them without computing anything."""
    if isinstance(values, da.Array) and not np.isnan(values.shape[0]):
        return tuple(values.chunks[0])
    return None


def _lengths(X: Any) -> tuple[int, ...]:
    """The lengths of the partitions, which can take a pass over them."""
    return _known_lengths(X) or tuple(dask.compute(*(piece.shape[0] for piece in pieces_of(X))))


def _with_lengths(values: Any) -> Any:
    """An array whose partitions' lengths are known, which can take a pass over them."""
    values = as_array(values)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values


def partitions(rows: Rows, suffix: str = "") -> list[Any]:
    """A delayed `Rows` for each partition."""
    if rows.y is None:
        raise ValueError(f"this requires y{suffix} to be passed")
    check_indexes(rows, suffix)
    if not is_lazy(rows.groups):
        rows = rows._replace(groups=group_numbers(rows.groups))
    X = whole_rows(rows.X)
    fields = [X]
    for name, values in zip(Rows._fields[1:], rows[1:], strict=True):
        fields.append(aligned(values, X, name + suffix))
    pieces = [
        pieces_of(values) if is_lazy(values) else [values] * X.npartitions for values in fields
    ]
    return [dask.delayed(checked)(suffix, *part) for part in zip(*pieces, strict=True)]


def checked(suffix: str, X: Any, *others: Any) -> Rows:
    """One partition's rows. Lengths are checked here, as concatenating would hide a mismatch."""
    n_rows = X.shape[0]
    others = tuple(broadcast_scalar(values, n_rows) for values in others)
    for name, values in zip(Rows._fields[1:], others, strict=True):
        if values is None:
            continue
        both_indexed = hasattr(X, "iloc") and hasattr(values, "iloc")
        if len(values) != n_rows or (both_indexed and not X.index.equals(values.index)):
            raise ValueError(f"a partition of {name}{suffix} does not have the rows of X{suffix}'s")
    rows = Rows(X, *others)
    return rows._replace(groups=group_numbers(rows.groups))


def concatenate(parts: Sequence[Rows]) -> Rows:
    """The rows of several partitions, one after another."""

    def join(pieces: Sequence[Any]) -> Any:
        if pieces[0] is None or len(pieces) == 1:
            return pieces[0]
        if sparse.issparse(pieces[0]):
            return sparse.vstack(pieces)
        if hasattr(pieces[0], "iloc"):
            joined = concat(list(pieces), ignore_index=True, ignore_order=True)
            return _with_common_orders(joined, pieces) if joined.ndim == 2 else joined
        module = np.ma if any(map(np.ma.isMaskedArray, pieces)) else np
        return module.concatenate(pieces)

    return Rows(*map(join, zip(*parts, strict=True)))


def _with_common_orders(joined: pd.DataFrame, pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Give back to each column the order of its categories, if its pieces agree on one.

    Rust applies the same rule between workers: a piece of only missing values has no say.
    """
    for position, dtypes in enumerate(zip(*(piece.dtypes for piece in pieces), strict=False)):
        if not any(map(_is_ordered, dtypes)):
            continue
        columns = [piece.iloc[:, position] for piece in pieces]
        declared = [column.dtype for column in columns if column.notna().any()]
        if declared and all(_is_ordered(dtype) and dtype == declared[0] for dtype in declared):
            joined.isetitem(position, joined.iloc[:, position].astype(declared[0]))
    return joined


def _is_ordered(dtype: Any) -> bool:
    return isinstance(dtype, pd.CategoricalDtype) and bool(dtype.ordered)


class Summary(NamedTuple):
    """What the client learns about a partition."""

    n_rows: int
    #: Labels and weights. Each distinct label comes twice: with its total weight, and with the
    #: rounding error of that total.
    labels: tuple[Array, Array] | None = None
    #: The distinct queries.
    queries: Array | None = None


def summarise(part: Rows, with_labels: bool) -> Summary:
    n_rows = part.X.shape[0]
    if n_rows == 0:
        return Summary(0)
    labels = None
    if with_labels:
        distinct, codes = factorize(part.y, "y", n_rows)
        weights = as_weights(part.sample_weight, "sample_weight", n_rows)
        labels = (distinct.repeat(2), class_totals(codes, weights, len(distinct)).ravel())
    queries = None
    if part.qid is not None:
        queries, _ = factorize(part.qid, "qid", n_rows)
    return Summary(n_rows, labels, queries)


def all_labels(summaries: Sequence[Summary]) -> tuple[Array, Array] | None:
    """The labels and weights of all partitions, or None if no labels were summarised."""
    found = [summary.labels for summary in summaries if summary.labels]
    if not found:
        return None
    labels, weights = zip(*found, strict=True)
    return np.concatenate(labels), np.concatenate(weights)


def check_queries(summaries: Sequence[Summary], name: str) -> None:
    """Refuse a query that is spread over partitions, since its rows are ranked together."""
    found = [summary.queries for summary in summaries if summary.queries is not None]
    queries = pd.Index(np.concatenate(found) if found else [])
    if queries.has_duplicates:
        spread = queries[queries.duplicated()].tolist()[0]
        raise ValueError(
            f"the query {spread!r} of {name} has rows in "
            f"several partitions; shuffle on {name} first, so that each query lies in one"
        )
