"""Flips some labels of the breast cancer data, and finds them again by AdaBoost's weights."""

import numpy as np
import rboost
from sklearn.datasets import load_breast_cancer

X, y = load_breast_cancer(return_X_y=True)
flipped = np.random.default_rng(0).choice(len(y), 15, replace=False)
y[flipped] = 1 - y[flipped]

# Small steps and stumps keep the model from learning the wrong labels by heart.
model = rboost.AdaBoostClassifier(n_estimators=100, learning_rate=0.1).fit(X, y)
heaviest = model.sample_weights(X, y).argsort()[::-1][:15]
print(f"{np.isin(heaviest, flipped).sum()} of the 15 heaviest rows are among the 15 flipped ones")
