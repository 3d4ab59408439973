"""AdaBoost and the boosting tree, against gradient boosters, scikit-learn and published results."""

from functools import partial

import numpy as np
import rboost
from sklearn import ensemble
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier

from benchmarks import fit, peers, timing, workloads


def against_gradient_boosters(options):
    table = timing.Table(
        "AdaBoost against gradient boosters, 200 rounds",
        "workload",
        "rboost",
        "fastest peer",
        "speed-up",
        "test error",
        "peer's",
    )
    for name, load in workloads.catalogue(options, tasks=("binary",)).items():
        work = load()
        for depth in (1, 3):
            ours = rboost.AdaBoostClassifier(n_estimators=200, max_depth=depth, calibrate=False)
            models, times = fit.race(ours, peers.Job("binary", 200, depth), work)
            rival = min(times.keys() - {"rboost"}, key=times.get)
            errors = (f"{work.error(models[name]):.3f}" for name in ("rboost", rival))
            table.versus(f"{name}, depth {depth}", times, *errors)
    table.summary()


def _pairs(task):
    if task == "regression":
        yield "AdaBoost.R2", rboost.AdaBoostRegressor(), ensemble.AdaBoostRegressor()
        theirs = ensemble.GradientBoostingRegressor(init="zero", learning_rate=1, max_depth=1)
        yield "boosting tree", rboost.BoostingTreeRegressor(), theirs
        return
    for depth in (1, 3) if task == "binary" else (1,):
        theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth))
        yield f"depth {depth}", rboost.AdaBoostClassifier(max_depth=depth), theirs


def against_sklearn(options):
    table = timing.Table(
        "Against scikit-learn, default rounds",
        "workload",
        "rboost",
        "scikit-learn",
        "speed-up",
        "exact splits",
        "rounds of scikit-learn timed",
    )
    shapes = [
        (task, shape)
        for task in ("binary", "multiclass", "regression")
        for shape in ("2k x 20", "100k x 50")
    ]
    for task, shape in [*shapes, ("binary", "1M x 28")]:
        work = workloads.generated(task, *workloads.SHAPES[shape])
        for name, ours, theirs in _pairs(task):
            if len(work.y) > 100_000 and ours.max_depth > 1:
                continue
            rounds = ours.n_estimators if len(work.y) < 100_000 else 1
            models = {
                "rboost": ours,
                "exact": clone(ours).set_params(max_bins=None),
                "": theirs.set_params(n_estimators=rounds),
            }
            times = timing.race({key: partial(m.fit, work.X, work.y) for key, m in models.items()})
            times[""] *= ours.n_estimators / rounds
            exact = f"{times[''] / times.pop('exact'):,.0f}x"
            table.versus(f"{task} {shape}, {name}", times, exact, rounds)


def accuracy(options):
    table = timing.Table(
        "Accuracy against scikit-learn, 200 rounds of depth 3",
        "set",
        "error",
        "scikit-learn's",
        "its standard error",
        "log loss",
        "scikit-learn's",
    )
    for name, about in workloads.index(options.data).items():
        if about["task"] != "regression":
            work = workloads.real(options.data, name)
            # scikit-learn's AdaBoost refuses missing values, which here are all in categories.
            work.X, work.X_test = np.nan_to_num(work.X, nan=-1), np.nan_to_num(work.X_test, nan=-1)
            kinds = (rboost.AdaBoostClassifier, ensemble.AdaBoostClassifier)
            models = [
                kind(DecisionTreeClassifier(max_depth=3), n_estimators=200, random_state=0).fit(
                    work.X, work.y
                )
                for kind in kinds
            ]
            errors = [work.error(model) for model in models]
            noise = np.sqrt(errors[1] * (1 - errors[1]) / len(work.y_test))
            table.row(name, *(f"{x:.3f}" for x in (*errors, noise, *map(work.loss, models))))


def letter(options):
    """Zhu, Rosset, Zou and Hastie (2006), who chose the tree size by cross-validation."""
    if "letter" not in workloads.index(options.data):
        return
    work = workloads.real(options.data, "letter")

    def samme(leaves, rounds):
        return rboost.AdaBoostClassifier(
            n_estimators=rounds, max_depth=None, max_leaf_nodes=leaves, calibrate=False
        )

    def held_out_accuracy(leaves):
        model = samme(leaves, 100).fit(work.X[:12_000], work.y[:12_000])
        return model.score(work.X[12_000:], work.y[12_000:])

    leaves = max((128, 256, 512, 1024), key=held_out_accuracy)
    scores = list(samme(leaves, 600).fit(work.X, work.y).staged_score(work.X_test, work.y_test))
    table = timing.Table(
        f"SAMME on letter, {leaves} leaves", "rounds", "test error", "published", "standard error"
    )
    for rounds, published in ((200, 0.026), (400, 0.024), (600, 0.023)):
        noise = np.sqrt(published * (1 - published) / len(work.y_test))
        table.row(rounds, f"{1 - scores[rounds - 1]:.2%}", f"{published:.1%}", f"{noise:.2%}")
