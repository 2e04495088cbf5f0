"""Random linear and integer programmes of mixed scales: `design` must be feasible, and as good as SciPy's HiGHS."""

import csv
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from scipy.optimize import Bounds, LinearConstraint, milp

Numbers = NDArray[np.float64]

COMMAND = os.environ.get("BACKDRIVE_COMMAND", str(Path(__file__).parents[2] / "target/release/backdrive"))
SEEDS = range(*map(int, os.environ.get("BACKDRIVE_SWEEP_SEEDS", "0 4").split()))
# The share of the variables that are integers.
KINDS = {"linear": 0.0, "mixed": 0.5, "integer": 1.0}
# How far a result may lie behind HiGHS, as a share of the goal's extent. Room for float32 costs about a millionth.
BEHIND = 1e-4


@dataclass
class Programme:
    """The model is y = x @ weights. Its first two outputs are goals, and each of the others has a condition."""

    low: Numbers
    high: Numbers
    is_whole: NDArray[np.bool_]
    weights: Numbers
    signs: list[str]
    limits: Numbers

    @property
    def names(self) -> list[str]:
        return [f"v{index}" for index in range(len(self.low))]

    def extent(self, costs: Numbers) -> float:
        return float(np.abs(costs) @ (self.high - self.low))


def draw_point(rng: np.random.Generator, low: Numbers, high: Numbers, is_whole: NDArray[np.bool_]) -> Numbers:
    point = rng.uniform(low, high)
    return np.where(is_whole, point.round(), point)


