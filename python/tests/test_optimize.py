import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpy.typing import ArrayLike, NDArray

from backdrive import Model, Progress

# On the linear model, the gradient of sum(z) is [4, 1] everywhere.
ORIGIN = [[0, 0]]


def test_sgd_follows_the_gradient(linear: Model) -> None:
    done = linear.optimize(minimize="sum(z)", inputs={"x": ORIGIN}, optimizer="sgd", lr=0.5, momentum=0.5, steps=2)
    assert_allclose(done.inputs["x"], [[-5, -1.25]])
    assert_allclose(done.losses, [0, -8.5])


def test_the_default_is_a_hundred_steps_of_adam(linear: Model) -> None:
    assert_allclose(linear.optimize(ORIGIN, maximize="sum(z)").inputs["x"], [[1, 1]], rtol=1e-4)


def test_constraints_hold(linear: Model) -> None:
    def end(**options: Any) -> NDArray[np.float32]:
        return linear.optimize(ORIGIN, maximize="sum(z)", optimizer="sgd", lr=1, **options).inputs["x"]

    assert_allclose(end(bounds={"x": (0, 0.5)}), [[0.5, 0.5]])
    assert_allclose(end(bounds={"x": (0, [0.25, 0.5])}), [[0.25, 0.5]])
    assert_allclose(end(linf={"x": 0.125}), [[0.125, 0.125]])
    assert_allclose(end(l2={"x": 17**0.5}), [[4, 1]], rtol=1e-5)
    named = linear.optimize({"x": ORIGIN, "top": [0.25, 0]}, maximize="sum(z)", bounds={"x": (0, "top")})
    assert_allclose(named.inputs["x"], [[0.25, 0]])


def test_a_picture_is_led_to_a_class(classifier: Model) -> None:
    start = {"image": np.full((28, 28, 1), 0.1)}
    done = classifier.optimize(start, minimize="cross_entropy(probabilities, 3)", steps=200, bounds={"image": (0, 1)})
    assert classifier.eval(done.inputs)["probabilities"][0, 3] > 0.99


def test_options_that_would_do_nothing_are_refused(linear: Model) -> None:
    with pytest.raises(TypeError, match="`step`"):
        linear.optimize(ORIGIN, minimize="sum(z)", step=3)  # type: ignore[call-arg]
    with pytest.raises(TypeError, match="`momentum`"):
        linear.optimize(ORIGIN, minimize="sum(z)", momentum=0.9)
    with pytest.raises(TypeError, match="exactly one"):
        linear.optimize(ORIGIN, minimize="sum(z)", maximize="sum(z)")
    with pytest.raises(OverflowError, match="`steps`"):
        linear.optimize(ORIGIN, minimize="sum(z)", steps=-1)


def test_a_run_is_stepped_and_changed(linear: Model) -> None:
    run = linear.compile({"x": ORIGIN, "k": 1}, minimize="k * sum(z)", optimizer="sgd", lr=1, bounds={"x": (-99, 99)})
    assert (run.steps_taken, run.losses.size) == (0, 0)
    run.step(5)
    assert_array_equal(run.read("x"), [[-20, -5]])
    assert_array_equal(run.losses, [0, -17, -34, -51, -68])

    run.set("k", -1)
    run.set_lr(2)
    run.set_bounds("x", -99, -4)
    run.step()
    assert_array_equal(run.read("x"), [[-12, -4]])
    assert (run.steps_taken, run.loss) == (6, 85)

    run.set_bounds("x", -99, 99)
    run.restart()
    assert run.steps_taken == 0
    assert_array_equal(run.read("x"), ORIGIN)


@contextmanager
def ctrl_c_once(working: threading.Event) -> Iterator[None]:
    """Sends SIGINT from another thread, which can run only while the job does not hold the GIL."""

    def interrupt() -> None:
        working.wait()
        signal.raise_signal(signal.SIGINT)

    # A process that a shell starts in the background inherits an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = threading.Timer(0.3, interrupt)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        working.set()
        thread.join()
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_job_and_keeps_its_checkpoint(classifier: Model, digits: ArrayLike, tmp_path: Path) -> None:
    checkpoint, working = tmp_path / "run.checkpoint", threading.Event()
    job = partial(classifier.optimize, digits, minimize="margin(probabilities, 3)", steps=10**6, checkpoint=checkpoint)
    seen: list[int] = []

    def note(progress: Progress) -> None:
        seen.append(progress.done)
        if progress.done > 10:
            working.set()

    with ctrl_c_once(working):
        job(progress=note)

    def stop(_: Progress) -> None:
        raise StopIteration

    assert max(seen) <= len(job(progress=stop).losses) < 10**6


def test_ctrl_c_reaches_a_job_without_a_callback(classifier: Model, digits: ArrayLike) -> None:
    working = threading.Event()
    working.set()
    with ctrl_c_once(working):
        classifier.optimize(digits, minimize="margin(probabilities, 3)", bounds={"image": (0, 1)}, steps=10**6)


def test_ctrl_c_leaves_a_run_usable(classifier: Model, digits: ArrayLike) -> None:
    run = classifier.compile(digits, minimize="margin(probabilities, 3)", bounds={"image": (0, 1)})
    working = threading.Event()
    working.set()
    with ctrl_c_once(working):
        run.step(10**6)
    taken = run.steps_taken
    run.step()
    assert len(run.losses) == taken + 1 < 10**6


def test_an_exception_from_the_callback_is_raised(linear: Model) -> None:
    with pytest.raises(ZeroDivisionError):
        linear.optimize(ORIGIN, minimize="sum(z)", progress=lambda progress: progress.done / 0)
