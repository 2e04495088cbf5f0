"""Compiles one shader for a target, and counts what is in its loops."""

import re
from dataclasses import dataclass
from pathlib import Path

from .cache import cached
from .listing import Instruction, loads, loops
from .targets import APPLE, TENSOR_INSTRUCTION, Target, Vendor


class KernelError(Exception):
    """A kernel cannot be compiled or counted."""


@dataclass(frozen=True)
class Count:
    """What a stretch of code holds."""

    size: int
    slots: int
    fma: int
    fma_slots: int  # Fewer than `fma` where two are issued as one.
    tensor: int

    @staticmethod
    def of(code: list[Instruction], vendor: Vendor) -> "Count":
        slots = [each for each in code if re.match(vendor.slot, each.opcode)]
        return Count(
            size=len(code),
            slots=len(slots),
            fma=sum(len(re.findall(vendor.fma, each.text)) for each in code),
            fma_slots=sum(bool(re.search(vendor.fma, each.text)) for each in slots),
            tensor=sum(bool(re.match(TENSOR_INSTRUCTION, each.opcode)) for each in code),
        )


@dataclass(frozen=True)
class Compiled:
    registers: int
    spills: int
    waves: int
    wave_size: int
    whole: Count
    loop: Count  # The loop with the most multiply-adds. It is empty if there is no loop.
    other_loops: Count  # All the other loops together, but for those that hold `loop`.
    nested_loops: Count  # Those of them that lie inside `loop`.
    shared_loads: str
    global_loads: str

    @property
    def hot(self) -> Count:
        return self.loop if self.loop.size else self.whole


def compile_shader(target: Target, path: Path, wave: int) -> Compiled:
    """Leaves the listing beside the shader."""
    vendor = target.vendor
    ran = target.run([str(cached("programs/compile")), str(path), str(wave)], {"AGX_MESA_DEBUG": "shaders"})
    if ran.returncode != 0:
        raise KernelError(f"the compiler ended with status {ran.returncode}: {ran.stdout[-300:].strip()}")
    path.with_suffix(".s").write_text(ran.stdout)
    statistics = {name: int(value) for name, value in re.findall(r"# ([\w /-]+): (\d+)$", ran.stdout, re.MULTILINE)}
    code = list(vendor.read(ran.stdout))
    if not code:
        raise KernelError("the compiler's listing holds no instruction that can be read")

    def count(places: set[int]) -> Count:
        return Count.of([code[index] for index in places], vendor)

    bodies = loops(code)
    hottest = max(bodies, key=lambda body: (count(body).fma, -len(body)), default=set())
    others = {index for body in bodies if not body >= hottest for index in body}
    hot = [code[index] for index in hottest] or code
    return Compiled(
        registers=statistics[vendor.registers],
        spills=statistics[vendor.spills],
        waves=statistics[vendor.waves] // (32 if vendor == APPLE else 1),
        wave_size=statistics["Wave"] or 32,
        whole=Count.of(code, vendor),
        loop=count(hottest),
        other_loops=count(others),
        nested_loops=count(others & hottest),
        shared_loads=loads(hot, vendor.shared_load),
        global_loads=loads(hot, vendor.global_load),
    )
