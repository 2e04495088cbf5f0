"""Compares an export with its estimator, on an example and on rows that are made from it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _agreement
from ._arrays import Array
from ._sklearn_rows import COUNT, Columns, Layout

# Probabilities that differ by less are equal.
_TIE = 1e-6
_EXAMPLE = ""


@dataclass
class Trial:
    """Some rows, and what the estimator makes of them."""

    # As the estimator takes them.
    rows: Any
    # For each row, where it lies, in words.
    kinds: NDArray[np.str_]
    # For each of the export's first outputs.
    results: list[NDArray[Any]]
    has_labels: bool

    def difference(self, found: dict[str, Array], tolerance: float, rounding: float) -> str | None:
        """Says how the outputs differ, if they do."""
        for place, ((name, ours), theirs) in enumerate(zip(found.items(), self.results, strict=False)):
            if ours.size != theirs.size:
                return _agreement.difference(name, ours, theirs)
            ours = ours.reshape(theirs.shape)
            is_label = place == 0 and self.has_labels
            if is_label and len(self.results) > 1 and theirs.ndim == 1:
                # Between classes that tie, as the votes of a forest often do, the last bit of a sum decides.
                top = np.sort(self.results[1].reshape(len(theirs), -1))[:, -2:]
                theirs = np.where(top[:, -1] - top[:, 0] < _TIE, ours, theirs)
            # Each kind is judged apart, or large results far from the data would excuse errors near it.
            for kind in dict.fromkeys(self.kinds):
                chosen = np.isin(self.kinds, [_EXAMPLE, kind])
                # Where all rows have the same result, its size stands in for its spread.
                slack = rounding if np.ptp(np.nan_to_num(theirs[chosen])) else _agreement.ROUNDING
                allowed = (0, 0) if is_label else (tolerance, slack)
                if what := _agreement.difference(name, ours[chosen], theirs[chosen], *allowed):
                    return f"{what}{kind}"
        return None


def trial(estimator: Any, layout: Layout, example: Columns, keeps_whole: bool) -> Trial:
    """A search leaves the example's rows, so these also mix them, and lie between and beyond them.

    With `keeps_whole`, a column of whole numbers gets no others.
    """
    random = np.random.default_rng(0)
    count = len(example[0])

    def accepts(columns: Columns) -> bool:
        try:
            _results(estimator, layout.rows(columns))
        except (ValueError, RuntimeError):
            return False
        return True

    mixed = [column[random.integers(count, size=COUNT)] for column in example]
    if not accepts(mixed):
        mixed = [np.resize(column, COUNT) for column in example]
    sets = {_EXAMPLE: example, ", on a mix of the example's rows": mixed}
    amounts = [at for at, column in enumerate(example) if layout.is_amount(at, column)]
    for where, start, end in (("within", 0, 1), ("above", 1, 2), ("below", -1, 0)):
        moved = {}
        for at in amounts:
            known = example[at][np.isfinite(example[at])].astype(np.float64)
            reach = np.ptp(known) or abs(known[0]) or 1
            values = known.min() + reach * random.uniform(start, end, COUNT)
            if keeps_whole and np.array_equal(known, known.round()):
                values = values.round()
            moved[at] = np.where(random.random(COUNT) < 0.5, values, mixed[at])
        sets[f", on a row {where} the example's range"] = _as_far_as_accepted(mixed, moved, accepts)

    columns = [np.concatenate(parts) for parts in zip(*sets.values(), strict=True)]
    kinds = np.repeat(list(sets), [len(each[0]) for each in sets.values()])
    results = _results(estimator, layout.rows(columns))
    # Where the estimator has no answer that float32 could hold, the export needs none.
    kept = (kinds == _EXAMPLE) | (np.abs(results[0]).reshape(len(kinds), -1) < 1e30).all(1)
    has_labels = hasattr(estimator, "predict") and (hasattr(estimator, "classes_") or results[0].dtype.kind in "iub")
    rows = layout.rows([column[kept] for column in columns])
    return Trial(rows, kinds[kept], [result[kept].astype(np.float64) for result in results], has_labels)


def _as_far_as_accepted(
    columns: Columns, moved: dict[int, NDArray[Any]], accepts: Callable[[Columns], bool]
) -> Columns:
    """`columns` with the `moved` ones in their places, but for those that the estimator refuses, as an encoder may."""
    changed = [moved.get(at, column) for at, column in enumerate(columns)]
    if accepts(changed):
        return changed
    if len(moved) > 1:
        listed = list(moved.items())
        for half in (listed[::2], listed[1::2]):
            columns = _as_far_as_accepted(columns, dict(half), accepts)
    return columns


def _results(estimator: Any, rows: Any) -> list[NDArray[Any]]:
    """The export's outputs are the prediction and then any probabilities, or else the transformed rows."""
    methods = [name for name in ("predict", "predict_proba") if hasattr(estimator, name)] or ["transform"]
    with warnings.catch_warnings(action="ignore"):
        results = [getattr(estimator, name)(rows.copy() if hasattr(rows, "copy") else rows) for name in methods]
    # An output for each of several targets has no single form to compare with.
    results = [result for result in results if not isinstance(result, list)]
    results = [np.asarray(result.toarray() if hasattr(result, "toarray") else result) for result in results]
    if results[0].dtype.kind in "OUT" and hasattr(estimator, "classes_"):
        # A class that is a text comes out as its place among the classes.
        results[0] = np.searchsorted(estimator.classes_, results[0])
    return results
