"""An estimate of the speed-up on many cores, and the cost of more threads than cores."""

import re
from functools import partial

import rboost

from benchmarks import replay, timing, workloads

CORES = (2, 8, 16, 64)
TOO_MANY_THREADS = 32

_gradient = partial(
    rboost.GradientBoostingClassifier,
    n_estimators=100,
    learning_rate=0.1,
    min_samples_leaf=5,
    l2_regularization=1.0,
    subsample=1.0,
    max_features=1.0,
)
MODELS = {
    "depthwise": partial(_gradient, grow_policy="depthwise", max_depth=6, max_leaf_nodes=None),
    "leafwise": partial(_gradient, grow_policy="leafwise", max_depth=None, max_leaf_nodes=31),
    "symmetric": partial(_gradient, grow_policy="symmetric", max_depth=6, max_leaf_nodes=None),
    "AdaBoost": partial(rboost.AdaBoostClassifier, n_estimators=200, calibrate=False),
}


def _fits(options, shapes, models):
    """Names, each with a function that fits the workload with a given `n_jobs`."""
    for shape in shapes:
        names = [name for name in models if re.search(options.only, f"{shape}, {name}")]
        work = workloads.generated("binary", *workloads.SHAPES[shape]) if names else None
        for name in names:
            yield f"{shape}, {name}", partial(_fit, MODELS[name], work)


def _fit(make_model, work, n_jobs):
    make_model(n_jobs=n_jobs).fit(work.X, work.y)


def _estimates(options):
    cost = replay.ForkJoinCost.measure()
    table = timing.Table(
        "Many cores: an estimate that leaves out memory bandwidth",
        "workload",
        "one thread",
        "2 threads, real",
        *(f"{n_cores} cores" for n_cores in CORES),
    )
    for name, fit in _fits(options, ["1M x 28"], MODELS):
        two, one = (timing.once(partial(fit, n_jobs)) for n_jobs in (2, 1))
        replays = [replay.seconds_on(n, replay.record(partial(fit, n)), cost) for n in CORES]
        table.row(name, timing.seconds(one), *(f"{one / time:.2f}x" for time in [two, *replays]))
    costs = (f"{timing.seconds(cost.of(n, n))} on {n}" for n in CORES)
    print(f"\nA fork and join with one task for each core costs {', '.join(costs)} cores.")


def _too_many_threads(options):
    table = timing.Table(
        "More threads than cores", "workload", "n_jobs=2", f"n_jobs={TOO_MANY_THREADS}", "ratio"
    )
    shapes = ["2k x 20", "100k x 50", "1M x 28"]
    for name, fit in _fits(options, shapes, ["depthwise", "leafwise", "AdaBoost"]):
        calls = {n_jobs: partial(fit, n_jobs) for n_jobs in (2, TOO_MANY_THREADS)}
        few, many = timing.race(calls, repeats=1 if "1M" in name else timing.REPEATS).values()
        table.row(name, timing.seconds(few), timing.seconds(many), f"{many / few:.2f}")


def run(options):
    _estimates(options)
    _too_many_threads(options)
