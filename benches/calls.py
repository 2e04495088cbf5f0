"""Times a gradient call from Python beside PyTorch's: a tiny dense network, and ResNet-18 as a layer."""

import time
from collections.abc import Callable

import backdrive
import timm
import torch
from backdrive.torch import module


def seconds(call: Callable[[], object], repeats: int) -> float:
    """The least of five rounds."""

    def one_round() -> float:
        begin = time.perf_counter()
        for _ in range(repeats):
            call()
        return (time.perf_counter() - begin) / repeats

    return min(one_round() for _ in range(5))


def gradient(network: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> torch.Tensor:
    x = x.detach().requires_grad_()
    return torch.autograd.grad(network(x).sum(), x)[0]


def report(name: str, ours: float, theirs: float) -> None:
    print(f"{name}: {ours * 1e3:.4g} ms, PyTorch {theirs * 1e3:.4g} ms, ratio {theirs / ours:.2f}")


dense = torch.nn.Sequential(torch.nn.Linear(8, 48), torch.nn.Tanh(), torch.nn.Linear(48, 1)).requires_grad_(False)
point = torch.rand(1, 8)
array = point.numpy()
goal = backdrive.from_torch(dense, point).compile_grad("sum(output)", array, device="cpu")
report("8-48-1", seconds(lambda: goal(array), 5000), seconds(lambda: gradient(dense, point), 5000))

resnet = timm.create_model("resnet18").eval().requires_grad_(False)
layer = module(backdrive.from_torch(resnet, torch.rand(1, 3, 224, 224)), device="cpu")
for batch in (1, 4):
    pictures = torch.rand(batch, 3, 224, 224)
    ours, theirs = (seconds(lambda: gradient(network, pictures), 5) for network in (layer, resnet))  # noqa: B023
    report(f"ResNet-18, batch {batch}", ours, theirs)
