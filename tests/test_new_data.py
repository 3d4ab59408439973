"""A reader guesses each file's types anew. The model still reads every column as in training."""

import datetime as dt
import io
import pickle
import tracemalloc
import uuid

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rboost
from helpers import fit, mixed_frame, output, separates, table
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse


def column(values, dtype=None):
    return pd.DataFrame({"x": pd.Series(values, dtype=dtype)})


def lookup_model(values, dtype=None, **params):
    """A model that predicts the position of each of these values."""
    X = column(list(values) * 12, dtype)
    model = rboost.BoostingTreeRegressor(n_estimators=1, max_depth=None, **params)
    return model.fit(X, np.resize(np.arange(len(values)), len(X))).model_


def positions(model, values, dtype=None):
    return model.predict(column(values, dtype)).round(6).tolist()


def same_model(first, second):
    return first.model_.to_bytes() == second.model_.to_bytes()


def test_digits_find_the_categories_that_were_text():
    model = lookup_model(["0", "1", "02", "2.5", "3+", "true story"])
    assert positions(model, [2, 1, 0]) == [2, 1, 0]
    assert positions(model, [2.5, 1.0]) == [3, 1]
    assert positions(model, [True, False]) == [1, 0]
    assert positions(model, [7]) == positions(model, ["new"]) == positions(model, ["2"])


def test_a_number_that_could_be_two_categories_is_an_error():
    model = lookup_model(["01", "1", "2", "a"])
    assert positions(model, ["01", "1"]) == [0, 1]
    assert positions(model, [2]) == [2]
    with pytest.raises(ValueError, match=r'"x" holds 1, which could be the category "01" or "1"'):
        positions(model, [2, 1])


def test_long_ids_keep_every_digit():
    ids = [2**60, 2**60 + 1, 2**60 + 2]
    for model in (lookup_model([*map(str, ids), "none yet"]), lookup_model(ids, "category")):
        assert positions(model, ids[::-1]) == [2, 1, 0]
        assert model.predict({"x": ids[1]}).round(6) == 1
        with pytest.raises(ValueError, match=r'"x".*beyond 2\^53'):
            positions(model, ids, float)
    frame = pd.DataFrame({"id": pd.Categorical(ids * 20), "z": 0.5})
    model = rboost.BoostingTreeRegressor().fit(frame, [0, 1, 2] * 20)
    assert_array_equal(model.predict(frame.astype({"id": "int64"})), model.predict(frame))


@pytest.mark.parametrize("marker", ["", " ", "?", "-", "NA", "N/A", "null", "NULL", "#N/A"])
@pytest.mark.parametrize("params", [{}, {"categorical_features": ["x"]}], ids=str)
def test_markers_among_numbers_are_missing(marker, params):
    model = lookup_model([1, 2.5, 40, np.nan], **params)
    assert positions(model, [" 40", marker, "2.50", "1e0"]) == [2, 3, 1, 0]
    assert positions(model, [40, marker], object) == [2, 3]


@pytest.mark.parametrize("cell", ["2,500", "12 kg", "$3", "<5"])
@pytest.mark.parametrize("params", [{}, {"categorical_features": ["x"]}], ids=str)
def test_other_text_among_numbers_is_an_error_that_shows_the_cell(cell, params):
    model = lookup_model([1, 2.5, 40], **params)
    with pytest.raises(ValueError, match='column "x" held numbers') as error:
        positions(model, ["1", cell])
    assert cell in str(error.value)
    assert positions(model, pd.Categorical(["40"], ["40", cell])) == [2]


@pytest.mark.parametrize("strays", [[" "], ["?", "null"], ["unknown", "refused"]], ids=str)
def test_numbers_that_stray_cells_made_text_are_learned_as_numbers(make, strays):
    X, y = table()
    clean = pd.DataFrame(X).add_prefix("x")
    messy = clean.assign(x0=clean["x0"].map(repr))
    clean.loc[: len(strays) - 1, "x0"] = np.nan
    messy.loc[: len(strays) - 1, "x0"] = strays
    weights = 1 + np.arange(len(y)) % 3
    model = fit(make(early_stopping=True), messy, y, weights)
    expected = output(fit(make(early_stopping=True), clean, y, weights), clean)
    loaded = rboost.Model.from_bytes(model.model_.to_bytes())
    for frame in (messy, clean):
        assert_array_equal(output(model, frame), expected)
        assert_array_equal(loaded.predict(frame), model.predict(frame))
    with pytest.raises(ValueError, match="12 kg"):
        model.predict(messy.assign(x0="12 kg"))


