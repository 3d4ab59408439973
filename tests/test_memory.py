"""A lack of memory is an exception, and fits keep to the formula in the docs."""

import ast
import multiprocessing
import pickle
import re
import resource
import sys
from pathlib import Path

import numpy as np
import pytest
import rboost
from helpers import run_python, table
from numpy.testing import assert_array_equal
from scipy import sparse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

MB = 10**6
#: The formula in the docs allows this much for what does not grow with the data.
ALLOWANCE = 50 * MB
Regressor = rboost.GradientBoostingRegressor
Classifier = rboost.GradientBoostingClassifier


def process_bytes(name):
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", status)[1])


def in_child(function, *arguments):
    """The function's result from a forked process, or `None` if that dies."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    child = context.Process(target=lambda: results.put(function(*arguments)))
    child.start()
    child.join()
    return None if results.empty() else results.get()


def for_each_name(function, names):
    """The results by name, from a new interpreter, where no earlier test has left freed memory."""
    call = f"t.in_child(t.{function.__name__}, name)"
    code = f"import test_memory as t; print({{name: {call} for name in {list(names)}}})"
    return ast.literal_eval(run_python(code, cwd=Path(__file__).parent))


def rows(n_rows, n_columns, n_classes=0, n_categories=0):
    """Columns that all say something about the target, so that categories get their encodings."""
    rng = np.random.default_rng(0)
    y = rng.random(n_rows)
    X = (y[:, None] + 0.3 * rng.random((n_rows, n_columns), dtype=np.float32)) / 1.3
    return (
        np.floor(X * n_categories) if n_categories else X,
        (y * n_classes).astype(int) if n_classes else y,
    )


def fit_job(estimator, X, y):
    return lambda: estimator.set_params(n_estimators=1).fit(X, y)


def method_job(method, n_rows):
    X, y = rows(500, 10, n_classes=50)
    model = Classifier(n_estimators=1, n_jobs=1).fit(X, y)
    many = np.resize(X, (n_rows, 10))
    return lambda: next(iter(getattr(model, method)(many)))


def pickle_job():
    X, y = rows(1000, 2, n_classes=1000)
    settings = {"multi_strategy": "multi_output_tree", "min_samples_leaf": 1, "n_jobs": 1}
    model = Classifier(n_estimators=10, max_leaf_nodes=250, l2_regularization=0, **settings)
    model.fit(X, y)
    return lambda: pickle.loads(pickle.dumps(model)).predict(X)


def squared_error(y, raw):
    return raw - y, np.ones_like(raw)


#: Each of these prepares a job that needs over 50 MB.
JOBS = {
    "classes on threads": lambda: fit_job(Classifier(n_jobs=2), *rows(50_000, 2, 150)),
    "early stopping": lambda: fit_job(
        Regressor(early_stopping=True, loss="huber", n_jobs=1), *rows(700_000, 1)
    ),
    "a Python loss": lambda: fit_job(Regressor(loss=squared_error, n_jobs=2), *rows(700_000, 1)),
    "exact splits": lambda: fit_job(Regressor(max_bins=None, n_jobs=1), *rows(100_000, 20)),
    "categories": lambda: fit_job(
        Classifier(categorical_features=[0], n_jobs=1), *rows(200_000, 1, 10, 100)
    ),
    "wide": lambda: fit_job(Regressor(max_depth=2, n_jobs=1), *rows(200, 12_000)),
    "AdaBoost": lambda: fit_job(rboost.AdaBoostClassifier(n_jobs=1), *rows(2000, 40, 200)),
    "probabilities": lambda: method_job("predict_proba", 200_000),
    "stages": lambda: method_job("staged_predict_proba", 60_000),
    "interactions": lambda: method_job("shap_interaction_values", 2000),
    "pickles": pickle_job,
}


def outcomes_under_rising_caps(name):
    """The outcome under each cap, up to the first that suffices."""
    job = JOBS[name]()

    def outcome(room):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (process_bytes("VmSize") + room,) * 2)
        try:
            job()
        except MemoryError:
            return "refused"
        return "finished"

    outcomes = []
    for room in np.geomspace(10 * MB, 1000 * MB, 12):
        outcomes.append(in_child(outcome, int(room)))
        if outcomes[-1] == "finished":
            break
    return outcomes


def test_under_any_cap_a_job_finishes_or_raises():
    for name, outcomes in for_each_name(outcomes_under_rising_caps, JOBS).items():
        assert outcomes == ["refused"] * max(3, len(outcomes) - 1) + ["finished"], name


def test_a_fit_too_large_for_any_machine_is_refused_and_the_earlier_fit_stays():
    X, y = table()
    model = Classifier(n_estimators=2).fit(X, y)
    before = model.predict_proba(X)
    # The bins would take 10 TB, although X itself takes no memory.
    n_rows = 10**7
    with pytest.raises(MemoryError, match="at least 10000000 MB"):
        model.fit(np.broadcast_to(1.0, (n_rows, 10**6)), np.resize(y, n_rows))
    assert_array_equal(model.predict_proba(X), before)


def test_interactions_too_large_for_any_machine_are_refused():
    X = sparse.eye(200, 100_000, format="csc")
    model = Regressor(n_estimators=1, min_samples_leaf=1).fit(X, np.arange(200.0))
    with pytest.raises(MemoryError, match="out of memory"):
        model.shap_interaction_values(X)


def formula(n_rows, outputs, inputs, per_input=3, per_row=100, histogram=6000, leaves=31):
    """The bytes that docs/data.md states."""
    row = per_row + 10 * outputs + per_input * inputs
    return n_rows * row + histogram * inputs * leaves + ALLOWANCE


#: An estimator, the arguments of `rows`, and the stated need.
PEAKS = {
    "numbers": (Regressor(), (1_000_000, 20), formula(1_000_000, 1, 20)),
    "classes": (Classifier(max_depth=2), (100_000, 4, 100), formula(100_000, 100, 4, leaves=4)),
    "categories": (
        Classifier(categorical_features=range(8), max_depth=1),
        (100_000, 8, 10, 100),
        formula(100_000, 10, 8 * 12, per_row=200, leaves=2),
    ),
    "exact": (Regressor(max_bins=None), (200_000, 20), formula(200_000, 1, 20, per_input=35)),
    "AdaBoost": (
        rboost.AdaBoostClassifier(max_depth=1),
        (50_000, 100, 100),
        formula(50_000, 100, 100, histogram=2000 * 100, leaves=2),
    ),
}


def peak_of_fit(name):
    estimator, shape, _ = PEAKS[name]
    job = fit_job(estimator.set_params(n_jobs=1), *rows(*shape))

    def peak():
        before = process_bytes("VmRSS")
        job()
        return process_bytes("VmHWM") - before

    # A child's peak starts afresh, without what making the rows took.
    return in_child(peak)


def test_the_formula_bounds_the_peak_and_is_near_it():
    for name, peak in for_each_name(peak_of_fit, PEAKS).items():
        stated = PEAKS[name][2]
        assert (stated - ALLOWANCE) / 3 < peak < stated, name
