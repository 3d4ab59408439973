"""Draws the pictures in the docs, as PNG files in the current folder."""

import matplotlib.pyplot as plt
import rboost
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

cancer = load_breast_cancer(as_frame=True)
X, X_test, y, y_test = train_test_split(
    cancer.data, cancer.target_names[cancer.target], random_state=0
)
model = rboost.AdaBoostClassifier(n_estimators=150, learning_rate=0.5, early_stopping=False)
model.fit(X, y, X_val=X_test, y_val=y_test)

figure, axes = plt.subplot_mosaic("ab;cd", figsize=(11, 7), layout="constrained")
rboost.plot.learning_curves(model, ax=axes["a"])
rboost.plot.importances(model, top=10, ax=axes["b"])
rboost.plot.step_function(model, "worst texture", ax=axes["c"])
rboost.plot.hardest_rows(model, X, y, top=10, ax=axes["d"])
figure.savefig("adaboost.png", dpi=80)

model = rboost.GradientBoostingClassifier(n_estimators=50, max_depth=3).fit(X, y)
rboost.plot.tree(model).figure.savefig("tree.png", dpi=80)
