"""A model's derived features as plain Python data, and their names."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

#: A categorical column is read as codes: these two, and then the categories in their order.
MISSING_CODE = 0
UNSEEN_CODE = 1
FIRST_CATEGORY_CODE = 2

_DETAIL_KEYS = {"arithmetic": "operator", "oblique": "weights", "date_part": "part", "word": "word"}


class _Unquoted(str):
    """Text that a printed tree shows without quotes."""

    __repr__ = str.__str__


class Derived(NamedTuple):
    """A column that the model computes from some of the caller's."""

    #: "arithmetic", "oblique", "relative", "combination", "date_part" or "word".
    kind: str
    columns: list[int]
    #: In that order: the operator, the weights, the mean of each category code, the keys, the
    #: part's name, or the word.
    detail: Any

    def name(self, column_names: Sequence[str]) -> str:
        """Such as `price / area`, or `hour(time)`."""
        names = [column_names[column] for column in self.columns]
        match self.kind:
            case "arithmetic":
                return f" {self.detail} ".join(names)
            case "oblique":
                signs = ["-" if weight < 0 else "+" for weight in self.detail]
                terms = zip(signs, self.detail, names, strict=True)
                text = " ".join(
                    f"{sign} {abs(weight):.4g} * {name}" for sign, weight, name in terms
                )
                return text[2:] if signs[0] == "+" else "-" + text[2:]
            case "relative":
                number, category = names
                return f"{number} - mean({number} by {category})"
            case "combination":
                return f"({', '.join(names)})"
            case "date_part":
                return f"{self.detail}({names[0]})"
        return f'"{self.detail}" in {names[0]}'

    def formula(
        self,
        column_names: Sequence[str],
        categories: Sequence[Sequence[Any]],
        missing_codes: Sequence[int],
    ) -> str:
        """All that it takes to compute the feature, as JSON. `docs/explaining.md` has the keys."""
        formula = {"kind": self.kind, "columns": [column_names[column] for column in self.columns]}
        details: dict[str, Any] = {}
        if self.kind == "relative":
            _, column = self.columns
            details = {
                "categories": list(categories[column]),
                "means": self.detail[FIRST_CATEGORY_CODE:],
                "missing_mean": self.detail[missing_codes[column]],
                "unseen_mean": self.detail[UNSEEN_CODE],
            }
        elif self.kind != "combination":
            details = {_DETAIL_KEYS[self.kind]: self.detail}
        # JSON has no bytes, which categories may be.
        return json.dumps(formula | details, default=repr)

    def value_kind(self, column_kinds: Sequence[str]) -> str:
        """What its values are, in the words of `Model.feature_kinds`, or "word"."""
        if self.kind in ("combination", "word"):
            return "categories" if self.kind == "combination" else "word"
        kinds = {column_kinds[column] for column in self.columns} - {"categories"}
        is_sum = self.kind == "relative" or self.detail in ("+", "-")
        return "duration" if is_sum and kinds in ({"instant"}, {"duration"}) else "number"

    def bases(self, categories: Sequence[Sequence[Any]]) -> list[int]:
        """A combination's keys have a digit for each column. These are the digits' bases."""
        return [FIRST_CATEGORY_CODE + len(categories[column]) for column in self.columns]

    def combinations(self, categories: Sequence[Sequence[Any]]) -> list[str]:
        """A combination's categories, as the text of tuples. A missing part is None.

        Real tuples would keep Polars from reading the column of `tree_table` that lists them.
        """
        digits = np.unravel_index(np.array(self.detail, np.int64), self.bases(categories))
        parts = []
        for column, codes in zip(self.columns, digits, strict=True):
            labels = [None] * FIRST_CATEGORY_CODE + list(categories[column])
            parts.append([labels[code] for code in codes.tolist()])
        return [_Unquoted(labels) for labels in zip(*parts, strict=True)]
