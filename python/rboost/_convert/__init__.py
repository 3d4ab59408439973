"""`rboost.convert`, which turns another library's fitted trees into a `Model`.

Each library has a module whose `read` describes a model as a `Source`. Rust does the rest.
"""

import json
from importlib import import_module
from typing import Any

import numpy as np

from rboost import _core
from rboost._columns import as_label
from rboost._convert.source import Source, could_be_codes
from rboost._model import Model
from rboost._public import public
from rboost._targets import labels_of
from rboost._typing import Features

#: The wrappers of the first three also derive from scikit-learn's classes, so that comes last.
_LIBRARIES = ("lightgbm", "xgboost", "catboost", "sklearn")


@public
def convert(fitted: Any, X: Features = None) -> Model:
    """A LightGBM, XGBoost, CatBoost or scikit-learn model as a `Model` with the same predictions.

    What cannot be kept exactly raises `ValueError`. Some models do not store which categories
    they were fitted on. The error then asks for `X`, the features that were given to `fit`.
    """
    packages = {base.__module__.partition(".")[0] for base in type(fitted).__mro__}
    library = next((name for name in _LIBRARIES if name in packages), None)
    if library is None:
        raise TypeError(
            "convert takes a fitted model of LightGBM, XGBoost, CatBoost or scikit-learn, "
            f"not {type(fitted).__name__}; open a saved model with its own library first"
        )
    source: Source = import_module(f"rboost._convert.{library}").read(fitted, X)
    for column in source.columns:
        if column.categories is not None:
            column.categories = list(map(as_label, column.categories))
    classes = np.asarray([] if source.classes is None else source.classes)
    annotations: dict[str, Any] = {"class_dtype": classes.dtype.str} if len(classes) else {}
    categories = (column.categories or [] for column in source.columns)
    if source.takes_codes and any(map(could_be_codes, categories)):
        annotations["needs_names"] = True
    return Model(_core.convert(source, labels_of(classes), json.dumps(annotations)))
