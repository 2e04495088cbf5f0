"""The table of kernels, the time model, and the totals."""

import math
from dataclasses import asdict, dataclass

from .compiler import Compiled
from .kernels import Executed, Kernel
from .recording import Step
from .targets import Target

DISPATCH_SECONDS = 3e-6
LINE = "{:>3} {:44} {:>3} {:>6} {:>7} {:>7} {:>4} {:>5} {:>5} {:>5} {:>5} {:>5} {:>4} {:>7}  {:18} {}"
HEADING = LINE.format(
    "id", "kernel", "n", "groups", "threads", "MFLOP", "regs", "spill", "waves", "size", "loop", "fma", "fma%",
    "model", "lds", "global",
)


def modelled_seconds(target: Target, kernel: Kernel, groups: int, made: Compiled) -> float:
    # The busiest unit sets the pace. Its SIMDs are 32 lanes wide, and each takes whole waves.
    waves = math.ceil(groups / target.units) * math.ceil(kernel.size("THREADS") / made.wave_size)
    turns = math.ceil(waves / (target.lanes // 32))
    # With dual issue a wave of 64 takes one cycle, and a wave of 32 has its pairs in the listing.
    cycles = turns * kernel.executed(made).slots * (1 if target.dual_issue else made.wave_size // 32)
    return max(cycles / target.hertz, 4 * kernel.floats_moved() / target.bytes_a_second)


@dataclass(frozen=True)
class Row:
    id: int
    kernel: Kernel
    count: int
    groups: int
    made: Compiled
    executed: Executed
    # Of one dispatch. One instruction of a cooperative kernel is a whole product, which the model does not fit.
    seconds: float | None

    @staticmethod
    def of(target: Target, number: int, kernel: Kernel, count: int, groups: int, made: Compiled) -> "Row":
        seconds = None if kernel.is_cooperative() else modelled_seconds(target, kernel, groups, made)
        return Row(number, kernel, count, groups, made, kernel.executed(made), seconds)

    @property
    def flops(self) -> int:
        return self.count * self.kernel.flops()

    @property
    def per_tensor_instruction(self) -> float:
        return self.made.hot.size / self.made.hot.tensor if self.made.hot.tensor else math.inf

    def line(self) -> str:
        made = self.made
        flops = self.kernel.flops()
        return LINE.format(
            self.id, self.kernel.name(), self.count, self.groups, self.kernel.size("THREADS"),
            f"{flops / 1e6:.0f}" if flops else "-", made.registers, made.spills, made.waves, made.whole.size,
            made.loop.size or "-", made.hot.fma, f"{100 * self.executed.share:.0f}",
            f"{self.per_tensor_instruction:.1f}:1" if self.seconds is None else f"{1e6 * self.seconds:.1f}µs",
            made.shared_loads, made.global_loads,
        )

    def as_json(self) -> dict[str, object]:
        return {
            "id": self.id, "name": self.kernel.name(), "count": self.count, "groups": self.groups,
            "constants": self.kernel.constants, "compiled": asdict(self.made), "executed": asdict(self.executed),
            "modelled_seconds": self.seconds,
        }


def summarize(target: Target, step: Step, rows: list[Row]) -> None:
    dispatches = len(step.dispatches)
    print(f"\n{dispatches} dispatches a step, of {len(set(step.dispatches))} kernels, with {step.barriers} barriers")
    waves = [row.made.waves for row in rows if row.flops]
    fewest = f"; the fewest resident waves among the products: {min(waves)}" if waves else ""
    print(f"{sum(row.made.spills > 0 for row in rows)} of the {len(rows)} kernels above spill{fewest}")

    if cooperative := [row for row in rows if row.seconds is None and row.flops]:
        weight = sum(row.flops for row in cooperative)
        mean = sum(row.flops * row.per_tensor_instruction for row in cooperative) / weight
        most = max(row.per_tensor_instruction for row in cooperative)
        print(f"{mean:.1f} instructions for each tensor instruction in the loops of the cooperative kernels above, "
              f"weighted by their {weight / 1e9:.3g} GFLOP; at most {most:.1f}")
    scalar = [row for row in rows if row.seconds is not None]
    if flops := sum(row.flops for row in scalar):
        share = sum(row.flops * row.executed.share for row in scalar) / flops
        print(f"{share:.0%} FMA in the loops of the product kernels above, weighted by their {flops / 1e9:.3g} GFLOP")

    if sum(row.count for row in scalar) < dispatches:
        print("no modelled time: some kernels are cooperative, or were not compiled")
        return
    costs = {"dispatching": dispatches * DISPATCH_SECONDS}
    for row in rows:
        costs[row.kernel.kind] = costs.get(row.kernel.kind, 0) + row.count * (row.seconds or 0)
    total = sum(costs.values())
    largest = sorted(costs, key=lambda kind: -costs[kind])[:4]
    shares = ", ".join(f"{kind} {costs[kind] / total:.0%}" for kind in largest)
    print(f"MODEL, not a measurement, of an {target.card}: {1e3 * total:.3g} ms a step, "
          f"{flops / total / target.peak:.0%} of peak ({shares})")
