"""Models from Keras and TensorFlow."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from . import _options
from ._model import Model, load

if TYPE_CHECKING:
    import keras


def from_keras(
    source: "keras.Model | str | os.PathLike[str]",
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    **preprocess: Unpack[_options.Preprocess],
) -> Model:
    """Converts a model with tf2onnx, and loads it. It needs `backdrive[keras]`.

    The inputs and outputs of a Keras model have the names of their layers. Those of a frozen graph keep their own.

    Args:
        source: A Keras model, a `.keras` or `.h5` file, a SavedModel's folder, or a frozen graph in a `.pb` file.
        inputs: A frozen graph's inputs, such as "x:0"; by default its placeholders.
        outputs: A frozen graph's outputs; by default the results that nothing in it reads.
        **preprocess: As for `load`.
    """
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(source) if isinstance(source, str | os.PathLike) else None
        if path and path.suffix == ".pb":
            found_inputs, found_outputs = _ends(path)
            arguments = ["--graphdef", str(path), "--inputs", ",".join(inputs or found_inputs)]
            arguments += ["--outputs", ",".join(outputs or found_outputs)]
        elif inputs or outputs:
            raise ValueError("`inputs` and `outputs` are for a frozen graph; a goal can read any tensor of a model")
        elif path and path.is_dir():
            arguments = ["--saved-model", str(path)]
        else:
            # Keras' own ONNX export would turn a Normalization layer's statistics into inputs.
            arguments = ["--saved-model", f"{scratch}/saved"]
            _save(path or source, arguments[1])
        return load(_converted(arguments, Path(scratch) / "model.onnx"), **preprocess)


def _save(source: "keras.Model | Path", folder: str) -> None:
    """Writes a SavedModel whose inputs and outputs have the names of their layers."""
    import keras
    import tensorflow as tf

    model = keras.saving.load_model(source, compile=False) if isinstance(source, Path) else source
    if not getattr(model, "inputs", None):
        raise ValueError(f"{model.name} does not know its inputs\n  start it with a keras.Input, or wrap it in one")
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype, name=tensor.name) for tensor in model.inputs]
    names = getattr(model, "output_names", None) or [model.layers[-1].name]
    structure = model.inputs[0] if isinstance(model, keras.Sequential) else model.input

    def call(*given: object) -> dict[str, object]:
        results = model(keras.tree.pack_sequence_as(structure, list(given)), training=False)
        return dict(zip(names, keras.tree.flatten(results), strict=True))

    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serving_default", call, input_signature=specs)
    archive.write_out(folder, verbose=False)


def _ends(path: Path) -> tuple[list[str], list[str]]:
    """The placeholders of a frozen graph, and the results that nothing reads."""
    import tensorflow as tf

    nodes = tf.compat.v1.GraphDef.FromString(path.read_bytes()).node
    read = {name.lstrip("^").split(":")[0] for node in nodes for name in node.input}
    inputs = [node.name for node in nodes if node.op == "Placeholder"]
    outputs = [node.name for node in nodes if node.name not in read and node.input and node.op != "NoOp"]
    return [f"{name}:0" for name in inputs], [f"{name}:0" for name in outputs]


def _converted(arguments: list[str], output: Path) -> bytes:
    """Runs tf2onnx in a process of its own, since it changes TensorFlow's global state."""
    command = [sys.executable, "-m", "tf2onnx.convert", *arguments, "--output", str(output)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise ValueError(f"tf2onnx could not convert the model:\n{done.stderr[-2000:]}")
    return output.read_bytes()
