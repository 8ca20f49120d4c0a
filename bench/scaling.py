"""Prints tables of docs/performance.md: what further devices give, on two real cores and as emulated devices."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from cluster import ROOT, Log
from compare import PLAIN, STEPS
from kernels import run_script
from planning import devices
from real_size import BATCHES, TIMED_STEPS, WARM_UP_STEPS
from runs import TUNED_ALLOCATOR, finish, header, print_tables, row, start, train, with_spread
from step_times import SHARES, shares_of_step, step_s, work_s

ROUNDS = int(os.environ.get("BATON_ROUNDS", "3"))
RARE_CHECKPOINTS = "recovery.checkpoint_every=100000"
TWO_AGENTS = "devices={a: {threads: 1}, b: {threads: 1}}"


def prepare(name: str, scratch: Path) -> tuple[str | Path, list[str], int]:
    """The experiment, its settings, and how many steps to time."""
    if name in STEPS:
        return name, [*PLAIN, RARE_CHECKPOINTS], STEPS[name]
    run_script(name, f"--export={scratch}")
    return scratch / "e.yaml", [RARE_CHECKPOINTS], TIMED_STEPS[name]


def shape_of(stages: list[dict[str, Any]]) -> str:
    """The number of devices of each stage."""
    return " + ".join(str(len(stage.get("devices", [stage["device"]]))) for stage in stages)


def speed_of(run: dict[str, Any], steps: int) -> float:
    return float(run["samples_per_s"] * run["measured_step_s"]) / step_s(run, steps, WARM_UP_STEPS)


def peer_speed(name: str, steps: int, form: tuple[str, ...], scratch: Path) -> float:
    words = [sys.executable, "-Wignore", str(ROOT / "bench/scaling_peer.py"), name, f"--steps={steps}"]
    words += ["--channels-last"] if "channels-last" in form else []
    store = f"--store={tempfile.mkdtemp(dir=scratch)}/store"
    ranks = [[f"--rank={rank}", store] for rank in (0, 1)] if "DDP" in form else [[]]
    environment = os.environ | TUNED_ALLOCATOR | {"GLOO_SOCKET_IFNAME": "lo"}
    processes = [subprocess.Popen([*words, *flags], env=environment, stdout=subprocess.PIPE) for flags in ranks]
    outputs = [process.communicate()[0] for process in processes]
    return float(json.loads(outputs[0].splitlines()[-1])["samples_per_s"])


def compare_on_two_cores(name: str, scratch: Path) -> tuple[dict[str, list[float]], str, str, str]:
    """The first round also finds each side's best form."""
    config, settings, steps = prepare(name, scratch)
    settings.append(f"train.steps={WARM_UP_STEPS + steps + 1}")

    def own_speed(*more: str) -> tuple[float, str]:
        run = train(config, [*settings, *more], scratch)
        return speed_of(run, steps), shape_of(run["stages"])

    forms: list[tuple[str, ...]] = [("threads",), ("DDP",)]
    if name not in ("mlp", "distilbert", "lstm"):
        forms = [("threads",), ("threads", "channels-last"), ("DDP", "channels-last")]
    # With one micro-batch the planner uses one agent, which is the right plan if no split pays.
    counts = [1, 2, 4] if name in STEPS else [2, 4]
    speeds = defaultdict(list)
    shape = ""
    for _ in range(ROUNDS):
        speed, form = max((peer_speed(name, steps, form, scratch), form) for form in forms)
        speeds["peer"].append(speed)
        speeds["one"].append(own_speed("devices={a: {threads: 1}}")[0])
        (speed, shape), count = max((own_speed(TWO_AGENTS, f"train.micro_batches={count}"), count) for count in counts)
        speeds["two"].append(speed)
        forms, counts = [form], [count]
    traced = train(config, [*settings, TWO_AGENTS, f"train.micro_batches={counts[0]}"], scratch, "--trace")
    return speeds, f"{shape}, in {counts[0]}", ", ".join(forms[0]), shares_of_step(traced, steps, WARM_UP_STEPS)


