"""Writes the steps that tell categories or missing values apart.

skl2onnx truncates a number before it looks it up, and knows neither rare categories nor a missing text.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.preprocessing import OneHotEncoder

from ._sklearn_graph import Column, Graph, unsupported
from ._tables import is_missing
from ._writer import Writer

# The text that stands for a missing one, as an empty cell of a table does.
_GAP = ""
_ML = "ai.onnx.ml"


def encoder(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A one-hot, ordinal or target encoder. It is asked itself what it makes of each category, and of any other."""
    is_one_hot = isinstance(part, OneHotEncoder)
    usual = np.array([[known[0] for known in part.categories_]], object)
    widths = part._n_features_outs if is_one_hot else [part.transform(usual).shape[1] // len(columns)] * len(columns)
    takes_others = getattr(part, "handle_unknown", None) != "error"
    encoded = []
    for at, (column, known, width) in enumerate(zip(columns, part.categories_, widths, strict=True)):
        if not width:
            continue
        rows = usual.repeat(len(known) + takes_others, 0)
        rows[:, at] = [*known, _another(known)][: len(rows)]
        results = part.transform(rows)
        start = sum(widths[:at])
        values = (results if issparse(results) else np.asarray(results, np.float64))[:, start : start + width]
        if is_one_hot:
            # The place of the one, or -1.
            values = values @ np.arange(1.0, width + 1)[:, None] - 1
        other = values[-1] if takes_others else None
        found = _look_up(graph, part, column, list(known), values[: len(known)], other)
        encoded += one_hot(graph, found, width) if is_one_hot else found
    return encoded


def codes(graph: Graph, part: Any, column: Column, known: list[Any]) -> Column:
    """The place among the `known` categories, as trees take it. Any other is missing to them."""
    places = np.arange(len(known), dtype=np.float64)[:, None]
    return _look_up(graph, part, column, known, places, np.array([np.nan]))[0]


def one_hot(graph: Graph, place: list[Column], width: int) -> list[Column]:
    """`width` columns, with a one at this place."""

    def body(write: Writer) -> str:
        return write.cast(write.node("Equal", write.input, write.constant(np.arange(width))), write.real)

    return graph.formula(place, width, body)


def imputer(graph: Graph, part: Any, columns: list[Column]) -> list[Column]:
    """A `SimpleImputer`. A text is replaced where it is looked up."""
    if part.add_indicator:
        raise unsupported(part, "with add_indicator=True", "give the indicators as columns")
    mark = part.missing_values
    # It drops a column that had no values.
    kept = [(column, fill) for column, fill in zip(columns, part.statistics_, strict=True) if not is_missing(fill)]
    numbers = [(column, fill) for column, fill in kept if not column.is_text]
    if any(isinstance(value, str) for _, fill in numbers for value in (fill, mark)):
        raise unsupported(part, "with a text for a column of numbers", "give those columns an imputer of their own")

    def body(write: Writer) -> str:
        is_gap = _is(write, np.nan if is_missing(mark) else mark)
        return write.node("Where", is_gap, write.constant([fill for _, fill in numbers]), write.input)

    if numbers and not is_missing(mark):
        graph.compares_with(mark)
    filled = iter(graph.formula([column for column, _ in numbers], len(numbers), body) if numbers else [])
    return [
        replace(column, fills={_text(mark): str(fill), **column.fills}) if column.is_text else next(filled)
        for column, fill in kept
    ]


def _text(category: Any) -> str:
    return _GAP if is_missing(category) else str(category)


def _another(known: Sequence[Any]) -> Any:
    """A category that is none of these."""
    present = [category for category in known if not is_missing(category)]
    if any(isinstance(category, str) for category in present):
        return max(present, key=len) + "?"
    return 2 * max((abs(float(category)) for category in present), default=0) + 1


def _is(write: Writer, number: float) -> str:
    if np.isnan(number):
        return write.node("IsNaN", write.input)
    return write.node("Equal", write.input, write.constant(number))


def _matches(write: Writer, numbers: NDArray[np.float64]) -> str:
    """Whether the input is each of the numbers. A search holds it in float32, so 0.1 may come rounded.

    The test ends in `Equal`, by which `design` finds a column's categories.
    """
    keys = write.constant(numbers)
    present = np.sort(numbers[~np.isnan(numbers)])
    if np.array_equal(present.astype(np.float32), present):
        return write.node("Equal", write.input, keys)
    reach = np.minimum(np.finfo(np.float32).eps * np.abs(numbers), np.diff(present).min(initial=np.inf) / 2)
    is_near = write.node("Less", write.node("Abs", write.node("Sub", write.input, keys)), write.constant(reach))
    return write.node("Equal", write.node("Where", is_near, keys, write.input), keys)


def _look_up(
    graph: Graph, part: Any, column: Column, known: list[Any], values: NDArray[Any], other: NDArray[Any] | None
) -> list[Column]:
    """The row of `values` for the column's category, or else `other`. Without that, the estimator takes no other."""
    # Row 0 is for any other category.
    if column.is_text:
        rows = {_text(category): row for row, category in enumerate(known, 1)}
        if len(rows) < len(known):
            raise unsupported(part, "with several kinds of missing text", "mark them all with NaN")
        rows |= {mark: rows.get(fill, 0) for mark, fill in column.fills.items() if fill in rows or other is not None}
        if column.has_gaps:
            rows.setdefault(_GAP, 0)

        def row_of(write: Writer) -> str:
            return write.node(
                "LabelEncoder",
                write.input,
                op_domain=_ML,
                op_version=2,
                keys_strings=[text.encode() for text in rows],
                values_int64s=list(rows.values()),
                default_int64=0,
            )
    else:
        if any(isinstance(category, str) for category in known):
            raise unsupported(part, "with texts, on a column of numbers,", "give a data frame with texts as `example`")
        numbers = np.array([np.nan if is_missing(category) else category for category in known], np.float64)
        graph.compares_with(numbers)

        def row_of(write: Writer) -> str:
            matches = write.cast(_matches(write, numbers), write.real)
            row = write.node("MatMul", matches, write.constant(np.arange(1, len(known) + 1)[:, None]))
            for gap in np.flatnonzero(np.isnan(numbers)):
                row = write.node("Where", _is(write, np.nan), write.constant(gap + 1), row)
            return write.cast(row, np.int64)

    def body(write: Writer) -> str:
        row = row_of(write)
        if other is None:
            # This operator is the one that can refuse a category, as the estimator does.
            listed = list(range(1, len(known) + 1))
            hot = write.cast(write.node("OneHotEncoder", row, op_domain=_ML, cats_int64s=listed, zeros=0), write.real)
            row = write.cast(write.node("MatMul", hot, write.constant(listed)), np.int64)
        table = np.vstack([values[0] if other is None else other, values])
        return write.node("Flatten", write.node("Gather", write.constant(table), row, axis=0))

    return graph.formula([column], values.shape[1], body)
