"""Writes the steps and regressors that skl2onnx lacks, or of which it leaves a setting out."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import preprocessing
from sklearn.pipeline import Pipeline

from ._processes import squared_distances
from ._sklearn_categories import one_hot
from ._sklearn_graph import Column, Graph, unsupported
from ._writer import Writer

_FUNCTIONS: dict[Any, Callable[[Writer, str], str]] = {
    np.abs: lambda write, x: write.node("Abs", x),
    np.cos: lambda write, x: write.node("Cos", x),
    np.exp: lambda write, x: write.node("Exp", x),
    np.expm1: lambda write, x: write.node("Sub", write.node("Exp", x), write.constant(1)),
    np.log: lambda write, x: write.node("Log", x),
    np.log10: lambda write, x: write.node("Div", write.node("Log", x), write.constant(np.log(10))),
    np.log1p: lambda write, x: write.node("Log", write.node("Add", x, write.constant(1))),
    np.log2: lambda write, x: write.node("Div", write.node("Log", x), write.constant(np.log(2))),
    np.negative: lambda write, x: write.node("Neg", x),
    np.reciprocal: lambda write, x: write.node("Reciprocal", x),
    np.sin: lambda write, x: write.node("Sin", x),
    np.sqrt: lambda write, x: write.node("Sqrt", x),
    np.square: lambda write, x: write.node("Mul", x, x),
    np.tanh: lambda write, x: write.node("Tanh", x),
}
_SCALERS = (
    preprocessing.MaxAbsScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.StandardScaler,
)


def applied(graph: Graph, part: Any, function: Any, columns: list[Column]) -> list[Column]:
    """One of numpy's functions, or None, of each column."""
    if function is None:
        return columns
    if not isinstance(function, np.ufunc) or function not in _FUNCTIONS:
        known = ", ".join(known.__name__ for known in _FUNCTIONS)
        way_out = f"use one of numpy's {known}; or apply it to the data before fitting"
        raise unsupported(part, f"with the function {getattr(function, '__name__', function)}", way_out)
    return graph.formula(columns, len(columns), lambda write: _FUNCTIONS[function](write, write.input))


def function(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A `FunctionTransformer`."""
    return applied(graph, part, part.func, columns)


def scaled(graph: Graph, columns: list[Column], factor: Any, offset: Any = 0) -> list[Column]:
    """`columns * factor + offset`."""

    def body(write: Writer) -> str:
        return write.node("Add", write.node("Mul", write.input, write.constant(factor)), write.constant(offset))

    return graph.formula(columns, len(columns), body)


def undone(graph: Graph, regressor: Any, transformer: Any, columns: list[Column]) -> list[Column]:
    """The inverse of what a `TransformedTargetRegressor` has done to its targets."""
    if type(transformer) is preprocessing.FunctionTransformer:
        return applied(graph, regressor, transformer.inverse_func, columns)
    if type(transformer) is Pipeline:
        for _, step in reversed(transformer.steps):
            columns = undone(graph, regressor, step, columns)
        return columns
    if type(transformer) not in _SCALERS:
        way_out = "convert its `regressor_`, and undo the transform in the goal"
        raise unsupported(regressor, f"with {type(transformer).__name__}", way_out)
    at_zero, at_one = np.asarray(transformer.inverse_transform(np.outer([0.0, 1.0], np.ones(len(columns)))))
    return scaled(graph, columns, at_one - at_zero, at_zero)


def max_abs(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A `MaxAbsScaler`."""

    def clipped(write: Writer) -> str:
        return write.node("Min", write.node("Max", write.input, write.constant(-1)), write.constant(1))

    columns = scaled(graph, columns, 1 / part.scale_)
    return graph.formula(columns, len(columns), clipped) if getattr(part, "clip", False) else columns


def bins(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A `KBinsDiscretizer`. A value's bin is the number of inner edges that it has reached."""

    def of_column(column: Column, edges: Any) -> list[Column]:
        def count(write: Writer) -> str:
            # The first edge counts for nothing. It is there for a column of one bin, which has no inner edge.
            reached = write.node("GreaterOrEqual", write.input, write.constant(edges[:-1]), op_version=12)
            counts = np.arange(len(edges) - 1)[:, None] > 0
            return write.node("MatMul", write.cast(reached, write.real), write.constant(counts))

        graph.compares_with(edges[1:-1])
        place = graph.formula([column], 1, count)
        return place if part.encode == "ordinal" else one_hot(graph, place, len(edges) - 1)

    return [made for pair in zip(columns, part.bin_edges_, strict=True) for made in of_column(*pair)]


def splines(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A `SplineTransformer`: the value at the first knot, plus the change in each interval up to the feature.

    The change is a polynomial in the distance that is covered there, by Taylor's formula.
    """
    if part.extrapolation == "periodic" or part.degree == 0:
        raise unsupported(part, 'with extrapolation="periodic" or degree=0', "choose another")

    def of_column(column: Column, spline: Any) -> list[Column]:
        knots = spline.t[part.degree : -part.degree]
        width = spline.c.shape[1] - (not part.include_bias)
        # The first and the last interval lie outside the knots.
        lows = np.r_[-np.inf, knots]
        highs = np.r_[knots, np.inf]
        origins = np.r_[knots[0], knots]
        outer_degree = {"linear": 1, "continue": part.degree}.get(part.extrapolation, 0)

        def body(write: Writer) -> str:
            below = write.node("Less", write.input, write.constant(lows))
            within = write.node("Less", write.input, write.constant(highs))
            reached = write.node("Where", within, write.input, write.constant(np.r_[knots, 0]))
            covered = write.node("Sub", reached, write.constant(origins))
            covered = write.node("Where", below, write.constant(0), covered)
            total = write.constant(spline(knots[0])[:width])
            power = write.constant(1)
            for order in range(1, part.degree + 1):
                terms = spline(origins, nu=order)[:, :width] / math.factorial(order)
                terms[[0, -1]] *= order <= outer_degree
                power = write.node("Mul", power, covered)
                total = write.node("Add", total, write.node("MatMul", power, write.constant(terms)))
            return total

        return graph.formula([column], width, body)

    return [made for pair in zip(columns, part.bsplines_, strict=True) for made in of_column(*pair)]


def kernel_ridge(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A `KernelRidge`."""
    if part.kernel not in ("linear", "poly", "polynomial", "rbf", "sigmoid"):
        raise unsupported(part, f"with the kernel {part.kernel}", "choose linear, poly, rbf or sigmoid")
    rows = np.asarray(part.X_fit_.toarray() if hasattr(part.X_fit_, "toarray") else part.X_fit_, np.float64)
    gamma = 1 / len(columns) if part.gamma is None else part.gamma
    weights = part.dual_coef_.reshape(len(rows), -1)

    def kernel(write: Writer) -> str:
        if part.kernel == "rbf":
            return write.node("Exp", write.node("Mul", squared_distances(write, rows, 1), write.constant(-gamma)))
        products = write.node("MatMul", write.input, write.constant(rows.T))
        if part.kernel == "linear":
            return products
        shifted = write.node("Add", write.node("Mul", products, write.constant(gamma)), write.constant(part.coef0))
        if part.kernel == "sigmoid":
            return write.node("Tanh", shifted)
        return write.node("Pow", shifted, write.constant(part.degree))

    # Like a Gaussian process, it has large weights that cancel.
    graph.wants_doubles = True
    return graph.formula(
        columns, weights.shape[1], lambda write: write.node("MatMul", kernel(write), write.constant(weights))
    )
