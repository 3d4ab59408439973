"""Quantile bands, survival, and what it costs to watch a metric."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import rboost
import xgboost
from sklearn.metrics import mean_pinball_loss
from sksurv.ensemble import GradientBoostingSurvivalAnalysis
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from benchmarks import public_sets, timing, workloads

BAND = [0.05, 0.95]
#: A small set is split this many times, since one split's coverage is mostly chance.
SMALL, SPLITS = 5_000, 10
SURVIVAL_SPLITS = 5


def _band_results(work):
    """The coverage and the pinball loss of the default's band, with and without its shifts."""
    model = rboost.GradientBoostingRegressor(loss="quantile", quantile=BAND).fit(work.X, work.y)
    # Before its shift, each output started from that quantile of the targets.
    start = np.quantile(work.y, BAND, method="averaged_inverted_cdf")
    unshifted = np.tile(start - model.base_score_, (len(work.y_test), 1))
    results = []
    for offset in (None, unshifted):
        band = model.predict(work.X_test, offset=offset)
        results.append(np.mean((band[:, 0] <= work.y_test) & (work.y_test <= band[:, 1])))
        losses = (mean_pinball_loss(work.y_test, band[:, at], alpha=BAND[at]) for at in (0, 1))
        results.append(sum(losses))
    return results


def bands(options):
    table = timing.Table("90% bands", "set", "coverage", "unshifted", "pinball loss over unshifted")
    for name, about in workloads.real_sets(options, ["regression"]).items():
        work = workloads.real_frame(name)
        splits = [work]
        if work.n_rows < SMALL and about.split is None:
            X, y = pd.concat([work.X, work.X_test]), np.r_[work.y, work.y_test]
            orders = (np.random.default_rng(seed).permutation(len(y)) for seed in range(SPLITS))
            splits = [workloads.split(work.task, X.iloc[o], y[o], len(y) * 3 // 4) for o in orders]
        covered, loss, covered_before, loss_before = np.mean(list(map(_band_results, splits)), 0)
        table.row(name, f"{covered:.1%}", f"{covered_before:.1%}", f"{loss / loss_before:.3f}")


def _survival_fits(X, y, depth):
    """For each library, a function that fits 100 trees of this depth, or its default if None."""
    shared = (
        {} if depth is None else {"n_estimators": 100, "learning_rate": 0.1, "max_depth": depth}
    )
    signed_times = np.where(y["event"], y["time"], -y["time"])
    peer = xgboost.XGBRegressor(objective="survival:cox", **shared)
    return {
        "rboost": partial(rboost.GradientBoostingSurvival(**shared).fit, X, y),
        "rboost, aft": partial(rboost.GradientBoostingSurvival(loss="aft", **shared).fit, X, y),
        "XGBoost": partial(peer.fit, X, signed_times),
        "scikit-survival": partial(GradientBoostingSurvivalAnalysis(**shared).fit, X, y),
    }


def survival(options):
    frame = public_sets.light_chains().copy()
    y = Surv.from_arrays(frame.pop("event"), frame.pop("target"))
    # scikit-survival's booster takes neither categories nor missing values.
    X = pd.get_dummies(frame, dummy_na=True).astype(np.float32)
    X = X.fillna(X.median()).to_numpy()
    orders = [np.random.default_rng(seed).permutation(len(y)) for seed in range(SURVIVAL_SPLITS)]
    splits = [np.split(order, [len(y) * 3 // 4]) for order in orders]

    table = timing.Table("Survival", "trees", "library", "concordance", "fit time")
    for depth in (3, None):
        found = {}
        for train, test in splits:
            for name, fit in _survival_fits(X[train], y[train], depth).items():
                # scikit-survival's default is 100 trees of depth 3, which have been fitted already.
                if depth is None and name == "scikit-survival":
                    continue
                time = timing.once(fit)
                # XGBoost's own risks are exponentials, which can overflow.
                raw = {"output_margin": True} if name == "XGBoost" else {}
                risks = fit.func.__self__.predict(X[test], **raw)
                index, *_ = concordance_index_censored(y["event"][test], y["time"][test], risks)
                found.setdefault(name, []).append((index, time))
        for name, results in found.items():
            indexes, times = np.transpose(results)
            trees = f"100 of depth {depth}" if depth else "default"
            table.row(trees, name, f"{indexes.mean():.4f}", timing.seconds(np.median(times)))


def watching_auc(options):
    table = timing.Table("Watching AUC", "rows, held out", "rboost", "LightGBM", "added by each")
    for n_rows, n_held_out in [(4_000, 1_000), (100_000, 25_000), (200_000, 200_000)]:
        work = workloads.generated("binary", n_rows, 28, test_rows=n_held_out)
        validation = {"X_val": work.X_test, "y_val": work.y_test}
        calls = {}
        for ours, theirs in [("loss", "binary_logloss"), ("roc_auc", "binary_logloss,auc")]:
            model = rboost.GradientBoostingClassifier(n_estimators=100, early_stopping=False)
            model.set_params(scoring=ours)
            calls["rboost", ours] = partial(model.fit, work.X, work.y, **validation)
            peer = lightgbm.LGBMClassifier(metric=theirs, verbose=-1)
            eval_set = {"eval_X": work.X_test, "eval_y": work.y_test}
            calls["LightGBM", ours] = partial(peer.fit, work.X, work.y, **eval_set)
        times = timing.race(calls, repeats=7)
        names = ("rboost", "LightGBM")
        added = [f"{1000 * (times[n, 'roc_auc'] - times[n, 'loss']):.0f} ms" for n in names]
        totals = [timing.seconds(times[name, "roc_auc"]) for name in names]
        table.row(f"{n_rows:,}, {n_held_out:,}", *totals, ", ".join(added))
