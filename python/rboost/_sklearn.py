"""scikit-learn's base classes if it is installed, and small stand-ins if not."""

import copy
import inspect
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, Self

__all__ = [
    "BaseEstimator",
    "ClassifierMixin",
    "DataConversionWarning",
    "NotFittedError",
    "RegressorMixin",
    "clone",
    "config_context",
]


class BaseEstimator:
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments."""
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"Invalid parameters {sorted(unknown)} for {type(self).__name__}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        parameters = inspect.signature(type(self)).parameters
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(parameters[name].default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"


class ClassifierMixin:
    pass


class RegressorMixin:
    pass


class NotFittedError(ValueError, AttributeError):
    pass


class DataConversionWarning(UserWarning):
    pass


def clone(estimator: Any, *, safe: bool = True) -> Any:
    return copy.deepcopy(estimator)


def config_context(**settings: Any) -> AbstractContextManager[None]:
    return nullcontext()


# Type checkers see the stand-ins, since scikit-learn has no annotations.
if not TYPE_CHECKING:
    try:
        from sklearn import config_context
        from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
        from sklearn.exceptions import DataConversionWarning, NotFittedError
    except ImportError:
        pass
