"""How `groups`, `cv` and ordered categories reach Rust, and how bad ones are refused."""

import datetime as dt
import pickle
import uuid
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rboost
import sklearn
from helpers import fit, run_python, table
from numpy.testing import assert_array_equal
from rboost import _core
from rboost._features import as_table
from rboost._groups import group_numbers
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, TimeSeriesSplit, cross_val_score

X, Y = table(120)
ROWS = np.arange(120)
GROUPS = ROWS % 12
SAVED = Path(__file__).parent / "saved"


@pytest.fixture
def sent(monkeypatch):
    """What each fit hands to Rust."""
    calls = []
    real_fit = _core.fit

    def record(params, data, options):
        calls.append(SimpleNamespace(params=params, groups=data.groups, splits=options.splits))
        return real_fit(params, data, options)

    monkeypatch.setattr(_core, "fit", record)
    return calls


def small(**params):
    return rboost.GradientBoostingRegressor(n_estimators=3, **params)


def assert_splits(splits, expected):
    assert [[side.tolist() for side in split] for split in splits] == [
        [list(side) for side in split] for split in expected
    ]


DAYS = [dt.datetime(2024, 1, day) for day in (3, 1, 3, 2)]
#: Each kind of label in several containers. The first and the third row are one group.
LABELS = {
    "integers": [
        [7, -1, 7, 0],
        np.array([7, -1, 7, 0], np.int8),
        np.array([7.0, -1.0, 7.0, -0.0]),
        pd.Series([7, -1, 7, 0], dtype="Int64"),
        pd.Categorical([7, -1, 7, 0]),
        [Decimal(7), -1, 7.0, False],
    ],
    "large integers": [
        [2**64 - 1, 2**64 - 2, 2**64 - 1, 2**63],
        pl.Series([2**64 - 1, 2**64 - 2, 2**64 - 1, 2**63], dtype=pl.UInt64),
    ],
    "floats": [[0.5, np.inf, 0.5, 2], pl.Series([0.5, np.inf, 0.5, 2.0], dtype=pl.Float32)],
    "text": [
        list("béba"),
        np.array(list("béba")),
        pd.Series(list("béba"), dtype="category"),
        pd.DataFrame({"shop": list("béba")}),
        pl.Series(list("béba"), dtype=pl.Categorical),
        pa.array(list("béba")),
    ],
    "dates": [
        DAYS,
        [day.date() for day in DAYS],
        np.array(DAYS, "M8[D]"),
        pd.Series(DAYS).astype("M8[ns]").dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pd.Series(DAYS).dt.to_period("D"),
        pd.Series(DAYS, dtype="category"),
        pl.Series(DAYS),
    ],
    "nanoseconds": [np.array([3, 1, 3, 2]) + np.datetime64("2024-01-01", "ns")],
    "durations": [
        np.array([3, 1, 3, 2], "m8[h]"),
        [dt.timedelta(hours=hours) for hours in (3, 1, 3, 2)],
    ],
    "pairs": [
        pd.Series([("a", 1), ("a", 2), ("a", 1.0), ("b", 1)]),
        pd.MultiIndex.from_arrays([list("aaab"), [1, 2, 1, 1]]),
    ],
    "identifiers": [[uuid.UUID(int=number) for number in (3, 1, 3, 2)]],
    "mixed": [[1, "1", 1, 1.5]],
}


@pytest.mark.parametrize("containers", LABELS.values(), ids=LABELS)
def test_a_groups_number_depends_on_its_label_alone(containers):
    expected = group_numbers(containers[0])
    assert expected[0] == expected[2]
    assert len(set(expected)) == 3
    for labels in containers:
        assert_array_equal(group_numbers(labels), expected, strict=True)
        assert_array_equal(group_numbers(getattr(labels, "iloc", labels)[2:]), expected[2:])


def test_another_process_gives_text_the_same_numbers():
    code = "from rboost._groups import group_numbers; print(group_numbers(['a', 'b']))"
    assert run_python(code).strip() == str(group_numbers(["a", "b"]))


def test_every_estimator_passes_on_groups_and_folds(make, sent):
    fit(make(cv=np.int64(3)), X, Y, groups=[f"shop {group}" for group in GROUPS])
    assert '"cv": 3' in sent[0].params
    assert_array_equal(pd.factorize(sent[0].groups)[0], GROUPS)
    fit(make(cv=GroupKFold(3)), X, Y, groups=GROUPS)
    assert_splits(sent[1].splits, GroupKFold(3).split(X, Y, GROUPS))


