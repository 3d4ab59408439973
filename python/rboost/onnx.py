"""Export to ONNX. It needs the `onnx` package; `docs/serving.md` describes the graph."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from rboost._model import Model

_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", 5)]
_IR_VERSION = 10
#: Category codes: missing, unseen, and then the categories.
_MISSING, _UNSEEN, _FIRST = 0, 1, 2
#: The empty string, and what onnxruntime makes of the missing values in an object array.
_MISSING_TEXTS = ("", "None", "nan", "<NA>")
_AT_MOST, _MEMBER = 0, 6


class _Graph:
    """Adds nodes under names of its own, which no column's name can collide with."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []

    def add(self, operator: str, *inputs: Any, n_outputs: int = 1, **attributes: Any) -> Any:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"{self.prefix}{len(self.nodes)}_{index}" for index in range(n_outputs)]
        domain = "ai.onnx.ml" if operator in ("TreeEnsemble", "LabelEncoder") else ""
        self.nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs[0] if n_outputs == 1 else outputs

    def constant(self, value: Any) -> Any:
        return self.add("Constant", value=_tensor(value))

    def output(self, name: str, value: str, kind: int, shape: list[Any]) -> onnx.ValueInfoProto:
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        return helper.make_tensor_value_info(name, kind, shape)


def _tensor(value: Any, dtype: Any = None) -> TensorProto:
    array = np.asarray(value, dtype)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind in "US" else array)


def to_onnx(model: Model) -> onnx.ModelProto:
    """The model at offset 0. Its last output is the probabilities or the predictions."""
    parts = model._core.parts() | {"categories": model.categories}
    names, prefix = model.feature_names or [], "rboost_"
    while any(name.startswith(prefix) for name in names):
        prefix += "_"
    graph = _Graph(prefix)
    inputs, values = _read_inputs(graph, parts, names)
    result = _link(graph, parts, _raw_scores(graph, parts, values))

    def unused(name: str) -> str:
        return prefix + name if name in names else name

    outputs, width = [], len(parts["base"])
    if (classes := model.classes) is not None:
        is_text = isinstance(classes.tolist()[0], str | bytes)
        labels = (
            classes.astype(np.int64) if classes.dtype.kind in "Mm" else np.array(classes.tolist())
        )
        label = graph.add("Gather", labels, graph.add("ArgMax", result, axis=1, keepdims=0))
        kind = TensorProto.STRING if is_text else helper.np_dtype_to_tensor_dtype(labels.dtype)
        outputs.append(graph.output(unused("label"), label, kind, ["rows"]))
        name, shape = "probabilities", ["rows", len(classes)]
    else:
        result = graph.add("Squeeze", result, [1]) if width == 1 else result
        name, shape = "predictions", ["rows", width][: 1 + (width > 1)]
    outputs.append(graph.output(unused(name), result, TensorProto.DOUBLE, shape))
    body = helper.make_graph(graph.nodes, "rboost", inputs, outputs)
    return helper.make_model(
        body, opset_imports=_OPSETS, ir_version=_IR_VERSION, producer_name="rboost"
    )


def _read_inputs(graph: _Graph, parts: dict[str, Any], names: list[str]) -> tuple[list[Any], str]:
    """The graph's inputs, and a matrix of the values that the trees split on."""
    features = parts["categories"]
    is_text = [any(isinstance(label, str | bytes) for label in labels) for labels in features]
    if not any(is_text):
        declared = [helper.make_tensor_value_info("X", TensorProto.DOUBLE, ["rows", len(features)])]
        if not any(features):
            return declared, graph.add(
                "Gather", "X", [c for c, _ in parts["inputs"]] or [0], axis=1
            )
        columns = [graph.add("Gather", "X", [column], axis=1) for column in range(len(features))]
    else:
        columns = [name or f"x{at}" for at, name in enumerate(names or [""] * len(features))]
        kinds = (TensorProto.STRING if text else TensorProto.DOUBLE for text in is_text)
        declared = [
            helper.make_tensor_value_info(c, k, ["rows"])
            for c, k in zip(columns, kinds, strict=True)
        ]
        columns = [graph.add("Reshape", column, [-1, 1]) for column in columns]
    codes = {
        at: _codes(graph, columns[at], labels, is_text[at])
        for at, labels in enumerate(features)
        if labels
    }
    values = [
        graph.add("Gather", table, codes[at]) if at in codes else columns[at]
        for at, table in parts["inputs"]
    ]
    return declared, graph.add("Concat", *values, axis=1)


