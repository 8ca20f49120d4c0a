"""Times the five real-size models beside PyTorch's best in both precisions, and shows where Baton's time goes."""

import itertools
import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from cluster import ROOT
from real_size import BATCHES, TIMED_STEPS, WARM_UP_STEPS
from runs import TUNED_ALLOCATOR, header, peaks, print_tables, row, train, with_spread

PRECISIONS = ["float32", "bf16"]
ROUNDS, PRODUCT_ROUNDS = 3, 10
PLAIN = ["recovery.checkpoint_every=1000"]
# Batches are sent up to four steps ahead, so the last steps have less to do than those of a long run. The very last
# also copies all state for the final checkpoint.
COOL_DOWN_STEPS = 4
# A kernel counts as near its limit from this share of it on.
NEAR = 0.8


def run_script(name: str, *flags: str) -> str:
    script = [sys.executable, "-Wignore", str(ROOT / "bench/real_size.py"), name, *flags]
    environment = os.environ | TUNED_ALLOCATOR | {"OMP_NUM_THREADS": "1"}
    return subprocess.check_output(script, env=environment, text=True)


def peer_speed(name: str, layout: str, precision: str) -> float:
    return float(json.loads(run_script(name, f"--layout={layout}", f"--precision={precision}"))["samples_per_s"])


def own_speed(name: str, setting: str, scratch: Path) -> float:
    timed = TIMED_STEPS[name]
    run = train(
        scratch / "e.yaml", [*PLAIN, f"train.steps={WARM_UP_STEPS + timed + COOL_DOWN_STEPS}", setting], scratch
    )
    ends = [json.loads(line)["time_s"] for line in (run["out"] / "metrics.jsonl").read_text().splitlines()]
    return float(timed * BATCHES[name] / (ends[WARM_UP_STEPS + timed - 1] - ends[WARM_UP_STEPS - 1]))


def peer_has_bf16() -> bool:
    """Without the processor's instructions, PyTorch's bf16 is some 30 times slower, and refuses an LSTM."""
    return bool({"avx512_bf16", "bf16"} & set(Path("/proc/cpuinfo").read_text().split()))


def measure(name: str, compared: list[str], scratch: Path) -> tuple[dict[str, list[float]], dict[str, str]]:
    """The speeds of each side, which take turns, and PyTorch's best form, which the first round finds."""
    run_script(name, f"--export={scratch}")
    forms = ["eager", "compiled"] + ([] if name in ("distilbert", "lstm") else ["channels-last"])
    own = {precision: f"train.precision={precision}" for precision in PRECISIONS}
    own["two threads"] = "devices.agent.threads=2"
    best: dict[str, str] = {}
    found = defaultdict(list)
    for _ in range(ROUNDS):
        for side, setting in own.items():
            if side in compared:
                tried = [best[side]] if side in best else forms
                speed, best[side] = max((peer_speed(name, form, side), form) for form in tried)
                found[f"PyTorch in {side}"].append(speed)
            found[side].append(own_speed(name, setting, scratch))
    return found, {f"PyTorch in {precision}": form for precision, form in best.items()}


def speeds(scratch: Path) -> None:
    compared = PRECISIONS if peer_has_bf16() else ["float32"]
    models = {name: measure(name, compared, scratch) for name in BATCHES}
    for side in [*PRECISIONS, "two threads"]:
        other = f"PyTorch in {side}" if side in compared else "float32"
        header("samples/s", side, other, "ratio")
        ratios = []
        for name, (found, forms) in models.items():
            ratios.append(median(found[side]) / median(found[other]))
            theirs = with_spread(found[other]) + (f", {forms[other]}" if other in forms else "")
            row(name, with_spread(found[side]), theirs, f"{ratios[-1]:.2f}")
        row("geometric mean", "", "", f"**{geometric_mean(ratios):.2f}**")


def bandwidth() -> float:
    """The bytes a second that one core reads and writes, in an addition in place that no cache holds."""
    a, b = np.ones((2, 1 << 26), np.float32)
    best = 0.0
    for _ in range(5):
        start = time.perf_counter()
        a += b
        best = max(best, 3 * a.nbytes / (time.perf_counter() - start))
    return best


def profile_of(experiment: Path, precision: str, *settings: str) -> dict[str, Any]:
    run = train(experiment, [*PLAIN, f"train.precision={precision}", *settings], experiment.parent, "--profile")
    profile: dict[str, Any] = json.loads((run["out"] / "profile.json").read_text())["devices"]["agent"]
    return profile