def draw(seed: int, kind: str) -> Programme:
    """Ranges and conditions span twelve powers of ten, and the terms of one condition three. One point is feasible."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    count = int(rng.integers(2, 21))
    is_whole = rng.random(count) < KINDS[kind]
    width = np.where(is_whole, rng.choice([1, 3, 10, 100, 1000], count), 10 ** rng.uniform(-6, 6, count))
    low = width * rng.choice([0, 0, -0.5, 2], count)
    low = np.where(is_whole, low.round(), low)
    conditions = int(rng.integers(1, 9))
    shape = (count, 2 + conditions)
    terms = rng.normal(size=shape) * 10 ** rng.uniform(-3, 0, shape) * (rng.random(shape) < 0.8)
    terms[0] += ~terms.any(axis=0)
    weights = (terms / width[:, None] * 10 ** rng.uniform(-6, 6, shape[1])).astype(np.float32).astype(np.float64)
    signs = [str(sign) for sign in rng.choice(["<=", ">=", "<", ">"], conditions)]
    # An equality needs real variables that can meet it.
    if np.count_nonzero(weights[~is_whole, 2]) >= 2 and rng.random() < 0.5:
        signs[0] = "=="
    slack = rng.uniform(0.01, 0.2, conditions) * (width @ np.abs(weights[:, 2:]))
    sides = np.array([{"<": 1, "=": 0, ">": -1}[sign[0]] for sign in signs])
    limits = draw_point(rng, low, low + width, is_whole) @ weights[:, 2:] + sides * slack
    return Programme(low, low + width, is_whole, weights, signs, limits)


def by_highs(programme: Programme, costs: Numbers, row: Numbers | None = None) -> float:
    """The least `x @ costs`, plus the distance from a row if there is one.

    HiGHS' tolerances are absolute, so it gets real variables and conditions in units of their extents.
    """
    width = programme.high - programme.low
    count = len(width)
    unit = np.where(programme.is_whole, 1, width)
    extents = width @ np.abs(programme.weights[:, 2:])
    matrix = (programme.weights[:, 2:] * unit[:, None] / extents).T
    limits = programme.limits / extents
    lower = np.where([sign[0] == "<" for sign in programme.signs], -np.inf, limits)
    upper = np.where([sign[0] == ">" for sign in programme.signs], np.inf, limits)
    # The second half of its variables are the distances from the row.
    constraints = [LinearConstraint(np.hstack([matrix, np.zeros_like(matrix)]), lower, upper)]
    for side in [] if row is None else [-1, 1]:
        shares = np.hstack([np.diag(side * unit / width), -np.eye(count)])
        constraints.append(LinearConstraint(shares, -np.inf, side * row / width))
    scale = programme.extent(costs) or 1
    solved = milp(
        np.concatenate([costs * unit / scale, np.ones(count)]),
        constraints=constraints,
        integrality=np.concatenate([programme.is_whole, np.zeros(count)]),
        bounds=Bounds(
            np.append(programme.low / unit, np.zeros(count)), np.append(programme.high / unit, np.ones(count))
        ),
        options={"mip_rel_gap": 1e-7},
    )
    assert solved.success, solved.message
    return float(solved.fun * scale)


def by_design(programme: Programme, folder: Path, *options: str) -> Numbers:
    """The designs that the command writes, once they are seen to be feasible."""
    count, outputs = programme.weights.shape
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "linear",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", count])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", outputs])],
        [numpy_helper.from_array(programme.weights.astype(np.float32), "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8).SerializeToString()
    (folder / "model.onnx").write_bytes(model)
    kinds = np.where(programme.is_whole, "integer", "real")
    lines = [",".join(map(str, row)) for row in zip(programme.names, programme.low, programme.high, kinds, strict=True)]
    (folder / "variables.csv").write_text("\n".join(["name,min,max,kind", *lines]))
    conditions = [
        f"--subject-to=y{2 + index} {sign} {limit}"
        for index, (sign, limit) in enumerate(zip(programme.signs, programme.limits, strict=True))
    ]
    names = ",".join(f"y{index}" for index in range(outputs))
    fixed = ["design", "model.onnx", "--variables=variables.csv", "--device=cpu", "--out=out.csv"]
    command = [COMMAND, *fixed, "--outputs", names, *conditions, *options]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    with (folder / "out.csv").open() as file:
        designs = np.array([[float(row[name]) for name in programme.names] for row in csv.DictReader(file)])

    assert np.all((programme.low <= designs) & (designs <= programme.high))
    assert np.all((designs == designs.round()) | ~programme.is_whole)
    in_float64 = designs @ programme.weights
    in_float32 = onnxruntime.InferenceSession(model).run(None, {"x": designs.astype(np.float32)})[0].astype(np.float64)
    compare = {"<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal}
    for index, (sign, limit) in enumerate(zip(programme.signs, programme.limits, strict=True), start=2):
        if sign == "==":
            assert np.all(abs(in_float64[:, index] - limit) <= 1e-5 * (abs(in_float64[:, index]) + abs(limit)))
        else:
            assert np.all(compare[sign](in_float64[:, index], limit))
            assert np.all(compare[sign](in_float32[:, index], limit))
    return designs


def assert_as_good(programme: Programme, design: Numbers, costs: Numbers) -> None:
    assert abs(design @ costs - by_highs(programme, costs)) <= BEHIND * programme.extent(costs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_best_design(seed: int, kind: str, tmp_path: Path) -> None:
    programme = draw(seed, kind)
    assert_as_good(programme, by_design(programme, tmp_path, "--minimize=y0")[0], programme.weights[:, 0])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_both_ends_of_a_front(seed: int, kind: str, tmp_path: Path) -> None:
    programme = draw(1000 + seed, kind)
    front = by_design(programme, tmp_path, "--maximize=y0", "--minimize=y1", "--top=5")
    assert_as_good(programme, front[0], -programme.weights[:, 0])
    assert_as_good(programme, front[-1], programme.weights[:, 1])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_nearest_designs(seed: int, kind: str, tmp_path: Path) -> None:
    programme = draw(2000 + seed, kind)
    rng = np.random.default_rng(seed)
    rows = np.array([draw_point(rng, programme.low, programme.high, programme.is_whole) for _ in range(3)])
    np.savetxt(tmp_path / "rows.csv", rows, delimiter=",", header=",".join(programme.names), comments="")
    for design, row in zip(by_design(programme, tmp_path, "--near=rows.csv"), rows, strict=True):
        distance = np.sum(abs(design - row) / (programme.high - programme.low))
        assert distance == pytest.approx(by_highs(programme, 0 * row, row), rel=1e-3, abs=1e-3)
