"""AdaBoost and the boosting tree, against scikit-learn and against their formulas."""

import numpy as np
import pytest
from helpers import table
from numpy.testing import assert_allclose, assert_array_equal
from rboost import AdaBoostClassifier, AdaBoostRegressor, BoostingTreeRegressor
from sklearn import datasets, ensemble
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor


def classes(n_classes, n_rows=1500):
    X, y = datasets.make_classification(
        n_rows, 8, n_informative=5, n_redundant=0, n_classes=n_classes, flip_y=0.1, random_state=0
    )
    return X.astype(np.float32), y


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "tree",
    [
        {"max_depth": 1},
        {"max_depth": 3, "min_samples_leaf": 20},
        {"max_depth": 2, "criterion": "entropy"},
        {"max_leaf_nodes": 6},
        {"max_depth": 4, "min_weight_fraction_leaf": 0.05},
        {"max_depth": 3, "min_samples_split": 0.3},
        {"max_depth": 3, "min_impurity_decrease": 0.003},
    ],
    ids=str,
)
def test_exact_splits_match_sklearn_round_by_round(n_classes, tree):
    X, y = classes(n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    settings = {
        "estimator": DecisionTreeClassifier(**tree),
        "n_estimators": 12,
        "learning_rate": 0.7,
    }
    theirs = ensemble.AdaBoostClassifier(**settings, random_state=0).fit(X, y, weights)
    ours = AdaBoostClassifier(**settings, max_bins=None).fit(X, y, weights)
    assert_allclose(ours.estimator_errors_, theirs.estimator_errors_, atol=1e-9)
    assert_allclose(ours.estimator_weights_, theirs.estimator_weights_, atol=1e-8)
    assert_allclose(
        list(ours.staged_decision_function(X)), list(theirs.staged_decision_function(X)), atol=1e-8
    )
    assert_array_equal(list(ours.staged_predict(X)), list(theirs.staged_predict(X)))
    # Features that part a small node alike tie, and scikit-learn picks among them at random.
    assert_allclose(ours.feature_importances_, theirs.feature_importances_, atol=0.01)


@pytest.mark.parametrize("weighted", [False, True])
def test_boosting_tree_matches_sklearn(weighted):
    X, y = datasets.make_friedman1(800, noise=1, random_state=0)
    X, weights = (
        X.astype(np.float32),
        np.random.default_rng(0).uniform(0.1, 3, 800) if weighted else None,
    )
    settings = {"n_estimators": 25, "max_depth": 3, "learning_rate": 1.0}
    theirs = ensemble.GradientBoostingRegressor(init="zero", **settings).fit(X, y, weights)
    ours = BoostingTreeRegressor(max_bins=None, **settings).fit(X, y, weights)
    assert_allclose(list(ours.staged_predict(X)), list(theirs.staged_predict(X)), atol=1e-9)


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_follows_its_formulas(loss):
    X, y = datasets.make_friedman1(400, noise=1, random_state=0)
    model = AdaBoostRegressor(n_estimators=10, loss=loss, learning_rate=0.8).fit(X, y)
    leaves, weights, trees = model.apply(X), np.full(400, 1 / 400), []
    for round_ in range(10):
        assert_allclose(model.sample_weights(X, y, round_), weights, rtol=1e-6)
        # A tree's values are not public, but its errors can be read back from the next weights.
        ratio = model.sample_weights(X, y, round_ + 1) / weights
        top = {"exponential": 1 - np.exp(-1)}.get(loss, 1)
        losses = top + np.log(ratio / ratio.max()) / model.estimator_weights_[round_]
        error = weights @ losses
        assert_allclose(model.estimator_errors_[round_], error)
        assert_allclose(model.estimator_weights_[round_], 0.8 * np.log((1 - error) / error))
        weights = weights * (error / (1 - error)) ** (0.8 * (1 - losses))
        weights /= weights.sum()
        trees.append(losses)
    first = next(model.staged_predict(X))
    relative = np.abs(first - y) / np.abs(first - y).max()
    shapes = {"linear": relative, "square": relative**2, "exponential": 1 - np.exp(-relative)}
    assert_allclose(trees[0], shapes[loss], atol=1e-9)
    assert len(np.unique(first)) == len(np.unique(leaves[:, 0])) == 8


@pytest.mark.parametrize("loss", ["linear", "square", "exponential"])
def test_r2_is_as_accurate_as_sklearn(loss):
    X, y = datasets.make_friedman1(3000, noise=1, random_state=0)
    models = AdaBoostRegressor(loss=loss), ensemble.AdaBoostRegressor(loss=loss, random_state=0)
    ours, theirs = (m.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) for m in models)
    assert ours > theirs - 0.02


