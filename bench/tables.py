"""Prints what reading large tables and annotations costs, and how three sites with tables fare against pooling."""

import json
import subprocess
import sys
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from PIL import Image
from runs import MIB, command, header, print_tables, row, train
from sklearn.datasets import load_breast_cancer

SEEDS = range(5)
LINEAR = {"net": {"layers": [{"type": "dense", "units": 2}]}}
# A child starts with its parent's peak of memory, so a small process stands in between.
MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)"""


def cost(words: list[str]) -> tuple[float, float]:
    """Its processor seconds and peak bytes."""
    seconds, peak = subprocess.check_output([sys.executable, "-c", MEASURE, *words]).split()
    return float(seconds), float(peak)


def write_experiment(scratch: Path, **experiment: Any) -> Path:
    (scratch / "e.yaml").write_text(json.dumps(experiment))
    return scratch / "e.yaml"


def compare(name: str, file: Path, experiment: Path, peer: str) -> None:
    seconds, peak = cost(command("check", experiment, []))
    peer_seconds, peer_peak = cost([sys.executable, "-c", peer, str(file)])
    size = file.stat().st_size
    ours = [f"{seconds:.2f}", f"{peak / MIB:.0f}", f"{peak / size:.1f}"]
    row(name, f"{size / MIB:.0f}", *ours, f"{peer_seconds:.2f}", f"{peer_peak / MIB:.0f}")


def write_coco(file: Path, boxes: int) -> None:
    """Seven boxes to a picture, each with an outline, as in COCO itself. All entries name one small picture."""
    Image.new("RGB", (16, 16)).save(file.with_name("a.png"))
    pictures = boxes // 7
    box = {"bbox": [2.25, 3.5, 8.75, 9.5], "iscrowd": 0, "area": 83.1, "segmentation": [[10.25] * 48]}
    content = {
        "images": [{"id": index, "file_name": "a.png", "width": 16, "height": 16} for index in range(pictures)],
        "categories": [{"id": index, "name": f"class {index}"} for index in range(80)],
        "annotations": [box | {"id": i, "image_id": i % pictures, "category_id": i % 80} for i in range(boxes)],
    }
    file.write_text(json.dumps(content))


def reading(scratch: Path) -> None:
    header("file", "MiB", "Baton, s", "Baton, MiB", "times the file", "peer, s", "peer, MiB")
    rng = np.random.default_rng(0)
    file = scratch / "t.csv"
    for rows, columns in [(1_000_000, 20), (100, 5_000), (100, 50_000)]:
        names = ",".join([*(f"c{index}" for index in range(columns - 1)), "y"])
        values = np.c_[rng.normal(size=(rows, columns - 1)), np.arange(rows) % 2]
        np.savetxt(file, values, ["%.3f"] * (columns - 1) + ["%d"], ",", header=names, comments="")
        experiment = write_experiment(scratch, data={"train": {"csv": file.name, "label": "y"}}, models=LINEAR)
        compare(f"{rows:,} rows of {columns:,}", file, experiment, "import pandas, sys; pandas.read_csv(sys.argv[1])")

    file = scratch / "c.json"
    layers = [{"type": "conv", "filters": 4, "kernel": 4, "name": "f"}, {"type": "ssd", "from": "f", "classes": 80}]
    data = {"train": {"coco": file.name}, "max_boxes": 8}
    experiment = write_experiment(scratch, data=data, models={"net": {"layers": layers}})
    for boxes in [86_000, 860_000]:
        write_coco(file, boxes)
        compare(f"COCO, {boxes:,} boxes", file, experiment, "import json, sys; json.load(open(sys.argv[1]))")


def deal_patients(scratch: Path, seed: int) -> None:
    """Sites get 60%, 25% and 15% of the patients by the size of their tumours, so the last sees nearly only cancers."""
    data = load_breast_cancer(as_frame=True)
    table = data.data.assign(diagnosis=data.target_names[data.target]).sample(frac=1, random_state=seed)
    test, training = table[:114], table[114:].sort_values("mean radius")
    test.to_csv(scratch / "test.csv", index=False)
    training.to_csv(scratch / "pooled.csv", index=False)
    for index, (first, end) in enumerate([(0, 273), (273, 387), (387, 455)]):
        training[first:end].to_csv(scratch / f"site-{index}.csv", index=False)


def sites(scratch: Path) -> None:
    header("training", "accuracy, %", "cancers missed, of 100")
    ways: dict[str, dict[str, Any]] = {
        "pooled": {},
        "`data_parallel`": {"scheme": "data_parallel"},
        "`fedavg`": {"scheme": "fedavg"},
    }
    layers = [{"type": "dense", "units": 16}, "relu", {"type": "dense", "units": 2}]
    for name, clients in ways.items():
        accuracies, missed = [], []
        for seed in SEEDS:
            deal_patients(scratch, seed)
            source = {"csv": "site-{index}.csv" if clients else "pooled.csv", "label": "diagnosis"}
            group = {"devices": {"site": {"count": 3, "threads": 1}}, "clients": clients} if clients else {}
            experiment = write_experiment(
                scratch,
                seed=seed,
                data={"train": source} | ({"device": "site"} if clients else {}),
                models={"net": {"layers": layers}},
                train={"epochs": 30, "batch_size": 16, "optimizer": {"type": "sgd", "lr": 0.05}},
                **group,
            )
            out = train(experiment, [], scratch)["out"]
            answers = scratch / f"answers-{out.name}.csv"
            words = [*command("predict", out, []), f"--input={scratch / 'test.csv'}", f"--output={answers}"]
            subprocess.run(words, check=True, stdout=subprocess.DEVNULL)
            said = np.loadtxt(answers, str, delimiter=",", skiprows=1, usecols=1)
            true = np.loadtxt(scratch / "test.csv", str, delimiter=",", skiprows=1, usecols=-1)
            accuracies.append(float((said == true).mean()))
            missed.append(float((said != true)[true == "malignant"].mean()))
        row(name, f"{100 * mean(accuracies):.1f}", f"{100 * mean(missed):.1f}")


if __name__ == "__main__":
    print_tables(__doc__, [reading, sites])
