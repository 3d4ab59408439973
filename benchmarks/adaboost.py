"""AdaBoost and the boosting tree, against gradient boosters, scikit-learn and published results."""

from functools import partial
from itertools import product

import numpy as np
import rboost
from imblearn.ensemble import RUSBoostClassifier
from sklearn import ensemble, metrics
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from benchmarks import fit, peers, timing, workloads

#: A set of two classes is unbalanced if the rarer has at most this share of the rows.
UNBALANCED = 0.25
#: The rounds of a classifier in the race against scikit-learn.
CLASSIFIER_ROUNDS = 200
#: scikit-learn's rounds all take about as long, so only as many are timed as go over this many
#: rows, and at least one.
TIMED_ROW_ROUNDS = 100_000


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


def _fits(models, X, y, repeats=timing.REPEATS):
    return timing.race({name: partial(model.fit, X, y) for name, model in models.items()}, repeats)


def _pairs(task):
    if task == "regression":
        yield "AdaBoost.R2", rboost.AdaBoostRegressor(), ensemble.AdaBoostRegressor()
        theirs = ensemble.GradientBoostingRegressor(init="zero", learning_rate=1, max_depth=1)
        yield "boosting tree", rboost.BoostingTreeRegressor(), theirs
        return
    for depth in (1, 3) if task == "binary" else (1,):
        theirs = ensemble.AdaBoostClassifier(DecisionTreeClassifier(max_depth=depth))
        ours = rboost.AdaBoostClassifier(n_estimators=CLASSIFIER_ROUNDS, max_depth=depth)
        yield f"depth {depth}", ours, theirs


