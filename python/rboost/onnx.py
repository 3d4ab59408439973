"""Export to ONNX. It needs the `onnx` package; `docs/serving.md` describes the graph."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np
import onnx
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from rboost import _core
from rboost._ensemble import FIRST_CATEGORY_CODE, MISSING_CODE, UNSEEN_CODE, Ensemble, Split, Tree
from rboost._typing import Array

_ML_DOMAIN = "ai.onnx.ml"
_ML_OPERATORS = ("TreeEnsemble", "LabelEncoder")
#: Version 5 of the ML domain is the first with TreeEnsemble, which has float64 thresholds and sets.
_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid(_ML_DOMAIN, 5)]
_IR_VERSION = 10
#: The empty string, and what onnxruntime makes of the missing values in an object array.
_MISSING_TEXTS = ("", "None", "nan", "<NA>")
#: TreeEnsemble's modes of a node.
_BRANCH_LEQ = 0
_BRANCH_MEMBER = 6
#: Protocol Buffers, in which ONNX is written, cannot hold a larger message.
_MAX_BYTES = 2**31 - 1


class _Exportable(Protocol):
    """What the export needs of a `rboost.Model`, whose `to_onnx` imports this module."""

    _core: _core.Model

    @property
    def classes(self) -> Array | None: ...
    @property
    def feature_names(self) -> list[str] | None: ...
    @property
    def categories(self) -> list[list[Any]]: ...


def to_onnx(model: _Exportable) -> onnx.ModelProto:
    """The model at offset 0. Its last output is the probabilities or the predictions."""
    ensemble = Ensemble(model._core)
    graph = _Graph(model.feature_names or [])
    values = _input_values(graph, ensemble, model.categories)
    raw_scores = _raw_scores(graph, ensemble, values)
    predictions = _apply_link(graph, ensemble, raw_scores)

    if model.classes is not None:
        _output_labels(graph, model.classes, predictions)
        graph.output("probabilities", predictions, TensorProto.DOUBLE, ["rows", len(model.classes)])
    elif ensemble.n_outputs == 1:
        vector = graph.add("Squeeze", predictions, [1])
        graph.output("predictions", vector, TensorProto.DOUBLE, ["rows"])
    else:
        graph.output("predictions", predictions, TensorProto.DOUBLE, ["rows", ensemble.n_outputs])
    return graph.to_model()


class _Graph:
    """A graph under construction. Its values get names that no column's name can collide with."""

    def __init__(self, column_names: list[str]) -> None:
        self.column_names = column_names
        self._prefix = "rboost_"
        while any(name.startswith(self._prefix) for name in column_names):
            self._prefix += "_"
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is a name, or else a constant."""
        return self._add(operator, inputs, 1, attributes)[0]

    def sort_rows(self, matrix: str, width: int) -> tuple[str, str]:
        """Each row in ascending order, and the positions that its values came from."""
        values, positions = self._add("TopK", (matrix, [width]), 2, {"axis": 1, "largest": 0})
        return values, positions

    def input(self, name: str, element_type: int, shape: list[Any]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def output(self, name: str, value: str, element_type: int, shape: list[Any]) -> None:
        if name in self.column_names:
            name = self._prefix + name
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type, shape))

    def n_bytes(self) -> int:
        """The size of the nodes so far."""
        return sum(node.ByteSize() for node in self._nodes)

    def to_model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "rboost", self._inputs, self._outputs)
        return helper.make_model(
            graph, opset_imports=_OPSETS, ir_version=_IR_VERSION, producer_name="rboost"
        )

    def _add(
        self, operator: str, inputs: tuple[Any, ...], n_outputs: int, attributes: dict[str, Any]
    ) -> list[str]:
        names = [
            value if isinstance(value, str) else self.add("Constant", value=_tensor(value))
            for value in inputs
        ]
        outputs = [f"{self._prefix}{len(self._nodes)}_{index}" for index in range(n_outputs)]
        domain = _ML_DOMAIN if operator in _ML_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs


def _tensor(value: Any, dtype: Any = None) -> TensorProto:
    array = np.asarray(value, dtype)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind in "US" else array)


def _has_text(labels: list[Any]) -> bool:
    return any(isinstance(label, str | bytes) for label in labels)


def _input_values(graph: _Graph, ensemble: Ensemble, categories: list[list[Any]]) -> str:
    """Declare the graph's inputs, and return a matrix of the values that the trees split on."""
    n_features = len(categories)
    if any(map(_has_text, categories)):
        columns = _separate_columns(graph, categories)
    else:
        matrix = graph.input("X", TensorProto.DOUBLE, ["rows", n_features])
        if not any(categories):
            # TreeEnsemble needs a column, even if the model has no inputs.
            used = [source.column for source in ensemble.inputs] or [0]
            return graph.add("Gather", matrix, used, axis=1)
        columns = [graph.add("Gather", matrix, [column], axis=1) for column in range(n_features)]

    codes = {
        column: _category_codes(graph, columns[column], labels)
        for column, labels in enumerate(categories)
        if labels
    }
    values = [
        graph.add("Gather", table, codes[column]) if column in codes else columns[column]
        for column, table in ensemble.inputs
    ]
    return graph.add("Concat", *values, axis=1)


