"""Metrics, best scores, learning curves, truncation, and losses that know their rows."""

import lightgbm
import numpy as np
import optuna
import pandas as pd
import pytest
import rboost
from helpers import fit, mixed_frame, output, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, metrics
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB

X, Y = table(900)
TRAIN, VALID = slice(600), slice(600, None)
WEIGHTS = np.random.default_rng(0).uniform(0.5, 3, 900)
THREE = np.array(["a", "b", "c"])[Y + (X[:, 1] > 0.5)]
NUMBERS = np.exp(X[:, 0] / 2) + X[:, 1] ** 2
Classifier, Regressor = rboost.GradientBoostingClassifier, rboost.GradientBoostingRegressor


def validated(model, y, **arguments):
    return model.fit(X[TRAIN], y[TRAIN], X_val=X[VALID], y_val=y[VALID], **arguments)


@pytest.mark.parametrize("weights", [None, WEIGHTS[VALID]], ids=["equal", "weighted"])
@pytest.mark.parametrize(
    ("kind", "y", "names"),
    [
        (Classifier, Y, "f1 f1_macro roc_auc neg_brier_score precision matthews_corrcoef"),
        # Here scikit-learn's positive label is the first class.
        (Classifier, Y + 1, "f1 recall"),
        (Classifier, THREE, "roc_auc_ovr f1_macro f1_weighted top_k_accuracy neg_log_loss"),
        (Classifier, np.c_[Y, X[:, 1] > 0], "roc_auc accuracy f1_micro average_precision"),
        (Regressor, NUMBERS, "neg_mean_absolute_percentage_error r2 neg_median_absolute_error"),
        (Regressor, np.c_[NUMBERS, X[:, 2]], "explained_variance neg_mean_absolute_error"),
    ],
)
def test_each_rounds_metrics_are_scikit_learns(kind, y, names, weights):
    model = kind(n_estimators=6, learning_rate=0.5, scoring=names.split(), early_stopping=False)
    validated(model, y, sample_weight_val=weights)
    for name in names.split():
        for n_rounds in (2, 6):
            scorer = metrics.get_scorer(name)
            expected = scorer(model.truncated(n_rounds), X[VALID], y[VALID], sample_weight=weights)
            assert model.history_[f"validation_{name}"][n_rounds - 1] == pytest.approx(expected)


def test_the_first_metric_decides_and_callbacks_see_all(make_classifier):
    seen = []
    f2 = metrics.make_scorer(metrics.fbeta_score, beta=2)
    scoring = {"f2": f2, "auc": "roc_auc"}
    model = make_classifier(n_estimators=200, n_iter_no_change=5, scoring=scoring)
    validated(model, Y, callbacks=[seen.append])
    full = model.full_history_
    assert len(seen) == len(full["validation_f2"]) == model.n_estimators_ + 5
    assert model.best_score_ == full["validation_f2"].max() == model.history_["validation_f2"][-1]
    assert model.best_score_ == pytest.approx(f2(model, X[VALID], Y[VALID]))
    for name in ("f2", "auc", "loss"):
        assert [progress.scores[name] for progress in seen] == full[f"validation_{name}"].tolist()


@pytest.mark.parametrize("n_estimators", [15, "auto"])
def test_a_scorer_gets_the_held_out_rows_as_they_were_given(n_estimators):
    frame, y = mixed_frame(300)
    frame.index += 1000
    folds = set()

    def scorer(estimator, rows, targets):
        assert_array_equal(targets, y[rows.index - 1000])
        folds.add(tuple(rows.index))
        return -np.abs(estimator.predict(rows) - targets).mean()

    params = {"n_estimators": n_estimators, "cv": 2, "derived_features": False}
    if n_estimators != "auto":
        params["early_stopping"] = True
    own = Regressor(scoring=scorer, **params).fit(frame, y)
    named = Regressor(scoring="neg_mean_absolute_error", **params).fit(frame, y)
    assert len(folds) == 2
    assert own.best_score_ == pytest.approx(named.best_score_)
    assert_array_equal(own.predict(frame), named.predict(frame))


