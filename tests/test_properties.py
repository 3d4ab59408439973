"""Seeded random fits: no panic, only finite values, and one model however it is computed."""

import hashlib
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import fit, output, run_python
from numpy.testing import assert_array_equal
from rboost import _core
from scipy import sparse


def random_case(seed, n_rows=None):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n_rows = n_rows or pick(1, 2, 7, 60, 300, 2500)
    columns = [
        lambda: rng.normal(size=n_rows) * pick(1, 1e-40, 1e30),
        lambda: rng.integers(0, pick(2, 5, 400), n_rows),
        lambda: rng.lognormal(0, 4, n_rows) * (rng.random(n_rows) < pick(0.03, 0.5)),
        lambda: np.where(rng.random(n_rows) < 0.3, pick(np.nan, np.inf), rng.random(n_rows)),
        lambda: np.full(n_rows, pick(0, 3, np.nan)),
    ]
    X = np.column_stack([pick(*columns)() for _ in range(pick(1, 3, 9, 19, 40))]).astype(float)
    signal = np.argsort(np.argsort(np.nan_to_num(X[:, 0]))) / n_rows + rng.random(n_rows)
    weights = pick(None, None, rng.integers(0, 4, n_rows), rng.lognormal(0, pick(1, 6), n_rows))
    if weights is not None:
        weights[0] = 1
    params = {
        "n_estimators": pick(1, 6),
        "max_depth": pick(1, 3, 9),
        "max_leaf_nodes": pick(None, None, 5),
        "min_samples_leaf": pick(1, 1, 4),
        "max_bins": pick(255, 255, 7, None),
        "categorical_features": pick(None, [0]),
        "random_state": seed,
    }
    gradient = {
        "grow_policy": pick("depthwise", "leafwise", "symmetric" if params["max_bins"] else "auto"),
        "subsample": pick(1.0, 0.6),
        "max_features": pick(1.0, 0.5),
        "l2_regularization": pick(0.0, 1.0),
        "l1_regularization": pick(0.0, 0.3),
        "monotonic_cst": None if params["categorical_features"] else pick(None, {0: 1}),
    }
    classes, numbers = (signal * pick(1, 1, 3)).astype(int), signal * pick(1, 1e-8, 1e8) + 1e-12
    model, y = pick(
        (
            rboost.AdaBoostClassifier(
                algorithm=pick("SAMME", "SAMME.R"),
                criterion=pick("gini", "entropy", "error"),
                on_chance=pick("stop", "restart"),
            ),
            classes,
        ),
        (rboost.AdaBoostRegressor(loss=pick("linear", "square", "exponential")), numbers),
        (rboost.BoostingTreeRegressor(), numbers),
        (rboost.GradientBoostingClassifier(**gradient | {"monotonic_cst": None}), classes),
        (
            rboost.GradientBoostingRegressor(
                loss=pick("squared_error", "huber", "quantile", "poisson", "gamma", "tweedie"),
                **gradient,
            ),
            numbers,
        ),
        (rboost.GradientBoostingRanker(**gradient), classes),
    )
    return model.set_params(**params), X, y, weights


def quiet_fit(model, X, y, weights):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no tree does better")
        return fit(model, X, y, weights)


@pytest.mark.parametrize("seed", range(400))
def test_two_forms_of_the_same_data_give_one_finite_model(seed):
    model, X, y, weights = random_case(seed)
    expected = output(quiet_fit(model.set_params(n_jobs=1), X, y, weights), X)
    assert all(
        np.isfinite(values).all()
        for values in (expected, model.feature_importances_, *model.history_.values())
    )
    assert_array_equal(
        np.concatenate([output(model, X[row : row + 1]) for row in range(min(len(X), 25))]),
        expected[:25],
    )
    other = [np.asfortranarray, sparse.csr_array, pd.DataFrame][seed % 3](X)
    assert_array_equal(
        output(quiet_fit(model.set_params(n_jobs=3), other, y, weights), other), expected
    )


def digest(n_jobs):
    """Of many models and their predictions. The last have rows enough to be summed in runs."""
    total = hashlib.sha256()
    for seed, n_rows in [
        *((seed, 3000) for seed in range(40)),
        *((seed, 140_000) for seed in (100, 101, 102)),
    ]:
        model, X, y, weights = random_case(seed, n_rows)
        if n_rows > 3000:
            model, y, weights = (
                rboost.GradientBoostingClassifier(n_estimators=3, min_samples_leaf=5),
                y > np.median(y),
                None,
            )
        quiet_fit(model.set_params(n_jobs=n_jobs), X, y, weights)
        total.update(model.model_.to_bytes() + output(model, X).tobytes())
    return total.hexdigest()


@pytest.mark.parametrize("seed", range(8))
def test_a_fit_that_is_divided_for_many_cores_gives_the_same_model(seed):
    """Under the recorder, work is divided for `n_jobs` threads however few cores there are."""
    model, X, y, weights = random_case(seed, 20_000)
    expected = quiet_fit(model.set_params(n_jobs=1), X, y, weights).model_.to_bytes()
    events = _core.record_sections(lambda: quiet_fit(model.set_params(n_jobs=64), X, y, weights))
    assert max(n_threads for *_, n_threads in events) > 8
    assert model.model_.to_bytes() == expected


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
def test_adaboost_finds_the_exact_splits_in_bundled_columns(algorithm, min_samples_leaf, n_classes):
    """Columns of few values share a byte, and the root's histogram lasts from round to round."""
    rng = np.random.default_rng(0)
    X = rng.integers(3, size=(20_000, 12))
    y = (X[:, :6] @ rng.random(6) + rng.normal(size=len(X))).astype(int) % n_classes
    params = {"algorithm": algorithm, "min_samples_leaf": min_samples_leaf, "max_depth": 3}
    binned, exact = (
        rboost.AdaBoostClassifier(n_estimators=8, max_bins=max_bins, **params).fit(X, y)
        for max_bins in (255, None)
    )
    assert (binned.apply(X) == exact.apply(X)).all()


def test_one_seed_gives_one_model_at_every_cpu_level_and_thread_count():
    expected = digest(1)
    for level, n_jobs in zip(_core.simd_levels(), (2, 3, 7, 4), strict=False):
        code = f"import test_properties; print(test_properties.digest({n_jobs}))"
        assert (
            run_python(
                code, cwd=Path(__file__).parent, env=os.environ | {"RBOOST_SIMD": level}
            ).strip()
            == expected
        )
