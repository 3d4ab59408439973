"""Survival against scikit-survival, and against the distribution that the rows come from."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import rboost
from numpy.testing import assert_allclose, assert_array_equal
from rboost import GradientBoostingSurvival
from scipy.special import expit
from sklearn.model_selection import cross_val_score
from sksurv.ensemble import GradientBoostingSurvivalAnalysis
from sksurv.ensemble.survival_loss import CoxPH
from sksurv.linear_model.coxph import BreslowEstimator
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

losses = pytest.mark.parametrize("loss", ["cox", "aft"])


def patients(n_rows, seed=0):
    """Features, outcomes in whole days with many ties, and the true logarithm of the median."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    log_median = 4 + X[:, 0] / 2 - (X[:, 1] > 0) * X[:, 2]
    time = np.ceil(np.exp(log_median + rng.logistic(size=n_rows) / 2))
    follow_up = rng.integers(1, 300, n_rows)
    return X, Surv.from_arrays(time <= follow_up, np.minimum(time, follow_up)), log_median


X, Y, _ = patients(600)
TIMES = [1, 20, 60.5, 150]


def test_the_cox_loss_and_curves_are_breslows():
    model = GradientBoostingSurvival(n_estimators=20).fit(X, Y)
    risks = model.predict(X)
    reference = CoxPH()(Y, risks) / Y["event"].sum()
    assert model.history_["train_loss"][-1] == pytest.approx(reference)
    curves = BreslowEstimator().fit(risks, Y["event"], Y["time"]).get_survival_function(risks)
    assert_allclose(model.predict_survival(X, TIMES), [curve(TIMES) for curve in curves])


@losses
def test_the_score_is_harrells_concordance(loss):
    X_val, y_val, _ = patients(300, 1)
    model = GradientBoostingSurvival(n_estimators=5, max_depth=2, loss=loss, scoring="concordance")
    model.fit(X, Y, X_val=X_val, y_val=y_val)
    expected, *_ = concordance_index_censored(y_val["event"], y_val["time"], model.predict(X_val))
    assert model.score(X_val, y_val) == pytest.approx(expected)
    assert model.best_score_ == list(model.staged_score(X_val, y_val))[-1]


def test_a_scorer_gets_records_of_event_and_time():
    def harrell(estimator, rows, y):
        return concordance_index_censored(y["event"], y["time"], estimator.predict(rows))[0]

    model = GradientBoostingSurvival(n_estimators=4, early_stopping=True)
    history = model.set_params(scoring=[harrell, "concordance"]).fit(X, Y).history_
    assert_allclose(history["validation_harrell"], history["validation_concordance"])


@losses
def test_weights_are_repeats(loss):
    weights = np.random.default_rng(0).integers(4, size=len(X))
    rows = np.arange(len(X)).repeat(weights)
    params = {"n_estimators": 10, "loss": loss, "min_samples_leaf": 1, "max_depth": 2}
    weighted = GradientBoostingSurvival(**params).fit(X, Y, weights)
    repeated = GradientBoostingSurvival(**params).fit(X[rows], Y[rows])
    assert_allclose(weighted.predict(X), repeated.predict(X), atol=1e-8)
    curves = weighted.predict_survival(X, TIMES)
    assert_allclose(curves, repeated.predict_survival(X, TIMES), atol=1e-8)
    assert weighted.score(X, Y, weights) == pytest.approx(weighted.score(X[rows], Y[rows]))


@losses
def test_the_default_ranks_as_well_as_scikit_survival_and_finds_the_true_curves(loss):
    X_test, y_test, log_median = patients(2000, 1)
    model = GradientBoostingSurvival(loss=loss).fit(X, Y)
    peer = GradientBoostingSurvivalAnalysis(n_estimators=50, random_state=0).fit(X, Y)
    assert model.score(X_test, y_test) > peer.score(X_test, y_test) - 0.005
    truth = expit(2 * (log_median[:, None] - np.log(TIMES)))
    errors = model.predict_survival(X_test, TIMES) - truth
    assert np.abs(errors).mean() < 0.07
    assert np.abs(errors.mean(axis=0)).max() < 0.04


