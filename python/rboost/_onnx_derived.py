"""The part of an ONNX graph that computes derived features, with the same bits as Rust."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from rboost import _core
from rboost._derived import FIRST_CATEGORY_CODE, UNSEEN_CODE, Derived
from rboost._onnx_graph import Graph
from rboost._typing import Array

_OPERATORS = {"+": "Add", "-": "Sub", "*": "Mul", "/": "Div"}
_SECONDS_PER_HOUR = 3600
_HOURS_PER_DAY = 24
#: The calendar repeats after 400 years, which have this many days.
_DAYS_PER_CYCLE = 146_097
#: 1970-01-01 was a Thursday, and Monday is 0.
_FIRST_WEEKDAY = 3


def add_derived(
    graph: Graph, feature: Derived, columns: Sequence[str], categories: Sequence[Sequence[Any]]
) -> str:
    """A derived feature's numbers or codes, from those of the caller's columns."""
    sources = [columns[column] for column in feature.columns]
    match feature.kind:
        case "arithmetic":
            return _rounded(graph, graph.add(_OPERATORS[feature.detail], *sources))
        case "oblique":
            terms = map(partial(graph.add, "Mul"), sources, feature.detail, strict=True)
            return _rounded(graph, reduce(partial(graph.add, "Add"), terms))
        case "relative":
            number, code = sources
            mean = graph.add("Gather", feature.detail, code)
            return _rounded(graph, graph.add("Sub", number, mean))
        case "combination":
            return _combination_code(graph, sources, feature.bases(categories), feature.detail)
        case "date_part":
            return _date_part(graph, sources[0], feature.detail)
    raise ValueError(
        "this model reads the words of free text, which the ONNX export cannot do; serve the "
        "file that save() writes, or fit again with that column in categorical_features"
    )


def _rounded(graph: Graph, value: str) -> str:
    """The steps of Rust's `Derived::rounded`."""
    scaled = graph.add("Mul", value, _core.ROUNDING_FACTOR)
    return graph.add("Sub", scaled, graph.add("Sub", scaled, value))


def _combination_code(graph: Graph, codes: list[str], bases: list[int], keys: list[int]) -> str:
    key = codes[0]
    for code, base in zip(codes[1:], bases[1:], strict=True):
        key = graph.add("Add", graph.add("Mul", key, base), code)
    positions = range(FIRST_CATEGORY_CODE, FIRST_CATEGORY_CODE + len(keys))
    return graph.look_up(key, np.array(keys, np.int64), positions, UNSEEN_CODE)


def _date_part(graph: Graph, seconds: str, part: str) -> str:
    """Every part repeats, so it is looked up in a table of one period."""
    is_known = graph.add("Less", graph.add("Abs", seconds), _core.MAX_DATE_SECONDS)
    whole = graph.add("Floor", graph.add("Where", is_known, seconds, 0.0))
    step = _SECONDS_PER_HOUR * (1 if part == "hour" else _HOURS_PER_DAY)
    table = _period(part)
    # The remainder of integers is never negative, so this serves before 1970 too.
    within = graph.add("Mod", graph.add("Cast", whole, to=TensorProto.INT64), step * len(table))
    found = graph.add("Gather", table.astype(np.int16), graph.add("Div", within, step))
    return graph.add("Where", is_known, graph.add("Cast", found, to=TensorProto.DOUBLE), np.nan)


def _period(part: str) -> Array:
    """A part's value in each hour or day from 1970-01-01 on, until it repeats."""
    if part == "hour":
        return np.arange(_HOURS_PER_DAY)
    if part == "weekday":
        return np.roll(np.arange(7), -_FIRST_WEEKDAY)
    times = np.arange(_DAYS_PER_CYCLE).astype("M8[D]")
    if part == "month":
        times = times.astype("M8[M]")
    starts = times.astype("M8[M]" if part == "day" else "M8[Y]")
    return np.asarray((times - starts).astype(np.int64) + 1)
