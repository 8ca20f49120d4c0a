"""Prints tables of docs/performance.md that need no network of their own. The unequal devices are emulated."""

import json
from pathlib import Path
from statistics import mean, median
from typing import Any

from cluster import Log
from runs import header, plan, print_tables, row, train
from step_times import SHARES, shares_of_step, step_s

MODELS = ["mobilenetv2", "vit"]
COMMON = ["train.micro_batches=16", "data.test=", "train.lr_schedule=constant", "train.optimizer.lr=0.002"]


def devices(*slowdowns: float, **link: str) -> str:
    listed = {f"d{i}": {"threads": 1, "emulate": {"slowdown": by, **link}} for i, by in enumerate(slowdowns)}
    return f"devices={json.dumps(listed)}"


def written(planned: dict[str, Any]) -> str:
    stages = [
        {"devices": stage.get("devices", stage["device"]), "until": stage["until"]} for stage in planned["stages"]
    ]
    return f"placement={json.dumps(stages)}"


def unequal(scratch: Path) -> None:
    columns = ["predicted step, s", "measured step, s", "times an equal split", "times the best single device"]
    header("model", *columns, SHARES, "devices used at 1 Mbit/s")
    for model in MODELS:
        settings = [*COMMON, devices(3, 3, 30)]
        planned = plan(model, settings)
        ways = {
            "ours": ([], 8),
            "equal": ([written(planned["equal_split"])], 2),
            "single": ([written(planned["best_single"])], 5),
        }
        times: dict[str, list[float]] = {name: [] for name in ways}
        # They take turns, since the machine's speed moves.
        for _ in range(3):
            for name, (placement, steps) in ways.items():
                run = train(model, [*settings, *placement, f"train.steps={steps + 2}"], scratch, "--trace")
                times[name].append(step_s(run, steps, warm_up=1))
                if name == "ours":
                    shares = shares_of_step(run, steps, warm_up=1)
        ours_s = median(times["ours"])
        ratios = [f"{median(times[other]) / ours_s:.2f}" for other in ("equal", "single")]
        used = len(plan(model, [*COMMON, devices(3, 3, 30, bandwidth="1Mbit")])["devices"])
        row(model, f"{planned['predicted_step_s']:.3f}", f"{ours_s:.3f}", *ratios, shares, used)


def slowdown(scratch: Path) -> None:
    header("model", "moves", "last move after, s", "of the best new plan's throughput", "the same bits")
    for model, steps in zip(MODELS, (36, 70), strict=True):
        length = f"train.steps={steps}"
        moved = train(model, [*COMMON, devices(3, 3, 3), length, "faults=[{at_step: 8, slow: d1, by: 5}]"], scratch)
        best = train(model, [*COMMON, devices(3, 15, 3), length], scratch)
        times = [line["time_s"] for line in Log(moved["out"] / "metrics.jsonl").read()]
        plans = [line["time_s"] for line in Log(moved["out"] / "events.jsonl").read() if line["event"] == "planned"]
        late_s = mean(later - earlier for earlier, later in zip(times[-11:], times[-10:], strict=False))
        same = len({(run["out"] / "net.safetensors").read_bytes() for run in (moved, best)}) == 1
        row(model, len(plans) - 1, f"{plans[-1] - times[7]:.1f}", f"{best['measured_step_s'] / late_s:.0%}", same)


def large(_: Path) -> None:
    layers = (
        "[flatten, {type: repeat, times: 1000, layers: [{type: dense, units: 64}, relu]}, {type: dense, units: 10}]"
    )
    planned = plan("mlp", [*COMMON, f"models.net.layers={layers}", devices(*range(20, 100, 5))])
    print(f"\n2,002 layers on 16 devices: planned in {planned['planning_s']:.2f} s, using {len(planned['devices'])}.")


def pipelines(scratch: Path) -> None:
    goal = 0.9
    header("cnn on two agents", "accuracy", "samples/s", f"time to {goal:.0%}, s")
    two = ["devices={a: {threads: 1}, b: {threads: 1}}", "placement=[{device: a, until: pool1}, {device: b}]"]
    two.append("train.micro_batches=4")
    for name, settings in {
        "sync": [],
        "sync, int8 activations and bf16 gradients": ["links={activations: int8, gradients: bf16}"],
        "async": ["train.pipeline=async"],
    }.items():
        run = train("cnn", [*two, *settings], scratch)
        tests = [line for line in Log(run["out"] / "metrics.jsonl").read() if "test" in line]
        reached = [f"{line['time_s']:.0f}" for line in tests if line["test"]["accuracy"] >= goal]
        row(name, f"{run['models']['net']['accuracy']:.1%}", f"{run['samples_per_s']:,.0f}", [*reached, "never"][0])


if __name__ == "__main__":
    print_tables(__doc__, [unequal, slowdown, large, pipelines])
