"""Features as users hold them give the model of clean data, or an error that names the cause."""

import datetime as dt
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rboost
from helpers import fit, fitted_output, mixed_frame, output, separates, table
from numpy.testing import assert_array_equal
from scipy import sparse


def unaligned(array):
    packed = np.zeros(array.shape, dtype=[("flag", "u1"), ("value", array.dtype)])
    packed["value"] = array
    return packed["value"]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    **{
        name: lambda a, name=name: a.astype(name)
        for name in (
            "f2",
            "f4",
            "g",
            "i1",
            "i2",
            "i4",
            "i8",
            "u1",
            "u2",
            "u4",
            "u8",
            ">f8",
            ">i2",
            "O",
        )
    },
    "fortran": np.asfortranarray,
    "sliced": lambda a: np.repeat(a, 3, axis=-1)[..., ::3],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "read-only": read_only,
    "unaligned": unaligned,
    "list": np.ndarray.tolist,
    "masked": np.ma.array,
}


def small_integers():
    X, y = table()
    return np.clip(X * 3 + 3, 0, 20).round(), y


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_an_array_gives_the_same_model(make, form):
    (X, y), convert = small_integers(), FORMS[form]
    weights = 1.0 + np.arange(len(y)) % 3
    model = fit(make(), convert(X), convert(y), convert(weights))
    assert_array_equal(output(model, convert(X)), fitted_output(make, X, y, weights))
    assert_array_equal(output(model, convert(X[:2])), output(model, X)[:2])


def test_booleans_memory_maps_and_broadcasts_are_read_and_left_alone(make, tmp_path):
    X, y = small_integers()
    assert_array_equal(fitted_output(make, X > 3, y), fitted_output(make, (X > 3) * 1.0, y))
    np.save(tmp_path / "X.npy", X)
    assert_array_equal(
        fitted_output(make, np.load(tmp_path / "X.npy", mmap_mode="r"), y),
        fitted_output(make, X, y),
    )
    before, weights = X.copy(), np.full(len(y), 0.25)
    model = fit(make(), X, y, weights)
    assert X.flags.writeable
    assert (weights == 0.25).all()
    assert_array_equal(X, before)
    assert_array_equal(output(model, np.broadcast_to(X[0], (40, 4))), output(model, X[[0] * 40]))


@pytest.mark.parametrize(
    "form", ["f4", "i1", "u8", "bool", "fortran", "sliced", "reversed", "read-only", "mapped"]
)
def test_arrays_are_read_in_place(form, tmp_path):
    X = np.random.default_rng(0).integers(0, 2, (4000, 100)) * 1.0
    y = X[:, 0]
    np.save(tmp_path / "X.npy", X)
    more = {"bool": lambda a: a > 0, "mapped": lambda _: np.load(tmp_path / "X.npy", "r")}
    given = (FORMS | more)[form](X)
    model = rboost.BoostingTreeRegressor(n_estimators=1).fit(X, y)
    # This traces NumPy's memory, and not Rust's.
    tracemalloc.start()
    try:
        model.fit(given, y).predict(given)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < given.nbytes / 2


def test_masked_values_are_missing(make):
    X, y = table()
    assert_array_equal(
        fitted_output(make, np.ma.masked_greater(X, 1), y),
        fitted_output(make, np.where(X > 1, np.nan, X), y),
    )


@pytest.mark.parametrize(
    "form", ["csr", "csc", "coo", "lil", "dok", "bsr", "scrambled", "wide indices"]
)
@pytest.mark.parametrize("params", [{}, {"max_bins": None}], ids=str)
def test_sparse_equals_dense(make, form, params):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 8)).round(2) * (
        rng.random((1000, 8)) < [0.01, 0.03, 0.05, 0.05, 0.2, 1, 0, 0.04]
    )
    y = (X.sum(axis=1) > 0.1) * 1
    X[rng.random(X.shape) < 0.005] = np.nan
    if form == "scrambled":
        halves = sparse.csc_array(X[::-1] / 2)
        matrix = sparse.csc_array(
            (halves.data.repeat(2), (999 - halves.indices).repeat(2), halves.indptr * 2), X.shape
        )
    elif form == "wide indices":
        matrix = sparse.csc_matrix(X)
        matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    else:
        matrix = sparse.coo_array(X).asformat(form)
    stored, weights = matrix.nnz, rng.integers(0, 3, 1000)
    assert_array_equal(
        fitted_output(make, matrix, y, weights, **params),
        fitted_output(make, X, y, weights, **params),
    )
    assert matrix.nnz == stored


