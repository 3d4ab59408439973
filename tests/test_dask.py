"""Fits on a real cluster of separate processes."""

import asyncio
import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import rboost
import rboost.dask
from distributed import Client, LocalCluster
from helpers import mixed_frame, orders, output, table
from rboost.dask._worker import _n_threads
from scipy import sparse
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

#: The length and the worker of each partition of 1,500 rows.
LAYOUTS = {
    "one worker": [(700, 0), (800, 0)],
    "two, in turns": [(300, 0), (450, 1), (500, 0), (250, 1)],
    "three": [(500, 2), (500, 0), (500, 1)],
    "empty and uneven": [(0, 0), (10, 1), (1480, 2), (0, 1), (10, 0)],
}
SAMPLED = {"subsample": 0.7, "max_features": 0.6}


def start(n_workers):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        memory_limit=0,
        silence_logs=60,
    )


@pytest.fixture(scope="module")
def client():
    with start(3) as cluster, Client(cluster) as client:
        yield client


def spread(client, values, layout):
    """A Dask collection whose partitions lie where the layout says."""
    workers, ends = sorted(client.nthreads()), np.cumsum([length for length, _ in layout])
    parts = [
        getattr(values, "iloc", values)[end - length : end]
        for (length, _), end in zip(layout, ends, strict=True)
    ]
    futures = [
        client.scatter([part], workers=[workers[at]], hash=False)[0]
        for part, (_, at) in zip(parts, layout, strict=True)
    ]
    if hasattr(values, "iloc"):
        return dd.from_delayed(futures, meta=values.iloc[:0], verify_meta=False)
    arrays = [
        da.from_delayed(future, part.shape, meta=values[:0])
        for future, part in zip(futures, parts, strict=True)
    ]
    return da.concatenate(arrays)


def both(client, local, layout, X, y, **more):
    """The estimator fitted here, and its like on the cluster."""
    remote = getattr(rboost.dask, type(local).__name__)(**local.get_params(deep=False))
    lazy = {name: spread(client, values, layout) for name, values in more.items()}
    return local.fit(X, y, **more), remote.fit(
        spread(client, X, layout), spread(client, y, layout), **lazy
    )


