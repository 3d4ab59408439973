"""Each loss on a real set beside LightGBM's or scikit-learn's, at the same settings."""

from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import rboost
from sklearn import ensemble, metrics

from benchmarks import peers, public_sets, timing, workloads

#: rboost's loss, LightGBM's objective, the set and the test metric.
REGRESSIONS = [
    ("absolute_error", "l1", "house_prices", metrics.mean_absolute_error),
    ("quantile", "quantile", "house_prices", partial(metrics.mean_pinball_loss, alpha=0.9)),
    ("gamma", "gamma", "house_prices", metrics.mean_gamma_deviance),
    ("poisson", "poisson", "doctor_visits", metrics.mean_poisson_deviance),
    ("tweedie", "tweedie", "medical_costs", partial(metrics.mean_tweedie_deviance, power=1.5)),
]


def _ndcg(scores, relevance, queries):
    kept = [q for q in np.unique(queries) if (queries == q).sum() > 1]
    gains = 2.0**relevance - 1
    return np.mean(
        [metrics.ndcg_score([gains[queries == q]], [scores[queries == q]], k=10) for q in kept]
    )


def run(options):
    table = timing.Table("Losses", "loss", "set", "rboost", "peer", "ratio")

    def row(loss, name, ours, theirs, peer):
        table.row(loss, name, f"{ours:.5g}", f"{peer} {theirs:.5g}", f"{ours / theirs:.3f}")

    job = peers.Job("regression", depth=4)
    for loss, objective, name, metric in REGRESSIONS:
        work = workloads.real(name)
        models = (
            peers.ours(job).set_params(loss=loss, quantile=0.9),
            peers.MAKERS["LightGBM"](job).set_params(objective=objective, alpha=0.9),
        )
        row(
            loss,
            name,
            *(metric(work.y_test, m.fit(work.X, work.y).predict(work.X_test)) for m in models),
            "LightGBM",
        )

    shape = {"max_depth": 4, "min_samples_leaf": peers.MIN_LEAF}
    for loss, name, theirs in (
        ("huber", "concrete", ensemble.GradientBoostingRegressor),
        ("exponential", "caravan", ensemble.GradientBoostingClassifier),
    ):
        work = workloads.real(name)
        models = (
            peers.ours(peers.Job(work.task, depth=4)).set_params(loss=loss),
            theirs(loss=loss, **shape),
        )
        row(loss, name, *(work.loss(m.fit(work.X, work.y)) for m in models), "scikit-learn")

    # Each student is a query, whose lectures are to be ranked. The rows are in order of student.
    frame = public_sets.lecture_ratings().astype(int)
    y, qid = frame.pop("target").to_numpy() - 1, frame.pop("student").to_numpy()
    n_train = np.searchsorted(qid, np.quantile(qid, 0.75))
    train, test = slice(n_train), slice(n_train, None)
    ours = rboost.GradientBoostingRanker(n_estimators=100, **shape).fit(
        frame[train], y[train], qid=qid[train]
    )
    theirs = lightgbm.LGBMRanker(
        max_depth=4, min_child_samples=peers.MIN_LEAF, reg_lambda=peers.L2, verbose=-1
    )
    theirs.fit(frame[train], y[train], group=pd.Series(qid[train]).value_counts(sort=False))
    row(
        "lambdamart (NDCG@10)",
        "lecture_ratings",
        *(_ndcg(m.predict(frame[test]), y[test], qid[test]) for m in (ours, theirs)),
        "LightGBM",
    )
