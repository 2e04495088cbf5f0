"""Holds an exported model to the results of its original. Exporters drop and change things without a word."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from ._arrays import Array, Inputs
from ._device import DeviceLike
from ._model import Model
from ._native import Notice

# The share of a result's spread by which an export may differ from its original.
TOLERANCE = 1e-3
# What float32 arithmetic may add to that, as a share of the result's size.
ROUNDING = 1e-5


def results(model: Model, inputs: Inputs, device: DeviceLike = "cpu") -> dict[str, Array] | None:
    """The model's outputs, or None, with a notice, if they need an operator that is not supported."""
    try:
        with warnings.catch_warnings(action="ignore", category=Notice):
            return model.eval(inputs, device=device)
    except NotImplementedError as cause:
        # A goal may still read the tensors before that operator.
        warnings.warn(f"the export could not be compared with its original: {cause}", Notice, stacklevel=3)
        return None


def difference(
    name: str, ours: ArrayLike, theirs: ArrayLike, tolerance: float = TOLERANCE, rounding: float = ROUNDING
) -> str | None:
    """Says how the export's result differs from the original's, if it does. Samples lie along the first axis."""
    found = np.asarray(ours, np.float64)
    wanted = np.asarray(theirs, np.float64)
    if found.size != wanted.size:
        return f"`{name}` has shape {found.shape}, and the original's {wanted.shape}"
    found = found.reshape(wanted.shape)
    finite = np.where(np.isfinite(wanted), wanted, 0)
    if not finite.size:
        return None
    allowed = tolerance * np.ptp(finite) + rounding * np.abs(finite).max() + 1e-30
    wrong = np.flatnonzero(~np.isclose(found, wanted, rtol=0, atol=allowed, equal_nan=True))
    if not wrong.size:
        return None
    first = wrong[0]
    return f"`{name}` holds {found.flat[first]:.8g} where the original has {wanted.flat[first]:.8g}"


def refusal(exporter: str, what: str) -> ValueError:
    """The error for an export that differs in this way."""
    return ValueError(
        f"{exporter}'s export differs from the original: {what}\n"
        "  replace the part that it exports wrongly; to use the export as it is, make it yourself and `load` it"
    )


def require(
    exporter: str, model: Model, inputs: Inputs, wanted: Mapping[str, ArrayLike], tolerance: float = TOLERANCE
) -> None:
    """Raises unless the model gives the `wanted` outputs."""
    found = results(model, inputs)
    if found is None:
        return
    for name, theirs in wanted.items():
        what = difference(name, found[name], theirs, tolerance) if name in found else f"it has no output `{name}`"
        if what:
            raise refusal(exporter, what)
