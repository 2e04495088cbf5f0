"""An optimisation that is stepped from Python."""

from numpy.typing import ArrayLike

from . import _native
from ._arrays import Array


class Run:
    """A compiled optimisation, from `Model.compile`. Its state stays on the device.

    Arrays, the learning rate, bounds and radii can change between steps without compiling again. One thread may use
    it at a time.
    """

    def __init__(self, run: _native.Run) -> None:
        self._run = run

    def step(self, count: int = 1) -> None:
        """Takes `count` steps. After Ctrl-C the run is intact, and `steps_taken` tells how far it came.

        A GPU may still be working on a single step when this returns, so a NaN may be reported only by the next read.
        """
        self._run.steps(count)

    @property
    def steps_taken(self) -> int:
        """The number of steps so far."""
        return self._run.steps_taken()

    @property
    def loss(self) -> float | None:
        """The goal's value before the latest step, if there has been one. Waits for the device."""
        return self._run.loss()

    @property
    def losses(self) -> Array:
        """The goal's value before each step so far. Waits for the device."""
        return self._run.losses()

    @property
    def settled(self) -> bool:
        """Whether every sample that is not retired has met the `tolerance`. Waits for the device."""
        return self._run.settled()

    def retired(self) -> list[int]:
        """The independent samples that have met a NaN or an infinity, and stay at their last finite point.

        The others go on. `step` and every read raise `FloatingPointError` until this call has named them.
        """
        return self._run.retired()

    def read(self, name: str) -> Array:
        """A copy of an input as it now is, or at its best with `keep_best`. Waits for the device.

        `name` may also be an output or any other tensor of the model, which is then computed at those inputs.
        """
        return self._run.read(name)

    def set(self, name: str, array: ArrayLike) -> None:
        """Replaces an input, or an array that the goal or the bounds read, by one of the same shape.

        An input that is free to change gets this as its new start, around which its radii then lie.
        """
        self._run.set(name, array)

    def set_lr(self, lr: float) -> None:
        """Sets the learning rate for the steps to come."""
        self._run.set_lr(lr)

    def set_bounds(self, name: str, low: float, high: float) -> None:
        """Changes bounds that were compiled as numbers."""
        self._run.set_bounds(name, low, high)

    def set_linf(self, name: str, radius: float) -> None:
        """Changes a radius that was compiled with `linf`."""
        self._run.set_linf(name, radius)

    def set_l2(self, name: str, radius: float) -> None:
        """Changes a radius that was compiled with `l2`."""
        self._run.set_l2(name, radius)

    def restart(self) -> None:
        """Starts again from the arrays as they were last given, with a fresh optimiser and no losses."""
        self._run.restart()
