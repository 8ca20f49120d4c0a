"""Times the five real-size models beside PyTorch's best in both precisions, and shows where Baton's time goes."""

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
from real_size import BATCHES
from runs import TUNED_ALLOCATOR, header, peaks, print_tables, row, train

PRECISIONS = ["float32", "bf16"]
ROUNDS = 3
# The last step also copies all state for the final checkpoint, which PyTorch does not write.
PLAIN = ["recovery.checkpoint_every=1000", "train.steps=11"]
# A kernel counts as near its limit from this share of it on.
NEAR = 0.8


def run_script(name: str, *flags: str) -> str:
    script = [sys.executable, "-Wignore", str(ROOT / "bench/real_size.py"), name, *flags]
    environment = os.environ | TUNED_ALLOCATOR | {"OMP_NUM_THREADS": "1"}
    return subprocess.check_output(script, env=environment, text=True)


def peer_speed(name: str, layout: str, precision: str) -> float:
    return float(json.loads(run_script(name, f"--layout={layout}", f"--precision={precision}"))["samples_per_s"])


def speeds(scratch: Path) -> None:
    """The first round also finds PyTorch's best form. The sides take turns, and each figure is a median."""
    header(
        "samples/s",
        *(cell for precision in PRECISIONS for cell in [precision, "PyTorch", "ratio"]),
        "two threads",
        "ratio",
    )
    ratios = []
    for name in BATCHES:
        run_script(name, f"--export={scratch}")
        forms = ["eager", "compiled"] + ([] if name in ("distilbert", "lstm") else ["channels-last"])
        layouts = dict.fromkeys(PRECISIONS, forms)
        found = defaultdict(list)
        for _ in range(ROUNDS):
            for precision in PRECISIONS:
                best, layout = max((peer_speed(name, one, precision), one) for one in layouts[precision])
                layouts[precision] = [layout]
                found["peer", precision].append(best)
                for threads in [1, 2] if precision == "float32" else [1]:
                    settings = [*PLAIN, f"train.precision={precision}", f"devices.agent.threads={threads}"]
                    found[str(threads), precision].append(train(scratch / "e.yaml", settings, scratch)["samples_per_s"])
        speed = {side: median(values) for side, values in found.items()}
        ratios.append([speed["1", precision] / speed["peer", precision] for precision in PRECISIONS])
        cells = []
        for precision, ratio in zip(PRECISIONS, ratios[-1], strict=True):
            theirs = f"{speed['peer', precision]:.3g}, {layouts[precision][0]}"
            cells += [f"{speed['1', precision]:.3g}", theirs, f"{ratio:.2f}"]
        ratios[-1].append(speed["2", "float32"] / speed["1", "float32"])
        row(name, *cells, f"{speed['2', 'float32']:.3g}", f"{ratios[-1][-1]:.2f}")
    means = [f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True)]
    row("geometric mean", "", "", means[0], "", "", means[1], "", means[2])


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
            profile = profile_of(scratch / "e.yaml", precision)
            step_s, near_s = sum(profile["activities_s"].values()), 0.0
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


def products(scratch: Path) -> None:
    """Forward and both gradients of dense layers, within a step of training."""
    peak = peaks()
    header("side of a product", *(f"share of the peak in {precision}" for precision in PRECISIONS))
    for side in [256, 512, 1024, 2048]:
        np.save(scratch / "x.npy", np.random.default_rng(0).normal(size=(side, side)).astype(np.float32))
        np.save(scratch / "y.npy", np.arange(side))
        experiment = {
            "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
            "models": {"net": {"layers": [{"type": "dense", "units": side, "bias": False}] * 3}},
            "train": {"batch_size": side, "optimizer": "sgd"},
            "devices": {"agent": {"threads": 1}},
        }
        (scratch / "e.yaml").write_text(json.dumps(experiment))
        shares = []
        for precision in PRECISIONS:
            profile = profile_of(scratch / "e.yaml", precision, f"train.steps={5 + 2**32 // side**3}")
            operations = sum(profile["kernels_operations"].values())
            shares.append(operations / profile["activities_s"]["MatMul"] / peak[precision])
        row(side, *(f"{share:.0%}" for share in shares))


def accuracy(scratch: Path) -> None:
    header("Fashion-MNIST", *PRECISIONS)
    for model in ["resnet20", "vit"]:
        runs = [train(model, [f"train.precision={precision}"], scratch) for precision in PRECISIONS]
        row(model, *(f"{run['models']['net']['accuracy']:.2%}" for run in runs))


if __name__ == "__main__":
    print_tables(__doc__, [speeds, profiles, products, accuracy])
