"""Gradient boosting's fit, against every peer at equal work."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks import peers, timing, workloads

#: On more values than this, peers are screened on a tenth of the rounds, and multiclass work is
#: 100 trees in all and not 100 for each class.
LARGE = 4_000_000
TALL = [("binary", 1_000_000, 28), ("regression", 1_000_000, 28), ("regression", 3_000_000, 20)]


def finalists(job, work):
    """The peers that may be fastest, found by running them all."""
    short = replace(job, trees=max(job.trees // 10, 2)) if work.X.size > LARGE else job
    estimates = {}
    for name, model in peers.peers(short, work).items():
        estimates[name] = timing.once(partial(model.fit, work.X, work.y))
        if short != job and estimates[name] < 2.5 * min(estimates.values()):
            # One round tells the set-up from the cost of each further one.
            setup = timing.once(
                partial(peers.MAKERS[name](replace(job, trees=1)).fit, work.X, work.y)
            )
            # On a busy machine the set-up can take longer than the whole short fit did.
            per_round = max(estimates[name] - setup, 0) / (short.trees - 1)
            estimates[name] += per_round * (job.trees - short.trees)
        elif short != job:
            del estimates[name]
    # The estimates are noisy, so the race decides between the best two.
    return {name: peers.MAKERS[name](job) for name in sorted(estimates, key=estimates.get)[:2]}


def race(ours, job, work):
    models = {"rboost": ours} | finalists(job, work)
    return models, timing.race({name: partial(m.fit, work.X, work.y) for name, m in models.items()})


def jobs(name, work):
    n_trees = len(np.unique(work.y)) if work.task == "multiclass" and work.X.size > LARGE else 1
    job = peers.Job(work.task, trees=100 // n_trees)
    name += f", {job.trees} rounds" * (n_trees > 1)
    yield name, job
    if work.task == "binary" and "missing" not in name:
        yield f"{name}, 31 leaves", replace(job, depth=None, leaves=31)


def run(options):
    table = timing.Table(
        "Gradient boosting",
        "workload",
        "rboost",
        "fastest peer",
        "speed-up",
        "test loss",
        "XGBoost",
        "LightGBM",
    )
    for title, load in workloads.catalogue(options).items():
        work = load()
        for name, job in jobs(title, work):
            models, times = race(peers.ours(job), job, work)
            for peer in {"XGBoost", "LightGBM"} - models.keys():
                models[peer] = peers.MAKERS[peer](job).fit(work.X, work.y)
            losses = (
                f"{work.loss(models[name]):.5g}" for name in ("rboost", "XGBoost", "LightGBM")
            )
            table.versus(name, times, *losses)
    table.summary()


def threads(options):
    table = timing.Table("Threads", "workload", "one thread", "default", "speed-up")
    for rows, features in ((200, 10), (500, 60), (2_000, 20), (10_000, 10), (1_000_000, 28)):
        work = workloads.generated("binary", rows, features)
        for name, job in jobs(f"{rows:,} x {features}", work):
            calls = {
                n: partial(peers.ours(replace(job, threads=n)).fit, work.X, work.y)
                for n in (1, None)
            }
            times = timing.race(calls)
            table.row(
                name,
                timing.seconds(times[1]),
                timing.seconds(times[None]),
                f"{times[1] / times[None]:.2f}x",
            )


def sampling(options):
    table = timing.Table(
        "Splits from a sample by gradient",
        "workload",
        "rboost",
        "fastest peer",
        "speed-up",
        "with all rows",
        "test loss",
        "against that with all rows",
    )
    for task, rows, features in TALL:
        title = f"{task} {rows // 1_000_000}M x {features}"
        if not re.search(options.only, title):
            continue
        work = workloads.generated(task, rows, features, seed=7, test_rows=rows // 5)
        for name, job in jobs(title, work):
            models, times = race(peers.ours(job).set_params(subsample="auto"), job, work)
            exact = peers.ours(job)
            seconds = timing.seconds(timing.once(partial(exact.fit, work.X, work.y)))
            loss = work.loss(models["rboost"])
            table.versus(name, times, seconds, f"{loss:.5g}", f"{loss / work.loss(exact) - 1:+.2%}")
    table.summary()
