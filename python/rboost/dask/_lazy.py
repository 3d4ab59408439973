"""Predictions and scores, partition by partition."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd

from rboost._estimator import Rows
from rboost._targets import as_weights, factorize
from rboost._tasks import Regressor, r_squared, score_weights
from rboost._typing import Array
from rboost.dask import _parts


def predict(estimator: Any, method: str, X: Any, offset: Any) -> Any:
    """An array for an array. For a data frame, a series or a frame on its index."""
    X = _parts.whole_rows(X)
    offsets = [] if offset is None else [_parts.like(_parts.aligned(offset, X, "offset"), X)]
    blank = np.full((1, X.shape[1]), np.nan)
    # A row of missing values tells the result's shape and type, and shows wrong columns at once.
    nothing = getattr(estimator, method)(
        blank if isinstance(X, da.Array) else pd.DataFrame(blank, columns=X.columns)
    )[:0]
    call = partial(_predict, estimator, method, nothing)
    if isinstance(X, da.Array):
        axes = "rabc"[: nothing.ndim]
        indexed = [item for values in offsets for item in (values, "ro"[: np.ndim(values)] or None)]
        tail = dict(zip(axes[1:], nothing.shape[1:], strict=True))
        return da.blockwise(
            call,
            axes,
            X,
            "rx",
            *indexed,
            new_axes=tail,
            concatenate=True,
            align_arrays=False,
            meta=nothing,
        )
    if nothing.ndim > 2:
        return X.map_partitions(call, *offsets, meta=nothing)
    names = None
    if method in ("predict_proba", "predict_log_proba"):
        names = estimator.classes_
    elif method == "shap_values":
        names = estimator.model_._titles
    as_pandas = partial(_as_pandas, call, names)
    return X.map_partitions(as_pandas, *offsets, meta=as_pandas(X._meta))


def _predict(estimator: Any, method: str, nothing: Array, X: Any, *offset: Any) -> Array:
    arguments = (
        {"offset": _parts.checked("", X, None, None, *offset, None).offset} if offset else {}
    )
    return getattr(estimator, method)(X, **arguments) if X.shape[0] else nothing


def _as_pandas(call: Any, names: Any, X: pd.DataFrame, *offset: Any) -> Any:
    values = call(X, *offset)
    return (
        pd.Series(values, X.index, values.dtype)
        if values.ndim == 1
        else pd.DataFrame(values, X.index, names)
    )


def score(estimator: Any, rows: Rows) -> float:
    parts = _parts.partitions(rows)
    results, summaries = dask.compute(
        [dask.delayed(partial(_score, estimator))(part) for part in parts],
        [dask.delayed(_parts.summarise)(part, False) for part in parts],
    )
    _parts.check_queries(summaries, "qid")
    if not any(results):
        raise ValueError("X has no rows of any weight")
    weights, *figures = (np.array(column) for column in zip(*filter(None, results), strict=True))
    if not isinstance(estimator, Regressor):
        return float(np.average(figures[0], weights=weights))
    means, spreads, errors = figures
    spreads += (means - np.average(means, 0, weights)) ** 2
    return r_squared(np.average(spreads, 0, weights), np.average(errors, 0, weights))


def _score(estimator: Any, part: Rows) -> tuple[Any, ...] | None:
    """A partition's weight, and its score or a regressor's moments."""
    n_rows = part.X.shape[0]
    weights = as_weights(
        1.0 if part.sample_weight is None else part.sample_weight, "sample_weight", n_rows
    )
    if weights is None or not weights.any():
        return None
    score_weights(weights, n_rows)
    offset = {} if part.offset is None else {"offset": part.offset}
    if hasattr(estimator, "_moments"):
        return weights.sum(), *estimator._moments(
            estimator.predict(part.X, **offset), part.y, weights
        )
    if hasattr(estimator, "classes_"):
        return weights.sum(), estimator.score(part.X, part.y, weights, **offset)
    found = estimator.score(part.X, part.y, weights, qid=part.qid, **offset)
    # A query counts by the mean weight of its rows.
    queries = factorize(part.qid, "qid", n_rows)[1][weights > 0]
    return (weights[weights > 0] / np.bincount(queries)[queries]).sum(), found
