"""AdaBoost on learners that are not rboost's own trees."""

import pickle
import threading
from functools import partial, wraps

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rboost
from helpers import mixed_frame, output, run_python, table
from numpy.testing import assert_allclose, assert_array_equal
from rboost import AdaBoostClassifier, AdaBoostRegressor
from scipy.special import softmax
from sklearn import datasets, ensemble
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils import get_tags

#: Pruning, however slight, is a setting that rboost's trees lack.
PRUNED = {"ccp_alpha": 1e-12, "max_depth": 2}
KINDS = {
    "samme": partial(AdaBoostClassifier, DecisionTreeClassifier(**PRUNED)),
    "real": partial(AdaBoostClassifier, DecisionTreeClassifier(**PRUNED), algorithm="SAMME.R"),
    "resampled": partial(AdaBoostClassifier, KNeighborsClassifier(15)),
    "balanced": partial(AdaBoostClassifier, DecisionTreeClassifier(**PRUNED), subsample="balanced"),
    "r2": partial(AdaBoostRegressor, DecisionTreeRegressor(**PRUNED), learning_rate=0.3),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def classes(n_classes, n_rows=600):
    X, y = datasets.make_classification(
        n_rows, 6, n_informative=5, n_redundant=0, n_classes=n_classes, flip_y=0.1, random_state=0
    )
    return X.astype(np.float32), y


def recorder(fits, learner=None):
    """A classifier for X whose first column numbers the rows. It logs each fit's rows."""

    class Recorder(BaseEstimator):
        def fit(self, X, y, sample_weight=None):
            fits.append(X[:, 0].astype(int))
            self.inner_ = clone(learner or GaussianNB()).fit(X[:, 1:], y, sample_weight)

        def predict(self, X):
            return self.inner_.predict(X[:, 1:])

    return Recorder()


@pytest.mark.parametrize("learner", [GaussianNB(), LogisticRegression(C=100)], ids=["bayes", "lr"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_rounds_are_sklearns(learner, n_classes):
    X, y = classes(n_classes)
    X, y, weights = X.astype(float), np.array(["a", "b", "c"])[y], 0.5 + np.arange(600) % 3
    ours, theirs = (
        kind(learner, n_estimators=7, learning_rate=0.5).fit(X, y, weights)
        for kind in (AdaBoostClassifier, ensemble.AdaBoostClassifier)
    )
    assert ours.n_estimators_ == len(theirs.estimators_) == 7
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, rtol=1e-8)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, rtol=1e-7)
    assert_allclose(
        list(ours.staged_decision_function(X)), list(theirs.staged_decision_function(X)), atol=1e-8
    )
    assert_array_equal(ours.predict(X), theirs.predict(X))
    assert_array_equal(ours.margins(X, y) > 0, ours.predict(X) == y)


@pytest.mark.parametrize(
    "params", [{}, {"early_stopping": True}, {"cv": 3, "n_estimators": "auto"}]
)
def test_a_custom_stump_gives_the_model_of_our_own(params):
    X, y = classes(2)
    params = {"n_estimators": 12, "n_iter_no_change": 2} | params
    own = AdaBoostClassifier(max_bins=None, **params).fit(X, y)
    custom = AdaBoostClassifier(DecisionTreeClassifier(max_depth=1, ccp_alpha=1e-12), **params)
    custom.fit(X, y)
    assert custom.history_.keys() == own.history_.keys()
    for name, values in own.history_.items():
        assert_allclose(custom.history_[name], values, rtol=1e-6)
    assert_allclose(custom.predict_proba(X), own.predict_proba(X), atol=1e-6)
    assert_allclose(custom.margins(X, y), own.margins(X, y), atol=1e-9)
    assert_allclose(custom.sample_weights(X, y, 3), own.sample_weights(X, y, 3))
    assert_allclose(custom.feature_importances_, own.feature_importances_)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_real_adaboost_follows_its_formulas(n_classes):
    X, y = classes(n_classes)
    X = X.astype(float)
    model = AdaBoostClassifier(
        GaussianNB(), algorithm="SAMME.R", n_estimators=4, learning_rate=0.3, calibrate=False
    ).fit(X, y)
    weights, scores = np.ones(600), 0
    for _ in range(4):
        logs = np.log(GaussianNB().fit(X, y, weights).predict_proba(X).clip(1e-6))
        step = 0.3 * (logs - logs.mean(axis=1, keepdims=True))
        weights, scores = weights * np.exp(-step[np.arange(600), y]), scores + step
    assert_allclose(model.predict_proba(X), softmax(scores, axis=1), atol=1e-7)
    assert_allclose(model.sample_weights(X, y), weights / weights.sum(), rtol=1e-6)


def test_regression_follows_its_formulas():
    X, _ = table(5000)
    y = X[:, 0] + X[:, 1] ** 2
    model = AdaBoostRegressor(LinearRegression(), n_estimators=5, learning_rate=0.5).fit(X, y)
    predictions = np.array([learner.predict(X) for learner in model.estimators_])
    weights = np.ones(len(y))
    for predicted, found in zip(predictions, model.estimator_errors_, strict=True):
        losses = np.abs(predicted - y) / np.abs(predicted - y).max()
        error = np.average(losses, weights=weights)
        assert_allclose(found, error)
        weights *= (error / (1 - error)) ** (0.5 * (1 - losses))
    medians = np.quantile(
        predictions, 0.5, axis=0, weights=model.estimator_weights_, method="inverted_cdf"
    )
    assert_array_equal(model.predict(X), medians)
    assert_allclose(model.history_["train_loss"][-1], np.mean((medians - y) ** 2), rtol=0.2)


@each_kind
def test_warm_starts_stages_pickles_and_zero_weights_agree(kind):
    X, y = classes(3, 300)
    whole = kind(n_estimators=6).fit(X, y)
    assert whole.n_estimators_ == len(whole.estimators_) == 6
    first = kind(n_estimators=3, warm_start=True).fit(X, y)
    assert_array_equal(list(whole.staged_predict(X))[2], first.predict(X))
    resumed = pickle.loads(pickle.dumps(first)).set_params(n_estimators=6).fit(X, y)
    assert_array_equal(output(resumed, X), output(whole, X))
    assert first.n_estimators_ == 3

    padded = kind(n_estimators=6).fit(
        np.r_[np.full((9, 6), np.inf), X], np.r_[y[:9], y], np.r_[np.zeros(9), np.ones(300)]
    )
    assert_array_equal(output(padded, X), output(whole, X))
    assert len(output(whole, X[:0])) == 0


@each_kind
def test_early_stopping_keeps_the_best_round_of_the_validation_rows(kind):
    X, y = classes(2, 300)
    seen = []
    model = kind(n_estimators="auto", n_iter_no_change=3)
    model.fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:], callbacks=[seen.append])
    losses = [progress.validation_loss for progress in seen]
    assert len(model.estimators_) == model.n_estimators_ == np.argmin(losses) + 1
    if isinstance(model, AdaBoostRegressor):
        assert_allclose(min(losses), np.mean((model.predict(X[200:]) - y[200:]) ** 2))


