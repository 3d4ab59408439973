"""Trees as a TreeEnsembleRegressor, the older operator that skl2onnx is limited to.

It has no splits on sets, and rounds its sums to float32.
"""

from collections import defaultdict
from typing import Any

import numpy as np
from onnx import TensorProto

from rboost._ensemble import Split, Tree
from rboost._onnx_graph import Graph, tensor

#: A group of categories is a byte.
_N_GROUPS = 256


def add_regressor(graph: Graph, values: str, trees: list[Tree], n_outputs: int) -> str:
    """The sum of the trees, from a matrix of the values that they split on."""
    values, trees = _without_sets(graph, values, trees)
    lists: dict[str, Any] = defaultdict(list)

    def append(prefix: str, **fields: Any) -> None:
        for name, value in fields.items():
            lists[f"{prefix}_{name}"].append(value)

    at_leaf = Split(0, 0.0, False, None, left=0, right=0, gain=0.0)
    for number, tree in enumerate(trees):
        for node, split in enumerate(tree.splits + [at_leaf] * len(tree.values)):
            append(
                "nodes",
                treeids=number,
                nodeids=node,
                modes="LEAF" if split is at_leaf else "BRANCH_LEQ",
                featureids=split.input,
                values_as_tensor=split.threshold,
                missing_value_tracks_true=int(not split.missing_right),
                truenodeids=split.left,
                falsenodeids=split.right,
            )
        for node, addends in enumerate(tree.values, len(tree.splits)):
            for output, addend in enumerate(addends, tree.first_output):
                append("target", treeids=number, nodeids=node, ids=output, weights_as_tensor=addend)
    for name in ("nodes_values_as_tensor", "target_weights_as_tensor"):
        lists[name] = tensor(lists[name], np.float64)
    sums = graph.add("TreeEnsembleRegressor", values, n_targets=n_outputs, **lists)
    return graph.add("Cast", sums, to=TensorProto.DOUBLE)


def _without_sets(graph: Graph, values: str, trees: list[Tree]) -> tuple[str, list[Tree]]:
    """Gives each distinct set a column of its own, which is 1 for the rows that go right."""
    sets_by_input: dict[int, dict[tuple[int, ...], None]] = defaultdict(dict)
    for split in (split for tree in trees for split in tree.splits):
        if split.right_groups is not None:
            sets_by_input[split.input][tuple(split.right_groups)] = None
    if not sets_by_input:
        return values, trees

    # The new columns come first, since only the graph knows how many the matrix has.
    positions: dict[tuple[int, tuple[int, ...]], int] = {}
    blocks = []
    for source, sets in sets_by_input.items():
        positions |= {(source, groups): at for at, groups in enumerate(sets, len(positions))}
        table = np.column_stack([np.isin(np.arange(_N_GROUPS), groups) for groups in sets])
        group = graph.add("Cast", graph.add("Gather", values, source, axis=1), to=TensorProto.INT64)
        blocks.append(graph.add("Cast", graph.add("Gather", table, group), to=TensorProto.DOUBLE))

    def moved(split: Split) -> Split:
        if split.right_groups is None:
            return split._replace(input=len(positions) + split.input)
        position = positions[split.input, tuple(split.right_groups)]
        return split._replace(input=position, threshold=0.5, right_groups=None)

    trees = [tree._replace(splits=list(map(moved, tree.splits))) for tree in trees]
    return graph.add("Concat", *blocks, values, axis=1), trees
