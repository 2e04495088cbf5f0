"""Rows on which to try a fitted estimator, made up from what it remembers of its data."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

COUNT = 64


def candidates(estimator: Any, width: int) -> Iterator[NDArray[np.float64]]:
    """Sets of rows, the most plausible first. An estimator may refuse some, such as those with negative numbers."""
    random = np.random.default_rng(0)
    yield _plausible(estimator, width, random)
    yield random.uniform(0.1, 1, (COUNT, width))
    yield random.integers(0, 2, (COUNT, width)).astype(np.float64)


def _plausible(estimator: Any, width: int, random: np.random.Generator) -> NDArray[np.float64]:
    while hasattr(estimator, "steps"):
        estimator = estimator.steps[0][1]
    rows = random.normal(size=(COUNT, width))

    def kept(name: str) -> NDArray[np.float64] | None:
        value = getattr(estimator, name, None)
        fits = isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.shape[-1:] == (width,)
        return np.asarray(value, np.float64) if fits else None

    if hasattr(estimator, "transformers_"):
        names = np.asarray(getattr(estimator, "feature_names_in_", []))
        for _, part, chosen in estimator.transformers_:
            places = _places(chosen, names, width)
            rows[:, places] = _plausible(part, len(places), random)
        return rows
    if isinstance(getattr(estimator, "categories_", None), list) and len(estimator.categories_) == width:
        if any(known.dtype.kind not in "fiub" for known in estimator.categories_):
            raise ValueError("the estimator has columns of texts\n  give some of its rows as `example`")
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


def _places(chosen: Any, names: NDArray[Any], width: int) -> list[int]:
    """The columns that a column transformer gives to one of its parts."""
    if isinstance(chosen, slice):
        is_by_name = isinstance(chosen.start, str) or isinstance(chosen.stop, str)
        return [] if is_by_name else list(range(width))[chosen]
    listed = np.atleast_1d(chosen)
    if listed.dtype.kind in "OUT":
        return [list(names).index(name) for name in listed]
    return [int(place) for place in np.arange(width)[listed]] if listed.size else []
