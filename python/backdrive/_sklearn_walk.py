"""Takes an estimator apart, and adds its parts to a graph.

A few rows go through the parts themselves on the way. They tell what each part is given: how many columns, which of
them are categories, and whether the matrix is sparse.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import compose, ensemble, impute, kernel_ridge, multioutput, neural_network, pipeline, preprocessing
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.utils import _safe_indexing

from . import _sklearn_categories as categories
from . import _sklearn_steps as steps
from . import _trees
from ._sklearn_graph import Column, Graph, columns_in, unsupported
from ._sklearn_rows import unwrapped
from ._spread import COMMITTEES, Spread
from ._writer import Writer


@dataclass
class Table:
    """What a part is given or gives, both in the graph and by scikit-learn."""

    columns: list[Column]
    rows: Any
    # All that one of skl2onnx's converters gives, such as a classifier's labels and probabilities.
    outputs: list[Any] = field(default_factory=list)


def outputs(graph: Graph, estimator: Any, given: Table) -> list[Any]:
    """Those of the whole model."""
    result = _walk(graph, estimator, given, "predict" if hasattr(estimator, "predict") else "transform")
    if any(column.is_text for column in result.columns):
        raise unsupported(estimator, "that gives texts", "end it with an encoder")
    return result.outputs or [graph.formula(result.columns, len(result.columns), lambda write: write.input)[0].variable]


def _walk(graph: Graph, part: Any, given: Table, method: str) -> Table:
    part = unwrapped(part)
    if part is None or part == "passthrough":
        return given
    if isinstance(part, pipeline.Pipeline):
        for _, step in part.steps[:-1]:
            given = _walk(graph, step, given, "transform")
        return _walk(graph, part.steps[-1][1], given, method)

    # A step may work in place.
    rows = getattr(part, method)(copy.deepcopy(given.rows))
    if type(part) in _STEPS:
        return Table(_STEPS[type(part)](graph, part, given.columns), rows)
    if type(part) in _COMPOSITES and (method == "predict") == hasattr(part, "predict"):
        return Table(_COMPOSITES[type(part)](graph, part, given), rows)
    if isinstance(part, Spread) and isinstance(part.regressor, COMMITTEES):
        members = [_predicted(graph, member, _chosen(given, chosen)) for member, chosen in part.members()]
        given = Table([column for member in members for column in member], None)
    if isinstance(part, neural_network.MLPRegressor) and part.out_activation_ == "exp":
        linear = _changed(part, out_activation_="identity")
        return Table(steps.applied(graph, part, np.exp, _predicted(graph, linear, given)), rows)

    graph.wants_doubles |= any(isinstance(inner, GaussianProcessRegressor) for inner in _within(part))
    made = graph.delegate(_with_absent_zeros(part, given.rows), _with_codes(graph, part, given))
    width = rows.shape[1] if np.ndim(rows) == 2 else 1
    return Table(columns_in(made[-1], width), rows, made)


def _predicted(graph: Graph, regressor: Any, given: Table) -> list[Column]:
    """A column for each target. skl2onnx gives some predictions as vectors."""
    columns = _walk(graph, regressor, given, "predict").columns

    def body(write: Writer) -> str:
        return write.node("Reshape", write.input, write.constant([-1, len(columns)], np.int64))

    return graph.formula(columns, len(columns), body)


def _chosen(given: Table, places: Any) -> Table:
    """These columns, or with None all."""
    if places is None:
        return given
    return Table([given.columns[at] for at in places], _safe_indexing(given.rows, places, axis=1))


def _changed(part: Any, **attributes: Any) -> Any:
    changed = copy.copy(part)
    vars(changed).update(attributes)
    return changed


def _within(part: Any) -> list[Any]:
    """The part, and all that it was given as settings."""
    return [part, *(part.get_params().values() if hasattr(part, "get_params") else [])]


def _with_codes(graph: Graph, part: Any, given: Table) -> list[Column]:
    """Trees that take a data frame's categories by themselves are given their codes."""
    columns = list(given.columns)
    for at, known in _trees.coded_columns(part, given.rows).items():
        columns[at] = categories.codes(graph, part, columns[at], known)
    return columns


def _with_absent_zeros(part: Any, rows: Any) -> Any:
    """XGBoost takes the zeros that a sparse matrix leaves out for missing values, so a copy does so with any zero."""
    if not _gives_xgboost_sparse_rows(part, rows):
        return part
    if not _is_xgboost(part) or not (part.missing is None or np.isnan(part.missing) or part.missing == 0):
        raise unsupported(
            part,
            "with a sparse matrix, whose zeros XGBoost takes for missing values,",
            "fit the pipeline with `sparse_output=False` or `sparse_threshold=0`",
        )
    return _changed(part, missing=0)


