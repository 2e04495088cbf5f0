"""Writes ONNX nodes from within one of skl2onnx's converters."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike


class Writer:
    """Adds nodes on the inputs of an operator, by default in the precision of the first."""

    def __init__(self, scope: Any, operator: Any, container: Any, in_doubles: bool | None = None) -> None:
        from skl2onnx.common.data_types import DoubleTensorType

        self.scope = scope
        self.container = container
        self.in_doubles = isinstance(operator.inputs[0].type, DoubleTensorType) if in_doubles is None else in_doubles
        self.real = np.float64 if self.in_doubles else np.float32
        self.inputs: list[str] = [variable.full_name for variable in operator.inputs]

    @property
    def input(self) -> str:
        """The first, and mostly the only one."""
        return self.inputs[0]

    def node(self, op: str, *operands: str, result: str | None = None, **attributes: Any) -> str:
        """The name of the node's result."""
        result = result or self.scope.get_unique_variable_name(op.lower())
        name = self.scope.get_unique_operator_name(op)
        self.container.add_node(op, list(operands), [result], name=name, **attributes)
        return str(result)

    def constant(self, values: ArrayLike, dtype: Any = None) -> str:
        """The name of a new weight."""
        from onnx import numpy_helper

        name: str = self.scope.get_unique_variable_name("constant")
        self.container.initializers.append(numpy_helper.from_array(np.asarray(values, dtype or self.real), name))
        return name

    def cast(self, operand: str, dtype: Any) -> str:
        """`operand` as another type."""
        from onnx import helper

        return self.node("Cast", operand, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def squared_length(self, rows: str) -> str:
        """That of each row, as a column."""
        # Unlike ReduceSum, this operator has one form in every operator set.
        lengths = self.node("Einsum", rows, rows, equation="ij,ij->i", op_version=12)
        return self.node("Reshape", lengths, self.constant([-1, 1], np.int64))

    def root(self, square: str, result: str | None = None) -> str:
        """A root has no slope at 0, and rounding may leave a square just below it."""
        return self.node("Sqrt", self.node("Max", square, self.constant(np.finfo(np.float32).tiny)), result=result)
