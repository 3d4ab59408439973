"""Builds an ONNX graph one node at a time."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, ValueInfoProto, helper, numpy_helper

from rboost._typing import Array

_ML_DOMAIN = "ai.onnx.ml"
_ML_OPERATORS = ("TreeEnsemble", "TreeEnsembleRegressor", "LabelEncoder")
#: Version 5 of the ML domain is the first with TreeEnsemble, which has float64 results and sets.
_OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid(_ML_DOMAIN, 5)]
#: skl2onnx takes no later version of the ML domain than 3.
_OLD_OPSETS = [helper.make_opsetid("", 18), helper.make_opsetid(_ML_DOMAIN, 3)]
_IR_VERSION = 10


class Graph:
    """A graph under construction. Its values get names that no column's name can collide with."""

    def __init__(self, column_names: list[str], dtype: Any, *, has_old_opsets: bool) -> None:
        """`dtype` is that of the numbers that go in and out. In between, they are float64."""
        self.column_names = column_names
        self.dtype = np.dtype(dtype)
        self.has_old_opsets = has_old_opsets
        self._number_type = helper.np_dtype_to_tensor_dtype(self.dtype)
        self._prefix = "rboost_"
        while any(name.startswith(self._prefix) for name in column_names):
            self._prefix += "_"
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def add(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is a name, or else a constant."""
        return self._add(operator, inputs, 1, attributes)[0]

    def sort_rows(self, matrix: str, width: int) -> tuple[str, str]:
        """Each row in ascending order, and the positions that its values came from."""
        values, positions = self._add("TopK", (matrix, [width]), 2, {"axis": 1, "largest": 0})
        return values, positions

    def look_up(self, value: str, keys: Array, codes: Iterable[int], default: int) -> str:
        """The code of a value among the keys, which are int64 or float64."""
        attributes: dict[str, Any] = {"values_int64s": list(codes), "default_int64": default}
        if keys.dtype.kind == "i":
            attributes["keys_int64s"] = keys.tolist()
        elif self.dtype == np.float32 or self.has_old_opsets:
            if len(np.unique(keys.astype(np.float32))) < len(keys):
                raise ValueError(
                    "float32 cannot tell this model's categories apart; export float64"
                )
            value = self.add("Cast", value, to=TensorProto.FLOAT)
            attributes["keys_floats"] = keys.tolist()
        else:
            attributes["keys_tensor"] = tensor(keys)
        return self.add("LabelEncoder", value, **attributes)

    def input_numbers(self, name: str, shape: list[Any]) -> str:
        return self.add("Cast", self.input(name, self._number_type, shape), to=TensorProto.DOUBLE)

    def output_numbers(self, name: str, value: str, shape: list[Any]) -> None:
        self.output(name, self.add("Cast", value, to=self._number_type), self._number_type, shape)

    def input(self, name: str, element_type: int, shape: list[Any]) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def output(self, name: str, value: str, element_type: int, shape: list[Any]) -> None:
        if name in self.column_names:
            name = self._prefix + name
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, element_type, shape))

    def n_bytes(self) -> int:
        """The size of the nodes so far."""
        return sum(node.ByteSize() for node in self._nodes)

    def to_model(self) -> onnx.ModelProto:
        graph = helper.make_graph(self._nodes, "rboost", self._inputs, self._outputs)
        opsets = _OLD_OPSETS if self.has_old_opsets else _OPSETS
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="rboost"
        )

    def _add(
        self, operator: str, inputs: tuple[Any, ...], n_outputs: int, attributes: dict[str, Any]
    ) -> list[str]:
        names = [
            value if isinstance(value, str) else self.add("Constant", value=tensor(value))
            for value in inputs
        ]
        outputs = [f"{self._prefix}{len(self._nodes)}_{index}" for index in range(n_outputs)]
        domain = _ML_DOMAIN if operator in _ML_OPERATORS else ""
        self._nodes.append(helper.make_node(operator, names, outputs, domain=domain, **attributes))
        return outputs


def tensor(value: Any, dtype: Any = None) -> TensorProto:
    array = np.asarray(value, dtype)
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind in "US" else array)
