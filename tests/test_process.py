"""Forks, threads, interrupts, bad parameters and absurd sizes."""

import multiprocessing
import os
import signal
import threading
import time

import numpy as np
import pytest
import rboost
from helpers import fit, fitted_output, output, run_python, table
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.model_selection import GridSearchCV


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_fits_and_predicts_with_threads(make):
    X, y = table(20_000)
    expected = fitted_output(make, X, y, n_jobs=2)

    def in_child():
        counts = []
        model = fit(
            make(n_jobs=2),
            X,
            y,
            callbacks=[lambda _: counts.append(len(os.listdir("/proc/self/task")))],
        )
        assert_array_equal(output(model, X), expected)
        assert min(counts) >= 3

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("method", "n_rows"), [("predict", 999), ("shap_values", 2)])
def test_a_child_that_is_forked_during_a_first_use_can_use_the_model(large_model, method, n_rows):
    X, _ = table(n_rows)
    expected = getattr(large_model, method)(X)
    use = getattr(rboost.Model.from_bytes(large_model.to_bytes()), method)
    thread = threading.Thread(target=use, args=(X,))
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(use(X), expected), daemon=True
    )
    thread.start()
    time.sleep(0.005)
    child.start()
    thread.join()
    child.join(30)
    assert child.exitcode == 0


def test_joblib_workers_give_the_serial_answers():
    X, y = table(3000)
    searches = (
        GridSearchCV(rboost.AdaBoostClassifier(), {"max_depth": [1, 2]}, n_jobs=n).fit(X, y)
        for n in (1, 2)
    )
    assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_the_thread_limit_of_joblib_workers_is_respected():
    code = """
import os, numpy, rboost
model, X = rboost.BoostingTreeRegressor(n_estimators=1), numpy.random.rand(50_000, 9)
before = len(os.listdir("/proc/self/task"))
model.fit(X, X[:, 0], callbacks=[lambda _: print(len(os.listdir("/proc/self/task")) - before)])
"""
    assert run_python(code, env=os.environ | {"OMP_NUM_THREADS": "1"}) == "0\n"


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads through /proc")
def test_a_thread_limit_that_is_set_after_the_import_is_left_to_child_processes():
    """Dask sets this variable when it starts a local cluster, and never sets it back."""
    code = """
import os, numpy, rboost
if os.environ["SET_LATER"]:
    os.environ["OMP_NUM_THREADS"] = "1"
model, X = rboost.BoostingTreeRegressor(n_estimators=1), numpy.random.rand(50_000, 9)
before = len(os.listdir("/proc/self/task"))
model.fit(X, X[:, 0], callbacks=[lambda _: print(len(os.listdir("/proc/self/task")) - before)])
"""
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    with_limit = run_python(code, env=env | {"SET_LATER": "yes"})
    assert with_limit == run_python(code, env=env | {"SET_LATER": ""})


@pytest.mark.parametrize("waits_for", ["callback", "loss"])
def test_threads_sleep_while_a_fit_waits(waits_for):
    used = []

    def wait(*_):
        if not used:
            start = time.process_time()
            time.sleep(0.5)
            used.append(time.process_time() - start)

    def loss(y, raw):
        wait()
        return raw - y, 1.0

    model = rboost.GradientBoostingRegressor(n_estimators=2, n_jobs=3)
    if waits_for == "loss":
        model.set_params(loss=loss)
    model.fit(*table(5000), callbacks=[wait])
    assert used[0] < 0.08


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("stage", ["binning", "fitting", "predicting"])
def test_ctrl_c_interrupts_and_leaves_the_fit_usable(stage, n_jobs):
    X, y = table(2000, 100)
    model = rboost.GradientBoostingClassifier(n_estimators=200, n_jobs=n_jobs).fit(X, y)
    before = model.predict_proba(X)
    # A window that slides over one buffer is a vast matrix in little memory.
    vast = np.lib.stride_tricks.sliding_window_view(
        np.random.default_rng(0).random(20_000_099, "f4"), 100
    )
    labels = np.arange(len(vast), dtype="i1") % 2
    work = {
        "binning": lambda: model.fit(vast[:5_000_000], labels[:5_000_000]),
        "fitting": lambda: model.set_params(n_estimators=10**9).fit(X, y),
        "predicting": lambda: model.predict_raw(vast),
    }[stage]
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    with pytest.raises(KeyboardInterrupt):
        work()
    assert time.perf_counter() - start < 2.5
    assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("n_rows", [100, 20_000])
def test_exceptions_from_user_code_reach_the_caller(make, n_rows):
    def fail(*_):
        raise LookupError("mine")

    with pytest.raises(LookupError, match="mine"):
        fit(make(), *table(n_rows), callbacks=[fail])
    with pytest.raises(LookupError, match="mine"):
        rboost.GradientBoostingRegressor(loss=fail).fit(*table(n_rows))


