"""Dask collections as partitions of rows, and what the client may know of those."""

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
from rboost._targets import as_weights, class_totals, factorize
from rboost._typing import Array


def is_lazy(values: Any) -> bool:
    return bool(dask.is_dask_collection(values))


def whole_rows(X: Any) -> Any:
    """X with all columns in each partition."""
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, but has {X.ndim} dimensions")
    return X.rechunk({1: -1}) if isinstance(X, da.Array) else X


def aligned(values: Any, X: Any, name: str) -> Any:
    """A value for each row, in partitions like X's."""
    if values is None or np.isscalar(values):
        return values
    if not is_lazy(values):
        values = da.from_array(np.asarray(values), chunks=-1)
    if isinstance(values, da.Array) and values.ndim == 2:
        values = whole_rows(values)
    known = [
        part.chunks[0] for part in (X, values) if isinstance(part, da.Array) and part.shape[0] >= 0
    ]
    # Partitions of unknown lengths are taken to match, and are checked when they are computed.
    if values.npartitions == X.npartitions and known[:1] == known[1:]:
        return values
    if hasattr(X, "iloc") and hasattr(values, "iloc"):
        raise ValueError(f"{name} must have the same partitions as X")
    lengths, values = _with_lengths(X).chunks[0], _with_lengths(values)
    if len(values) != sum(lengths):
        raise ValueError(f"{name} has {len(values)} rows, but X has {sum(lengths)}")
    return values.rechunk((lengths, *values.shape[1:]))


def like(values: Any, X: Any) -> Any:
    """Aligned values as the kind of collection that X is."""
    if not is_lazy(values) or isinstance(values, da.Array) == isinstance(X, da.Array):
        return values
    if isinstance(X, da.Array):
        return values.to_dask_array(lengths=X.chunks[0] if X.shape[0] >= 0 else None)
    return dd.from_dask_array(values, index=X.index)


def _with_lengths(values: Any) -> Any:
    """An array whose partitions' lengths are known, which can take a pass over them."""
    if not isinstance(values, da.Array):
        return values.to_dask_array(lengths=True)
    return values.copy().compute_chunk_sizes() if np.isnan(values.shape[0]) else values


def partitions(rows: Rows, suffix: str = "") -> list[Any]:
    """A delayed `Rows` for each partition."""
    if rows.y is None:
        raise ValueError(f"this requires y{suffix} to be passed")
    X = whole_rows(rows.X)
    fields = [
        X,
        *(
            aligned(values, X, name + suffix)
            for name, values in zip(Rows._fields[1:], rows[1:], strict=True)
        ),
    ]
    pieces = [_pieces(values) if is_lazy(values) else [values] * X.npartitions for values in fields]
    return [dask.delayed(checked)(suffix, *part) for part in zip(*pieces, strict=True)]


def _pieces(values: Any) -> list[Any]:
    pieces = values.to_delayed(optimize_graph=False)
    return list(pieces.ravel() if isinstance(values, da.Array) else pieces)


def checked(suffix: str, X: Any, *others: Any) -> Rows:
    """Joining partitions would hide that they do not match."""
    n_rows = X.shape[0]
    others = tuple(np.full(n_rows, values) if np.isscalar(values) else values for values in others)
    for name, values in zip(Rows._fields[1:], others, strict=True):
        both_indexed = hasattr(X, "iloc") and hasattr(values, "iloc")
        if values is not None and (
            len(values) != n_rows or (both_indexed and not X.index.equals(values.index))
        ):
            raise ValueError(f"a partition of {name}{suffix} does not have the rows of X{suffix}'s")
    return Rows(X, *others)


def joined(parts: Sequence[Rows]) -> Rows:
    def join(pieces: Sequence[Any]) -> Any:
        if pieces[0] is None or len(pieces) == 1:
            return pieces[0]
        if sparse.issparse(pieces[0]):
            return sparse.vstack(pieces)
        if hasattr(pieces[0], "iloc"):
            return concat(list(pieces), ignore_index=True, ignore_order=True)
        return (np.ma if any(map(np.ma.isMaskedArray, pieces)) else np).concatenate(pieces)

    return Rows(*map(join, zip(*parts, strict=True)))


class Summary(NamedTuple):
    n_rows: int
    #: The distinct labels, each twice, and two terms of each one's weight.
    labels: tuple[Array, Array] | None = None
    queries: Array | None = None


def summarise(part: Rows, with_labels: bool) -> Summary:
    n_rows, labels = part.X.shape[0], None
    if n_rows and with_labels:
        distinct, codes = factorize(part.y, "y", n_rows)
        weights = as_weights(part.sample_weight, "sample_weight", n_rows)
        labels = distinct.repeat(2), class_totals(codes, weights, len(distinct)).ravel()
    has_queries = n_rows and part.qid is not None
    return Summary(n_rows, labels, factorize(part.qid, "qid", n_rows)[0] if has_queries else None)


def all_labels(summaries: Sequence[Summary]) -> tuple[Array, Array] | None:
    found = [summary.labels for summary in summaries if summary.labels]
    return (
        (np.concatenate([pair[0] for pair in found]), np.concatenate([pair[1] for pair in found]))
        if found
        else None
    )


def check_queries(summaries: Sequence[Summary], name: str) -> None:
    found = [summary.queries for summary in summaries if summary.queries is not None]
    queries = pd.Index(np.concatenate(found) if found else [])
    if queries.has_duplicates:
        raise ValueError(
            f"the query {queries[queries.duplicated()].tolist()[0]!r} of {name} has rows in "
            f"several partitions; shuffle on {name} first, so that each query lies in one"
        )
