"""Runs the races that are named, or all, and prints Markdown tables."""

import argparse
import warnings
from importlib.metadata import version

from benchmarks import (
    adaboost,
    cluster,
    converted,
    cores,
    corners,
    defaults,
    explain,
    fit,
    inputs,
    losses,
    objectives,
    predict,
    scale,
    workloads,
)

RACES = {
    "adaboost": adaboost.against_gradient_boosters,
    "sklearn": adaboost.against_sklearn,
    "adaboost-accuracy": adaboost.accuracy,
    "learners": adaboost.custom_learners,
    "rusboost": adaboost.rusboost_speed,
    "rusboost-accuracy": adaboost.rusboost_accuracy,
    "subsample": adaboost.subsample,
    "letter": adaboost.letter,
    "fit": fit.run,
    "losses": losses.run,
    "bands": objectives.bands,
    "survival": objectives.survival,
    "auc": objectives.watching_auc,
    "sampling": fit.sampling,
    "threads": fit.threads,
    "cores": cores.run,
    "frames": inputs.frames,
    "text-and-sparse": inputs.text_and_sparse,
    "predict": predict.run,
    "predict-defaults": predict.defaults,
    "predict-real": predict.real,
    "converted": converted.run,
    "defaults": defaults.run,
    "untuned": defaults.untuned,
    "tabarena": defaults.tabarena,
    "related": defaults.related,
    "ablation": defaults.ablation,
    "cluster": cluster.run,
    "corners": corners.run,
    "levels": scale.levels,
    "scale": scale.run,
    "shap": explain.run,
    "progress": explain.progress,
}
LIBRARIES = ["rboost", "hessboost", "bonsai-gbt", "xgboost-cpu", "lightgbm", "catboost"]
LIBRARIES += ["chimeraboost", "scikit-learn-intelex", "scikit-learn", "imbalanced-learn"]

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("races", nargs="*", choices=list(RACES))
parser.add_argument("--data", help="a folder of further sets, as Parquet files with an index.json")
parser.add_argument("--fashion", help="a folder with the four files of Fashion-MNIST")
parser.add_argument("--only", default="", help="a pattern that the workloads' names must contain")
parser.add_argument("--library", help="the shared library with the C interface")
options = parser.parse_args()

if options.data:
    workloads.add_sets(options.data)
warnings.simplefilter("ignore")
print(", ".join(f"{name} {version(name)}" for name in LIBRARIES))
for race in options.races or RACES:
    RACES[race](options)