def assert_same(local, remote):
    assert local.n_estimators_ > 1
    assert remote.tree_table() == local.tree_table()
    assert remote.model_.to_bytes() == local.model_.to_bytes()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_every_estimator_gives_one_machines_model(client, make, layout):
    frame, y = mixed_frame(1500)
    local = make(early_stopping=True, n_iter_no_change=3, max_depth=3, min_samples_leaf=2)
    local.set_params(**{name: value for name, value in SAMPLED.items() if hasattr(local, name)})
    more = {"qid": np.arange(1500) // 10} if "Ranker" in repr(local) else {}
    local, remote = both(client, local, layout, frame, pd.qcut(y, 3, labels=False), **more)
    assert_same(local, remote)
    assert (
        np.asarray(output(remote, spread(client, frame, layout)).compute()) == output(local, frame)
    ).all()


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_adaboosts_subsamples_and_tree_weights_give_one_machines_model(client, layout):
    frame, y = mixed_frame(1500)
    y = np.digitize(y, np.quantile(y, [0.8, 0.95]))
    tree = DecisionTreeClassifier(max_depth=2, min_samples_leaf=2, class_weight={0: 1, 1: 2, 2: 3})
    for params in ({}, {"subsample": "balanced"}, {"estimator": tree}):
        local = rboost.AdaBoostClassifier(n_estimators=6, **params)
        assert_same(*both(client, local, layout, frame, y))


def test_survival_labels_and_bands_are_one_machines(client):
    layout = LAYOUTS["empty and uneven"]
    frame, y = mixed_frame(1500)
    outcome = pd.DataFrame({"event": np.arange(1500) % 3 > 0, "time": np.exp(y).round() + 1})
    quick = {"n_estimators": 4, "max_depth": 3}
    survival = rboost.GradientBoostingSurvival(loss="aft", **quick)
    assert_same(*both(client, survival, layout, frame, outcome))
    labels = pd.DataFrame({"low": y < 2, "high": y > 4})
    local, remote = both(client, rboost.GradientBoostingClassifier(**quick), layout, frame, labels)
    assert_same(local, remote)
    lazy = spread(client, frame, layout)
    assert (remote.predict_proba(lazy).compute() == local.predict_proba(frame)).all(axis=None)
    bands = rboost.GradientBoostingRegressor(loss="quantile", max_depth=1, learning_rate=1.0)
    bands.set_params(cv=2, n_iter_no_change=1, splitter="best", subsample=1.0, max_features=1.0)
    assert_same(*both(client, bands, layout, frame, y))

    for estimator, target, message in [
        (rboost.dask.GradientBoostingSurvival(), outcome, 'use loss="aft"'),
        (rboost.dask.GradientBoostingRegressor(loss=lambda y, raw, rows: 0), y, "takes rows"),
        (rboost.dask.GradientBoostingRegressor(scoring="explained_variance"), y, "one machine"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.set_params(early_stopping=True, **quick).fit(
                lazy, spread(client, target, layout)
            )


def test_derived_features_are_one_machines(client):
    frame, y = orders(1500)
    weights, layout = np.random.default_rng(0).uniform(1, 2, 1500), LAYOUTS["two, in turns"]
    local = rboost.GradientBoostingRegressor(n_estimators=8, derived_features=True)
    local, remote = both(client, local, layout, frame, y, sample_weight=weights)
    assert {"price / area", "(shop, item)", '"late" in note'} <= set(remote.derived_features_)
    assert_same(local, remote)
    assert (remote.predict(spread(client, frame, layout)).compute() == local.predict(frame)).all()


def test_a_custom_learner_is_refused_on_a_cluster_and_works_in_memory(client):
    X, y = table(1500)
    model = rboost.dask.AdaBoostClassifier(GaussianNB(), n_estimators=3)
    with pytest.raises(TypeError, match="only rboost's own trees"):
        model.fit(spread(client, X, LAYOUTS["three"]), y)
    assert model.fit(X, y).score(X, y) > 0.7
    with pytest.raises(ValueError, match="need rboost's own trees"):
        model.predict(spread(client, X, LAYOUTS["three"]))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_groups_and_a_number_of_folds_give_one_machines_model(client, layout):
    frame, y = mixed_frame(1500)
    local = rboost.GradientBoostingRegressor(n_estimators=9, early_stopping=True, max_depth=3, cv=3)
    local, remote = both(client, local, layout, frame, y, groups=frame["shop"])
    assert_same(local, remote)
    X = spread(client, frame, layout)
    for groups in (frame["shop"].tolist(), X["shop"].astype("category")):
        assert_same(local, remote.fit(X, y, groups=groups))


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("order", ["shuffled", "x", "shop"])
def test_copies_and_many_categories_and_classes_give_one_machines_model(client, layout, order):
    rng = np.random.default_rng(0)
    shop = rng.integers(300, size=900)
    frame = pd.DataFrame({"shop": shop.astype(str), "x": rng.normal(size=900), "y": shop % 12})
    frame = frame.sample(1500, replace=True, random_state=0)
    frame = (frame if order == "shuffled" else frame.sort_values(order)).reset_index(drop=True)
    y = frame.pop("y").to_numpy()
    local = rboost.GradientBoostingClassifier(n_estimators=3, early_stopping=True, max_depth=2)
    assert_same(*both(client, local, layout, frame, y, sample_weight=1 + y / 7))


def test_a_worker_with_only_validation_rows_joins_a_fit_with_groups(client):
    X, y = table(600)
    groups = np.arange(400) // 7
    local = rboost.AdaBoostClassifier(n_estimators=9)
    local.fit(X[:400], y[:400], groups=groups, X_val=X[400:], y_val=y[400:])
    X_val = spread(client, X[400:], [(200, 2)])
    remote = rboost.dask.AdaBoostClassifier(n_estimators=9).fit(
        spread(client, X[:400], [(150, 0), (250, 1)]),
        y[:400],
        groups=groups,
        X_val=X_val,
        y_val=y[400:],
    )
    assert_same(local, remote)


def test_splitters_and_bad_groups_are_refused(client):
    X, y = table(1500)
    lazy = spread(client, X, LAYOUTS["three"])
    model = rboost.dask.AdaBoostClassifier(n_estimators=3)
    with_gap = np.append(np.arange(1499), np.nan)
    for groups in (with_gap, spread(client, with_gap, LAYOUTS["three"]), "shop", [1, 2]):
        with pytest.raises(ValueError, match="groups"):
            model.fit(lazy, y, groups=groups)
    with pytest.raises(ValueError, match='cv must be "auto" or a number of folds'):
        model.set_params(cv=KFold(3)).fit(lazy, y)
    assert model.fit(X, y).n_estimators_ == 3


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_ordered_categories_give_one_machines_model(client, layout):
    X, y = table(1500)
    X[:300, 0] = np.nan
    frame = pd.DataFrame({"band": pd.cut(X[:, 0], [-99, -50, -1, 0, 1, 50]), "x": X[:, -1]})
    local = rboost.GradientBoostingClassifier(n_estimators=5, max_depth=3)
    local, remote = both(client, local, layout, frame, y)
    assert_same(local, remote)
    assert len(remote.model_.categories[0]) == 5


@pytest.mark.parametrize("workers", [(0, 0), (0, 1)], ids=["one worker", "two workers"])
def test_partitions_that_disagree_on_an_order_have_none(client, workers):
    sizes = np.tile(["S", "M", "L"], 50)
    orders = (["S", "M", "L", "XL"], ["XL", "L", "M", "S"])
    parts = [pd.DataFrame({"size": pd.Categorical(sizes, order, ordered=True)}) for order in orders]
    addresses = sorted(client.nthreads())
    futures = [
        client.scatter([part], workers=[addresses[at]], hash=False)[0]
        for part, at in zip(parts, workers, strict=True)
    ]
    X = dd.from_delayed(futures, meta=parts[0].iloc[:0], verify_meta=False)
    model = rboost.dask.BoostingTreeRegressor(n_estimators=3).fit(X, np.tile([1, 2, 4], 100))
    assert model.model_.categories == [["L", "M", "S"]]


R, C = rboost.GradientBoostingRegressor, rboost.GradientBoostingClassifier
CASES = {
    "quantiles": R(n_estimators=4, loss="quantile", quantile=[0.2, 0.5], max_depth=3, **SAMPLED),
    "huber": R(n_estimators=4, loss="huber", max_depth=3, early_stopping=True, scoring="r2"),
    "poisson": R(n_estimators=5, loss="poisson", monotonic_cst={0: 1}, max_time=1000),
    "own loss": R(n_estimators=5, loss=lambda y, raw: (raw - y, 1.0), early_stopping=True),
    "symmetric": C(n_estimators=5, grow_policy="symmetric", class_weight="balanced"),
    "the default": C(learning_rate=1.0, n_iter_no_change=2, max_depth=2, validation_fraction=0.5),
    "deep": rboost.BoostingTreeRegressor(n_estimators=2, max_depth=None, learning_rate=0.5),
    "calibrated": rboost.AdaBoostClassifier(n_estimators=9, class_weight={0: 2}),
    "restarts": rboost.AdaBoostRegressor(
        n_estimators=30, max_depth=1, on_chance="restart", learning_rate=3
    ),
}


@pytest.mark.parametrize("local", CASES.values(), ids=CASES)
@pytest.mark.parametrize("weighted", [False, True])
def test_losses_weights_and_workers_of_one_row(client, local, weighted):
    X, y = table(1500)
    X[::7, 1], X[:1499, 2], y = np.nan, 3.0, y + (X[:, 1] > 1)
    weights = (
        np.where(np.arange(1500) % 9, np.linspace(0.01, 1, 1500), 0) if weighted else np.ones(1500)
    )
    more = {"sample_weight": weights} | ({"offset": X[:, 3] / 9} if isinstance(local, R) else {})
    assert_same(*both(client, local, [(1, 0), (1498, 1), (1, 2)], X, y, **more))


def test_the_score_of_quantiles_is_one_machines(client):
    X, y = table()
    model = rboost.dask.GradientBoostingRegressor(**CASES["quantiles"].get_params())
    model.fit(X, X[:, 0] + y)
    assert model.score(da.from_array(X, chunks=(70, -1)), y) == pytest.approx(model.score(X, y))


def test_outputs_of_unlike_scale(client):
    X, y = table(1500)
    Y = np.column_stack([y, 1e6 * X[:, 1], np.ones(1500)])
    local = R(n_estimators=9, early_stopping=True, multi_strategy="multi_output_tree")
    assert_same(*both(client, local, [(1, 0), (1498, 1), (1, 2)], X, Y))


def test_many_rows_on_threads_and_sparse_rows(client):
    X, y = table(200_000, 9)
    layout = [(130_000, 0), (70_000, 1)]
    assert_same(
        *both(client, C(n_estimators=3, max_depth=5, n_jobs=2), layout, X.astype(np.float32), y)
    )
    X = sparse.csr_matrix(np.where(X > 1.7, X, 0)[:1500])
    assert_same(*both(client, C(n_estimators=3), LAYOUTS["three"], X, y[:1500]))


def test_samples_of_rows_and_columns_give_one_machines_model(client):
    X, y = table(500_000, 12)
    X[::9, 0] = np.nan
    layout = [(200_001, 0), (99_999, 1), (200_000, 0)]
    local, remote = both(
        client, C(n_estimators=4, max_depth=3), layout, X, y, sample_weight=y + 0.5
    )
    exact = C(n_estimators=4, max_depth=3, subsample=1.0).fit(X, y, sample_weight=y + 0.5)
    assert local.tree_table() != exact.tree_table()
    assert_same(local, remote)
    X, y = table(1500, 30)
    local = C(n_estimators=9, max_features_per_tree=0.4, max_features=0.2)
    assert_same(*both(client, local, LAYOUTS["three"], X, y))


def test_workers_that_bundle_columns_differently_give_one_machines_model(client):
    # Only the first worker has enough rows to bundle its columns.
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (6000, 24)).astype(float)
    y = X @ rng.normal(size=24) + rng.normal(size=6000) > 0
    for local in (
        rboost.GradientBoostingClassifier(n_estimators=6, max_features_per_tree=0.3),
        rboost.AdaBoostClassifier(n_estimators=6, max_depth=3),
    ):
        assert_same(*both(client, local, [(5500, 0), (500, 1)], X, y))


def test_text_is_judged_by_the_cells_of_all_workers(client):
    X, y = table(1500)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(X[:, 1] > 2) * 20, "D")
    frame = pd.DataFrame({"size": X[:, 0].round(1).astype(str), "day": days.strftime("%d/%m/%Y")})
    frame.loc[3, "size"] = "unknown"
    local, remote = both(client, C(n_estimators=3), LAYOUTS["three"], frame, pd.Series(y))
    assert local.model_.feature_kinds == ["number", "instant"]
    assert_same(local, remote)


def test_labels_categories_and_validation_rows_that_one_worker_has(client):
    frame, y = mixed_frame(1500)
    frame = frame.assign(colour=frame["colour"].mask(np.arange(1500) < 700)).sort_values("shop")
    labels = pd.Series(
        np.where(np.arange(1500) > 1400, "rare", np.where(y[frame.index] > 3, "high", "low")),
        frame.index,
    )
    local = C(n_estimators=9, max_depth=3).fit(frame, labels, X_val=frame[::5], y_val=labels[::5])
    layout, held = [(700, 0), (800, 1)], [(300, 2)]
    remote = rboost.dask.GradientBoostingClassifier(n_estimators=9, max_depth=3).fit(
        spread(client, frame, layout),
        spread(client, labels, layout),
        X_val=spread(client, frame[::5], held),
        y_val=spread(client, labels[::5], held),
    )
    assert_same(local, remote)


@pytest.mark.parametrize("as_frame", [False, True])
def test_predictions_are_lazy_and_scores_whole(client, make, as_frame, tmp_path):
    X, y = table(1500)
    X = pd.DataFrame(X, np.arange(1500) * 2).add_prefix("x") if as_frame else X
    more = {"qid": np.arange(1500) // 10} if "Ranker" in repr(make()) else {}
    layout = LAYOUTS["empty and uneven"]
    local, remote = both(client, make(n_estimators=3, max_depth=2), layout, X, y, **more)
    lazy_X, weights = spread(client, X, layout), np.arange(1500) % 3
    for method in ["predict", "apply"] + ["shap_values"] * hasattr(local, "expected_value_"):
        lazy = getattr(remote, method)(lazy_X)
        assert isinstance(lazy, dd.Series | dd.DataFrame if as_frame else da.Array)
        # The last digits of SHAP values depend on the number of rows in a partition.
        tolerance = 1e-13 if method == "shap_values" else 0
        expected = getattr(local, method)(X)
        np.testing.assert_allclose(lazy.compute(), expected, atol=tolerance, rtol=0)
    lazy_more = {name: spread(client, values, layout) for name, values in more.items()}
    score = remote.score(
        lazy_X, spread(client, y, layout), spread(client, weights, layout), **lazy_more
    )
    assert score == pytest.approx(local.score(X, y, weights, **more))
    remote.save(tmp_path / "model")
    assert type(rboost.load(tmp_path / "model")) is type(local)
    assert (pickle.loads(pickle.dumps(remote)).predict(X) == local.predict(X)).all()


def test_chunks_of_any_shape_and_lazy_offsets(client):
    X, y = table(1500)
    lazy_X, offset = da.from_array(X, (400, 3)), da.from_array(X[:, 1], 999)
    remote = rboost.dask.GradientBoostingRegressor(n_estimators=3).fit(lazy_X, y, 2, offset=offset)
    local = R(n_estimators=3).fit(X, y, 2, offset=X[:, 1])
    assert (
        remote.predict(lazy_X, offset=offset).compute() == local.predict(X, offset=X[:, 1])
    ).all()


@pytest.mark.parametrize("as_frame", [False, True])
def test_offsets_of_any_kind(client, as_frame):
    X, y = table(60)
    frame = pd.DataFrame(X).add_prefix("x")
    lazy = dd.from_pandas(frame, 3)
    model = rboost.dask.GradientBoostingRegressor(n_estimators=2).fit(frame, y)
    for offset in (X[:, 0], frame["x0"], da.from_array(X[:, 0], 25), lazy["x0"]):
        found = model.predict(lazy if as_frame else da.from_array(X, (20, 4)), offset=offset)
        assert (np.asarray(found.compute()) == model.predict(X, offset=X[:, 0])).all()
    with pytest.raises(ValueError, match="sample_weight must be finite"):
        model.score(lazy, y, np.r_[np.nan, np.ones(59)])


def shuffled_rows():
    """A frame whose index is out of order, and a value for each of its rows."""
    X, y = table(200)
    index = np.random.default_rng(0).permutation(200)
    return pd.DataFrame(X, index).add_prefix("x"), pd.Series(y, index)


@pytest.mark.parametrize("name", ["y", "sample_weight", "offset", "qid", "groups", "y_val"])
def test_pandas_values_in_another_order_are_refused(client, name):
    frame, y = shuffled_rows()
    X = dd.from_pandas(frame, npartitions=2)
    arguments = {"y": y.sort_index(), "qid": np.arange(200) // 10}
    if name == "y_val":
        arguments |= {"X_val": X, "qid_val": arguments["qid"]}
    with pytest.raises(ValueError, match=f"^{name} does not have the index of X"):
        rboost.dask.GradientBoostingRanker(n_estimators=2).fit(X, **arguments | {name: y})


@pytest.mark.parametrize("labels", [int, str, lambda row: row // 3], ids=["int", "str", "repeated"])
def test_pandas_values_in_the_frames_order_are_paired(client, labels):
    frame, y = (values.rename(index=labels) for values in shuffled_rows())
    X = dd.from_pandas(frame, npartitions=2, sort=False)
    local = R(n_estimators=4).fit(frame, y, y + 1, offset=y / 4)
    remote = rboost.dask.GradientBoostingRegressor(n_estimators=4).fit(X, y, y + 1, offset=y / 4)
    assert_same(local, remote)
    assert remote.score(X, y) == pytest.approx(local.score(frame, y))
    assert (remote.predict(X, offset=y).compute() == local.predict(frame, offset=y)).all()
    with pytest.raises(ValueError, match="y does not have the index"):
        remote.score(X, y[::-1])
    with pytest.raises(ValueError, match="offset does not have the index"):
        remote.predict(X, offset=y[::-1])


@pytest.mark.parametrize("form", ["array", "dask array", "column"])
def test_a_few_columns_of_many_parquet_files(client, form, tmp_path):
    frame = pd.DataFrame(table(600, 12)[0]).add_prefix("x")
    for number in range(6):
        frame[100 * number :][:100].to_parquet(tmp_path / f"{number}.parquet", index=False)
    files = dd.read_parquet(tmp_path)
    names = ["x0", "x1", "x2", "x3"]
    y = frame["x11"].to_numpy()
    given = {"array": y, "dask array": da.from_array(y, 250), "column": files["x11"]}[form]
    local = R(n_estimators=3).fit(frame[names], y)
    remote = rboost.dask.GradientBoostingRegressor(n_estimators=3).fit(files[names], given)
    assert_same(local, remote)
    assert remote.score(files[names], given) == pytest.approx(local.score(frame[names], y))
    predicted = remote.predict(files[names], offset=given).compute()
    assert list(predicted) == list(local.predict(frame[names], offset=y))


def test_an_array_beside_a_column_of_many_parquet_files(client, tmp_path):
    X, _ = table(600, 12)
    dd.from_pandas(pd.DataFrame(X).add_prefix("x"), 6).to_parquet(tmp_path)
    y = dd.read_parquet(tmp_path)["x0"]
    remote = rboost.dask.GradientBoostingRegressor(n_estimators=3).fit(da.from_array(X, 250), y)
    assert_same(R(n_estimators=3).fit(X, X[:, 0]), remote)


def test_n_jobs_counts_from_a_workers_threads(client):
    assert [_n_threads(n_jobs, 6) for n_jobs in (None, -1, -2, -9, 3)] == [6, 6, 5, 1, 3]
    X, y = (spread(client, values, LAYOUTS["three"]) for values in table(1500))
    for n_jobs in (0, -1.5, "all"):
        with pytest.raises(ValueError, match="n_jobs"):
            rboost.dask.AdaBoostClassifier(n_jobs=n_jobs).fit(X, y)


def test_a_warm_start_may_lack_a_class(client, make_classifier):
    X, _ = table(3000)
    y = np.array(["a", "b", "c"])[np.digitize(X[:, 0], [-0.5, 0.5])]
    local = make_classifier(n_estimators=3, max_depth=1, class_weight="balanced").fit(X, y)
    remote = getattr(rboost.dask, type(local).__name__)(**local.get_params()).fit(X, y)
    batch = [values[y != "a"][:1500] for values in (X, y)]
    lazy = [spread(client, values, LAYOUTS["three"]) for values in batch]
    more = {"warm_start": True, "n_estimators": 6}
    assert_same(local.set_params(**more).fit(*batch), remote.set_params(**more).fit(*lazy))
    with pytest.raises(ValueError, match=r"'z'.*cannot add a class"):
        remote.fit(lazy[0], np.r_[batch[1][:-1], ["z"]])


def test_waiting_for_the_workers_piles_nothing_up(client, monkeypatch):
    X, y = (spread(client, values, LAYOUTS["three"]) for values in table(1500))
    model = rboost.dask.GradientBoostingRegressor(n_estimators=10**9, max_depth=2, max_time=0.5)
    monkeypatch.setattr("rboost.dask._client._POLL_SECONDS", 0.005)
    counts = []
    with ThreadPoolExecutor(1) as pool:
        fitting = pool.submit(model.fit, X, y)
        while not fitting.done():
            counts.append(len(asyncio.all_tasks(client.loop.asyncio_loop)))
            time.sleep(0.05)
    assert fitting.result().stop_reason_ == "max_time"
    assert max(counts) < counts[0] + 30


def test_what_cannot_be_done_is_refused(client):
    X, y = (spread(client, values, LAYOUTS["three"]) for values in table(1500))
    Classifier = rboost.dask.GradientBoostingClassifier
    with pytest.raises(ValueError, match="max_bins=None"):
        Classifier(max_bins=None).fit(X, y)
    with pytest.raises(ValueError, match=r"roc_auc.*one machine"):
        Classifier(scoring="roc_auc", n_estimators=9, early_stopping=True).fit(X, y)
    with pytest.raises(ValueError, match="query 71 of qid has rows in several partitions"):
        rboost.dask.GradientBoostingRanker().fit(X, y, qid=np.arange(1500) // 7)
    with pytest.raises(ValueError, match="y contains NaN"):
        rboost.dask.BoostingTreeRegressor().fit(X, np.where(np.arange(1500) == 1499, np.nan, 1))
    frame = dd.from_pandas(mixed_frame(40)[0], 2)
    with pytest.raises(ValueError, match="does not have the rows"):
        Classifier().fit(frame, frame["shop"].map_partitions(lambda part: part[::-1]))
    with pytest.raises(TypeError, match="in memory"):
        Classifier(n_estimators=1).fit(X, y).staged_predict(X)


def test_two_fits_at_once(client):
    X, y = table(1500)

    def fit(seed):
        assert_same(
            *both(
                client,
                C(n_estimators=30, max_depth=2, random_state=seed, **SAMPLED),
                LAYOUTS["three"][:: seed * 2 - 1],
                X,
                y,
            )
        )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, range(2)))


def is_idle(client):
    deadline = time.monotonic() + 20
    while any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values()):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize("layout", ["one worker", "three"])
def test_callbacks_run_here_and_an_interrupt_frees_the_workers(client, layout):
    X, y = (spread(client, values, LAYOUTS[layout]) for values in table(1500))
    model, seen = rboost.dask.GradientBoostingClassifier(n_estimators=10**9, max_depth=2), []
    model.fit(X, y, callbacks=[seen.append, lambda progress: progress.round == 3])
    assert [progress.train_loss for progress in seen] == list(model.history_["train_loss"])

    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 1.0)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    signal.signal(signal.SIGALRM, before)
    assert is_idle(client)
    assert model.n_estimators_ == 3


@pytest.mark.parametrize("victim", [0, 2])
def test_a_killed_worker_leaves_rounds_to_go_on_from(client, victim):
    X, y = table(1500)
    y = np.array(["no", "yes"], object)[y]
    client.wait_for_workers(3)
    settings = {"n_estimators": 30, "max_depth": 3, **SAMPLED}
    model, pid = (
        rboost.dask.GradientBoostingClassifier(**settings),
        sorted(client.run(os.getpid).items())[victim][1],
    )

    def kill(progress):
        if progress.round == 10:
            os.kill(pid, signal.SIGKILL)

    with pytest.raises(rboost.dask.WorkerLostError, match=r"holds 10 rounds.*warm_start"):
        model.fit(*(spread(client, values, LAYOUTS["three"]) for values in (X, y)), callbacks=kill)
    assert (model.stop_reason_, model.classes_.dtype) == ("worker_lost", object)
    client.wait_for_workers(3)
    model.set_params(warm_start=True).fit(
        *(spread(client, values, LAYOUTS["two, in turns"]) for values in (X, y))
    )
    assert_same(C(**settings).fit(X, y), model)


def test_a_worker_that_lacks_memory_raises_and_lives_on(client):
    def limit_address_space(room):
        import resource

        import psutil

        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        soft = hard if room is None else psutil.Process().memory_info().vms + room
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))

    client.wait_for_workers(3)
    X, y = np.zeros((100_010, 1)), np.arange(100_010) % 2000
    lazy = [spread(client, values, [(10, 0), (100_000, 1)]) for values in (X, y)]
    pids = client.run(os.getpid)
    # The second worker's scores need 1.6 GB.
    client.run(limit_address_space, 10**9)
    try:
        with pytest.raises(MemoryError, match="out of memory"):
            rboost.dask.GradientBoostingClassifier(n_estimators=1, n_jobs=1).fit(*lazy)
    finally:
        client.run(limit_address_space, None)
    assert client.run(os.getpid) == pids


