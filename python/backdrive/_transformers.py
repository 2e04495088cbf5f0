"""Models from Hugging Face's transformers."""

import json
import os
from pathlib import Path
from typing import Any

from ._model import Model, load


def from_transformers(network: Any, processor: Any, folder: str | os.PathLike[str]) -> Model:
    """Exports a text or picture model into `folder`, and loads it. The command then takes that folder too.

    It needs `backdrive[torch]`. The model's first output, usually `logits`, is the one that is exported.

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
    else:
        given = processor("a few words", return_tensors="pt")
        example = {name: given[name] for name in ("input_ids", "attention_mask")}
        shapes = (({1: open_axis}, {1: open_axis}),)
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
            name = next(iter(network(**example).keys()))
        settings = {"input_names": list(example), "output_names": [name], "dynamic_shapes": shapes, "verbose": False}
        torch.onnx.export(first, tuple(example.values()), path / "model.onnx", dynamo=True, **settings)
    finally:
        network.train(was_training)
    config = {**network.config.to_dict(), "architectures": [type(network).__name__]}
    (path / "config.json").write_text(json.dumps(config, default=str), "utf-8")
    processor.save_pretrained(path)
    return load(path)
