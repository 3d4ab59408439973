"""Models in other packages' formats: skops, MLflow, skl2onnx, float32 ONNX, and a plain table."""

import json
import operator
import re

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import rboost
import skl2onnx
import skops.io
from helpers import fit, mixed_frame, orders, output, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.compose import make_column_transformer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, OrdinalEncoder

Classifier, Regressor = rboost.GradientBoostingClassifier, rboost.GradientBoostingRegressor
X, Y = table()


def run(graph, inputs):
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)


def test_skops_needs_to_trust_only_public_classes(make):
    frame, y = mixed_frame()
    model = fit(make(), frame, y > 3)
    data = skops.io.dumps(model)
    trusted = sorted([f"rboost.{type(model).__name__}", "rboost.Model"])
    assert skops.io.get_untrusted_types(data=data) == trusted
    loaded = skops.io.loads(data, trusted=trusted)
    assert loaded.model_.to_bytes() == model.model_.to_bytes()
    assert loaded.get_params() == model.get_params()
    assert_array_equal(output(loaded, frame), output(model, frame))


def test_skops_holds_custom_learners():
    model = rboost.AdaBoostClassifier(GaussianNB(), n_estimators=3).fit(X, Y)
    data = skops.io.dumps(model)
    loaded = skops.io.loads(data, trusted=skops.io.get_untrusted_types(data=data))
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.filterwarnings("ignore")
def test_mlflow_serves_its_default_format(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow.sklearn

    frame, y = mixed_frame()
    model = Regressor(n_estimators=5).fit(frame, y)
    trusted = ["rboost.GradientBoostingRegressor", "rboost.Model"]
    path = tmp_path / "model"
    mlflow.sklearn.save_model(model, path, pip_requirements=[], skops_trusted_types=trusted)
    assert (path / "model.skops").exists()
    assert_array_equal(mlflow.pyfunc.load_model(str(path)).predict(frame), model.predict(frame))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_skl2onnx_converts_a_pipeline(make, dtype):
    if make.func is rboost.GradientBoostingRanker:
        pytest.skip("a pipeline does not pass qid on by default")
    rows = X.astype(dtype)
    y = np.array(["a", "b", "c"])[Y + (X[:, 1] > 0)] if is_classifier(make()) else X[:, 1] + Y
    pipeline = make_pipeline(MaxAbsScaler(), make()).fit(rows, y)
    results = run(skl2onnx.to_onnx(pipeline, rows[:1]), {"X": rows})
    assert_allclose(results[-1].squeeze(), output(pipeline, rows), atol=1e-5)
    if is_classifier(pipeline):
        assert_array_equal(results[0], pipeline.predict(rows))


def test_skl2onnx_converts_categories_missing_values_and_derived_features():
    frame, y = orders(3000)
    frame = frame[["shop", "item", "price", "area"]].astype({"price": "f4", "area": "f4"})
    frame.loc[::9, "price"] = np.nan
    encode = make_column_transformer((OrdinalEncoder(), ["shop", "item"]), remainder="passthrough")
    booster = Classifier(n_estimators=20, categorical_features=[0, 1], derived_features=True)
    pipeline = make_pipeline(encode, booster).fit(frame, y > np.median(y))
    assert "(x0, x1)" in booster.derived_features_
    graph = skl2onnx.to_onnx(pipeline, frame[:1], options={"zipmap": False})
    labels, probabilities = run(graph, {name: frame[[name]].to_numpy() for name in frame})
    assert_allclose(probabilities, pipeline.predict_proba(frame), atol=1e-5)
    assert_array_equal(labels, pipeline.predict(frame))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (Classifier(n_estimators=9, categorical_features=[0]), Y),
        (Classifier(n_estimators=9), np.c_[Y, X[:, 1] > 0]),
        (Regressor(n_estimators=9, loss="log_loss"), Y * 0.8),
    ],
)
def test_onnx_takes_float32(model, y):
    doubles = np.c_[X[:, 0].round(1), X[:, 1:]]
    model.fit(doubles, y)
    results = run(model.to_onnx(dtype=np.float32), {"X": doubles.astype(np.float32)})
    assert results[-1].dtype == np.float32
    assert_allclose(results[-1], output(model, doubles), atol=1e-6)
    assert_allclose(results[0], model.predict(doubles), atol=1e-6)


def test_float32_is_refused_where_it_would_lose_information():
    with pytest.raises(ValueError, match="a date"):
        Regressor(n_estimators=2).fit(*mixed_frame()).to_onnx(dtype=np.float32)
    ids = Regressor(n_estimators=2, categorical_features=[0]).fit(10**9 + Y[:, None], Y)
    with pytest.raises(ValueError, match="categories apart"):
        ids.to_onnx(dtype=np.float32)


OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
DATE_PARTS = {"weekday": "day_of_week"}


def number(cell):
    return cell.timestamp() if isinstance(cell, pd.Timestamp) else cell


def value_of(node, row):
    """A split's value for a row, by the rules in `docs/explaining.md`."""
    if node["formula"] is None:
        return number(row[node["feature"]])
    formula = json.loads(node["formula"])
    cells = [row[column] for column in formula["columns"]]
    match formula["kind"]:
        case "arithmetic":
            return OPERATORS[formula["operator"]](*map(number, cells))
        case "oblique":
            return np.dot(formula["weights"], cells)
        case "relative":
            means = dict(zip(formula["categories"], formula["means"], strict=True))
            return cells[0] - means.get(cells[1], formula["unseen_mean"])
        case "combination":
            return str(tuple(cells))
        case "date_part":
            return getattr(cells[0], DATE_PARTS.get(formula["part"], formula["part"]))
    return formula["word"] in re.findall(r"\w+", cells[0].lower())


def goes_left(node, value):
    if pd.isna(value):
        return node["missing_left"]
    if node["categories"] is None:
        return value <= node["threshold"]
    if node["unseen_left"]:
        return value not in node["right_categories"]
    return value in node["categories"]


def recomputed(model, frame):
    columns = model.tree_table()
    nodes = [dict(zip(columns, node, strict=True)) for node in zip(*columns.values(), strict=True)]
    by_number = {(node["tree"], node["node"]): node for node in nodes}
    scores = np.tile(model.base_score_, (len(frame), 1))
    for score, row in zip(scores, frame.to_dict("records"), strict=True):
        for node in (node for node in nodes if node["node"] == 0):
            while node["leaf"] is None:
                side = "left" if goes_left(node, value_of(node, row)) else "right"
                node = by_number[node["tree"], node[side]]
            score[slice(None) if node["output"] is None else node["output"]] += node["value"]
    return scores.squeeze()


def test_the_table_and_the_base_score_give_the_raw_scores(make):
    if make.func is rboost.AdaBoostRegressor:
        pytest.skip("its prediction is a median")
    frame, y = mixed_frame()
    model = fit(make(), frame, np.digitize(y, [2, 4]))
    new, _ = mixed_frame(60, seed=1)
    new.loc[::3, "shop"] = "new shop"
    new.loc[::5, "colour"] = "pink"
    assert_allclose(recomputed(model, new), model.predict_raw(new), atol=1e-9)


def test_the_table_has_all_that_derived_features_need():
    model = Regressor(n_estimators=40, derived_features=True).fit(*orders(4000))
    kinds = {json.loads(formula)["kind"] for formula in model.tree_table()["formula"] if formula}
    assert kinds == {"arithmetic", "oblique", "relative", "combination", "date_part", "word"}
    new, _ = orders(60, seed=1)
    new.loc[::4, "shop"] = "new shop"
    assert_allclose(recomputed(model, new), model.predict_raw(new), atol=1e-9)
