"""The data that the races run on: generated sets, real tables and Fashion-MNIST."""

import gzip
import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.public_sets import SETS, RealSet

SHAPES = {
    "2k x 20": (2_000, 20),
    "100k x 50": (100_000, 50),
    "1M x 28": (1_000_000, 28),
    "20k x 500": (20_000, 500),
}
TEST_ROWS = 20_000
TASKS = ("binary", "regression", "multiclass")


@dataclass
class Workload:
    task: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    @property
    def n_rows(self):
        return len(self.y) + len(self.y_test)

    def error(self, model):
        return np.mean(np.ravel(model.predict(self.X_test)) != self.y_test)

    def loss(self, model):
        """RMSE or log loss on the test rows."""
        if self.task == "regression":
            return root_mean_squared_error(self.y_test, model.predict(self.X_test))
        proba = np.asarray(model.predict_proba(self.X_test), dtype=np.float64)
        proba /= proba.sum(axis=1, keepdims=True)
        return log_loss(self.y_test, proba, labels=np.unique(self.y))


def split(task, X, y, n_train):
    return Workload(task, X[:n_train], y[:n_train], X[n_train:], y[n_train:])


def generated(task, rows, features, missing=0.0, seed=0, test_rows=TEST_ROWS):
    """Normal features; the target mixes linear, periodic and product terms with noise."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows + test_rows, features), dtype=np.float32)

    def signal():
        used = X[:, rng.permutation(features)[:20]].astype(np.float64)
        linear = used @ rng.normal(scale=0.4, size=used.shape[1])
        bends = np.sin(2 * used[:, 0]) + used[:, 1] * used[:, 2] + np.abs(used[:, 3]) - 0.8
        return linear + bends + rng.normal(size=len(X))

    if task == "multiclass":
        y = np.argmax([signal() for _ in range(5)], axis=0)
    else:
        y = signal() if task == "regression" else (signal() > 0).astype(np.int64)
    if missing:
        X[rng.random(X.shape, dtype=np.float32) < missing] = np.nan
    return split(task, X, y, rows)


def add_sets(folder):
    """Adds the sets of a folder with an `index.json` to the public ones."""
    for name, about in json.loads((Path(folder) / "index.json").read_text()).items():
        read = partial(pd.read_parquet, Path(folder) / f"{name}.parquet")
        split = about.get("split") if about.get("split") in ("time", "group", "years") else None
        SETS[name] = RealSet(
            about["task"], read, split, about.get("train_rows"), "tabarena" in about
        )


def real_sets(options, tasks=TASKS):
    """By name, the real sets for these tasks that the options select."""
    return {
        name: about
        for name, about in SETS.items()
        if about.task in tasks and re.search(options.only, name)
    }


def is_split_at_random(name):
    return SETS[name].split is None and SETS[name].train_rows is None


def real_frame(name, seed=0):
    """A set as a data frame: its own split if it has one, else 75/25 after a shuffle."""
    about = SETS[name]
    frame = about.read()
    if is_split_at_random(name):
        frame = frame.sample(frac=1, random_state=seed)
    target = frame["target"]
    is_number = about.task == "regression"
    y = target.to_numpy(np.float64) if is_number else pd.factorize(target, sort=True)[0]
    n_train = about.train_rows or len(frame) * 3 // 4
    return split(about.task, frame.drop(columns="target"), y, n_train)


def text_columns(frame):
    return list(frame.select_dtypes(exclude=["number", "bool", "datetime"]))


def real(name):
    """A set as float32, categories as their codes, so that every peer does the same work."""
    work = real_frame(name)
    frame = pd.concat([work.X, work.X_test])
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].astype("category").cat.codes.replace(-1, np.nan)
    X = np.ascontiguousarray(frame.to_numpy(np.float32, na_value=np.nan))
    return split(work.task, X, np.concatenate([work.y, work.y_test]), len(work.y))


def fashion_mnist(folder):
    def read(kind, header):
        files = (Path(folder) / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
        parts = (gzip.decompress(file.read_bytes())[header:] for file in files)
        return np.frombuffer(b"".join(parts), np.uint8)

    X = read("images-idx3", 16).reshape(-1, 784).astype(np.float32)
    return split("multiclass", X, read("labels-idx1", 8).astype(np.int64), 60_000)


def catalogue(options, tasks=TASKS):
    """Names and loaders of the workloads for these tasks."""
    found = {}
    for task in tasks:
        for shape, size in SHAPES.items():
            found[f"{task} {shape}"] = partial(generated, task, *size)
            if task == "binary":
                found[f"{task} {shape}, 10% missing"] = partial(generated, task, *size, 0.1)
    for name in real_sets(options, tasks):
        found[name] = partial(real, name)
    if options.fashion and "multiclass" in tasks:
        found["Fashion-MNIST"] = partial(fashion_mnist, options.fashion)
    return {name: load for name, load in found.items() if re.search(options.only, name)}
