"""Memory and time on large inputs, leaks, and CPU levels, each in a Linux process of its own."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import rboost

from benchmarks import timing, workloads

ROWS, FEATURES = 8_000_000, 60
REFERENCE = {"n_estimators": 30, "max_depth": 6, "subsample": 1.0}


def _in_process(function, *arguments, **environment):
    command = [sys.executable, "-m", __name__, function.__name__, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


def _status(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0])


def _fit(folder, rows, kind):
    """The seconds of a fit, and the peak memory that it adds as a share of X's size."""
    X, y = (np.load(f"{folder}/{name}.npy", "r")[: int(rows)] for name in "Xy")
    if kind == "mapped":
        # Mapped files do not count against this limit, but all that the process allocates does.
        resource.setrlimit(resource.RLIMIT_DATA, (int(0.95 * X.nbytes),) * 2)
    else:
        X, y = np.array(X), np.array(y)
    model = {
        "default": rboost.GradientBoostingClassifier(max_time=30),
        "AdaBoost": rboost.AdaBoostClassifier(),
    }.get(kind, rboost.GradientBoostingClassifier(**REFERENCE))
    Path("/proc/self/clear_refs").write_text("5")
    before, time = _status("VmRSS"), timing.once(partial(model.fit, X, y))
    return time, (_status("VmHWM") - before) / X.nbytes


def _leaks():
    """The growth in bytes over a thousand fits and over a million predictions, after a warm-up."""
    work = workloads.generated("binary", 2000, 10)
    model = rboost.GradientBoostingClassifier(n_estimators=10)
    growth = []
    for call, count in (
        (partial(model.fit, work.X, work.y), 1000),
        (partial(model.predict_proba, work.X[:1]), 10**6),
    ):
        for repeats in (count, count):
            before = _status("VmRSS")
            for _ in range(repeats):
                call()
        growth.append(_status("VmRSS") - before)
    return growth


def run(_):
    table = timing.Table(
        f"8M x {FEATURES} float32", "fit", "time", "against 800k rows", "added peak memory"
    )
    with tempfile.TemporaryDirectory() as folder:
        work = workloads.generated("binary", ROWS, FEATURES)
        np.save(f"{folder}/X", work.X)
        np.save(f"{folder}/y", work.y)
        del work
        for title, kind in (("30 trees of depth 6", "plain"), ("default AdaBoost", "AdaBoost")):
            runs = [
                [_in_process(_fit, folder, rows, kind) for rows in (ROWS // 10, ROWS)]
                for _ in range(3)
            ]
            (few, _), (time, memory) = np.median(runs, axis=0)
            table.row(title, timing.seconds(time), f"{time / few:.1f}x", f"{memory:.2f} of X")
        time, memory = _in_process(_fit, folder, ROWS, "default")
        table.row(
            "default gradient boosting, max_time=30", timing.seconds(time), "", f"{memory:.2f} of X"
        )
        time, _ = _in_process(_fit, folder, ROWS, "mapped")
        table.row("30 trees, memory-mapped, capped at 0.95 of X", timing.seconds(time), "", "")
    fits, predictions = _in_process(_leaks)
    print(f"\nMemory grew by {fits:,} bytes in 1,000 fits and {predictions:,} in 1M predictions.")


def _level_times():
    small, large = (
        workloads.generated("binary", *shape, seed=7) for shape in ((3000, 12), (150_000, 24))
    )
    model, ada = (
        rboost.GradientBoostingClassifier(n_estimators=50, max_depth=6),
        rboost.AdaBoostClassifier(),
    )
    return timing.race(
        {
            "fit, 3,000 x 12": partial(model.fit, small.X, small.y),
            "fit, 150,000 x 24": partial(model.fit, large.X, large.y),
            "AdaBoost, 150,000 x 24": partial(ada.fit, large.X, large.y),
            "predict, 150,000 rows": partial(model.predict_raw, large.X),
            "SHAP values, 5,000 rows": partial(model.shap_values, large.X[:5000]),
        }
    )


def levels(_):
    found = {
        level: _in_process(_level_times, RBOOST_SIMD=level) for level in rboost._core.simd_levels()
    }
    table = timing.Table("CPU levels, 50 trees", "call", *found)
    for call in found["portable"]:
        table.row(call, *(timing.seconds(times[call]) for times in found.values()))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
