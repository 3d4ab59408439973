import signal

import pytest
import rboost
from helpers import CLASSIFIERS, ESTIMATORS, REGRESSORS, table


@pytest.fixture(params=ESTIMATORS)
def make(request):
    """A maker of each kind of estimator."""
    return ESTIMATORS[request.param]


@pytest.fixture(params=CLASSIFIERS)
def make_classifier(request):
    return CLASSIFIERS[request.param]


@pytest.fixture(params=REGRESSORS)
def make_regressor(request):
    return REGRESSORS[request.param]


@pytest.fixture
def figures():
    """pyplot without a display, whose figures are closed afterwards."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    yield plt
    plt.close("all")


@pytest.fixture(scope="session")
def large_model():
    """A `Model` that takes a noticeable time to prepare for its first prediction."""
    X, _ = table(4000, 5)
    booster = rboost.GradientBoostingRegressor(
        n_estimators=80, learning_rate=0.01, max_depth=20, min_samples_leaf=1, max_bins=None
    )
    return booster.set_params(l2_regularization=0).fit(X[:, 1:], X[:, 0]).model_


def pytest_sessionstart():
    """A shell's background job ignores Ctrl-C, and the tests of interrupts would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
