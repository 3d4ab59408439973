"""Parameters as data in a model file. Reading them back runs no code from the file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rboost._weak_learner import tree_name

_COLLECTIONS = {"tuple": tuple, "set": set, "dict": dict, "array": np.array}


@dataclass(frozen=True)
class Unsaved:
    """Stands where a saved estimator had a function or a random generator."""

    name: str

    def refuse(self, parameter: str) -> NoReturn:
        raise ValueError(
            f"{parameter} was {self.name}, which a model file does not store; "
            f"use set_params({parameter}=...) before fitting again"
        )


def encode(value: Any) -> Any:
    """A value as JSON data, in which every object has one key that tells its type."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if hasattr(value, "tolist"):
        return {"array": encode(value.tolist())}
    if isinstance(value, tuple | range | set | frozenset):
        return {"tuple" if isinstance(value, tuple | range) else "set": encode(list(value))}
    if name := tree_name(value):
        return {name: encode(value.get_params())}
    name = value.name if isinstance(value, Unsaved) else getattr(value, "__name__", None)
    return {"unsaved": name or type(value).__name__}


def decode(data: Any) -> Any:
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](decode(content))  # type: ignore[operator]
    if kind in ("DecisionTreeClassifier", "DecisionTreeRegressor"):
        return _tree(kind, decode(content))
    return Unsaved(str(content))


def _tree(name: str, params: dict[str, Any]) -> Any:
    try:
        from sklearn import tree
    except ImportError:
        return Unsaved(name)
    blank = getattr(tree, name)()
    return blank.set_params(**{key: params[key] for key in params.keys() & blank.get_params()})
