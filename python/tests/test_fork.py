"""A child that is forked after its parent has run jobs."""

import gc
import multiprocessing
import sys
from collections.abc import Callable

import numpy as np
import pytest
from numpy.typing import NDArray

import backdrive

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning"),
]

GOAL = "cross_entropy(probabilities, 3)"

# Only a child that hangs takes this long.
PATIENCE = 120


def in_a_child(work: Callable[[], None]) -> None:
    """Fails unless `work` returns in a forked child."""
    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    child.join(PATIENCE)
    status = child.exitcode
    child.kill()
    assert status == 0, "the child hangs" if status is None else "the child failed"


def test_the_cpu_path_works(classifier: backdrive.Model, digits: NDArray[np.float64]) -> None:
    # Enough work to be shared among threads.
    batch = np.tile(digits, (8, 1, 1, 1))

    def compiled() -> backdrive.Run:
        return classifier.compile({"image": batch}, minimize=GOAL, device="cpu")

    finished = compiled()
    finished.step(3)
    expected = finished.read("image")
    inherited = compiled()
    inherited.step(1)

    def go_on() -> None:
        fresh = compiled()
        fresh.step(3)
        inherited.step(2)
        np.testing.assert_array_equal(fresh.read("image"), expected)
        np.testing.assert_array_equal(inherited.read("image"), expected)

    in_a_child(go_on)
    in_a_child(lambda: in_a_child(go_on))


def test_the_gpu_path_says_to_use_spawn(linear: backdrive.Model) -> None:
    inputs = {"x": np.ones((1, 2))}
    runs = [linear.compile(inputs, minimize="sum(z)", device="gpu")]
    runs[0].step(2)

    def use_the_gpu() -> None:
        not_yet_open = backdrive.Device("gpu", max_memory=123_456_789)
        for attempt in (
            lambda: runs[0].step(1),
            lambda: runs[0].read("x"),
            lambda: runs[0].set("x", inputs["x"]),
            lambda: linear.eval(inputs, device="gpu"),
            lambda: linear.eval(inputs, device=not_yet_open),
        ):
            with pytest.raises(RuntimeError, match="spawn"):
                attempt()
        np.testing.assert_array_equal(linear.eval(inputs, device="cpu")["z"], [[3, 2]])
        # The last references to the parent's buffers and device.
        runs.clear()
        backdrive._device._open.cache_clear()
        gc.collect()

    in_a_child(use_the_gpu)
    runs[0].step(1)
    assert len(runs[0].losses) == 3