def test_sparse_cost_follows_the_stored_values(make):
    # As a dense array this would take 160 GB.
    rows = np.arange(200_000)
    y = (rows % 7 == 0) * 1
    X = sparse.csr_array(
        (np.ones(200_000), (rows, np.where(y, 0, rows % 100_000 | 1))), (200_000, 100_000)
    )
    assert separates(fit(make(n_estimators=3), X, y), X, y)


def test_pandas_polars_and_arrow_give_the_same_model(make):
    frame, y = mixed_frame()
    y, rows = (y > 3) * 1, np.arange(len(frame))
    frame = frame.assign(
        count=pd.array(np.where(rows % 9, rows % 5 + y, None), "Int16"),
        flag=pd.array(np.where(rows % 7, rows % 3 == y, None), "boolean"),
        price=[
            Decimal(int(row % 11 + 3 * label)) / 10 if row % 13 else None
            for row, label in zip(rows, y, strict=True)
        ],
        wait=pd.to_timedelta(rows % 17 + 4 * y, "h"),
        birthday=[dt.date(2000, 1, 1 + row % 20) for row in rows],
        alarm=[dt.time(row % 24) for row in rows],
    )
    arrow = pa.Table.from_pandas(frame)
    polars = pl.from_arrow(arrow)
    forms = [
        frame.astype({"colour": "category", "shop": object}),
        frame.astype(object),
        arrow.to_pandas(types_mapper=pd.ArrowDtype),
        arrow,
        pa.concat_tables(
            [
                part.set_column(1, "colour", part["colour"].dictionary_encode())
                for part in (arrow[:100], arrow[100:])
            ]
        ),
        polars,
        polars.cast({"colour": pl.Categorical, "shop": pl.Categorical}),
        polars.to_dicts(),
    ]
    expected = fit(make(), frame, y)
    for form in forms:
        assert fit(make(), form, y).model_.to_bytes() == expected.model_.to_bytes()
        assert_array_equal(output(expected, form), output(expected, frame))
    # An enum declares an order, which matters only in training.
    with_enum = polars.cast({"colour": pl.Enum(["unused", "red", "blue", "green"])})
    assert_array_equal(output(expected, with_enum), output(expected, frame))
    assert_array_equal(output(expected, frame.to_numpy(object)), output(expected, frame))
    assert list(expected.feature_names_in_) == list(frame)


def test_the_same_instant_predicts_the_same_in_any_unit_and_zone(make):
    times = pd.Series(pd.date_range("2024-03-01", periods=200, freq="20min", tz="UTC"))
    y = (np.arange(200) > 120) * 1
    model = fit(make(), times.to_frame("at"), y)
    assert separates(model, times.to_frame("at"), y)
    for other in (
        times.dt.tz_convert("Asia/Tokyo"),
        times.dt.as_unit("s"),
        times.dt.as_unit("ns"),
        times.dt.tz_convert("America/Lima").astype(object),
    ):
        assert_array_equal(output(model, other.to_frame("at")), output(model, times.to_frame("at")))
    zoned = pl.from_pandas(times.to_frame("at")).select(
        pl.col("at").dt.convert_time_zone("Asia/Tokyo").dt.cast_time_unit("ms")
    )
    assert_array_equal(output(model, zoned), output(model, times.to_frame("at")))
    with pytest.raises(ValueError, match=r"at.*dates"):
        model.predict(pd.DataFrame({"at": [1.7e9]}))


@pytest.mark.parametrize(
    "values", [1.7e9 + np.arange(200), 1e-49 * np.arange(200)], ids=["large", "tiny"]
)
def test_close_values_are_separated(make, values):
    y = (np.arange(200) > 120) * 1
    assert separates(fit(make(), values[:, None], y), values[:, None], y)


