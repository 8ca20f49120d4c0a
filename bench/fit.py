"""baton.fit beside the command line, which trains an export that a user has made by hand."""

import copy
import json
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import torch
from real_size import BATCHES, MOMENTUM, RATE, TIMED_STEPS, WARM_UP_STEPS, export_model, model_and_batch
from runs import header, print_tables, row, train, with_spread
from torch import Tensor, nn

import baton

REPEATS = 3
# No further batch is sent during these, so they are not timed.
COOL_DOWN_STEPS = 4
NO_CHECKPOINTS = {"recovery.checkpoint_every": 1_000_000}


class Rows(torch.utils.data.Dataset):
    def __init__(self, x: Tensor, y: Tensor) -> None:
        self.x, self.y = x, y

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        return self.x[index], self.y[index]


def workload(name: str) -> tuple[nn.Module, Tensor, Tensor, int]:
    """A model, a batch, and the steps to time. The small one shows what each step costs in Python."""
    if name in BATCHES:
        return *model_and_batch(name), 2 * TIMED_STEPS[name]
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10))
    return model, torch.randn(64, 784), torch.arange(64) % 10, 1000


def measure(name: str, scratch: Path) -> tuple[dict[str, list[float]], float]:
    """The samples a second of each way, and the seconds before the run of `fit` begins."""
    model, x, y, timed = workload(name)
    steps = WARM_UP_STEPS + timed + COOL_DOWN_STEPS
    settings: dict[str, Any] = {"steps": steps, "batch_size": len(x)}
    devices = {"agent": {"threads": 1}}
    np.save(scratch / "x.npy", x.numpy())
    np.save(scratch / "y.npy", y.numpy())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        export_model(copy.deepcopy(model), x, scratch / "model.onnx")
    experiment = {
        "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
        "models": {"net": {"onnx": "model.onnx"}},
        "train": settings | {"optimizer": {"type": "sgd", "lr": RATE, "momentum": MOMENTUM}},
        "devices": devices,
    }
    (scratch / "e.yaml").write_text(json.dumps(experiment))
    waits: list[float] = []

    def typed() -> Path:
        return Path(
            train(scratch / "e.yaml", [f"{key}={value}" for key, value in NO_CHECKPOINTS.items()], scratch)["out"]
        )

    def fitted(data: Any) -> Path:
        own, start = copy.deepcopy(model), time.monotonic()
        return baton.fit(
            own,
            data,
            loss=nn.functional.cross_entropy,
            optimizer=torch.optim.SGD(own.parameters(), RATE, MOMENTUM),
            devices=devices,
            set=NO_CHECKPOINTS,
            out=scratch / f"{name}-{len(waits)}",
            progress=False,
            metrics="127.0.0.1:0",
            callbacks=lambda event: waits.append(time.monotonic() - start) if event["event"] == "folder" else None,
            **settings,
        ).folder

    ways: dict[str, Callable[[], Path]] = {
        "typed": typed,
        "tensors": lambda: fitted((x, y)),
        "dataset": lambda: fitted(Rows(x, y)),
    }
    speeds: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(REPEATS):
        for way, run in ways.items():
            ends = [line["time_s"] for line in baton.open(run()).metrics]
            speeds[way].append(timed * len(x) / (ends[WARM_UP_STEPS + timed - 1] - ends[WARM_UP_STEPS - 1]))
    return speeds, median(waits)


def speeds(scratch: Path) -> None:
    header("samples/s", "command line", "`fit` on tensors", "ratio", "on a `Dataset`", "ratio", "export and comparison")
    ratios = []
    for name in ["mlp", *BATCHES]:
        found, wait_s = measure(name, scratch)
        shares = [median(found[way]) / median(found["typed"]) for way in ("tensors", "dataset")]
        ratios.append(shares)
        tensors, dataset = with_spread(found["tensors"]), with_spread(found["dataset"])
        row(
            name,
            with_spread(found["typed"]),
            tensors,
            f"{shares[0]:.2f}",
            dataset,
            f"{shares[1]:.2f}",
            f"{wait_s:.0f} s",
        )
    means = [f"**{geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True)]
    row("geometric mean", "", "", means[0], "", means[1], "")


def importing(_: Path) -> None:
    print()
    for statement in ("import baton", "import baton; baton.run; baton.__version__"):
        code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
        times = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)]
        print(f"`{statement}` takes {median(times):.3f} s.")


if __name__ == "__main__":
    print_tables(__doc__, [speeds, importing])
