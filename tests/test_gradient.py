"""Gradient boosting: losses against scikit-learn, and the effect of each parameter."""

from functools import partial

import numpy as np
import pytest
import rboost
from helpers import PLAIN, mixed_frame, table
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn import datasets, ensemble, metrics

Classifier = partial(rboost.GradientBoostingClassifier, n_estimators=40, learning_rate=0.1, **PLAIN)
Regressor = partial(rboost.GradientBoostingRegressor, n_estimators=40, learning_rate=0.1, **PLAIN)
Ranker = partial(rboost.GradientBoostingRanker, n_estimators=40, learning_rate=0.1, **PLAIN)
POLICIES = ["depthwise", "leafwise", "symmetric"]
DEVIANCES = {
    "squared_error": metrics.mean_squared_error,
    "absolute_error": metrics.mean_absolute_error,
    "quantile": partial(metrics.mean_pinball_loss, alpha=0.8),
    "poisson": metrics.mean_poisson_deviance,
    "gamma": metrics.mean_gamma_deviance,
    "tweedie": partial(metrics.mean_tweedie_deviance, power=1.5),
}


def positive(n_rows=2000):
    X, y = datasets.make_friedman1(n_rows, 6, noise=1, random_state=0)
    return X, np.exp(y / 8)


def leaf_sizes(model, X):
    return [np.bincount(leaves) for leaves in model.apply(X).T]


@pytest.mark.parametrize("loss", [*DEVIANCES, "huber"])
def test_regression_losses_are_as_good_as_sklearn(loss):
    X, y = positive(6000)
    ours = Regressor(
        loss=loss, quantile=0.8, n_estimators=100, max_leaf_nodes=15, min_samples_leaf=20
    )
    if loss == "huber":
        theirs = ensemble.GradientBoostingRegressor(
            loss=loss, max_leaf_nodes=15, max_depth=None, min_samples_leaf=20
        )
    else:
        theirs = ensemble.HistGradientBoostingRegressor(
            loss=loss.replace("tweedie", "gamma"), quantile=0.8, max_leaf_nodes=15
        )
    measure = DEVIANCES.get(loss, metrics.mean_absolute_error)
    found = [measure(y[3000:], m.fit(X[:3000], y[:3000]).predict(X[3000:])) for m in (ours, theirs)]
    assert found[0] < 1.04 * found[1]
    if loss in DEVIANCES:
        assert_allclose(ours.history_["train_loss"][-1], measure(y[:3000], ours.predict(X[:3000])))


@pytest.mark.parametrize(
    ("loss", "n_classes"), [("log_loss", 2), ("log_loss", 4), ("exponential", 2)]
)
def test_classification_losses_are_as_good_as_sklearn(loss, n_classes):
    X, y = datasets.make_classification(
        5000, 8, n_informative=5, n_classes=n_classes, random_state=0
    )
    settings = {"loss": loss, "n_estimators": 40, "max_depth": 3, "min_samples_leaf": 5}
    models = Classifier(**settings), ensemble.GradientBoostingClassifier(**settings)
    found = [
        metrics.log_loss(y[2000:], m.fit(X[:2000], y[:2000]).predict_proba(X[2000:]))
        for m in models
    ]
    assert found[0] < 1.03 * found[1]


def test_trees_equal_those_of_sklearns_histogram_booster():
    X, y = table(2000)
    X = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X.round(1))
    settings = {"max_leaf_nodes": 8, "min_samples_leaf": 30, "l2_regularization": 2.0}
    theirs = ensemble.HistGradientBoostingClassifier(max_iter=10, **settings).fit(X, y)
    assert_allclose(
        Classifier(n_estimators=10, **settings).fit(X, y).predict_proba(X),
        theirs.predict_proba(X),
        atol=1e-6,
    )


def test_quantiles_cover_their_share_and_never_cross():
    X, y = positive(4000)
    quantiles = [0.1, 0.45, 0.55, 0.9]
    predicted = (
        Regressor(loss="quantile", quantile=quantiles, max_depth=3, n_estimators=80)
        .fit(X[:3000], y[:3000])
        .predict(X[3000:])
    )
    assert (np.diff(predicted) >= 0).all()
    assert_allclose((y[3000:, None] <= predicted).mean(axis=0), quantiles, atol=0.07)


