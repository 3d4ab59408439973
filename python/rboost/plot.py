"""Pictures of fitted estimators. Each function draws on `ax`, or on a new figure, and returns it.

This module needs matplotlib.
"""

import itertools
import textwrap
from collections.abc import Sequence
from typing import Any, Literal

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from rboost._adaboost import AdaBoostClassifier, AdaBoostRegressor
from rboost._estimator import Estimator
from rboost._frames import read_values
from rboost._steps import StepFunction
from rboost._trees import Node, TreeReader, one_line, output_names
from rboost._typing import Array, Features, Vector

__all__ = ["hardest_rows", "importances", "learning_curves", "margins", "step_function", "tree"]

#: Keeps matplotlib from reading the dollar signs in names as mathematics.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_BLUE = "C0"
_ORANGE = "C1"
_LIGHT_GREY = "#f2f2f2"
_LIGHT_BLUE = "#d6e6f4"
_LIGHT_ORANGE = "#fde3cc"
_EFFECT = "effect on the score"
#: A curve of fewer rounds than this gets a marker on each, so that even one round shows.
_FEW_ROUNDS = 20
#: How far along the way to its children an edge turns.
_ELBOW = 0.45


def learning_curves(estimator: Estimator, metric: str = "loss", *, ax: Axes | None = None) -> Axes:
    """The loss, or a metric of `scoring`, after each round, also after the best one.

    A band shows the standard deviation over folds. AdaBoost's classifier also gets the bound on its
    training error.
    """
    _require(estimator)
    history = estimator.full_history_
    key = f"validation_{metric}"
    if metric != "loss" and key not in history:
        raise ValueError(f"the fit has no metric {metric!r} of validation rows")
    ax = _axes(ax)
    rounds = np.arange(1, len(history["train_loss"]) + 1)
    marker = "o" if len(rounds) < _FEW_ROUNDS else ""
    is_adaboost = isinstance(estimator, AdaBoostClassifier) and metric == "loss"
    if metric == "loss":
        label = "training error" if is_adaboost else "training"
        ax.plot(rounds, history["train_loss"], label=label, marker=marker, color=_BLUE)
    if (curve := history.get(key)) is not None:
        label = "validation log loss" if is_adaboost else "validation"
        ax.plot(rounds, curve, label=label, marker=marker, color=_ORANGE)
        if (spread := history.get(f"{key}_std")) is not None:
            label = "standard deviation over folds"
            ax.fill_between(
                rounds, curve - spread, curve + spread, color=_LIGHT_ORANGE, label=label
            )
    if estimator.n_estimators_ < len(rounds):
        ax.axvline(estimator.n_estimators_, ls=":", color="grey", label="last round kept")
    if is_adaboost and len(rounds):
        # Beyond 1 the bound says nothing, and would flatten the other curves.
        log_bound = np.log(history["normalizer"].clip(1e-300)).cumsum()
        bound = np.exp(log_bound.clip(max=0))
        ax.plot(rounds, bound, "--", color="grey", label="bound on the training error")
        ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("round")
    ax.set_ylabel("error or loss" if is_adaboost else _short(metric), **_PLAIN)
    ax.legend(frameon=False)
    return ax