def _separate_columns(graph: _Graph, categories: list[list[Any]]) -> list[str]:
    """A tensor has one element type, so with text among them each column is an input of its own."""
    names = graph.column_names or [""] * len(categories)
    columns = []
    for position, (name, labels) in enumerate(zip(names, categories, strict=True)):
        element_type = TensorProto.STRING if _has_text(labels) else TensorProto.DOUBLE
        vector = graph.input(name or f"x{position}", element_type, ["rows"])
        columns.append(graph.add("Reshape", vector, [-1, 1]))
    return columns


def _category_codes(graph: _Graph, column: str, labels: list[Any]) -> str:
    coded = list(enumerate(labels, FIRST_CATEGORY_CODE))
    if _has_text(labels):
        # ONNX has no missing text, so some strings stand for it unless they are categories.
        texts = dict.fromkeys(_MISSING_TEXTS, MISSING_CODE)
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
    found = graph.add(
        "LabelEncoder",
        column,
        keys_tensor=_tensor(list(numbers)),
        values_tensor=_tensor(list(numbers.values())),
        default_tensor=_tensor([UNSEEN_CODE]),
    )
    return graph.add("Where", graph.add("IsNaN", column), MISSING_CODE, found)


def _raw_scores(graph: _Graph, ensemble: Ensemble, values: str) -> str:
    if ensemble.combine not in ("sum", "votes", "scores", "median"):
        raise ValueError(f"the ONNX export does not know the combination {ensemble.combine!r}")
    n_bytes = graph.n_bytes() + _tree_bytes(ensemble)
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            f"this model would take {n_bytes / 2**30:.1f} GB in ONNX, whose limit is 2 GB; "
            "fit fewer or smaller trees, or serve the file that save() writes"
        )
    if ensemble.combine == "median" and ensemble.n_trees:
        return _weighted_median(graph, ensemble, values)
    sums = _tree_ensemble(graph, values, list(ensemble.trees()), ensemble.n_outputs)
    return graph.add("Add", sums, ensemble.base)


def _weighted_median(graph: _Graph, ensemble: Ensemble, values: str) -> str:
    """The lowest of the trees' predictions at which the cumulative weight reaches one half."""
    trees = [tree._replace(first_output=index) for index, tree in enumerate(ensemble.trees())]
    by_tree = _tree_ensemble(graph, values, trees, len(trees))
    ascending, order = graph.sort_rows(by_tree, len(trees))
    cumulative = graph.add("CumSum", graph.add("Gather", ensemble.round_weights, order), 1)
    # `cumsum` adds from left to right as Rust does, whereas `sum` adds pairwise.
    half = np.cumsum(ensemble.round_weights)[-1] / 2
    reached = graph.add("Cast", graph.add("GreaterOrEqual", cumulative, half), to=TensorProto.INT32)
    first_reached = graph.add("ArgMax", reached, axis=1)
    return graph.add("GatherElements", ascending, first_reached, axis=1)


class _Branch(NamedTuple):
    """A node of a TreeEnsemble. Nodes and leaves are numbered apart, across all trees."""

    feature: int
    mode: int
    threshold: float
    missing_is_true: int
    true_is_leaf: int
    true_id: int
    false_is_leaf: int
    false_id: int


#: TreeEnsemble needs a tree. This one changes no result.
_ZERO_TREE = Tree(first_output=0, splits=[], values=[[0.0]], covers=[0.0])
#: onnxruntime before 1.30 takes a root for a leaf if its children have the same number, even if
#: one is a node and the other a leaf. Such a node directly follows its root, so with this many
#: unused leaves in front, a tree's leaves all have higher numbers.
_UNUSED_LEAVES = 2


def _with_a_split(tree: Tree) -> Tree:
    """TreeEnsemble needs a split, with two distinct children, so a lone leaf is doubled."""
    if tree.splits:
        return tree
    split = Split(0, 0.0, False, None, left=1, right=2, gain=0.0)
    return tree._replace(splits=[split], values=tree.values * 2)


def _copies(tree: Tree) -> tuple[Array, Array]:
    """The outputs and values of the leaves, with a row for each copy of the tree.

    An ONNX leaf adds to one output, so a tree is repeated if a leaf adds to more.
    """
    values = np.array(tree.values).T
    n_copies = max(np.count_nonzero(values, axis=0).max(), 1)
    nonzero_first = np.argsort(values == 0, axis=0, kind="stable")[:n_copies]
    return tree.first_output + nonzero_first, np.take_along_axis(values, nonzero_first, axis=0)