def test_bounds_among_numbers_keep_their_place_in_the_order():
    cells = ["<1", *map(str, range(1, 31)), "30+", None]
    assert positions(lookup_model(cells), cells) == list(range(33))
    assert positions(lookup_model(cells), [0.5, 31]) == [0, 31]


def test_labels_that_were_text_may_come_as_digits():
    X = np.arange(90)[:, None] % 3
    y = np.array(["0", "1", "2+"])[X[:, 0]]
    model = rboost.GradientBoostingClassifier(n_estimators=9).fit(X, y, X_val=X[:2], y_val=[0, 1])
    assert model.score(X[:2], [0, 1]) == 1


def numbers(count, *others):
    return [*map(str, range(1, count + 1)), *others]


def words(count):
    return [f"word {chr(65 + position)}" for position in range(count)]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (numbers(3, "?"), "number"),
        (numbers(500), "categories"),
        (numbers(500, "007", "?"), "categories"),
        (numbers(19, "0.5"), "categories"),
        (numbers(20, "0.5"), "number"),
        (numbers(20, "21+"), "categories"),
        (numbers(21, "22+"), "number"),
        (numbers(500, "207a"), "categories"),
        (numbers(198, "0.5", "V45.1"), "categories"),
        (numbers(199, "0.5", "1O0"), "number"),
        ([f"1.{minor}" for minor in range(30)], "categories"),
        ([f"{first}:{second}" for first in range(9) for second in range(9)], "categories"),
        (numbers(49, *words(5)), "categories"),
        (numbers(50, *words(5)), "number"),
        (numbers(500, *words(20)), "number"),
        (numbers(500, *words(21)), "categories"),
        (["2024-01-31", "2024-02-01T10:00Z", "?"], "instant"),
        (["2024-01-31", "2024-02-01", "soon"], "categories"),
        ([f"{day} Jan 2024" for day in range(1, 22)] + ["soon"], "instant"),
        ([f"10:{minute:02}" for minute in range(20)], "categories"),
        ([f"10:{minute:02}" for minute in range(21)], "duration"),
        ([f"1.{minor}.10" for minor in range(30)], "categories"),
        (["1,000", "2,500", "10,000"], "categories"),
        (["+", "-"], "categories"),
    ],
)
def test_what_a_column_of_text_is_taken_for(cells, kind):
    assert lookup_model(cells).feature_kinds == [kind]
    assert lookup_model(cells, "category").feature_kinds == ["categories"]
    assert lookup_model(cells, categorical_features=["x"]).feature_kinds == ["categories"]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d",
        "%b %d, %Y",
        "%m/%d/%Y",
        "%d.%m.%Y %H:%M",
    ],
)
def test_dates_as_text_give_the_model_of_dates(make, spelling):
    frame, y = mixed_frame(200)
    y = (y > 3) * 1
    frame.loc[::17, "day"] = pd.NaT
    as_text = frame.assign(day=frame["day"].dt.strftime(spelling))
    model = fit(make(), as_text, y)
    expected = output(fit(make(), frame, y), frame)
    assert_array_equal(output(model, frame), expected)
    assert_array_equal(output(pickle.loads(pickle.dumps(model)), as_text[:9]), expected[:9])


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        (["03/04/2024", "04/03/2024"], '"%d/%m/%Y" or "%m/%d/%Y".*pd.to_datetime'),
        (["12/31/24", "1/1/25"], '"%m/%d/%y" but lack their century'),
        (["12/31/2024", "31/12/2024"], "several formats"),
        (numbers(30, "2,500"), "thousands="),
        ([f"{whole},5" for whole in range(30)], "decimal="),
    ],
)
def test_values_that_can_be_read_in_two_ways_are_refused_in_training(cells, advice):
    with pytest.raises(ValueError, match=f'column "x" holds .*{advice}'):
        lookup_model(cells)
    assert positions(lookup_model(cells, categorical_features=["x"]), cells[1:2]) == [1]


def test_categories_that_look_like_times_are_found_as_times():
    days = ["2024-03-01", "2024-03-02", "never"]
    assert positions(lookup_model(days), pd.to_datetime([days[1], days[0]])) == [1, 0]
    assert positions(lookup_model(["09:00", "17:30"]), [dt.time(17, 30), dt.time(9)]) == [1, 0]
    excel = [dt.datetime(2024, 3, 1), "2024-03-02", "?", dt.date(2024, 3, 3)]
    assert lookup_model(excel, object).feature_kinds == ["instant"]
    assert positions(lookup_model(excel, object), excel, object) == [0, 1, 2, 3]


