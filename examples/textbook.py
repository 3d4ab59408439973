"""Examples 8.1 and 8.2 of Li Hang's Statistical Learning Methods, with their tables."""

import numpy as np
import rboost

x = np.arange(10)[:, None]
y = np.array([1, 1, 1, -1, -1, -1, 1, 1, 1, -1])
ada = rboost.AdaBoostClassifier(n_estimators=3, criterion="error", calibrate=False).fit(x, y)
thresholds = [at for at in ada.tree_table()["threshold"] if at is not None]
print("AdaBoost\nround  split     error     alpha  rows wrong")
for at, (error, alpha, wrong) in enumerate(
    zip(*map(ada.history_.get, ["error", "alpha", "train_loss"]), strict=True)
):
    print(f"{at + 1:5}{thresholds[at]:7}{error:10.6f}{alpha:10.6f}{wrong * 10:12.0f}")
print("final weights:", ada.sample_weights(x, y).round(3))

y = [5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05]
tree = rboost.BoostingTreeRegressor(n_estimators=6).fit(x + 1, y)
nodes = tree.tree_table()
print("\nBoosting tree\nround  split       left      right  squared error")
for at, loss in enumerate(tree.history_["train_loss"]):
    split, (left, right) = nodes["threshold"][3 * at], nodes["value"][3 * at + 1 : 3 * at + 3]
    print(f"{at + 1:5}{split:7}{left:11.6f}{right:11.6f}{loss * 10:15.6f}")
