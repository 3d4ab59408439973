"""Model files, pickles and serving."""

import copy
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
from sklearn.base import is_classifier
from sklearn.tree import DecisionTreeClassifier

SAVED = Path(__file__).parent / "saved"


def sealed(body):
    return body + zlib.crc32(body).to_bytes(4, "little")


def test_every_copy_is_the_same_estimator(make, tmp_path):
    frame, y = mixed_frame()
    model = fit(make(n_jobs=1, categorical_features=("colour",)), frame, (y > 3) * 1)
    model.save(tmp_path / "model")
    for other in (
        rboost.load(tmp_path / "model"),
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
    ):
        assert (type(other), other.get_params()) == (type(model), model.get_params())
        assert (other.stop_reason_, other.history_.keys()) == (
            model.stop_reason_,
            model.history_.keys(),
        )
        assert_array_equal(output(other, frame), output(model, frame))
        assert_array_equal(other.feature_importances_, model.feature_importances_)
    served, rows = rboost.Model.load(tmp_path / "model"), frame.to_dict("records")
    predict = served.predict_proba if is_classifier(model) else served.predict
    assert_array_equal(predict(rows), output(model, frame))
    assert_array_equal(predict(rows[5]), output(model, frame)[[5]])
    with pytest.raises(ValueError, match="colour"):
        predict([rows[0], {key: rows[1][key] for key in ("size", "shop", "day")}])


def test_rich_parameters_are_stored_as_data(tmp_path):
    tree = DecisionTreeClassifier(max_depth=2)
    rboost.AdaBoostClassifier(tree, class_weight={0: 1, 1: 2.5}).fit(*table()).save(
        tmp_path / "model"
    )
    loaded = rboost.load(tmp_path / "model")
    assert (loaded.class_weight, loaded.estimator.get_params()) == (
        {0: 1, 1: 2.5},
        tree.get_params(),
    )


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
        with pytest.raises(ValueError, match="model"):
            rboost.Model.from_bytes(damaged)
    with pytest.raises(ValueError, match="version 2"):
        rboost.Model.from_bytes(sealed(data[:8] + b"\2" + data[9:-4]))


def test_damage_under_a_valid_checksum_is_refused_or_harmless(make, tmp_path):
    frame, y = mixed_frame(60)
    data, rng = (
        fit(make(n_estimators=2, max_depth=2), frame, (y > 3) * 1).model_.to_bytes(),
        np.random.default_rng(0),
    )
    refused = 0
    for _ in range(400):
        body = bytearray(data[:-4])
        body[rng.integers(12, len(body))] = rng.choice([0, 1, 2, 127, 255])
        (tmp_path / "model").write_bytes(sealed(body))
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


@pytest.mark.parametrize("name", json.loads((SAVED / "predictions.json").read_text()))
def test_models_of_every_release_still_open(name):
    rows, expected = (
        json.loads((SAVED / file).read_text()) for file in ("rows.json", "predictions.json")
    )
    model = rboost.load(SAVED / name)
    assert output(model, rows).tolist() == expected[name]
    assert model.n_estimators in ("auto", model.n_estimators_)
    assert model.n_estimators_ == len(model.history_["train_loss"])
    assert list(model.feature_names_in_) == list(rows[0])