@pytest.mark.parametrize("quantiles", [[0.5], [0.2, 0.5, 0.9]])
def test_the_score_of_quantiles_is_their_mean_r2(quantiles):
    X, y = positive(500)
    weights = np.arange(500) % 3
    model = Regressor(loss="quantile", quantile=quantiles, n_estimators=10).fit(X, y)
    columns = model.predict(X).reshape(500, -1).T
    expected = np.mean([metrics.r2_score(y, column, sample_weight=weights) for column in columns])
    assert model.score(X, y, weights) == pytest.approx(expected)
    assert list(model.staged_score(X, y, weights))[-1] == pytest.approx(expected)


def test_one_column_does_not_score_several_targets():
    X, y = positive(500)
    model = Regressor(n_estimators=2).fit(X, np.column_stack([y, -y]))
    with pytest.raises(ValueError, match="for each prediction"):
        model.score(X, y)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "poisson"])
def test_several_outputs_equal_separate_fits(loss):
    X, y = positive(500)
    targets = np.column_stack([y, 1000 / y])
    separate = [Regressor(loss=loss).fit(X, target).predict(X) for target in targets.T]
    assert_allclose(
        Regressor(loss=loss).fit(X, targets).predict(X), np.transpose(separate), rtol=1e-12
    )


def test_an_offset_acts_as_exposure():
    rng = np.random.default_rng(0)
    X, exposure = rng.normal(size=(4000, 3)), rng.uniform(1, 3, 4000)
    counts = rng.poisson(exposure * np.exp(X[:, 0] / 2))
    by_offset = Regressor(loss="poisson", max_depth=2, max_bins=None).fit(
        X, counts, offset=np.log(exposure)
    )
    by_weight = Regressor(loss="poisson", max_depth=2, max_bins=None).fit(
        X, counts / exposure, exposure
    )
    assert_allclose(by_offset.predict(X), by_weight.predict(X), rtol=1e-6)
    assert_allclose(by_offset.predict(X, offset=np.log(exposure)), exposure * by_offset.predict(X))
    assert_allclose(by_offset.predict(X, offset=np.log(2)), 2 * by_offset.predict(X))
    assert by_offset.score(X, counts, offset=np.log(exposure)) > by_offset.score(X, counts) + 0.2
    with pytest.raises(ValueError, match="offset_val"):
        by_offset.fit(X, counts, offset=np.log(exposure), X_val=X, y_val=counts)


def _softmax_derivatives(y, raw):
    chances = softmax(raw, axis=1)
    return chances - np.eye(3)[y.astype(int)], chances * (1 - chances)


@pytest.mark.parametrize(
    ("make", "loss", "n_classes", "function"),
    [
        (Regressor, "squared_error", 0, lambda y, raw: (raw - y, np.ones_like(y))),
        (Regressor, "poisson", 0, lambda y, raw: (np.exp(raw) - y, np.exp(raw))),
        (Classifier, "log_loss", 2, lambda y, raw: (expit(raw) - y, expit(raw) * expit(-raw))),
        (Classifier, "log_loss", 3, _softmax_derivatives),
    ],
)
def test_a_function_reproduces_the_built_in_loss(make, loss, n_classes, function):
    X, y = positive(600)
    y = np.argsort(np.argsort(y)) * n_classes // 600 if n_classes else y
    weights = np.random.default_rng(0).uniform(1, 2, 600)
    built_in, custom = (
        make(loss=choice, max_depth=3).fit(X, y, weights) for choice in (loss, function)
    )
    assert_allclose(custom.predict_raw(X), built_in.predict_raw(X), atol=1e-8)
    factor = 1 if n_classes else 2
    assert_allclose(
        factor * np.diff(custom.history_["train_loss"]),
        np.diff(built_in.history_["train_loss"]),
        rtol=0.01,
    )


