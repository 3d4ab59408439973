"""Gradient boosting for the time until an event."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from rboost import _core
from rboost._estimator import LabelEncoder, Rows
from rboost._fields import SurvivalFields
from rboost._frames import read_values
from rboost._gradient import GradientBoosting
from rboost._help import documented
from rboost._public import public
from rboost._targets import Dataset, as_numbers
from rboost._typing import Array, Features, Vector

_FORM = "a record array or a frame of (event, time), in that order"


@public
@documented
@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingSurvival(GradientBoosting, SurvivalFields):
    """Gradient-boosted trees for the time until an event, which some rows have yet to have.

    As in scikit-survival, `y` is a record array or a frame of (event, time). `event` is false for a
    censored row, which was followed only up to `time`. `predict` gives a risk: higher is sooner.
    """

    _booster = "GradientBoostingSurvival"

    def predict_survival(self, X: Features, times: Vector, *, offset: Vector = None) -> Array:
        """The probability that each row outlives each of the times, as (rows, times)."""
        return self._model.predict_survival(X, times, offset=offset, n_jobs=self.n_jobs)

    def score(
        self, X: Features, y: Vector, sample_weight: Vector = None, *, offset: Vector = None
    ) -> float:
        """Harrell's concordance index: 1 for a perfect order of risks, and 0.5 for a random one."""
        data = self._dataset(Rows(X, y, sample_weight))
        return _core.concordance(data, self.predict(X, offset=offset))

    def staged_score(
        self, X: Features, y: Vector, sample_weight: Vector = None, *, offset: Vector = None
    ) -> Iterator[float]:
        """`score` after each round."""
        data = self._dataset(Rows(X, y, sample_weight))
        return (_core.concordance(data, risks) for risks in self.staged_predict(X, offset=offset))

    def _dataset(self, rows: Rows, suffix: str = "", encode: LabelEncoder | None = None) -> Dataset:
        events, times = _columns(rows.y, f"y{suffix}")
        data = super()._dataset(rows._replace(y=times), suffix)
        events = as_numbers(events, f"the event of y{suffix}", len(data.targets))
        if not np.isin(events, (0, 1)).all():
            raise ValueError(f"y{suffix} must be {_FORM}, but its first column is not all 0 or 1")
        return data._replace(events=events == 1)


def _columns(y: Any, name: str) -> tuple[Array, Array]:
    if y is None:
        raise ValueError(f"this requires {name} to be passed, but the target {name} is None")
    values = read_values(y)
    if len(names := values.dtype.names or ()) == 2:
        return values[names[0]], values[names[1]]
    if values.ndim != 2 or values.shape[1] != 2:
        raise ValueError(f"{name} must be {_FORM}, but has shape {values.shape}")
    return values[:, 0], values[:, 1]
