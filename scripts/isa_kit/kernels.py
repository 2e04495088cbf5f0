"""Knows each kernel by its WGSL: what it is, how much it computes and moves, and how often its loops run."""

import math
import re
from dataclasses import dataclass

from .compiler import Compiled, KernelError

# How the file of each kernel in shaders/ opens. Its sizes are the constants that module.wgsl declares.
OPENINGS = {
    "argsort": "One round of a stable merge sort",
    "attention_keys": "The gradients dk and dv for a tile of keys",
    "attention_queries": "Attention's result y, or the gradient dq",
    "band": "Several narrow kernels in one dispatch",
    "concat": "One part of a concatenation",
    "cooperative": "The product core on cooperative matrices",
    "cross_entropy": "Softmax cross-entropy of logits",
    "depthwise": "Depthwise convolution, forward and backward",
    "fold": "The backward pass of a first convolution",
    "gather": "Rows of a table at indices that the step computes",
    "map": "A kernel that is only its fused element-wise expression",
    "normalize": "Layer normalisation of each row",
    "pool": "Max pooling.",
    "reduce": "Sums or maxima along the middle axis",
    "resample": "A sparse linear map along one axis",
    "scatter_add": "The adjoint of a gather",
    "scatter_blocks": "The first half of a long scatter-add",
    "softmax": "Softmax of each row",
    "splits": "The second half of a product whose depth was split",
    "stack": "Puts one iteration's result in its place",
    "tiled": "The product core in its shape for hardware GPUs",
    "unpool": "The backward pass of max pooling",
    "vector": "The product core for a single row",
    "warp": "An affine warp with bilinear sampling",
    "winograd_fused": "A 3×3 convolution by Winograd's method for tiles of 2 × 2",
    "winograd_in": "The first stage of a 3×3 convolution",
    "winograd_out": "The last stage of a 3×3 convolution",
}
BY_ROWS = {"softmax", "normalize", "cross_entropy"}


@dataclass(frozen=True)
class Executed:
    """What one invocation issues."""

    slots: float
    share: float  # Of the slots in its hot loop, those that are multiply-adds.


class Kernel:
    """One that is no product. Its multiply-adds count for nothing, and its loops for one trip."""

    def __init__(self, kind: str, source: str) -> None:
        self.kind = kind
        self.source = source
        declared = re.findall(r"^const (\w+) = (\d+)u;", source, re.MULTILINE)
        self.constants = {name: int(value) for name, value in declared}

    def size(self, *names: str) -> int:
        """The product of constants, each of which must be there: a default would hide work."""
        if missing := [name for name in names if name not in self.constants]:
            raise KernelError(f"a {self.kind} kernel has no constant {missing[0]}")
        return math.prod(self.constants[name] for name in names)

    def shape(self, *names: str) -> str:
        return "x".join(str(self.constants[name]) for name in names if name in self.constants)

    def name(self) -> str:
        return f"{self.kind} {self.shape('OUTER', 'SPLITS', 'ROWS', 'COLUMNS', 'LEN', 'INNER')}"

    def is_cooperative(self) -> bool:
        return self.kind == "cooperative"

    def flops(self) -> int:
        return 0

    def floats_moved(self) -> int:
        """As if each operand were read once, and a fused expression read nothing more."""
        if self.kind == "splits":
            return self.size("BATCH", "ROWS", "COLUMNS") * (self.size("SPLITS") + 1)
        if self.kind in ("winograd_in", "winograd_out"):
            side = self.size("SIDE")
            return self.size("LEN") * ((side + 2) ** 2 + side**2)
        if self.kind == "scatter_blocks":
            return self.size("LEN") * (self.size("BLOCK") + 1)
        if self.kind == "scatter_add":
            return self.size("LEN") + self.size("LEN", "PICKS") // self.size("TABLE_ROWS")
        return 2 * (self.size("ROWS", "LEN") if self.kind in BY_ROWS else self.size("LEN"))

    def executed(self, made: Compiled) -> Executed:
        return Executed(made.whole.slots, made.hot.fma_slots / max(made.hot.slots, 1))


class Product(Kernel):
    """The product core. The phases of a strided backward pass are timed as if each were the deepest."""

    def is_convolution(self) -> bool:
        return "\n// Convolution, forward and backward" in self.source

    def name(self) -> str:
        left = "phased" if "WORK_PER_MILLE" in self.constants else "conv" if self.is_convolution() else "dense"
        splits = f"/{self.size('SPLITS')}" if self.size("SPLITS") > 1 else ""
        tile = self.shape("TILE_ROWS", "TILE_COLUMNS")
        return f"{self.kind} {tile} {left} {self.shape('BATCH', 'ROWS', 'DEPTH', 'COLUMNS')}{splits}"

    def flops(self) -> int:
        return 2 * self.size("BATCH", "ROWS", "DEPTH", "COLUMNS") * self.constants.get("WORK_PER_MILLE", 1000) // 1000

    def floats_moved(self) -> int:
        if not self.flops():
            return 0  # A phase without taps costs only its instructions.
        left = self.size("BATCH", "ROWS", "CHANNELS" if self.is_convolution() else "DEPTH")
        return left + self.size("BATCH", "DEPTH", "COLUMNS") + self.size("BATCH", "ROWS", "COLUMNS", "SPLITS")

    def executed(self, made: Compiled) -> Executed:
        depth = min(self.size("SPAN"), self.size("DEPTH"))
        stride = self.constants.get("SLAB") or 4 * self.size("LANES")
        once = super().executed(made)
        return Executed(once.slots + made.loop.slots * max(math.ceil(depth / stride) - 1, 0), once.share)


