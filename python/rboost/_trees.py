"""Trees as text and tables, with the caller's own column names, categories and dates."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from rboost._category_splits import MAX_LISTED, CategoryInput, LeftCategories
from rboost._derived import MISSING_CODE, UNSEEN_CODE
from rboost._ensemble import Ensemble, Split, Tree
from rboost._model import Model
from rboost._typing import Array


class Node(NamedTuple):
    """A leaf, or a split that sends the rows that meet its condition left."""

    tree: int
    #: Splits come first, then the leaves in the order that `apply` numbers them.
    node: int
    depth: int
    #: The training weight that reaches it.
    weight: float
    #: A column's name, or a derived feature's.
    feature: str | None = None
    #: Numbers up to and including this go left. Times are in seconds.
    threshold: float | None = None
    #: The categories that go left.
    categories: LeftCategories | None = None
    missing_left: bool | None = None
    #: Whether a category that training never saw goes left.
    unseen_left: bool | None = None
    left: int | None = None
    right: int | None = None
    gain: float | None = None
    leaf: int | None = None
    #: The output that a leaf adds to, unless it adds to all.
    output: int | None = None
    #: What a leaf adds to the raw score; in AdaBoost.R2, what it predicts.
    value: float | list[float] | None = None
    #: How to compute a derived feature from the caller's columns, as JSON.
    formula: str | None = None


class TreeReader:
    """Reads a model's trees as lists of `Node`, and puts their conditions into words."""

    def __init__(self, model: Model) -> None:
        self._ensemble = Ensemble(model._core)
        self._categories = model.categories
        self._category_inputs: dict[int, CategoryInput] = {}
        names, kinds = model._display_names, model.feature_kinds
        derived = self._ensemble.derived
        self._names = names + [feature.name(names) for feature in derived]
        self._kinds = {feature.name(names): feature.value_kind(kinds) for feature in derived}
        self._kinds |= zip(names, kinds, strict=True)
        self._formulas = [None] * len(names) + [
            feature.formula(names, self._categories, self._ensemble.missing_codes)
            for feature in derived
        ]
        self.n_trees = self._ensemble.n_trees
        self.outputs = output_names(model, self._ensemble.n_outputs)

    def nodes(self, index: int) -> list[Node]:
        """The nodes of one tree. A negative index counts from the end."""
        if not -self.n_trees <= index < self.n_trees:
            raise ValueError(f"tree is {index}, but the model has {self.n_trees} trees")
        index %= self.n_trees
        tree = self._ensemble.tree(index)
        depths = _depths(tree)
        weights = _weights(tree)
        details = [self._split_fields(split) for split in tree.splits]
        details += [_leaf_fields(tree, leaf) for leaf in range(len(tree.values))]
        return [
            Node(index, node, depths[node], weights[node], **fields)
            for node, fields in enumerate(details)
        ]

    def _split_fields(self, split: Split) -> dict[str, Any]:
        column, table = self._ensemble.inputs[split.input]
        fields: dict[str, Any] = {
            "feature": self._names[column],
            "left": split.left,
            "right": split.right,
            "gain": split.gain,
            "formula": self._formulas[column],
        }
        # A word and a combination are never missing.
        derived = self._ensemble.derived_at(column)
        can_be_missing = derived is None or derived.kind not in ("word", "combination")
        if not table:
            missing_left = not split.missing_right if can_be_missing else None
            return fields | {"threshold": split.threshold, "missing_left": missing_left}
        if split.input not in self._category_inputs:
            labels = derived.combinations(self._categories) if derived else self._categories[column]
            self._category_inputs[split.input] = CategoryInput(labels, table)
        missing_code = MISSING_CODE if derived else self._ensemble.missing_codes[column]
        special = np.array([table[missing_code], table[UNSEEN_CODE]])
        missing_right, unseen_right = split.goes_right(special)
        return fields | {
            "categories": LeftCategories(self._category_inputs[split.input], split),
            "missing_left": not missing_right if can_be_missing else None,
            "unseen_left": not unseen_right,
        }

    def title(self, nodes: list[Node]) -> str:
        """The tree's number, and its output if the model has a choice of them."""
        leaf = nodes[-1]
        if leaf.output is None or self.outputs == ["output 0"]:
            return f"tree {leaf.tree}"
        return f"tree {leaf.tree}, for {self.outputs[leaf.output]}"

    def condition(self, node: Node) -> str:
        """The part of a split's condition that follows the column's name."""
        assert node.feature is not None
        others = []
        if node.missing_left:
            others.append("missing")
        if node.unseen_left:
            others.append("unseen")

        if self._kinds[node.feature] == "word":
            return "is false"
        if node.threshold == np.inf:
            return "is not missing"
        if node.categories is None:
            (bound,) = display_values(np.array([node.threshold]), self._kinds[node.feature])
            text = f"<= {_bound_text(bound)}"
        elif not (text := _membership(node.categories)):
            return "is " + " or ".join(others)
        return " or ".join([text, *others])