def profiles(scratch: Path) -> None:
    """A kernel's limit is the longer of two times: its operations at the peak, and its bytes at the bandwidth."""
    peak, memory = peaks(), bandwidth()
    print(f"\nPeak: {peak['float32'] / 1e9:.0f} GFLOP/s in float32 and {peak['bf16'] / 1e9:.0f} in bf16.", end=" ")
    print(f"Bandwidth: {memory / 1e9:.1f} GB/s.")
    header("model", "precision", "near their limits", "kernel: share of the step, of the peak, of the bandwidth")
    for name in BATCHES:
        run_script(name, f"--export={scratch}")
        for precision in PRECISIONS:
            # The fastest, since the limits are also the best that a shared machine gives.
            runs = [profile_of(scratch / "e.yaml", precision, "train.steps=6") for _ in range(ROUNDS)]
            profile = min(runs, key=lambda run: sum(run["kernels_s"].values()))
            # What it waits for is the last step's checkpoint.
            step_s, near_s = sum(profile["kernels_s"].values()), 0.0
            kinds: dict[str, Any] = defaultdict(lambda: np.zeros(3))
            for kernel, seconds in profile["kernels_s"].items():
                computing_s = profile["kernels_operations"].get(kernel, 0) / peak[precision]
                moving_s = profile["kernels_bytes"].get(kernel, 0) / memory
                near_s += seconds if max(computing_s, moving_s) >= NEAR * seconds else 0
                kinds[kernel.split()[0].split("+")[0]] += [seconds, computing_s, moving_s]
            shown = [
                f"{kind}: {seconds / step_s:.0%}, {computing_s / seconds:.0%}, {moving_s / seconds:.0%}"
                for kind, (seconds, computing_s, moving_s) in sorted(kinds.items(), key=lambda kind: -kind[1][0])
                if seconds >= 0.03 * step_s
            ]
            row(name, precision, f"{near_s / step_s:.0%}", "; ".join(shown))


def square_products(side: int, folder: Path) -> Path:
    """An experiment with three dense layers."""
    folder.mkdir()
    np.save(folder / "x.npy", np.random.default_rng(0).normal(size=(side, side)).astype(np.float32))
    np.save(folder / "y.npy", np.arange(side))
    experiment = {
        "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
        "models": {"net": {"layers": [{"type": "dense", "units": side, "bias": False}] * 3}},
        "train": {"batch_size": side, "optimizer": "sgd", "steps": 4 + 2**30 // side**3},
        "devices": {"agent": {"threads": 1}},
    }
    (folder / "e.yaml").write_text(json.dumps(experiment))
    return folder / "e.yaml"


def products(scratch: Path) -> None:
    """Forward and both gradients of dense layers, within a step of training.

    The peak is the best that the core ever gives, so it is compared with the fastest of many short runs. The sides
    take turns, since a neighbour on a shared core may be busy for a minute.
    """
    experiments = {side: square_products(side, scratch / str(side)) for side in [256, 512, 1024, 2048]}
    best_peaks: dict[str, float] = defaultdict(float)
    speeds_of = defaultdict(list)
    for _, precision in itertools.product(range(PRODUCT_ROUNDS), PRECISIONS):
        best_peaks[precision] = max(best_peaks[precision], peaks()[precision])
        for side, experiment in experiments.items():
            profile = profile_of(experiment, precision)
            # A product's time includes the kernels that are fused with it, such as the rounding of its results.
            # A wide last layer becomes part of the loss, which is no plain product.
            counts = profile["kernels_operations"]
            operations = {kernel: count for kernel, count in counts.items() if kernel.startswith("MatMul")}
            seconds = sum(profile["kernels_s"][kernel] for kernel in operations)
            speeds_of[side, precision].append(sum(operations.values()) / seconds)
    header("side of a product", *(f"share of the peak in {precision}: best, median" for precision in PRECISIONS))
    for side in experiments:
        shares = [[speed / best_peaks[precision] for speed in speeds_of[side, precision]] for precision in PRECISIONS]
        row(side, *(f"{max(own):.0%}, {median(own):.0%}" for own in shares))


def accuracy(scratch: Path) -> None:
    header("Fashion-MNIST", *PRECISIONS)
    for model in ["resnet20", "vit"]:
        runs = [train(model, [f"train.precision={precision}"], scratch) for precision in PRECISIONS]
        row(model, *(f"{run['models']['net']['accuracy']:.2%}" for run in runs))


if __name__ == "__main__":
    print_tables(__doc__, [speeds, profiles, products, accuracy])