def test_learners_never_see_held_out_groups_copies_or_splits():
    X, y = table(200)
    numbered = np.c_[np.arange(200), X]
    stopping = {"n_estimators": 2, "early_stopping": True, "calibrate": False}

    fits = []
    AdaBoostClassifier(recorder(fits), **stopping).fit(numbered, y, groups=np.arange(200) // 10)
    assert set(np.bincount(fits[0] // 10, minlength=20)) == {0, 10}
    assert len(fits[-1]) == 200

    fits.clear()
    AdaBoostClassifier(recorder(fits), **stopping).fit(np.tile(numbered, (3, 1)), np.tile(y, 3))
    assert set(np.bincount(fits[0], minlength=200)) == {0, 3}

    fits.clear()
    AdaBoostClassifier(recorder(fits), cv=KFold(2), **stopping).fit(numbered, y)
    assert_array_equal(fits[0], np.arange(100, 200))


def test_a_learner_sees_its_subsample_and_is_judged_on_all_rows():
    X, _ = table(400)
    y = X[:, 0] + X[:, 1] ** 2 > 2.5
    numbered = np.c_[np.arange(400), X]
    sizes = np.bincount(y)
    for subsample, counts in ((0.25, np.ceil(sizes / 4)), ("balanced", [sizes[1]] * 2)):
        fits = []
        model = AdaBoostClassifier(recorder(fits), subsample=subsample, calibrate=False)
        model.set_params(n_estimators=3).fit(numbered, y)
        for rows in fits:
            assert_array_equal(np.bincount(y[np.unique(rows)]), counts)
        assert len({tuple(rows) for rows in fits}) == len(fits)
        weights = 1 / sizes[y.astype(int)] if subsample == "balanced" else None
        error = np.average(model.estimators_[0].predict(numbered) != y, weights=weights)
        assert_allclose(model.estimator_errors_[0], error)


def test_a_resample_follows_the_weights_and_has_every_class():
    labels = []

    class Unweighted(DummyClassifier):
        def fit(self, X, y):
            labels.append(y)
            return super().fit(X, y)

    y = np.arange(3000) % 3
    model = AdaBoostClassifier(Unweighted(), n_estimators=1, calibrate=False)
    model.set_params(class_weight={0: 3, 1: 1, 2: 1e-9}).fit(np.zeros((3000, 1)), y)
    assert_allclose(np.bincount(labels[0]), [2250, 750, 1], rtol=0.1)


def test_probabilities_of_a_learner_that_overfits_are_calibrated():
    X, y = classes(2, 2000)
    learner = DecisionTreeClassifier(max_depth=6, ccp_alpha=1e-12)
    calibrated, plain = (
        AdaBoostClassifier(learner, n_estimators=10, calibrate=calibrate).fit(X[:600], y[:600])
        for calibrate in (True, False)
    )
    losses = [log_loss(y[600:], model.predict_proba(X[600:])) for model in (calibrated, plain)]
    assert losses[0] < 0.5 < losses[1]


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_reach_a_pipeline_as_frames(convert):
    frame, y = mixed_frame(300)
    X = convert({"colour": frame["colour"].fillna("none").tolist(), "shop": frame["shop"].tolist()})
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["colour"]))
    model = AdaBoostClassifier(make_pipeline(columns, LogisticRegression()), n_estimators=2)
    y = frame["colour"] == "green"
    assert model.fit(X, y, X_val=X, y_val=y).score(X, y) == 1
    assert model.feature_names_in_.tolist() == ["colour", "shop"]


def test_rows_that_only_the_learner_can_read():
    X, _ = table(150)
    y = X[:, 0] > 0
    words = [f"{'good' if label else 'bad'} word{row % 7}" for row, label in enumerate(y)]
    text = make_pipeline(CountVectorizer(), MultinomialNB())
    flatten = FunctionTransformer(lambda images: images.reshape(len(images), -1))
    objects = pd.DataFrame({"items": [{"sign": int(label)} for label in y]})
    unwrap = FunctionTransformer(lambda frame: frame["items"])
    unclear = pd.DataFrame({"day": "03/04/2024", "x": X[:, 0], "at": pd.Timestamp(0), "gap": None})
    for rows, learner in (
        (unclear, make_pipeline(make_column_transformer(("passthrough", ["x"])), GaussianNB())),
        (words, text),
        (pd.Series(words, index=np.arange(150)[::-1]), text),
        (X.reshape(150, 2, 2), make_pipeline(flatten, GaussianNB())),
        (objects["items"].tolist(), make_pipeline(DictVectorizer(sparse=False), GaussianNB())),
        (objects, make_pipeline(unwrap, DictVectorizer(sparse=False), GaussianNB())),
    ):
        for early_stopping in (False, True):
            model = AdaBoostClassifier(learner, n_estimators=3, early_stopping=early_stopping)
            assert model.fit(rows, y).score(rows, y) > 0.9
        assert_allclose(model.sample_weights(rows, y).sum(), 1)
        assert hasattr(model, "n_features_in_") == (np.ndim(rows) > 1)


def test_an_rboost_model_can_be_the_learner():
    frame, y = mixed_frame()
    learner = rboost.GradientBoostingClassifier(n_estimators=3, max_depth=2, learning_rate=0.5)
    model = AdaBoostClassifier(learner, n_estimators=5).fit(frame, y > 3)
    assert model.score(frame, y > 3) > model.estimators_[0].score(frame, y > 3)
    assert get_tags(model).input_tags.allow_nan
    assert not get_tags(AdaBoostClassifier(GaussianNB())).input_tags.allow_nan


def test_each_learner_has_its_own_seed_and_the_template_is_untouched():
    X, y = classes(2, 90)
    learner = make_pipeline(DecisionTreeClassifier(max_depth=1, max_features=1, random_state=7))

    def seeds(random_state):
        model = AdaBoostClassifier(learner, n_estimators=5, random_state=random_state).fit(X, y)
        return [pipeline[0].random_state for pipeline in model.estimators_]

    assert seeds(0) == seeds(0)
    assert len({*seeds(0), *seeds(1)}) == len(seeds(0)) + len(seeds(1)) > 4
    assert learner[0].random_state == 7
    assert not hasattr(learner[0], "tree_")


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_learners_exception_reaches_the_caller_and_spares_the_earlier_fit(error):
    threads = []

    class Failing(GaussianNB):
        def predict(self, X):
            threads.append(threading.current_thread())
            if len(threads) == 2:
                raise error
            return super().predict(X)

    X, y = table(3000)
    model = AdaBoostClassifier(GaussianNB(), n_estimators=3, n_jobs=2).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(error):
        model.set_params(estimator=Failing()).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)
    assert set(threads) == {threading.current_thread()}


