"""The type aliases that the whole package uses."""

from os import PathLike
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
#: An array, a sparse matrix, a data frame, or rows as lists or dicts.
Features: TypeAlias = Any
#: An array, a series or a list.
Vector: TypeAlias = Any
Path: TypeAlias = str | PathLike[str]
