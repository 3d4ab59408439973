"""What skl2onnx needs to convert an estimator, alone or as the last step of a pipeline."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper
from skl2onnx import update_registered_converter
from skl2onnx.common import data_types

from rboost._ensemble import Ensemble
from rboost.onnx import has_text, to_onnx


def declare_outputs(operator: Any) -> None:
    """As for other estimators, these are labels and probabilities, or a matrix of predictions."""
    _accept_zipmap_option(type(operator.raw_operator))
    model = operator.raw_operator._model
    number_type = (
        data_types.DoubleTensorType if _is_double(operator) else data_types.FloatTensorType
    )
    n_rows = operator.inputs[0].get_first_dimension()
    if model.classes is None:
        operator.outputs[0].type = number_type([n_rows, Ensemble(model._core).n_outputs])
        return
    is_text = has_text(model.classes.tolist())
    label_type = data_types.StringTensorType if is_text else data_types.Int64TensorType
    labels, probabilities = operator.outputs
    labels.type = label_type([n_rows, model._n_labels] if model._n_labels else [n_rows])
    probabilities.type = number_type([n_rows, model._n_labels or len(model.classes)])


def convert(scope: Any, operator: Any, container: Any) -> None:
    """Add the nodes of the estimator's own graph to the pipeline's."""
    model = operator.raw_operator._model
    if any(map(has_text, model.categories)):
        raise ValueError(
            "skl2onnx gives rboost a matrix of numbers, but this model reads text; encode the "
            "text in an earlier step, or export the estimator alone with its to_onnx()"
        )
    dtype = np.dtype(np.float64 if _is_double(operator) else np.float32)
    exported = to_onnx(model, dtype=dtype, has_old_opsets=True)
    versions = {opset.domain: opset.version for opset in exported.opset_import}
    prefix = scope.get_unique_variable_name("rboost") + "_"

    def add(kind: str, inputs: list[str], output: str, **attributes: Any) -> str:
        container.add_node(kind, inputs, [output], op_version=versions[""], **attributes)
        return output

    number_type = helper.np_dtype_to_tensor_dtype(dtype)
    columns = [
        add("Cast", [variable.full_name], f"{prefix}columns_{position}", to=number_type)
        for position, variable in enumerate(operator.inputs)
    ]
    add("Concat", columns, prefix + exported.graph.input[0].name, axis=1)
    for node in exported.graph.node:
        container.add_node(
            node.op_type,
            [prefix + name for name in node.input],
            [prefix + name for name in node.output],
            op_domain=node.domain,
            op_version=versions[node.domain],
            **{item.name: helper.get_attribute_value(item) for item in node.attribute},
        )

    *labels, numbers = (prefix + output.name for output in exported.graph.output)
    add("Flatten", [numbers], operator.outputs[-1].full_name)
    if labels and isinstance(operator.outputs[0].type, data_types.StringTensorType):
        add("Identity", labels, operator.outputs[0].full_name)
    elif labels:
        add("Cast", labels, operator.outputs[0].full_name, to=TensorProto.INT64)


def _accept_zipmap_option(estimator_class: type) -> None:
    """skl2onnx refuses options for a class that is not registered, and most scripts pass this one.

    It changes nothing: probabilities are always a matrix, also in a process's first conversion.
    """
    alias = f"Rboost{estimator_class.__name__}"

    def parse(scope: Any, estimator: Any, inputs: Any, custom_parsers: Any = None) -> Any:
        operator = scope.declare_local_operator(alias, estimator)
        operator.inputs = inputs
        names = ["variable"] if estimator._model.classes is None else ["label", "probabilities"]
        for name in names:
            operator.outputs.append(
                scope.declare_local_variable(name, data_types.FloatTensorType())
            )
        return operator.outputs

    options = {"zipmap": [True, False]}
    update_registered_converter(
        estimator_class, alias, declare_outputs, convert, parser=parse, options=options
    )


def _is_double(operator: Any) -> bool:
    return any(isinstance(each.type, data_types.DoubleTensorType) for each in operator.inputs)
