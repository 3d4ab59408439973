"""Test loss and fit time with every library at its default settings, from a data frame."""

import statistics
from functools import partial
from pathlib import Path

import catboost
import chimeraboost
import lightgbm
import numpy as np
import pandas as pd
import rboost
import xgboost
from sklearn import datasets
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import roc_auc_score

from benchmarks import public_sets, timing, workloads

#: No one set may move a mean by more than these ratios.
LIMITS = (0.8, 1.25)
SMALL, SPLITS = 5_000, 5
RELATED_TRAIN_ROWS, RELATED_TEST_ROWS = 30_000, 100_000
#: rboost with `derived_features=False`.
PLAIN = "not deriving"
#: The methods in TabArena's published results that the table shows. Errors are ratios to the first.
TABARENA_METHODS = ["CAT (tuned + ensemble)", "CAT (default)", "REALMLP_GPU (tuned + ensemble)"]


def _as_categories(frame, text):
    """Text as categories, and dates as numbers."""
    dates = frame.select_dtypes("datetime")
    return frame.astype(dict.fromkeys(text, "category") | dict.fromkeys(dates, "int64"))


def _as_strings(frame, text):
    """Text as strings, and dates as numbers."""
    strings = {name: frame[name].astype(object).fillna("missing").astype(str) for name in text}
    return _as_categories(frame, []).assign(**strings)


def _contenders(task, text):
    """Each library's model, how it needs its text columns, and any arguments of its fit."""
    kind = "Regressor" if task == "regression" else "Classifier"
    quiet = {"verbose": False, "allow_writing_files": False}
    ours = getattr(rboost, f"GradientBoosting{kind}")
    return {
        "rboost": (ours(), lambda frame, _: frame, {}),
        PLAIN: (ours(derived_features=False), lambda frame, _: frame, {}),
        "CatBoost": (
            getattr(catboost, f"CatBoost{kind}")(**quiet),
            _as_strings,
            {"cat_features": text},
        ),
        "chimeraboost": (
            getattr(chimeraboost, f"ChimeraBoost{kind}")(),
            _as_strings,
            {"cat_features": text or None},
        ),
        "LightGBM": (getattr(lightgbm, f"LGBM{kind}")(verbose=-1), _as_categories, {}),
        "XGBoost": (getattr(xgboost, f"XGB{kind}")(enable_categorical=True), _as_categories, {}),
    }


def measure(splits, names):
    """Each library's mean test loss and mean fit time over the splits of one set."""
    found = {}
    for work in splits:
        text = workloads.text_columns(work.X)
        for name, (model, prepare, arguments) in _contenders(work.task, text).items():
            if name in names:
                both = prepare(pd.concat([work.X, work.X_test]), text)
                ready = workloads.split(work.task, both, np.r_[work.y, work.y_test], len(work.y))
                time = timing.once(partial(model.fit, ready.X, ready.y, **arguments))
                found.setdefault(name, []).append((ready.loss(model), time))
    return {name: np.mean(results, axis=0) for name, results in found.items()}


def splits_of_real_sets(options):
    for name in workloads.real_sets(options):
        is_small = workloads.real_frame(name).n_rows < SMALL
        n_splits = SPLITS if is_small and workloads.is_split_at_random(name) else 1
        yield name, [workloads.real_frame(name, seed) for seed in range(n_splits)]


#: Sets from R's packages that had no part in choosing the defaults: the package, target and task.
R_SETS = {
    "lending_club": ("modeldata", "Class", "binary"),
    "OJ": ("ISLR", "Purchase", "binary"),
    "ad_data": ("modeldata", "Class", "binary"),
    "taxi": ("modeldata", "tip", "binary"),
    "penguins": ("modeldata", "species", "multiclass"),
    "leaf_id_flavia": ("modeldata", "species", "multiclass"),
    "scat": ("modeldata", "Species", "multiclass"),
    "diamonds": ("ggplot2", "price", "regression"),
    "stackoverflow": ("modeldata", "Remote", "binary"),
    "car_prices": ("modeldata", "Price", "regression"),
    "College": ("ISLR", "Grad.Rate", "regression"),
}


