"""Finding one's way: `help()`, and the errors for other libraries' names."""

import inspect
import pydoc

import lightgbm
import pytest
import rboost
from helpers import table
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier

ESTIMATORS = [getattr(rboost, name) for name in rboost.__all__ if "Boost" in name]


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_help_explains_every_parameter_with_the_important_ones_first(kind):
    parameters = inspect.signature(kind).parameters
    text = pydoc.plain(pydoc.render_doc(kind))
    places = [text.index(f" {name} : default={parameters[name].default!r}") for name in parameters]
    assert places == sorted(places)
    assert {"n_estimators", "learning_rate", "max_depth"} <= set(list(parameters)[:4])
    assert "\n    None\n" not in kind.__doc__


@pytest.mark.parametrize(
    ("peer", "ours"),
    [
        (lightgbm.LGBMClassifier(), {"num_leaves": "max_leaf_nodes", "reg_lambda": "l2_reg"}),
        (HistGradientBoostingClassifier(), {"max_iter": "n_estimators"}),
    ],
)
def test_another_librarys_parameter_gets_ours(peer, ours):
    for name, our_name in ours.items():
        given = {name: peer.get_params()[name]}
        with pytest.raises(TypeError, match=f"in place of {name}, use the parameter {our_name}"):
            rboost.GradientBoostingClassifier(**given)
        with pytest.raises(ValueError, match=f"in place of {name}, use the parameter {our_name}"):
            rboost.GradientBoostingClassifier().set_params(**given)


def test_arguments_of_fit_get_ours_too():
    X, y = table()
    with pytest.raises(TypeError, match=r"argument X_val with y_val; .* parameter scoring"):
        rboost.AdaBoostClassifier().fit(X, y, eval_set=[(X, y)], eval_metric="auc")
    with pytest.raises(TypeError, match="qid, which takes each row's query"):
        rboost.GradientBoostingRanker().fit(X, y, group=[300])


def test_no_name_is_suggested_that_the_estimator_lacks():
    with pytest.raises(TypeError, match="unexpected keyword argument 'reg_lambda'"):
        rboost.AdaBoostClassifier(reg_lambda=1)


def test_a_subclass_may_use_such_a_name():
    class Wrapped(rboost.GradientBoostingRegressor):
        def __init__(self, max_iter=3):
            super().__init__(n_estimators=max_iter)
            self.max_iter = max_iter

    assert clone(Wrapped()).set_params(max_iter=4).max_iter == 4


@pytest.mark.parametrize(
    ("params", "advice"),
    [
        ({"loss": "binary"}, "is loss='log_loss' here"),
        ({"max_depth": -1}, "is max_depth=None here"),
        ({"verbose": -1}, "is verbose=0 here"),
        ({"scoring": "rocauc"}, "did you mean 'roc_auc'"),
        ({"scoring": "f1"}, "scoring='f1' needs to know the positive class"),
    ],
)
def test_a_wrong_value_gets_advice(params, advice):
    X, y = table()
    with pytest.raises(ValueError, match=advice):
        rboost.GradientBoostingClassifier(**params).fit(X, [("no", "yes")[at] for at in y])


def test_other_slips_get_advice():
    X, y = table()
    with pytest.raises(TypeError, match="leave boosting_type out"):
        rboost.GradientBoostingClassifier(boosting_type="gbdt")
    with pytest.raises(TypeError, match="in place of group, use fit's argument groups"):
        rboost.GradientBoostingClassifier().fit(X, y, group=y)
    with pytest.raises(ValueError, match=r"such as frame\['user'\], not its name"):
        rboost.GradientBoostingClassifier().fit(X, y, groups="user")
