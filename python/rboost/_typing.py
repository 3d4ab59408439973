"""The type aliases that the whole package uses."""

from os import PathLike
from typing import Any

import numpy as np

type Array = np.ndarray[Any, np.dtype[Any]]
#: An array, a sparse matrix, a data frame, or rows as lists or dicts.
type Features = Any
#: An array, a series or a list.
type Vector = Any
type Path = str | PathLike[str]
#: The rows that Rust calls a function for: whether they are from X_val, their positions in it or
#: in X unless they are all of its rows, and their number.
type RowSubset = tuple[bool, Array | None, int]
