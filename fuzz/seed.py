"""Fills the fuzzer's corpus with each saved model, as it is and in the current format."""

import shutil
from pathlib import Path

import rboost

FUZZ = Path(__file__).resolve().parent
CORPUS = FUZZ / "corpus" / "load"

CORPUS.mkdir(parents=True, exist_ok=True)
for saved in (FUZZ.parent / "tests" / "saved").glob("*.rboost"):
    shutil.copy(saved, CORPUS)
    rboost.Model.load(saved).save(CORPUS / f"converted-{saved.name}")
