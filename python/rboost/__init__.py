"""AdaBoost, boosting trees and gradient boosting on a multithreaded Rust engine."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rboost._core import __version__
from rboost._model import Model

if TYPE_CHECKING:
    from rboost._adaboost import AdaBoostClassifier, AdaBoostRegressor
    from rboost._convert import convert
    from rboost._gradient import (
        BoostingTreeRegressor,
        GradientBoostingClassifier,
        GradientBoostingRanker,
        GradientBoostingRegressor,
    )
    from rboost._load import load
    from rboost._progress import Progress
    from rboost._steps import StepFunction
    from rboost._stored import Unsaved
    from rboost._survival import GradientBoostingSurvival

__all__ = [
    "AdaBoostClassifier",
    "AdaBoostRegressor",
    "BoostingTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "GradientBoostingSurvival",
    "Model",
    "Progress",
    "StepFunction",
    "Unsaved",
    "__version__",
    "convert",
    "load",
]

#: These are imported on first use. The estimators import scikit-learn, which a process that only
#: serves a Model never needs.
_LAZY_NAMES = {
    "AdaBoostClassifier": "_adaboost",
    "AdaBoostRegressor": "_adaboost",
    "BoostingTreeRegressor": "_gradient",
    "GradientBoostingClassifier": "_gradient",
    "GradientBoostingRanker": "_gradient",
    "GradientBoostingRegressor": "_gradient",
    "GradientBoostingSurvival": "_survival",
    "Progress": "_progress",
    "StepFunction": "_steps",
    "Unsaved": "_stored",
    "convert": "_convert",
    "load": "_load",
}
_LAZY_MODULES = ("dask", "onnx", "plot")


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return import_module(f"rboost.{name}")
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'rboost' has no attribute {name!r}")
    value = getattr(import_module(f"rboost.{_LAZY_NAMES[name]}"), name)
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
