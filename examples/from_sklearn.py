"""From scikit-learn's AdaBoost: the same arguments, and with exact splits the same rounds."""

import numpy as np
import rboost
from sklearn import ensemble
from sklearn.datasets import make_hastie_10_2
from sklearn.metrics import log_loss
from sklearn.tree import DecisionTreeClassifier

X, y = make_hastie_10_2(6000, random_state=0)
train, test = slice(2000), slice(2000, None)
arguments = {"estimator": DecisionTreeClassifier(max_depth=2), "n_estimators": 100}

theirs = ensemble.AdaBoostClassifier(**arguments).fit(X[train], y[train])
exact = rboost.AdaBoostClassifier(**arguments, max_bins=None).fit(X[train], y[train])
binned = rboost.AdaBoostClassifier(**arguments).fit(X[train], y[train])

print("same tree weights:", np.allclose(exact.estimator_weights_, theirs.estimator_weights_))
for name, model in {"scikit-learn": theirs, "rboost, exact": exact, "rboost": binned}.items():
    loss = log_loss(y[test], model.predict_proba(X[test]))
    print(f"{name:14} accuracy {model.score(X[test], y[test]):.3f}, log loss {loss:.3f}")
