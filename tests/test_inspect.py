"""Importances, trees as text and as a table, and plots."""

import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import fit, mixed_frame, table
from sklearn.tree import DecisionTreeRegressor

ODD = {
    "size": "price in $ per $ m^2 \\frac",
    "colour": "_two\nlines",
    "shop": "very " * 30 + "long",
}


def test_importances_are_named_and_sorted(make):
    frame, y = mixed_frame()
    model = fit(make(), frame, (y > 3).astype(int))
    gains, counts = model.importances(), model.importances("splits")
    assert gains == dict(zip(frame, model.feature_importances_, strict=True))
    assert list(gains.values()) == sorted(gains.values(), reverse=True)
    assert counts == {name: model.tree_table()["feature"].count(name) for name in frame}
    with pytest.raises(ValueError, match="kind"):
        model.importances("weight")


def test_the_table_holds_scikit_learns_tree():
    X, y = table()
    model = rboost.BoostingTreeRegressor(n_estimators=1, max_depth=3, max_bins=None).fit(
        X, y + X[:, 1]
    )
    nodes, theirs = (
        pd.DataFrame(model.tree_table()),
        DecisionTreeRegressor(max_depth=3).fit(X, y + X[:, 1]),
    )
    assert sorted(nodes["weight"]) == sorted(theirs.tree_.n_node_samples)
    values = nodes.dropna(subset="leaf").set_index("leaf")["value"]
    np.testing.assert_allclose(values[model.apply(X)[:, 0]], theirs.predict(X))


def test_text_reads_in_the_callers_terms():
    frame = pd.DataFrame(
        {
            "a\nb": ["x", "y", "x", "y"],
            "day": pd.to_datetime(["2024-01-01"] * 2 + ["2024-01-03"] * 2),
        }
    )
    model = rboost.BoostingTreeRegressor(n_estimators=2).fit(frame, [1, 3, 11, 13])
    assert model.tree_text().splitlines() == [
        "tree 0",
        "  day <= 2024-01-02 00:00:00 or missing?",
        "    yes: +2 (weight 2)",
        "    no: +12 (weight 2)",
        "",
        "tree 1",
        "  a\\nb in {'y'} or missing or unseen?",
        "    yes: +1 (weight 2)",
        "    no: -1 (weight 2)",
    ]
    with pytest.raises(ValueError, match="has 2 trees"):
        model.tree_text(2)


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


@pytest.mark.parametrize("n_levels", [2, 3])
def test_every_estimator_is_drawn_with_its_names_as_text(make, n_levels, figures):
    frame, y = mixed_frame()
    model = fit(
        make(early_stopping=True), frame.rename(columns=ODD), pd.qcut(y, n_levels, labels=False)
    )
    curves = drawn(rboost.plot.learning_curves(model)).lines
    assert (curves[1].get_ydata() == model.full_history_["validation_loss"]).all()
    bars = drawn(rboost.plot.importances(model))
    assert [bar.get_width() for bar in bars.patches] == list(model.importances().values())
    assert ODD["size"] in [label.get_text() for label in bars.get_yticklabels()]
    given = figures.figure().add_subplot()
    assert drawn(rboost.plot.tree(model, ax=given)) is given
    assert any("weight" in text.get_text() for text in given.texts)


@pytest.mark.parametrize("n_levels", [2, 3])
def test_adaboosts_own_plots(n_levels, figures):
    frame, y = mixed_frame()
    frame, y = (
        frame.rename(columns=ODD).rename(index="id {}".format),
        pd.qcut(y, n_levels, labels=False),
    )
    model = rboost.AdaBoostClassifier(n_estimators=200).fit(frame, y)
    error, bound = rboost.plot.learning_curves(model).lines
    assert (error.get_ydata() <= bound.get_ydata()).all()
    for column in frame:
        assert drawn(rboost.plot.step_function(model, column)).has_data()
    assert (
        drawn(rboost.plot.margins(model, frame, y, label="$a^$")).lines[0].get_xdata().min()
        == model.margins(frame, y).min()
    )
    hardest = model.sample_weights(frame, y).argmax()
    assert (
        drawn(rboost.plot.hardest_rows(model, frame, y)).get_yticklabels()[0].get_text()
        == f"row id {hardest}: {y[hardest]}"
    )
    with pytest.raises(ValueError, match="no column 'nope'"):
        rboost.plot.step_function(model, "nope")
    with pytest.raises(TypeError, match="AdaBoostClassifier"):
        rboost.plot.margins(rboost.BoostingTreeRegressor().fit(frame, y), frame, y)


@pytest.mark.parametrize("n_categories", [5, 30, 900])
def test_conditions_list_the_categories_that_go_left(n_categories):
    rng = np.random.default_rng(0)
    codes = rng.integers(n_categories, size=4000)
    X = np.where(rng.random(4000) < 0.05, np.nan, codes)[:, None]
    model = rboost.GradientBoostingRegressor(n_estimators=30, max_depth=1, categorical_features=[0])
    model.fit(X, rng.normal(size=n_categories)[codes])
    categories = model.model_.categories[0]
    leaves = model.apply(np.array(categories, float)[:, None])
    nodes = model.tree_table()
    for tree in range(30):
        root = nodes["tree"].index(tree)
        left_leaf = nodes["leaf"][root + nodes["left"][root]]
        left = [categories[at] for at in np.flatnonzero(leaves[:, tree] == left_leaf)]
        assert nodes["categories"][root] == left
        listed = [*map(repr, left[:6]), *[f"and {len(left) - 6} more"] * (len(left) > 6)]
        assert not left or "in {" + ", ".join(listed) + "}" in model.tree_text(tree)


def test_a_large_threshold_keeps_its_digits():
    X = 1.7e9 + np.arange(200)[:, None]
    assert (
        "x0 <= 1700000120.5" in rboost.AdaBoostClassifier().fit(X, np.arange(200) > 120).tree_text()
    )