def _depths(tree: Tree) -> list[int]:
    depths = [0] * (len(tree.splits) + len(tree.covers))
    for node, split in enumerate(tree.splits):
        depths[split.left] = depths[split.right] = depths[node] + 1
    return depths


def _weights(tree: Tree) -> list[float]:
    weights = [0.0] * len(tree.splits) + tree.covers
    for node, split in reversed(list(enumerate(tree.splits))):
        weights[node] = weights[split.left] + weights[split.right]
    return weights


def _leaf_fields(tree: Tree, leaf: int) -> dict[str, Any]:
    values = tree.values[leaf]
    if len(values) == 1:
        return {"leaf": leaf, "output": tree.first_output, "value": values[0]}
    return {"leaf": leaf, "value": values}


def _membership(categories: LeftCategories) -> str:
    """Such as "in {'a', 'b'}", or nothing if there are no categories."""
    first, count = categories.first_and_count()
    items = [repr(category) for category in first]
    if count > MAX_LISTED:
        items.append(f"and {count - MAX_LISTED} more")
    return "in {" + ", ".join(items) + "}" if items else ""


def _bound_text(bound: Any) -> str:
    if isinstance(bound, timedelta) and bound.days < 0:
        # Python would print minus one hour as "-1 day, 23:00:00".
        return f"-({-bound})"
    return _digits(bound) if isinstance(bound, float) else str(bound)


def _digits(number: float) -> str:
    """Seven digits, and more where those would not reach the decimals, as in a timestamp."""
    return f"{number:.7g}" if abs(number) < 1e4 else f"{number:.15g}"


def one_line(text: Any) -> str:
    """The text, with line breaks and other control characters written as escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def output_names(model: Model, n_outputs: int) -> list[str]:
    if model._n_labels:
        return [f"label {output}" for output in range(n_outputs)]
    if model.classes is not None:
        # With two classes there is one output, which is the score of the second.
        return [f"class {one_line(label)}" for label in model.classes[-n_outputs:]]
    return [f"output {output}" for output in range(n_outputs)]


def display_values(values: Array, kind: str) -> list[Any]:
    """Numbers as they are, and seconds as dates or durations."""
    if kind in ("instant", "duration"):
        microseconds = (values * 1e6).round()
        values = microseconds.astype("M8[us]" if kind == "instant" else "m8[us]")
    return list(values.tolist())


def tree_table(model: Model) -> dict[str, list[Any]]:
    reader = TreeReader(model)
    nodes = [node for tree in range(reader.n_trees) for node in reader.nodes(tree)]
    table = {name: [node[field] for node in nodes] for field, name in enumerate(Node._fields)}
    table["categories"] = [node.categories and node.categories.to_list() for node in nodes]
    # Where unseen categories go left, a category that is not listed there could be on either side.
    table["right_categories"] = [
        node.categories.others() if node.categories and node.unseen_left else None for node in nodes
    ]
    return table


def tree_text(model: Model, tree: int | None) -> str:
    reader = TreeReader(model)
    trees = range(reader.n_trees) if tree is None else [tree]
    return "\n\n".join("\n".join(_lines(reader, reader.nodes(index))) for index in trees)


def _lines(reader: TreeReader, nodes: list[Node]) -> Iterator[str]:
    yield reader.title(nodes)
    # A tree can be deeper than Python lets functions recurse.
    stack = [(nodes[0], "")]
    while stack:
        node, answer = stack.pop()
        start = "  " * (node.depth + 1) + answer
        if node.left is None or node.right is None:
            values = ", ".join(f"{value:+.5g}" for value in np.atleast_1d(np.array(node.value)))
            yield f"{start}{values} (weight {node.weight:.7g})"
        else:
            yield f"{start}{one_line(node.feature)} {reader.condition(node)}?"
            stack.append((nodes[node.right], "no: "))
            stack.append((nodes[node.left], "yes: "))
