"""Every feature beside the fastest peer that has it, on a small and a large input."""

import ctypes
import re
import tempfile
from collections import deque
from functools import partial
from pathlib import Path

import bonsai
import catboost
import hessboost
import hessboost.sklearn
import lightgbm
import numpy as np
import pandas as pd
import rboost
import xgboost
from scipy import sparse
from sklearn import ensemble

from benchmarks import peers, timing, workloads

SHAPES = {"small": (3_000, 12), "large": (150_000, 24)}
TREES = 50
XGBOOSTS, LIGHTGBMS = ("XGBoost", "hessboost"), ("LightGBM", "LightGBM quantized")


def _models(job, ours=None, xgb=None, lgb=None, **others):
    """rboost and the peers that are given settings, which may be empty."""
    settings = (
        {"rboost": ours or {}}
        | dict.fromkeys(XGBOOSTS, xgb)
        | dict.fromkeys(LIGHTGBMS, lgb)
        | others
    )
    makers = peers.MAKERS | {"rboost": peers.ours}
    return {
        name: makers[name](job).set_params(**given)
        for name, given in settings.items()
        if given is not None
    }


def _bonsai(**params):
    return {
        "params": {"tree.min_data_in_leaf": peers.MIN_LEAF}
        | {key.replace("__", "."): value for key, value in params.items()}
    }


def _fits(models, X, y, **arguments):
    return {name: partial(model.fit, X, y, **arguments) for name, model in models.items()}


def _losses(work, job):
    X, y, positive = work.X, work.y, np.exp(work.y / 3)
    for loss, xgb, lgb, small, target in (
        ("squared_error", "reg:squarederror", "l2", "mse", y),
        ("absolute_error", "reg:absoluteerror", "l1", "mae", y),
        ("huber", "reg:pseudohubererror", "huber", "huber", y),
        ("quantile", None, "quantile", "quantile", y),
        ("poisson", "count:poisson", "poisson", "poisson", positive.round()),
        ("gamma", "reg:gamma", "gamma", None, positive),
        ("tweedie", "reg:tweedie", "tweedie", None, positive.round()),
    ):
        models = _models(
            job,
            {"loss": loss},
            xgb and {"objective": xgb},
            {"objective": lgb},
            bonsai=small and {"objective": small},
        )
        yield f"loss {loss}", _fits(models, X, target)

    def own(y, raw):
        return raw - y, np.ones_like(raw)

    models = _models(job, {"loss": own}, lgb={"objective": own}, XGBoost={"objective": own})
    yield "own loss", _fits(models, X, y)
    yield "three targets", _fits(_models(job, xgb={}), X, np.column_stack([y, positive, X[:, 0]]))

    qid, grades = np.arange(len(y)) // 25, np.digitize(y, [-1, 0, 1, 2])
    size = {"n_estimators": TREES, "max_depth": 6, "learning_rate": peers.RATE}
    rankers = {
        "rboost": rboost.GradientBoostingRanker(**size),
        "XGBoost": xgboost.XGBRanker(**size),
        "hessboost": hessboost.sklearn.HessboostRanker(**size),
    }
    lgb = lightgbm.LGBMRanker(**size, num_leaves=64, verbose=-1)
    yield (
        "loss lambdamart",
        _fits(rankers, X, grades, qid=qid)
        | _fits({"LightGBM": lgb}, X, grades, group=np.bincount(qid)),
    )


