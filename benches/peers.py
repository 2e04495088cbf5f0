"""Times a step of PyTorch on the CPU beside `backdrive bench`, and measures each one's peak memory.

usage: peers.py BINARY [WORKLOAD...]
Needs torch and torchvision, and a system with `wait4`.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

SHAPES = {
    "mlp-1": (1, 784),
    "cnn-1": (1, 1, 28, 28),
    "cnn-64": (64, 1, 28, 28),
    "resnet18-4": (4, 3, 224, 224),
    "style-small": (1, 3, 96, 128),
    "style-full": (1, 3, 345, 512),
}


def pytorch_seconds(name: str) -> float:
    """The median time of forward, backward and fused Adam, in the faster of the two memory formats."""
    import torch
    import torchvision
    from torch import Tensor, nn

    goal: Callable[[Tensor], Tensor]
    if name.startswith("style"):
        net = torchvision.models.vgg19().features[:30]

        def goal(x: Tensor) -> Tensor:
            terms = []
            for index, layer in enumerate(net):
                x = layer(x)
                if index in (1, 6, 11, 20, 29):
                    pixels = x.flatten(2)
                    terms.append(pixels @ pixels.mT / pixels.shape[2])
                elif index == 22:
                    terms.append(x)
            return torch.stack([(term - 0.1).square().mean() for term in terms]).sum()
    else:
        if name.startswith("mlp"):
            net = nn.Sequential(nn.Linear(784, 10), nn.ReLU(), nn.Linear(10, 10))
        elif name.startswith("cnn"):
            head = [nn.Flatten(), nn.Linear(32 * 26 * 26, 128), nn.ReLU(), nn.Linear(128, 10)]
            net = nn.Sequential(nn.Conv2d(1, 32, 3), nn.ReLU(), *head)
        else:
            net = torchvision.models.resnet18()
        labels = torch.zeros(SHAPES[name][0], dtype=torch.long)

        def goal(x: Tensor) -> Tensor:
            return nn.functional.cross_entropy(net(x), labels)

    medians = []
    for layout in [torch.contiguous_format, torch.channels_last][: len(SHAPES[name]) // 2]:
        net.eval().requires_grad_(False).to(memory_format=layout)
        image = torch.rand(SHAPES[name]).clone(memory_format=layout).requires_grad_()
        adam = torch.optim.Adam([image], 1e-6, fused=True)
        times: list[float] = []
        while len(times) < 3 or sum(times) < 1:
            start = time.perf_counter()
            adam.zero_grad()
            goal(image).backward()
            adam.step()
            times.append(time.perf_counter() - start)
        medians.append(statistics.median(times))
    return min(medians)


def measure(command: list[str]) -> tuple[str, float]:
    """The last line that a process prints, and its peak resident memory in MB."""
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    lines = process.stdout.read().splitlines()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return lines[-1], usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(binary: str, *names: str) -> None:
    print("| Workload | backdrive, ms | PyTorch, ms | Ratio | backdrive, MB | PyTorch, MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in names or SHAPES:
        row, our_memory = measure([binary, "bench", name, "--device", "cpu", "--no-check"])
        seconds, their_memory = measure([sys.executable, __file__, "--pytorch", name])
        ours, theirs = float(row.split("|")[3]), 1e3 * float(seconds)
        print(f"| {name} | {ours:.4g} | {theirs:.4g} | {theirs / ours:.2f} | {our_memory:.0f} | {their_memory:.0f} |")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--pytorch":
        print(pytorch_seconds(sys.argv[2]))
    else:
        main(*sys.argv[1:])
