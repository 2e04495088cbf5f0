"""Models' folders whose ONNX file hands its inputs back, and so shows what the files beside it make of them."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from onnx import TensorProto, helper

import backdrive

FLOAT, INTEGER = TensorProto.FLOAT, TensorProto.INT64


def mirror(folder: Path, inputs: Mapping[str, tuple[int, Sequence[int | str]]]) -> backdrive.Model:
    """Loads `folder` with a model that gives each input, of that type and shape, back as `seen_NAME`."""
    nodes = [helper.make_node("Cast", [name], [f"seen_{name}"], to=FLOAT) for name in inputs]
    taken = [helper.make_tensor_value_info(name, kind, shape) for name, (kind, shape) in inputs.items()]
    given = [helper.make_tensor_value_info(f"seen_{name}", FLOAT, None) for name in inputs]
    graph = helper.make_graph(nodes, "mirror", taken, given)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    return backdrive.load(folder)


def write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content), "utf-8")


def change(path: Path, /, drop: Sequence[str] = (), **keys: object) -> None:
    """Edits a JSON file."""
    content = json.loads(path.read_text("utf-8")) | keys
    write(path, {key: value for key, value in content.items() if key not in drop})
