"""Estimators and data that many tests share."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import rboost
from sklearn.base import is_classifier

SAVED = Path(__file__).parent / "saved"
#: Rows for the saved models of format 1, and what those predicted when they were saved.
ROWS = json.loads((SAVED / "rows.json").read_text())
PREDICTIONS = json.loads((SAVED / "predictions.json").read_text())
#: The same for format 2, with the results of each of several methods.
V2 = json.loads((SAVED / "v2-results.json").read_text())

CLASSIFIERS = {
    "samme": partial(rboost.AdaBoostClassifier, n_estimators=20, max_depth=2),
    "real": partial(rboost.AdaBoostClassifier, n_estimators=20, max_depth=2, algorithm="SAMME.R"),
    "gradient-classifier": partial(
        rboost.GradientBoostingClassifier, n_estimators=20, learning_rate=0.3
    ),
}
REGRESSORS = {
    "r2": partial(rboost.AdaBoostRegressor, n_estimators=20),
    "boosting-tree": partial(rboost.BoostingTreeRegressor, n_estimators=20, max_depth=2),
    "gradient-regressor": partial(
        rboost.GradientBoostingRegressor, n_estimators=20, learning_rate=0.3
    ),
}
RANKERS = {"ranker": partial(rboost.GradientBoostingRanker, n_estimators=20, learning_rate=0.3)}
ESTIMATORS = CLASSIFIERS | REGRESSORS | RANKERS
#: Gradient boosting with nothing drawn at random.
PLAIN = {"subsample": 1.0, "max_features": 1.0}


def table(n_rows=300, n_features=4, seed=0):
    """Features that float32 holds exactly, and two classes that they partly decide."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_features), dtype=np.float32).astype(np.float64)
    return X, (X[:, 0] + X[:, -1] ** 2 + rng.normal(size=n_rows) / 2 > 1).astype(int)


def mixed_frame(n_rows=600, seed=0):
    """Numbers with gaps, few and many categories, and dates; and a number that they decide."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "size": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
            "colour": rng.choice(["red", "green", "blue", None], n_rows),
            "shop": [f"shop {number}" for number in rng.integers(60, size=n_rows)],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(99, size=n_rows), "D"),
        }
    )
    signal = frame["size"].fillna(2) + 2 * (frame["colour"] == "green") + frame["day"].dt.month
    return frame, (
        signal + frame["shop"].str.endswith("7") + rng.normal(size=n_rows) / 4
    ).to_numpy()


def orders(n_rows, seed=0):
    """A frame, and a target to which every kind of derived feature adds something."""
    rng = np.random.default_rng(seed)
    shop, item = rng.integers(12, size=(2, n_rows))
    price, area, rating = rng.lognormal(size=(3, n_rows))
    placed = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=n_rows), "s")
    days, is_late = rng.integers(1, 20, size=n_rows), rng.random(n_rows) < 0.3
    words = rng.choice([f"word{number}" for number in range(30)], (n_rows, 5))
    frame = pd.DataFrame(
        {
            "price": price,
            "area": area,
            "rating": rating + 5 * (shop * 5 % 12),
            "shop": [f"shop {number}" for number in shop],
            "item": [f"item {number}" for number in item],
            "placed": placed,
            "sent": placed + pd.to_timedelta(days, "D"),
            "note": [" ".join(some) for some in words] + np.where(is_late, ". Late!", ""),
        }
    )
    of_pairs = np.random.default_rng(0).normal(size=(12, 12))[shop, item]
    of_numbers = np.sin(3 * np.log(price / area)) + (price + 3 * area > 5) + (rating > 1)
    of_dates = (placed.day_of_week >= 5) + (placed.hour > 12) / 2 + days / 10
    return frame, of_pairs + of_numbers + of_dates + 2 * is_late + rng.normal(size=n_rows) / 10


def fit(model, X, y, *args, **arguments):
    """Fit any estimator: a ranker gets every tenth row as one query."""
    if isinstance(model, rboost.GradientBoostingRanker):
        arguments.setdefault("qid", np.arange(len(y)) % 10)
        if "y_val" in arguments:
            arguments.setdefault("qid_val", np.arange(len(arguments["y_val"])) % 10)
    return model.fit(X, y, *args, **arguments)


def output(model, X):
    """The finest prediction that the estimator has."""
    return model.predict_proba(X) if is_classifier(model) else model.predict(X)


def fitted_output(make, X, y, *args, **params):
    return output(fit(make(**params), X, y, *args), X)


def separates(model, X, y):
    """Whether every row of class 1 scores above every row of class 0."""
    raw, y = model.predict_raw(X), np.asarray(y, dtype=bool)
    return raw[y].min() > raw[~y].max()


def run_python(code, timeout=120, **arguments):
    """What a fresh interpreter prints."""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=timeout, **arguments
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