def two_cores(scratch: Path) -> None:
    header("samples/s", "two agents", "their plan", "over one agent", "PyTorch", "its form", "over PyTorch", SHARES)
    gains, leads = [], []
    for name in [*STEPS, *BATCHES]:
        speeds, planned, form, shares = compare_on_two_cores(name, scratch)
        gains.append(median(speeds["two"]) / median(speeds["one"]))
        leads.append(median(speeds["two"]) / median(speeds["peer"]))
        own, peer = with_spread(speeds["two"]), with_spread(speeds["peer"])
        row(name, own, planned, f"{gains[-1]:.2f}", peer, form, f"{leads[-1]:.2f}", shares)
    row("geometric mean", "", "", f"**{geometric_mean(gains):.2f}**", "", "", f"**{geometric_mean(leads):.2f}**", "")


def direct_sums(scratch: Path) -> None:
    header("samples/s", "direct", "through the orchestrator", "DDP", "direct over the orchestrator", "over DDP")
    for name in ("mlp", "cnn", "resnet20"):
        config, settings, steps = prepare(name, scratch)
        settings += [f"train.steps={WARM_UP_STEPS + steps + 1}", "train.batch_size=32"]
        settings += ["devices={c: {count: 2, threads: 1}}", "clients={scheme: data_parallel, average_every: 100000}"]
        speeds = defaultdict(list)
        for _ in range(ROUNDS):
            for sums in ("direct", "orchestrator"):
                run = train(config, [*settings, f"clients.sums={sums}"], scratch)
                speeds[sums].append(64 / step_s(run, steps, WARM_UP_STEPS))
            speeds["DDP"].append(peer_speed(name, steps, ("DDP", "channels-last"), scratch))
        gains = (median(speeds["direct"]) / median(speeds[other]) for other in ("orchestrator", "DDP"))
        row(name, *map(with_spread, speeds.values()), *(f"{gain:.2f}" for gain in gains))


def resnet_experiment(scratch: Path) -> Path:
    run_script("resnet18", f"--export={scratch}")
    for file in (scratch / "x.npy", scratch / "y.npy"):
        np.save(file, np.concatenate([np.load(file)] * 4))
    experiment = json.loads((scratch / "e.yaml").read_text())
    experiment["train"]["batch_size"] = 64
    (scratch / "e.yaml").write_text(json.dumps(experiment))
    return scratch / "e.yaml"


def lora_experiment(scratch: Path) -> Path:
    ids = np.random.default_rng(0).integers(1000, 9000, (32, 65))
    np.save(scratch / "x.npy", ids[:, :-1])
    np.save(scratch / "y.npy", ids[:, 1:])
    experiment = {
        "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
        "models": {"net": {"pretrained": "HuggingFaceTB/SmolLM2-135M-Instruct", "lora": {"rank": 8}}},
        "train": {"batch_size": 32, "optimizer": {"type": "adamw", "lr": 2e-4}},
    }
    (scratch / "e.yaml").write_text(json.dumps(experiment))
    return scratch / "e.yaml"


def cores_in_use(process: subprocess.Popen[bytes], out: Path, steps: int) -> float:
    """Of the whole machine, from the end of the first step to that of this one."""

    def used_after(step: int) -> tuple[float, float]:
        while process.poll() is None and len(Log(out / "metrics.jsonl").read()) < step:
            time.sleep(0.05)
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK"), time.monotonic()

    (first_used, first_s), (last_used, last_s) = used_after(1), used_after(steps)
    return (last_used - first_used) / (last_s - first_s)


