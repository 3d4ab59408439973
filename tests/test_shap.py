"""SHAP values against their definition, and what is built on them."""

import itertools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import ESTIMATORS, fit, mixed_frame, orders, table
from scipy import sparse
from sklearn.base import is_classifier

import shap

ADDITIVE = {name: make for name, make in ESTIMATORS.items() if name != "r2"}


def score(model, X):
    return model.decision_function(X) if is_classifier(model) else model.predict_raw(X)


def trees_of(model):
    columns = model.tree_table()
    nodes = [dict(zip(columns, node, strict=True)) for node in zip(*columns.values(), strict=True)]
    return [list(tree) for _, tree in itertools.groupby(nodes, lambda node: node["tree"])]


def expectation(tree, row, known, at=0):
    """A tree's mean when only the columns in `known` are known."""
    node = tree[at]
    if node["leaf"] is not None:
        return np.array(node["value"])
    sides = node["left"], node["right"]
    if node["feature"] not in known:
        return (
            sum(tree[side]["weight"] * expectation(tree, row, known, side) for side in sides)
            / node["weight"]
        )
    value = row[node["feature"]]
    if pd.isna(value):
        goes_left = node["missing_left"]
    elif node["categories"] is not None:
        goes_left = value in node["categories"]
    else:
        goes_left = (value.timestamp() if isinstance(value, pd.Timestamp) else value) <= node[
            "threshold"
        ]
    return expectation(tree, row, known, sides[not goes_left])


def subsets(names):
    return [
        frozenset(some)
        for size in range(len(names) + 1)
        for some in itertools.combinations(names, size)
    ]


def brute_force(model, row):
    return shapley_values(model, row, [[name] for name in row])


def shapley_values(model, row, players):
    """Shapley values and interaction values, from every subset of these lists of features."""
    names, trees = list(map(tuple, players)), trees_of(model)
    worth = {
        some: sum(expectation(tree, row, set().union(*some)) for tree in trees)
        for some in subsets(names)
    }

    def mean_effect(group):
        others = [name for name in names if name not in group]
        return sum(
            (-1) ** (len(group) - len(part))
            * worth[some | part]
            / (len(others) + 1)
            / math.comb(len(others), len(some))
            for some in subsets(others)
            for part in subsets(group)
        )

    values = np.array([mean_effect([name]) for name in names])
    pairs = np.array(
        [[mean_effect([a, b]) / 2 if a != b else 0 * values[0] for b in names] for a in names]
    )
    pairs[np.diag_indices(len(names))] = values - pairs.sum(axis=1)
    return values, pairs


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "shape", [{"max_depth": 1}, {"max_leaf_nodes": 40}, {"grow_policy": "symmetric"}]
)
def test_values_and_interactions_are_shapleys(seed, shape):
    frame, y = mixed_frame(seed=seed)
    weights = np.random.default_rng(seed).uniform(0.5, 2, len(y))
    model = rboost.GradientBoostingRegressor(n_estimators=5, learning_rate=0.7, **shape).fit(
        frame, y, weights
    )
    values, pairs = model.shap_values(frame[:10]), model.shap_interaction_values(frame[:10])
    for at, row in enumerate(frame[:10].to_dict("records")):
        expected = brute_force(model, row)
        np.testing.assert_allclose(values[at], expected[0], atol=1e-12)
        np.testing.assert_allclose(pairs[at], expected[1], atol=1e-12)


def test_long_paths_and_shared_trees_are_shapleys():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 8))).add_prefix("x")
    model = rboost.GradientBoostingClassifier(
        n_estimators=2, max_depth=14, min_samples_leaf=1, multi_strategy="multi_output_tree"
    )
    model.fit(frame, rng.integers(3, size=400))
    values, pairs = brute_force(model, frame.iloc[0].to_dict())
    np.testing.assert_allclose(model.shap_values(frame)[0], values, atol=1e-12)
    np.testing.assert_allclose(model.shap_interaction_values(frame[:1])[0], pairs, atol=1e-12)


