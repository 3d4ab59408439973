"""What gradient boosting does when its settings are left to it."""

import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import table
from sklearn import datasets, ensemble
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import StratifiedKFold, cross_val_score

Classifier, Regressor = rboost.GradientBoostingClassifier, rboost.GradientBoostingRegressor


def test_the_model_is_the_weighted_mean_of_its_recipes():
    X, y = datasets.load_diabetes(return_X_y=True)
    model = Regressor(derived_features=False).fit(X, y)
    used = [recipe for recipe in model.recipes_ if recipe["weight"]]
    assert (len(model.recipes_), sum(recipe["weight"] for recipe in used)) == (3, pytest.approx(1))
    assert len(used) > 1
    assert model.n_estimators_ == sum(recipe["params"]["n_estimators"] for recipe in used)
    parts = (
        recipe["weight"] * Regressor(**recipe["params"]).fit(X, y).predict(X) for recipe in used
    )
    np.testing.assert_allclose(model.predict(X), sum(parts))
    errors = [mean_squared_error(y, stage) for stage in model.staged_predict(X)]
    np.testing.assert_allclose(model.history_["train_loss"], errors)
    held_out = sum(recipe["weight"] * recipe["validation_loss"] for recipe in used)
    assert model.history_["validation_loss"][-1] == pytest.approx(held_out)


@pytest.mark.parametrize(
    "given",
    [
        {"learning_rate": 0.3, "subsample": 0.5, "l2_regularization": 2.0},
        {"max_depth": 2, "min_samples_leaf": 9},
        {"max_leaf_nodes": 5, "max_features": 3},
        {"grow_policy": "depthwise", "splitter": "best"},
        {"grow_policy": "symmetric"},
        {"splitter": "random", "multi_strategy": "one_output_per_tree"},
    ],
)
def test_a_given_setting_holds_in_every_recipe(given):
    X, y = table()
    for recipe in Classifier(**given).fit(X, y + (X[:, 1] > 1)).recipes_:
        assert given.items() <= recipe["params"].items()


def test_exact_splits_and_constraints_survive_blending():
    X, y = table()
    model = Regressor(max_bins=None, monotonic_cst={0: -1}).fit(X, y + X[:, 1])
    line = np.column_stack([np.linspace(-3, 3, 50), np.tile(X[0, 1:], (50, 1))])
    assert (np.diff(model.predict(line)) <= 1e-12).all()


def test_threads_and_files_do_not_change_the_default(tmp_path):
    X, y = table(3000)
    one, two = (
        Classifier(n_jobs=n_jobs, learning_rate=0.3).fit(X, y + (X[:, 1] > 1)) for n_jobs in (1, 3)
    )
    assert one.model_.to_bytes() == two.model_.to_bytes()
    one.save(tmp_path / "model")
    loaded = rboost.load(tmp_path / "model")
    assert (loaded.recipes_, loaded.n_estimators) == (one.recipes_, "auto")


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_the_default_beats_scikit_learns_on_sorted_rows(load):
    X, y = load(return_X_y=True)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    ours, theirs = (
        cross_val_score(kind(), X[y.argsort()], np.sort(y), cv=folds, scoring="neg_log_loss").mean()
        for kind in (Classifier, ensemble.HistGradientBoostingClassifier)
    )
    assert ours > theirs


@pytest.mark.parametrize("n_rows", [2, 5, 9, 20])
def test_tiny_data_is_learned(n_rows):
    X = np.arange(n_rows)[:, None]
    assert Classifier().fit(X, X[:, 0] >= n_rows / 2).score(X, X[:, 0] >= n_rows / 2) == 1


def test_rare_classes_keep_their_rows():
    X, y = table(400)
    y[:3], X[:3, 1] = (2, 3, 3), (9, -9, -9)
    model = Classifier().fit(X, y)
    assert (model.predict_proba(X[:3])[[0, 1, 2], [2, 3, 3]] > 2 / 400).all()


def test_validation_rows_judge_the_recipes_and_are_not_trained_on():
    (X, y), (X_val, y_val) = table(), table(seed=1)
    model = Classifier().fit(X, y, X_val=X_val, y_val=y_val)
    losses = model.history_["validation_loss"]
    assert losses[-1] == losses.min() == pytest.approx(log_loss(y_val, model.predict_proba(X_val)))
    assert model.tree_table()["weight"][0] <= len(y)


