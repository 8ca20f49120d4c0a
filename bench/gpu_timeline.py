"""Sums up the steady steps in a file of gpu_timeline.cpp."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

STEADY_STEPS = 12
# By a part of a kernel's name. The first that fits counts.
KINDS = {
    "tiled": "tiled products",
    "attend": "attention",
    "fused": "generated",
    "take_": "update",
    "baton": "plain",
    "": "NVIDIA's libraries",
}


@dataclass
class Kernel:
    start_ns: int
    end_ns: int
    blocks: int
    name: str


def steady_steps(file: Path) -> list[list[Kernel]]:
    rows = [line.split("\t") for line in file.read_text().splitlines()]
    kernels = [Kernel(int(row[1]), int(row[2]), int(row[4]), row[6]) for row in rows if row[0] == "kernel"]
    kernels.sort(key=lambda kernel: kernel.start_ns)
    updates = [index for index, kernel in enumerate(kernels) if "take_steps" in kernel.name]
    return [kernels[before + 1 : last + 1] for before, last in pairwise(updates)][-STEADY_STEPS:]


def summary_of_timeline(file: Path) -> str:
    """Leaves a table of the kernels beside it. It takes medians, since other programs may interrupt any kernel."""
    steps = steady_steps(file)
    durations = defaultdict(list)
    for kernel in (kernel for step in steps for kernel in step):
        durations[kernel.name, kernel.blocks].append((kernel.end_ns - kernel.start_ns) / 1000)
    rows = sorted(
        ((median(us) * len(us) / len(steps), len(us) / len(steps), *key) for key, us in durations.items()), reverse=True
    )
    lines = [f"{us:.1f}\t{count:g}\t{blocks}\t{name}\n" for us, count, name, blocks in rows]
    file.with_name("kernels.tsv").write_text("".join(["µs a step\tlaunches\tblocks\tkernel\n", *lines]))
    by_kind: dict[str, float] = defaultdict(float)
    for us, _, name, _ in rows:
        by_kind[next(kind for part, kind in KINDS.items() if part in name)] += us
    shares = ", ".join(f"{kind} {us / sum(by_kind.values()):.0%}" for kind, us in by_kind.items())
    fastest_ms = min(step[-1].end_ns - step[0].start_ns for step in steps) / 1e6
    return f"{len(steps[-1])} kernels in {fastest_ms:.3g} ms at best: {shares}"
