"""Checks a GPU from within the bundle that scripts/gpu-check packs, and prints a table, each row as it ends.

It needs NumPy, and PyTorch for the rows that compare speeds.
"""

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Json = dict[str, Any]
Weights = dict[str, np.ndarray]
Verdict = tuple[str, str]

HERE = Path(__file__).resolve().parent
BATON, AGENT = str(HERE / "bin/baton"), str(HERE / "bin/baton-agent")
# About a second of a large GPU at batch 64, and of a core.
GPU_STEPS = {"mlp": 2000, "cnn": 1000, "resnet20": 300, "mobilenetv2": 100, "vit": 200}
CPU_STEPS = {"mlp": 300, "cnn": 60, "resnet20": 12, "mobilenetv2": 5, "vit": 8}
# Of Baton's speed to that of eager PyTorch, by batch size.
TARGETS = {64: 1.5, 1024: 1.0}
LEARNING_RATE = 0.002
# A pass is launched kernel by kernel in the first step, recorded in the second, and replayed after that.
COMPARED_STEPS = 6
# The largest error of a tensor, as a share of how far training moved that tensor. Rounding alone gives up
# to 0.002 between two CPU back ends, since it switches a few ReLUs. TF32 keeps only 10 bits of each factor.
TOLERANCES = {"cuda-tf32": 0.03}
FLOAT32_TOLERANCE = 0.01
# Mistakes that --plant makes on the tested side of a comparison, to show that the comparison notices them.
PLANTS: dict[str, Json] = {"rate": {"rate": 1.05 * LEARNING_RATE}, "bias": {"frozen": ["scores.bias"]}}


def conv(filters: int, kernel: int, **more: int) -> Json:
    return {"type": "conv", "filters": filters, "kernel": kernel, "padding": kernel // 2, "bias": False, **more}


# The models whose training is compared with the CPU's. They are shallow, because a deep one magnifies rounding
# until it hides a mistake. No bias comes before a batch normalisation, where its gradient would be only rounding.
SCORES = {"type": "dense", "units": 10, "name": "scores"}
POOL = {"type": "max_pool", "kernel": 2}
RESIDUAL = {"type": "residual", "layers": [conv(16, 3), "batch_norm", "relu", conv(16, 3), "batch_norm"]}
COMPARED_MODELS: dict[str, list[Json | str]] = {
    "convolution": [
        *(conv(16, 3, bias=True), "relu", POOL),
        *(conv(32, 3, bias=True), "relu", POOL),
        *("flatten", {"type": "dense", "units": 64}, "relu", SCORES),
    ],
    "batch-norm": [
        *(conv(16, 3), "batch_norm", "relu", RESIDUAL, "relu"),
        *(conv(32, 3, stride=2), "batch_norm", "relu", "global_avg_pool", SCORES),
    ],
    "depthwise": [
        # With a ReLU here, the next normalisation would cancel this one's scale, which then would not train.
        *(conv(16, 3), "batch_norm", "silu"),
        *(conv(16, 3, groups=16), "batch_norm", "relu6"),
        *(conv(48, 1), "batch_norm", "relu6"),
        *(conv(48, 3, groups=48, stride=2), "batch_norm", "relu6", "flatten", SCORES),
    ],
    "attention": [
        *({"type": "conv", "filters": 64, "kernel": 4, "stride": 4}, "tokens", "position_embedding"),
        {"type": "transformer", "heads": 4, "hidden": 128, "activation": "gelu", "norm_first": True, "dropout": 0.1},
        *("layer_norm", "mean", SCORES),
    ],
}


def weights_of(run: Path) -> Weights:
    content = (run / "net.safetensors").read_bytes()
    body = 8 + int.from_bytes(content[:8], "little")
    return {
        name: np.frombuffer(content[body:][slice(*entry["data_offsets"])], np.float32)
        for name, entry in json.loads(content[8:body]).items()
        if entry.get("dtype") == "F32"
    }


def summary_of(run: Path) -> Json:
    summary: Json = json.loads((run / "summary.json").read_text())
    return summary


def relative_errors(actual: Weights, expected: Weights, start: Weights) -> dict[str, float]:
    """Each tensor's distance from the expected one, over the distance that the expected one moved in training."""
    errors = {}
    for name, tensor in expected.items():
        error, move = (np.linalg.norm(other[name].astype(np.float64) - tensor) for other in (actual, start))
        errors[name] = float(error / move) if move > 0 and np.isfinite(error) else np.inf
    return errors


def find_nvidias_libraries() -> None:
    """PyTorch from pip brings cuDNN and cuBLAS in folders of its own."""
    folders = [str(folder) for place in sys.path if place for folder in Path(place).glob("nvidia/*/lib")]
    folders += [str(folder) for place in sys.path if place for folder in Path(place).glob("torch/lib")]
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [os.environ.get("LD_LIBRARY_PATH"), *folders]))


