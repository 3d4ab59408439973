"""AdaBoost's own trees: which estimators they stand for, their subsamples, and `estimators_`."""

import pickle

import numpy as np
import pytest
import rboost
from helpers import mixed_frame, table
from numpy.testing import assert_allclose, assert_array_equal
from rboost import AdaBoostClassifier, AdaBoostRegressor
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


class Renamed(DecisionTreeClassifier):
    pass


class OwnFit(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight=None):
        return super().fit(X, y, sample_weight)


def rare_class(n_rows, seed=0):
    X, _ = table(n_rows, seed=seed)
    noise = np.random.default_rng(seed + 1).normal(size=n_rows)
    return X, (X[:, 0] + X[:, 1] + X[:, 2] ** 2 + noise > 5).astype(int)


@pytest.mark.parametrize(
    ("estimator", "is_own"),
    [
        (Renamed(max_depth=2), True),
        (tree.ExtraTreeClassifier(max_depth=3), True),
        (tree.ExtraTreeRegressor(max_depth=3), True),
        (DecisionTreeClassifier(max_depth=2, class_weight="balanced"), True),
        (OwnFit(max_depth=2), False),
        (DecisionTreeClassifier(max_depth=2, ccp_alpha=0.001), False),
        (DecisionTreeClassifier(max_depth=2, monotonic_cst=np.array([1, 0, 0, 0])), False),
        (DecisionTreeRegressor(max_depth=2, criterion="absolute_error"), False),
    ],
    ids=str,
)
def test_rboost_grows_the_trees_whose_settings_it_has(estimator, is_own, tmp_path):
    X, y = table()
    kind = AdaBoostClassifier if is_classifier(estimator) else AdaBoostRegressor
    model = kind(estimator, n_estimators=4).fit(X, y if is_classifier(estimator) else X[:, 0])
    assert hasattr(model, "model_") == is_own
    assert model.estimator_.max_depth == estimator.max_depth
    if is_own:
        model.save(tmp_path / "model")
        again = clone(rboost.load(tmp_path / "model"))
        again.fit(X, y if is_classifier(estimator) else X[:, 0])
        assert again.tree_table() == model.tree_table()


def test_extra_trees_draw_their_thresholds():
    X, y = table()
    stump = tree.ExtraTreeClassifier(max_depth=1)
    models = (AdaBoostClassifier(stump, n_estimators=1, random_state=seed) for seed in range(8))
    assert len({model.fit(X[:, :1], y).tree_table()["threshold"][0] for model in models}) > 5


@pytest.mark.parametrize("class_weight", ["balanced", {0: 1, 1: 1.5}], ids=str)
def test_a_trees_class_weight_gives_sklearns_rounds(class_weight):
    X, y = table(800)
    learner = DecisionTreeClassifier(max_depth=1, class_weight=class_weight)
    ours = AdaBoostClassifier(learner, n_estimators=6, max_bins=None).fit(X, y)
    theirs = ensemble.AdaBoostClassifier(learner, n_estimators=6).fit(X, y)
    assert ours.n_estimators_ == len(theirs.estimators_) > 2
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_[: ours.n_estimators_])


@pytest.mark.parametrize("subsample", [0.3, "balanced"])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
@pytest.mark.parametrize("max_bins", [255, None])
def test_subsampled_trees_are_judged_on_all_rows(subsample, algorithm, max_bins):
    X, y = rare_class(3000)
    params = {"subsample": subsample, "algorithm": algorithm, "max_bins": max_bins}
    model = AdaBoostClassifier(n_estimators=10, max_depth=2, min_samples_leaf=3, **params).fit(X, y)
    for index, learner in enumerate(model.estimators_):
        error = np.average(learner.predict(X) != y, weights=model.sample_weights(X, y, index))
        assert_allclose(model.estimator_errors_[index], error)
    if subsample == 0.3:
        assert_allclose(model.estimators_[0].tree_.n_node_samples[0], 900, atol=2)

    resumed = clone(model).set_params(n_estimators=4, warm_start=True, n_jobs=1).fit(X, y)
    assert resumed.set_params(n_estimators=10).fit(X, y).tree_table() == model.tree_table()


def test_balanced_subsamples_keep_boosting_and_find_the_rare_class():
    X, y = rare_class(4000)
    X_test, y_test = rare_class(8000, seed=5)
    plain, balanced = (
        AdaBoostClassifier(n_estimators=100, subsample=subsample).fit(X, y)
        for subsample in (1.0, "balanced")
    )
    assert balanced.n_estimators_ == 100
    scores = [balanced_accuracy_score(y_test, model.predict(X_test)) for model in (plain, balanced)]
    assert scores[0] + 0.05 < scores[1] > 0.85


