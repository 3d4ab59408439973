"""Samples of rows by gradient, and of columns for each tree."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import output, table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import log_loss, mean_squared_error

TALL = 500_000
Classifier = partial(rboost.GradientBoostingClassifier, n_estimators=6, max_depth=3)
Regressor = partial(rboost.GradientBoostingRegressor, n_estimators=6, max_depth=3)


@pytest.fixture(scope="module")
def tall():
    """Rows with gaps, and a number that they decide.

    Every column that matters has an effect of its own. When trees find a pure interaction is a
    matter of luck, even on all rows, and that would hide what a sample costs.
    """
    X, _ = table(TALL + 50_000, 12)
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * (X[:, 0] > 0) + np.abs(X[:, 3])
    y = signal + np.random.default_rng(1).normal(size=len(X))
    X[::11, 0] = np.nan
    return X, y


def is_sampled(make, X, y, **arguments):
    models = (make(subsample=share).fit(X, y, **arguments) for share in ("auto", 1.0))
    return not np.array_equal(*(output(model, X[:1000]) for model in models))


def test_only_tall_data_of_enough_columns_is_sampled(tall):
    X, y = tall
    make = partial(Regressor, n_estimators=2)
    assert is_sampled(make, X[:TALL], y[:TALL])
    assert not is_sampled(make, X[: TALL - 1], y[: TALL - 1])
    assert is_sampled(make, X[:TALL, :11], y[:TALL])
    assert not is_sampled(make, X[:TALL, :10], y[:TALL])


def test_all_rows_are_used_where_a_sample_could_harm(tall):
    X, y = tall
    make = partial(Regressor, n_estimators=2)
    assert not is_sampled(make, X, np.random.default_rng(2).normal(size=len(y)))
    assert not is_sampled(make, pd.DataFrame(X).assign(shop=pd.Categorical(y // 1)), y)
    for params in (
        {"min_split_gain": 1.0},
        {"min_samples_leaf": 5000},
        {"loss": lambda y, raw: (raw - y, np.ones_like(y))},
    ):
        assert not is_sampled(partial(make, **params), X, y)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("policy", ["depthwise", "symmetric"])
def test_a_sample_learns_as_well_as_all_rows(tall, n_classes, policy):
    X, y = tall
    weights = np.exp(X[:, 1])
    if n_classes:
        y = np.digitize(y, [3.5, 4.5][: n_classes - 1])
    make, loss = (Classifier, log_loss) if n_classes else (Regressor, mean_squared_error)
    losses = []
    for share in ("auto", 1.0):
        model = make(subsample=share, grow_policy=policy, learning_rate=0.3, n_estimators=10)
        model.fit(X[:TALL], y[:TALL], weights[:TALL])
        losses.append(loss(y[TALL:], output(model, X[TALL:]), sample_weight=weights[TALL:]))
    assert losses[0] != losses[1]
    assert losses[0] < 1.02 * losses[1]


def test_leaf_values_and_covers_come_from_all_rows(tall):
    X, y = tall
    model = Regressor(n_estimators=2, l2_regularization=0.0).fit(X, y)
    first, second = model.staged_predict(X)
    leaves = model.apply(X)[:, 1]
    means = np.bincount(leaves, y - first) / np.bincount(leaves)
    assert_allclose(second - first, 0.1 * means[leaves], atol=1e-9)
    assert_allclose(model.expected_value_, second.mean())


def test_a_sample_is_the_same_on_any_threads_when_sparse_and_after_a_warm_start(tall):
    X, y = tall
    X = np.where(np.abs(X) > [0, 0, 2.2, 2.2] * 3, X, 0)
    expected = Regressor(n_jobs=1).fit(X, y).predict(X[:1000])
    warm = Regressor(n_estimators=3, warm_start=True).fit(X, y).set_params(n_estimators=6)
    for model, form in ((Regressor(n_jobs=3), X), (Regressor(), sparse.csc_array(X)), (warm, X)):
        assert_array_equal(model.fit(form, y).predict(X[:1000]), expected)


def columns_by_tree(model):
    splits = pd.DataFrame(model.tree_table()).dropna(subset="feature")
    return splits.groupby("tree")["feature"].agg(frozenset)


@pytest.mark.parametrize(
    "params", [{}, {"grow_policy": "symmetric"}, {"max_bins": None}, {"max_features": 0.5}], ids=str
)
@pytest.mark.parametrize(("amount", "count"), [(0.1, 4), (2, 2), ("log2", 5)])
def test_each_tree_keeps_to_its_own_columns(amount, count, params):
    X, _ = table(600, 40)
    model = Regressor(n_estimators=200, max_depth=5, max_features_per_tree=amount, **params)
    used = columns_by_tree(model.fit(X, X.sum(axis=1)))
    assert used.map(len).max() == count
    assert len(frozenset().union(*used)) == 40


def test_a_tree_on_drawn_columns_is_the_tree_of_those_columns_alone():
    X, _ = table(3000, 40)
    frame, y = pd.DataFrame(X).add_prefix("x"), np.sin(X).sum(axis=1)
    for seed in range(5):
        model = Regressor(n_estimators=1, max_depth=7, max_features_per_tree=6, random_state=seed)
        (used,) = columns_by_tree(model.fit(frame, y))
        columns = [name for name in frame if name in used]
        alone = Regressor(n_estimators=1, max_depth=7).fit(frame[columns], y)
        assert_array_equal(model.predict(frame), alone.predict(frame[columns]))
