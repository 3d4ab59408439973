"""Reads pandas, Polars and Arrow data through narwhals. Plain numeric columns are not copied."""

from typing import Any

import narwhals as nw
import numpy as np

from rboost._columns import (
    Column,
    Sparsity,
    as_unsigned,
    from_array,
    from_codes,
    is_missing,
    native,
)
from rboost._typing import Array


def as_frame(X: Any) -> nw.DataFrame[Any] | None:
    """X as narwhals sees it, or None if it is no data frame."""
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError("X is a lazy frame; collect it first")
    return frame if isinstance(frame, nw.DataFrame) else None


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


def _values(series: nw.Series[Any]) -> Array:
    if series.implementation.is_pyarrow() and series.dtype == nw.Categorical:
        # PyArrow's own conversion puts one of the dictionary's values in the place of each null.
        encoded = series.to_native()
        return np.asarray(encoded.cast(encoded.type.value_type))
    return np.asarray(series.to_numpy())


def from_series(series: nw.Series[Any]) -> Column:
    """One column of a frame."""
    if _is_sparse_numbers(series):
        return _from_sparse(series.to_native().array)
    dtype = series.dtype
    if dtype.is_nested():
        raise TypeError(f"it holds {dtype}, which is not a number, text or a date")
    if dtype in (nw.Categorical, nw.Enum):
        if ordered := _ordered_codes(series):
            return from_codes(*ordered, "ordered_categories")
        return from_codes(*_factorize(series), "categories")
    if dtype == nw.String and not _holds_objects(series):
        return from_codes(*_factorize(series), "text")
    if dtype in (nw.Int128, nw.UInt128):
        # NumPy has no such type, and floats would merge neighbouring IDs.
        codes, digits = _factorize(series)
        return from_codes(codes, [int(number) for number in digits], "text")
    if dtype == nw.Boolean and series.null_count():
        series = series.cast(nw.Float32)
    return from_array(series.to_numpy())


def _is_sparse_numbers(series: nw.Series[Any]) -> bool:
    if not series.implementation.is_pandas():
        return False
    array = series.to_native().array
    return hasattr(array, "sp_values") and array.sp_values.dtype.kind in "biuf"


def _from_sparse(array: Any) -> Column:
    """A column from pandas's `SparseArray`, which stays sparse."""
    rows = as_unsigned(array.sp_index.to_int_index().indices)
    fill = np.nan if is_missing(array.fill_value) else float(array.fill_value)
    return Column(native(array.sp_values), sparsity=Sparsity(len(array), rows, fill))


def _holds_objects(series: nw.Series[Any]) -> bool:
    """Whether this is a pandas object column. Narwhals calls one text from its first few values."""
    return series.implementation.is_pandas_like() and bool(series.to_native().dtype == object)


def _ordered_codes(series: nw.Series[Any]) -> tuple[Array, list[Any]] | None:
    """Each row's position among all the declared categories, and those, if they have an order."""
    column = series.to_native()
    if series.implementation.is_polars():
        if series.dtype != nw.Enum:
            return None
        return column.to_physical().to_numpy(), column.dtype.categories.to_list()
    if series.implementation.is_pyarrow():
        return _ordered_arrow_codes(column)
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _ordered_arrow_codes(column.array.__arrow_array__())
    if not column.cat.ordered:
        return None
    return column.cat.codes.to_numpy(), column.cat.categories.tolist()


def _ordered_arrow_codes(chunked: Any) -> tuple[Array, list[Any]] | None:
    """Each chunk has its own dictionary, so there is an order only if those with values agree."""
    dictionaries = [chunk.dictionary for chunk in chunked.chunks if chunk.null_count < len(chunk)]
    if not (chunked.type.ordered and dictionaries):
        return None
    if not all(dictionary.equals(dictionaries[0]) for dictionary in dictionaries):
        return None
    codes = [chunk.indices.to_numpy(zero_copy_only=False) for chunk in chunked.chunks]
    return np.concatenate(codes), dictionaries[0].to_pylist()


def _factorize(series: nw.Series[Any]) -> tuple[Array, list[Any]]:
    """Each row's position among the distinct values, and those. Narwhals has no call for it."""
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_native().factorize()
        return codes, distinct.tolist()
    if series.implementation.is_polars():
        text = series.cast(nw.String)
        distinct = text.unique().drop_nulls().to_list()
        if not distinct:
            return np.full(len(text), -1), []
        return text.cast(nw.Enum(distinct)).to_native().to_physical().to_numpy(), distinct
    chunked = series.to_native()
    if series.dtype == nw.Categorical and chunked.num_chunks > 1:
        # Arrow cannot join dictionaries that hold a null, or that outgrow their index type.
        chunked = chunked.cast(chunked.type.value_type)
    encoded = chunked.dictionary_encode().unify_dictionaries().combine_chunks()
    return encoded.indices.to_numpy(zero_copy_only=False), encoded.dictionary.to_pylist()
