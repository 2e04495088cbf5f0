"""Models from scikit-learn."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _agreement, _sklearn_rows
from ._arrays import Array, Inputs
from ._model import Model, load
from ._tables import Frame, columns_of

# The rows of an example that are compared.
_ROWS = 500
# Float32 is kept if its results lie within this share of their spread.
_SINGLE_TOLERANCE = 1e-4


def from_sklearn(estimator: Any, example: Frame | ArrayLike | None = None) -> Model:
    """Converts a fitted estimator or pipeline with skl2onnx, and loads it. It needs `backdrive[sklearn]`.

    A model that was fitted on a data frame has an input for each column, under its name. Any other has the input `X`.

    The export is compared with the estimator. It is in float32 if that agrees, and else in float64, as a Gaussian
    process always is. If that differs too, it raises `ValueError`.

    Args:
        estimator: A regressor or a classifier that has a gradient, so no tree ensemble.
        example: Some of its rows, on which the two are compared, and which tell the columns of texts. Without it, all
            columns are numbers, and the rows are made up from what the estimator has kept of its data.
    """
    columns = columns_of(example) if isinstance(example, Frame) else {}
    names = [str(name) for name in getattr(estimator, "feature_names_in_", columns)]
    texts = {name for name, column in columns.items() if column.dtype.kind in "OUT"}
    trial = _trial(estimator, example, names)

    # A Gaussian process has large weights that cancel, and a few rows may not show it.
    precisions = [True] if _has_gaussian_process(estimator) else [False, True]
    tolerable = None
    complaint = ""
    for in_doubles in precisions:
        try:
            model = load(_exported(estimator, names, texts, trial.width, in_doubles))
        except (RuntimeError, TypeError, ValueError):
            if not complaint:
                raise
            # skl2onnx has no float64 form of some estimators.
            break
        found = _agreement.results(model, trial.inputs)
        if found is None:
            return model
        complaint = trial.difference(found, _SINGLE_TOLERANCE, rounding=0) or ""
        if not complaint:
            return model
        if not trial.difference(found, _agreement.TOLERANCE, _agreement.ROUNDING):
            tolerable = model
    if tolerable is None:
        raise _agreement.refusal("skl2onnx", complaint)
    return tolerable


@dataclass
class _Trial:
    """Some rows, and what the estimator makes of them."""

    inputs: Inputs
    width: int
    # For each of the export's first outputs.
    results: list[NDArray[Any]]
    has_labels: bool

    def difference(self, found: dict[str, Array], tolerance: float, rounding: float) -> str | None:
        for place, ((name, ours), theirs) in enumerate(zip(found.items(), self.results, strict=False)):
            is_label = place == 0 and self.has_labels
            # Where all rows have the same result, its size stands in for its spread.
            slack = rounding if np.ptp(np.nan_to_num(theirs)) else _agreement.ROUNDING
            if what := _agreement.difference(name, ours, theirs, *((0, 0) if is_label else (tolerance, slack))):
                return what
        return None


def _trial(estimator: Any, example: Frame | ArrayLike | None, names: list[str]) -> _Trial:
    if isinstance(example, Frame):
        rows: Any = example
        return _tried(estimator, rows[:_ROWS])
    if example is not None:
        return _tried_on_numbers(estimator, np.atleast_2d(np.asarray(example, np.float64))[:_ROWS], names)
    refusal = None
    for numbers in _sklearn_rows.candidates(estimator, estimator.n_features_in_):
        try:
            return _tried_on_numbers(estimator, numbers, names)
        except ValueError as cause:
            refusal = cause
    raise ValueError("the estimator refuses rows that are made up\n  give some of its own as `example`") from refusal


def _tried_on_numbers(estimator: Any, numbers: NDArray[np.float64], names: list[str]) -> _Trial:
    if not names:
        return _tried(estimator, numbers)
    import pandas

    return _tried(estimator, pandas.DataFrame(numbers, columns=names))


def _tried(estimator: Any, rows: Any) -> _Trial:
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
    has_labels = methods[0] == "predict" and (hasattr(estimator, "classes_") or results[0].dtype.kind in "iub")
    return _Trial(rows, rows.shape[-1], [result.astype(np.float64) for result in results], has_labels)


def _has_gaussian_process(estimator: Any) -> bool:
    parts = [estimator, *estimator.get_params().values()]
    return any(type(part).__name__ == "GaussianProcessRegressor" for part in parts)


def _exported(estimator: Any, names: list[str], texts: set[str], width: int, in_doubles: bool) -> bytes:
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, StringTensorType

    number = DoubleTensorType if in_doubles else FloatTensorType
    kinds = [(name, (StringTensorType if name in texts else number)([None, 1])) for name in names]
    first = getattr(estimator, "steps", [("", estimator)])[0][1]
    if names and not hasattr(first, "transformers_"):
        # skl2onnx takes an input for each column only into a column transformer.
        estimator = _behind_columns(estimator, names)
    exported: bytes = to_onnx(estimator, initial_types=kinds or [("X", number([None, width]))]).SerializeToString()
    return exported


def _behind_columns(estimator: Any, names: list[str]) -> Any:
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline

    joined = ColumnTransformer([("all", "passthrough", list(range(len(names))))]).fit(np.zeros((1, len(names))))
    return Pipeline([("columns", joined), ("model", estimator)])
