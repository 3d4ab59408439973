"""Converted models against the predictions of the libraries that fitted them."""

import pickle

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import rboost
import xgboost
from numpy.testing import assert_allclose, assert_array_equal
from rboost._convert.source import largest_rounding_to
from rboost._ensemble import Ensemble
from scipy import sparse
from sklearn import ensemble, linear_model, tree
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline

N_ROWS = 600
LIGHTGBM = {"n_estimators": 8, "verbose": -1, "n_jobs": 1, "min_child_samples": 5}
XGBOOST = {"n_estimators": 8, "n_jobs": 1}
CATBOOST = {"iterations": 8, "verbose": 0, "thread_count": 1, "allow_writing_files": False}


def numbers(seed, has_missing=True):
    """Columns with many values, few values, zeros and a large mean; and a target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N_ROWS, 5))
    X[:, 1] = rng.integers(-2, 3, N_ROWS)
    X[:, 2] *= rng.random(N_ROWS) < 0.5
    X[:, 3] += 1e5
    signal = np.sin(X[:, :4] * 2).sum(axis=1) + 2 * (X[:, 2] == 0) + rng.normal(0, 0.3, N_ROWS)
    if has_missing:
        X[rng.random(N_ROWS) < 0.2, 0] = np.nan
        X[(signal > 2) & (rng.random(N_ROWS) < 0.5), 4] = np.nan
    return X, signal


def target(signal, kind):
    ranks = signal.argsort().argsort() / len(signal)
    return {
        "real": signal,
        "positive": np.exp(signal / 2),
        "share": ranks,
        "two": (ranks > 0.6).astype(int),
        "three": (ranks * 3).astype(int),
        "words": np.array(["low", "mid", "high"])[(ranks * 3).astype(int)],
        "rare": (ranks > 0.8) * 1.0,
        "flags": ranks > 0.6,
        "targets": np.c_[signal, signal**2, -signal],
        "labels": np.c_[ranks > 0.3, ranks > 0.8, signal % 1 > 0.5].astype(int),
    }[kind]


def hard_rows(model, X, has_missing=True):
    """Rows whose cells lie on or next to a threshold, near zero, or are missing."""
    rng = np.random.default_rng(0)
    rows = np.tile(X, (4, 1))
    splits = [split for tree in Ensemble(model._core).trees() for split in tree.splits]
    for column in range(X.shape[1]):
        limits = np.array([split.threshold for split in splits if split.input == column] + [0.0])
        limits = limits[np.abs(limits) < 1e30]
        near = [limits, limits.astype(np.float32)]
        near += [np.nextafter(values, way) for values in near for way in (-np.inf, np.inf)]
        odd = [-0.0, 1e-36, -1e-36, 2e-35, -2e-35, 1e-50, 1e30] + [np.nan] * 5 * has_missing
        for values in (np.concatenate(near), odd):
            chosen = rng.random(len(rows)) < 0.25
            rows[chosen, column] = rng.choice(values, chosen.sum())
    return rows


def assert_close(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def assert_same(model, fitted, X):
    """As a batch, and one row at a time."""
    is_model_of_classes = hasattr(fitted, "predict_proba")
    method = "predict_proba" if is_model_of_classes else "predict"
    expected = getattr(fitted, method)(X)
    assert_close(getattr(model, method)(X), expected)
    assert_close([getattr(model, method)(X[row : row + 1])[0] for row in range(40)], expected[:40])
    if is_model_of_classes:
        # Rounding may decide between classes that are nearly tied.
        ranked = np.sort(np.c_[expected, np.full(len(expected), 0.5)], axis=1)
        is_clear = np.diff(ranked, axis=1)[:, -2:].min(axis=1) > 1e-5
        labels = model.predict(X)
        assert_array_equal(labels[is_clear], fitted.predict(X).reshape(labels.shape)[is_clear])


def check(fitted, kind, seed, has_missing=True):
    X, signal = numbers(seed, has_missing)
    model = rboost.convert(fitted.fit(X, target(signal, kind)))
    rows = hard_rows(model, X, has_missing)
    assert_same(model, fitted, rows)
    assert_same(rboost.Model.from_bytes(model.to_bytes()), fitted, rows.astype(np.float32))
    return model, rows


def draw(seed, **choices):
    rng = np.random.default_rng(seed)
    return {name: values[rng.integers(len(values))] for name, values in choices.items()}


LIGHTGBM_TASKS = [
    *[("real", {"objective": name}) for name in ("l2", "l1", "huber", "fair", "quantile", "mape")],
    *[("positive", {"objective": name}) for name in ("poisson", "gamma", "tweedie")],
    ("share", {"objective": "cross_entropy"}),
    ("rare", {"objective": "binary"}),
    ("real", {"objective": lambda y, raw: (raw - y, np.ones_like(y))}),
    ("two", {}),
    ("flags", {"sigmoid": 0.7, "is_unbalance": True}),
    ("words", {}),
    ("three", {"objective": "multiclassova", "sigmoid": 1.5}),
]


@pytest.mark.parametrize("seed", range(3 * len(LIGHTGBM_TASKS)))
def test_lightgbm(seed):
    kind, settings = LIGHTGBM_TASKS[seed % len(LIGHTGBM_TASKS)]
    boosting = ["gbdt", "dart"] if callable(settings.get("objective")) else ["gbdt", "dart", "rf"]
    settings = settings | draw(
        seed,
        boosting_type=boosting,
        num_leaves=[2, 7, 100],
        zero_as_missing=[False, True],
        use_missing=[True, True, False],
        max_bin=[7, 255, 1000],
        extra_trees=[False, True],
    )
    has_classes = kind in ("two", "flags", "words", "three")
    make = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    check(make(**LIGHTGBM, colsample_bytree=0.8, **settings), kind, seed)


XGBOOST_TASKS = [
    *[
        ("real", {"objective": f"reg:{name}error"})
        for name in ("squared", "absolute", "pseudohuber")
    ],
    *[("positive", {"objective": name}) for name in ("count:poisson", "reg:gamma", "reg:tweedie")],
    *[("positive", {"objective": name}) for name in ("survival:cox", "reg:squaredlogerror")],
    *[
        ("share", {"objective": name})
        for name in ("reg:logistic", "binary:logistic", "binary:logitraw")
    ],
    ("real", {"objective": "reg:quantileerror", "quantile_alpha": [0.45, 0.5, 0.55]}),
    ("targets", {}),
    ("two", {}),
    ("two", {"base_score": 0.2, "scale_pos_weight": 3}),
    ("three", {}),
    ("three", {"objective": "multi:softmax", "base_score": 0.5}),
    ("labels", {}),
]


@pytest.mark.parametrize("seed", range(3 * len(XGBOOST_TASKS)))
def test_xgboost(seed):
    kind, settings = XGBOOST_TASKS[seed % len(XGBOOST_TASKS)]
    shapes = [{}, {"booster": "dart", "rate_drop": 0.5}, {"num_parallel_tree": 2, "subsample": 0.7}]
    shapes.append({"grow_policy": "lossguide", "max_leaves": 40})
    if kind in ("targets", "three", "labels"):
        shapes[::2] = [{"multi_strategy": "multi_output_tree"}] * 2
    elif kind in ("positive", "two"):
        # This prunes trees, which leaves unused nodes behind.
        shapes.append({"tree_method": "exact", "gamma": 2})
    settings = settings | draw(seed, shape=shapes)["shape"] | draw(seed + 99, max_depth=[1, 4, 9])
    has_classes = kind in ("two", "three", "labels")
    make = xgboost.XGBClassifier if has_classes else xgboost.XGBRegressor
    check(make(**XGBOOST, **settings), kind, seed)


CATBOOST_TASKS = [
    *[
        ("real", name)
        for name in ("RMSE", "MAE", "Quantile:alpha=0.2", "MultiQuantile:alpha=0.4,0.5")
    ],
    *[("positive", name) for name in ("Poisson", "Tweedie:variance_power=1.5")],
    ("targets", "MultiRMSE"),
    *[("two", name) for name in ("Logloss", "CrossEntropy", "MultiClass")],
    *[("words", name) for name in ("MultiClass", "MultiClassOneVsAll")],
    ("labels", "MultiLogloss"),
]


@pytest.mark.parametrize("seed", range(3 * len(CATBOOST_TASKS)))
def test_catboost(seed):
    kind, loss = CATBOOST_TASKS[seed % len(CATBOOST_TASKS)]
    settings = draw(
        seed,
        grow_policy=["SymmetricTree", "SymmetricTree", "Depthwise", "Lossguide"],
        depth=[1, 4, 9],
        nan_mode=["Min", "Max"],
    )
    has_classes = kind in ("two", "words", "labels")
    make = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    check(make(**CATBOOST, loss_function=loss, learning_rate=0.2, **settings), kind, seed)


SKLEARN_TASKS = [
    (tree.DecisionTreeRegressor(), "targets"),
    (tree.ExtraTreeClassifier(), "words"),
    (ensemble.RandomForestClassifier(8), "flags"),
    (ensemble.RandomForestClassifier(8, class_weight="balanced", min_samples_leaf=5), "words"),
    (ensemble.RandomForestRegressor(8, max_leaf_nodes=50), "real"),
    (ensemble.ExtraTreesRegressor(8), "targets"),
    (ensemble.ExtraTreesClassifier(8, ccp_alpha=0.002), "three"),
    (ensemble.AdaBoostClassifier(n_estimators=20), "two"),
    (
        ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=3), n_estimators=9),
        "words",
    ),
    (ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier()), "three"),
    (ensemble.AdaBoostRegressor(n_estimators=12, loss="square"), "real"),
    (ensemble.GradientBoostingClassifier(n_estimators=8, loss="exponential"), "two"),
    (ensemble.GradientBoostingClassifier(n_estimators=8, init="zero"), "flags"),
    (ensemble.GradientBoostingClassifier(n_estimators=30, n_iter_no_change=1, tol=0.03), "words"),
    (ensemble.GradientBoostingRegressor(n_estimators=8, loss="huber", subsample=0.5), "real"),
    (ensemble.HistGradientBoostingClassifier(max_iter=8), "two"),
    (ensemble.HistGradientBoostingClassifier(max_iter=8, early_stopping=True), "words"),
    (ensemble.HistGradientBoostingRegressor(max_iter=8, loss="poisson"), "positive"),
    (ensemble.HistGradientBoostingRegressor(max_iter=8, loss="quantile", quantile=0.8), "real"),
]


@pytest.mark.parametrize("seed", range(2 * len(SKLEARN_TASKS)))
def test_scikit_learn(seed):
    fitted, kind = SKLEARN_TASKS[seed % len(SKLEARN_TASKS)]
    takes_missing = fitted.__sklearn_tags__().input_tags.allow_nan
    model, rows = check(fitted.set_params(random_state=seed), kind, seed, takes_missing)
    if hasattr(fitted, "decision_function"):
        assert_close(model.predict_raw(rows), fitted.decision_function(rows))
    if is_classifier(fitted):
        assert model.classes.dtype == fitted.classes_.dtype


def test_thresholds_are_the_last_numbers_that_round_to_them():
    rng = np.random.default_rng(0)
    largest = float(np.finfo(np.float32).max)
    limits = np.r_[rng.normal(size=999) * 10.0 ** rng.integers(-50, 38, 999), 0, largest, -largest]
    limits = np.r_[limits, limits.astype(np.float32), -np.inf]
    found = largest_rounding_to(limits)
    with np.errstate(over="ignore"):
        assert (found.astype(np.float32) <= limits).all()
        assert (np.nextafter(found, np.inf).astype(np.float32) > limits).all()
    assert largest_rounding_to([np.inf]) == np.inf


def frame(n_shops, seed=0, n_rows=3000):
    """Categories of text, of numbers and with an order, none of which are sorted; and a target."""
    rng = np.random.default_rng(seed)
    choices = {
        "shop": [f"é{shop}" for shop in rng.permutation(n_shops)],
        "floor area": [30, 1, 20, -5],
        "size": ["small", "medium", "large"],
    }
    X = pd.DataFrame({"price": rng.normal(size=n_rows)})
    signal = X["price"].to_numpy()
    for name, categories in choices.items():
        codes = rng.integers(-1, len(categories), n_rows)
        X[name] = pd.Categorical.from_codes(codes, categories, ordered=name == "size")
        signal = signal + rng.normal(size=len(categories) + 1)[codes]
    return X, signal


def with_unseen(X):
    """The frame with new categories in some rows, and with its categories in another order."""
    X = X.copy()
    for step, name, new in [(5, "shop", "new"), (7, "floor area", 2), (11, "size", "huge")]:
        values = X[name].astype(object).mask(np.arange(len(X)) % step == 0, new)
        X[name] = pd.Categorical(values, ordered=X[name].cat.ordered)
    return X


MANY_SETS = {"min_data_per_group": 1, "cat_smooth": 0, "max_cat_threshold": 200, "max_bin": 2000}
ON_CATEGORIES = {
    "lightgbm": lambda: lightgbm.LGBMRegressor(**LIGHTGBM | {"min_child_samples": 1}, **MANY_SETS),
    "lightgbm, zero": lambda: lightgbm.LGBMRegressor(**LIGHTGBM, zero_as_missing=True),
    "xgboost": lambda: xgboost.XGBRegressor(**XGBOOST, enable_categorical=True),
    "xgboost, one-hot": lambda: xgboost.XGBRegressor(
        **XGBOOST, enable_categorical=True, max_cat_to_onehot=999
    ),
    "extra trees": lambda: ensemble.ExtraTreesRegressor(
        2, max_depth=8, categorical_features="from_dtype"
    ),
    "forest": lambda: ensemble.RandomForestRegressor(4, categorical_features="from_dtype"),
    "histogram": lambda: ensemble.HistGradientBoostingRegressor(max_iter=8),
}


@pytest.mark.parametrize(
    ("name", "n_shops"),
    [
        (name, n_shops)
        for name in ON_CATEGORIES
        for n_shops in (3, 254, 255, 700)
        if n_shops < 255 or name not in ("forest", "histogram")
    ],
)
def test_a_frames_categories(name, n_shops):
    X, y = frame(n_shops)
    fitted = ON_CATEGORIES[name]().fit(X, y)
    model = rboost.convert(fitted)
    assert_same(model, fitted, X)
    new = with_unseen(X)
    # XGBoost refuses unseen categories, which count as missing values here.
    as_known = new.apply(
        lambda c: c.cat.set_categories(X[c.name].cat.categories) if c.name != "price" else c
    )
    expected = fitted.predict(as_known if "xgboost" in name else new)
    assert_close(model.predict(new), expected)
    assert_close(model.predict(new.astype(object).to_dict("records")), expected)
    assert_close(model.predict(new[new.columns[::-1]]), expected)


@pytest.mark.parametrize("missing", [np.nan, -1.0, 0.0])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_numbers_as_categories(library, missing):
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 400, 4000), rng.integers(0, 4, 4000)].astype(float)
    y = rng.normal(size=400)[X[:, 0].astype(int)] + (X[:, 1] % 3 == 0)
    X[::9] = missing
    if library == "lightgbm":
        fitted = lightgbm.LGBMRegressor(**LIGHTGBM, **MANY_SETS)
        fitted.fit(X, y, categorical_feature=[0, 1])
    else:
        types = {"enable_categorical": True, "feature_types": ["c", "c"]}
        fitted = xgboost.XGBRegressor(**XGBOOST, **types, missing=missing).fit(X, y)
    odd = [-0.5, -1, -3, 0.5, 2.7, 3 - 1e-12, 4, 399.5, 400, 1e6, np.nan, -0.0]
    rows = np.r_[rng.choice(odd, (500, 2)), X]
    model = rboost.convert(fitted)
    assert_same(model, fitted, rows)
    assert_close(run_onnx(model, rows), fitted.predict(rows))


def test_lightgbm_asks_for_the_frame_only_if_its_category_columns_are_unclear():
    X, y = frame(5)
    X["count"] = np.arange(len(X)) % 3
    fitted = lightgbm.LGBMRegressor(**LIGHTGBM).fit(X, y)
    with pytest.raises(ValueError, match=r"convert\(fitted, X\)"):
        rboost.convert(fitted)
    model = rboost.convert(fitted, X[:1])
    assert model.feature_names == list(X.columns)
    assert_same(model, fitted, X)


@pytest.mark.parametrize("sizes", [[10, 20, 30], ["10", "20", "30"]])
def test_lightgbm_asks_for_the_frame_if_numbers_as_categories_fit_two_columns(sizes):
    shop, size = np.random.default_rng(0).integers(3, size=(2, 900))
    X = pd.DataFrame({"shop": shop, "size": pd.Categorical.from_codes(size, sizes)})
    fitted = lightgbm.LGBMRegressor(**LIGHTGBM)
    fitted.fit(X, size + shop % 2, categorical_feature=["shop"])
    with pytest.raises(ValueError, match=r"convert\(fitted, X\)"):
        rboost.convert(fitted)
    assert_same(rboost.convert(fitted, X), fitted, X)


@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
def test_catboost_one_hot_categories(policy):
    X, y = frame(20)
    names = ["shop", "floor area", "size"]
    X, new = (rows.astype(dict.fromkeys(names, str)).fillna("?") for rows in (X, with_unseen(X)))
    settings = {"one_hot_max_size": 30, "cat_features": names, "grow_policy": policy}
    fitted = catboost.CatBoostRegressor(**CATBOOST, **settings).fit(X, y)
    assert_same(rboost.convert(fitted, X), fitted, new)
    for rows in (None, X[:1]):
        with pytest.raises(ValueError, match="only as hashes"):
            rboost.convert(fitted, rows)


@pytest.mark.parametrize("missing", [np.nan, 0.0, -999.1])
def test_xgboost_takes_absent_entries_and_its_own_marker_for_missing(missing):
    X, y = numbers(0)
    X = np.nan_to_num(X, nan=missing)
    fitted = xgboost.XGBRegressor(**XGBOOST, missing=missing).fit(X, y)
    model = pickle.loads(pickle.dumps(rboost.convert(fitted)))
    rows = np.r_[X, np.nextafter(X, np.inf), hard_rows(model, X)]
    assert_same(model, fitted, rows)
    assert_same(model, fitted, sparse.csr_matrix(rows))
    assert_close(run_onnx(model, rows), fitted.predict(rows))


def test_lightgbm_takes_absent_entries_for_zeros():
    X, y = numbers(0)
    fitted = lightgbm.LGBMRegressor(**LIGHTGBM).fit(X, y)
    assert_same(rboost.convert(fitted), fitted, sparse.csr_matrix(X))


def test_the_best_iteration_counts_where_it_does_in_predict(tmp_path):
    X, y = numbers(0)
    X_val, y_val = numbers(1)
    many = {"n_estimators": 200, "learning_rate": 0.7, "early_stopping_rounds": 5}
    first = lightgbm.LGBMRegressor(**LIGHTGBM | many).fit(X, y, eval_X=X_val, eval_y=y_val)
    second = xgboost.XGBRegressor(**XGBOOST | many)
    second.fit(X, y, eval_set=[(X_val, y_val)], verbose=False)
    third = catboost.CatBoostRegressor(**CATBOOST | {"iterations": 99}, learning_rate=0.9)
    third.fit(X, y, eval_set=(X_val, y_val))
    best = [first.best_iteration_, second.best_iteration + 1, third.best_iteration_ + 1]
    for fitted, n_rounds in zip((first, second, third), best, strict=True):
        model = rboost.convert(fitted)
        assert model.n_rounds == n_rounds < 99
        assert_same(model, fitted, X_val)
    booster = second.get_booster()
    assert_close(rboost.convert(booster).predict(X), booster.inplace_predict(X))
    assert_close(rboost.convert(first).truncated(2).predict(X), first.predict(X, num_iteration=2))


@pytest.mark.parametrize("kind", ["two", "three"])
def test_boosters_from_files(kind, tmp_path):
    X, signal = numbers(0)
    y = target(signal, kind)
    path = str(tmp_path / "model.json")
    lightgbm.LGBMClassifier(**LIGHTGBM).fit(X, y).booster_.save_model(path)
    first = lightgbm.Booster(model_file=path)
    xgboost.XGBClassifier(**XGBOOST).fit(X, y).save_model(path)
    second = xgboost.Booster(model_file=path)
    catboost.CatBoostClassifier(**CATBOOST).fit(X, y).save_model(path)
    third = catboost.CatBoost().load_model(path)
    expected = [first.predict(X), second.inplace_predict(X), third.predict(X, "Probability")]
    for booster, probabilities in zip((first, second, third), expected, strict=True):
        found = rboost.convert(booster).predict_proba(X)
        assert_close(found[:, 1] if probabilities.ndim == 1 else found, probabilities)


def test_rankers():
    X, signal = numbers(0)
    y = target(signal, "three")
    queries = np.arange(N_ROWS) // 20
    for fitted in (
        lightgbm.LGBMRanker(**LIGHTGBM).fit(X, y, group=np.bincount(queries)),
        xgboost.XGBRanker(**XGBOOST).fit(X, y, qid=queries),
        catboost.CatBoostRanker(**CATBOOST).fit(X, y, group_id=queries),
    ):
        assert_same(rboost.convert(fitted), fitted, X)


def test_models_without_splits():
    X = np.zeros((50, 2))
    y = np.arange(50.0)
    for fitted in (
        lightgbm.LGBMRegressor(**LIGHTGBM),
        xgboost.XGBRegressor(**XGBOOST),
        tree.DecisionTreeRegressor(),
    ):
        assert_same(rboost.convert(fitted.fit(X, y)), fitted, X)


@pytest.mark.parametrize("kind", ["real", "two", "three"])
def test_shap_values_are_those_of_lightgbm_and_xgboost(kind):
    X, signal = frame(300)
    y = target(signal, kind)
    rows = X[:50]
    task = "Regressor" if kind == "real" else "Classifier"
    first = getattr(lightgbm, f"LGBM{task}")(**LIGHTGBM, **MANY_SETS).fit(X, y)
    second = getattr(xgboost, f"XGB{task}")(**XGBOOST, enable_categorical=True).fit(X, y)
    matrix = xgboost.DMatrix(rows, enable_categorical=True)
    for fitted, expected in [
        (first, first.predict(rows, pred_contrib=True)),
        (second, second.get_booster().predict(matrix, pred_contribs=True)),
    ]:
        model = rboost.convert(fitted)
        expected = np.reshape(expected, (len(rows), -1, X.shape[1] + 1)).swapaxes(1, 2).squeeze()
        assert_close(model.shap_values(rows), expected[:, :-1])
        assert_close(model.shap_values(rows[:1]), expected[:1, :-1])
        assert_close(model.expected_value, expected[0, -1])


def run_onnx(model, X):
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    return session.run(None, {"X": X})[-1]


@pytest.mark.parametrize(
    "fitted",
    [
        lightgbm.LGBMClassifier(
            **LIGHTGBM, objective="multiclassova", sigmoid=2, zero_as_missing=True
        ),
        catboost.CatBoostClassifier(**CATBOOST),
        ensemble.RandomForestClassifier(4),
    ],
    ids=["lightgbm", "catboost", "forest"],
)
def test_onnx(fitted):
    model, rows = check(fitted, "words", 0)
    assert_close(run_onnx(model, rows), fitted.predict_proba(rows))


def _logistic(y, raw):
    probability = 1 / (1 + np.exp(-raw))
    return probability - y, probability * (1 - probability)


@pytest.mark.parametrize(
    ("fitted", "kind", "cause"),
    [
        (lightgbm.LGBMRegressor(**LIGHTGBM, linear_tree=True), "real", "linear trees"),
        (lightgbm.LGBMRegressor(**LIGHTGBM, reg_sqrt=True), "real", "sqrt"),
        (lightgbm.LGBMRegressor(**LIGHTGBM, objective="xentlambda"), "share", "lambda"),
        (lightgbm.LGBMClassifier(**LIGHTGBM, objective=_logistic), "two", "custom objective"),
        (lightgbm.LGBMClassifier(**LIGHTGBM, pred_early_stop=True), "two", "pred_early_stop"),
        (xgboost.XGBRegressor(**XGBOOST, booster="gblinear"), "real", "gblinear"),
        (xgboost.XGBClassifier(**XGBOOST, objective="binary:hinge"), "two", "hinge"),
        (
            catboost.CatBoostRegressor(**CATBOOST, loss_function="RMSEWithUncertainty"),
            "real",
            "Uncertainty",
        ),
        (
            ensemble.GradientBoostingRegressor(init=linear_model.Ridge(), n_estimators=2),
            "real",
            "Ridge",
        ),
        (ensemble.AdaBoostRegressor(linear_model.Ridge(), n_estimators=2), "real", "Ridge"),
        (ensemble.RandomForestClassifier(2), "labels", "several outputs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_kept_is_refused_by_name(fitted, kind, cause):
    X, signal = numbers(0, has_missing=False)
    with pytest.raises(ValueError, match=f"cannot be converted exactly.*{cause}"):
        rboost.convert(fitted.fit(X, target(signal, kind)))


def test_catboost_statistics_and_text_are_refused():
    X, signal = frame(30)
    X = X[["price", "shop"]].astype({"shop": str}).fillna("?")
    X["shop"] = "the shop " + X["shop"]
    for option, cause in [("cat_features", "target statistics"), ("text_features", "text")]:
        fitted = catboost.CatBoostClassifier(**CATBOOST, **{option: ["shop"]})
        with pytest.raises(ValueError, match=cause):
            rboost.convert(fitted.fit(X, signal > 0), X)


def test_other_objects_are_refused():
    for other in ("model.txt", linear_model.Ridge(), make_pipeline(tree.DecisionTreeRegressor())):
        with pytest.raises(TypeError, match=type(other).__name__):
            rboost.convert(other)
    for unfitted in (
        lightgbm.LGBMRegressor,
        xgboost.XGBRegressor,
        catboost.CatBoostRegressor,
        tree.DecisionTreeRegressor,
    ):
        with pytest.raises(ValueError, match="fit"):
            rboost.convert(unfitted())


def test_catboost_keeps_similar_categories_apart():
    X = pd.DataFrame({"country": ["US", "us", "FR", "US "] * 50})
    settings = {"depth": 1, "one_hot_max_size": 9, "cat_features": ["country"]}
    fitted = catboost.CatBoostRegressor(**CATBOOST, **settings, learning_rate=1)
    assert_same(rboost.convert(fitted.fit(X, [10, 0, 0, 0] * 50), X), fitted, X)


@pytest.mark.parametrize("loss", ["RMSE", "Poisson"])
def test_catboost_sums_of_models(loss):
    X, signal = numbers(0)
    models = [
        catboost.CatBoostRegressor(**CATBOOST, loss_function=loss, depth=depth).fit(X, abs(signal))
        for depth in (2, 3)
    ]
    total = catboost.sum_models(models, [0.3, 0.7])
    assert_same(rboost.convert(total), total, X)


def test_catboost_with_infinite_borders_is_refused():
    X = np.repeat([-np.inf, 0, 1, np.inf], 20)[:, None]
    fitted = catboost.CatBoostRegressor(**CATBOOST).fit(X, np.arange(80))
    with pytest.raises(ValueError, match="infinite border"):
        rboost.convert(fitted)


def test_xgboosts_marker_for_missing_leaves_a_frames_categories_alone():
    X, y = frame(5)
    fitted = xgboost.XGBRegressor(**XGBOOST, enable_categorical=True, missing=0).fit(X, y)
    assert_same(rboost.convert(fitted), fitted, X)


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_an_array_is_refused_if_it_could_hold_codes_or_categories(name):
    codes = np.arange(600)[:, None] % 4
    for first in (0, 1):
        X = pd.DataFrame(codes + first, columns=["shop"]).astype("category")
        fitted = ON_CATEGORIES[name]().fit(X, codes[:, 0] % 2)
        model = rboost.convert(fitted)
        assert_same(model, fitted, X)
        if first == 0:
            assert_close(model.predict(codes), fitted.predict(X))
            continue
        with pytest.raises(ValueError, match="pass a data frame"):
            model.predict(codes)


@pytest.mark.parametrize(
    "categories", [["0.5", "1.5", "2.5"], ["-1", "-2", "-3"], ["1e3", "a", "b"]]
)
def test_an_array_is_refused_if_texts_that_are_numbers_could_be_meant(categories):
    codes = np.arange(600) % 3
    X = pd.DataFrame({"shop": pd.Categorical.from_codes(codes, categories)})
    fitted = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(X, codes)
    model = rboost.convert(fitted, X)
    assert_same(model, fitted, X)
    with pytest.raises(ValueError, match="pass a data frame"):
        model.predict(codes[:, None])
