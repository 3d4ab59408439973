"""Trains on the Wisconsin breast cancer data that ships with scikit-learn, and reports."""

import time

import rboost
from sklearn import ensemble
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)
models = {
    "scikit-learn AdaBoost": ensemble.AdaBoostClassifier(n_estimators=200),
    "rboost AdaBoost": rboost.AdaBoostClassifier(n_estimators=200),
    "rboost gradient boosting": rboost.GradientBoostingClassifier(),
}

print(f"{len(X_train)} training rows, {len(X_test)} test rows, {X.shape[1]} features\n")
print(f"{'':26}{'fit':>8}{'accuracy':>10}{'log loss':>10}")
for name, model in models.items():
    start = time.perf_counter()
    model.fit(X_train, y_train)
    milliseconds = 1000 * (time.perf_counter() - start)
    accuracy, loss = model.score(X_test, y_test), log_loss(y_test, model.predict_proba(X_test))
    print(f"{name:26}{milliseconds:5.0f} ms{accuracy:10.3f}{loss:10.3f}")

ada = models["rboost AdaBoost"]
print("\nMost useful features:", ", ".join(X.columns[ada.feature_importances_.argsort()[:-4:-1]]))
print(
    "Hardest training rows:", *X_train.index[ada.sample_weights(X_train, y_train).argsort()[:-6:-1]]
)
