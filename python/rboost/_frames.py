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
    if isinstance(wrapped, nw.Series):
        return _values(wrapped)
    if not isinstance(wrapped, nw.DataFrame):
        return np.asarray(values)
    if wrapped.implementation.is_pyarrow():
        return np.column_stack([_values(series) for series in wrapped.iter_columns()])
    return np.asarray(wrapped.to_numpy())


def _values(series: "nw.Series[Any]") -> Array:
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        # PyArrow's own conversion puts one of the dictionary's values in the place of each null.
        encoded = series.to_native()
        return np.asarray(encoded.cast(encoded.type.value_type))
    return np.asarray(series.to_numpy())


def _column(series: "nw.Series[Any]") -> Column:
    dtype = series.dtype
    title = f"column {series.name!r}"
    if dtype.is_nested():
        raise TypeError(f"{title} holds {dtype}, which is not a number, text or a date")
    is_text = dtype == nw.String and not _holds_objects(series)
    is_categorical = dtype in (nw.Categorical, nw.Enum)
    if is_categorical and (ordered := _ordered_codes(series)):
        return from_codes(*ordered, is_ordered=True)
    if is_text or is_categorical:
        return from_codes(*_factorize(series))
    if dtype == nw.Boolean and series.null_count():
        series = series.cast(nw.Float32)
    return from_array(series.to_numpy(), title)


def _holds_objects(series: "nw.Series[Any]") -> bool:
    """Whether this is a pandas object column. Narwhals calls one text from its first few values."""
    return series.implementation.is_pandas_like() and bool(series.to_native().dtype == object)


def _ordered_codes(series: "nw.Series[Any]") -> tuple[Array, list[Any]] | None:
    """Each row's position among all the declared categories, and those, if they have an order."""
    native = series.to_native()
    if series.implementation.is_polars():
        if series.dtype != nw.Enum:
            return None
        return native.to_physical().to_numpy(), native.dtype.categories.to_list()
    if series.implementation.is_pyarrow():
        return _ordered_arrow_codes(native)
    if hasattr(native.dtype, "pyarrow_dtype"):
        return _ordered_arrow_codes(native.array.__arrow_array__())
    if not native.cat.ordered:
        return None
    return native.cat.codes.to_numpy(), native.cat.categories.tolist()


def _ordered_arrow_codes(chunked: Any) -> tuple[Array, list[Any]] | None:
    """Each chunk has its own dictionary, so there is an order only if those with values agree."""
    dictionaries = [chunk.dictionary for chunk in chunked.chunks if chunk.null_count < len(chunk)]
    if not (chunked.type.ordered and dictionaries):
        return None
    if not all(dictionary.equals(dictionaries[0]) for dictionary in dictionaries):
        return None
    codes = [chunk.indices.to_numpy(zero_copy_only=False) for chunk in chunked.chunks]
    return np.concatenate(codes), dictionaries[0].to_pylist()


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