def test_r2_early_stopping_returns_its_best_stage():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    y = X[:, 0] + rng.standard_t(3, 2000)
    train, held = (X[:1000], y[:1000]), {"X_val": X[1000:], "y_val": y[1000:]}
    full = AdaBoostRegressor(n_estimators=80, loss="exponential").fit(*train)
    stages = list(full.staged_predict(X[1000:]))
    errors = [np.mean((stage - y[1000:]) ** 2) for stage in stages]
    assert errors[-1] > 1.2 * min(errors)
    stopped = AdaBoostRegressor(n_estimators=80, loss="exponential").fit(*train, **held)
    assert (stopped.stop_reason_, stopped.n_estimators_) == (
        "early_stopping",
        np.argmin(errors) + 1,
    )
    assert_array_equal(stopped.predict(X[1000:]), stages[np.argmin(errors)])
    assert_allclose(stopped.history_["validation_loss"], errors[: stopped.n_estimators_])


def test_real_adaboost_follows_its_formulas():
    X, y = classes(3, 400)
    model = AdaBoostClassifier(
        n_estimators=5, max_depth=2, algorithm="SAMME.R", learning_rate=0.5, calibrate=False
    ).fit(X, y)
    weights, scores = np.full(400, 1 / 400), np.zeros((400, 3))
    for leaves in model.apply(X).T:
        shares = np.array(
            [
                np.bincount(y[leaves == leaf], weights[leaves == leaf], 3)
                for leaf in range(leaves.max() + 1)
            ]
        )
        logs = np.log(shares + 1 / 400)[leaves]
        step = 0.5 * 2 * (logs - logs.mean(axis=1, keepdims=True))
        scores += step
        weights *= np.exp(-step[range(400), y] / 2)
        weights /= weights.sum()
    assert_allclose(model.decision_function(X), scores / 5, atol=1e-8)
    assert_allclose(
        model.predict_proba(X), np.exp(scores / 2) / np.exp(scores / 2).sum(1, keepdims=True)
    )
    assert_array_equal(model.estimator_weights_, np.ones(5))


@pytest.mark.parametrize(("n_classes", "depth"), [(2, 1), (2, 6), (5, 6)])
@pytest.mark.parametrize("with_validation", [False, True])
def test_calibration_is_near_the_best_temperature(n_classes, depth, with_validation):
    X, y = classes(n_classes, 6000)
    held = {"X_val": X[2000:3000], "y_val": y[2000:3000]} if with_validation else {}
    settings = {"n_estimators": 60, "max_depth": depth, "early_stopping": False}
    model = AdaBoostClassifier(**settings).fit(X[:2000], y[:2000], **held)
    plain = AdaBoostClassifier(**settings, calibrate=False).fit(X[:2000], y[:2000])
    assert_array_equal(model.predict_raw(X), plain.predict_raw(X))

    logs = plain.predict_log_proba(X[3000:])
    tempered = (np.exp(logs * factor) for factor in np.geomspace(0.02, 5, 60))
    best = min(log_loss(y[3000:], p / p.sum(axis=1, keepdims=True)) for p in tempered)
    assert log_loss(y[3000:], model.predict_proba(X[3000:])) < 1.03 * best


def rare_classes(intercepts):
    """Rows whose classes follow a softmax regression."""
    rng = np.random.default_rng(2)
    X = rng.normal(size=(30_000, 6))
    logits = X[:, : len(intercepts)] * 0.8 + intercepts
    return X, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("intercepts", [(0, -4.5), (-4.5, 0), (0, -0.5, -4)])
