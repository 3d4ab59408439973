"""Fits from frames, text columns and sparse matrices."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

from benchmarks import peers, timing, workloads


def frames(options):
    table = timing.Table(
        "The same numbers in a frame", "workload", "array", "pandas", "Polars", "PyArrow"
    )
    for shape in ("2k x 20", "100k x 50", "20k x 500"):
        work = workloads.generated("binary", *workloads.SHAPES[shape])
        columns = {f"x{index}": column.copy() for index, column in enumerate(work.X.T)}
        forms = (work.X, pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns))
        model = peers.ours(peers.Job("binary"))
        array, *others = timing.race(
            {i: partial(model.fit, X, work.y) for i, X in enumerate(forms)}
        ).values()
        table.row(shape, timing.seconds(array), *(f"{time / array:.2f}x" for time in others))


def text_and_sparse(options):
    table = timing.Table(
        "Text columns and sparse input", "workload", "rboost", "fastest peer", "speed-up"
    )
    for name in workloads.real_sets(options):
        work = workloads.real_frame(name)
        if len(columns := workloads.text_columns(work.X)) > 1:
            # The peers take no dates.
            X = work.X.astype(dict.fromkeys(work.X.select_dtypes("datetime"), "int64"))
            text = X.astype(dict.fromkeys(columns, "str"))
            given = text.astype(dict.fromkeys(columns, "category"))
            job = peers.Job(work.task)
            xgboost = peers.MAKERS["XGBoost"](job).set_params(enable_categorical=True)
            calls = {
                "rboost": partial(peers.ours(job).fit, text, work.y),
                "LightGBM": partial(peers.MAKERS["LightGBM"](job).fit, given, work.y),
                "XGBoost": partial(xgboost.fit, given, work.y),
            }
            table.versus(f"{name}, {len(columns)} text columns", timing.race(calls))

    rng = np.random.default_rng(0)
    X = sparse.random_array((100_000, 50_000), density=0.001, format="csr", dtype="f4", rng=rng)
    y, job = (X @ rng.normal(size=X.shape[1]) > 0).astype(int), peers.Job("binary")

    def fit_time(make, trees):
        return timing.once(partial(make(replace(job, trees=trees)).fit, X, y))

    # The peers take minutes, so this is one run, and XGBoost's time is projected from 6 rounds.
    first, sixth = (fit_time(peers.MAKERS["XGBoost"], trees) for trees in (1, 6))
    times = {
        "rboost": fit_time(peers.ours, job.trees),
        "LightGBM": fit_time(peers.MAKERS["LightGBM"], job.trees),
        "XGBoost": first + (sixth - first) / 5 * (job.trees - 1),
    }
    table.versus("sparse 100k x 50k, 0.1% stored", times)
