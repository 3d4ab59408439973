"""Prints a hash of each of many fitted models and of what it computes. Every platform must agree.

The data is made by arithmetic that rounds alike everywhere, so without normal draws, `np.exp` or
matrix products. It needs only NumPy.
"""

import hashlib
import sys
from functools import partial

import numpy as np
import rboost

N_ROWS = 1_500
#: From this many rows on, a fit divides its rows among the threads.
N_TALL_ROWS = 70_000

Regressor = partial(rboost.GradientBoostingRegressor, n_estimators=12)
Classifier = partial(rboost.GradientBoostingClassifier, n_estimators=12)
AdaBoost = partial(rboost.AdaBoostClassifier, n_estimators=12, max_depth=3)


def numbers(n_rows, n_features, rng):
    """Features with gaps, ties, zeros of both signs and extremes, and a target that they decide."""
    X = rng.random((n_rows, n_features)) * 4 - 2
    y = X[:, 0] * X[:, 1] + np.abs(X[:, 2]) + X[:, 3] / 2 + rng.random(n_rows)
    X[:, 3] = X[:, 3].round()
    X[rng.random(n_rows) < 0.1, 2] = np.nan
    X[:4, 4] = [np.inf, -np.inf, 1e-310, 1e300]
    return X, y


def orders(n_rows, rng):
    """Rows as JSON holds them, with few and many categories, dates and free text."""
    shop, item, day = rng.integers([[9], [200], [700]], size=(3, n_rows))
    price, area = rng.random((2, n_rows)) + 0.1
    words = rng.integers(30, size=(n_rows, 5))
    columns = {
        "shop": [f"shop {number}" for number in shop],
        "item": [f"Größe {number}" for number in item],
        "day": (np.datetime64("2024-01-01") + day.astype("m8[D]")).astype(str).tolist(),
        "note": [" ".join(f"word{number}" for number in some) for some in words],
        "price": price.tolist(),
        "area": area.tolist(),
    }
    y = price / area + shop % 3 + item % 2 + 2 * (day % 7 > 4) + 2 * (words == 3).any(axis=1)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)], y


def fits():
    """The name, the estimator, X, y and any further arguments of each fit."""
    rng = np.random.default_rng(0)
    X, y = numbers(N_ROWS, 12, rng)
    two, four = y > 1.5, np.digitize(y, [0.5, 1.5, 2.5])
    weights = {"sample_weight": rng.random(N_ROWS) + 0.01}

    for loss in ("squared_error", "absolute_error", "huber", "poisson", "gamma", "tweedie"):
        yield loss, Regressor(loss=loss), X, y * y + 0.1, {}
    yield "median of zeros", Regressor(loss="absolute_error"), X, X[:, 3], {}
    yield "quantiles", Regressor(loss="quantile", quantile=[0.1, 0.9]), X, y, weights
    yield "two targets", Regressor(), X, np.column_stack([y, four]), {}
    yield "log loss", Classifier(), X, two, weights
    yield "exponential", Classifier(loss="exponential"), X, two, {}
    yield "four classes", Classifier(), X, four, {}
    yield "shared trees", Classifier(multi_strategy="multi_output_tree"), X, four, {}
    yield "watching AUC", Classifier(early_stopping=True, scoring="roc_auc"), X, two, {}
    ranker = rboost.GradientBoostingRanker(n_estimators=12)
    yield "ranking", ranker, X, four, {"qid": np.arange(N_ROWS) // 20}
    outcomes = np.rec.fromarrays([rng.random(N_ROWS) < 0.7, y * y + 0.1], names="event,time")
    for loss in ("cox", "aft"):
        yield loss, rboost.GradientBoostingSurvival(loss=loss, n_estimators=12), X, outcomes, {}

    for name, params in {
        "symmetric": {"grow_policy": "symmetric"},
        "stumps": {"max_depth": 1},
        "deep": {"max_depth": 14, "min_samples_leaf": 1},
        "exact": {"max_bins": None},
        "random thresholds": {"splitter": "random"},
        "sampled": {"subsample": 0.5, "max_features": 0.5},
        "monotonic": {"monotonic_cst": {3: 1}, "l1_regularization": 1},
    }.items():
        yield name, Regressor(**params), X, y, {}

    yield "SAMME", AdaBoost(), X, four, {}
    yield "SAMME with entropy", AdaBoost(criterion="entropy"), X, two, weights
    yield "SAMME.R", AdaBoost(algorithm="SAMME.R"), X, four, {}
    yield "balanced draws", AdaBoost(subsample="balanced"), X, y > 3, {}
    yield "AdaBoost.R2", rboost.AdaBoostRegressor(n_estimators=12), X, y, {}
    yield "boosting tree", rboost.BoostingTreeRegressor(n_estimators=12), X, y, {}

    yield "wide", Regressor(n_estimators=3), *numbers(200, 300, rng), {}
    yield "tall", Regressor(n_estimators=3), *numbers(N_TALL_ROWS, 6, rng), {}
    yield "mostly zeros", Regressor(), np.where(rng.random(X.shape) < 0.05, X, 0), y, {}
    rows, y = orders(N_ROWS, rng)
    yield "derived features", Regressor(derived_features=True), rows, y, {}
    # Noisy classes make the trials stop early, which an emulator needs.
    noisy = y[:200] + 8 * rng.random(200) > 8
    yield "default", rboost.GradientBoostingClassifier(), rows[:200], noisy, {}


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def fingerprint(estimator, X):
    """Hashes of the model's file, of its predictions and of its SHAP values."""
    predict = getattr(estimator, "predict_proba", estimator.predict)
    # One row, a few and many each take their own path.
    batches = [X[:1], X[:9], X[:300]]
    hashes = [digest(estimator.model_.to_bytes())]
    hashes.append(digest(np.concatenate([predict(rows) for rows in [*batches, X]])))
    if hasattr(estimator, "expected_value_"):
        hashes.append(digest(np.concatenate([estimator.shap_values(rows) for rows in batches])))
    return hashes


print("CPU levels:", *rboost._core.simd_levels(), file=sys.stderr)
for name, estimator, X, y, arguments in fits():
    print(f"{name}:", *fingerprint(estimator.fit(X, y, **arguments), X), flush=True)
