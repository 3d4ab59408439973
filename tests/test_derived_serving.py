"""A model with derived features predicts, explains and exports as a naive reference says."""

import math
import pickle
import re
from functools import cache

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import rboost
from helpers import orders
from numpy.testing import assert_allclose, assert_array_equal
from rboost._ensemble import Ensemble
from test_shap import shapley_values, trees_of


@cache
def fitted(has_text=True):
    X, y = orders(2500)
    X = X if has_text else X.drop(columns="note")
    model = rboost.GradientBoostingRegressor(n_estimators=25, derived_features=True)
    return model.set_params(learning_rate=0.3, max_leaf_nodes=12).fit(X, y)


def new_rows():
    """With unseen categories, missing values, zeros to divide by, and dates of other centuries."""
    X, _ = orders(300, seed=1)
    X = X.replace({"shop 3": "new shop"})
    X.loc[::7, "area"] = 0.0
    X["placed"] = X.placed.astype("M8[us]") - pd.to_timedelta(np.arange(300) * 337, "D").as_unit(
        "us"
    )
    return X.mask(np.random.default_rng(0).random(X.shape) < 0.05)


def seconds(column):
    return (column - pd.Timestamp(0).as_unit("us")).dt.total_seconds()


def part_of(times, part):
    return getattr(times.dt, "day_of_week" if part == "weekday" else part)


def naive_column(feature, X, training):
    """A derived feature by pandas, from the rows and from those of training."""
    columns = [X.iloc[:, column] for column in feature.columns]
    if feature.kind == "date_part":
        return part_of(columns[0], feature.detail)
    if feature.kind == "word":
        return 1.0 * columns[0].str.contains(rf"\b{feature.detail}\b", case=False, na=False)
    if feature.kind == "combination":
        rows = zip(*columns, strict=True)
        return pd.Series([str(tuple(None if pd.isna(of) else of for of in row)) for row in rows])
    if feature.kind == "relative":
        number, category = columns
        means = training.groupby(category.name)[number.name].mean()
        return number - category.map(means).fillna(training[number.name].mean())
    if feature.kind == "oblique":
        return sum(weight * column for weight, column in zip(feature.detail, columns, strict=True))
    a, b = (seconds(column) if column.dtype.kind == "M" else column for column in columns)
    result = {"+": a + b, "-": a - b, "*": a * b, "/": a / b}[feature.detail]
    return result.where(np.isfinite(result))


def with_derived_columns(model, X):
    features, (training, _) = Ensemble(model.model_._core).derived, orders(2500)
    columns = [naive_column(feature, X, training) for feature in features]
    return X.join(pd.concat(columns, axis=1, keys=model.derived_features_))


def test_the_model_has_every_kind_under_a_readable_name():
    names = "\n".join(fitted().derived_features_)
    for pattern in (
        r"^price / area$",
        r"^-?[\d.e-]+ \* price [+-] [\d.e-]+ \* area",
        r"^\w+ - mean\(\w+ by shop\)$",
        r"^\(shop, item\)$",
        r"^weekday\(placed\)$",
        r"^sent - placed$",
        r'^"late" in note$',
    ):
        assert re.search(pattern, names, re.MULTILINE), pattern
    text = fitted().tree_text()
    assert '"late" in note is false?' in text
    assert re.search(r"\(shop, item\) in \{\('shop \d+', 'item \d+'\), ", text)
    assert re.search(r"sent - placed <= \d+ days?, ", text)


def test_the_tree_table_and_naive_columns_give_the_same_leaves():
    model, X = fitted(), new_rows()
    training, _ = orders(2500)
    known = with_derived_columns(model, training).map(str).to_dict("list")
    known = {name: set(values) for name, values in known.items()}

    def leaf(tree, row, at=0):
        node = tree[at]
        if node["leaf"] is not None:
            return node["leaf"]
        value = row[node["feature"]]
        if pd.isna(value):
            goes_left = node["missing_left"]
        elif node["categories"] is None:
            goes_left = getattr(value, "timestamp", lambda: value)() <= node["threshold"]
        elif str(value) in known[node["feature"]]:
            goes_left = value in node["categories"]
        else:
            goes_left = node["unseen_left"]
        return leaf(tree, row, node["left" if goes_left else "right"])

    trees, rows = trees_of(model), with_derived_columns(model, X).to_dict("records")
    assert_array_equal([[leaf(tree, row) for tree in trees] for row in rows], model.apply(X))


def test_files_pickles_dicts_and_single_rows_give_the_same_bits():
    model, X = fitted(), new_rows()
    expected = model.predict(X)
    served = rboost.Model.from_bytes(model.model_.to_bytes())
    assert served.derived_features == model.derived_features_
    assert_array_equal(served.predict(X[X.columns[::-1]]), expected)
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), expected)
    assert_array_equal([served.predict(row)[0] for row in X.to_dict("records")], expected)
    assert_array_equal(list(model.staged_predict(X))[-1], expected)