BAD_VALUES = {
    "multi_strategy": ["both"],
    "min_child_weight": [-1],
    "n_estimators": [0, -1, 2.5, "many", None],
    "learning_rate": [0, -0.1, np.nan, np.inf, "fast"],
    "max_depth": [0, 1.5],
    "max_leaf_nodes": [1],
    "min_samples_leaf": [0, 1.5, -2],
    "max_bins": [1, 256],
    "categorical_features": [[9], ["nowhere"], 3, [True]],
    "early_stopping": ["yes"],
    "scoring": ["best"],
    "cv": [1, 101, "five"],
    "validation_fraction": [0, 1],
    "n_iter_no_change": [0],
    "max_time": [0],
    "warm_start": ["no"],
    "random_state": [-1, "seed"],
    "n_jobs": [0, 1.5],
    "verbose": [-1],
    "algorithm": ["SAMME.X"],
    "criterion": ["squared_error"],
    "calibrate": ["yes"],
    "on_chance": ["retry"],
    "class_weight": ["even", {0: -1}],
    "loss": ["hinge", "linear_"],
    "grow_policy": ["lossguide"],
    "l2_regularization": [-1],
    "l1_regularization": [-1],
    "min_split_gain": [-1],
    "subsample": [0, 1.1, "even", None],
    "max_features": [0, 1.1, "half"],
    "max_features_per_tree": [0, 1.1, "auto", None],
    "splitter": ["worst"],
    "derived_features": ["yes", None],
    "monotonic_cst": [[1], [2, 0, 0, 0], {"nowhere": 1}],
    "interaction_cst": [[[9]], [0, 1], "all"],
    "quantile": [0, [0.9, 0.1], []],
    "huber_quantile": [1],
    "power": [1, 2],
}


def test_every_parameter_refuses_bad_values_by_name(make):
    for name in make().get_params().keys() - {"estimator"}:
        for value in BAD_VALUES[name]:
            with pytest.raises((TypeError, ValueError), match=name):
                fit(make(**{name: value}), *table(50))
    with pytest.raises(TypeError, match="max_dept"):
        make(max_dept=3)


def test_numpy_scalars_and_unused_settings_are_fine():
    params = {
        "n_estimators": np.int32(3),
        "learning_rate": np.float32(0.5),
        "early_stopping": np.False_,
        "n_jobs": np.int64(1),
        "quantile": 0.9,
    }
    assert rboost.GradientBoostingRegressor(**params).fit(*table()).predict(table()[0]).shape == (
        300,
    )


def test_absurd_sizes_work_or_are_refused_at_once(make):
    X, y = table()
    assert (
        fit(
            make(max_depth=10**6, max_leaf_nodes=10**15, n_jobs=10**6, n_estimators=2), X, y
        ).n_estimators_
        > 0
    )
    if make.func.__name__.endswith("Classifier"):
        with pytest.raises(ValueError, match="limit is 4096"):
            make().fit(np.zeros((1_000_000, 1)), np.arange(1_000_000))


def test_input_past_the_limits_is_refused():
    with pytest.raises(ValueError, match="features; the limit"):
        rboost.BoostingTreeRegressor().fit(np.broadcast_to(0.0, (2, 2**24 + 1)), [0, 1])
    with pytest.raises(ValueError, match="rows; the limit"):
        rboost.BoostingTreeRegressor().fit(
            np.broadcast_to(0.0, (2**31, 1)), np.broadcast_to(0.0, 2**31)
        )
    with pytest.raises(ValueError, match="max_depth of at most 16"):
        rboost.GradientBoostingRegressor(grow_policy="symmetric", max_depth=17).fit(*table())


def test_a_very_deep_tree_grows_predicts_and_loads():
    X, y = np.arange(3000.0)[:, None], np.arange(3000) % 2
    model = rboost.AdaBoostClassifier(max_depth=None, max_bins=None, calibrate=False).fit(X, y)
    assert_array_equal(rboost.Model.from_bytes(model.model_.to_bytes()).predict(X), y)


def test_a_default_fit_prints_and_writes_nothing(make, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit(make.func(), *table())
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_user_code_runs_on_the_calling_thread():
    seen = set()

    def loss(y, raw):
        seen.add(threading.get_ident())
        return raw - y, 1.0

    model = rboost.GradientBoostingRegressor(loss=loss, n_estimators=3, n_jobs=2)
    model.fit(*table(20_000), callbacks=[lambda _: seen.add(threading.get_ident())])
    assert seen == {threading.get_ident()}


def test_sparse_input_too_large_for_symmetric_trees_is_refused():
    X = sparse.eye_array(100_000, format="csc")
    with pytest.raises(ValueError, match="symmetric"):
        rboost.GradientBoostingRegressor(grow_policy="symmetric").fit(X, np.arange(100_000))


def test_inputs_without_a_copy_by_column_give_the_same_trees():
    """Past 2^27 bins, some splits read their bins from the rows that histograms use."""
    few = np.random.default_rng(0).integers(4, size=(4096, 128), dtype=np.uint8)
    y, repeats = few @ np.linspace(1, 2, 128), 257
    model = rboost.BoostingTreeRegressor(n_estimators=7, max_depth=5)
    expected = model.fit(few, y).predict(few)
    assert sum(map(bool, model.importances("splits").values())) > 64
    np.testing.assert_allclose(
        model.fit(np.tile(few, (repeats, 1)), np.tile(y, repeats)).predict(few), expected
    )
