"""Model files, pickles and serving."""

import copy
import io
import json
import pickle
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import rboost
from helpers import fit, mixed_frame, output, run_python, table
from numpy.testing import assert_array_equal
from rboost import _ensemble, _stored
from sklearn.base import clone, is_classifier
from sklearn.tree import DecisionTreeClassifier

SAVED = Path(__file__).parent / "saved"
ROWS = json.loads((SAVED / "rows.json").read_text())
PREDICTIONS = json.loads((SAVED / "predictions.json").read_text())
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


def old_pickle(name):
    """A dict of objects that the first release pickled, and of the results that they gave then."""
    return pickle.loads((SAVED / f"v1-{name}.pickle").read_bytes())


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


@pytest.mark.parametrize("name", PREDICTIONS)
def test_models_of_every_release_still_open(name, tmp_path):
    model = rboost.load(SAVED / name)
    assert output(model, ROWS).tolist() == PREDICTIONS[name]
    assert model.n_estimators in ("auto", model.n_estimators_)
    assert model.n_estimators_ == len(model.history_["train_loss"])
    assert list(model.feature_names_in_) == list(ROWS[0])

    model.save(tmp_path / "model")
    saved_again = rboost.load(tmp_path / "model")
    assert output(saved_again, ROWS).tolist() == PREDICTIONS[name]
    assert saved_again.get_params() == model.get_params()


@pytest.mark.parametrize("file", ["estimators", "dask"])
def test_estimators_pickled_by_the_first_release_still_open(file):
    package = rboost.dask if file == "dask" else rboost
    for name, old in old_pickle(file).items():
        old_params = _stored.upgrade(old["params"], add_missing=False)
        for estimator in (old["fitted"], old["unfitted"]):
            assert type(estimator) is getattr(package, name)
            assert estimator.get_params().items() >= old_params.items()
            # A new parameter must come from the table of changes, and not from the class's default.
            assert estimator.get_params().keys() <= vars(estimator).keys()

        fitted = old["fitted"]
        assert fitted.predict_raw(ROWS).tolist() == old["raw"]
        assert fitted.predict(ROWS).tolist() == old["predictions"]
        assert {key: values.tolist() for key, values in fitted.history_.items()} == old["history"]
        assert fit(old["unfitted"], *table()).n_estimators_ == 2


def test_other_objects_pickled_by_the_first_release_still_open():
    old = old_pickle("others")
    assert type(old["model"]) is rboost.Model
    assert old["model"].predict_raw(ROWS).tolist() == old["raw"]
    assert type(old["progress"]) is rboost.Progress
    assert old["progress"][:4] == (1, 2, 0.5, None)

    expected = old_pickle("estimators")["BoostingTreeRegressor"]["fitted"].step_functions()
    assert {type(steps) for steps in old["step_functions"].values()} == {rboost.StepFunction}
    assert old["step_functions"].keys() == expected.keys()
    for name, steps in old["step_functions"].items():
        np.testing.assert_equal(steps[:2], expected[name][:2])
        np.testing.assert_allclose(np.hstack(steps[2:]), np.hstack(expected[name][2:]), 1e-13)
    with pytest.raises(ValueError, match="loss was my_loss"):
        old["loaded_without_its_loss"].fit(*table())


def test_new_pickles_name_public_paths_only():
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(f"{module}.{name}")
            return super().find_class(module, name)

    names = [name for name in rboost.__all__ if name != "__version__"]
    definitions = [getattr(rboost, name) for name in names]
    instances = [old_pickle(file) for file in ("estimators", "dask", "others")]
    Recorder(io.BytesIO(pickle.dumps([definitions, instances]))).load()
    public = {f"rboost.{name}" for name in names}
    public |= {f"rboost.dask.{name}" for name in rboost.dask.__all__}
    assert {path for path in named if path.startswith("rboost")} <= public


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
