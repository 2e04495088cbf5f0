"""Models from Hugging Face's transformers."""

import json
import os
import tempfile
from pathlib import Path
from typing import Any

from . import _agreement
from ._model import Model, load


def from_transformers(network: Any, processor: Any, folder: str | os.PathLike[str]) -> Model:
    """Exports a text or picture model into `folder`, and loads it. The command then takes that folder too.

    It needs `backdrive[torch]`. The model's first output, usually `logits`, is the one that is exported. It is
    compared with the network's on another input, and a difference raises `ValueError`.

    Args:
        network: Any of transformers' PyTorch models that takes `input_ids` or `pixel_values`.
        processor: Its tokenizer or its image processor.
        folder: Gets `model.onnx`, the configuration and the processor's files.
    """
    import torch

    open_axis = torch.export.Dim.DYNAMIC
    if network.main_input_name == "pixel_values":
        given = processor(torch.zeros(1, 3, 256, 256, dtype=torch.uint8), return_tensors="pt")
        example, shapes = {"pixel_values": given["pixel_values"]}, None
        trial = {"pixel_values": torch.rand(given["pixel_values"].shape, generator=torch.Generator().manual_seed(0))}
    else:
        given = processor("a few words", return_tensors="pt")
        example = {name: given[name] for name in ("input_ids", "attention_mask")}
        shapes = (({1: open_axis}, {1: open_axis}),)
        # Another length and a closed last place show an export that has fixed the shape or lost the mask.
        given = processor("a few more words than a few words", return_tensors="pt")
        trial = {name: given[name] for name in example}
        trial["attention_mask"][:, -1] = 0
    without_cache = {"use_cache": False} if getattr(network.config, "use_cache", False) else {}

    class FirstOutput(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = network

        def forward(self, *arrays: torch.Tensor) -> Any:
            return self.network(**dict(zip(example, arrays, strict=True)), **without_cache)[0]

    path, was_training = Path(folder), network.training
    path.mkdir(parents=True, exist_ok=True)
    if (path / "model.safetensors").exists():
        raise ValueError(f"{path} holds a model's weights already\n  export into a new folder")
    try:
        first = FirstOutput().eval()
        with torch.no_grad():
            name, wanted = next(iter(network(**trial).items()))
        settings = {"input_names": list(example), "output_names": [name], "dynamic_shapes": shapes, "verbose": False}
        # An export that is refused must not replace an earlier one.
        with tempfile.TemporaryDirectory(dir=path) as scratch:
            exported = Path(scratch) / "model.onnx"
            torch.onnx.export(first, tuple(example.values()), exported, dynamo=True, **settings)
            inputs = {key: array.numpy(force=True) for key, array in trial.items()}
            tolerance = max(_agreement.TOLERANCE, 10 * torch.finfo(network.dtype).eps)
            _agreement.require("PyTorch", load(exported), inputs, {name: wanted.double().numpy(force=True)}, tolerance)
            for file in list(exported.parent.iterdir()):
                file.replace(path / file.name)
    finally:
        network.train(was_training)
    config = {**network.config.to_dict(), "architectures": [type(network).__name__]}
    (path / "config.json").write_text(json.dumps(config, default=str), "utf-8")
    processor.save_pretrained(path)
    return load(path)