def test_too_little_time_for_trials_gives_the_first_one():
    X, y = table(3000)
    model = Classifier(max_time=1e-6).fit(X, y)
    assert (model.stop_reason_, model.n_estimators_, len(model.recipes_)) == ("max_time", 1, 1)


@pytest.mark.parametrize("max_time", [1e-6, 0.02, 0.1])
def test_however_short_the_time_the_latest_rows_are_trained_on(max_time):
    X, y = table(3000)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(3000), "D")
    frame, y = pd.DataFrame(X).assign(day=days), y + 10.0 * (np.arange(3000) >= 2700)
    predictions = Regressor(max_time=max_time, learning_rate=0.5).fit(frame, y).predict(frame)
    assert predictions[2700:].mean() > predictions[:2700].mean() + 2


def test_large_data_gets_one_recipe_and_a_small_holdout():
    X, y = table(800_000, 2)
    model = Classifier(n_iter_no_change=1).fit(X, y, callbacks=lambda progress: progress.round == 2)
    assert (len(model.recipes_), model.n_estimators_) == (1, 2)
    assert model.tree_table()["weight"][0] == pytest.approx(775_000, abs=10)
    assert model.learning_rate_ == pytest.approx(0.05 * 80**0.25)


def test_shared_trees_take_newton_steps_for_every_output():
    X, y = table()
    targets = np.column_stack([X[:, 0], y])
    model = Regressor(
        n_estimators=1, learning_rate=1, l2_regularization=0, multi_strategy="multi_output_tree"
    ).fit(X, targets)
    leaves = model.apply(X)[:, 0]
    means = np.array([targets[leaves == leaf].mean(axis=0) for leaf in leaves])
    np.testing.assert_allclose(model.predict(X), means, atol=1e-12)
    with pytest.raises(ValueError, match="monotonic_cst"):
        model.set_params(monotonic_cst={0: 1}).fit(X, targets)


@pytest.mark.parametrize("row", range(5))
@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_the_one_row_that_differs_is_learned_wherever_it_is(row, loss):
    y = 100.0 * (np.arange(20) == row)
    assert Regressor(loss=loss).fit(y[:, None], y).predict([[100]]) > 10


def test_constant_features_give_the_mean_of_all_rows():
    y = np.arange(50.0) ** 2
    with pytest.warns(UserWarning, match="prior"):
        assert Regressor().fit(np.ones((50, 2)), y).predict([[1, 1]]) == pytest.approx(y.mean())


def test_a_warm_start_goes_on_with_shared_trees():
    X, y = table()
    model = Classifier(learning_rate=0.5).fit(X, y := y + (X[:, 1] > 1))
    before, n_rounds = model.predict_proba(X), model.n_estimators_
    model.set_params(warm_start=True, n_estimators=2 * n_rounds).fit(X, y)
    assert model.apply(X).shape == (len(X), 2 * n_rounds)
    assert (list(model.staged_predict_proba(X))[n_rounds - 1] == before).all()
    with pytest.raises(ValueError, match="same multi_strategy"):
        model.set_params(multi_strategy="one_output_per_tree").fit(X, y)


def test_a_failing_loss_ends_all_trials():
    calls = []

    def loss(y, raw):
        calls.append(1 / (len(calls) != 20))
        return raw - y, 1.0

    with pytest.raises(ZeroDivisionError):
        Regressor(loss=loss, n_jobs=1).fit(*table())
    assert len(calls) == 20


def test_the_bar_shows_the_trials(capsys):
    Classifier(verbose=1).fit(*table())
    assert "deriving features" in capsys.readouterr().err
    Classifier(verbose=1, derived_features=False).fit(*table())
    assert "trying recipes" in capsys.readouterr().err


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_beside_the_bar_a_callback_still_sees_only_the_last_fit(capsys, n_jobs):
    seen = []
    model = Classifier(verbose=1, n_jobs=n_jobs, learning_rate=0.5, n_iter_no_change=3)
    model.fit(*table(300, 16), callbacks=seen.append)
    assert "deriving features" in capsys.readouterr().err
    assert [progress.round for progress in seen] == list(range(1, model.n_estimators_ + 1))


def test_a_class_for_most_rows_is_pointed_out():
    with pytest.warns(UserWarning, match="30 classes in 30 rows"):
        Classifier(n_estimators=1).fit(np.arange(30)[:, None], np.arange(30.0))
