"""Models from Keras and TensorFlow."""

import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _agreement, _options
from ._model import Model, load
from ._native import Notice

if TYPE_CHECKING:
    import keras

# A model as TensorFlow runs it, from arrays by name to arrays by name.
_Original = Callable[[dict[str, NDArray[Any]]], dict[str, Any]]


def from_keras(
    source: "keras.Model | str | os.PathLike[str]",
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    **preprocess: Unpack[_options.Preprocess],
) -> Model:
    """Converts a model with tf2onnx, and loads it. It needs `backdrive[keras]`.

    The inputs and outputs of a Keras model have the names of their layers. Those of a frozen graph keep their own.
    The export is compared with the original on random inputs, and a difference raises `ValueError`.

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
            original, specs = _frozen(path, inputs or found_inputs, outputs or found_outputs)
        elif inputs or outputs:
            raise ValueError("`inputs` and `outputs` are for a frozen graph; a goal can read any tensor of a model")
        elif path and path.is_dir():
            arguments = ["--saved-model", str(path)]
            original, specs = _saved(path)
        else:
            # Keras' own ONNX export would turn a Normalization layer's statistics into inputs.
            arguments = ["--saved-model", f"{scratch}/saved"]
            original, specs = _save(path or source, arguments[1])
        exported = _converted(arguments, Path(scratch) / "model.onnx")
    _compare(exported, original, specs)
    return load(exported, **preprocess)


def _compare(exported: bytes, original: _Original, specs: dict[str, Any]) -> None:
    """`specs` has each input's shape and type."""
    import tensorflow as tf

    random = np.random.default_rng(0)
    # Only the original knows how long an open axis must be, and it fails on one that is too short.
    for length in (8, 64, 224):
        inputs = {}
        for name, spec in specs.items():
            lengths = [] if spec.shape.rank is None else spec.shape.as_list()
            shape = [known or (length if axis else 2) for axis, known in enumerate(lengths)]
            numbers = random.random(shape) if spec.dtype.is_floating else random.integers(0, 2, shape)
            inputs[name] = numbers.astype(spec.dtype.as_numpy_dtype)
        try:
            wanted, again = ({name: np.asarray(array) for name, array in original(inputs).items()} for _ in range(2))
        except (ValueError, tf.errors.OpError) as cause:
            refusal = cause
            continue
        with warnings.catch_warnings(action="ignore", category=Notice):
            model = load(exported)
        # An output that draws random numbers cannot be compared.
        steady = {name: array for name, array in wanted.items() if not _agreement.difference(name, again[name], array)}
        used = {tensor.name: inputs[tensor.name] for tensor in model.inputs if tensor.name in inputs}
        return _agreement.require("tf2onnx", model, used, steady)
    warnings.warn(f"the export could not be compared, since the original fails: {refusal}", Notice, stacklevel=3)


def _saved(folder: Path) -> tuple[_Original, dict[str, Any]]:
    """A SavedModel's first public signature, which is the one that tf2onnx takes, and its inputs."""
    import tensorflow as tf

    loaded = tf.saved_model.load(str(folder))
    key = next((key for key in loaded.signatures if not key.startswith("_")), None)
    if key is None:
        raise ValueError(f"{folder} has no signature\n  save it with one, or give the Keras model itself")

    def original(inputs: dict[str, NDArray[Any]]) -> dict[str, Any]:
        return dict(loaded.signatures[key](**{name: tf.constant(array) for name, array in inputs.items()}))

    return original, dict(loaded.signatures[key].structured_input_signature[1])


def _frozen(path: Path, inputs: Sequence[str], outputs: Sequence[str]) -> tuple[_Original, dict[str, Any]]:
    """A frozen graph between these tensors, and its inputs."""
    import tensorflow as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")

    def original(given: dict[str, NDArray[Any]]) -> dict[str, Any]:
        with tf.compat.v1.Session(graph=graph) as session:
            return dict(session.run({name: name for name in outputs}, given))

    # tf2onnx lets a shape follow an input's name, as in "x:0[1,28,28]".
    names = [name.partition("[")[0] for name in inputs]
    return original, {name: graph.get_tensor_by_name(name) for name in names}


def _save(source: "keras.Model | Path", folder: str) -> tuple[_Original, dict[str, Any]]:
    """Writes a SavedModel whose inputs and outputs have the names of their layers. Gives the model and its inputs."""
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
    return lambda given: call(*map(tf.constant, given.values())), {spec.name: spec for spec in specs}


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
