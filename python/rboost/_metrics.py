"""R² and the weights of `score`, for rows in memory and for partitions on a cluster."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from rboost._targets import as_numbers, as_weights
from rboost._typing import Array, Vector


def score_weights(sample_weight: Vector, n_rows: int) -> Array | None:
    if n_rows == 0:
        raise ValueError("X has no rows to score")
    weights = as_weights(sample_weight, "sample_weight", n_rows)
    if weights is not None and not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise ValueError("sample_weight must be finite, not negative, and not all zero")
    return weights


class Moments(NamedTuple):
    """What R² needs to know of some rows. Each field has a value for each output."""

    means: Array
    variances: Array
    mean_squared_errors: Array

    @classmethod
    def of(cls, predicted: Array, y: Vector, weights: Array | None, *, one_target: bool) -> Self:
        """With `one_target`, all outputs predict the same column, as several quantiles do."""
        n_rows = len(predicted)
        actual = as_numbers(y, "y", n_rows, order="C").reshape(n_rows, -1)
        if one_target and actual.shape[1] == 1:
            actual = actual.repeat(predicted.shape[1], axis=1)
        if actual.size != predicted.size or not np.isfinite(actual).all():
            raise ValueError("y must have one finite value for each prediction")
        errors = actual - predicted.reshape(n_rows, -1)
        means = np.average(actual, axis=0, weights=weights)
        variances = np.average((actual - means) ** 2, axis=0, weights=weights)
        return cls(means, variances, np.average(errors**2, axis=0, weights=weights))

    @classmethod
    def pooled(cls, parts: Sequence[Self], weights: Array) -> Self:
        """The moments of the rows of several parts, given each part's total weight."""
        part_means, variances, errors = map(np.array, zip(*parts, strict=True))
        means = np.average(part_means, axis=0, weights=weights)
        # By the law of total variance, the variance between the parts adds to that within them.
        variances += (part_means - means) ** 2
        return cls(
            means,
            np.average(variances, axis=0, weights=weights),
            np.average(errors, axis=0, weights=weights),
        )

    def r_squared(self) -> float:
        """The mean R² of the outputs."""
        errors = self.mean_squared_errors
        # As in scikit-learn, a constant target scores 1 if it is predicted exactly and 0 if not.
        unexplained = (errors > 0).astype(np.float64)
        np.divide(errors, self.variances, out=unexplained, where=self.variances > 0)
        return float(1 - unexplained.mean())
