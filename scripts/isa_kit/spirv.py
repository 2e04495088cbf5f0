"""Reads and edits the SPIR-V that naga makes."""

from array import array
from collections.abc import Iterator

OP_SOURCE_CONTINUED, OP_SOURCE, OP_EXT_INST, OP_ACCESS_CHAIN, OP_COPY_OBJECT = 2, 3, 12, 65, 83
GLSL_UMIN = 38


def operations(spirv: bytes) -> Iterator[tuple[int, list[int]]]:
    """The opcode and the operands of each instruction."""
    words, at = memoryview(spirv).cast("I"), 5
    while at < len(words):
        length, opcode = divmod(words[at], 1 << 16)
        yield opcode, words[at + 1 : at + length].tolist()
        at += length


def embedded_source(spirv: bytes) -> str:
    """The WGSL that naga keeps in a module when WGPU_DEBUG is set."""
    text_starts = {OP_SOURCE: 3, OP_SOURCE_CONTINUED: 0}
    parts = (operands[text_starts[opcode] :] for opcode, operands in operations(spirv) if opcode in text_starts)
    return b"".join(array("I", words).tobytes().rstrip(b"\0") for words in parts).decode()


def without_clamps(spirv: bytes) -> bytes:
    """Drops each UMin that feeds an OpAccessChain, as wgpu's `bounds_checks: false` would."""
    indices = {index for opcode, operands in operations(spirv) if opcode == OP_ACCESS_CHAIN for index in operands[3:]}
    result = array("I", spirv[:20])
    for opcode, operands in operations(spirv):
        if opcode == OP_EXT_INST and operands[3] == GLSL_UMIN and operands[1] in indices:
            opcode, operands = OP_COPY_OBJECT, [operands[0], operands[1], operands[4]]
        result.extend([(len(operands) + 1) << 16 | opcode, *operands])
    return result.tobytes()