def verdict(holds: bool, detail: str) -> Verdict:
    return "pass" if holds else "FAIL", detail


class Runner:
    """Runs commands and experiments within a budget of time, and keeps their output in the current row's folder."""

    def __init__(self, logs: Path, scratch: Path, budget_s: float) -> None:
        self.logs, self.scratch = logs, scratch
        self.folder = logs
        self.end = time.monotonic() + budget_s

    def write_data(self) -> None:
        rng = np.random.default_rng(1)
        labels = rng.integers(0, 10, 8192)
        pictures = rng.normal(size=(10, 1, 28, 28))[labels] + rng.normal(size=(len(labels), 1, 28, 28))
        np.save(self.scratch / "input.npy", pictures.astype(np.float32))
        np.save(self.scratch / "label.npy", labels)

    def row(self, name: str, check: Callable[[], Verdict]) -> Verdict:
        self.folder = self.logs / name
        self.folder.mkdir(exist_ok=True)
        try:
            return check()
        except subprocess.TimeoutExpired:
            return "no time", ""
        except (RuntimeError, OSError, ValueError) as failure:
            return "FAIL", str(failure)

    def call(self, *command: str, limit_s: float = 60) -> list[str]:
        """The lines that the command prints, on either stream."""
        limit_s = min(limit_s, self.end - time.monotonic())
        if limit_s <= 0:
            raise subprocess.TimeoutExpired(command, 0)
        with (self.folder / "output.log").open("a+", errors="replace") as log:
            print("$", shlex.join(command), file=log, flush=True)
            start = log.tell()
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=self.scratch, start_new_session=True)
            try:
                status = process.wait(limit_s)
            finally:
                # With its children, which would otherwise use the GPU while later rows are timed.
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            log.seek(start)
            lines = log.read().splitlines()
        if status != 0:
            telling = [line for line in lines if "WRONG" in line or "error" in line.lower()] or lines[-1:]
            raise RuntimeError("; ".join([f"exit status {status}", *telling[:3]]))
        return lines

    def train(
        self,
        layers: list[Json | str],
        steps: int,
        batch: int = 64,
        rate: float = LEARNING_RATE,
        frozen: list[str] | None = None,
        owner: str | None = None,
        **more: Any,
    ) -> Path:
        """Returns the run's folder. `more` are top-level keys of the experiment."""
        folder = Path(tempfile.mkdtemp(prefix="run-", dir=self.folder))
        arrays = {field: str(self.scratch / f"{field}.npy") for field in ("input", "label")}
        experiment = {
            "data": {"train": {"arrays": arrays}} | ({"device": owner} if owner else {}),
            "models": {"net": {"layers": layers, "frozen": frozen or False}},
            "train": {"steps": steps, "batch_size": batch, "optimizer": {"type": "sgd", "lr": rate, "momentum": 0.9}},
        }
        file = self.scratch / "experiment.yaml"
        file.write_text(json.dumps(experiment | more))
        self.call(BATON, "run", str(file), f"--out={folder}", "--metrics=127.0.0.1:0")
        return folder