@pytest.mark.parametrize(
    ("kind", "predict", "message"),
    [
        (AdaBoostClassifier, lambda X: np.full(len(X), 7), "predicted 7, which is not"),
        (AdaBoostClassifier, lambda X: np.zeros(3), "3 predictions for 300 rows"),
        (AdaBoostRegressor, lambda X: np.full(len(X), np.nan), "predicted NaN"),
    ],
)
def test_bad_predictions_are_refused(kind, predict, message):
    class Bad:
        def fit(self, X, y):
            pass

    Bad.predict = staticmethod(predict)
    with pytest.raises(ValueError, match=message):
        kind(Bad()).fit(*table())


def test_a_first_learner_at_chance_gives_the_prior():
    X, y = np.zeros((8, 1)), np.arange(8) % 2
    with pytest.warns(UserWarning, match="no learner does better"):
        model = AdaBoostClassifier(DummyClassifier()).fit(X, y)
    assert model.estimators_ == []
    assert_allclose(list(model.staged_predict_proba(X)), 0.5)


def test_what_needs_our_trees_says_so(tmp_path):
    X, y = table()
    model = AdaBoostClassifier(GaussianNB(), n_estimators=2).fit(X, y)
    for call in (
        lambda: model.model_,
        lambda: model.save(tmp_path / "model"),
        lambda: model.shap_values(X),
        lambda: model.expected_value_,
        lambda: model.apply(X),
        lambda: rboost.plot.tree(model),
        model.to_onnx,
        model.tree_text,
        model.tree_table,
        model.importances,
        model.step_functions,
    ):
        with pytest.raises(ValueError, match=r"GaussianNB.*need rboost's own trees"):
            call()
    assert not list(tmp_path.iterdir())
    assert not hasattr(model, "model_")
    assert not hasattr(model, "feature_importances_")
    assert "GaussianNB" in model._repr_html_()

    with pytest.raises(ValueError, match="warm_start cannot mix"):
        model.set_params(estimator=None, warm_start=True).fit(X, y)
    assert model.set_params(warm_start=False).fit(X, y).model_.n_rounds == 2
    real = KINDS["real"](n_estimators=2, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="same learning_rate"):
        real.set_params(learning_rate=0.5).fit(X, y)


