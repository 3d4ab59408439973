"""Held-out rows stand for new rows, however the training rows are related or sorted."""

import numpy as np
import pandas as pd
import pytest
import rboost
from scipy.signal import lfilter
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, TimeSeriesSplit

Classifier = rboost.GradientBoostingClassifier
Regressor = rboost.GradientBoostingRegressor


def reported(model):
    return model.history_["validation_loss"][-1]


def loss_on(model, X, y):
    """The loss in the units of the history."""
    if hasattr(model, "classes_"):
        return log_loss(y, model.predict_proba(X), labels=model.classes_)
    return np.mean((model.predict(X) - y) ** 2)


def patients(n_people, seed, visits=6):
    """Each person's visits are neighbours, look alike and share one outcome."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(n_people, 5))
    is_ill = traits[:, 0] + 1.2 * rng.normal(size=n_people) > 0
    person = np.repeat(np.arange(n_people), visits)
    X = pd.DataFrame(traits[person] + 0.1 * rng.normal(size=(len(person), 5))).add_prefix("x")
    return X, is_ill[person].astype(int), person + n_people * seed


def independent(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4))).add_prefix("x")
    y = np.sin(3 * X.x0) + X.x0 + X.x1 * X.x2 + 0.2 * rng.normal(size=n_rows)
    return X, y.to_numpy()


def rows_held_out(X, y, **params):
    """The targets of the training rows and of the held-out ones, as a loss function sees them."""
    seen = {}

    def spy(y, raw):
        seen[y.tobytes()] = y.copy()
        return raw - y, np.ones_like(raw)

    groups = params.pop("groups", None)
    params = {"n_estimators": 1, "early_stopping": True} | params
    Regressor(loss=spy, **params).fit(X, y, groups=groups)
    return sorted(seen.values(), key=len)


@pytest.mark.parametrize("key", [None, "number", "text", "site"])
def test_neighbouring_rows_of_one_person_do_not_leak(key):
    def frame(n_people, seed):
        X, y, person = patients(n_people, seed)
        keys = {"number": person, "text": person.astype(str), "site": person % n_people // 100}
        return (X.assign(key=keys[key]) if key else X), y

    model = Classifier().fit(*frame(300, 0))
    loss = loss_on(model, *frame(2000, 1))
    assert loss < 0.66  # A coin gets 0.69.
    assert reported(model) == pytest.approx(loss, abs=0.1)


@pytest.mark.parametrize(
    "model",
    [
        Classifier(),
        Classifier(early_stopping=True),
        Classifier(cv=3, derived_features=False),
        rboost.AdaBoostClassifier(max_depth=3, n_estimators=100),
        rboost.AdaBoostClassifier(max_depth=3, n_estimators="auto"),
    ],
    ids=["default", "one booster", "three folds", "calibration", "adaboost"],
)
def test_groups_keep_shuffled_people_apart(model):
    X, y, person = patients(400, 0)
    order = np.random.default_rng(0).permutation(len(y))
    test = patients(2000, 1)[:2]
    leaky = loss_on(model.fit(X.iloc[order], y[order]), *test)
    honest = loss_on(model.fit(X.iloc[order], y[order], groups=person[order]), *test)
    assert honest < 0.68 < leaky


@pytest.mark.parametrize("model", [Classifier(), rboost.AdaBoostClassifier(max_depth=4)])
@pytest.mark.parametrize("kind", ["repeated", "bootstrap", "oversampled"])
def test_copies_of_a_row_stay_on_one_side(kind, model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5))
    y = (X[:, 0] + 1.5 * rng.normal(size=len(X)) > (1.8 if kind == "oversampled" else 0)) * 1
    times = {"repeated": 4, "bootstrap": rng.poisson(3, 700), "oversampled": 1 + 4 * y[:700]}[kind]
    rows = rng.permutation(np.repeat(np.arange(700), times))
    model.fit(X[rows], y[rows])
    weights = 1 + 4 * y[700:] if kind == "oversampled" else None
    assert log_loss(y[700:], model.predict_proba(X[700:]), sample_weight=weights) < 0.68


@pytest.mark.parametrize("noise", [0, 0.1])
def test_rows_that_are_equal_by_chance_are_not_taken_for_copies(noise):
    rng = np.random.default_rng(0)
    X = rng.integers(2, size=(2000, 4))
    parity = X.sum(axis=1) % 2 + X[:, 0]
    model = Regressor().fit(X, parity + noise * rng.normal(size=len(X)))
    assert root_mean_squared_error(parity, model.predict(X)) < 0.05


def test_shops_with_attributes_of_their_own_are_not_taken_for_copies():
    rng = np.random.default_rng(0)
    shop = rng.integers(80, size=4000)
    X, effect = rng.normal(size=(80, 4))[shop], rng.normal(size=80)[shop]
    model = Regressor().fit(X, effect + 0.3 * rng.normal(size=len(X)))
    assert root_mean_squared_error(effect, model.predict(X)) < 0.1


def daily(days, seed):
    """Ten rows a day, with a shock that all of a day's rows share."""
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(len(days)), 10)
    X = pd.DataFrame({"x": rng.normal(size=len(day)), "rain": rng.normal(size=len(days))[day]})
    y = X.x + rng.normal(size=len(days))[day] + 0.3 * rng.normal(size=len(day))
    return X, y.to_numpy(), days[day]