@pytest.mark.parametrize("name", ADDITIVE)
@pytest.mark.parametrize("n_levels", [2, 4])
@pytest.mark.parametrize("depth", [1, None])
def test_values_add_up_to_the_score(name, n_levels, depth):
    frame, y = mixed_frame(1500)
    labels = pd.qcut(y + np.random.default_rng(1).normal(size=len(y)), n_levels, labels=False)
    model = fit(ADDITIVE[name](max_depth=depth, min_samples_leaf=2), frame, labels)
    fresh = mixed_frame(150, seed=1)[0].assign(
        shop=lambda rows: rows["shop"].replace("shop 3", "new")
    )
    values = model.shap_values(fresh)
    assert values.shape == (150, 4, *score(model, fresh).shape[1:])
    np.testing.assert_allclose(
        values.sum(axis=1) + model.expected_value_, score(model, fresh), atol=1e-9
    )
    np.testing.assert_allclose(model.shap_interaction_values(fresh).sum(axis=2), values, atol=1e-9)
    # Neither a small batch, nor the threads, nor the order of the columns changes a bit.
    assert (model.model_.shap_values(fresh.iloc[7].to_dict(), n_jobs=1) == values[7]).all()
    assert (model.shap_values(fresh.iloc[:, ::-1]) == values).all()


@pytest.mark.parametrize("name", ADDITIVE)
@pytest.mark.parametrize("n_levels", [2, 4])
def test_many_rows_get_the_values_that_a_few_get(name, n_levels):
    frame, y = orders(1500)
    model = ADDITIVE[name](max_depth=5)
    if hasattr(model, "derived_features"):
        model.set_params(derived_features=True)
    fit(model, frame, pd.qcut(y, n_levels, labels=False))
    few = [model.shap_values(frame[start : start + 250]) for start in range(0, 1500, 250)]
    np.testing.assert_allclose(model.shap_values(frame), np.concatenate(few), atol=1e-12, rtol=0)


def test_a_path_of_hundreds_of_columns_adds_up():
    X, y = sparse.eye(300, format="csr"), np.linspace(1, 9, 300) ** 4 * (-1) ** np.arange(300)
    model = rboost.BoostingTreeRegressor(n_estimators=1, max_depth=None).fit(X, y / 1000)
    assert max(model.tree_table()["depth"]) > 250
    np.testing.assert_allclose(
        model.shap_values(X).sum(axis=1) + model.expected_value_, y / 1000, atol=1e-9
    )


def test_the_default_blend_adds_up():
    X, y = table(500)
    model = rboost.GradientBoostingClassifier().fit(X, y + (X[:, 1] > 1))
    np.testing.assert_allclose(
        model.shap_values(X).sum(axis=1) + model.expected_value_, score(model, X), atol=1e-9
    )


def test_a_model_without_trees_credits_nothing():
    model = rboost.AdaBoostClassifier().fit([[0], [1]], ["a", "a"])
    assert not model.shap_values([[3]]).any()
    assert (model.step_functions(), model.tree_text(), model.importances()) == ({}, "", {"x0": 0})


def test_a_median_is_refused():
    X, y = table()
    model = rboost.AdaBoostRegressor(max_depth=1).fit(X, X[:, 0] + y)
    for call in (lambda: model.shap_values(X), lambda: model.explain(X), model.step_functions):
        with pytest.raises(ValueError, match=r"median.*not additive"):
            call()
    assert not hasattr(model, "expected_value_")


