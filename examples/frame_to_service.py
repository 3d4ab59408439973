"""A data frame from fit to explanation to a served model, on the diabetes data of Efron et al."""

import tempfile
from pathlib import Path

import rboost
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
X["sex"] = X["sex"].map({1: "group 1", 2: "group 2"})
X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=1)

model = rboost.GradientBoostingRegressor().fit(X_train, y_train)
print(f"test R² {model.score(X_test, y_test):.2f} with {model.n_estimators_} trees")
print("most important:", list(model.importances())[:3])

with tempfile.TemporaryDirectory() as folder:
    model.save(Path(folder) / "diabetes.rboost")
    # A service needs only this line, and NumPy.
    served = rboost.Model.load(Path(folder) / "diabetes.rboost")

patient = X_test.iloc[0].to_dict()
print(f"\nprediction {served.predict(patient)[0]:.1f}, from a mean of {served.expected_value:.1f}:")
effects = dict(zip(served.feature_names, served.shap_values(patient)[0], strict=True))
for name in sorted(effects, key=lambda name: -abs(effects[name]))[:4]:
    print(f"{effects[name]:+8.1f}  {name} = {patient[name]}")
