"""Models from PyTorch."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

import numpy as np

from . import _agreement, _options
from ._model import Model, load
from ._native import Notice

if TYPE_CHECKING:
    import torch

# The share of a gradient's length, or of a result's spread, by which the two may differ.
_TOLERANCE = 0.02


def from_torch(
    module: "torch.nn.Module",
    example: "torch.Tensor | tuple[torch.Tensor, ...]",
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] = ("output",),
    **preprocess: Unpack[_options.Preprocess],
) -> Model:
    """Exports a module in memory, as it computes in `eval` mode, and loads it. It needs `backdrive[torch]`.

    The first result at `example` is compared with PyTorch's, and a difference raises `ValueError`. An export drops
    `.detach()` and custom backward passes, so one gradient is compared too, and a `Notice` says if they differ.

    Args:
        module: It is left in the mode that it was in. Later changes to its weights do not reach the model.
        example: The argument or arguments of `forward`. With a batch of one, the model takes any batch.
        input_names: By default, the names of the parameters of `forward`.
        output_names: The names of the first outputs.
        **preprocess: As for `load`.
    """
    import torch

    arguments = example if isinstance(example, tuple) else (example,)
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        program = torch.onnx.export(
            module,
            arguments,
            input_names=input_names,
            output_names=output_names,
            dynamo=True,
            verbose=False,
        )
        assert program is not None
        exported = program.model_proto.SerializeToString()
        _require_same_result(module, arguments, exported)
        try:
            if not _gradients_agree(module, arguments, exported):
                text = "the export's gradient differs from PyTorch's: it has lost any .detach() or custom backward pass"
                warnings.warn(text, Notice, stacklevel=2)
        except (ValueError, TypeError, RuntimeError, AttributeError, MemoryError) as cause:
            warnings.warn(f"the export's gradient could not be compared with PyTorch's: {cause}", Notice, stacklevel=2)
    finally:
        for part, training in modes:
            part.training = training
    return load(exported, **preprocess)


def _first_result(module: "torch.nn.Module", arguments: Sequence["torch.Tensor"]) -> "torch.Tensor":
    import torch

    # A module may change its arguments in place.
    result = module(*(array.clone() for array in arguments))
    while not isinstance(result, torch.Tensor):
        result = next(iter(result.values() if hasattr(result, "values") else result))
    return result


def _require_same_result(module: "torch.nn.Module", arguments: tuple["torch.Tensor", ...], exported: bytes) -> None:
    import torch

    with warnings.catch_warnings(action="ignore", category=Notice):
        model = load(exported)
    # The attempt to compare a gradient tells of arguments that are no tensors.
    if len(arguments) != len(model.inputs) or not all(isinstance(array, torch.Tensor) for array in arguments):
        return
    wanted, again = (_first_result(module, arguments) for _ in range(2))
    # A result that draws random numbers cannot be compared.
    if wanted.is_floating_point() and torch.equal(wanted, again):
        inputs = {
            tensor.name: array.double().numpy(force=True) for tensor, array in zip(model.inputs, arguments, strict=True)
        }
        # A quantised network may round the other way here and there.
        tolerance = max(_TOLERANCE, 10 * torch.finfo(wanted.dtype).eps)
        results = {model.outputs[0].name: wanted.double().numpy(force=True)}
        _agreement.require("PyTorch", model, inputs, results, tolerance)


def _gradients_agree(module: "torch.nn.Module", arguments: tuple["torch.Tensor", ...], exported: bytes) -> bool:
    """Compares the gradients of a random sum of the first result."""
    import torch

    inputs = [array.detach().clone().requires_grad_(array.is_floating_point()) for array in arguments]
    free = [array for array in inputs if array.requires_grad]
    with torch.enable_grad():
        result = _first_result(module, inputs)
        if not free or not result.is_floating_point():
            return True
        vector = torch.tensor(np.random.default_rng(0).normal(size=result.shape)).to(result)
        anchor = sum(0 * array.sum() for array in free)
        theirs = [part.numpy(force=True) for part in torch.autograd.grad((result * vector).sum() + anchor, free)]
    with warnings.catch_warnings(action="ignore", category=Notice):
        model = load(exported)
    layer = model.function(model.outputs[0].name, device="cpu")._layer
    layer.forward([array.numpy(force=True) for array in inputs])
    ours = layer.backward([vector.numpy(force=True)])
    wanted, found = (np.concatenate([part.ravel() for part in side]) for side in (theirs, ours))
    return bool(np.linalg.norm(wanted - found) <= _TOLERANCE * np.linalg.norm(wanted) + 1e-12)
