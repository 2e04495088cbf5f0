"""Where a job runs."""

from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from . import _native

Kind: TypeAlias = Literal["auto", "gpu", "cpu"]


@dataclass(frozen=True)
class Device:
    """A GPU or the CPU path, with its settings. It is opened at first use, once in each process.

    Attributes:
        kind: "auto" takes a hardware GPU, else the CPU path. "gpu" takes the best adapter, a software one included.
        precision: "f16" halves the weights and activations on a GPU that can.
        max_memory: The most bytes that one compiled job may take.
    """

    kind: Kind = "auto"
    precision: Literal["f32", "f16"] = "f32"
    max_memory: int | None = None

    @property
    def name(self) -> str:
        """The adapter's name, or the CPU path's instruction set and threads."""
        return opened(self).name()


DeviceLike: TypeAlias = Device | Kind


def described(device: DeviceLike) -> Device:
    """The device that a word stands for."""
    return device if isinstance(device, Device) else Device(device)


def opened(device: DeviceLike) -> _native.Device:
    """The device, ready for jobs."""
    return _open(described(device))


@cache
def _open(device: Device) -> _native.Device:
    return _native.Device(device.kind, device.precision, device.max_memory)
