"""Model files, pickles and serving."""

import copy
import os
import pickle
import subprocess
import sys
import zlib

import numpy as np
import pytest
import rboost
from helpers import PREDICTIONS, ROWS, SAVED, V2, fit, mixed_frame, output, run_python, table
from numpy.testing import assert_array_equal
from rboost import _ensemble, _stored
from sklearn.base import clone, is_classifier
from sklearn.tree import DecisionTreeClassifier

SIGNATURE_LEN = 8
HEADER_LEN = 12
CHECKSUM_LEN = 4


def with_checksum(covered):
    return covered + zlib.crc32(covered).to_bytes(CHECKSUM_LEN, "little")


def with_replaced(data, old, new):
    """A file with some bytes replaced by as many others, and a valid checksum."""
    assert old in data
    assert len(old) == len(new)
    return with_checksum(data[:-CHECKSUM_LEN].replace(old, new))


def load_replaced(estimator, old, new, directory):
    """The estimator, read back from a file in which some bytes were replaced."""
    (directory / "model").write_bytes(with_replaced(estimator.model_.to_bytes(), old, new))
    return rboost.load(directory / "model")


def test_every_copy_is_the_same_estimator(make, tmp_path):
    frame, y = mixed_frame()
    model = fit(make(n_jobs=1, categorical_features=("colour",)), frame, (y > 3) * 1)
    model.save(tmp_path / "model")
    for other in (
        rboost.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert type(other) is type(model)
        assert other.get_params() == model.get_params()
        assert other.stop_reason_ == model.stop_reason_
        assert other.history_.keys() == model.history_.keys()
        assert_array_equal(output(other, frame), output(model, frame))
        assert_array_equal(other.feature_importances_, model.feature_importances_)
    served = rboost.Model.load(tmp_path / "model")
    rows = frame.to_dict("records")
    predict = served.predict_proba if is_classifier(model) else served.predict
    assert_array_equal(predict(rows), output(model, frame))
    assert_array_equal(predict(rows[5]), output(model, frame)[[5]])
    with pytest.raises(ValueError, match="colour"):
        predict([rows[0], {key: rows[1][key] for key in ("size", "shop", "day")}])


def test_rich_parameters_are_stored_as_data(tmp_path):
    tree = DecisionTreeClassifier(max_depth=2)
    model = rboost.AdaBoostClassifier(tree, class_weight={0: 1, 1: 2.5}).fit(*table())
    model.save(tmp_path / "model")
    loaded = rboost.load(tmp_path / "model")
    assert loaded.class_weight == {0: 1, 1: 2.5}
    assert loaded.estimator.get_params() == tree.get_params()


def test_a_model_with_a_loss_function_predicts_but_refuses_to_refit(tmp_path):
    X, y = table()
    model = rboost.GradientBoostingRegressor(
        loss=lambda y, raw: (raw - y, 1.0), n_estimators=5
    ).fit(X, y)
    model.save(tmp_path / "model")
    assert_array_equal(rboost.load(tmp_path / "model").predict(X), model.predict(X))
    with pytest.raises(ValueError, match="loss was <lambda>"):
        rboost.load(tmp_path / "model").fit(X, y)


def test_every_truncation_and_flipped_bit_is_refused(make):
    data = fit(make(n_estimators=2, max_depth=2), *table()).model_.to_bytes()
    flips = (
        data[: at // 8] + bytes([data[at // 8] ^ 1 << at % 8]) + data[at // 8 + 1 :]
        for at in range(8 * len(data))
    )
    for damaged in (*(data[:length] for length in range(len(data))), *flips, data + b"\0"):
        with pytest.raises(ValueError, match=r"damaged|cut short"):
            rboost.Model.from_bytes(damaged)


def test_a_file_from_a_later_release_opens_or_is_called_newer():
    X, y = table()
    model = rboost.BoostingTreeRegressor(n_estimators=2).fit(X, y).model_
    data = model.to_bytes()
    covered = data[:-CHECKSUM_LEN]

    def with_unknown_part(is_required):
        return with_checksum(covered + b"\7unknown" + bytes([is_required]) + b"\3abc")

    skipping = rboost.Model.from_bytes(with_unknown_part(is_required=False))
    assert_array_equal(skipping.predict(X), model.predict(X))
    later_version = with_checksum(covered[:SIGNATURE_LEN] + b"\3" + covered[SIGNATURE_LEN + 1 :])
    unknown_link = with_replaced(data, b"\4link\1\1\0", b"\4link\1\1\x63")
    for newer in (with_unknown_part(is_required=True), later_version, unknown_link):
        with pytest.raises(ValueError, match="from a newer rboost"):
            rboost.Model.from_bytes(newer)


def test_a_model_of_an_unknown_estimator_still_predicts(tmp_path):
    data = (SAVED / "v1-r2.rboost").read_bytes()
    path = tmp_path / "model"
    path.write_bytes(with_replaced(data, b"AdaBoostRegressor", b"AdaBoostSomething"))
    with pytest.raises(ValueError, match="from a newer rboost"):
        rboost.load(path)
    assert rboost.Model.load(path).predict(ROWS).tolist() == PREDICTIONS["v1-r2.rboost"]


def test_damage_under_a_valid_checksum_is_refused_or_harmless(make, tmp_path):
    frame, y = mixed_frame(60)
    data = fit(make(n_estimators=2, max_depth=2), frame, (y > 3) * 1).model_.to_bytes()
    rng = np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        body = bytearray(data[:-CHECKSUM_LEN])
        body[rng.integers(HEADER_LEN, len(body))] = rng.choice([0, 1, 2, 127, 255])
        (tmp_path / "model").write_bytes(with_checksum(body))
        try:
            assert len(rboost.load(tmp_path / "model").model_.predict(frame)) == 60
        except ValueError:
            refused += 1
    assert refused > 0


@pytest.mark.parametrize("name", ["derived", "converted", "cox", "aft"])
def test_damage_to_a_part_that_few_models_have_is_refused_or_harmless(name):
    data = (SAVED / f"v2-{name}.rboost").read_bytes()
    tag = {"derived": b"\7derived", "converted": b"\14number_rules"}.get(name, b"baseline_hazard")
    start = data.index(tag) + len(tag)
    outcomes = set()
    for at in range(start, start + 400, 3):
        for byte in (0, 1, 9, 127, 255):
            body = bytearray(data[:-CHECKSUM_LEN])
            body[at] = byte
            try:
                model = rboost.Model.from_bytes(with_checksum(body))
                assert len(model.predict(V2["rows"])) == len(model.shap_values(V2["rows"]))
                if name in ("cox", "aft"):
                    assert (model.predict_survival(V2["rows"], V2["times"]) <= 1).all()
                outcomes.add("harmless")
            except ValueError:
                outcomes.add("refused")
    assert outcomes == {"harmless", "refused"}


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
@pytest.mark.parametrize("on_signal", ["SIG_IGN", "SIG_DFL"], ids=["fails", "is killed"])
def test_a_save_that_stops_halfway_leaves_the_earlier_file(tmp_path, on_signal):
    model = rboost.BoostingTreeRegressor().fit(*table())
    model.save(tmp_path / "model")
    before = (tmp_path / "model").read_bytes()
    code = f"""
import resource, signal, rboost
model = rboost.Model.load("model")
signal.signal(signal.SIGXFSZ, signal.{on_signal})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
model.save("model")
"""
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode < 0 if on_signal == "SIG_DFL" else "too large" in done.stderr
    assert (tmp_path / "model").read_bytes() == before


def test_serving_loads_nothing_but_numpy():
    code = f"""
import json, sys, numpy
before = set(sys.modules)
import rboost
rows = json.load(open({str(SAVED / "rows.json")!r}))
rboost.Model.load({str(SAVED / "v1-gradient-classifier.rboost")!r}).predict(rows)
print({{name.split(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names)
"""
    assert run_python(code) == "{'rboost'}\n"


@pytest.fixture(params=["file", "pickle"])
def reopen_with_old_name(request, tmp_path):
    """Reopens an estimator as if it had been stored when `random_state` had another name."""

    def through_a_file(estimator):
        return load_replaced(estimator, b"random_state", b"initial_seed", tmp_path)

    def through_a_pickle(estimator):
        older = copy.copy(estimator)
        older.initial_seed = vars(older).pop("random_state")
        return pickle.loads(pickle.dumps(older))

    return through_a_file if request.param == "file" else through_a_pickle


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ([], 0),
        ([{"old": "initial_seed", "new": "random_state"}], 5),
        ([{"old": "initial_seed", "new": "seed"}, {"old": "seed", "new": "random_state"}], 5),
        ([{"name": "random_state", "before": "9"}], 9),
    ],
    ids=["unknown", "renamed", "renamed twice", "added"],
)
def test_stored_parameters_follow_the_table_of_changes(
    reopen_with_old_name, monkeypatch, changes, expected
):
    X, y = table()
    model = rboost.AdaBoostRegressor(n_estimators=3, random_state=5).fit(X, y)
    # Neither a parameter that is stored nor one of another estimator may have any effect.
    others = [{"name": "max_depth", "before": "8"}, {"name": "power", "before": "1.1"}]
    monkeypatch.setattr(_stored, "PARAM_CHANGES", changes + others)
    reopened = reopen_with_old_name(model)
    assert clone(reopened).get_params() == model.get_params() | {"random_state": expected}
    assert not hasattr(reopened, "power")
    assert_array_equal(reopened.predict(X), model.predict(X))


