"""Prints the memory of agents and of the orchestrator at real sizes, with checkpoints on."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from cluster import ROOT, Log
from runs import MIB, header, print_tables, row, train

MODELS = ["resnet18", "mobilenetv3_small_100", "vit_tiny_patch16_224", "distilbert", "lstm"]
WIDTH = 2048


def mebibytes(size: float) -> str:
    return f"{size / MIB:,.0f}"


def models(scratch: Path) -> None:
    header("model", "agent, MiB", "planned", "orchestrator", "PyTorch", "agent over PyTorch")
    ratios = []
    for name in MODELS:
        script = [sys.executable, "-W", "ignore", str(ROOT / "bench/real_size.py"), name]
        subprocess.run([*script, f"--export={scratch}"], check=True)
        run = train(scratch / "e.yaml", [], scratch)
        peer = json.loads(subprocess.check_output(script))
        agent = run["devices"]["agent"]
        ratios.append(agent["peak_rss_bytes"] / peer["peak_rss_bytes"])
        sizes = [agent["peak_rss_bytes"], agent["planned_peak_bytes"], run["orchestrator"]["peak_rss_bytes"]]
        row(name, *map(mebibytes, [*sizes, peer["peak_rss_bytes"]]), f"{ratios[-1]:.2f}")
    row("geometric mean", "", "", "", "", f"**{geometric_mean(ratios):.2f}**")


def write_stack(scratch: Path, millions: float, samples: int, model: dict[str, Any], **rest: Any) -> Path:
    """An experiment with a stack of dense layers that has about so many parameters."""
    np.save(scratch / "x.npy", np.random.default_rng(0).normal(size=(samples, WIDTH)).astype(np.float32))
    np.save(scratch / "y.npy", np.arange(samples) % 10)
    block = [{"type": "dense", "units": WIDTH}, "layer_norm"]
    layers = [*block * round(millions * 1e6 / WIDTH**2), {"type": "dense", "units": 10}]
    experiment = {
        "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
        "models": {"net": {"layers": layers} | model},
    }
    (scratch / "e.yaml").write_text(json.dumps(experiment | rest))
    return scratch / "e.yaml"


def orchestrator(scratch: Path) -> None:
    header("trained parameters, millions", "the orchestrator's peak, MiB")
    for millions in [100, 1000]:
        training = {"steps": 2, "batch_size": 2, "optimizer": "sgd"}
        experiment = write_stack(scratch, millions, 2, {}, train=training, recovery={"checkpoint_every": 1})
        row(f"{millions:,}", mebibytes(train(experiment, [], scratch)["orchestrator"]["peak_rss_bytes"]))


def four_agents(scratch: Path) -> None:
    experiment = write_stack(
        scratch,
        300,
        4,
        {},
        train={"steps": 3, "batch_size": 4, "optimizer": {"type": "adam", "lr": 1e-5}},
        devices={"agent": {"count": 4, "threads": 1, "memory": "1.5GiB"}},
        recovery={"checkpoint_every": 2},
    )
    header("run", "first step done, s", "largest agent, MiB", "planned", "orchestrator", "recoveries", "final weights")
    faults = "faults=[{at_step: 2, kill: agent-1}, {at_step: 2, start: agent-1}]"
    for name, settings in {"undisturbed": [], "one agent killed": [faults]}.items():
        run = train(experiment, settings, scratch)
        first_s = next(iter(Log(run["out"] / "metrics.jsonl").read()))["time_s"]
        largest = max(run["devices"].values(), key=lambda device: device["peak_rss_bytes"])
        checksum = subprocess.check_output(["cksum", run["out"] / "net.safetensors"], text=True).split()[0]
        sizes = map(
            mebibytes, [largest["peak_rss_bytes"], largest["planned_peak_bytes"], run["orchestrator"]["peak_rss_bytes"]]
        )
        row(name, f"{first_s:.0f}", *sizes, run["recoveries"], checksum)


def streaming(scratch: Path) -> None:
    training = {"steps": 6, "batch_size": 256, "optimizer": "adam"}
    experiment = write_stack(scratch, 2**29 / 1e6, 256, {"lora": {"rank": 8}}, train=training)
    header("limit", "agent's peak, MiB", "planned", "speed over that without a limit")
    speeds = []
    for limit in [None, "400MiB"]:
        device = {"threads": 1} | ({"memory": limit} if limit else {})
        run = train(experiment, [f"devices={json.dumps({'agent': device})}"], scratch)
        speeds.append(run["samples_per_s"])
        sizes = [mebibytes(run["devices"]["agent"][key]) for key in ["peak_rss_bytes", "planned_peak_bytes"]]
        row(limit or "none", *sizes, f"{speeds[-1] / speeds[0]:.2f}")


if __name__ == "__main__":
    print_tables(__doc__, [models, orchestrator, four_agents, streaming])
