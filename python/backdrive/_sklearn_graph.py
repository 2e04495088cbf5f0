"""An ONNX graph in the making, whose parts are written here or by skl2onnx, and the columns that flow between them."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from skl2onnx import convert_sklearn, get_model_alias
from skl2onnx._parse import _parse_sklearn
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType
from sklearn.gaussian_process import GaussianProcessRegressor

from . import _processes, _spread, _tree_export
from ._sklearn_rows import Layout
from ._writer import Writer


@dataclass(frozen=True)
class Column:
    """A column of one of skl2onnx's variables."""

    variable: Any
    place: int
    # That of the whole variable.
    width: int
    # For texts: those that an imputer has replaced, with what it puts in their place.
    fills: Mapping[str, str] = field(default_factory=dict)
    # For texts: whether the example has missing ones.
    has_gaps: bool = False

    @property
    def is_text(self) -> bool:
        """A column of texts is always a whole input of the model."""
        return isinstance(self.variable.type, StringTensorType)


def columns_in(variable: Any, width: int) -> list[Column]:
    """All of them, in order."""
    return [Column(variable, place, width) for place in range(width)]


def unsupported(part: Any, what: str, way_out: str) -> NotImplementedError:
    """The error for a setting of `part`."""
    return NotImplementedError(f"{type(part).__name__} {what} is not supported\n  {way_out}")


@dataclass
class _Formula:
    """Stands in for an estimator, so that skl2onnx calls `body` when its inputs are written."""

    body: Callable[[Writer], str]


class Graph:
    """What an estimator's parts are added to."""

    def __init__(self, in_doubles: bool) -> None:
        self.in_doubles = in_doubles
        # Whether float32 may go wrong in a way that a few rows need not show.
        self.wants_doubles = False
        self._number = DoubleTensorType if in_doubles else FloatTensorType
        self._delegated: list[str] = []
        self._scope: Any = None

    def compares_with(self, values: ArrayLike) -> None:
        """Notes constants that features are compared with. Rounded, they may fall on the wrong side of the data."""
        exact = np.asarray(values, np.float64)
        self.wants_doubles |= not np.array_equal(exact.astype(np.float32), exact, equal_nan=True)

    def formula(self, columns: Sequence[Column], width: int, body: Callable[[Writer], str]) -> list[Column]:
        """The `width` columns that `body` makes of the given ones, which are its writer's input."""
        return self._declare([self.joined(columns)], width, body)

    def joined(self, columns: Sequence[Column]) -> Any:
        """One variable that holds just these columns."""
        runs = [list(run) for _, run in itertools.groupby(columns, lambda column: id(column.variable))]
        blocks = [self._picked(run) for run in runs]
        if len(blocks) == 1:
            return blocks[0]

        def concatenate(write: Writer) -> str:
            return write.node("Concat", *write.inputs, axis=1)

        return self._declare(blocks, len(columns), concatenate)[0].variable

    def delegate(self, part: Any, columns: Sequence[Column]) -> list[Any]:
        """The outputs that the converter registered for `part` gives."""
        name = type(part).__name__
        try:
            if not isinstance(part, _spread.Spread) and not hasattr(part, "onnx_converter"):
                get_model_alias(type(part))
        except RuntimeError:
            raise NotImplementedError(
                f"{name} is not supported\n  fit the model without it, or register a converter for it with skl2onnx"
            ) from None
        if any(column.is_text for column in columns):
            raise unsupported(part, "on columns of texts", "encode them in a step before it")
        self._delegated.append(name)
        return list(_parse_sklearn(self._scope, part, [self.joined(columns)]))

    def export(self, layout: Layout, outputs_of: Callable[[list[Column]], list[Any]]) -> Any:
        """The ONNX model whose outputs `outputs_of` adds. Its inputs are named by their places."""
        kinds = [(StringTensorType if name in layout.texts else self._number)([None, 1]) for name in layout.names]
        inputs = [(f"input_{at}_", kind) for at, kind in enumerate(kinds or [self._number([None, layout.width])])]
        own_error = None

        def parse(scope: Any, _: Any, variables: list[Any], custom_parsers: Any = None) -> list[Any]:
            nonlocal own_error
            self._scope = scope
            named = zip(layout.names, variables, strict=False)
            columns = [Column(variable, 0, 1, has_gaps=name in layout.gaps) for name, variable in named]
            try:
                return outputs_of(columns or columns_in(variables[0], layout.width))
            except NotImplementedError as error:
                own_error = error
                raise

        converters = {GaussianProcessRegressor: _processes.convert, _spread.Spread: _spread.convert}
        try:
            return convert_sklearn(
                self,
                "model",
                inputs,
                custom_parsers={Graph: parse},
                custom_conversion_functions=_tree_export.converters() | converters | {_Formula: self._write},
                custom_shape_calculators={_spread.Spread: _spread.shapes, _Formula: lambda _: None},
            )
        except Exception as cause:
            # Its converters fail with errors of every type.
            if cause is own_error:
                raise
            parts = " or ".join(dict.fromkeys(self._delegated)) or "the estimator"
            reason = re.split(r"\.\s|\n", str(cause))[0].removesuffix(".")
            raise NotImplementedError(
                f"{parts} cannot be converted with these settings: {reason}\n"
                "  fit the model with other settings, or with another estimator in that place"
            ) from cause

    def _picked(self, run: list[Column]) -> Any:
        places = [column.place for column in run]
        if places == list(range(run[0].width)):
            return run[0].variable

        def gather(write: Writer) -> str:
            return write.node("Gather", write.input, write.constant(places, np.int64), axis=1)

        return self._declare([run[0].variable], len(run), gather)[0].variable

    def _declare(self, inputs: list[Any], width: int, body: Callable[[Writer], str]) -> list[Column]:
        operator = self._scope.declare_local_operator(None, _Formula(body))
        operator.inputs = inputs
        operator.outputs.append(self._scope.declare_local_variable("variable", self._number([None, width])))
        return columns_in(operator.outputs[0], width)

    def _write(self, scope: Any, operator: Any, container: Any) -> None:
        write = Writer(scope, operator, container, self.in_doubles)
        # Some of skl2onnx's converters give float32 or integers, whatever they are given.
        for at, variable in enumerate(operator.inputs):
            if not isinstance(variable.type, self._number | StringTensorType):
                write.inputs[at] = write.cast(variable.full_name, write.real)
        write.node("Identity", operator.raw_operator.body(write), result=operator.outputs[0].full_name)


def name_inputs(model: Any, layout: Layout) -> None:
    """Gives the inputs the names of their columns, which skl2onnx would spell with letters, digits and `_` alone.

    Any other tensor of such a name gets a `_` added. A column of texts that nothing reads is no input.
    """
    graph = model.graph
    wanted = {f"input_{at}_": name for at, name in enumerate(layout.names or ["X"])}

    def renamed(name: str) -> str:
        if name in wanted:
            return wanted[name]
        while name in wanted.values():
            name += "_"
        return name

    for tensor in [*graph.input, *graph.output, *graph.initializer, *graph.value_info]:
        tensor.name = renamed(tensor.name)
    for node in graph.node:
        node.input[:] = map(renamed, list(node.input))
        node.output[:] = map(renamed, list(node.output))
    unread = layout.texts - {name for node in graph.node for name in node.input}
    for tensor in [tensor for tensor in graph.input if tensor.name in unread]:
        graph.input.remove(tensor)
