"""Categories are learned at any number of levels and classes, and never leak the target."""

import numpy as np
import pandas as pd
import pytest
import rboost
from sklearn.metrics import log_loss, mean_poisson_deviance, roc_auc_score

Classifier = rboost.GradientBoostingClassifier
Regressor = rboost.GradientBoostingRegressor
#: Both sides of each number of categories at which the inputs change.
LEVELS = [2, 10, 11, 32, 33, 253, 254, 600]


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


def shops(n_levels, n_rows, seed=0):
    rng = np.random.default_rng(seed)
    shop = rng.integers(n_levels, size=n_rows)
    return pd.DataFrame({"shop": pd.Categorical(shop), "x": rng.normal(size=n_rows)}), shop, rng


@pytest.mark.parametrize("n_levels", LEVELS)
def test_a_well_filled_category_keeps_its_level_and_its_slope(n_levels):
    X, shop, rng = shops(n_levels, 2000 + 60 * n_levels)
    truth = 2 * rng.normal(size=n_levels)[shop] + rng.choice([-1, 1], n_levels)[shop] * X.x
    y = truth + 0.2 * rng.normal(size=len(X))
    model = Regressor(n_estimators=300).fit(X[1000:], y[1000:])
    assert rmse(model, X[:1000], truth[:1000]) < 0.35  # Without the slopes it is 1.