def test_a_model_with_an_unknown_parameter_can_be_inspected_and_continued(tmp_path):
    X, y = table()
    model = rboost.AdaBoostClassifier(n_estimators=3).fit(X, y)
    loaded = load_replaced(model, b'"power"', b'"later"', tmp_path)
    assert_array_equal(loaded.sample_weights(X, y), model.sample_weights(X, y))
    assert loaded.set_params(warm_start=True, n_estimators=5).fit(X, y).n_estimators_ == 5


def test_a_model_with_an_unknown_value_can_be_inspected_and_continued(tmp_path):
    X, y = table()
    model = rboost.AdaBoostClassifier(n_estimators=3).fit(X, y)
    loaded = load_replaced(model, b'"scoring":"loss"', b'"scoring":"lift"', tmp_path)
    assert_array_equal(loaded.sample_weights(X, y), model.sample_weights(X, y))
    loaded.set_params(warm_start=True, n_estimators=5).fit(X, y)
    model.set_params(n_estimators=5).fit(X, y)
    assert_array_equal(loaded.predict_raw(X), model.predict_raw(X))


def test_a_file_may_lack_its_optional_parts(tmp_path):
    X, y = table()
    model = rboost.GradientBoostingRegressor(n_estimators=3).fit(X, y)
    # A part is skipped once its tag, which follows its length, is an unknown one.
    loaded = load_replaced(model, b"\x07recipes", b"\x07unknown", tmp_path)
    assert loaded.recipes_ == []
    assert not hasattr(loaded, "learning_rate_")
    loaded = load_replaced(model, b"\x0bstop_reason", b"\x0bunknown_tag", tmp_path)
    assert loaded.stop_reason_ == "unknown"
    with pytest.raises(ValueError, match=r"holds no parameters.*rboost\.Model\.load"):
        load_replaced(model, b"\x06params", b"\x06absent", tmp_path)
    assert_array_equal(rboost.Model.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("field", "value"), [("link", _ensemble.Link("probit", 1.0, [], 0.0)), ("combine", "product")]
)
def test_onnx_export_refuses_what_it_does_not_know(monkeypatch, field, value):
    class Later(_ensemble.Ensemble):
        def __init__(self, core):
            super().__init__(core)
            setattr(self, field, value)

    monkeypatch.setattr(rboost.onnx, "Ensemble", Later)
    with pytest.raises(ValueError, match=r"not know the (link 'probit'|combination 'product')"):
        rboost.Model.load(SAVED / "v1-poisson.rboost").to_onnx()