def eight_devices(scratch: Path) -> None:
    header("model", "one device, s", "eight, s", "predicted, s", "their plan", "times one", "real cores in use", SHARES)
    for name, prepare_experiment in {"resnet18": resnet_experiment, "LoRA": lora_experiment}.items():
        file = prepare_experiment(scratch)
        settings = [RARE_CHECKPOINTS, "train.micro_batches=8"]
        # One device that is slowed eightfold takes just eight times as long, so it is timed without that.
        alone = [RARE_CHECKPOINTS, "train.steps=4", "train.micro_batches=4", "devices={a: {threads: 1}}"]
        one_s = 8 * step_s(train(file, alone, scratch), 2, warm_up=1)
        out = Path(tempfile.mkdtemp(dir=scratch))
        process = start(file, [*settings, "train.steps=5", devices(*[8] * 8, bandwidth="100Mbit")], out, "--trace")
        cores = cores_in_use(process, out, 4)
        run = finish(process, out) | {"out": out}
        eight_s = step_s(run, 3, warm_up=1)
        cells = [f"{seconds:.1f}" for seconds in (one_s, eight_s, run["predicted_step_s"])]
        row(name, *cells, shape_of(run["stages"]), f"{one_s / eight_s:.2f}", f"{cores:.1f}", shares_of_step(run, 3, 1))


def predictions(scratch: Path) -> None:
    fleets = {
        "one device": devices(2),
        "2, 2": devices(2, 2),
        "3, 6, 12 at 1 Gbit/s": devices(3, 6, 12, bandwidth="1Gbit"),
        "four of 4 at 100 Mbit/s": devices(4, 4, 4, 4, bandwidth="100Mbit", latency="2ms"),
        "4, 4, 8 at 20 Mbit/s": devices(4, 4, 8, bandwidth="20Mbit", latency="5ms"),
    }
    header("model", "slowdowns", "plan", "predicted, s", "measured, s", "error", "with the measured work")
    errors, own_errors = [], []
    for model, steps in {"cnn": 24, "resnet20": 6, "mobilenetv2": 4, "vit": 6}.items():
        for name, fleet in fleets.items():
            settings = [*PLAIN, RARE_CHECKPOINTS, "train.micro_batches=8", fleet, f"train.steps={steps + 2}"]
            run = train(model, settings, scratch, "--trace")
            # The first plan, which has seen no step.
            first = next(line for line in Log(run["out"] / "events.jsonl").read() if line["event"] == "planned")
            predicted, measured = first["predicted_step_s"], step_s(run, steps, warm_up=1)
            errors.append(predicted / measured - 1)
            # What is left once the busiest device's kernels are as fast as they were timed: the model's own error.
            busy_s, busiest = max((sum(own.values()), device) for device, own in work_s(run, steps, 1).items())
            own_errors.append((predicted - first["predicted_busy_s"][busiest] + busy_s) / measured - 1)
            cells = [f"{predicted:.3f}", f"{measured:.3f}", f"{errors[-1]:+.0%}", f"{own_errors[-1]:+.0%}"]
            row(model, name, shape_of(first["stages"]), *cells)
    for title, found in {"The error": errors, "With the measured work it": own_errors}.items():
        print(f"\n{title} is {median(map(abs, found)):.0%} in the median, and {max(map(abs, found)):.0%} at worst.")


def four_bits(scratch: Path) -> None:
    header("links", "accuracy", "MiB sent between the agents")
    two = [TWO_AGENTS, "placement=[{device: a, until: pool1}, {device: b}]", "train.micro_batches=4"]
    for name, links in {
        "`fp32`": "{}",
        "`int4` both ways": "{activations: int4, gradients: int4}",
        "`int4` both ways, with `send_changes`": "{activations: int4, gradients: int4, send_changes: true}",
    }.items():
        run = train("cnn", [*two, f"links={links}"], scratch)
        crossed = [
            one for link in json.loads((run["out"] / "links.json").read_text())["links"] for one in link["tensors"]
        ]
        sent = sum(one["bytes"] for one in crossed if one["kind"] in ("activation", "external error"))
        row(name, f"{run['models']['net']['accuracy']:.2%}", f"{sent / 2**20:,.0f}")


if __name__ == "__main__":
    print_tables(__doc__, [two_cores, direct_sums, eight_devices, predictions, four_bits])
