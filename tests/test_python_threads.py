"""Many Python threads at once. `make test-manylinux` also runs these without the GIL."""

import pickle
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import rboost
from helpers import fit, mixed_frame, output, run_python
from numpy.testing import assert_equal

N_THREADS = 16


def all_at_once(work):
    """What `work` returns for each thread's number, when all of the threads start it together."""
    barrier = threading.Barrier(N_THREADS)

    def start(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(N_THREADS) as pool:
        return list(pool.map(start, range(N_THREADS)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="Python has a GIL")
def test_rboost_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


def test_fits_side_by_side_give_the_models_of_fits_in_turn(make):
    frame, y = mixed_frame(3000)

    def fitted_bytes(seed):
        return fit(make(random_state=seed % 4), frame, (y > 3) * 1).model_.to_bytes()

    assert all_at_once(fitted_bytes) == [fitted_bytes(seed) for seed in range(4)] * 4


def test_threads_share_an_estimator_from_its_first_use(make):
    frame, y = mixed_frame(5000)
    fitted = fit(make(), frame, (y > 3) * 1)
    rows = frame[:20].to_dict("records")
    uses = [
        lambda model: output(model, frame),
        lambda model: model.model_.predict(rows[0]),
        lambda model: model.model_.predict(rows),
        lambda model: list(model.staged_predict(frame[:50])),
        lambda model: model.apply(frame[:500]),
        lambda model: model.model_.to_bytes(),
    ]
    if hasattr(fitted, "expected_value_"):
        uses.append(lambda model: model.shap_values(frame[:300]))
    expected = [use(fitted) for use in uses]

    # A copy has yet to prepare for each use, and each thread starts with another one.
    shared = pickle.loads(pickle.dumps(fitted))

    def use_in_every_way(first):
        for step in range(3 * len(uses)):
            at = (first + step) % len(uses)
            assert_equal(uses[at](shared), expected[at])

    all_at_once(use_in_every_way)


def test_threads_predict_while_another_refits():
    frame, y = mixed_frame()
    estimator = rboost.GradientBoostingRegressor(n_estimators=5)
    either = {estimator.fit(frame, target).predict(frame).tobytes() for target in (y, -y)}

    def refit_or_predict(number):
        for turn in range(20):
            if number == 0:
                estimator.fit(frame, y if turn % 2 else -y)
            assert estimator.predict(frame).tobytes() in either

    all_at_once(refit_or_predict)


def test_threads_may_be_the_first_to_use_an_estimator_class():
    code = """
from concurrent.futures import ThreadPoolExecutor
import rboost
names = ["AdaBoostRegressor", "BoostingTreeRegressor", "GradientBoostingRegressor"] * 4
def fitted(name):
    return getattr(rboost, name)(n_estimators=2).fit([[0], [1]], [0, 1]).n_features_in_
print(sum(ThreadPoolExecutor(len(names)).map(fitted, names)))
"""
    assert run_python(code) == "12\n"
