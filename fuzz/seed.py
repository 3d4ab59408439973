"""Fills the fuzzer's corpus with each saved model, as it is and in the current format.

It adds a small model with derived features.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import rboost

FUZZ = Path(__file__).resolve().parent
CORPUS = FUZZ / "corpus" / "load"

CORPUS.mkdir(parents=True, exist_ok=True)
for saved in (FUZZ.parent / "tests" / "saved").glob("*.rboost"):
    shutil.copy(saved, CORPUS)
    rboost.Model.load(saved).save(CORPUS / f"converted-{saved.name}")

rng = np.random.default_rng(0)
a, b = rng.lognormal(size=(2, 400))
shop, item = rng.integers(5, size=(2, 400))
time = rng.integers(10**8, size=400).astype("M8[s]")
note = pd.Series([" ".join(rng.choice(list("abcdefgh"), 4)) for _ in range(400)])
X = pd.DataFrame({"a": a, "b": b, "shop": shop, "item": item, "time": time, "note": note})
y = (a > b) + (shop + item) % 2 + (X.time.dt.hour > 12) + note.str.contains("a")
model = rboost.GradientBoostingRegressor(n_estimators=4, max_depth=3, derived_features=True)
model.set_params(categorical_features=["shop", "item"]).fit(X, y).save(CORPUS / "derived.rboost")