def _codes(graph: _Graph, column: str, labels: list[Any], is_text: bool) -> Any:
    """ONNX has no missing text, so some strings stand for it unless they are categories."""
    known = {label: _FIRST + at for at, label in enumerate(labels)}
    if is_text:
        texts = dict.fromkeys(_MISSING_TEXTS, _MISSING) | {
            k.decode() if isinstance(k, bytes) else str(k): v for k, v in known.items()
        }
        return graph.add(
            "LabelEncoder",
            column,
            keys_strings=list(texts),
            values_int64s=list(texts.values()),
            default_int64=_UNSEEN,
        )
    numbers = {float(label): code for label, code in known.items()}
    found = graph.add(
        "LabelEncoder",
        column,
        keys_tensor=_tensor(list(numbers)),
        values_tensor=_tensor(list(numbers.values())),
        default_tensor=_tensor([_UNSEEN]),
    )
    return graph.add("Where", graph.add("IsNaN", column), _MISSING, found)


def _raw_scores(graph: _Graph, parts: dict[str, Any], values: str) -> Any:
    trees, base = parts["trees"], parts["base"]
    if parts["combine"] != "Median" or not trees:
        return graph.add("Add", _sums(graph, values, trees, len(base)), base)
    # Each tree gets an output of its own; the median is the first to bring the weight to half.
    ballots = _sums(graph, values, [(at, *tree[1:]) for at, tree in enumerate(trees)], len(trees))
    ascending, order = graph.add("TopK", ballots, [len(trees)], n_outputs=2, axis=1, largest=0)
    weights = parts["round_weights"]
    below = graph.add("CumSum", graph.add("Gather", weights, order), 1)
    is_past = graph.add(
        "Cast", graph.add("GreaterOrEqual", below, np.cumsum(weights)[-1] / 2), to=TensorProto.INT32
    )
    return graph.add("GatherElements", ascending, graph.add("ArgMax", is_past, axis=1), axis=1)


def _sums(graph: _Graph, values: str, trees: list[Any], n_outputs: int) -> Any:
    """A TreeEnsemble, whose leaves add to one output each: a tree with more is repeated."""
    nodes: list[tuple[Any, ...]] = []
    leaves: list[tuple[int, float]] = []
    roots, members = [], []
    # The operator needs a tree, and every tree a split.
    for first_output, splits, leaf_values in trees or [(0, [], [[0.0]])]:
        for output, column in enumerate(zip(*leaf_values, strict=True), first_output):
            starts = (len(nodes), len(leaves))
            roots.append(len(nodes))
            leaves += [(output, value) for value in column]
            for feature, threshold, missing_right, right_set, children in splits or [
                (0, 0.0, False, None, [(True, 0)] * 2)
            ]:
                left, right = ((is_leaf, starts[is_leaf] + at) for is_leaf, at in children)
                if right_set is None:
                    nodes.append((feature, _AT_MOST, threshold, not missing_right, *left, *right))
                else:
                    nodes.append((feature, _MEMBER, 0.0, False, *right, *left))
                    members += [*right_set, np.nan]
    features, modes, thresholds, missing_true, true_leafs, true_ids, false_leafs, false_ids = zip(
        *nodes, strict=True
    )
    return graph.add(
        "TreeEnsemble",
        values,
        n_targets=n_outputs,
        tree_roots=roots,
        nodes_featureids=features,
        nodes_modes=_tensor(modes, np.uint8),
        nodes_splits=_tensor(thresholds),
        nodes_missing_value_tracks_true=list(map(int, missing_true)),
        nodes_trueleafs=list(map(int, true_leafs)),
        nodes_truenodeids=true_ids,
        nodes_falseleafs=list(map(int, false_leafs)),
        nodes_falsenodeids=false_ids,
        leaf_targetids=[output for output, _ in leaves],
        leaf_weights=_tensor([value for _, value in leaves]),
        membership_values=_tensor(members, np.float64) if members else None,
    )


def _link(graph: _Graph, parts: dict[str, Any], raw: str) -> Any:
    """Separate nodes, since onnxruntime gets TreeEnsemble's own post_transform wrong."""
    match json.loads(parts["link"]):
        case "Exp":
            return graph.add("Exp", raw)
        case "Sorted":
            return graph.add("TopK", raw, [len(parts["base"])], n_outputs=2, axis=1, largest=0)[0]
        case {"Logistic": scale}:
            return graph.add("Softmax", graph.add("Mul", raw, [0.0, scale]), axis=1)
        case {"Softmax": scale}:
            return graph.add("Softmax", graph.add("Mul", raw, float(scale)), axis=1)
    return raw