@pytest.mark.parametrize(
    "result", [None, (1, 2, 3), (np.zeros(3), np.ones(3)), (np.full(300, np.nan), 1)]
)
def test_a_bad_loss_function_is_named(result):
    with pytest.raises(ValueError, match="loss function"):
        Regressor(loss=lambda y, raw: result).fit(*table())


def test_the_ranker_learns_and_scores_like_sklearn():
    rng = np.random.default_rng(0)
    X, qid = rng.normal(size=(4000, 5)), rng.integers(200, size=4000)
    # A query's level says nothing about the order within it, and so must not be learned.
    X[:, 4] = qid % 2
    y = np.clip(X[:, 0] + X[:, 1] * X[:, 2] + 1, 0, 3).round() + X[:, 4]
    model = Ranker().fit(X[qid < 150], y[qid < 150], qid=qid[qid < 150])
    X, y, qid = X[qid >= 150], y[qid >= 150], qid[qid >= 150]
    scores = model.predict(X)
    expected = np.mean(
        [metrics.ndcg_score([2 ** y[qid == q] - 1], [scores[qid == q]], k=10) for q in set(qid)]
    )
    assert model.score(X, y, qid=qid) == pytest.approx(expected, abs=2e-3)
    assert expected > 0.95
    assert model.feature_importances_[4] < 0.02
    with pytest.raises(ValueError, match="qid"):
        Ranker().fit(X, y)


@pytest.mark.parametrize("policy", POLICIES)
def test_size_limits_hold(policy):
    X, y = positive()
    make = partial(Regressor, grow_policy=policy, n_estimators=5)
    assert {len(sizes) for sizes in leaf_sizes(make(max_depth=3).fit(X, y), X)} == {8}
    assert {len(sizes) for sizes in leaf_sizes(make(max_leaf_nodes=11).fit(X, y), X)} == {11}
    for weights in (None, np.random.default_rng(0).uniform(0.1, 9, len(y))):
        assert 70 <= min(map(min, leaf_sizes(make(min_samples_leaf=70).fit(X, y, weights), X))) < 90


