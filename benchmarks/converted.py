"""Prediction with other libraries' models, against those libraries and against compiled lignum."""

import re
import statistics
import tempfile
from functools import partial
from pathlib import Path

import catboost
import lightgbm
import lignum
import numpy as np
import rboost
import xgboost
from sklearn import ensemble

from benchmarks import timing, workloads

ROWS = 100_000
#: One row's time is the mean over this many different rows, so that no branch is learned by heart.
SINGLE_ROWS = 500
REAL_SETS = ("flight_delays", "hotel_rates", "rodents")
_LIGHTGBM = {"verbose": -1, "min_child_samples": 5}
_CATBOOST = {"verbose": 0, "allow_writing_files": False}


def _models(work):
    """Each library's default trees, and deep ones. Classes share the number of trees."""
    task = "Regressor" if work.task == "regression" else "Classifier"
    n_outputs = len(np.unique(work.y)) if work.task == "multiclass" else 1
    lgb = partial(getattr(lightgbm, f"LGBM{task}"), **_LIGHTGBM)
    xgb = getattr(xgboost, f"XGB{task}")
    few, many = max(100 // n_outputs, 10), 500 // n_outputs
    return {
        "LightGBM, 31 leaves": lgb(n_estimators=few),
        "LightGBM, 255 leaves": lgb(n_estimators=many, num_leaves=255, learning_rate=0.03),
        "XGBoost, depth 6": xgb(n_estimators=few),
        "XGBoost, depth 10": xgb(n_estimators=many, max_depth=10, learning_rate=0.03),
        "CatBoost": getattr(catboost, f"CatBoost{task}")(iterations=1000 // n_outputs, **_CATBOOST),
        "histogram booster": getattr(ensemble, f"HistGradientBoosting{task}")(max_iter=few),
        "random forest": getattr(ensemble, f"RandomForest{task}")(
            50, max_features="sqrt", n_jobs=2
        ),
    }


def _compiled(name, fitted, folder):
    """lignum's prediction with the trees compiled to native code, if it reads this library."""
    library = name.partition(",")[0]
    path = str(Path(folder, "model.txt" if library == "LightGBM" else "model.json"))
    match library:
        case "LightGBM":
            fitted.booster_.save_model(path)
        case "XGBoost":
            fitted.get_booster().save_model(path)
        case "CatBoost":
            fitted.save_model(path, format="json")
        case _:
            return None
    model = lignum.load(path, format=library.lower())
    # lignum has no compiler for symmetric trees, which its interpreter runs without branches.
    model.compile(work_dir=folder, fallback=library == "CatBoost")
    return model.predict


def one_by_one(predict, X):
    rows = [X[row : row + 1] for row in range(SINGLE_ROWS)]
    return lambda: list(map(predict, rows))


def _ratios(name, fitted, work, X):
    """rboost's times for a batch and for a row, and its speed-ups by the table's columns."""
    method = "predict" if work.task == "regression" else "predict_proba"
    ours = getattr(rboost.convert(fitted), method)
    # The libraries get float32, which they read fastest. lignum gets float64, for the same reason.
    calls = {"rboost": partial(ours, X), "own": partial(getattr(fitted, method), X)}
    wide = X.astype(np.float64)
    single = {"rboost": one_by_one(ours, wide)}
    with tempfile.TemporaryDirectory() as folder:
        if compiled := _compiled(name, fitted, folder):
            calls["lignum"] = partial(compiled, wide)
            single["lignum"] = one_by_one(partial(compiled, n_jobs=1), wide)
        batch = timing.race(calls)
        row = timing.race(single)
    ratios = {peer: batch[peer] / batch["rboost"] for peer in batch.keys() - {"rboost"}}
    ratios |= {"row": row["lignum"] / row["rboost"]} if compiled else {}
    return batch["rboost"], row["rboost"] / SINGLE_ROWS, ratios


def run(options):
    columns = {"own": "over its library", "lignum": "over lignum", "row": "one row over lignum"}
    table = timing.Table("Converted models", "data", "model", "batch", "one row", *columns.values())
    loaders = {"generated": partial(workloads.generated, "binary", 50_000, 28, test_rows=ROWS)}
    for name in REAL_SETS:
        loaders[name] = partial(workloads.real, name)
    found = []
    for data, load in sorted(loaders.items()):
        work = load()
        X = np.resize(work.X_test, (ROWS, work.X.shape[1]))
        for name, model in _models(work).items():
            if re.search(options.only, f"{data}, {name}"):
                *times, ratios = _ratios(name, model.fit(work.X, work.y), work, X)
                cells = [f"{ratios[key]:.2f}x" if key in ratios else "" for key in columns]
                table.row(data, name, *map(timing.seconds, times), *cells)
                found.append(ratios)
    means = (
        statistics.geometric_mean([row[key] for row in found if key in row] or [1])
        for key in columns
    )
    table.row("geometric mean", "", "", "", *(f"{mean:.2f}x" for mean in means))