def test_a_custom_learner_needs_no_sklearn():
    code = """
import sys
sys.modules["sklearn"] = None
import rboost
class Mean:
    def fit(self, X, y): self.mean = y.mean()
    def predict(self, X): return [self.mean] * len(X)
X, y = [[0], [1], [2]], [4, 4, 4]
print(rboost.AdaBoostRegressor(Mean()).fit(X, y).predict(X))
print(hasattr(rboost.AdaBoostRegressor().fit(X, y), "estimators_"))
"""
    assert run_python(code) == "[4. 4. 4.]\nFalse\n"


def test_calibration_needs_a_second_model_only_if_the_learners_overfit(monkeypatch):
    X, y = classes(2, 4000)
    fits = []
    for learner, overfits in (
        (GaussianNB(), False),
        (DecisionTreeClassifier(ccp_alpha=1e-9, max_depth=7), True),
    ):
        fit = type(learner).fit
        counted = wraps(fit)(lambda *a, fit=fit, **k: fits.append(1) or fit(*a, **k))
        monkeypatch.setattr(type(learner), "fit", counted)
        fits.clear()
        model = AdaBoostClassifier(learner, n_estimators=10).fit(X[:1000], y[:1000])
        assert (len(fits) > 1.5 * model.n_estimators_) == overfits
        ideal = LogisticRegression(C=1e6).fit(model.predict_raw(X[1000:])[:, None], y[1000:])
        best = log_loss(y[1000:], ideal.predict_proba(model.predict_raw(X[1000:])[:, None]))
        assert log_loss(y[1000:], model.predict_proba(X[1000:])) < 1.05 * best


