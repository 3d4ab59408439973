"""Lets a classifier take a y with several columns, each of which is a label that is 0 or 1."""

from typing import Any

import numpy as np

from rboost._estimator import Request, Rows
from rboost._targets import Dataset, as_label_flags, has_several_columns, labels_of
from rboost._tasks import Classifier
from rboost._typing import Array, Vector


class MultilabelClassifier(Classifier):
    @property
    def classes_(self) -> Any:
        """The classes in the order of the probabilities; with several labels, those of each."""
        classes = super().classes_
        return [classes] * n_labels if (n_labels := self._model._n_labels) else classes

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _datasets(self, request: Request) -> tuple[Dataset, Dataset | None, dict[str, Any]]:
        if not has_several_columns(request.train.y):
            return super()._datasets(request)
        if self.class_weight is not None:
            raise ValueError("class_weight needs a y of one column; use sample_weight")
        train, classes = self._flagged_dataset(request.train, "")
        validation = request.validation and self._flagged_dataset(request.validation, "_val")[0]
        return train, validation, {"class_dtype": classes.dtype.str}

    def _flagged_dataset(self, rows: Rows, suffix: str) -> tuple[Dataset, Array]:
        classes = np.empty(0)

        def read(y: Vector, name: str, n_rows: int, _: Array | None) -> Array:
            nonlocal classes
            classes, flags = as_label_flags(y, name, n_rows)
            return flags

        data = self._dataset(rows, suffix, read)
        return data._replace(classes=labels_of(classes)), classes

    def _is_rust_metric(self, name: str, train: Dataset) -> bool:
        is_for_rust = name == "loss" or train.target_rows().ndim == 1
        return is_for_rust and super()._is_rust_metric(name, train)

    def _score(self, predicted: Array, y: Vector, weights: Array | None) -> float:
        """With several labels, a row is right only if all of them are, as in scikit-learn."""
        if predicted.ndim == 1:
            return super()._score(predicted, y, weights)
        _, flags = as_label_flags(y, "y", len(predicted))
        if flags.size != predicted.size:
            raise ValueError(f"y must have a column for each of the {predicted.shape[1]} labels")
        is_right = flags.reshape(predicted.shape, order="F") == predicted
        return float(np.average(is_right.all(axis=1), weights=weights))