@pytest.mark.parametrize("max_bins", [255, None])
@pytest.mark.parametrize("marked", [np.nan, np.inf, -np.inf])
def test_missing_and_infinite_values_are_each_their_own(make, marked, max_bins):
    x = np.resize([np.nan, np.inf, -np.inf, 0, 1e308, -1e308, 5], 280)[:, None]
    y = (np.isnan(x) if np.isnan(marked) else x == marked)[:, 0] * 1
    model = fit(make(n_estimators=1, max_depth=1, max_bins=max_bins), x, y)
    assert separates(rboost.Model.from_bytes(model.model_.to_bytes()), x, y)


@pytest.mark.parametrize("gap", [None, pd.NA, np.nan, pd.NaT])
@pytest.mark.parametrize("value", [2.5, "text", dt.datetime(2020, 1, 1)])
def test_every_marker_of_a_missing_value_works(make, gap, value):
    y = (np.arange(90) % 3 == 0) * 1
    frame = pd.DataFrame({"x": pd.Series([gap if label else value for label in y], dtype=object)})
    assert separates(fit(make(n_estimators=1, max_depth=1), frame, y), frame, y)


@pytest.mark.parametrize("heavy", [0, 1])
def test_what_training_never_saw_goes_to_the_heavier_child(make, heavy):
    y = np.where(np.arange(120) % 7 < 5, heavy, 1 - heavy)
    for values, strangers in ((y * 1.0, [np.nan]), (np.array(["a", "b"])[y], ["new", None])):
        model = fit(make(n_estimators=1, max_depth=1), pd.DataFrame({"x": values}), y)
        assert (
            model.apply(pd.DataFrame({"x": strangers}))
            == model.apply(pd.DataFrame({"x": values[:1]}))
        ).all()
    # A learned side for missing values is not lent to an unseen category.
    model = fit(
        make(n_estimators=1, max_depth=1), pd.DataFrame({"x": np.where(y == heavy, "a", None)}), y
    )
    common, unseen, missing = model.apply(pd.DataFrame({"x": ["a", "new", None]}))
    assert common == unseen != missing


def test_columns_and_categories_go_by_name(make):
    frame, y = mixed_frame()
    model = fit(make(), frame, (y > 3) * 1)
    expected = output(model, frame)
    assert_array_equal(output(model, frame[frame.columns[::-1]]), expected)
    assert_array_equal(
        output(
            model,
            frame.assign(colour=pd.Categorical(frame["colour"], ["red", "other", "green", "blue"])),
        ),
        expected,
    )
    for row in range(12):
        assert_array_equal(
            output(model, frame[row : row + 1].astype({"shop": "category"})), expected[[row]]
        )
        assert_array_equal(output(model, frame.iloc[row].to_dict()), expected[[row]])


def test_numbered_columns_are_matched_too(make):
    X, y = table()
    model = fit(make(), pd.DataFrame(X), y)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(output(model, pd.DataFrame(X)[[3, 1, 0, 2]]), output(model, X))


@pytest.mark.parametrize("n_levels", [20_000, 40_000])
def test_an_id_like_column_does_not_ruin_the_fit(make, n_levels):
    X, y = table(40_000)
    frame = pd.DataFrame(X).add_prefix("x")
    with_ids = frame.assign(
        id=[f"id {number % n_levels}" for number in np.random.default_rng(0).permutation(40_000)]
    )
    plain, noisy = (
        np.corrcoef(fit(make(), f[:30_000], y[:30_000]).predict_raw(f[30_000:]), y[30_000:])[0, 1]
        for f in (frame, with_ids)
    )
    assert noisy > plain - 0.02