def test_policies_differ_as_they_should():
    X, y = positive()
    models = {
        p: Regressor(grow_policy=p, n_estimators=1, max_leaf_nodes=16).fit(X, y) for p in POLICIES
    }
    assert (
        models["leafwise"].score(X, y)
        > models["depthwise"].score(X, y)
        > models["symmetric"].score(X, y)
    )
    # Four questions in all cut each feature's range into at most four pieces between them.
    lines = [
        np.where(np.arange(6) == i, np.linspace(0, 1, 500)[:, None], row)
        for i in range(6)
        for row in X[:30]
    ]
    cuts = {
        (at // 30, cut)
        for at, line in enumerate(lines)
        for cut in np.flatnonzero(np.diff(models["symmetric"].predict(line)))
    }
    assert len(cuts) == 4


def test_penalties_and_minimum_gain_follow_their_formulas():
    X, y = np.repeat([[0], [1]], 10, axis=0), np.repeat([-2.0, 2.0], 10)
    make = partial(Regressor, n_estimators=1, learning_rate=1.0, l2_regularization=0.0)
    assert make(l2_regularization=10.0).fit(X, y).predict([[1]]) == pytest.approx(20 / (10 + 10))
    assert make(l1_regularization=5.0).fit(X, y).predict([[1]]) == pytest.approx((20 - 5) / 10)
    assert make(learning_rate=0.25).fit(X, y).predict([[1]]) == pytest.approx(0.5)
    assert make(min_split_gain=79.0).fit(X, y).predict([[1]]) == pytest.approx(2)
    with pytest.warns(UserWarning, match="prior"):
        assert make(min_split_gain=81.0).fit(X, y).predict([[1]]) == 0


@pytest.mark.parametrize(
    "params", [{"subsample": 0.5}, {"max_features": 0.4}, {"max_features": "sqrt"}], ids=str
)
@pytest.mark.parametrize("policy", POLICIES)
def test_sampling_follows_the_seed(params, policy):
    X, y = positive(500)
    a, b, c = (
        Regressor(**params, grow_policy=policy, random_state=seed).fit(X, y) for seed in (1, 1, 2)
    )
    assert_array_equal(a.predict(X), b.predict(X))
    assert not np.array_equal(a.predict(X), c.predict(X))
    assert_allclose(a.history_["train_loss"][-1], np.mean((a.predict(X) - y) ** 2))


def test_loss_settings_and_bins_have_an_effect():
    X, y = positive(500)
    for loss, name, values in (
        ("huber", "huber_quantile", (0.3, 0.99)),
        ("tweedie", "power", (1.1, 1.9)),
    ):
        a, b = (Regressor(loss=loss, **{name: value}).fit(X, y).predict(X) for value in values)
        assert not np.allclose(a, b)
    assert len(np.unique(Regressor(max_bins=4).fit(X[:, :1], y).predict(X[:, :1]))) == 4


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("loss", [*DEVIANCES, "huber", "log_loss", "exponential"])
def test_monotone_constraints_hold_under_every_loss(loss, policy):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(800, 3))
    y = np.exp(
        2 * X[:, 0]
        + np.sin(14 * X[:, 0])
        - X[:, 1]
        + np.cos(9 * X[:, 1]) * X[:, 2]
        + rng.normal(size=800) / 3
    )
    is_class = loss in ("log_loss", "exponential")
    model = (Classifier if is_class else Regressor)(
        loss=loss, grow_policy=policy, monotonic_cst=[1, -1, 0], subsample=0.8
    )
    model.fit(np.where(rng.random(X.shape) < 0.05, np.nan, X), y > np.median(y) if is_class else y)
    for column, sign in ((0, 1), (1, -1)):
        lines = np.repeat(X[:40, None], 100, axis=1)
        lines[:, :, column] = np.linspace(0, 1, 100)
        rises = sign * np.diff(model.predict_raw(lines.reshape(-1, 3)).reshape(40, 100))
        assert rises.min() >= 0
        assert rises.sum(axis=1).mean() > 0.2


def test_monotone_constraints_take_names_and_refuse_what_has_no_order():
    frame, y = mixed_frame()
    by_name = Regressor(monotonic_cst={"size": -1}).fit(frame, y).predict(frame)
    assert_array_equal(by_name, Regressor(monotonic_cst=[-1, 0, 0, 0]).fit(frame, y).predict(frame))
    with pytest.raises(ValueError, match="colour"):
        Regressor(monotonic_cst={"colour": 1}).fit(frame, y)
    with pytest.raises(ValueError, match="more than two classes"):
        Classifier(monotonic_cst={"size": 1}).fit(frame, np.arange(len(y)) % 3)


@pytest.mark.parametrize("policy", POLICIES)
def test_interaction_constraints_keep_groups_additive(policy):
    X = np.random.default_rng(0).normal(size=(2000, 3))
    y = X[:, 0] * X[:, 1] + X[:, 1] * X[:, 2] + X.sum(axis=1)
    model = Regressor(interaction_cst=[[0, 1]], grow_policy=policy).fit(X, y)

    def interaction(column):
        a, b, swap = X[:200], X[200:400], np.arange(3) == column
        return np.abs(
            model.predict(a)
            + model.predict(b)
            - model.predict(np.where(swap, a, b))
            - model.predict(np.where(swap, b, a))
        ).max()

    assert interaction(2) < 1e-9 < 0.5 < interaction(0)


