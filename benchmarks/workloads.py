"""The data that the races run on: generated sets, Parquet files and Fashion-MNIST."""

import gzip
import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

SHAPES = {
    "2k x 20": (2_000, 20),
    "100k x 50": (100_000, 50),
    "1M x 28": (1_000_000, 28),
    "20k x 500": (20_000, 500),
}
TEST_ROWS = 20_000


@dataclass
class Workload:
    task: str
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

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


def index(folder, ranking=False):
    """Each set's entry in the folder's `index.json`: the ranking sets, or the others."""
    sets = json.loads((Path(folder) / "index.json").read_text()) if folder else {}
    return {name: about for name, about in sets.items() if (about["task"] == "ranking") == ranking}


def real_frame(folder, name, seed=0):
    """A set as a data frame: its own split if it has one, else 75/25 after a shuffle."""
    about = index(folder)[name]
    frame = pd.read_parquet(Path(folder) / f"{name}.parquet")
    if "train_rows" not in about:
        frame = frame.sample(frac=1, random_state=seed)
    target = frame.pop("target")
    is_number = about["task"] == "regression"
    y = target.to_numpy(np.float64) if is_number else pd.factorize(target, sort=True)[0]
    return split(about["task"], frame, y, about.get("train_rows", len(frame) * 3 // 4))


def real(folder, name):
    """A set as float32, categories as their codes, so that every peer does the same work."""
    work = real_frame(folder, name)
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


def catalogue(options, tasks=("binary", "regression", "multiclass")):
    """Names and loaders of the workloads for these tasks."""
    found = {}
    for task in tasks:
        for shape, size in SHAPES.items():
            found[f"{task} {shape}"] = partial(generated, task, *size)
            if task == "binary":
                found[f"{task} {shape}, 10% missing"] = partial(generated, task, *size, 0.1)
    for name, about in index(options.data).items():
        if about["task"] in tasks:
            found[name] = partial(real, options.data, name)
    if options.fashion and "multiclass" in tasks:
        found["Fashion-MNIST"] = partial(fashion_mnist, options.fashion)
    return {name: load for name, load in found.items() if re.search(options.only, name)}
