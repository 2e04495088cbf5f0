"""Mesa's hardware drivers, the stub devices that they run on, and the cards that those stand for."""

import os
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from .cache import cached
from .listing import Instruction, read_amd, read_apple, read_nvidia

Environment = dict[str, str]


@dataclass(frozen=True)
class Vendor:
    """A driver, the names of its statistics, and patterns for its instructions."""

    shim: str
    driver: str
    read: Callable[[str], Iterator[Instruction]]
    registers: str
    spills: str
    waves: str
    fma: str
    slot: str
    shared_load: str
    global_load: str


AMD = Vendor(
    "amdgpu", "radeon", read_amd, registers="VGPRs", spills="Spilled VGPRs", waves="Subgroups per SIMD",
    fma=r"v_(dual_)?fma\w*_f32|v_fma_mix|v_wmma", slot=r"v_",
    shared_load=r"ds_(read|load)", global_load=r"(buffer|global)_load",
)
NVIDIA = Vendor(
    "nouveau", "nouveau", read_nvidia, registers="Number of GPRs", spills="Spills to memory", waves="Max warps/SM",
    fma=r"ffma|hmma", slot=r"", shared_load=r"ld\.shared|ldsm", global_load=r"ld\.global",
)
APPLE = Vendor(
    "asahi", "asahi", read_apple, registers="GPRs", spills="Spills", waves="Threads",
    fma=r"ffma", slot=r"(?!wait)", shared_load=r"lload", global_load=r"load",
)
TENSOR_INSTRUCTION = r"hmma|v_wmma"


@dataclass(frozen=True)
class Target:
    """A stub device, and for the model a card that has its chip: figures from the makers' sheets, rounded."""

    vendor: Vendor
    stub: Environment
    card: str
    units: int  # SMs, CUs or cores.
    lanes: int  # Multiply-adds that a unit starts in a cycle, without dual issue.
    hertz: float
    bytes_a_second: float  # Nine tenths of the memory's rating.
    dual_issue: bool = False

    @property
    def peak(self) -> float:
        return 2 * self.units * self.lanes * self.hertz * (2 if self.dual_issue else 1)

    def run(self, command: list[str], environment: Environment) -> subprocess.CompletedProcess[str]:
        """Runs a program on the stub device, with the C library that the driver was built for."""
        libraries = cached("isa/usr/lib/x86_64-linux-gnu")
        loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)]
        shim = ["--preload", f"{libraries}/lib{self.vendor.shim}_noop_drm_shim.so"]
        driver = {
            "VK_DRIVER_FILES": str(cached(f"isa/usr/share/vulkan/icd.d/{self.vendor.driver}_icd.json")),
            "VK_LAYER_PATH": str(cached("programs")),
            "VK_INSTANCE_LAYERS": "VK_LAYER_BACKDRIVE_isa",
            # The machine's own layers would load its libraries ahead of the newer ones that these drivers need.
            "VK_LOADER_LAYERS_DISABLE": "~implicit~",
            "MESA_SHADER_CACHE_DISABLE": "true",
        }
        return subprocess.run(
            loader + shim + command,
            env=os.environ | self.stub | driver | environment,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace", timeout=600, check=False,
        )


TARGETS = {
    "rdna2": Target(AMD, {"AMDGPU_GPU_ID": "navi21"}, "RX 6900 XT", 80, 64, 2.25e9, 460e9),
    "rdna3": Target(AMD, {"AMDGPU_GPU_ID": "navi31"}, "RX 7900 XTX", 96, 64, 2.5e9, 860e9, dual_issue=True),
    "rdna4": Target(AMD, {"AMDGPU_GPU_ID": "gfx1201"}, "RX 9070 XT", 64, 64, 2.97e9, 580e9, dual_issue=True),
    "turing": Target(NVIDIA, {"NOUVEAU_CHIPSET": "164"}, "RTX 2080", 46, 64, 1.7e9, 400e9),
    "ampere": Target(NVIDIA, {"NOUVEAU_CHIPSET": "172"}, "RTX 3090", 82, 128, 1.7e9, 850e9),
    "m1": Target(APPLE, {}, "M1", 8, 128, 1.28e9, 60e9),
}
