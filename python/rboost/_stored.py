"""Parameters as model files and pickles hold them. Reading a file runs no code from it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rboost import _core
from rboost._public import public
from rboost._weak_learner import TREE_NAMES, tree_name

#: The table in `src/params/stored.rs`. A rename has the keys "old" and "new". An added parameter
#: has "name", and under "before" the JSON of the value that it had in effect in older models.
PARAM_CHANGES: list[dict[str, str]] = json.loads(_core.param_changes())

_COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "array": np.array,
}


@public
@dataclass(frozen=True)
class Unsaved:
    """Stands in a loaded estimator for what no file stores, such as a function or a splitter."""

    name: str


def refuse_unsaved(parameter: str, value: Unsaved) -> NoReturn:
    raise ValueError(
        f"{parameter} was {value.name}, which a model file does not store; "
        f"use set_params({parameter}=...) before fitting again"
    )


def upgrade(stored: Mapping[str, Any], *, add_missing: bool = True) -> dict[str, Any]:
    """The parameters that any release stored, under their current names.

    With `add_missing`, a parameter that is newer than they are gets the value that it had in effect
    then. Unknown names are kept.
    """
    params = dict(stored)
    for change in PARAM_CHANGES:
        if "old" in change:
            if change["old"] in params:
                params.setdefault(change["new"], params.pop(change["old"]))
        elif add_missing:
            params.setdefault(change["name"], json.loads(change["before"]))
    return params


def encode(value: Any) -> Any:
    """A value as JSON data, in which every object has one key that tells its type."""
    if isinstance(value, np.generic):
        # The `item` of a long double is a long double again.
        value = float(value) if isinstance(value, np.floating) else value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(item)] for key, item in value.items()]}
    if hasattr(value, "tolist"):
        return {"array": encode(value.tolist())}
    if isinstance(value, tuple | range):
        return {"tuple": encode(list(value))}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(encode, value), key=repr)}
    if name := tree_name(value):
        return {name: encode(value.get_params())}
    if isinstance(value, Unsaved):
        return {"unsaved": value.name}
    return {"unsaved": getattr(value, "__name__", None) or type(value).__name__}


def decode(data: Any) -> Any:
    """The inverse of `encode`. A type that only a later release knows becomes `Unsaved`."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    ((kind, content),) = data.items()
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](decode(content))
    if kind in TREE_NAMES:
        return _decode_tree(kind, decode(content))
    return Unsaved(str(content))


def _decode_tree(name: str, params: dict[str, Any]) -> Any:
    try:
        from sklearn import tree
    except ImportError:
        return Unsaved(name)
    estimator = getattr(tree, name)()
    # The file may come from a version of scikit-learn with other parameters.
    known = params.keys() & estimator.get_params()
    return estimator.set_params(**{key: params[key] for key in known})
