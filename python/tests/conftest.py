"""Models small enough to work by hand, written as ONNX bytes so that the tests need no onnx package."""

import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pytest
from numpy.typing import NDArray

import backdrive

ASSETS = Path(__file__).parents[2] / "assets"
FLOAT = 1


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return without_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return without_skips((yield))


def without_skips(report):
    """Every test can run on Linux, so one that skips there lacks a peer, and has checked nothing."""
    if report.skipped and sys.platform == "linux":
        report.outcome = "failed"
    return report


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def message(*fields: tuple[int, int | str | bytes]) -> bytes:
    """A protobuf message from its field numbers and values."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def pairs(name: str) -> bytes:
    """Declares a tensor of shape [n, 2]."""
    shape = message((1, message((2, "n"))), (1, message((1, 2))))
    return message((1, name), (2, message((1, message((1, FLOAT), (2, shape))))))


def one_node(op: str, inputs: Sequence[str], matrix: Sequence[Sequence[float]] = ()) -> bytes:
    """The model z = op(*inputs) or, with a 2 by 2 matrix, z = op(*inputs, matrix)."""
    operands = [*inputs, "w"] if matrix else inputs
    node = message(*((1, name) for name in operands), (2, "z"), (4, op))
    graph = message((1, node), (2, "graph"), *((11, pairs(name)) for name in inputs), (12, pairs("z")))
    if matrix:
        graph += message((5, message((1, 2), (1, 2), (2, FLOAT), (8, "w"), (9, np.array(matrix, "<f4").tobytes()))))
    return message((1, 8), (7, graph), (8, message((2, 17))))


@pytest.fixture
def product() -> backdrive.Model:
    """Computes z = x * y."""
    return backdrive.load(one_node("Mul", ["x", "y"]))


@pytest.fixture
def linear_bytes() -> bytes:
    """Computes z = [x0 + 2 * x1, 3 * x0 - x1]."""
    return one_node("MatMul", ["x"], [[1, 3], [2, -1]])


@pytest.fixture
def linear(linear_bytes: bytes) -> backdrive.Model:
    return backdrive.load(linear_bytes)


@pytest.fixture
def classifier() -> backdrive.Model:
    return backdrive.load(ASSETS / "digits.onnx")


@pytest.fixture
def digits() -> NDArray[np.float64]:
    """The digits 0 to 9."""
    return np.fromfile(ASSETS / "digits.u8", np.uint8).reshape(10, 28, 28, 1).astype(np.float64) / 255