def importances(
    estimator: Estimator,
    kind: Literal["gain", "splits"] = "gain",
    *,
    top: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """The `top` columns by their share of the gain, or by their number of splits."""
    _require(estimator)
    found = list(estimator.importances(kind).items())[: _count(top)]
    ax = _bars(ax, [name for name, _ in found], np.array([value for _, value in found]))
    ax.set_xlabel("share of the gain" if kind == "gain" else "splits")
    if kind == "gain":
        ax.xaxis.set_major_formatter(PercentFormatter(1))
    return ax


def step_function(
    estimator: Estimator, feature: str | int, *, top: int = 20, ax: Axes | None = None
) -> Axes:
    """One column's effect in a model of stumps; of many categories, the `top` strongest."""
    _require(estimator)
    model = estimator._model
    titles = model._display_names
    if feature not in titles and feature not in range(len(titles)):
        raise ValueError(f"the model has no column {feature!r}")
    title = feature if isinstance(feature, str) else titles[feature]
    if (steps := estimator.step_functions().get(title)) is None:
        raise ValueError(f"no tree asks about the column {title!r}")
    n_outputs = np.size(steps.missing)
    names = output_names(model, n_outputs) if n_outputs > 1 else []
    if steps.thresholds is None:
        ax = _category_effects(ax, steps, top)
        ax.set_ylabel(_short(title), **_PLAIN)
        handles: list[Any] = list(ax.containers)
    else:
        ax = _axes(ax)
        edges = _edges(steps.thresholds, model.feature_kinds[titles.index(title)], ax)
        lines = steps.values.reshape(len(steps.values), -1).T
        handles = [ax.step(edges, [*line, line[-1]], where="post")[0] for line in lines]
        if n_outputs == 1:
            handles = [ax.axhline(float(steps.missing), ls=":", color="grey")]
            names = ["if missing"]
        ax.set_xlabel(_short(title, 70), **_PLAIN)
        ax.set_ylabel(_EFFECT)
    if names:
        _legend(ax, handles, names)
    return ax


def _category_effects(ax: Axes | None, steps: StepFunction, top: int) -> Axes:
    """Bars for the strongest categories, in the order of their effect on the last output."""
    labels = [*(steps.categories or ()), "(missing)"]
    values = np.vstack([steps.values.reshape(len(steps.values), -1), steps.missing])
    strongest = np.argsort(-np.abs(values).max(axis=1), kind="stable")[: _count(top)]
    shown = strongest[np.argsort(-values[strongest, -1], kind="stable")]
    ax = _bars(ax, [labels[position] for position in shown], values[shown])
    ax.set_xlabel(_EFFECT)
    return ax


def _legend(ax: Axes, handles: list[Any], names: list[str]) -> None:
    """A legend of several entries goes beside the plot, where it covers nothing."""
    beside: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    position = beside if len(names) > 1 else {}
    legend = ax.legend(handles, map(_short, names), frameon=False, **position)
    for text in legend.get_texts():
        text.set(**_PLAIN)


def _edges(thresholds: Array, kind: str, ax: Axes) -> Array:
    """The thresholds, with a stretch of the first and last steps on either side."""
    finite = thresholds[np.isfinite(thresholds)]
    low = finite[0] if len(finite) else 0.0
    high = finite[-1] if len(finite) else 0.0
    margin = (high - low) / 10 or abs(low) / 10 or 1.0
    edges = np.r_[low - margin, thresholds.clip(low - margin), high + margin]
    if kind != "instant":
        return np.asarray(edges)
    ax.tick_params(axis="x", rotation=30)
    return np.asarray((edges * 1e3).astype("M8[ms]"))


def tree(
    estimator: Estimator, index: int = 0, *, max_depth: int = 4, ax: Axes | None = None
) -> Axes:
    """One tree from left to right, down to `max_depth`. The answer yes leads up."""
    _require(estimator)
    reader = TreeReader(estimator._model)
    nodes = reader.nodes(index)
    # The picture ends at leaves, and at splits whose children are too deep to be drawn.
    ends = {node.node for node in nodes if node.left is None or node.depth == _count(max_depth)}
    heights = _heights(nodes, ends)
    n_ends = len(ends & heights.keys())
    depth = max(nodes[number].depth for number in heights)

    ax = _axes(ax, (2.3 * (depth + 1), 0.8 + 0.62 * max(n_ends, 2)))
    for number, height in heights.items():
        node = nodes[number]
        if number not in ends:
            assert node.left is not None
            assert node.right is not None
            _draw_edge(ax, node.depth, height, heights[node.left], "yes")
            _draw_edge(ax, node.depth, height, heights[node.right], "no")
        box = {"boxstyle": "round", "facecolor": _node_colour(node), "edgecolor": "grey"}
        label = _node_label(reader, node, number in ends)
        ax.text(node.depth, height, label, ha="center", va="center", size=8, bbox=box, **_PLAIN)
    ax.set(xlim=(-0.5, depth + 0.5), ylim=(n_ends - 0.5, -0.5))
    ax.set_title(_short(reader.title(nodes)), **_PLAIN)
    ax.set_axis_off()
    return ax


def _heights(nodes: list[Node], ends: set[int]) -> dict[int, float]:
    """Each end gets a line of its own, and each split lies halfway between its children."""
    heights: dict[int, float] = {}
    lines = itertools.count()

    def place(node: Node) -> float:
        if node.node in ends or node.left is None or node.right is None:
            heights[node.node] = next(lines)
        else:
            heights[node.node] = (place(nodes[node.left]) + place(nodes[node.right])) / 2
        return heights[node.node]

    place(nodes[0])
    return heights


def _draw_edge(ax: Axes, depth: int, start: float, end: float, answer: str) -> None:
    elbow = depth + _ELBOW
    ax.plot([depth, elbow, elbow, depth + 1], [start, start, end, end], color="grey", linewidth=1)
    side = "bottom" if end < start else "top"
    ax.text(elbow, end, answer + " ", ha="right", va=side, size=7, color="grey")


def _node_colour(node: Node) -> str:
    if node.value is None:
        return _LIGHT_GREY
    return _LIGHT_BLUE if np.max(node.value) > 0 else _LIGHT_ORANGE


def _node_label(reader: TreeReader, node: Node, is_end: bool) -> str:
    weight = f"weight {node.weight:,.7g}"
    if isinstance(node.value, list):
        best = int(np.argmax(node.value))
        return f"{node.value[best]:+.4g} for {_short(reader.outputs[best], 18)}\n{weight}"
    if node.value is not None:
        return f"{node.value:+.4g}\n{weight}"
    if is_end:
        return f"more splits\n{weight}"
    condition = textwrap.wrap(reader.condition(node), 26, max_lines=3, placeholder=" …")
    return "\n".join([_short(node.feature, 26), *condition])


def margins(
    estimator: AdaBoostClassifier,
    X: Features,
    y: Vector,
    *,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The share of the rows at or below each margin. Left of zero, the vote is wrong."""
    _require(estimator, "margins", "an AdaBoostClassifier")
    values = estimator.margins(X, y)
    ax = _axes(ax)
    ax.ecdf(values, label=label)
    ax.axvline(0, color="grey", linewidth=1)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set(xlabel="margin", ylabel="rows at or below it")
    if label:
        for text in ax.legend(frameon=False).get_texts():
            text.set(**_PLAIN)
    return ax


def hardest_rows(
    estimator: AdaBoostClassifier | AdaBoostRegressor,
    X: Features,
    y: Vector,
    *,
    top: int = 15,
    ax: Axes | None = None,
) -> Axes:
    """The rows that end with the most weight, by their index in X and with their targets."""
    _require(estimator, "sample_weights", "an AdaBoost estimator")
    weights = estimator.sample_weights(X, y)
    targets = read_values(y).ravel()
    names = X.index if hasattr(X, "iloc") else range(len(weights))
    rows = np.argsort(-weights, kind="stable")[: _count(top)]
    shown = [
        f"{target:.6g}" if isinstance(target, float) else target
        for target in targets[rows].tolist()
    ]
    labels = [
        f"row {_short(names[row], 20)}: {_short(target, 18)}"
        for row, target in zip(rows, shown, strict=True)
    ]
    ax = _bars(ax, labels, weights[rows] * len(weights))
    ax.set_xlabel("final weight, in multiples of the mean")
    return ax


def _require(
    estimator: Any, method: str = "importances", kind: str = "an estimator, as rboost.load gives"
) -> None:
    if not hasattr(estimator, method):
        raise TypeError(f"this plot needs {kind}, not {type(estimator).__name__}")


def _count(value: int) -> int:
    if value < 1:
        raise ValueError(f"top and max_depth must be at least 1, not {value}")
    return value


def _axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.0)) -> Axes:
    if ax is None:
        ax = plt.figure(figsize=size, layout="constrained").add_subplot()
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def _short(text: Any, max_length: int = 44) -> str:
    """One line that keeps both ends of a long name, since either may be what tells it apart."""
    line = one_line(text)
    if len(line) <= max_length:
        return line
    return f"{line[: max_length // 2]}…{line[1 - max_length // 2 :]}"


def _bars(ax: Axes | None, labels: Sequence[Any], values: Array) -> Axes:
    """Bars from the top down; several for each label if `values` has columns."""
    columns = values.reshape(len(labels), -1).T
    ax = _axes(ax, (7.0, 1.0 + 0.26 * len(labels) * min(len(columns), 2)))
    rows = np.arange(len(labels))
    height = 0.8 / len(columns)
    for index, column in enumerate(columns):
        colours = np.where(column < 0, _ORANGE, _BLUE) if len(columns) == 1 else f"C{index}"
        ax.barh(rows - 0.4 + height * index, column, height, align="edge", color=colours)
    ax.set_yticks(rows, [_short(label) for label in labels], **_PLAIN)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    return ax
