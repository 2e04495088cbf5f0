"""Models from PyTorch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from . import _options
from ._model import Model, load

if TYPE_CHECKING:
    import torch


def from_torch(
    module: "torch.nn.Module",
    example: "torch.Tensor | tuple[torch.Tensor, ...]",
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] = ("output",),
    **preprocess: Unpack[_options.Preprocess],
) -> Model:
    """Exports a module in memory, as it computes in `eval` mode, and loads it. It needs `backdrive[torch]`.

    Args:
        module: It is left in the mode that it was in. Later changes to its weights do not reach the model.
        example: The argument or arguments of `forward`. With a batch of one, the model takes any batch.
        input_names: By default, the names of the parameters of `forward`.
        output_names: The names of the first outputs.
        **preprocess: As for `load`.
    """
    import torch

    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        program = torch.onnx.export(
            module,
            example if isinstance(example, tuple) else (example,),
            input_names=input_names,
            output_names=output_names,
            dynamo=True,
            verbose=False,
        )
    finally:
        for part, training in modes:
            part.training = training
    return load(program.model_proto.SerializeToString(), **preprocess)
