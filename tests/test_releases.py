"""The files and pickles that releases have saved still open, and predict what they did then."""

import io
import pickle

import numpy as np
import pytest
import rboost
from helpers import PREDICTIONS, ROWS, SAVED, V2, fit, output, table
from rboost import _stored


def old_pickle(name):
    """A dict of objects that the first release pickled, and of the results that they gave then."""
    if name == "dask":
        pytest.importorskip("distributed")
    return pickle.loads((SAVED / f"v1-{name}.pickle").read_bytes())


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
    for name, old in old_pickle(file).items():
        package = rboost.dask if file == "dask" else rboost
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


def results(model, methods):
    arguments = {"predict_survival": [V2["times"]]}
    return {
        method: getattr(model, method)(V2["rows"], *arguments.get(method, [])).tolist()
        for method in methods
    }


@pytest.mark.parametrize(("name", "expected"), V2["models"].items(), ids=V2["models"])
def test_models_of_format_2_still_open(name, expected):
    model = rboost.Model.load(SAVED / name)
    assert results(model, expected) == expected
    assert results(rboost.Model.from_bytes(model.to_bytes()), expected) == expected
    if "converted" not in name:
        assert results(rboost.load(SAVED / name), expected) == expected


def test_pickles_of_format_2_still_open():
    for name, estimator in pickle.loads((SAVED / "v2-estimators.pickle").read_bytes()).items():
        expected = V2["pickles"][name]
        assert results(estimator, expected) == expected
