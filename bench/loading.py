"""Decodes and augments generated JPEGs to 224 x 224 on one core, beside torchvision. It serves docs/performance.md."""

import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import torch
from cluster import Log
from PIL import Image
from runs import finish, header, row, start, train
from torchvision import datasets
from torchvision.transforms import v2

PICTURES, BATCH = 640, 32
SIZES = {"500 x 375": (500, 375), "2000 x 1500": (2000, 1500)}


def write_folder(folder: Path, size: tuple[int, int], count: int) -> None:
    """Noise at every scale, which compresses about as a photograph does. Sixteen files are linked under all names."""
    dice = np.random.default_rng(0)
    folder.mkdir()
    for index in range(16):
        coarse = [dice.integers(0, 256, (size[1] // by, size[0] // by, 3), np.uint8) for by in (1, 2, 4, 16, 64)]
        mixed = np.mean([np.asarray(Image.fromarray(part).resize(size)) for part in coarse], 0)
        Image.fromarray(mixed.astype(np.uint8)).save(folder / f".{index}.jpg", quality=90)
    for index in range(count):
        (folder / str(index % 2)).mkdir(exist_ok=True)
        os.link(folder / f".{index % 16}.jpg", folder / str(index % 2) / f"{index}.jpg")


def write_experiment(folder: Path, jitters: bool) -> Path:
    transforms = [{"type": "random_crop", "size": 224, "scale": [0.08, 1]}, "random_flip", *["color_jitter"] * jitters]
    layers = [{"type": "max_pool", "kernel": 1, "stride": 224}, "flatten", {"type": "dense", "units": 2}]
    experiment = {
        "data": {"train": {"images": "."}, "transforms": transforms},
        "models": {"net": {"layers": layers}},
        "train": {"batch_size": BATCH},
    }
    (folder / ".e.yaml").write_text(json.dumps(experiment))
    return folder / ".e.yaml"


def ours(folder: Path, jitters: bool, scratch: Path) -> float:
    """From the first step to the last, less the batches that may have been loaded ahead by then."""
    ahead = 11
    run = train(write_experiment(folder, jitters), ["train.epochs=3"], scratch)
    times = [line["time_s"] for line in Log(run["out"] / "metrics.jsonl").read()]
    return float((len(times) - 1 - ahead) * BATCH / (times[-1] - times[0]))


def theirs(folder: Path, jitters: bool) -> float:
    jitter = [v2.ColorJitter(0.4, 0.4, 0.4)] * jitters
    steps = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *jitter, v2.PILToTensor()])
    loader = torch.utils.data.DataLoader(datasets.ImageFolder(folder, steps), BATCH, shuffle=True)
    begun = time.perf_counter()
    return sum(len(labels) for _, labels in loader) / (time.perf_counter() - begun)


def peak_mib(folder: Path) -> float:
    """Of the orchestrator, which reads the pictures."""
    process = start(write_experiment(folder, False), ["train.steps=200", "train.epochs=200"], folder / ".run")
    peak = 0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.05)
    finish(process, folder / ".run")
    return peak / 1024


def main(scratch: Path) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-1:])
    torch.set_num_threads(1)
    header("pictures a second", "Baton", "torchvision", "ratio")
    for (name, size), count in zip(SIZES.items(), (PICTURES, PICTURES // 2), strict=True):
        write_folder(scratch / name, size, count)
        for jitters in (False, True)[: 1 + (count == PICTURES)]:
            rounds = [(ours(scratch / name, jitters, scratch), theirs(scratch / name, jitters)) for _ in range(3)]
            a, b = (median(side) for side in zip(*rounds, strict=True))
            row(f"{name}, crop and flip{', jitter' * jitters}", f"{a:.0f}", f"{b:.0f}", f"{a / b:.2f}")
    print()
    for count in (2000, 20_000):
        write_folder(scratch / str(count), (250, 188), count)
        print(f"With {count:,} pictures the orchestrator peaks at {peak_mib(scratch / str(count)):.0f} MiB.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
