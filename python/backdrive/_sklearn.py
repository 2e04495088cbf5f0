"""Models from scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._model import Model, load
from ._tables import Frame, columns_of


def from_sklearn(estimator: Any, example: Frame | ArrayLike | None = None) -> Model:
    """Converts a fitted estimator or pipeline with skl2onnx, and loads it. It needs `backdrive[sklearn]`.

    A model that was fitted on a data frame has an input for each column, under its name. Any other has the input `X`.

    Args:
        estimator: A regressor or a classifier that has a gradient, so no tree ensemble.
        example: Some of its rows, which tell the columns of texts. Without it, all columns are numbers.
    """
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType

    steps = [step for _, step in getattr(estimator, "steps", [("", estimator)])]
    columns = columns_of(example) if isinstance(example, Frame) else {}
    names = [str(name) for name in getattr(estimator, "feature_names_in_", columns)]
    is_text = {name: column.dtype.kind in "OUT" for name, column in columns.items()}
    if not names:
        width = estimator.n_features_in_ if example is None else np.shape(np.asarray(example))[-1]
        return load(to_onnx(estimator, initial_types=[("X", FloatTensorType([None, width]))]).SerializeToString())
    if not hasattr(steps[0], "transformers_"):
        # skl2onnx takes an input for each column only into a column transformer.
        estimator = _behind_columns(estimator, names)
    kinds = [(name, (StringTensorType if is_text.get(name) else FloatTensorType)([None, 1])) for name in names]
    return load(to_onnx(estimator, initial_types=kinds).SerializeToString())


def _behind_columns(estimator: Any, names: list[str]) -> Any:
    from sklearn.compose import ColumnTransformer
    from sklearn.pipeline import Pipeline

    joined = ColumnTransformer([("all", "passthrough", list(range(len(names))))]).fit(np.zeros((1, len(names))))
    return Pipeline([("columns", joined), ("model", estimator)])
