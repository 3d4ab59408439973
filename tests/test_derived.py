"""The search for derived features finds what is there, and leaves alone what it must."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import rboost
from helpers import fit, orders, table
from numpy.testing import assert_allclose, assert_array_equal
from rboost._ensemble import Ensemble
from sklearn.metrics import log_loss, root_mean_squared_error

N_ROWS = 1500
QUICK = {"learning_rate": 0.25, "n_iter_no_change": 8}
Regressor = partial(rboost.GradientBoostingRegressor, **QUICK)
Classifier = partial(rboost.GradientBoostingClassifier, **QUICK)


def ratio(rng, n_rows):
    X = pd.DataFrame(rng.lognormal(size=(n_rows, 4)), columns=list("abcd"))
    return X, np.sin(4 * np.log(X.a / X.c))


def direction(rng, n_rows):
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)) * [1, 100, 0.01, 1, 1], columns=list("abcde"))
    return X, 2.0 * (X.a + X.b / 100 - X.c * 100 > 0)


def pair_of_categories(rng, n_rows):
    shop, item = rng.integers(20, size=(2, n_rows))
    X = pd.DataFrame({"shop": shop, "item": item, "kind": rng.integers(4, size=n_rows)})
    return X.astype("category"), np.random.default_rng(0).normal(size=(20, 20))[shop, item]


def relative(rng, n_rows):
    town, excess = rng.integers(30, size=n_rows), rng.normal(size=n_rows)
    X = pd.DataFrame({"price": excess + 3.0 * (town * 7 % 30), "town": pd.Categorical(town)})
    return X, excess


def times(rng, n_rows):
    return pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(10**8, size=n_rows), "s")


def date_parts(rng, n_rows):
    X = pd.DataFrame({"time": times(rng, n_rows)})
    return X, (X.time.dt.hour > 17) + 1.0 * (X.time.dt.day_of_week >= 5)


def date_difference(rng, n_rows):
    start, days = times(rng, n_rows), rng.integers(30, size=n_rows)
    return pd.DataFrame({"start": start, "end": start + pd.to_timedelta(days, "D")}), days / 10


def words(rng, n_rows):
    vocabulary = ["Broken", "great", *(f"word{number}" for number in range(40))]
    text = pd.Series([", ".join(rng.choice(vocabulary, 8)) + "!" for _ in range(n_rows)])
    return text.to_frame("review"), 2.0 * text.str.contains("great") - text.str.contains("Broken")


#: Data that one kind of feature explains, and a part of that feature's name.
KINDS = {
    ratio: "a / c",
    direction: " * b ",
    pair_of_categories: "(shop, item)",
    relative: "price - mean(price by town)",
    date_parts: "hour(time)",
    date_difference: "end - start",
    words: '"broken" in review',
}


def rows_of(kind, n_rows=N_ROWS, seed=1):
    rng = np.random.default_rng(seed)
    X, signal = kind(rng, n_rows)
    return X, np.asarray(signal + rng.normal(size=n_rows) / 10)


def error(model, kind):
    X, y = rows_of(kind, seed=2)
    return root_mean_squared_error(y, model.predict(X))


@pytest.mark.filterwarnings("ignore:no tree does better than chance")
@pytest.mark.parametrize("params", [{}, {"n_estimators": 60, "derived_features": True}])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_found_and_lowers_the_error_on_new_rows(kind, params):
    X, y = rows_of(kind)
    model = Regressor(**params).fit(X, y)
    plain = Regressor(**params | {"derived_features": False}).fit(X, y)
    assert any(KINDS[kind] in name for name in model.derived_features_)
    assert plain.derived_features_ == []
    assert error(model, kind) < 0.9 * error(plain, kind)


@pytest.mark.parametrize("kind", [ratio, pair_of_categories, words])
def test_features_help_with_classes_weights_and_copies(kind):
    (X, y), (X_new, y_new) = rows_of(kind), rows_of(kind, seed=2)
    edges = np.quantile(y, [0.3, 0.7])
    repeated = np.r_[np.arange(N_ROWS), np.arange(N_ROWS // 3)]
    weights = np.random.default_rng(0).uniform(0.5, 2, len(repeated))
    with_features, without = (
        Classifier(derived_features=wanted)
        .fit(X.iloc[repeated], np.digitize(y, edges)[repeated], weights)
        .predict_proba(X_new)
        for wanted in ("auto", False)
    )
    classes = np.digitize(y_new, edges)
    assert log_loss(classes, with_features) < 0.95 * log_loss(classes, without)


@pytest.mark.parametrize(
    "make",
    [
        partial(Regressor, loss="absolute_error"),
        partial(Regressor, loss="poisson"),
        partial(Regressor, loss=lambda y, raw: (raw - y, 1.0)),
        partial(Regressor, max_bins=None),
        partial(Regressor, early_stopping=True),
        partial(rboost.GradientBoostingRanker, **QUICK),
    ],
)
def test_other_losses_and_settings_find_features_too(make):
    X, y = rows_of(ratio, 1000)
    assert "a / c" in fit(make(), X, (2 * y + 3).round().clip(0)).derived_features_


def test_given_validation_rows_judge_the_features():
    (X, y), (X_val, y_val) = rows_of(date_parts), rows_of(date_parts, seed=2)
    assert Regressor().fit(X, y, X_val=X_val, y_val=y_val).derived_features_
    model = Regressor(early_stopping=True).fit(X, y, X_val=X_val, y_val=y_val[::-1])
    assert model.derived_features_ == []


@pytest.mark.parametrize("seed", range(3))
def test_features_of_noise_do_not_fool_the_held_out_rows(seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(400, 12))).add_prefix("x")
    for kind in (pair_of_categories, date_parts, words):
        X = X.join(kind(rng, len(X))[0])
    y = rng.normal(size=len(X))
    model = Regressor().fit(X[:300], y[:300])
    assert min(recipe["validation_loss"] for recipe in model.recipes_) > 0.9 * y[:300].var()
    assert root_mean_squared_error(y[300:], model.predict(X[300:])) < 1.07 * y[300:].std()


@pytest.mark.parametrize(
    "params",
    [
        {"n_estimators": 20},
        {"max_depth": 1},
        {"max_leaf_nodes": 2},
        {"interaction_cst": "no_interactions"},
    ],
)
def test_auto_derives_nothing_for_a_fixed_or_an_additive_model(params):
    X, y = rows_of(date_difference, 300)
    assert Regressor(**params).fit(X, y).derived_features_ == []


def test_step_functions_are_refused_with_derived_features():
    model = Regressor(max_depth=1, derived_features=True).fit(*rows_of(date_parts, 300))
    with pytest.raises(ValueError, match="derived_features=False"):
        model.step_functions()


def test_a_monotone_column_is_not_derived_from():
    X, y = rows_of(ratio)
    y = y + np.sin(4 * np.log(X.b / X.d))
    model = Regressor(monotonic_cst={"a": 1}).fit(X, y)
    assert "b / d" in model.derived_features_
    for row in range(20):
        line = X.iloc[[row] * 50].assign(a=np.geomspace(0.01, 100, 50))
        assert (np.diff(model.predict(line)) >= -1e-12).all()
    with pytest.raises(ValueError, match="earlier model derives"):
        model.set_params(warm_start=True, n_estimators=9999, monotonic_cst={"b": 1}).fit(X, y)


def test_columns_that_may_not_interact_add_up():
    X, y = rows_of(ratio)
    y = y + np.sin(4 * np.log(X.a / X.b))
    model = Regressor(interaction_cst=[["a", "c"], ["b", "d"]]).fit(X, y)
    assert "a / c" in model.derived_features_
    first, second = X[:200], X[200:400].set_axis(range(200))
    swapped = [
        one.assign(b=other.b, d=other.d) for one, other in [(first, second), (second, first)]
    ]
    assert_allclose(sum(map(model.predict, swapped)), model.predict(first) + model.predict(second))


def test_threads_and_layouts_do_not_change_the_features():
    X, y = orders(1200)
    reordered = X.astype({"shop": "category"}).iloc[:, ::-1].copy()[X.columns]
    one, other = Regressor(n_jobs=1).fit(X, y), Regressor(n_jobs=3).fit(reordered, y)
    assert one.derived_features_
    assert one.model_.to_bytes() == other.model_.to_bytes()


def test_the_unit_of_all_columns_does_not_matter():
    X, y = rows_of(ratio, 600)
    predictions = [Regressor().fit(X * unit, y).predict(X * unit) for unit in (1, 2.0**200)]
    assert_array_equal(*predictions)


def test_extreme_and_missing_values_are_taken():
    X, y = table(600)
    X[::5, 0], X[1::5, 1], X[2::9, 2], X[3::9, 3], X[4::50, 1] = 0, np.nan, np.inf, 1e308, -1e308
    assert np.isfinite(Regressor().fit(X, y).predict(X)).all()


def test_a_warm_start_goes_on_with_the_same_features():
    X, y = orders(1200)
    model = Regressor(n_estimators=10, learning_rate=0.1, derived_features=True).fit(X, y)
    before, names = model.predict(X), model.derived_features_
    model.set_params(warm_start=True, n_estimators=40).fit(X[::-1], y[::-1])
    assert set(model.derived_features_) == set(names) != set()
    assert_array_equal(list(model.staged_predict(X))[9], before)
    assert root_mean_squared_error(y, model.predict(X)) < 0.8 * root_mean_squared_error(y, before)


def test_short_names_stay_categories():
    rng = np.random.default_rng(0)
    make, model = rng.integers(40, size=(2, 1000))
    X = pd.DataFrame({"car": [f"make{a} model{b}" for a, b in zip(make, model, strict=True)]})
    assert Regressor().fit(X, make % 2).derived_features_ == []


@pytest.mark.parametrize("separator", ["|", "; "])
def test_short_lists_of_tags_are_read_tag_by_tag(separator):
    tags = [f"tag{letter}" for letter in "abcdefghijklmnop"]
    pairs = np.sort(np.random.default_rng(0).choice(tags, (1000, 2)))
    X = pd.DataFrame({"tags": [separator.join(pair) for pair in pairs]})
    y = (pairs == "tagd").any(axis=1) * 1.0
    in_another_order = pd.DataFrame({"tags": [separator.join(pair[::-1]) for pair in pairs]})
    assert Regressor().fit(X, y).score(in_another_order, y) > 0.95


def test_a_column_in_categorical_features_gives_no_words():
    X, y = rows_of(words, 300)
    X["noise"] = np.arange(300) % 7
    assert Regressor(categorical_features=["review"]).fit(X, y).derived_features_ == []


def test_a_model_does_not_store_texts_that_it_has_no_use_for():
    X, y = rows_of(words)
    assert len(Regressor().fit(X, y).model_.categories[0]) < 10


def test_a_sample_without_the_rare_positive_rows_does_not_end_the_fit():
    X, y = table(300_000, 2)[0], np.zeros(300_000)
    y[[10, 150_000, 290_000]] = 1
    for seed in range(3):
        model = Regressor(loss="poisson", n_estimators=1, derived_features=True, random_state=seed)
        assert model.fit(X, y).predict(X[:9]) == pytest.approx(1e-5, rel=0.5)


@pytest.mark.parametrize("params", [{"early_stopping": True}, {"max_bins": None}])
def test_with_several_folds_one_booster_is_not_fooled_by_words_of_noise(params):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in row) for row in rng.integers(600, size=(600, 30))]
    y = rng.normal(size=600)
    model = Regressor(cv=5, **params).fit(pd.DataFrame({"text": texts, "x": rng.random(600)}), y)
    assert model.history_["validation_loss"][-1] > 0.95 * y.var()


def test_combinations_past_the_limit_keep_their_commonest_categories():
    rng = np.random.default_rng(0)
    pairs = np.r_[rng.integers(15, size=(40_000, 2)), rng.integers(2000, size=(150_000, 2))]
    effects = rng.normal(size=(15, 15))
    y = effects[*(pairs % 15).T] * (pairs < 15).all(axis=1) + rng.normal(size=len(pairs)) / 10
    order = rng.permutation(len(y))
    model = Regressor(n_estimators=8, learning_rate=0.6, derived_features=True)
    model.set_params(categorical_features=[0, 1]).fit(pairs[order], y[order])
    (combination,) = Ensemble(model.model_._core).derived
    assert len(combination.detail) == 2**17
    assert root_mean_squared_error(y[:40_000], model.predict(pairs[:40_000])) < 0.2
