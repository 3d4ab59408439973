"""Prediction, with every library serving a model of the same size that it trained itself."""

from functools import partial

import catboost
import daal4py
import numpy as np
import pandas as pd
import rboost
from sklearn import ensemble

from benchmarks import peers, timing, workloads

TRAINING_ROWS, ROWS, FEATURES = 10_000, 100_000, 28


def _predictors(job, work, symmetric=False):
    """CatBoost's own, symmetric trees are the rival for symmetric trees and for stumps."""
    ours = peers.ours(job).set_params(grow_policy="symmetric" if symmetric else "depthwise")
    # Where the others take several times as long as these, racing them only costs time.
    names = (
        ("hessboost", "bonsai", "XGBoost", "LightGBM")
        if job.trees <= 100
        else ("hessboost", "XGBoost")
    )
    models = {"rboost": ours} | {
        name: peers.MAKERS[name](job) for name in names[: 4 * (not symmetric)]
    }
    if symmetric or job.depth == 1:
        models["CatBoost"] = catboost.CatBoostClassifier(
            iterations=job.trees,
            depth=job.depth,
            learning_rate=peers.RATE,
            verbose=False,
            allow_writing_files=False,
        )
    found = {name: model.fit(work.X, work.y).predict_proba for name, model in models.items()}
    if "XGBoost" in models:
        found["oneDAL"] = daal4py.mb.convert_model(models["XGBoost"].get_booster()).predict_proba
    return found


def _race(predictors, X):
    screened = {
        name: min(timing.once(partial(call, X)) for _ in range(2))
        for name, call in predictors.items()
        if name != "rboost"
    }
    names = ["rboost", *sorted(screened, key=screened.get)[:2]]
    return timing.race({name: partial(predictors[name], X) for name in names})


def run(options):
    X = np.random.default_rng(1).standard_normal((ROWS, FEATURES), dtype=np.float32)
    table = timing.Table("predict_proba, 100k x 28", "model", "rboost", "fastest peer", "speed-up")
    kept = {}
    for task, n_classes in (("binary", 1), ("multiclass", 5)):
        work = workloads.generated(task, TRAINING_ROWS, FEATURES)
        for trees in (100, 1000):
            for depth, symmetric in ((1, False), (6, False), (9, False), (6, True), (9, True)):
                name = f"{task}, {trees} {'symmetric ' * symmetric}trees of depth {depth}"
                predictors = _predictors(
                    peers.Job(task, trees // n_classes, depth), work, symmetric
                )
                table.versus(name, _race(predictors, X))
                if task == "binary" and depth == 6 and not symmetric:
                    kept[name] = predictors
    table.summary()

    table = timing.Table(
        "Small batches, frames and AdaBoost.R2", "call", "rboost", "fastest peer", "speed-up"
    )
    for name, predictors in kept.items():
        for rows in (1, 10, 1000):
            table.versus(f"{name}, batch of {rows:,}", _race(predictors, X[:rows]))
    frame = pd.DataFrame(X).add_prefix("x")
    work = workloads.generated("binary", TRAINING_ROWS, FEATURES)
    work.X = pd.DataFrame(work.X).add_prefix("x")
    predictors = _predictors(peers.Job("binary"), work)
    for rows in (1, ROWS):
        table.versus(
            f"100 trees of depth 6, pandas, batch of {rows:,}",
            _race(predictors, frame[:rows]),
        )
    work = workloads.generated("regression", 2_000, FEATURES)
    models = {"rboost": rboost.AdaBoostRegressor(), "scikit-learn": ensemble.AdaBoostRegressor()}
    predictors = {name: model.fit(work.X, work.y).predict for name, model in models.items()}
    table.versus(f"AdaBoost.R2, {ROWS:,} rows", _race(predictors, X))
