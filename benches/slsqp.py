"""Times `backdrive design` on the reactor beside SciPy's SLSQP from random starts.

    python benches/slsqp.py target/release/backdrive

SLSQP gets the network in numpy with exact gradients, and variables that are scaled to their ranges.
It needs numpy, scipy and onnx.
"""

import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from scipy.optimize import minimize

Array = NDArray[np.float64]

ASSETS = Path(__file__).parents[1] / "assets"
LOW, HIGH = np.loadtxt(ASSETS / "reactor.csv", delimiter=",", skiprows=1, usecols=(1, 2)).T
STARTS = 1000


class Reactor:
    """The outputs and their Jacobian, computed once for each point."""

    def __init__(self) -> None:
        graph = onnx.load(ASSETS / "reactor.onnx").graph
        scaler = {item.name: np.array(item.floats) for item in graph.node[0].attribute}
        self.offset, self.scale = scaler["offset"], scaler["scale"]
        stored = [onnx.numpy_helper.to_array(tensor).astype(float) for tensor in graph.initializer]
        self.layers = list(zip(stored[0:6:2], stored[1:6:2], strict=True))
        self.known: dict[bytes, tuple[Array, Array]] = {}

    def __call__(self, unit: Array) -> tuple[Array, Array]:
        if unit.tobytes() not in self.known:
            x = (LOW + unit * (HIGH - LOW) - self.offset) * self.scale
            jacobian = np.diag((HIGH - LOW) * self.scale)
            for depth, (weights, bias) in enumerate(self.layers):
                x, jacobian = x @ weights + bias[0], jacobian @ weights
                if depth + 1 < len(self.layers):
                    x = np.tanh(x)
                    jacobian = jacobian * (1 - x * x)
            self.known = {unit.tobytes(): (x, jacobian.T)}
        return self.known[unit.tobytes()]


def descend(reactor: Reactor, start: Array) -> float:
    """The gain that SLSQP reaches, or minus infinity if it fails."""
    conditions = [
        {"type": "ineq", "fun": lambda u: reactor(u)[0][1] - 0.98, "jac": lambda u: reactor(u)[1][1]},
        {"type": "eq", "fun": lambda u: u[2:].sum() - 1, "jac": lambda _: np.array([0.0, 0, 1, 1, 1])},
    ]
    found = minimize(
        lambda u: (-reactor(u)[0][0], -reactor(u)[1][0]),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints=conditions,
    )
    return -float(found.fun) if found.success else -math.inf


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch) / "report.json"
        command = [sys.argv[1], "design", ASSETS / "reactor.onnx", "--variables", ASSETS / "reactor.csv"]
        command += ["--outputs", "gain,purity", "--maximize", "gain", "--subject-to", "purity >= 0.98"]
        command += ["--subject-to", "a + b + c == 1", "--device", "cpu", "--report", report]
        began = time.perf_counter()
        subprocess.run([str(word) for word in command], check=True, capture_output=True)
        seconds = time.perf_counter() - began
        best = json.loads(report.read_text())["designs"][0]["goals"][0]
    print(f"backdrive: gain {best:.5f} in {seconds:.3f} s, as a whole process")

    reactor = Reactor()
    began = time.perf_counter()
    gains = np.array([descend(reactor, start) for start in np.random.default_rng(0).random((STARTS, len(LOW)))])
    each = (time.perf_counter() - began) / STARTS
    share = float(np.mean(gains >= best - 1e-3))
    needed = math.ceil(math.log(0.01) / math.log1p(-share))
    print(f"SLSQP: gain {gains.max():.5f}; {share:.1%} of starts reach backdrive's, at {1e3 * each:.1f} ms each")
    print(f"{needed} starts find it 99 times in 100, and take {needed * each:.3f} s")


if __name__ == "__main__":
    main()
