"""Export to ONNX. It needs the `onnx` package; `docs/serving.md` describes the graph."""

from functools import partial
from typing import Any, Protocol

import numpy as np
import onnx
from onnx import TensorProto, helper

from rboost import _core
from rboost._derived import FIRST_CATEGORY_CODE, UNSEEN_CODE
from rboost._ensemble import Ensemble, NumberRules
from rboost._onnx_derived import add_derived
from rboost._onnx_graph import Graph
from rboost._onnx_trees import add_trees
from rboost._typing import Array

#: Users call `to_onnx` as a method of an estimator or a `Model`.
__all__: list[str] = []

#: The empty string, and what onnxruntime makes of the missing values in an object array.
_MISSING_TEXTS = ("", "None", "nan", "<NA>")


class _Exportable(Protocol):
    """What the export needs of a `rboost.Model`, whose `to_onnx` imports this module."""

    _core: _core.Model

    @property
    def classes(self) -> Array | None: ...
    @property
    def feature_names(self) -> list[str] | None: ...
    @property
    def categories(self) -> list[list[Any]]: ...
    @property
    def feature_kinds(self) -> list[str]: ...


def to_onnx(
    model: _Exportable, *, dtype: Any = np.float64, has_old_opsets: bool = False
) -> onnx.ModelProto:
    """The model at offset 0. Its last output is the probabilities or the predictions."""
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    if np.dtype(dtype) == np.float32 and "instant" in model.feature_kinds:
        raise ValueError("float32 holds a date only to within minutes; export float64")
    ensemble = Ensemble(model._core)
    graph = Graph(model.feature_names or [], dtype, has_old_opsets=has_old_opsets)
    values = _input_values(graph, ensemble, model.categories)
    raw_scores = add_trees(graph, ensemble, values)
    predictions = _apply_link(graph, ensemble, raw_scores)

    shape = ["rows", ensemble.n_outputs]
    if model.classes is not None and ensemble.link.name == "sigmoid":
        is_present = graph.add("Cast", graph.add("Greater", predictions, 0.5), to=TensorProto.INT64)
        _output_labels(graph, model.classes, is_present, shape)
        graph.output_numbers("probabilities", predictions, shape)
    elif model.classes is not None:
        most_probable = graph.add("ArgMax", predictions, axis=1, keepdims=0)
        _output_labels(graph, model.classes, most_probable, ["rows"])
        graph.output_numbers("probabilities", predictions, ["rows", len(model.classes)])
    elif ensemble.n_outputs == 1:
        graph.output_numbers("predictions", graph.add("Squeeze", predictions, [1]), ["rows"])
    else:
        graph.output_numbers("predictions", predictions, shape)
    return graph.to_model()


def has_text(labels: list[Any]) -> bool:
    return any(isinstance(label, str | bytes) for label in labels)


def _input_values(graph: Graph, ensemble: Ensemble, categories: list[list[Any]]) -> str:
    """Declare the graph's inputs, and return a matrix of the values that the trees split on."""
    n_features = len(categories)
    if any(map(has_text, categories)):
        columns = _separate_columns(graph, categories)
    else:
        matrix = graph.input_numbers("X", ["rows", n_features])
        are_plain = not any(rules.missing_range for rules in ensemble.number_rules)
        if are_plain and not any(categories) and not ensemble.derived:
            # TreeEnsemble needs a column, even if the model has no inputs.
            used = [source.column for source in ensemble.inputs] or [0]
            return graph.add("Gather", matrix, used, axis=1)
        columns = [graph.add("Gather", matrix, [column], axis=1) for column in range(n_features)]

    columns = list(map(partial(_apply_rules, graph), columns, ensemble.number_rules, strict=True))
    for column, labels in enumerate(categories):
        if labels:
            missing_code = ensemble.missing_codes[column]
            columns[column] = _category_codes(graph, columns[column], labels, missing_code)
    columns += [add_derived(graph, feature, columns, categories) for feature in ensemble.derived]
    values = [
        graph.add("Gather", table, columns[column]) if table else columns[column]
        for column, table in ensemble.inputs
    ]
    return graph.add("Concat", *values, axis=1)


def _separate_columns(graph: Graph, categories: list[list[Any]]) -> list[str]:
    """A tensor has one element type, so with text among them each column is an input of its own."""
    names = graph.column_names or [""] * len(categories)
    columns = []
    for position, (name, labels) in enumerate(zip(names, categories, strict=True)):
        name = name or f"x{position}"
        if has_text(labels):
            vector = graph.input(name, TensorProto.STRING, ["rows"])
        else:
            vector = graph.input_numbers(name, ["rows"])
        columns.append(graph.add("Reshape", vector, [-1, 1]))
    return columns


