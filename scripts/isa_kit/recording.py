"""Runs a job on a stub device, and finds one whole step among the submits that layer.c has listed."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from .cache import USER_CACHE, fail
from .targets import Target


@dataclass(frozen=True)
class Step:
    """(shader, workgroups) in order, and the barriers among them."""

    dispatches: tuple[tuple[str, int], ...]
    barriers: int


def without_repeats(dispatches: list[tuple[str, int]], barriers: int) -> Step:
    """A submit may hold the same step many times over."""
    total = len(dispatches)
    length = next(n for n in range(1, total + 1) if total % n == 0 and dispatches[n:] == dispatches[:-n])
    return Step(tuple(dispatches[:length]), barriers * length // total)


def submits(trace: str) -> Iterator[Step]:
    """Those that dispatch something."""
    shaders: dict[str, str] = {}  # By the handle of a module or a pipeline.
    dispatches: list[tuple[str, int]] = []
    barriers = 0
    bound = ""
    for line in trace.splitlines():
        match line.split():
            case ["module", module, shader]:
                shaders[module] = shader
            case ["pipeline", pipeline, module]:
                shaders[pipeline] = shaders[module]
            case ["bind", pipeline]:
                bound = shaders[pipeline]
            case ["dispatch", groups]:
                dispatches.append((bound, int(groups)))
            case ["barrier"]:
                barriers += 1
            case ["submit"]:
                if dispatches:
                    yield without_repeats(dispatches, barriers)
                dispatches = []
                barriers = 0


def whole_step(found: list[Step]) -> Step:
    """backdrive cuts a long step into several submits. Only one piece of it ends with the optimiser's update, so two
    submits in a row that end the job and are alike are both whole."""
    if not found:
        fail("the command dispatched nothing; does it have `--device gpu`?")
    if len(found) < 2 or found[-2].dispatches != found[-1].dispatches:
        sizes = ", ".join(str(len(each.dispatches)) for each in found[-8:])
        fail(f"the last submit may be only part of a step, since the one before is not like it (dispatches: {sizes})")
    if len({a.dispatches for a, b in pairwise(found) if a.dispatches == b.dispatches}) > 1:
        fail("the command repeats more than one kind of step; give `bench` one workload, and `--seconds 0`")
    return found[-1]


def record(target: Target, command: list[str], folder: Path) -> Step:
    """Leaves each shader in the folder as NAME.spv."""
    trace = folder / "trace"
    trace.touch()
    environment = {
        "KIT_SHADERS": str(folder),
        "KIT_TRACE": str(trace),
        "KIT_DRY": "1",
        # The stub computes nothing, which no check would pass, and need not have as many units as the card.
        "BACKDRIVE_CHECK": "never",
        "BACKDRIVE_GPU_UNITS": str(target.units),
        "WGPU_ALLOW_UNDERLYING_NONCOMPLIANT_ADAPTER": "1",
        # Each shader keeps its WGSL inside, and wgpu adds no shaders or layers of its own.
        "WGPU_DEBUG": "1",
        "WGPU_VALIDATION": "0",
        "WGPU_VALIDATION_INDIRECT_CALL": "0",
        # The stub has a real GPU's name, so what the tuner learns on it must be forgotten. Models stay in reach.
        "XDG_CACHE_HOME": str(folder),
        "HF_HOME": os.environ.get("HF_HOME", str(USER_CACHE / "huggingface")),
    }
    ran = target.run(command, environment)
    if ran.returncode != 0:
        fail(f"the command ended with status {ran.returncode}:\n{ran.stdout}")
    return whole_step(list(submits(trace.read_text())))
