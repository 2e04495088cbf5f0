"""Times `backdrive optimize` and measures its peak memory, as one size of the job grows tenfold.

usage: scaling.py BINARY [cpu|gpu]
Needs numpy and onnx, and a system with `wait4`.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers import measure

# Convolutions, samples, the pictures' side, and steps.
JOBS = {
    "Base": (4, 1, 200, 20),
    "10× pixels": (4, 1, 632, 20),
    "10× batch": (4, 10, 200, 20),
    "10× steps": (4, 1, 200, 200),
    "10× nodes": (40, 1, 200, 20),
}


def write_job(folder: str, layers: int, samples: int, side: int) -> None:
    """Writes a chain of 16-channel 3×3 convolutions with ReLUs, and an input for it."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper, save

    random = np.random.default_rng(0)
    nodes, weights = [], []
    for layer in range(layers):
        channels = 16 if layer else 3
        filters = random.normal(0, (2 / 9 / channels) ** 0.5, (16, channels, 3, 3))
        weights.append(numpy_helper.from_array(filters.astype(np.float32), f"w{layer}"))
        nodes.append(helper.make_node("Conv", [f"x{layer}", f"w{layer}"], [f"c{layer}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{layer}"], [f"x{layer + 1}"]))
    first = helper.make_tensor_value_info("x0", TensorProto.FLOAT, ["n", 3, "h", "w"])
    last = helper.make_tensor_value_info(f"x{layers}", TensorProto.FLOAT, None)
    save(helper.make_model(helper.make_graph(nodes, "chain", [first], [last], weights)), f"{folder}/chain.onnx")
    np.save(f"{folder}/x.npy", random.random((samples, 3, side, side), np.float32))


def main(binary: str, device: str = "cpu") -> None:
    print("| Job | Seconds | MB |\n|---|--:|--:|")
    for name, (layers, samples, side, steps) in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            # In another process, because a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, __file__, "--write", folder, *map(str, (layers, samples, side))], check=True)
            model, start, out = (str(Path(folder, file)) for file in ("chain.onnx", "x.npy", "out.npy"))
            command = [binary, "optimize", model, "--input", start, "--out", out, "--device", device]
            runs = []
            for _ in range(2):
                begin = time.perf_counter()
                _, memory = measure([*command, "--minimize", f"mean(x{layers} ^ 2)", "--steps", str(steps)])
                runs.append((time.perf_counter() - begin, memory))
        print("| {} | {:.2f} | {:.0f} |".format(name, *min(runs)), flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--write":
        write_job(sys.argv[2], *map(int, sys.argv[3:]))
    else:
        main(*sys.argv[1:])