@pytest.mark.parametrize("form", ["sorted", "shuffled", "number", "absent"])
@pytest.mark.parametrize("params", [{}, {"early_stopping": True}], ids=["default", "one booster"])
def test_rows_of_one_day_do_not_leak(form, params):
    def frame(days, seed):
        X, y, day = daily(days, seed)
        if form != "absent":
            X["day"] = day if form == "number" else pd.to_datetime(day, unit="D")
        order = np.random.default_rng(0).permutation(len(y)) if form == "shuffled" else slice(None)
        return X.iloc[order], y[order]

    model = Regressor(**params).fit(*frame(np.arange(400), 0))
    loss = loss_on(model, *frame(np.arange(400, 1400), 1))
    assert loss < 1.4  # Nothing gets below 1.09.
    assert reported(model) == pytest.approx(loss, rel=0.35)


def test_the_latest_dates_are_held_out_and_then_trained_on():
    day = np.random.default_rng(0).permutation(6000)
    X = pd.DataFrame({"born": pd.to_datetime(-day[::-1], unit="D")})
    X["day"] = pd.to_datetime(day, unit="D")
    held_out, _, everything = rows_held_out(
        X, day * 1.0, n_estimators="auto", early_stopping="auto"
    )
    assert sorted(held_out) == pytest.approx(np.arange(6000 - len(held_out), 6000))
    assert 1150 <= len(held_out) <= 1250
    assert len(everything) == 6000

    # One booster is not fitted again, so it must not lose all of the latest rows.
    held_out, training = rows_held_out(X, day * 1.0)
    assert np.count_nonzero(np.diff(np.sort(held_out)) > 1) <= 3
    assert np.count_nonzero(training >= 4800) > 800


@pytest.mark.parametrize("by", ["y", "x0", "-x0", ["flag", "x0"], "shop", "shop number"], ids=str)
def test_sorted_rows_lose_nothing(by):
    def frame(n_rows, seed):
        X, y = independent(n_rows, seed)
        shop = np.random.default_rng(seed + 9).integers(100, size=n_rows)
        X["flag"] = X.x3 > 0
        if "shop" in by:
            X["shop"] = shop if by == "shop number" else shop.astype(str)
            y = y + np.sin(shop * 7.0)
        return X, y

    X, y = frame(3000, 0)
    columns = X.assign(**{"y": y, "-x0": -X.x0, "shop number": X.get("shop")})
    order = columns.sort_values(by, kind="stable").index
    test = frame(5000, 1)
    model = Regressor(learning_rate=0.2, derived_features=by in ("y", "shop"))
    shuffled = loss_on(model.fit(X, y), *test)
    assert loss_on(model.fit(X.iloc[order], y[order]), *test) < 1.08 * shuffled


@pytest.mark.parametrize("n_values", [250, None])
def test_rows_sorted_by_a_number_with_a_jagged_effect_lose_nothing(n_values):
    rng = np.random.default_rng(0)
    X = rng.random((6000, 2))
    X[:, 0] = np.floor(X[:, 0] * n_values) if n_values else X[:, 0]
    y = np.sin(50 * X[:, 0]) + 0.3 * rng.normal(size=len(X))
    order = X[:3000, 0].argsort()
    assert loss_on(Regressor().fit(X[order], y[order]), X[3000:], y[3000:]) < 0.13