def test_weights_reach_a_scorer_under_metadata_routing():
    with config_context(enable_metadata_routing=True):
        model = validated(Classifier(n_estimators=3, scoring="recall"), Y, sample_weight_val=2.0)
    assert "validation_recall" in model.history_


@pytest.mark.parametrize(
    ("scoring", "message"),
    [
        ("auc", "use 'roc_auc'"),
        ("nothing", "scoring"),
        ([], "scoring"),
        (["f1", "f1"], "twice"),
        ({"loss": "f1"}, "are taken"),
        (["f1", lambda *_: 0], "dict"),
        ("ndcg@3", "a ranker"),
        ("concordance", "a survival model"),
        (lambda *_: np.nan, "not defined"),
        (lambda estimator, rows, _: estimator.predict(rows[:5]), "only the X that it is given"),
        (metrics.f1_score, "make_scorer"),
    ],
)
def test_a_scoring_that_cannot_serve_is_refused(scoring, message):
    with pytest.raises(ValueError, match=message):
        validated(Classifier(n_estimators=3, scoring=scoring), Y)


def test_a_metric_that_stands_still_at_first_does_not_end_the_fit():
    rare = X[:, 0] > 1.6
    model = Classifier(n_estimators=300, learning_rate=0.02, n_iter_no_change=5, scoring="f1")
    assert validated(model, rare).history_["validation_f1"][:10].max() == 0
    assert model.best_score_ > 0


@pytest.mark.parametrize("k", [1, 3, 50])
def test_ranking_metrics_are_lightgbms(k):
    relevance = (Y + (X[:, 1] > 1)) * (X[:, 2] > 0.3)
    model = rboost.GradientBoostingRanker(n_estimators=3, scoring=[f"ndcg@{k}", f"map@{k}"])
    # The offsets break ties, which each library would break in its own way.
    queries, offset = np.arange(900) // 10, WEIGHTS / 100
    validation = {"qid_val": queries[VALID], "offset_val": offset[VALID]}
    validated(model, relevance, qid=queries[TRAIN], offset=offset[TRAIN], **validation)
    scores = model.predict(X[VALID], offset=offset[VALID])
    data = lightgbm.Dataset(X[VALID], relevance[VALID], group=[10] * 30, init_score=scores)
    params = {"objective": "lambdarank", "metric": ["ndcg", "map"], "eval_at": k, "verbose": -1}
    for _, name, value, _ in lightgbm.Booster(params, data).eval_train():
        assert model.history_[f"validation_{name}"][-1] == pytest.approx(value)


@pytest.mark.parametrize("holdout", ["X_val", "cv"])
def test_optuna_prunes_on_auc(holdout):
    def objective(trial):
        def report(progress):
            trial.report(progress.scores["roc_auc"], progress.round)
            if trial.should_prune():
                raise optuna.TrialPruned

        depth = trial.suggest_categorical("max_depth", [1, 4])
        model = Classifier(n_estimators=30, max_depth=depth, scoring="roc_auc")
        if holdout == "cv":
            model.set_params(cv=3, early_stopping=True)
            return model.fit(X, Y, callbacks=[report]).best_score_
        return validated(model, Y, callbacks=[report]).best_score_

    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(1))
    for depth in (4, 1):
        study.enqueue_trial({"max_depth": depth})
    study.optimize(objective, n_trials=2)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE", "PRUNED"]
    assert study.best_value > 0.85


def test_curves_have_the_spread_over_folds_and_go_on_past_the_best_round(figures):
    params = {"n_estimators": 500, "learning_rate": 0.3, "scoring": ["loss", "roc_auc"]}
    splits = list(KFold(3).split(X))
    model = Classifier(cv=splits, early_stopping=True, **params).fit(X, Y)
    folds = [Classifier(**params).fit(X[a], Y[a], X_val=X[b], y_val=Y[b]) for a, b in splits]
    best = pd.DataFrame(model.full_history_).iloc[model.n_estimators_ - 1]
    for name in ("validation_loss", "validation_roc_auc"):
        values = [fold.history_[name][-1] for fold in folds]
        assert_allclose(best[[name, f"{name}_std"]], [np.mean(values), np.std(values)])
    assert model.best_score_ == best["validation_loss"] < model.full_history_["validation_loss"][-1]

    ax = rboost.plot.learning_curves(model, "roc_auc")
    assert len(ax.lines[0].get_xdata()) > model.n_estimators_
    assert len(ax.collections) == 1