def against_sklearn(options):
    table = timing.Table(
        f"Against scikit-learn, {CLASSIFIER_ROUNDS} rounds for classes and else the default",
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
            rounds = max(1, min(ours.n_estimators, TIMED_ROW_ROUNDS // len(work.y)))
            slower = {
                "exact": clone(ours).set_params(max_bins=None),
                "": theirs.set_params(n_estimators=rounds),
            }
            # On many rows these two take seconds, and vary too little to be worth repeating.
            repeats = timing.REPEATS if rounds > 1 else 1
            times = _fits({"rboost": ours}, work.X, work.y)
            times |= _fits(slower, work.X, work.y, repeats)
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
    for name in workloads.real_sets(options, ["binary", "multiclass"]):
        work = workloads.real(name)
        # scikit-learn's AdaBoost refuses missing values.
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


def custom_learners(options):
    table = timing.Table(
        "Custom learners against scikit-learn, without calibration",
        "workload",
        "rboost",
        "scikit-learn",
        "speed-up",
        "with calibration",
        "rounds",
        "largest difference in errors",
        "in estimator weights",
    )
    learners = {"naive Bayes": GaussianNB(), "logistic regression": LogisticRegression()}
    for task, shape in product(("binary", "multiclass"), ("2k x 20", "100k x 50")):
        work = workloads.generated(task, *workloads.SHAPES[shape])
        # In float32, the learners themselves would round the weights.
        X = work.X.astype(np.float64)
        for name, learner in learners.items():
            ours = rboost.AdaBoostClassifier(learner, calibrate=False)
            theirs = ensemble.AdaBoostClassifier(learner)
            calibrated = rboost.AdaBoostClassifier(learner)
            times = _fits({"rboost": ours, "calibrated": calibrated, "": theirs}, X, work.y)
            with_calibration = f"{times[''] / times.pop('calibrated'):.2f}x"
            rounds = ours.n_estimators_, len(theirs.estimators_)
            pairs = (
                (ours.estimator_errors_, theirs.estimator_errors_),
                (ours.estimator_weights_, theirs.estimator_weights_),
            )
            gaps = (f"{np.abs(a[: min(rounds)] - b[: min(rounds)]).max():.0e}" for a, b in pairs)
            title = f"{task} {shape}, {name}"
            table.versus(title, times, with_calibration, " / ".join(map(str, rounds)), *gaps)


def _rusboosts(depth, seed=0, **params):
    tree = DecisionTreeClassifier(max_depth=depth)
    ours = rboost.AdaBoostClassifier(tree, subsample="balanced", random_state=seed, **params)
    return ours, RUSBoostClassifier(tree, random_state=seed, **params)


def rusboost_speed(options):
    table = timing.Table(
        "RUSBoost against imbalanced-learn, 100k x 50, 50 rounds",
        "workload",
        "rboost",
        "imbalanced-learn",
        "speed-up",
        "rounds",
    )
    work = workloads.generated("regression", *workloads.SHAPES["100k x 50"])
    for share, depth in product((0.01, 0.05, 0.2), (1, 3)):
        y = work.y > np.quantile(work.y, 1 - share)
        # At a higher rate imbalanced-learn stops after a few rounds, and so does less work.
        ours, theirs = _rusboosts(depth, learning_rate=0.01)
        times = _fits({"rboost": ours, "": theirs}, work.X, y)
        rounds = ours.n_estimators_, len(theirs.estimators_)
        table.versus(f"{share:.0%} rare, depth {depth}", times, " / ".join(map(str, rounds)))
    table.summary()


def rusboost_accuracy(options):
    table = timing.Table(
        "RUSBoost: rboost / imbalanced-learn, up to 50 rounds, mean of 3 seeds",
        "set",
        "rare class",
        "depth",
        "balanced accuracy",
        "ROC AUC",
        "average precision",
        "rounds",
    )

    def scores(model, work, rare):
        try:
            model.fit(work.X, work.y == rare)
        except ValueError:
            # imbalanced-learn refuses to go on if its first tree is at chance.
            return [np.nan] * 3 + [0]
        truth = work.y_test == rare
        decisions = model.decision_function(work.X_test)
        return (
            metrics.balanced_accuracy_score(truth, model.predict(work.X_test)),
            metrics.roc_auc_score(truth, decisions),
            metrics.average_precision_score(truth, decisions),
            len(model.estimators_),
        )

    for name in workloads.real_sets(options, ["binary"]):
        work = workloads.real(name)
        shares = np.bincount(work.y) / len(work.y)
        if shares.min() > UNBALANCED:
            continue
        # imbalanced-learn refuses missing values.
        work.X, work.X_test = np.nan_to_num(work.X, nan=-1), np.nan_to_num(work.X_test, nan=-1)
        for depth in (1, 3):
            by_seed = [
                [scores(model, work, shares.argmin()) for model in _rusboosts(depth, seed)]
                for seed in range(3)
            ]
            *quality, rounds = np.nanmean(by_seed, axis=0).T
            cells = (f"{ours:.3f} / {theirs:.3f}" for ours, theirs in quality)
            table.row(name, f"{shares.min():.0%}", depth, *cells, "{:.0f} / {:.0f}".format(*rounds))


def subsample(options):
    shares = (1.0, 0.5, 0.2, 0.05)
    table = timing.Table("AdaBoost's time by subsample, 100k x 50, 200 rounds", "trees", *shares)
    for task, depth in (("binary", 1), ("binary", 3), ("binary", 6), ("regression", 3)):
        work = workloads.generated(task, *workloads.SHAPES["100k x 50"])
        kind = rboost.AdaBoostClassifier if task == "binary" else rboost.AdaBoostRegressor
        model = partial(kind, n_estimators=200, max_depth=depth, learning_rate=0.1)
        times = _fits({share: model(subsample=share) for share in shares}, work.X, work.y)
        table.row(f"{task}, depth {depth}", *map(timing.seconds, times.values()))


def letter(options):
    """Zhu, Rosset, Zou and Hastie (2006), who chose the tree size by cross-validation."""
    if "letter" not in workloads.SETS:
        return
    work = workloads.real("letter")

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
