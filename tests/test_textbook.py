"""Results in Li Hang's Statistical Learning Methods and The Elements of Statistical Learning."""

import numpy as np
import pytest
from helpers import table
from numpy.testing import assert_allclose, assert_array_equal
from rboost import AdaBoostClassifier, BoostingTreeRegressor
from sklearn.datasets import make_classification, make_hastie_10_2


@pytest.mark.parametrize("max_bins", [255, None])
def test_li_hang_8_1(max_bins):
    X, y = np.arange(10)[:, None], np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
    model = AdaBoostClassifier(n_estimators=3, criterion="error", max_bins=max_bins).fit(X, y)
    assert_allclose(model.history_["error"], [0.3, 0.214286, 0.181818], atol=1e-5)
    assert_allclose(model.history_["alpha"], [0.423649, 0.649641, 0.752039], atol=1e-5)
    assert [(stage != y).sum() for stage in model.staged_predict(X)] == [3, 3, 0]
    expected = [0.125] * 3 + [0.102] * 3 + [0.065] * 3 + [0.125]
    assert_allclose(model.sample_weights(X, y), expected, atol=5e-4)
    around_cuts = np.array([2.5, 2.501, 8.5, 8.501, 5.5, 5.501])[:, None]
    assert_array_equal(model.apply(around_cuts)[range(6), [0, 0, 1, 1, 2, 2]], [0, 1] * 3)


@pytest.mark.parametrize("max_bins", [255, None])
def test_li_hang_8_2(max_bins):
    X, y = np.arange(1, 11)[:, None], [5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05]
    model = BoostingTreeRegressor(n_estimators=6, max_bins=max_bins).fit(X, y)
    trees = [
        (6.5, 6.236667, 8.912500),
        (3.5, -0.513333, 0.220000),
        (6.5, 0.146667, -0.220000),
        (4.5, -0.160833, 0.107222),
        (6.5, 0.071481, -0.107222),
        (2.5, -0.150648, 0.037662),
    ]
    steps = np.diff(list(model.staged_predict(X)), axis=0, prepend=0)
    assert_allclose(steps, [np.where(X[:, 0] < cut, a, b) for cut, a, b in trees], atol=1e-5)
    errors = [1.930008, 0.800675, 0.478008, 0.305559, 0.228915, 0.172178]
    assert_allclose(10 * model.history_["train_loss"], errors, atol=1e-5)


@pytest.mark.parametrize(("algorithm", "n_classes"), [("SAMME", 2), ("SAMME.R", 2), ("SAMME", 4)])
def test_training_error_is_within_the_product_of_normalizers(algorithm, n_classes):
    X, y = make_classification(500, n_informative=6, n_classes=n_classes, random_state=0)
    model = AdaBoostClassifier(n_estimators=60, max_depth=3, algorithm=algorithm).fit(X, y)
    errors = [np.mean(stage != y) for stage in model.staged_predict(X)]
    assert_allclose(model.history_["train_loss"], errors, atol=1e-12)
    assert (errors <= np.cumprod(model.history_["normalizer"])).all()


@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
def test_normalizers_multiply_to_the_exponential_loss(algorithm):
    X, y = table()
    model = AdaBoostClassifier(algorithm=algorithm).fit(X, y)
    losses = np.exp(-(2 * y - 1) * model.predict_raw(X) / 2)
    assert_allclose(np.prod(model.history_["normalizer"]), losses.mean(), rtol=1e-9)
    assert_allclose(model.sample_weights(X, y), losses / losses.sum(), rtol=1e-6)


def test_esl_figure_10_2():
    def mean_errors(algorithm):
        errors = []
        for seed in range(3):
            X, y = make_hastie_10_2(12_000, random_state=seed)
            model = AdaBoostClassifier(n_estimators=400, algorithm=algorithm, calibrate=False)
            scores = list(model.fit(X[:2000], y[:2000]).staged_score(X[2000:], y[2000:]))
            errors.append([1 - scores[0], 1 - scores[-1]])
        return np.mean(errors, axis=0)

    assert_allclose(mean_errors("SAMME.R"), [0.458, 0.058], atol=0.006)
    # Discrete AdaBoost does not reach the figure's error. This is what scikit-learn's measures.
    assert_allclose(mean_errors("SAMME"), [0.458, 0.116], atol=0.008)