def _apply_rules(graph: Graph, column: str, rules: NumberRules) -> str:
    if rules.missing_range:
        low, high = rules.missing_range
        in_range = graph.add("GreaterOrEqual", column, low), graph.add("LessOrEqual", column, high)
        column = graph.add("Where", graph.add("And", *in_range), np.nan, column)
    if rules.rounding == "toward_zero":
        # Adding 0 turns -0 into 0, which the lookup of categories would not find.
        up = graph.add("Add", graph.add("Ceil", column), 0.0)
        return graph.add("Where", graph.add("Greater", column, 0.0), graph.add("Floor", column), up)
    if rules.rounding == "float32_down":
        narrow = graph.add("Cast", column, to=TensorProto.FLOAT)
        return graph.add("Cast", graph.add("Floor", narrow), to=TensorProto.DOUBLE)
    return column


def _category_codes(graph: Graph, column: str, labels: list[Any], missing_code: int) -> str:
    coded = list(enumerate(labels, FIRST_CATEGORY_CODE))
    if has_text(labels):
        # ONNX has no missing text, so some strings stand for it unless they are categories.
        texts = dict.fromkeys(_MISSING_TEXTS, missing_code)
        for code, label in coded:
            texts[label.decode() if isinstance(label, bytes) else str(label)] = code
        return graph.add(
            "LabelEncoder",
            column,
            keys_strings=list(texts),
            values_int64s=list(texts.values()),
            default_int64=UNSEEN_CODE,
        )
    numbers = {float(label): code for code, label in coded}
    found = graph.look_up(column, np.array(list(numbers)), numbers.values(), UNSEEN_CODE)
    return graph.add("Where", graph.add("IsNaN", column), missing_code, found)


def _apply_link(graph: Graph, ensemble: Ensemble, raw_scores: str) -> str:
    """The link has nodes of its own, since onnxruntime gets TreeEnsemble's post_transform wrong."""
    name = ensemble.link.name
    scale = ensemble.link.scale
    match name:
        case "identity":
            return raw_scores
        case "exp":
            return graph.add("Exp", raw_scores)
        case "sigmoid" | "one_vs_rest":
            odds_against = graph.add("Exp", graph.add("Mul", raw_scores, -scale))
            return graph.add("Div", 1.0, graph.add("Add", odds_against, 1.0))
        case "sorted":
            return graph.sort_rows(raw_scores, ensemble.n_outputs)[0]
        case "logistic":
            return graph.add("Softmax", graph.add("Mul", raw_scores, [0.0, scale]), axis=1)
        case "softmax":
            return graph.add("Softmax", graph.add("Mul", raw_scores, scale), axis=1)
        case "calibrated":
            return graph.add("Softmax", _calibrated_logits(graph, ensemble, raw_scores), axis=1)
    raise ValueError(f"the ONNX export does not know the link {name!r}")


def _calibrated_logits(graph: Graph, ensemble: Ensemble, raw_scores: str) -> str:
    """Scaled scores plus intercepts, with the class of the highest score kept on top."""
    link = ensemble.link
    scores = graph.add("Mul", raw_scores, [0.0, 1.0]) if ensemble.n_outputs == 1 else raw_scores
    leads = graph.add("Sub", graph.add("ReduceMax", scores, [1]), scores)
    leads = graph.add("Mul", leads, link.scale)
    logits = graph.add("Sub", link.intercepts, leads)
    to_beat = graph.add("Sub", link.intercepts, graph.add("Mul", leads, 1 - link.min_lead_share))
    leader = graph.add("ArgMax", scores, axis=1)
    highest = graph.add("ReduceMax", to_beat, [1])
    return graph.add("ScatterElements", logits, leader, highest, axis=1)


def _output_labels(graph: Graph, classes: Array, positions: str, shape: list[Any]) -> None:
    # ONNX has no type for dates or durations.
    is_time = classes.dtype.kind in "Mm"
    labels = classes.astype(np.int64) if is_time else np.array(classes.tolist())
    if has_text(classes.tolist()):
        element_type: int = TensorProto.STRING
    else:
        element_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
    graph.output("label", graph.add("Gather", labels, positions), element_type, shape)