@pytest.mark.parametrize("algorithm", ["SAMME", "SAMME.R"])
@pytest.mark.parametrize("depth", [1, 4])
@pytest.mark.parametrize("case", ["plain", "validation", "weights"])
def test_probabilities_of_a_rare_class(intercepts, algorithm, depth, case):
    X, y = rare_classes(intercepts)
    rare = np.argmin(intercepts)
    weights = np.where(y == rare, 0.5, 1.5) if case == "weights" else np.ones(len(y))
    held = {"X_val": X[14_000:20_000], "y_val": y[14_000:20_000]} if case == "validation" else {}
    model = AdaBoostClassifier(algorithm=algorithm, max_depth=depth, early_stopping=False)
    model.fit(X[:14_000], y[:14_000], weights[:14_000], **held)

    shares = np.bincount(y, weights) / weights.sum()
    X, y, weights = X[20_000:], y[20_000:], weights[20_000:]
    probabilities = model.predict_proba(X)
    assert_allclose(np.average(probabilities, axis=0, weights=weights), shares, rtol=0.3)
    # Deep trees learn little here, and each row that they vote rare must get a high probability.
    loss_of_shares = np.average(-np.log(shares[y]), weights=weights)
    limit = 1.02 if depth > 1 else 0.995
    assert log_loss(y, probabilities, sample_weight=weights) < limit * loss_of_shares

    # The intercepts change neither the predicted class nor the order of the rows.
    decision = model.decision_function(X)
    voted = decision > 0 if decision.ndim == 1 else decision.argmax(axis=1)
    assert_array_equal(model.predict(X), voted)
    assert_array_equal(probabilities.argmax(axis=1), voted)
    if decision.ndim == 1:
        assert (np.diff(probabilities[decision.argsort(), 1]) >= 0).all()


def test_a_class_that_validation_rows_lack_keeps_a_probability():
    X, y = rare_classes((0, -0.5, -5))
    held = 10_000 + np.flatnonzero(y[10_000:] != 2)[:100]
    model = AdaBoostClassifier(max_depth=2, early_stopping=False)
    model.fit(X[:10_000], y[:10_000], X_val=X[held], y_val=y[held])
    assert 0.3 < model.predict_proba(X[10_000:])[:, 2].mean() / (y == 2).mean() < 1.5


def test_default_bins_are_as_accurate_as_sklearn_with_a_far_better_log_loss():
    X, y = datasets.load_digits(return_X_y=True)
    kinds = AdaBoostClassifier, ensemble.AdaBoostClassifier
    ours, theirs = (
        kind(DecisionTreeClassifier(max_depth=4), random_state=0).fit(X[::2], y[::2])
        for kind in kinds
    )
    assert ours.score(X[1::2], y[1::2]) > theirs.score(X[1::2], y[1::2]) - 0.02
    assert (
        log_loss(y[1::2], ours.predict_proba(X[1::2]))
        < log_loss(y[1::2], theirs.predict_proba(X[1::2])) / 4
    )


def test_a_perfect_tree_outvotes_all_before_it():
    X = np.random.default_rng(3).integers(0, 3, (60, 3))
    y = (X[:, 0] > 0) ^ (X[:, 1] > 1)
    model = AdaBoostClassifier(max_depth=2, n_estimators=500).fit(X, y)
    assert (model.stop_reason_, model.estimator_errors_[-1]) == ("perfect_fit", 0)
    assert model.estimator_weights_[-1] > model.estimator_weights_[:-1].sum()
    assert_array_equal(model.predict(X), y)


def test_restart_goes_on_where_stop_ends():
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1)), np.tile([0, 1, 1, 0], 25)
    with pytest.warns(UserWarning, match="chance"):
        assert AdaBoostClassifier().fit(X, y).n_estimators_ == 0
    whole = AdaBoostClassifier(on_chance="restart", n_estimators=40).fit(X, y)
    assert whole.n_estimators_ == 40
    resumed = AdaBoostClassifier(on_chance="restart", n_estimators=25, warm_start=True).fit(X, y)
    assert_array_equal(
        resumed.set_params(n_estimators=40).fit(X, y).predict_proba(X), whole.predict_proba(X)
    )


def test_r2_restarts():
    X, y = datasets.make_friedman1(200, noise=1, random_state=0)
    stopped, restarted = (
        AdaBoostRegressor(n_estimators=300, max_depth=1, on_chance=choice).fit(X, y)
        for choice in ("stop", "restart")
    )
    assert stopped.stop_reason_ == "no_weak_learner"
    assert restarted.n_estimators_ > stopped.n_estimators_


