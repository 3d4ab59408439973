"""Helps users find their way: `help()` lists every parameter, and foreign names get ours."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from functools import wraps
from typing import Any

#: For each of our parameters and arguments of `fit`, its names in LightGBM, XGBoost, CatBoost and
#: scikit-learn. They are only for error messages, and never accepted.
_OTHER_NAMES = {
    "n_estimators": "max_iter num_iterations num_boost_round num_round num_trees iterations",
    "learning_rate": "eta shrinkage_rate",
    "loss": "objective loss_function obj fobj",
    "max_depth": "depth",
    "max_leaf_nodes": "num_leaves max_leaves",
    "min_samples_leaf": "min_child_samples min_data_in_leaf",
    "min_child_weight": "min_sum_hessian_in_leaf",
    "l2_regularization": "reg_lambda lambda_l2 lambda l2_leaf_reg",
    "l1_regularization": "reg_alpha lambda_l1",
    "min_split_gain": "gamma min_gain_to_split min_split_loss",
    "subsample": "bagging_fraction subsample_freq bagging_freq",
    "max_features_per_tree": "colsample_bytree feature_fraction",
    "max_features": "colsample_bynode colsample_bylevel feature_fraction_bynode rsm",
    "splitter": "extra_trees",
    "max_bins": "max_bin border_count tree_method",
    "monotonic_cst": "monotone_constraints",
    "interaction_cst": "interaction_constraints",
    "categorical_features": "categorical_feature cat_features enable_categorical",
    "class_weight": "scale_pos_weight is_unbalance class_weights auto_class_weights",
    "quantile": "alpha quantile_alpha",
    "power": "tweedie_variance_power",
    "scoring": "metric eval_metric feval eval_at",
    "n_iter_no_change": "early_stopping_rounds early_stopping_round od_wait",
    "warm_start": "init_model xgb_model",
    "random_state": "seed random_seed",
    "n_jobs": "num_threads nthread thread_count",
    "verbose": "verbosity silent",
    "estimator": "base_estimator",
    "X_val": "eval_set eval_X evals valid_sets",
    "y_val": "eval_y",
    "sample_weight_val": "eval_sample_weight sample_weight_eval_set",
    "offset": "init_score base_margin baseline",
    "offset_val": "eval_init_score base_margin_eval_set",
    "qid": "group group_id",
    "qid_val": "eval_group eval_qid",
}
#: Other libraries' parameters that have no counterpart.
_WITHOUT_COUNTERPART = {"boosting_type", "booster", "use_label_encoder", "allow_writing_files"}
#: For some parameters, another library's values and what rboost takes in their place.
_OTHER_VALUES: dict[str, dict[Any, Any]] = {
    "loss": {
        other: ours
        for ours, others in {
            "log_loss": "binary multiclass cross_entropy binary:logistic multi:softprob Logloss",
            "squared_error": "l2 mse regression reg:squarederror RMSE",
            "absolute_error": "l1 mae regression_l1 reg:absoluteerror MAE",
            "lambdamart": "lambdarank rank:ndcg",
        }.items()
        for other in others.split()
    },
    "max_depth": {-1: None, 0: None},
    "verbose": {-1: 0},
}
_OUR_NAMES = {other: ours for ours, others in _OTHER_NAMES.items() for other in others.split()}
#: What to add where the value does not carry over as it is.
_NOTES = {
    "X_val": " with y_val",
    "qid": ", which takes each row's query",
    "qid_val": ", which takes each row's query",
    "splitter": '="random"',
    "warm_start": "=True",
    "class_weight": ', which takes a dict or "balanced"',
    "categorical_features": ", which text and category columns do not need",
    "quantile": " (but for XGBoost's alpha, l1_regularization)",
    "subsample": ", which draws new rows in every round",
    "max_bins": ", which is None for exact splits",
}


def documented[T: type](estimator_class: T) -> T:
    """List an estimator's parameters in its docstring, and let its constructor explain names."""
    sections = [inspect.cleandoc(estimator_class.__doc__ or ""), "\nParameters\n----------"]
    for field in fields(estimator_class):
        sections.append(f"{field.name} : default={field.default!r}")
        sections.append(textwrap.indent(textwrap.fill(str(field.doc), 88), "    "))
    sections.append("\n`docs/parameters.md` has the details.")
    estimator_class.__doc__ = "\n".join(sections)
    estimator_class.__init__ = explaining_names(estimator_class.__init__)  # type: ignore[misc]
    return estimator_class


def explaining_names[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Make an estimator's method answer another library's keyword with ours."""

    @wraps(method)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        has_other_names = any(name in _OUR_NAMES or name in _WITHOUT_COUNTERPART for name in kwargs)
        if has_other_names and (advice := name_advice(type(args[0]), kwargs)):
            raise TypeError(advice)
        return method(*args, **kwargs)

    return call


def name_advice(estimator_class: Any, names: Iterable[str]) -> str | None:
    """What to write in place of those names that are another library's, if any are."""
    params = {field.name for field in fields(estimator_class)}
    arguments = inspect.signature(estimator_class.fit).parameters
    advice = []
    for name in names:
        ours = _OUR_NAMES.get(name)
        # Only a ranker has queries. For the other estimators, a group is a set of related rows.
        ours = "groups" if name == "group" and ours not in arguments else ours
        if name in params:
            continue
        if name in _WITHOUT_COUNTERPART:
            advice.append(f"leave {name} out, since rboost has no such choice")
        elif ours and ours in {*params, *arguments}:
            advice.append(f"in place of {name}, {_use(ours, arguments)}")
    return f"{estimator_class.__name__} has other names: {'; '.join(advice)}" if advice else None


def _use(ours: str, fit_arguments: Collection[str]) -> str:
    kind = "fit's argument" if ours in fit_arguments else "the parameter"
    return f"use {kind} {ours}{_NOTES.get(ours, '')}"


def explain_values(error: Exception, params: Mapping[str, Any]) -> None:
    """Add a note to an error about a parameter, if its value is another library's."""
    for name, others in _OTHER_VALUES.items():
        value = params.get(name)
        if str(error).startswith(f"{name} must") and type(value) in (str, int) and value in others:
            error.add_note(f"Another library's {name}={value!r} is {name}={others[value]!r} here.")
