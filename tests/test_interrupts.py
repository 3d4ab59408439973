"""Ctrl-C in each kind of long call. Delays are in CPU time, which other load does not stretch."""

import signal
import time
from functools import partial

import numpy as np
import pytest
import rboost
from helpers import table
from numpy.testing import assert_array_equal
from rboost import AdaBoostClassifier, GradientBoostingClassifier, GradientBoostingRegressor

pytestmark = pytest.mark.skipif(not hasattr(signal, "SIGPROF"), reason="needs a CPU timer")

#: In CPU seconds for each thread.
MAX_DELAY = 1.0


@pytest.fixture
def after_cpu_time():
    """Has a function run as a signal's handler, once the process has used so many CPU seconds."""
    before = signal.getsignal(signal.SIGPROF)

    def schedule(seconds, handler):
        signal.signal(signal.SIGPROF, handler)
        signal.setitimer(signal.ITIMER_PROF, seconds)

    yield schedule
    signal.setitimer(signal.ITIMER_PROF, 0)
    signal.signal(signal.SIGPROF, before)


def target_encoding(n_jobs):
    X = np.random.default_rng(0).integers(500, size=(150_000, 24))
    model = GradientBoostingClassifier(
        n_estimators=1, categorical_features=range(24), n_jobs=n_jobs
    )
    return partial(model.fit, X, np.arange(len(X)) % 10)


def baseline_under_an_offset(n_jobs):
    X, _ = table(50_000, 1)
    model = GradientBoostingClassifier(n_estimators=1, n_jobs=n_jobs)
    return partial(model.fit, X, np.arange(len(X)) % 200, offset=X[:, 0])


def one_huge_tree(n_jobs):
    X, _ = table(300_000, 6)
    model = GradientBoostingRegressor(
        n_estimators=1, max_depth=None, max_leaf_nodes=None, min_samples_leaf=1, n_jobs=n_jobs
    )
    return partial(model.set_params(l2_regularization=0).fit, X[:, 1:], X[:, 0])


def many_rounds(n_jobs):
    model = AdaBoostClassifier(n_estimators=2000, max_depth=3, learning_rate=0.1, n_jobs=n_jobs)
    return model.fit(*table())


def sample_weights(n_jobs):
    return partial(many_rounds(n_jobs).sample_weights, *table(200_000))


def margins(n_jobs):
    return partial(many_rounds(n_jobs).margins, *table(3_000_000, 4))


def staged_predictions(n_jobs):
    stages = many_rounds(n_jobs).staged_predict_proba(table(200_000)[0])
    return lambda: sum(map(len, stages))


def shap_values(n_jobs):
    return partial(many_rounds(n_jobs).shap_values, table(200_000)[0])


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize(
    "prepare",
    [
        target_encoding,
        baseline_under_an_offset,
        one_huge_tree,
        sample_weights,
        margins,
        staged_predictions,
        shap_values,
    ],
)
def test_ctrl_c_ends_a_long_call_within_a_second(prepare, n_jobs, after_cpu_time):
    call = prepare(n_jobs)
    due = time.process_time() + 0.25
    after_cpu_time(0.25, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        call()
    assert time.process_time() - due < MAX_DELAY * n_jobs


@pytest.mark.parametrize("method", ["predict", "shap_values"])
def test_a_model_works_after_ctrl_c_in_its_first_use(method, large_model, after_cpu_time):
    X, _ = table(5000)
    fresh = rboost.Model.from_bytes(large_model.to_bytes())
    after_cpu_time(0.02, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        getattr(fresh, method)(np.tile(X, (100, 1)))
    assert_array_equal(getattr(fresh, method)(X[:20]), getattr(large_model, method)(X[:20]))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_a_signal_handler_may_predict_and_let_the_fit_go_on(n_jobs, after_cpu_time):
    X, y = table(5000)
    other = AdaBoostClassifier().fit(X, y)
    seen = []
    after_cpu_time(0.05, lambda *_: seen.append(other.predict(X)))
    model = GradientBoostingClassifier(n_estimators=10**9, learning_rate=0.001, n_jobs=n_jobs)
    model.fit(X, y, callbacks=lambda _: bool(seen))
    assert_array_equal(seen, [other.predict(X)])
