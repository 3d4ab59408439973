"""Trees in the caller's own terms: names, categories and dates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rboost._model import Model
from rboost._typing import Array

#: A question lists this many categories, and counts the rest.
_LISTED = 6


class Node(NamedTuple):
    """A split, whose question sends rows left if the answer is yes, or a leaf."""

    tree: int
    #: Splits come first, then the leaves in the order that `apply` numbers them.
    node: int
    depth: int
    #: The training weight that reaches it.
    weight: float
    feature: str | None = None
    #: Numbers up to and including this go left. Times are in seconds.
    threshold: float | None = None
    #: The categories that go left.
    categories: list[Any] | None = None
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


class Forest:
    """A model's trees, read once."""

    def __init__(self, model: Model) -> None:
        self._parts, self._categories = model._core.parts(), model.categories
        self._titles = model._titles
        self._kinds = dict(zip(self._titles, model.feature_kinds, strict=True))
        self.n_trees = len(self._parts["trees"])
        self.outputs = output_names(model, len(self._parts["base"]))

    def nodes(self, tree: int) -> list[Node]:
        if not -self.n_trees <= tree < self.n_trees:
            raise ValueError(f"tree is {tree}, but the model has {self.n_trees} trees")
        tree %= self.n_trees
        output, splits, values = self._parts["trees"][tree]
        children = [[at + is_leaf * len(splits) for is_leaf, at in split[4]] for split in splits]
        weights = [0.0] * len(splits) + self._parts["covers"][tree]
        depths = [0] * len(weights)
        for at, (left, right) in enumerate(children):
            depths[left] = depths[right] = depths[at] + 1
        for at, (left, right) in reversed(list(enumerate(children))):
            weights[at] = weights[left] + weights[right]
        details = [
            self._rule(*split[:4]) | {"left": left, "right": right, "gain": gain}
            for split, (left, right), gain in zip(
                splits, children, self._parts["gains"][tree], strict=True
            )
        ] + [
            {"leaf": leaf}
            | ({"output": output, "value": value[0]} if len(value) == 1 else {"value": value})
            for leaf, value in enumerate(values)
        ]
        return [Node(tree, at, depths[at], weights[at], **more) for at, more in enumerate(details)]

    def _rule(
        self, at: int, threshold: float, missing_right: bool, groups: list[int] | None
    ) -> dict[str, Any]:
        column, table = self._parts["inputs"][at]
        rule: dict[str, Any] = {"feature": self._titles[column]}
        if not table:
            return rule | {"threshold": threshold, "missing_left": not missing_right}
        values = np.array(table)
        by_threshold = np.where(np.isnan(values), missing_right, values > threshold)
        missing, unseen, *known = (
            ~(by_threshold if groups is None else np.isin(values, groups))
        ).tolist()
        left = [label for label, goes in zip(self._categories[column], known, strict=True) if goes]
        return rule | {"categories": left, "missing_left": missing, "unseen_left": unseen}

    def title(self, nodes: list[Node]) -> str:
        tree, output = nodes[-1].tree, nodes[-1].output
        is_for_all = output is None or self.outputs == ["output 0"]
        return f"tree {tree}" + ("" if is_for_all else f", for {self.outputs[output or 0]}")

    def condition(self, node: Node) -> str:
        """The part of a split's question that follows the column's name."""
        assert node.feature is not None
        if node.threshold == np.inf or node.categories == []:
            if node.threshold is None:
                return "is " + " or ".join(
                    ["missing"] * bool(node.missing_left) + ["unseen"] * bool(node.unseen_left)
                )
            return "is not missing"
        if node.categories is None:
            bound = shown(np.array([node.threshold]), self._kinds[node.feature])[0]
            text = f"<= {_digits(bound)}" if isinstance(bound, float) else f"<= {bound}"
        else:
            listed, n_more = node.categories[:_LISTED], len(node.categories) - _LISTED
            text = f"in {{{', '.join(map(repr, listed))}{f', and {n_more} more' * (n_more > 0)}}}"
        return (
            text + " or missing" * bool(node.missing_left) + " or unseen" * bool(node.unseen_left)
        )


def _digits(number: float) -> str:
    """Seven digits, and more where those would not reach the decimals, as in a timestamp."""
    return f"{number:.{7 if abs(number) < 1e4 else 15}g}"


def one_line(text: Any) -> str:
    """The text, with line breaks and other control characters written as escapes."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def shown(values: Array, kind: str) -> list[Any]:
    """Numbers as they are, and seconds as dates or durations."""
    if kind in ("instant", "duration"):
        values = (values * 1e6).round().astype("M8[us]" if kind == "instant" else "m8[us]")
    return list(values.tolist())


def shown_values(model: Model, columns: Array) -> Array | None:
    """Columns that the model has read, as rows of the caller's values; None if all are numbers."""
    kinds = model.feature_kinds
    if set(kinds) <= {"number", "empty"}:
        return None
    rows = np.empty(columns.T.shape, object)
    for at, (values, kind, known) in enumerate(zip(columns, kinds, model.categories, strict=True)):
        if kind == "categories":
            rows[:, at] = np.array(["(missing)", "(unseen)", *map(str, known)], object)[
                values.astype(np.intp)
            ]
        else:
            rows[:, at] = shown(values, kind)
    return rows


def table(model: Model) -> dict[str, list[Any]]:
    forest = Forest(model)
    nodes = [node for tree in range(forest.n_trees) for node in forest.nodes(tree)]
    return {name: [node[at] for node in nodes] for at, name in enumerate(Node._fields)}


def text(model: Model, tree: int | None) -> str:
    forest = Forest(model)
    trees = range(forest.n_trees) if tree is None else [tree]
    return "\n\n".join("\n".join(_lines(forest, forest.nodes(at))) for at in trees)


def output_names(model: Model, n_outputs: int) -> list[str]:
    if model.classes is not None:
        # The one score of two classes speaks for the second.
        return [f"class {one_line(label)}" for label in model.classes[-n_outputs:]]
    return [f"output {at}" for at in range(n_outputs)]


def _lines(forest: Forest, nodes: list[Node]) -> Iterator[str]:
    yield forest.title(nodes)
    pending = [(nodes[0], "")]
    while pending:
        node, answer = pending.pop()
        start = "  " * (node.depth + 1) + answer
        if node.left is None or node.right is None:
            values = ", ".join(f"{value:+.5g}" for value in np.atleast_1d(np.array(node.value)))
            yield f"{start}{values} (weight {node.weight:.7g})"
        else:
            yield f"{start}{one_line(node.feature)} {forest.condition(node)}?"
            pending += [(nodes[node.right], "no: "), (nodes[node.left], "yes: ")]
