import pytest
from helpers import CLASSIFIERS, ESTIMATORS, REGRESSORS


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