def test_words_are_found_in_any_case_and_punctuation():
    X = new_rows()[:1]
    spellings = ["was late", "LATE!", "(Late)…", "\tlate\n", "so.late", "\uff4cate", b"\xe9 late"]
    late = {fitted().predict(X.assign(note=[note]))[0] for note in spellings}
    other = {fitted().predict(X.assign(note=note))[0] for note in ["was lately", "", None, "NA"]}
    assert len(late) == len(other) == 1
    assert late != other


def test_the_last_digit_of_a_number_does_not_change_a_prediction():
    a, b = np.random.default_rng(0).integers(300, size=(2, 2000)) / 10
    X = np.column_stack([a, a + b % 1]).round(1)
    y = (b % 1 > 0.45) + np.random.default_rng(1).normal(size=2000)
    model = rboost.GradientBoostingRegressor(n_estimators=30, derived_features=True).fit(X, y)
    assert "x0 - x1" in model.derived_features_
    assert (model.predict(X * [1 + 1e-15, 1]) == model.predict(X)).mean() > 0.995


def test_shap_values_and_importances_are_shared_equally_among_the_columns():
    X, y = orders(2500)
    X = X[["price", "area", "placed", "sent"]]
    model = rboost.GradientBoostingRegressor(
        n_estimators=3, learning_rate=0.5, max_depth=3, derived_features=True
    ).fit(X, y)
    features = Ensemble(model.model_._core).derived
    players = {name: (column,) for column, name in enumerate(X)}
    players |= zip(model.derived_features_, (tuple(of.columns) for of in features), strict=True)
    teams = sorted(set(players.values()))
    assert len(teams) > X.shape[1]
    shares = np.array([[(at in team) / len(team) for at in range(X.shape[1])] for team in teams])

    names = [[name for name, player in players.items() if player == team] for team in teams]
    values, pairs = model.shap_values(X[:20]), model.shap_interaction_values(X[:20])
    for at, row in enumerate(with_derived_columns(model, X[:3]).to_dict("records")):
        expected_values, expected_pairs = shapley_values(model, row, names)
        assert_allclose(values[at], expected_values @ shares, atol=1e-12)
        assert_allclose(pairs[at], shares.T @ expected_pairs @ shares, atol=1e-12)

    splits = pd.DataFrame(model.tree_table()).dropna(subset="feature")
    gains = splits.gain.to_numpy() @ shares[[teams.index(players[of]) for of in splits.feature]]
    assert_allclose(model.feature_importances_, gains / gains.sum())


def test_polars_reads_the_tree_table_and_explanations_show_the_text():
    assert len(pl.DataFrame(fitted().tree_table())) > 100
    X = new_rows()[:60]
    shown = fitted().explain(X[X.columns[::-1]]).display_data[:, -1]
    assert list(shown) == list(X.note.fillna("(missing)"))


def test_shap_values_of_every_kind_add_up():
    model, X = fitted(), new_rows()
    values = model.shap_values(X)
    assert_allclose(values.sum(axis=1) + model.expected_value_, model.predict(X))
    assert_allclose(model.shap_interaction_values(X[:20]).sum(axis=2), values[:20], atol=1e-12)
    assert math.isclose(model.feature_importances_.sum(), 1)


def test_onnx_computes_every_kind_but_words():
    model, X = fitted(has_text=False), new_rows().drop(columns="note")
    assert len({feature.kind for feature in Ensemble(model.model_._core).derived}) == 5
    X = X.assign(shop=X.shop.fillna(""), item=X["item"].fillna(""))
    inputs = {
        name: np.asarray(seconds(X[name]) if X[name].dtype.kind == "M" else X[name]) for name in X
    }
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, inputs)[0], model.predict(X.replace("", None)), atol=1e-9)
    with pytest.raises(ValueError, match="words of free text"):
        fitted().to_onnx()


@pytest.mark.parametrize("part", ["hour", "weekday", "day", "month", "day_of_year"])
def test_each_part_of_a_date_is_the_calendars_in_rust_and_onnx(part):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"time": rng.integers(-(10**10), 10**10, 4000).astype("M8[s]")})
    y = part_of(X.time, part).to_numpy(float)
    model = rboost.GradientBoostingRegressor(
        n_estimators=12, learning_rate=0.8, derived_features=True
    ).fit(X[:3000], y[:3000])
    assert np.abs(model.predict(X[3000:]) - y[3000:]).mean() < 0.01 * y.std() + 0.01
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    (exported,) = session.run(None, {"X": seconds(X.time).to_numpy()[:, None]})
    assert_allclose(exported, model.predict(X), atol=1e-9)
