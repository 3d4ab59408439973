"""The part of an ONNX graph that runs the trees, and the check of its size."""

import math
from collections.abc import Iterable
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from rboost._ensemble import Ensemble, Split, Tree
from rboost._onnx_graph import Graph, tensor
from rboost._onnx_regressor import add_regressor
from rboost._typing import Array

#: TreeEnsemble's modes of a node.
_BRANCH_LEQ = 0
_BRANCH_MEMBER = 6
#: Protocol Buffers, in which ONNX is written, cannot hold a larger message.
_MAX_BYTES = 2**31 - 1
#: A leaf of TreeEnsemble adds to one output. For up to this many outputs it is quickest to repeat
#: the tree. Past that, the tree gives its leaf's number, which is looked up in a table of values.
_MAX_COPIES = 2
#: The runtime holds all the values that a lookup finds before it adds them up. So trees are looked
#: up in batches, each of which gives about this many values for a row.
_VALUES_PER_BATCH = 512
#: The names and the other fixed parts of a batch's nodes take less than this.
_BYTES_PER_BATCH = 800


def add_trees(graph: Graph, ensemble: Ensemble, values: str) -> str:
    """The raw scores, from a matrix of the values that the trees split on."""
    if ensemble.combine not in ("sum", "votes", "scores", "median"):
        raise ValueError(f"the ONNX export does not know the combination {ensemble.combine!r}")
    direct, batches = _group_trees(ensemble)
    _check_size(graph, ensemble, direct, batches)
    if ensemble.combine == "median" and ensemble.n_trees:
        return _weighted_median(graph, ensemble, values)
    addends = [_looked_up_sum(graph, ensemble, values, batch) for batch in batches]
    if direct or not batches:
        trees = list(map(ensemble.tree, direct))
        addends.append(_tree_ensemble(graph, values, trees, ensemble.n_outputs))
    # One `Sum` would keep all its inputs in memory at once.
    total = reduce(partial(graph.add, "Add"), addends)
    return graph.add("Add", total, ensemble.base)


def _group_trees(ensemble: Ensemble) -> tuple[list[int], list[list[int]]]:
    """The trees whose leaves hold their own values, and batches of those that need a table."""
    direct: list[int] = []
    looked_up: list[int] = []
    for index, tree in enumerate(ensemble.trees()):
        (direct if _n_copies(tree) <= _MAX_COPIES else looked_up).append(index)
    size = math.ceil(_VALUES_PER_BATCH / ensemble.n_outputs)
    return direct, [looked_up[start : start + size] for start in range(0, len(looked_up), size)]


def _check_size(
    graph: Graph, ensemble: Ensemble, direct: list[int], batches: list[list[int]]
) -> None:
    """Refuse a model that is too large, without ever holding more than a batch of its trees."""
    n_inputs = len(ensemble.inputs)
    n_outputs = ensemble.n_trees if ensemble.combine == "median" else ensemble.n_outputs
    n_bytes = graph.n_bytes() + _tree_bytes(map(ensemble.tree, direct), n_inputs, n_outputs)
    for batch in batches:
        trees, table = _with_numbered_leaves(ensemble, batch)
        n_bytes += _tree_bytes(trees, n_inputs, len(trees)) + table.nbytes + _BYTES_PER_BATCH
    if n_bytes > _MAX_BYTES:
        raise ValueError(
            f"this model would take {n_bytes / 2**30:.1f} GB in ONNX, whose limit is 2 GB; "
            "fit fewer or smaller trees, or serve the file that save() writes"
        )


def _looked_up_sum(graph: Graph, ensemble: Ensemble, values: str, batch: list[int]) -> str:
    """The sum of a batch of trees, each of which is written once for all outputs."""
    trees, table = _with_numbered_leaves(ensemble, batch)
    leaves = _tree_ensemble(graph, values, trees, len(trees))
    by_tree = graph.add("Gather", table, graph.add("Cast", leaves, to=TensorProto.INT64))
    return graph.add("ReduceSum", by_tree, [1], keepdims=0)


def _with_numbered_leaves(ensemble: Ensemble, batch: list[int]) -> tuple[list[Tree], Array]:
    """Trees that each give, in an output of their own, a row number in a table of leaf values."""
    trees = []
    table: list[list[float]] = []
    for position, tree in enumerate(map(ensemble.tree, batch)):
        numbers = [[float(len(table) + leaf)] for leaf in range(len(tree.values))]
        trees.append(tree._replace(first_output=position, values=numbers))
        before = [0.0] * tree.first_output
        after = [0.0] * (ensemble.n_outputs - tree.first_output - len(tree.values[0]))
        table += [before + leaf + after for leaf in tree.values]
    return trees, np.array(table)


def _weighted_median(graph: Graph, ensemble: Ensemble, values: str) -> str:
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


def _n_copies(tree: Tree) -> int:
    """The most outputs that one leaf adds to."""
    return max(int(np.count_nonzero(tree.values, axis=1).max()), 1)


def _copies(tree: Tree) -> tuple[Array, Array]:
    """The outputs and values of the leaves, with a row for each copy of the tree.

    An ONNX leaf adds to one output, so a tree is repeated if a leaf adds to more.
    """
    values = np.array(tree.values).T
    nonzero_first = np.argsort(values == 0, axis=0, kind="stable")[: _n_copies(tree)]
    return tree.first_output + nonzero_first, np.take_along_axis(values, nonzero_first, axis=0)


def _tree_bytes(trees: Iterable[Tree], n_inputs: int, n_outputs: int) -> int:
    """A close upper bound on the size of `_tree_ensemble`'s lists, found one tree at a time."""
    n_roots = n_branches = n_members = 0
    n_leaves = _UNUSED_LEAVES
    for tree in map(_with_a_split, trees):
        n_copies = _n_copies(tree)
        sets = [split.right_groups for split in tree.splits if split.right_groups is not None]
        n_roots += n_copies
        n_branches += n_copies * len(tree.splits)
        n_leaves += n_copies * len(tree.values)
        n_members += n_copies * sum(len(groups) + 1 for groups in sets)
    node_id = _integer_bytes(n_leaves)
    number = np.dtype(np.float64).itemsize
    # A branch has a feature, a mode of one byte, a threshold, three flags and two children.
    branch = _integer_bytes(n_inputs) + 1 + number + 3 * _integer_bytes(1) + 2 * node_id
    leaf = _integer_bytes(n_outputs) + number
    return n_roots * node_id + n_branches * branch + n_leaves * leaf + n_members * number


def _integer_bytes(largest: int) -> int:
    """An integer in an attribute's list takes a tag, and a byte for every seven bits."""
    return 1 + math.ceil(max(largest.bit_length(), 1) / 7)


def _tree_ensemble(graph: Graph, values: str, trees: list[Tree], n_outputs: int) -> str:
    """The sum of the trees."""
    if graph.has_old_opsets:
        return add_regressor(graph, values, trees or [_ZERO_TREE], n_outputs)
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
        nodes_modes=tensor([branch.mode for branch in branches], np.uint8),
        nodes_splits=tensor([branch.threshold for branch in branches]),
        nodes_missing_value_tracks_true=[branch.missing_is_true for branch in branches],
        nodes_trueleafs=[branch.true_is_leaf for branch in branches],
        nodes_truenodeids=[branch.true_id for branch in branches],
        nodes_falseleafs=[branch.false_is_leaf for branch in branches],
        nodes_falsenodeids=[branch.false_id for branch in branches],
        leaf_targetids=leaf_outputs,
        leaf_weights=tensor(leaf_values),
        membership_values=tensor(members, np.float64) if members else None,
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
