"""SHAP values, each library on its own model of the same size; and the cost of the progress bar."""

import contextlib
import io
from functools import partial

import lightgbm
import pandas as pd
import rboost
import woodelf
import xgboost

from benchmarks import timing, workloads


def _woodelf(model, X):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        woodelf.WoodelfExplainer(model).shap_values(
            pd.DataFrame(X, columns=[f"f{at}" for at in range(X.shape[1])])
        )


def run(_):
    table = timing.Table(
        "SHAP values of 100 trees", "work", "rboost", "fastest peer", "speed-up", "others"
    )
    work = workloads.generated("binary", 50_000, 28)
    for depth, sizes in ((6, (20_000, 1)), (12, (1000, 1))):
        size = {"n_estimators": 100, "max_depth": depth, "learning_rate": 0.1}
        # Equal limits on leaves' hessians are not to be had, so rboost's trees are the largest.
        ours = rboost.GradientBoostingClassifier(**size).fit(work.X, work.y)
        xgb = xgboost.XGBClassifier(**size).fit(work.X, work.y)
        lgb = lightgbm.LGBMClassifier(
            **size, num_leaves=2**depth, min_child_samples=5, verbose=-1
        ).fit(work.X, work.y)

        def from_xgboost(X, booster=xgb.get_booster(), **what):  # noqa: B008
            return booster.predict(xgboost.DMatrix(X), **what)

        for n_rows in sizes:
            X = work.X_test[:n_rows]
            times = timing.race(
                {
                    "rboost": partial(ours.shap_values, X),
                    "XGBoost": partial(from_xgboost, X, pred_contribs=True),
                    "LightGBM": partial(lgb.booster_.predict, X, pred_contrib=True),
                }
            )
            if n_rows > 1:
                times["woodelf"] = timing.once(partial(_woodelf, xgb, X))
            others = sorted(times.keys() - {"rboost"}, key=times.get)[1:]
            table.versus(
                f"depth {depth}, {n_rows:,} rows",
                times,
                ", ".join(f"{name} {timing.seconds(times[name])}" for name in others),
            )
        if depth == 6:
            X = work.X_test[:2000]
            calls = {
                "rboost": partial(ours.shap_interaction_values, X),
                "XGBoost": partial(from_xgboost, X, pred_interactions=True),
            }
            table.versus("interactions, depth 6, 2,000 rows", timing.race(calls), "")
    table.summary()


def progress(_):
    table = timing.Table(
        "Progress bar, 500 trees of depth 6", "workload", "silent", "verbose=1", "cost"
    )
    for rows, features in ((2_000, 20), (100_000, 50)):
        work = workloads.generated("binary", rows, features)
        models = (
            rboost.GradientBoostingClassifier(n_estimators=500, max_depth=6, verbose=verbose)
            for verbose in (0, 1)
        )
        with contextlib.redirect_stderr(io.StringIO()):
            silent, shown = timing.race(
                {model: partial(model.fit, work.X, work.y) for model in models},
                21 if rows < 10_000 else 5,
            ).values()
        table.row(
            f"{rows:,} x {features}",
            timing.seconds(silent),
            timing.seconds(shown),
            f"{shown / silent - 1:+.1%}",
        )
