"""The stagewise loop, in every estimator: stages, stopping, callbacks and warm starts."""

import pickle
import time

import numpy as np
import pytest
import rboost
from helpers import ESTIMATORS, fit, mixed_frame, output, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.metrics import get_scorer


def stages(model, X):
    return list(model.staged_predict_proba(X) if is_classifier(model) else model.staged_predict(X))


@pytest.mark.parametrize("depth", [1, 3])
def test_stages_are_the_shorter_fits_and_end_at_the_prediction(make, depth):
    X, y = table()
    model = fit(make(max_depth=depth), X, y)
    assert len(stages(model, X)) == model.n_estimators_ == len(model.history_["train_loss"])
    assert_array_equal(stages(model, X)[-1], output(model, X))
    assert_allclose(
        list(model.staged_predict(X))[2],
        fit(make(n_estimators=3, max_depth=depth), X, y).predict(X),
    )
    assert_allclose(model.feature_importances_.sum(), 1)


def test_early_stopping_keeps_the_best_round(make):
    X, y = table(500)
    held = {"X_val": X[200:], "y_val": y[200:]}
    watched = fit(make(n_estimators=150, early_stopping=False), X[:200], y[:200], **held)
    model = fit(make(n_estimators=10**12, n_iter_no_change=8), X[:200], y[:200], **held)
    losses, best = watched.history_["validation_loss"], model.n_estimators_
    assert model.stop_reason_ in ("early_stopping", watched.stop_reason_)
    assert losses[: best + 8].argmin() == best - 1
    assert {len(values) for values in model.history_.values()} == {best}
    assert_array_equal(
        model.predict_raw(X), fit(make(n_estimators=best), X[:200], y[:200]).predict_raw(X)
    )


def test_automatic_validation_is_not_harmed_by_sorted_rows(make):
    X, y = table(3000)
    order = np.lexsort((X[:2000, 0], y[:2000]))
    model = fit(make(n_estimators=200, early_stopping=True), X[order], y[order])
    assert "validation_loss" in model.history_
    assert np.corrcoef(model.predict_raw(X[2000:]), y[2000:])[0, 1] > 0.6


def test_validation_fraction_sets_the_rows_held_out():
    seen = []

    def squared(y, raw):
        seen.append(len(y))
        return raw - y, 1.0

    rboost.GradientBoostingRegressor(
        loss=squared, n_estimators=2, early_stopping=True, validation_fraction=0.3
    ).fit(*table(1000))
    assert set(seen) == {700, 300}


@pytest.mark.parametrize(
    "scoring",
    [
        "accuracy",
        "balanced_accuracy",
        "roc_auc",
        "average_precision",
        "neg_log_loss",
        "r2",
        "neg_mean_squared_error",
        "neg_root_mean_squared_error",
        "neg_mean_absolute_error",
    ],
)
def test_named_scores_equal_sklearns(scoring):
    X, y = table(600)
    weights = np.random.default_rng(0).uniform(0.1, 2, 300)
    kind = (
        rboost.GradientBoostingRegressor
        if "error" in scoring or scoring == "r2"
        else rboost.GradientBoostingClassifier
    )
    model = kind(n_estimators=50, max_depth=2, scoring=scoring).fit(
        X[:300], y[:300], X_val=X[300:], y_val=y[300:], sample_weight_val=weights
    )
    scores = model.history_["validation_score"]
    assert (
        scores[-1]
        == scores.max()
        == pytest.approx(get_scorer(scoring)(model, X[300:], y[300:], sample_weight=weights))
    )


def test_the_ranker_stops_on_ndcg():
    X, y = table(600)
    model = fit(
        rboost.GradientBoostingRanker(scoring="ndcg"),
        X[:300],
        y[:300],
        X_val=X[300:],
        y_val=y[300:],
    )
    assert model.history_["validation_score"][-1] == model.score(
        X[300:], y[300:], qid=np.arange(300) % 10
    )


def test_callbacks_see_each_round_and_can_stop(make):
    seen = []
    model = fit(make(), *table(), callbacks=[seen.append, lambda progress: progress.round == 3])
    assert (model.stop_reason_, model.n_estimators_) == ("callback", 3)
    assert seen == [
        (i + 1, 20, loss, None, {}) for i, loss in enumerate(model.history_["train_loss"])
    ]


