"""The standard deviation of a regressor's prediction: that of its posterior, or among the members of an ensemble."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn import ensemble, gaussian_process, linear_model
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from . import _processes, _tree_export
from ._sklearn_rows import unwrapped
from ._trees import readers
from ._writer import Writer

_POSTERIORS = (gaussian_process.GaussianProcessRegressor, linear_model.BayesianRidge, linear_model.ARDRegression)
_FORESTS = (ensemble.RandomForestRegressor, ensemble.ExtraTreesRegressor)
COMMITTEES = (ensemble.BaggingRegressor, ensemble.VotingRegressor)


class Spread(BaseEstimator):  # type: ignore[misc]
    """Stands in for a fitted regressor, and predicts its standard deviation."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, *_: Any) -> "Spread":
        """A pipeline asks its last step for this method. The regressor is fitted already."""
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def predict(self, rows: Any) -> NDArray[np.float64]:
        """By the regressor's own library."""
        if isinstance(self.regressor, _POSTERIORS):
            return np.asarray(self.regressor.predict(rows, return_std=True)[1])
        cells = rows if issparse(rows) else np.asarray(rows)
        predictions = np.array(
            [member.predict(rows if columns is None else cells[:, columns]) for member, columns in self.members()]
        )
        centre = np.average(predictions, 0, self.weights())
        return np.asarray(np.sqrt(np.average((predictions - centre) ** 2, 0, self.weights())))

    def members(self) -> list[tuple[Any, Any]]:
        """Each with the columns that it takes, or None for all."""
        members = self.regressor.estimators_
        every = [None] * len(members)
        return list(zip(members, getattr(self.regressor, "estimators_features_", every), strict=True))

    def weights(self) -> NDArray[np.float64]:
        """The members' shares of the mean."""
        weights = np.ones(len(self.regressor.estimators_))
        if getattr(self.regressor, "weights", None) is not None:
            listed = zip(self.regressor.estimators, self.regressor.weights, strict=True)
            weights = np.array([weight for (_, member), weight in listed if member != "drop"], np.float64)
        return np.asarray(weights / weights.sum())


def spread_of(estimator: Any) -> Any | None:
    """The same pipeline with a `Spread` as its last step, if the regressor there has one."""
    estimator = unwrapped(estimator)
    if isinstance(estimator, Pipeline):
        *earlier, (name, last) = estimator.steps
        spread = spread_of(last)
        return None if spread is None else Pipeline([*earlier, (name, spread)])
    return Spread(estimator) if isinstance(estimator, _POSTERIORS + _FORESTS + COMMITTEES) else None


def shapes(operator: Any) -> None:
    """For skl2onnx: a row for each sample."""
    operator.outputs[0].type.shape = [operator.inputs[0].get_first_dimension(), None]


def convert(scope: Any, operator: Any, container: Any) -> None:
    """For skl2onnx: writes a `Spread`. That of a committee is given its members' predictions, side by side."""
    spread = operator.raw_operator
    write = Writer(scope, operator, container)
    regressor = spread.regressor
    if isinstance(regressor, gaussian_process.GaussianProcessRegressor):
        if not _processes.is_known(regressor):
            raise ValueError("a part of the kernel is not supported")
        variance = _processes.variance(write, regressor)
    elif isinstance(regressor, _POSTERIORS):
        variance = _variance_of_line(write, regressor)
    else:
        side_by_side = _of_trees(write, regressor) if isinstance(regressor, _FORESTS) else write.input
        by_member = write.node("Reshape", side_by_side, write.constant([0, len(regressor.estimators_), -1], np.int64))
        # `[samples, outputs, members]`
        predictions = write.node("Transpose", by_member, perm=[0, 2, 1])
        weights = write.constant(spread.weights()[:, None])
        deviations = write.node("Sub", predictions, write.node("MatMul", predictions, weights))
        variance = write.node("Flatten", write.node("MatMul", write.node("Mul", deviations, deviations), weights))
    write.root(variance, result=operator.outputs[0].full_name)


def _of_trees(write: Writer, forest: Any) -> str:
    whole = readers()[type(forest)](forest)
    count = len(whole.trees)
    apart = [replace(tree, target=number * whole.targets) for number, tree in enumerate(whole.trees)]
    return _tree_export.votes(write, replace(whole, trees=apart, targets=count * whole.targets))


def _variance_of_line(write: Writer, regressor: Any) -> str:
    """That of the weights, and the noise. ARD keeps no covariance for the weights that it has pruned."""
    width = regressor.n_features_in_
    kept = np.flatnonzero(regressor.lambda_ < getattr(regressor, "threshold_lambda", np.inf) * np.ones(width))
    covariance = np.zeros((width, width))
    covariance[np.ix_(kept, kept)] = regressor.sigma_
    centred = write.node("Sub", write.input, write.constant(regressor.X_offset_))
    terms = write.node("Mul", write.node("MatMul", centred, write.constant(covariance)), centred)
    return write.node(
        "Add", write.node("MatMul", terms, write.constant(np.ones((width, 1)))), write.constant(1 / regressor.alpha_)
    )
