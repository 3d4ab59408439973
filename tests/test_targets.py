"""Targets and weights as users hold them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rboost
from helpers import CLASSIFIERS, PLAIN, fit, fitted_output, mixed_frame, output, separates, table
from numpy.testing import assert_allclose, assert_array_equal
from rboost._targets import factorize
from sklearn.base import is_classifier
from sklearn.ensemble import HistGradientBoostingRegressor


def unsampled(make, **params):
    """The estimator with nothing drawn or held out."""
    model = make(min_samples_leaf=1, **params)
    return model.set_params(
        **{k: v for k, v in (PLAIN | {"calibrate": False}).items() if k in model.get_params()}
    )


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([b"a", b"b"]),
        np.array([False, True]),
        np.array([-1, 1], "i1"),
        np.array([7, 2**64 - 1], "u8"),
        np.array([0.0, 3.0], "f4"),
        np.array(["x", "yy"], object),
        np.array(["2020-01-01", "2021-01-01"], "M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(make_classifier, labels, tmp_path):
    X, y = table()
    make_classifier().fit(X, labels[y]).save(tmp_path / "model")
    expected = labels[make_classifier().fit(X, y).predict(X)]
    for model in (rboost.load(tmp_path / "model"), rboost.Model.load(tmp_path / "model")):
        assert_array_equal(model.predict(X), expected, strict=True)


@pytest.mark.parametrize("n_rows", [999, 1000])
@pytest.mark.parametrize(
    "labels",
    [
        np.array([False, True]),
        np.array([-1, 0], np.int8),
        np.array([-128, 127], np.int8),
        np.array([0, 1, 2], ">i4"),
        np.array([1, 3, 255], np.uint8),
        np.array([0, 5, 2**64 - 1], np.uint64),
        np.array([-1.0, 1.0], np.float32),
        np.array([0.0, 1.0, 2.0]),
        np.array([7]),
    ],
)
def test_numbers_are_factorized_as_numpy_does(labels, n_rows):
    y = np.random.default_rng(0).choice(labels, n_rows)
    distinct, codes = factorize(y, "y", n_rows)
    assert distinct.dtype == np.unique(y).dtype
    assert_array_equal(distinct, labels)
    assert_array_equal(distinct[codes], y)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_many_labels_are_checked_for_nan(bad):
    with pytest.raises(ValueError, match="NaN or infinity"):
        factorize(np.resize([0.0, bad], 2000), "y", 2000)


def test_labels_as_series_categories_and_columns(make_classifier):
    X, y = table()
    labels = np.array(["b", "a"], object)[y]
    expected = make_classifier().fit(X, labels).predict(X)
    for form in (
        pd.Series(labels, dtype="category"),
        pd.Categorical(labels, ["z", "b", "a"]),
        pl.Series(labels.tolist()),
        labels.tolist(),
    ):
        saved = make_classifier().fit(X, form).model_.to_bytes()
        assert_array_equal(rboost.Model.from_bytes(saved).predict(X), expected)
    with pytest.warns(UserWarning, match="column-vector"):
        assert_array_equal(make_classifier().fit(X, labels[:, None]).predict(X), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_missing_targets_are_refused(make, bad):
    X, y = table()
    with pytest.raises(ValueError, match="y contains NaN"):
        fit(make(), X, [bad, *y[1:]])


def test_a_list_of_mixed_labels_is_read_as_numpy_reads_it(make_classifier):
    X, y = table()
    labels = [1 if label else "none" for label in y]
    model = make_classifier().fit(X, labels)
    assert model.classes_.tolist() == ["1", "none"]
    assert model.score(X, labels) == make_classifier().fit(X, np.array(labels)).score(X, labels)


def test_targets_of_the_wrong_kind_are_refused(make_classifier):
    X, y = table()
    for target, message in (
        (X[:, 0], "continuous"),
        (np.array(["a", 1] * 150, object), "mixes"),
        (["a", np.nan] * 150, "NaN"),
        (np.c_[y, y, y + 2], "1d|label"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            make_classifier().fit(X, target)
    with pytest.raises(ValueError, match="y_val holds the label 2"):
        make_classifier().fit(X, y, X_val=X, y_val=y + 1)


@pytest.mark.parametrize(
    ("loss", "bad"), [("poisson", -1), ("tweedie", -1), ("gamma", 0), ("squared_error", 1e101)]
)
def test_targets_outside_the_domain_are_refused(loss, bad):
    with pytest.raises(ValueError, match=f"{loss}|limit"):
        rboost.GradientBoostingRegressor(loss=loss).fit(table()[0], [bad] + [1.0] * 299)


@pytest.mark.parametrize(
    "y",
    [np.zeros(160, int), np.arange(160) // 159, np.arange(1600) // 16],
    ids=["one class", "one row", "100 classes"],
)
@pytest.mark.parametrize("n_estimators", [5, "auto"])
def test_awkward_classes_fit(make_classifier, y, n_estimators):
    X = table(len(y))[0] + y[:, None]
    proba = make_classifier(n_estimators=n_estimators).fit(X, y).predict_proba(X)
    assert proba.shape == (len(y), y.max() + 1)
    assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.parametrize("change", [lambda y: y + 1e9, lambda y: y * 1e-9, lambda y: y * 1e9])
@pytest.mark.parametrize("rate", [0.5, 1.0])
def test_the_scale_of_the_target_does_not_matter(make_regressor, change, rate):
    X, _ = table(500)
    y, make = X[:, 0] + X[:, 1] ** 2, lambda: make_regressor(learning_rate=rate, n_estimators=60)
    assert make().fit(X, change(y)).score(X, change(y)) == pytest.approx(
        make().fit(X, y).score(X, y), abs=3e-3
    )


@pytest.mark.parametrize("weights", [None, np.linspace(1, 2, 4000)], ids=["plain", "weighted"])
def test_a_group_a_million_times_smaller_is_learned(weights):
    X, _ = table(4000)
    X[:, 3] = small = np.arange(4000) % 2 == 0
    X[:, 1] = X[:, 1].round().clip(-1, 1)
    y = np.where(small, X[:, 0], 1e6 * (5 + X[:, 1]))
    settings = {
        "learning_rate": 0.3,
        "max_depth": 6,
        "max_leaf_nodes": None,
        "min_samples_leaf": 5,
        "l2_regularization": 0.0,
    }
    models = (
        rboost.GradientBoostingRegressor(n_estimators=100, **PLAIN, **settings),
        HistGradientBoostingRegressor(**settings),
    )
    ours, theirs = (model.fit(X, y, weights).score(X[small], y[small]) for model in models)
    assert ours > theirs - 0.01 > 0.9


@pytest.mark.parametrize(
    "name",
    [name for name in rboost.__all__ if name.endswith(("Classifier", "Regressor", "Ranker"))],
)
def test_twenty_separable_rows_are_learned_under_the_defaults(name):
    X, y = np.r_[0:10, 20:30][:, None], np.arange(20) // 10
    assert separates(fit(getattr(rboost, name)(), X, y), X, y)


@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_bad_weights_are_refused(make, bad):
    X, y = table()
    for weights in (np.r_[bad, np.ones(299)], np.zeros(300), np.ones(299), np.ones((300, 2))):
        with pytest.raises(ValueError, match="sample_weight"):
            fit(make(), X, y, weights)


def test_tiny_weights_learn_as_unit_weights(make):
    X, y = table()
    assert_array_equal(fitted_output(make, X, y, np.full(300, 1e-9)), fitted_output(make, X, y))


def test_one_enormous_weight_does_not_hide_the_split(make):
    X, _ = table(2000)
    y = (X[:, 1] > 0) * 1
    X[:, 1] += y
    model = fit(make(), X, y, np.r_[1e12, np.ones(1999)])
    assert np.corrcoef(model.predict_raw(X), y)[0, 1] > 0.9


def test_rows_of_no_weight_are_no_rows(make):
    frame, y = mixed_frame()
    y, ghosts = (y > 3) * 1, np.arange(600) % 5 == 0
    wild = frame.assign(
        size=np.where(ghosts, 1e300, frame["size"]), shop=np.where(ghosts, "ghost", frame["shop"])
    )
    qid = {"qid": np.arange(600) // 50} if make.func is rboost.GradientBoostingRanker else {}
    model = make(early_stopping=True).fit(wild, np.where(ghosts, 10**9, y), ~ghosts, **qid)
    expected = make(early_stopping=True).fit(
        frame[~ghosts], y[~ghosts], **{k: v[~ghosts] for k, v in qid.items()}
    )
    assert model.model_.to_bytes() == expected.model_.to_bytes()


@pytest.mark.parametrize("n_rows", [40, 3000])
def test_whole_weights_are_repeats(make, n_rows):
    if make.func in (rboost.AdaBoostRegressor, rboost.GradientBoostingRanker):
        pytest.skip("R2 draws its rows, and a repeated row would add pairs to its query")
    X, y = table(n_rows)
    counts = np.random.default_rng(0).integers(0, 5, n_rows)
    repeated = unsampled(make).fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_array_equal(output(unsampled(make).fit(X, y, counts), X), output(repeated, X))


def test_class_weights_are_sample_weights(make_classifier):
    X, y = table()
    for class_weight, factors in (({1: 3}, [1, 3]), ("balanced", 150 / np.bincount(y))):
        expected = fitted_output(make_classifier, X, y, np.take(factors, y))
        assert_array_equal(
            fitted_output(make_classifier, X, y, class_weight=class_weight), expected
        )
    with pytest.raises(ValueError, match="class_weight"):
        make_classifier(class_weight={"1": 3}).fit(X, y)


@pytest.mark.parametrize("kind", ["xor", "constant"])
def test_without_a_weak_learner_the_prior_is_predicted(make, kind):
    if kind == "xor" and make.func in (rboost.AdaBoostRegressor, rboost.GradientBoostingRanker):
        pytest.skip("draws and ties in rank break the balance of XOR")
    X, y = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (20, 1)), np.tile([0, 1, 1, 0], 20)
    if kind == "constant":
        X, y = X * 0, (np.arange(80) < 20) * 1
    with pytest.warns(UserWarning, match="prior") as caught:
        model = fit(unsampled(make, max_depth=1), X, y)
    assert (len(caught), model.stop_reason_, model.n_estimators_) == (1, "no_weak_learner", 0)
    prior = 0 if make.func is rboost.GradientBoostingRanker else y.mean()
    assert_allclose(output(model, X)[:, 1] if is_classifier(model) else output(model, X), prior)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_predict_is_the_argmax_at_every_stage(make_classifier, n_classes):
    rng = np.random.default_rng(0)
    X, y = rng.integers(0, 2, (48, 3)), np.arange(48) % n_classes
    model = make_classifier(min_samples_leaf=1).fit(X, y)
    for labels, proba in zip(model.staged_predict(X), model.staged_predict_proba(X), strict=True):
        assert_array_equal(labels, proba.argmax(axis=1))


def chunks(values, **options):
    """Two dictionary-encoded chunks, each with a dictionary of its own."""
    halves = values[:101], values[101:]
    return pa.chunked_array([pa.array(half).dictionary_encode(**options) for half in halves])


ENCODED = {
    "array": lambda values: pa.array(values).dictionary_encode(),
    "chunks": chunks,
    "null in the dictionary": lambda values: chunks(values, null_encoding="encode"),
    "table": lambda values: pa.table({"values": chunks(values)}),
    "batch": lambda values: pa.record_batch({"values": pa.array(values).dictionary_encode()}),
    "pandas": lambda values: pd.Series(pd.arrays.ArrowExtensionArray(chunks(values))),
}


@pytest.mark.filterwarnings("ignore:A column-vector")
@pytest.mark.parametrize("encode", ENCODED.values(), ids=ENCODED)
@pytest.mark.parametrize(
    ("estimator", "name", "kind"),
    [
        (rboost.AdaBoostClassifier, "y", str),
        (rboost.GradientBoostingClassifier, "y", int),
        (rboost.GradientBoostingRegressor, "y", float),
        (rboost.GradientBoostingRegressor, "sample_weight", float),
        (rboost.GradientBoostingRegressor, "groups", str),
        (rboost.GradientBoostingRanker, "qid", str),
    ],
)
def test_dictionary_encoded_values_keep_their_nulls(encode, estimator, name, kind):
    X, y = table()
    values = [kind(value) for value in np.digitize(X[:, 0], [-1, 0, 1]).tolist()]

    def fitted(given):
        return estimator(n_estimators=3).fit(X, **{"y": y} | {name: given})

    assert_array_equal(fitted(encode(values)).predict(X), fitted(values).predict(X))
    with pytest.raises(ValueError, match=rf"{name}.*(NaN|missing|finite)"):
        fitted(encode([*values[:-1], None]))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_tied_votes_go_to_the_most_probable_class(n_classes):
    # Fits seldom give exact ties, so these come from a prior of equally frequent classes.
    X = np.zeros((60, 1))
    y = np.arange(60) % n_classes
    for make in CLASSIFIERS.values():
        with pytest.warns(UserWarning, match="prior"):
            model = make().fit(X, y)
        assert_allclose(model.predict_proba(X), 1 / n_classes)
        assert_array_equal(model.predict(X), model.predict_proba(X).argmax(axis=1))