def test_the_bar_is_all_that_a_slow_fit_prints(client, capsys, caplog):
    X, y = (spread(client, values, LAYOUTS["three"]) for values in table(1500))
    model = rboost.dask.GradientBoostingClassifier(
        verbose=1, learning_rate=0.5, max_depth=2, n_iter_no_change=2, derived_features=False
    )
    seen = []
    model.fit(X, y, callbacks=seen.append)
    shown = capsys.readouterr().err
    assert "trying recipes" in shown
    assert f"{model.n_estimators_}/{model.n_estimators_}" in shown
    assert [progress.round for progress in seen] == list(range(1, model.n_estimators_ + 1))
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []


def test_an_ordinary_estimator_points_here():
    frame, y = mixed_frame(20)
    with pytest.raises(TypeError, match=r"rboost\.dask"):
        R().fit(dd.from_pandas(frame, 2), y)


def test_a_worker_killed_while_nobody_listens(client):
    client.wait_for_workers(3)
    X, y = (spread(client, values, LAYOUTS["three"]) for values in table(1500))
    model = rboost.dask.GradientBoostingRegressor(n_estimators=10**9, max_depth=2)
    pid = min(client.run(os.getpid).values())

    def kill_in_mid_fit():
        while not all(
            client.run(lambda dask_worker: dask_worker.state.long_running != set()).values()
        ):
            time.sleep(0.05)
        time.sleep(2)
        os.kill(pid, signal.SIGKILL)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(kill_in_mid_fit)
        with pytest.raises(rboost.dask.WorkerLostError):
            model.fit(X, y)
    assert model.n_estimators_ > 0
    assert is_idle(client)