def _growth(work, job):
    X, y, n = work.X, work.y, work.X.shape[1]
    plain = {"xgb": {}, "lgb": {}, "bonsai": {}}
    yield "loss log_loss", _fits(_models(job, **plain, oneDAL={}), X, y)
    yield (
        "loss exponential, against log loss",
        _fits(_models(job, {"loss": "exponential"}, **plain), X, y),
    )
    for title, depth, leaves in (
        ("31 leaves", None, 31),
        ("255 leaves", None, 255),
        ("depth 12", 12, None),
    ):
        yield title, _fits(_models(peers.Job("binary", TREES, depth, leaves), **plain), X, y)
    models = _models(job, {"grow_policy": "symmetric"}, bonsai={"grower": "levelwise"})
    models["CatBoost"] = catboost.CatBoostClassifier(
        TREES,
        peers.RATE,
        6,
        bootstrap_type="No",
        leaf_estimation_iterations=1,
        verbose=False,
        allow_writing_files=False,
    )
    yield "symmetric trees", _fits(models, X, y)
    yield (
        "random thresholds",
        _fits(_models(job, {"splitter": "random"}, lgb={"extra_trees": True}), X, y),
    )
    signs, groups = [1, -1] + [0] * (n - 2), [list(range(n // 2)), list(range(n // 2, n))]
    models = _models(
        job,
        {"monotonic_cst": signs},
        {"monotone_constraints": tuple(signs)},
        {"monotone_constraints": signs},
        bonsai=_bonsai(tree__monotone_constraints=signs),
    )
    yield "monotone constraints", _fits(models, X, y)
    models = _models(
        job,
        {"interaction_cst": groups},
        {"interaction_constraints": str(groups)},
        {"interaction_constraints": groups},
        hessboost={"interaction_constraints": groups},
    )
    yield "interaction constraints", _fits(models, X, y)
    models = _models(
        job,
        {"l1_regularization": 1},
        {"reg_alpha": 1},
        {"reg_alpha": 1},
        bonsai=_bonsai(tree__lambda_l1=1.0),
    )
    yield "L1 penalty", _fits(models, X, y)
    half = {"subsample": 0.5}
    models = _models(
        job,
        half,
        half,
        half | {"subsample_freq": 1},
        bonsai=half,
        oneDAL={"observations_per_tree_fraction": 0.5},
    )
    yield "half of the rows", _fits(models, X, y)
    models = _models(
        job,
        {"max_features": 0.25},
        {"colsample_bynode": 0.25},
        {"feature_fraction_bynode": 0.25},
        oneDAL={"features_per_node": n // 4},
    )
    yield "a quarter of the columns", _fits(models, X, y)
    yield (
        "weights",
        _fits(_models(job, **plain), X, y, sample_weight=np.exp(X[:, 1] / 2).astype(float)),
    )
    models = _models(
        peers.Job("binary", 10),
        {"max_bins": None},
        {"tree_method": "exact"},
        oneDAL={"split_method": "exact"},
    )
    yield "exact splits, 10 trees", _fits(models, X, y)

    held = work.X_test[: len(y) // 4], work.y_test[: len(y) // 4]
    calls = _fits(_models(job, {"early_stopping": False}), X, y, X_val=held[0], y_val=held[1])
    for name, model in _models(job, **plain).items():
        quiet = {"verbose": False} if name in XGBOOSTS else {}
        calls.setdefault(
            name, partial(model.fit, X, y, eval_set=held if name == "bonsai" else [held], **quiet)
        )
    yield "validation rows", calls

    first = {name: model.fit(X, y) for name, model in _models(job, xgb={}, LightGBM={}).items()}
    models = _models(job, {"n_estimators": 2 * TREES, "warm_start": True}, {}, LightGBM={})

    def go_on():
        models["rboost"].model_ = first["rboost"].model_
        models["rboost"].fit(X, y)

    calls = {
        name: partial(models[name].fit, X, y, xgb_model=first[name].get_booster())
        for name in XGBOOSTS
    }
    yield (
        "warm start",
        calls
        | {
            "rboost": go_on,
            "LightGBM": partial(models["LightGBM"].fit, X, y, init_model=first["LightGBM"]),
        },
    )


def _inputs(work, job):
    X, y, rng = work.X, work.y, np.random.default_rng(0)
    plain, n_rows = {"xgb": {}, "lgb": {}, "bonsai": {}}, len(y)
    frame = pd.DataFrame(X).add_prefix("x")
    yield "pandas frame", _fits(_models(job, **plain), frame, y)
    many = frame.assign(shop=pd.Categorical(rng.integers(min(20_000, n_rows // 3), size=n_rows)))
    models = _models(job, lgb={}, XGBoost={"enable_categorical": True}, hessboost={})
    yield f"{many['shop'].nunique():,} categories", _fits(models, many, y)
    classes = pd.qcut(X[:, :3].sum(axis=1), 100, labels=False)
    yield (
        "100 classes, 2 rounds",
        _fits(_models(peers.Job("multiclass", 2), **plain, oneDAL={}), X, classes),
    )
    rows, columns = (100, 3_000) if n_rows < 10_000 else (800, 12_000)
    wide = workloads.split("binary", rng.standard_normal((rows, columns), np.float32), y, rows)
    yield (
        f"wide, {rows} x {columns:,}, 10 trees",
        _fits(_models(peers.Job("binary", 10), **plain, oneDAL={}), wide.X, wide.y),
    )
    stored = sparse.random_array((n_rows, 2_000), density=0.005, format="csr", dtype="f4", rng=rng)
    labels = (stored @ rng.normal(size=2_000) > 0).astype(int)
    yield (
        "sparse, 2,000 columns, 0.5% stored",
        _fits(_models(job, xgb={}, lgb={}), sparse.csr_matrix(stored), labels),
    )


def _serving(work, job, library):
    models = _models(job, xgb={}, LightGBM={}, bonsai={}, **{"scikit-learn": {}})
    models = {name: model.fit(work.X, work.y) for name, model in models.items()}
    X, ours, xgb = work.X, models["rboost"], models["XGBoost"].get_booster()
    predictions = {name: partial(model.predict, X) for name, model in models.items()}
    yield "predict", predictions
    frame = pd.DataFrame(X).add_prefix("x")
    named = {
        name: model.fit(frame, work.y) for name, model in _models(job, xgb={}, bonsai={}).items()
    }
    yield (
        "predict from a frame",
        {name: partial(model.predict, frame) for name, model in named.items()},
    )
    staged = {name: models[name] for name in ("rboost", "bonsai", "scikit-learn")}
    yield (
        "staged_predict",
        {
            name: lambda model=model: deque(model.staged_predict(X), 1)
            for name, model in staged.items()
        },
    )
    calls = {name: partial(models[name].apply, X) for name in ("rboost", "XGBoost")}
    yield "apply", calls | {"bonsai": partial(models["bonsai"].predict_leaf, X)}
    some = X[: len(X) // 30]
    yield (
        "SHAP values",
        {
            "rboost": partial(ours.shap_values, some),
            "XGBoost": lambda: xgb.predict(xgboost.DMatrix(some), pred_contribs=True),
            "hessboost": lambda: (
                models["hessboost"]
                .get_booster()
                .predict(hessboost.DMatrix(some), pred_contribs=True)
            ),
            "bonsai": partial(models["bonsai"].pred_contribs, some),
        },
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.ubj"
        yield (
            "save and load",
            {
                "rboost": lambda: (ours.save(path), rboost.Model.load(path)),
                "XGBoost": lambda: (xgb.save_model(path), xgboost.Booster(model_file=path)),
                "hessboost": lambda: (
                    models["hessboost"].get_booster().save_model(path),
                    hessboost.Booster(model_file=path),
                ),
                "bonsai": lambda: (models["bonsai"].save(str(path)), bonsai.load(str(path))),
            },
        )
    if library:
        yield from _from_c(ctypes.CDLL(library), models, X.astype(np.float64))


def _from_c(library, models, X):
    """`rboost_predict` does no more than call the Rust API."""
    saved, model, out = models["rboost"].model_.to_bytes(), ctypes.c_void_p(), np.empty(len(X))
    library.rboost_from_bytes(saved, ctypes.c_size_t(len(saved)), ctypes.byref(model))
    rows, results = ctypes.c_void_p(X.ctypes.data), ctypes.c_void_p(out.ctypes.data)
    ours = partial(library.rboost_predict, model, rows)
    calls = {name: partial(models[name].predict, X) for name in (*XGBOOSTS, "bonsai")}
    yield (
        "C and Rust, batch",
        calls | {"rboost": partial(ours, ctypes.c_size_t(len(X)), None, 0, 0, results)},
    )
    lgb, config, length = lightgbm.basic._LIB, ctypes.c_void_p(), ctypes.c_int64()
    lgb.LGBM_BoosterPredictForMatSingleRowFastInit(
        models["LightGBM"].booster_._handle,
        0,
        0,
        -1,
        1,
        X.shape[1],
        b"num_threads=1",
        ctypes.byref(config),
    )
    yield (
        "C and Rust, one row",
        {
            "rboost": partial(ours, ctypes.c_size_t(1), None, 0, 1, results),
            "LightGBM's C": partial(
                lgb.LGBM_BoosterPredictForMatSingleRowFast,
                config,
                rows,
                ctypes.byref(length),
                results,
            ),
        },
    )


def _adaboost(binary, regression):
    some = slice(10_000)
    for kind, work in (("AdaBoostClassifier", binary), ("AdaBoostRegressor", regression)):
        models = {
            "rboost": getattr(rboost, kind)(n_estimators=10),
            "scikit-learn": getattr(ensemble, kind)(n_estimators=10),
        }
        yield f"{kind}, 10 trees, up to 10,000 rows", _fits(models, work.X[some], work.y[some])
    stumps = _models(peers.Job("regression", TREES, 1), xgb={}, lgb={}, bonsai={}, oneDAL={})
    yield (
        "boosting tree",
        _fits(
            stumps | {"rboost": rboost.BoostingTreeRegressor(n_estimators=TREES)},
            regression.X,
            regression.y,
        ),
    )


def run(options):
    for size, shape in SHAPES.items():
        table = timing.Table(
            f"Features, {shape[0]:,} x {shape[1]}", "feature", "rboost", "fastest peer", "speed-up"
        )
        binary, regression = (
            workloads.generated(task, *shape, seed=7) for task in ("binary", "regression")
        )
        for rows in (
            _losses(regression, peers.Job("regression", TREES)),
            _growth(binary, peers.Job("binary", TREES)),
            _inputs(binary, peers.Job("binary", TREES)),
            _adaboost(binary, regression),
            _serving(regression, peers.Job("regression", TREES), options.library),
        ):
            for title, calls in rows:
                if re.search(options.only, f"{size} {title}"):
                    table.versus(title, timing.against_fastest(calls))
        table.summary()