def test_there_is_no_best_score_without_held_out_rows():
    assert not hasattr(Classifier(n_estimators=2).fit(X, Y), "best_score_")


def test_a_truncated_model_is_that_stage(make, tmp_path):
    model = fit(make(), X, Y)
    before = output(model, X)
    short = model.truncated(3)
    stages = getattr(model, "staged_predict_proba", model.staged_predict)(X)
    assert_allclose(output(short, X), list(stages)[2], atol=1e-12)
    assert_array_equal(output(model, X), before)
    assert short.n_estimators_ == len(short.history_["train_loss"]) == 3
    assert_array_equal(model.model_.truncated(3).predict(X), short.predict(X))
    short.save(tmp_path / "short")
    assert_array_equal(output(rboost.load(tmp_path / "short"), X), output(short, X))
    for n_rounds in (0, -1, model.n_estimators_ + 1):
        with pytest.raises(ValueError, match="n_rounds"):
            model.truncated(n_rounds)


def test_custom_learners_are_truncated_and_scored_too():
    model = validated(rboost.AdaBoostClassifier(GaussianNB(), scoring="recall"), Y)
    assert model.best_score_ == metrics.recall_score(Y[VALID], model.predict(X[VALID]))
    model = rboost.AdaBoostClassifier(GaussianNB(), n_estimators=4).fit(X, Y)
    assert_array_equal(model.truncated(2).predict(X), list(model.staged_predict(X))[1])


def shifted_by(shifts):
    return lambda y, raw, rows: (raw - y - shifts[rows], 1.0)


@pytest.mark.parametrize("params", [{}, {"early_stopping": True}, {"cv": 3}])
def test_a_loss_gets_the_positions_of_its_rows_under_any_holdout(params):
    y = np.arange(900) / 900
    weights = np.arange(900) % 7 != 0

    def checked(targets, raw, rows):
        assert_array_equal(targets, y[rows])
        return shifted_by(NUMBERS)(targets, raw, rows)

    model = Regressor(loss=checked, **params).fit(X, y, weights)
    assert metrics.r2_score(y + NUMBERS, model.predict(X)) > 0.9


@pytest.mark.parametrize("n_estimators", [10, "auto"])
def test_with_a_scoring_a_loss_is_not_called_on_x_val(n_estimators):
    model = Regressor(loss=shifted_by(np.zeros(600)), n_estimators=n_estimators)
    with pytest.raises(ValueError, match="set scoring"):
        validated(model, NUMBERS)
    validated(model.set_params(scoring="r2", verbose=1), NUMBERS)
    assert "validation_loss" not in model.history_
    assert model.best_score_ == pytest.approx(model.score(X[VALID], NUMBERS[VALID]))


@pytest.mark.parametrize("name", ["average_precision", "f1"])
@pytest.mark.parametrize("first_label", [0, 1])
def test_the_label_1_is_the_positive_class(name, first_label):
    (X, y), (X_val, y_val) = table(), table(seed=1)
    model = rboost.GradientBoostingClassifier(n_estimators=5, early_stopping=False, scoring=name)
    model.fit(X, y + first_label, X_val=X_val, y_val=y_val + first_label)
    assert model.best_score_ == pytest.approx(
        metrics.get_scorer(name)(model, X_val, y_val + first_label)
    )


def test_a_scorer_that_takes_no_weights_is_told_why_it_must():
    model = rboost.GradientBoostingClassifier(scoring=lambda *_: 1.0, class_weight="balanced")
    with pytest.raises(TypeError, match="class weights, so the scorer 'score' must take"):
        model.fit(*table())
