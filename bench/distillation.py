"""Prints tables of docs/performance.md: accuracy over three seeds, and speed."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import mean, median
from typing import Any

from cluster import ROOT

FEW = "distillation/few-labels"
LABELS = "{type: cross_entropy, weight: 0.1}"
FEATURES = "prediction: student.hidden, target: teacher.hidden"
# By name: the example, and what is changed in it.
ROWS = {
    "1,000 labels, `kd`": (FEW, []),
    "1,000 labels, `dist`": (FEW, [f"losses=[{LABELS}, dist]"]),
    "1,000 labels, `dkd`": (FEW, [f"losses=[{LABELS}, {{type: dkd, ramp_epochs: 2}}]"]),
    "1,000 labels, `hint`": (FEW, [f"losses=[{LABELS}, {{type: hint, {FEATURES}}}]"]),
    "1,000 labels, moving average": ("distillation/mean-teacher", []),
    "all labels, `kd`": (FEW, ["data.labelled="]),
    "all labels, mutual": ("distillation/mutual", []),
}


def run(config: str, settings: list[str], out: Path | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = out or Path(scratch)
        command = [str(ROOT / "build/bin/baton"), "run", str(ROOT / f"configs/{config}.yaml"), f"--out={folder}"]
        command += ["--resume", "--metrics=127.0.0.1:0", *(f"--set={setting}" for setting in settings)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        summary: dict[str, Any] = json.loads((folder / "summary.json").read_text())
    return summary


def accuracy(teacher: Path) -> None:
    print("| data and method | alone, % | taught, % | gain |\n| --- | --- | --- | --- |")
    for name, (config, settings) in ROWS.items():
        given = [f"models.teacher.run={teacher}"] if config == FEW else []
        runs = [run(config, [*given, *settings, f"seed={seed}"])["models"] for seed in (1, 2, 3)]
        alone, taught = ([100 * r[model]["accuracy"] for r in runs] for model in ("student-alone", "student"))
        cells = [f"{mean(values):.1f} ({min(values):.1f} to {max(values):.1f})" for values in (alone, taught)]
        print("|", name, "|", " | ".join(cells), f"| {mean(taught) - mean(alone):+.1f} |", flush=True)


def speed(teacher: Path) -> None:
    student = "[{type: conv, filters: 16, kernel: 3}, relu, {type: max_pool, kernel: 2}, {type: conv, filters: 32,"
    student += " kernel: 3}, relu, {type: max_pool, kernel: 2}, flatten, {type: dense, units: 10}]"
    common = [f"models.teacher.run={teacher}", f"models.student.layers={student}", "control=", "data.labelled="]
    common += ["data.test=", "data.train.limit=9600", "train={epochs: 3, batch_size: 64}", "models.teacher.cache=false"]
    cases = {
        # A student of almost no work leaves the teacher's own speed.
        "the teacher alone": ["models.student.layers=[global_avg_pool, {type: dense, units: 10}]"],
        "the student alone": ["losses=[cross_entropy]"],
        "both, on two agents": [],
        "with the cache": ["models.teacher.cache={keep: false}"],
    }
    rounds = [{name: run(FEW, [*common, *more])["samples_per_s"] for name, more in cases.items()} for _ in range(3)]
    print("| run | samples/s |\n| --- | --- |")
    for name in cases:
        speeds = [entry[name] for entry in rounds]
        print(f"| {name} | {median(speeds):,.0f} ({min(speeds):,.0f} to {max(speeds):,.0f}) |")
    live = median(r["both, on two agents"] / min(r["the teacher alone"], r["the student alone"]) for r in rounds)
    cached = median(r["with the cache"] / r["the student alone"] for r in rounds)
    print(f"\nBoth reach {live:.0%} of the slower one alone. With the cache it is {cached:.0%} of the student alone.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "speed"])
    parser.add_argument("--teacher", type=Path, default=ROOT / "runs/teacher", help="trained here if it is not yet")
    arguments = parser.parse_args()
    teacher = arguments.teacher.resolve()
    print(f"The teacher has {100 * run('demo', [], teacher)['models']['net']['accuracy']:.1f}%.\n")
    for name, table in {"accuracy": accuracy, "speed": speed}.items():
        if arguments.only in (None, name):
            table(teacher)


if __name__ == "__main__":
    main()