@losses
def test_rows_sorted_by_time_and_rare_events_still_learn(loss):
    X, y, _ = patients(3000)
    X_test, y_test, _ = patients(2000, 1)
    y["event"] &= np.arange(3000) % 8 == 0
    order = y["time"].argsort()
    model = GradientBoostingSurvival(loss=loss, derived_features=False).fit(X[order], y[order])
    assert model.score(X_test, y_test) > 0.65


def test_the_aft_risk_is_minus_the_log_of_the_median_in_any_unit_of_time():
    X, y, log_median = patients(4000)
    model = GradientBoostingSurvival(loss="aft", n_estimators=60, max_depth=3)
    risks = model.fit(X, y).predict(X)
    assert np.abs(risks + log_median).mean() < 0.2
    in_seconds = Surv.from_arrays(y["event"], y["time"] * 86400)
    assert_allclose(model.fit(X, in_seconds).predict(X), risks - np.log(86400), atol=1e-6)


@losses
def test_one_model_from_any_form_of_y_thread_count_file_or_warm_start(loss, tmp_path):
    X, y, _ = patients(9000)
    model = GradientBoostingSurvival(n_estimators=6, loss=loss, n_jobs=1).fit(X, y)
    columns = {"dead": y["event"].astype(int), "days": y["time"]}
    for form in (pd.DataFrame(y), pl.DataFrame(columns), np.c_[y["event"], y["time"]], y.tolist()):
        other = GradientBoostingSurvival(n_estimators=6, loss=loss, n_jobs=2).fit(X, form)
        assert other.model_.to_bytes() == model.model_.to_bytes()
    warm = GradientBoostingSurvival(n_estimators=2, loss=loss, warm_start=True).fit(X, y)
    warm.set_params(n_estimators=6).fit(X, y)
    model.save(tmp_path / "model")
    loaded = [rboost.load(tmp_path / "model"), rboost.Model.load(tmp_path / "model")]
    for other in (warm, pickle.loads(pickle.dumps(model)), *loaded):
        assert_array_equal(other.predict_survival(X, TIMES), model.predict_survival(X, TIMES))


@losses
def test_a_constant_offset_changes_no_curve(loss):
    plain = GradientBoostingSurvival(n_estimators=5, loss=loss).fit(X, Y)
    shifted = GradientBoostingSurvival(n_estimators=5, loss=loss).fit(X, Y, offset=3.0)
    curves = shifted.predict_survival(X, TIMES, offset=3.0)
    assert_allclose(curves, plain.predict_survival(X, TIMES), atol=0.01)


def test_scikit_learn_cross_validates_it():
    assert cross_val_score(GradientBoostingSurvival(n_estimators=20), X, Y, cv=2).min() > 0.6


@pytest.mark.parametrize(
    ("params", "y", "message"),
    [
        ({}, Y["time"], "of .event, time"),
        ({}, np.c_[Y["time"], Y["event"]], "in that order"),
        ({}, np.c_[np.zeros(600), Y["time"]], "no event"),
        ({}, np.c_[Y["event"], -Y["time"]], "times >= 0"),
        ({"loss": "aft"}, np.c_[Y["event"], Y["time"] - 1], "times > 0"),
        ({"loss": lambda y, raw: (raw - y, 1)}, Y, "no loss function"),
    ],
)
def test_bad_outcomes_are_refused(params, y, message):
    with pytest.raises(ValueError, match=message):
        GradientBoostingSurvival(n_estimators=2, **params).fit(X, y)


def test_curves_that_would_be_wrong_are_refused():
    model = GradientBoostingSurvival(n_estimators=3, warm_start=True).fit(X, Y)
    with pytest.raises(ValueError, match="cut short"):
        model.truncated(2).predict_survival(X, TIMES)
    with pytest.raises(ValueError, match="negative time"):
        model.predict_survival(X, [-1])
    with pytest.raises(ValueError, match="same loss"):
        model.set_params(loss="aft").fit(X, Y)