def test_a_learner_that_fails_on_fewer_rows_is_calibrated_on_all():
    X, y = classes(2, 200)
    kernel = (X @ X.T).astype(float)
    model = AdaBoostClassifier(SVC(kernel="precomputed", C=99), n_estimators=3)
    with pytest.warns(UserWarning, match="calibrated on the training rows"):
        model.fit(kernel, y)
    plain = clone(model).set_params(calibrate=False).fit(kernel, y)
    assert_array_equal(model.predict(kernel), plain.predict(kernel))


def test_text_that_is_unclear_to_rboost_is_left_to_the_learner():
    frame = pd.DataFrame({"day": ["03/04/2024", "04/03/2024"] * 100})
    learner = make_pipeline(OneHotEncoder(), LogisticRegression())
    assert AdaBoostClassifier(learner).fit(frame, [0, 1] * 100).score(frame, [0, 1] * 100) == 1


def test_an_ensemble_is_a_sequence_of_its_learners():
    X, y = classes(2)
    for learner in (None, GaussianNB()):
        model = AdaBoostClassifier(learner, n_estimators=3)
        assert model
        assert len(model.fit(X, y)) == 3
        assert list(model) == model[:] == model.estimators_


def test_a_tree_whose_split_gains_too_little_does_not_end_the_fit():
    X, y = datasets.make_classification(1000, weights=[0.8], random_state=3)
    tree = DecisionTreeClassifier(max_depth=1, min_impurity_decrease=0.2)
    ours = AdaBoostClassifier(tree, n_estimators=2, max_bins=None).fit(X, y)
    theirs = ensemble.AdaBoostClassifier(tree, n_estimators=2).fit(X, y)
    assert theirs[0].get_n_leaves() == 1
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_)
