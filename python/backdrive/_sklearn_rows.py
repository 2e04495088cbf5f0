"""The columns of a fitted estimator, and rows for it: an example's, or made up from what it remembers of its data."""

import importlib
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._tables import Frame, is_missing

Columns: TypeAlias = list[NDArray[Any]]

# The rows in a set that is made up.
COUNT = 64
# The rows of an example that are used.
_EXAMPLE_ROWS = 500


@dataclass
class Layout:
    """The estimator's columns."""

    width: int
    # As a data frame has them. It is empty for a model that takes one array.
    labels: list[Any]
    library: str = "pandas"
    # The names of the columns of texts, and of those among them in which some are missing.
    texts: set[str] = field(default_factory=set)
    gaps: set[str] = field(default_factory=set)
    # The types of pandas' categorical columns, by label.
    categorical: dict[Any, Any] = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Those of the model's inputs."""
        return [str(label) for label in self.labels]

    def is_amount(self, at: int, column: NDArray[Any]) -> bool:
        """Whether other numbers than those of this column make sense in its place."""
        is_categorical = bool(self.labels) and self.labels[at] in self.categorical
        return column.dtype.kind in "fiu" and not is_categorical and bool(np.isfinite(column).any())

    def rows(self, columns: Columns) -> Any:
        """These columns as the estimator takes them."""
        if not self.labels:
            return np.stack(columns, 1)
        frame = importlib.import_module(self.library).DataFrame(dict(zip(self.labels, columns, strict=True)))
        return frame.astype(self.categorical) if self.categorical else frame


def unwrapped(part: Any) -> Any:
    """The estimator that a frozen one holds, or that a search has chosen."""
    while True:
        if type(part).__name__ == "FrozenEstimator":
            part = part.estimator
        elif hasattr(part, "best_estimator_"):
            part = part.best_estimator_
        else:
            return part


def example_for(estimator: Any, example: Frame | ArrayLike | None) -> tuple[Layout, Columns]:
    """The estimator's layout, and rows that it accepts."""
    if not hasattr(estimator, "predict") and not hasattr(estimator, "transform"):
        raise ValueError(
            f"{type(estimator).__name__} has neither `predict` nor `transform`\n"
            "  give a fitted estimator; a search needs `refit=True`"
        )
    entrance = _entrance(estimator)
    if not hasattr(entrance, "n_features_in_") and example is None:
        raise ValueError(
            f"{type(entrance).__name__} does not tell how many columns it takes\n"
            "  fit it first, or give some of its rows as `example`"
        )
    names = [str(name) for name in getattr(entrance, "feature_names_in_", [])]
    if names == [f"Column_{at}" for at in range(len(names))]:
        # LightGBM makes these up where it is given none.
        names = []
    if example is None:
        layout = Layout(entrance.n_features_in_, list(names))
        return layout, _made_up(estimator, layout)
    if not isinstance(example, Frame):
        cells = np.atleast_2d(np.asarray(example, object if names else np.float64))
        if names and cells.shape[1] != len(names):
            raise ValueError(f"`example` has {cells.shape[1]} columns, and the estimator takes {len(names)}")
        layout = Layout(cells.shape[1], list(names))
        columns = list(cells.T)
    else:
        labels = [_label(name, example) for name in names] or list(example.columns)
        layout = Layout(len(labels), labels, "polars" if type(example).__module__.startswith("polars") else "pandas")
        layout.categorical = {
            label: example[label].dtype for label in labels if str(example[label].dtype) == "category"
        }
        columns = [np.asarray(example[label]) for label in labels]

    for at, (name, column) in enumerate(zip(layout.names, columns, strict=False)):
        if column.dtype.kind not in "OUT":
            continue
        present = [cell for cell in column if not is_missing(cell)]
        if present and not any(isinstance(cell, str) for cell in present):
            columns[at] = np.array([np.nan if is_missing(cell) else cell for cell in column], np.float64)
            continue
        layout.texts.add(name)
        if len(present) < len(column):
            layout.gaps.add(name)
    columns = [column[:_EXAMPLE_ROWS] for column in columns]
    _try(estimator, layout.rows(columns))
    return layout, columns


