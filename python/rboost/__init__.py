"""AdaBoost, boosting trees and gradient boosting on a multithreaded Rust engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rboost._core import __version__
from rboost._model import Model

if TYPE_CHECKING:
    from rboost._adaboost import AdaBoostClassifier, AdaBoostRegressor
    from rboost._estimator import load
    from rboost._gradient import (
        BoostingTreeRegressor,
        GradientBoostingClassifier,
        GradientBoostingRanker,
        GradientBoostingRegressor,
    )
    from rboost._progress import Progress
    from rboost._steps import StepFunction

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BoostingTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "Model",
    "Progress",
    "StepFunction",
    "__version__",
    "load",
]


def __getattr__(name: str) -> Any:
    # The estimators import scikit-learn, which a process that only serves a Model never needs.
    if name in ("plot", "onnx", "dask"):
        return import_module(f"rboost.{name}")
    if name in __all__:
        for module in ("_estimator", "_adaboost", "_gradient", "_progress", "_steps"):
            if found := getattr(import_module(f"rboost.{module}"), name, None):
                globals()[name] = found
                return found
    raise AttributeError(f"module 'rboost' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