def other_sets():
    X, y = datasets.load_digits(return_X_y=True)
    found = {"digits": ("multiclass", pd.DataFrame(X).add_prefix("x"), y)}
    for name, (package, target, task) in R_SETS.items():
        frame = public_sets.table(package, name, target)
        y = frame.pop("target")
        found[name] = task, frame, y.to_numpy(float) if task == "regression" else pd.factorize(y)[0]
    for name, (task, frame, y) in found.items():
        seeds = range(3 if len(y) < 1000 else 1)
        orders = (np.random.default_rng(seed).permutation(len(y)) for seed in seeds)
        yield name, [workloads.split(task, frame.iloc[o], y[o], len(y) * 3 // 4) for o in orders]


def warm_up():
    """chimeraboost compiles its kernels on first use, which is no part of a fit."""
    for task in ("binary", "multiclass", "regression"):
        work = workloads.generated(task, 1500, 5)
        for part in ("X", "X_test"):
            frame = pd.DataFrame(getattr(work, part)).add_prefix("x")
            setattr(work, part, frame.assign(text=np.where(frame["x0"] > 0, "a", "b")))
        measure([work], ["chimeraboost"])


def report(title, sets, names):
    table, ratios = timing.Table(title, "set", *names), {name: [] for name in names}
    for set_name, splits in sets:
        found = measure(splits, names)
        table.row(set_name, *(f"{found[n][0]:.5g} in {timing.seconds(found[n][1])}" for n in names))
        for name in names:
            loss, time = np.divide(found[name], found["CatBoost"])
            ratios[name].append((np.clip(loss, *LIMITS), time))
    for row, what in enumerate(("loss", "fit time") if ratios["rboost"] else ()):
        means = (statistics.geometric_mean(pair[row] for pair in ratios[name]) for name in names)
        table.row(f"**{what}, against CatBoost**", *(f"{mean:.3f}" for mean in means))


def run(options):
    names = ["rboost", PLAIN, "CatBoost", "LightGBM"]
    report("Default settings", splits_of_real_sets(options), names)


def untuned(_):
    warm_up()
    names = ["rboost", PLAIN, "CatBoost", "chimeraboost", "LightGBM", "XGBoost"]
    report("Sets not used for tuning", other_sets(), names)


def tabarena(options):
    """Errors on the first fold of TabArena's sets, as ratios to a published one."""
    names = [name for name, about in workloads.real_sets(options).items() if about.is_tabarena]
    if not names:
        return
    published = pd.read_csv(Path(options.data) / "tabarena_published.csv")
    published = published.set_index(["dataset", "method"])["metric_error"]
    table = timing.Table("TabArena", "set", "rboost", PLAIN, *TABARENA_METHODS[1:])
    ratios = []
    for name in names:
        work = workloads.real_frame(name)
        models = [_contenders(work.task, [])[label][0] for label in ("rboost", PLAIN)]
        errors = [_tabarena_error(work, model.fit(work.X, work.y)) for model in models]
        reference, *others = published[name][TABARENA_METHODS]
        ratios.append(np.array(errors + others) / reference)
        table.row(name, *(f"{ratio:.3f}" for ratio in ratios[-1]))
    means = map(statistics.geometric_mean, np.clip(ratios, *LIMITS).T)
    table.row("**geometric mean**", *(f"{mean:.3f}" for mean in means))


def _tabarena_error(work, model):
    if work.task == "binary":
        return 1 - roc_auc_score(work.y_test, model.predict_proba(work.X_test)[:, 1])
    return work.loss(model)


def related(options):
    """Sets whose test rows come later, or from other people, than their training rows."""
    table = timing.Table("Related rows", "set", "split", "rboost", PLAIN, "LightGBM", "a constant")
    for name, about in workloads.real_sets(options).items():
        if about.split is None:
            continue
        work = workloads.real_frame(name)
        rows = np.sort(np.random.default_rng(0).permutation(len(work.y))[:RELATED_TRAIN_ROWS])
        test = slice(RELATED_TEST_ROWS)
        work = workloads.Workload(
            work.task, work.X.iloc[rows], work.y[rows], work.X_test[test], work.y_test[test]
        )
        constant = DummyRegressor() if work.task == "regression" else DummyClassifier()
        found = measure([work], ["rboost", PLAIN, "LightGBM"])
        losses = [loss for loss, _ in found.values()] + [work.loss(constant.fit(work.X, work.y))]
        table.row(name, about.split, *(f"{loss:.5g}" for loss in losses))


def ablation(options):
    """The test loss with one technique taken away, against that of the default without derived
    features, whose recipes can be fitted again on their own."""
    ratios = {}
    for _, splits in splits_of_real_sets(options):
        losses = {}
        for work in splits:
            kind = "Regressor" if work.task == "regression" else "Classifier"
            make = partial(getattr(rboost, f"GradientBoosting{kind}"), derived_features=False)
            model = make().fit(work.X, work.y)
            recipes = [recipe["params"] for recipe in model.recipes_]
            best = min(model.recipes_, key=lambda recipe: recipe["validation_loss"])["params"]
            variants = {
                "no blend: the recipe with the best held-out loss": best,
                "the greedy recipe alone": recipes[0],
                "the symmetric recipe alone": recipes[1],
                "the random recipe alone": recipes[2],
                "no refit: the greedy recipe, stopped early": recipes[0]
                | {"n_estimators": 2000, "early_stopping": True},
            }
            if work.task == "multiclass":
                variants["a tree for each class (sets of many classes)"] = {
                    "multi_strategy": "one_output_per_tree"
                }
            losses.setdefault("default", []).append(work.loss(model))
            for name, params in variants.items():
                losses.setdefault(name, []).append(work.loss(make(**params).fit(work.X, work.y)))
        whole = np.mean(losses.pop("default"))
        for name, values in losses.items():
            ratios.setdefault(name, []).append(np.mean(values) / whole)
    table = timing.Table("Ablation", "variant", "loss against the default's")
    for name, values in ratios.items():
        table.row(name, f"{statistics.geometric_mean(values):.3f}")