class Checks:
    """One method for each kind of row. The device named `gpu` has the back end under test."""

    def __init__(self, runner: Runner, backend: str, plant: Json) -> None:
        self.runner, self.backend, self.plant = runner, backend, plant
        self.has_gpu = backend.startswith("cuda")
        self.splits: dict[tuple[str, str], Path] = {}
        self.speeds: dict[tuple[str, int], float] = {}

    def rows(self) -> dict[str, Callable[[], Verdict]]:
        backends = ["cuda", "cuda-tf32", "cuda-bf16"] if self.has_gpu else [self.backend]
        rows: dict[str, Callable[[], Verdict]] = {}
        rows |= {f"cases-{backend}": partial(self.operator_cases, backend) for backend in backends}
        rows |= {f"training-{model}": partial(self.training, model) for model in COMPARED_MODELS}
        rows |= {f"repeat-{model}": partial(self.repeated, model) for model in COMPARED_MODELS}
        rows |= {"kill": self.killed, "sanitizer": self.sanitized}
        # Compiling is slow, so it gets the time that is left.
        for mode in ("eager", "compiled"):
            for batch in TARGETS if self.has_gpu else [64]:
                rows |= {f"{mode}-{model}-{batch}": partial(self.speed, model, batch, mode) for model in GPU_STEPS}
        return rows

    def split(self, model: str, backend: str, **more: Any) -> Path:
        """Trains with the first layer on a CPU and the others on `backend`."""
        devices = {"cpu": {"backend": "eigen"}, "gpu": {"backend": backend}}
        placement = [{"device": "cpu", "until": "0"}, {"device": "gpu"}]
        run = self.runner.train(COMPARED_MODELS[model], COMPARED_STEPS, devices=devices, placement=placement, **more)
        # When a GPU fails, its stage moves to the CPU, whose weights would then pass every comparison.
        recoveries, expected = summary_of(run)["recoveries"], len(more.get("faults", []))
        if recoveries != expected:
            raise RuntimeError(f"the run recovered {recoveries} times instead of {expected}")
        if expected == 0 and summary_of(run)["stages"][-1]["device"] != "gpu":
            raise RuntimeError("the stage did not stay on the GPU")
        return run

    def first_split(self, model: str, backend: str) -> Path:
        if (model, backend) not in self.splits:
            self.splits[model, backend] = self.split(model, backend)
        return self.splits[model, backend]

    def initial_weights(self, model: str) -> Weights:
        # At a rate of zero only the statistics of batch normalisation move, and their start is known.
        run = self.runner.train(COMPARED_MODELS[model], 1, rate=0, devices={"cpu": {"backend": "eigen"}})
        weights = weights_of(run)
        for name, tensor in weights.items():
            if name.endswith(("running_mean", "running_var")):
                weights[name] = np.full_like(tensor, name.endswith("running_var"))
        return weights

    def beside_the_cpu(self, model: str, run: Path) -> Verdict:
        expected = weights_of(self.first_split(model, "eigen"))
        errors = relative_errors(weights_of(run), expected, self.initial_weights(model))
        (self.runner.folder / "errors.json").write_text(json.dumps(errors, indent=1))
        worst = max(errors, key=errors.__getitem__)
        return verdict(
            errors[worst] <= TOLERANCES.get(self.backend, FLOAT32_TOLERANCE),
            f"the worst of {len(errors)} tensors, {worst}, is off by {errors[worst]:.1e} of its move",
        )

    def operator_cases(self, backend: str) -> Verdict:
        lines = self.runner.call(AGENT, "selftest", "--backend", backend)
        return "pass", "; ".join(line[13:] for line in lines if line.startswith(("back end", "kernels")))

    def training(self, model: str) -> Verdict:
        run = self.split(model, self.backend, **self.plant) if self.plant else self.first_split(model, self.backend)
        return self.beside_the_cpu(model, run)

    def repeated(self, model: str) -> Verdict:
        first, second = weights_of(self.first_split(model, self.backend)), weights_of(self.split(model, self.backend))
        differing = [name for name in first if first[name].tobytes() != second[name].tobytes()]
        return verdict(not differing, f"{len(differing)} of {len(first)} tensors differ between two runs")

    def killed(self) -> Verdict:
        faults = [{"at_step": 3, "kill": "gpu"}]
        run = self.split("batch-norm", self.backend, faults=faults, recovery={"checkpoint_every": 2}, **self.plant)
        return self.beside_the_cpu("batch-norm", run)

    def sanitized(self) -> Verdict:
        tool = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
        if not tool or not self.has_gpu:
            return "skipped", "it needs a GPU and compute-sanitizer"
        # NVIDIA's libraries probe the driver with calls that may fail, and Baton checks its own calls.
        flags = ["--error-exitcode", "1", "--report-api-errors", "no"]
        lines = self.runner.call(tool, *flags, AGENT, "selftest", "--backend", self.backend, limit_s=150)
        return "pass", lines[-1].strip("= ")

    def speed(self, model: str, batch: int, mode: str) -> Verdict:
        steps = max(5, (GPU_STEPS if self.has_gpu else CPU_STEPS)[model] // (1 if batch == 64 else 4))
        if (model, batch) not in self.speeds:
            layers = json.loads((HERE / "models.json").read_text())[model]
            run = self.runner.train(layers, steps, batch, owner="gpu", devices={"gpu": {"backend": self.backend}})
            self.speeds[model, batch] = summary_of(run)["samples_per_s"]
        peer = [sys.executable, str(HERE / "gpu_peer.py"), model, str(batch), str(steps), self.backend, mode]
        # PyTorch may print warnings before and after the figure.
        figures = [line for line in self.runner.call(*peer, limit_s=180) if line.endswith(" samples/s")]
        ours, theirs = self.speeds[model, batch], float(figures[-1].split()[0])
        is_missed = self.has_gpu and mode == "eager" and ours / theirs < TARGETS[batch]
        return "slow" if is_missed else "timed", f"{ours:,.0f} samples/s beside {theirs:,.0f}: {ours / theirs:.2f}"


def show(line: str, logs: Path) -> None:
    print(line, flush=True)
    with (logs / "table.md").open("a") as table:
        print(line, file=table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cuda", choices=["cuda", "cuda-tf32", "cpu", "eigen", "onednn"])
    parser.add_argument("--rows", nargs="+", default=["*"], metavar="GLOB", help="the rows to run (default: all)")
    parser.add_argument("--logs", type=Path, default=Path("gpu-check-logs"), help="the folder that keeps all output")
    parser.add_argument("--budget", type=float, default=450, metavar="SECONDS", help="the time for all rows")
    parser.add_argument("--plant", choices=PLANTS, help="make a mistake, so that the training rows must fail")
    options = parser.parse_args()
    find_nvidias_libraries()
    with tempfile.TemporaryDirectory() as scratch:
        runner = Runner(options.logs.resolve(), Path(scratch), options.budget)
        rows = Checks(runner, options.backend, PLANTS.get(options.plant, {})).rows()
        for glob in options.rows:
            if not any(fnmatch(name, glob) for name in rows):
                parser.error(f"no row matches {glob}. The rows are: {' '.join(rows)}")
        runner.logs.mkdir(parents=True, exist_ok=True)
        runner.write_data()
        show(f"\n| check, with {options.backend} | result | seconds | detail |\n| --- | --- | --- | --- |", runner.logs)
        has_failed = False
        for name, check in rows.items():
            if not any(fnmatch(name, glob) for glob in options.rows):
                continue
            start = time.monotonic()
            result, detail = runner.row(name, check)
            show(f"| {name} | {result} | {time.monotonic() - start:.0f} | {detail} |", runner.logs)
            is_timing = name.startswith(("eager", "compiled"))
            has_failed |= result == "FAIL" or (result == "no time" and not is_timing)
    print(f"\nThe logs are in {runner.logs}")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