def test_weights_and_margins_point_at_flipped_labels():
    X, _ = table(600)
    y = (X[:, 0] > 0).astype(int)
    flipped = np.argsort(-np.abs(X[:, 0]))[50:250:40]
    y[flipped] ^= 1
    model = AdaBoostClassifier(n_estimators=20).fit(X, y)
    assert set(np.argsort(-model.sample_weights(X, y))[:5]) == set(flipped)
    assert_array_equal(model.margins(X, y) > 0, model.predict(X) == y)
    assert_allclose(model.margins(X, y), (2 * y - 1) * model.decision_function(X) / 2)


def test_estimator_is_read_for_its_settings_in_a_grid_search():
    X, y = classes(2, 2000)
    search = GridSearchCV(
        AdaBoostClassifier(DecisionTreeClassifier(), n_estimators=5),
        {"estimator__max_depth": [1, 3]},
    ).fit(X, y)
    assert search.best_params_ == {"estimator__max_depth": 3}
    assert_array_equal(
        search.predict_proba(X),
        AdaBoostClassifier(max_depth=3, n_estimators=5).fit(X, y).predict_proba(X),
    )
    by_tree = AdaBoostRegressor(DecisionTreeRegressor(max_depth=5)).fit(X, X[:, 0])
    assert_array_equal(
        by_tree.predict(X), AdaBoostRegressor(max_depth=5).fit(X, X[:, 0]).predict(X)
    )
    one_feature = AdaBoostClassifier(
        DecisionTreeClassifier(max_depth=1, max_features=1), n_estimators=1
    )
    assert (
        len(
            {
                one_feature.set_params(random_state=seed).fit(X, y).feature_importances_.argmax()
                for seed in range(9)
            }
        )
        > 2
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"estimator": "stump"}, "no fit method"),
        ({"estimator": LogisticRegression}, "an instance"),
        ({"estimator": DecisionTreeRegressor()}, "must be a classifier"),
        ({"estimator": LogisticRegression(), "max_depth": 4}, "max_depth=4 applies to"),
        ({"estimator": LogisticRegression(), "categorical_features": [0]}, "categorical_features"),
        ({"estimator": LinearSVC(), "algorithm": "SAMME.R"}, "no predict_proba"),
        ({"estimator": DecisionTreeClassifier(class_weight={0: -1})}, "class_weight"),
        ({"estimator": DecisionTreeClassifier(class_weight="even")}, "class_weight"),
        ({"estimator": DecisionTreeClassifier(max_depth=2), "max_depth": 4}, "max_depth"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(params, message):
    with pytest.raises((TypeError, ValueError), match=message):
        AdaBoostClassifier(**params).fit(*table())


@pytest.mark.parametrize(
    "params", [{"learning_rate": 50}, {"n_estimators": 5000, "max_depth": 5}], ids=str
)
@pytest.mark.parametrize("kind", ["SAMME", "SAMME.R", "R2"])
def test_extreme_settings_stay_finite(kind, params):
    X, y = classes(3, 120)
    model = (
        AdaBoostRegressor(**params)
        if kind == "R2"
        else AdaBoostClassifier(algorithm=kind, **params)
    )
    model.fit(X, y)
    results = [*model.history_.values(), model.predict_raw(X), model.sample_weights(X, y)]
    results += [] if kind == "R2" else [model.predict_proba(X), model.margins(X, y)]
    assert all(np.isfinite(result).all() for result in results)
    assert_allclose(model.feature_importances_.sum(), 1)


def test_early_stopping_on_unbalanced_classes_outlasts_a_flat_error_rate():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(3000, 5))
        y = X.sum(axis=1) + 2 * rng.normal(size=3000) > 4
        model = AdaBoostClassifier().fit(X[:500], y[:500], X_val=X[500:700], y_val=y[500:700])
        assert roc_auc_score(y[700:], model.decision_function(X[700:])) > 0.7


@pytest.mark.parametrize(
    ("name", "accepted", "refused"),
    [
        ("min_samples_leaf", [1, 0.1], [0, "sqrt", "log2"]),
        ("min_samples_split", [2, 1.0], [1, "sqrt", "log2"]),
    ],
)
def test_a_number_of_rows_is_a_count_or_a_share(name, accepted, refused):
    def fit_with(value):
        tree = DecisionTreeRegressor(**{name: value})
        AdaBoostRegressor(estimator=tree, n_estimators=1).fit(*table())

    for value in accepted:
        fit_with(value)
    for value in refused:
        with pytest.raises(ValueError, match=f"{name} must be"):
            fit_with(value)