def test_case_and_outer_spaces_matter_only_where_training_told_them_apart():
    model = lookup_model(["Lyon", "Zürich ", "ab", "AB", "none", None])
    assert positions(model, [" lyon", "ZÜRICH", "ab", "AB", "None", "N/A"]) == [0, 1, 2, 3, 4, 5]
    assert positions(model, ["Zu\u0308rich", "Lyon\0"], object) == [1, 0]
    assert positions(model, ["Ab"]) == positions(model, ["new"])


def test_any_spaces_within_a_category_are_one_space():
    model = lookup_model(["New York", "Le\u00a0Havre", "NewYork"])
    assert positions(model, ["New\u00a0York", "New  York", "le havre"]) == [0, 0, 1]


def test_column_names_match_in_any_case_if_exactly_one_fits():
    X, y = table()
    frame = pd.DataFrame(X, columns=["Age", "id", "ID", "size "])
    model = rboost.GradientBoostingClassifier(n_estimators=10).fit(frame, y)
    renamed = frame.set_axis([" age", "id", "Id", "SIZE"], axis=1).iloc[:, ::-1]
    assert_array_equal(model.predict_proba(renamed), model.predict_proba(frame))
    with pytest.raises(ValueError, match=r'missing \["id", "ID"\]'):
        model.predict(frame.set_axis(["Age", "Id", "iD", "size "], axis=1))
    with pytest.raises(ValueError, match=r'missing \["Age"\]'):
        model.model_.predict(frame.rename(columns={"Age": "age"}).assign(AGE=0))


@pytest.mark.parametrize("dtype", [object, "category"])
def test_numbers_and_text_in_one_column_are_categories(dtype):
    model = lookup_model(["red", -999, "7", 2.5], dtype)
    assert positions(model, [2.5, 7, "-999", "red"], object) == [3, 2, 1, 0]
    assert positions(model, [-999.0]) == [1]
    assert lookup_model([1, "1", 1.0, b"a", "a"], object).categories == [["1", "a"]]


def test_text_in_the_held_out_rows_alone_does_not_end_a_fit():
    X = column([1, 2] * 50 + ["other"], object)
    model = rboost.AdaBoostClassifier(early_stopping=True, cv=[(range(80), range(80, 101))])
    assert model.fit(X, [0, 1] * 50 + [0]).score(X[:100], [0, 1] * 50) == 1


def test_one_category_in_another_type_is_the_same_category():
    assert positions(lookup_model([b"a", b"A", b"\xff"]), ["A", "a", b"\xff"], object) == [1, 0, 2]
    assert positions(lookup_model(["a", "é", "\ud800"], object), ["é".encode()]) == [1]
    sizes = [0.1, 0.2, 1.7, 3]
    for trained, given in (("f4", "f8"), ("f8", "f4")):
        model = lookup_model(sizes, trained, categorical_features=["x"])
        assert positions(model, sizes, given) == positions(model, map(str, sizes)) == [0, 1, 2, 3]
    with pytest.raises(ValueError, match="could be the category"):
        positions(lookup_model([0.1, 0.1 + 1e-12], "category"), [0.1], "f4")
    model = lookup_model(pd.cut([5, 30], [0, 25, 50]), "category")
    rows = [{"x": pd.Interval(25, 50)}, {"x": pd.Interval(0.0, 25.0)}, {"x": "(25, 50]"}]
    assert model.predict(rows).round(6).tolist() == [1, 0, 1]
    ids = [uuid.UUID(int=2**100), uuid.UUID(int=2**101)]
    assert positions(lookup_model(ids), map(str, ids)) == [0, 1]


def test_a_category_that_pandas_reads_as_missing_is_found_again():
    model = lookup_model(["DE", "DE ", "NA", "FR"])
    next_file = pd.read_csv(io.StringIO("x\nFR\nNA\n"))
    assert model.predict(next_file).round(6).tolist() == [3, 2]
    session = onnxruntime.InferenceSession(model.to_onnx().SerializeToString())
    assert_allclose(session.run(None, {"x": np.array(["FR", ""], object)})[0].ravel(), [3, 2])
    assert positions(lookup_model(["DE", "None", ""]), ["None", None]) == [1, 2]
    assert positions(lookup_model(["DE", "NA", None]), ["NA", None]) == [1, 2]


