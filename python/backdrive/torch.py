"""A model as a differentiable PyTorch layer. It needs `backdrive[torch]`."""

from typing import Any, NoReturn

import torch

from . import _options
from ._device import DeviceLike
from ._model import Model


def module(model: Model, tensors: _options.Names = None, *, device: DeviceLike = "auto") -> torch.nn.Module:
    """A layer without parameters that runs `model` on backdrive, forwards and backwards, in one thread at a time.

    It takes the model's inputs in their order, and gives `tensors`, by default the model's outputs: one alone, or a
    tuple. Asking for a second derivative raises. Arrays pass through the host's memory.
    """
    return _Module(model, tensors, device).eval()


class _Module(torch.nn.Module):
    def __init__(self, model: Model, tensors: _options.Names, device: DeviceLike) -> None:
        super().__init__()
        self.layer = model.function(tensors, device=device)._layer
        self.has_gradient = [tensor.is_floating for tensor in model.inputs]
        # The number of the forward pass that the layer holds.
        self.latest: int | None = None

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor | tuple[torch.Tensor, ...]:
        results: tuple[torch.Tensor, ...] = _Call.apply(self, *inputs)
        return results[0] if len(results) == 1 else results

    def run(self, inputs: tuple[torch.Tensor, ...], repeat: int | None = None) -> list[Any]:
        """A new forward pass, or the pass `repeat` again, with the random numbers that it drew."""
        self.latest = None
        number = self.layer.next_pass if repeat is None else repeat
        results = self.layer.forward([array.numpy(force=True) for array in inputs], repeat)
        self.latest = number
        return results


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, owner: _Module, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        results = owner.run(inputs)
        context.owner = owner
        context.number = owner.latest
        context.save_for_backward(*inputs)
        return tuple(torch.from_numpy(result).to(inputs[0].device) for result in results)

    @staticmethod
    def backward(context: Any, *vectors: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *_Gradient.apply(context.owner, context.number, *context.saved_tensors, *vectors)


class _Gradient(torch.autograd.Function):
    """The backward pass, as a node that depends on the inputs and the vectors.

    Under `once_differentiable` it would depend on neither, and PyTorch would take a second derivative for 0.
    """

    @staticmethod
    def forward(context: Any, owner: _Module, number: int, *arrays: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = arrays[: len(owner.has_gradient)]
        vectors = arrays[len(inputs) :]
        if owner.latest != number:
            owner.run(inputs, repeat=number)
        found = iter(owner.layer.backward([vector.numpy(force=True) for vector in vectors]))
        return tuple(
            torch.from_numpy(next(found)).reshape(array.shape).to(array) if has_gradient else None
            for array, has_gradient in zip(inputs, owner.has_gradient, strict=True)
        )

    @staticmethod
    def backward(context: Any, *vectors: torch.Tensor) -> NoReturn:
        raise NotImplementedError(
            "a backdrive layer has no second derivatives\n  detach its gradient, or take finite differences of it"
        )