@pytest.mark.parametrize("size", [2, 3, 4, 9, 11])
def test_small_categories_are_shrunk_about_as_far_as_is_best(size):
    rng = np.random.default_rng(0)
    effect = rng.normal(size=6000 // size)
    shop = rng.permutation(np.repeat(np.arange(len(effect)), size))
    X = pd.DataFrame({"shop": pd.Categorical(shop)})
    model = Regressor().fit(X, effect[shop] + rng.normal(size=len(X)))
    best = np.sqrt(1 / (1 + size))
    assert rmse(model, X, effect[shop]) < 1.12 * best


def test_small_categories_are_learned_under_very_uneven_weights():
    X, shop, rng = shops(1500, 7000)
    y = rng.normal(size=1500)[shop] + 0.5 * rng.normal(size=len(X))
    model = Regressor().fit(X[:5000], y[:5000], np.exp(2 * rng.normal(size=5000)))
    assert rmse(model, X[5000:], y[5000:]) < 0.85  # Without the categories it is 1.12.


@pytest.mark.parametrize("n_levels", [506, 507, 4048, 4049, 100_000])
def test_categories_past_the_last_group_are_still_learned(n_levels):
    X, shop, rng = shops(n_levels, 2000 + (20 if 1000 < n_levels < 10_000 else 6) * n_levels)
    y = rng.normal(size=n_levels)[shop] + 0.3 * rng.normal(size=len(X))
    model = Regressor(n_estimators=50).fit(X[2000:], y[2000:])
    assert rmse(model, X[:2000], y[:2000]) < 0.4


@pytest.mark.parametrize(
    "model",
    [Classifier(n_estimators=20), rboost.AdaBoostClassifier(max_leaf_nodes=64, max_depth=None)],
)
@pytest.mark.parametrize("n_classes", [2, 3, 10, 11, 40])
@pytest.mark.parametrize("rows_per_level", [4, 20])
def test_many_categories_tell_any_number_of_classes_apart(model, n_classes, rows_per_level):
    n_levels = 8000 // rows_per_level
    X, shop, rng = shops(n_levels, 9000)
    y = rng.integers(n_classes, size=n_levels)[shop]
    assert model.fit(X[1000:], y[1000:]).score(X[:1000], y[:1000]) > 0.9


@pytest.mark.parametrize("n_levels", [20, 300])
def test_a_category_keeps_its_own_spread(n_levels):
    X, shop, rng = shops(n_levels, 12_000 + 120 * n_levels)
    spread = rng.choice([0.3, 2], n_levels)[shop]
    model = Regressor(loss="quantile", quantile=0.8).fit(X, spread * rng.normal(size=len(X)))
    is_covered = spread * rng.normal(size=len(X)) <= model.predict(X)
    assert is_covered[spread < 1].mean() == pytest.approx(0.8, abs=0.04)
    assert is_covered[spread > 1].mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("loss", ["huber", "absolute_error"])
@pytest.mark.parametrize("n_levels", [30, 300, 1500])
@pytest.mark.parametrize("n_estimators", [100, "auto"])
def test_many_categories_do_not_help_trees_to_pick_out_outliers(loss, n_levels, n_estimators):
    X, _, rng = shops(n_levels, 8000)
    X["z"] = rng.normal(size=len(X))
    truth = X.x + np.sin(2 * X.z)
    y = truth + 0.3 * rng.normal(size=len(X)) + 1e4 * (rng.random(len(X)) < 0.02)
    model = Regressor(loss=loss, n_estimators=n_estimators).fit(X[:5000], y[:5000])
    assert rmse(model, X[5000:], truth[5000:]) < 0.3


@pytest.mark.parametrize("rows_per_level", [4, 100])
def test_categories_are_judged_after_the_offset(rows_per_level):
    n_levels = 8000 // rows_per_level
    X, shop, rng = shops(n_levels, 16_000)
    exposure = 5 * np.exp(rng.normal(size=n_levels))[shop]
    rate = np.exp(0.5 * rng.normal(size=n_levels))[shop]
    y = rng.poisson(exposure * rate)
    train, test = slice(8000), slice(8000, None)
    model = Regressor(loss="poisson").fit(X[train], y[train], offset=np.log(exposure[train]))
    # The textbook estimate under a gamma prior of the true mean and variance.
    claims, exposed = (np.bincount(shop[train], v[train], n_levels) for v in (y, exposure))
    credibility = ((claims + 3.5) / (exposed + 3.1))[shop] * exposure
    got = mean_poisson_deviance(y[test], model.predict(X[test], offset=np.log(exposure[test])))
    assert got < 1.1 * mean_poisson_deviance(y[test], credibility[test])


@pytest.mark.parametrize("n_regulars", [8, 150, 1000])
@pytest.mark.parametrize("model", [Classifier(), rboost.AdaBoostClassifier(max_depth=2)])
def test_a_new_category_is_treated_as_the_rare_ones_were(n_regulars, model):
    X, shop, rng = shops(n_regulars, 16_000)
    is_one_off = rng.random(len(X)) < 0.1
    X["shop"] = np.where(is_one_off, -1 - np.arange(len(X)), shop).astype(str)
    y = rng.random(len(X)) < np.where(is_one_off, 0.7, 0.1)
    chances = model.fit(X[:12_000], y[:12_000]).predict_proba(X[12_000:])[:, 1]
    assert chances[is_one_off[12_000:]].mean() == pytest.approx(0.7, abs=0.12)


@pytest.mark.parametrize("n_bands", [8, 60, 400])
def test_ordered_categories_keep_their_order_even_where_training_has_none(n_bands):
    rng = np.random.default_rng(0)
    age = rng.random(3000)
    X = pd.DataFrame({"band": pd.cut(age, np.linspace(0, 1, n_bands + 1))})
    y = 4 * age + 0.3 * rng.normal(size=len(X))
    model = Regressor().fit(X[:300], y[:300])
    assert rmse(model, X[300:], y[300:]) < 0.36

    rising = Regressor(monotonic_cst={"band": 1}, n_estimators=50).fit(X[:300], y[:300])
    assert np.all(np.diff(rising.predict(X.sort_values("band"))) >= 0)


@pytest.mark.parametrize(
    "make",
    [
        lambda **params: Classifier(n_estimators=100, **params),
        lambda **params: rboost.AdaBoostClassifier(max_depth=2, **params),
    ],
    ids=["gradient", "adaboost"],
)
@pytest.mark.parametrize("rows_per_id", [1, 2])
@pytest.mark.parametrize("balance", ["class weights", "whole weights", "copies"])
def test_an_id_does_not_give_a_class_away_through_its_weight(make, rows_per_id, balance):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(6000, 2)), columns=["a", "b"])
    y = (X.a + rng.normal(size=len(X)) > 1.7).to_numpy()
    X["id"] = (np.arange(len(X)) // rows_per_id).astype(str)
    times = np.where(y[:3000], 7, 1)
    rows = np.repeat(np.arange(3000), times if balance == "copies" else 1)
    model = make(class_weight="balanced" if balance == "class weights" else None)
    weights = times if balance == "whole weights" else None

    def auc(columns):
        model.fit(X[columns].iloc[rows], y[rows], weights)
        return roc_auc_score(y[3000:], model.predict_raw(X[columns][3000:]))

    assert auc(["a", "b", "id"]) > auc(["a", "b"]) - 0.02


@pytest.mark.parametrize("model", [Classifier(n_estimators=30), Regressor(n_estimators=30)])
def test_whole_weights_equal_repeated_rows_with_many_categories(model):
    X, shop, rng = shops(300, 2000)
    y = (rng.normal(size=300)[shop] + X.x > 0).to_numpy() * 1
    times = rng.integers(1, 4, len(X))
    rows = np.repeat(np.arange(len(X)), times)
    model.set_params(min_samples_leaf=1)
    weighted = model.fit(X, y, times).predict_raw(X)
    assert model.fit(X.iloc[rows], y[rows]).predict_raw(X) == pytest.approx(weighted, abs=1e-9)


@pytest.mark.parametrize("seed", range(24))
def test_a_useless_column_costs_only_a_few_percent(seed):
    rng = np.random.default_rng(seed)
    n_classes = [0, 2, 4, 12][seed % 4]
    n_levels = [12, 40, 250, 700, 2000, None][seed // 4]
    X = pd.DataFrame(rng.normal(size=(9000, 4))).add_prefix("x")
    X["useless"] = (rng.integers(n_levels, size=len(X)) if n_levels else X.index).astype(str)
    offset = rng.normal(size=len(X)) if n_classes < 3 and rng.random() < 0.5 else None
    y = (X.x0 + X.x1 * X.x2 + rng.normal(size=len(X))).to_numpy() + (
        0 if offset is None else offset
    )
    if n_classes:
        y = pd.qcut(y, n_classes, labels=False)
    by_target = np.where(y > np.median(y), 4.0, 1.0)
    weights = [np.ones(len(X)), rng.exponential(size=len(X)), by_target][rng.integers(3)]
    train, test = slice(3000), slice(3000, None)

    def loss(columns):
        model = (Classifier if n_classes else Regressor)(learning_rate=0.15)
        # Derived features double the time, so only a few cases of each kind have them.
        if seed % 5:
            model.set_params(derived_features=False)
        offsets = [None, None] if offset is None else [offset[train], offset[test]]
        model.fit(X[columns][train], y[train], weights[train], offset=offsets[0])
        if n_classes:
            chances = model.predict_proba(X[columns][test], offset=offsets[1])
            return log_loss(y[test], chances, sample_weight=weights[test])
        errors = model.predict(X[columns][test], offset=offsets[1]) - y[test]
        return np.sqrt(np.average(errors**2, weights=weights[test]))

    assert loss(X.columns) < 1.03 * loss(X.columns[:-1])