@pytest.mark.parametrize("n_classes", [2, 3])
def test_explanations_drive_shaps_own_plots(n_classes, figures):
    frame, y = mixed_frame(200)
    model = rboost.AdaBoostClassifier(max_depth=2).fit(
        frame, pd.qcut(y, n_classes, labels=list("abc")[:n_classes])
    )
    explanation = model.explain(frame.iloc[:, ::-1])
    assert list(explanation.feature_names) == list(frame)
    assert list(explanation.display_data[:, 2]) == list(frame["shop"])
    np.testing.assert_allclose(
        explanation.values.sum(axis=1) + explanation.base_values, score(model, frame), atol=1e-12
    )
    one = explanation if n_classes == 2 else explanation[:, :, "b"]
    for plot, part in [
        ("waterfall", one[0]),
        ("beeswarm", one),
        ("bar", one),
        ("violin", one),
        ("scatter", one[:, "day"]),
        ("scatter", one[:, "size"]),
        ("scatter", one[:, "colour"]),
    ]:
        getattr(shap.plots, plot)(part, show=False)
        figures.close("all")


def test_shaps_plots_of_one_row_take_dates_and_durations(figures):
    frame, y = mixed_frame(100)
    frame["wait"] = (frame["day"] - pd.Timestamp("2024")).mask(frame.index == 1)
    explanation = rboost.BoostingTreeRegressor().fit(frame, y).explain(frame)
    shown = pickle.loads(pickle.dumps(explanation.display_data))[0]
    assert pd.Timestamp(str(shown[3])) == frame["day"][0]
    assert pd.Timedelta(str(shown[4])) == frame["wait"][0]
    for row in (explanation[0], explanation[1]):
        shap.plots.bar(row, show=False)
        shap.plots.force(row, matplotlib=True, show=False)
        assert "wait" in shap.plots.force(row).html()
        figures.close("all")
    shap.plots.waterfall(explanation[0], show=False)
    labels = [label.get_text() for label in figures.gcf().axes[0].get_yticklabels()]
    assert f"{frame['day'][0]} = day" in labels
    figures.close("all")
    shap.plots.scatter(explanation[:, "day"], show=False)
    assert len(figures.gcf().axes[0].get_xticks()) < 15


def test_shaps_kernel_explainer_serves_for_a_median():
    X, y = table()
    frame = pd.DataFrame(X).add_prefix("x")
    model = rboost.AdaBoostRegressor(n_estimators=5).fit(frame, y)
    explainer = shap.KernelExplainer(model.predict, frame[:10])
    totals = explainer.shap_values(frame[:2], silent=True).sum(axis=1) + explainer.expected_value
    np.testing.assert_allclose(totals, model.predict(frame[:2]), atol=1e-9)
    assert list(model.feature_names_in_) == list(frame)
    with pytest.raises(AttributeError, match="only be set to None"):
        model.feature_names_in_ = list("abcd")


@pytest.mark.parametrize("name", ADDITIVE)
@pytest.mark.parametrize("n_levels", [2, 3])
def test_step_functions_add_up_to_the_score(name, n_levels):
    frame, y = mixed_frame()
    model = fit(
        ADDITIVE[name](max_depth=1, n_estimators=60), frame, pd.qcut(y, n_levels, labels=False)
    )
    fresh = mixed_frame(100, seed=1)[0].assign(
        colour=lambda rows: rows["colour"].replace("red", "pink")
    )
    total = model.expected_value_
    for column, steps in model.step_functions().items():

        def effect(value, steps=steps):
            if pd.isna(value):
                return steps.missing
            if steps.categories is not None:
                return dict(zip(steps.categories, steps.values, strict=True)).get(
                    value, steps.unseen
                )
            return steps.values[
                steps.thresholds.searchsorted(
                    value.timestamp() if hasattr(value, "timestamp") else value
                )
            ]

        total = total + np.array([effect(value) for value in fresh[column]])
    np.testing.assert_allclose(total, score(model, fresh), atol=1e-9)


def test_step_functions_refuse_interactions():
    with pytest.raises(ValueError, match="max_depth=1"):
        rboost.BoostingTreeRegressor(max_depth=3).fit(*table()).step_functions()