def _tree_bytes(ensemble: Ensemble) -> int:
    """A close upper bound on the size of `_tree_ensemble`'s lists, found one tree at a time."""
    n_roots = n_branches = n_members = 0
    n_leaves = _UNUSED_LEAVES
    for tree in map(_with_a_split, ensemble.trees()):
        n_copies = len(_copies(tree)[0])
        sets = [split.right_groups for split in tree.splits if split.right_groups is not None]
        n_roots += n_copies
        n_branches += n_copies * len(tree.splits)
        n_leaves += n_copies * len(tree.values)
        n_members += n_copies * sum(len(groups) + 1 for groups in sets)
    n_outputs = ensemble.n_trees if ensemble.combine == "median" else ensemble.n_outputs
    node_id = _integer_bytes(n_leaves)
    number = np.dtype(np.float64).itemsize
    # A branch has a feature, a mode of one byte, a threshold, three flags and two children.
    branch = _integer_bytes(len(ensemble.inputs)) + 1 + number + 3 * _integer_bytes(1) + 2 * node_id
    leaf = _integer_bytes(n_outputs) + number
    return n_roots * node_id + n_branches * branch + n_leaves * leaf + n_members * number


def _integer_bytes(largest: int) -> int:
    """An integer in an attribute's list takes a tag, and a byte for every seven bits."""
    return 1 + math.ceil(max(largest.bit_length(), 1) / 7)


def _tree_ensemble(graph: _Graph, values: str, trees: list[Tree], n_outputs: int) -> str:
    """The sum of the trees."""
    roots: list[int] = []
    branches: list[_Branch] = []
    members: list[float] = []
    leaf_outputs = [0] * _UNUSED_LEAVES
    leaf_values = [0.0] * _UNUSED_LEAVES
    for tree in map(_with_a_split, trees or [_ZERO_TREE]):
        for outputs, addends in zip(*_copies(tree), strict=True):
            roots.append(len(branches))
            branches += _branches(tree.splits, len(branches), len(leaf_values))
            leaf_outputs += outputs.tolist()
            leaf_values += addends.tolist()
            for split in tree.splits:
                if split.right_groups is not None:
                    # NaN ends each node's set.
                    members += [*split.right_groups, np.nan]
    return graph.add(
        "TreeEnsemble",
        values,
        n_targets=n_outputs,
        tree_roots=roots,
        nodes_featureids=[branch.feature for branch in branches],
        nodes_modes=_tensor([branch.mode for branch in branches], np.uint8),
        nodes_splits=_tensor([branch.threshold for branch in branches]),
        nodes_missing_value_tracks_true=[branch.missing_is_true for branch in branches],
        nodes_trueleafs=[branch.true_is_leaf for branch in branches],
        nodes_truenodeids=[branch.true_id for branch in branches],
        nodes_falseleafs=[branch.false_is_leaf for branch in branches],
        nodes_falsenodeids=[branch.false_id for branch in branches],
        leaf_targetids=leaf_outputs,
        leaf_weights=_tensor(leaf_values),
        membership_values=_tensor(members, np.float64) if members else None,
    )


def _branches(splits: list[Split], first_branch: int, first_leaf: int) -> list[_Branch]:
    """One tree's splits, with its nodes and leaves numbered from the given starts."""
    n_splits = len(splits)

    def child(node: int) -> tuple[int, int]:
        return (0, first_branch + node) if node < n_splits else (1, first_leaf + node - n_splits)

    branches = []
    for split in splits:
        left = child(split.left)
        right = child(split.right)
        if split.right_groups is None:
            missing_left = int(not split.missing_right)
            branch = _Branch(split.input, _BRANCH_LEQ, split.threshold, missing_left, *left, *right)
        else:
            branch = _Branch(split.input, _BRANCH_MEMBER, 0.0, 0, *right, *left)
        branches.append(branch)
    return branches


def _apply_link(graph: _Graph, ensemble: Ensemble, raw_scores: str) -> str:
    """The link has nodes of its own, since onnxruntime gets TreeEnsemble's post_transform wrong."""
    name = ensemble.link.name
    scale = ensemble.link.scale
    match name:
        case "identity":
            return raw_scores
        case "exp":
            return graph.add("Exp", raw_scores)
        case "sorted":
            return graph.sort_rows(raw_scores, ensemble.n_outputs)[0]
        case "logistic":
            return graph.add("Softmax", graph.add("Mul", raw_scores, [0.0, scale]), axis=1)
        case "softmax":
            return graph.add("Softmax", graph.add("Mul", raw_scores, scale), axis=1)
        case "calibrated":
            return graph.add("Softmax", _calibrated_logits(graph, ensemble, raw_scores), axis=1)
    raise ValueError(f"the ONNX export does not know the link {name!r}")


def _calibrated_logits(graph: _Graph, ensemble: Ensemble, raw_scores: str) -> str:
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


def _output_labels(graph: _Graph, classes: Array, probabilities: str) -> None:
    # ONNX has no type for dates or durations.
    is_time = classes.dtype.kind in "Mm"
    labels = classes.astype(np.int64) if is_time else np.array(classes.tolist())
    most_probable = graph.add("ArgMax", probabilities, axis=1, keepdims=0)
    if _has_text(classes.tolist()):
        element_type: int = TensorProto.STRING
    else:
        element_type = helper.np_dtype_to_tensor_dtype(labels.dtype)
    graph.output("label", graph.add("Gather", labels, most_probable), element_type, ["rows"])
