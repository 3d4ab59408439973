"""No cost grows with the square of a size.

Each job is timed in CPU seconds at two sizes. Linear cost takes 16 times as long at the larger, and
quadratic cost 256 times. The limit lies far from both.
"""

import time
from functools import partial

import numpy as np
import pytest
import rboost
from helpers import table
from scipy import sparse

GROWTH = 16
MAX_TIME_RATIO = 64

one_tree = partial(rboost.GradientBoostingRegressor, n_estimators=1, n_jobs=1, random_state=0)


def cpu_time(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def leaves(size):
    X, _ = table(size, 2)
    model = one_tree(max_leaf_nodes=10**9, min_samples_leaf=1, l2_regularization=0, max_bins=None)
    return partial(model.fit, X[:, :1], X[:, 1])


def wide_fit(size, **params):
    X = sparse.csc_array(np.random.default_rng(0).random((200, size), np.float32) < 0.03)
    return partial(one_tree(**params).fit, X, np.arange(200))


def interaction_sets(size):
    return wide_fit(size, interaction_cst="no_interactions")


def monotone_columns(size):
    return wide_fit(size, monotonic_cst=[1] * size)


def classes(size):
    model = rboost.GradientBoostingClassifier(n_estimators=1, max_depth=2, n_jobs=1)
    return partial(model.fit, table(1000)[0], np.arange(1000) % size)


def stages(size):
    X, y = table(30)
    model = rboost.GradientBoostingClassifier(n_estimators=size, learning_rate=1e-4, max_depth=1)
    model.fit(X, y)
    return lambda: sum(map(len, model.staged_decision_function(X[:1])))


def warm_start(size):
    X, y = table(30)
    model = rboost.AdaBoostClassifier(n_estimators=size, learning_rate=1e-3, warm_start=True)
    return partial(model.fit(X, y).set_params(n_estimators=size + 1).fit, X, y)


@pytest.mark.parametrize(
    ("prepare", "size"),
    [
        (leaves, 5000),
        (interaction_sets, 4000),
        (monotone_columns, 2000),
        (classes, 25),
        (stages, 3000),
        (warm_start, 1000),
    ],
)
def test_cost_is_about_linear(prepare, size):
    small = cpu_time(prepare(size))
    large = cpu_time(prepare(GROWTH * size))
    assert large < MAX_TIME_RATIO * small


def test_printing_a_split_costs_the_same_for_any_number_of_categories():
    def printing_time(n_categories):
        rng = np.random.default_rng(0)
        codes = rng.integers(n_categories, size=3 * n_categories)
        model = one_tree(n_estimators=20, categorical_features=[0])
        return cpu_time(model.fit(codes[:, None], rng.random(n_categories)[codes]).tree_text)

    assert printing_time(64_000) < 12 * printing_time(1000)