def _label(name: str, example: Frame) -> Any:
    """That of the example's column of this name. LightGBM replaces the blanks in a name."""
    for spelling in (str, lambda label: str(label).replace(" ", "_")):
        for label in example.columns:
            if spelling(label) == name:
                return label
    raise ValueError(f"`example` has no column `{name}`\n  give it the columns that the estimator was fitted on")


def _entrance(estimator: Any) -> Any:
    """The innermost part that is given the rows as they are."""
    part = unwrapped(estimator)
    steps = [step for _, step in getattr(part, "steps", []) if step is not None and step != "passthrough"]
    if steps:
        return _entrance(steps[0])
    if hasattr(part, "regressor_"):
        return _entrance(part.regressor_)
    if type(part).__name__.startswith(("MultiOutput", "Stacking", "Voting")) and hasattr(part, "estimators_"):
        return _entrance(part.estimators_[0])
    return part


def _try(estimator: Any, rows: Any) -> None:
    """Raises the estimator's own error if it refuses the rows."""
    with warnings.catch_warnings(action="ignore"):
        method = estimator.predict if hasattr(estimator, "predict") else estimator.transform
        method(rows.copy() if hasattr(rows, "copy") else rows)


def _made_up(estimator: Any, layout: Layout) -> Columns:
    """The most plausible rows that the estimator accepts. It may refuse some, such as those with negative numbers."""
    refusal = None
    for numbers in _candidates(estimator, layout.width):
        try:
            _try(estimator, layout.rows(list(numbers.T)))
        except (TypeError, ValueError) as cause:
            refusal = cause
        else:
            return list(numbers.T)
    raise ValueError("the estimator refuses rows that are made up\n  give some of its own as `example`") from refusal


def _candidates(estimator: Any, width: int) -> Iterator[NDArray[np.float64]]:
    random = np.random.default_rng(0)
    yield _plausible(estimator, width, random)
    yield random.uniform(0.1, 1, (COUNT, width))
    yield random.integers(0, 2, (COUNT, width)).astype(np.float64)


def _plausible(estimator: Any, width: int, random: np.random.Generator) -> NDArray[np.float64]:
    estimator = _entrance(estimator)
    rows = random.normal(size=(COUNT, width))

    def kept(name: str) -> NDArray[np.float64] | None:
        value = getattr(estimator, name, None)
        fits = isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.shape[-1:] == (width,)
        return np.asarray(value, np.float64) if fits else None

    if hasattr(estimator, "transformers_"):
        for name, part, _ in estimator.transformers_:
            places = estimator._transformer_to_input_indices[name]
            rows[:, places] = _plausible(part, len(places), random)
        return rows
    remembered = [*getattr(estimator, "categories_", []), getattr(estimator, "statistics_", [])]
    if any(isinstance(value, str) for values in remembered for value in values):
        raise ValueError("the estimator has columns of texts\n  give some of its rows as `example`")
    if isinstance(getattr(estimator, "categories_", None), list) and len(estimator.categories_) == width:
        return np.stack([random.choice(known, COUNT) for known in estimator.categories_], 1).astype(np.float64)
    for name in ("X_train_", "X_fit_", "support_vectors_", "cluster_centers_", "means_", "theta_"):
        if (points := kept(name)) is not None and points.ndim == 2:
            first, second = points[random.integers(len(points), size=(2, COUNT))]
            return np.asarray(first + random.random((COUNT, 1)) * (second - first))
    if (low := kept("data_min_")) is not None:
        return np.asarray(low + random.random((COUNT, width)) * estimator.data_range_)
    if (spread := kept("scale_")) is not None:
        rows *= spread
    for name in ("mean_", "center_", "statistics_"):
        if (center := kept(name)) is not None:
            return rows + np.nan_to_num(center)
    return rows