def test_a_stump_finds_the_best_set_of_categories(make):
    codes = np.arange(600) % 12
    y = np.isin(codes, [1, 4, 5, 10]).astype(int)
    model = make(n_estimators=1, max_depth=1, categorical_features=[0])
    arguments = (
        {"qid": np.arange(600) // 12} if isinstance(model, rboost.GradientBoostingRanker) else {}
    )
    leaves = model.fit(codes[:, None], y, **arguments).apply(codes[:, None])[:, 0]
    assert len(set(zip(leaves, y, strict=True))) == len(set(leaves)) == 2


@pytest.mark.parametrize("l2", [0.0, 1.0])
def test_very_unbalanced_classes_do_not_diverge(l2):
    rng = np.random.default_rng(0)
    X, y = (
        rng.normal(size=(20_000, 5)),
        rng.choice(6, 20_000, p=[0.99, 0.004, 0.003, 0.002, 0.0005, 0.0005]),
    )
    X[:, 0] += y
    model = Classifier(n_estimators=100, learning_rate=0.3, l2_regularization=l2).fit(
        X[:10_000], y[:10_000]
    )
    assert model.history_["train_loss"].max() < 0.1
    assert model.score(X[10_000:], y[10_000:]) > 0.98


@pytest.mark.parametrize("n_rows", [3000, 140_000])
def test_heavy_tails_and_skewed_weights_learn_as_with_float_sums(n_rows):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 50, (n_rows, 2)).astype(float)
    y, weights = (
        np.sin(X[:, 0] / 5) + X[:, 1] / 30 + rng.standard_t(1.2, n_rows) / 50,
        rng.lognormal(0, 3, n_rows),
    )
    settings = {"max_leaf_nodes": 12, "min_samples_leaf": 20, "l2_regularization": 1.0}
    theirs = ensemble.HistGradientBoostingRegressor(max_iter=20, early_stopping=False, **settings)
    for w in (None, weights):
        ours, reference = (
            np.median(np.abs(m.fit(X, y, w).predict(X) - y))
            for m in (Regressor(n_estimators=20, **settings), theirs)
        )
        assert ours < 1.02 * reference


@pytest.mark.parametrize("loss", ["poisson", "gamma", "tweedie"])
def test_the_unit_of_a_positive_target_does_not_matter(loss):
    X, y = positive(500)
    scores = [Regressor(loss=loss).fit(X, y * unit).score(X, y * unit) for unit in (1, 1e-9, 1e9)]
    assert_allclose(scores, scores[0], atol=0.01)


@pytest.mark.parametrize("make", [Regressor, rboost.BoostingTreeRegressor])
def test_two_levels_learn_xor(make):
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (20, 1)), np.tile([0, 1, 1, 0], 20)
    assert make(max_depth=2).fit(X, y).score(X, y) > 0.99


def test_random_thresholds_differ_by_seed_and_still_learn():
    X, y = np.arange(40)[:, None], np.arange(40) > 20
    models = [Classifier(splitter="random", random_state=seed).fit(X, y) for seed in range(12)]
    assert all(model.score(X, y) > 0.9 for model in models)
    assert len({model.predict_raw(X).tobytes() for model in models}) == 12


def test_many_categories_are_learned_without_leaking_the_target():
    rng = np.random.default_rng(0)
    codes, effects = rng.integers(2000, size=30_000), rng.normal(size=2000)
    X, noise = codes[:, None], rng.normal(size=30_000)
    for y, least in ((effects[codes] + noise, 0.35), (noise, -0.02)):
        model = Regressor(categorical_features=[0]).fit(X[:20_000], y[:20_000])
        assert model.score(X[20_000:], y[20_000:]) > least


@pytest.mark.parametrize(
    ("first", "same_link", "other_link"),
    [("squared_error", "huber", "poisson"), ("poisson", "gamma", "absolute_error")],
)
def test_warm_start_allows_another_loss_with_the_same_link(first, same_link, other_link):
    X, _ = table()
    y = np.exp(X[:, 0])
    model = rboost.GradientBoostingRegressor(loss=first, n_estimators=2, warm_start=True).fit(X, y)
    before = model.predict(X)
    model.set_params(n_estimators=9, loss=same_link).fit(X, y)
    assert_allclose(list(model.staged_predict(X))[1], before)
    assert model.history_["train_loss"][-1] < model.history_["train_loss"][1]
    with pytest.raises(ValueError, match="same link function"):
        model.set_params(n_estimators=10, loss=other_link).fit(X, y)
    with pytest.raises(ValueError, match="same number of outputs"):
        model.set_params(loss=first).fit(X, np.c_[y, y])
