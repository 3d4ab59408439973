"""One model file gives the same predictions in Python, Rust, C and ONNX."""

import ctypes
import re
import subprocess
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import rboost
from helpers import ESTIMATORS, fit, mixed_frame, orders, output, run_python, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier

ROOT = Path(__file__).parent.parent
Regressor = partial(rboost.GradientBoostingRegressor, n_estimators=10)
MODELS = ESTIMATORS | {
    "poisson": partial(Regressor, loss="poisson"),
    "quantiles": partial(Regressor, loss="quantile", quantile=[0.4, 0.5, 0.6]),
    "symmetric": partial(Regressor, grow_policy="symmetric"),
    "default": partial(rboost.GradientBoostingClassifier, learning_rate=0.5, n_iter_no_change=3),
    "shared": partial(ESTIMATORS["gradient-classifier"], multi_strategy="multi_output_tree"),
    "stumps": partial(Regressor, max_depth=1),
}


def onnx_trees(graph):
    """For each tree in the graph, the numbers of its root's two children."""
    children = []
    for node in graph.graph.node:
        lists = {item.name: item.ints for item in node.attribute}
        for root in lists.get("tree_roots", ()):
            children.append((lists["nodes_truenodeids"][root], lists["nodes_falsenodeids"][root]))
    return children


def run_onnx(model, inputs):
    graph = model.to_onnx()
    onnx.checker.check_model(graph, full_check=True)
    # Runtimes before 1.30 misread a root whose children have the same number.
    assert all(true != false for true, false in onnx_trees(graph))
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, inputs)


