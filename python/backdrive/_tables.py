"""Tables as they are given and returned. pandas and polars are used only by those who bring them."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Protocol, TypeAlias, cast, runtime_checkable

import numpy as np
from numpy.typing import NDArray


@runtime_checkable
class Frame(Protocol):
    """A data frame, such as pandas' or polars'."""

    @property
    def columns(self) -> Iterable[Any]:
        """The names of the columns."""

    def __getitem__(self, name: Any, /) -> Any:
        """A column."""


Rows: TypeAlias = Frame | Mapping[str, Any] | Sequence[Mapping[str, Any]] | str | os.PathLike[str]
Cells: TypeAlias = tuple[list[str], list[list[str]]]


def columns_of(table: Frame | Mapping[str, Any]) -> dict[str, NDArray[Any]]:
    """The columns by name. A single value is a column of one row."""
    names = list(table.columns if isinstance(table, Frame) else table)
    return {str(name): np.atleast_1d(np.asarray(table[name])) for name in names}


def cells(table: Rows) -> Cells | str | os.PathLike[str]:
    """The table as the extension module takes it: a path, or a header and rows of texts."""
    if isinstance(table, str | os.PathLike):
        return table
    if isinstance(table, Sequence):
        rows = cast(Sequence[Mapping[str, object]], table)
        table = {name: np.array([row.get(name) for row in rows], object) for each in rows for name in each}
    columns = columns_of(table)
    return list(columns), [[_text(cell) for cell in row] for row in zip(*columns.values(), strict=True)]


def is_missing(cell: object) -> bool:
    """Whether it is None, NaN or pandas' NA."""
    is_nan = isinstance(cell, float | np.floating) and bool(np.isnan(cell))
    return cell is None or is_nan or type(cell).__name__ == "NAType"


def _text(cell: object) -> str:
    return "" if is_missing(cell) else str(cell)


def variable_cells(variables: Rows) -> Cells | str | os.PathLike[str]:
    """The same, where a mapping has for each variable `(min, max)`, `(min, max, kind)` or the values to choose from."""
    if not isinstance(variables, Mapping):
        return cells(variables)
    rows = []
    arrays = array_limits(variables)
    for name, values in variables.items():
        if f"{name} min" in arrays:
            shape = "x".join(str(length) for length in arrays[f"{name} min"].shape)
            rows.append([name, f"{name} min", f"{name} max", values[2] if len(values) == 3 else "", shape])
        elif all(isinstance(value, str) for value in values) and not isinstance(values, str):
            rows.append([name, "", "", "|".join(values) + ("||" if "" in values else "|")])
        elif isinstance(values, list | set | frozenset) and all(isinstance(value, Real) for value in values):
            if isinstance(values, list) and len(values) == 2:
                low, high = values
                raise ValueError(
                    f"the variable `{name}` may be a range, ({low}, {high}), or a choice, {{{low}, {high}}}"
                )
            rows.append([name, "", "", "|".join(str(float(value)) for value in sorted(values)) + "|"])
        elif isinstance(values, tuple) and (len(values) == 2 or (len(values) == 3 and isinstance(values[2], str))):
            rows.append([name, *map(_text, values), ""][:4])
        else:
            forms = "(min, max), (min, max, kind), a list of texts or a set of numbers"
            raise ValueError(f"the variable `{name}` must be {forms}")
    return ["name", "min", "max", "kind", "shape"], [[*row, ""][:5] for row in rows]


def array_limits(variables: Rows) -> dict[str, NDArray[np.float64]]:
    """The limits of the variables that are arrays, under the names that `variable_cells` gives them."""
    limits = {}
    for name, values in variables.items() if isinstance(variables, Mapping) else []:
        if isinstance(values, tuple) and len(values) in (2, 3) and any(np.ndim(limit) for limit in values[:2]):
            limits[f"{name} min"], limits[f"{name} max"] = np.array(np.broadcast_arrays(*values[:2]), np.float64)
    return limits


@dataclass(frozen=True, eq=False)
class Designed:
    """The result of `Model.design`.

    Attributes:
        designs: For each design, its variables, outputs and goals by name. The best comes first. For a row of `near`
            with no answer, each is None.
        active: For each design, the limits that it lies on and the conditions that it only just meets.
        starts: The fresh starts.
        reached_best: With one goal, how many of them led to a design as good as the best.
        frame: The designs as a data frame of the kind that the variables or rows were given in, if they were.
        missed: For each design, nothing; for a row with no answer, the conditions that the closest design misses.
        report: What the command's `--report` holds.
        arrays: For each design, its variables that are arrays. `designs` has their elements, as `u[0]`, `u[1]`, ….
    """

    designs: list[dict[str, Any]]
    active: list[list[str]]
    starts: int
    reached_best: int | None
    frame: Any
    missed: list[list[str]] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict, repr=False)
    arrays: list[dict[str, NDArray[np.float64]]] = field(default_factory=list, repr=False)


def designed(fields: Mapping[str, Any], variables: object, near: object) -> Designed:
    """The result from the extension module's fields."""
    given = [near, variables]
    names = [name for part in fields["names"] for name in part]
    library = next((type(table).__module__.partition(".")[0] for table in given if isinstance(table, Frame)), None)

    def with_gaps(settings: Iterable[object]) -> list[object]:
        """An empty text goes back to what the frame's library has for a missing one."""
        return [(None if library == "polars" else np.nan) if setting == "" else setting for setting in settings]

    designs = [
        dict.fromkeys(names) if missed else dict(zip(names, [*with_gaps(x), *y, *goals], strict=True))
        for (x, y, goals), missed in zip(fields["designs"], fields["missed"], strict=True)
    ]
    frame = sys.modules[library].DataFrame(designs) if library in ("pandas", "polars") else None
    if frame is not None and library == "pandas" and isinstance(near, Frame):
        # pandas aligns by index, so `frame - near` must find each design under its row's. A stopped job has fewer.
        frame.index = cast(Any, near).index[: len(frame)]
    others = {name: fields[name] for name in ("active", "starts", "reached_best", "missed", "report", "arrays")}
    return Designed(designs=designs, frame=frame, **others)