def _is_xgboost(part: Any) -> bool:
    return type(part).__module__.startswith("xgboost")


def _gives_xgboost_sparse_rows(part: Any, rows: Any) -> bool:
    """The walk ends at an ensemble that skl2onnx writes, whose members may be pipelines."""
    part = unwrapped(part)
    if not any(map(_is_xgboost, _within(part))):
        return False
    if isinstance(part, pipeline.Pipeline) and len(part) > 1:
        return _gives_xgboost_sparse_rows(part[-1], part[:-1].transform(rows))
    members = [*getattr(part, "estimators_", [])]
    members += [calibrated.estimator for calibrated in getattr(part, "calibrated_classifiers_", [])]
    chosen = [_safe_indexing(rows, places, axis=1) for places in getattr(part, "estimators_features_", [])]
    return sparse.issparse(rows) or any(map(_gives_xgboost_sparse_rows, members, chosen or [rows] * len(members)))


def _weighted(graph: Graph, part: Any, name: str, columns: list[Column]) -> list[Column]:
    weight = (part.transformer_weights or {}).get(name)
    return columns if weight is None else steps.scaled(graph, columns, weight)


def _column_transformer(graph: Graph, part: Any, given: Table) -> list[Column]:
    columns = []
    for name, step, selection in part.transformers_:
        places = part._transformer_to_input_indices[name]
        if step != "drop" and len(places):
            chosen = Table([given.columns[at] for at in places], _safe_indexing(given.rows, selection, axis=1))
            columns += _weighted(graph, part, name, _walk(graph, step, chosen, "transform").columns)
    return columns


def _union(graph: Graph, part: Any, given: Table) -> list[Column]:
    columns = []
    for name, step in part.transformer_list:
        if step != "drop":
            columns += _weighted(graph, part, name, _walk(graph, step, given, "transform").columns)
    return columns


def _side_by_side(graph: Graph, part: Any, given: Table) -> list[Column]:
    return [column for member in part.estimators_ for column in _predicted(graph, member, given)]


def _voting(graph: Graph, part: Any, given: Table) -> list[Column]:
    shares = Spread(part).weights()[:, None]
    members = _side_by_side(graph, part, given)
    return graph.formula(members, 1, lambda write: write.node("MatMul", write.input, write.constant(shares)))


def _stacking(graph: Graph, part: Any, given: Table) -> list[Column]:
    columns = _side_by_side(graph, part, given) + (given.columns if part.passthrough else [])
    return _predicted(graph, part.final_estimator_, Table(columns, part.transform(given.rows)))


def _chain(graph: Graph, part: Any, given: Table) -> list[Column]:
    stack = sparse.hstack if sparse.issparse(given.rows) else np.hstack
    targets = {}
    for target, member in zip(part.order_, part.estimators_, strict=True):
        (targets[target],) = _predicted(graph, member, given)
        given = Table([*given.columns, targets[target]], stack([given.rows, member.predict(given.rows)[:, None]]))
    return [targets[target] for target in sorted(targets)]


def _transformed_target(graph: Graph, part: Any, given: Table) -> list[Column]:
    return steps.undone(graph, part, part.transformer_, _predicted(graph, part.regressor_, given))


# Both are by the exact class, since a subclass may compute something else.
_STEPS: dict[type, Callable[[Graph, Any, list[Column]], list[Column]]] = {
    impute.SimpleImputer: categories.imputer,
    kernel_ridge.KernelRidge: steps.kernel_ridge,
    preprocessing.FunctionTransformer: steps.function,
    preprocessing.KBinsDiscretizer: steps.bins,
    preprocessing.MaxAbsScaler: steps.max_abs,
    preprocessing.OneHotEncoder: categories.encoder,
    preprocessing.OrdinalEncoder: categories.encoder,
    preprocessing.SplineTransformer: steps.splines,
    preprocessing.TargetEncoder: categories.encoder,
}
_COMPOSITES: dict[type, Callable[[Graph, Any, Table], list[Column]]] = {
    compose.ColumnTransformer: _column_transformer,
    compose.TransformedTargetRegressor: _transformed_target,
    ensemble.StackingRegressor: _stacking,
    ensemble.VotingRegressor: _voting,
    multioutput.MultiOutputRegressor: _side_by_side,
    multioutput.RegressorChain: _chain,
    pipeline.FeatureUnion: _union,
}