def test_a_model_has_the_decision_function_of_its_estimator(make_classifier):
    X, y = table()
    estimator = make_classifier().fit(X, y)
    assert_array_equal(estimator.model_.decision_function(X), estimator.decision_function(X))
    with pytest.raises(ValueError, match="not a classifier"):
        rboost.BoostingTreeRegressor().fit(X, y).model_.decision_function(X)


def test_changing_what_a_model_hands_out_leaves_the_model_alone():
    X, y = table()
    estimator = rboost.AdaBoostClassifier(n_estimators=3).fit(X, y)
    model = estimator.model_
    expected = model.predict(X)
    model.classes[:] = 7
    estimator.estimators_.clear()
    assert_array_equal(model.predict(X), expected)
    assert len(list(estimator)) == 3


def test_the_order_of_a_set_does_not_reach_the_file():
    code = """
import numpy as np, rboost
X = np.random.default_rng(0).random(200).view([(name, "f8") for name in "abcde"])
groups = {frozenset("abc"), frozenset("de")}
model = rboost.GradientBoostingRegressor(n_estimators=2, interaction_cst=groups).fit(X, X["a"])
print(model.model_.to_bytes().hex())
"""
    files = {run_python(code, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(files) == 1


def test_a_long_double_parameter_is_stored(tmp_path):
    model = rboost.AdaBoostClassifier(n_estimators=2, class_weight={0: np.longdouble(2)})
    model.fit(*table()).save(tmp_path / "model")
    assert rboost.load(tmp_path / "model").class_weight == {0: 2}
