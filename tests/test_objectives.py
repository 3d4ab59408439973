"""Several labels, shares as targets, the least hessian of a leaf, and quantile bands."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import table
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import accuracy_score, log_loss, mean_pinball_loss
from sklearn.multioutput import MultiOutputClassifier

Classifier, Regressor = rboost.GradientBoostingClassifier, rboost.GradientBoostingRegressor
X, Y = table(600)
LABELS = np.c_[Y, X[:, 1] > 0.5, X[:, 1] * X[:, 2] > 0].astype(int)


def test_each_label_is_learned_as_a_classifier_of_its_own_would_learn_it():
    model = Classifier(n_estimators=10).fit(X, LABELS)
    apart = MultiOutputClassifier(Classifier(n_estimators=10)).fit(X, LABELS)
    expected = np.column_stack([proba[:, 1] for proba in apart.predict_proba(X)])
    assert_allclose(model.predict_proba(X), expected, atol=1e-6)
    assert_array_equal(model.predict(X), apart.predict(X))
    assert_array_equal(list(model.staged_predict(X))[-1], model.predict(X))
    assert model.score(X, LABELS) == accuracy_score(LABELS, model.predict(X))
    sums = model.shap_values(X).sum(axis=1) + model.expected_value_
    assert_allclose(sums, model.decision_function(X), atol=1e-9)
    assert model.explain(X[:5]).shape == (5, 4, 3)


def test_labels_keep_their_type_through_a_file(tmp_path):
    Classifier(n_estimators=3).fit(X, pd.DataFrame(LABELS == 1)).save(tmp_path / "model")
    predicted = rboost.Model.load(tmp_path / "model").predict(X)
    assert (predicted.dtype, predicted.shape) == (bool, LABELS.shape)


def test_rare_and_absent_labels_do_not_keep_the_default_from_tuning():
    labels = np.c_[LABELS[:, :2], np.eye(600, 12), np.zeros(600)]
    model = Classifier(derived_features=False).fit(X, labels)
    X_test, y_test = table(2000, seed=1)
    probabilities = model.predict_proba(X_test)
    assert len(model.recipes_) == 3
    assert log_loss(y_test, probabilities[:, 0]) < 0.35
    assert probabilities[:, 2:].mean() < 0.005


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({}, LABELS * 2, "0 or 1"),
        ({"class_weight": "balanced"}, LABELS, "one column"),
        ({"loss": "exponential"}, LABELS, "several labels"),
    ],
)
def test_what_several_labels_cannot_have_is_refused(params, y, message):
    with pytest.raises(ValueError, match=message):
        Classifier(n_estimators=2, **params).fit(X, y)


def lightgbm_on_whole_numbers(objective, y, **params):
    """LightGBM's predictions and ours, on columns that both bin exactly."""
    whole = X.round()
    shared = {"n_estimators": 10, "max_depth": 3, **params}
    theirs = {"min_child_samples": 0, "min_data_in_bin": 1, "verbose": -1}
    peer = lightgbm.LGBMRegressor(objective=objective, **shared, **theirs).fit(whole, y)
    ours = Regressor(loss="log_loss", min_samples_leaf=1, l2_regularization=0, **shared).fit(
        whole, y
    )
    return ours.predict(whole), peer.predict(whole)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("min_child_weight", [0.001, 4.0, 20.0])
def test_shares_and_min_child_weight_give_lightgbms_model(min_child_weight):
    shares = expit(X[:, 0] * X[:, 1] + X[:, 2]).round(1)
    ours, theirs = lightgbm_on_whole_numbers("xentropy", shares, min_child_weight=min_child_weight)
    assert_allclose(ours, theirs, atol=1e-5)


def test_a_share_outside_its_range_is_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        Regressor(loss="log_loss").fit(X, X[:, 0])


@pytest.mark.parametrize(
    "params",
    [{}, {"grow_policy": "symmetric"}, {"max_bins": None}, {"splitter": "random"}],
    ids=str,
)
def test_no_leaf_is_lighter_than_min_child_weight(params):
    weights = np.random.default_rng(0).uniform(0.2, 4, 600)
    frame = pd.DataFrame(X).assign(shop=(np.arange(600) % 40).astype(str)).rename(columns=str)
    model = Regressor(n_estimators=5, min_child_weight=50, min_samples_leaf=1, **params)
    nodes = pd.DataFrame(model.fit(frame, X[:, 0] ** 3, weights).tree_table())
    assert 49.99 < nodes["weight"].min() < 60


def noisy(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(size=n_rows) * expit(X[:, 3])


@pytest.mark.parametrize("holdout", ["folds", "X_val", "one recipe"])
def test_the_defaults_band_covers_what_it_says(holdout):
    X_val, y_val = noisy(1000, 2)
    arguments = {"X_val": X_val, "y_val": y_val} if holdout != "folds" else {}
    model = Regressor(loss="quantile", quantile=[0.05, 0.95], derived_features=False)
    if holdout == "one recipe":
        model.set_params(max_depth=4, max_features=1.0, subsample=1.0, splitter="best")
        model.set_params(min_samples_leaf=5, l2_regularization=1.0)
    model.fit(*noisy(1500, 0), **arguments)
    X_test, y_test = noisy(10_000, 1)
    band = model.predict(X_test)
    assert_allclose((y_test[:, None] < band).mean(axis=0), [0.05, 0.95], atol=0.02)

    # Before its shift, each output started from that quantile of the targets.
    unshifted = band - model.base_score_ + np.quantile(noisy(1500, 0)[1], [0.05, 0.95])
    shifted_loss, unshifted_loss = (
        mean_pinball_loss(y_test, low, alpha=0.05) + mean_pinball_loss(y_test, high, alpha=0.95)
        for low, high in (band.T, unshifted.T)
    )
    assert shifted_loss < unshifted_loss