@pytest.mark.skipif(not hasattr(pl, "Int128"), reason="this Polars has no such type")
def test_polars_integers_of_128_bits_are_numbers_or_exact_categories():
    y = np.arange(90) % 3 // 2
    ids = pl.DataFrame({"x": pl.Series([10**20 + int(label) for label in y], dtype=pl.Int128)})
    assert separates(rboost.AdaBoostClassifier(categorical_features=["x"]).fit(ids, y), ids, y)
    small = pl.DataFrame({"x": [None, *range(89)]})
    models = [rboost.AdaBoostClassifier().fit(X, y) for X in (small, small.cast(pl.Int128))]
    assert same_model(*models)


def test_arrow_chunks_may_have_different_dictionaries():
    texts = [[f"{letter}{row % 100}" if row % 7 else None for row in range(300)] for letter in "ab"]
    narrow = pa.dictionary(pa.int8(), pa.string())
    y = np.arange(600) % 100 + np.arange(600) // 300
    model = rboost.GradientBoostingRegressor(n_estimators=5)
    expected = model.fit(column(texts[0] + texts[1]), y).model_.to_bytes()
    for encode in (lambda a: a.cast(narrow), lambda a: a.dictionary_encode("encode")):
        chunks = pa.chunked_array([encode(pa.array(part)) for part in texts])
        assert model.fit(pa.table({"x": chunks}), y).model_.to_bytes() == expected
    blank = pl.DataFrame({"x": pl.Series([None] * 600, dtype=pl.String), "z": y})
    assert model.fit(blank, y).model_.feature_kinds == ["empty", "number"]


@pytest.mark.parametrize("fill", [0.0, np.nan, 2.0])
def test_sparse_pandas_columns_give_the_model_of_dense_ones(make, fill):
    X, y = table()
    dense = pd.DataFrame(np.where(X > 1.7, X, fill)).assign(plain=X[:, 0], kind=X[:, 3] > 1)
    thin = dense.astype({0: pd.SparseDtype(float, fill), 3: pd.SparseDtype("f4", fill)})
    thin = thin.astype({"kind": pd.SparseDtype(bool, False)})
    weights = np.arange(len(y)) % 3
    expected = output(fit(make(), dense, y, weights), dense)
    assert_array_equal(output(fit(make(), thin, y, weights), thin), expected)


def test_sparse_pandas_columns_are_not_made_dense():
    matrix = sparse.random(20_000, 200, 0.002, "csc", random_state=0)
    columns = {
        i: pd.arrays.SparseArray(matrix[:, i].toarray()[:, 0], fill_value=0) for i in range(200)
    }
    X = pd.DataFrame(columns)
    tracemalloc.start()
    rboost.GradientBoostingRegressor(n_estimators=2).fit(X, np.arange(20_000.0)).predict(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < X.size * 8 / 10


@pytest.mark.filterwarnings("error")
def test_far_masked_and_missing_times():
    days = [dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 2), dt.datetime(9000, 1, 1), None]
    model = lookup_model(days, object)
    last = dt.datetime.max.replace(tzinfo=dt.timezone(-dt.timedelta(hours=5)))
    cells = [pd.Timestamp(days[1]).as_unit("ns"), last, np.datetime64("NaT", "s")]
    assert positions(model, cells, object) == [1, 2, 3]
    assert positions(model, ["9999-12-31"]) == [2]
    masked = np.ma.array(np.array(days[:2], "M8[s]"), mask=[False, True])[:, None]
    assert model.predict(masked).round(6).tolist() == [0, 3]


def test_a_model_ignores_extra_columns_and_an_estimator_names_them():
    frame, y = mixed_frame(100)
    estimator = rboost.GradientBoostingRegressor(n_estimators=5).fit(frame, y)
    wider = frame.assign(tags=[[1, 2]] * 100, note="n").iloc[:, ::-1]
    rows = wider.to_dict("records")
    rows[3] |= {"only here": {}}
    arrow = pa.Table.from_pandas(wider)
    for X in (wider, rows, arrow, arrow.to_batches(30), pl.from_arrow(arrow), wider.to_records()):
        assert_array_equal(estimator.model_.predict(X), estimator.predict(frame))
    with pytest.raises(ValueError, match=r'unexpected \["note"\]'):
        estimator.predict(frame.assign(note="n"))
    del rows[5]["size"]
    with pytest.raises(ValueError, match="size"):
        estimator.model_.predict(rows)


