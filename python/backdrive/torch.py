"""A model as a differentiable PyTorch layer. It needs `backdrive[torch]`."""

from typing import Any

import torch

from . import _options
from ._device import DeviceLike
from ._model import Model


def module(model: Model, tensors: _options.Names = None, *, device: DeviceLike = "auto") -> torch.nn.Module:
    """A layer without parameters that runs `model` on backdrive, forwards and backwards, in one thread at a time.

    It takes the model's inputs in their order, and gives `tensors`, by default the model's outputs: one alone, or a
    tuple. It has no second derivatives. Arrays pass through the host's memory.
    """
    return _Module(model, tensors, device).eval()


class _Module(torch.nn.Module):
    def __init__(self, model: Model, tensors: _options.Names, device: DeviceLike) -> None:
        super().__init__()
        self.layer = model.function(tensors, device=device)._layer
        self.has_gradient = [tensor.is_floating for tensor in model.inputs]
        # Which call the layer holds the forward pass of.
        self.latest: object = None

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        results: tuple[torch.Tensor, ...] = _Call.apply(self, *inputs)
        return results[0] if len(results) == 1 else results

    def run(self, call: object, inputs: tuple[torch.Tensor, ...]) -> list[Any]:
        self.latest = None
        results = self.layer.forward([array.numpy(force=True) for array in inputs])
        self.latest = call
        return results


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, owner: _Module, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        context.owner, context.call = owner, object()
        context.save_for_backward(*inputs)
        return tuple(torch.from_numpy(result).to(inputs[0].device) for result in owner.run(context.call, inputs))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *vectors: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        owner, inputs = context.owner, context.saved_tensors
        if owner.latest is not context.call:
            owner.run(context.call, inputs)
        found = iter(owner.layer.backward([vector.numpy(force=True) for vector in vectors]))
        gradients = [
            torch.from_numpy(next(found)).reshape(array.shape).to(array) if has_gradient else None
            for array, has_gradient in zip(inputs, owner.has_gradient, strict=True)
        ]
        return None, *gradients