@pytest.mark.parametrize("kind", ["rare value", "far rows"])
def test_thirty_rows_in_a_million_get_their_own_bin(make, kind):
    rng = np.random.default_rng(0)
    x, y = (
        (
            rng.integers(0, 2, 1_000_000) * 2.0
            if kind == "rare value"
            else rng.normal(size=1_000_000)
        ),
        np.zeros(1_000_000, int),
    )
    rare = rng.choice(1_000_000, 30, replace=False)
    x[rare], y[rare] = 1 if kind == "rare value" else 12 + rng.random(30), 1
    assert separates(fit(make(n_estimators=2, max_depth=2), x[:, None], y), x[:, None], y)


def test_changed_columns_are_named(make):
    frame, y = mixed_frame()
    model = fit(make(), frame, (y > 3) * 1)
    changes = {
        "size": [
            frame.drop(columns="size"),
            frame.assign(size="big"),
            pd.concat([frame, frame["size"]], axis=1),
        ],
        "hue": [frame.rename(columns={"colour": "hue"}), frame.assign(hue=1)],
        "colour": [
            frame.assign(colour=1),
            frame.assign(colour=pd.Categorical([0, 1] * 300)),
            frame.assign(colour=[[1]] * 600),
        ],
    }
    for name, frames in changes.items():
        for changed in frames:
            with pytest.raises((TypeError, ValueError), match=name):
                model.predict(changed)


def test_a_column_of_missing_values_fits_any_kind(make):
    frame, y = mixed_frame()
    model = fit(make(), frame.assign(blank=None), (y > 3) * 1)
    blanks = [
        frame.assign(size=gap, colour=gap, day=gap, blank=kind)
        for gap, kind in ((None, 1), (np.nan, "a"), (pd.NaT, pd.NaT))
    ]
    assert_array_equal(output(model, blanks[0]), output(model, blanks[1]))
    assert_array_equal(output(model, blanks[0]), output(model, blanks[2]))


def test_odd_names_are_kept_exactly(make, tmp_path):
    X, y = table()
    names = ["a[0], b", 'say "hi"\n', "$x_1$", "年龄"]
    fit(make(), pd.DataFrame(X, columns=names), y).save(tmp_path / "model")
    assert list(rboost.load(tmp_path / "model").feature_names_in_) == names


