"""Attacks a data set on a Ray cluster. It needs `backdrive[ray]`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import ray
from numpy.typing import ArrayLike

from . import _options
from ._arrays import Inputs, by_name
from ._attack import Attacked, Attacker, Tally, class_labels
from ._device import Device, DeviceLike, described
from ._model import Model
from ._native import Progress

__all__ = ["attack"]

_RETRIES = 3


class _Worker:
    """Holds the compiled attack. Its constructor is all that Ray needs to replace a dead one."""

    def __init__(self, threads: int, model: Model, settings: Mapping[str, Any]) -> None:
        os.environ["RAYON_NUM_THREADS"] = str(threads)
        # Ray hides the other GPUs from CUDA alone, so the one that it has chosen is passed on.
        for number in filter(str.isdigit, ray.get_runtime_context().get_accelerator_ids().get("GPU", [])):
            os.environ["BACKDRIVE_GPU"] = number
        self._model = model
        self._settings = settings

    @cached_property
    def _attacker(self) -> Attacker:
        # Compiled by the first call, so that a refused setting reaches the caller as itself and not as a dead actor.
        return self._model.compile_attack(**self._settings)

    def run(self, first: int, inputs: Inputs, labels: Sequence[int] | Sequence[str] | None) -> tuple[int, Attacked]:
        return first, self._attacker.run(inputs, labels, first=first)


def attack(
    model: Model,
    inputs: Inputs,
    labels: ArrayLike | None = None,
    *,
    eps: ArrayLike,
    device: DeviceLike = "auto",
    workers: int | None = None,
    cores: int | None = None,
    chunk: int = 256,
    progress: Callable[[Progress], object] | None = None,
    **options: Unpack[_options.Attack],
) -> Attacked:
    """`Model.attack`, spread over the cluster that `ray.init` has joined, or else over a default `ray.init()`.

    Args:
        model: One from a path needs that path on every machine. One from bytes is sent.
        inputs: As for `Model.attack`. They are read a chunk at a time, so they may be memory-mapped.
        labels: As for `Model.attack`.
        eps: As for `Model.attack`.
        device: What each actor opens. "auto" takes the machines with a GPU if Ray knows of any.
        workers: The number of actors; by default one for each GPU or, without GPUs, for each machine.
        cores: The cores that each actor reserves and uses; by default as many as every actor can have.
        chunk: The samples in one task, which is what a dead actor loses.
        progress: Called after each chunk, counting samples. Any exception from it ends the attack.
        **options: As for `Model.attack`.
    """
    for name, number in {"workers": workers, "cores": cores, "chunk": chunk}.items():
        if number is not None and number < 1:
            raise ValueError(f"`{name}` must be 1 or more, not {number}")
    data = _DataSet(model, inputs, labels)
    if not ray.is_initialized():
        ray.init()
    device = described(device)
    workers, resources = _share(device, workers, cores)

    # Arguments are sent by value: Ray cannot restart an actor from an object that has been lost.
    settings = {**options, "example": data.inputs(0, 1), "eps": eps, "device": device}
    worker = ray.remote(_Worker).options(
        **resources, scheduling_strategy="SPREAD", max_restarts=-1, max_task_retries=_RETRIES
    )
    firsts = range(0, data.samples, chunk)
    threads = math.ceil(resources["num_cpus"])
    actors = [worker.remote(threads, model, settings) for _ in range(min(workers, len(firsts)))]

    def submit(actor: Any, first: int) -> Any:
        return actor.run.remote(first, data.inputs(first, chunk), data.labels(first, chunk))

    parts, done = {}, 0
    try:
        for first, part in ray.util.ActorPool(actors).map_unordered(submit, firsts):
            parts[first] = part
            done += len(part.clean)
            if progress is not None:
                progress(Progress(done, data.samples))
    finally:
        for actor in actors:
            ray.kill(actor)
    return _joined([parts[first] for first in firsts])


class _DataSet:
    """Cuts the samples into chunks. An integer input without a row for each sample goes to each chunk whole."""

    def __init__(self, model: Model, inputs: Inputs, labels: ArrayLike | None) -> None:
        self._arrays = {name: np.asarray(array) for name, array in by_name(model._model, inputs).items()}
        self._labels = None if labels is None else class_labels(labels)
        integers = {tensor.name for tensor in model.inputs if not tensor.is_floating}
        rows = {array.shape[:1] for name, array in self._arrays.items() if name not in integers}
        self._whole = {name for name, array in self._arrays.items() if name in integers and array.shape[:1] not in rows}
        lengths = {name: len(array) for name, array in self._arrays.items() if name not in self._whole}
        self.samples = max(lengths.values(), default=0)
        if self.samples == 0:
            raise ValueError("the inputs hold no samples")
        if self._labels is not None:
            lengths["the labels"] = len(self._labels)
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the numbers of samples differ: {lengths}")

    def inputs(self, first: int, count: int) -> Inputs:
        cut = slice(first, first + count)
        return {name: array if name in self._whole else array[cut] for name, array in self._arrays.items()}

    def labels(self, first: int, count: int) -> Sequence[int] | Sequence[str] | None:
        return None if self._labels is None else self._labels[first : first + count]


def _share(device: Device, workers: int | None, cores: int | None) -> tuple[int, dict[str, float]]:
    """The number of actors, and what each asks Ray for."""
    machines = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    with_gpu = [machine for machine in machines if machine.get("GPU", 0) >= 1 and device.kind != "cpu"]
    if not machines:
        raise RuntimeError("no machine in the Ray cluster offers a CPU")
    # The cores that come with each device: a GPU's share of its machine's, or else a whole machine's.
    devices = [machine["CPU"] / int(machine["GPU"]) for machine in with_gpu for _ in range(int(machine["GPU"]))]
    devices = devices or [machine["CPU"] for machine in machines]
    workers = workers or len(devices)
    on_each = math.ceil(workers / len(devices))

    def part(amount: float) -> float:
        # Ray takes fractions only below 1.
        return math.floor(amount / on_each) or math.floor(amount / on_each * 1000) / 1000

    return workers, {"num_cpus": cores or part(min(devices)), "num_gpus": part(1) if with_gpu else 0}


def _joined(parts: Sequence[Attacked]) -> Attacked:
    def total(tallies: Sequence[Tally]) -> Tally:
        on_target = None if tallies[0].on_target is None else sum(tally.on_target or 0 for tally in tallies)
        return Tally(tallies[0].eps, sum(tally.robust_correct for tally in tallies), on_target)

    return Attacked(
        clean_correct=sum(part.clean_correct for part in parts),
        results=[total(tallies) for tallies in zip(*(part.results for part in parts), strict=True)],
        adversarial={name: np.concatenate([part.adversarial[name] for part in parts]) for name in parts[0].adversarial},
        labels=np.concatenate([part.labels for part in parts]),
        clean=np.concatenate([part.clean for part in parts]),
        attacked=np.concatenate([part.attacked for part in parts]),
        retired=np.concatenate([part.retired for part in parts]),
        fell_to=[stage for part in parts for stage in part.fell_to],
        distances=np.concatenate([part.distances for part in parts]),
    )
