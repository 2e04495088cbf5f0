"""Writes a Gaussian process regressor as ONNX nodes.

skl2onnx fails on the Matérn kernel with nu = 5/2, and its variance loses twice as many digits as it need.
"""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.gaussian_process import kernels

from ._writer import Writer

# The polynomial in t = r √(2 nu) that a Matérn kernel has in front of exp(-t), the highest power first.
_MATERN: dict[float, list[float]] = {0.5: [1], 1.5: [1, 1], 2.5: [1 / 3, 1, 1]}


def convert(scope: Any, operator: Any, container: Any) -> None:
    """For skl2onnx: writes the posterior's mean. What is not known here is left to its own converter."""
    from skl2onnx.common._registration import get_converter

    process = operator.raw_operator
    if not is_known(process):
        get_converter(operator.type)(scope, operator, container)
        return
    write = Writer(scope, operator, container)
    weights = process.alpha_.reshape(len(process.alpha_), -1) * process._y_train_std
    centred = write.node("MatMul", _covariances(write, process), write.constant(weights))
    write.node("Add", centred, write.constant(process._y_train_mean), result=operator.outputs[0].full_name)


def is_known(process: Any) -> bool:
    """Whether it is fitted, and all parts of its kernel can be written."""

    def can_be_written(kernel: Any) -> bool:
        if type(kernel) in (kernels.Sum, kernels.Product):
            return can_be_written(kernel.k1) and can_be_written(kernel.k2)
        if type(kernel) is kernels.Exponentiation:
            return can_be_written(kernel.kernel)
        if type(kernel) is kernels.Matern:
            return kernel.nu in (*_MATERN, np.inf)
        levels = (kernels.ConstantKernel, kernels.WhiteKernel, kernels.DotProduct)
        return type(kernel) in (*levels, kernels.RBF, kernels.RationalQuadratic, kernels.ExpSineSquared)

    return hasattr(process, "X_train_") and can_be_written(process.kernel_)


def variance(write: Writer, process: Any) -> str:
    """The prior's variance, less what the data explain: `k(x, x) - |L⁻¹ k(X, x)|²`, for each output."""
    count = len(process.L_)
    whitening = solve_triangular(process.L_, np.eye(count), lower=True).T
    explained = write.squared_length(write.node("MatMul", _covariances(write, process), write.constant(whitening)))
    remaining = write.node("Sub", _kernel(write, process.kernel_, None), explained)
    outputs = process.alpha_.size // count
    return write.node("Mul", remaining, write.constant(process._y_train_std**2 * np.ones(outputs)))


def _covariances(write: Writer, process: Any) -> str:
    """`[samples, training rows]`, even if the kernel is a constant."""
    rows = np.asarray(process.X_train_, np.float64)
    zeros = write.node("Mul", write.squared_length(write.input), write.constant(np.zeros(len(rows))))
    return write.node("Add", zeros, _kernel(write, process.kernel_, rows))


def _kernel(write: Writer, kernel: Any, rows: Any) -> str:
    """The kernel of each sample with each of the `rows` or, without any, with itself."""
    if type(kernel) in (kernels.Sum, kernels.Product):
        op = "Add" if type(kernel) is kernels.Sum else "Mul"
        return write.node(op, _kernel(write, kernel.k1, rows), _kernel(write, kernel.k2, rows))
    if type(kernel) is kernels.Exponentiation:
        return write.node("Pow", _kernel(write, kernel.kernel, rows), write.constant(kernel.exponent))
    if type(kernel) is kernels.ConstantKernel:
        return write.constant(kernel.constant_value)
    if type(kernel) is kernels.WhiteKernel:
        return write.constant(kernel.noise_level if rows is None else 0)
    if type(kernel) is kernels.DotProduct:
        x = write.input
        products = write.squared_length(x) if rows is None else write.node("MatMul", x, write.constant(rows.T))
        return write.node("Add", products, write.constant(kernel.sigma_0**2))
    return write.constant(1) if rows is None else _stationary(write, kernel, rows)


def _stationary(write: Writer, kernel: Any, rows: Any) -> str:
    def scaled(operand: str, factor: float) -> str:
        return write.node("Mul", operand, write.constant(factor))

    is_periodic = type(kernel) is kernels.ExpSineSquared
    squared = squared_distances(write, rows, kernel.periodicity if is_periodic else kernel.length_scale)
    if type(kernel) is kernels.RationalQuadratic:
        base = write.node("Add", scaled(squared, 0.5 / kernel.alpha), write.constant(1))
        return write.node("Pow", base, write.constant(-kernel.alpha))
    if is_periodic:
        sine = write.node("Sin", scaled(write.root(squared), np.pi))
        return write.node("Exp", scaled(write.node("Mul", sine, sine), -2 / kernel.length_scale**2))
    if type(kernel) is kernels.RBF or kernel.nu == np.inf:
        return write.node("Exp", scaled(squared, -0.5))
    distance = scaled(write.root(squared), np.sqrt(2 * kernel.nu))
    highest, *lower = _MATERN[kernel.nu]
    polynomial = write.constant(highest)
    for coefficient in lower:
        polynomial = write.node("Add", write.node("Mul", polynomial, distance), write.constant(coefficient))
    return write.node("Mul", polynomial, write.node("Exp", write.node("Neg", distance)))


def squared_distances(write: Writer, rows: Any, unit: Any) -> str:
    """From each sample to each of the `rows`, in this `unit` of length."""
    # Around the rows' mean, the three terms do not cancel.
    centre = rows.mean(0)
    rows = (rows - centre) / unit
    x = write.node("Div", write.node("Sub", write.input, write.constant(centre)), write.constant(unit))
    lengths = write.node("Add", write.squared_length(x), write.constant((rows**2).sum(1)))
    return write.node("Sub", lengths, write.node("MatMul", x, write.constant(2 * rows.T)))