def test_max_time_ends_the_fit(make):
    model = fit(make(max_time=0.05), *table(), callbacks=[lambda _: time.sleep(0.06)])
    assert (model.stop_reason_, model.n_estimators_) == ("max_time", 1)


def test_verbose_shows_the_round_and_the_loss(make, capsys):
    model = fit(make(verbose=1, n_estimators=3), *table())
    assert "3/3" in (shown := capsys.readouterr().err)
    assert f"train_loss={model.history_['train_loss'][-1]:.5g}" in shown


@pytest.mark.parametrize(
    "params", [{}, {"max_bins": None}, {"early_stopping": True, "n_iter_no_change": 200}], ids=str
)
def test_warm_start_equals_one_long_run(make, params):
    X, y = mixed_frame()
    y = (y > 3).astype(int)
    model = fit(make(n_estimators=50, warm_start=True, **params), X, y)
    model = fit(pickle.loads(pickle.dumps(model)).set_params(n_estimators=100), X, y)
    assert model.model_.to_bytes() == fit(make(n_estimators=100, **params), X, y).model_.to_bytes()


def test_warm_start_on_other_rows_keeps_the_earlier_trees(make):
    (X, y), (other_X, other_y) = mixed_frame(), mixed_frame(seed=1)
    model = fit(make(n_estimators=3, warm_start=True), X, (y > 3) * 1)
    before = model.predict(X)
    fit(model.set_params(n_estimators=6), other_X, (other_y > 3) * 1)
    assert_allclose(list(model.staged_predict(X))[2], before)
    misleading = {"X_val": X, "y_val": (y <= 3) * 1}
    assert fit(model.set_params(n_estimators=9), X, (y > 3) * 1, **misleading).n_estimators_ >= 6
    with pytest.raises(ValueError, match="warm_start"):
        fit(model.set_params(n_estimators=2), X, (y > 3) * 1)


@pytest.mark.parametrize("present", [["b", "c"], ["a", "c"], ["b"]], ids="".join)
@pytest.mark.parametrize(
    "params", [{}, {"class_weight": "balanced"}, {"early_stopping": True}], ids=str
)
def test_a_warm_start_keeps_the_classes_that_its_rows_lack(make_classifier, present, params):
    X, _ = table(900)
    y = np.array(["a", "b", "c"])[np.digitize(X[:, 0] + X[:, 1] / 2, [-0.5, 0.5])]
    model = make_classifier(warm_start=True, **params).fit(X, y)
    n_rounds = model.n_estimators_
    before = model.decision_function(X)
    batch = np.isin(y, present)
    model.set_params(n_estimators=n_rounds + 2).fit(X[batch], y[batch])
    assert list(model.classes_) == ["a", "b", "c"]
    assert_allclose(list(model.staged_decision_function(X))[n_rounds - 1], before)
    assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.score(X[batch], y[batch]) > 0.85
    # Validation rows may hold the class that the batch lacks.
    model.set_params(n_estimators=n_rounds + 3).fit(X[batch], y[batch], X_val=X, y_val=y)
    assert np.isfinite(model.history_["validation_loss"]).all()


def test_a_warm_start_cannot_add_a_class(make_classifier):
    X, y = table()
    model = make_classifier(warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match=r"label 2.*warm_start cannot add a class"):
        model.set_params(n_estimators=21).fit(X, y + 1)
    assert list(model.fit(X, y + 1, y == 0).classes_) == [0, 1]


@pytest.mark.parametrize("name", ["boosting-tree", "gradient-classifier", "ranker"])
def test_the_last_staged_score_with_an_offset_is_the_score(name):
    X, y = table()
    arguments = {"offset": -2 * X[:, 0]} | (
        {"qid": np.arange(300) % 10} if name == "ranker" else {}
    )
    model = fit(ESTIMATORS[name](), X, y)
    *_, last = model.staged_score(X, y, **arguments)
    assert last == model.score(X, y, **arguments)
    assert last < model.score(X, y, **arguments | {"offset": None})