def test_groups_change_nothing_if_no_rows_are_held_out():
    assert_array_equal(small().fit(X, Y, groups=GROUPS).predict(X), small().fit(X, Y).predict(X))


@pytest.mark.parametrize(
    "groups",
    [
        ["a"] * 119 + [None],
        ["a"] * 119 + [np.nan],
        np.append(ROWS[1:], np.nan),
        pd.Series([1] * 119 + [None], dtype="Int64"),
        pd.Series(["a"] * 119 + [None], dtype="category"),
        pd.Series([DAYS[0]] * 119 + [None]),
        pl.Series(["a"] * 119 + [None]),
        np.ma.masked_equal(ROWS, 5),
        GROUPS[1:],
        X,
        "shop",
        pd.Series([[1]] * 120),
    ],
)
def test_bad_groups_are_refused(groups):
    with pytest.raises((ValueError, TypeError), match=r"^groups "):
        small().fit(X, Y, groups=groups)


def test_sklearn_hands_each_fit_its_rows_groups(sent):
    cross_val_score(small(), X, Y, cv=KFold(2), params={"groups": GROUPS // 5})
    assert_array_equal(sent[0].groups, GROUPS[60:] // 5)


@pytest.mark.parametrize("wish", [{}, {"groups": True}, {"groups": False}], ids=str)
def test_groups_are_routed_unless_they_are_declined(sent, wish):
    with sklearn.config_context(enable_metadata_routing=True):
        model = small().set_fit_request(**wish)
        cross_val_score(model, X, Y, cv=GroupKFold(2), params={"groups": GROUPS})
    train, _ = next(GroupKFold(2).split(X, Y, GROUPS))
    assert_array_equal(sent[0].groups, GROUPS[train] if wish.get("groups", True) else None)


def test_a_splitter_gets_the_arguments_as_they_were_given():
    given = (pl.DataFrame(X), list(Y), [str(group) for group in GROUPS])

    class Halves:
        def split(self, X, y=None, groups=None):
            assert all(a is b for a, b in zip((X, y, groups), given, strict=True))
            yield ROWS[:60], ROWS[60:]

    small(cv=Halves()).fit(*given[:2], groups=given[2])


@pytest.mark.parametrize(
    "cv",
    [
        [(range(60), list(range(60, 100)))],
        [(ROWS < 60, pd.Series((ROWS >= 60) & (ROWS < 100)))],
        ((ROWS[:60].astype(np.uint8), pl.Series(ROWS[60:100])),),
        iter([(ROWS[:60], ROWS[60:100])]),
    ],
    ids=["lists", "masks", "other types", "iterator"],
)
def test_splits_can_be_listed(sent, cv):
    small(cv=cv).fit(X, Y)
    assert_splits(sent[0].splits, [(range(60), range(60, 100))])


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        *[(cv, "cv must be") for cv in (1, 101, -2, 2.5, True, None, "kfold")],
        (KFold, "cv could not split"),
        (KFold(121), "cv could not split"),
        (GroupKFold(), "cv could not split.*groups"),
        (LeaveOneOut(), "cv gives more than 100 splits"),
        ([], "cv gives no splits"),
        ([1, 2], "split 0 of cv is not a pair"),
        ((ROWS[:60], ROWS[60:]), "split 0 of cv is not a pair"),
        ([([0], [1]), ([], [1])], "split 1 of cv has no training rows"),
        ([(ROWS >= 0, ROWS < 0)], "split 0 of cv has no validation rows"),
        ([([0, 1], [1, 2])], "cv has row 1 among both"),
        ([([0, 2, 0], [1])], "cv names row 0 twice"),
        ([([0], [1, 1])], "cv names row 1 twice"),
        ([([0], [120])], "cv names row 120, but X has 120 rows"),
        ([([0], [-1])], "cv names row -1"),
        ([([0], [2**32 + 1])], "cv names row 4294967297"),
        ([([0.5], [1])], "cv must give its rows as integer"),
        ([([True], [False])], "cv has a mask of 1 flags"),
    ],
)
def test_bad_folds_are_refused(cv, message):
    with pytest.raises(ValueError, match=message):
        small(cv=cv).fit(X, Y)


@pytest.mark.parametrize("cv", [2, 100, KFold(100)], ids=str)
def test_the_limits_themselves_are_allowed(cv):
    small(cv=cv).fit(X, Y)


@pytest.mark.parametrize("cv", [3, KFold(3)], ids=str)
def test_folds_and_validation_rows_exclude_each_other(make, cv):
    with pytest.raises(ValueError, match="cv and X_val"):
        fit(make(cv=cv), X, Y, X_val=X, y_val=Y)


def test_a_splitter_survives_clone_and_pickle(make):
    model = fit(make(cv=TimeSeriesSplit(3)), X, Y)
    for copy in (model, clone(model), pickle.loads(pickle.dumps(model))):
        assert copy.get_params()["cv"].n_splits == 3
        assert "cv=TimeSeriesSplit(" in repr(copy)


@pytest.mark.parametrize(
    ("cv", "name"), [(KFold(3), "KFold"), (list(KFold(3).split(X)), "a list of splits")]
)
def test_a_file_holds_only_the_name_of_a_splitter(tmp_path, cv, name):
    model = small(cv=cv).fit(X, Y)
    model.save(tmp_path / "model")
    loaded = rboost.load(tmp_path / "model")
    assert loaded.cv == rboost.Unsaved(name)
    assert_array_equal(loaded.predict(X), model.predict(X))
    with pytest.raises(ValueError, match=rf"cv was {name}.*set_params\(cv="):
        loaded.fit(X, Y)
    loaded.set_params(cv=4).fit(X, Y).save(tmp_path / "model")
    assert rboost.load(tmp_path / "model").cv == 4


def test_older_files_and_pickles_get_automatic_folds():
    assert rboost.load(SAVED / "v1-samme.rboost").cv == "auto"
    state = vars(small(cv=3)).copy()
    del state["cv"]
    restored = object.__new__(rboost.GradientBoostingRegressor)
    restored.__setstate__(state)
    assert vars(restored)["cv"] == "auto"


SIZES = ["S", "M", "L", "XL"]
#: No row has the size "M".
WORN = ["L", "S", None, "XL"] * 30


def arrow_sizes(order=SIZES, ordered=True):
    codes = [None if size is None else order.index(size) for size in WORN]
    return pa.DictionaryArray.from_arrays(pa.array(codes, pa.int8()), order, ordered=ordered)


def arrow_frames(*chunks):
    arrow = pa.table({"size": pa.chunked_array(chunks)})
    return [arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)]


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"size": pd.Categorical(WORN, SIZES, ordered=True)}),
        pl.DataFrame({"size": pl.Series(WORN, dtype=pl.Enum(SIZES))}),
        *arrow_frames(arrow_sizes()[:50], arrow_sizes()[50:]),
    ],
)
def test_an_ordered_column_keeps_all_its_categories(frame):
    (column,) = as_table(frame).columns
    assert (column.meaning, column.categories) == ("ordered_categories", SIZES)
    y = [2, 0, 7, 3] * 30
    model = rboost.BoostingTreeRegressor(n_estimators=1, max_depth=3).fit(frame, y)
    assert model.model_.categories == [sorted(SIZES)]
    assert model.predict(frame) == pytest.approx(y)
    assert_array_equal(model.predict(pd.DataFrame({"size": WORN})), model.predict(frame))


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"size": pd.Categorical(WORN, SIZES)}),
        pl.DataFrame({"size": pl.Series(WORN, dtype=pl.Categorical)}),
        *arrow_frames(arrow_sizes(ordered=False)),
        *arrow_frames(arrow_sizes()[:50], arrow_sizes(SIZES[::-1])[50:]),
    ],
)
def test_other_columns_keep_the_categories_that_they_hold(frame):
    assert small().fit(frame, Y).model_.categories == [["L", "S", "XL"]]


def test_intervals_keep_their_order():
    frame = pd.DataFrame({"age": pd.cut([*ROWS[1:], np.nan], [0, 5, 10, 100, 200, 300])})
    (column,) = as_table(frame).columns
    assert column.meaning == "ordered_categories"
    assert column.categories == ["(0, 5]", "(5, 10]", "(10, 100]", "(100, 200]", "(200, 300]"]
    model = small().fit(frame, ROWS)
    unordered = frame.assign(age=frame["age"].cat.as_unordered())
    assert_array_equal(model.predict(unordered), model.predict(frame))
