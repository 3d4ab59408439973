"""The estimators inside scikit-learn, and without it."""

import numpy as np
import pytest
import rboost
import sklearn
from helpers import mixed_frame, run_python, table
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.calibration import CalibratedClassifierCV
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks


def expected_failures(estimator):
    params = estimator.get_params()
    if isinstance(estimator, rboost.AdaBoostClassifier):
        return {"check_class_weight_classifiers": "boosting wears initial weights down"}
    if isinstance(estimator, rboost.AdaBoostRegressor) or params["n_estimators"] == "auto":
        names = (f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse"))
        return dict.fromkeys(names, "rows are sampled or held out")
    return {}


@parametrize_with_checks(
    [
        rboost.AdaBoostClassifier(),
        rboost.AdaBoostRegressor(),
        rboost.BoostingTreeRegressor(),
        # These still tune themselves, in far fewer rounds than at the default's own rate.
        rboost.GradientBoostingClassifier(learning_rate=0.5, n_iter_no_change=2),
        rboost.GradientBoostingRegressor(learning_rate=0.5, n_iter_no_change=2),
        rboost.GradientBoostingClassifier(n_estimators=50, min_samples_leaf=1),
        rboost.GradientBoostingRegressor(n_estimators=50, min_samples_leaf=1),
    ],
    expected_failed_checks=expected_failures,
)
@pytest.mark.filterwarnings("ignore:no tree does better")
def test_estimator_checks(estimator, check):
    check(estimator)


def test_classifiers_work_in_sklearns_tools(make_classifier):
    frame, y = mixed_frame()
    y = np.where(y > 3, "high", "low")
    assert cross_val_score(make_classifier(), frame, y, scoring="roc_auc").mean() > 0.9
    assert CalibratedClassifierCV(make_classifier()).fit(frame, y).score(frame, y) > 0.85
    model = GridSearchCV(make_classifier(), {"max_depth": [1, 2]}).fit(frame, y).best_estimator_
    assert permutation_importance(model, frame, y, random_state=0).importances_mean[0] > 0.1
    weights = np.arange(600) % 3
    assert model.score(frame, y, weights) == accuracy_score(
        y, model.predict(frame), sample_weight=weights
    )


def test_regressors_work_in_sklearns_tools(make_regressor):
    X, _ = table()
    pipeline = make_pipeline(StandardScaler(), make_regressor()).fit(X, X[:, 0])
    curve = partial_dependence(pipeline, X, [0])
    assert np.corrcoef(curve["average"][0], curve["grid_values"][0])[0, 1] > 0.95
    assert_allclose(
        pipeline.score(X, X[:, 1], sample_weight=X[:, 2] ** 2),
        r2_score(X[:, 1], pipeline.predict(X), sample_weight=X[:, 2] ** 2),
    )


def test_metadata_is_routed():
    X, y = table()
    weights, qid = 1 + np.arange(300) % 4, np.arange(300) % 10
    with sklearn.config_context(enable_metadata_routing=True):
        model = rboost.AdaBoostClassifier().set_fit_request(sample_weight=True)
        routed = make_pipeline(model).fit(X, y, sample_weight=weights).predict_proba(X)
        ranker = (
            rboost.GradientBoostingRanker(n_estimators=5)
            .set_fit_request(qid=True)
            .set_score_request(qid=True)
        )
        assert cross_val_score(ranker, X, y, params={"qid": qid}).mean() > 0.8
    assert_array_equal(routed, rboost.AdaBoostClassifier().fit(X, y, weights).predict_proba(X))


def test_estimators_work_without_sklearn():
    code = """
import pickle, sys
sys.modules["sklearn"] = sys.modules["scipy"] = sys.modules["pandas"] = None
import rboost
X, y = [[number] for number in range(20)], ["a"] * 10 + ["b"] * 10
model = rboost.AdaBoostClassifier().set_params(max_depth=2).fit(X, y)
print(model, pickle.loads(pickle.dumps(model)).score(X, y))
"""
    assert run_python(code) == "AdaBoostClassifier(max_depth=2) 1.0\n"