def test_odd_names_are_kept_in_exports():
    X, _ = table()
    names = ["a[0], b", 'say "hi"\n', "$x_1$", "年龄"]
    frame = pd.DataFrame(np.where(X > 0, "high", "low"), columns=names)
    model = rboost.BoostingTreeRegressor(n_estimators=8).fit(frame, (X > 0).sum(axis=1))
    assert [column.name for column in model.to_onnx().graph.input] == names
    assert set(model.importances()) == set(model.tree_table()["feature"]) - {None} == set(names)
    assert all(name.replace("\n", r"\n") in model.tree_text() for name in names)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.zeros((300, 0)), "0 feature"),
        (pd.DataFrame(), "feature|rows"),
        (np.zeros(300), "2-D"),
        (np.zeros((300, 2, 2)), "2-D"),
        (None, "2-D"),
        (np.zeros((300, 4), complex), "Complex"),
        (np.zeros((299, 3)), "rows|features"),
        ([[1, 2], [3]], "differ in length"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_bad_shapes_are_refused_and_leave_the_fit_usable(make, X, message):
    good, y = table()
    model = fit(make(), good, y)
    before = output(model, good)
    for call in (lambda: fit(model, X, y), lambda: model.predict(X)):
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert_array_equal(output(model, good), before)


def test_training_needs_rows_and_numbers_that_numpy_has_not_made_text(make):
    X, y = table()
    with pytest.raises(ValueError, match="0 sample"):
        fit(make(), X[:0], y[:0])
    with pytest.raises(TypeError, match="numbers as text"):
        fit(make(), X.astype(str), y)
    model = fit(make(), X, y)
    assert_array_equal(output(model, X.astype(str)), output(model, X))


def test_categories_never_lose_their_identity(make):
    y = np.arange(60) % 3 // 2
    with pytest.raises(ValueError, match="beyond 2"):
        fit(make(categorical_features=[0]), (2**60 + y)[:, None], y)
    times = pd.Series(pd.to_datetime(y, unit="h", utc=True))
    model = fit(make(), times.astype("category").to_frame("at"), y)
    assert separates(model, times.dt.tz_convert("Asia/Tokyo").astype("category").to_frame("at"), y)
    text = pa.array(np.where(y, None, "a"))
    model = fit(make(), pa.table({"x": text.dictionary_encode(null_encoding="encode")}), y)
    assert separates(model, pa.table({"x": text}), y)


def test_names_are_not_silently_dropped_by_a_model_without_any(make):
    X, y = table()
    model, frame = fit(make(), X, y), pd.DataFrame(X).add_prefix("x")
    with pytest.warns(UserWarning, match="by position"):
        model.predict(frame)
    with pytest.raises(ValueError, match="takes no dicts"):
        model.predict(frame.to_dict("records"))


NAMED_ROWS = {
    "batch": lambda frame: pa.RecordBatch.from_pandas(frame, preserve_index=False),
    "batches": lambda frame: pa.Table.from_pandas(frame, preserve_index=False).to_batches(70),
    "series": lambda frame: [row for _, row in frame.iterrows()],
}


@pytest.mark.parametrize("convert", NAMED_ROWS.values(), ids=NAMED_ROWS)
def test_batches_and_series_are_matched_by_name(make, convert):
    frame, y = mixed_frame(200)
    y = (y > 3).astype(int)
    model = fit(make(), frame, y)
    expected = output(model, frame)
    assert_array_equal(output(model, convert(frame.iloc[:, ::-1])), expected)
    assert_array_equal(output(fit(make(), convert(frame), y), frame.iloc[:, ::-1]), expected)
    with pytest.raises(ValueError, match="colour"):
        model.predict(convert(frame.rename(columns={"colour": "hue"})))


@pytest.mark.parametrize("convert", NAMED_ROWS.values(), ids=NAMED_ROWS)
def test_batches_and_series_warn_a_model_without_names_as_frames_do(convert):
    X, y = table()
    model = rboost.AdaBoostClassifier(n_estimators=5).fit(X, y)
    assert_array_equal(model.predict(convert(pd.DataFrame(X))), model.predict(X))
    with pytest.warns(UserWarning, match="by position"):
        model.predict(convert(pd.DataFrame(X).add_prefix("x")))


def test_a_series_with_names_is_one_row():
    frame, y = mixed_frame()
    model = rboost.GradientBoostingRegressor(n_estimators=20).fit(frame, y)
    alone = [model.predict(frame.iloc[row, ::-1]) for row in range(30)]
    assert_array_equal(np.concatenate(alone), model.predict(frame[:30]))
    with pytest.raises(ValueError, match="2-D"):
        model.predict(frame["size"][:4])
    with pytest.raises(ValueError, match=r"more than once: \['size'\]"):
        model.predict(frame.iloc[0, [0, 1, 2, 3, 0]])
    with pytest.raises(TypeError, match="mixes rows"):
        model.predict([frame.iloc[0].tolist(), frame.iloc[1]])
    with pytest.raises(ValueError, match="batches 0 and 1"):
        model.predict([NAMED_ROWS["batch"](part) for part in (frame, frame.iloc[:, ::-1])])


def test_iso_text_serves_for_a_column_of_dates():
    frame = pd.DataFrame({"day": pd.date_range("2025-01-01", periods=4, freq="h")})
    model = rboost.BoostingTreeRegressor().fit(frame, [0, 1, 2, 3]).model_
    rows = [
        {"day": day}
        for day in ("2025-01-01", "2025-01-01T03:00:00+02:00", None, "2025-01-01T03:00Z")
    ]
    assert (
        model.predict(rows) == model.predict(frame.assign(day=frame["day"].mask(frame.index == 2)))
    ).all()
    with pytest.raises(ValueError, match="held dates"):
        model.predict({"day": "01/02/2025"})


def test_a_polars_row_whose_text_is_missing():
    frame, y = mixed_frame()
    frame = pl.from_pandas(frame)
    model = rboost.GradientBoostingRegressor(n_estimators=5).fit(frame, y)
    row = frame["colour"].is_null().arg_max()
    assert model.predict(frame[row]) == model.predict(frame)[row]