def test_a_drift_along_a_row_counter_is_not_taken_for_something_to_learn():
    rng = np.random.default_rng(0)
    drift = lfilter([0.3], [1, -0.95], rng.normal(size=3000))
    X = np.c_[np.arange(3000), rng.normal(size=3000)]
    assert reported(Regressor().fit(X, X[:, 1] + drift)) > 0.5 * drift.var()


@pytest.mark.parametrize("rows_per_shop", [12, 15, 17, 45, 55, 200])
def test_rows_sorted_by_a_category_keep_every_category_in_training(rows_per_shop):
    rng = np.random.default_rng(0)
    shop = np.repeat(np.arange(60), rows_per_shop)
    X = pd.DataFrame({"shop": shop.astype(str), "x": rng.normal(size=len(shop))})
    y = 3 * rng.normal(size=60)[shop] + X.x + 0.1 * rng.normal(size=len(X))
    model = Regressor(learning_rate=0.2, derived_features=False).fit(X, y)
    assert reported(model) < 0.3  # A shop that was never seen would cost 9.


@pytest.mark.parametrize("size", [2, 3, 4, 5, 6, 11])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_every_class_of_two_rows_is_held_out_and_trained_on(size, is_sorted):
    y = np.r_[np.zeros(600, int), np.repeat([1, 2, 3], size), 4]
    rng = np.random.default_rng(size)
    y = y if is_sorted else rng.permutation(y)
    seen = {}

    def spy(y, raw):
        seen[len(y)] = set(y.ravel())
        return rng.normal(size=raw.shape), np.ones_like(raw)

    model = Classifier(loss=spy, n_estimators=1, early_stopping=True)
    model.fit(rng.normal(size=(len(y), 3)), y)
    assert [seen[count] for count in sorted(seen)] == [{0, 1, 2, 3}, {0, 1, 2, 3, 4}]


def test_a_rare_class_among_many_rows_gets_enough_held_out():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400_000, 2))
    y = np.isin(np.arange(len(X)), rng.choice(len(X), 12, replace=False))
    X[y] += 3
    model = Classifier(early_stopping=True, scoring="roc_auc", n_estimators=30).fit(X, y)
    assert model.history_["validation_score"][-1] > 0.9


@pytest.mark.parametrize("n_folds", [2, 3, 7])
def test_random_folds_hold_each_row_out_once_and_groups_whole(n_folds):
    X, y = independent(420, 0)[0], np.arange(420.0)
    sides = rows_held_out(X, y, cv=n_folds, groups=y // 10)
    held_out = [side for side in sides if len(side) == 420 // n_folds]
    assert sorted(np.concatenate(held_out)) == list(y)
    assert all(set(np.unique(side // 10, return_counts=True)[1]) == {10} for side in sides)
    assert len(sides[-1]) == 420


def test_a_splitter_gives_the_folds_and_all_rows_are_trained_on():
    X, y = independent(600, 0)
    splits = list(TimeSeriesSplit(2).split(X))
    sides = {side.tobytes() for side in rows_held_out(X, y, cv=TimeSeriesSplit(2))}
    assert sides == {y[rows].tobytes() for split in splits for rows in split} | {y.tobytes()}


def test_the_reported_loss_is_that_of_the_same_folds_made_by_hand():
    X, y = independent(900, 0)
    params = {"n_estimators": 300, "early_stopping": True, "n_iter_no_change": 5}
    by_hand = [
        Regressor(**params).fit(X.iloc[train], y[train], X_val=X.iloc[test], y_val=y[test])
        for train, test in KFold(3).split(X)
    ]
    model = Regressor(cv=KFold(3), **params).fit(X, y)
    assert reported(model) == pytest.approx(np.mean([reported(fold) for fold in by_hand]))
    refitted = Regressor(n_estimators=model.n_estimators_).fit(X, y)
    assert np.array_equal(model.predict(X), refitted.predict(X))


def test_groups_that_cannot_be_held_out_are_refused():
    X, y = independent(200, 0)
    with pytest.raises(ValueError, match="groups has too few"):
        Regressor().fit(X, y, groups=np.zeros(200))
    rows = np.arange(200)
    with pytest.raises(ValueError, match="groups divides a query"):
        rboost.GradientBoostingRanker().fit(X, y > 0, qid=rows // 10, groups=rows // 15)
