"""The forms in which arrays are given and returned."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._tables import Frame, columns_of, is_missing

# float32, or float64 from a job that ran in it.
Array: TypeAlias = NDArray[np.floating[Any]]
Classes: TypeAlias = NDArray[np.int64]
Inputs: TypeAlias = Mapping[str, ArrayLike] | Frame | ArrayLike
Sources: TypeAlias = Mapping[str, ArrayLike | os.PathLike[str]] | Inputs | str | os.PathLike[str]
Report: TypeAlias = dict[str, Any]


def sources(model: _native.Model, given: Sources) -> dict[str, Any]:
    """The extension module's keywords for inputs that are arrays, files or some of each."""
    # To a model whose only input takes texts, a string is one of those.
    takes_a_text = [known is not None for known in model.texts()] == [True]
    if isinstance(given, os.PathLike) or (isinstance(given, str) and not takes_a_text):
        return {"inputs": {}, "files": [(None, given)]}
    if not isinstance(given, Mapping):
        return {"inputs": by_name(model, given), "files": []}
    files = [(name, value) for name, value in given.items() if isinstance(value, os.PathLike)]
    arrays = {name: value for name, value in given.items() if not isinstance(value, os.PathLike)}
    return {"inputs": by_name(model, arrays), "files": files}


def by_name(model: _native.Model, inputs: Inputs) -> dict[str, ArrayLike]:
    """Gives a lone array the name of the model's only input, and a frame's columns to the inputs of their names."""
    return namer(model)(inputs)


def namer(model: _native.Model) -> Callable[[Inputs], dict[str, ArrayLike]]:
    """`by_name` for someone's inner loop: it asks the model only once."""
    names = [name for name, _, _ in model.inputs()]
    texts = {name: known for name, known in zip(names, model.texts(), strict=True) if known is not None}

    def named(inputs: Inputs) -> dict[str, ArrayLike]:
        if isinstance(inputs, Mapping):
            arrays = dict(inputs)
        elif len(names) == 1:
            arrays = {names[0]: cast(ArrayLike, inputs)}
        elif isinstance(inputs, Frame):
            columns = {name: column[:, None] for name, column in columns_of(inputs).items()}
            respelled = {_plain(name): column for name, column in columns.items() if name not in names}
            found = {name: columns.get(name, respelled.get(_plain(name))) for name in names}
            arrays = {name: column for name, column in found.items() if column is not None}
        else:
            raise ValueError(f"{model.name()} has the inputs {names}\n  give a dictionary of arrays by name")
        for name in texts:
            if name in arrays:
                arrays[name] = _places(name, arrays[name], texts[name])
        return arrays

    return named


def _plain(name: str) -> str:
    """skl2onnx spells a column's name with letters, digits and underscores, and LightGBM without blanks."""
    return re.sub(r"\W", "_", name)


def _places(name: str, array: ArrayLike, known: list[str]) -> ArrayLike:
    """An input of texts takes the place of each among those that the model knows."""
    given = np.asarray(array)
    if given.dtype.kind not in "OUT":
        return given
    places = {text: place for place, text in enumerate(known)}
    # A missing text is an empty one, as in a table.
    texts = ["" if "" in places and is_missing(text) else text for text in given.flat]
    if unknown := [text for text in texts if text not in places]:
        raise ValueError(f"`{name}` holds {unknown[0]!r}, which is none of {known}")
    return np.reshape([places[text] for text in texts], given.shape)
