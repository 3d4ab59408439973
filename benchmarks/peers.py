"""Each library's estimator, set up for the same work: all rows and features, 255 bins."""

from dataclasses import dataclass
from functools import partial

import bonsai
import catboost
import lightgbm
import numpy as np
import rboost
import xgboost
from daal4py.sklearn.ensemble import GBTDAALClassifier, GBTDAALRegressor
from hessboost.sklearn import HessboostClassifier, HessboostRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

RATE, MIN_LEAF, L2, BINS = 0.1, 5, 1.0, 255


@dataclass(frozen=True)
class Job:
    """Depth-wise trees of `depth` levels or, if `leaves` is set, best-first trees."""

    task: str
    trees: int = 100
    depth: int | None = 6
    leaves: int | None = None
    threads: int | None = 2

    def pick(self, classifier, regressor):
        return regressor if self.task == "regression" else classifier


def ours(job):
    return job.pick(rboost.GradientBoostingClassifier, rboost.GradientBoostingRegressor)(
        n_estimators=job.trees,
        learning_rate=RATE,
        grow_policy="leafwise" if job.leaves else "depthwise",
        max_depth=job.depth,
        max_leaf_nodes=job.leaves,
        min_samples_leaf=MIN_LEAF,
        l2_regularization=L2,
        subsample=1.0,
        max_features=1.0,
        n_jobs=job.threads,
    )


def _xgboost_style(classifier, regressor, job):
    return job.pick(classifier, regressor)(
        n_estimators=job.trees,
        learning_rate=RATE,
        tree_method="hist",
        grow_policy="lossguide" if job.leaves else "depthwise",
        max_depth=job.depth or 0,
        max_leaves=job.leaves or 0,
        reg_lambda=L2,
        max_bin=BINS,
        n_jobs=job.threads,
    )


def _bonsai(job):
    return job.pick(bonsai.BonsaiClassifier, bonsai.BonsaiRegressor)(
        n_iters=job.trees,
        learning_rate=RATE,
        grower="leafwise" if job.leaves else "depthwise",
        max_depth=job.depth or job.leaves,
        max_leaves=job.leaves or 2**job.depth,
        max_bin=BINS,
        n_threads=job.threads,
        params={"tree.min_data_in_leaf": MIN_LEAF, "tree.lambda_l2": L2},
    )


def _lightgbm(job, **extra):
    return job.pick(lightgbm.LGBMClassifier, lightgbm.LGBMRegressor)(
        n_estimators=job.trees,
        learning_rate=RATE,
        max_depth=job.depth or -1,
        num_leaves=job.leaves or 2**job.depth,
        min_child_samples=MIN_LEAF,
        reg_lambda=L2,
        max_bin=BINS,
        n_jobs=job.threads,
        verbose=-1,
        **extra,
    )


def _catboost(job):
    shape = {"grow_policy": "Depthwise", "depth": job.depth}
    if job.leaves:
        shape = {"grow_policy": "Lossguide", "depth": 16, "max_leaves": job.leaves}
    return job.pick(catboost.CatBoostClassifier, catboost.CatBoostRegressor)(
        iterations=job.trees,
        learning_rate=RATE,
        min_data_in_leaf=MIN_LEAF,
        l2_leaf_reg=L2,
        border_count=BINS - 1,
        bootstrap_type="No",
        leaf_estimation_iterations=1,
        thread_count=job.threads,
        verbose=False,
        allow_writing_files=False,
        **shape,
    )


def _onedal(job):
    return job.pick(GBTDAALClassifier, GBTDAALRegressor)(
        max_iterations=job.trees,
        shrinkage=RATE,
        max_tree_depth=job.depth,
        min_observations_in_leaf_node=MIN_LEAF,
        reg_lambda=L2,
        max_bins=BINS,
        n_jobs=job.threads,
    )


def _sklearn(job):
    return job.pick(HistGradientBoostingClassifier, HistGradientBoostingRegressor)(
        max_iter=job.trees,
        learning_rate=RATE,
        max_depth=job.depth,
        max_leaf_nodes=job.leaves,
        min_samples_leaf=MIN_LEAF,
        l2_regularization=L2,
        max_bins=BINS,
        early_stopping=False,
    )


MAKERS = {
    "hessboost": partial(_xgboost_style, HessboostClassifier, HessboostRegressor),
    "bonsai": _bonsai,
    "XGBoost": partial(_xgboost_style, xgboost.XGBClassifier, xgboost.XGBRegressor),
    "LightGBM": _lightgbm,
    "LightGBM quantized": partial(_lightgbm, use_quantized_grad=True),
    "CatBoost": _catboost,
    "oneDAL": _onedal,
    "scikit-learn": _sklearn,
}


def peers(job, work):
    """Every peer that can do this job, by name."""
    made = {name: make(job) for name, make in MAKERS.items()}
    if job.leaves or np.isnan(work.X).any():
        del made["oneDAL"]
    return made
