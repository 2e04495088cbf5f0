"""The forms in which arrays are given and returned."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Array: TypeAlias = NDArray[np.float32]
Classes: TypeAlias = NDArray[np.int64]
Inputs: TypeAlias = Mapping[str, ArrayLike] | ArrayLike


def by_name(model: _native.Model, inputs: Inputs) -> Mapping[str, ArrayLike]:
    """Gives a lone array the name of the model's only input."""
    if isinstance(inputs, Mapping):
        return inputs
    names = [name for name, _, _ in model.inputs()]
    if len(names) != 1:
        raise ValueError(f"{model.name()} has the inputs {names}\n  give a dictionary of arrays by name")
    return {names[0]: inputs}


def class_numbers(labels: ArrayLike) -> list[int]:
    """Takes whole numbers of any numeric type, since data sets often store their labels as floats."""
    array = np.atleast_1d(np.squeeze(labels))
    if array.ndim != 1 or array.dtype.kind not in "biuf":
        raise ValueError(f"the labels must be one class number for each sample, not {array.dtype} {array.shape}")
    wrong = np.flatnonzero(~np.isfinite(array) | (array < 0) | (array != np.floor(array)))
    if wrong.size:
        raise ValueError(f"the label of sample {wrong[0]} is {array[wrong[0]]}, which is no class number")
    return [int(label) for label in array]
