"""Predictions and scores, partition by partition."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pandas as pd

from rboost._estimator import Rows
from rboost._metrics import Moments, score_weights
from rboost._targets import as_weights, factorize
from rboost._tasks import Classifier, Regressor
from rboost._typing import Array
from rboost.dask import _parts


def predict(estimator: Any, method: str, X: Any, offset: Any) -> Any:
    """An array for an array. For a data frame, a series or a frame on its index."""
    X = _parts.whole_rows(X)
    offsets = []
    if offset is not None:
        _parts.check_indexes(Rows(X, None, offset=offset))
        offsets.append(_parts.aligned(offset, X, "offset"))

    # A row of missing values tells the result's shape and type, and shows wrong columns at once.
    missing_row: Any = np.full((1, X.shape[1]), np.nan)
    if not isinstance(X, da.Array):
        missing_row = pd.DataFrame(missing_row, columns=X.columns)
    empty = getattr(estimator, method)(missing_row)[:0]

    call = partial(_predict_partition, estimator, method, empty)
    if isinstance(X, da.Array):
        return _map_blocks(call, X, list(map(_parts.as_array, offsets)), empty)
    if empty.ndim > 2:
        return X.map_partitions(call, *offsets, meta=empty)
    names = None
    if method in ("predict_proba", "predict_log_proba") and not estimator.model_._n_labels:
        names = estimator.classes_
    elif method == "shap_values":
        names = estimator.model_._display_names
    as_pandas = partial(_as_pandas, call, names)
    meta = as_pandas(X._meta)
    if not any(map(_parts.is_lazy, offsets)):
        return X.map_partitions(as_pandas, *offsets, meta=meta)
    pieces = map(dask.delayed(as_pandas), *map(_parts.pieces_of, (X, *offsets)), strict=True)
    return _parts.from_pieces(list(pieces), meta, X.divisions)


def _map_blocks(call: Callable[..., Array], X: Any, offsets: list[Any], empty: Array) -> Any:
    """Call a function on each block of rows. `empty` is its result for no rows."""
    # `blockwise` names axes by letters: r is the rows, x the columns of X, o those of the offset,
    # and a, b and c the further axes of the result.
    arguments = [X, "rx"]
    for offset in offsets:
        arguments += [offset, "ro"[: np.ndim(offset)] or None]
    result_axes = "rabc"[: empty.ndim]
    return da.blockwise(
        call,
        result_axes,
        *arguments,
        new_axes=dict(zip(result_axes[1:], empty.shape[1:], strict=True)),
        concatenate=True,
        align_arrays=False,
        meta=empty,
    )


def _predict_partition(
    estimator: Any, method: str, empty: Array, X: Any, offset: Any = None
) -> Array:
    arguments = {}
    if offset is not None:
        arguments["offset"] = _parts.checked("", *Rows(X, None, offset=offset)).offset
    return getattr(estimator, method)(X, **arguments) if X.shape[0] else empty


def _as_pandas(call: Callable[..., Array], names: Any, X: pd.DataFrame, *offset: Any) -> Any:
    values = call(X, *offset)
    if values.ndim == 1:
        return pd.Series(values, index=X.index, dtype=values.dtype)
    return pd.DataFrame(values, index=X.index, columns=names)


class _PartitionScore(NamedTuple):
    #: How much the partition counts.
    weight: float
    #: Its accuracy or NDCG, or a regressor's `Moments`.
    value: Any


def score(estimator: Any, rows: Rows) -> float:
    """The score of all rows, pooled from those of the partitions."""
    parts = _parts.partitions(rows)
    results, summaries = dask.compute(
        [dask.delayed(partial(_score_partition, estimator))(part) for part in parts],
        [dask.delayed(_parts.summarise)(part, False) for part in parts],
    )
    _parts.check_queries(summaries, "qid")
    scores = [result for result in results if result is not None]
    if not scores:
        raise ValueError("X has no rows of any weight")
    weights = np.array([score.weight for score in scores])
    values = [score.value for score in scores]
    if isinstance(estimator, Regressor):
        return Moments.pooled(values, weights).r_squared()
    return float(np.average(values, weights=weights))


def _score_partition(estimator: Any, part: Rows) -> _PartitionScore | None:
    """A partition's score, or None if it has no rows of any weight."""
    n_rows = part.X.shape[0]
    sample_weight = 1.0 if part.sample_weight is None else part.sample_weight
    weights = as_weights(sample_weight, "sample_weight", n_rows)
    if weights is None or not weights.any():
        return None
    # This refuses negative and infinite weights.
    score_weights(weights, n_rows)
    offset = {} if part.offset is None else {"offset": part.offset}
    if isinstance(estimator, Regressor):
        predicted = estimator.predict(part.X, **offset)  # type: ignore[attr-defined]
        return _PartitionScore(weights.sum(), estimator._moments(predicted, part.y, weights))
    if isinstance(estimator, Classifier):
        return _PartitionScore(weights.sum(), estimator.score(part.X, part.y, weights, **offset))

    ndcg = estimator.score(part.X, part.y, weights, qid=part.qid, **offset)
    # A query counts by the mean weight of its rows.
    _, queries = factorize(part.qid, "qid", n_rows)
    queries = queries[weights > 0]
    query_sizes = np.bincount(queries)[queries]
    return _PartitionScore((weights[weights > 0] / query_sizes).sum(), ndcg)
