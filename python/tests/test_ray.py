import os
import signal
import site
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from numpy.typing import NDArray

from backdrive import Device, Model, Progress

# Ray reads these on import. They keep it on the loopback interface, and stop its usage reports.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

import ray

import backdrive.ray


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    # Without this file Ray asks the clouds' metadata services where it runs, even with its reports off.
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONUSERBASE", site.getuserbase())
        patch.setenv("HOME", str(home))
        patch.setenv("USERPROFILE", str(home))
        # Where it finds a TPU it asks Google's metadata service too, and it does not look if the count is given.
        ray.init(
            "local",
            num_cpus=2,
            num_gpus=0,
            resources={"TPU": 0},
            include_dashboard=False,
            object_store_memory=100 << 20,
        )
        yield
        ray.shutdown()


def test_two_workers_with_one_killed_equal_one_process(
    classifier: Model, digits: NDArray[np.float64], monkeypatch: pytest.MonkeyPatch
) -> None:
    images, labels = np.tile(digits, (3, 1, 1, 1)), np.tile(np.arange(10), 3)
    options: Any = {"eps": [0.05, 0.15], "method": "pgd", "steps": 20, "target": 3, "seed": 5, "device": "cpu"}
    actors: list[Any] = []
    pool = ray.util.ActorPool

    def record(handles: list[Any]) -> Any:
        actors.extend(handles)
        return pool(handles)

    processes: list[list[int]] = []

    def kill_one(progress: Progress) -> None:
        processes.append(ray.get([actor.__ray_call__.remote(lambda _: os.getpid()) for actor in actors]))
        if len(processes) == 1:
            assert progress.done < progress.total == 30
            os.kill(processes[0][0], getattr(signal, "SIGKILL", signal.SIGTERM))

    monkeypatch.setattr(ray.util, "ActorPool", record)
    spread = backdrive.ray.attack(classifier, images, labels, workers=2, chunk=4, progress=kill_one, **options)
    alone = classifier.attack(images, labels, **options)

    assert [before == after for before, after in zip(processes[0], processes[-1], strict=True)] == [False, True]
    assert (spread.clean_correct, spread.results) == (alone.clean_correct, alone.results)
    assert alone.results[-1].robust_correct < alone.clean_correct
    assert_array_equal(spread.adversarial["image"], alone.adversarial["image"], strict=True)
    for name in ("labels", "clean", "attacked", "retired"):
        assert_array_equal(getattr(spread, name), getattr(alone, name), strict=True)


def test_mistakes_reach_the_caller_as_themselves(linear: Model) -> None:
    with pytest.raises(ValueError, match="radius"):
        backdrive.ray.attack(linear, [[0.5, 0.5]], eps=-1)
    with pytest.raises(ValueError, match="numbers of samples differ"):
        backdrive.ray.attack(linear, [[0.5, 0.5]], [0, 1], eps=0.1)


def test_each_device_gets_an_actor(monkeypatch: pytest.MonkeyPatch) -> None:
    machines = [{"CPU": 32.0, "GPU": 4.0}, {"CPU": 12.0, "GPU": 1.0}, {"CPU": 6.0}]
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": machine} for machine in machines])
    share = backdrive.ray._share
    assert share(Device("auto"), None, None) == (5, {"num_cpus": 8, "num_gpus": 1})
    assert share(Device("auto"), 10, None) == (10, {"num_cpus": 4, "num_gpus": 0.5})
    assert share(Device("cpu"), None, None) == (3, {"num_cpus": 6, "num_gpus": 0})
