"""Reads pandas, Polars and Arrow data through narwhals. Plain numeric columns are not copied."""

from typing import Any

import narwhals as nw
import numpy as np

from rboost._columns import Column, from_array, from_codes
from rboost._typing import Array


def read_frame(X: Any) -> tuple[list[Any], list[Column]] | None:
    """The labels and columns of a data frame, or None for anything else."""
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect it first")
    if not isinstance(frame, nw.DataFrame):
        return None
    return frame.columns, [_column(series) for series in frame.iter_columns()]


def read_values(values: Any) -> Array:
    """A series, a frame or anything else that NumPy takes, as an array."""
    wrapped = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(wrapped, nw.Series | nw.DataFrame):
        return np.asarray(wrapped.to_numpy())
    return np.asarray(values)


def _column(series: "nw.Series[Any]") -> Column:
    dtype = series.dtype
    title = f"column {series.name!r}"
    if dtype.is_nested():
        raise TypeError(f"{title} holds {dtype}, which is not a number, text or a date")
    is_text = dtype == nw.String and not _holds_objects(series)
    if is_text or dtype in (nw.Categorical, nw.Enum):
        return from_codes(*_factorize(series))
    if dtype == nw.Boolean and series.null_count():
        series = series.cast(nw.Float32)
    return from_array(series.to_numpy(), title)


def _holds_objects(series: "nw.Series[Any]") -> bool:
    """Whether this is a pandas object column. Narwhals calls one text from its first few values."""
    return series.implementation.is_pandas_like() and bool(series.to_native().dtype == object)


def _factorize(series: "nw.Series[Any]") -> tuple[Array, list[Any]]:
    """Each row's position among the distinct values, and those. Narwhals has no call for it."""
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_native().factorize()
        return codes, distinct.tolist()
    if series.implementation.is_polars():
        text = series.cast(nw.String)
        distinct = text.unique().drop_nulls().to_list()
        return text.cast(nw.Enum(distinct)).to_native().to_physical().to_numpy(), distinct
    encoded = series.to_native().dictionary_encode().unify_dictionaries().combine_chunks()
    return encoded.indices.to_numpy(zero_copy_only=False), encoded.dictionary.to_pylist()
