"""Runs Baton and a tuned PyTorch in turn on one core, and prints the table of docs/performance.md."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
# Enough for a few seconds each.
STEPS = {"mlp": 1800, "cnn": 250, "resnet20": 40}
# Without these, PyTorch's allocator returns large blocks to the system after every step.
TUNED_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(1 << 32), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


@dataclass
class Result:
    samples_per_s: float
    peak_rss_bytes: int
    first_step_s: float = 0
    label: str = ""


def run_baton(model: str, backend: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        settings = [f"train.steps={STEPS[model]}", "data.test.limit=64", f"devices.local.backend={backend}"]
        command = [str(ROOT / "build/bin/baton"), "run", str(ROOT / f"configs/{model}.yaml"), "--out", folder]
        metrics = Path(folder, "metrics.jsonl")
        start = time.perf_counter()
        with subprocess.Popen([*command, *(f"--set={s}" for s in settings)], stdout=subprocess.DEVNULL) as process:
            # Timed from outside, so that loading the programs counts too.
            while process.poll() is None and not (metrics.exists() and metrics.stat().st_size > 0):
                time.sleep(0.005)
            first_step_s = time.perf_counter() - start
        if process.returncode != 0:
            sys.exit(f"baton failed on {model}")
        summary = json.loads(Path(folder, "summary.json").read_text())
    agent = summary["devices"]["local"]
    label = f"{agent['backend']} on {agent['processor']}"
    return Result(summary["samples_per_s"], agent["peak_rss_bytes"], first_step_s, label)


def run_peer(model: str, flags: list[str]) -> Result:
    command = [sys.executable, str(ROOT / "bench/peer.py"), str(ROOT / f"configs/{model}.yaml")]
    environment = os.environ | TUNED_ALLOCATOR | {"OMP_NUM_THREADS": "1"}
    # These two pin an old, slow kernel on some machines.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        environment.pop(name, None)
    result = json.loads(subprocess.check_output([*command, f"--steps={STEPS[model]}", *flags], env=environment))
    return Result(result["samples_per_s"], result["peak_rss_bytes"], label=f"PyTorch {result['version']}")


def speed(results: list[Result]) -> float:
    return median(result.samples_per_s for result in results)


def with_spread(results: list[Result]) -> str:
    speeds = [result.samples_per_s for result in results]
    return f"{speed(results):,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f})"


def mebibytes(results: list[Result]) -> str:
    return f"{max(result.peak_rss_bytes for result in results) / 2**20:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(STEPS), metavar="MODEL")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--backend", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.models) - set(STEPS):
        parser.error(f"unknown models {sorted(unknown)}; choose from {list(STEPS)}")
    # Children inherit the core, so Baton's orchestrator and agent share it.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    print("| model | Baton, samples/s | PyTorch, samples/s | ratio | agent, MiB | PyTorch, MiB | first step, s |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for model in arguments.models:
        rounds = [
            (run_baton(model, arguments.backend), run_peer(model, []), run_peer(model, ["--channels-last"]))
            for _ in range(arguments.rounds)
        ]
        ours, *layouts = (list(results) for results in zip(*rounds, strict=True))
        peer = max(layouts, key=speed)
        first_step_s = max(result.first_step_s for result in ours)
        cells = [model, with_spread(ours), with_spread(peer), f"{speed(ours) / speed(peer):.2f}"]
        print("|", " | ".join([*cells, mebibytes(ours), mebibytes(peer), f"{first_step_s:.2f}"]), "|", flush=True)
    print(f"\nOne core; {ours[0].label}; {peer[0].label}; medians and ranges of {arguments.rounds} rounds.")


if __name__ == "__main__":
    main()