def test_an_unlucky_subsample_does_not_end_the_fit():
    X, y = table(2000)
    assert AdaBoostClassifier(n_estimators=300, subsample=0.05).fit(X, y).n_estimators_ == 300


def test_a_regressors_subsample_is_a_smaller_draw():
    X, _ = table(4000)
    model = AdaBoostRegressor(n_estimators=5, subsample=0.1).fit(X, X[:, 0])
    assert 300 < model.estimators_[0].tree_.n_node_samples[0] < 500
    assert model.score(X, X[:, 0]) > 0.9
    for kind in (AdaBoostRegressor, rboost.GradientBoostingClassifier):
        with pytest.raises(ValueError, match="only for AdaBoostClassifier"):
            kind(subsample="balanced").fit(*table())


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
def test_the_estimators_add_up_to_the_classifier(algorithm, n_classes):
    frame, y = mixed_frame()
    y = np.array(["low", "mid", "top"])[np.digitize(y, [3, 4.5][: n_classes - 1])]
    model = AdaBoostClassifier(algorithm=algorithm, n_estimators=6, max_depth=3, learning_rate=0.7)
    model.fit(frame, y)
    new, _ = mixed_frame(seed=1)
    new.loc[:9, "shop"] = "a new shop"
    scores = 0
    for weight, learner in zip(model.estimator_weights_, model.estimators_, strict=True):
        if algorithm == "SAMME":
            scores += weight * (learner.predict(new)[:, None] == model.classes_)
        else:
            logs = learner.predict_log_proba(new)
            scores += 0.7 * (n_classes - 1) * (logs - logs.mean(axis=1, keepdims=True))
    raw = scores[:, 1] - scores[:, 0] if n_classes == 2 else scores
    assert_allclose(model.predict_raw(new), raw, atol=1e-9)
    importances = [learner.feature_importances_ for learner in model.estimators_]
    assert_allclose(
        np.average(importances, axis=0, weights=model.estimator_weights_),
        model.feature_importances_,
    )


def test_the_estimators_give_the_regressors_median():
    frame, y = mixed_frame()
    model = AdaBoostRegressor(n_estimators=7)
    assert not hasattr(model, "estimators_")
    assert not hasattr(model, "estimator_")
    size = len(pickle.dumps(model.fit(frame, y)))
    predictions = [learner.predict(frame) for learner in model.estimators_]
    medians = np.quantile(
        predictions, 0.5, axis=0, weights=model.estimator_weights_, method="inverted_cdf"
    )
    assert_array_equal(model.predict(frame), medians)
    assert len(pickle.dumps(model)) == size
    last = pickle.loads(pickle.dumps(model.estimators_[-1]))
    assert_array_equal(last.predict(frame), predictions[-1])
    assert model.estimator_.get_params() == DecisionTreeRegressor(max_depth=3).get_params()
    assert len(model.set_params(n_estimators=2).fit(frame, y).estimators_) == 2


def test_the_first_estimator_reads_as_sklearns():
    X, y = table()
    ours = AdaBoostClassifier(max_depth=2, max_bins=None).fit(X, y).estimators_[0]
    theirs = DecisionTreeClassifier(max_depth=2).fit(X, y)
    assert tree.export_text(ours) == tree.export_text(theirs)
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert (ours.get_depth(), ours.get_n_leaves()) == (2, 4)
    assert_array_equal(ours.decision_path(X).sum(axis=0).A1, ours.tree_.n_node_samples)


@pytest.mark.parametrize("kind", [AdaBoostClassifier, AdaBoostRegressor])
def test_sklearn_draws_an_estimator_with_its_categories(kind, figures):
    frame, _ = mixed_frame()
    y = (frame["colour"] == "green") | (frame["size"] > 1)
    first = kind(max_depth=2, n_estimators=1).fit(frame, y).estimators_[0]
    names = list(frame)
    boxes = tree.plot_tree(first, feature_names=names, filled=True, class_names=["no", "yes"])
    for text in (
        " ".join(box.get_text() for box in boxes),
        tree.export_text(first, feature_names=names, show_weights=True),
        tree.export_graphviz(first, feature_names=names, filled=True),
    ):
        assert "colour <= {'" in text
        assert "size <= " in text
        assert "nan" not in text
