"""`rboost.load`, which rebuilds an estimator around a saved model."""

import json
from dataclasses import fields
from typing import Any

from rboost import _stored
from rboost._adaboost import AdaBoostClassifier, AdaBoostRegressor
from rboost._estimator import Estimator
from rboost._gradient import (
    BoostingTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from rboost._model import Model
from rboost._public import public
from rboost._survival import GradientBoostingSurvival
from rboost._typing import Path

#: The only classes that a file can name.
_ESTIMATORS: tuple[type[Estimator], ...] = (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BoostingTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
    GradientBoostingSurvival,
)


@public
def load(path: Path) -> Any:
    """Read an estimator that `save` wrote.

    A file that is damaged, holds no parameters or needs a newer rboost raises `ValueError`.
    """
    model = Model.load(path)
    if not model._description["params"]:
        raise ValueError(
            "the file holds no parameters to make an estimator from; predict with rboost.Model.load"
        )
    try:
        params = _decoded_params(model)
        booster = params["booster"]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise ValueError(f"the model's parameters are damaged: {error}") from error
    estimator_class = _estimator_class(booster)
    names = {field.name for field in fields(estimator_class)}
    estimator = estimator_class(**{name: params[name] for name in names & params.keys()})
    estimator.model_ = model
    return estimator


def _decoded_params(model: Model) -> dict[str, Any]:
    """The parameters as the user gave them to Python, or else as Rust recorded them."""
    recorded = json.loads(model._description["params"])
    given = model._annotations.get("params", {})
    return _stored.upgrade(recorded | {name: _stored.decode(data) for name, data in given.items()})


def _estimator_class(booster: Any) -> type[Estimator]:
    for estimator_class in _ESTIMATORS:
        if isinstance(booster, str) and estimator_class._booster == booster:
            return estimator_class
    raise ValueError(
        f"the model is from a newer rboost: this one has no estimator {booster!r}; "
        "upgrade rboost, or predict with rboost.Model.load"
    )