def test_no_rows_give_an_empty_result_of_the_right_shape(make):
    frame, y = mixed_frame(100)
    model = fit(make(n_estimators=3), frame, np.digitize(y, [2, 4]))
    methods = ["predict", "predict_raw", "predict_proba", "decision_function", "apply"]
    if not isinstance(model, rboost.AdaBoostRegressor):
        methods += ["shap_values", "shap_interaction_values"]
    for empty in (frame[:0], pl.from_pandas(frame)[:0], pa.table(frame)[:0], np.empty((0, 4)), []):
        for method in filter(None, (getattr(model, name, None) for name in methods)):
            found, expected = method(empty), method(frame)[:0]
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert [len(stage) for stage in model.staged_predict(empty)] == [0] * model.n_estimators_
    with pytest.raises(ValueError, match="colour"):
        model.predict(frame[:0].drop(columns="colour"))
    queries = {"qid": []} if isinstance(model, rboost.GradientBoostingRanker) else {}
    with pytest.raises(ValueError, match=r"no rows|0 sample"):
        model.score(frame[:0], [], **queries)


def test_another_librarys_error_names_the_column():
    for cell, kind in ((10**400, TypeError), (1j, TypeError), ({}, TypeError)):
        with pytest.raises(kind, match="column 'x' cannot be read"):
            lookup_model([1.5, cell], object)


def _of_every_type():
    """By name, columns of six different values, one of which is missing if their type allows it."""
    steps = np.arange(6)
    with_gap = [0, 1, 2, 3, 4, None]
    days = pd.Timestamp("2024-03-30") + pd.to_timedelta(with_gap, "D")
    letters = [*"abcde", None]
    return {
        "float32": np.float32(steps / 10),
        "large integers": 2**62 + steps,
        "unsigned": np.uint64(2**63) + steps.astype(np.uint64),
        "flags": steps % 2 == 0,
        "nullable flags": pd.array([True, False] * 2 + [True, None], "boolean"),
        "nullable integers": pd.array(with_gap, "Int64"),
        "nullable floats": pd.array(with_gap, "Float32") / 10,
        "Arrow floats": pd.array(with_gap, "float32[pyarrow]") / 10,
        "sparse": pd.arrays.SparseArray([0, 1, 2, 3, 4, np.nan], fill_value=0),
        "text": pd.array(letters, "str"),
        "objects": pd.Series([1, "b", 2.5, "d", True, None], dtype=object),
        "categories": pd.Categorical(letters),
        "ordered": pd.Categorical(letters, [*"edcba"], ordered=True),
        "categories of integers": pd.Categorical([7, 3, 5, 1, 9, None]),
        "categories of large integers": pd.Categorical(2**62 + steps),
        "categories of float32": pd.Categorical(np.float32(steps / 10)),
        "ordered integers": pd.Categorical([7, 3, 5, 1, 9, None], [9, 7, 5, 3, 1], ordered=True),
        "categories of dates": pd.Categorical(days),
        "intervals": pd.cut(steps, [0, 1, 2, 3, 4, 5]),
        "nanoseconds": days.as_unit("ns") + pd.Timedelta(789),
        "zoned": days.tz_localize("Europe/Berlin"),
        "Arrow dates": pd.array(days, "timestamp[us][pyarrow]"),
        "periods": days.to_period("D"),
        "durations": pd.to_timedelta(with_gap, "h"),
    }


@pytest.mark.parametrize(
    ("name", "is_listed"),
    [
        *((name, False) for name in _of_every_type()),
        *((name, True) for name in ("float32", "nullable integers", "nullable floats", "text")),
    ],
)
def test_one_row_of_a_frame_predicts_as_it_does_among_others(name, is_listed):
    X = pd.DataFrame({"x": _of_every_type()[name]})
    model = rboost.BoostingTreeRegressor(n_estimators=1, max_depth=6)
    if is_listed:
        model.set_params(categorical_features=["x"])
    model.fit(pd.concat([X] * 5), np.tile(np.arange(6), 5))
    for frame in (X, X.assign(unused="text"), X.assign(unused=0.5)):
        alone = [model.model_.predict(frame[row : row + 1])[0] for row in range(6)]
        assert alone == model.predict(X).tolist()
