"""Prediction, with every library serving a model of the same size that it trained itself."""

from functools import partial

import catboost
import daal4py
import numpy as np
import pandas as pd
import rboost
from sklearn import ensemble

from benchmarks import peers, timing, workloads
from benchmarks.converted import REAL_SETS, SINGLE_ROWS, one_by_one

TRAINING_ROWS, ROWS, FEATURES = 10_000, 100_000, 28
#: Default fits on larger sets take minutes.
MAX_DEFAULT_ROWS = 50_000


def _predictors(job, work, symmetric=False):
    """CatBoost's own, symmetric trees are the rival for symmetric trees and for stumps."""
    ours = peers.ours(job).set_params(**{"grow_policy": "symmetric"} if symmetric else {})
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
    method = job.pick("predict_proba", "predict")
    found = {name: getattr(model.fit(work.X, work.y), method) for name, model in models.items()}
    if "XGBoost" in models:
        found["oneDAL"] = getattr(daal4py.mb.convert_model(models["XGBoost"].get_booster()), method)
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
        times = timing.against_fastest(
            {peer: one_by_one(call, X) for peer, call in predictors.items()}
        )
        table.versus(f"{name}, one row", {peer: time / SINGLE_ROWS for peer, time in times.items()})
        for rows in (10, 1000):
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


def real(options):
    table = timing.Table("Real data, 100k rows", "model", "rboost", "fastest peer", "speed-up")
    for name in REAL_SETS:
        work = workloads.real(name)
        X = np.resize(work.X_test, (ROWS, work.X.shape[1]))
        n_rounds = 300 // (len(np.unique(work.y)) if work.task == "multiclass" else 1)
        for depth, leaves in ((6, None), (9, None), (None, 255)):
            job = peers.Job(work.task, n_rounds, depth, leaves)
            size = f"{leaves} leaves" if leaves else f"depth {depth}"
            table.versus(f"{name}, {size}", _race(_predictors(job, work), X))
    table.summary()


def defaults(options):
    """Each library's default model, on frames with categories."""
    columns = ("rboost", "peer", "speed-up", "rounds", "SHAP for one row")
    table = timing.Table("Default models, 100k rows", "set", *columns)
    for name in workloads.real_sets(options):
        work = workloads.real_frame(name)
        if work.n_rows >= MAX_DEFAULT_ROWS:
            continue
        categorical = list(work.X.select_dtypes(exclude=["number", "bool"]))
        job = peers.Job(work.task)
        ours = job.pick(rboost.GradientBoostingClassifier, rboost.GradientBoostingRegressor)()
        theirs = job.pick(catboost.CatBoostClassifier, catboost.CatBoostRegressor)(
            cat_features=categorical, verbose=0, allow_writing_files=False
        )
        X = work.X_test.iloc[np.arange(ROWS) % len(work.X_test)]
        # CatBoost takes no missing categories, and reads category types fastest.
        as_text = dict.fromkeys(categorical, str)
        filled = dict.fromkeys(categorical, "?")
        train, test = (
            rows.astype(as_text).fillna(filled).astype(dict.fromkeys(categorical, "category"))
            for rows in (work.X, X)
        )
        method = job.pick("predict_proba", "predict")
        calls = {
            "rboost": partial(getattr(ours.fit(work.X, work.y), method), X),
            "CatBoost": partial(getattr(theirs.fit(train, work.y), method), test),
        }
        times = timing.race(calls)
        ours.shap_values(X[:1])
        [shap] = timing.race({"rboost": partial(ours.shap_values, X[:1])}).values()
        table.versus(name, times, ours.model_.n_rounds, timing.seconds(shap))
    table.summary()
