"""scikit-learn's own tests of AdaBoost, run from the installed package on rboost's classes."""

from xml.etree import ElementTree

from helpers import run_python

#: The tests that may fail, and why.
DIFFERENCES = {
    "test_adaboost_classifier_sample_weight_error": "the wording of a message",
    "test_adaboost_negative_weight_error": "the wording of a message",
    "test_sample_weights_infinite": "our weights cannot overflow, so there is no warning",
    "test_adaboostclassifier_without_sample_weight": "such a learner gets a resample",
    "test_estimator": "a first learner at chance gives the prior, and no error",
}
#: scikit-learn 1.9 has 43 tests, of which six are among the differences.
LEAST_PASSED = 37

RUN_SUITE = """
import pytest, rboost, sklearn.ensemble
sklearn.ensemble.AdaBoostClassifier = rboost.AdaBoostClassifier
sklearn.ensemble.AdaBoostRegressor = rboost.AdaBoostRegressor
suite = "sklearn.ensemble.tests.test_weight_boosting"
pytest.main(["--pyargs", suite, "-p", "no:cacheprovider", "--junitxml=results.xml"])
"""


def test_sklearns_suite_passes_but_for_the_known_differences(tmp_path):
    printed = run_python(RUN_SUITE, cwd=tmp_path)
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    # A test that has passed has no failure, error or skip inside its element.
    not_passed = [case.get("name").split("[")[0] for case in cases if len(case)]
    assert set(not_passed) == set(DIFFERENCES), printed
    assert len(cases) - len(not_passed) >= LEAST_PASSED