class FusedWinograd(Product):
    """Its DEPTH counts the multiply-adds that it executes for a result: four for each channel, of 16 weights."""

    def name(self) -> str:
        return f"{self.kind} {self.shape('ROWS', 'DEPTH', 'COLUMNS')}"

    def flops(self) -> int:
        return 2 * self.size("ROWS", "DEPTH", "COLUMNS")

    def floats_moved(self) -> int:
        return self.size("ROWS", "CHANNELS") + 4 * self.size("DEPTH", "COLUMNS") + self.size("ROWS", "COLUMNS")


class Attention(Kernel):
    """A loop over blocks of the other side's rows, which holds a loop over slabs for each product.

    Scores that the backward pass makes again count again, and so do the blocks that a causal mask lets it skip.
    """

    SLAB = 16
    SLAB_FMA = SLAB * 4 * 4

    def compared(self) -> list[int]:
        """The depth of each product that makes a block of scores."""
        return self.each(r"for \(var done = 0u; done < (\d+)u\b", r"^fn \w+_by_\w+\(me: Place")

    def summed(self) -> list[int]:
        """The width of each result."""
        return self.each(r"me\.rows\[0\] < OWN && column \+ 0u < (\d+)u", r"^fn add_\w+\(me: Place")

    def each(self, number: str, function: str) -> list[int]:
        numbers = [int(each) for each in re.findall(number, self.source)]
        if len(numbers) != len(re.findall(function, self.source, re.MULTILINE)):
            raise KernelError(f"the products of {self.kind} no longer match `{number}`")
        return numbers

    def name(self) -> str:
        products = len(self.compared()) + len(self.summed())
        return f"{self.kind} {self.shape('HEADS', 'OWN', 'OTHERS', 'DEPTH')}*{products}"

    def flops(self) -> int:
        return 2 * self.size("HEADS", "OWN", "OTHERS") * sum(self.compared() + self.summed())

    def floats_moved(self) -> int:
        return self.size("HEADS") * (self.size("OWN") + self.size("OTHERS")) * sum(self.compared() + self.summed())

    def executed(self, made: Compiled) -> Executed:
        block = 4 * self.size("ACROSS")
        blocks = math.ceil(self.size("OTHERS") / block)
        slabs = blocks * sum(math.ceil(depth / self.SLAB) for depth in self.compared())
        slabs += math.ceil(self.size("OTHERS") / self.SLAB) * sum(math.ceil(width / block) for width in self.summed())

        # A compiler may do away with the loop over a single block. What is left are loops over slabs, side by side.
        is_flat = blocks == 1 and not made.nested_loops.fma
        outer = made.whole if is_flat else made.loop
        inner = [made.loop, made.other_loops] if is_flat else [made.nested_loops]
        inner_slots = sum(each.slots for each in inner)
        inner_fma = sum(each.fma for each in inner)
        inner_fma_slots = sum(each.fma_slots for each in inner)

        # It may also unroll some loops over slabs. The slabs that remain are shared evenly among the others.
        # The counts are rounded, since a first term is a plain product and the softmax has a few multiply-adds too.
        unrolled = round((outer.fma - inner_fma) / self.SLAB_FMA)
        in_loops = round(inner_fma / self.SLAB_FMA)
        looped_slabs = max(slabs - blocks * unrolled, 0)
        if looped_slabs and not in_loops:
            raise KernelError(f"{looped_slabs} of {slabs} slabs are in no loop of the listing")
        trips = looped_slabs / max(in_loops, 1)
        slots = blocks * (outer.slots - inner_slots) + trips * inner_slots
        fma_slots = blocks * (outer.fma_slots - inner_fma_slots) + trips * inner_fma_slots
        return Executed(made.whole.slots - outer.slots + slots, fma_slots / slots)


class CooperativeAttention(Attention):
    """It has no modelled time, so the trips of its loops do not matter."""

    def is_cooperative(self) -> bool:
        return True

    def name(self) -> str:
        return f"{super().name()} cooperative"

    def executed(self, made: Compiled) -> Executed:
        return Kernel.executed(self, made)


class Band(Kernel):
    """Its many loops cannot be told apart in a listing, so its instructions are those that backdrive itself counts."""

    def name(self) -> str:
        stages = len(re.findall(r"^fn stage\d+\(", self.source, re.MULTILINE))
        return f"band of {stages}, {self.shape('ROWS')} rows by {self.shape('BLOCK_ROWS')}"

    def floats_moved(self) -> int:
        return self.size("BUFFER_BYTES") // 4

    def executed(self, made: Compiled) -> Executed:
        return Executed(max(self.size("INSTRUCTIONS"), made.whole.slots), super().executed(made).share)


CLASSES: dict[str, type[Kernel]] = {
    "band": Band,
    "attention_keys": Attention,
    "attention_queries": Attention,
    "cooperative": Product,
    "tiled": Product,
    "vector": Product,
    "winograd_fused": FusedWinograd,
}


def recognize(source: str) -> Kernel:
    kinds = {kind for kind, opening in OPENINGS.items() if f"\n// {opening}" in source}
    if len(kinds) != 1:
        raise KernelError(f"the shader matches {' and '.join(sorted(kinds)) or 'no kernel'} in isa_kit/kernels.py")
    kind = kinds.pop()
    if kind.startswith("attention") and "enable wgpu_cooperative_matrix" in source:
        return CooperativeAttention(kind, source)
    return CLASSES.get(kind, Kernel)(kind, source)
