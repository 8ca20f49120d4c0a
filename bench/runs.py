"""Runs `baton` with local agents, and prints tables."""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from cluster import ROOT, experiment_file

MIB = 2**20
# Without these, PyTorch's allocator returns large blocks to the system after every step.
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 32), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def command(verb: str, config: str | Path, settings: list[str]) -> list[str]:
    file = experiment_file(config)
    return [str(ROOT / "build/bin/baton"), verb, str(file), *(f"--set={setting}" for setting in settings)]


def start(config: str | Path, settings: list[str], out: Path, *flags: str) -> subprocess.Popen[bytes]:
    words = [*command("run", config, settings), f"--out={out}", "--metrics=127.0.0.1:0", *flags]
    return subprocess.Popen(words, stdout=subprocess.DEVNULL)


def finish(process: subprocess.Popen[bytes], out: Path) -> dict[str, Any]:
    if process.wait() != 0:
        raise RuntimeError(f"the run in {out} failed")
    summary: dict[str, Any] = json.loads((out / "summary.json").read_text())
    return summary


def train(config: str | Path, settings: list[str], scratch: Path, *flags: str) -> dict[str, Any]:
    """The summary, with the run's folder as `out`."""
    out = Path(tempfile.mkdtemp(dir=scratch))
    return finish(start(config, settings, out, *flags), out) | {"out": out}


def plan(config: str | Path, settings: list[str]) -> dict[str, Any]:
    result: dict[str, Any] = json.loads(subprocess.check_output([*command("plan", config, settings), "--json"]))
    return result


def peaks() -> dict[str, float]:
    """The operations a second of one core, by precision."""
    said = subprocess.check_output([ROOT / "build/bin/baton-agent", "selftest", "--backend=cpu"], text=True)
    found = re.findall(r"([\d.]+) GFLOP/s in float32 and ([\d.]+) in bf16", said)[0]
    return {"float32": float(found[0]) * 1e9, "bf16": float(found[1]) * 1e9}


def with_spread(speeds: list[float]) -> str:
    """The median, and half the range."""
    middle = median(speeds)
    decimals = 0 if middle >= 100 else 1 if middle >= 10 else 2
    return f"{middle:,.{decimals}f} ±{(max(speeds) - min(speeds)) / 2 / middle:.0%}"


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def print_tables(description: str | None, tables: list[Callable[[Path], None]]) -> None:
    """Each gets a scratch folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=[table.__name__ for table in tables])
    only = parser.parse_args().only
    for table in tables:
        if only in (None, table.__name__):
            with tempfile.TemporaryDirectory() as scratch:
                table(Path(scratch))
