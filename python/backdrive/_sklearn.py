"""Models from scikit-learn."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _agreement, _sklearn_rows, _trees
from ._device import Device
from ._model import Model, load
from ._native import Notice
from ._sklearn_rows import Layout
from ._sklearn_trial import Trial, trial
from ._tables import Frame

# Float32 is kept if its results lie within this share of their spread.
_SINGLE_TOLERANCE = 1e-4


def from_sklearn(
    estimator: Any, example: Frame | ArrayLike | None = None, *, path: str | os.PathLike[str] | None = None
) -> Model:
    """Converts a fitted estimator or pipeline to ONNX, and loads it. It needs `backdrive[sklearn]`.

    A model that was fitted on a data frame has an input for each column, under its name. Any other has the input `X`.
    A regressor that knows how unsure it is, such as a Gaussian process or a forest, has the tensors `mean` and `std`.

    The export is compared with the estimator. It is in float32 if that agrees, and else in float64. So is a Gaussian
    process, and trees that compare in float64 or stand behind other steps. If that differs too, it raises `ValueError`.
    A part that cannot be converted raises `NotImplementedError`.

    Args:
        estimator: A regressor or a classifier of scikit-learn, XGBoost or LightGBM.
        example: Some of its rows, which tell the columns of texts. The two are compared on them, between them and
            beyond them. Without it, all columns are numbers, and the rows are made up from what the estimator has kept
            of its data.
        path: Where to save the model as an ONNX file, which `load` and the command take.
    """
    layout, columns = _sklearn_rows.example_for(estimator, example)
    source = _Source(estimator, layout, layout.rows([column[:2] for column in columns]))
    single = source.export(in_doubles=False)
    # Trees truncate the code of a category, and no search goes between two.
    tried = trial(estimator, layout, columns, keeps_whole=b"BRANCH_EQ" in single.branch_modes())
    chosen = _agreeing(source, single, tried)
    data = _with_spread(source, chosen, tried) or chosen.serialized()
    if path is None:
        return load(data)
    Path(path).write_bytes(data)
    return load(path)


@dataclass
class _Export:
    """An ONNX model, whose inputs are still named by their places."""

    model: Any
    layout: Layout
    in_doubles: bool
    wants_doubles: bool

    def branch_modes(self) -> set[bytes]:
        """Those of all its trees."""
        attributes = [attribute for node in self.model.graph.node for attribute in node.attribute]
        return {mode for attribute in attributes if attribute.name == "nodes_modes" for mode in attribute.strings}

    def serialized(self, *others: Any) -> bytes:
        """With the nodes of some other graphs on the same inputs."""
        from ._sklearn_graph import name_inputs

        model = type(self.model)()
        model.CopyFrom(self.model)
        for other in others:
            model.graph.node.extend(other.node)
            model.graph.initializer.extend(other.initializer)
        name_inputs(model, self.layout)
        return bytes(model.SerializeToString())


@dataclass
class _Source:
    """An estimator, with a few rows that it accepts."""

    estimator: Any
    layout: Layout
    rows: Any

    def export(self, in_doubles: bool) -> _Export:
        from ._sklearn_graph import Graph
        from ._sklearn_walk import Table, outputs

        graph = Graph(in_doubles)
        with warnings.catch_warnings(action="ignore"):
            model = graph.export(self.layout, lambda given: outputs(graph, self.estimator, Table(given, self.rows)))
        return _Export(model, self.layout, in_doubles, graph.wants_doubles)


def _agreeing(source: _Source, single: _Export, tried: Trial) -> _Export:
    """The first export that agrees closely, or else one that agrees well enough."""
    tolerable = []
    complaints = []
    for export in _exports(source, single):
        model = load(export.serialized())
        # `design` judges in float64 whatever the model is in.
        devices = [Device("cpu", "f64")] + [Device("cpu")] * (not export.in_doubles)
        found = []
        for device in devices:
            if (results := _agreement.results(model, tried.rows, device)) is None:
                return export
            found.append(results)
        if not any(tried.difference(results, _SINGLE_TOLERANCE, rounding=0) for results in found):
            return export
        differences = (tried.difference(results, _agreement.TOLERANCE, _agreement.ROUNDING) for results in found)
        if complaint := next(filter(None, differences), None):
            complaints.append(complaint)
        else:
            tolerable.append(export)
    if not tolerable:
        raise _agreement.refusal("skl2onnx", complaints[-1])
    return max(tolerable, key=lambda export: export.in_doubles)


def _exports(source: _Source, single: _Export) -> Iterator[_Export]:
    """Those that are worth trying, the better first."""
    # A few rows may not show that rounding takes a value across a threshold, which is often a value of the data.
    rounds_anyway = _trees.takes_singles(_sklearn_rows.unwrapped(source.estimator))
    doubles_first = single.wants_doubles or (bool(single.branch_modes()) and not rounds_anyway)
    if not doubles_first:
        yield single
    try:
        double = source.export(in_doubles=True)
    except NotImplementedError:
        # skl2onnx has no float64 form of some estimators.
        pass
    else:
        yield double
    if doubles_first:
        yield single


def _with_spread(source: _Source, export: _Export, tried: Trial) -> bytes | None:
    """The model with the tensors `mean` and `std`, if the estimator has them. No job computes them unless it asks."""
    from onnx import compose, helper

    from ._spread import spread_of

    spread = spread_of(source.estimator)
    if spread is None:
        return None
    try:
        second = _Source(spread, source.layout, source.rows).export(export.in_doubles).model
    except NotImplementedError as cause:
        warnings.warn(f"the model has no `std`, because that could not be exported: {cause}", Notice, stacklevel=3)
        return None
    graph = compose.add_prefix(second, "spread/", rename_inputs=False).graph
    graph.node.append(helper.make_node("Identity", [export.model.graph.output[0].name], ["mean"]))
    graph.node.append(helper.make_node("Identity", [graph.output[0].name], ["std"]))
    data = export.serialized(graph)

    std = "std" + "_" * ("std" in source.layout.names)
    with warnings.catch_warnings(action="ignore"):
        found = load(data).eval(tried.rows, tensors=[std], device="cpu")[std]
        wanted = spread.predict(tried.rows)
    # Near its data a Gaussian process has next to none, and only rounding is left there.
    allowed = _agreement.TOLERANCE * max(np.ptp(tried.results[0]), np.max(wanted))
    if found.size != wanted.size or not np.allclose(found.reshape(wanted.shape), wanted, rtol=0, atol=allowed):
        warnings.warn("the model has no `std`, because its export differs from the original's", Notice, stacklevel=3)
        return None
    return data
