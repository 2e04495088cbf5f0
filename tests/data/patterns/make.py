"""Exports tiny modules with random weights through both of PyTorch's exporters, for the tests of the graph rewrites."""

import math
from pathlib import Path

import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

BATCH, TOKENS, HEADS, WIDTH = 2, 6, 2, 8
SEQUENCES = (BATCH, TOKENS, WIDTH)


def split_heads(x: Tensor) -> Tensor:
    return x.reshape(BATCH, TOKENS, HEADS, -1).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).reshape(SEQUENCES)


class Functional(nn.Module):
    """Three calls of `scaled_dot_product_attention`: plain, causal, and with a mask that closes one row wholly."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mask = torch.rand(TOKENS, TOKENS) < 0.7
        self.mask[2] = False

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).reshape(BATCH, TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4).unbind()
        q = F.scaled_dot_product_attention(q, k, v)
        q = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return join_heads(F.scaled_dot_product_attention(q, k, v, attn_mask=self.mask))


class Multihead(nn.Module):
    """`nn.MultiheadAttention` with and without its weights, which take different paths through PyTorch."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, HEADS, batch_first=True)
        self.padding = torch.arange(TOKENS) >= torch.tensor([[TOKENS], [TOKENS - 2]])

    def forward(self, x: Tensor) -> Tensor:
        x = self.attention(x, x, x, need_weights=False)[0]
        return self.attention(x, x, x, key_padding_mask=self.padding)[0]


class Written(nn.Module):
    """Attention written out, with a product each for Q, K and V: once as in BERT, and once as in GPT-2."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.padding = torch.zeros(BATCH, 1, 1, TOKENS)
        self.padding[1, ..., -2:] = torch.finfo(torch.float32).min
        self.future = torch.ones(TOKENS, TOKENS).triu(1).bool()

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (split_heads(layer(x)) for layer in self.layers)
        q = (q @ k.transpose(2, 3) / math.sqrt(q.shape[3]) + self.padding).softmax(3) @ v
        return join_heads((q @ k.transpose(2, 3) * 0.4).masked_fill(self.future, -math.inf).softmax(3) @ v)


class Projections(nn.Module):
    """One layer with a product each for Q, K and V. As in Whisper, Q is scaled first and K has no bias."""

    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=bias) for bias in [True, False, True, True])

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = split_heads(self.q(x) * 0.5), split_heads(self.k(x)), split_heads(self.v(x))
        return self.out(join_heads(F.scaled_dot_product_attention(q, k, v, scale=1.0))) + x


class Activations(nn.Module):
    """Each activation and layer norm twice: as PyTorch has it, and as models write it out."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        x = F.hardswish(F.silu(F.gelu(F.gelu(x) - 0.5, approximate="tanh") * 3) - 1)
        centred = x - x.mean(-1, keepdim=True)
        x = centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-5)
        x = x * 0.5 * (1.0 + torch.erf(x / math.sqrt(2.0))) - 0.5
        x = 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
        x = x * torch.sigmoid(x) - 1
        return x * F.hardsigmoid(x)


class Convolutions(nn.Module):
    """A residual block with batch norms, wide enough for Winograd's method."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Conv2d(3, 64, 1, bias=False)
        self.norm = nn.BatchNorm2d(64)
        self.norm.running_var.uniform_(0.5, 1.5)
        self.norm.running_mean.uniform_(-0.5, 0.5)
        # The wide layer's weights are an outer product, which keeps them out of the file.
        self.filters = nn.Parameter(torch.randn(64, 1, 3, 1) / 24)
        self.channels = nn.Parameter(torch.randn(1, 64, 1, 3))

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.stem(x)).relu()
        return (F.conv2d(x, self.filters * self.channels, padding=1) + x).relu().mean((2, 3))


def export(module: nn.Module, shape: tuple[int, ...], dynamo: bool) -> None:
    path = Path(__file__).parent / f"{type(module).__name__.lower()}-{'dynamo' if dynamo else 'script'}.onnx"
    # Opset 14 has no LayerNormalization or Gelu, so they come written out. Left to fold constants, the exporters
    # would fold the batch norm themselves.
    folds = not isinstance(module, Convolutions)
    options = {"external_data": False, "optimize": folds} if dynamo else {"opset_version": 14}
    example = (torch.randn(shape),)
    torch.onnx.export(module, example, path, input_names=["x"], output_names=["y"], dynamo=dynamo,
                      do_constant_folding=folds, **options)
    model = onnx.load(path)
    # Stack traces and names of nodes are most of a file.
    for node in model.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("name")
    for part in [model.graph, *model.graph.input, *model.graph.output, *model.graph.initializer]:
        part.ClearField("metadata_props")
    model.graph.ClearField("value_info")
    onnx.save(model, path)


if __name__ == "__main__":
    torch.manual_seed(0)
    for kind in [Functional, Multihead, Written, Projections, Activations, Convolutions]:
        made = kind().eval()
        for by_dynamo in [False, True]:
            export(made, (2, 3, 16, 16) if kind is Convolutions else SEQUENCES, by_dynamo)
