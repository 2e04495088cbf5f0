"""Reads the assembly that Mesa's compilers print: its instructions, loops and loads."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Instruction:
    labels: tuple[str, ...]
    opcode: str
    text: str
    jump: str | None
    falls_through: bool


def read_amd(listing: str) -> Iterator[Instruction]:
    labels: list[str] = []
    for line in listing.splitlines():
        if label := re.fullmatch(r"(BB\d+):", line):
            labels.append(label[1])
        elif found := re.match(r"\t(\w+)([^;]*)", line):
            jump = re.search(r"BB\d+", found[2])
            leaves = found[1] in ("s_branch", "s_endpgm")
            yield Instruction(tuple(labels), found[1], found[0], jump and jump[0], not leaves)
            labels = []


def read_nvidia(listing: str) -> Iterator[Instruction]:
    labels: list[str] = []
    for line in listing.splitlines():
        if label := re.match(r"block\S* \d+ (L\d+)", line):
            labels.append(label[1])
        elif "// delay" in line:
            text = re.sub(r"^@\S+", "", line.split("//")[0]).split(" = ")[-1].strip()
            jump = text.split()[-1] if text.startswith("bra") else None
            leaves = text.startswith(("bra pT", "exit")) and not line.startswith("@")
            yield Instruction(tuple(labels), text.split()[0], text, jump, not leaves)
            labels = []


def read_apple(listing: str) -> Iterator[Instruction]:
    for index, found in enumerate(re.finditer(r"^ *([0-9a-f]+): [0-9a-f]+ +(\S+)(.*)", listing, re.MULTILINE)):
        address = int(found[1], 16)
        if address == 0 and index > 0:  # The preamble follows the main shader.
            return
        jump = str(address + int(found[3])) if found[2] in ("jmp_any", "jmp_none") else None
        yield Instruction((str(address),), found[2], found[2] + found[3], jump, True)


def loops(code: list[Instruction]) -> list[set[int]]:
    """A loop is all that leads from the target of a backward jump to that jump. Code after it may lie in between."""
    places = {label: index for index, each in enumerate(code) for label in each.labels}
    jumps = [(index, places[each.jump]) for index, each in enumerate(code) if each.jump in places]
    comes_from = [[index - 1] if index and code[index - 1].falls_through else [] for index in range(len(code))]
    for source, target in jumps:
        comes_from[target].append(source)

    def body(last: int, first: int) -> set[int]:
        inside, pending = {first}, [last]
        while pending:
            if (index := pending.pop()) not in inside and index > first:
                inside.add(index)
                pending += comes_from[index]
        return inside

    return [body(source, target) for source, target in jumps if target <= source]


def load_bits(each: Instruction) -> int:
    """AMD and NVIDIA put the width in the opcode, Apple in a mask."""
    if apple := re.search(r"i(8|16|32), ([xyzw]+)", each.text):
        return int(apple[1]) * len(apple[2])
    pair = 2 if re.search(r"read2|2addr", each.opcode) else 1
    if bits := re.search(r"[._][bdiu](8|16|32|64|96|128)\b", each.opcode):
        return pair * int(bits[1])
    words = re.search(r"dwordx(\d)", each.opcode)
    return 32 * int(words[1]) if words else 16 if "short" in each.opcode or "16" in each.opcode else 32


def loads(code: list[Instruction], pattern: str) -> str:
    widths = Counter(load_bits(each) for each in code if re.match(pattern, each.opcode))
    return " ".join(f"{count}x{bits}" for bits, count in sorted(widths.items(), reverse=True)) or "-"