def new_rows():
    """With categories that training never saw, and dates as seconds."""
    frame = mixed_frame(200, seed=1)[0].replace({"blue": "violet", "shop 7": "new shop"})
    return frame, frame.assign(day=(frame["day"] - pd.Timestamp(0)).dt.total_seconds())


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", MODELS)
def test_onnx_on_an_array(name, n_classes):
    X, _ = table(800)
    X[:, 1], X[::7, :2], X[::50, 2] = (X[:, 1] * 2).round(), np.nan, np.inf
    y = (np.nan_to_num(X[:, 0] + X[:, 1] % 3 + X[:, 3]) // 1 % n_classes).astype(int)
    for params in ({}, {"categorical_features": [1]}):
        model = fit(MODELS[name](**params), X[:400], y[:400])
        results = run_onnx(model, {"X": X})
        assert_allclose(results[-1], output(model, X), atol=1e-6, rtol=0)
        assert not is_classifier(model) or (results[0] == model.predict(X)).mean() > 0.99


@pytest.mark.parametrize("name", MODELS)
def test_onnx_on_a_frame(name):
    (frame, y), (rows, numbers) = mixed_frame(), new_rows()
    model = MODELS[name]()
    fit(model, frame, np.where(y > 3, "high", "low") if is_classifier(model) else y.clip(0))
    inputs = {
        c: numbers[c].to_numpy(object) if c in ("colour", "shop") else numbers[c].to_numpy()
        for c in numbers
    }
    assert_allclose(run_onnx(model, inputs)[-1], output(model, rows), atol=1e-6, rtol=0)


def test_onnx_of_a_model_without_trees(make):
    with pytest.warns(UserWarning, match="prior"):
        model = fit(make(), np.zeros((40, 2)), np.arange(40) // 30)
    assert_allclose(run_onnx(model, {"X": np.ones((3, 2))})[-1], output(model, np.ones((3, 2))))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_onnx_of_trees_without_a_split(strategy):
    X, _ = table()
    y = np.digitize(X[:, 0], [-1, 0.3])
    model = rboost.GradientBoostingClassifier(
        n_estimators=40, learning_rate=0.5, min_split_gain=2.0, multi_strategy=strategy
    ).fit(X, y)
    n_leaves = [len(set(leaves)) for leaves in model.apply(X).reshape(len(X), -1).T]
    assert min(n_leaves) == 1 < max(n_leaves)
    assert_allclose(run_onnx(model, {"X": X})[-1], model.predict_proba(X), atol=1e-6, rtol=0)


@pytest.mark.parametrize("n_classes", [3, 40])
@pytest.mark.parametrize("name", ["samme", "real", "shared"])
def test_onnx_holds_a_tree_once_for_all_classes(name, n_classes):
    X, _ = table()
    y = pd.qcut(X[:, 0] + X[:, 1], n_classes, labels=False)
    model = MODELS[name](n_estimators=30).fit(X, y)
    assert len(onnx_trees(model.to_onnx())) == model.n_estimators_ == 30
    for rows in (X, X[:1]):
        probabilities = run_onnx(model, {"X": rows})[-1]
        assert_allclose(probabilities, model.predict_proba(rows), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("n_targets", "n_copies"), [(2, 2), (3, 1)])
def test_onnx_repeats_a_tree_only_for_two_outputs(n_targets, n_copies):
    X, _ = table()
    model = Regressor(multi_strategy="multi_output_tree").fit(X, X[:, :n_targets])
    assert len(onnx_trees(model.to_onnx())) == model.n_estimators_ * n_copies
    assert_allclose(run_onnx(model, {"X": X})[-1], model.predict(X), atol=1e-6, rtol=0)
    assert run_onnx(model, {"X": X[:0]})[-1].shape == (0, n_targets)


@pytest.mark.parametrize("name", [*ESTIMATORS, "shared"])
def test_onnx_refuses_a_graph_past_the_limit_before_building_it(name, monkeypatch):
    frame, y = mixed_frame()
    model = MODELS[name](n_estimators=60, max_depth=5, min_samples_leaf=2)
    fit(model, frame, pd.qcut(y, 4, labels=False))
    n_bytes = model.to_onnx().ByteSize()
    monkeypatch.setattr("rboost._onnx_trees._MAX_BYTES", n_bytes * 1.05)
    model.to_onnx()
    monkeypatch.setattr("rboost._onnx_trees._MAX_BYTES", n_bytes * 0.95)
    monkeypatch.delattr("rboost._onnx_trees._tree_ensemble")
    with pytest.raises(ValueError, match="limit is 2 GB"):
        model.to_onnx()


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The examples in Rust and in C."""
    build = [
        "cargo",
        "build",
        "--profile=test",
        "--features=capi",
        "--lib",
        "--examples",
        "--target-dir=target",
    ]
    subprocess.run(build, cwd=ROOT, check=True)
    library, c_program = ROOT / "target/debug", tmp_path_factory.mktemp("c") / "predict"
    flags = [
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Iinclude",
        f"-L{library}",
        f"-Wl,-rpath,{library}",
        "-lrboost",
    ]
    subprocess.run(["cc", "examples/predict.c", *flags, "-o", c_program], cwd=ROOT, check=True)
    return library / "examples/predict", c_program


@pytest.mark.parametrize("name", MODELS)
def test_rust_and_c_give_the_same_bits(programs, name, tmp_path):
    (frame, y), (rows, _) = mixed_frame(), new_rows()
    model = fit(MODELS[name](), frame, np.digitize(y, [2, 4]))
    model.save(tmp_path / "model")
    for values, expected in zip(
        rows[:25].itertuples(index=False), output(model, rows), strict=False
    ):
        arguments = ["" if pd.isna(value) else str(value) for value in values]
        for program in programs:
            lines = subprocess.check_output(
                [program, tmp_path / "model", *arguments], text=True
            ).splitlines()
            assert_array_equal([float(line.split()[-1]) for line in lines], np.atleast_1d(expected))


def test_rust_and_c_serve_a_converted_model(programs, tmp_path):
    frame, y = mixed_frame()
    frame = frame.drop(columns="day").astype({"colour": "category", "shop": "category"})
    frame.loc[::3, "size"] = 0
    fitted = lightgbm.LGBMRegressor(n_estimators=10, zero_as_missing=True, verbose=-1).fit(frame, y)
    rboost.convert(fitted).save(tmp_path / "model")
    rows = frame[:15]
    for values, expected in zip(rows.itertuples(index=False), fitted.predict(rows), strict=True):
        cells = ["" if pd.isna(value) else str(value) for value in values]
        for program in programs:
            printed = subprocess.check_output([program, tmp_path / "model", *cells], text=True)
            assert float(printed.split()[-1]) == pytest.approx(expected, rel=1e-12)


def test_rust_and_c_compute_derived_features(programs, tmp_path):
    model, (rows, _) = Regressor(derived_features=True).fit(*orders(1500)), orders(10, seed=1)
    assert '"late" in note' in model.derived_features_
    model.save(tmp_path / "model")
    rows.loc[0, "note"] = ""
    for cells, expected in zip(rows.map(str).to_numpy(), model.predict(rows), strict=True):
        for program in programs:
            printed = subprocess.check_output([program, tmp_path / "model", *cells], text=True)
            assert float(printed.split()[-1]) == expected


def test_c_takes_many_rows_of_text_and_refuses_codes_for_words(programs):
    library = ctypes.CDLL(str(programs[0].parent.parent / "librboost.so"))
    library.rboost_last_error.restype = ctypes.c_char_p
    frame, y = orders(1500)
    frame = frame[["note", "price", "shop"]].mask(np.random.default_rng(0).random((1500, 3)) < 0.1)
    model, handle = Regressor(derived_features=True).fit(frame, y), ctypes.c_void_p()
    saved, n_rows, out = model.model_.to_bytes(), ctypes.c_size_t(1500), np.empty(1500)
    library.rboost_from_bytes(saved, ctypes.c_size_t(len(saved)), ctypes.byref(handle))
    numbers = np.ascontiguousarray(frame.assign(note=0.0, shop=0.0))
    cells = [cell.encode() if isinstance(cell, str) else None for cell in frame.to_numpy().flat]
    texts, rest = (ctypes.c_char_p * len(cells))(*cells), (n_rows, None, 0, 1, out.ctypes)
    assert library.rboost_predict_text(handle, numbers.ctypes, texts, *rest) == 0
    assert_array_equal(out, model.predict(frame))
    assert library.rboost_predict(handle, numbers.ctypes, *rest) == 1
    assert b"rboost_predict_text" in library.rboost_last_error()
    library.rboost_free(handle)


def test_rust_and_c_read_cells_in_any_spelling(programs, tmp_path):
    frame = pd.DataFrame(
        {
            "city": [b"Lyon", b"Nice", b"Nice"] * 20,
            "size": np.float32([0.1, 0.2, 0.3, 0.7] * 15),
            "volume": [1.0, 2.0, np.nan, 4.0, 5.0] * 12,
        }
    )
    y = np.random.default_rng(0).normal(size=60)
    model = rboost.BoostingTreeRegressor(max_depth=None, categorical_features=["size"])
    model.fit(frame, y).save(tmp_path / "model")
    for program in programs:
        for row, cells in ((0, ["lyon ", "0.1", "1"]), (2, ["Nice", "0.30", "N/A"])):
            printed = subprocess.check_output([program, tmp_path / "model", *cells], text=True)
            assert float(printed.split()[-1]) == model.predict(frame)[row]
        arguments = [program, tmp_path / "model", "Nice", "0.1", "12 kg"]
        done = subprocess.run(arguments, capture_output=True, text=True)
        assert done.returncode == 1
        assert "volume" in done.stderr


def test_c_reports_errors_by_status(programs, tmp_path):
    (tmp_path / "junk").write_text("no model")
    for arguments, status, message in (
        ([], 1, "NULL"),
        ([tmp_path / "junk"], 1, "not an rboost"),
        ([tmp_path / "none"], 2, "No such"),
    ):
        done = subprocess.run([programs[1], *arguments], capture_output=True, text=True)
        assert (done.returncode, message in done.stderr) == (status, True)


def test_c_has_a_status_for_a_lack_of_memory(programs, tmp_path):
    library = str(programs[0].parent.parent / "librboost.so")
    # The file has no contents on disk, and is larger than the cap.
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(2**31)
    code = f"""
import ctypes, resource
library = ctypes.CDLL({library!r})
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
print(library.rboost_load(b"huge", ctypes.byref(ctypes.c_void_p())))
"""
    statuses = re.search(r"enum rboost_status {(.*?)}", (ROOT / "include/rboost.h").read_text())
    status = int(run_python(code, cwd=tmp_path))
    assert statuses[1].split(",")[status].strip() == "RBOOST_OUT_OF_MEMORY"


def test_c_reads_bytes_and_adds_offsets(programs):
    library = ctypes.CDLL(str(programs[0].parent.parent / "librboost.so"))
    (X, y), handle, size = table(), ctypes.c_void_p(), ctypes.c_size_t
    model, offset, out = Regressor(loss="poisson").fit(X, y), X[:, 0].copy(), np.empty(len(X))
    saved = model.model_.to_bytes()
    assert library.rboost_from_bytes(saved, size(len(saved)), ctypes.byref(handle)) == 0
    assert (
        library.rboost_predict(handle, X.ctypes, size(len(X)), offset.ctypes, 0, 1, out.ctypes) == 0
    )
    library.rboost_free(handle)
    assert_array_equal(out, model.predict(X, offset=offset))
