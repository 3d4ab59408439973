"""Weights, targets and outputs of any size give sound models."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rboost import (
    AdaBoostClassifier,
    AdaBoostRegressor,
    BoostingTreeRegressor,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
)
from sklearn.metrics import mean_squared_error, r2_score

N_ROWS = 1200
WEIGHTS = {
    "decay": 0.95 ** np.arange(N_ROWS)[::-1],
    "all magnitudes": np.geomspace(1e-300, 1, N_ROWS),
    "two levels": np.where(np.arange(N_ROWS) < N_ROWS / 2, 1e-18, 1),
}
unpenalized = partial(GradientBoostingRegressor, n_estimators=150, max_depth=6, l2_regularization=0)
WEIGHTED_REGRESSORS = {
    "boosting tree": BoostingTreeRegressor(max_depth=7),
    "exact splits": BoostingTreeRegressor(max_depth=7, max_bins=None),
    "r2": AdaBoostRegressor(max_depth=6),
    "l1": unpenalized(l1_regularization=1e-30, subsample=0.7),
    "own loss": unpenalized(loss=lambda y, raw: (raw - y, 1.0)),
} | {name: unpenalized(loss=name) for name in ("squared_error", "huber", "poisson", "gamma")}


def rows_in_time():
    rng = np.random.default_rng(3)
    X = np.column_stack([np.arange(N_ROWS), rng.random((N_ROWS, 3))])
    return X, 2 + 6 * X[:, 1] + 3 * X[:, 2] + rng.random(N_ROWS)


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("model", WEIGHTED_REGRESSORS.values(), ids=WEIGHTED_REGRESSORS)
def test_rows_of_negligible_weight_get_sane_predictions(model, weights):
    X, y = rows_in_time()
    predicted = model.fit(X, y, weights).predict(X)
    assert np.abs(predicted).max() < 2 * y.max()
    assert r2_score(y, predicted, sample_weight=weights) > 0.9


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_classifiers_take_negligible_weights(weights, n_classes):
    X, y = rows_in_time()
    y = np.digitize(y, [6, 8][: n_classes - 1])
    for model in (
        GradientBoostingClassifier(n_estimators=50, l2_regularization=0),
        AdaBoostClassifier(max_depth=4),
        AdaBoostClassifier(max_depth=4, algorithm="SAMME.R"),
    ):
        assert model.fit(X, y, weights).score(X, y, weights) > 0.9
        assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def start_of(loss, y, **arguments):
    """The constant that a fit starts from, which is all it learns from a constant feature."""
    X = np.zeros((len(y), 1))
    with pytest.warns(UserWarning, match="prior"):
        model = GradientBoostingRegressor(loss=loss, n_estimators=1).fit(X, y, **arguments)
    return model.predict(X[:1])[0]


@pytest.mark.parametrize("scale", [1e-60, 1e-4, 1, 3e4, 1e60])
@pytest.mark.parametrize("hessian", [0.0, 1.0])
def test_own_loss_starts_from_its_best_constant(scale, hessian):
    rng = np.random.default_rng(0)
    y = scale * rng.lognormal(size=101)
    weights = rng.integers(1, 4, size=101)
    offset = scale * rng.normal(size=101)

    def absolute(y, raw):
        return np.sign(raw - y), hessian

    def poisson(y, raw):
        return np.exp(raw) - y, hessian

    assert_allclose(start_of(absolute, -y), -np.median(y))
    assert_allclose(start_of(absolute, y, offset=offset), np.median(y - offset))
    assert_allclose(
        start_of(absolute, np.column_stack([y, y / scale])), np.median(y) / np.array([1, scale])
    )
    assert_allclose(
        start_of(lambda y, raw: (raw - y, hessian), y, sample_weight=weights),
        np.average(y, weights=weights),
    )
    assert_allclose(start_of(poisson, y), np.log(y.mean()))


def test_own_loss_that_is_flat_at_zero_or_has_no_minimum():
    y = 900 + np.linspace(-1, 1, 41) ** 2

    def biweight(y, raw):
        return (raw - y) * np.clip(1 - ((raw - y) / 5) ** 2, 0, None) ** 2, 1.0

    assert abs(start_of(biweight, y) - y.mean()) < 0.01
    assert start_of(lambda y, raw: (np.ones_like(y), 1.0), y) == 0


def test_own_loss_whose_outputs_depend_on_each_other():
    y = np.random.default_rng(0).normal(7000, 30, size=200)

    def mean_and_log_variance(y, raw):
        error = raw[:, 0] - y[:, 0]
        return np.column_stack([error, 1 - error**2 * np.exp(-raw[:, 1])]), 1.0

    assert_allclose(
        start_of(mean_and_log_variance, np.column_stack([y, y])), [y.mean(), np.log(y.var())]
    )


def noise_and_signal():
    """Two positive outputs: the first is noise, and the second takes many rounds to learn."""
    rng = np.random.default_rng(5)
    X = rng.random((1600, 4))
    signal = 3 + np.sin(7 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + rng.normal(size=1600) / 10
    return X, np.column_stack([rng.uniform(2, 4, size=1600), signal])


STOPS = {"n_estimators": 300, "early_stopping": True}
SHARED = {"n_estimators": 60, "multi_strategy": "multi_output_tree"}
MANY_OUTPUTS = {
    "the default": {},
    "squared error": STOPS,
    "r2": STOPS | {"scoring": "r2"},
    "absolute error": STOPS | {"loss": "absolute_error"},
    "huber": STOPS | {"loss": "huber"},
    "poisson": STOPS | {"loss": "poisson", "l2_regularization": 0},
    "own loss": STOPS | {"loss": lambda y, raw: (raw - y, 1.0)},
    "shared trees": SHARED,
    "shared poisson trees": SHARED | {"loss": "poisson", "l2_regularization": 0},
}


@pytest.mark.parametrize("params", MANY_OUTPUTS.values(), ids=MANY_OUTPUTS)
def test_the_units_of_one_output_leave_the_others_alone(params):
    X, Y = noise_and_signal()
    predictions = []
    for factor in (2.0**-20, 2.0**20):
        model = GradientBoostingRegressor(**params).fit(X[:800], Y[:800] * [factor, 1])
        predictions.append(model.predict(X[800:])[:, 1])
    assert r2_score(Y[800:, 1], predictions[1]) > 0.85
    assert r2_score(*predictions) > 0.995


@pytest.mark.parametrize("params", [STOPS, STOPS | {"scoring": "r2"}, STOPS | SHARED])
@pytest.mark.parametrize("varies_in_training", [False, True])
def test_a_constant_output_decides_nothing(params, varies_in_training):
    X, Y = noise_and_signal()
    Y[:, 0] = 1e9 / 7
    Y[:800:100, 0] += 1e6 * varies_in_training
    model = GradientBoostingRegressor(**params).fit(X[:800], Y[:800], X_val=X[800:], y_val=Y[800:])
    predicted = model.predict(X[800:])
    assert r2_score(Y[800:, 1], predicted[:, 1]) > 0.8
    assert_allclose(model.history_["validation_loss"][-1], mean_squared_error(Y[800:], predicted))
